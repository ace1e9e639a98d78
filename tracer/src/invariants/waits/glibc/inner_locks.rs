//! The locks that glibc takes for itself, such as those of malloc's arenas.
//!
//! They record no owner. They are never held for long, unless a signal handler has interrupted their
//! holder or a fork has left it behind.

use cordon_model::invariants::{Holder, Releasers, Wait};

use super::mutex::CONTENDED;
use super::owners::is_forked;
use super::site::{
    CallSite, CallSites, MOST_SEARCHED_BYTES, WORD_BYTES, frames_at, read_code, read_words,
};
use crate::invariants::waits::view::ProcessView;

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
