//! `pthread_once`, on which `std::call_once` and C11's `call_once` are built.
//!
//! One function of glibc both waits for the initialiser and calls it. So the initialiser's thread has
//! a frame of the function in which the waiters sleep. From glibc 2.34 that frame also holds a cleanup
//! handler, with the control word's address as its argument.

use cordon_model::invariants::Wait;

use super::initialiser::{Initialisers, StackSign, is_same_function};
use super::site::{CallSite, MOST_SEARCHED_BYTES, read_words};
use crate::invariants::waits::view::ProcessView;

/// The rest of the word counts forks.
const STATE_MASK: u32 = 3;
const IN_PROGRESS: u32 = 1;
/// The function and its cleanup handler are small, and lie side by side.
const MOST_CODE_BYTES: u64 = 1024;

pub fn wait(
    process: &mut ProcessView,
    site: &CallSite,
    initialisers: &mut Initialisers,
) -> Option<Wait> {
    let futex = site.futex;
    let is_alike = futex.command == libc::FUTEX_WAIT
        && futex.is_private
        && !futex.has_timeout
        && futex.expected & STATE_MASK == IN_PROGRESS;
    let sleeper = &site.inner_frames.first()?.last()?.function;
    let may_be_once = sleeper.contains("pthread_once") || sleeper.contains("+0x");
    if !is_alike || !may_be_once || site.is_on_own_variable(process) {
        return None;
    }

    let releasers = initialisers.releasers(process, site, |process, index| {
        sign_of(process, index, site)
    });
    let name = process.variable(futex.address);
    let mut wait = Wait::on_object("once", futex.address, name, releasers);
    wait.what = wait.what.replacen("once", "once-flag", 1);
    Some(wait)
}

fn sign_of(process: &mut ProcessView, index: usize, site: &CallSite) -> Option<StackSign> {
    let (ip, control) = (*site.stack.addresses.first()?, site.futex.address);
    let thread = &process.threads[index];
    let sp = thread.call?.sp;
    let is_waiter = thread.futex.is_some_and(|futex| futex.address == control);
    let stack = process.stack_of(index);
    let callers = stack.addresses.get(1..)?;
    let is_near = |address: u64| address.abs_diff(ip) < MOST_CODE_BYTES;
    if !callers.iter().copied().any(is_near) {
        return None;
    }

    let words = read_words(process, sp, MOST_SEARCHED_BYTES);
    let slots = slots_of(callers, &words);
    let mut best = None;
    for (&address, bounds) in callers.iter().zip(slots.windows(2)) {
        if !is_near(address) || !is_same_function(process, address, ip) {
            continue;
        }
        let is_handler = |word: u64| {
            let located = process.code.locate(word.wrapping_add(1));
            is_near(word) && located.and_then(|at| at.function_start()) == Some(word)
        };
        let mut pairs = words[bounds[0]..bounds[1]].windows(2);
        best = best.max(match pairs.find(|pair| is_handler(pair[0])) {
            Some(handler) => (handler[1] == control).then_some(StackSign::Proof),
            None if !is_waiter && words[..bounds[1]].contains(&control) => Some(StackSign::Likely),
            None => Some(StackSign::Weak),
        });
    }
    best
}

/// Where each return address lies among the words of its stack.
fn slots_of(return_addresses: &[u64], words: &[u64]) -> Vec<usize> {
    let mut positions = 0..words.len();
    let slot_of = |&address| positions.find(|&position| words[position] == address);
    return_addresses.iter().map_while(slot_of).collect()
}
