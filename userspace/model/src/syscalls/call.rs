//! One system call.

use serde::{Deserialize, Serialize};

use super::extras::Extras;
use super::signature::{Arg, Op};
use super::syscall::Syscall;
use crate::core::linux::{CLONE_THREAD, MAX_ERRNO};
use crate::core::run::ThreadId;

/// A path as the program passed it.
pub type PathBytes = Box<[u8]>;

/// The numeric arguments that the call's [`Signature`](super::signature::Signature) names; the
/// others are 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Args {
    pub fd: i32,
    pub fd2: i32,
    pub len: u64,
    pub offset: i64,
    pub flags: u64,
}

impl Args {
    /// The `len` of a `setsockopt` whose value was not read. No `int` gives it.
    pub const UNREAD_OPTION: u64 = 1 << u32::BITS;
    /// The `offset` of a wait whose timeout in milliseconds a log does not show.
    pub const UNREAD_TIMEOUT: i64 = i64::MIN;
}

/// One system call by one thread, from entry to return.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Call {
    pub thread: ThreadId,
    pub syscall: Syscall,
    /// Since the run began.
    pub start_ns: u64,
    /// Unknown, like the result, for a call that did not return while it was traced.
    pub duration_ns: Option<u64>,
    pub result: Option<i64>,
    pub args: Args,
    /// `None` also where the path could not be read.
    pub path: Option<PathBytes>,
    /// A call on a socket keeps its [address](Call::address) here, since no call has both.
    pub path2: Option<PathBytes>,
    /// Read it through [`Call::timeout`].
    pub packed_timeout: PackedTimeout,
    pub off_cpu: Option<OffCpu>,
    /// The time that it was asleep: neither on a CPU nor waiting for one. Known only where cordon
    /// measured it, and only for a call that slept. For a call that was still asleep when the
    /// recording ended, it is the time until then.
    pub blocked_ns: Option<u64>,
    pub sample: Option<Sample>,
    /// Only where a listing asks for them.
    pub extras: Option<Box<Extras>>,
}

/// How long a call was prepared to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timeout {
    Never,
    /// In nanoseconds from the start of the call, even where the program gave a deadline.
    After(u64),
}

/// An `Option<Timeout>` in one word, which keeps a [`Call`] small: 0 is unknown, 1 is never, and the
/// rest count nanoseconds from 2. Recordings hold this number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PackedTimeout(pub u64);

impl PackedTimeout {
    const UNKNOWN: u64 = 0;
    const NEVER: u64 = 1;
    const ZERO: u64 = 2;

    #[inline]
    fn unpack(self) -> Option<Timeout> {
        match self.0 {
            Self::UNKNOWN => None,
            Self::NEVER => Some(Timeout::Never),
            packed => Some(Timeout::After(packed - Self::ZERO)),
        }
    }
}

impl From<Timeout> for PackedTimeout {
    fn from(timeout: Timeout) -> Self {
        match timeout {
            Timeout::Never => Self(Self::NEVER),
            Timeout::After(ns) => Self(ns.saturating_add(Self::ZERO)),
        }
    }
}

/// The thread left the CPU during the call, so the duration is not all work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OffCpu {
    Slept,
    Preempted,
}

/// Names a sampled stack. Unique within a run.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct StackId(pub u32);

/// The stack that was taken at a call. Only a few calls have one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    pub stack: StackId,
    /// About how many calls it stands for.
    pub weight: u16,
    /// About how much blocked time it stands for. A stack that was taken only because its call
    /// slept has this and no weight.
    pub blocked_us: u32,
}

pub fn errno_name(errno: i32) -> Option<&'static str> {
    syscalls::Errno::new(errno).name()
}

const NS_PER_MS: u64 = 1_000_000;
/// `ERESTARTSYS` and its kin, which ask the kernel to run the call again and never reach the
/// program.
const RESTART_CODES: [i64; 4] = [512, 513, 514, 516];

impl Call {
    /// The error that the program saw, if any.
    #[inline]
    pub fn errno(&self) -> Option<i32> {
        let code = self.result?.checked_neg()?;
        let failed = (1..=MAX_ERRNO).contains(&code)
            && !RESTART_CODES.contains(&code)
            && self.syscall.signature().op != Op::SignalReturn;
        failed.then_some(code as i32)
    }

    /// The count or descriptor that a successful call returned.
    #[inline]
    pub fn returned(&self) -> Option<u64> {
        self.result?.try_into().ok()
    }

    /// The timeout of a poll, a select, a wait on an epoll or a futex, or the length of a sleep.
    /// `None` if the call has none, or the trace does not show it.
    #[inline]
    pub fn timeout(&self) -> Option<Timeout> {
        if let Some(timeout) = self.packed_timeout.unpack() {
            return Some(timeout);
        }
        let signature = self.syscall.signature();
        if signature.op != Op::Wait || !signature.takes(Arg::Offset) {
            return None;
        }
        if self.args.offset == Args::UNREAD_TIMEOUT {
            return None;
        }
        // The argument is an `int`, so the register's upper half means nothing.
        Some(match u64::try_from(self.args.offset as i32) {
            Ok(milliseconds) => Timeout::After(milliseconds * NS_PER_MS),
            Err(_) => Timeout::Never,
        })
    }

    pub fn set_timeout(&mut self, timeout: Timeout) {
        self.packed_timeout = timeout.into();
    }

    /// The socket address that the call was given or returned, as `127.0.0.1:5432`, `[::1]:80`,
    /// `/run/x.sock` or `@abstract`.
    #[inline]
    pub fn address(&self) -> Option<&[u8]> {
        let address = self.path2.as_deref()?;
        (!self.syscall.signature().takes(Arg::Path2)).then_some(address)
    }

    pub fn set_address(&mut self, address: impl Into<PathBytes>) {
        self.path2 = Some(address.into());
    }

    /// The value that a `setsockopt` gave. `None` if it is no `int`, or could not be read.
    pub fn option_value(&self) -> Option<u32> {
        self.args.len.try_into().ok()
    }

    /// The descriptor of a `poll` or `ppoll` that watched only one. `args.flags` has the events
    /// that it waited for.
    #[inline]
    pub fn polled_fd(&self) -> Option<i32> {
        let is_known = self.args.len == 1
            && self.args.flags != 0
            && self.syscall.signature().takes(Arg::PollFds);
        is_known.then_some(self.args.fd)
    }

    /// Whether a call of [`Op::Spawn`] starts a thread rather than a process. `None` for a `clone3`
    /// whose flags the trace does not show.
    pub fn spawns_thread(&self) -> Option<bool> {
        let is_unknown = self.args.flags == 0 && self.syscall.signature().takes(Arg::CloneArgs);
        (!is_unknown).then_some(self.args.flags & CLONE_THREAD != 0)
    }
}
