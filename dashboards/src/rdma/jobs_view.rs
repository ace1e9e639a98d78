//! The monitor's list of jobs, and a job's details.

use cordon_model::Snapshot;
use cordon_model::cgroup_path::is_within;
use cordon_model::rdma::limit::LimitRow;
use cordon_model::rdma::{JobRow, Latency};
use ratatui::style::Style;

use super::entities::UnattributedRow;
use super::limit_index::{LimitIndex, LimitLabel};
use super::limit_tables::terms;
use super::limits_view::{pause_terms, toggle_pause};
use super::narrowing::Narrowing;
use super::tables::{GAP_NOTE, KERNEL};
use super::traffic_view::{senders_of, why_empty};
use super::{job_cells, victims};
use crate::core::monitor::data_table::{ColumnKind::*, *};
use crate::core::monitor::entity::{DrillDown, Entity, PauseToggle, RowId, row_id};
use crate::core::monitor::panel::{Panel, facts};
use crate::core::monitor::style::{BAD, FAINT, NOTABLE};
use crate::core::monitor::view::ViewData;
use crate::core::table::{ALL_ROWS, join};
use crate::core::units::{nonzero, size, time};

pub const LIST_NAME: &str = "Jobs";

const PEERS_IN_A_CELL: usize = 1;

/// Also has a row for the traffic that is no job's, so that the list accounts for the ports.
pub fn jobs(data: &ViewData) -> DataTable<'_> {
    let summary = &data.snapshot.rdma;
    let limits = LimitIndex::for_jobs(summary, &summary.jobs);
    let mut table = TableBuilder::new([
        column("job", Path),
        column("user", Text).drop_rank(4),
        column("rate", ByteRate),
        column("trend", Trend).drop_rank(8),
        column("sent", Bytes).drop_rank(6),
        column("limit", Text).drop_rank(2),
        column("throttled", Time).drop_rank(5),
        column("p50", ShortTime).drop_rank(3),
        column("p99", ShortTime).drop_rank(1),
        failed_column(&summary.jobs),
        column("peers", Text).drop_rank(7),
        column("program", Text).drop_rank(10),
    ]);
    for job in &summary.jobs {
        let limit = match job.ended {
            Some(_) => NO_VALUE,
            None => limits.state_of_job(job),
        };
        let peers = (!job.peers.is_empty()).then(|| job_cells::peers(job, PEERS_IN_A_CELL));
        let cells = [
            name(job),
            maybe_text(job_cells::user(job)),
            number(job.bytes_per_second),
            NO_VALUE,
            whole(job.bytes),
            limit,
            whole(nonzero(job.throttled_ns)),
            whole(job.recent_latency.map(|latency| latency.p50_ns)),
            whole(job.recent_latency.map(|latency| latency.p99_ns)),
            whole(job.failed_completions),
            maybe_text(peers),
            text(&job.comm),
        ];
        table.push(job, cells);
    }

    let on_device = |name: &str, device: &str| match summary.devices.len() {
        1 => name.into(),
        _ => format!("{name} {device}"),
    };
    let jobless = |name, rate, bytes| padded([name, NO_VALUE, number(rate), NO_VALUE, bytes]);
    for row in summary.cgroups.iter().filter(|row| row.cgroup.is_none()) {
        let name = text(on_device(KERNEL, &row.device));
        table.push(row, jobless(name, row.bytes_per_second, whole(row.bytes)));
    }
    for device in &summary.devices {
        if device.unattributed_bytes > Some(0) {
            let name = styled(on_device("(unattributed)", &device.device), NOTABLE);
            let rate = device.unattributed_bytes_per_second;
            let cells = jobless(name, rate, whole(device.unattributed_bytes));
            table.push(UnattributedRow { device }, cells);
        }
    }

    let why_empty = if summary.senders.is_empty() {
        why_empty(data)
    } else {
        "the daemon is of a release that does not sum jobs; press v for the senders".into()
    };
    table.sorted_by("rate").build_or(why_empty)
}

/// A column of zeros is among the first to go.
fn failed_column(jobs: &[JobRow]) -> DataColumn {
    let failed = column("failed", Count);
    if jobs.iter().any(victims::has_failures) {
        failed
    } else {
        failed.drop_rank(9)
    }
}

fn name(job: &JobRow) -> Cell<'static> {
    let mut name = job_cells::label(&job.id);
    let mut style = Style::new();
    if job.ended.is_some() {
        name += " (ended)";
        style = FAINT;
    }
    if victims::has_failures(job) {
        style = BAD;
    }
    styled(name, style)
}

impl Entity for &JobRow {
    fn row_id(&self) -> RowId {
        row_id("job", (&self.id.cgroup, self.started))
    }

    /// What a small panel must have comes first.
    fn details<'a>(&self, data: &'a ViewData) -> Vec<Panel<'a>> {
        let summary = &data.snapshot.rdma;
        let peers = (!self.peers.is_empty()).then(|| job_cells::peers(self, ALL_ROWS));
        let mut lines = vec![
            ("sent", Some(traffic(self, data))),
            ("gap", self.has_gap.then(|| GAP_NOTE.into())),
            ("failed", Some(job_cells::failures(self))),
            ("latency", Some(recent_latency(self))),
            ("peers", peers),
        ];
        for pause in &summary.pauses {
            let cgroup = &pause.cgroup;
            if is_within(&self.id.cgroup, cgroup) || self.id.holds(cgroup) {
                lines.push(("paused", Some(format!("{cgroup}, {}", pause_terms(pause)))));
            }
        }
        let limits = LimitIndex::for_jobs(summary, std::slice::from_ref(self));
        lines.extend(limits.covering(self).map(|row| ("limit", Some(limit(row)))));

        let whole_run = |latency| percentiles(latency, "since it started");
        lines.extend([
            ("overall", self.latency.map(whole_run)),
            ("devices", Some(self.devices.join(", "))),
            ("processes", Some(processes(self))),
            ("started", self.started.map(job_cells::date_and_time)),
            ("ended", self.ended.map(job_cells::date_and_time)),
            ("cgroup", Some(self.id.cgroup.clone())),
        ]);
        let title = match job_cells::user(self) {
            Some(user) => format!("{} ({user})", self.id.label()),
            None => self.id.label(),
        };
        vec![Panel::lines(title, facts(lines))]
    }

    fn drill_down(&self) -> Option<DrillDown> {
        Some(senders_of(Narrowing::Job(self.id.clone())))
    }

    fn cgroup(&self) -> Option<&str> {
        Some(&self.id.cgroup)
    }

    fn other_names(&self) -> Vec<&str> {
        let names = self.peers.iter().chain(&self.devices);
        names.chain([&self.id.name]).map(String::as_str).collect()
    }

    fn pause_toggle(&self, snapshot: &Snapshot) -> Option<PauseToggle> {
        Some(toggle_pause(&self.id.cgroup, snapshot))
    }
}

fn traffic(job: &JobRow, data: &ViewData) -> String {
    let peak = job.peak_bytes_per_second;
    let parts = [
        Some(size(job.bytes)),
        peak.map(|peak| format!("peak {}", data.rate(peak))),
        nonzero(job.throttled_ns).map(|time_ns| format!("throttled for {}", time(time_ns))),
        nonzero(job.directions.served_bytes).map(|bytes| format!("served {}", size(bytes))),
    ];
    join(parts.into_iter().flatten(), ", ")
}

fn recent_latency(job: &JobRow) -> String {
    match (job.recent_latency, job.failed_completions) {
        (Some(latency), _) => percentiles(latency, "in the last 5 s"),
        (None, Some(_)) => "no completion was sampled in the last 5 s".into(),
        (None, None) => "not measured: no gate has seen it poll a completion".into(),
    }
}

fn percentiles(latency: Latency, when: &str) -> String {
    let (p50, p99) = (time(latency.p50_ns), time(latency.p99_ns));
    format!("p50 {p50}, p99 {p99} {when} (samples: {})", latency.samples)
}

fn processes(job: &JobRow) -> String {
    match job.comm.as_str() {
        "" => job.processes.to_string(),
        comm => format!("{} so far; the last to send was {comm}", job.processes),
    }
}

fn limit(row: &LimitRow) -> String {
    let state = LimitLabel::of(row).name();
    format!("{state}: {} on {}", terms(&row.limit), row.limit.cgroup)
}
