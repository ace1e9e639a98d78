//! The time of day, for a stream of events whose own times count from the start of their run.

use cordon_model::Event;
use jiff::Timestamp;

/// Follows the ticks, and the steps of the host's clock.
#[derive(Default)]
pub struct WallClock {
    /// `None` if the run does not say.
    started_unix_ns: Option<u64>,
    elapsed_ns: u64,
}

impl WallClock {
    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::Start(run) => {
                self.started_unix_ns = Some(run.started_unix_ns).filter(|&time| time != 0);
                self.elapsed_ns = 0;
            }
            Event::ClockStep(step) => self.started_unix_ns = Some(step.started_unix_ns),
            Event::Tick { time_ns } => self.elapsed_ns = *time_ns,
            _ => {}
        }
    }

    /// As of the last tick, to the millisecond.
    pub fn now(&self) -> Option<Timestamp> {
        const NS_PER_MS: u64 = 1_000_000;
        let unix_ns = self.started_unix_ns?.checked_add(self.elapsed_ns)?;
        Timestamp::from_millisecond((unix_ns / NS_PER_MS) as i64).ok()
    }
}
