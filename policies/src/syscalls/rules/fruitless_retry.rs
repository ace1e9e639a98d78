//! A thread that makes the same call again and again, though it fails or does nothing each time.
//!
//! A *spin* is a thread's run of such attempts, with no pause and no work between. `attempts` says
//! what each call is to a spin. Two kinds of loop have other rules: asking whether something has
//! come is `busy-poll`, and trying again after a sleep is `sleep-poll`.

mod attempts;

use cordon_analysis::{FileId, ResolvedCall, RunFacts};
use cordon_model::syscalls::Candidate;
use cordon_model::{Op, ProcessId, ThreadId, errno_name};

use self::attempts::{Attempt, Failure, RetryStep};
use crate::syscalls::context::{Delay, HeldCall, Occurrence, RuleContext};
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};
use crate::syscalls::timing::drop_empty_times;

pub const RULE: RuleDefinition = RuleDefinition::of::<FruitlessRetry>(
    "fruitless-retry",
    "A thread makes the same call again and again with no pause, and gets nothing done.",
)
.for_ops(&[
    Op::Wait,
    Op::Sleep,
    Op::Read,
    Op::Write,
    Op::Accept,
    Op::Connect,
    Op::Socket,
    Op::Open,
    Op::Fcntl,
])
.for_calls(&["flock"]);

/// A healthy event loop wakes in vain a few times in a row, when another thread gets there first.
const MIN_RETRIES: usize = 32;
/// With more time than this between two calls, the thread has other work.
const LONGEST_GAP_NS: u64 = 200_000;
/// Handling an error takes longer, and so does any step under strace.
const LONGEST_SLOW_GAP_NS: u64 = 2_000_000;
/// A name lookup and a line in a log take fewer calls than this.
const MOST_CALLS_BETWEEN: usize = 64;
/// Distinct attempts in one spin, and spins at one time.
const MAX_TRIED: usize = 16;
const MAX_SPINS: usize = 32;

#[derive(Default)]
struct FruitlessRetry {
    spins: Vec<Spin>,
    /// Those that have ended, kept for their buffers.
    spare: Vec<Spin>,
    /// Of the latest spin whose advice does not name its error.
    errno: Option<i32>,
}

#[derive(Default)]
struct Spin {
    thread: ThreadId,
    process: ProcessId,
    /// The one that says the most, of those so far.
    failure: Failure,
    tried: Vec<u64>,
    /// The socket of a `connect` that is in progress. Closing it unused shows that it failed.
    connecting: Option<FileId>,
    retries: usize,
    /// The calls that have yet to be reported, and where each retry ends among them.
    calls: Vec<HeldCall>,
    rounds: Vec<Round>,
    last_end_ns: u64,
    /// When the latest retry ended, and the time between calls since then.
    round_start_ns: u64,
    between_ns: f64,
}

/// One retry, with the calls that led up to it.
struct Round {
    calls_end: usize,
    start_ns: u64,
    end_ns: u64,
    between_ns: f64,
}

impl ConsolidationRule for FruitlessRetry {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        let step = RetryStep::of(call);
        if self.spins.is_empty() && !matches!(step, RetryStep::Attempt(_)) {
            return;
        }
        // A log with no times does not show that a wait slept, for work that another thread did.
        if call.raw.duration_ns.is_none() && call.bytes() > 0 {
            self.spins.retain(|spin| {
                let is_sibling = spin.process == call.process && spin.thread != call.raw.thread;
                !is_sibling || spin.failure > Failure::Ready
            });
        }

        let thread = call.raw.thread;
        let mut index = self.spins.iter().position(|spin| spin.thread == thread);
        if let Some(ended) = index.take_if(|index| !self.spins[*index].goes_on(call, &step)) {
            self.end(ended);
        }
        match (step, index) {
            // Handling an error may well involve a wait, or reading a file to its end.
            (RetryStep::Attempt(attempt), Some(index)) if self.spins[index].outweighs(&attempt) => {
                self.spins[index].add(call, context);
            }
            (RetryStep::Attempt(attempt), _) => {
                let index = index.unwrap_or_else(|| self.begin(call));
                let spin = &mut self.spins[index];
                spin.add_attempt(call, attempt, context);
                if spin.failure == Failure::Error && spin.retries >= MIN_RETRIES {
                    self.errno = call.raw.errno().or(self.errno);
                }
            }
            (_, Some(index)) => self.spins[index].add(call, context),
            (_, None) => {}
        }
        context.want_every_call(!self.spins.is_empty());
    }

    fn thread_done(&mut self, thread: ThreadId, _: &mut RuleContext) {
        self.spins.retain(|spin| spin.thread != thread);
    }

    fn review(&self, mut candidate: Candidate, _: RunFacts) -> Option<Candidate> {
        drop_empty_times(&mut candidate);
        let error = self.errno.and_then(errno_name).unwrap_or("one error");
        candidate.advice = candidate.advice.replace("{error}", error);
        Some(candidate)
    }
}

impl FruitlessRetry {
    /// Returns the new spin's index.
    fn begin(&mut self, call: &ResolvedCall) -> usize {
        if self.spins.len() == MAX_SPINS {
            let oldest = (0..MAX_SPINS).min_by_key(|&index| self.spins[index].last_end_ns);
            self.end(oldest.unwrap_or(0));
        }
        let mut spin = self.spare.pop().unwrap_or_default();
        spin.thread = call.raw.thread;
        spin.process = call.process;
        spin.failure = Failure::default();
        spin.connecting = None;
        spin.retries = 0;
        spin.last_end_ns = call.start_ns;
        spin.round_start_ns = call.end_ns();
        spin.between_ns = 0.0;
        spin.tried.clear();
        spin.calls.clear();
        spin.rounds.clear();
        self.spins.push(spin);
        self.spins.len() - 1
    }

    fn end(&mut self, index: usize) {
        self.spare.push(self.spins.swap_remove(index));
    }
}

impl Spin {
    fn goes_on(&self, call: &ResolvedCall, step: &RetryStep) -> bool {
        let is_handling_error = self.failure >= Failure::Error;
        let longest_gap_ns = if call.is_timed && !is_handling_error {
            LONGEST_GAP_NS
        } else {
            LONGEST_SLOW_GAP_NS
        };
        // Without durations, a gap includes the call before it.
        let is_late = call.start_ns.saturating_sub(self.last_end_ns) > longest_gap_ns;
        let calls_between = self.calls.len() - self.rounds.last().map_or(0, |last| last.calls_end);
        if is_late || calls_between >= MOST_CALLS_BETWEEN {
            return false;
        }
        match step {
            // A pool that is opening has many connections in progress at once.
            RetryStep::Attempt(_) => call.op != Op::Connect || self.connecting.is_none(),
            RetryStep::Idle => true,
            RetryStep::Chore => is_handling_error && !self.failure.is_overcome_by(call),
            RetryStep::Progress => false,
        }
    }

    fn outweighs(&self, attempt: &Attempt) -> bool {
        self.failure >= Failure::Error && attempt.failure < Failure::Error
    }

    fn add(&mut self, call: &ResolvedCall, context: &RuleContext) {
        if call.is_timed {
            let tracer = context.costs.tracer;
            let gap_ns = call.start_ns.saturating_sub(self.last_end_ns) as f64;
            let tracing_ns = tracer.added_ns - tracer.recorded_ns + context.costs.crossing_ns;
            self.between_ns += (gap_ns - tracing_ns).max(0.0);
        }
        if call.op == Op::Close && self.connecting == call.file.map(|file| file.id) {
            self.connecting = None;
        }
        self.last_end_ns = call.end_ns();
        self.calls.push(HeldCall::of(call));
    }

    fn add_attempt(&mut self, call: &ResolvedCall, attempt: Attempt, context: &mut RuleContext) {
        self.add(call, context);
        self.failure = self.failure.max(attempt.failure);
        if attempt.is_in_progress {
            self.connecting = call.file.map(|file| file.id);
        }
        if !self.tried.contains(&attempt.key) {
            if self.tried.len() < MAX_TRIED {
                self.tried.push(attempt.key);
            }
            // Only a retry is needless.
            self.calls.pop();
            return;
        }

        self.retries += 1;
        let between_ns = std::mem::take(&mut self.between_ns);
        self.rounds.push(Round {
            calls_end: self.calls.len(),
            start_ns: std::mem::replace(&mut self.round_start_ns, call.end_ns()),
            end_ns: call.end_ns(),
            between_ns,
        });
        if self.retries >= context.tuning.min_run.unwrap_or(MIN_RETRIES) {
            self.report(call, context);
            self.calls.clear();
            self.rounds.clear();
        }
    }

    /// A spin lasts until something else happens, so its fix saves CPU time, and the trace does not
    /// show whether the run would end sooner.
    fn report(&self, call: &ResolvedCall, context: &mut RuleContext) {
        let Some(fix) = self.failure.fix(call) else {
            return;
        };
        let file = call.polled_file.or(call.file);
        let mut calls_start = 0;
        for round in &self.rounds {
            let calls = &self.calls[calls_start..round.calls_end];
            calls_start = round.calls_end;
            let Some(retry) = calls.last() else { continue };
            let work_ns: f64 = calls.iter().map(|call| call.work_ns).sum();
            let occurrence = Occurrence {
                fix,
                sequence: &[retry.syscall],
                calls,
                owner: call.owner,
                file: file.map(|file| &*file.name),
                calls_saved: calls.len() as u64,
                saved_ns: Some(work_ns + round.between_ns),
            };
            let delay = Delay {
                during: round.start_ns..round.end_ns,
                saved_ns: None,
                other_work_ns: round.between_ns,
            };
            context.report_cause(occurrence, delay);
        }
    }
}
