//! Tells a lock from the other things that are made of a futex.
//!
//! A trace shows the value that a thread expects when it goes to sleep, and who wakes whom:
//!
//! | kind | sleeps on | and |
//! |---|---|---|
//! | a mutex or rwlock of glibc, C++ or Rust | 2 or 3, every time | |
//! | a mutex of musl, an rwlock of Rust | a value with a high bit | the sleeper later wakes it |
//! | a semaphore used as a lock, as Python's | 0, in one word | the sleeper later wakes it |
//! | Python's GIL | a condition variable, for 5 ms at most | the sleeper later wakes it |
//!
//! A condition variable of glibc sleeps on 0 in two words by turns. Those of Rust, barriers and
//! joins sleep on a number that keeps changing. A parked thread is woken only by others.
//!
//! The mutex of a queue is also slept on, whenever a consumer wakes before the producer has let go.
//! That is no contention, and shows in that its calls come straight after a wait for something else.

use std::ops::RangeInclusive;

use cordon_analysis::ResolvedCall;
use cordon_model::linux::{
    ETIMEDOUT, FUTEX_CMD_MASK, FUTEX_LOCK_PI, FUTEX_LOCK_PI2, FUTEX_UNLOCK_PI, FUTEX_WAIT,
    FUTEX_WAIT_BITSET, FUTEX_WAKE,
};
use cordon_model::{ThreadId, Timeout};

use crate::syscalls::timing::US;

/// "Locked, and others wait", in the mutexes and rwlocks of glibc and Rust.
const CONTENDED: RangeInclusive<u32> = 2..=3;
const LEAST_FLAGGED: u32 = 1 << 30;
/// Python's switch interval, less the time that it takes to make the call, or plus strace's.
const GIL_TIMEOUT_NS: RangeInclusive<u64> = 4500 * US..=5500 * US;
/// Counters pass through any value once, so this many sleeps must agree.
const LEAST_SLEEPS: u32 = 8;
/// How often a sleeper must have woken the next.
const LEAST_HAND_OFFS: u32 = 4;
/// A mutex is a queue's if more than one in this many of its calls follow another wait.
const CALLS_PER_OTHER_WAIT: u64 = 5;
const REMEMBERED_SLEEPERS: usize = 32;

/// What a `futex` call does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FutexAction {
    Sleep,
    Wake,
}

impl FutexAction {
    pub fn of(call: &ResolvedCall) -> Option<Self> {
        match call.raw.args.flags & FUTEX_CMD_MASK {
            FUTEX_WAIT | FUTEX_WAIT_BITSET | FUTEX_LOCK_PI | FUTEX_LOCK_PI2 => Some(Self::Sleep),
            FUTEX_WAKE | FUTEX_UNLOCK_PI => Some(Self::Wake),
            _ => None,
        }
    }
}

/// What kind of lock a futex is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LockKind {
    Mutex,
    Gil,
}

/// What the calls on one futex have shown. The two words of a condition variable or an rwlock count
/// as one futex.
#[derive(Default)]
pub struct LockEvidence {
    calls: u64,
    calls_after_other_wait: u64,
    sleeps: u32,
    contended_sleeps: u32,
    flagged_sleeps: u32,
    zero_sleeps: u32,
    gil_sleeps: u32,
    hand_offs: u32,
    first_word: Option<i64>,
    has_two_words: bool,
    first_sleeper: Option<ThreadId>,
    has_two_sleepers: bool,
    /// Threads that have slept here, and have not woken another since.
    sleepers: Vec<ThreadId>,
}

impl LockEvidence {
    pub fn add(&mut self, call: &ResolvedCall, action: FutexAction, follows_other_wait: bool) {
        self.calls += 1;
        self.calls_after_other_wait += u64::from(follows_other_wait);
        match action {
            FutexAction::Sleep => self.add_sleep(call),
            FutexAction::Wake => self.add_wake(call.raw.thread),
        }
    }

    fn add_sleep(&mut self, call: &ResolvedCall) {
        let raw = call.raw;
        let count = |counter: &mut u32| *counter = counter.saturating_add(1);
        count(&mut self.sleeps);
        let value = raw.args.len as u32;
        if is_gil_timeout(call) {
            count(&mut self.gil_sleeps);
        } else if raw.errno() == Some(ETIMEDOUT) {
            // It shows nothing: an idle timer expects the same value every time too.
        } else if expects_contended(call) {
            count(&mut self.contended_sleeps);
        } else if value >= LEAST_FLAGGED {
            count(&mut self.flagged_sleeps);
        } else if value == 0 {
            count(&mut self.zero_sleeps);
        }

        self.has_two_words |= *self.first_word.get_or_insert(raw.args.offset) != raw.args.offset;
        self.has_two_sleepers |= *self.first_sleeper.get_or_insert(raw.thread) != raw.thread;
        if !self.sleepers.contains(&raw.thread) && self.sleepers.len() < REMEMBERED_SLEEPERS {
            self.sleepers.push(raw.thread);
        }
    }

    fn add_wake(&mut self, thread: ThreadId) {
        if let Some(index) = self.sleepers.iter().position(|&other| other == thread) {
            self.sleepers.swap_remove(index);
            self.hand_offs = self.hand_offs.saturating_add(1);
        }
    }

    pub fn lock_kind(&self) -> Option<LockKind> {
        let is_usual = |sleeps: u32| sleeps >= LEAST_SLEEPS && sleeps >= self.sleeps / 2;
        let is_handed_on = self.hand_offs >= LEAST_HAND_OFFS && self.has_two_sleepers;
        let is_semaphore = is_usual(self.zero_sleeps) && !self.has_two_words;
        let is_a_queues = self.calls_after_other_wait > self.calls / CALLS_PER_OTHER_WAIT;
        let mutex = (!is_a_queues).then_some(LockKind::Mutex);
        if is_usual(self.contended_sleeps) {
            mutex
        } else if !is_handed_on {
            None
        } else if self.gil_sleeps >= LEAST_SLEEPS {
            Some(LockKind::Gil)
        } else if is_usual(self.flagged_sleeps) {
            mutex
        } else if is_semaphore {
            Some(LockKind::Mutex)
        } else {
            None
        }
    }
}

/// Whether the sleep is such as a mutex's. Only a mutex passes its priority on.
pub fn expects_contended(sleep: &ResolvedCall) -> bool {
    let args = sleep.raw.args;
    matches!(args.flags & FUTEX_CMD_MASK, FUTEX_LOCK_PI | FUTEX_LOCK_PI2)
        || CONTENDED.contains(&(args.len as u32))
}

/// A log with no times shows only that there was a deadline, so there the name must do.
fn is_gil_timeout(call: &ResolvedCall) -> bool {
    match call.raw.timeout() {
        Some(Timeout::After(timeout_ns)) => GIL_TIMEOUT_NS.contains(&timeout_ns),
        Some(Timeout::Never) => false,
        None => !call.is_timed && call.owner.comm.starts_with("python"),
    }
}
