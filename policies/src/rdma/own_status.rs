//! The part of a snapshot that is one user's own, which any user may ask for.
//!
//! It is built up from what is known to be theirs, and never by cutting from what is not. So a new
//! figure in a snapshot stays out of it until it is added here.

use cordon_model::api::OwnStatus;
use cordon_model::cgroup_path::is_within;
use cordon_model::rdma::limit::{Limit, LimitRow, Pause};
use cordon_model::rdma::{JobRow, SenderRow, Summary};

/// A limit is full from this part of its rate.
const FULL: f64 = 0.85;

/// Who asks.
pub struct Tenant {
    pub uid: u32,
    pub name: String,
    /// The cgroup that they ask from, whose limits would cover a job that they started there.
    pub cgroup: Option<String>,
}

pub fn own_status(summary: &Summary, tenant: &Tenant) -> OwnStatus {
    let is_own = |sender: &&SenderRow| sender.uid == Some(tenant.uid);
    let senders: Vec<_> = summary.senders.iter().filter(is_own).collect();

    let mut jobs = Vec::new();
    for job in &summary.jobs {
        if job.has_several_users {
            jobs.extend(own_part(job, &senders, tenant));
        } else if job.uid == Some(tenant.uid) {
            jobs.push(job.clone());
        }
    }

    let of_jobs = jobs.iter().map(|job| job.id.cgroup.as_str());
    let of_senders = senders.iter().filter_map(|row| row.cgroup.as_deref());
    let mut cgroups: Vec<&str> = of_jobs.chain(of_senders).collect();
    cgroups.extend(tenant.cgroup.as_deref());
    cgroups.sort_unstable();
    cgroups.dedup();
    let covers_tenant = |above: &str| cgroups.iter().any(|own| is_within(own, above));

    let limits = summary.limits.iter();
    let limits = limits.filter(|row| covers_tenant(&row.limit.cgroup));
    let pauses = summary.pauses.iter();
    let pauses = pauses.filter(|pause| covers_tenant(&pause.cgroup));
    OwnStatus {
        user: tenant.name.clone(),
        uid: tenant.uid,
        limits: limits
            .map(|row| own_view(row, &jobs, &senders, tenant))
            .collect(),
        pauses: pauses.map(without_senders).collect(),
        released: summary.released,
        jobs,
    }
}

/// What the user's own processes have sent, in a cgroup where others send too. It has only those
/// that still have a row.
fn own_part(job: &JobRow, senders: &[&SenderRow], tenant: &Tenant) -> Option<JobRow> {
    let is_in_job = |row: &&SenderRow| {
        let cgroup = row.cgroup.as_deref();
        cgroup.is_some_and(|cgroup| job.id.holds(cgroup))
    };
    let senders: Vec<&SenderRow> = senders.iter().copied().filter(is_in_job).collect();
    Some(JobRow {
        id: job.id.clone(),
        workload: job.workload.clone(),
        user: Some(tenant.name.clone()),
        uid: Some(tenant.uid),
        has_several_users: true,
        comm: senders.first()?.comm.clone(),
        ended: job.ended,
        bytes: sum(senders.iter().map(|row| row.bytes)),
        bytes_per_second: senders.iter().map(|row| row.bytes_per_second).sum(),
        throttled_ns: Some(sum(senders.iter().filter_map(|row| row.throttled_ns))),
        ..JobRow::default()
    })
}

/// A limit's terms, with the user's own use and time throttled in place of everybody's.
fn own_view(row: &LimitRow, jobs: &[JobRow], senders: &[&SenderRow], tenant: &Tenant) -> LimitRow {
    let limit = &row.limit;
    let is_covered = |sender: &&SenderRow| {
        let cgroup = sender.cgroup.as_deref();
        limit.covers(&sender.device) && cgroup.is_some_and(|own| is_within(own, &limit.cgroup))
    };
    let senders: Vec<&SenderRow> = senders.iter().copied().filter(is_covered).collect();
    let rates = senders.iter().filter_map(|row| row.bytes_per_second);

    // A job's total outlasts its senders' rows, but a limit may be on a part of a job.
    let jobs = jobs.iter();
    let jobs = jobs.filter(|job| is_within(&job.id.cgroup, &limit.cgroup));
    let by_jobs = sum(jobs.filter_map(|job| job.throttled_ns));
    let by_senders = sum(senders.iter().filter_map(|row| row.throttled_ns));

    let is_tenant = |user: &String| *user == tenant.name || *user == tenant.uid.to_string();
    LimitRow {
        limit: Limit {
            user: limit.user.clone().filter(is_tenant),
            ..limit.clone()
        },
        pattern: row.pattern.clone(),
        enforcement: row.enforcement,
        enforced_by: vec![row.enforcement],
        binding: row.binding && !has_room(row),
        guarantee_met: row.guarantee_met,
        used_bytes_per_second: Some(rates.fold(0.0, |total, rate| total + rate)),
        throttled_ns: by_jobs.max(by_senders),
        ..LimitRow::default()
    }
}

/// A sender's wait makes every limit above it binding, even one that it is far from filling.
fn has_room(row: &LimitRow) -> bool {
    let but_for_rate = Limit {
        bytes_per_second: None,
        ..row.limit.clone()
    };
    match (row.limit.bytes_per_second, row.used_bytes_per_second) {
        (Some(rate), Some(used)) => used < FULL * rate && !but_for_rate.restricts(),
        _ => false,
    }
}

/// A pause's reason may name anybody's process.
fn without_senders(pause: &Pause) -> Pause {
    Pause {
        reason: None,
        ..pause.clone()
    }
}

fn sum(amounts: impl Iterator<Item = u64>) -> u64 {
    amounts.fold(0, u64::saturating_add)
}
