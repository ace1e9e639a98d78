//! Tells the futexes that are locks from those on which threads wait for work.
//!
//! A thread that has waited for a lock must later release it, and then wakes the next waiter at the
//! same address. A thread that waited on a condition, a queue or a join does no such thing. That
//! holds in any language, and needs no knowledge of how a library lays its locks out.

use cordon_model::{Call, ProcessId};

use crate::core::bounded::{Recent, hash_of};

const FUTEXES_KEPT: usize = 4096;
/// A lock's waiters release it after at least one in so many waits. It is not each, since a waiter
/// may lose the race and wait again, and the last has nobody to wake.
const WAITS_PER_RELEASE: u32 = 4;
/// glibc's condition variables use each half of an aligned word in turn.
const ADDRESS_MASK: u64 = !7;

const COMMAND_MASK: u64 = 0x7f;
const FUTEX_WAKE: u64 = 1;
const FUTEX_LOCK_PI: u64 = 6;
const FUTEX_WAKE_BITSET: u64 = 10;
const FUTEX_LOCK_PI2: u64 = 13;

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
        call.args.flags & COMMAND_MASK,
        FUTEX_LOCK_PI | FUTEX_LOCK_PI2
    )
}

pub fn is_wake(call: &Call) -> bool {
    matches!(
        call.args.flags & COMMAND_MASK,
        FUTEX_WAKE | FUTEX_WAKE_BITSET
    )
}

/// Whether the call wakes one waiter at `address`. A barrier or a broadcast wakes them all.
pub fn wakes_one(call: &Call, address: u64) -> bool {
    is_wake(call)
        && call.args.len as u32 <= 1
        && call.args.offset as u64 & ADDRESS_MASK == address & ADDRESS_MASK
}

impl Locks {
    pub fn add_wait(&mut self, process: ProcessId, address: u64) {
        self.update(process, address, |counts| {
            counts.waits = counts.waits.saturating_add(1);
        });
    }

    /// A thread that waited there has woken another.
    pub fn add_release(&mut self, process: ProcessId, address: u64) {
        self.update(process, address, |counts| {
            counts.releases = counts.releases.saturating_add(1);
        });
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
