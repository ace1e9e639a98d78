//! Tables of system calls.

use std::cmp::Reverse;

use cordon_model::Snapshot;
use cordon_model::syscalls::{RequestPath, SyscallRow};

use crate::core::table::Align::{Left, Right};
use crate::core::table::{TextTable, with_pid};
use crate::core::units::{count, known, share, size, time};

const LISTED_ERRNOS: usize = 3;

pub fn calls(snapshot: &Snapshot, most_rows: usize) -> TextTable {
    let total = snapshot.syscalls.total_calls();
    let columns = [
        ("call", Left),
        ("count", Right),
        ("share", Right),
        ("errors", Right),
        ("time", Right),
        ("p50", Right),
        ("p99", Right),
        ("errnos", Left),
    ];
    TextTable::of(
        "Calls",
        columns,
        &snapshot.syscalls.calls,
        most_rows,
        |row| {
            [
                row.name.clone(),
                count(row.count),
                share(row.count, total),
                known(row.errors, count),
                known(row.time_ns, time),
                known(row.p50_ns, time),
                known(row.p99_ns, time),
                errnos(row),
            ]
        },
    )
    .without_empty_columns()
}

/// The commonest few.
fn errnos(row: &SyscallRow) -> String {
    let mut errnos: Vec<_> = row.errnos.iter().collect();
    errnos.sort_by_key(|&(_, count)| Reverse(count));
    errnos
        .iter()
        .take(LISTED_ERRNOS)
        .map(|(name, count)| format!("{name} {count}"))
        .collect::<Vec<_>>()
        .join(", ")
}

pub fn slowest(snapshot: &Snapshot, most_rows: usize) -> TextTable {
    let columns = [
        ("took", Right),
        ("at", Right),
        ("call", Left),
        ("process", Left),
        ("file", Left),
    ];
    TextTable::of(
        "Slowest calls, waits and sleeps aside",
        columns,
        &snapshot.syscalls.slowest,
        most_rows,
        |call| {
            let file = call.file.clone().unwrap_or_default();
            [
                time(call.duration_ns),
                time(call.start_ns),
                call.name.clone(),
                with_pid(&call.comm, call.pid),
                file,
            ]
        },
    )
}

pub fn files(snapshot: &Snapshot, most_rows: usize) -> TextTable {
    let columns = [
        ("calls", Right),
        ("read", Right),
        ("written", Right),
        ("time", Right),
        ("file", Left),
    ];
    TextTable::of(
        "Busiest files and sockets",
        columns,
        &snapshot.syscalls.files,
        most_rows,
        |row| {
            [
                count(row.calls),
                size(row.bytes_read),
                size(row.bytes_written),
                known(row.time_ns, time),
                row.name.clone(),
            ]
        },
    )
}

pub fn requests(snapshot: &Snapshot, most_rows: usize) -> TextTable {
    let columns = [("requests", Right), ("share", Right), ("path", Left)];
    TextTable::of(
        "Paths of a request",
        columns,
        &snapshot.syscalls.requests.paths,
        most_rows,
        |path| {
            [
                count(path.count),
                share(path.count, snapshot.syscalls.requests.count),
                request_steps(path).join(" -> "),
            ]
        },
    )
}

/// A call that comes several times in a row is written as `write x8`.
fn request_steps(path: &RequestPath) -> Vec<String> {
    let mut steps = path.sequence.clone();
    for (step, &repeats) in steps.iter_mut().zip(&path.repeats) {
        if repeats > 1 {
            *step += &format!(" x{repeats}");
        }
    }
    steps
}

pub fn edges(snapshot: &Snapshot, most_rows: usize) -> TextTable {
    TextTable::of(
        "Heaviest edges",
        [("count", Right), ("edge", Left)],
        &snapshot.syscalls.edges,
        most_rows,
        |edge| [count(edge.count), format!("{} -> {}", edge.from, edge.to)],
    )
}

pub fn paths(snapshot: &Snapshot, most_rows: usize) -> TextTable {
    TextTable::of(
        "Heaviest paths",
        [("at most", Right), ("path", Left)],
        &snapshot.syscalls.paths,
        most_rows,
        |path| {
            [
                count(path.count),
                path.sequence.join(" -> ") + if path.loops { " (loop)" } else { "" },
            ]
        },
    )
}
