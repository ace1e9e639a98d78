//! Why the library stands aside in a program, rather than harm it. `tracer/preload/locks/aside.h`
//! says how.

use std::fs;
use std::process::Command;

use crate::core::{abi, native};

/// A line for the report, under "not checked".
pub fn describe(program: &str, reason: u64) -> String {
    let why = match reason as u32 {
        abi::ASIDE_FOR_TSAN => ", which runs under ThreadSanitizer",
        abi::ASIDE_FOR_MSAN => ", which runs under MemorySanitizer",
        abi::ASIDE_FOR_ASAN => {
            ", whose AddressSanitizer needs verify_asan_link_order=0 in ASAN_OPTIONS"
        }
        abi::ASIDE_FOR_VALGRIND => ", which runs under Valgrind",
        abi::ASIDE_FOR_SECCOMP => " and what it starts, from when it entered a seccomp sandbox",
        abi::ASIDE_FOR_CHILD_SECCOMP => "'s children that entered a seccomp sandbox after vfork",
        abi::ASIDE_FOR_MLOCKALL => ", from when mlockall needed the room under RLIMIT_MEMLOCK",
        abi::ASIDE_FOR_MEMORY_LIMIT => ", while its address space is limited to less than 1 GiB",
        _ => "",
    };
    format!("the order and use of locks in {program}{why}; the library stood aside")
}

/// The library keeps out of a program that has inherited more seccomp filters than cordon has.
pub fn advertise_filters(command: &mut Command) {
    let variable = native::text(abi::FILTERS_VARIABLE);
    match own_filters() {
        0 => command.env_remove(variable),
        count => command.env(variable, count.to_string()),
    };
}

fn own_filters() -> u32 {
    let status = fs::read("/proc/thread-self/status").unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let number = |key| {
        let value = status.lines().find_map(|line| line.strip_prefix(key))?;
        value.trim().parse::<u32>().ok()
    };
    // Before Linux 5.9, there is only the mode.
    let has_any = number("Seccomp:").is_some_and(|mode| mode != 0);
    number("Seccomp_filters:").unwrap_or(has_any.into())
}
