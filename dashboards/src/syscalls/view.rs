//! The monitor's view of system calls by process and by name, and of what to consolidate.

use cordon_model::syscalls::{Candidate, ProcessRow, SyscallRow, Verdict};
use cordon_model::{ExitStatus, ProbeState, ProbeStatus, Snapshot};

use super::process_tree::name_with_ending;
use crate::core::monitor::data_table::{ColumnKind::*, *};
use crate::core::monitor::entity::{Entity, RowId, row_id};
use crate::core::monitor::history::TrendSamples;
use crate::core::monitor::panel::{Panel, facts, plain};
use crate::core::monitor::style::{ACCENT, BAD, FAINT, GOOD};
use crate::core::monitor::view::{View, ViewData, ViewList, no_panels};
use crate::core::table::{join, with_pid};
use crate::core::units::{nonzero, time};

pub const VIEW: View = View {
    name: "Syscalls",
    lists: &[
        ViewList {
            name: "Processes",
            table: processes,
            below: all_candidates,
        },
        ViewList::new("Calls", calls),
        ViewList::new("Candidates", candidates),
    ],
    above: no_panels,
};

impl Entity for &ProcessRow {
    fn row_id(&self) -> RowId {
        row_id("process", (self.pid, &self.comm))
    }

    fn details<'a>(&self, data: &'a ViewData) -> Vec<Panel<'a>> {
        let is_its_own = |row: &&Candidate| row.processes.iter().any(|share| share.pid == self.pid);
        let own = data.snapshot.syscalls.candidates.iter().filter(is_its_own);
        let table = candidate_table(own, "no candidate is mostly this process's");
        let title = format!("To consolidate in {}", with_pid(&self.comm, self.pid));
        vec![Panel::table(title, table)]
    }
}

impl Entity for &SyscallRow {
    fn row_id(&self) -> RowId {
        row_id("call", &self.name)
    }

    fn details<'a>(&self, _: &'a ViewData) -> Vec<Panel<'a>> {
        let errnos = self
            .errnos
            .iter()
            .map(|(name, count)| format!("{name} {count}"));
        let lines = facts([
            ("calls", Some(self.count.to_string())),
            ("slowest", self.max_ns.map(time)),
            ("errors", Some(join(errnos, ", "))),
        ]);
        vec![Panel::lines(&self.name, lines)]
    }
}

impl Entity for &Candidate {
    fn row_id(&self) -> RowId {
        row_id("candidate", (&self.rule, &self.sequence))
    }

    fn details<'a>(&self, _: &'a ViewData) -> Vec<Panel<'a>> {
        let processes: Vec<_> = self
            .processes
            .iter()
            .map(|process| with_pid(&process.comm, process.pid))
            .collect();
        let call_site = self.call_sites.first().map(|site| site.frame.to_string());

        let mut lines = vec![plain(&self.advice)];
        lines.extend(facts([
            ("sequence", Some(self.sequence.join(" → "))),
            ("processes", Some(processes.join(", "))),
            ("call site", call_site),
            ("files", Some(self.files.join(", "))),
        ]));
        vec![Panel::lines(&self.rule, lines)]
    }
}

fn all_calls_row() -> RowId {
    row_id("all calls", ())
}

fn total_rate(snapshot: &Snapshot) -> Option<f64> {
    let processes = &snapshot.syscalls.processes;
    let rates = processes.iter().filter_map(|row| row.calls_per_second);
    rates.reduce(|sum, rate| sum + rate)
}

pub fn trends(snapshot: &Snapshot, trends: &mut TrendSamples) {
    trends.record(all_calls_row(), total_rate(snapshot));
    for row in &snapshot.syscalls.processes {
        trends.record(row, row.calls_per_second);
    }
}

/// A target that has made no call yet soon will, and the view says so meanwhile.
pub fn has_content(snapshot: &Snapshot) -> bool {
    let is_tracing =
        |probe: &ProbeStatus| probe.name == "syscalls" && probe.state == ProbeState::Active;
    !snapshot.syscalls.calls.is_empty() || snapshot.probes.iter().any(is_tracing)
}

fn why_empty(snapshot: &Snapshot) -> &'static str {
    if snapshot.probes.iter().any(|probe| probe.name == "syscalls") {
        "the target has made no call yet"
    } else {
        "system calls are not traced; add `syscalls` to the daemon's --features"
    }
}

/// For the overview: the rate of all calls, and the processes that make most.
pub fn busiest(data: &ViewData, most_processes: usize) -> DataTable<'_> {
    let rate = |row: &ProcessRow| row.calls_per_second.unwrap_or(0.0);
    let processes = &data.snapshot.syscalls.processes;
    let mut busiest: Vec<_> = processes.iter().filter(|row| rate(row) > 0.0).collect();
    busiest.sort_by(|a, b| rate(b).total_cmp(&rate(a)));

    let mut table = TableBuilder::new([
        column("process", Text),
        column("calls/s", Count),
        column("trend", Trend).drop_rank(1),
    ]);
    if let Some(total) = total_rate(&data.snapshot) {
        table.push(
            all_calls_row(),
            [styled("all", ACCENT), number(total), NO_VALUE],
        );
    }
    for row in busiest.into_iter().take(most_processes) {
        table.push(row, [text(&row.comm), number(rate(row)), NO_VALUE]);
    }
    table.build_or(why_empty(&data.snapshot))
}

fn processes(data: &ViewData) -> DataTable<'_> {
    let mut table = TableBuilder::new([
        column("pid", Id),
        column("process", Text),
        column("calls/s", Count),
        column("trend", Trend).drop_rank(2),
        column("calls", Count).drop_rank(1),
        column("errors", Count).drop_rank(3),
        column("time", Time).drop_rank(4),
        column("heaviest sequence", Text),
    ]);
    for row in &data.snapshot.syscalls.processes {
        let name = if row.status.is_some_and(ExitStatus::is_crash) {
            styled(name_with_ending(row), BAD)
        } else if row.exited {
            styled(name_with_ending(row), FAINT)
        } else {
            text(&row.comm)
        };
        let heaviest = row.heaviest_sequence.as_ref();
        let cells = [
            id(row.pid),
            name,
            number(row.calls_per_second),
            NO_VALUE,
            whole(row.calls),
            whole(row.errors),
            whole(nonzero(row.time_ns)),
            maybe_text(heaviest.map(|path| path.sequence.join(" → "))),
        ];
        table.push(row, cells);
    }
    table
        .sorted_by("calls/s")
        .build_or(why_empty(&data.snapshot))
}

fn all_candidates<'a>(data: &'a ViewData, selected: Option<&dyn Entity>) -> Vec<Panel<'a>> {
    if selected.is_none() {
        return Vec::new();
    }
    vec![Panel::table("To consolidate", candidates(data))]
}

fn calls(data: &ViewData) -> DataTable<'_> {
    let summary = &data.snapshot.syscalls;
    let total = summary.total_calls().max(1) as f64;
    let mut table = TableBuilder::new([
        column("call", Text),
        column("count", Count),
        column("share", Bar).drop_rank(2),
        column("errors", Count),
        column("time", Time).drop_rank(1),
        column("p50", Time).drop_rank(4),
        column("p99", Time).drop_rank(3),
    ]);
    for row in &summary.calls {
        let cells = [
            text(&row.name),
            whole(row.count),
            number(row.count as f64 / total),
            whole(row.errors),
            whole(row.time_ns),
            whole(row.p50_ns),
            whole(row.p99_ns),
        ];
        table.push(row, cells);
    }
    table.sorted_by("count").build_or(why_empty(&data.snapshot))
}

fn candidates(data: &ViewData) -> DataTable<'_> {
    let summary = &data.snapshot.syscalls;
    let why_empty = match summary.calls.first() {
        None => why_empty(&data.snapshot),
        Some(row) if row.time_ns.is_none() => {
            "calls are only counted, and the rules need each one; leave out --counts"
        }
        Some(_) => "no rule has found anything to consolidate so far",
    };
    candidate_table(summary.candidates.iter(), why_empty)
}

fn candidate_table<'a>(
    rows: impl Iterator<Item = &'a Candidate>,
    why_empty: &str,
) -> DataTable<'a> {
    let mut table = TableBuilder::new([
        column("rule", Text),
        column("times", Count).drop_rank(3),
        column("calls saved", Count),
        column("at stake", Time),
        column("of CPU", Share).drop_rank(4),
        column("fix", Text).drop_rank(1),
        column("mostly in", Text).drop_rank(2),
        column("sequence", Text).drop_rank(5),
        column("call site", Text).drop_rank(1),
    ]);
    for row in rows {
        let rule = match row.verdict {
            Verdict::Pays => styled(&row.rule, GOOD),
            _ => text(&row.rule),
        };
        let cells = [
            rule,
            whole(row.occurrences),
            whole(row.calls_saved),
            whole(nonzero(row.at_stake_ns())),
            number(row.share_of_cpu),
            text(&row.fix),
            maybe_text(row.processes.first().map(|process| &process.comm)),
            text(row.sequence.join(" → ")),
            maybe_text(row.call_sites.first().map(|site| &site.frame.function)),
        ];
        table.push(row, cells);
    }
    table.build_or(why_empty)
}
