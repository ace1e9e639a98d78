//! The totals of time: in all, and by thread, process and program.
//!
//! Each figure is added to all four at once. So the rows of exited threads and processes can be
//! dropped to keep memory flat, and the totals stay whole.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use cordon_model::ThreadInfo;
use cordon_model::syscalls::ThreadTimeRow;
use rustc_hash::FxHashMap;

use super::stages::{ProgramId, Stages, WorkingTime};
use super::sums::{TimeSums, WallBasis};
use super::wait::{ThreadIdentity, Wait, length, overlap, scale};
use super::wait_table::WaitTable;
use crate::syscalls::observer::ProcessLabel;
use crate::syscalls::stacks::{BlockedTime, CallPlace, WaitsByPlace};

/// Of the threads that have exited, only this many of the busiest keep a row.
const MAX_EXITED_THREADS: usize = 2000;

/// All that has been counted and judged, of the selected processes and times.
#[derive(Clone, Default)]
pub struct WallTotals {
    pub total: TimeSums,
    pub busy: WorkingTime,
    pub stages: Stages,
    pub waits: WaitTable,
    pub waits_by_place: WaitsByPlace,
    /// The times of the current run that the report covers.
    pub window: Range<u64>,
    /// Both are by serial.
    pub processes: FxHashMap<u64, ProcessTotals>,
    threads: FxHashMap<u64, ThreadTotals>,
    exited_threads: usize,
    dropped_threads: u64,
}

/// The sums over one process's threads.
#[derive(Clone, Default)]
pub struct ProcessTotals {
    pub pid: Option<u32>,
    pub program: ProgramId,
    pub sums: TimeSums,
}

#[derive(Clone, Default)]
struct ThreadTotals {
    owner: Arc<ProcessLabel>,
    tid: Option<u32>,
    name: Option<String>,
    sums: TimeSums,
    /// On the report's time line.
    exit_ns: Option<u64>,
}

/// The rows of the busiest threads, and how many more there were.
pub struct ThreadRows {
    pub rows: Vec<ThreadTimeRow>,
    pub omitted: u64,
}

impl WallTotals {
    pub fn describe_thread(&mut self, actor: &ThreadIdentity, info: &ThreadInfo) {
        if !actor.is_selected {
            return;
        }
        let thread = self.threads.entry(actor.thread_serial).or_default();
        thread.owner = actor.owner.clone();
        thread.tid = info.tid;
        thread.name.clone_from(&info.name);

        let process = self.processes.entry(actor.process_serial).or_default();
        process.pid = info.pid;
        if process.program != actor.program {
            // Between a fork and an exec, a child has its parent's name and is not that program.
            let former = self.stages.get_mut(process.program);
            former.processes = former.processes.saturating_sub(1);
            process.program = actor.program;
            self.stages.get_mut(actor.program).processes += 1;
        }
    }

    pub fn add(&mut self, actor: &ThreadIdentity, sums: &TimeSums) {
        if !actor.is_selected {
            return;
        }
        self.total.add(sums);
        self.stages.get_mut(actor.program).sums.add(sums);
        if let Some(process) = self.processes.get_mut(&actor.process_serial) {
            process.sums.add(sums);
        }
        if let Some(thread) = self.threads.get_mut(&actor.thread_serial) {
            thread.sums.add(sums);
        }
    }

    /// `time` is the part of the wait that the report covers.
    pub fn add_wait_by_place(&mut self, wait: &Wait, time: BlockedTime) {
        let Some(syscall) = wait.syscall else { return };
        let mut place = CallPlace {
            program: wait.actor.program,
            syscall,
            stack: None,
        };
        self.waits_by_place.add(place, time);
        if let Some(sample) = wait.sample {
            // A sample of a call that had not returned was taken before its length was known.
            let whole_ns = length(&wait.during);
            let sampled_ns = match sample.blocked_ns {
                0 => 0,
                blocked_ns => blocked_ns.max(whole_ns),
            };
            let sampled = BlockedTime {
                held_ns: scale(time.held_ns, sampled_ns, whole_ns),
                idle_ns: scale(time.idle_ns, sampled_ns, whole_ns),
            };
            place.stack = Some(sample.stack);
            self.waits_by_place.add(place, sampled);
        }
    }

    /// These come in the order of their starts.
    pub fn add_working(&mut self, stage: Option<ProgramId>, during: &Range<u64>) {
        let during = overlap(during, &self.window);
        self.busy.add(&during);
        if let Some(program) = stage {
            self.stages.get_mut(program).working.add(&during);
        }
    }

    /// For a stretch that became known only after the time up to `settled_ns` was settled.
    pub fn add_settled_working(
        &mut self,
        stage: Option<ProgramId>,
        during: &Range<u64>,
        settled_ns: u64,
    ) {
        let length_ns = length(&overlap(during, &self.window));
        let settled_ns = length(&overlap(&(0..settled_ns), &self.window));
        self.busy.add_settled(length_ns, settled_ns);
        if let Some(program) = stage {
            let working = &mut self.stages.get_mut(program).working;
            working.add_settled(length_ns, settled_ns);
        }
    }

    pub fn end_thread(&mut self, actor: &ThreadIdentity, exit_ns: u64) {
        if let Some(thread) = self.threads.get_mut(&actor.thread_serial) {
            thread.exit_ns = Some(exit_ns);
            self.exited_threads += 1;
        }
    }

    /// Waiting for twice as many keeps the sorting cheap for each exit.
    pub fn drop_lighter_threads(&mut self) {
        if self.exited_threads < 2 * MAX_EXITED_THREADS {
            return;
        }
        let exited = self
            .threads
            .iter()
            .filter(|(_, thread)| thread.exit_ns.is_some());
        let mut order: Vec<_> = exited
            .map(|(&serial, thread)| (Reverse(thread.sums.working_ns()), serial))
            .collect();
        order.sort_unstable();
        for (_, serial) in order.iter().skip(MAX_EXITED_THREADS) {
            self.threads.remove(serial);
            self.dropped_threads += 1;
        }
        self.exited_threads = order.len().min(MAX_EXITED_THREADS);
    }

    pub fn forget_threads_before(&mut self, time_ns: u64) {
        let before = self.threads.len();
        self.threads
            .retain(|_, thread| thread.exit_ns.is_none_or(|exit_ns| exit_ns >= time_ns));
        self.exited_threads -= before - self.threads.len();
    }

    /// The threads that worked the longest come first.
    pub fn thread_rows(&self, basis: WallBasis, most_rows: usize) -> ThreadRows {
        let mut threads: Vec<_> = self.threads.iter().collect();
        threads
            .sort_unstable_by_key(|&(serial, thread)| (Reverse(thread.sums.working_ns()), serial));
        let row = |&(_, thread): &(&u64, &ThreadTotals)| ThreadTimeRow {
            pid: thread.owner.pid,
            tid: thread.tid,
            comm: thread.owner.comm.clone(),
            name: thread.name.clone(),
            calls: thread.sums.calls,
            wall: thread.sums.wall(basis),
        };
        ThreadRows {
            rows: threads.iter().take(most_rows).map(row).collect(),
            omitted: self.dropped_threads + threads.len().saturating_sub(most_rows) as u64,
        }
    }
}
