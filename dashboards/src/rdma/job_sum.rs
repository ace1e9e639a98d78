//! One line for several runs, such as those of a Slurm job whose steps lay far apart.

use std::collections::BTreeSet;

use cordon_model::rdma::JobRow;
use jiff::Timestamp;

use super::job_cells;
use super::job_list::elapsed_seconds;
use crate::core::units::{bit_rate, clock_time, nonzero, size, time};

const LISTED_PEERS: usize = 4;
/// Further peers are not counted, which bounds the memory.
const MOST_PEERS: usize = 1000;

#[derive(Default)]
pub struct JobSum {
    runs: u64,
    /// These two are `None` unless all the runs agree.
    label: Option<String>,
    user: Option<String>,
    seconds: u64,
    bytes: u64,
    peak_bytes_per_second: Option<f64>,
    throttled_ns: u64,
    /// Percentiles cannot be added, so this is the worst run's.
    p99_ns: Option<u64>,
    failed_completions: u64,
    peers: BTreeSet<String>,
    has_more_peers: bool,
    has_gap: bool,
    /// A file has a run whose end it does not know.
    has_open_run: bool,
}

impl JobSum {
    pub fn add(&mut self, job: &JobRow, now: Option<Timestamp>) {
        let (label, user) = (Some(job.id.label()), job_cells::user(job));
        self.label = label.filter(|label| self.runs == 0 || self.label.as_ref() == Some(label));
        self.user = user.filter(|user| self.runs == 0 || self.user.as_ref() == Some(user));
        self.runs += 1;

        for (sum, more) in [
            (&mut self.seconds, elapsed_seconds(job, now)),
            (&mut self.bytes, Some(job.bytes)),
            (&mut self.throttled_ns, job.throttled_ns),
            (&mut self.failed_completions, job.failed_completions),
        ] {
            *sum = sum.saturating_add(more.unwrap_or(0));
        }
        let peaks = [self.peak_bytes_per_second, job.peak_bytes_per_second];
        self.peak_bytes_per_second = peaks.into_iter().flatten().reduce(f64::max);
        self.p99_ns = self.p99_ns.max(job.latency.map(|latency| latency.p99_ns));

        for peer in &job.peers {
            if self.peers.len() < MOST_PEERS {
                self.peers.insert(peer.clone());
            } else {
                self.has_more_peers |= !self.peers.contains(peer);
            }
        }
        self.has_more_peers |= job.has_more_peers;
        self.has_gap |= job.has_gap;
        self.has_open_run |= job.ended.or(now).is_none();
    }

    /// `None` if there were no runs. It is untrusted text.
    pub fn line(self) -> Option<String> {
        let mut subject = match (self.label, self.runs) {
            (_, 0) => return None,
            (Some(label), _) => label,
            (None, runs) => format!("{runs} jobs"),
        };
        if let Some(user) = &self.user {
            subject += &format!(" of {user}");
        }

        let at_least = if self.has_gap || self.has_open_run {
            "at least "
        } else {
            ""
        };
        let bytes = self.bytes;
        let mut parts = vec![format!("sent {at_least}{} ({bytes} bytes)", size(bytes))];
        if !self.has_open_run {
            parts[0] += &format!(" in {}", clock_time(self.seconds));
        }
        if self.runs > 1 {
            parts[0] += &format!(" over {} runs", self.runs);
        }
        if let Some(peak) = self.peak_bytes_per_second {
            parts.push(format!("peak {}", bit_rate(peak)));
        }
        parts.push(match nonzero(self.throttled_ns) {
            Some(throttled_ns) => format!("throttled {}", time(throttled_ns)),
            None => "never throttled".into(),
        });
        if let Some(p99_ns) = self.p99_ns {
            let worst = if self.runs > 1 { "worst " } else { "" };
            parts.push(format!("{worst}p99 {}", time(p99_ns)));
        }
        if self.failed_completions > 0 {
            parts.push(format!("failed completions {}", self.failed_completions));
        }
        if !self.peers.is_empty() {
            let all = JobRow {
                peers: self.peers.into_iter().collect(),
                has_more_peers: self.has_more_peers,
                ..JobRow::default()
            };
            parts.push(format!("peers {}", job_cells::peers(&all, LISTED_PEERS)));
        }
        Some(format!("{subject}: {}", parts.join("; ")))
    }
}
