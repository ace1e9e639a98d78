//! One process during a look, as the readers of waits see it and change it.

use std::sync::Arc;
use std::time::Instant;

use cordon_model::invariants::{Releasers, Stack, TaskId, Wait};

use super::calls::FutexWait;
use super::stacks::{StackReader, ThreadStack};
use super::task::{SleepingCall, ThreadStatus, robust_list_of};
use crate::core::resident::ResidentMemory;
use crate::core::symbols::AddressSpace;

const THREAD_ALIGNMENT: u64 = 64;
const MOST_BEFORE_ROBUST_LIST: u64 = 1024;

/// A process, its memory and its threads.
pub struct ProcessView<'a> {
    pub pid: u32,
    /// A thread that has not exited, through which `/proc` shows the process's files and mappings.
    pub live_tid: u32,
    /// Untrusted, and possibly changing as it is read.
    pub memory: ResidentMemory,
    pub code: &'a AddressSpace,
    /// A reader may add goroutines.
    pub threads: Vec<ThreadView>,
    /// The signals whose handlers are the program's own, and so might post a semaphore. Bit 0 is
    /// signal 1. A reader clears those that its runtime always catches.
    pub handled_signals: u64,
    /// Sentences for the report's "not checked".
    pub unchecked: Vec<String>,
    pub stacks: &'a mut StackReader,
}

/// A thread or goroutine.
pub struct ThreadView {
    pub task: TaskId,
    /// As the look began. A reader may give a better name.
    pub status: ThreadStatus,
    /// `None` if it was running.
    pub call: Option<SleepingCall>,
    /// When a look first found it in this call, on this futex or descriptor.
    pub in_call_since: Instant,
    /// It has not run since the look before.
    pub is_still: bool,
    /// Given if it has been in a futex wait at one address for long enough to be explained.
    pub futex: Option<FutexWait>,
    pub wait: Option<Wait>,
    /// A signal handler could end such a wait, as it can a semaphore's and cannot a mutex's.
    pub is_open_to_handlers: bool,
    /// For a wait that wakes now and then only to try again, or that the kernel knows nothing of: a
    /// value that changes whenever the waiter or its holder gets anywhere. It stands in for the
    /// count of context switches, and must be the same in two looks for the wait to count.
    pub progress: Option<u64>,
    /// See [`Waiter`](cordon_model::invariants::Waiter).
    pub is_housekeeper: bool,
    /// Replaces the stack that is unwound from [`call`](Self::call).
    pub stack: Option<Stack>,
}

impl ThreadView {
    pub fn new(task: TaskId, status: ThreadStatus) -> Self {
        Self {
            task,
            status,
            call: None,
            in_call_since: Instant::now(),
            is_still: false,
            futex: None,
            wait: None,
            is_open_to_handlers: false,
            progress: None,
            is_housekeeper: false,
            stack: None,
        }
    }

    /// In cordon's pid namespace. `None` for a goroutine.
    pub fn tid(&self) -> Option<u32> {
        match self.task {
            TaskId::Thread(tid) => Some(tid),
            TaskId::Goroutine { .. } => None,
        }
    }

    /// As in "thread 12 (worker)".
    pub fn title(&self) -> String {
        self.task.title(&self.status.name)
    }
}

impl ProcessView<'_> {
    /// For a wait that any of its threads could end.
    pub fn any_thread(&self) -> Releasers {
        Releasers::AnyThreadOf(vec![self.pid])
    }

    /// The stack of `threads[index]`, which is empty if it was running.
    pub fn stack_of(&mut self, index: usize) -> Arc<ThreadStack> {
        let thread = &self.threads[index];
        self.stacks.read(thread, self.code, &mut self.memory)
    }

    /// The thread pointer of `threads[index]`, which is also its `pthread_t`. glibc registers a list
    /// that lies a little way into the thread's own structure, and that begins with its own address.
    pub fn thread_pointer(&mut self, index: usize) -> Option<u64> {
        let list = robust_list_of(self.threads[index].tid()?)?;
        let last = list - list % THREAD_ALIGNMENT;
        let candidates = (last.saturating_sub(MOST_BEFORE_ROBUST_LIST)..=last).rev();
        let mut aligned = candidates.step_by(THREAD_ALIGNMENT as usize);
        // An empty list points to itself too.
        aligned.find(|&start| start < list && self.memory.read_u64(start) == Some(start))
    }

    /// The global or static variable at this address.
    pub fn variable(&mut self, address: u64) -> Option<String> {
        let name = self.stacks.names.variable(self.code, address)?;
        Some(name.as_ref().to_owned())
    }
}
