//! For how long each thread has been where it is, from one look to the next.

use std::io;
use std::time::Instant;

use cordon_model::invariants::TaskId;
use rustc_hash::FxHashMap;

use super::task::{SleepingCall, ThreadStatus};
use super::view::ThreadView;
use crate::core::files::{entries_of, number_of};

/// What earlier looks found of one process's threads.
#[derive(Default)]
pub struct ThreadHistory {
    threads: FxHashMap<u32, PastThread>,
    /// Of the waits that a runtime gave a [`ThreadView::progress`].
    progress: FxHashMap<TaskId, Unchanged>,
}

struct PastThread {
    switches: Unchanged,
    /// The last in which it was found asleep, and since when it has been found in no other.
    call: Option<(SleepingCall, Instant)>,
    was_asleep: bool,
}

#[derive(Clone, Copy)]
struct Unchanged {
    value: u64,
    since: Instant,
}

impl Unchanged {
    fn after(earlier: Option<Self>, value: u64, now: Instant) -> Self {
        let same = earlier.filter(|earlier| earlier.value == value);
        same.unwrap_or(Self { value, since: now })
    }
}

impl ThreadHistory {
    /// The threads that have not exited. Fails if cordon may not look at them.
    pub fn read_threads(&mut self, pid: u32, now: Instant) -> io::Result<Vec<ThreadView>> {
        let mut earlier = std::mem::take(&mut self.threads);
        let mut threads = Vec::new();
        for tid in entries_of(format!("/proc/{pid}/task")).filter_map(|entry| number_of(&entry)) {
            let status = ThreadStatus::read(pid, tid).filter(|status| !status.has_exited());
            if let Some(status) = status {
                if earlier.is_empty() && threads.is_empty() {
                    // Otherwise a process that is busy would seem to be one that cordon may read.
                    read_call(pid, tid)?;
                }
                threads.push(self.read_thread(pid, tid, status, earlier.remove(&tid), now)?);
            }
        }
        Ok(threads)
    }

    fn read_thread(
        &mut self,
        pid: u32,
        tid: u32,
        status: ThreadStatus,
        past: Option<PastThread>,
        now: Instant,
    ) -> io::Result<ThreadView> {
        let is_asleep = !status.is_running();
        let past_switches = past.as_ref().filter(|past| past.was_asleep && is_asleep);
        let past_switches = past_switches.map(|past| past.switches);
        let switches = Unchanged::after(past_switches, status.switches, now);
        let past_call = past.and_then(|past| past.call);

        let mut thread = ThreadView::new(TaskId::Thread(tid), status);
        thread.is_still = switches.since < now;
        if thread.is_still {
            thread.call = past_call.map(|(call, _)| call);
        } else if is_asleep {
            thread.call = read_call(pid, tid)?;
        }

        thread.in_call_since = match (thread.call, past_call) {
            (Some(call), Some((last, since))) if call.is_like(&last) => since,
            _ => now,
        };
        let call = thread.call.map(|call| (call, thread.in_call_since));
        let record = PastThread {
            switches,
            call: call.or(past_call),
            was_asleep: call.is_some(),
        };
        self.threads.insert(tid, record);
        Ok(thread)
    }

    /// Takes in what the runtimes have said. Returns whether they have found a new waiter.
    pub fn note_progress(&mut self, threads: &[ThreadView], now: Instant) -> bool {
        let earlier = std::mem::take(&mut self.progress);
        for thread in threads {
            if let Some(value) = thread.progress {
                let progress = Unchanged::after(earlier.get(&thread.task).copied(), value, now);
                self.progress.insert(thread.task, progress);
            }
        }
        self.progress.keys().any(|task| !earlier.contains_key(task))
    }

    /// Whether a runtime found a waiter when it last looked. Such a thread wakes to try again, so
    /// the kernel may show it running.
    pub fn has_runtime_waits(&self) -> bool {
        !self.progress.is_empty()
    }

    /// The first look since which the thread has got nowhere.
    pub fn blocked_since(&self, thread: &ThreadView) -> Option<Instant> {
        let unchanged = match thread.progress {
            Some(_) => self.progress.get(&thread.task)?,
            None => &self.threads.get(&thread.tid()?)?.switches,
        };
        Some(unchanged.since)
    }
}

/// Fails only if cordon may not trace the thread.
fn read_call(pid: u32, tid: u32) -> io::Result<Option<SleepingCall>> {
    match SleepingCall::read(pid, tid) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(error),
        read => Ok(read.unwrap_or(None)),
    }
}
