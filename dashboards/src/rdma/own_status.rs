//! What `cordon status` prints: first what holds the user's jobs back, and then the figures.

use cordon_model::api::OwnStatus;
use cordon_model::cgroup_path::is_within;
use cordon_model::printable;
use cordon_model::rdma::JobRow;
use cordon_model::rdma::limit::{Enforce, LimitRow};

use super::{job_cells, limit_tables};
use crate::core::table::Align::{Left, Right};
use crate::core::table::{ALL_ROWS, TextTable};
use crate::core::units::{bit_rate, known, nonzero, time};

const MOST_PEERS: usize = 2;

pub fn text(status: &OwnStatus) -> String {
    let mut head = String::new();
    for line in verdicts(status) {
        head += &format!("{}\n", printable(&line));
    }
    let tables = [
        jobs(&status.jobs).without_empty_columns(),
        limits(&status.limits),
    ];
    let mut blocks = vec![head];
    blocks.extend(tables.iter().filter_map(TextTable::to_text));
    blocks.join("\n")
}

fn verdicts(status: &OwnStatus) -> Vec<String> {
    let running = status.jobs.iter().filter(|job| job.ended.is_none());
    let mut lines: Vec<_> = running
        .clone()
        .filter_map(|job| what_holds(job, status))
        .collect();
    if running.count() == 0 {
        lines.push(format!("{} has no RDMA job running here.", status.user));
        if let Some(pause) = status.pauses.first() {
            lines.push(format!("An operator has paused {}.", pause.cgroup));
        }
    } else if lines.is_empty() {
        lines.push(format!("No job of {} is held back now.", status.user));
    }
    if status.released {
        lines.push("An operator has lifted every limit for now.".into());
    }
    if status.jobs.iter().any(|job| job.has_several_users) {
        lines.push("Where others send from the same cgroup, only your processes count.".into());
    }
    lines
}

fn what_holds(job: &JobRow, status: &OwnStatus) -> Option<String> {
    let label = job_cells::label(&job.id);
    // A limit or a pause may also be on one step of the job.
    let touches_job = |cgroup: &str| {
        let own = &job.id.cgroup;
        is_within(own, cgroup) || (job.id.kind.has_unique_path() && is_within(cgroup, own))
    };

    let mut pauses = status.pauses.iter();
    if let Some(pause) = pauses.find(|pause| touches_job(&pause.cgroup)) {
        let end = match pause.remaining_ns {
            Some(left_ns) => format!("for {} more", time(left_ns)),
            None => "until they resume it".into(),
        };
        return Some(format!("{label} is paused by an operator, {end}."));
    }

    if !job.is_throttled {
        return None;
    }
    let can_hold = |row: &&LimitRow| {
        row.limit.restricts()
            && row.limit.enforce != Enforce::Observe
            && touches_job(&row.limit.cgroup)
    };
    let candidates = status.limits.iter().filter(can_hold);
    // Of several that are full, the lowest is to blame.
    let lowest_rate = |row: &LimitRow| {
        let rates = [
            row.limit.bytes_per_second,
            row.limit.per_process_bytes_per_second,
        ];
        rates.into_iter().flatten().fold(f64::INFINITY, f64::min)
    };
    let full = candidates.filter(|row| row.binding);
    let Some(row) = full.min_by(|a, b| lowest_rate(a).total_cmp(&lowest_rate(b))) else {
        return Some(format!(
            "{label} is held back at times by the limits below."
        ));
    };
    let whose = if is_within(&row.limit.cgroup, &job.id.cgroup) {
        "its own limit".into()
    } else {
        format!("the limit that all jobs in {} share", row.limit.cgroup)
    };
    let terms = limit_tables::terms(&row.limit);
    Some(format!("{label} is held back by {whose}: {terms}."))
}

fn jobs(rows: &[JobRow]) -> TextTable {
    let columns = [
        ("job", Left),
        ("started", Left),
        ("ended", Left),
        ("rate", Right),
        ("sent", Right),
        ("throttled", Right),
        ("p50", Right),
        ("p99", Right),
        ("failed", Right),
        ("peers", Left),
    ];
    TextTable::of("Your jobs", columns, rows, ALL_ROWS, |job| {
        let rate = job.bytes_per_second.filter(|_| job.ended.is_none());
        let latency = job.recent_latency.or(job.latency);
        [
            job_cells::label(&job.id),
            known(job.started, job_cells::date_and_time),
            known(job.ended, job_cells::time_of_day),
            known(rate, bit_rate),
            job_cells::sent(job),
            known(job.throttled_ns, time),
            job_cells::p50(latency),
            job_cells::p99(latency),
            known(nonzero(job.failed_completions), |count| count.to_string()),
            job_cells::peers(job, MOST_PEERS),
        ]
    })
}

fn limits(rows: &[LimitRow]) -> TextTable {
    let columns = [
        ("cgroup", Left),
        ("limit", Left),
        ("your use", Right),
        ("your wait", Right),
    ];
    TextTable::of("Limits on them", columns, rows, ALL_ROWS, |row| {
        [
            row.limit.cgroup.clone(),
            limit_tables::terms(&row.limit),
            known(row.used_bytes_per_second, bit_rate),
            time(row.throttled_ns),
        ]
    })
}
