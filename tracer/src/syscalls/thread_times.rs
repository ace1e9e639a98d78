//! Decides when to report what the scheduler has counted for each thread.
//!
//! Every batch carries its thread's counts, and every sweep brings a batch of each thread. A thread
//! is reported as it exits and as the run ends. In between, a monitor and a recording that is cut
//! short need recent figures, but a target may have thousands of threads. So each round reports a
//! bounded number, those that have waited longest first, and few of those that have not run.

use cordon_model::{ThreadId, ThreadTimes};

use crate::core::abi;
use crate::core::clock::RunClock;

/// How often, and for how many threads in one round, times are reported.
pub struct Pace {
    /// Whether this is for the threads that have run since they were last reported.
    has_run: bool,
    interval_ns: u64,
    pub most_per_round: usize,
}

pub const PACES: [Pace; 2] = [
    // Just under four rounds, so that a monitor has figures for each second.
    Pace {
        has_run: true,
        interval_ns: 900_000_000,
        most_per_round: 256,
    },
    // These only say that a thread is still asleep.
    Pace {
        has_run: false,
        interval_ns: 4_000_000_000,
        most_per_round: 32,
    },
];

/// One thread's latest times, and those that were last reported.
#[derive(Default)]
pub struct TimesLog {
    latest: Option<ThreadTimes>,
    reported: Option<ThreadTimes>,
}

impl TimesLog {
    /// Counts from before the run began are passed over: they start afresh with it.
    pub fn update(&mut self, thread: ThreadId, header: &abi::batch, clock: &RunClock) {
        let until_ns = clock.since_start(header.time_ns);
        if until_ns <= self.latest.map_or(0, |times| times.until_ns) {
            return;
        }
        let counters = &header.counters;
        let has_runnable = u32::from(header.flags) & abi::BATCH_HAS_RUNNABLE != 0;
        self.latest = Some(ThreadTimes {
            thread,
            from_ns: clock.since_start(header.counted_from_ns),
            until_ns,
            on_cpu_ns: counters.cpu_ns,
            runnable_ns: has_runnable.then_some(counters.runnable_ns),
            sampled_user_ns: counters.user_ns,
            sampled_system_ns: counters.system_ns,
            minor_faults: counters.minor_faults,
            major_faults: counters.major_faults,
        });
    }

    /// A thread's first report is due at once.
    pub fn is_due(&self, pace: &Pace) -> bool {
        match (&self.latest, &self.reported) {
            (Some(latest), Some(reported)) => {
                pace.has_run == (latest.on_cpu_ns != reported.on_cpu_ns)
                    && latest.until_ns - reported.until_ns >= pace.interval_ns
            }
            (latest, _) => latest.is_some() && pace.has_run,
        }
    }

    pub fn reported_until_ns(&self) -> u64 {
        self.reported.map_or(0, |times| times.until_ns)
    }

    /// The latest times, unless they have been reported.
    pub fn report(&mut self) -> Option<ThreadTimes> {
        if self.latest == self.reported {
            return None;
        }
        self.reported = self.latest;
        self.latest
    }
}
