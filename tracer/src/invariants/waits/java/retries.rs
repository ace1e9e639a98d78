//! Most releases wake one of a monitor's waiters on a timer, only to try again. Its wait goes on all the
//! same, but counts only in a look that it slept through.

use cordon_model::invariants::TaskId;
use rustc_hash::FxHashMap;

use super::blockers::MONITOR;
use crate::invariants::waits::task::ThreadStatus;
use crate::invariants::waits::view::ThreadView;

/// A waiter that woke more often than this between two looks was getting somewhere.
const MOST_RETRIES: u64 = 16;

/// By thread and monitor, the counts of context switches when the wait was first and last seen.
#[derive(Default)]
pub struct Retries(FxHashMap<(TaskId, Option<u64>), (u64, u64)>);

impl Retries {
    /// To be called once the monitors have been read.
    pub fn note(&mut self, pid: u32, threads: &mut [ThreadView]) {
        let earlier = std::mem::take(&mut self.0);
        for thread in threads {
            let is_on_timer = thread.futex.is_some_and(|futex| futex.has_timeout);
            let wait = thread.wait.as_ref();
            let Some(wait) = wait.filter(|wait| wait.class == MONITOR && is_on_timer) else {
                continue;
            };
            let (key, switches) = ((thread.task, wait.address), thread.status.switches);
            let first = match earlier.get(&key) {
                Some(&(first, last)) if switches.wrapping_sub(last) <= MOST_RETRIES => first,
                _ => switches,
            };
            self.0.insert(key, (first, switches));
            thread.progress = Some(first);

            let later = thread.tid().and_then(|tid| ThreadStatus::read(pid, tid));
            if later.is_none_or(|later| later.is_running() || later.switches != switches) {
                thread.wait = None;
            }
        }
    }
}
