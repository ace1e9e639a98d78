//! Times for the rules that find causes, from recordings and from logs alike.

use std::ops::Range;

use cordon_analysis::{ResolvedCall, RunFacts};
use cordon_model::syscalls::Candidate;

pub const US: u64 = 1_000;
pub const MS: u64 = 1_000_000;

/// How long a call kept its thread, or `None` if the trace has no durations. Of the time in a log,
/// only what is too long to be strace's own counts.
pub fn held_up_ns(call: &ResolvedCall) -> Option<u64> {
    let duration_ns = call.raw.duration_ns?;
    Some(if call.is_timed {
        duration_ns
    } else {
        call.blocked_ns
    })
}

/// Places delays on the run's clock. A log may give durations but no starts, or starts only to the
/// second. Its delays would seem to overlap, so they are laid end to end.
#[derive(Clone, Copy, Default)]
pub struct DelayClock {
    last_end_ns: u64,
}

impl DelayClock {
    /// The delay of this length that ends with the call.
    pub fn ending_with(&mut self, call: &ResolvedCall, length_ns: u64) -> Range<u64> {
        let mut start_ns = call.end_ns().saturating_sub(length_ns);
        if !call.is_timed {
            start_ns = start_ns.max(self.last_end_ns);
        }
        self.last_end_ns = start_ns.saturating_add(length_ns);
        start_ns..self.last_end_ns
    }
}

/// `None` if the run's length is not known.
pub fn share_of_run(time_ns: u64, run: RunFacts) -> Option<f64> {
    Some(time_ns as f64 / run.cost.run_ns?.max(1) as f64)
}

/// The share of all calls that the candidate's fix would remove.
pub fn share_of_calls(candidate: &Candidate, run: RunFacts) -> f64 {
    let counts = run.summary.calls.iter().map(|row| row.count as f64);
    candidate.calls_saved as f64 / counts.sum::<f64>().max(1.0)
}

/// The time for which the threads were on a CPU or waiting for one, summed.
pub fn busy_ns(run: RunFacts) -> Option<u64> {
    let runnable_ns = run.summary.wall.runnable_ns.unwrap_or(0);
    Some(run.cost.cpu_ns?.saturating_add(runnable_ns))
}

/// For a log with no times, which gives counts and no promise.
pub fn drop_empty_times(candidate: &mut Candidate) {
    if candidate.wall_spent_ns == Some(0) {
        candidate.wall_spent_ns = None;
        candidate.wall_saved_ns = None;
    }
}

/// Cuts the wall times to the share of the candidate's waits that held the work up, so that a
/// background thread's are not promised.
pub fn keep_what_held_up(candidate: &mut Candidate, run: RunFacts) {
    let share = run.held_share(&candidate.sequence, &candidate.processes);
    if let (Some(share), Some(spent_ns)) = (share, candidate.wall_spent_ns) {
        let held_ns = (spent_ns as f64 * share) as u64;
        candidate.wall_spent_ns = Some(held_ns);
        candidate.wall_saved_ns = candidate
            .wall_saved_ns
            .map(|saved_ns| saved_ns.min(held_ns));
    }
}
