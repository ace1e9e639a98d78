//! The report's section on blocked threads.

use cordon_model::invariants::{BlockedThread, Kind, Summary, TargetEnding, ThreadRow, Trace};
use cordon_model::time_text;

const MOST_GROUPS: usize = 20;

/// The threads that wait for one thing at one place, each group with its stacks. Those that a hang
/// has shown already are left out.
pub(super) fn traces(summary: &Summary) -> Vec<Trace> {
    let hangs = summary.violations.iter();
    let in_hangs: Vec<_> = hangs
        .filter(|violation| violation.kind == Kind::Hang)
        .flat_map(|violation| &violation.threads)
        .collect();
    // Once the program has ended, where its idle threads were is of no interest, unless it was
    // killed: that is often for making no progress.
    let was_killed = summary.ending.is_some_and(TargetEnding::was_killed);
    let is_shown = |row: &&BlockedThread| {
        (was_killed || !row.has_ended || row.is_hung || row.waits_for_a_holder())
            && !in_hangs.contains(&&row.thread)
    };

    let mut groups: Vec<(&BlockedThread, usize)> = Vec::new();
    let mut left_out = 0;
    for row in summary.blocked.iter().filter(is_shown) {
        match groups.iter().position(|(first, _)| is_alike(first, row)) {
            Some(index) => groups[index].1 += 1,
            None if groups.len() < MOST_GROUPS => groups.push((row, 1)),
            None => left_out += 1,
        }
    }

    let mut traces = Vec::new();
    for (first, size) in groups {
        traces.extend(traces_of(first, size, &in_hangs));
    }
    if left_out > 0 {
        traces.push(Trace {
            label: format!("and {left_out} more threads, which --format json lists"),
            frames: Vec::new(),
        });
    }
    traces
}

/// The threads of a pool may each have a futex of their own.
fn is_alike(one: &BlockedThread, other: &BlockedThread) -> bool {
    let is_idle = one.holders.is_empty() && other.holders.is_empty();
    let is_same_sort = is_idle && one.object.class == other.object.class;
    one.frames == other.frames
        && one.has_ended == other.has_ended
        && (one.waits_for == other.waits_for || (is_same_sort && !one.frames.is_empty()))
}

fn traces_of(row: &BlockedThread, size: usize, in_hangs: &[&ThreadRow]) -> Vec<Trace> {
    let verb = if row.has_ended {
        "waited"
    } else {
        "has waited"
    };
    let time = time_text(row.blocked_ns);
    let mut label = format!(
        "{} {verb} at least {time} for {}",
        row.thread.title(),
        row.waits_for
    );
    if row.has_timeout {
        label += ", with a timeout";
    }
    if size > 1 {
        label += &format!(" (and {} more at the same place)", size - 1);
    }
    let mut traces = vec![Trace {
        label,
        frames: row.frames.clone(),
    }];

    let was = if row.has_ended { "was" } else { "is" };
    for holder in &row.holders {
        let title = holder.thread.title();
        if !holder.taken_at.is_empty() {
            traces.push(Trace {
                label: format!("  {title} took it at"),
                frames: holder.taken_at.clone(),
            });
        }
        if in_hangs.contains(&&holder.thread) {
            continue;
        }
        let state = match holder.frames[..] {
            [] => "running",
            _ => "at",
        };
        traces.push(Trace {
            label: format!("  {title} {was} {state}"),
            frames: holder.frames.clone(),
        });
    }
    traces
}
