//! A job's figures as text, the same in every table that lists jobs.
//!
//! Names and addresses are untrusted. They are escaped by the table that shows them.

use cordon_model::rdma::{JobId, JobKind, JobRow, Latency};
use jiff::Timestamp;

use crate::core::time_of_day::local;
use crate::core::units::{UNKNOWN, known, size, time};

/// The first group of a UID.
const POD_CHARS: usize = 8;
/// As container engines list them.
const CONTAINER_CHARS: usize = 12;

/// [`JobId::label`], with the id of a pod or a container cut to the length of a column.
pub fn label(id: &JobId) -> String {
    let most_chars = match id.kind {
        JobKind::Pod => POD_CHARS,
        JobKind::Container => CONTAINER_CHARS,
        _ => return id.label(),
    };
    let start: String = id.name.chars().take(most_chars).collect();
    format!("{} {start}", id.kind.name())
}

/// The job's label if this is the cgroup of a whole job, and otherwise the path.
pub fn cgroup_label(cgroup: &str) -> String {
    let job = JobId::of(cgroup);
    if job.cgroup == cgroup {
        label(&job)
    } else {
        cgroup.into()
    }
}

/// The user's name, or else their number.
pub fn user(row: &JobRow) -> Option<String> {
    let number = || row.uid.map(|uid| uid.to_string());
    row.user.clone().or_else(number)
}

/// Its bytes, with a `+` if it may have sent more.
pub fn sent(row: &JobRow) -> String {
    size(row.bytes) + if row.has_gap { "+" } else { "" }
}

pub fn p50(latency: Option<Latency>) -> String {
    known(latency, |latency| time(latency.p50_ns))
}

pub fn p99(latency: Option<Latency>) -> String {
    known(latency, |latency| time(latency.p99_ns))
}

/// The first `most` addresses and a count of the rest, such as `10.0.0.2 +3`. The count reads
/// `+64 or more` if the job has had more peers than its row lists.
pub fn peers(row: &JobRow, most: usize) -> String {
    if row.peers.is_empty() {
        return UNKNOWN.into();
    }
    let (shown, rest) = row.peers.split_at(most.min(row.peers.len()));
    let shown = shown.join(", ");
    match (rest.len(), row.has_more_peers) {
        (0, false) => shown,
        (rest, false) => format!("{shown} +{rest}"),
        (rest, true) => format!("{shown} +{} or more", rest + 1),
    }
}

/// Each status with its count, such as `retry_exc_err 3, rem_access_err 1`. Empty if none failed.
pub fn failures(row: &JobRow) -> String {
    let statuses = row.failures.iter();
    let parts: Vec<_> = statuses
        .map(|(status, count)| format!("{status} {count}"))
        .collect();
    parts.join(", ")
}

/// Such as `14:03:27`, in the local zone.
pub fn time_of_day(time: Timestamp) -> String {
    in_local_zone(time, "%H:%M:%S")
}

/// Such as `2026-03-01 14:03:27`, in the local zone.
pub fn date_and_time(time: Timestamp) -> String {
    in_local_zone(time, "%Y-%m-%d %H:%M:%S")
}

fn in_local_zone(time: Timestamp, format: &str) -> String {
    local(time).strftime(format).to_string()
}
