//! The threads of a Go program.
//!
//! The runtime's threads only carry goroutines, so they are housekeepers. The exception is one whose
//! goroutine is in a system call or in C. That thread stands for the goroutine, and keeps the wait
//! that the kernel and the other readers found. A thread that C started is left as it is, except
//! while it calls Go.

use cordon_model::invariants::{Releasers, Stack, TaskId};
use cordon_model::{Frame, Language};
use rustc_hash::FxHashMap;

use super::census::GoroutineCensus;
use super::parking::ParkReason;
use super::records::GoroutineState;
use crate::core::symbols::GoCode;
use crate::invariants::waits::task::ThreadStatus;
use crate::invariants::waits::view::{ProcessView, ThreadView};

/// Which thread carries which goroutine.
#[derive(Default)]
pub struct Carriers {
    /// By the address of a goroutine in a system call or in C, the thread that stands for it.
    pub stand_ins: FxHashMap<u64, TaskId>,
    /// Some thread sleeps in a Go runtime other than the one that was read.
    pub has_other_runtime: bool,
}

pub fn explain(
    process: &mut ProcessView,
    census: &GoroutineCensus,
    binaries: &[GoCode],
) -> Carriers {
    let mut by_address = FxHashMap::default();
    let goroutines = census.goroutines.iter();
    for entry in goroutines.filter(|(goroutine, _)| goroutine.has_thread) {
        by_address.insert(entry.0.address, entry);
    }
    let mut carried = FxHashMap::default();
    for &(tid, address) in &census.machines {
        match by_address.get(&address) {
            Some(&entry) => {
                carried.insert(tid, Some(entry));
            }
            None if address == 0 => {
                carried.entry(tid).or_insert(None);
            }
            // A record that a thread of C's has finished with keeps its id, and a dead goroutine.
            None => {}
        }
    }

    let mut carriers = Carriers::default();
    for index in 0..process.threads.len() {
        let thread = &mut process.threads[index];
        let is_in_runtime = sleeps_in_runtime(thread, binaries);
        match carried.get(&thread.status.local_tid) {
            Some(Some((goroutine, findings))) if goroutine.state == GoroutineState::InSyscall => {
                carriers.stand_ins.insert(goroutine.address, thread.task);
                let reason = findings.as_ref().map(|findings| findings.reason);
                thread.is_housekeeper = reason == Some(ParkReason::Signals);
                loosen_wait(thread, is_in_runtime);
                if let Some(findings) = findings {
                    thread.status.name += &format!(", goroutine {}", goroutine.id);
                    join_stacks(process, index, &findings.stack);
                }
            }
            // Its goroutine may be stuck in a page fault, or in a call that the runtime is not told of.
            Some(Some(_)) if thread.wait.is_some() && !is_in_runtime => {}
            Some(_) => thread.is_housekeeper = !is_stopped(thread),
            None if is_in_runtime => {
                thread.is_housekeeper = true;
                carriers.has_other_runtime = true;
            }
            None => {}
        }
    }
    carriers
}

/// For a runtime whose goroutines could not be read.
pub fn hide_idle_threads(process: &mut ProcessView, binaries: &[GoCode]) {
    for thread in &mut process.threads {
        let is_in_runtime = sleeps_in_runtime(thread, binaries);
        thread.is_housekeeper |= is_in_runtime;
        loosen_wait(thread, is_in_runtime);
    }
}

/// Each thread's count of context switches. `None` unless they are all asleep.
pub fn sleeping_counts(process: &ProcessView) -> Option<Vec<u64>> {
    let mut counts = Vec::new();
    for tid in process.threads.iter().filter_map(ThreadView::tid) {
        let status = ThreadStatus::read(process.pid, tid)?;
        if status.state != 'S' {
            return None;
        }
        counts.push(status.switches);
    }
    Some(counts)
}

/// By a signal or a debugger, which the report must show.
fn is_stopped(thread: &ThreadView) -> bool {
    matches!(thread.status.state, 'T' | 't')
}

fn sleeps_in_runtime(thread: &ThreadView, binaries: &[GoCode]) -> bool {
    let Some(call) = thread.call.filter(|call| call.number == libc::SYS_futex) else {
        return false;
    };
    let name = binaries.iter().find_map(|code| code.name_at(call.ip));
    name.is_some_and(|name| name == "runtime.futex") && !is_stopped(thread)
}

/// Takes back what does not hold for a thread that many goroutines share.
fn loosen_wait(thread: &mut ThreadView, is_in_runtime: bool) {
    let Some(wait) = &mut thread.wait else {
        return;
    };
    match &mut wait.releasers {
        // A signal handler ends such a wait, as it does the profiler's.
        releasers if is_in_runtime => *releasers = Releasers::Outside,
        // Another goroutine may have taken the lock on this thread, and have moved to another.
        Releasers::Holders(holders) => {
            for holder in holders {
                holder.is_inferred |= holder.task == thread.task;
            }
        }
        _ => {}
    }
}

/// C runs on the thread's own stack, so a walk from there does not reach the goroutine's frames.
fn join_stacks(process: &mut ProcessView, index: usize, goroutine: &Stack) {
    let thread = &process.threads[index];
    if thread.wait.is_none() || thread.is_housekeeper || thread.stack.is_some() {
        return;
    }
    let native = process.stack_of(index);
    let is_c = |frame: &&Frame| frame.language != Some(Language::Go);
    let frames = native
        .frames
        .iter()
        .take_while(is_c)
        .chain(goroutine.iter());
    process.threads[index].stack = Some(frames.cloned().collect());
}
