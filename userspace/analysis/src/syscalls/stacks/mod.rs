//! Calls and time by stack, which flame graphs and profiles are made of.
//!
//! Only a few calls have a stack, but the totals are exact. So the totals are divided from the top
//! down: the run's time among its programs, a program's among its system calls, and a system call's
//! among the stacks at which it was sampled. What is left at each level gets a row of its own: the
//! time between calls, and the calls with no stack. No division loses a nanosecond, so the rows add
//! up to the report's figures.
//!
//! This file gathers the sums, `sharing` divides them, and `folding` keeps the list short.

mod catalogue;
mod folding;
mod sharing;

use std::borrow::Cow;
use std::collections::BTreeMap;

use cordon_model::syscalls::{StackRow, Summary};
use cordon_model::{Frame, Sample, StackId, Syscall};
use rustc_hash::FxHashMap;

use self::catalogue::{NamedStack, StackCatalogue};
use self::sharing::{CallShares, Figures, StackSamples, share_among_programs};
use super::by_syscall::BySyscall;
use super::filter::Filter;
use super::wall::{ProgramId, WallReport};

/// Samples at further places are ignored, and their calls have no stack. One run has at most 20,000
/// stacks.
const MAX_PLACES: usize = 200_000;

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
    /// The rows are not to be folded.
    pub keeps_every_row: bool,
    /// By the index of the program's id.
    programs: Vec<BySyscall<CallSums>>,
    samples: FxHashMap<CallPlace, StackSamples>,
    catalogue: StackCatalogue,
}

/// A row whose frames have not been copied yet.
struct DraftRow<'a> {
    comm: &'a str,
    call: Option<Cow<'a, str>>,
    stack: Option<NamedStack>,
    figures: Figures,
}

/// One program's system calls, by name, whatever their ABI.
type ProgramCalls = BTreeMap<Cow<'static, str>, CallShares>;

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

    /// `stack` is unique across runs.
    pub fn name(&mut self, stack: StackId, frames: &[Frame]) {
        self.catalogue.add(stack, frames);
    }

    /// Adds the rows to a summary that has its calls and its time.
    pub fn fill(&self, summary: &mut Summary, wall: &WallReport, filter: &Filter) {
        let mut rows = self.shared_rows(summary, wall);
        rows.retain(|row| match &row.call {
            Some(name) => filter.has_call_named(name),
            None => filter.calls.is_empty(),
        });
        add_unattributed_calls(&mut rows, summary);
        rows.retain(|row| row.figures != Figures::default());

        folding::sort(&mut rows);
        let mut omitted = 0;
        if !self.keeps_every_row {
            omitted = folding::fold(&mut rows);
        }
        summary.stacks = rows.iter().map(|row| self.finish(row)).collect();
        summary.omitted.stacks = omitted;
    }

    fn shared_rows<'a>(&self, summary: &Summary, wall: &'a WallReport) -> Vec<DraftRow<'a>> {
        let programs = wall.programs();
        let calls = self.calls_by_program(programs.len(), wall.waits_by_place());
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
    fn calls_by_program(&self, programs: usize, waits: &WaitsByPlace) -> Vec<ProgramCalls> {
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
        let named = |place: &CallPlace| self.catalogue.find(place.stack?);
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

    fn finish(&self, row: &DraftRow) -> StackRow {
        let figures = row.figures;
        let frames = row.stack.map(|stack| self.catalogue.frames(stack));
        StackRow {
            comm: row.comm.into(),
            call: row.call.as_deref().map(String::from),
            frames: frames.unwrap_or_default(),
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
