//! When each call began, slept and ended, as far as its run's source tells.

use std::ops::Range;

use cordon_model::linux::EAGAIN;
use cordon_model::{FileKind, Op, RunSource, Timeout};

use super::call_kind::CallKind;
use super::context::JudgedCall;
use super::locks::is_wake;
use crate::syscalls::cost::blocked_ns;

/// In a strace log, a call that seldom sleeps counts as blocked only from this length. Below it,
/// the time is more likely the call's own work, or strace waiting for a CPU.
const STRACE_SURE_WAIT_NS: u64 = 10_000_000;

/// The clock of one run, and what the run has shown so far. Times are since the run began.
#[derive(Clone, Default)]
pub struct CallClock {
    pub source: RunSource,
    /// Where the run began on the report's time line.
    pub offset_ns: u64,
    /// The latest end of any call.
    pub now_ns: u64,
    pub has_calls: bool,
    pub has_durations: bool,
    pub has_starts: bool,
    pub has_thread_times: bool,
}

/// The times of one call.
pub struct CallTimes {
    pub during: Range<u64>,
    /// A call is taken to sleep first, and then to wait for a CPU and work.
    pub blocked: Range<u64>,
}

impl CallClock {
    /// `previous_end_ns` is that of the thread's last call.
    pub fn time(
        &mut self,
        call: &JudgedCall,
        work_ns: f64,
        previous_end_ns: Option<u64>,
    ) -> CallTimes {
        let raw = call.raw;
        let is_timed = self.source == RunSource::Cordon;
        let mut blocked_ns = blocked_ns(raw, work_ns, is_timed);
        if !is_timed && blocked_ns < STRACE_SURE_WAIT_NS && !often_sleeps(call) {
            blocked_ns = 0;
        }
        let duration_ns = raw.duration_ns.unwrap_or(0).max(blocked_ns);

        self.has_calls = true;
        self.has_durations |= raw.duration_ns.is_some();
        self.has_starts |= is_timed || raw.start_ns > 0;
        // A log with no clock still has its calls in the order of their ends.
        let start_ns = if self.has_starts {
            raw.start_ns
        } else {
            let earliest_ns = previous_end_ns.unwrap_or(0);
            earliest_ns.max(self.now_ns.saturating_sub(duration_ns))
        };
        let end_ns = start_ns.saturating_add(duration_ns);
        self.now_ns = self.now_ns.max(end_ns);
        CallTimes {
            during: start_ns..end_ns,
            blocked: start_ns..start_ns.saturating_add(blocked_ns),
        }
    }
}

/// Whether waiting is a usual part of the call.
pub fn often_sleeps(call: &JudgedCall) -> bool {
    let raw = call.raw;
    if raw.errno() == Some(EAGAIN) || raw.timeout() == Some(Timeout::After(0)) {
        return false;
    }
    let file = call.operands.file.as_ref();
    match call.op() {
        Op::Wait | Op::Sleep | Op::Sync | Op::Accept | Op::Connect => true,
        Op::Futex => !is_wake(raw),
        Op::Read => file.is_none_or(|file| file.may_have_peer()),
        Op::Write if file.is_some_and(|file| file.kind == FileKind::Pipe) => true,
        Op::Write | Op::Fcntl => raw.result.is_none(),
        _ => matches!(
            call.kind,
            CallKind::QueueWait | CallKind::Restart | CallKind::LockOrSync
        ),
    }
}
