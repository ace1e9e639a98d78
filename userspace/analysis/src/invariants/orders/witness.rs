//! The evidence for an order, and when two orders can be in progress at once.

use std::sync::Arc;

use cordon_model::invariants::{Actor, Hold, Mode, Object, Stack};

pub const HELD_EARLIER: &str =
    "a thread already held a lock when cordon attached, which may keep the orders apart";
const ONE_THREAD: &str =
    "the orders come from too few threads to deadlock, unless more threads run this code";
const BRIEF: &str =
    "one of the waits has a short timeout, which may be a deliberate way to back off";
const UNSHARED: &str = "a thread had just made one of the locks, and nothing shows that another thread could reach it yet";

/// Whether a witness's thread then held a lock that the input did not know of.
pub type IsStale<'a> = &'a dyn Fn(&Witness) -> bool;

/// One thread's request for a lock, under others.
pub struct LockOrder {
    pub wanted: Object,
    pub mode: Mode,
    pub is_brief: bool,
    pub thread: Arc<Actor>,
    pub place: Stack,
    pub held: Vec<Hold>,
    /// Counts the requests of the run.
    pub time: u64,
}

/// Evidence for the edge from one of an order's held locks to the one that it wanted.
#[derive(Clone)]
pub struct Witness {
    pub order: Arc<LockOrder>,
    pub index: usize,
}

/// A circle of lock orders that can be in progress at once.
#[derive(Clone)]
pub struct Cycle {
    /// Each wants the lock that the next holds.
    pub witnesses: Vec<Witness>,
    pub doubt: Option<&'static str>,
}

/// A hold, as far as it bears on whether another can be had at the same time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct GuardLock {
    address: u64,
    generation: u64,
    pub mode: Mode,
}

impl GuardLock {
    pub fn of(hold: &Hold) -> Self {
        Self {
            address: hold.object.address,
            generation: hold.object.generation,
            mode: hold.mode,
        }
    }

    /// Whether the witness's thread could not have held its locks meanwhile.
    pub fn shuts_out(self, witness: &Witness) -> bool {
        witness.order.held.iter().any(|Hold { object, mode, .. }| {
            object.address == self.address
                && (object.generation == self.generation || object.generation_may_be_split)
                && mode.excludes(self.mode)
        })
    }
}

impl Witness {
    pub fn hold(&self) -> &Hold {
        &self.order.held[self.index]
    }

    pub fn from(&self) -> u64 {
        self.hold().object.address
    }

    pub fn to(&self) -> u64 {
        self.order.wanted.address
    }

    fn is_unshared(&self) -> bool {
        self.hold().object.is_unshared || self.order.wanted.is_unshared
    }

    /// Whether it was taken under this lock, in this mode.
    pub fn is_under(&self, guard: GuardLock) -> bool {
        let mut held = self.order.held.iter();
        held.any(|hold| GuardLock::of(hold) == guard)
    }

    /// Whether any cycle that `other`, of the same edge, could be part of, this could be too.
    pub fn covers(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.order, &other.order);
        let mut guards = ours.held.iter().map(GuardLock::of);
        (ours.thread.id, ours.mode, ours.is_brief)
            == (theirs.thread.id, theirs.mode, theirs.is_brief)
            && (!self.is_unshared() || other.is_unshared())
            && guards.all(|guard| other.is_under(guard))
    }

    /// Whether the two start from the same lock, or a guard lock keeps them apart.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let mut guards = self.order.held.iter().map(GuardLock::of);
        self.from() == other.from() || guards.any(|guard| guard.shuts_out(other))
    }

    /// Whether its thread would have to wait for the hold that `next` starts from.
    pub fn waits_for(&self, next: &Self) -> bool {
        self.order.mode.excludes(next.hold().mode)
    }

    /// Why a cycle that has it beside `others` might not deadlock.
    pub fn doubt(&self, others: &[Self], is_stale: IsStale) -> Option<&'static str> {
        let order = &self.order;
        let mut threads = others.iter().map(|other| other.order.thread.id);
        if self.is_unshared() {
            Some(UNSHARED)
        } else if threads.any(|thread| thread == order.thread.id) {
            Some(ONE_THREAD)
        } else if order.is_brief {
            Some(BRIEF)
        } else if is_stale(self) {
            Some(HELD_EARLIER)
        } else {
            order.wanted.doubt
        }
    }
}
