//! The history's side on the collector's thread. It never touches the disk.

use std::mem;

use cordon_model::rdma::{self, JobRecord, JobRow, JobRunKey};
use cordon_model::{Event, NS_PER_SECOND, ProbeState, ProbeStatus};
use cordon_store::history::SavedJob;
use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::JobHistory;
use super::liveness::{JobLiveness, end_when_last_seen};
use crate::{Horizon, JobLedger};

/// The name of the history's status among the probes'.
const HISTORY_STATUS: &str = "history";
const SAVE_INTERVAL_NS: u64 = NS_PER_SECOND;
/// A running job is saved this often though nothing has changed, which bounds how much too early
/// its record ends if the host crashes.
const HEARTBEAT_NS: u64 = 600 * NS_PER_SECOND;

/// Sums events by job, and hands over the records that have changed.
pub struct HistoryFeed {
    history: JobHistory,
    ledger: JobLedger,
    liveness: JobLiveness,
    has_read_file: bool,
    /// What earlier daemons left, until it has entered the stream.
    resumed: Vec<JobRecord>,
    /// As they were last handed over.
    running: FxHashMap<JobRunKey, SavedJob>,
    saved_ns: u64,
    heartbeat_ns: u64,
    has_job_ended: bool,
    reported: Option<ProbeStatus>,
}

impl HistoryFeed {
    pub(super) fn new(history: JobHistory, jobs: Option<Vec<SavedJob>>) -> Self {
        let has_read_file = jobs.is_some();
        let liveness = JobLiveness::new();
        let mut running = FxHashMap::default();
        let mut resumed = Vec::new();
        for mut job in jobs.into_iter().flatten() {
            if job.record.row.ended.is_none() {
                if liveness.still_runs(&job) {
                    running.insert(JobRunKey::of(&job.record.row), job.clone());
                } else {
                    end_when_last_seen(&mut job);
                    // The ledger keeps only the last run of each cgroup.
                    history.backlog.add(vec![job.clone()]);
                }
            }
            resumed.push(job.record);
        }
        Self {
            history,
            ledger: JobLedger::default(),
            liveness,
            has_read_file,
            resumed,
            running,
            saved_ns: 0,
            heartbeat_ns: 0,
            has_job_ended: false,
            reported: None,
        }
    }

    /// If not, no job is resumed, whatever the file holds.
    pub fn has_read_file(&self) -> bool {
        self.has_read_file
    }

    /// The cgroups of the jobs that an earlier daemon left, and whose end is still to come.
    pub fn running_cgroups(&self) -> Vec<String> {
        self.running.keys().map(|key| key.cgroup.clone()).collect()
    }

    /// These must follow the run's start, before any traffic.
    pub(crate) fn take_resumed(&mut self) -> Vec<Event> {
        let event = |record| Event::Rdma(rdma::Event::JobResumed(Box::new(record)));
        mem::take(&mut self.resumed)
            .into_iter()
            .map(event)
            .collect()
    }

    /// Must be shown the same events as the analysis, so that the two agree on each job's start.
    pub(crate) fn observe(&mut self, event: &Event) {
        self.ledger.observe(event, Horizon::Live);
        match event {
            Event::Rdma(rdma::Event::JobEnded(_)) => self.has_job_ended = true,
            Event::Tick { time_ns } => self.end_round(*time_ns),
            _ => {}
        }
    }

    fn end_round(&mut self, now_ns: u64) {
        // First, since a tick that comes after a long stall makes the ledger forget jobs.
        if now_ns.saturating_sub(self.saved_ns) >= 2 * SAVE_INTERVAL_NS {
            self.hand_over_changed();
        }
        self.ledger.tick(now_ns, Horizon::Live);
        let is_due = now_ns.saturating_sub(self.saved_ns) >= SAVE_INTERVAL_NS;
        if mem::take(&mut self.has_job_ended) || is_due {
            self.saved_ns = now_ns;
            self.hand_over_changed();
        }
        if now_ns.saturating_sub(self.heartbeat_ns) >= HEARTBEAT_NS {
            self.heartbeat_ns = now_ns;
            self.hand_over_running();
        }
    }

    fn hand_over_changed(&mut self) {
        let mut changed = Vec::new();
        for mut record in self.ledger.take_changed() {
            forget_passing_figures(&mut record.row);
            let key = JobRunKey::of(&record.row);
            let known = self.running.get(&key);
            if known.is_some_and(|known| known.record == record) {
                continue;
            }
            // A unit that restarts within one round goes on as the same run, in a new cgroup.
            let cgroup_id = self.liveness.cgroup_id(&key.cgroup);
            let cgroup_id = cgroup_id.or(known.and_then(|known| known.cgroup_id));
            let job = SavedJob {
                record,
                seen: Timestamp::now(),
                boot_id: self.liveness.boot_id.clone(),
                cgroup_id,
            };
            match job.record.row.ended {
                None => self.running.insert(key, job.clone()),
                Some(_) => self.running.remove(&key),
            };
            changed.push(job);
        }
        self.history.backlog.add(changed);
    }

    fn hand_over_running(&mut self) {
        let seen = Timestamp::now();
        let seen_now = |job: &SavedJob| SavedJob {
            seen,
            ..job.clone()
        };
        let jobs = self.running.values().map(seen_now).collect();
        self.history.backlog.add(jobs);
    }

    /// How saving goes, if that is news.
    pub(crate) fn take_status(&mut self) -> Option<ProbeStatus> {
        let (state, mut detail) = match self.history.trouble() {
            Some(trouble) => (ProbeState::Failed, trouble),
            None => {
                let path = self.history.path.display();
                (ProbeState::Active, format!("saving jobs in {path}"))
            }
        };
        if let dropped @ 1.. = self.history.backlog.dropped() {
            detail += &format!("; {dropped} jobs were lost, since too many were waiting");
        }
        let status = Some(ProbeStatus::new(HISTORY_STATUS, state, detail));
        if status == self.reported {
            return None;
        }
        self.reported.clone_from(&status);
        status
    }
}

/// However the collector ends, the last figures are saved.
impl Drop for HistoryFeed {
    fn drop(&mut self) {
        self.hand_over_changed();
        self.hand_over_running();
    }
}

/// These are not saved, so a change in them is no reason to write.
fn forget_passing_figures(row: &mut JobRow) {
    row.bytes_per_second = None;
    row.messages_per_second = None;
    row.directions.served_bytes_per_second = None;
    row.recent_latency = None;
    row.is_throttled = false;
}
