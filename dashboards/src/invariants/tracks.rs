//! Violations in a Perfetto trace: an instant for each, on one track.
//!
//! A recording does not have the moment of a violation. It has all the findings so far, just before
//! the first tick after each new one, so an instant stands at that tick. A later checkpoint may
//! revise a verdict, and so the instants are written when the run ends.

use cordon_model::Event;
use cordon_model::invariants::{self, Violation};
use rustc_hash::FxHashMap;

use crate::core::perfetto::{Mark, MarkValue, TraceScope, TraceWriter, TrackSource};
use crate::core::table::with_pid;

/// The violations of one run.
#[derive(Default)]
pub struct ViolationTrack {
    violations: Vec<TimedViolation>,
}

struct TimedViolation {
    violation: Violation,
    /// Unknown until the next tick.
    found_ns: Option<u64>,
}

impl TrackSource for ViolationTrack {
    fn observe(&mut self, event: &Event, scope: &TraceScope, _trace: &mut TraceWriter) {
        match event {
            Event::Invariant(invariants::Event::Findings(summary)) => {
                self.replace(&summary.violations);
            }
            Event::Tick { time_ns } => {
                for timed in &mut self.violations {
                    timed.found_ns.get_or_insert(scope.place(*time_ns));
                }
            }
            _ => {}
        }
    }

    fn finish(&mut self, scope: &TraceScope, trace: &mut TraceWriter) {
        let mut track = None;
        for timed in &self.violations {
            let time_ns = timed.found_ns.unwrap_or(scope.now_ns);
            if scope.window.contains(&time_ns) && is_selected(&timed.violation, scope) {
                let new_track = || trace.add_named_track(time_ns, "Violations");
                let track = *track.get_or_insert_with(new_track);
                trace.instant(track, time_ns, &violation_mark(&timed.violation));
            }
        }
    }
}

impl ViolationTrack {
    fn replace(&mut self, violations: &[Violation]) {
        let mut found_ns = FxHashMap::default();
        for timed in self.violations.drain(..) {
            found_ns.insert(timed.violation.message, timed.found_ns);
        }
        for violation in violations {
            self.violations.push(TimedViolation {
                found_ns: found_ns.get(&violation.message).copied().flatten(),
                violation: violation.clone(),
            });
        }
    }
}

/// A violation names its threads and not its process, but most threads have their process's name.
fn is_selected(violation: &Violation, scope: &TraceScope) -> bool {
    let mut threads = violation.threads.iter();
    scope.has_every_process() || threads.any(|thread| (scope.has_process)(thread.pid, &thread.name))
}

fn violation_mark(violation: &Violation) -> Mark<'_> {
    let mut mark = Mark::new("violation", violation.kind.name());
    mark.add_text("message", &violation.message);
    mark.add_text("confidence", violation.confidence.name());
    mark.add("count", MarkValue::Unsigned(violation.count));
    if let Some(doubt) = &violation.doubt {
        mark.add_text("doubt", doubt);
    }

    let threads = violation.threads.iter();
    let threads: Vec<_> = threads
        .map(|thread| with_pid(&thread.name, thread.tid))
        .collect();
    mark.add_text("threads", threads.join(", "));

    let mut places = Vec::new();
    for stack in &violation.stacks {
        if let Some(frame) = invariants::Trace::own_frames(&stack.frames).first() {
            places.push(format!("{}: {frame}", stack.label));
        }
    }
    mark.add_text("places", places.join("; "));
    mark
}
