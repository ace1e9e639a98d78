//! The wait-for graph of a live program: what each thread waits for, and who could end that wait.

use super::Stack;

/// The target's threads, as one look at them found them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WaitGraph {
    /// Every thread of each process that has one in a lasting wait. A thread or a process that is
    /// not here counts as running.
    pub waiters: Vec<Waiter>,
    /// No process of the target is left that cordon may read.
    pub has_ended: bool,
}

/// Something that runs, and that can wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum TaskId {
    /// By its id in cordon's pid namespace.
    Thread(u32),
    Goroutine {
        pid: u32,
        id: u64,
    },
}

/// One thread or goroutine of a [`WaitGraph`].
#[derive(Clone, Debug, PartialEq)]
pub struct Waiter {
    pub task: TaskId,
    pub pid: u32,
    pub name: String,
    /// `None` unless it was in this one wait for the whole of the look.
    pub wait: Option<Wait>,
    /// For how long it has been seen to make no progress.
    pub blocked_ns: u64,
    /// That is long enough for it to be listed.
    pub has_waited_long: bool,
    /// It does a runtime's housekeeping, and so ends no wait of the program's.
    pub is_housekeeper: bool,
    /// Empty if it runs, or if nothing called for its stack.
    pub stack: Stack,
}

/// What a thread waits for.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    /// The sort of thing, as JSON names it: `mutex`, `thread`, `pipe` and so on.
    pub class: &'static str,
    pub address: Option<u64>,
    /// A variable's name, or a file's.
    pub name: Option<String>,
    /// Where a lock that is in no variable came from, if the preload library saw that.
    pub origin: Stack,
    /// Completes "waits for", as in "mutex `a`" or "room in pipe 1234".
    pub what: String,
    pub has_timeout: bool,
    pub releasers: Releasers,
    /// A way in which it might end all the same. A hang that rests on it is only possible.
    pub doubt: Option<String>,
}

/// Who must act before a wait can end.
#[derive(Clone, Debug, PartialEq)]
pub enum Releasers {
    /// Each of these.
    Holders(Vec<Holder>),
    /// Any one thread of these processes.
    AnyThreadOf(Vec<u32>),
    /// Nobody is left who could. This completes the sentence: "which thread 12 held as it exited".
    Nobody(String),
    /// Something that cordon does not follow, such as a timer, a signal or the network.
    Outside,
}

/// A thread that keeps another waiting.
#[derive(Clone, Debug, PartialEq)]
pub struct Holder {
    pub task: TaskId,
    /// Completes "which thread 12", as in "holds" or "is initialising". Empty where
    /// [`Wait::what`] has named the thread already, as for a join.
    pub relation: &'static str,
    /// The object does not record its holder, and this one was deduced, as from its stack.
    pub is_inferred: bool,
    /// Where it took the lock, if that is known.
    pub taken_at: Option<Stack>,
}

impl TaskId {
    /// As in "thread 12 (worker)".
    pub fn title(self, name: &str) -> String {
        match self {
            Self::Thread(tid) => format!("thread {tid} ({name})"),
            Self::Goroutine { id, .. } => format!("goroutine {id}"),
        }
    }
}

impl Wait {
    /// A wait with no timeout, which is described by the class and the name or address.
    pub fn on_object(
        class: &'static str,
        address: u64,
        name: Option<String>,
        releasers: Releasers,
    ) -> Self {
        let what = match &name {
            Some(name) => format!("{class} `{name}`"),
            None => format!("{class} {address:#x}"),
        };
        Self {
            address: Some(address),
            name,
            ..Self::described(class, what, releasers)
        }
    }

    /// A wait with no timeout, for something that has no address.
    pub fn described(class: &'static str, what: String, releasers: Releasers) -> Self {
        Self {
            class,
            address: None,
            name: None,
            origin: Stack::default(),
            what,
            has_timeout: false,
            releasers,
            doubt: None,
        }
    }
}

impl Holder {
    /// The thread that the lock itself names as its owner.
    pub fn owner(task: TaskId) -> Self {
        Self {
            task,
            relation: "holds",
            is_inferred: false,
            taken_at: None,
        }
    }
}
