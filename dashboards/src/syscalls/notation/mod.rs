//! Calls, signals and exits in strace's notation.
//!
//! A call's line has two halves, so that a listing can put `<unfinished ...>` and `<... resumed>`
//! between them. Each function appends ASCII to `line`, whatever the program passed.

use std::io::Write;

use cordon_model::{Call, DeliveredSignal, ExitStatus};

/// What a listing knows about the descriptors of the calling thread.
pub trait DescriptorNames {
    /// What `fd` refers to as an argument of the call. `AT_FDCWD` is the working directory.
    fn before(&self, fd: i32) -> Option<DescriptorName<'_>>;
    /// The same for a descriptor that the call returns.
    fn after(&self, fd: i32) -> Option<DescriptorName<'_>>;
}

/// What stands in angle brackets behind a descriptor.
#[derive(Clone, Copy)]
pub struct DescriptorName<'a> {
    pub target: &'a [u8],
    pub is_deleted: bool,
}

/// What is known as the call begins: `read(3</etc/hosts>, `.
pub fn write_entry(line: &mut Vec<u8>, call: &Call, _names: &dyn DescriptorNames) {
    let _ = write!(line, "{}(", call.syscall.name());
}

/// The other arguments, and the closing bracket.
pub fn write_return(line: &mut Vec<u8>, _call: &Call, _names: &dyn DescriptorNames) {
    line.push(b')');
}

/// What follows `= `, such as `3</etc/hosts>`, `-1 ENOENT (No such file or directory)` or `?`.
pub fn write_result(line: &mut Vec<u8>, call: &Call, _names: &dyn DescriptorNames) {
    let _ = match call.result {
        Some(result) => write!(line, "{result}"),
        None => write!(line, "?"),
    };
}

/// `--- SIGCHLD {si_signo=SIGCHLD, ...} ---`.
pub fn write_signal(line: &mut Vec<u8>, signal: &DeliveredSignal) {
    let _ = write!(line, "--- {} ---", signal.number);
}

/// `+++ exited with 0 +++`.
pub fn write_exit(line: &mut Vec<u8>, status: ExitStatus) {
    let _ = write!(line, "+++ {status:?} +++");
}
