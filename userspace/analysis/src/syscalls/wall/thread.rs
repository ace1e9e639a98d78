//! Follows one thread: when it was awake, what it waited in, and what the scheduler counted.

use std::ops::Range;

use cordon_model::{Op, ThreadTimes};

use super::call_kind::CallKind;
use super::classify::{Classifier, OpenQuestion, ThreadFacts};
use super::context::{JudgedCall, RunContext};
use super::judge::Backlog;
use super::locks::{LastFutex, is_wake};
use super::sums::TimeSums;
use super::wait::{Rank, Subject, ThreadIdentity, Wait, WaitSample, length};

/// A wait's question stays open for this many calls. curl makes a dozen between a poll and its
/// read.
const FOLLOWING_CALLS: u32 = 16;
/// Less time than this outside calls, or than one part in `NOISE_PARTS` of a thread's life, is
/// interrupts and the edges of the trace.
const NOISE_NS: u64 = 1_000_000;
const NOISE_PARTS: u64 = 50;
/// A disk that is very busy may take this long over one page fault.
const SLOWEST_FAULT_NS: u64 = 50_000_000;

/// A thread that has not exited.
#[derive(Clone)]
pub struct ThreadState {
    pub actor: ThreadIdentity,
    /// What the totals have not been given yet.
    pub uncredited: TimeSums,
    /// It is known to have been awake all through this, and the backlog has not been told yet.
    /// `None` before its first call, and after lost ones.
    pub awake: Option<Range<u64>>,
    /// A call that has not returned, and whose time asleep the trace does not give.
    unreturned: Option<Wait>,
    has_lost_calls: bool,
    work_calls: u64,
    owes_answer: bool,
    questioned: Option<QuestionedWait>,
    last_futex: Option<LastFutex>,
    first_call_ns: Option<u64>,
    blocked_in_calls_ns: u64,
    times: Option<ThreadTimes>,
    has_called_since_times: bool,
    /// The scheduler's last count showed it running, with no calls.
    is_computing: bool,
}

#[derive(Clone)]
struct QuestionedWait {
    wait: Wait,
    question: OpenQuestion,
    calls_left: u32,
}

impl ThreadState {
    pub fn new(actor: ThreadIdentity) -> Self {
        Self {
            actor,
            uncredited: TimeSums::default(),
            awake: None,
            work_calls: 0,
            owes_answer: false,
            unreturned: None,
            has_lost_calls: false,
            questioned: None,
            last_futex: None,
            first_call_ns: None,
            blocked_in_calls_ns: 0,
            times: None,
            has_called_since_times: false,
            is_computing: false,
        }
    }

    /// Takes in the start of any call.
    pub fn enter(
        &mut self,
        call: &JudgedCall,
        start_ns: u64,
        context: &mut RunContext,
        backlog: &mut Backlog,
    ) {
        if self.awake.is_none() {
            self.has_lost_calls |= self.first_call_ns.is_some();
            self.first_call_ns.get_or_insert(start_ns);
        }
        self.awake.get_or_insert(start_ns..start_ns).end = start_ns;
        self.has_called_since_times = true;
        self.is_computing = false;
        self.unreturned = None;

        if let Some(questioned) = &mut self.questioned {
            let wait = &mut questioned.wait;
            questioned.calls_left -= 1;
            let is_answered = Classifier { context, wait }.answer(questioned.question, call);
            if is_answered || questioned.calls_left == 0 {
                self.close_question(backlog);
            }
        }
        if call.op() == Op::Futex
            && is_wake(call.raw)
            && let Some(last) = self.last_futex
        {
            self.last_futex = context.locks.add_wake(self.actor.process, call.raw, last);
        }
    }

    /// Takes in the end of any call.
    pub fn leave(&mut self, call: &JudgedCall, end_ns: u64, context: &mut RunContext) {
        self.stay_awake(end_ns);
        let shows_work = call.shows_work();
        self.work_calls += u64::from(shows_work);
        if (shows_work || call.kind == CallKind::Listen)
            && let Some(owes_answer) = context.follow(call, &self.actor, end_ns)
        {
            self.owes_answer = owes_answer;
        }
        // It may join its new thread before it waits for anything else.
        if call.op() == Op::Spawn {
            let role = context.roles.of(self.actor.process);
            role.most_work_calls = role.most_work_calls.max(self.work_calls);
        }
    }

    fn stay_awake(&mut self, until_ns: u64) {
        if let Some(awake) = &mut self.awake {
            awake.end = awake.end.max(until_ns);
        }
    }

    /// A wait in `call`, with its subject and rank as far as the call shows them.
    fn describe(
        &self,
        call: &JudgedCall,
        during: Range<u64>,
        sample: Option<WaitSample>,
        context: &mut RunContext,
    ) -> (Wait, Option<OpenQuestion>) {
        let mut wait = Wait {
            actor: self.actor.clone(),
            syscall: Some(call.raw.syscall),
            during,
            rank: Rank::Never,
            subject: Subject::Unknown,
            sample,
        };
        let facts = ThreadFacts {
            work_calls: self.work_calls,
            owes_answer: self.owes_answer,
        };
        let question = Classifier {
            context,
            wait: &mut wait,
        }
        .classify(call, &facts);
        (wait, question)
    }

    pub fn block(
        &mut self,
        call: &JudgedCall,
        during: Range<u64>,
        sample: Option<WaitSample>,
        context: &mut RunContext,
        backlog: &mut Backlog,
    ) {
        self.close_question(backlog);
        self.report_awake(backlog);
        self.awake = Some(during.end..during.end);
        self.blocked_in_calls_ns = self.blocked_in_calls_ns.saturating_add(length(&during));

        let (wait, question) = self.describe(call, during, sample, context);
        if let Subject::Futex { .. } = wait.subject {
            self.last_futex = Some(context.locks.add_wait(self.actor.process, call.raw));
        }
        match question {
            Some(question) => {
                self.questioned = Some(QuestionedWait {
                    wait,
                    question,
                    calls_left: FOLLOWING_CALLS,
                });
            }
            None => backlog.add_wait(wait),
        }
    }

    /// The call is taken to last until the thread's trace ends.
    pub fn block_until_end(
        &mut self,
        call: &JudgedCall,
        sample: Option<WaitSample>,
        context: &mut RunContext,
    ) {
        let start_ns = self.awake.as_ref().map_or(0, |awake| awake.end);
        let (wait, _) = self.describe(call, start_ns..start_ns, sample, context);
        self.unreturned = Some(wait);
    }

    fn close_question(&mut self, backlog: &mut Backlog) {
        if let Some(questioned) = self.questioned.take() {
            backlog.add_wait(questioned.wait);
        }
    }

    pub fn report_awake(&mut self, backlog: &mut Backlog) {
        if let Some(awake) = &mut self.awake {
            backlog.add_awake(&self.actor, awake.clone());
            awake.start = awake.start.max(awake.end);
        }
    }

    /// Gives the backlog all that is known of the time before `until_ns`.
    pub fn report_until(&mut self, until_ns: u64, backlog: &mut Backlog) {
        let questioned = self.questioned.as_ref();
        if questioned.is_some_and(|questioned| questioned.wait.during.start < until_ns) {
            self.close_question(backlog);
        }
        if self.is_computing {
            self.stay_awake(until_ns);
        }
        self.report_awake(backlog);
    }

    /// Nothing is known of it until its next call.
    pub fn lose_track(&mut self, backlog: &mut Backlog) {
        self.close_question(backlog);
        self.report_awake(backlog);
        self.awake = None;
    }

    /// Returns what has been counted since the last time.
    pub fn add_times(&mut self, times: &ThreadTimes, backlog: &mut Backlog) -> TimeSums {
        let before = self.times.replace(*times).unwrap_or(ThreadTimes {
            until_ns: times.from_ns,
            ..ThreadTimes::default()
        });
        let sums = TimeSums::between(&before, times);
        let active_ns = sums.active_ns();
        let is_mostly_active = active_ns > sums.traced_ns / 2;

        // A thread that computes makes no call that would show it to be awake.
        self.is_computing = is_mostly_active && !self.has_called_since_times;
        if self.first_call_ns.is_none() {
            let since_ns = times.until_ns.saturating_sub(active_ns);
            backlog.add_awake(&self.actor, since_ns..times.until_ns);
        } else if let Some(awake) = &self.awake {
            let since_last_call_ns = times.until_ns.saturating_sub(awake.end);
            let awake_ns = since_last_call_ns.saturating_sub(self.blocked_outside_calls_ns());
            self.stay_awake(awake.end.saturating_add(awake_ns.min(active_ns)));
        }
        self.has_called_since_times = false;
        sums
    }

    /// The time that the scheduler counts as asleep, and that no call accounts for.
    fn blocked_outside_calls_ns(&self) -> u64 {
        let Some(times) = &self.times else { return 0 };
        let Some(runnable_ns) = times.runnable_ns else {
            return 0;
        };
        length(&(times.from_ns..times.until_ns))
            .saturating_sub(times.on_cpu_ns)
            .saturating_sub(runnable_ns)
            .saturating_sub(self.blocked_in_calls_ns)
    }

    /// Gives the backlog the last of it. Returns a wait for any time that it was blocked outside
    /// calls, of which only the length is known.
    pub fn finish(&mut self, now_ns: u64, backlog: &mut Backlog) -> Option<Wait> {
        let last_awake_ns = self.awake.as_ref().map_or(u64::MAX, |awake| awake.end);
        self.lose_track(backlog);
        if let Some(mut wait) = self.unreturned.take() {
            let end_ns = self.times.map_or(now_ns, |times| times.until_ns);
            wait.during.end = end_ns.max(wait.during.start);
            if self.times.is_some_and(|times| times.runnable_ns.is_some()) {
                let earliest_ns = end_ns.saturating_sub(self.blocked_outside_calls_ns());
                wait.during.start = wait.during.start.max(earliest_ns);
            }
            self.blocked_in_calls_ns = self
                .blocked_in_calls_ns
                .saturating_add(length(&wait.during));
            backlog.add_wait(wait);
        }

        let times = self.times?;
        let blocked_ns = self.blocked_outside_calls_ns();
        if blocked_ns < NOISE_NS.max(length(&(times.from_ns..times.until_ns)) / NOISE_PARTS) {
            return None;
        }
        let before_first_call = times.from_ns..self.first_call_ns.unwrap_or(times.until_ns);
        let (words, rank) = if self.has_lost_calls {
            ("calls that were lost", Rank::Never)
        } else if times.until_ns.saturating_sub(last_awake_ns) > blocked_ns / 2 {
            // A recording that is cut short lacks the calls that had not returned.
            ("something that outlasted the trace", Rank::Never)
        } else if blocked_ns / SLOWEST_FAULT_NS < times.major_faults {
            ("page faults that read from disk", Rank::Always)
        } else if length(&before_first_call) > blocked_ns / 2 && times.on_cpu_ns < blocked_ns {
            ("something that began before the trace", Rank::Never)
        } else {
            (
                "a stop by a signal, or CPU time that the host took",
                Rank::Always,
            )
        };
        Some(Wait {
            actor: self.actor.clone(),
            syscall: None,
            during: 0..blocked_ns,
            rank,
            subject: Subject::Words(words),
            sample: None,
        })
    }
}
