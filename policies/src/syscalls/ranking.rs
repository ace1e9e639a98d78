//! Judges the candidates of all the rules together, and puts them in order.
//!
//! Candidates are ranked by the time at stake. One that promises no saving is ranked by all the
//! time that it takes, which is usually more than a real finding saves. So the two rules that know
//! no cause, `frequent-sequence` and `call-storm`, must give way by being withdrawn:
//!
//! - A storm is made only of calls that no finding with a cause explains.
//! - A sequence is withdrawn if it would stand above a finding that is shown and has a saving.
//! - Where a storm's calls are in a sequence, the one that describes them better stays.

use std::cmp::Reverse;

use cordon_analysis::RunFacts;
use cordon_model::Syscall;
use cordon_model::syscalls::{Candidate, Verdict};

use super::rules::frequent_sequence;
use super::savings;
use super::totals::CallCounts;
use super::verdict::{ReferenceTimes, fill_shares};

/// A shorter loop says no more than the names of its calls do.
const SHORTEST_TELLING_LOOP: usize = 3;
/// A sequence is a storm if one call is this share of its calls.
const STORM_SHARE: f64 = 0.75;

/// A candidate, with what its rule knows of it.
pub struct Finding<'a> {
    pub candidate: Candidate,
    pub calls: &'a CallCounts,
    /// Its thread would get on sooner by the CPU time saved.
    pub saving_is_progress: bool,
    pub is_a_long_wait: bool,
}

/// What the findings with a cause have left.
pub struct UnexplainedCalls<'a> {
    pub run: RunFacts<'a>,
    pub reference: ReferenceTimes,
    /// The time that their delays take, as if none overlapped.
    pub explained_wall_ns: u64,
    explained: CallCounts,
    all_calls: u64,
}

impl<'a> UnexplainedCalls<'a> {
    /// `silenced` are the calls that the user has asked not to hear of.
    pub fn after(
        found: &[Finding],
        silenced: CallCounts,
        all_calls: u64,
        run: RunFacts<'a>,
    ) -> Self {
        let mut rest = Self {
            run,
            reference: ReferenceTimes::of(run),
            explained_wall_ns: 0,
            explained: silenced,
            all_calls: all_calls.max(run.summary.total_calls()),
        };
        for Finding {
            candidate, calls, ..
        } in found
        {
            if is_sequence(candidate) || candidate.verdict == Verdict::NoGain {
                continue;
            }
            rest.explained.add_all(calls);
            // A rule may claim only the call that its fix removes, as a seek before a read.
            let named = candidate
                .sequence
                .iter()
                .filter_map(|name| Syscall::named(name));
            for syscall in named.filter(|&syscall| calls.of(syscall) == 0) {
                rest.explained.add(syscall, candidate.occurrences);
            }
            if candidate.verdict.is_worth_showing() {
                let wall_ns = candidate.wall_spent_ns.unwrap_or(0);
                rest.explained_wall_ns = rest.explained_wall_ns.saturating_add(wall_ns);
            }
        }
        rest
    }

    pub fn explained_calls(&self, syscall: Syscall) -> u64 {
        self.explained.of(syscall)
    }

    /// From 0 to 1.
    pub fn share_of_calls(&self, calls: u64) -> f64 {
        let all_calls = self.all_calls.max(calls).max(1);
        calls as f64 / all_calls as f64
    }
}

/// Settles the savings, and gives the verdicts.
pub fn judge(found: &mut [Finding], run: RunFacts) {
    savings::limit_cpu(&mut candidates_of(found), run.cost.cpu_ns);
    for finding in found.iter_mut() {
        if finding.saving_is_progress {
            finding.candidate.wall_saved_ns = savings::wall_saving_ns(&finding.candidate, run);
        }
    }
    // A log's run is its busy time, unless a stall has passed for idleness.
    let spans = found
        .iter()
        .filter_map(|finding| finding.candidate.wall_spent_ns);
    let longest_ns = spans.max().unwrap_or(0);
    let logged_ns = run.summary.busy_ns.map(|busy_ns| busy_ns.max(longest_ns));
    let run_ns = run.cost.run_ns.or(logged_ns);
    savings::limit_wall(&mut candidates_of(found), run_ns);

    let reference = ReferenceTimes::of(run);
    for finding in found {
        let candidate = &mut finding.candidate;
        fill_shares(candidate, run.cost);
        candidate.verdict = if finding.is_a_long_wait && candidate.wall_spent_ns.is_none() {
            Verdict::Unknown
        } else {
            reference.verdict(candidate)
        };
    }
}

/// All that is to be listed, the most time at stake first.
pub fn in_order(
    found: Vec<Finding>,
    storms: Vec<Candidate>,
    rest: &UnexplainedCalls,
) -> Vec<Candidate> {
    let mut listed: Vec<_> = found.into_iter().map(|finding| finding.candidate).collect();
    let real = listed
        .iter()
        .filter(|candidate| candidate.verdict.is_worth_showing());
    let least_real_ns = real
        .filter(|candidate| {
            candidate
                .time_saved_ns
                .or(candidate.wall_saved_ns)
                .is_some()
        })
        .map(Candidate::at_stake_ns)
        .min();
    listed.retain(|candidate| {
        !is_sequence(candidate) || candidate.at_stake_ns() < least_real_ns.unwrap_or(u64::MAX)
    });

    for mut storm in storms {
        savings::limit_cpu(&mut [&mut storm], rest.run.cost.cpu_ns);
        savings::limit_wall(&mut [&mut storm], rest.run.cost.run_ns);
        if storm.verdict.is_worth_showing() {
            storm.verdict = rest.reference.verdict(&storm);
        }
        if listed.iter().any(|other| describes_better(other, &storm)) {
            continue;
        }
        listed.retain(|other| !is_sequence(other) || share_in_sequence(&storm, other) == 0.0);
        listed.push(storm);
    }
    listed.sort_by_key(|candidate| Reverse((candidate.at_stake_ns(), candidate.calls_saved)));
    listed
}

/// Whether this is a sequence that has most of the storm's calls, among enough others. A sequence
/// counts no waits, so it cannot stand for a storm that is mostly blocked.
fn describes_better(other: &Candidate, storm: &Candidate) -> bool {
    let share = share_in_sequence(storm, other);
    let calls_within = share * other.sequence.len() as f64 * other.occurrences as f64;
    is_sequence(other)
        && other.sequence.len() >= SHORTEST_TELLING_LOOP
        && share < STORM_SHARE
        && 2.0 * calls_within >= storm.occurrences as f64
        && (other.verdict.is_worth_showing() || !storm.verdict.is_worth_showing())
        && storm.wall_spent_ns.unwrap_or(0) <= storm.time_spent_ns
}

/// Of the calls in the other candidate's sequence, the share that are the storm's.
fn share_in_sequence(storm: &Candidate, other: &Candidate) -> f64 {
    let names = other.sequence.iter();
    let shared = names.filter(|name| storm.sequence.contains(name)).count();
    shared as f64 / other.sequence.len().max(1) as f64
}

fn is_sequence(candidate: &Candidate) -> bool {
    candidate.rule == frequent_sequence::RULE.name
}

fn candidates_of<'a>(found: &'a mut [Finding]) -> Vec<&'a mut Candidate> {
    let findings = found.iter_mut();
    findings.map(|finding| &mut finding.candidate).collect()
}
