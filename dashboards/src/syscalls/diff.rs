//! The difference between two runs, for a terminal.

use cordon_model::printable;
use cordon_model::syscalls::diff::{
    BeforeAfter, CallChange, Diff, FigureUnit, ThresholdCheck, ThresholdOutcome,
};

use crate::core::report::section;
use crate::core::table::Align::{Left, Right};
use crate::core::table::{ALL_ROWS, TextTable};
use crate::core::units::{UNKNOWN, count, known, time};

const CALL_ROWS: usize = 20;
/// A call whose count is the same is listed if its time changed by this share of all calls' time.
const NOTABLE_TIME_SHARE: f64 = 0.01;

type DiffRow = [String; 4];

pub fn diff_text(diff: &Diff) -> String {
    let before = printable(&diff.target.before);
    let after = printable(&diff.target.after);
    let mut head = format!("before: {before}\nafter:  {after}\n");
    for warning in &diff.warnings {
        head += &format!("warning: {}\n", printable(warning));
    }

    let tables = [
        table("In total, less the tracer's cost", &totals(diff)),
        table("Time of all threads, as traced", &states(diff)),
        table("For each request", &per_request(diff)),
        calls_table(diff),
        table("Occurrences of findings", &candidates(diff)),
        thresholds_table(diff),
    ];

    let mut blocks = vec![head];
    blocks.extend(tables.into_iter().filter_map(section));
    blocks.join("\n")
}

fn table(title: &'static str, rows: &[DiffRow]) -> TextTable {
    let columns = [
        ("", Left),
        ("before", Right),
        ("after", Right),
        ("change", Right),
    ];
    TextTable::of(title, columns, rows, CALL_ROWS, DiffRow::clone)
}

fn totals(diff: &Diff) -> Vec<DiffRow> {
    vec![
        row("calls", floats(diff.calls.map(Some)), whole),
        row("errors", floats(diff.errors), whole),
        row("run time", floats(diff.run_ns), duration),
        row("CPU time", floats(diff.cpu_ns), duration),
        row("CPU time in calls", floats(diff.syscall_cpu_ns), duration),
    ]
}

fn states(diff: &Diff) -> Vec<DiffRow> {
    let states = [
        ("on a CPU", diff.wall.map(|wall| wall.on_cpu_ns)),
        ("runnable", diff.wall.map(|wall| wall.runnable_ns)),
        ("blocked", diff.wall.map(|wall| wall.held_up_ns())),
        ("idle", diff.wall.map(|wall| wall.idle_ns)),
    ];
    let mut rows = Vec::new();
    for (name, times) in states {
        if times.before.or(times.after).is_some() {
            rows.push(row(name, floats(times), duration));
        }
    }
    rows
}

fn per_request(diff: &Diff) -> Vec<DiffRow> {
    let Some(each) = &diff.per_request else {
        return Vec::new();
    };
    vec![
        row("requests", floats(each.requests.map(Some)), whole),
        row("calls", each.calls.map(Some), fraction),
        row("CPU time", each.cpu_ns, duration),
        row("CPU time in calls", each.syscall_cpu_ns, duration),
    ]
}

/// A call's count and time, for each request if those are known.
struct CallFigures<'a> {
    name: &'a str,
    count: BeforeAfter<Option<f64>>,
    time_ns: BeforeAfter<Option<f64>>,
}

impl<'a> CallFigures<'a> {
    fn of(call: &'a CallChange) -> Self {
        let each = call.per_request.map(|each| each.map(Some));
        Self {
            name: &call.name,
            count: each.unwrap_or(floats(call.count.map(Some))),
            time_ns: call.time_ns_per_request.unwrap_or(floats(call.time_ns)),
        }
    }
}

/// The calls that changed the most, in count or in time, come first.
fn calls_table(diff: &Diff) -> TextTable {
    let (title, show_count): (_, fn(f64) -> String) = match diff.per_request {
        Some(_) => ("Calls for each request, and their time as traced", fraction),
        None => ("Calls, and their time as traced", whole),
    };
    let mut calls: Vec<_> = diff.syscalls.iter().map(CallFigures::of).collect();
    let all_counts: f64 = calls.iter().map(|call| larger(call.count)).sum();
    let all_time_ns: f64 = calls.iter().map(|call| larger(call.time_ns)).sum();
    let time_share = |call: &CallFigures| change_size(call.time_ns) / all_time_ns.max(1.0);
    let size = |call: &CallFigures| time_share(call).max(change_size(call.count) / all_counts);

    calls.retain(|call| {
        let counts = call.count.map(|count| known(count, show_count));
        counts.before != counts.after || time_share(call) >= NOTABLE_TIME_SHARE
    });
    calls.sort_by(|one, other| size(other).total_cmp(&size(one)));
    let columns = [
        ("", Left),
        ("before", Right),
        ("after", Right),
        ("change", Right),
        ("time before", Right),
        ("time after", Right),
        ("change", Right),
    ];
    let table = TextTable::of(title, columns, &calls, CALL_ROWS, |call| {
        let [name, before, after, change] = row(call.name, call.count, show_count);
        let [_, time_before, time_after, time_change] = row(call.name, call.time_ns, duration);
        [
            name,
            before,
            after,
            change,
            time_before,
            time_after,
            time_change,
        ]
    });
    table.without_empty_columns()
}

fn larger(values: BeforeAfter<Option<f64>>) -> f64 {
    values
        .before
        .unwrap_or(0.0)
        .max(values.after.unwrap_or(0.0))
}

/// 0 unless both are known.
fn change_size(values: BeforeAfter<Option<f64>>) -> f64 {
    match (values.before, values.after) {
        (Some(before), Some(after)) => (after - before).abs(),
        _ => 0.0,
    }
}

fn thresholds_table(diff: &Diff) -> TextTable {
    let title = match diff.per_request {
        Some(_) => "Thresholds, for each request",
        None => "Thresholds",
    };
    let columns = [
        ("", Left),
        ("before", Right),
        ("after", Right),
        ("change", Right),
        ("allowed", Right),
        ("outcome", Left),
    ];
    TextTable::of(title, columns, &diff.thresholds, ALL_ROWS, |check| {
        let [name, before, after, change] = threshold_row(check);
        let outcome = match check.outcome {
            ThresholdOutcome::Passed => "passed",
            ThresholdOutcome::Failed => "FAILED",
            ThresholdOutcome::Unknown => "UNKNOWN",
        };
        let allowed = format!("{}%", check.allowed_percent);
        [name, before, after, change, allowed, outcome.into()]
    })
}

fn threshold_row(check: &ThresholdCheck) -> DiffRow {
    let show: fn(f64) -> String = match check.unit {
        FigureUnit::Nanoseconds => duration,
        FigureUnit::Calls if check.per_request => fraction,
        FigureUnit::Calls => whole,
    };
    row(&check.figure, check.values, show)
}

/// One line on a threshold that did not pass.
pub fn threshold_complaint(check: &ThresholdCheck) -> Option<String> {
    let [figure, before, after, change] = threshold_row(check);
    let flag = format!("--fail-above {figure}={}%", check.allowed_percent);
    let basis = if check.per_request {
        " for each request"
    } else {
        ""
    };
    match (&check.reason, check.outcome) {
        (Some(reason), _) => Some(format!("{flag} cannot be checked: {reason}")),
        (None, ThresholdOutcome::Failed) => Some(format!(
            "{flag}: {figure} rose from {before} to {after}{basis} ({change})"
        )),
        (None, _) => None,
    }
}

fn candidates(diff: &Diff) -> Vec<DiffRow> {
    let mut rows = Vec::new();
    for change in &diff.candidates {
        let before = count(change.occurrences.before);
        let after = count(change.occurrences.after);
        rows.push([change.rule.clone(), before, after, change.status.into()]);
    }
    rows
}

fn floats(values: BeforeAfter<Option<u64>>) -> BeforeAfter<Option<f64>> {
    values.map(|value| value.map(|value| value as f64))
}

fn whole(value: f64) -> String {
    count(value as u64)
}

fn duration(nanoseconds: f64) -> String {
    time(nanoseconds as u64)
}

fn fraction(value: f64) -> String {
    format!("{value:.2}")
}

fn row(name: &str, values: BeforeAfter<Option<f64>>, show: impl Fn(f64) -> String) -> DiffRow {
    let change = match (values.before, values.after) {
        (Some(before), Some(after)) if before > 0.0 => {
            format!("{:+.1}%", 100.0 * (after - before) / before)
        }
        (Some(_), Some(after)) if after > 0.0 => "new".into(),
        _ => UNKNOWN.into(),
    };
    [
        name.into(),
        known(values.before, &show),
        known(values.after, &show),
        change,
    ]
}
