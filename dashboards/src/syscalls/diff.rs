//! The difference between two runs, for a terminal.

use cordon_model::printable;
use cordon_model::syscalls::diff::{BeforeAfter, Diff};

use crate::core::report::section;
use crate::core::table::Align::{Left, Right};
use crate::core::table::TextTable;
use crate::core::units::{UNKNOWN, count, known, time};

const CALL_ROWS: usize = 20;

type DiffRow = [String; 4];

pub fn diff_text(diff: &Diff) -> String {
    let before = printable(&diff.target.before);
    let after = printable(&diff.target.after);
    let mut head = format!("before: {before}\nafter:  {after}\n");
    for warning in &diff.warnings {
        head += &format!("warning: {}\n", printable(warning));
    }

    let calls_title = if diff.per_request.is_some() {
        "Calls for each request"
    } else {
        "Calls"
    };
    let tables = [
        table("In total, less the tracer's cost", &totals(diff)),
        table("Time of all threads, as traced", &states(diff)),
        table("For each request", &per_request(diff)),
        table(calls_title, &changed_calls(diff)),
        table("Occurrences of findings", &candidates(diff)),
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

fn changed_calls(diff: &Diff) -> Vec<DiffRow> {
    let mut rows = Vec::new();
    for call in &diff.syscalls {
        match call.per_request {
            Some(each) if fraction(each.before) != fraction(each.after) => {
                rows.push(row(&call.name, each.map(Some), fraction));
            }
            None if call.count.before != call.count.after => {
                rows.push(row(&call.name, floats(call.count.map(Some)), whole));
            }
            _ => {}
        }
    }
    rows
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
