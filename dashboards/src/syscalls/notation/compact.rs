//! Arguments from the few fields that every recorded call has. They stand in for a structure that
//! was not copied, as in an ordinary recording, and in one that an earlier release made.

use cordon_model::linux::{EPOLL_CTL_DEL, FUTEX_CMD_MASK, FUTEX_WAIT, TIMER_ABSTIME};
use cordon_model::{Arg, Op, Timeout};
use cordon_store::strace::names::files::{EPOLL_EVENTS, POLL_EVENTS};

use super::arguments::CallWriter;
use super::sockets::write_address_text;
use super::text::Notate;
use super::{clone, times};

impl CallWriter<'_> {
    /// The number that the program passed, if the trace has it.
    pub fn argument(&self, position: usize) -> Option<u64> {
        if !self.context.has_waits && !first_release_kept(self.name, position) {
            return None;
        }
        let value = self.call.argument(position)?;
        Some(if self.call.syscall.is_32_bit() {
            u64::from(value as u32)
        } else {
            value
        })
    }

    /// Writes what the call's own fields say of the pointee. Returns whether they say anything.
    pub fn compact_pointee(&mut self, position: usize) -> bool {
        let call = self.call;
        let Some(&arg) = call.syscall.signature().args.get(position) else {
            return false;
        };
        if self.argument(position) == Some(0) || (!self.context.has_waits && arg != Arg::Pair) {
            return false;
        }
        let names = self.context.names;
        match (arg, call.address(), call.polled_fd(), call.option_value()) {
            (Arg::Pair, ..) if call.returned().is_some() => {
                self.line
                    .array([call.args.fd, call.args.fd2], false, |line, fd| {
                        line.descriptor(fd, names.after(fd));
                    });
            }
            (Arg::Address | Arg::ReturnedAddress, Some(address), ..) => {
                write_address_text(self.line, address);
            }
            (Arg::PollFds, _, Some(fd), _) => {
                self.line.text("[{fd=").descriptor(fd, names.before(fd));
                self.line
                    .text(", events=")
                    .named(&POLL_EVENTS, call.args.flags)
                    .text("}]");
            }
            (Arg::OptionValue, _, _, Some(value)) => {
                self.line.text("[").decimal(value as i32).text("]");
            }
            (Arg::EpollEvent, ..) if call.args.flags != EPOLL_CTL_DEL && call.args.len != 0 => {
                self.line
                    .text("{events=")
                    .named(&EPOLL_EVENTS, call.args.len)
                    .text(", data=?}");
            }
            (Arg::CloneArgs, ..) if call.args.flags != 0 => {
                clone::write_packed_arguments(self.line, call.args.flags);
            }
            (Arg::Timespec | Arg::Timeval, ..) => return self.compact_timeout(position, arg),
            _ => return false,
        }
        true
    }

    fn compact_timeout(&mut self, position: usize, arg: Arg) -> bool {
        match self.call.timeout() {
            None => return false,
            Some(Timeout::Never) => _ = self.line.text("NULL"),
            Some(Timeout::After(ns)) if self.takes_deadline() => {
                self.pointer(position);
                times::write_time_to_deadline(self.line, ns);
            }
            Some(Timeout::After(ns)) if arg == Arg::Timeval => {
                times::write_as_timeval(self.line, ns)
            }
            Some(Timeout::After(ns)) => times::write_as_timespec(self.line, ns),
        }
        true
    }

    fn takes_deadline(&self) -> bool {
        let flags = self.call.args.flags;
        match self.op() {
            Op::Futex => flags & FUTEX_CMD_MASK != FUTEX_WAIT,
            Op::Sleep => flags & TIMER_ABSTIME != 0,
            _ => false,
        }
    }
}

/// Whether a recording without `has_waits` holds an argument that today's signature names.
fn first_release_kept(call: &str, position: usize) -> bool {
    match call {
        "brk"
        | "mremap"
        | "msync"
        | "wait4"
        | "waitpid"
        | "waitid"
        | "select"
        | "_newselect"
        | "pselect6"
        | "pselect6_time64"
        | "ppoll"
        | "ppoll_time64"
        | "clock_nanosleep"
        | "clock_nanosleep_time64"
        | "clock_gettime"
        | "clock_gettime64" => false,
        "sync_file_range" | "setsockopt" | "getsockopt" => position == 0,
        "munmap" | "madvise" => position != 0,
        "futex" | "futex_time64" => position == 1,
        _ => true,
    }
}
