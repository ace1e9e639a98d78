//! The history of jobs: what the daemon saves, and what `cordon jobs` makes of it.

mod faults;
mod listing;
mod restarts;

use serde_json::Value;

use crate::common::*;
use crate::pacing::Tenants;

const JOB_7: &str = "slurmstepd.scope/job_7";
const LIMIT: (&str, &str) = ("", "rate = '20 MiB/s'");

fn daemon_command(node: &Tenants) -> String {
    format!("{} --state-dir state", node.daemon_command())
}

fn start_daemon(node: &Tenants) -> Background {
    node.sandbox.attach(&daemon_command(node))
}

/// Runs a job to its end, and gives the bytes that it says it posted.
fn run_job(node: &Tenants, cgroup: &str) -> u64 {
    let bytes = node.stream(cgroup, "").finish();
    await_ends(node);
    bytes
}

fn await_ends(node: &Tenants) {
    eventually("every job has ended", || {
        let outcome = node.sandbox.attempt("cordon jobs --format json");
        !outcome.stdout.contains(r#""ended":null"#)
    });
}

fn jobs(sandbox: &Sandbox, flags: &str) -> Vec<Value> {
    let listing = sandbox.json(&format!("cordon jobs --format json {flags}"));
    listing.list("jobs").to_vec()
}

fn bytes_of(jobs: &[Value]) -> Vec<u64> {
    let bytes = |job: &Value| job["bytes"].as_u64().unwrap();
    jobs.iter().map(bytes).collect()
}

/// Asks SQLite's own shell.
fn sql(sandbox: &Sandbox, statements: &str) -> String {
    sandbox.write("statements.sql", statements);
    let shell = "sqlite3 -bail -cmd '.timeout 10000' state/history.db <statements.sql";
    sandbox.run(shell).trim().into()
}
