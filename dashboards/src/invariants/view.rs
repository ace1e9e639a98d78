//! The monitor's view of violations with their stacks, and of contention.

use cordon_model::invariants::{Confidence, Contention, Violation, was_checked};
use cordon_model::{Frame, Snapshot, printable};
use ratatui::style::Style;
use ratatui::text::Line;

use super::tables::{holder_label, row_name, site};
use crate::core::monitor::alert::Alert;
use crate::core::monitor::data_table::{ColumnKind::*, *};
use crate::core::monitor::entity::{Entity, RowId, row_id};
use crate::core::monitor::history::TrendSamples;
use crate::core::monitor::panel::{Panel, facts, plain};
use crate::core::monitor::style::{ACCENT, BAD, NOTABLE};
use crate::core::monitor::view::{View, ViewData, ViewList};
use crate::core::table::with_pid;
use crate::core::units::time;

pub const VIEW: View = View {
    name: "Invariants",
    lists: &[
        ViewList::new("Violations", violations),
        ViewList::new("Contention", contention),
    ],
    above: not_checked,
};

impl Entity for &Violation {
    fn row_id(&self) -> RowId {
        row_id("violation", (self.kind, &self.message))
    }

    fn details<'a>(&self, _: &'a ViewData) -> Vec<Panel<'a>> {
        let mut lines = vec![plain(&self.message)];
        lines.extend(facts([("in doubt", self.doubt.clone())]));
        for trace in &self.stacks {
            lines.extend(stack(&trace.label, &trace.frames));
        }
        vec![Panel::lines(self.kind.name(), lines)]
    }
}

impl Entity for &Contention {
    fn row_id(&self) -> RowId {
        row_id("lock", (self.pid, &self.lock.address))
    }

    fn details<'a>(&self, _: &'a ViewData) -> Vec<Panel<'a>> {
        let mut lines = Vec::new();
        for holder in &self.holders {
            lines.extend(stack(&holder_label(holder), &holder.stack));
        }
        for caller in &self.callers {
            let label = format!("{} waits, {} in all", caller.waits, time(caller.wait_ns));
            lines.extend(stack(&label, &caller.frames));
        }
        vec![Panel::lines(row_name(self), lines)]
    }
}

fn stack(label: &str, frames: &[Frame]) -> Vec<Line<'static>> {
    let mut lines = vec![Line::styled(printable(label), ACCENT)];
    lines.extend(frames.iter().map(|frame| plain(&format!("  {frame}"))));
    lines
}

/// A violation has no sparkline. Its samples only say how long it has been there.
pub fn trends(snapshot: &Snapshot, trends: &mut TrendSamples) {
    for violation in &snapshot.invariants.violations {
        trends.record(violation, Some(1.0));
    }
}

pub fn alerts(snapshot: &Snapshot) -> Vec<Alert> {
    let text = match snapshot.invariants.count(Confidence::Confirmed) {
        0 => return Vec::new(),
        1 => "1 confirmed violation".into(),
        count => format!("{count} confirmed violations"),
    };
    vec![Alert::bad(text).explained_in(VIEW.name)]
}

fn why_empty(snapshot: &Snapshot) -> &'static str {
    if !was_checked(&snapshot.probes) {
        "invariants are not checked; run `cordon check`, or add `invariants` to the daemon's \
         --features"
    } else if snapshot.invariants.unchecked.is_empty() {
        "none so far"
    } else {
        "none so far, but not everything is checked"
    }
}

fn style(violation: &Violation) -> Style {
    match violation.confidence {
        Confidence::Confirmed => BAD,
        Confidence::Possible => NOTABLE,
    }
}

fn not_checked(data: &ViewData) -> Vec<Panel<'_>> {
    let summary = &data.snapshot.invariants;
    let gaps = summary.rule_errors.iter().chain(&summary.unchecked);
    let lines: Vec<_> = gaps.map(|text| plain(text)).collect();
    if lines.is_empty() {
        return Vec::new();
    }
    vec![Panel::lines("Not checked", lines)]
}

fn violations(data: &ViewData) -> DataTable<'_> {
    let mut table = TableBuilder::new([
        column("kind", Text),
        column("confidence", Text).drop_rank(1),
        column("times", Count).drop_rank(2),
        column("thread", Text).drop_rank(3),
        column("where", Text),
        column("what", Text).drop_rank(4),
    ]);
    for row in &data.snapshot.invariants.violations {
        let thread = row.threads.first();
        let cells = [
            styled(row.kind.name(), style(row)),
            text(row.confidence.name()),
            whole(row.count),
            maybe_text(thread.map(|thread| with_pid(&thread.name, thread.tid))),
            maybe_text(row.stacks.first().map(|trace| site(&trace.frames))),
            text(&row.message),
        ];
        table.push(row, cells);
    }
    table.build_or(why_empty(&data.snapshot))
}

/// A few violations for the overview, with those that have just appeared first.
pub fn newest(data: &ViewData, most_rows: usize) -> DataTable<'_> {
    let mut violations: Vec<_> = data.snapshot.invariants.violations.iter().collect();
    violations.sort_by_cached_key(|row| !data.trends.is_new(*row));

    let mut table = TableBuilder::new([column("kind", Text), column("what", Text)]);
    for row in violations.into_iter().take(most_rows) {
        let mark = if data.trends.is_new(row) { "new: " } else { "" };
        let kind = format!("{mark}{}", row.kind.name());
        table.push(row, [styled(kind, style(row)), text(&row.message)]);
    }
    table.build_or(why_empty(&data.snapshot))
}

fn contention(data: &ViewData) -> DataTable<'_> {
    let mut table = TableBuilder::new([
        column("lock", Text),
        column("pid", Id).drop_rank(2),
        column("waits", Count),
        column("waited", Time),
        column("longest", Time).drop_rank(3),
        column("held by", Text).drop_rank(1),
        column("waiter", Text).drop_rank(4),
    ]);
    for row in &data.snapshot.invariants.contention {
        let cells = [
            text(row_name(row)),
            id(row.pid),
            whole(row.waits),
            whole(row.wait_ns),
            whole(row.longest_wait_ns),
            maybe_text(row.holders.first().map(|holder| site(&holder.stack))),
            maybe_text(row.callers.first().map(|caller| site(&caller.frames))),
        ];
        table.push(row, cells);
    }
    table
        .sorted_by("waited")
        .build_or(why_empty(&data.snapshot))
}
