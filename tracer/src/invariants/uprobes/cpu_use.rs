//! How much CPU time the probed processes get, and how much more they would take.

use std::fs;
use std::time::Duration;

use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use rustc_hash::FxHashMap;

use crate::core::files::{entries_of, number_of};

/// Enough to show how busy the host is.
const MOST_THREADS_READ: usize = 512;

/// The readings at the end of the last window.
#[derive(Default)]
pub struct CpuUse {
    by_process: FxHashMap<u32, Duration>,
    by_thread: FxHashMap<u32, SchedulerTimes>,
}

#[derive(Clone, Copy, Default)]
struct SchedulerTimes {
    running_ns: u64,
    runnable_ns: u64,
}

impl CpuUse {
    pub fn add_process(&mut self, pid: u32) {
        if let Some(time) = cpu_time_of(pid) {
            self.by_process.entry(pid).or_insert(time);
        }
    }

    pub fn remove_process(&mut self, pid: u32) {
        self.by_process.remove(&pid);
    }

    /// Since the last call. `None` if no process is known.
    pub fn take_time(&mut self) -> Option<Duration> {
        let mut total = None;
        for (&pid, before) in &mut self.by_process {
            if let Some(now) = cpu_time_of(pid) {
                *total.get_or_insert(Duration::ZERO) += now.saturating_sub(*before);
                *before = now;
            }
        }
        total
    }

    /// How many times longer the threads have wanted a CPU than they have had one, since the last
    /// call. It is 1 on an idle host, and when there was no last call.
    pub fn take_crowding(&mut self) -> f64 {
        let earlier = std::mem::take(&mut self.by_thread);
        let pids = self.by_process.keys();
        let tasks = pids.flat_map(|pid| entries_of(format!("/proc/{pid}/task")));
        let mut sum = SchedulerTimes::default();
        for tid in tasks
            .filter_map(|task| number_of(&task))
            .take(MOST_THREADS_READ)
        {
            let Some(now) = SchedulerTimes::of(tid) else {
                continue;
            };
            self.by_thread.insert(tid, now);
            if let Some(before) = earlier.get(&tid) {
                sum.running_ns += now.running_ns.saturating_sub(before.running_ns);
                sum.runnable_ns += now.runnable_ns.saturating_sub(before.runnable_ns);
            }
        }
        match sum.running_ns {
            0 => 1.0,
            running_ns => 1.0 + sum.runnable_ns as f64 / running_ns as f64,
        }
    }
}

impl SchedulerTimes {
    fn of(tid: u32) -> Option<Self> {
        let text = fs::read_to_string(format!("/proc/{tid}/task/{tid}/schedstat")).ok()?;
        let mut numbers = text.split(' ').map(str::parse);
        Some(Self {
            running_ns: numbers.next()?.ok()?,
            runnable_ns: numbers.next()?.ok()?,
        })
    }
}

/// Of all its threads.
fn cpu_time_of(pid: u32) -> Option<Duration> {
    let clock = clock_getcpuclockid(Pid::from_raw(pid.cast_signed())).ok()?;
    clock.now().ok().map(Duration::from)
}
