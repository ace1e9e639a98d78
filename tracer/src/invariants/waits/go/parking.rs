//! Why a goroutine is parked, and on which object.
//!
//! Its innermost frames tell why. The runtime also keeps a number for the reason, but the numbers
//! change with most releases, and before 1.20 all of `sync` shared one.

use cordon_model::Frame;

use super::frames::GoroutineFrame;
use super::layout::SudogLayout;
use super::memory::{GoMemory, WORD_BYTES};

/// The frames that park a goroutine, and those of `sync` above them, are among this many.
const PARKING_FRAMES: usize = 10;
/// `runtime.semacquire1` takes about a dozen.
const MOST_FRAME_WORDS: u64 = 64;

/// Offsets in the types of `sync`. A read-write mutex begins with a plain one.
const MUTEX_SEMAPHORE: u64 = 4;
const WRITERS_SEMAPHORE: u64 = 8;
const READERS_SEMAPHORE: u64 = 12;
const WAIT_GROUP_SEMAPHORE: u64 = 8;
/// The data word of a condition's `L`.
const CONDITION_LOCK: u64 = 8;
const CONDITION_QUEUE: u64 = 16;
/// A condition keeps this field's own address in it, to notice that it has been copied.
const CONDITION_CHECKER: u64 = 48;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ParkReason {
    Mutex,
    /// For a read-write mutex, behind another writer.
    WriteAfterWriter,
    /// For a read-write mutex, until its readers leave.
    WriteAfterReaders,
    Read,
    WaitGroup,
    Condition,
    Receive,
    Send,
    Select,
    EmptySelect,
    /// One side of `iter.Pull`.
    Coroutine,
    /// For its turn to read or write a file or a socket.
    Descriptor,
    Sleep,
    Network,
    /// In the goroutine that hands signals to `os/signal`'s channels.
    Signals,
    /// It has no frame but the runtime's, and is not the main goroutine.
    Housekeeping,
    Other,
}

impl ParkReason {
    pub fn of(stack: &[Frame]) -> Self {
        let is_runtimes = |frame: &Frame| is_of_runtime(frame) && frame.function != "runtime.main";
        let parks = |frame: &Frame| frame.function == "runtime.gopark";
        if stack.len() > 1 && parks(&stack[0]) && stack.iter().all(is_runtimes) {
            return Self::Housekeeping;
        }

        let inner = stack.iter().take(PARKING_FRAMES);
        let mut names = inner.map(|frame| frame.function.trim_start_matches("internal/"));
        while let Some(name) = names.next() {
            return match name {
                "runtime.chanrecv" => Self::Receive,
                "runtime.chansend" => Self::Send,
                "runtime.selectgo" => Self::Select,
                "runtime.block" => Self::EmptySelect,
                "runtime.coroswitch" => Self::Coroutine,
                "runtime.netpollblock" => Self::Network,
                "time.Sleep" => Self::Sleep,
                "os/signal.signal_recv" => Self::Signals,
                "poll.runtime_Semacquire" => Self::Descriptor,
                "sync.(*Cond).Wait" => Self::Condition,
                "sync.(*WaitGroup).Wait" => Self::WaitGroup,
                "sync.(*RWMutex).RLock" => Self::Read,
                "sync.(*RWMutex).Lock" => Self::WriteAfterReaders,
                "sync.(*Mutex).lockSlow" => {
                    match names.find(|&caller| caller != "sync.(*Mutex).Lock") {
                        Some("sync.(*RWMutex).Lock") => Self::WriteAfterWriter,
                        _ => Self::Mutex,
                    }
                }
                "runtime.gopark" | "runtime.goparkunlock" | "runtime.semacquire1" => continue,
                "runtime.notetsleepg" => continue,
                _ if name.starts_with("sync.runtime_") => continue,
                _ => Self::Other,
            };
        }
        Self::Other
    }

    pub fn is_for_a_lock(self) -> bool {
        matches!(
            self,
            Self::Mutex | Self::WriteAfterWriter | Self::WriteAfterReaders | Self::Read
        )
    }

    /// The address of the object of `sync` that the goroutine waits on.
    pub fn object(
        self,
        memory: &mut GoMemory,
        layout: &SudogLayout,
        goroutine: u64,
        frames: &[GoroutineFrame],
    ) -> Option<u64> {
        let offset = match self {
            Self::Mutex | Self::WriteAfterWriter => MUTEX_SEMAPHORE,
            Self::WriteAfterReaders => WRITERS_SEMAPHORE,
            Self::Read => READERS_SEMAPHORE,
            Self::WaitGroup => WAIT_GROUP_SEMAPHORE,
            Self::Condition => return condition(memory, frames),
            _ => return None,
        };
        semaphore(memory, layout, goroutine, frames)?.checked_sub(offset)
    }
}

/// The mutex that a condition's waiter has let go of.
pub fn lock_of_condition(memory: &mut GoMemory, condition: u64) -> Option<u64> {
    memory.pointer(condition, CONDITION_LOCK)
}

/// Drops the frames that park a goroutine and that start it, which tell a reader nothing.
pub fn without_plumbing(stack: &[Frame]) -> &[Frame] {
    let is_telling = |frame: &Frame| {
        let name = frame.function.as_str();
        !(name.starts_with("runtime.")
            || name.starts_with("internal/sync.")
            || name.starts_with("sync.runtime_")
            || name == "sync.(*Mutex).lockSlow")
    };
    match (
        stack.iter().position(is_telling),
        stack.iter().rposition(is_telling),
    ) {
        (Some(first), Some(last)) => &stack[first..=last],
        _ => stack,
    }
}

/// The runtime gives some of its functions the names of the packages that call them.
fn is_of_runtime(frame: &Frame) -> bool {
    frame.function.starts_with("runtime.") || frame.function.starts_with("unique.runtime_")
}

/// The function that parks on a semaphore has that and its sudog in its frame. A stale sudog there
/// names another goroutine, or no semaphore.
fn semaphore(
    memory: &mut GoMemory,
    layout: &SudogLayout,
    goroutine: u64,
    frames: &[GoroutineFrame],
) -> Option<u64> {
    search_frames(memory, frames.get(1..)?, |memory, sudog, words| {
        if memory.word(sudog, layout.goroutine)? != goroutine {
            return None;
        }
        let semaphore = memory.pointer(sudog, layout.semaphore)?;
        words.contains(&semaphore).then_some(semaphore)
    })
}

/// `Wait` has both its receiver and the address of that one's queue in its frame.
fn condition(memory: &mut GoMemory, frames: &[GoroutineFrame]) -> Option<u64> {
    search_frames(memory, frames.get(2..)?, |memory, condition, words| {
        let checker = condition.wrapping_add(CONDITION_CHECKER);
        let is_condition = words.contains(&condition.wrapping_add(CONDITION_QUEUE))
            && memory.word(checker, 0)? == checker;
        is_condition.then_some(condition)
    })
}

/// Tries each word of the first frame, and then of the next, which is the one in a build that inlines
/// nothing. `test` is also given all of the frame's words.
fn search_frames(
    memory: &mut GoMemory,
    frames: &[GoroutineFrame],
    test: impl Fn(&mut GoMemory, u64, &[u64]) -> Option<u64>,
) -> Option<u64> {
    frames.iter().take(2).find_map(|frame| {
        // A function may save its first argument just above its return address.
        let count = (frame.top - frame.sp) / WORD_BYTES + 2;
        let words = memory.words(frame.sp, count.min(MOST_FRAME_WORDS))?;
        words.iter().find_map(|&word| test(memory, word, &words))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reason(functions: &str) -> ParkReason {
        let frame = |function: &str| Frame {
            function: function.into(),
            ..Frame::default()
        };
        ParkReason::of(&functions.split(' ').map(frame).collect::<Vec<_>>())
    }

    #[test]
    fn only_the_innermost_wait_counts() {
        let relock = "runtime.gopark runtime.semacquire1 sync.runtime_SemacquireMutex \
                      sync.(*Mutex).lockSlow sync.(*Mutex).Lock sync.(*Cond).Wait main.f";
        assert_eq!(reason(relock), ParkReason::Mutex);

        let collection = "runtime.gopark runtime.gcParkAssist runtime.mallocgc \
                          runtime.acquireSudog runtime.chanrecv main.f";
        assert_eq!(reason(collection), ParkReason::Other);
    }

    #[test]
    fn a_finalizer_that_blocks_is_the_programs() {
        let idle = "runtime.gopark runtime.runfinq";
        assert_eq!(reason(idle), ParkReason::Housekeeping);

        let blocked = "runtime.gopark runtime.chansend runtime.chansend1 main.f runtime.runfinq";
        assert_eq!(reason(blocked), ParkReason::Send);
    }
}
