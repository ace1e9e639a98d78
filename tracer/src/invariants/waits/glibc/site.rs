//! Whose code made a futex call, and through which of glibc's functions.

use std::fs;
use std::ops::Range;
use std::sync::Arc;

use cordon_model::invariants::{Releasers, Stack};
use rustc_hash::FxHashMap;

use crate::invariants::name_cache::bounded_entry;
use crate::invariants::waits::calls::FutexWait;
use crate::invariants::waits::stacks::ThreadStack;
use crate::invariants::waits::view::ProcessView;

/// How glibc's `syscall` ends: it moves its last three arguments into place, and makes the call.
const END_OF_SYSCALL_FUNCTION: &[u8] = b"\x4d\x89\xc2\x4d\x89\xc8\x4c\x8b\x4c\x24\x08\x0f\x05";
/// The files of glibc, by how their names begin. musl's is plain `libc.so`.
const LIBRARIES: [&str; 6] = [
    "libc.so.6",
    "libc-2.",
    "libpthread.so.0",
    "libpthread-2.",
    "ld-linux-x86-64.so",
    "ld-2.",
];
/// The functions in which a static glibc sleeps, without their leading underscores.
const SLEEPING_FUNCTIONS: [&str; 8] = [
    "lll_",
    "futex_abstimed_wait",
    "futex_lock_pi",
    "do_futex_wait",
    "pthread_",
    "new_sem_wait",
    "syscall_cancel",
    "internal_syscall_cancel",
];
/// How its other functions' names begin, as far as a wait's frames need them.
const STATIC_FUNCTIONS: [&str; 9] = [
    "_", "pthread_", "sem_", "mtx_", "cnd_", "do_futex", "malloc", "calloc", "free",
];
/// No search of a stack goes further.
pub const MOST_SEARCHED_BYTES: usize = 64 << 10;
/// glibc's own frames below a lock's caller take less.
const MOST_INNER_BYTES: usize = 1 << 10;
pub const WORD_BYTES: u64 = 8;

/// Stands for `pause`, in which glibc before 2.33 leaves a thread that can never have its mutex.
pub const PAUSE: FutexWait = FutexWait {
    address: 0,
    command: libc::FUTEX_WAIT,
    is_private: true,
    expected: 0,
    has_timeout: false,
};

/// The code that made a futex call.
#[derive(Clone, Copy, PartialEq)]
pub enum FutexCaller {
    /// glibc, for an object of its own.
    Glibc,
    /// glibc's `syscall`, for somebody else.
    SyscallFunction,
    /// A static program with no symbols, so it may be either glibc or another runtime.
    Unnamed,
}

/// A thread's futex call.
pub struct CallSite {
    /// The thread's position in the process.
    pub index: usize,
    pub futex: FutexWait,
    pub caller: FutexCaller,
    pub sp: u64,
    /// The registers that carry a system call's arguments.
    pub registers: [u64; 6],
    is_static: bool,
    pub stack: Arc<ThreadStack>,
    /// Who could wake the futex, whatever it belongs to.
    pub wakers: Releasers,
    /// For each of the innermost addresses that are glibc's, its functions.
    pub inner_frames: Vec<Stack>,
}

/// What is known of one program's code.
#[derive(Default)]
pub struct CallSites {
    /// By instruction pointer.
    callers: FxHashMap<u64, Option<FutexCaller>>,
    is_static: Option<bool>,
}

impl CallSites {
    /// `None` unless the thread sleeps on a futex that may be glibc's or the C++ runtime's.
    pub fn of(&mut self, process: &mut ProcessView, index: usize) -> Option<CallSite> {
        let thread = &process.threads[index];
        let call = thread.call?;
        let futex = thread
            .futex
            .or((call.number == libc::SYS_pause).then_some(PAUSE))?;
        let wakers = thread.wait.as_ref()?.releasers.clone();
        let is_static = *self.is_static.get_or_insert_with(|| has_no_loader(process));
        let caller = (*bounded_entry(&mut self.callers, call.ip)
            .or_insert_with(|| caller_at(process, index, call.ip, is_static)))?;

        let stack = process.stack_of(index);
        let mut inner_frames = Vec::new();
        for &address in &stack.addresses {
            let frames = frames_at(process, address);
            if !inner_frames.is_empty() && !self.is_glibc(&frames) {
                break;
            }
            inner_frames.push(frames);
        }
        Some(CallSite {
            index,
            futex,
            caller,
            sp: call.sp,
            registers: call.arguments,
            is_static,
            stack,
            wakers,
            inner_frames,
        })
    }

    /// Whether these frames, which are one address's, are glibc's.
    pub fn is_glibc(&self, frames: &Stack) -> bool {
        frames.last().is_some_and(|frame| {
            let is_alike = |start: &&str| frame.function.starts_with(start);
            frame.module_name().is_some_and(is_library)
                || (self.is_static == Some(true) && STATIC_FUNCTIONS.iter().any(is_alike))
        })
    }
}

impl CallSite {
    /// Whether the name of one of glibc's innermost functions has this part.
    pub fn is_in(&self, part: &str) -> bool {
        let mut frames = self.inner_frames.iter().flat_map(|frames| frames.iter());
        frames.any(|frame| frame.function.contains(part))
    }

    /// The last of those functions that has a name, which is most likely what the program called.
    pub fn entry_function(&self) -> Option<&str> {
        let frames = self.inner_frames.iter().skip(1).filter_map(|it| it.last());
        let mut names = frames.map(|frame| frame.function.as_str());
        let name = names.rfind(|name| !name.contains("+0x"))?;
        Some(name.trim_start_matches("__GI_").trim_start_matches('_'))
    }

    /// The words of glibc's innermost frames. They hold its variables, and its saved registers.
    pub fn inner_words(&self, process: &mut ProcessView) -> Vec<u64> {
        let mut words = read_words(process, self.sp, MOST_INNER_BYTES);
        let way_out = self.stack.addresses.get(self.inner_frames.len());
        if let Some(end) = words.iter().position(|word| Some(word) == way_out) {
            words.truncate(end);
        }
        words
    }

    /// Whether the futex is only a variable of one of those frames.
    pub fn is_on_own_variable(&self, process: &mut ProcessView) -> bool {
        let offset = self.futex.address.wrapping_sub(self.sp);
        offset < MOST_INNER_BYTES as u64
            // In a static program, only their names tell those frames from the program's.
            && (!self.is_static || self.is_in("pthread_mutex_lock"))
            && self.stack.addresses.len() > self.inner_frames.len()
            && offset < self.inner_words(process).len() as u64 * WORD_BYTES
    }
}

/// The functions of a return address, innermost first.
pub fn frames_at(process: &mut ProcessView, address: u64) -> Stack {
    process.stacks.names.stack(process.code, &[address])
}

pub fn read_words(process: &mut ProcessView, address: u64, size: usize) -> Vec<u64> {
    process
        .memory
        .read_words(address, size.min(MOST_SEARCHED_BYTES))
}

/// From the file, since the page may not be in memory.
pub fn read_code(process: &ProcessView, addresses: Range<u64>) -> Option<Vec<u8>> {
    let size = addresses.end.checked_sub(addresses.start)?;
    process.code.locate(addresses.start)?.bytes(size as usize)
}

fn is_library(file_name: &str) -> bool {
    LIBRARIES.iter().any(|start| file_name.starts_with(start))
}

fn caller_at(
    process: &mut ProcessView,
    index: usize,
    ip: u64,
    is_static: bool,
) -> Option<FutexCaller> {
    let located = process.code.locate(ip)?;
    let file_name = located.module().rsplit('/').next()?;
    let is_in_library = is_library(file_name);
    if !is_in_library && (!is_static || file_name.contains(".so")) {
        return None;
    }

    let start = ip.checked_sub(END_OF_SYSCALL_FUNCTION.len() as u64)?;
    if read_code(process, start..ip)? == END_OF_SYSCALL_FUNCTION {
        return Some(FutexCaller::SyscallFunction);
    }
    let frames = frames_at(process, ip);
    let function = frames.last()?.function.trim_start_matches('_');
    let mut sleepers = SLEEPING_FUNCTIONS.iter();
    if function == "syscall" {
        Some(FutexCaller::SyscallFunction)
    } else if is_in_library || sleepers.any(|start| function.starts_with(start)) {
        Some(FutexCaller::Glibc)
    } else {
        // Only glibc's threads register a robust list as they start.
        let may_be_glibc = function.contains("+0x") && process.thread_pointer(index).is_some();
        may_be_glibc.then_some(FutexCaller::Unnamed)
    }
}

fn has_no_loader(process: &ProcessView) -> bool {
    let vector = fs::read(format!("/proc/{}/auxv", process.live_tid)).unwrap_or_default();
    let no_loader = [libc::AT_BASE, 0].map(u64::to_le_bytes).concat();
    vector.chunks(no_loader.len()).any(|pair| pair == no_loader)
}
