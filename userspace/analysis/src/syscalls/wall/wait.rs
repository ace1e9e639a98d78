//! One wait, and what is known of it before it is judged.

use std::ops::Range;
use std::sync::Arc;

use cordon_model::{ProcessId, StackId, Syscall};

use super::stages::ProgramId;
use crate::syscalls::files::TracedFile;
use crate::syscalls::observer::ProcessLabel;

/// A thread, under the name that its process had at the time.
#[derive(Clone)]
pub struct ThreadIdentity {
    /// Unlike ids, these two serials are unique across runs.
    pub thread_serial: u64,
    pub process_serial: u64,
    pub process: ProcessId,
    pub program: ProgramId,
    pub owner: Arc<ProcessLabel>,
    pub is_selected: bool,
}

/// A process at one end of a pipe or a socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Party {
    pub process: ProcessId,
    pub program: ProgramId,
}

/// How good an explanation a wait is for time passing, the best first. A wait holds the work up
/// only while no thread is awake, or in a wait of a better rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// Holds its thread's work up whatever other threads do: a disk, a lock, an untraced server.
    Always,
    /// A server's sleep while it owes an answer.
    SleepInRequest,
    /// For a traced server's answer. If the server waits too, the two have stalled.
    TracedServer,
    /// For data from something that may be outside the trace.
    Peer,
    /// A sleep by a thread that has work.
    Sleep,
    /// For a request, a connection or a key press. It is idle, and so are the timers beside it.
    NewWork,
    /// The timeout of an event loop that shows no work. A runtime's monitor often sleeps beside it.
    LoopTimer,
    /// A sleep by a thread that shows no work.
    Timer,
    /// For another traced thread, whose own time tells the story.
    Never,
}

impl Rank {
    /// The stage to blame for a wait by `program` that held the work up. A stall is neither end's
    /// doing alone.
    pub fn stage(self, program: ProgramId) -> Option<ProgramId> {
        (self != Self::TracedServer).then_some(program)
    }
}

/// What a wait was for.
#[derive(Clone)]
pub enum Subject {
    Unknown,
    Words(&'static str),
    File(Arc<TracedFile>),
    /// A path that was not open.
    Path(Arc<[u8]>),
    Pipe(Arc<TracedFile>),
    /// A socket on which the process is the client.
    Server(Arc<TracedFile>),
    Child(ProgramId),
    /// A futex that is not known to be a lock, and what to call the wait if it is none.
    Futex {
        address: u64,
        words: &'static str,
    },
    Lock {
        address: u64,
    },
}

impl Subject {
    pub const SLEEP: &str = "a sleep";
    pub const TIMEOUT: &str = "a timeout";
    pub const THREAD: &str = "another thread";
    pub const SIGNAL: &str = "a signal";
    pub const CHILD: &str = "a child";
}

/// The stack of a wait, and about how much blocked time it stands for.
#[derive(Clone, Copy)]
pub struct WaitSample {
    pub stack: StackId,
    pub blocked_ns: u64,
}

/// A time for which one thread was blocked in one call.
#[derive(Clone)]
pub struct Wait {
    pub actor: ThreadIdentity,
    /// `None` outside any call.
    pub syscall: Option<Syscall>,
    /// Since the run began.
    pub during: Range<u64>,
    pub rank: Rank,
    pub subject: Subject,
    pub sample: Option<WaitSample>,
}

pub fn length(range: &Range<u64>) -> u64 {
    range.end.saturating_sub(range.start)
}

/// The part that two ranges share, which may be empty.
pub fn overlap(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    one.start.max(other.start)..one.end.min(other.end)
}

/// `whole * part / of`, with no overflow.
pub fn scale(whole: u64, part: u64, of: u64) -> u64 {
    let scaled = u128::from(whole) * u128::from(part) / u128::from(of.max(1));
    scaled.try_into().unwrap_or(u64::MAX)
}
