//! Notices when the host's clock is set.
//!
//! A run's times are monotonic, and its time of day is its start plus those. NTP slews both clocks
//! alike, so they part only when the clock is stepped or the host sleeps.

use std::time::SystemTime;

use cordon_model::{ClockStep, NS_PER_SECOND};

use crate::core::clock::RunClock;

const SMALLEST_STEP_NS: u64 = 50_000_000;
/// A step this early is taken for a time service that sets the clock right after a boot.
const SETTLING_NS: u64 = 600 * NS_PER_SECOND;

/// Compares the time of day with a run's clock.
pub struct ClockSteps {
    clock: RunClock,
    started_unix_ns: u64,
}

impl ClockSteps {
    pub fn watch(clock: RunClock) -> Self {
        Self {
            started_unix_ns: unix_time_ns().saturating_sub(clock.now()),
            clock,
        }
    }

    pub fn started_unix_ns(&self) -> u64 {
        self.started_unix_ns
    }

    /// Gives the step since the last check, if there was one.
    pub fn check(&mut self) -> Option<ClockStep> {
        let (before_ns, unix_ns, after_ns) = (self.clock.now(), unix_time_ns(), self.clock.now());
        let started_unix_ns = unix_ns.saturating_sub(after_ns);
        // Being preempted between the readings would look like a step.
        let is_sharp = after_ns - before_ns < SMALLEST_STEP_NS / 2;
        if !is_sharp || started_unix_ns.abs_diff(self.started_unix_ns) < SMALLEST_STEP_NS {
            return None;
        }
        self.started_unix_ns = started_unix_ns;
        Some(ClockStep {
            started_unix_ns,
            corrects_earlier: after_ns < SETTLING_NS,
        })
    }
}

fn unix_time_ns() -> u64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_nanos() as u64
}
