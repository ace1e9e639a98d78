//! Finds the threads that wait for the interpreter's lock, the GIL.
//!
//! A waiter sleeps on a condition for 5 ms, asks the holder to let go, and sleeps again. So to the
//! kernel it has a timeout and keeps running, though it may never get the lock. The lock counts how
//! often it has changed hands. A thread that was seen waiting is still waiting for as long as that
//! count stands, whether or not a later look catches it asleep.

use std::collections::BTreeSet;
use std::ops::Range;

use cordon_model::Frame;
use cordon_model::invariants::{Holder, Releasers, Stack, TaskId, Wait};
use rustc_hash::FxHashMap;

use super::heap::{PythonHeap, WORD};
use super::layout::GilPlace;
use super::threads::PythonThreads;
use crate::invariants::waits::calls::FutexWait;
use crate::invariants::waits::task::{SleepingCall, robust_list_of};
use crate::invariants::waits::view::ProcessView;

/// In `struct _gil_runtime_state`, which is the same in every version.
const LAST_HOLDER: u64 = 8;
const LOCKED: u64 = 16;
const SWITCHES: u64 = 24;
const CONDITION: u64 = 32;
/// The condition and its mutex.
const WAITED_ON: Range<u64> = CONDITION..120;
/// Held while the fields above are changed for a new holder.
const SWITCH_MUTEX: u64 = 168;

/// In glibc's structure for a thread, the innermost cleanup handler follows the robust list's head.
const CLEANUP_AFTER_ROBUST_LIST: u64 = 24;

/// The waiters that earlier looks have found, by thread id.
#[derive(Default)]
pub struct GilWaiters(FxHashMap<u32, GilWaiter>);

struct GilWaiter {
    gil: u64,
    switches: u64,
    /// From when it was last found asleep, since a running thread has no native frames.
    stack: Option<Stack>,
}

/// From 3.12 on, each interpreter may have a lock of its own.
fn addresses(heap: &mut PythonHeap, threads: &PythonThreads) -> BTreeSet<u64> {
    let lock_of = |&interpreter: &u64| match heap.layout.gil {
        GilPlace::InRuntime(offset) => threads.runtime.wrapping_add(offset),
        GilPlace::ThroughInterpreter(offset) => heap.word(interpreter, offset),
    };
    threads.interpreters.iter().map(lock_of).collect()
}

impl GilWaiters {
    pub fn explain(
        &mut self,
        process: &mut ProcessView,
        heap: &mut PythonHeap,
        threads: &PythonThreads,
    ) {
        let mut earlier = std::mem::take(&mut self.0);
        for gil in addresses(heap, threads) {
            // The count comes first. A thread that is then found waiting has not had the lock since.
            let Some(mut later) = heap.afresh() else {
                return;
            };
            let switches = later.word(gil, SWITCHES);
            let wait = wait_for(process, &mut later, threads, gil);
            earlier.retain(|_, waiter| waiter.gil != gil || waiter.switches == switches);

            for thread in &mut process.threads {
                let Some(tid) = thread.tid() else {
                    continue;
                };
                let sleeps_on_it = thread.call.is_some_and(|call| is_on(gil, &call));
                if thread.call.is_some() && !sleeps_on_it {
                    continue;
                }
                let known = earlier.get(&tid).filter(|waiter| waiter.gil == gil);
                if known.is_none() && !waits_now(&mut later, process.pid, tid, gil) {
                    continue;
                }

                if let Some(known) = known.filter(|_| !sleeps_on_it) {
                    thread.stack.clone_from(&known.stack);
                }
                // It may have been the last holder, and have taken the lock again since.
                thread.wait = wait.clone().filter(|wait| !is_held_by(wait, thread.task));
                thread.is_open_to_handlers = false;
                if thread.wait.is_some() {
                    thread.progress = Some(switches);
                    let stack = thread.stack.clone();
                    let waiter = GilWaiter {
                        gil,
                        switches,
                        stack,
                    };
                    self.0.insert(tid, waiter);
                }
            }
        }
    }
}

/// `None` if the lock is free, or is changing hands.
fn wait_for(
    process: &mut ProcessView,
    heap: &mut PythonHeap,
    threads: &PythonThreads,
    gil: u64,
) -> Option<Wait> {
    if heap.int(gil, LOCKED) != 1 || heap.int(gil, SWITCH_MUTEX) != 0 {
        return None;
    }
    let state = heap.word(gil, LAST_HOLDER);
    let index = threads.all.iter().position(|it| it.states.contains(&state));
    let releasers = match index {
        Some(index) => Releasers::Holders(vec![Holder {
            is_inferred: may_have_lent_state(process, threads, index),
            ..Holder::owner(process.threads[index].task)
        }]),
        None => process.any_thread(),
    };
    Some(Wait {
        address: Some(gil),
        ..Wait::described("gil", "the interpreter's lock (the GIL)".into(), releasers)
    })
}

/// A state names the thread that made it, but a program that embeds Python may have another thread
/// use it: either one of several that a thread made, or the first, while its maker is elsewhere.
fn may_have_lent_state(process: &mut ProcessView, threads: &PythonThreads, index: usize) -> bool {
    if threads.all[index].states.len() > 1 {
        return true;
    }
    let Some(interpreter) = process.code.locate(threads.runtime) else {
        return true;
    };
    let is_pythons = |frame: &Frame| frame.module.as_deref() == Some(interpreter.module());
    process.threads[index].tid() == Some(process.pid)
        && !process.stack_of(index).frames.iter().any(is_pythons)
}

fn is_held_by(wait: &Wait, task: TaskId) -> bool {
    matches!(&wait.releasers, Releasers::Holders(all) if all.iter().any(|it| it.task == task))
}

fn is_on(gil: u64, call: &SleepingCall) -> bool {
    FutexWait::of(call).is_some_and(|futex| WAITED_ON.contains(&futex.address.wrapping_sub(gil)))
}

/// On a busy machine a waiter spends much of its time queued for a CPU, and the kernel then tells
/// nothing of its call. But until it runs, it has the cleanup handler that glibc sets for a wait on a
/// condition. The handler's second word points to a record, whose second word is the condition.
fn waits_now(heap: &mut PythonHeap, pid: u32, tid: u32, gil: u64) -> bool {
    let list = robust_list_of(tid).unwrap_or(0);
    let handler = heap.word(list, CLEANUP_AFTER_ROBUST_LIST);
    let record = heap.word(handler, WORD);
    heap.word(record, WORD) == gil.wrapping_add(CONDITION)
        || matches!(SleepingCall::read(pid, tid), Ok(Some(call)) if is_on(gil, &call))
}
