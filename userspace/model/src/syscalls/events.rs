//! What the events of the syscall job carry, other than calls.

use serde::{Deserialize, Serialize};

use super::call::{Args, Call, OffCpu, Sample};
use super::extras::Extras;
use super::syscall::Syscall;
use crate::core::run::{ProcessId, ThreadId};

/// Who a thread is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadInfo {
    pub id: ThreadId,
    pub process: ProcessId,
    pub parent: ProcessId,
    /// As cordon's PID namespace numbers it; unknown for a process outside.
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    /// The process's name.
    pub comm: String,
    /// The thread's own name, where it differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// What the scheduler has counted for one thread, since the thread began to be traced. Each
/// replaces the thread's last. The tracer's cost is included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadTimes {
    pub thread: ThreadId,
    /// When it was born or began to be traced, and when it was counted. Both are since the run
    /// began.
    pub from_ns: u64,
    pub until_ns: u64,
    pub on_cpu_ns: u64,
    /// Unknown on a kernel that does not count it.
    pub runnable_ns: Option<u64>,
    /// Most kernels sample these two at each timer tick, so only their ratio means anything, and
    /// only over many ticks.
    pub sampled_user_ns: u64,
    pub sampled_system_ns: u64,
    pub minor_faults: u64,
    pub major_faults: u64,
}

/// The part that was traced of a call that a thread was already asleep in when tracing began. It
/// does not count as a call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct EarlierCall {
    pub thread: ThreadId,
    pub syscall: Syscall,
    /// Only those that are not behind a pointer.
    pub args: Args,
    /// When tracing began, and when the call returned or tracing ended.
    pub from_ns: u64,
    pub until_ns: u64,
    /// Unknown if it did not return.
    pub result: Option<i64>,
    pub blocked_ns: u64,
    pub sample: Option<Sample>,
    /// What it wrote behind its pointers, and the descriptors that it made. Its other arguments
    /// came with its `Event::InProgress`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extras: Option<Box<Extras>>,
}

impl EarlierCall {
    /// As though it had begun when tracing did.
    pub fn as_call(&self) -> Call {
        let duration_ns = self.until_ns.saturating_sub(self.from_ns);
        Call {
            thread: self.thread,
            syscall: self.syscall,
            start_ns: self.from_ns,
            duration_ns: self.result.map(|_| duration_ns),
            result: self.result,
            args: self.args,
            off_cpu: Some(OffCpu::Slept),
            blocked_ns: Some(self.blocked_ns),
            sample: self.sample,
            extras: self.extras.clone(),
            ..Call::default()
        }
    }
}

/// What one descriptor of a process refers to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DescriptorInfo {
    pub process: ProcessId,
    /// `AT_FDCWD` for the working directory.
    pub fd: i32,
    pub kind: FileKind,
    /// The path of a named file, or else a description.
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub socket: Option<Box<SocketInfo>>,
}

/// What was found out about a socket that was already open. Addresses are written as
/// [`Call::address`] gives them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SocketInfo {
    /// Only for a listener, a connection that one accepted, and a socket with no peer.
    pub local: Option<String>,
    pub peer: Option<String>,
    /// Whether it had `TCP_NODELAY`.
    pub no_delay: Option<bool>,
}

/// What sort of thing a descriptor refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    /// Opened by a path.
    Named,
    Pipe,
    /// A stream socket that the process made itself.
    Stream,
    /// A stream socket that it accepted, or may have.
    Connection,
    /// A socket that keeps messages apart.
    Datagram,
    /// Carries notifications, not data.
    Notifier,
    /// Inherited, or opened before tracing began.
    Unknown,
}

impl FileKind {
    /// From a name as `/proc/PID/fd` has it, or with a socket's protocol in place of `socket`, as
    /// `strace -yy` has.
    pub fn of_link(name: &str) -> Self {
        const PREFIXES: &[(&str, FileKind)] = &[
            ("/", FileKind::Named),
            ("pipe:", FileKind::Pipe),
            ("anon_inode:", FileKind::Notifier),
            ("TCP", FileKind::Connection),
            ("MPTCP", FileKind::Connection),
            ("UNIX-STREAM", FileKind::Connection),
            ("UDP", FileKind::Datagram),
            ("RAW", FileKind::Datagram),
            ("NETLINK", FileKind::Datagram),
            ("PACKET", FileKind::Datagram),
            ("PING", FileKind::Datagram),
            ("UNIX-DGRAM", FileKind::Datagram),
            ("UNIX-SEQPACKET", FileKind::Datagram),
        ];
        PREFIXES
            .iter()
            .find(|(prefix, _)| name.starts_with(prefix))
            .map_or(Self::Unknown, |&(_, kind)| kind)
    }

    #[inline]
    pub fn is_socket(self) -> bool {
        matches!(self, Self::Stream | Self::Connection | Self::Datagram)
    }
}

/// The sums over some calls of one system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallTotal {
    pub syscall: Syscall,
    pub count: u64,
    pub errors: Option<u64>,
    pub time_ns: Option<u64>,
}

/// How often one call came directly after another, in the same thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EdgeCount {
    /// `None` for a thread's first call, and for the first after a gap.
    pub from: Option<Syscall>,
    pub to: Syscall,
    pub count: u64,
}
