//! Hangs that did not happen in this run, but could in another. They are only ever possible.

use cordon_model::invariants::{CheckStep, Hold, Kind, Trace, Violation};
use rustc_hash::FxHashSet;

use super::findings::Evidence;
use super::wording::name;

const JOIN_DOUBT: &str =
    "this time the joined thread was done with the lock, and the program may make sure of that";
const SECOND_READ_DOUBT: &str = "it hangs only if a writer asks for the lock between the two reads";

/// The step is the join.
pub fn join_under_lock(step: &CheckStep, held: &Hold, taken: &Hold) -> Evidence {
    let message = format!(
        "A thread holds {} while it joins a thread that takes it, which can hang.",
        name(&step.object)
    );
    let mut evidence = latent_hang(step, held, message, "then joined the other thread");
    evidence.add_hold(taken);
    evidence.set_doubt(Some(JOIN_DOUBT));
    evidence
}

pub fn second_read(step: &CheckStep, first: &Hold) -> Evidence {
    let message = format!(
        "A thread that reads {} asks to read it again. The lock prefers writers, so this can hang.",
        name(&step.object)
    );
    let mut evidence = latent_hang(step, first, message, "then asked to read it again");
    evidence.set_doubt(Some(SECOND_READ_DOUBT));
    evidence
}

fn latent_hang(step: &CheckStep, held: &Hold, message: String, what: &str) -> Evidence {
    let mut evidence = Evidence::new(Kind::Hang, &step.object, message);
    evidence.add_hold(held);
    evidence.add_stack(&step.thread, what, &step.place);
    evidence
}

/// The stack on which the thread would hang, if this is a latent hang.
fn waiting_stack(violation: &Violation) -> Option<&Trace> {
    let doubt = violation.doubt.as_deref();
    let is_latent = matches!(doubt, Some(JOIN_DOUBT | SECOND_READ_DOUBT));
    violation.stacks.get(1).filter(|_| is_latent)
}

/// Leaves out the latent hangs at calls where a thread was later found to hang. They are matched by
/// their calls, since it may have been another thread that hung there, or another lock.
pub fn drop_those_that_happened(violations: &mut Vec<Violation>) {
    let hangs = violations.iter();
    let real = hangs.filter(|found| found.kind == Kind::Hang && waiting_stack(found).is_none());
    let frames = real.flat_map(|hang| &hang.stacks).flat_map(|it| &it.frames);
    let hung_at: FxHashSet<_> = frames.cloned().collect();
    violations.retain(|violation| {
        let call = waiting_stack(violation).and_then(|it| Trace::own_frames(&it.frames).first());
        call.is_none_or(|call| !hung_at.contains(call))
    });
}
