//! The JVM's monitors, which `synchronized` takes.
//!
//! A Java thread sleeps on a futex of its own, whether it waits for a monitor, for work or for time
//! to pass. Only its stack says which, and stacks get their names late. So all of the sampled sleeps
//! that are on no known lock are added up, and at the end the total is cut to the share of their
//! time that was spent entering a monitor.

use std::ops::Range;
use std::sync::Arc;

use cordon_analysis::bounded::Heaviest;
use cordon_analysis::{Coverage, ResolvedCall, RunFacts};
use cordon_model::syscalls::Candidate;
use cordon_model::{Frame, StackId, time_text};

use crate::syscalls::context::{Delay, HeldCall, Occurrence};
use crate::syscalls::fix::Fix;
use crate::syscalls::timing::US;
use crate::syscalls::totals::PatternTotals;

pub const MONITOR: Fix = Fix::new(
    "split-monitor",
    "It is a Java monitor (synchronized). Use a concurrent class instead (ConcurrentHashMap, \
     LongAdder), give each thread its own object, or do less inside the block. `jcmd PID \
     Thread.print` names the object and its holder.",
);

/// `Object.wait` is in `ObjectMonitor::wait`, and is no contention.
const ENTERING: [&str; 2] = ["ObjectMonitor::enter", "ObjectMonitor::EnterI"];

/// The sampled sleeps that may be for a monitor.
#[derive(Default)]
pub struct Monitors {
    totals: PatternTotals,
    stacks: Heaviest<SampledSleeps, 64>,
}

struct SampledSleeps {
    stack: StackId,
    calls: u64,
    /// From the first of them to the last.
    span: Range<u64>,
}

impl Monitors {
    pub fn add(&mut self, sleep: &ResolvedCall, wait: Range<u64>) {
        let Some(sample) = sleep.sample else { return };
        let StackId(id) = sample.stack;
        let new = || SampledSleeps {
            stack: sample.stack,
            calls: 0,
            span: wait.clone(),
        };
        let blocked_ns = u64::from(sample.blocked_us) * US;
        let sleeps = self.stacks.add(id.into(), blocked_ns, new);
        sleeps.calls += u64::from(sample.weight.max(1));
        sleeps.span.end = sleeps.span.end.max(wait.end);

        self.totals.add(&Occurrence {
            fix: &MONITOR,
            sequence: &[sleep.raw.syscall],
            calls: &[HeldCall::of(sleep)],
            owner: sleep.owner,
            file: None,
            calls_saved: 0,
            saved_ns: None,
        });
        self.totals.add_delay(Delay {
            during: wait,
            saved_ns: None,
            other_work_ns: 0.0,
        });
    }

    pub fn totals(&self) -> &PatternTotals {
        &self.totals
    }

    pub fn review(&self, mut candidate: Candidate, run: RunFacts) -> Option<Candidate> {
        let mut waited_ns = 0u64;
        let mut calls = 0;
        let mut spans = Coverage::default();
        for (blocked_ns, sleeps) in self.stacks.sorted() {
            let frames = run.sites.whole_stack(sleeps.stack).unwrap_or_default();
            if frames.iter().any(enters_monitor) {
                waited_ns = waited_ns.saturating_add(blocked_ns);
                calls += sleeps.calls;
                spans.add(sleeps.span.clone());
            }
        }
        if waited_ns == 0 {
            return None;
        }

        candidate.occurrences = calls;
        candidate.calls_saved = calls;
        candidate.parts.clear();
        candidate.wall_spent_ns = Some(waited_ns.min(spans.covered_ns()));
        candidate
            .call_sites
            .retain(|site| site.stack.iter().any(enters_monitor));
        candidate.advice = format!(
            "Threads queue for a lock: they waited about {} between them. {}",
            time_text(waited_ns),
            MONITOR.advice
        );
        Some(candidate)
    }
}

fn enters_monitor(frame: &Arc<Frame>) -> bool {
    ENTERING.iter().any(|name| frame.function.starts_with(name))
}
