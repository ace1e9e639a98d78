//! The locks that glibc takes for itself: those of stdio's streams, of malloc's arenas, and the rest.
//!
//! Only a stream's lock records its owner. The others are never held for long, unless a signal handler
//! has interrupted their holder or a fork has left it behind.

use cordon_model::invariants::{Holder, Releasers, Wait};

use super::descriptor::local_tid_at;
use super::mutex::CONTENDED;
use super::owners::{Owners, is_forked, read_again};
use super::site::{
    CallSite, CallSites, MOST_SEARCHED_BYTES, WORD_BYTES, frames_at, read_code, read_words,
};
use crate::invariants::waits::view::ProcessView;

const STREAM_OWNER_OFFSET: u64 = 8;
/// In a `FILE`, as `bits/types/struct_FILE.h` has it.
const FILENO_OFFSET: u64 = 0x70;
const LOCK_POINTER_OFFSET: u64 = 0x88;
/// `fopen` puts the lock just behind the `FILE` and its table of functions.
const OPENED_LOCK_OFFSET: u64 = 0xe0;
const STANDARD_STREAMS: [&str; 3] = ["stdin", "stdout", "stderr"];

/// An arena begins with its lock, which its many lists of free chunks soon follow.
const ARENA_START_BYTES: usize = 1024;
const FEWEST_EMPTY_LISTS: usize = 16;
/// An empty list's two pointers both lead to a chunk that would begin this far before them.
const CHUNK_HEADER_BYTES: u64 = 16;
const ALLOCATOR_FUNCTIONS: [&str; 4] = ["malloc", "calloc", "realloc", "memalign"];

/// What a signal handler returns to: `mov $SYS_rt_sigreturn, %rax; syscall`.
const SIGNAL_RETURN: &[u8] = b"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05";
/// Above that return address lies a `ucontext_t`, whose registers follow five other words.
const INTERRUPTED_IP_WORD: usize = 1 + 5 + libc::REG_RIP as usize;

pub fn is_inner_lock(site: &CallSite) -> bool {
    let futex = site.futex;
    futex.command == libc::FUTEX_WAIT && futex.is_private && futex.expected == CONTENDED
}

pub fn stream(process: &mut ProcessView, site: &CallSite, owners: &mut Owners) -> Option<Wait> {
    let lock = site.futex.address;
    let descriptor = process.read_u64(lock.checked_add(STREAM_OWNER_OFFSET)?)?;
    let owner = local_tid_at(process, descriptor)?;
    let name = standard_stream(process, site);
    let what = match (name, descriptor_of_stream(process, lock)) {
        (Some(name), _) => format!("the lock of `{name}`"),
        (None, Some(fd)) => format!("the lock of the stream on descriptor {fd}"),
        (None, None) => format!("stdio's lock {lock:#x}"),
    };

    let releasers = if let Some(index) = owners.position_of(owner) {
        Releasers::Holders(vec![Holder::owner(process.threads[index].task)])
    } else if owners.is_gone(process, owner)
        && read_again(process, lock + STREAM_OWNER_OFFSET) == Some(descriptor as u32)
    {
        Releasers::Nobody("which a thread held as it exited".into())
    } else {
        site.wakers.clone()
    };
    Some(Wait {
        what,
        ..Wait::on_object("stream-lock", lock, name.map(String::from), releasers)
    })
}

fn standard_stream(process: &mut ProcessView, site: &CallSite) -> Option<&'static str> {
    let library = process.code.locate(*site.stack.addresses.first()?)?;
    STANDARD_STREAMS.into_iter().find(|name| {
        let stream = library.export_of_binary(&format!("_IO_2_1_{name}_"));
        stream.is_some_and(|stream| has_lock(process, stream, site.futex.address))
    })
}

fn descriptor_of_stream(process: &mut ProcessView, lock: u64) -> Option<i32> {
    let stream = lock.checked_sub(OPENED_LOCK_OFFSET)?;
    let fd = process.read_u32(stream + FILENO_OFFSET)? as i32;
    (has_lock(process, stream, lock) && fd >= 0).then_some(fd)
}

fn has_lock(process: &mut ProcessView, stream: u64, lock: u64) -> bool {
    process.read_u64(stream.wrapping_add(LOCK_POINTER_OFFSET)) == Some(lock)
}

pub fn other(process: &mut ProcessView, site: &CallSite, sites: &CallSites) -> Wait {
    let lock = site.futex.address;
    let name = process.variable(lock);
    let is_arena =
        ALLOCATOR_FUNCTIONS.iter().any(|part| site.is_in(part)) || begins_arena(process, lock);
    let mut what = match site.entry_function() {
        _ if is_arena => "the lock of one of malloc's arenas".into(),
        Some(function) => format!("a lock of the C library's, in `{function}`"),
        None => "a lock of the C library's".into(),
    };

    let mut releasers = site.wakers.clone();
    if has_interrupted_glibc(process, site, sites) {
        what += ", which it seems to have held when a signal handler interrupted it";
        releasers = Releasers::Holders(vec![Holder {
            relation: "",
            is_inferred: true,
            ..Holder::owner(process.threads[site.index].task)
        }]);
    } else if is_forked(process.pid) {
        what += ", perhaps held since this process was forked";
    }
    let class = if is_arena { "malloc-lock" } else { "libc-lock" };
    Wait {
        what,
        ..Wait::on_object(class, lock, name, releasers)
    }
}

fn begins_arena(process: &mut ProcessView, lock: u64) -> bool {
    let words = read_words(process, lock, ARENA_START_BYTES);
    let chunks = (lock.saturating_sub(CHUNK_HEADER_BYTES)..).step_by(WORD_BYTES as usize);
    let lists = words.windows(2).zip(chunks);
    lists.filter(|&(ends, chunk)| ends == [chunk; 2]).count() >= FEWEST_EMPTY_LISTS
}

fn has_interrupted_glibc(process: &mut ProcessView, site: &CallSite, sites: &CallSites) -> bool {
    let is_signal_return = |&&address: &&u64| {
        let code = read_code(
            process,
            address..address.wrapping_add(SIGNAL_RETURN.len() as u64),
        );
        code.is_some_and(|code| code == SIGNAL_RETURN)
    };
    let Some(&signal_return) = site.stack.addresses.iter().find(is_signal_return) else {
        return false;
    };
    let words = read_words(process, site.sp, MOST_SEARCHED_BYTES);
    let mut context = words.iter().skip_while(|&&word| word != signal_return);
    let interrupted = context.nth(INTERRUPTED_IP_WORD);
    interrupted.is_some_and(|&ip| sites.is_glibc(&frames_at(process, ip)))
}
