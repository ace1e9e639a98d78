//! Many short-lived children, whose time goes to starting and ending rather than to work.
//!
//! Each child's calls are held until it exits, and `child` divides its life. If start-up was a good
//! part of it, the child counts, with the calls that its parent made to start it and to wait for
//! it. Only the start-up is promised: the fork, the `exec`, the loading and the exit. Any build or
//! script has some such children, so the finding is withdrawn unless they are much of the run.

mod child;
mod replacements;

use std::collections::VecDeque;
use std::sync::Arc;

use cordon_analysis::bounded::{Heaviest, hash_of};
use cordon_analysis::{ProcessLabel, ResolvedCall, RunFacts};
use cordon_model::syscalls::Candidate;
use cordon_model::{FileKind, Op, ProcessId, Syscall, ThreadId, time_text};
use rustc_hash::FxHashMap;

use self::child::Child;
use crate::syscalls::context::{Delay, HeldCall, Occurrence, RuleContext};
use crate::syscalls::rule::{ConsolidationRule, MIN_OCCURRENCES, RuleDefinition};
use crate::syscalls::timing::{MS, busy_ns, drop_empty_times, share_of_calls, share_of_run};

pub const RULE: RuleDefinition =
    RuleDefinition::of::<SpawnPerItem>("spawn-per-item", "A process is started for each item.")
        .for_ops(&[Op::Spawn, Op::Accept, Op::Exec])
        .for_calls(&["set_robust_list", "rt_sigprocmask"]);

/// A child counts if it works for no more than this many times as long as it takes to start.
const MOST_WORK_PER_START: u64 = 2;
/// The same, in calls, for a log with no times.
const LEAST_CALLS_PER_WORK_CALL: u64 = 4;
/// A child that is first seen later than this many calls into its life was not followed from birth.
const LATEST_FIRST_CALL: u64 = 8;
/// Start-up must be this share of the run, and of the threads' busy time.
const LEAST_SHARE: f64 = 0.15;
/// A build cannot do without its compilers, so more is asked of it.
const LEAST_SHARE_OF_BUILD: f64 = 0.5;
/// What a small program takes to start beside its calls, which ranks a finding in a log.
const USUAL_START_UP_NS: f64 = 500_000.0;
/// A parent that takes longer than this to reap a child was busy with something else.
const LONGEST_EXIT_NS: u64 = 10 * MS;

/// A child that makes more calls than this is at work. Python makes about 10,000 to import pandas.
const MAX_CHILD_CALLS: u64 = 16_384;
/// Over all of the children.
const MAX_HELD: usize = 1 << 19;
/// Of each parent's calls, and of the children that it has started and that have yet to exit.
const MAX_PARENT_CALLS: usize = 256;
const MAX_FORKS: usize = 64;
const NAMED_PROGRAMS: usize = 3;

#[derive(Default)]
struct SpawnPerItem {
    children: FxHashMap<ProcessId, Child>,
    child_of_thread: FxHashMap<ThreadId, ProcessId>,
    held: usize,
    last_fork_serial: Option<u64>,
    parents: FxHashMap<ProcessId, Parent>,
    /// Weighed by how often each was started.
    programs: Heaviest<Started, 32>,
    counted: u64,
    start_up_ns: u64,
}

#[derive(Default)]
struct Parent {
    /// What it has done for its children since the last one counted.
    calls: Vec<HeldCall>,
    forks: VecDeque<Fork>,
    has_accepted: bool,
    /// When its latest child began to exit, until it is reaped.
    exit_began_ns: Option<u64>,
    /// How long the last exit took. A child counts before its own is over, so this stands for it.
    exit_ns: u64,
}

#[derive(Clone)]
struct Fork {
    syscall: Syscall,
    start_ns: u64,
    pid: Option<u64>,
    by: Arc<ProcessLabel>,
    /// A fork for each connection is for `connect-per-request` to find.
    is_for_connection: bool,
}

struct Started {
    by: String,
    /// `None` for a copy of the parent.
    program: Option<String>,
}

impl ConsolidationRule for SpawnPerItem {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        if call.op == Op::Spawn && call.raw.spawns_thread() != Some(true) {
            self.last_fork_serial = Some(call.serial);
        }
        let is_held = self.add_to_parent(call);
        self.add_to_child(call, is_held, context);

        // A child's first call may be any.
        let has_just_forked = self
            .last_fork_serial
            .is_some_and(|serial| call.serial - serial < MAX_CHILD_CALLS);
        context.want_every_call(has_just_forked || !self.children.is_empty());
    }

    fn thread_done(&mut self, thread: ThreadId, _: &mut RuleContext) {
        if let Some(&process) = self.child_of_thread.get(&thread) {
            self.remove_child(process);
        }
    }

    fn process_done(&mut self, process: ProcessId) {
        self.parents.remove(&process);
    }

    fn review(&self, mut candidate: Candidate, run: RunFacts) -> Option<Candidate> {
        let (most_starts, _) = self.programs.sorted().next()?;
        let least_share = if candidate.fix == replacements::COMPILER.name {
            LEAST_SHARE_OF_BUILD
        } else {
            LEAST_SHARE
        };
        drop_empty_times(&mut candidate);
        let share = match self.promise(&mut candidate, run) {
            Some(share) => share,
            None if least_share == LEAST_SHARE_OF_BUILD => return None,
            None => share_of_calls(&candidate, run),
        };
        if share < least_share || most_starts < MIN_OCCURRENCES.min(candidate.occurrences) {
            return None;
        }
        let problem = self.problem(run.cost.run_ns.is_some());
        candidate.advice = candidate.advice.replacen(RULE.problem, &problem, 1);
        Some(candidate)
    }
}

impl SpawnPerItem {
    /// Holds the call if a parent makes it for its children, and returns whether it did.
    fn add_to_parent(&mut self, call: &ResolvedCall) -> bool {
        let starts_process = call.op == Op::Spawn && call.raw.spawns_thread() != Some(true);
        let parent = if starts_process || call.op == Op::Accept {
            self.parents.entry(call.process).or_default()
        } else if is_for_children(call)
            && let Some(parent) = self.parents.get_mut(&call.process)
            && !parent.forks.is_empty()
        {
            parent
        } else {
            return false;
        };
        parent.add(call)
    }

    /// A child may be a parent too, and then `is_held` says that it has the call already.
    fn add_to_child(&mut self, call: &ResolvedCall, is_held: bool, context: &mut RuleContext) {
        let Some(parent) = call.parent else { return };
        if call.serial_in_process > MAX_CHILD_CALLS {
            return;
        }
        let child = match self.children.get_mut(&call.process) {
            Some(child) => child,
            None if call.serial_in_process <= LATEST_FIRST_CALL => {
                self.child_of_thread.insert(call.raw.thread, call.process);
                let child = self.children.entry(call.process);
                child.or_insert(Child::new(call, parent))
            }
            None => return,
        };
        child.add(call);
        if !is_held {
            // The site to show is the parent's, and not the loader's.
            child.calls.push(HeldCall::of(call).without_site());
            self.held += 1;
        }

        if call.raw.result.is_none() && call.raw.syscall.known_name() == Some("exit_group") {
            if let Some(child) = self.remove_child(call.process) {
                self.judge(child, call, context);
            }
        } else if call.serial_in_process == MAX_CHILD_CALLS || self.held > MAX_HELD {
            self.remove_child(call.process);
        }
    }

    fn remove_child(&mut self, process: ProcessId) -> Option<Child> {
        let child = self.children.remove(&process)?;
        self.child_of_thread.remove(&child.thread);
        self.held -= child.calls.len();
        Some(child)
    }

    fn judge(&mut self, mut child: Child, exit: &ResolvedCall, context: &mut RuleContext) {
        let mut unseen = Parent::default();
        let parent = self.parents.get_mut(&child.parent).unwrap_or(&mut unseen);
        parent.exit_began_ns = Some(exit.start_ns);
        let fork = parent.fork_of(&child);
        let born_ns = fork
            .as_ref()
            .map_or(child.first_call_ns, |fork| fork.start_ns);
        let forking_ns = child.first_call_ns.saturating_sub(born_ns);
        let start_up_ns = forking_ns.saturating_add(child.start_up_ns + parent.exit_ns);

        let is_brief = child.work_ns(exit.start_ns) / MOST_WORK_PER_START <= start_up_ns;
        let does_little = child.work_calls * LEAST_CALLS_PER_WORK_CALL <= child.calls.len() as u64
            || child.work_calls <= LEAST_CALLS_PER_WORK_CALL;
        let is_for_connection = fork.as_ref().is_some_and(|fork| fork.is_for_connection);
        if !is_brief || !(exit.is_timed || does_little) || is_for_connection {
            parent.calls.clear();
            return;
        }

        let owner = fork.as_ref().map_or(&child.first_label, |fork| &fork.by);
        let program = child.program.as_ref().map(|_| exit.owner.comm.as_str());
        let key = hash_of((&owner.comm, program));
        let mut is_repeated = true;
        self.programs.add(key, 1, || {
            is_repeated = false;
            Started {
                by: owner.comm.clone(),
                program: program.map(Into::into),
            }
        });
        self.counted += 1;
        self.start_up_ns = self.start_up_ns.saturating_add(start_up_ns);

        child.calls.append(&mut parent.calls);
        let in_calls_ns: f64 = child.calls.iter().map(|held| held.work_ns).sum();
        let first_syscall = fork.as_ref().map_or(exit.raw.syscall, |fork| fork.syscall);
        let occurrence = Occurrence {
            fix: replacements::fix_for(&owner.comm, program),
            sequence: &[first_syscall],
            calls: &child.calls,
            owner,
            file: child.program.as_deref().filter(|_| is_repeated),
            calls_saved: (child.calls.len() as u64).saturating_sub(child.work_calls),
            saved_ns: exit.is_timed.then_some(start_up_ns as f64),
        };
        let delay = Delay {
            during: born_ns..born_ns.saturating_add(start_up_ns),
            saved_ns: exit.is_timed.then_some(start_up_ns as f64),
            other_work_ns: if exit.is_timed {
                (start_up_ns as f64 - in_calls_ns).max(0.0)
            } else {
                USUAL_START_UP_NS
            },
        };
        context.report_cause(occurrence, delay);
    }

    /// Start-up is timed by the clock, so it includes waits for a CPU; and children that start
    /// while others work save only their share. This corrects both, and returns that share of the
    /// run, if the trace shows it.
    fn promise(&self, candidate: &mut Candidate, run: RunFacts) -> Option<f64> {
        let run_ns = run.cost.run_ns?;
        let start_up_ns = candidate.time_saved_ns?;
        let mut saved_ns = candidate.wall_saved_ns?.min(run_ns);
        if let Some(cpu_ns) = run.cost.cpu_ns {
            let busy_share = (start_up_ns as f64 / busy_ns(run)?.max(1) as f64).min(1.0);
            candidate.time_spent_ns = (cpu_ns as f64 * busy_share) as u64;
            candidate.time_saved_ns = Some(candidate.time_spent_ns);
            saved_ns = saved_ns.min((run_ns as f64 * busy_share) as u64);
        }
        candidate.wall_saved_ns = Some(saved_ns);
        share_of_run(saved_ns, run)
    }

    fn problem(&self, is_timed: bool) -> String {
        let mut starts = Vec::new();
        let mut last_parent = None;
        for (times, Started { by, program }) in self.programs.sorted().take(NAMED_PROGRAMS) {
            if times < MIN_OCCURRENCES && !starts.is_empty() {
                break;
            }
            let program = program.as_deref().unwrap_or("a copy of itself");
            if last_parent.replace(by) == Some(by) {
                starts.push(format!("{program} {times} times"));
            } else {
                starts.push(format!("{by} starts {program} {times} times"));
            }
        }
        let mut problem = format!("A process is started for each item: {}.", starts.join(", "));
        if is_timed {
            let each = time_text(self.start_up_ns / self.counted.max(1));
            problem += &format!(" Each takes {each} just to start and end.");
        }
        problem
    }
}

impl Parent {
    /// Returns whether the call is now held.
    fn add(&mut self, call: &ResolvedCall) -> bool {
        match call.op {
            Op::Accept => {
                self.has_accepted |= call.raw.returned().is_some();
                return false;
            }
            Op::Spawn => {
                if self.forks.len() == MAX_FORKS {
                    self.forks.pop_front();
                }
                self.forks.push_back(Fork {
                    syscall: call.raw.syscall,
                    start_ns: call.start_ns,
                    pid: call.raw.returned(),
                    by: call.owner.clone(),
                    is_for_connection: std::mem::take(&mut self.has_accepted),
                });
            }
            Op::Wait if call.raw.returned().is_some() => {
                if let Some(began_ns) = self.exit_began_ns.take() {
                    let exit_ns = call.end_ns().saturating_sub(began_ns);
                    self.exit_ns = if exit_ns <= LONGEST_EXIT_NS {
                        exit_ns
                    } else {
                        0
                    };
                }
            }
            _ => {}
        }
        let has_room = self.calls.len() < MAX_PARENT_CALLS;
        if has_room {
            self.calls.push(match call.op {
                Op::Spawn => HeldCall::of(call),
                _ => HeldCall::of(call).without_site(),
            });
        }
        has_room
    }

    /// In another PID namespace the ids differ, and the last fork before the child's first call is
    /// taken for its own.
    fn fork_of(&self, child: &Child) -> Option<Fork> {
        let pid = child.first_label.pid.map(u64::from);
        let earlier = || {
            let forks = self.forks.iter().rev();
            forks.filter(|fork| fork.start_ns <= child.first_call_ns)
        };
        let same_pid = earlier().find(|fork| fork.pid == pid);
        same_pid.or_else(|| earlier().next()).cloned()
    }
}

/// Reaping, pipes and the handling of signals.
fn is_for_children(call: &ResolvedCall) -> bool {
    match call.op {
        Op::Pipe | Op::SignalReturn => true,
        Op::Wait | Op::Other if call.file.is_none() => matches!(
            call.raw.syscall.known_name(),
            Some("wait4" | "waitid" | "waitpid" | "rt_sigprocmask" | "rt_sigaction")
        ),
        _ => call.file.is_some_and(|file| file.kind == FileKind::Pipe),
    }
}
