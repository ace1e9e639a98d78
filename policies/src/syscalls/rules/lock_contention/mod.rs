//! Threads or processes that keep waiting for one lock.
//!
//! The calls on each futex are held until `futex` is sure that it is a lock, and then they all
//! count. A wait in `flock` or `F_SETLKW` counts as it is. The JVM parks each thread on a futex of
//! its own, so its monitors show only in the sampled stacks: see `monitors`.
//!
//! No saving is promised. It would depend on the fix, on the free cores, and on what the holder
//! does, and a trace shows none of these. The finding ranks by the time for which some thread was
//! waiting, and is withdrawn if that is a small part of the run.

mod futex;
mod monitors;

use std::ops::Range;

use cordon_analysis::{ResolvedCall, RunFacts};
use cordon_model::linux::{F_OFD_SETLKW, F_SETLKW};
use cordon_model::syscalls::Candidate;
use cordon_model::{Op, ProcessId, ThreadId, time_text};
use rustc_hash::FxHashMap;

use self::futex::{FutexAction, LockEvidence, LockKind};
use self::monitors::Monitors;
use crate::syscalls::context::{Delay, HeldCall, Occurrence, RuleContext};
use crate::syscalls::fix::Fix;
use crate::syscalls::rule::{ConsolidationRule, MIN_OCCURRENCES, RuleDefinition};
use crate::syscalls::timing::{DelayClock, drop_empty_times, share_of_run};
use crate::syscalls::totals::PatternTotals;

pub const RULE: RuleDefinition =
    RuleDefinition::of::<LockContention>("lock-contention", "Threads queue for a lock.")
        .for_ops(&[Op::Futex, Op::Fcntl])
        .for_calls(&["flock"]);

const SHARD: Fix = Fix::new(
    "shard-lock",
    "Give each thread its own copy of what the lock guards and merge them at the end, or split it \
     into shards with a lock each; an atomic will do for a counter. Move slow work and I/O out \
     from under the lock. `cordon check` shows who holds it.",
);
const GIL: Fix = Fix::new(
    "use-processes",
    "It is Python's global interpreter lock, which lets one thread run at a time. Move the \
     computing to processes (concurrent.futures.ProcessPoolExecutor), or to code that releases the \
     lock; or use a free-threaded build of Python.",
);
const FILE_LOCK: Fix = Fix::new(
    "split-file-lock",
    "It is a lock on a file. Give each process a file or a byte range of its own, take a shared \
     lock for reading, or do less while holding it.",
);

/// Some thread must be waiting for this share of the run, or the calls take this share of the CPU.
const LEAST_SHARE_OF_RUN: f64 = 0.2;
const LEAST_SHARE_OF_CPU: f64 = 0.1;
/// In a log with no times, the waits must be this share of all calls.
const LEAST_SHARE_OF_CALLS: f64 = 0.05;
/// The words of one lock lie in this many aligned bytes.
const LOCK_BYTES: i64 = 8;
/// Of the calls on a futex that is not yet known to be a lock.
const MAX_HELD: usize = 64;
/// Of a process's futexes. When there are more, those not known to be locks are forgotten.
const MAX_FUTEXES: usize = 1024;

#[derive(Default)]
struct LockContention {
    processes: FxHashMap<ProcessId, FxHashMap<i64, Futex>>,
    threads: FxHashMap<ThreadId, LockingThread>,
    monitors: Monitors,
    waits: u64,
    waited_ns: u64,
}

#[derive(Default)]
struct LockingThread {
    clock: DelayClock,
    /// The futex of its last call, if that was a sleep on something other than a mutex.
    awaited: Option<i64>,
}

#[derive(Default)]
struct Futex {
    evidence: LockEvidence,
    held: Vec<LockCall>,
}

struct LockCall {
    call: HeldCall,
    /// `None` for a call that wakes another thread.
    wait: Option<Range<u64>>,
}

impl ConsolidationRule for LockContention {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        if call.op == Op::Futex {
            self.add_futex_call(call, context);
        } else if waited_for_file_lock(call) {
            let thread = self.threads.entry(call.raw.thread).or_default();
            let wait = LockCall::wait(call, &mut thread.clock);
            self.report(wait, &FILE_LOCK, call, context);
        }
    }

    fn thread_done(&mut self, thread: ThreadId, _: &mut RuleContext) {
        self.threads.remove(&thread);
    }

    fn process_done(&mut self, process: ProcessId) {
        self.processes.remove(&process);
    }

    fn own_totals(&self, _all_calls: u64) -> Vec<&PatternTotals> {
        vec![self.monitors.totals()]
    }

    fn review(&self, mut candidate: Candidate, run: RunFacts) -> Option<Candidate> {
        drop_empty_times(&mut candidate);
        if candidate.fix == monitors::MONITOR.name {
            let candidate = self.monitors.review(candidate, run)?;
            return self.matters(&candidate, run).then_some(candidate);
        }
        if self.waits < MIN_OCCURRENCES.min(candidate.occurrences) || !self.matters(&candidate, run)
        {
            return None;
        }

        let mut problem = format!(
            "Threads queue for a lock: they found it taken {} times",
            self.waits
        );
        if self.waited_ns > 0 {
            problem += &format!(", and waited {} between them", time_text(self.waited_ns));
        }
        problem += ".";
        candidate.advice = candidate.advice.replacen(RULE.problem, &problem, 1);
        Some(candidate)
    }
}

impl LockContention {
    fn add_futex_call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        let address = call.raw.args.offset;
        let Some(action) = FutexAction::of(call) else {
            return;
        };
        // An old recording has neither addresses nor values, so a lock cannot be told in it.
        if call.is_runtimes_own || address == 0 {
            return;
        }
        let futexes = self.processes.entry(call.process).or_default();
        let key = address & !(LOCK_BYTES - 1);
        let thread = self.threads.entry(call.raw.thread).or_default();
        let follows_other_wait = thread.awaited.take().is_some_and(|other| other != key);
        if action == FutexAction::Sleep {
            make_room(futexes);
            futexes.entry(key).or_default();
        }
        let Some(futex) = futexes.get_mut(&key) else {
            return;
        };
        futex.evidence.add(call, action, follows_other_wait);

        if action == FutexAction::Sleep && !futex::expects_contended(call) {
            thread.awaited = Some(key);
        }

        let latest = match action {
            FutexAction::Sleep => LockCall::wait(call, &mut thread.clock),
            FutexAction::Wake => LockCall::wake(call),
        };
        let Some(kind) = futex.evidence.lock_kind() else {
            if let Some(wait) = &latest.wait {
                self.monitors.add(call, wait.clone());
            }
            if futex.held.len() < MAX_HELD {
                futex.held.push(latest);
            }
            return;
        };
        let fix = match kind {
            LockKind::Mutex => &SHARD,
            LockKind::Gil => &GIL,
        };
        for earlier in std::mem::take(&mut futex.held) {
            self.report(earlier, fix, call, context);
        }
        self.report(latest, fix, call, context);
    }

    fn report(
        &mut self,
        LockCall { call, wait }: LockCall,
        fix: &'static Fix,
        latest: &ResolvedCall,
        context: &mut RuleContext,
    ) {
        if let Some(wait) = &wait {
            self.waits += 1;
            self.waited_ns = self.waited_ns.saturating_add(wait.end - wait.start);
        }
        let occurrence = Occurrence {
            fix,
            sequence: &[call.syscall],
            calls: &[call],
            owner: latest.owner,
            file: latest.file.map(|file| &*file.name),
            calls_saved: 1,
            saved_ns: None,
        };
        let delay = Delay {
            during: wait.unwrap_or_default(),
            saved_ns: None,
            other_work_ns: 0.0,
        };
        context.report_cause(occurrence, delay);
    }

    fn matters(&self, candidate: &Candidate, run: RunFacts) -> bool {
        let waited_ns = candidate.wall_spent_ns.unwrap_or(0);
        let Some(share) = share_of_run(waited_ns, run) else {
            let counts = run.summary.calls.iter().map(|row| row.count as f64);
            return self.waits as f64 >= LEAST_SHARE_OF_CALLS * counts.sum::<f64>();
        };
        let cpu_ns = run.cost.cpu_ns.unwrap_or(u64::MAX) as f64;
        share >= LEAST_SHARE_OF_RUN || candidate.time_spent_ns as f64 >= LEAST_SHARE_OF_CPU * cpu_ns
    }
}

impl LockCall {
    fn wait(call: &ResolvedCall, clock: &mut DelayClock) -> Self {
        let wait = if call.is_timed {
            call.start_ns..call.start_ns.saturating_add(call.blocked_ns)
        } else {
            clock.ending_with(call, call.blocked_ns)
        };
        Self {
            call: HeldCall::of(call),
            wait: Some(wait),
        }
    }

    /// The site to show is where the lock is taken.
    fn wake(call: &ResolvedCall) -> Self {
        let call = HeldCall::of(call).without_site();
        Self { call, wait: None }
    }
}

fn make_room(futexes: &mut FxHashMap<i64, Futex>) {
    if futexes.len() >= MAX_FUTEXES {
        futexes.retain(|_, futex| futex.evidence.lock_kind().is_some());
        if futexes.len() >= MAX_FUTEXES / 2 {
            futexes.clear();
        }
    }
}

fn waited_for_file_lock(call: &ResolvedCall) -> bool {
    let takes_lock = call.op != Op::Fcntl || matches!(call.raw.args.flags, F_SETLKW | F_OFD_SETLKW);
    call.blocked_ns > 0 && takes_lock && call.raw.result == Some(0)
}
