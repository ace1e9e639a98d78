//! Calls and time by stack, which flame graphs and profiles are made of.
//!
//! Only a few calls have a stack, but the totals are exact. So the totals are divided from the top
//! down: the run's time among its programs, a program's among its system calls, and a system call's
//! among the stacks at which it was sampled. What is left at each level gets a row of its own: the
//! time between calls, and the calls with no stack. No division loses a nanosecond, so the rows add
//! up to the report's figures.
//!
//! This file gathers the sums, `sharing` divides them, and `folding` keeps the list short.

mod folding;
mod sharing;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use cordon_model::syscalls::{StackRow, Summary};
use cordon_model::{Frame, Sample, StackId, Syscall};
use rustc_hash::FxHashMap;

use self::sharing::{CallShares, Figures, StackSamples, share_among_programs};
use super::by_syscall::BySyscall;
use super::filter::Filter;
use super::sites::Sites;
use super::wall::{ProgramId, WallReport};

/// Samples at further places are ignored, and their calls have no stack. One run has at most 50,000
/// stacks.
const MAX_PLACES: usize = 200_000;

/// Which rows a snapshot's `stacks` has.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum StackDetail {
    /// None, which spares each call the work.
    Nothing,
    /// The heaviest stacks. The others are added to rows with no stack.
    #[default]
    Heaviest,
    Every,
}

/// A stack's frames, innermost first. Equal stacks of different runs thus share a row.
type NamedStack<'a> = &'a [Arc<Frame>];

/// One system call of one program, and the stack that it was made from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CallPlace {
    pub program: ProgramId,
    pub syscall: Syscall,
    /// `None` stands for all of the program's calls of this kind, sampled or not.
    pub stack: Option<StackId>,
}

/// Time asleep, divided by whether it held the work up.
#[derive(Clone, Copy, Default)]
pub struct BlockedTime {
    pub held_ns: u64,
    pub idle_ns: u64,
}

/// The judged waits, by place. Those with a stack are estimates from samples.
#[derive(Clone, Default)]
pub struct WaitsByPlace(FxHashMap<CallPlace, BlockedTime>);

impl WaitsByPlace {
    pub fn add(&mut self, place: CallPlace, time: BlockedTime) {
        if self.0.len() < MAX_PLACES || self.0.contains_key(&place) {
            let sum = self.0.entry(place).or_default();
            sum.held_ns = sum.held_ns.saturating_add(time.held_ns);
            sum.idle_ns = sum.idle_ns.saturating_add(time.idle_ns);
        }
    }
}

/// A call, as the tracker of time has counted it.
#[derive(Clone, Copy)]
pub struct ChargedCall {
    pub program: ProgramId,
    /// The tracer's cost is included.
    pub cpu_ns: u64,
}

#[derive(Default)]
struct CallSums {
    calls: u64,
    cpu_ns: u64,
}

/// The calls of the selected processes and times, by program and by sampled stack.
#[derive(Default)]
pub struct StackAccount {
    pub detail: StackDetail,
    /// By the index of the program's id.
    programs: Vec<BySyscall<CallSums>>,
    samples: FxHashMap<CallPlace, StackSamples>,
}

/// A row whose frames have not been copied yet.
struct DraftRow<'a> {
    comm: &'a str,
    call: Option<Cow<'a, str>>,
    stack: Option<NamedStack<'a>>,
    figures: Figures,
}

/// One program's system calls, by name, whatever their ABI.
type ProgramCalls<'a> = BTreeMap<Cow<'static, str>, CallShares<'a>>;

impl StackAccount {
    /// This is on the hot path of `cordon report`.
    #[inline]
    pub fn add_call(&mut self, call: ChargedCall, syscall: Syscall, sample: Option<Sample>) {
        // Only a damaged recording has such an id, and it would make every table large.
        if usize::from(syscall.0) >= Syscall::IDS {
            return;
        }
        let index = call.program.index();
        if index >= self.programs.len() {
            self.programs.resize_with(index + 1, BySyscall::default);
        }
        let sums = self.programs[index].get_or_insert_with(syscall, CallSums::default);
        sums.calls += 1;
        sums.cpu_ns = sums.cpu_ns.saturating_add(call.cpu_ns);
        if let Some(sample) = sample {
            self.add_sample(call, syscall, sample);
        }
    }

    #[cold]
    fn add_sample(&mut self, call: ChargedCall, syscall: Syscall, sample: Sample) {
        let place = CallPlace {
            program: call.program,
            syscall,
            stack: Some(sample.stack),
        };
        if self.samples.len() < MAX_PLACES || self.samples.contains_key(&place) {
            let samples = self.samples.entry(place).or_default();
            samples.add_call(sample.weight, call.cpu_ns);
        }
    }

    /// Adds the rows to a summary that has its calls and its time.
    pub fn fill(&self, summary: &mut Summary, wall: &WallReport, sites: &Sites, filter: &Filter) {
        let mut rows = self.shared_rows(summary, wall, sites);
        rows.retain(|row| match &row.call {
            Some(name) => filter.has_call_named(name),
            None => filter.calls.is_empty(),
        });
        add_unattributed_calls(&mut rows, summary);
        rows.retain(|row| row.figures != Figures::default());

        folding::sort(&mut rows);
        let mut omitted = 0;
        if self.detail == StackDetail::Heaviest {
            omitted = folding::fold(&mut rows);
        }
        summary.stacks = rows.iter().map(DraftRow::finish).collect();
        summary.omitted.stacks = omitted;
    }

    fn shared_rows<'a>(
        &self,
        summary: &Summary,
        wall: &'a WallReport,
        sites: &'a Sites,
    ) -> Vec<DraftRow<'a>> {
        let programs = wall.programs();
        let calls = self.calls_by_program(programs.len(), wall.waits_by_place(), sites);
        let walls: Vec<_> = programs.iter().map(|program| program.wall).collect();
        let times = share_among_programs(&summary.wall, &walls);

        let mut rows = Vec::new();
        for ((program, time), mut calls) in programs.iter().zip(times).zip(calls) {
            let comm = match program.comm {
                "" => StackRow::UNKNOWN_PROGRAM,
                comm => comm,
            };
            rows.push(DraftRow {
                comm,
                call: None,
                stack: None,
                figures: time.share_among_calls(calls.values_mut().collect()),
            });
            for (name, call) in calls {
                for share in call.share_among_stacks() {
                    rows.push(DraftRow {
                        comm,
                        call: Some(name.clone()),
                        stack: share.stack,
                        figures: share.figures,
                    });
                }
            }
        }
        rows
    }

    /// A sample whose stack has no name is left out, as in a recording that is cut short.
    fn calls_by_program<'a>(
        &self,
        programs: usize,
        waits: &WaitsByPlace,
        sites: &'a Sites,
    ) -> Vec<ProgramCalls<'a>> {
        let mut all: Vec<_> = (0..programs).map(|_| ProgramCalls::new()).collect();
        for (calls, table) in all.iter_mut().zip(&self.programs) {
            for (syscall, sums) in table.iter() {
                let call = calls.entry(syscall.name()).or_default();
                call.total.add(&Figures {
                    calls: sums.calls,
                    on_cpu_ns: sums.cpu_ns,
                    ..Figures::default()
                });
            }
        }
        let named = |place: &CallPlace| sites.whole_stack(place.stack?);
        for (place, samples) in &self.samples {
            if let Some(stack) = named(place) {
                let call = all[place.program.index()].entry(place.syscall.name());
                call.or_default().at(stack).add(samples);
            }
        }
        for (place, &time) in &waits.0 {
            let call = all[place.program.index()].entry(place.syscall.name());
            let call = call.or_default();
            if place.stack.is_none() {
                call.total.add(&time.into());
            } else if let Some(stack) = named(place) {
                call.at(stack).waits.add(&time.into());
            }
        }
        all
    }
}

impl DraftRow<'_> {
    fn finish(&self) -> StackRow {
        let figures = self.figures;
        let frames = self.stack.unwrap_or_default().iter();
        StackRow {
            comm: self.comm.into(),
            call: self.call.as_deref().map(String::from),
            frames: frames.map(|frame| Frame::clone(frame)).collect(),
            calls: figures.calls,
            on_cpu_ns: figures.on_cpu_ns,
            blocked_ns: figures.held_ns.saturating_add(figures.idle_ns),
            idle_ns: figures.idle_ns,
        }
    }
}

/// Adds the calls that the summary counts and no program has, as with `--counts`.
fn add_unattributed_calls(rows: &mut Vec<DraftRow>, summary: &Summary) {
    let mut attributed = FxHashMap::<&str, u64>::default();
    for row in rows.iter() {
        if let Some(name) = &row.call {
            *attributed.entry(name).or_default() += row.figures.calls;
        }
    }
    let mut unattributed = Vec::new();
    for call in &summary.calls {
        let known = attributed.get(call.name.as_str()).copied().unwrap_or(0);
        unattributed.push(DraftRow {
            comm: StackRow::UNKNOWN_PROGRAM,
            call: Some(call.name.clone().into()),
            stack: None,
            figures: Figures {
                calls: call.count.saturating_sub(known),
                ..Figures::default()
            },
        });
    }
    rows.extend(unattributed);
}
