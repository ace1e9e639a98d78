//! The one event of the checker: a thread does something to an object, at a place.

use std::sync::Arc;

use super::{Kind, Trace};
use crate::core::frame::Frame;

/// A call stack, innermost frame first.
pub type Stack = Arc<[Frame]>;

/// One program's address space, from its fork or exec on; or the kernel's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Space(pub u64);

impl Space {
    pub const KERNEL: Self = Self(0);
}

/// One thing that a thread did to an object.
#[derive(Clone, Debug, PartialEq)]
pub struct CheckStep {
    pub object: Object,
    pub action: Action,
    pub thread: Arc<Actor>,
    pub place: Stack,
}

/// A lock, or something whose references are counted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object {
    pub space: Space,
    pub address: u64,
    /// Distinguishes the objects that have been at this address, one after another.
    pub generation: u64,
    /// The input may give one object several generations, as when it keeps them in a table of fixed
    /// size.
    pub generation_may_be_split: bool,
    /// Why a cycle through it proves little, as when the input would not notice another lock taking
    /// its place.
    pub doubt: Option<&'static str>,
    /// The thread that acts has made it, and has yet to let another thread have it.
    pub is_unshared: bool,
    pub class: Class,
    pub name: Option<Arc<str>>,
    /// Given for a lock that is in no named variable, if the input knows it.
    pub origin: Option<LockOrigin>,
}

/// Where a lock came from, which stands in for the name that it lacks.
#[derive(Clone, Debug, PartialEq)]
pub struct LockOrigin {
    /// Whether the place is that of its initialisation. Otherwise it was first taken there.
    pub is_initialisation: bool,
    pub place: Stack,
}

/// What sort of thing an object is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Class {
    #[default]
    Mutex,
    Rwlock,
    Spinlock,
    Module,
    Other,
}

impl Class {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mutex => "mutex",
            Self::Rwlock => "rwlock",
            Self::Spinlock => "spinlock",
            Self::Module => "module",
            Self::Other => "object",
        }
    }
}

/// The thread that took a step.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Actor {
    /// Unique within a space, unlike a tid.
    pub id: u64,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub name: String,
}

/// How a lock is held: alone, or shared with other readers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Exclusive,
    Shared,
}

impl Mode {
    pub fn excludes(self, other: Self) -> bool {
        self == Self::Exclusive || other == Self::Exclusive
    }
}

/// A lock that a thread holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub object: Object,
    pub mode: Mode,
    pub thread: Arc<Actor>,
    /// Where it was taken.
    pub place: Stack,
    /// It can be a guard lock, held around two opposite orders so that they cannot deadlock. But it
    /// is not followed well enough to be part of an order itself.
    pub is_guard_only: bool,
}

/// What a step does to its object.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Is about to wait for the object, under other locks. Inputs leave out repeats, trylocks and
    /// recursive mutexes.
    Request {
        mode: Mode,
        is_brief: bool,
        held: Vec<Hold>,
    },
    /// Has been waiting for it for a second.
    Stuck {
        mode: Mode,
        held: Vec<Hold>,
    },
    Resumed,
    /// Asks to read a lock that prefers writers, and that it reads already by this hold.
    ReadAgain(Hold),
    /// Has joined a thread while it `held` the lock, which that thread had `taken` earlier.
    JoinUnder {
        held: Hold,
        taken: Box<Hold>,
    },
    ReleaseFree,
    /// Releases what another thread holds.
    ReleaseOthers(Option<Hold>),
    /// Releases what it took before the input attached.
    ReleaseEarlier,
    DestroyHeld(Option<Hold>),
    /// Leaves it held. The place is where it was taken.
    Abandon(Departure, Mode),
    /// It has been destroyed or freed, which ends its generation.
    Retire,
    Waited(Durations),
    /// Held it while others waited. The place is where it was taken.
    KeptWaiting(Durations),
    Count(CountedCall),
    Fault(Fault),
}

/// The sum of some waits or holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Durations {
    pub times: u64,
    pub total_ns: u64,
    pub longest_ns: u64,
}

impl Durations {
    pub fn add(&mut self, more: Self) {
        self.times = self.times.saturating_add(more.times);
        self.total_ns = self.total_ns.saturating_add(more.total_ns);
        self.longest_ns = self.longest_ns.max(more.longest_ns);
    }
}

/// How a thread went away from a lock that it still held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Departure {
    Exit(Reach),
    /// Another thread forked, and the child now waits for the lock.
    Fork,
    ReturnToUser,
}

/// What shows that other threads can get at a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Unknown,
    /// It is a global variable, or is shared between processes.
    Global,
}

/// A call of one of a rule's functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CountedCall {
    /// An index into the rules' `balances`.
    pub rule: usize,
    pub change: CountChange,
    /// Made from within the object's own constructor or last put.
    pub is_nested: bool,
    /// The input may have missed earlier calls on this object.
    pub is_late: bool,
    /// Made by a thread outside the target, so it counts only on an object that the target holds.
    pub is_bystander: bool,
}

/// What a call does to an object's count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CountChange {
    Create,
    Get,
    Put,
}

/// What the kernel has caught by itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub kind: Kind,
    pub message: String,
    /// Besides the step's own place.
    pub traces: Vec<Trace>,
}

/// How an address space came to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It ran to its end, so what it has not released is leaked.
    Finished,
    /// It was killed or replaced, or outlives the check.
    Cut,
}
