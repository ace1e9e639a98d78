//! Tells the futexes that are locks from those on which threads wait for work.
//!
//! A thread that has waited for a lock must later release it, and then wakes the next waiter at the
//! same address. A thread that waited for a join or for work seldom does. That holds in any
//! language, and needs little knowledge of how a library lays its locks out.
//!
//! The exception is a pool whose workers also submit work. But a thread that returns from a
//! condition variable first releases that variable's mutex, so its next wake is somewhere else.
//! Only the very next wake therefore counts, unless the wait itself looked like one for a lock.

use cordon_model::linux::{
    ETIMEDOUT, FUTEX_CMD_MASK, FUTEX_LOCK_PI, FUTEX_LOCK_PI2, FUTEX_WAKE, FUTEX_WAKE_BITSET,
};
use cordon_model::{Call, ProcessId, Timeout};

use crate::core::bounded::{Recent, hash_of};

const FUTEXES_KEPT: usize = 4096;
/// A lock's waiters release it after at least one in so many waits. It is not each, since a waiter
/// may lose the race and wait again, and the last has nobody to wake.
const WAITS_PER_RELEASE: u32 = 4;
/// glibc's condition variables use each half of an aligned word in turn.
const ADDRESS_MASK: u64 = !7;

/// What the word of glibc's and Rust's mutexes holds while a thread waits.
const CONTENDED: u32 = 2;
/// An interpreter's global lock is a condition variable with a short timeout. Python's is 5 ms.
const INTERPRETER_TIMEOUT_NS: u64 = 5_000_000;

/// What has been seen of the futexes that were last waited on.
#[derive(Clone, Default)]
pub struct Locks {
    futexes: Recent<FutexCounts, FUTEXES_KEPT>,
}

#[derive(Clone, Copy, Default)]
struct FutexCounts {
    waits: u32,
    releases: u32,
}

/// Only a lock can pass its priority on.
pub fn takes_priority_lock(call: &Call) -> bool {
    matches!(
        call.args.flags & FUTEX_CMD_MASK,
        FUTEX_LOCK_PI | FUTEX_LOCK_PI2
    )
}

pub fn is_wake(call: &Call) -> bool {
    matches!(
        call.args.flags & FUTEX_CMD_MASK,
        FUTEX_WAKE | FUTEX_WAKE_BITSET
    )
}

/// A thread's last wait on a futex, while it may still release that.
#[derive(Clone, Copy)]
pub struct LastFutex {
    address: u64,
    looks_like_lock: bool,
}

impl Locks {
    pub fn add_wait(&mut self, process: ProcessId, call: &Call) -> LastFutex {
        let address = call.args.offset as u64;
        // A wait that timed out did not get the lock, so no release is due.
        if call.errno() != Some(ETIMEDOUT) {
            self.update(process, address, |counts| {
                counts.waits = counts.waits.saturating_add(1);
            });
        }
        let is_impatient = matches!(
            call.timeout(),
            Some(Timeout::After(..=INTERPRETER_TIMEOUT_NS))
        );
        LastFutex {
            address,
            looks_like_lock: is_impatient || call.args.len as u32 == CONTENDED,
        }
    }

    /// Takes in a wake by the thread that made the `last` wait. Returns that wait if its release
    /// may still come.
    pub fn add_wake(
        &mut self,
        process: ProcessId,
        call: &Call,
        last: LastFutex,
    ) -> Option<LastFutex> {
        if key(process, call.args.offset as u64) != key(process, last.address) {
            return last.looks_like_lock.then_some(last);
        }
        // A barrier or a broadcast wakes all the waiters, and a lock only one.
        if call.args.len as u32 <= 1 {
            self.update(process, last.address, |counts| {
                counts.releases = counts.releases.saturating_add(1);
            });
        }
        None
    }

    pub fn is_lock(&self, process: ProcessId, address: u64) -> bool {
        let counts = self.futexes.get(key(process, address));
        counts.is_some_and(|counts| {
            counts.releases > 0 && counts.releases >= counts.waits.div_ceil(WAITS_PER_RELEASE)
        })
    }

    fn update(&mut self, process: ProcessId, address: u64, change: impl FnOnce(&mut FutexCounts)) {
        let key = key(process, address);
        let mut counts = self.futexes.get(key).unwrap_or_default();
        change(&mut counts);
        self.futexes.insert(key, counts);
    }
}

fn key(process: ProcessId, address: u64) -> u64 {
    hash_of((process, address & ADDRESS_MASK))
}
