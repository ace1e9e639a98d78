//! The syscall job's keys of a snapshot.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::candidate::Candidate;
use super::lifecycle::ProcessNode;
use super::stack_row::StackRow;
use super::wall::{Bottleneck, ThreadTimeRow, WaitRow, Wall};
use crate::core::exit_status::ExitStatus;
use crate::core::zero_is_unknown;

/// What the target's system calls were, and what to change about them. Each list has the heaviest
/// first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    #[serde(rename = "syscalls")]
    pub calls: Vec<SyscallRow>,
    pub edges: Vec<EdgeRow>,
    pub paths: Vec<PathRow>,
    pub processes: Vec<ProcessRow>,
    pub candidates: Vec<Candidate>,
    pub slowest: Vec<SlowCall>,
    pub files: Vec<FileRow>,
    pub requests: Requests,
    pub timeline: Timeline,
    pub wall: Wall,
    /// For how much of the traced run something was working, or was held up by a wait. Time that
    /// threads share counts once, so a server that sat idle has little.
    pub busy_ns: Option<u64>,
    /// Those that held the work up come before the idle ones.
    pub waits: Vec<WaitRow>,
    pub threads: Vec<ThreadTimeRow>,
    pub bottleneck: Option<Bottleneck>,
    pub omitted: Omitted,
    pub process_tree: Vec<ProcessNode>,
    pub stacks: Vec<StackRow>,
}

/// How many rows each list left out to stay within its bound. They are the lightest, and the totals
/// still include them. A file or a wait that was dropped and came again counts each time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Omitted {
    pub files: u64,
    pub waits: u64,
    pub threads: u64,
    pub processes: u64,
    pub stacks: u64,
    pub process_tree: u64,
}

impl Summary {
    pub fn total_calls(&self) -> u64 {
        self.calls
            .iter()
            .fold(0, |total, row| total.saturating_add(row.count))
    }
}

/// The totals of one system call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SyscallRow {
    pub name: String,
    pub count: u64,
    pub errors: Option<u64>,
    /// From entry to return, so it includes time asleep.
    pub time_ns: Option<u64>,
    pub p50_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    pub max_ns: Option<u64>,
    pub errnos: BTreeMap<String, u64>,
}

/// How often one call came directly after another, in the same thread.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EdgeRow {
    pub from: String,
    pub to: String,
    pub count: u64,
}

/// A chain of heavy edges.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PathRow {
    pub sequence: Vec<String>,
    /// The count of its lightest edge: the most times that it can have run whole.
    pub count: u64,
    /// Its last call leads back to its first.
    pub loops: bool,
}

/// The totals of one process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessRow {
    pub pid: Option<u32>,
    pub comm: String,
    pub calls: u64,
    pub errors: u64,
    #[serde(with = "zero_is_unknown")]
    pub time_ns: u64,
    pub calls_per_second: Option<f64>,
    pub exited: bool,
    /// How it ended, where the trace shows that.
    pub status: Option<ExitStatus>,
    pub heaviest_sequence: Option<PathRow>,
    pub wall: Wall,
}

/// One of the slowest single calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SlowCall {
    pub name: String,
    pub duration_ns: u64,
    pub start_ns: u64,
    pub pid: Option<u32>,
    pub comm: String,
    pub file: Option<String>,
    pub result: Option<i64>,
}

/// One path; or a process's sockets or pipes that have one origin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileRow {
    pub name: String,
    pub calls: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub time_ns: Option<u64>,
}

/// What a server does for each request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Requests {
    pub count: u64,
    pub paths: Vec<RequestPath>,
}

/// The calls that some of the requests made, in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RequestPath {
    /// A call that comes several times in a row stands once.
    pub sequence: Vec<String>,
    /// How many times in a row each of those comes, on average.
    #[serde(default)]
    pub repeats: Vec<u64>,
    pub count: u64,
    /// Of all requests, from 0 to 1.
    pub share: f64,
}

/// Calls over time, in buckets of equal width.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timeline {
    pub bucket_ns: Option<u64>,
    /// The most frequent calls, and then `other`.
    pub series: Vec<Series>,
    /// The calls that `other` is the sum of.
    #[serde(default)]
    pub other_series: Vec<Series>,
}

/// One call's count in each bucket of a timeline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub name: String,
    pub counts: Vec<u64>,
}
