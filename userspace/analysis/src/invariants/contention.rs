//! Who waits for which locks, for how long, and who keeps them waiting.

use std::cmp::Reverse;

use cordon_model::invariants::{
    Caller, CheckStep, Class, Contention, Durations, HoldingPlace, Object, Space, Stack, Trace,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::wording::object_row;

/// Past this many, the less waited-for half is forgotten.
const MAX_ROWS: usize = 8192;
/// Of the locks that are counted in one row.
const MAX_ADDRESSES: usize = 4096;
const MAX_PLACES: usize = 64;
const ROWS_SHOWN: usize = 50;
const PLACES_SHOWN: usize = 5;

/// The waits for each lock.
#[derive(Default)]
pub struct Waits {
    rows: FxHashMap<(Space, RowKey), ContendedLock>,
}

#[derive(PartialEq, Eq, Hash)]
enum RowKey {
    Address(u64),
    /// The locks from one stack share a row. Inputs share their stacks, and the row keeps this one
    /// alive, so its address stands for it.
    Origin(Class, usize),
}

struct ContendedLock {
    object: Object,
    pid: Option<u32>,
    /// Those that were waited for.
    addresses: FxHashSet<u64>,
    waits: Durations,
    callers: TimeByPlace,
    holders: TimeByPlace,
}

/// The places with the most time.
#[derive(Default)]
struct TimeByPlace(Vec<(Stack, Durations)>);

impl Waits {
    pub fn add_waits(&mut self, step: &CheckStep, waits: Durations) {
        let lock = self.lock_of(step);
        if lock.addresses.len() < MAX_ADDRESSES {
            lock.addresses.insert(step.object.address);
        }
        lock.waits.add(waits);
        lock.callers.add(&step.place, waits);
    }

    pub fn add_holds(&mut self, step: &CheckStep, holds: Durations) {
        self.lock_of(step).holders.add(&step.place, holds);
    }

    fn lock_of(&mut self, step: &CheckStep) -> &mut ContendedLock {
        if self.rows.len() >= MAX_ROWS {
            let mut rows: Vec<_> = self.rows.drain().collect();
            rows.sort_unstable_by_key(|(_, lock)| Reverse(lock.waits.total_ns));
            self.rows.extend(rows.into_iter().take(MAX_ROWS / 2));
        }
        let object = &step.object;
        let key = match &object.origin {
            Some(origin) => RowKey::Origin(object.class, origin.place.as_ptr().addr()),
            None => RowKey::Address(object.address),
        };
        let row = self.rows.entry((object.space, key));
        row.or_insert_with(|| ContendedLock::new(step))
    }

    pub fn rows(&self) -> Vec<Contention> {
        // A hold is reported before the wait that it caused.
        let waited_for = self.rows.values().filter(|lock| lock.waits.times > 0);
        let mut locks: Vec<_> = waited_for.collect();
        locks.sort_unstable_by_key(|lock| (Reverse(lock.waits.total_ns), lock.object.address));
        locks.truncate(ROWS_SHOWN);
        locks.into_iter().map(ContendedLock::row).collect()
    }
}

impl ContendedLock {
    fn new(step: &CheckStep) -> Self {
        let in_kernel = step.object.space == Space::KERNEL;
        Self {
            object: step.object.clone(),
            pid: if in_kernel { None } else { step.thread.pid },
            addresses: FxHashSet::default(),
            waits: Durations::default(),
            callers: TimeByPlace::default(),
            holders: TimeByPlace::default(),
        }
    }

    fn row(&self) -> Contention {
        let callers = self.callers.longest().map(|(place, waits)| Caller {
            waits: waits.times,
            wait_ns: waits.total_ns,
            frames: place.to_vec(),
        });
        let holders = self.holders.longest().map(|(place, holds)| HoldingPlace {
            holds: holds.times,
            held_ns: holds.total_ns,
            longest_held_ns: holds.longest_ns,
            stack: Trace::own_frames(place).to_vec(),
        });
        Contention {
            lock: object_row(&self.object),
            locks: self.addresses.len() as u64,
            in_kernel: self.object.space == Space::KERNEL,
            pid: self.pid,
            waits: self.waits.times,
            wait_ns: self.waits.total_ns,
            longest_wait_ns: self.waits.longest_ns,
            callers: callers.collect(),
            holders: holders.collect(),
        }
    }
}

impl TimeByPlace {
    /// In a full list, a new place replaces the one with the least time.
    fn add(&mut self, place: &Stack, durations: Durations) {
        // Inputs share their stacks, so comparing pointers usually spares comparing frames.
        let places = || self.0.iter().map(|(known, _)| known);
        let known = places()
            .position(|known| Stack::ptr_eq(known, place))
            .or_else(|| places().position(|known| known == place));
        if let Some(index) = known {
            self.0[index].1.add(durations);
            return;
        }
        self.0.sort_by_key(|(_, sum)| Reverse(sum.total_ns));
        self.0.truncate(MAX_PLACES - 1);
        self.0.push((place.clone(), durations));
    }

    fn longest(&self) -> impl Iterator<Item = &(Stack, Durations)> {
        let mut places: Vec<_> = self.0.iter().collect();
        places.sort_by_key(|(_, sum)| Reverse(sum.total_ns));
        places.into_iter().take(PLACES_SHOWN)
    }
}
