//! Compares two snapshots.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use cordon_model::Snapshot;
use cordon_model::snapshot::SCHEMA;
use cordon_model::syscalls::Candidate;
use cordon_model::syscalls::diff::{BeforeAfter, CallChange, CandidateChange, Diff, PerRequest};

/// `requests` overrides the numbers of requests that the traces show.
pub fn diff(runs: BeforeAfter<&Snapshot>, requests: Option<BeforeAfter<u64>>) -> Diff {
    let requests = requests.unwrap_or(runs.map(|run| run.syscalls.requests.count));
    let requests = (requests.before > 0 && requests.after > 0).then_some(requests);

    let calls = runs.map(|run| run.syscalls.total_calls());
    let cpu_ns = runs.map(|run| run.cost.cpu_ns);
    let syscall_cpu_ns = runs.map(|run| run.cost.syscall_cpu_ns);
    Diff {
        schema: SCHEMA,
        target: runs.map(|run| run.target.clone()),
        warnings: Vec::new(),
        calls,
        errors: runs.map(|run| sum_if_known(run.syscalls.calls.iter().map(|row| row.errors))),
        run_ns: runs.map(|run| run.cost.run_ns),
        cpu_ns,
        syscall_cpu_ns,
        wall: runs.map(|run| run.syscalls.wall),
        per_request: requests.map(|requests| PerRequest {
            requests,
            calls: count_per_request(calls, requests),
            cpu_ns: time_per_request(cpu_ns, requests),
            syscall_cpu_ns: time_per_request(syscall_cpu_ns, requests),
        }),
        syscalls: call_changes(runs, requests),
        candidates: candidate_changes(runs),
        thresholds: Vec::new(),
    }
}

fn count_per_request(total: BeforeAfter<u64>, requests: BeforeAfter<u64>) -> BeforeAfter<f64> {
    BeforeAfter {
        before: total.before as f64 / requests.before as f64,
        after: total.after as f64 / requests.after as f64,
    }
}

fn time_per_request(
    total: BeforeAfter<Option<u64>>,
    requests: BeforeAfter<u64>,
) -> BeforeAfter<Option<f64>> {
    let divide = |time_ns: Option<u64>, requests: u64| Some(time_ns? as f64 / requests as f64);
    BeforeAfter {
        before: divide(total.before, requests.before),
        after: divide(total.after, requests.after),
    }
}

/// The sum, unless one of the values is unknown.
fn sum_if_known(mut values: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    values.try_fold(0, |sum: u64, value| Some(sum.saturating_add(value?)))
}

/// The largest change first.
fn call_changes(
    runs: BeforeAfter<&Snapshot>,
    requests: Option<BeforeAfter<u64>>,
) -> Vec<CallChange> {
    let names: BTreeSet<_> = [runs.before, runs.after]
        .iter()
        .flat_map(|run| &run.syscalls.calls)
        .map(|row| &row.name)
        .collect();

    let mut changes = Vec::new();
    for name in names {
        let count = runs.map(|run| {
            let row = run.syscalls.calls.iter().find(|row| row.name == *name);
            row.map_or(0, |row| row.count)
        });
        let time_ns = runs.map(|run| time_in_call(run, name));
        changes.push(CallChange {
            name: name.clone(),
            count,
            per_request: requests.map(|requests| count_per_request(count, requests)),
            time_ns,
            time_ns_per_request: requests.map(|requests| time_per_request(time_ns, requests)),
        });
    }

    let size = |change: &CallChange| {
        let whole_run = change.count.map(|count| count as f64);
        let BeforeAfter { before, after } = change.per_request.unwrap_or(whole_run);
        (before - after).abs()
    };
    changes.sort_by(|a, b| size(b).total_cmp(&size(a)));
    changes
}

/// A call that was never made took no time, provided that the run shows times at all.
fn time_in_call(run: &Snapshot, name: &str) -> Option<u64> {
    let calls = &run.syscalls.calls;
    match calls.iter().find(|row| row.name == name) {
        Some(row) => row.time_ns,
        None => {
            let has_times = calls.iter().any(|row| row.time_ns.is_some());
            (has_times || run.cost.run_ns.is_some()).then_some(0)
        }
    }
}

/// The largest change first.
fn candidate_changes(runs: BeforeAfter<&Snapshot>) -> Vec<CandidateChange> {
    let rules: BTreeSet<_> = [runs.before, runs.after]
        .iter()
        .flat_map(|run| &run.syscalls.candidates)
        .map(|candidate| &candidate.rule)
        .collect();

    let mut changes: Vec<_> = rules
        .into_iter()
        .map(|rule| candidate_change(runs, rule))
        .collect();
    changes.sort_by_key(|change| {
        let size = |figure: BeforeAfter<u64>| figure.before.abs_diff(figure.after);
        Reverse((size(change.at_stake_ns), size(change.calls_saved)))
    });
    changes
}

fn candidate_change(runs: BeforeAfter<&Snapshot>, rule: &str) -> CandidateChange {
    let sum = |field: fn(&Candidate) -> Option<u64>| {
        runs.map(|run| {
            let candidates = run.syscalls.candidates.iter();
            sum_if_known(candidates.filter(|found| found.rule == rule).map(field))
        })
    };
    let occurrences = sum(|found| Some(found.all_occurrences())).map(Option::unwrap_or_default);
    CandidateChange {
        rule: rule.into(),
        status: match occurrences {
            BeforeAfter { after: 0, .. } => "gone",
            BeforeAfter { before: 0, .. } => "new",
            _ => "remains",
        },
        occurrences,
        calls_saved: sum(|found| Some(found.calls_saved)).map(Option::unwrap_or_default),
        time_saved_ns: sum(|found| found.time_saved_ns),
        wall_saved_ns: sum(|found| found.wall_saved_ns),
        at_stake_ns: sum(|found| Some(found.at_stake_ns())).map(Option::unwrap_or_default),
        verdict: runs.map(|run| {
            let mut candidates = run.syscalls.candidates.iter();
            Some(candidates.find(|found| found.rule == rule)?.verdict)
        }),
    }
}
