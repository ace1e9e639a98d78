//! The two forms of a [`Target`] that probes filter by.
//!
//! A [`BpfTarget`] is loaded into BPF programs, which decide in the kernel whether a task belongs
//! to the target, and follow forks exactly. A [`TargetFilter`] makes the same decision in user
//! space from `/proc`, for the sources that have no BPF program to ask, such as gates and NIC
//! counters.

use std::fs::File;
use std::iter::successors;

use cordon_model::Target;
use cordon_model::cgroup_path::is_within;

use crate::core::abi;
use crate::core::cgroup::{Cgroups, processes_under};
use crate::core::error::Result;
use crate::core::named_processes::FoundProcesses;
use crate::core::own_files::path_of;
use crate::core::process::parent_of;

/// Ends the search for an ancestor, which reused pids could lead in a circle.
const LONGEST_ANCESTRY: usize = 1024;
/// Reading more processes' tables from `/proc` at the start would keep the ring buffer waiting.
const MOST_READ_AHEAD: usize = 64;

/// A target, as BPF programs are given it.
pub struct BpfTarget {
    pub config: abi::target_config,
    /// The cgroup's folder, if the target is one.
    pub cgroup: Option<File>,
    /// None unless the target is running processes.
    pub processes: FoundProcesses,
}

impl BpfTarget {
    pub fn of(target: &Target) -> Result<Self> {
        let mut processes = FoundProcesses::default();
        let mut with_children = 0;
        let mut cgroup = None;
        let kind = match target {
            Target::Command(_) => abi::TARGET_COMMAND,
            Target::Processes(named) => {
                processes = FoundProcesses::find(named)?;
                with_children = named.with_children.into();
                abi::TARGET_PROCESS
            }
            Target::Cgroup(path) => {
                cgroup = Some(Cgroups::find()?.open(path)?);
                abi::TARGET_CGROUP
            }
            Target::All => abi::TARGET_ALL,
        };
        Ok(Self {
            config: abi::target_config {
                kind,
                with_children,
            },
            cgroup,
            processes,
        })
    }

    /// Whether the target is a family of processes, which ends when the last of them does.
    pub fn is_inherited(&self) -> bool {
        matches!(self.config.kind, abi::TARGET_COMMAND | abi::TARGET_PROCESS)
    }

    /// The processes in the target's cgroup and below it. None for any other kind of target.
    pub fn cgroup_processes(&self) -> Vec<u32> {
        match &self.cgroup {
            Some(folder) => processes_under(&path_of(folder)),
            None => Vec::new(),
        }
    }

    /// The running processes that are worth reading in `/proc` as tracing begins, since they may
    /// exit before their first calls are delivered.
    pub fn first_pids(&self) -> Vec<u32> {
        let mut pids = self.processes.all();
        pids.truncate(MOST_READ_AHEAD);
        pids
    }
}

/// A target, as a test on processes that user space makes.
#[derive(Clone, Debug)]
pub enum TargetFilter {
    All,
    Cgroup(String),
    /// Some processes and their descendants. One whose parent has died no longer counts, since `/proc`
    /// has lost its ancestry.
    Family(Vec<u32>),
}

impl TargetFilter {
    pub fn of(target: &Target) -> Result<Self> {
        Ok(match target {
            Target::All => Self::All,
            Target::Cgroup(path) => Self::Cgroup(Cgroups::find()?.canonical(path)?),
            Target::Processes(named) => Self::Family(FoundProcesses::find(named)?.named),
            Target::Command(_) => Self::Family(vec![std::process::id()]),
        })
    }

    /// Whether the process is in the target, or could move into it.
    pub fn may_hold(&self, pid: u32) -> bool {
        let Self::Family(roots) = self else {
            return true;
        };
        successors(Some(pid), |&pid| parent_of(pid))
            .take(LONGEST_ANCESTRY)
            .any(|ancestor| roots.contains(&ancestor))
    }

    /// Whether a process that it [may hold](Self::may_hold) is in the target while it is in this
    /// cgroup.
    pub fn covers(&self, cgroup: Option<&str>) -> bool {
        match self {
            Self::Cgroup(top) => cgroup.is_some_and(|cgroup| is_within(cgroup, top)),
            _ => true,
        }
    }
}
