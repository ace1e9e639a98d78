//! Tells whether a job that an earlier daemon left open still runs.

use std::fs;
use std::os::unix::fs::MetadataExt;

use cordon_store::history::SavedJob;
use cordon_tracer::core::cgroup::Cgroups;
use cordon_tracer::core::clock::boot_id;

/// The present boot, and its cgroups.
pub struct JobLiveness {
    pub boot_id: Option<String>,
    cgroups: Option<Cgroups>,
}

impl JobLiveness {
    pub fn new() -> Self {
        Self {
            boot_id: boot_id(),
            cgroups: Cgroups::find().ok(),
        }
    }

    pub fn cgroup_id(&self, cgroup: &str) -> Option<u64> {
        let folder = self.cgroups.as_ref()?.folder(cgroup).ok()?;
        Some(fs::metadata(folder).ok()?.ino())
    }

    /// The ids of processes and cgroups mean nothing across boots.
    pub fn is_of_this_boot(&self, job: &SavedJob) -> bool {
        job.boot_id == self.boot_id
    }

    /// A unit that has been restarted has processes at the same path, but in another cgroup.
    pub fn still_runs(&self, job: &SavedJob) -> bool {
        let cgroup = &job.record.row.id.cgroup;
        let is_populated = |cgroups: &Cgroups| !cgroups.is_empty(cgroup);
        self.cgroups.as_ref().is_some_and(is_populated) && job.cgroup_id == self.cgroup_id(cgroup)
    }
}

/// Nobody saw when it ended, so it ends when it was last known to run.
pub fn end_when_last_seen(job: &mut SavedJob) {
    let row = &mut job.record.row;
    row.ended = row.started.max(Some(job.seen));
}
