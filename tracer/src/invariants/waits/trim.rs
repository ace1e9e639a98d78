//! Cuts a waiting thread's stack down to the frames that its program's owner would recognise.

use cordon_model::Frame;
use cordon_model::invariants::{Stack, is_lock_wrapper};

use crate::invariants::preload::LIBRARY;

const SYSTEM_LIBRARIES: [&str; 6] = [
    "libc.so",
    "libc-2.",
    "libpthread",
    "ld-",
    "libstdc++",
    "libgomp",
];
/// Parts of the names of the functions that call a program's, or a Rust thread's, first function.
const STARTERS: [&str; 2] = ["__libc_start_", "__rust_begin_short_backtrace"];

/// Drops cordon's own frames, the libraries' way down to the system call, and their way of starting
/// the thread. The function that the program called stays, if it has a name and is no wrapper's.
pub fn trim(stack: &[Frame]) -> Stack {
    let library = format!("libcordon-{}", LIBRARY.name);
    let mut frames = stack.to_vec();
    frames.retain(|frame| !module_of(frame).starts_with(&library));
    let is_starter = |frame: &Frame| STARTERS.iter().any(|part| frame.function.contains(part));
    if let Some(start) = frames.iter().position(is_starter) {
        frames.truncate(start);
    }

    let first = frames.iter().position(is_own);
    let last = frames.iter().rposition(is_own);
    let (Some(first), Some(last)) = (first, last) else {
        return frames.into();
    };
    let called = frames[..first].last();
    let keeps_called = called.is_some_and(|frame| !is_lock_wrapper(frame) && has_name(frame));
    frames[first - usize::from(keeps_called)..=last].into()
}

fn is_own(frame: &Frame) -> bool {
    let is_system = |name: &&str| module_of(frame).starts_with(name);
    frame.language.is_some() || !(SYSTEM_LIBRARIES.iter().any(is_system) || is_lock_wrapper(frame))
}

fn has_name(frame: &Frame) -> bool {
    !frame
        .function
        .starts_with(&format!("{}+", module_of(frame)))
}

fn module_of(frame: &Frame) -> &str {
    frame.module_name().unwrap_or_default()
}
