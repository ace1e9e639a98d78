//! Tables of where the time went: in all, by wait, by process and by thread.

use std::cmp::Reverse;

use cordon_model::Snapshot;
use cordon_model::syscalls::{Summary, WaitRow, Wall};

use super::diagnosis::{STARVED, bottleneck, is_starved, wait_name};
use super::process_tree::name_with_ending;
use crate::core::table::Align::{Left, Right};
use crate::core::table::{TextTable, join};
use crate::core::units::{count, known, nonzero, rate, share, time};

/// One of the states that a thread can be in.
struct StateRow {
    name: &'static str,
    time_ns: Option<u64>,
    is_active: bool,
    remark: String,
}

/// Has no rows if the trace does not show the threads' times.
pub fn states(snapshot: &Snapshot) -> TextTable {
    let summary = &snapshot.syscalls;
    let wall = &summary.wall;
    let active = |name, time_ns, remark| StateRow {
        name,
        time_ns,
        is_active: true,
        remark,
    };
    let idle = StateRow {
        name: "idle",
        time_ns: nonzero(wall.idle_ns),
        is_active: false,
        remark: idle_remark(summary),
    };
    let starved = if is_starved(wall) { STARVED } else { "" };
    let mut rows = vec![
        active("on a CPU", wall.on_cpu_ns, cpu_parts(wall)),
        active("runnable", wall.runnable_ns, starved.into()),
        active("blocked", wall.held_up_ns(), String::new()),
        idle,
    ];
    rows.retain(|row| row.time_ns.is_some() && wall.on_cpu_ns.is_some());

    let columns = [("", Left), ("", Right), ("", Right), ("", Left)];
    let title = "Where the time went, summed over threads";
    TextTable::of(title, columns, &rows, rows.len(), |row| {
        let time_ns = row.time_ns.unwrap_or(0);
        let share = row.is_active.then(|| share(time_ns, wall.active_ns()));
        [
            row.name.into(),
            time(time_ns),
            share.unwrap_or_default(),
            row.remark.clone(),
        ]
    })
}

pub fn idle_remark(summary: &Summary) -> String {
    if let Some(stage) = &summary.bottleneck {
        return bottleneck(stage);
    }
    match summary.waits.iter().find(|wait| wait.idle) {
        Some(wait) => format!("held nothing up; longest in {}", wait_name(wait)),
        None => String::new(),
    }
}

fn cpu_parts(wall: &Wall) -> String {
    let part = |name: &str, time_ns: Option<u64>| {
        time_ns.map_or(String::new(), |time_ns| format!("{name} {}", time(time_ns)))
    };
    let parts = [
        part("user", wall.user_ns),
        part("system", wall.system_ns),
        part("page faults", wall.page_fault_ns),
    ];
    join(parts, ", ")
}

/// The waits that held the work up for `least_ns` or more.
pub fn waits(snapshot: &Snapshot, most_rows: usize, least_ns: u64) -> TextTable {
    let mut rows: Vec<_> = snapshot.syscalls.waits.iter().collect();
    rows.retain(|wait| !wait.idle && wait.blocked_ns >= least_ns);
    wait_table("Waits that held the work up", &rows, most_rows)
}

pub fn idle_waits(snapshot: &Snapshot, most_rows: usize) -> TextTable {
    let mut rows: Vec<_> = snapshot.syscalls.waits.iter().collect();
    rows.retain(|wait| wait.idle);
    wait_table("Idle waits", &rows, most_rows)
}

fn wait_table(title: &'static str, rows: &[&WaitRow], most_rows: usize) -> TextTable {
    let columns = [
        ("blocked", Right),
        ("times", Right),
        ("call", Left),
        ("on", Left),
        ("mostly at", Left),
    ];
    let table = TextTable::of(title, columns, rows, most_rows, |wait| {
        let site = wait.call_sites.first().map(|site| site.frame.to_string());
        [
            time(wait.blocked_ns),
            count(wait.count),
            wait.call.clone(),
            wait.on.clone().unwrap_or_default(),
            site.unwrap_or_default(),
        ]
    });
    table.without_empty_columns()
}

/// Those that took most time first, where the trace shows that.
pub fn processes(snapshot: &Snapshot, most_rows: usize) -> TextTable {
    let mut rows: Vec<_> = snapshot.syscalls.processes.iter().collect();
    rows.sort_by_key(|row| Reverse(row.wall.active_ns()));
    let columns = [
        ("pid", Right),
        ("on a CPU", Right),
        ("runnable", Right),
        ("blocked", Right),
        ("idle", Right),
        ("calls/s", Right),
        ("calls", Right),
        ("errors", Right),
        ("in calls", Right),
        ("process", Left),
    ];
    let table = TextTable::of("Processes", columns, &rows, most_rows, |row| {
        let [on_cpu, runnable, blocked, idle] = state_cells(&row.wall);
        [
            known(row.pid, |pid| pid.to_string()),
            on_cpu,
            runnable,
            blocked,
            idle,
            known(row.calls_per_second, rate),
            count(row.calls),
            count(row.errors),
            known(nonzero(row.time_ns), time),
            name_with_ending(row),
        ]
    });
    table.without_empty_columns()
}

pub fn threads(snapshot: &Snapshot, most_rows: usize) -> TextTable {
    let columns = [
        ("tid", Right),
        ("on a CPU", Right),
        ("runnable", Right),
        ("blocked", Right),
        ("idle", Right),
        ("calls", Right),
        ("thread", Left),
    ];
    let rows = &snapshot.syscalls.threads;
    let table = TextTable::of("Threads", columns, rows, most_rows, |row| {
        let [on_cpu, runnable, blocked, idle] = state_cells(&row.wall);
        let name = [row.comm.clone(), row.name.clone().unwrap_or_default()];
        [
            known(row.tid, |tid| tid.to_string()),
            on_cpu,
            runnable,
            blocked,
            idle,
            count(row.calls),
            join(name, ": "),
        ]
    });
    table.without_empty_columns()
}

fn state_cells(wall: &Wall) -> [String; 4] {
    let times = [
        wall.on_cpu_ns,
        wall.runnable_ns,
        wall.held_up_ns(),
        wall.idle_ns,
    ];
    times.map(|time_ns| known(time_ns, time))
}
