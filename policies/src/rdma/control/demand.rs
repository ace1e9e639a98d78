//! Estimates how much a sender wants, from what its pacer shows.

use cordon_model::rdma::limit::{Allowance, Reading};

/// The time constant of a sender's average.
const AVERAGING_SECONDS: f64 = 0.05;
/// An idle sender may save this much time of its average. That is enough for the burst of one that
/// sends every 50 ms, although its average decays in between.
const SAVINGS_SECONDS: f64 = 0.12;
/// A sender that uses this much of its rate is taken to want more.
const NEARLY_ALL: f64 = 0.9;
/// A sender that is not backlogged is taken to want this much more than it has been using.
pub const HEADROOM: f64 = 1.25;
/// So that two readings at one time give a finite rate.
const SHORTEST_INTERVAL_SECONDS: f64 = 1e-6;

/// One flow's demand, in one unit.
#[derive(Clone, Copy, Default)]
pub struct DemandEstimate {
    /// Its rate in the last tick, and on average.
    pub recent: f64,
    pub average: f64,
    /// It would send more if it were allowed to.
    pub is_backlogged: bool,
    /// What it should be allowed to save up.
    pub savings: f64,
}

/// The time between two readings.
#[derive(Clone, Copy)]
pub struct Interval {
    pub seconds: f64,
    /// The weight that it has in an average.
    weight: f64,
}

impl Interval {
    pub fn between(began_ns: u64, ended_ns: u64) -> Self {
        let seconds = ended_ns.saturating_sub(began_ns) as f64 / 1e9;
        let seconds = seconds.max(SHORTEST_INTERVAL_SECONDS);
        Self {
            seconds,
            weight: 1.0 - (-seconds / AVERAGING_SECONDS).exp(),
        }
    }
}

impl DemandEstimate {
    /// The rate that it is likely to want for some time.
    pub fn lasting(&self) -> f64 {
        self.unless_backlogged(self.average * HEADROOM)
    }

    /// The rate that it is likely to use in the next tick.
    pub fn present(&self) -> f64 {
        self.unless_backlogged(self.recent)
    }

    fn unless_backlogged(&self, rate: f64) -> f64 {
        if self.is_backlogged {
            f64::INFINITY
        } else {
            rate
        }
    }

    /// Returns whether the sender came up against its allowance.
    pub fn update(
        &mut self,
        reading: &Reading,
        unit: usize,
        allowance: Option<Allowance>,
        interval: Interval,
    ) -> bool {
        let used = reading.used[unit];
        let spare = reading.spare[unit];
        self.recent = used / interval.seconds;
        self.average += (self.recent - self.average) * interval.weight;

        // Only a sender that pauses saves much. A steady one would overshoot when it speeds up.
        let granted = allowance.map_or(0.0, |allowance| allowance.per_second * interval.seconds);
        let most_savings = self.average * SAVINGS_SECONDS;
        self.savings = if used == 0.0 {
            most_savings
        } else {
            ((spare - granted) * (1.0 - interval.weight)).clamp(0.0, most_savings)
        };

        let has_waited = spare < 0.0 || reading.throttled_ns > 0;
        let is_at_limit = allowance.is_some() && (has_waited || used >= granted * NEARLY_ALL);
        self.is_backlogged = is_at_limit && spare < granted;
        is_at_limit
    }
}
