//! A job: the processes that an operator thinks of as one, with their traffic summed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::latency::{Latency, LatencyHistogram};
use super::workload::{is_slurm_scope, workload_of};
use super::{Directions, Workload};
use crate::core::cgroup_path::{is_within, lineage};
use crate::core::run::ProcessId;

/// What manages a job. Where a cgroup's path names several, the first of these wins.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum JobKind {
    Slurm,
    Pod,
    Container,
    Unit,
    #[default]
    Cgroup,
}

impl JobKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Slurm => "slurm",
            Self::Pod => "pod",
            Self::Container => "container",
            Self::Unit => "unit",
            Self::Cgroup => "cgroup",
        }
    }

    /// Whether its cgroup's path is made for one job, and never matches another.
    pub fn has_unique_path(self) -> bool {
        self <= Self::Container
    }
}

/// Names a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct JobId {
    pub kind: JobKind,
    /// The job's number, the pod's UID, the container's id, the unit's name or the cgroup's path.
    pub name: String,
    /// The cgroup that holds all of the job's tasks.
    pub cgroup: String,
}

impl JobId {
    /// The job that a process in this cgroup belongs to.
    pub fn of(cgroup: &str) -> Self {
        let Some((kind, name)) = manager_of(cgroup) else {
            return Self {
                kind: JobKind::Cgroup,
                name: cgroup.into(),
                cgroup: cgroup.into(),
            };
        };
        let names_it =
            |above: &&str| manager_of(above).is_some_and(|found| found == (kind, name.clone()));
        let top = lineage(cgroup).find(names_it).unwrap_or(cgroup);
        Self {
            kind,
            cgroup: top.into(),
            name,
        }
    }

    /// Whether a cgroup is part of this job. One that is below it may be another job.
    pub fn holds(&self, cgroup: &str) -> bool {
        is_within(cgroup, &self.cgroup) && Self::of(cgroup).cgroup == self.cgroup
    }

    /// Whether a user who types `name` means this job. A long id may be cut short or given whole.
    /// `job_101` means only Slurm's job, whatever units users have named after it.
    pub fn answers_to(&self, name: &str) -> bool {
        const SHORTEST_ID: usize = 6;
        let (own, name) = (self.name.to_lowercase(), name.trim().to_lowercase());
        let in_slurm = name.strip_prefix("job_");
        match self.kind {
            JobKind::Slurm => own == in_slurm.unwrap_or(&name),
            JobKind::Pod | JobKind::Container => {
                name.len() >= SHORTEST_ID && (own.starts_with(&name) || name.starts_with(&own))
            }
            JobKind::Unit => {
                own == name || (in_slurm.is_none() && own.strip_suffix(".service") == Some(&name))
            }
            JobKind::Cgroup => false,
        }
    }

    /// How tables and messages call it, such as `job 101` or `db.service`. It is untrusted text.
    pub fn label(&self) -> String {
        match self.kind {
            JobKind::Slurm => format!("job {}", self.name),
            JobKind::Pod | JobKind::Container => format!("{} {}", self.kind.name(), self.name),
            JobKind::Unit | JobKind::Cgroup => self.name.clone(),
        }
    }
}

fn manager_of(cgroup: &str) -> Option<(JobKind, String)> {
    let workload = workload_of(cgroup);
    let names = [
        (JobKind::Slurm, workload.job),
        (JobKind::Pod, workload.pod),
        (JobKind::Container, workload.container),
        // Slurm's own scope holds every job of the node.
        (
            JobKind::Unit,
            workload.unit.filter(|unit| !is_slurm_scope(unit)),
        ),
    ];
    names
        .into_iter()
        .find_map(|(kind, name)| Some((kind, name?)))
}

/// One run of a job, over all its tasks and devices. A unit or a cgroup that is used again has a
/// row for each run, so it takes `cgroup` and `started` together to tell rows apart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobRow {
    #[serde(flatten)]
    pub id: JobId,
    pub workload: Workload,
    pub user: Option<String>,
    pub uid: Option<u32>,
    /// Processes of more than one user have used RDMA in it.
    pub has_several_users: bool,
    /// The name of the process that sent last.
    pub comm: String,
    /// When it was first seen to use RDMA. `None` in a recording that has no time of day.
    pub started: Option<Timestamp>,
    /// When its cgroup was seen to be empty.
    pub ended: Option<Timestamp>,
    pub devices: Vec<String>,
    /// How many processes have been counted.
    pub processes: u64,
    /// What it posted.
    pub bytes: u64,
    #[serde(flatten)]
    pub directions: Directions,
    pub messages: Option<u64>,
    pub bytes_per_second: Option<f64>,
    pub messages_per_second: Option<f64>,
    /// Over about a second.
    pub peak_bytes_per_second: Option<f64>,
    /// Summed over its threads. Only the daemon knows.
    pub throttled_ns: Option<u64>,
    /// It has waited in the last second or two.
    pub is_throttled: bool,
    /// From post to completion, over the whole job.
    pub latency: Option<Latency>,
    /// The same over the last few seconds. Only a live view has it.
    pub recent_latency: Option<Latency>,
    /// `None` unless a gate watches its completions.
    pub failed_completions: Option<u64>,
    /// The same, by the name of their status.
    pub failures: BTreeMap<String, u64>,
    /// The addresses that its queue pairs have been connected to.
    pub peers: Vec<String>,
    /// It has had more peers than are listed.
    pub has_more_peers: bool,
    /// No daemon ran for part of its life, and what it sent then may be missing.
    pub has_gap: bool,
}

/// All that a later daemon needs in order to go on counting a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobRecord {
    pub row: JobRow,
    pub latencies: LatencyHistogram,
    /// Its processes that still run, or exited within the last minute.
    pub senders: Vec<CountedSender>,
}

/// How much of what one process posted on one device is in the jobs' totals.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CountedSender {
    pub process: ProcessId,
    pub device: String,
    pub posted: PostedTotals,
    pub exited: bool,
    /// That of the first [`Lifetime`](super::Lifetime) that the process gave.
    pub origin: Option<u64>,
    /// The entry says only that the process is a reason for [`JobRow::has_gap`]. It has no device,
    /// and stays after the process has exited.
    pub is_gap: bool,
}

/// A sum of posts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PostedTotals {
    pub bytes: u64,
    /// The part of `bytes` that were reads.
    pub fetched_bytes: u64,
    pub messages: u64,
}

impl PostedTotals {
    pub fn add(&mut self, more: Self) {
        self.bytes = self.bytes.saturating_add(more.bytes);
        self.fetched_bytes = self.fetched_bytes.saturating_add(more.fetched_bytes);
        self.messages = self.messages.saturating_add(more.messages);
    }

    /// What this has that `other` lacks.
    pub fn beyond(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_sub(other.bytes),
            fetched_bytes: self.fetched_bytes.saturating_sub(other.fetched_bytes),
            messages: self.messages.saturating_sub(other.messages),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_belongs_to_the_cgroup_that_its_manager_made_for_the_job() {
        let container = format!("docker-{}.scope", "c0ffee12".repeat(8));
        let pod = "/kubepods/burstable/pod0b6f7c1e-2d3a-4b5c-8d9e-0f1a2b3c4d5e";
        let slurm = "/system.slice/slurmstepd.scope";
        let manager = "/user.slice/user-1.slice/user@1.service";
        for (top, below, label) in [
            (format!("{slurm}/job_41"), "/step_0/user/task_1", "job 41"),
            (
                format!("{slurm}/job_41"),
                &format!("/{container}"),
                "job 41",
            ),
            (pod.into(), &format!("/{container}"), "pod 0b6f7c1e"),
            (format!("/a.slice/{container}"), "/init", "container c0ffee"),
            ("/system.slice/db.service".into(), "/worker", "db.service"),
            (format!("{manager}/app.slice/x.scope"), "/y", "x.scope"),
            (format!("{slurm}/system"), "", "/system.slice/"),
            ("/tenants/a/b".into(), "", "/tenants/a/b"),
            ("/".into(), "", "/"),
        ] {
            let job = JobId::of(&format!("{top}{below}"));
            assert_eq!(job.cgroup, top);
            assert!(job.label().starts_with(label), "{}", job.label());
            assert_eq!(JobId::of(&top), job);
        }
    }
}
