//! Loops, and sequences that come again and again, made mostly of calls that no other rule has
//! claimed.
//!
//! A [`LoopFinder`] cuts each thread's calls into iterations of loops, and single calls. Iterations
//! are counted exactly. Among the single calls, every short stretch is counted, and of the
//! stretches that have a call in common only the heaviest is reported. The finder holds calls back
//! for a while, which gives the other rules time to claim theirs first.

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::sync::Arc;

use cordon_analysis::bounded::{Heaviest, hash_of};
use cordon_analysis::mining::{LoopFinder, Piece};
use cordon_analysis::{ProcessLabel, ResolvedCall};
use cordon_model::{Op, Syscall, ThreadId};
use rustc_hash::FxHashMap;

use crate::syscalls::channels::is_corking;
use crate::syscalls::context::{HeldCall, Occurrence, RuleContext};
use crate::syscalls::fix::Fix;
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};
use crate::syscalls::totals::PatternTotals;

pub const RULE: RuleDefinition = RuleDefinition {
    min_occurrences: 100,
    ..RuleDefinition::of::<FrequentSequence>(
        "frequent-sequence",
        "These calls come together at least this often, and no other rule knows them.",
    )
};

const REVIEW: Fix = Fix::new(
    "review",
    "Move out of the loop any whose effect lasts, or do more work each time round. Merging them \
     alone would save only the crossings.",
);

const STRETCH_LENGTHS: RangeInclusive<usize> = 3..=6;
const REPORTED: usize = 3;
/// A sequence is reported from one in this many of all calls.
const RAREST: u64 = 20;
/// Most stretches never come this often, so until then they are only counted.
const WARM_UP: u64 = 4;

#[derive(Default)]
struct FrequentSequence {
    threads: FxHashMap<ThreadId, MinedThread>,
    patterns: MinedPatterns,
}

struct MinedThread {
    loops: LoopFinder<HeldCall>,
    /// Its latest calls outside loops, back to one that another rule has.
    stretch: Vec<HeldCall>,
    owner: Arc<ProcessLabel>,
}

#[derive(Default)]
struct MinedPatterns {
    loops: Heaviest<PatternTotals, 128>,
    stretches: Heaviest<Stretch, 1024>,
    /// Scratch space, kept so that no call allocates.
    free_calls: Vec<HeldCall>,
    sequence: Vec<Syscall>,
}

#[derive(Default)]
struct Stretch {
    count: u64,
    /// `None` until the warm-up is over.
    totals: Option<Box<PatternTotals>>,
}

impl ConsolidationRule for FrequentSequence {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        let thread = self.threads.entry(call.raw.thread);
        let thread = thread.or_insert_with(|| MinedThread {
            loops: LoopFinder::default(),
            stretch: Vec::new(),
            owner: call.owner.clone(),
        });
        if !Arc::ptr_eq(&thread.owner, call.owner) {
            thread.owner = call.owner.clone();
        }
        let Syscall(symbol) = call.raw.syscall;
        let mut held = HeldCall::of(call);
        if is_real_work(call) {
            held.work_ns = 0.0;
        }
        thread.loops.push(symbol, held, |piece| {
            self.patterns
                .add(piece, &mut thread.stretch, &thread.owner, context);
        });
    }

    fn thread_done(&mut self, thread: ThreadId, context: &mut RuleContext) {
        if let Some(mut thread) = self.threads.remove(&thread) {
            thread.loops.finish(|piece| {
                self.patterns
                    .add(piece, &mut thread.stretch, &thread.owner, context);
            });
        }
    }

    fn own_totals(&self, all_calls: u64) -> Vec<&PatternTotals> {
        let matters =
            |totals: &PatternTotals| totals.calls * RAREST >= all_calls && totals.work_ns > 0.0;

        let mut loops = Vec::new();
        for (_, totals) in self.patterns.loops.sorted() {
            if matters(totals) && !is_variant(totals, &loops) {
                loops.push(totals);
            }
        }
        let mut stretches = Vec::new();
        for (_, stretch) in self.patterns.stretches.sorted() {
            if let Some(totals) = stretch.totals.as_deref()
                && matters(totals)
                && !shares_a_call(totals, &stretches)
                && !is_variant(totals, &loops)
            {
                stretches.push(totals);
            }
        }

        let mut found = [loops, stretches].concat();
        found.sort_by_key(|totals| Reverse(totals.calls));
        found.truncate(REPORTED);
        found
    }
}

impl MinedPatterns {
    fn add(
        &mut self,
        piece: Piece<HeldCall>,
        stretch: &mut Vec<HeldCall>,
        owner: &ProcessLabel,
        context: &mut RuleContext,
    ) {
        match piece {
            Piece::Single(&call) => {
                let is_claimed = context.claim(&[call]);
                if is_claimed && !context.tuning.silences(owner, None) {
                    self.extend_stretch(stretch, call, owner);
                } else {
                    stretch.clear();
                }
            }
            Piece::Iteration(calls) => {
                stretch.clear();
                self.add_iteration(calls, owner, context);
            }
        }
    }

    fn add_iteration(
        &mut self,
        calls: &[HeldCall],
        owner: &ProcessLabel,
        context: &mut RuleContext,
    ) {
        self.free_calls.clear();
        self.free_calls
            .extend(calls.iter().filter(|call| context.is_free(call)));
        let free = self.free_calls.len();
        let is_mostly_free = free > 1 && 2 * free > calls.len();
        if !is_mostly_free {
            return;
        }
        let is_claimed = context.claim(&self.free_calls);
        if !is_claimed || context.tuning.silences(owner, None) {
            return;
        }

        self.sequence.clear();
        self.sequence.extend(calls.iter().map(|call| call.syscall));
        // A sum over the edges is the same wherever the loop is entered.
        let key = edges_around(&self.sequence)
            .map(|edge| hash_of(hash_of(edge)))
            .fold(0, u64::wrapping_add);
        let totals = self.loops.add(key, free as u64, PatternTotals::default);
        totals.add(&occurrence(&self.sequence, &self.free_calls, owner));
    }

    /// Counts each stretch that ends with this call.
    fn extend_stretch(
        &mut self,
        stretch: &mut Vec<HeldCall>,
        call: HeldCall,
        owner: &ProcessLabel,
    ) {
        if stretch.len() == *STRETCH_LENGTHS.end() {
            stretch.remove(0);
        }
        stretch.push(call);
        for length in *STRETCH_LENGTHS.start()..=stretch.len() {
            self.add_stretch(&stretch[stretch.len() - length..], owner);
        }
    }

    fn add_stretch(&mut self, calls: &[HeldCall], owner: &ProcessLabel) {
        // One that ends as it begins could overlap itself.
        let repeats_start = |from: usize| {
            let mut pairs = calls[from..].iter().zip(calls);
            pairs.all(|(late, early)| late.syscall == early.syscall)
        };
        if (1..calls.len()).any(repeats_start) {
            return;
        }
        self.sequence.clear();
        self.sequence.extend(calls.iter().map(|call| call.syscall));

        let key = hash_of(&self.sequence);
        let calls_saved = calls.len() as u64 - 1;
        let stretch = self.stretches.add(key, calls_saved, Stretch::default);
        stretch.count += 1;
        if stretch.count < WARM_UP {
            return;
        }
        // The occurrence that ends the warm-up stands for those before it.
        let times = if stretch.totals.is_none() { WARM_UP } else { 1 };
        let totals = stretch.totals.get_or_insert_default();
        for _ in 0..times {
            totals.add(&occurrence(&self.sequence, calls, owner));
        }
    }
}

/// Each call of a loop's body with the next, and the last with the first.
fn edges_around(body: &[Syscall]) -> impl Iterator<Item = (&Syscall, &Syscall)> {
    body.iter().zip(body.iter().cycle().skip(1))
}

fn shares_a_call(pattern: &PatternTotals, others: &[&PatternTotals]) -> bool {
    let sequence = pattern.sequence();
    let mut their_calls = others.iter().flat_map(|other| other.sequence());
    their_calls.any(|call| sequence.contains(call))
}

/// Most of its edges are those of one of the loops, so it is the same code taking another branch.
fn is_variant(pattern: &PatternTotals, loops: &[&PatternTotals]) -> bool {
    let sequence = pattern.sequence();
    let edges = || sequence.iter().zip(sequence.iter().skip(1));
    loops.iter().any(|other| {
        let body = other.sequence();
        let shared = edges().filter(|&edge| edges_around(body).any(|own| own == edge));
        2 * shared.count() > edges().count()
    })
}

/// Moving data and waiting for it are what a program is there for. Their time is not at stake in a
/// sequence, and a sequence with nothing else is the least that a server or a filter can do.
fn is_real_work(call: &ResolvedCall) -> bool {
    matches!(
        call.op,
        Op::Wait | Op::Read | Op::ReadAt | Op::Write | Op::WriteAt | Op::Copy
    ) || is_corking(call)
}

fn occurrence<'a>(
    sequence: &'a [Syscall],
    calls: &'a [HeldCall],
    owner: &'a ProcessLabel,
) -> Occurrence<'a> {
    Occurrence {
        fix: &REVIEW,
        sequence,
        calls,
        owner,
        file: None,
        calls_saved: calls.len() as u64 - 1,
        saved_ns: None,
    }
}
