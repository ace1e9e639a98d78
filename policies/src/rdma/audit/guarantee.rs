//! Works out from the meters whether each guarantee is met.
//!
//! A cgroup is owed its guarantee only for the time in which it wanted more, which is while a post
//! of its own was waiting for a limit above it. Waiting that one of its own limits explains does not
//! count, since no guarantee lifts those. What the meters saw is set against nine tenths of that,
//! and the guarantee is missed once the shortfall is more than a late reading or a large post
//! could explain.

use cordon_model::rdma::limit::{Enforce, Limit};
use rustc_hash::FxHashMap;

use super::RowKey;
use super::rates::LATE_READ_SECONDS;
use super::usage::{ProcessUsage, Usage};
use crate::rdma::Policy;

/// This part of a rate counts as all of it.
const ENOUGH: f64 = 0.9;

/// A sender's post may be paid for in one period and sent in the next, at either end of a period.
const POSTS_UNDER_WAY: f64 = 2.0;

/// The audit of one row's guarantee.
#[derive(Default)]
pub struct GuaranteeAudit {
    shortfall_bytes: f64,
    pub is_missed: bool,
}

/// Where the limits on each sender are, by its index in the period.
pub struct WaitCauses(FxHashMap<usize, WaitCause>);

/// The cgroups are all above one sender, so each is known by the length of its path.
struct WaitCause {
    /// Of those that have a limit at all.
    outermost: usize,
    /// Of those that have a limit which explains why it waited.
    innermost_full: Option<usize>,
}

impl WaitCauses {
    pub fn find(
        policy: &Policy,
        by_row: &FxHashMap<RowKey, Vec<ProcessUsage>>,
        seconds: f64,
    ) -> Self {
        let mut causes = FxHashMap::default();
        if !policy.has_guarantee() {
            return Self(causes);
        }
        for (key, processes) in by_row {
            let limit = &policy.limits()[key.limit];
            if limit.enforce == Enforce::Observe || !limit.restricts() {
                continue;
            }
            let depth = key.cgroup.len();
            for (process, is_full) in processes
                .iter()
                .zip(is_full_for_each(limit, processes, seconds))
            {
                let cause = causes.entry(process.sender).or_insert(WaitCause {
                    outermost: depth,
                    innermost_full: None,
                });
                cause.outermost = cause.outermost.min(depth);
                cause.innermost_full = cause.innermost_full.max(is_full.then_some(depth));
            }
        }
        Self(causes)
    }

    fn is_above(&self, sender: usize, cgroup: &str) -> bool {
        let cause = self.0.get(&sender);
        cause.is_some_and(|cause| cause.innermost_full.unwrap_or(cause.outermost) < cgroup.len())
    }
}

/// Whether a limit explains each sender's waiting: in that time it would have allowed no more than
/// was sent.
fn is_full_for_each(limit: &Limit, processes: &[ProcessUsage], seconds: f64) -> Vec<bool> {
    let all = Usage::of_all(processes);
    let mut bytes_by_pid: FxHashMap<Option<u32>, f64> = FxHashMap::default();
    for process in processes {
        *bytes_by_pid.entry(process.pid).or_default() += process.usage.bytes;
    }

    let is_held = |process: &ProcessUsage| {
        let waited = process.usage.waiting_seconds(seconds);
        let is_full =
            |rate: Option<f64>, used: f64| rate.is_some_and(|rate| used >= ENOUGH * rate * waited);
        // The post that each sender was waiting for may be in the next period.
        let own_bytes = bytes_by_pid[&process.pid] + process.usage.largest_message;
        is_full(limit.bytes_per_second, all.bytes + all.largest_message)
            || is_full(
                limit.messages_per_second,
                all.messages + processes.len() as f64,
            )
            || is_full(limit.per_process_bytes_per_second, own_bytes)
            || limit.send_delay_ns.is_some()
    };
    processes.iter().map(is_held).collect()
}

impl GuaranteeAudit {
    pub fn judge(
        &mut self,
        cgroup: &str,
        per_second: f64,
        processes: &[ProcessUsage],
        causes: &WaitCauses,
        seconds: f64,
    ) {
        // Senders may have waited at the same time, so only the longest wait is certain.
        let waited = processes
            .iter()
            .filter(|process| causes.is_above(process.sender, cgroup))
            .map(|process| process.usage.waiting_seconds(seconds))
            .fold(0.0, f64::max);
        if waited == 0.0 {
            *self = Self::default();
            return;
        }

        let used = Usage::of_all(processes);
        self.shortfall_bytes += ENOUGH * per_second * waited - used.bytes;
        // Until a large post has gone, nobody knows what it was that the sender waited for.
        if used.has_posted() {
            let explicable =
                per_second * LATE_READ_SECONDS + POSTS_UNDER_WAY * used.largest_message;
            self.is_missed = self.shortfall_bytes > explicable;
            self.shortfall_bytes = self.shortfall_bytes.clamp(0.0, explicable);
        }
    }
}
