//! Writes where the time went into a snapshot.

use cordon_model::syscalls::Wall;
use cordon_model::{Event, RunSource, Snapshot};

use super::WallTracker;
use super::call_kind::CallKind;
use super::clock::CallClock;
use super::context::JudgedCall;
use super::stages::RunTimes;
use super::sums::WallBasis;
use crate::core::run::{Horizon, RunState};
use crate::syscalls::files::CallOperands;
use crate::syscalls::sites::Sites;
use crate::syscalls::stacks::WaitsByPlace;

const OLD_RECORDING: &str = "this recording has no scheduler times, so it lacks the time on a CPU \
    and runnable, and page faults; its waits are estimated from the calls' durations, and lack \
    peers and locks. Record again to get them";

/// What some run with calls did not show. A sum over several runs is unknown if it is for any.
#[derive(Clone, Default)]
pub struct Shortfalls {
    has_calls: bool,
    lacks_durations: bool,
    lacks_starts: bool,
    lacks_thread_times: bool,
    has_old_recording: bool,
}

impl Shortfalls {
    pub fn add_run(&mut self, run: &CallClock) {
        if run.has_calls || run.has_thread_times {
            let is_recording = run.source == RunSource::Cordon;
            self.has_calls = true;
            self.lacks_durations |= !is_recording && !run.has_durations;
            self.lacks_starts |= !is_recording && !run.has_starts;
            self.lacks_thread_times |= !run.has_thread_times;
            self.has_old_recording |= is_recording && !run.has_thread_times;
        }
    }
}

/// The figures at one moment, at which every wait so far has been judged.
pub struct WallReport {
    tracker: WallTracker,
    basis: WallBasis,
}

/// The time of all the processes that have one name.
pub struct ProgramWall<'a> {
    pub comm: &'a str,
    pub wall: Wall,
}

impl WallTracker {
    /// Ends the run in a copy, since more events may follow.
    pub fn report(&self, run: &RunState, in_flight: &[Event]) -> WallReport {
        let mut tracker = self.clone();
        for event in in_flight {
            if let Event::Call(raw) = event
                && let Some(thread) = tracker.threads.get_mut(&raw.thread)
            {
                let operands = CallOperands {
                    op: raw.syscall.signature().op,
                    ..CallOperands::default()
                };
                let call = JudgedCall {
                    raw,
                    operands: &operands,
                    kind: CallKind::of(raw.syscall),
                    has_slept: true,
                };
                thread.block_until_end(&call, None, &mut tracker.context);
            }
        }
        tracker.finish_run(run.now_ns());

        let shortfalls = &tracker.shortfalls;
        let basis = WallBasis {
            page_fault_ns: self.page_fault_ns,
            has_times: true,
            has_waits: shortfalls.has_calls && !shortfalls.lacks_durations,
        };
        WallReport { tracker, basis }
    }
}

impl WallReport {
    pub fn of_process(&self, serial: u64) -> Wall {
        let process = self.tracker.wall_totals.processes.get(&serial);
        process
            .map(|process| process.sums.wall(self.basis))
            .unwrap_or_default()
    }

    /// In the order of their ids.
    pub fn programs(&self) -> Vec<ProgramWall<'_>> {
        let stages = self.tracker.wall_totals.stages.all().iter();
        let programs = stages.map(|stage| ProgramWall {
            comm: &stage.comm,
            wall: stage.sums.wall(self.basis_of_totals()),
        });
        programs.collect()
    }

    pub fn waits_by_place(&self) -> &WaitsByPlace {
        &self.tracker.wall_totals.waits_by_place
    }

    /// A sum over several runs has the scheduler's counts only if each run does.
    fn basis_of_totals(&self) -> WallBasis {
        WallBasis {
            has_times: !self.tracker.shortfalls.lacks_thread_times,
            ..self.basis
        }
    }

    pub fn fill(&self, snapshot: &mut Snapshot, run: &RunState, sites: &Sites) {
        let WallTracker {
            wall_totals,
            shortfalls,
            filter,
            ..
        } = &self.tracker;
        if !shortfalls.has_calls {
            return;
        }
        let most_rows = run.horizon().most_rows();
        // A live trace has its first scheduler times a moment after its first calls.
        if shortfalls.has_old_recording && run.horizon() == Horizon::Whole {
            snapshot.warnings.push(OLD_RECORDING.into());
        }

        let summary = &mut snapshot.syscalls;
        let basis = self.basis_of_totals();
        summary.wall = wall_totals.total.wall(basis);
        let threads = wall_totals.thread_rows(self.basis, most_rows);
        summary.threads = threads.rows;
        summary.omitted.threads = threads.omitted;
        let waits = wall_totals.waits.rows(sites, most_rows);
        summary.waits = waits.rows;
        summary.omitted.waits = waits.omitted;
        if !basis.has_waits {
            return;
        }

        let busy_ns = wall_totals.busy.total_ns;
        summary.busy_ns = (!shortfalls.lacks_starts).then_some(busy_ns);
        let end_ns = run.now_ns().min(filter.to_ns.unwrap_or(u64::MAX));
        let run_ns = end_ns
            .saturating_sub(filter.from_ns.unwrap_or(0))
            .max(busy_ns);
        let times = RunTimes { run_ns, busy_ns };
        summary.bottleneck =
            wall_totals
                .stages
                .bottleneck(&times, wall_totals.processes.values(), basis);
    }
}
