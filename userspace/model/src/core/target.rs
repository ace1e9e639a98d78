//! Whom to trace.

use std::ffi::OsString;
use std::fmt;

/// The processes that a run observes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A command that cordon starts, with all its descendants.
    Command(Vec<OsString>),
    /// Running processes: their threads and later children.
    Processes(NamedProcesses),
    /// A cgroup's subtree, by its path below the cgroup2 mount.
    Cgroup(String),
    All,
}

/// The running processes that a user asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedProcesses {
    /// As the user gave them: some may be threads' ids, be repeated or name nothing.
    pub pids: Vec<u32>,
    /// The descendants that they have already belong to the target too.
    pub with_children: bool,
}

impl fmt::Display for NamedProcesses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pids = Vec::from_iter(self.pids.iter().map(u32::to_string)).join(", ");
        match (self.pids.len(), self.with_children) {
            (1, false) => write!(f, "process {pids}"),
            (1, true) => write!(f, "process {pids} and its children"),
            (_, false) => write!(f, "processes {pids}"),
            (_, true) => write!(f, "processes {pids} and their children"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Command(words) => f.write_str(&words.join(" ".as_ref()).to_string_lossy()),
            Self::Processes(processes) => processes.fmt(f),
            Self::Cgroup(path) => write!(f, "cgroup {path}"),
            Self::All => f.write_str("all processes"),
        }
    }
}
