//! How a rule reports what it finds.

use std::ops::Range;

use cordon_analysis::{ProcessLabel, ResolvedCall};
use cordon_model::syscalls::calibration::Calibration;
use cordon_model::{Sample, Syscall};

use super::claims::{CallClaims, ClaimingRule};
use super::dispatch::Interest;
use super::fix::Fix;
use super::settings::Tuning;
use super::totals::PatternTotals;

/// The fewest calls that make a run, for most rules.
pub const MIN_RUN: usize = 8;

/// What a rule keeps of a call until it knows whether the call is part of its pattern.
#[derive(Clone, Copy, Debug)]
pub struct HeldCall {
    pub(super) serial: u64,
    pub syscall: Syscall,
    is_runtimes_own: bool,
    pub work_ns: f64,
    pub bytes: u64,
    pub sample: Option<Sample>,
}

impl HeldCall {
    pub fn of(call: &ResolvedCall) -> Self {
        Self {
            serial: call.serial,
            syscall: call.raw.syscall,
            is_runtimes_own: call.is_runtimes_own,
            work_ns: call.work_ns,
            bytes: call.bytes(),
            sample: call.sample,
        }
    }

    /// For a call that is part of a pattern, but whose site is not the one to show.
    pub fn without_site(self) -> Self {
        Self {
            sample: None,
            ..self
        }
    }

    pub fn precedes(&self, other: &Self) -> bool {
        self.serial < other.serial
    }
}

/// One occurrence of a rule's pattern.
pub struct Occurrence<'a> {
    pub fix: &'static Fix,
    /// The pattern, as reports show it.
    pub sequence: &'a [Syscall],
    /// The calls that the fix removes or merges.
    pub calls: &'a [HeldCall],
    pub owner: &'a ProcessLabel,
    pub file: Option<&'a [u8]>,
    pub calls_saved: u64,
    /// Negative where the fix has a cost that later occurrences repay.
    pub saved_ns: Option<f64>,
}

/// What one occurrence does to the length of the run.
pub struct Delay {
    /// When it went on, by the clock of [`ResolvedCall::start_ns`]. Occurrences that go on side by
    /// side share the time that they cover, and so share their savings.
    pub during: Range<u64>,
    /// How much sooner it would be over with the fix, if the trace supports a figure.
    pub saved_ns: Option<f64>,
    /// The CPU time that it takes outside its calls, as in page faults or a child's start-up.
    pub other_work_ns: f64,
}

/// What a rule is given with each call: its settings, the host's costs, and a way to report.
pub struct RuleContext<'a> {
    pub rule: &'a str,
    pub tuning: &'a Tuning,
    pub costs: &'a Calibration,
    pub(super) claimant: ClaimingRule,
    pub(super) claims: &'a mut CallClaims,
    pub(super) totals: &'a mut PatternTotals,
    pub(super) interest: &'a mut Interest,
}

impl RuleContext<'_> {
    /// Asks to be given every call from now on, or again only those that the definition names.
    pub fn want_every_call(&mut self, is_wanted: bool) {
        self.interest.in_every_call = is_wanted;
    }

    /// Whether the call can still be claimed.
    pub fn is_free(&self, call: &HeldCall) -> bool {
        self.claims.is_free(call)
    }

    /// Claims all of the calls, or none if any is claimed already.
    pub fn claim(&mut self, calls: &[HeldCall]) -> bool {
        self.claims.claim(calls, self.claimant)
    }

    /// Counts an occurrence, unless another rule has any of its calls.
    pub fn report(&mut self, occurrence: Occurrence) {
        let claimant = self.claimant_of(&occurrence);
        if self.claims.claim(occurrence.calls, claimant) {
            self.count(&occurrence, claimant);
        }
    }

    /// Counts an occurrence that explains its calls better than any other rule does, and takes them
    /// from the rules that have them. A rule must not pass one call twice.
    pub fn report_cause(&mut self, occurrence: Occurrence, delay: Delay) {
        let claimant = self.claimant_of(&occurrence);
        self.claims.take_over(occurrence.calls, claimant);
        self.count(&occurrence, claimant);
        if claimant != ClaimingRule::SILENCED {
            self.totals.add_delay(delay);
        }
    }

    /// Adds the server's calls to a cause that its client's end has counted, or will.
    pub fn report_other_end(&mut self, occurrence: Occurrence) {
        let claimant = self.claimant_of(&occurrence);
        self.claims.take_over(occurrence.calls, claimant);
        if claimant != ClaimingRule::SILENCED {
            self.totals.add_calls(&occurrence);
        }
    }

    /// Of a silenced occurrence, only the calls are kept, so that they make no storm.
    fn count(&mut self, occurrence: &Occurrence, claimant: ClaimingRule) {
        if claimant != ClaimingRule::SILENCED {
            self.totals.add(occurrence);
            return;
        }
        for call in occurrence.calls {
            self.totals.calls_by_name.add(call.syscall, 1);
        }
    }

    /// Silenced calls are claimed too, or they would come back under another rule's name.
    fn claimant_of(&self, occurrence: &Occurrence) -> ClaimingRule {
        let calls = occurrence.calls;
        let is_runtimes_own = !calls.is_empty() && calls.iter().all(|call| call.is_runtimes_own);
        if is_runtimes_own || self.tuning.silences(occurrence.owner, occurrence.file) {
            ClaimingRule::SILENCED
        } else {
            self.claimant
        }
    }

    /// Reports one call that the fix does away with.
    pub fn report_needless(
        &mut self,
        fix: &'static Fix,
        call: HeldCall,
        owner: &ProcessLabel,
        file: Option<&[u8]>,
    ) {
        self.report(Occurrence {
            fix,
            sequence: &[call.syscall],
            calls: &[call],
            owner,
            file,
            calls_saved: 1,
            saved_ns: Some(call.work_ns),
        });
    }

    /// The fewest calls that make a run, for a rule with no default of its own.
    pub fn min_run(&self) -> usize {
        self.tuning.min_run.unwrap_or(MIN_RUN)
    }

    /// What the best compound call for this rule saves each time, which may well be nothing.
    pub fn compound_gain_ns(&self) -> f64 {
        self.costs
            .best_compound(self.rule)
            .map_or(0.0, |(_, gain_ns)| gain_ns)
    }
}
