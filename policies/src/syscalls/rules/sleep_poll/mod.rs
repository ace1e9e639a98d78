//! A loop that sleeps and looks, where it could be woken.
//!
//! An idle daemon sleeps in a loop too, so sleeps count only by what follows them, which `poller`
//! works out. Where a check that had failed passes, the loss is the time by which the last sleep
//! overshot the event. If the event was traced, that is measured; else it is a share of the sleep.
//! A fixed sleep for each item is all lost, but a trace can seldom tell it from a timer's tick. So
//! that counts only in a program that finishes, and is promised only if each lap has new input.
//!
//! A shell sleeps, and often checks, in a child. Those calls are taken for the shell's own.

mod poller;
mod steps;

use cordon_analysis::{ResolvedCall, RunFacts};
use cordon_model::linux::O_CREAT;
use cordon_model::syscalls::Candidate;
use cordon_model::{Op, ProcessId, ThreadId, time_text};
use rustc_hash::FxHashMap;

use self::poller::{Ended, LastSleep, Poller, Purpose};
use self::steps::{CheckKind, PollStep, Sleep};
use crate::syscalls::context::{Delay, HeldCall, Occurrence, RuleContext};
use crate::syscalls::fix::Fix;
use crate::syscalls::rule::{ConsolidationRule, MIN_OCCURRENCES, RuleDefinition};
use crate::syscalls::timing::{DelayClock, MS, drop_empty_times, keep_what_held_up, share_of_run};

pub const RULE: RuleDefinition =
    RuleDefinition {
        // One overshoot can be most of a short run. `review` asks for more where the evidence is weaker.
        min_occurrences: 1,
        ..RuleDefinition::of::<SleepPoll>("sleep-poll", "The work waits for sleeps to end.")
            .for_ops(&[Op::Sleep, Op::Wait, Op::Futex, Op::Spawn])
    };

const WATCH: Fix = Fix::new(
    "wait-for-file",
    "It looks for a file between sleeps. Have the writer say when it is done, through a pipe or a \
     socket; or watch the folder with inotify (inotifywait in a shell).",
);
const WAIT_FOR_CHILD: Fix = Fix::new(
    "wait-for-child",
    "It asks between sleeps whether a child has exited, as Python's wait() and run() do when given \
     a timeout. Call waitpid without WNOHANG, or poll a pidfd if there must be a timeout.",
);
const WAIT_FOR_DATA: Fix = Fix::new(
    "wait-for-data",
    "It sleeps and then looks for data. Block in the read instead, or in poll with the same time \
     as its timeout.",
);
const WAIT_FOR_LOCK: Fix = Fix::new(
    "wait-for-lock",
    "It tries a file's lock between sleeps. Block in flock or F_SETLKW instead. If this is \
     SQLite's busy handler, keep transactions short, use PRAGMA journal_mode=WAL, or write from \
     one connection.",
);
const READINESS: Fix = Fix::new(
    "signal-readiness",
    "It tries to connect between sleeps. Have the server say when it is ready, or open the \
     listening socket before starting it; or begin with sleeps of a millisecond.",
);
const WAIT_FOR_COMMAND: Fix = Fix::new(
    "wait-for-command",
    "It runs a command between sleeps until that succeeds. Use the shell's wait for a job of its \
     own, or read from a FIFO that the other side writes; or sleep less at first.",
);
const BE_WOKEN: Fix = Fix::new(
    "be-woken",
    "Wait on a condition variable, an event or a blocking queue (in Python, Queue.get() or \
     Event.wait()), which ends as soon as there is something to do.",
)
.only_if("the loop waits for another thread, and does not count ticks");
const DROP_SLEEP: Fix = Fix::new(
    "drop-sleep",
    "There is a sleep of the same length for each item. Remove it, or wait for the event that it \
     stands in for, such as a blocking queue's next item.",
)
.only_if("the sleep is not there to keep a rate");

/// Programs whose job is to do something at intervals.
const PERIODIC_PROGRAMS: &[&str] = &[
    "tail", "top", "htop", "watch", "vmstat", "iostat", "mpstat", "pidstat", "sar", "ping", "pv",
];
/// An event that was not traced is taken to come halfway through the last of several sleeps. Where
/// one sleep was enough it tends to come sooner, since the sleep was chosen to be enough.
const OVERSHOOT_OF_LAST: f64 = 0.5;
const OVERSHOOT_OF_ONLY: f64 = 0.7;
/// Many sleeps as short as this lose little time. They cost CPU, and `busy-poll` has them.
const BRIEF_NS: u64 = 11 * MS;
const MOST_BRIEF_SLEEPS: u64 = 16;
/// A sleep this long with nothing else to go by is a timer's.
const TICK_NS: u64 = 100 * MS;
/// What the overshoot must be of the run, if it was seen in a few episodes or in just one or two.
const LEAST_SHARE: f64 = 0.05;
const LEAST_SHARE_IF_RARE: f64 = 0.15;
const FEW_EPISODES: u64 = 3;
/// What the sleeps must be of the run, if nothing is promised.
const LEAST_UNPROMISED_SHARE: f64 = 0.5;
/// A thread that makes this many calls with no sleep is no longer followed.
const LONGEST_LAP: u64 = 2048;

#[derive(Default)]
struct SleepPoll {
    threads: FxHashMap<ThreadId, SleepingThread>,
    /// The thread that last started a child, for each process that has.
    forkers: FxHashMap<ProcessId, ThreadId>,
    /// When a call last did something that another thread might be waiting for.
    last_change_ns: u64,
    /// Episodes that ended with a check or an answer.
    proven: u64,
    /// A process whose sleeps were not so proven, and whether any such has finished.
    unproven_in: Option<ProcessId>,
    has_finished: bool,
    episodes: u64,
    last_sleeps_ns: u64,
}

#[derive(Default)]
struct SleepingThread {
    poller: Poller,
    clock: DelayClock,
}

impl ConsolidationRule for SleepPoll {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        if call.is_runtimes_own {
            return;
        }
        let is_exit =
            call.raw.result.is_none() && call.raw.syscall.known_name() == Some("exit_group");
        if is_exit || changes_something(call) {
            self.last_change_ns = call.end_ns();
        }

        if call.op == Op::Spawn {
            self.forkers.insert(call.process, call.raw.thread);
        } else if is_exit {
            self.add_exit(call, context);
        } else if may_sleep(call) || self.threads.contains_key(&call.raw.thread) {
            match PollStep::of(call) {
                PollStep::Sleep(sleep) => self.add_sleep(sleep, call, context),
                step => self.add_step(call.raw.thread, step, call, context),
            }
        }
        context.want_every_call(!self.threads.is_empty());
    }

    fn thread_done(&mut self, thread: ThreadId, context: &mut RuleContext) {
        self.threads.remove(&thread);
        self.forkers.retain(|_, forker| *forker != thread);
        context.want_every_call(!self.threads.is_empty());
    }

    fn process_done(&mut self, process: ProcessId) {
        self.forkers.remove(&process);
    }

    fn review(&self, mut candidate: Candidate, run: RunFacts) -> Option<Candidate> {
        drop_empty_times(&mut candidate);
        // A log seldom shows enough of the other threads to tell.
        if run.cost.run_ns.is_some() {
            keep_what_held_up(&mut candidate, run);
        }
        let is_proven = candidate.condition.is_none();
        if !is_proven && (!self.has_finished || candidate.occurrences < MIN_OCCURRENCES) {
            return None;
        }

        let is_rare = self.proven < FEW_EPISODES;
        let least_share = if is_rare {
            LEAST_SHARE_IF_RARE
        } else {
            LEAST_SHARE
        };
        let spent_ns = candidate.wall_spent_ns.unwrap_or(0);
        let share = |time_ns: u64| {
            share_of_run(time_ns, run).unwrap_or(time_ns as f64 / spent_ns.max(1) as f64)
        };
        let matters = match candidate.wall_saved_ns {
            Some(saved_ns) if share(saved_ns) >= least_share => true,
            None if is_proven => !is_rare,
            _ => {
                candidate.wall_saved_ns = None;
                // All of these sleeps may be lost, though the trace cannot show it.
                let may_be_lost = [DROP_SLEEP.name, WAIT_FOR_LOCK.name].contains(&&*candidate.fix);
                may_be_lost && share(spent_ns) >= LEAST_UNPROMISED_SHARE
            }
        };
        if self.last_sleeps_ns > 0 {
            let each = time_text(self.last_sleeps_ns / self.episodes.max(1));
            let problem = format!("The work waits for sleeps of about {each} to end.");
            candidate.advice = candidate.advice.replacen(RULE.problem, &problem, 1);
        }
        matters.then_some(candidate)
    }
}

impl SleepPoll {
    fn add_sleep(&mut self, sleep: Sleep, call: &ResolvedCall, context: &mut RuleContext) {
        let comm = call.owner.comm.as_str();
        if PERIODIC_PROGRAMS.contains(&comm) {
            return;
        }
        let shell = self.forker_of(call).filter(|_| comm == "sleep");
        if shell.is_some_and(|parent| self.polls_for_child(parent)) {
            return;
        }
        let thread = self.threads.entry(shell.unwrap_or(call.raw.thread));
        let thread = thread.or_default();
        let during = thread.clock.ending_with(call, sleep.length_ns);
        let is_event_traced =
            call.start_ns < self.last_change_ns && self.last_change_ns < call.end_ns();
        let ended = thread.poller.add_sleep(LastSleep {
            sleep,
            call: HeldCall::of(call),
            event_ns: is_event_traced.then_some(self.last_change_ns),
            during,
            is_measured: call.raw.duration_ns.is_some(),
        });
        if let Some(ended) = ended {
            let process = shell.and(call.parent).unwrap_or(call.process);
            self.report(ended, process, call, context);
        }
    }

    fn add_step(
        &mut self,
        id: ThreadId,
        step: PollStep,
        call: &ResolvedCall,
        context: &mut RuleContext,
    ) {
        let Some(thread) = self.threads.get_mut(&id) else {
            return;
        };
        let ended = thread.poller.add(step, HeldCall::of(call));
        if thread.poller.calls_since_sleep() > LONGEST_LAP {
            self.threads.remove(&id);
        }
        if let Some(ended) = ended {
            self.report(ended, call.process, call, context);
        }
    }

    fn add_exit(&mut self, exit: &ResolvedCall, context: &mut RuleContext) {
        self.has_finished |= self.unproven_in == Some(exit.process);
        let Some(parent) = self.forker_of(exit) else {
            return;
        };
        if exit.owner.comm != "sleep" && !self.polls_for_child(parent) {
            self.add_step(parent, PollStep::of_exit(exit), exit, context);
        }
    }

    /// Such a parent goes on while its child runs, so the child does not act for it.
    fn polls_for_child(&self, parent: ThreadId) -> bool {
        let thread = self.threads.get(&parent);
        thread.is_some_and(|thread| thread.poller.awaits_child())
    }

    fn forker_of(&self, call: &ResolvedCall) -> Option<ThreadId> {
        self.forkers.get(&call.parent?).copied()
    }

    /// `latest` is the call that ended the episode.
    fn report(
        &mut self,
        Ended { episode, purpose }: Ended,
        process: ProcessId,
        latest: &ResolvedCall,
        context: &mut RuleContext,
    ) {
        let Some(last) = &episode.last else { return };
        let length_ns = last.sleep.length_ns;
        let is_spin = length_ns <= BRIEF_NS && episode.sleeps > MOST_BRIEF_SLEEPS;
        let is_proven = matches!(purpose, Purpose::Until(_) | Purpose::Answer);
        if is_spin || !is_proven && length_ns >= TICK_NS && purpose != Purpose::EachFile {
            return;
        }
        if is_proven {
            self.proven += 1;
        } else {
            self.unproven_in = Some(process);
        }
        self.episodes += 1;
        self.last_sleeps_ns = self.last_sleeps_ns.saturating_add(length_ns);

        let lost_ns = match (purpose, last.event_ns) {
            (Purpose::EachLap, _) => 0.0,
            (Purpose::EachFile, _) => length_ns as f64,
            (_, Some(event_ns)) => last.during.end.saturating_sub(event_ns) as f64,
            _ if episode.sleeps == 1 => length_ns as f64 * OVERSHOOT_OF_ONLY,
            _ => length_ns as f64 * OVERSHOOT_OF_LAST,
        };
        let checked = latest.path.or(latest.file.map(|file| &*file.name));
        let occurrence = Occurrence {
            fix: fix_for(purpose),
            sequence: &[last.call.syscall],
            calls: &episode.calls,
            owner: latest.owner,
            file: checked.filter(|_| is_proven),
            calls_saved: episode.calls.len() as u64,
            saved_ns: None,
        };
        let end_ns = last.during.end;
        let delay = Delay {
            during: end_ns.saturating_sub(episode.slept_ns)..end_ns,
            saved_ns: last.is_measured.then_some(lost_ns),
            other_work_ns: 0.0,
        };
        context.report_cause(occurrence, delay);
    }
}

fn fix_for(purpose: Purpose) -> &'static Fix {
    match purpose {
        Purpose::Until(CheckKind::Path) => &WATCH,
        Purpose::Until(CheckKind::Child) => &WAIT_FOR_CHILD,
        Purpose::Until(CheckKind::Data) | Purpose::Answer => &WAIT_FOR_DATA,
        Purpose::Until(CheckKind::Lock) => &WAIT_FOR_LOCK,
        Purpose::Until(CheckKind::Server) => &READINESS,
        Purpose::Until(CheckKind::Command) => &WAIT_FOR_COMMAND,
        Purpose::Unseen => &BE_WOKEN,
        Purpose::EachFile | Purpose::EachLap => &DROP_SLEEP,
    }
}

/// A cheap test, which spares most calls a closer look.
fn may_sleep(call: &ResolvedCall) -> bool {
    match call.op {
        Op::Sleep => true,
        Op::Wait => call.raw.result == Some(0),
        Op::Futex => call.raw.result.is_some_and(i64::is_negative),
        _ => false,
    }
}

fn changes_something(call: &ResolvedCall) -> bool {
    match call.op {
        Op::Write | Op::WriteAt | Op::Change | Op::Bind => true,
        Op::Open => call.raw.args.flags & O_CREAT != 0,
        _ => false,
    }
}
