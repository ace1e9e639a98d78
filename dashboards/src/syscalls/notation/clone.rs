//! `clone` and `clone3`, whose flags decide which of their other arguments count.

use cordon_store::strace::names::processes::CLONE_FLAGS;
use nix::libc;

use super::arguments::CallWriter;
use super::signals;
use super::text::{Fields, Notate, UNKNOWN};

/// The bits of `clone`'s flags that hold the signal for the parent.
const EXIT_SIGNAL_BITS: u64 = libc::CSIGNAL as u64;
const PARENT_SETTID: u64 = libc::CLONE_PARENT_SETTID as u64;
const PIDFD: u64 = libc::CLONE_PIDFD as u64;
const SETTLS: u64 = libc::CLONE_SETTLS as u64;
const CHILD_TID: u64 = (libc::CLONE_CHILD_SETTID | libc::CLONE_CHILD_CLEARTID) as u64;
const INTO_CGROUP: u64 = 1 << 33;
/// `CLONE_ARGS_SIZE_VER0`.
const FIRST_VERSION_BYTES: usize = 64;

const STACK_AT: usize = 1;
const PARENT_TID_AT: usize = 2;

impl CallWriter<'_> {
    pub fn clone_entry(&mut self) {
        self.line.text("child_stack=");
        self.pointer(STACK_AT);
        self.line.text(", flags=");
        let Some(packed) = self.argument(0) else {
            self.line.text(UNKNOWN);
            return;
        };
        let (flags, signal) = (packed & !EXIT_SIGNAL_BITS, packed & EXIT_SIGNAL_BITS);
        if flags != 0 {
            self.line.named(&CLONE_FLAGS, flags);
        }
        if flags == 0 || signal != 0 {
            signals::write_name(
                self.line.text(if flags == 0 { "" } else { "|" }),
                signal as i32,
            );
        }
    }

    pub fn clone_return(&mut self) {
        let flags = self.argument(0).unwrap_or(0);
        let (child_tid_at, tls_at) = if self.call.syscall.is_32_bit() {
            (4, 3)
        } else {
            (3, 4)
        };
        if flags & (PARENT_SETTID | PIDFD) != 0 {
            self.line.text(", parent_tid=");
            let stored = self
                .output(PARENT_TID_AT)
                .map(|tid| Fields(&tid.bytes).u32(0).into());
            match stored.or(self.call.returned().filter(|_| flags & PIDFD == 0)) {
                Some(id) => _ = self.line.text("[").decimal(id).text("]"),
                None => self.pointer(PARENT_TID_AT),
            }
        }
        if flags & SETTLS != 0 {
            self.line.text(", tls=");
            self.pointer(tls_at);
        }
        if flags & CHILD_TID != 0 {
            self.line.text(", child_tidptr=");
            self.pointer(child_tid_at);
        }
    }

    /// What the kernel stores for the parent is the id that the call returns.
    pub fn clone3_return(&mut self) {
        if self.call.args.flags & PARENT_SETTID != 0
            && let Some(id) = self.call.returned()
        {
            self.line.text(" => {parent_tid=[").decimal(id).text("]}");
        }
        match self.argument(1) {
            Some(size) => self.line.text(", ").decimal(size),
            None => self.line.text(", ").text(UNKNOWN),
        };
    }
}

pub(super) fn has_arguments(arguments: Fields) -> bool {
    arguments.0.len() >= FIRST_VERSION_BYTES
}

/// A `struct clone_args`.
pub(super) fn write_arguments(line: &mut Vec<u8>, arguments: Fields) {
    let flags = arguments.u64(0);
    line.text("{flags=").named(&CLONE_FLAGS, flags);
    let pointers = [
        (PIDFD, ", pidfd=", 8),
        (CHILD_TID, ", child_tid=", 16),
        (PARENT_SETTID, ", parent_tid=", 24),
    ];
    for (flag, label, offset) in pointers {
        if flags & flag != 0 {
            line.text(label).address(arguments.u64(offset));
        }
    }
    signals::write_name(line.text(", exit_signal="), arguments.i32(32));
    line.text(", stack=").address(arguments.u64(40));
    line.text(", stack_size=").hex(arguments.u64(48));
    if flags & SETTLS != 0 {
        line.text(", tls=").address(arguments.u64(56));
    }
    if arguments.u64(64) != 0 {
        line.text(", set_tid=").address(arguments.u64(64));
        line.text(", set_tid_size=").decimal(arguments.u64(72));
    }
    if flags & INTO_CGROUP != 0 {
        line.text(", cgroup=").decimal(arguments.u64(80));
    }
    line.text("}");
}

/// The same, of which only the flags and the signal are known, packed as `clone` takes them.
pub(super) fn write_packed_arguments(line: &mut Vec<u8>, packed: u64) {
    line.text("{flags=")
        .named(&CLONE_FLAGS, packed & !EXIT_SIGNAL_BITS);
    signals::write_name(
        line.text(", exit_signal="),
        (packed & EXIT_SIGNAL_BITS) as i32,
    );
    line.text(", ...}");
}
