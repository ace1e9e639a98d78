//! What the uprobes on locks cost, and how to say it.

use std::fmt;
use std::time::Duration;

use cordon_model::time_text;

use crate::core::uprobe_cost::PERCENT;

/// The probes' cost is known only to within a fifth or so. When it is nearly all of the program's
/// time, what is left for the program's own work cannot be told from nothing.
const MOST_KNOWABLE_SLOWDOWN: f64 = 5.0;
/// Below this, the slowdown would be rounded to 1.0.
const LEAST_NOTABLE_SLOWDOWN: f64 = 1.05;
const LEAST_NOTABLE_CROWDING: f64 = 1.1;

/// The cost over one window of time.
#[derive(Clone, Copy)]
pub struct LockProbeCost {
    pub calls_per_second: f64,
    pub of_a_call: Duration,
    /// Of one core.
    pub share: f64,
    /// What the probed processes used in all, the probes included. `None` if they are not known.
    pub target_share: Option<f64>,
    /// How many times longer they wanted a CPU than they had one.
    pub crowding: f64,
}

impl LockProbeCost {
    /// What the budget applies to. A program on a busy host, or under a CPU quota, may never get a
    /// quarter of a core, however much of its time the probes take.
    pub fn uncrowded_share(&self) -> f64 {
        self.share * self.crowding
    }

    /// How many times as much CPU time the program needs for the same work.
    fn slowdown(&self) -> Option<f64> {
        let used = self.target_share?;
        Some(if used > self.share {
            used / (used - self.share)
        } else {
            f64::INFINITY
        })
    }
}

impl fmt::Display for LockProbeCost {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.calls_per_second == 0.0 {
            return write!(formatter, "no lock calls so far, and so no slowdown");
        }
        write!(
            formatter,
            "{:.0} lock calls a second, at {} each, cost {:.1}% of a core",
            self.calls_per_second,
            time_text(self.of_a_call.as_nanos() as u64),
            self.share * PERCENT
        )?;
        if self.crowding >= LEAST_NOTABLE_CROWDING {
            let percent = self.uncrowded_share() * PERCENT;
            write!(formatter, " ({percent:.0}% with the waits for a CPU)")?;
        }
        let likely = match self.slowdown() {
            None => return Ok(()),
            Some(MOST_KNOWABLE_SLOWDOWN..) => format!("{MOST_KNOWABLE_SLOWDOWN} times or more"),
            Some(times @ LEAST_NOTABLE_SLOWDOWN..) => format!("about {times:.1} times"),
            Some(_) => "under 5%".into(),
        };
        write!(formatter, ", a likely slowdown of {likely}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slowdown_is_the_whole_time_over_the_programs_own() {
        let words = |target_share| {
            let cost = LockProbeCost {
                calls_per_second: 20_000.0,
                of_a_call: Duration::from_micros(10),
                share: 0.2,
                target_share,
                crowding: 1.0,
            };
            cost.to_string()
        };
        assert!(words(None).ends_with("cost 20.0% of a core"));
        assert!(words(Some(8.0)).ends_with("under 5%"));
        assert!(words(Some(0.4)).ends_with("about 2.0 times"));
        for nearly_all in [0.21, 0.2, 0.1] {
            assert!(words(Some(nearly_all)).ends_with("5 times or more"));
        }
    }
}
