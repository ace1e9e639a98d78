//! Keeps the savings within what was spent, and says which savings of CPU time shorten the run.
//!
//! A rule prices its saving with the calibration, which may come from another host or be plain
//! wrong. What the trace measured is a limit that no calibration can move.

use std::cmp::Reverse;

use cordon_analysis::RunFacts;
use cordon_model::syscalls::{Candidate, ThreadTimeRow};

/// One process must make this share of a candidate's calls, and one thread use this share of that
/// process's CPU time, for the saving to count as that thread's.
const MAIN_SHARE: f64 = 0.9;
/// A thread that works for this share of the run is the one that the run waits for.
const WORKING_SHARE: f64 = 0.8;

/// No candidate saves more CPU time than its calls take, and all together take no more than the
/// run did.
pub fn limit_cpu(candidates: &mut [&mut Candidate], cpu_ns: Option<u64>) {
    let spent = candidates
        .iter()
        .map(|found| u128::from(found.time_spent_ns));
    let all_spent_ns: u128 = spent.sum();
    // A wrong calibration is wrong for all the rules, so all are cut alike.
    let cut = |time_ns: u64| match cpu_ns.map(u128::from) {
        Some(cpu_ns) if all_spent_ns > cpu_ns => {
            (u128::from(time_ns) * cpu_ns / all_spent_ns) as u64
        }
        _ => time_ns,
    };
    for candidate in candidates {
        let spent_ns = candidate.time_spent_ns;
        let saved_ns = candidate
            .time_saved_ns
            .map(|saved_ns| saved_ns.min(spent_ns));
        candidate.time_spent_ns = cut(spent_ns);
        candidate.time_saved_ns = saved_ns.map(cut);
    }
}

/// The run cannot be shortened by more than its length. Waits in different threads may overlap, so
/// the largest saving stands, and the others have what it leaves.
pub fn limit_wall(candidates: &mut [&mut Candidate], run_ns: Option<u64>) {
    let run_ns = run_ns.unwrap_or(u64::MAX);
    let mut left_ns = run_ns;
    candidates.sort_by_key(|candidate| Reverse(candidate.wall_saved_ns));
    for candidate in candidates {
        candidate.wall_spent_ns = candidate.wall_spent_ns.map(|spent_ns| spent_ns.min(run_ns));
        if let Some(saved_ns) = &mut candidate.wall_saved_ns {
            let spent_ns = candidate.wall_spent_ns.unwrap_or(u64::MAX);
            *saved_ns = (*saved_ns).min(spent_ns).min(left_ns);
            left_ns -= *saved_ns;
        }
    }
}

/// How much of a saving of CPU time comes off the run's length. That is known only where it lies
/// in the one thread that everything waits for.
pub fn wall_saving_ns(candidate: &Candidate, run: RunFacts) -> Option<u64> {
    let saved_ns = candidate.time_saved_ns?;
    let process = candidate.processes.first()?;
    let all_calls = candidate.processes.iter().map(|other| other.calls as f64);
    if (process.calls as f64) < MAIN_SHARE * all_calls.sum::<f64>() {
        return None;
    }

    let threads = &run.summary.threads;
    let own_threads = || threads.iter().filter(|thread| thread.pid == process.pid);
    let main = own_threads().max_by_key(|thread| thread.wall.on_cpu_ns)?;
    let on_cpu_ns = |thread: &ThreadTimeRow| thread.wall.on_cpu_ns.unwrap_or(0) as f64;
    let others = threads.iter().filter(|other| !std::ptr::eq(*other, main));
    let is_main = on_cpu_ns(main) >= MAIN_SHARE * own_threads().map(on_cpu_ns).sum::<f64>();
    let is_critical = main.wall.active_ns() as f64 >= WORKING_SHARE * run.cost.run_ns? as f64;
    // Once it is as fast as the next busiest thread, that one may set the pace.
    let lead_ns = on_cpu_ns(main) - others.map(on_cpu_ns).fold(0.0, f64::max);
    (is_main && is_critical && lead_ns >= saved_ns as f64).then_some(saved_ns)
}
