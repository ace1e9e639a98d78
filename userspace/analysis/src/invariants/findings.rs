//! The violations so far, with repeats merged.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use cordon_model::invariants::{Confidence, Kind, Space, Trace, Violation};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::suppress::Suppressions;

/// Of each confidence, so that doubtful ones never crowd out a confirmed one.
const MAX_DISTINCT: usize = 1000;
const MAX_UNCHECKED: usize = 50;
/// One frame would merge all the users of a wrapper, and the whole stack would merge too little.
const FRAMES_COMPARED: usize = 2;

/// A violation, with what is needed to revise the verdict on it later.
pub struct Evidence {
    /// Its confidence follows from its doubt, when it is shown.
    pub violation: Violation,
    pub space: Space,
    /// The threads whose orders it rests on.
    pub witnesses: Vec<u64>,
    /// The index of the balance rule that it breaks, if any.
    pub rule: Option<usize>,
}

/// The distinct violations, and what could not be checked.
#[derive(Default)]
pub struct Findings {
    pub suppressions: Suppressions,
    /// Steps have been lost, so any later violation is in doubt.
    pub has_gap: bool,
    pub unchecked: BTreeSet<String>,
    pub revision: u64,
    list: Vec<Evidence>,
    /// By likeness, the position in `list`; or `None` for what is suppressed.
    index: FxHashMap<u64, Option<usize>>,
}

impl Findings {
    pub fn add(&mut self, mut evidence: Evidence) {
        // A hang rests on no earlier event.
        if self.has_gap && evidence.violation.kind != Kind::Hang {
            evidence
                .violation
                .doubt
                .get_or_insert_with(|| "events were lost before it".into());
        }
        let is_suppressed = self.suppressions.hide(&evidence.violation);
        let key =
            FxBuildHasher.hash_one((likeness(&evidence.violation), evidence.rule, is_suppressed));
        match self.index.get(&key) {
            Some(&Some(position)) => self.merge(position, evidence),
            Some(None) => {}
            None if is_suppressed => {
                self.index.insert(key, None);
            }
            None if self.is_full_of(&evidence) => {
                self.note_unchecked("distinct violations after the first 1000")
            }
            None => {
                self.index.insert(key, Some(self.list.len()));
                self.list.push(evidence);
                self.revision += 1;
            }
        }
    }

    /// A deadlock of locks whose orders were watched is reported once, as the violation that says
    /// where they were taken.
    pub fn add_hang(&mut self, hang: Evidence) {
        let mut violations = self.list.iter_mut().map(|old| &mut old.violation);
        match violations.find(|old| foretells(old, &hang.violation)) {
            Some(cause) => {
                cause.deadlocked = true;
                self.revision += 1;
            }
            None => self.add(hang),
        }
    }

    fn is_full_of(&self, new: &Evidence) -> bool {
        let is_alike =
            |old: &&Evidence| old.violation.doubt.is_some() == new.violation.doubt.is_some();
        self.list.len() >= MAX_DISTINCT && self.list.iter().filter(is_alike).count() >= MAX_DISTINCT
    }

    pub fn note_unchecked(&mut self, what: &str) {
        let what = if self.unchecked.len() < MAX_UNCHECKED {
            what
        } else {
            "more than is listed here"
        };
        if !self.unchecked.contains(what) {
            self.unchecked.insert(what.into());
        }
    }

    /// Merges a repeat into the earlier violation, and keeps the stronger evidence.
    fn merge(&mut self, position: usize, mut new: Evidence) {
        let old = &mut self.list[position];
        let strength = |evidence: &Evidence| {
            (
                evidence.violation.deadlocked,
                evidence.violation.doubt.is_none(),
            )
        };
        // A deadlock is the same occurrence as the order that led to it.
        let mut count = old.violation.count;
        if !new.violation.deadlocked {
            count += new.violation.count;
        }
        if strength(&new) > strength(old) {
            std::mem::swap(old, &mut new);
            self.revision += 1;
        }
        old.violation.count = count;
        if new.violation.doubt.is_none() && old.violation.doubt.is_some() {
            old.violation.doubt = None;
            self.revision += 1;
        }
    }

    /// The thread turns out to have held a lock all along, which may have kept its orders apart
    /// from others.
    pub fn doubt_orders_of(&mut self, space: Space, thread: u64) {
        for evidence in &mut self.list {
            if evidence.space == space
                && evidence.witnesses.contains(&thread)
                && evidence.violation.doubt.is_none()
            {
                evidence.violation.doubt = Some(super::orders::HELD_EARLIER.into());
                self.revision += 1;
            }
        }
    }

    pub fn violations(&self, rule_fits: impl Fn(usize) -> bool) -> Vec<Violation> {
        let shown = self
            .list
            .iter()
            .filter(|evidence| evidence.rule.is_none_or(&rule_fits));
        let judge = |Evidence { violation, .. }: &Evidence| Violation {
            confidence: if violation.doubt.is_some() {
                Confidence::Possible
            } else {
                Confidence::Confirmed
            },
            ..violation.clone()
        };
        shown.map(judge).collect()
    }

    pub fn suppressed(&self) -> u64 {
        self.index
            .values()
            .filter(|position| position.is_none())
            .count() as u64
    }
}

/// Whether it is a confirmed violation on just the locks of this hang.
fn foretells(violation: &Violation, hang: &Violation) -> bool {
    let locks = |violation: &Violation| -> BTreeSet<_> {
        let pid = violation.threads.first().and_then(|thread| thread.pid);
        let objects = violation.objects.iter();
        objects.map(|lock| (pid, lock.address.clone())).collect()
    };
    let is_left_by_fork = violation.kind == Kind::ExitHoldingLock && violation.deadlocked;
    (is_left_by_fork || matches!(violation.kind, Kind::LockOrder | Kind::SelfDeadlock))
        && violation.doubt.is_none()
        && locks(violation) == locks(hang)
}

/// The same for the same mistake in the code, whichever thread, process or object it befalls.
fn likeness(violation: &Violation) -> u64 {
    if violation.kind == Kind::LockOrder
        && let Some(variables) = variable_names(violation)
    {
        let first_stack = violation.stacks.first();
        let first_frame = first_stack.and_then(|trace| Trace::own_frames(&trace.frames).first());
        return FxBuildHasher.hash_one((variables, first_frame.map(|frame| &frame.module)));
    }
    if violation.kind == Kind::Hang {
        // The innermost frames of any two hangs are the C library's.
        let frames = violation.stacks.iter().flat_map(|trace| &trace.frames);
        let places = BTreeSet::from_iter(frames.map(|frame| (&frame.function, frame.line)));
        return FxBuildHasher.hash_one((violation.kind, places));
    }
    let places: BTreeSet<_> = violation.stacks.iter().map(hash_of_place).collect();
    FxBuildHasher.hash_one((violation.kind, places))
}

/// The names of its objects, if each is a whole variable rather than a part of one.
fn variable_names(violation: &Violation) -> Option<BTreeSet<&str>> {
    violation
        .objects
        .iter()
        .map(|object| {
            let variable = object.name.as_deref().filter(|_| object.origin.is_empty());
            variable.filter(|name| !name.contains('+'))
        })
        .collect()
}

fn hash_of_place(trace: &Trace) -> u64 {
    let frames: Vec<_> = Trace::own_frames(&trace.frames)
        .iter()
        .take(FRAMES_COMPARED)
        .map(|frame| {
            // An unrolled loop has many addresses on one line.
            let position = frame.line.map_or(frame.address, u64::from);
            (&frame.module, &frame.function, position)
        })
        .collect();
    FxBuildHasher.hash_one(frames)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evidence(rule: usize, is_doubtful: bool, deadlocked: bool) -> Evidence {
        let violation = Violation {
            doubt: is_doubtful.then(String::new),
            deadlocked,
            ..Violation::default()
        };
        Evidence {
            violation,
            space: Space(1),
            witnesses: Vec::new(),
            rule: Some(rule),
        }
    }

    #[test]
    fn doubtful_findings_neither_displace_nor_crowd_out_a_confirmed_one() {
        let mut findings = Findings::default();
        findings.add(evidence(0, false, false));
        for rule in 0..3 * MAX_DISTINCT {
            findings.add(evidence(rule, true, true));
        }
        findings.add(evidence(usize::MAX, false, false));
        let all = findings.violations(|_| true);
        let confirmed = all
            .iter()
            .filter(|violation| violation.confidence == Confidence::Confirmed);
        assert_eq!(
            confirmed
                .map(|violation| violation.deadlocked)
                .collect::<Vec<_>>(),
            [true, false]
        );
        assert_eq!(all.len(), MAX_DISTINCT + 2);
    }
}
