//! Corrects the waits that looked idle, and that a rule has shown to be stalls.
//!
//! A server that waits for its next request is idle. But under Nagle's algorithm its own reply may
//! be what the client is waiting for, and only a rule can tell. It shows in a candidate that saves
//! more time than the run was busy: the rest lies in the idle waits on that candidate's files.

use std::cmp::Reverse;

use cordon_model::syscalls::{Summary, WaitRow, Wall};

/// Moves such waits from the idle time to the time that held the work up.
pub fn count_stalls(summary: &mut Summary) {
    let Some(first) = summary.candidates.first() else {
        return;
    };
    let (Some(saved_ns), Some(busy_ns)) = (first.wall_saved_ns, summary.busy_ns) else {
        return;
    };
    if saved_ns <= busy_ns {
        return;
    }

    let is_on_its_files =
        |row: &WaitRow| row.on.as_ref().is_some_and(|on| first.files.contains(on));
    let mut left_ns = saved_ns.saturating_sub(first.time_saved_ns.unwrap_or(0));
    let mut stalls = Vec::new();
    // The rows that held the work up come first.
    for row in summary.waits.iter_mut().filter(|row| is_on_its_files(row)) {
        let stalled_ns = left_ns.min(row.blocked_ns);
        left_ns -= stalled_ns;
        if row.idle && stalled_ns > 0 {
            stalls.push(split_off(row, stalled_ns, first.occurrences));
        }
    }

    for stall in stalls {
        add_stall(summary, stall);
    }
    summary.waits.retain(|row| !row.idle || row.blocked_ns > 0);
    summary
        .waits
        .sort_by_key(|row| (row.idle, Reverse(row.blocked_ns)));
}

fn split_off(idle: &mut WaitRow, stalled_ns: u64, stalls: u64) -> WaitRow {
    let mut stall = WaitRow {
        blocked_ns: stalled_ns,
        count: idle.count.min(stalls),
        idle: false,
        ..idle.clone()
    };
    let share = stalled_ns as f64 / idle.blocked_ns as f64;
    for (stalled, waiter) in stall.processes.iter_mut().zip(&mut idle.processes) {
        stalled.blocked_ns = waiter
            .blocked_ns
            .min((share * waiter.blocked_ns as f64) as u64);
        waiter.blocked_ns -= stalled.blocked_ns;
    }
    idle.blocked_ns -= stalled_ns;
    stall
}

fn add_stall(summary: &mut Summary, stall: WaitRow) {
    take_idle(&mut summary.wall, stall.blocked_ns);
    summary.busy_ns = summary
        .busy_ns
        .map(|busy_ns| busy_ns.saturating_add(stall.blocked_ns));

    for waiter in &stall.processes {
        let mut processes = summary.processes.iter_mut();
        if let Some(process) = processes.find(|row| row.pid == waiter.pid) {
            take_idle(&mut process.wall, waiter.blocked_ns);
        }
    }
    summary.waits.push(stall);
}

fn take_idle(wall: &mut Wall, stalled_ns: u64) {
    wall.idle_ns = wall
        .idle_ns
        .map(|idle_ns| idle_ns.saturating_sub(stalled_ns));
}
