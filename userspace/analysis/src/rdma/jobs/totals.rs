//! The totals of one run of one job.

use std::collections::BTreeSet;

use cordon_model::ProcessId;
use cordon_model::rdma::{
    Directions, JobId, JobRecord, JobRow, PostedTotals, Sender, sum_of_known, workload_of,
};
use jiff::Timestamp;

use super::completions::CompletionTotals;
use crate::rdma::totals::{TrafficTotals, is_better_owner};

/// A job on a large cluster can talk to thousands, and its row must stay small.
const MOST_PEERS: usize = 64;
/// A job counts as throttled for this long after a wait.
const THROTTLED_FOR_NS: u64 = 1_500_000_000;

pub struct JobTotals {
    /// Who it is, and what earlier daemons counted.
    base: JobRow,
    /// What was posted while no daemon ran.
    pub recovered: PostedTotals,
    pub traffic: TrafficTotals,
    pub completions: CompletionTotals,
    throttled_ns: u64,
    /// When it last waited, unless that is long past.
    waited_ns: Option<u64>,
    peers: BTreeSet<String>,
    /// On the ledger's clock.
    pub opened_ns: u64,
    pub ended_ns: Option<u64>,
    /// The processes that ran while no daemon did, and have not said all that they sent then.
    pub gaps: BTreeSet<ProcessId>,
    /// Its record differs from the one that was last taken.
    pub has_changed: bool,
}

impl JobTotals {
    pub fn new(id: JobId, started: Option<Timestamp>, now_ns: u64) -> Self {
        let row = JobRow {
            workload: workload_of(&id.cgroup),
            id,
            started,
            messages: Some(0),
            directions: Directions {
                fetched_bytes: Some(0),
                ..Directions::default()
            },
            ..JobRow::default()
        };
        let record = JobRecord {
            row,
            ..JobRecord::default()
        };
        Self::resumed(&record, now_ns)
    }

    pub fn resumed(record: &JobRecord, now_ns: u64) -> Self {
        let row = &record.row;
        let senders = || record.senders.iter();
        let unseen = senders().filter(|sender| sender.is_gap || !sender.exited);
        Self {
            base: JobRow {
                // A gap that is some process's may yet be closed.
                has_gap: row.has_gap && !senders().any(|sender| sender.is_gap),
                ..row.clone()
            },
            recovered: PostedTotals::default(),
            traffic: TrafficTotals::default(),
            completions: CompletionTotals::resumed(record),
            throttled_ns: row.throttled_ns.unwrap_or(0),
            waited_ns: None,
            peers: row.peers.iter().cloned().collect(),
            opened_ns: now_ns,
            ended_ns: row.ended.map(|_| now_ns),
            gaps: unseen.map(|sender| sender.process).collect(),
            has_changed: true,
        }
    }

    pub fn id(&self) -> &JobId {
        &self.base.id
    }

    pub fn end(&mut self, time: Option<Timestamp>, now_ns: u64) {
        self.base.ended = time.max(self.base.started);
        self.ended_ns = Some(now_ns);
    }

    pub fn reopen(&mut self) {
        self.base.ended = None;
        self.ended_ns = None;
    }

    pub fn note_sender(&mut self, sender: &Sender, device: Option<&str>) {
        // A daemon that has just started knows users only by number.
        let would_lose_name = self.base.user.is_some()
            && self.base.uid == sender.uid
            && sender.user == sender.uid.map(|uid| uid.to_string());
        self.note_user(sender.uid);
        if is_better_owner(sender, self.base.user.as_deref()) && !would_lose_name {
            self.base.user.clone_from(&sender.user);
            self.base.uid = sender.uid;
        }
        if let Some(device) = device {
            self.note_program(&sender.comm, device);
        }
    }

    pub fn note_user(&mut self, uid: Option<u32>) {
        if let Some(uid) = uid {
            self.base.has_several_users |= *self.base.uid.get_or_insert(uid) != uid;
        }
    }

    pub fn note_program(&mut self, comm: &str, device: &str) {
        if !comm.is_empty() && self.base.comm != comm {
            self.base.comm = comm.into();
        }
        let devices = &mut self.base.devices;
        if let Err(index) = devices.binary_search_by(|known| known.as_str().cmp(device)) {
            devices.insert(index, device.into());
        }
    }

    pub fn add_throttled(&mut self, time_ns: u64, now_ns: u64) {
        self.throttled_ns = self.throttled_ns.saturating_add(time_ns);
        self.waited_ns = Some(now_ns);
        self.has_changed = true;
    }

    pub fn count_process(&mut self) {
        self.base.processes += 1;
    }

    pub fn add_peer(&mut self, address: &str) {
        if self.peers.len() < MOST_PEERS {
            self.peers.insert(address.into());
        } else if !self.peers.contains(address) {
            self.base.has_more_peers = true;
        }
    }

    pub fn tick(&mut self, now_ns: u64) {
        let peak = self.traffic.bytes.peak();
        // From zero, so that a job that is over within one round has a peak too.
        self.traffic.bytes.tick_from_zero(self.opened_ns, now_ns);
        self.traffic.tick(now_ns);
        self.completions.tick(now_ns);
        self.waited_ns
            .take_if(|waited_ns| now_ns.saturating_sub(*waited_ns) > THROTTLED_FOR_NS);
        self.has_changed |= self.traffic.bytes.peak() != peak;
    }

    /// `None` if all that was `posted` was posted while no daemon ran.
    fn seen_peak(&self, posted: u64) -> Option<f64> {
        let seen = &self.traffic.bytes;
        let was_seen = seen.total() > 0 || (posted == 0 && self.base.bytes == 0);
        was_seen.then(|| seen.peak_so_far())
    }

    pub fn row(&self, whole_run_ns: Option<u64>, is_governed: bool) -> JobRow {
        let (base, traffic) = (&self.base, &self.traffic);
        let directions = traffic.directions(whole_run_ns);
        let mut posted = self.recovered;
        posted.add(PostedTotals {
            bytes: traffic.bytes.total(),
            fetched_bytes: directions.fetched_bytes.unwrap_or(0),
            messages: traffic.messages().unwrap_or(0),
        });
        // A source that sees only bytes leaves the other two unknown for good.
        let with_earlier = |earlier: Option<u64>, more: u64| {
            Some(traffic.messages().and(earlier)?.saturating_add(more))
        };
        let peaks = [base.peak_bytes_per_second, self.seen_peak(posted.bytes)];

        let mut row = JobRow {
            bytes: base.bytes.saturating_add(posted.bytes),
            directions: Directions {
                fetched_bytes: with_earlier(base.directions.fetched_bytes, posted.fetched_bytes),
                served_bytes: sum_of_known(base.directions.served_bytes, directions.served_bytes),
                served_bytes_per_second: directions.served_bytes_per_second,
                received_bytes: sum_of_known(
                    base.directions.received_bytes,
                    directions.received_bytes,
                ),
            },
            messages: with_earlier(base.messages, posted.messages),
            bytes_per_second: traffic.bytes.rate(whole_run_ns),
            messages_per_second: traffic.message_rate(whole_run_ns),
            peak_bytes_per_second: peaks.into_iter().flatten().reduce(f64::max),
            throttled_ns: is_governed.then_some(self.throttled_ns),
            is_throttled: self.waited_ns.is_some()
                && self.ended_ns.is_none()
                && whole_run_ns.is_none(),
            peers: self.peers.iter().cloned().collect(),
            has_gap: base.has_gap || !self.gaps.is_empty(),
            ..base.clone()
        };
        self.completions.fill(&mut row, whole_run_ns.is_none());
        row
    }
}
