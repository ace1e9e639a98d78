//! The metrics of each job.

use cordon_model::rdma::JobRow;

use super::metrics::with_owner;
use super::victims;
use crate::core::metrics::{Families, Labelled, Labels, labelled, seconds};

pub fn add(families: &mut Families, jobs: &[JobRow]) {
    let rows = labelled(jobs, |job| labels(job));
    families.counter(
        "rdma_job_bytes",
        "Payload that a job posted, over all its tasks and devices",
        &rows,
        |job| Some(job.bytes as f64),
    );
    families.counter(
        "rdma_job_messages",
        "Messages that a job posted",
        &rows,
        |job| Some(job.messages? as f64),
    );
    families.counter(
        "rdma_job_throttled_seconds",
        "Time that a job's threads were held back",
        &rows,
        |job| job.throttled_ns.map(seconds),
    );
    latency(families, &rows);
    failures(families, rows);
}

/// A unit that restarts has two rows for a minute. `started` gives each run series of its own, so
/// that no counter falls, and each ends at its run's total.
fn labels(job: &JobRow) -> Labels {
    let started = job.started.map(|time| time.to_string());
    let labels = Labels::of("workload", &*job.id.label())
        .and("cgroup", &*job.id.cgroup)
        .and("started", started.as_deref());
    with_owner(labels, &job.workload, job.user.as_deref())
}

fn latency(families: &mut Families, rows: &[Labelled<&JobRow>]) {
    families.gauge(
        "rdma_job_latency_p50_seconds",
        "The median time from post to completion, over the last few seconds",
        rows,
        |job| Some(seconds(job.recent_latency?.p50_ns)),
    );
    families.gauge(
        "rdma_job_latency_p99_seconds",
        "The 99th percentile of the same",
        rows,
        |job| Some(seconds(job.recent_latency?.p99_ns)),
    );
    families.gauge(
        "rdma_job_latency_samples",
        "How many samples those percentiles are of",
        rows,
        |job| Some(job.recent_latency?.samples as f64),
    );
}

fn failures(families: &mut Families, mut rows: Vec<Labelled<&JobRow>>) {
    // A victim may send little, and must not be what a full family leaves out.
    rows.sort_by_key(|job| !victims::has_failures(job.row));
    families.counter(
        "rdma_job_failed_completions",
        "Completions that had an error, other than a flush",
        &rows,
        |job| Some(job.failed_completions? as f64),
    );
}
