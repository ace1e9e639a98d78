//! Whether a candidate's fix is worth making.

use cordon_analysis::RunFacts;
use cordon_model::snapshot::Cost;
use cordon_model::syscalls::{Candidate, Verdict};

/// A saving under this share of the time is not worth a change.
const LEAST_SHARE: f64 = 0.01;

/// Fills in the candidate's shares and its verdict.
pub fn judge(candidate: &mut Candidate, run: RunFacts) {
    let Cost { run_ns, cpu_ns, .. } = *run.cost;
    // Threads that run side by side save side by side.
    let spread_over_ns = run_ns.map(|run_ns| run_ns.max(cpu_ns.unwrap_or(0)));
    candidate.share_of_run =
        share(candidate.wall_saved_ns, run_ns).or(share(candidate.time_saved_ns, spread_over_ns));
    candidate.share_of_cpu = share(candidate.time_saved_ns, cpu_ns);
    candidate.verdict = verdict(candidate, run.cost);
}

fn verdict(candidate: &Candidate, run: &Cost) -> Verdict {
    let saved_ns = candidate.time_saved_ns.max(candidate.wall_saved_ns);
    if saved_ns == Some(0) {
        return Verdict::NoGain;
    }
    if let Some(share) = share(saved_ns, run.cpu_ns.or(run.run_ns)) {
        return if share >= LEAST_SHARE {
            Verdict::Pays
        } else {
            Verdict::Negligible
        };
    }
    // The saving or the run's time is unknown, so only an upper bound on the share is.
    let most_share = match saved_ns {
        None => share(Some(candidate.at_stake_ns()), run.cpu_ns),
        Some(_) => share(saved_ns, run.syscall_cpu_ns),
    };
    if most_share.is_some_and(|share| share < LEAST_SHARE) {
        Verdict::Negligible
    } else {
        Verdict::Unknown
    }
}

/// From 0 to 1.
fn share(part_ns: Option<u64>, whole_ns: Option<u64>) -> Option<f64> {
    Some((part_ns? as f64 / whole_ns?.max(1) as f64).min(1.0))
}
