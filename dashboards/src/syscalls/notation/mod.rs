//! Calls, signals and exits in strace's notation.
//!
//! A call's line has two halves, so that a listing can put `<unfinished ...>` and `<... resumed>`
//! between them. Each function appends ASCII to `line`, whatever the program passed.
//!
//! The call's prototype says what each argument is. `arguments` writes them in turn, from what the
//! trace holds: a pointer whose structure was not copied shows as its address, and anything else
//! that the trace lacks as `?`. `docs/notation.md` has the differences from strace.

mod arguments;
mod clone;
mod compact;
mod constants;
mod file_structures;
mod pointers;
mod process_structures;
mod result;
mod signals;
mod sockets;
mod text;
mod times;

use cordon_model::{Call, DeliveredSignal, ExitStatus};

use self::arguments::CallWriter;
use self::text::Notate;
pub(super) use self::times::local_time;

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

/// What is known of a call that the call itself does not say.
#[derive(Clone, Copy)]
pub struct CallContext<'a> {
    pub names: &'a dyn DescriptorNames,
    /// The run's `has_waits`. A recording without it has 0 in some fields that it did not keep.
    pub has_waits: bool,
}

/// What is known as the call begins: `read(3</etc/hosts>, `.
pub fn write_entry(line: &mut Vec<u8>, call: &Call, context: CallContext) {
    CallWriter::new(line, call, context).entry();
}

/// The other arguments, and the closing bracket.
pub fn write_return(line: &mut Vec<u8>, call: &Call, context: CallContext) {
    CallWriter::new(line, call, context).after_entry();
}

/// What follows `= `, such as `3</etc/hosts>`, `-1 ENOENT (No such file or directory)` or `?`.
pub fn write_result(line: &mut Vec<u8>, call: &Call, context: CallContext) {
    CallWriter::new(line, call, context).result();
}

/// `--- SIGCHLD {si_signo=SIGCHLD, ...} ---`.
pub fn write_signal(line: &mut Vec<u8>, signal: &DeliveredSignal) {
    if signal.is_stop {
        signals::write_name(line.text("--- stopped by "), signal.number);
    } else {
        signals::write_name(line.text("--- "), signal.number);
        signals::write_siginfo(line.text(" "), signal);
    }
    line.text(" ---");
}

/// The last line of a main thread, when the thread `tid` calls `execve`.
pub fn write_superseded(line: &mut Vec<u8>, tid: u32) {
    line.text("+++ superseded by execve in pid ");
    line.decimal(tid).text(" +++");
}

/// `+++ exited with 0 +++`.
pub fn write_exit(line: &mut Vec<u8>, status: ExitStatus) {
    match status {
        ExitStatus::Exited { code } => {
            line.text("+++ exited with ").decimal(code);
        }
        ExitStatus::Killed {
            signal,
            dumped_core,
        } => {
            signals::write_name(line.text("+++ killed by "), signal);
            if dumped_core {
                line.text(" (core dumped)");
            }
        }
    }
    line.text(" +++");
}
