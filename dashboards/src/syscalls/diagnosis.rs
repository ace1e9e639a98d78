//! The report's first sentences: where most of the time went, and which tool to use if it was not
//! in system calls.
//!
//! Shares are of the threads' summed time, less their idle waits, so a pool's spare threads do not
//! water down what the working ones did.

use std::cmp::Reverse;

use cordon_model::syscalls::{Bottleneck, Summary, WaitRow, Wall};
use cordon_model::{Snapshot, printable};

use crate::core::table::{join, with_pid};
use crate::core::units::{rough_percent, time};

/// From this share of the work outside system calls, changing the calls can gain only the rest.
const MOSTLY: f64 = 2.0 / 3.0;
/// A finding with this share of the run at stake accounts for time outside calls too, such as a
/// child's start-up.
const EXPLAINING_SHARE: f64 = 0.25;
/// A lesser part of the time is left to the table.
const MENTIONED_SHARE: f64 = 0.1;
/// Waking a thread takes some time on any host. From this share, it is short of CPUs.
const STARVED_SHARE: f64 = 0.4;
/// A program that was busy for less of the run than this was idle.
const IDLE_BELOW: f64 = 0.05;

pub const STARVED: &str =
    "short of CPUs: see the host's load, cpu.stat of its cgroup, and `perf sched`";

/// `perf` sees only the interpreter or the compiler of these, unless it is given more.
const PROFILERS: &[(&str, &str)] = &[
    ("python", "py-spy"),
    ("java", "async-profiler"),
    ("node", "`node --cpu-prof`"),
    ("ruby", "rbspy"),
];

/// The parts of the time that was not idle.
struct ActiveTime {
    user_ns: u64,
    system_ns: u64,
    page_fault_ns: u64,
    runnable_ns: u64,
    held_up_ns: u64,
}

impl ActiveTime {
    fn of(wall: &Wall) -> Option<Self> {
        Some(Self {
            user_ns: wall.user_ns?,
            system_ns: wall.system_ns?,
            page_fault_ns: wall.page_fault_ns.unwrap_or(0),
            runnable_ns: wall.runnable_ns.unwrap_or(0),
            held_up_ns: wall.held_up_ns().unwrap_or(0),
        })
    }

    fn outside_calls_ns(&self) -> f64 {
        self.user_ns as f64 + self.page_fault_ns as f64
    }

    /// A busy host stretches all of this alike, so it leaves out the time runnable.
    fn work_ns(&self) -> f64 {
        self.outside_calls_ns() + self.system_ns as f64 + self.held_up_ns as f64
    }

    fn share(&self, part_ns: u64) -> f64 {
        part_ns as f64 / (self.work_ns() + self.runnable_ns as f64).max(1.0)
    }
}

/// Safe for a terminal. `None` if the trace has no times.
pub fn diagnosis(snapshot: &Snapshot) -> Option<String> {
    let summary = &snapshot.syscalls;
    let text = match ActiveTime::of(&summary.wall) {
        Some(active) => idleness(snapshot).unwrap_or_else(|| busy(snapshot, &active)),
        None => longest_wait(summary)?,
    };
    Some(printable(&text))
}

fn idleness(snapshot: &Snapshot) -> Option<String> {
    let busy_ns = snapshot.syscalls.busy_ns?;
    if busy_ns as f64 >= IDLE_BELOW * snapshot.duration_ns as f64 {
        return None;
    }
    let wait = snapshot.syscalls.waits.iter().find(|wait| wait.idle)?;
    Some(format!(
        "It was idle, longest in {}, and worked for only {}. If something is slow, record that, or \
         record this under load.",
        wait_name(wait),
        time(busy_ns)
    ))
}

fn busy(snapshot: &Snapshot, active: &ActiveTime) -> String {
    let summary = &snapshot.syscalls;
    let first = summary
        .candidates
        .iter()
        .find(|c| c.verdict.is_worth_showing());
    let run_ns = snapshot.cost.run_ns.unwrap_or(snapshot.duration_ns) as f64;
    let is_explained =
        first.is_some_and(|first| first.at_stake_ns() as f64 >= EXPLAINING_SHARE * run_ns);
    let outside_share = active.outside_calls_ns() / active.work_ns().max(1.0);
    let is_outside_calls = outside_share >= MOSTLY && !is_explained;

    let opening = if is_outside_calls {
        "The time is not in system calls:"
    } else {
        "Of the time,"
    };
    let mut sentences = vec![format!("{opening} {}.", main_parts(summary, active))];
    if is_outside_calls || (first.is_none() && outside_share >= 1.0 - MOSTLY) {
        sentences.push(profiler(summary, active));
    }
    // A finding needs the next lines more, and the table of states says these things too.
    if first.is_none() {
        sentences.extend(summary.bottleneck.as_ref().map(bottleneck));
        if is_starved(&summary.wall) {
            sentences.push(format!("It is {STARVED}."));
        }
    }
    join(sentences, " ")
}

pub fn is_starved(wall: &Wall) -> bool {
    wall.runnable_ns.unwrap_or(0) as f64 > STARVED_SHARE * wall.active_ns() as f64
}

/// The largest part of the time, and the next.
fn main_parts(summary: &Summary, active: &ActiveTime) -> String {
    let blocked = match summary.waits.iter().find(|wait| !wait.idle) {
        Some(wait) if wait.blocked_ns >= active.held_up_ns / 2 => {
            format!("blocked, mostly in {}", wait_name(wait))
        }
        Some(wait) => format!("blocked, longest in {}", wait_name(wait)),
        None => "blocked".into(),
    };
    let mut parts = [
        (active.held_up_ns, blocked.as_str()),
        (active.user_ns, "in the program's own code"),
        (active.system_ns, "on a CPU in system calls"),
        (active.page_fault_ns, "in page faults"),
        (active.runnable_ns, "waiting for a CPU"),
    ];
    parts.sort_by_key(|&(part_ns, _)| Reverse(part_ns));

    let [(first_ns, first), (second_ns, second), ..] = parts;
    let percent = |part_ns| rough_percent(active.share(part_ns));
    let mut text = format!("{} is {first}", percent(first_ns));
    // On a busy host, this is still a real share of the work.
    if second_ns as f64 >= MENTIONED_SHARE * active.work_ns() {
        text += &format!("; {} is {second}", percent(second_ns));
    }
    text
}

pub fn bottleneck(stage: &Bottleneck) -> String {
    let name = match stage.processes {
        0 | 1 => with_pid(&stage.comm, stage.pid),
        processes => format!("{} ({processes} processes)", stage.comm),
    };
    format!(
        "The rest wait for {name}, which is busy for {} of the run.",
        rough_percent(stage.share_of_run)
    )
}

fn profiler(summary: &Summary, active: &ActiveTime) -> String {
    if active.page_fault_ns > active.user_ns {
        return "Use `perf record -e page-faults -g` to see what touches new memory.".into();
    }
    let busiest = summary.processes.iter().max_by_key(|row| row.wall.user_ns);
    let comm = busiest.map_or("", |row| &row.comm);
    match PROFILERS.iter().find(|(start, _)| comm.starts_with(start)) {
        Some((_, tool)) => format!("Use a profiler: {tool}, or `perf record -g`."),
        None => "Use a profiler: `perf record -g`.".into(),
    }
}

/// For a trace that has the calls' durations, and not the threads' times.
fn longest_wait(summary: &Summary) -> Option<String> {
    let wait = summary.waits.iter().find(|wait| !wait.idle)?;
    let longest = format!(
        "The longest wait is in {}: {} in all.",
        wait_name(wait),
        time(wait.blocked_ns)
    );
    let stage = summary.bottleneck.as_ref().map(bottleneck);
    Some(join([longest, stage.unwrap_or_default()], " "))
}

pub fn wait_name(wait: &WaitRow) -> String {
    match &wait.on {
        Some(on) if wait.call == WaitRow::NO_CALL => on.clone(),
        Some(on) if !wait.call.contains("sleep") => format!("{} on {on}", wait.call),
        _ => wait.call.clone(),
    }
}
