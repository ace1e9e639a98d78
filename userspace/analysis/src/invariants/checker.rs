//! Sends each step to the part that judges it, and gathers the verdicts.

use std::cmp::Reverse;
use std::mem;

use cordon_model::invariants::{self, Action, CheckStep, Summary, TargetEnding};
use cordon_model::{Event, Snapshot};

use super::abandoned::AbandonedLocks;
use super::balances::Balances;
use super::checkpoint::Checkpoints;
use super::contention::Waits;
use super::findings::Findings;
use super::hangs::Hangs;
use super::latent;
use super::locks::LockChecker;
use super::origins::AwaitedOrigins;
use super::suppress::Suppressions;
use super::wording;
use crate::core::account::Account;
use crate::core::run::RunState;

/// The account of the invariants job.
#[derive(Default)]
pub struct Checker {
    locks: LockChecker,
    abandoned: AbandonedLocks,
    hangs: Hangs,
    origins: AwaitedOrigins,
    balances: Balances,
    waits: Waits,
    findings: Findings,
    checkpoints: Checkpoints,
    ending: Option<TargetEnding>,
    /// What a recording that is being read says that its current run found.
    replayed: Summary,
    /// The same, for its earlier runs.
    replayed_earlier: Summary,
}

impl Account for Checker {
    fn observe(&mut self, event: &Event, _run: &mut RunState) {
        match event {
            Event::Invariant(event) => self.check(event),
            Event::Start(_) => append(&mut self.replayed_earlier, mem::take(&mut self.replayed)),
            _ => {}
        }
    }

    fn fill(&self, snapshot: &mut Snapshot, _run: &RunState, _in_flight: &[Event]) {
        snapshot.invariants = self.summary();
    }

    /// Grows whenever a violation is found or its verdict changes, but not for a repeat.
    fn revision(&self) -> u64 {
        self.findings.revision
    }

    fn omits_from_recording(&self, event: &Event) -> bool {
        matches!(event, Event::Invariant(_))
    }

    fn is_checkpoint_due(&mut self, tick_ns: u64) -> bool {
        self.checkpoints.is_due(self.findings.revision, tick_ns)
    }

    fn checkpoint(&mut self) -> Option<Event> {
        self.checkpoints.take(self.summary())
    }
}

impl Checker {
    pub fn check(&mut self, event: &invariants::Event) {
        use invariants::Event;
        match event {
            Event::Rules(rules) => {
                self.balances = Balances::new(&rules.balances);
                self.findings.suppressions = Suppressions::new(&rules.suppressions);
            }
            Event::Step(step) => self.step(step),
            Event::End(space, ending) => {
                self.locks.end(*space);
                self.abandoned.end(*space);
                self.origins.end(*space);
                self.balances.end(*space, *ending, &mut self.findings);
            }
            Event::Waits(graph) => {
                // The daemon, and a check that is killed, never say more than this.
                self.ending = Some(TargetEnding {
                    still_runs: !graph.has_ended,
                    ..TargetEnding::default()
                });
                let graph = self.origins.name_locks(graph);
                self.hangs.judge(&graph, &mut self.findings);
            }
            Event::Ended(ending) => self.ending = Some(*ending),
            Event::NamedProcessEnded(_) => {}
            Event::Findings(summary) => self.replayed = (**summary).clone(),
            Event::Gap => self.findings.has_gap = true,
            Event::Unchecked(what) => self.findings.note_unchecked(what),
            Event::ModuleNeverLoaded(name) => {
                let what = format!("module {name}, which was never loaded");
                self.findings.note_unchecked(&what);
            }
        }
    }

    fn step(&mut self, step: &CheckStep) {
        self.abandoned.step(step, &mut self.findings);
        self.origins.step(step);
        match &step.action {
            Action::Waited(waits) => self.waits.add_waits(step, *waits),
            Action::KeptWaiting(holds) => self.waits.add_holds(step, *holds),
            Action::Count(call) => self.balances.count(step, *call, &mut self.findings),
            Action::Fault(fault) => self.findings.add(wording::fault(step, fault)),
            _ => self.locks.step(step, &mut self.findings),
        }
    }

    pub fn summary(&self) -> Summary {
        let misfits = self.balances.misfits();
        let rule_fits = |rule| !misfits.contains_key(&rule);
        let unchecked = self.findings.unchecked.iter().cloned();
        let mut summary = Summary {
            violations: self.findings.violations(rule_fits),
            suppressed_violations: self.findings.suppressed(),
            blocked: self.hangs.blocked(),
            contention: self.waits.rows(),
            rule_errors: misfits.into_values().collect(),
            unchecked: unchecked.chain(self.balances.idle_rules()).collect(),
            ending: self.ending,
        };
        // A program that went on to finish by itself did not hang.
        if !self.ending.is_some_and(TargetEnding::is_clean) {
            summary.violations.extend(self.hangs.possible());
        }
        latent::drop_those_that_happened(&mut summary.violations);
        append(&mut summary, self.replayed_earlier.clone());
        append(&mut summary, self.replayed.clone());

        summary
            .violations
            .sort_by_key(|violation| (violation.confidence, !violation.deadlocked));
        summary.contention.sort_by_key(|row| Reverse(row.wait_ns));
        summary
    }
}

fn append(summary: &mut Summary, more: Summary) {
    summary.violations.extend(more.violations);
    summary.suppressed_violations = summary
        .suppressed_violations
        .saturating_add(more.suppressed_violations);
    summary.blocked.extend(more.blocked);
    summary.contention.extend(more.contention);
    summary.rule_errors.extend(more.rule_errors);
    summary.unchecked.extend(more.unchecked);
    summary.ending = more.ending.or(summary.ending);
}
