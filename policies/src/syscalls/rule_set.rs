//! Runs all the rules over one stream of calls.

use std::cmp::Reverse;

use cordon_analysis::{CallObserver, FileId, ResolvedCall, RunFacts};
use cordon_model::syscalls::calibration::Calibration;
use cordon_model::syscalls::{Candidate, Part};
use cordon_model::{ProcessId, ThreadId};

use super::candidate::{CandidateMaker, KeptShare};
use super::claims::{CallClaims, ClaimingRule};
use super::compound::CompoundAdvice;
use super::context::RuleContext;
use super::custom;
use super::dispatch::{Dispatch, Interest, RuleMask};
use super::exchanges::{ExchangeEvent, ExchangeTracker, Reporter};
use super::forms;
use super::programs;
use super::ranking::{self, Finding, UnexplainedCalls};
use super::rule::{ConsolidationRule, MIN_OCCURRENCES};
use super::rules::RULES;
use super::settings::{Settings, Tuning};
use super::totals::{CallCounts, PatternTotals};

const _: () = assert!(RULES.len() <= RuleMask::CAPACITY);

/// The user's own sequences, and then the built-in rules.
pub struct RuleSet {
    rules: Vec<ActiveRule>,
    /// How many of them are the user's, which are given every call.
    own_rules: usize,
    dispatch: Dispatch,
    exchanges: ExchangeTracker,
    claims: CallClaims,
    costs: Calibration,
}

struct ActiveRule {
    name: String,
    problem: String,
    compound: Option<CompoundAdvice>,
    tuning: Tuning,
    matcher: Box<dyn ConsolidationRule>,
    totals: PatternTotals,
    interest: Interest,
}

impl ActiveRule {
    /// Lets the rule act, with its context. `index` is its place among the rules.
    #[inline]
    fn run(
        &mut self,
        index: usize,
        costs: &Calibration,
        claims: &mut CallClaims,
        act: impl Fn(&mut dyn ConsolidationRule, &mut RuleContext),
    ) {
        let mut context = RuleContext {
            rule: &self.name,
            tuning: &self.tuning,
            costs,
            claimant: ClaimingRule::of_rule(index),
            claims,
            totals: &mut self.totals,
            interest: &mut self.interest,
        };
        act(self.matcher.as_mut(), &mut context);
    }
}

impl RuleSet {
    pub fn new(settings: &Settings, costs: Calibration) -> Self {
        let own = settings.sequences().iter().map(|sequence| ActiveRule {
            name: sequence.name.clone(),
            problem: sequence.advice.clone(),
            compound: None,
            tuning: settings.tuning(&sequence.name, MIN_OCCURRENCES),
            matcher: custom::new(sequence),
            totals: PatternTotals::default(),
            interest: Interest::default(),
        });
        let built_in = RULES.iter().map(|definition| ActiveRule {
            name: definition.name.into(),
            problem: definition.problem.into(),
            compound: definition.compound,
            tuning: settings.tuning(definition.name, definition.min_occurrences),
            matcher: (definition.new)(),
            totals: PatternTotals::default(),
            interest: Interest::default(),
        });
        let wanted: Vec<_> = RULES.iter().map(|definition| definition.wants).collect();
        Self {
            rules: own.chain(built_in).collect(),
            own_rules: settings.sequences().len(),
            dispatch: Dispatch::new(&wanted),
            exchanges: ExchangeTracker::default(),
            claims: CallClaims::default(),
            costs,
        }
    }

    #[inline]
    fn notify(&mut self, index: usize, act: impl Fn(&mut dyn ConsolidationRule, &mut RuleContext)) {
        let rule = &mut self.rules[index];
        let interest_before = rule.interest;
        rule.run(index, &self.costs, &mut self.claims, act);
        if rule.interest != interest_before
            && let Some(place) = index.checked_sub(self.own_rules)
        {
            self.dispatch.set_interest(place, rule.interest);
        }
    }

    /// Gives the tracker of exchanges a call or a closed file, and passes on what it reports.
    #[inline]
    fn track(&mut self, act: impl Fn(&mut ExchangeTracker, &Calibration, Reporter)) {
        let mut report = |traffic: ExchangeEvent| {
            for place in self.dispatch.for_exchanges() {
                let index = self.own_rules + place;
                self.rules[index].run(index, &self.costs, &mut self.claims, |rule, context| {
                    rule.traffic(&traffic, context);
                });
            }
        };
        act(&mut self.exchanges, &self.costs, &mut report);
    }

    fn maker<'a>(&'a self, rule: &'a ActiveRule, run: RunFacts<'a>) -> CandidateMaker<'a> {
        CandidateMaker {
            rule: &rule.name,
            problem: &rule.problem,
            compound: rule.compound,
            tuning: &rule.tuning,
            costs: &self.costs,
            sites: run.sites,
            kept: KeptShare::even(1.0),
        }
    }

    /// The rules that have taken calls over and yet have nothing to report. Those calls count for
    /// the rules that had them.
    fn withdrawn(&self, run: RunFacts) -> Vec<ClaimingRule> {
        let mut withdrawn = Vec::new();
        for (index, rule) in self.rules.iter().enumerate() {
            let claimant = ClaimingRule::of_rule(index);
            let mut takeovers = self.claims.takeovers().iter();
            if takeovers.any(|takeover| takeover.by == claimant)
                && self.findings(rule, claimant, &[], run).is_empty()
            {
                withdrawn.push(claimant);
            }
        }
        withdrawn
    }

    /// One rule's candidates, not yet judged.
    fn findings<'a>(
        &self,
        rule: &'a ActiveRule,
        claimant: ClaimingRule,
        withdrawn: &[ClaimingRule],
        run: RunFacts,
    ) -> Vec<Finding<'a>> {
        let mut patterns = rule.matcher.own_totals(self.claims.calls_so_far());
        patterns.push(&rule.totals);
        let maker = CandidateMaker {
            kept: self.kept_share(claimant, withdrawn, &patterns),
            ..self.maker(rule, run)
        };

        let mut found = Vec::new();
        for totals in patterns {
            let Some(mut candidate) = maker.candidate(totals) else {
                continue;
            };
            candidate.parts = self.parts(claimant);
            let Some(mut candidate) = rule.matcher.review(candidate, run) else {
                continue;
            };
            programs::name_setting(&mut candidate);
            forms::count_apart(&mut candidate, totals, run.summary);
            found.push(Finding {
                candidate,
                calls: &totals.calls_by_name,
                is_a_long_wait: rule.matcher.is_a_long_wait(),
                saving_is_progress: totals.delays.is_none() && rule.matcher.saving_is_progress(),
            });
        }
        found
    }

    /// The share of these patterns that no other rule has taken over.
    fn kept_share(
        &self,
        claimant: ClaimingRule,
        withdrawn: &[ClaimingRule],
        patterns: &[&PatternTotals],
    ) -> KeptShare {
        let takeovers = self.claims.takeovers().iter();
        let lost = takeovers
            .filter(|takeover| takeover.from == claimant && !withdrawn.contains(&takeover.by));
        let lost_calls: u64 = lost.clone().map(|takeover| takeover.calls).sum();
        let calls: u64 = patterns.iter().map(|totals| totals.calls).sum();
        let of_calls = calls.saturating_sub(lost_calls) as f64 / calls.max(1) as f64;

        let lost_ns: f64 = lost.map(|takeover| takeover.work_ns).sum();
        let in_calls = |totals: &&PatternTotals| totals.work_ns - totals.other_work_ns;
        let work_ns: f64 = patterns.iter().map(in_calls).sum();
        if work_ns < 1.0 {
            return KeptShare::even(of_calls);
        }
        let of_time = (1.0 - lost_ns / work_ns).max(0.0);
        KeptShare { of_calls, of_time }
    }

    /// What a rule has taken over from others, the most time first.
    fn parts(&self, claimant: ClaimingRule) -> Vec<Part> {
        let mut parts = Vec::new();
        for (index, rule) in self.rules.iter().enumerate() {
            for takeover in self.claims.takeovers() {
                if takeover.by == claimant && takeover.from == ClaimingRule::of_rule(index) {
                    parts.push(Part {
                        rule: rule.name.clone(),
                        calls: takeover.calls,
                        time_spent_ns: takeover.work_ns as u64,
                    });
                }
            }
        }
        parts.sort_by_key(|part| Reverse(part.time_spent_ns));
        parts
    }
}

impl CallObserver for RuleSet {
    fn call(&mut self, call: &ResolvedCall) {
        self.claims.begin(call);
        let give_call = |rule: &mut dyn ConsolidationRule, context: &mut RuleContext| {
            rule.call(call, context);
        };
        for index in 0..self.own_rules {
            self.notify(index, give_call);
        }
        for place in self.dispatch.for_call(call.raw.syscall) {
            self.notify(self.own_rules + place, give_call);
        }
        self.track(|exchanges, costs, report| exchanges.call(call, costs, report));
    }

    fn file_done(&mut self, file: FileId) {
        self.track(|exchanges, costs, report| exchanges.file_done(file, costs, report));
        for place in self.dispatch.for_closed_file() {
            let index = self.own_rules + place;
            self.notify(index, |rule, context| rule.file_done(file, context));
        }
    }

    fn thread_done(&mut self, thread: ThreadId) {
        for index in 0..self.rules.len() {
            self.notify(index, |rule, context| rule.thread_done(thread, context));
        }
    }

    fn process_done(&mut self, process: ProcessId) {
        self.exchanges.process_done(process);
        for rule in &mut self.rules {
            rule.matcher.process_done(process);
        }
    }

    fn candidates(&self, run: RunFacts) -> Vec<Candidate> {
        let mut found = Vec::new();
        let mut silenced = CallCounts::default();
        let withdrawn = self.withdrawn(run);
        for (index, rule) in self.rules.iter().enumerate() {
            found.extend(self.findings(rule, ClaimingRule::of_rule(index), &withdrawn, run));
            if rule.tuning.has_silences() {
                silenced.add_all(&rule.totals.calls_by_name);
            }
        }
        ranking::judge(&mut found, run);

        let rest = UnexplainedCalls::after(&found, silenced, self.claims.calls_so_far(), run);
        let mut storms = Vec::new();
        for rule in &self.rules {
            storms.extend(rule.matcher.catch_rest(&self.maker(rule, run), &rest));
        }
        ranking::in_order(found, storms, &rest)
    }
}
