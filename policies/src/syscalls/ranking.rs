//! Judges the candidates of all the rules together, and puts them in order.

use std::cmp::Reverse;

use cordon_analysis::RunFacts;
use cordon_model::syscalls::Candidate;

use super::savings;
use super::verdict::{Yardstick, fill_shares};

/// A candidate, with what its rule knows of it.
pub struct Finding {
    pub candidate: Candidate,
    /// Its thread would get on sooner by the CPU time saved.
    pub saving_is_progress: bool,
}

/// Settles the savings, and gives the verdicts.
pub fn judge(found: &mut [Finding], run: RunFacts) {
    savings::limit_cpu(&mut candidates_of(found), run.cost.cpu_ns);
    for finding in found.iter_mut() {
        if finding.saving_is_progress {
            finding.candidate.wall_saved_ns = savings::wall_saving_ns(&finding.candidate, run);
        }
    }
    savings::limit_wall(&mut candidates_of(found), run.cost.run_ns);

    let yardstick = Yardstick::of(run);
    for candidate in candidates_of(found) {
        fill_shares(candidate, run.cost);
        candidate.verdict = yardstick.verdict(candidate);
    }
}

/// The most time at stake first.
pub fn in_order(found: Vec<Finding>) -> Vec<Candidate> {
    let mut candidates: Vec<_> = found.into_iter().map(|finding| finding.candidate).collect();
    candidates.sort_by_key(|candidate| Reverse((candidate.at_stake_ns(), candidate.calls_saved)));
    candidates
}

fn candidates_of(found: &mut [Finding]) -> Vec<&mut Candidate> {
    let findings = found.iter_mut();
    findings.map(|finding| &mut finding.candidate).collect()
}
