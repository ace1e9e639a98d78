//! What each call is to a spin, and the advice for each way of failing.

use cordon_analysis::ResolvedCall;
use cordon_analysis::bounded::hash_of;
use cordon_model::linux::{EACCES, EAGAIN, EINPROGRESS, EINTR, EMFILE, ENFILE};
use cordon_model::{Arg, FileKind, Op};

use crate::syscalls::fix::Fix;
use crate::syscalls::socket_calls::SocketCall;

const HANDLE_EVENT: Fix = Fix::new(
    "handle-event",
    "The wait returns at once, for a descriptor that nobody handles. Close or remove one that \
     reports a hang-up or an error (POLLHUP, EPOLLHUP, EPOLLERR), and ask whether one is writable \
     only while there is something to write.",
);
const HANDLE_EVENT_IF_WHOLE: Fix = HANDLE_EVENT.only_if("the log leaves none of its calls out");
const STOP_AT_END: Fix = Fix::new(
    "stop-at-eof",
    "A read that returns 0 means that the other end has closed, and it will return 0 for ever. \
     Close the descriptor, and stop waiting on it.",
);
const AWAIT_GROWTH: Fix = Fix::new(
    "stop-at-eof",
    "A read that returns 0 is at the end of the file. Stop there, or wait with inotify for the \
     file to grow.",
);
const AWAIT_ROOM: Fix = Fix::new(
    "wait-for-room",
    "EAGAIN from a write means that the buffer is full. Wait for POLLOUT, or make the descriptor \
     blocking.",
);
const FEWER_SIGNALS: Fix = Fix::new(
    "fewer-signals",
    "Signals keep interrupting it (EINTR). Slow the timer or the sender, or block the signal in \
     this thread and take it from a signalfd.",
);
const HANDLE_ERROR: Fix = Fix::new(
    "handle-error",
    "It fails with {error} each time. Give up on an error that will not pass, and wait before \
     trying again after one that may.",
);
const AWAIT_LOCK: Fix = Fix::new(
    "wait-for-lock",
    "Another process holds the file's lock. Wait for it: F_SETLKW, or flock without LOCK_NB.",
);
const BACK_OFF: Fix = Fix::new(
    "back-off",
    "The connection fails each time. Check that the peer is up, and wait longer after each \
     failure.",
);
const RAISE_LIMIT: Fix = Fix::new(
    "raise-limit",
    "The process is out of descriptors (EMFILE). Close those that leak, or raise the limit \
     (ulimit -n, LimitNOFILE); and stop accepting until one is free.",
);
const RAISE_SYSTEM_LIMIT: Fix = Fix::new(
    "raise-file-max",
    "The whole system is out of open files (ENFILE). Find the process that leaks them, or raise \
     the sysctl fs.file-max; and wait before trying again.",
);

/// A call that was asleep for longer than this has paused the loop.
const LONGEST_SLEEP_NS: u64 = 1_000_000;

/// What a call is to a spin.
pub enum RetryStep {
    /// It failed, or did nothing.
    Attempt(Attempt),
    /// Any loop may make it, and it gets no work done.
    Idle,
    /// It is work, unless it is part of handling an error: logging it, or making a new socket.
    Chore,
    /// It did work, or paused.
    Progress,
}

/// A call that came to nothing.
pub struct Attempt {
    pub failure: Failure,
    /// The same for a retry.
    pub key: u64,
    /// It is a `connect` that has yet to fail.
    pub is_in_progress: bool,
}

/// How an attempt came to nothing. Where a spin has several, the last in this list is its cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Failure {
    /// There was nothing to read or accept. By itself, that is a busy poll.
    #[default]
    NothingYet,
    /// A wait found a descriptor ready at once.
    Ready,
    EndOfFile,
    BufferFull,
    Locked,
    Interrupted,
    /// From here on, the program takes some steps before it tries again.
    Error,
    NoConnection,
    NoDescriptors,
    NoFilesInSystem,
}

impl RetryStep {
    pub fn of(call: &ResolvedCall) -> Self {
        if call.bytes() > 0 {
            let is_on_socket = |kind| matches!(kind, FileKind::Stream | FileKind::Connection);
            let is_log = matches!(call.raw.args.fd, 1 | 2);
            let is_traffic = !is_log && call.file.is_some_and(|file| is_on_socket(file.kind));
            return if is_traffic {
                Self::Progress
            } else {
                Self::Chore
            };
        }
        if call.blocked_ns > LONGEST_SLEEP_NS {
            return Self::Progress;
        }
        let kind = SocketCall::of(call.raw.syscall);
        if let Some(failure) = failure_of(call, kind) {
            let target = match call.op {
                Op::Connect => hash_of(call.raw.address()),
                _ => call.raw.args.fd as u64,
            };
            return Self::Attempt(Attempt {
                failure,
                key: hash_of((call.raw.syscall, target)),
                is_in_progress: call.raw.errno() == Some(EINPROGRESS),
            });
        }

        match call.op {
            Op::Connect if is_for_lookup(call) => Self::Chore,
            Op::Sleep | Op::Wait | Op::Accept | Op::Connect => Self::Progress,
            Op::Identity | Op::Yield | Op::SignalReturn | Op::Fstat | Op::Seek => Self::Idle,
            _ if matches!(kind, SocketCall::Bookkeeping | SocketCall::EpollControl) => Self::Idle,
            _ => Self::Chore,
        }
    }
}

fn failure_of(call: &ResolvedCall, kind: SocketCall) -> Option<Failure> {
    let raw = call.raw;
    let Some(errno) = raw.errno() else {
        // The kernel restarts a call that a signal interrupted, and the program never sees that.
        let result = raw.result?;
        return match call.op {
            _ if result < 0 && call.op != Op::SignalReturn => Some(Failure::Interrupted),
            Op::Wait if result > 0 && kind.waits_for_descriptors() => {
                (call.blocked_ns == 0).then_some(Failure::Ready)
            }
            Op::Read if result == 0 && asks_for_data(call) => Some(Failure::EndOfFile),
            _ => None,
        };
    };
    Some(match (call.op, errno) {
        (_, EINTR) => Failure::Interrupted,
        (_, EMFILE) => Failure::NoDescriptors,
        (_, ENFILE) => Failure::NoFilesInSystem,
        (Op::Read | Op::Accept, EAGAIN) => Failure::NothingYet,
        (Op::Write, EAGAIN) => Failure::BufferFull,
        (Op::Fcntl, EAGAIN | EACCES) => Failure::Locked,
        (Op::Other, EAGAIN) if raw.syscall.known_name() == Some("flock") => Failure::Locked,
        (Op::Connect, _) if is_for_lookup(call) => return None,
        (Op::Connect, _) => Failure::NoConnection,
        // A timeout is how some waits end.
        (Op::Wait, EAGAIN) => return None,
        (Op::Read | Op::Write | Op::Accept | Op::Wait, _) => Failure::Error,
        _ => return None,
    })
}

/// The C library tries nscd's socket at each lookup, and connects datagram sockets to find routes.
fn is_for_lookup(connect: &ResolvedCall) -> bool {
    let address = connect.raw.address().unwrap_or_default();
    address.ends_with(b"/nscd/socket")
        || connect
            .file
            .is_some_and(|file| file.kind == FileKind::Datagram)
}

fn asks_for_data(read: &ResolvedCall) -> bool {
    let is_empty_datagram = read
        .file
        .is_some_and(|file| file.kind == FileKind::Datagram);
    let has_room = read.raw.args.len > 0 || !read.raw.syscall.signature().takes(Arg::Len);
    has_room && !is_empty_datagram
}

impl Failure {
    /// Whether a call that has succeeded shows that the failure is over, or is beside the point.
    pub fn is_overcome_by(self, call: &ResolvedCall) -> bool {
        match self {
            Self::NoDescriptors | Self::NoFilesInSystem => matches!(call.op, Op::Open | Op::Socket),
            // Only a message about the error is allowed for.
            Self::Error => call.op != Op::Write,
            _ => false,
        }
    }

    /// `None` for a spin that is another rule's.
    pub fn fix(self, retry: &ResolvedCall) -> Option<&'static Fix> {
        let is_on_file = retry.file.is_some_and(|file| !file.may_have_peer());
        Some(match self {
            Self::NothingYet => return None,
            Self::Ready if retry.is_timed => &HANDLE_EVENT,
            Self::Ready => &HANDLE_EVENT_IF_WHOLE,
            Self::EndOfFile if is_on_file => &AWAIT_GROWTH,
            Self::EndOfFile => &STOP_AT_END,
            Self::BufferFull => &AWAIT_ROOM,
            Self::Locked => &AWAIT_LOCK,
            Self::Interrupted => &FEWER_SIGNALS,
            Self::Error => &HANDLE_ERROR,
            Self::NoConnection => &BACK_OFF,
            Self::NoDescriptors => &RAISE_LIMIT,
            Self::NoFilesInSystem => &RAISE_SYSTEM_LIMIT,
        })
    }
}
