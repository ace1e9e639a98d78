//! The invariants' keys of a snapshot.

use serde::{Deserialize, Serialize};

use super::wrappers::is_lock_wrapper;
use super::{TargetEnding, TaskId};
use crate::core::frame::Frame;

/// What the checker has found, and what it could not check.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    /// The confirmed ones first.
    pub violations: Vec<Violation>,
    pub suppressed_violations: u64,
    /// The threads that were in a lasting wait when the target was last seen.
    pub blocked: Vec<BlockedThread>,
    /// The longest total wait first.
    pub contention: Vec<Contention>,
    /// Rules that do not fit the program, and so give no verdicts.
    pub rule_errors: Vec<String>,
    /// What the check did not see, a sentence each.
    pub unchecked: Vec<String>,
    /// `None` if the target is no program, or nothing is known of its state.
    pub ending: Option<TargetEnding>,
}

impl Summary {
    pub fn count(&self, confidence: Confidence) -> usize {
        self.violations
            .iter()
            .filter(|violation| violation.confidence == confidence)
            .count()
    }
}

/// Which invariant a violation breaks.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    #[default]
    LockOrder,
    SelfDeadlock,
    UnlockNotOwner,
    UnlockNotHeld,
    ExitHoldingLock,
    DestroyHeldLock,
    RefcountUnderflow,
    RefcountLeak,
    UseAfterRelease,
    UnbalancedPair,
    MemoryError,
    Hang,
}

impl Kind {
    pub const NAMES: [(Self, &str); 12] = [
        (Self::LockOrder, "lock-order"),
        (Self::SelfDeadlock, "self-deadlock"),
        (Self::UnlockNotOwner, "unlock-not-owner"),
        (Self::UnlockNotHeld, "unlock-not-held"),
        (Self::ExitHoldingLock, "exit-holding-lock"),
        (Self::DestroyHeldLock, "destroy-held-lock"),
        (Self::RefcountUnderflow, "refcount-underflow"),
        (Self::RefcountLeak, "refcount-leak"),
        (Self::UseAfterRelease, "use-after-release"),
        (Self::UnbalancedPair, "unbalanced-pair"),
        (Self::MemoryError, "memory-error"),
        (Self::Hang, "hang"),
    ];

    pub fn name(self) -> &'static str {
        let (_, name) = Self::NAMES[self as usize];
        name
    }
}

/// Whether the evidence proves a violation, or only suggests it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    Confirmed,
    #[default]
    Possible,
}

impl Confidence {
    pub fn name(self) -> &'static str {
        match self {
            Self::Confirmed => "confirmed",
            Self::Possible => "possible",
        }
    }
}

/// One broken invariant. Every string in it may come from the checked program, and is untrusted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Violation {
    pub kind: Kind,
    pub confidence: Confidence,
    /// One sentence on what is wrong.
    pub message: String,
    /// Why it is only possible.
    pub doubt: Option<String>,
    /// The threads were found waiting for one another.
    pub deadlocked: bool,
    /// How many alike are folded into this one.
    pub count: u64,
    pub in_kernel: bool,
    pub objects: Vec<ObjectRow>,
    pub threads: Vec<ThreadRow>,
    pub stacks: Vec<Trace>,
}

/// A lock or counted object, as a report names it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ObjectRow {
    pub class: String,
    /// Its variable's; or else its origin in words, as in "made in open_table at table.c:40".
    pub name: Option<String>,
    /// In hex, since a kernel address does not survive as a JSON number.
    pub address: String,
    /// For a lock that is in no named variable: where it was initialised, or else first taken.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub origin: Vec<Frame>,
}

/// A thread, as a report names it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadRow {
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub name: String,
}

impl ThreadRow {
    /// As in "thread 12 (worker)". A goroutine has only its name.
    pub fn title(&self) -> String {
        match self.tid {
            Some(tid) => TaskId::Thread(tid).title(&self.name),
            None => self.name.clone(),
        }
    }
}

/// One of a violation's stacks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trace {
    /// What happened there.
    pub label: String,
    pub frames: Vec<Frame>,
}

impl Trace {
    /// The frames from the first that is not a wrapper around a lock.
    pub fn own_frames(frames: &[Frame]) -> &[Frame] {
        let first = frames.iter().position(|frame| !is_lock_wrapper(frame));
        &frames[first.unwrap_or(0)..]
    }
}

/// A thread in a lasting wait.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BlockedThread {
    pub thread: ThreadRow,
    /// For how long cordon saw it wait. It may have begun before cordon looked.
    pub blocked_ns: u64,
    /// The address is empty for what has none, such as a pipe.
    pub object: ObjectRow,
    /// The same in words, with who could end the wait.
    pub waits_for: String,
    pub has_timeout: bool,
    /// It is part of a hang, or waits for one.
    pub is_hung: bool,
    /// The wait is over, or the program is.
    pub has_ended: bool,
    pub frames: Vec<Frame>,
    pub holders: Vec<HolderRow>,
}

impl BlockedThread {
    /// Whether it waits for a lock, as opposed to work, input, or the end of a thread or process.
    pub fn waits_for_a_holder(&self) -> bool {
        match self.object.class.as_str() {
            "file-lock" => true,
            "thread" | "process" | "pipe" => false,
            _ => !self.holders.is_empty(),
        }
    }
}

/// A thread that keeps a [`BlockedThread`] waiting.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HolderRow {
    pub thread: ThreadRow,
    /// Where it is now. Empty if it was running.
    pub frames: Vec<Frame>,
    /// Where it took the lock. Empty unless the preload library saw that.
    pub taken_at: Vec<Frame>,
}

/// The waits for one lock, or for all the locks of one origin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Contention {
    pub lock: ObjectRow,
    /// How many locks were waited for, if they share the row. `lock` has the first one's address.
    pub locks: u64,
    pub in_kernel: bool,
    pub pid: Option<u32>,
    pub waits: u64,
    pub wait_ns: u64,
    pub longest_wait_ns: u64,
    /// The longest total wait first.
    pub callers: Vec<Caller>,
    /// The longest total hold first. Empty unless the preload library saw the holds.
    pub holders: Vec<HoldingPlace>,
}

/// The holds of a lock, from one stack, during which other threads waited for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HoldingPlace {
    pub holds: u64,
    /// Only the time during which at least one thread was waiting.
    pub held_ns: u64,
    pub longest_held_ns: u64,
    /// Where the lock was taken, from above any wrapper.
    pub stack: Vec<Frame>,
}

/// The waits for one lock from one stack.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Caller {
    pub waits: u64,
    pub wait_ns: u64,
    pub frames: Vec<Frame>,
}
