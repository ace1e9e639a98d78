//! Sets what the meters saw in a period against what a limit allows.
//!
//! A period may hold 110% of each rate, plus its burst. A post cannot be split, though, so a sender
//! that waited four seconds for a large one puts four seconds' worth into one period. The audit
//! therefore keeps the time that senders spent waiting and did not use. A period that is too full
//! may draw on that, as far as its largest posts explain, and its rate is then taken over the
//! longer time.

use cordon_model::rdma::limit::{BYTES, Enforce, Limit, MESSAGES};
use rustc_hash::FxHashMap;

use super::usage::{ProcessUsage, Usage};
use crate::rdma::quota::Quota;

const MOST_SAVED_SECONDS: f64 = 60.0;
/// A meter that is read late moves this much of one period's traffic into the next.
pub const LATE_READ_SECONDS: f64 = 0.25;
/// A list of requests is paid for, and posted, all at once.
const MESSAGES_IN_A_POST: f64 = 128.0;

/// The audit of one row.
#[derive(Default)]
pub struct RateAudit {
    saved_seconds: FxHashMap<RateKind, f64>,
    /// The waiting that explains how full the last period was.
    pub waited_seconds: f64,
    /// The worst in the last period.
    pub excess: Option<RateExcess>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum RateKind {
    Bytes,
    Messages,
    Process(u32),
}

/// One of a limit's rates, with what was used under it.
struct RateUse {
    kind: RateKind,
    quota: Quota,
    usage: Usage,
}

/// Use beyond a rate, which no waiting explains.
pub struct RateExcess {
    kind: RateKind,
    /// What was used, as a multiple of the rate.
    ratio: f64,
    /// What went beyond the rate.
    pub bytes: f64,
}

impl RateAudit {
    pub fn judge(&mut self, limit: &Limit, processes: &[ProcessUsage], seconds: f64) {
        let earlier = std::mem::take(self);
        for rate in rates_of(limit, processes) {
            let saved = earlier.saved_seconds.get(&rate.kind).copied();
            let explicable = rate.explicable_seconds(limit, processes.len());
            self.judge_rate(&rate, saved.unwrap_or(0.0), explicable, seconds);
        }
    }

    /// The last three are in seconds.
    fn judge_rate(&mut self, rate: &RateUse, saved: f64, explicable: f64, period: f64) {
        let RateUse { kind, quota, usage } = *rate;
        let amount = rate.amount();
        let needed = amount / quota.per_second;
        let drawn = (needed - period).clamp(0.0, saved.min(explicable));

        let unused = (period - needed).max(0.0);
        let most_saved = if usage.throttled_ns > 0 {
            MOST_SAVED_SECONDS
        } else {
            LATE_READ_SECONDS
        };
        let still_saved = (saved - drawn + unused).min(most_saved);
        self.saved_seconds.insert(kind, still_saved);

        let allowed = quota.most_in(period);
        if amount <= allowed {
            return;
        }
        if amount - drawn * quota.per_second <= allowed {
            self.waited_seconds = self.waited_seconds.max(drawn);
            return;
        }
        let ratio = needed / period;
        if self.excess.as_ref().is_none_or(|worst| worst.ratio < ratio) {
            let bytes = usage.bytes * (1.0 - 1.0 / ratio);
            self.excess = Some(RateExcess { kind, ratio, bytes });
        }
    }
}

impl RateUse {
    fn amount(&self) -> f64 {
        match self.kind {
            RateKind::Messages => self.usage.messages,
            RateKind::Bytes | RateKind::Process(_) => self.usage.bytes,
        }
    }

    /// How far ahead of the rate honest senders could seem to be.
    fn explicable_seconds(&self, limit: &Limit, senders: usize) -> f64 {
        if limit.enforce == Enforce::Strict {
            // The freezer lets a sender run ahead by all that it has queued.
            return f64::INFINITY;
        }
        let one_message_each = match self.kind {
            RateKind::Messages => senders as f64,
            RateKind::Bytes | RateKind::Process(_) => self.usage.largest_message,
        };
        MESSAGES_IN_A_POST * one_message_each / self.quota.per_second + LATE_READ_SECONDS
    }
}

fn rates_of(limit: &Limit, processes: &[ProcessUsage]) -> Vec<RateUse> {
    let mut rates = Vec::new();
    let usage = Usage::of_all(processes);
    for (kind, unit) in [(RateKind::Bytes, BYTES), (RateKind::Messages, MESSAGES)] {
        if let Some(quota) = Quota::of_cgroup(limit, unit) {
            rates.push(RateUse { kind, quota, usage });
        }
    }

    if let Some(quota) = Quota::of_process(limit, BYTES) {
        let mut by_pid: FxHashMap<u32, Usage> = FxHashMap::default();
        for process in processes {
            if let Some(pid) = process.pid {
                by_pid.entry(pid).or_default().add(&process.usage);
            }
        }
        for (pid, usage) in by_pid {
            let kind = RateKind::Process(pid);
            rates.push(RateUse { kind, quota, usage });
        }
    }
    rates
}

impl RateExcess {
    /// Whether it is over the limit's `rate`, rather than one of its others.
    pub fn is_of_bytes(&self) -> bool {
        self.kind == RateKind::Bytes
    }

    pub fn reason(&self) -> String {
        let ratio = self.ratio;
        match self.kind {
            RateKind::Bytes => format!("its use is {ratio:.1} times its rate"),
            RateKind::Messages => format!("its use is {ratio:.1} times its rate of messages"),
            RateKind::Process(pid) => {
                format!("process {pid} uses {ratio:.1} times its per_process rate")
            }
        }
    }
}
