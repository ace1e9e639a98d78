//! Where the time went: on a CPU, runnable or blocked, and which waits held the work up.
//! `docs/waits.md` explains the figures.
//!
//! The scheduler's counts for each thread go straight into the `wall_totals`. A call that slept
//! becomes a `wait`, to which `classify` gives a subject and a rank, from the run's `context`. The
//! `judge` then compares it with what the other threads were doing, and it ends in the
//! `wait_table`.
//!
//! Every process is followed, whatever the filter selects, so that a filter changes no verdict.

mod call_kind;
mod classify;
mod clock;
mod context;
mod judge;
mod locks;
mod pipes;
mod report;
mod roles;
mod stages;
pub mod stalls;
mod sums;
mod thread;
mod wait;
mod wait_table;
mod wall_totals;

use std::mem;

use cordon_model::syscalls::calibration::Calibration;
use cordon_model::{
    Call, DescriptorInfo, FileKind, NS_PER_US, RunSource, Sample, ThreadId, ThreadInfo, ThreadTimes,
};
use rustc_hash::FxHashMap;

use self::call_kind::CallKind;
use self::clock::{CallClock, often_sleeps};
use self::context::{JudgedCall, RunContext};
use self::judge::Backlog;
use self::report::Shortfalls;
pub use self::report::WallReport;
use self::roles::ServerEvidence;
pub use self::stages::ProgramId;
use self::sums::TimeSums;
use self::thread::ThreadState;
pub use self::wait::scale;
use self::wait::{Rank, ThreadIdentity, Wait, WaitSample, length, overlap};
use self::wait_table::{SubjectNames, WaitPart};
use self::wall_totals::WallTotals;
use super::files::{CallOperands, FileId};
use super::filter::Filter;
use super::processes::ProcessCallTotals;
use super::stacks::{BlockedTime, ChargedCall};

/// Standard input, output and error say nothing of whether a process is a server.
const FIRST_OWN_FD: i32 = 3;

/// Follows the time of every thread.
#[derive(Clone)]
pub struct WallTracker {
    page_fault_ns: f64,
    /// What tracing adds to a call's CPU time.
    tracing_ns: f64,
    filter: Filter,

    /// These four are of the current run.
    clock: CallClock,
    context: RunContext,
    threads: FxHashMap<ThreadId, ThreadState>,
    backlog: Backlog,

    last_thread_serial: u64,
    wall_totals: WallTotals,
    shortfalls: Shortfalls,
}

/// A call, as the account of system calls passes it on.
pub struct TimedCall<'a> {
    pub raw: &'a Call,
    pub operands: &'a CallOperands<'a>,
    pub work_ns: f64,
    /// With an id that is unique across runs.
    pub sample: Option<Sample>,
    /// It counts among the thread's calls: the filter selects it, and it began during the trace.
    pub is_counted: bool,
}

impl WallTracker {
    pub fn new(calibration: &Calibration, filter: &Filter) -> Self {
        let mut tracker = Self {
            page_fault_ns: calibration.page_fault_ns,
            tracing_ns: calibration.tracer.added_ns,
            filter: filter.clone(),
            clock: CallClock::default(),
            context: RunContext::default(),
            threads: FxHashMap::default(),
            backlog: Backlog::default(),
            last_thread_serial: 0,
            wall_totals: WallTotals::default(),
            shortfalls: Shortfalls::default(),
        };
        tracker.start_run(RunSource::Cordon, 0);
        tracker
    }

    /// `offset_ns` is where the run begins on the report's time line.
    pub fn start_run(&mut self, source: RunSource, offset_ns: u64) {
        self.finish_run(offset_ns);
        self.clock = CallClock {
            source,
            offset_ns,
            ..CallClock::default()
        };
        self.context = RunContext::default();
        self.backlog = Backlog::default();
        self.wall_totals.busy.start_run();
        self.wall_totals.stages.start_run();
        let from_ns = self.filter.from_ns.unwrap_or(0);
        let to_ns = self.filter.to_ns.unwrap_or(u64::MAX);
        self.wall_totals.window =
            from_ns.saturating_sub(offset_ns)..to_ns.saturating_sub(offset_ns);
    }

    fn finish_run(&mut self, now_ns: u64) {
        for (_, mut thread) in mem::take(&mut self.threads) {
            self.finish_thread(&mut thread, now_ns);
        }
        self.settle(u64::MAX);
        self.shortfalls.add_run(&self.clock);
    }

    pub fn describe_thread(&mut self, info: &ThreadInfo, process: &ProcessCallTotals) {
        let known = self.threads.get(&info.id).map(|thread| &thread.actor);
        let is_new = known.is_none();
        self.last_thread_serial += 1;
        let actor = ThreadIdentity {
            thread_serial: known.map_or(self.last_thread_serial, |actor| actor.thread_serial),
            process_serial: process.serial,
            process: known.map_or(info.process, |actor| actor.process),
            program: self.wall_totals.stages.id_of(&info.comm),
            owner: process.owner.clone(),
            is_selected: process.is_selected,
        };
        self.describe_process(&actor, info, is_new);
        self.wall_totals.describe_thread(&actor, info);

        let thread = self.threads.entry(info.id);
        let thread = thread.or_insert_with(|| ThreadState::new(actor.clone()));
        // What it has done so far belongs to its former name.
        thread.report_awake(&mut self.backlog);
        self.wall_totals
            .add(&thread.actor, &mem::take(&mut thread.uncredited));
        thread.actor = actor;
    }

    fn describe_process(&mut self, actor: &ThreadIdentity, info: &ThreadInfo, is_new_thread: bool) {
        let roles = &mut self.context.roles;
        let parent = roles.processes.get_mut(&info.parent).map(|parent| {
            parent.has_had_children = true;
            parent.clone()
        });
        let role = roles.of(actor.process);
        if let Some(parent) = &parent {
            if role.threads == 0 {
                role.is_seen_from_start = parent.is_seen_from_start;
            }
            if role.threads == 0 && parent.is_server() {
                role.server = ServerEvidence::Inherited;
            }
            if parent.program != actor.program {
                self.wall_totals
                    .stages
                    .add_dependency(parent.program, actor.program);
            }
        }
        role.parent = info.parent;
        role.program = actor.program;
        if is_new_thread {
            role.threads += 1;
            role.has_had_threads |= role.threads > 1;
            self.context.threads += 1;
        }
        if let Some(pid) = info.pid {
            self.context.programs.insert(pid.into(), actor.program);
        }
    }

    pub fn describe_file(&mut self, descriptor: &DescriptorInfo) {
        let roles = &mut self.context.roles;
        let role = roles.processes.get(&descriptor.process);
        let address = descriptor
            .socket
            .as_ref()
            .and_then(|socket| socket.local.as_deref());
        if role.is_some_and(|role| !role.is_seen_from_start)
            && descriptor.fd >= FIRST_OWN_FD
            && (descriptor.kind == FileKind::Connection || address.is_some())
        {
            roles.add_server(descriptor.process, address.map(str::as_bytes));
        }
    }

    pub fn file_done(&mut self, file: FileId) {
        self.context.roles.file_done(file);
    }

    /// This is on the hot path of `cordon report`.
    pub fn add_call(&mut self, timed: &TimedCall) -> Option<ChargedCall> {
        let raw = timed.raw;
        let thread = self.threads.get_mut(&raw.thread)?;
        let mut call = JudgedCall {
            raw,
            operands: timed.operands,
            kind: CallKind::of(raw.syscall),
            has_slept: false,
        };
        let previous_end_ns = thread.awake.as_ref().map(|awake| awake.end);
        let times = self.clock.time(&call, timed.work_ns, previous_end_ns);
        call.has_slept = !times.blocked.is_empty();
        let (context, backlog) = (&mut self.context, &mut self.backlog);

        thread.enter(&call, times.during.start, context, backlog);
        if call.has_slept {
            let sample = wait_sample(timed, length(&times.blocked));
            thread.block(&call, times.blocked, sample, context, backlog);
        } else if raw.result.is_none() && self.clock.has_durations && often_sleeps(&call) {
            thread.block_until_end(&call, wait_sample(timed, 1), context);
        }
        thread.leave(&call, times.during.end, context);

        let sums = &mut thread.uncredited;
        let cpu_ns = (timed.work_ns + self.tracing_ns) as u64;
        sums.calls += u64::from(timed.is_counted);
        sums.call_cpu_ns = sums.call_cpu_ns.saturating_add(cpu_ns);
        let program = thread.actor.program;
        if call.has_slept {
            self.settle_if_full();
        }
        Some(ChargedCall { program, cpu_ns })
    }

    pub fn add_times(&mut self, times: &ThreadTimes) {
        self.clock.has_thread_times = true;
        if let Some(thread) = self.threads.get_mut(&times.thread) {
            let sums = thread.add_times(times, &mut self.backlog);
            // The counts come too seldom to be cut at a given time.
            if !self.filter.narrows_time() {
                self.wall_totals.add(&thread.actor, &sums);
            }
        }
        self.settle_if_full();
    }

    /// Some of the thread's calls were lost.
    pub fn gap(&mut self, id: ThreadId) {
        if let Some(thread) = self.threads.get_mut(&id) {
            thread.lose_track(&mut self.backlog);
        }
        self.settle_if_full();
    }

    /// `now_ns` is on the report's time line.
    pub fn end_thread(&mut self, id: ThreadId, now_ns: u64) {
        let Some(mut thread) = self.threads.remove(&id) else {
            return;
        };
        self.finish_thread(&mut thread, now_ns);

        let roles = &mut self.context.roles;
        let role = roles.of(thread.actor.process);
        role.threads = role.threads.saturating_sub(1);
        if role.threads == 0
            && let Some(exited) = roles.processes.remove(&thread.actor.process)
            && let Some(parent) = roles.processes.get_mut(&exited.parent)
        {
            parent.last_exited_child = Some(exited.program);
        }
        self.settle_if_full();
        self.wall_totals.drop_lighter_threads();
    }

    fn finish_thread(&mut self, thread: &mut ThreadState, now_ns: u64) {
        let run_ns = self
            .clock
            .now_ns
            .max(now_ns.saturating_sub(self.clock.offset_ns));
        if let Some(wait) = thread.finish(run_ns, &mut self.backlog)
            && !self.filter.narrows_time()
        {
            let held_ns = if wait.rank == Rank::Always {
                length(&wait.during)
            } else {
                0
            };
            enter_wait(&mut self.wall_totals, &self.context, &wait, held_ns);
        }
        self.wall_totals.add(&thread.actor, &thread.uncredited);
        self.wall_totals.end_thread(&thread.actor, now_ns);
    }

    /// A live view forgets the threads that exited before this time.
    pub fn forget_threads_before(&mut self, time_ns: u64) {
        self.wall_totals.forget_threads_before(time_ns);
    }

    pub fn forget_process(&mut self, serial: u64) {
        self.wall_totals.processes.remove(&serial);
    }

    /// How long the process with this serial has worked, as far as that is counted yet.
    pub fn working_ns(&self, serial: u64) -> u64 {
        let process = self.wall_totals.processes.get(&serial);
        process.map_or(0, |process| process.sums.working_ns())
    }

    fn settle_if_full(&mut self) {
        if self.backlog.is_full(self.threads.len()) {
            self.settle(self.backlog.middle_ns());
        }
    }

    fn settle(&mut self, until_ns: u64) {
        for thread in self.threads.values_mut() {
            thread.report_until(until_ns, &mut self.backlog);
        }
        for pending in &mut self.backlog.waits {
            if pending.wait.during.start < until_ns {
                self.context
                    .review(&mut pending.wait, &mut self.wall_totals.stages);
            }
        }
        self.backlog.settle(
            until_ns,
            &mut self.wall_totals,
            |wall_totals, wait, held_ns| {
                enter_wait(wall_totals, &self.context, wait, held_ns);
            },
        );
    }
}

/// Enters the part of a judged wait that the report covers.
fn enter_wait(wall_totals: &mut WallTotals, context: &RunContext, wait: &Wait, held_ns: u64) {
    let whole_ns = length(&overlap(&wait.during, &wall_totals.window));
    if !wait.actor.is_selected || whole_ns == 0 {
        return;
    }
    let held_ns = scale(whole_ns, held_ns, length(&wait.during));
    let idle_ns = whole_ns - held_ns;
    wall_totals.add(&wait.actor, &TimeSums::of_wait(whole_ns, idle_ns));
    let time = BlockedTime { held_ns, idle_ns };
    wall_totals.add_wait_by_place(wait, time);

    let names = SubjectNames {
        pipes: &context.pipes,
        stages: &wall_totals.stages,
    };
    for (blocked_ns, is_idle) in [(held_ns, false), (idle_ns, true)] {
        let part = WaitPart {
            blocked_ns,
            is_idle,
            whole_ns,
        };
        wall_totals.waits.add(wait, part, &names);
    }
}

/// An old recording has only stacks that were sampled by count, and each stands for so many waits
/// like its own.
fn wait_sample(call: &TimedCall, blocked_ns: u64) -> Option<WaitSample> {
    let sample = call.sample?;
    let blocked_ns = match call.raw.blocked_ns {
        Some(_) => u64::from(sample.blocked_us) * NS_PER_US,
        None => blocked_ns.saturating_mul(sample.weight.into()),
    };
    Some(WaitSample {
        stack: sample.stack,
        blocked_ns,
    })
}
