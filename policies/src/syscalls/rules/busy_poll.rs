//! A thread that asks again and again whether something has happened, and it has not.

use cordon_analysis::ResolvedCall;
use cordon_model::linux::EAGAIN;
use cordon_model::{Op, Syscall, ThreadId, Timeout};
use rustc_hash::FxHashMap;

use crate::syscalls::context::{HeldCall, RuleContext};
use crate::syscalls::fix::Fix;
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};
use crate::syscalls::runs::CallRun;

pub const RULE: RuleDefinition =
    RuleDefinition::of::<BusyPoll>("busy-poll", "A thread polls in a loop and finds nothing.")
        .for_ops(&[
            Op::Read,
            Op::Write,
            Op::Accept,
            Op::Yield,
            Op::Wait,
            Op::Sleep,
        ]);

const BLOCK: Fix = Fix::new(
    "block",
    "Block until there is something: poll or epoll_wait with no timeout, a condition variable, or \
     waitpid. If it has other work between polls, poll less often.",
);

/// A longer timeout or sleep is an idle timer.
const LONGEST_POLL_NS: u64 = 10_000_000;
/// How much longer than its timeout a call may sleep.
const TIMER_SLACK_NS: u64 = 2_000_000;
/// With no more than this between two polls, the thread does nothing but spin.
const SPIN_GAP_NS: u64 = 1000;
const MAX_TRIED: usize = 64;

#[derive(Default)]
struct BusyPoll {
    threads: FxHashMap<ThreadId, PollingThread>,
}

#[derive(Default)]
struct PollingThread {
    run: CallRun,
    last_end_ns: Option<u64>,
    /// Only a call on a descriptor that has been tried before counts: trying many sockets once each
    /// is no poll.
    tried: Vec<(Syscall, i32)>,
}

impl ConsolidationRule for BusyPoll {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        let raw = call.raw;
        if !is_fruitless(call) {
            // Few threads poll, and this spares the others a lookup for each call.
            let is_polling = !self.threads.is_empty() && self.threads.contains_key(&raw.thread);
            if is_polling && !reads_clock(raw.syscall) {
                self.threads.remove(&raw.thread);
            }
            context.want_every_call(!self.threads.is_empty());
            return;
        }
        context.want_every_call(true);

        let thread = self.threads.entry(raw.thread).or_default();
        let end_ns = raw.start_ns.saturating_add(raw.duration_ns.unwrap_or(0));
        let last_end_ns = thread.last_end_ns.replace(end_ns);
        let attempt = (raw.syscall, raw.args.fd);
        if !thread.tried.contains(&attempt) {
            if thread.tried.len() < MAX_TRIED {
                thread.tried.push(attempt);
            }
            return;
        }

        let mut held = HeldCall::of(call);
        // Untraced, a spin makes more calls in the same time, so all of that time is saved.
        if let Some(last_end_ns) = last_end_ns
            && call.is_timed
            && raw.off_cpu.is_none()
            && raw.start_ns.saturating_sub(last_end_ns) <= SPIN_GAP_NS
        {
            held.work_ns = end_ns.saturating_sub(last_end_ns) as f64;
        }
        let file = call.file.map(|file| &*file.name);
        for (_, held) in thread.run.extend(held, context.min_run()) {
            context.report_needless(&BLOCK, held, call.owner, file);
        }
    }

    fn saving_is_progress(&self) -> bool {
        false
    }

    fn thread_done(&mut self, thread: ThreadId, _: &mut RuleContext) {
        self.threads.remove(&thread);
    }
}

/// A polling loop may look at the time between its polls.
fn reads_clock(syscall: Syscall) -> bool {
    let name = syscall.known_name();
    matches!(name, Some("clock_gettime" | "gettimeofday" | "time"))
}

fn is_fruitless(call: &ResolvedCall) -> bool {
    let raw = call.raw;
    match call.op {
        Op::Read | Op::Write | Op::Accept => raw.errno() == Some(EAGAIN),
        Op::Yield => true,
        // `waitid` returns 0 whatever it finds.
        Op::Wait | Op::Sleep => {
            raw.result == Some(0) && raw.syscall.known_name() != Some("waitid") && is_brief(call)
        }
        _ => false,
    }
}

/// Where the timeout is not known, only the time asleep shows it. A call with neither may have
/// waited for any time, unless it is one that says by its result that it did not wait.
fn is_brief(call: &ResolvedCall) -> bool {
    let is_known_to_be_brief = match call.raw.timeout() {
        Some(Timeout::After(timeout_ns)) => timeout_ns <= LONGEST_POLL_NS,
        Some(Timeout::Never) => false,
        None => call.raw.duration_ns.is_some() || asks_for_a_child(call.raw.syscall),
    };
    is_known_to_be_brief && call.blocked_ns <= LONGEST_POLL_NS + TIMER_SLACK_NS
}

/// These return 0 only with `WNOHANG`.
fn asks_for_a_child(syscall: Syscall) -> bool {
    matches!(syscall.known_name(), Some("wait4" | "waitpid"))
}
