//! What happens to a thread between its calls: a new program, a signal, and its end.

use serde::{Deserialize, Serialize};

use crate::core::exit_status::ExitStatus;
use crate::core::linux::{SI_KERNEL, SI_QUEUE, SI_TKILL, SI_USER, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
use crate::core::run::{ProcessId, ThreadId};

/// The command line that a process got from an `execve`, or had when tracing began.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CommandLine {
    pub process: ProcessId,
    /// 0 for a process that was already running.
    pub time_ns: u64,
    pub words: Vec<String>,
    /// It was longer than this.
    pub is_cut: bool,
}

impl CommandLine {
    /// The most that is kept, with a NUL after each word. It is several lines of a report.
    pub const MAX_BYTES: usize = 1024;
}

/// A signal, as a thread takes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeliveredSignal {
    pub thread: ThreadId,
    pub time_ns: u64,
    pub number: i32,
    /// `si_code` and `si_errno`.
    pub code: i32,
    pub errno: i32,
    /// The union that follows those in the 64-bit `siginfo_t`.
    pub fields: [u64; 4],
    /// The thread stops here, because some thread of its process has taken the signal. strace
    /// writes `--- stopped by SIGSTOP ---`. There is no `siginfo_t`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_stop: bool,
}

impl DeliveredSignal {
    /// The process that sent it, if one did, as the receiver's PID namespace numbers it.
    pub fn sender_pid(&self) -> Option<u32> {
        let pid = self.fields[0] as u32;
        (matches!(self.code, SI_USER | SI_QUEUE | SI_TKILL) && pid != 0).then_some(pid)
    }

    /// The address that the processor faulted on, if it did.
    pub fn fault_address(&self) -> Option<u64> {
        let is_fault = matches!(self.number, SIGILL | SIGBUS | SIGFPE | SIGSEGV);
        (is_fault && SI_USER < self.code && self.code < SI_KERNEL).then_some(self.fields[0])
    }
}

/// How and when a thread ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadEnding {
    pub thread: ThreadId,
    pub time_ns: u64,
    /// That of a process's last thread is the process's.
    pub status: ExitStatus,
    /// For a main thread that ended because another thread called `execve`: that thread's id until
    /// then. strace writes `+++ superseded by execve in pid 7 +++` in place of the status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub superseded_by: Option<u32>,
}

/// One line of the process tree. A process comes after its parent and its elder siblings' families.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessNode {
    pub pid: Option<u32>,
    pub parent_pid: Option<u32>,
    /// 0 for a process whose parent is not in the tree.
    pub depth: u32,
    pub comm: String,
    /// Empty where the trace does not show it.
    pub command: Vec<String>,
    pub command_is_cut: bool,
    /// It started no program of its own, so its command is its parent's.
    pub forked: bool,
    /// Unknown for a process that was already running.
    pub started_ns: Option<u64>,
    pub ended_ns: Option<u64>,
    pub exited: bool,
    pub status: Option<ExitStatus>,
    /// Of the signal that killed it: the address at fault, or the other process that sent it.
    pub fault_address: Option<u64>,
    pub killer_pid: Option<u32>,
    pub calls: u64,
}
