//! What drilling down narrows a list of traffic to.

use cordon_model::cgroup_path::is_within;
use cordon_model::rdma::{JobId, QueuePairRow};

use super::job_cells;
use super::tables::KERNEL;
use crate::core::table::with_pid;

/// Which rows of traffic a list shows.
pub enum Narrowing {
    All,
    Device(String),
    /// A `cgroup` of `None` is the kernel's own consumers.
    Cgroup {
        device: String,
        cgroup: Option<String>,
    },
    /// A cgroup and those below it.
    Subtree(String),
    Job(JobId),
    Process {
        device: String,
        pid: Option<u32>,
        comm: String,
    },
}

impl Narrowing {
    pub fn has(&self, row_device: &str, row_cgroup: Option<&str>) -> bool {
        match self {
            Self::All => true,
            Self::Device(device) | Self::Process { device, .. } => device == row_device,
            Self::Cgroup { device, cgroup } => {
                device == row_device && cgroup.as_deref() == row_cgroup
            }
            Self::Subtree(top) => row_cgroup.is_some_and(|cgroup| is_within(cgroup, top)),
            Self::Job(job) => row_cgroup.is_some_and(|cgroup| job.holds(cgroup)),
        }
    }

    pub fn has_queue_pair(&self, row: &QueuePairRow) -> bool {
        let has_its_process = match self {
            // The kernel's consumers have no pid, only a name.
            Self::Process {
                pid: None, comm, ..
            } => row.pid.is_none() && row.comm == *comm,
            Self::Process { pid, .. } => row.pid == *pid,
            _ => true,
        };
        has_its_process && self.has(&row.device, row.cgroup.as_deref())
    }

    pub fn labels(&self) -> Vec<String> {
        match self {
            Self::All => Vec::new(),
            Self::Device(name) | Self::Subtree(name) => vec![name.clone()],
            Self::Job(job) => vec![job_cells::label(job)],
            Self::Cgroup { device, cgroup } => {
                vec![device.clone(), cgroup.as_deref().unwrap_or(KERNEL).into()]
            }
            Self::Process { device, pid, comm } => vec![device.clone(), with_pid(comm, *pid)],
        }
    }
}
