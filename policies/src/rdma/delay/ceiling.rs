//! Turns what a device should send in all into a delay for each sender.
//!
//! The senders that may be delayed get one common ceiling on their rates, at the height that makes
//! the total come out right. Those below it have no delay, so the heaviest are delayed first. A
//! delay adds to the time between a thread's posts, so each sender's is corrected in every round by
//! the difference between that time and the one that its ceiling asks for.

use super::search::{Aim, SendQueues};

/// No delay is longer.
pub const LONGEST_AUTO_DELAY_NS: u64 = 10_000_000;
/// A sender of shorter messages, on average, is taken to be bound by latency.
const SHORTEST_BULK_MESSAGE: f64 = 1024.0;
/// A sender with less than this part of the heaviest's rate is light.
const LIGHT_PART: f64 = 0.1;
/// The ceiling stays above this part of what the bulk senders had each, on average, with no delay.
const LOWEST_CEILING_PART: f64 = 0.5;
/// A delay stays as it is while its sender's rate is within this part of the ceiling.
const DEADBAND: f64 = 0.01;
/// In a drain, the delay of a sender that is this far above its ceiling has yet to bite.
const WELL_ABOVE: f64 = 1.1;
const BISECTIONS: u32 = 32;

/// One sender in the last round.
#[derive(Clone, Copy, Default)]
pub struct SenderLoad {
    pub bytes_per_second: f64,
    pub messages_per_second: f64,
    pub may_be_delayed: bool,
    /// What the search had given it, or 0.
    pub auto_delay_ns: u64,
    /// What other limits give it.
    pub fixed_delay_ns: u64,
    /// The part of its rate that a `min_rate` protects.
    pub guaranteed: f64,
}

impl SenderLoad {
    fn message_bytes(&self) -> f64 {
        self.bytes_per_second / self.messages_per_second
    }

    /// What it would send under a ceiling. One that has a delay could send more than it does.
    fn rate_under(&self, ceiling: f64) -> f64 {
        let ceiling = ceiling.max(self.guaranteed);
        match (self.may_be_delayed, self.auto_delay_ns) {
            (false, _) => self.bytes_per_second,
            (true, 0) => self.bytes_per_second.min(ceiling),
            (true, _) => ceiling,
        }
    }

    fn next_delay_ns(&self, ceiling: f64, queues: SendQueues) -> u64 {
        let ceiling = ceiling.max(self.guaranteed);
        let excess = self.bytes_per_second / ceiling;
        if !self.may_be_delayed || (self.auto_delay_ns == 0 && excess <= 1.0) {
            return 0;
        }
        if (excess - 1.0).abs() < DEADBAND {
            return self.auto_delay_ns;
        }

        let delay_ns = self.auto_delay_ns.max(self.fixed_delay_ns) as f64;
        let interval_ns = 1e9 / self.messages_per_second;
        // With several threads, each one's posts are at least its delay apart.
        let thread_interval_ns = interval_ns.max(delay_ns);
        // A guarantee allows no overshoot.
        let may_leap = excess > WELL_ABOVE && self.guaranteed == 0.0;
        let next_ns = match queues {
            SendQueues::Full if may_leap => thread_interval_ns * excess,
            SendQueues::StillFull if may_leap => (interval_ns * excess).max(2.0 * delay_ns),
            _ => delay_ns + thread_interval_ns * (excess - 1.0),
        };
        let next_ns = (next_ns as u64).min(LONGEST_AUTO_DELAY_NS);
        if next_ns > self.fixed_delay_ns {
            next_ns
        } else {
            0
        }
    }
}

/// Marks those whose latency a delay would spoil, for no gain, as not to be delayed.
pub fn spare_light_senders(senders: &mut [SenderLoad]) {
    let rates = senders.iter().map(|sender| sender.bytes_per_second);
    let heaviest = rates.fold(0.0, f64::max);
    for sender in senders {
        sender.may_be_delayed &= sender.bytes_per_second > heaviest * LIGHT_PART
            && sender.message_bytes() >= SHORTEST_BULK_MESSAGE;
    }
}

/// Without it, senders that cannot be delayed could take all that the others give up.
pub fn lowest_ceiling(undelayed: &[SenderLoad]) -> f64 {
    let bulk = undelayed.iter().filter(|sender| sender.may_be_delayed);
    let total: f64 = bulk.clone().map(|sender| sender.bytes_per_second).sum();
    LOWEST_CEILING_PART * total / bulk.count().max(1) as f64
}

/// Each sender's delay for the next round.
pub fn next_delays(senders: &[SenderLoad], aim: Aim, lowest_ceiling: f64) -> Vec<u64> {
    let mut low = lowest_ceiling;
    let mut high = aim.bytes_per_second.max(low);
    for _ in 0..BISECTIONS {
        let middle = low.midpoint(high);
        let total: f64 = senders.iter().map(|sender| sender.rate_under(middle)).sum();
        if total > aim.bytes_per_second {
            high = middle;
        } else {
            low = middle;
        }
    }
    let delay = |sender: &SenderLoad| sender.next_delay_ns(high, aim.queues);
    senders.iter().map(delay).collect()
}
