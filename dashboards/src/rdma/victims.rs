//! Who suffers: the jobs whose completions fail, and the cgroups that miss their guarantee.

use std::cmp::Reverse;

use cordon_model::rdma::{JobRow, Summary};

use super::job_cells;
use crate::core::units::bit_rate;

/// A sentence names so many, and counts the rest.
const MOST_NAMED: usize = 3;

pub fn has_failures(job: &JobRow) -> bool {
    job.failed_completions > Some(0)
}

/// Names the jobs whose completions have failed, the worst first. It is untrusted text.
pub fn failing_jobs(summary: &Summary) -> Option<String> {
    let jobs = summary.jobs.iter();
    let mut jobs: Vec<_> = jobs.filter(|job| has_failures(job)).collect();
    jobs.sort_by_key(|job| Reverse(job.failed_completions));
    let who = match jobs[..] {
        [] => return None,
        [job] => format!(
            "{}: {}",
            job_cells::label(&job.id),
            job_cells::failures(job)
        ),
        _ => first_few(&jobs, |job| job_cells::label(&job.id)),
    };
    Some(format!("completions have failed in {who}"))
}

/// Names those that get less than their `min_rate`. It is untrusted text.
pub fn missed_guarantees(summary: &Summary) -> Option<String> {
    let rows = summary.limits.iter();
    let missed: Vec<_> = rows
        .filter(|row| row.guarantee_met == Some(false))
        .collect();
    match missed[..] {
        [] => None,
        [row] => {
            let promised = bit_rate(row.limit.min_bytes_per_second.unwrap_or(0.0));
            let gets = match row.used_bytes_per_second {
                Some(used) => format!("{} of", bit_rate(used)),
                None => "less than".into(),
            };
            let who = job_cells::cgroup_label(&row.limit.cgroup);
            Some(format!("{who} gets {gets} its guaranteed {promised}"))
        }
        _ => {
            let who = first_few(&missed, |row| job_cells::cgroup_label(&row.limit.cgroup));
            Some(format!("guarantees are missed for {who}"))
        }
    }
}

fn first_few<T>(rows: &[T], name: impl Fn(&T) -> String) -> String {
    let names: Vec<_> = rows.iter().take(MOST_NAMED).map(name).collect();
    match rows.len() - names.len() {
        0 => names.join(", "),
        rest => format!("{} and {rest} more", names.join(", ")),
    }
}
