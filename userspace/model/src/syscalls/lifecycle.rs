//! What happens to a thread between its calls: a new program, a signal, and its end.

use serde::{Deserialize, Serialize};

use crate::core::run::{ProcessId, ThreadId};

/// The command line that a process got from an `execve`, or had when tracing began.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CommandLine {
    pub process: ProcessId,
    pub time_ns: u64,
    pub words: Vec<String>,
    /// It was longer than this.
    pub is_cut: bool,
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
}

/// How and when a thread ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadEnding {
    pub thread: ThreadId,
    pub time_ns: u64,
    pub status: ExitStatus,
}

/// What `wait` would say of a thread or a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExitStatus {
    Exited { code: u8 },
    Killed { signal: i32, dumped_core: bool },
}

/// One line of the process tree. A process comes after its parent and its elder siblings' families.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessNode {
    pub pid: Option<u32>,
    pub parent_pid: Option<u32>,
    /// 0 for a process whose parent was not traced.
    pub depth: u32,
    pub comm: String,
    /// Empty where the trace does not show it.
    pub command: Vec<String>,
    pub started_ns: Option<u64>,
    pub ended_ns: Option<u64>,
    pub status: Option<ExitStatus>,
    pub calls: u64,
}
