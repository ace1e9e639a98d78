//! What a recording keeps of a check: its findings rather than its steps, so that a long run makes
//! a small file. Each checkpoint holds all the findings so far, and replaces the one before.

use cordon_model::invariants::{self, BlockedThread, Confidence, Summary};
use cordon_model::{Event, Frame};

/// A new violation is saved at the next tick. Counts and waits are saved each time that the run has
/// grown by one part in this many.
const GROWTH_BETWEEN_SAVES: u64 = 16;
/// The findings are one event, which must fit in a block of 16 MiB.
const MOST_STACK_BYTES: usize = 8 << 20;
const MOST_BLOCKED_BYTES: usize = 2 << 20;
/// What a frame takes in JSON, other than its names.
const BYTES_BESIDE_NAMES: usize = 200;

/// Decides when to save the findings.
#[derive(Default)]
pub struct Checkpoints {
    saved: Summary,
    /// The findings' revision, and the time, when a checkpoint was last due.
    revision: u64,
    time_ns: u64,
}

impl Checkpoints {
    pub fn is_due(&mut self, revision: u64, time_ns: u64) -> bool {
        let has_grown = time_ns - time_ns / GROWTH_BETWEEN_SAVES > self.time_ns;
        let is_due = revision != self.revision || has_grown;
        if is_due {
            self.revision = revision;
            self.time_ns = time_ns;
        }
        is_due
    }

    /// The event that saves these findings, unless they are saved already.
    pub fn take(&mut self, mut summary: Summary) -> Option<Event> {
        if summary == self.saved {
            return None;
        }
        self.saved = summary.clone();
        fit_to_a_block(&mut summary);
        cut_blocked_threads(&mut summary);
        let findings = invariants::Event::Findings(Box::new(summary));
        Some(Event::Invariant(findings))
    }
}

/// Every violation stays. Those past the room lose their frames, the doubtful ones first.
fn fit_to_a_block(summary: &mut Summary) {
    let mut violations: Vec<_> = summary.violations.iter_mut().collect();
    violations.sort_by_key(|violation| violation.confidence != Confidence::Confirmed);

    let mut bytes = 0;
    for violation in violations {
        for trace in &mut violation.stacks {
            bytes += trace.frames.iter().map(recorded_bytes).sum::<usize>();
            if bytes > MOST_STACK_BYTES {
                trace.frames.clear();
                trace.label += " (the recording had no room for this stack)";
            }
        }
    }
}

/// Their times grow, so every checkpoint has them anew. The hung ones come first.
fn cut_blocked_threads(summary: &mut Summary) {
    let mut bytes = 0;
    let is_past_room = |row: &BlockedThread| {
        let holders = row.holders.iter();
        let stacks = holders.flat_map(|holder| [&holder.frames, &holder.taken_at]);
        let frames = stacks.flatten().chain(&row.frames);
        bytes += BYTES_BESIDE_NAMES + frames.map(recorded_bytes).sum::<usize>();
        bytes > MOST_BLOCKED_BYTES
    };
    if let Some(kept) = summary.blocked.iter().position(is_past_room) {
        summary.blocked.truncate(kept);
        let what =
            format!("blocked threads after the first {kept}, for lack of room to record them");
        summary.unchecked.push(what);
    }
}

fn recorded_bytes(frame: &Frame) -> usize {
    let file = frame.file.as_ref().map_or(0, String::len);
    let module = frame.module.as_ref().map_or(0, String::len);
    frame.function.len() + file + module + BYTES_BESIDE_NAMES
}
