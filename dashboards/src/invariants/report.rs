//! The text report's sections on invariants.

use cordon_model::invariants::{Confidence, Summary, Trace, Violation, active_inputs, was_checked};
use cordon_model::{Frame, Snapshot, printable};

use super::blocked;
use super::tables::{contention, holder_label, row_name};
use super::verdict::verdict;
use crate::core::html_section::{FaultCard, HtmlBlock, HtmlSection, StackText, TABLE_ROWS};
use crate::core::report::{ReportPart, Topic, section};

const CONTENTION_ROWS: usize = 10;
/// The holders' stacks are shown for this many locks, if they kept others waiting for long enough.
const BLAMED_LOCKS: usize = 3;
const MIN_BLAMED_NS: u64 = 10_000_000;
const FRAMES: usize = 12;

pub(super) const PART: ReportPart = ReportPart {
    topic: Topic::Faults,
    text: |snapshot, _| sections(snapshot),
    html,
};

/// The report of `cordon check`. The verdict comes last, where a terminal leaves it in sight.
pub fn text(snapshot: &Snapshot) -> String {
    let mut blocks = Vec::new();
    if snapshot.lost_events > 0 {
        blocks.push(format!(
            "warning: {} events were lost\n",
            snapshot.lost_events
        ));
    }
    for warning in &snapshot.warnings {
        blocks.push(format!("warning: {}\n", printable(warning)));
    }
    blocks.extend(sections(snapshot));
    blocks.join("\n")
}

pub(super) fn has_content(snapshot: &Snapshot) -> bool {
    was_checked(&snapshot.probes) || snapshot.invariants != Summary::default()
}

fn html(snapshot: &Snapshot) -> Option<HtmlSection> {
    if !has_content(snapshot) {
        return None;
    }
    let violations = snapshot.invariants.violations.iter();
    let mut blocks: Vec<_> = violations.map(card).map(HtmlBlock::Fault).collect();
    blocks.extend(blocked_card(snapshot).map(HtmlBlock::Fault));
    blocks.extend(HtmlBlock::table(contention(snapshot, TABLE_ROWS)));
    blocks.extend(holders_card(snapshot).map(HtmlBlock::Fault));
    blocks.extend(coverage(snapshot).into_iter().map(HtmlBlock::Prose));

    let mut answer = verdict(snapshot);
    if let Some(first) = snapshot.invariants.violations.first() {
        answer += &printable(&first.message);
    }
    Some(HtmlSection {
        id: "violations",
        title: "Violations",
        answer: Some(answer),
        blocks,
    })
}

fn sections(snapshot: &Snapshot) -> Vec<String> {
    if !has_content(snapshot) {
        return Vec::new();
    }

    let violations = snapshot.invariants.violations.iter();
    let mut blocks: Vec<_> = violations.map(violation).collect();
    if let Some(card) = blocked_card(snapshot) {
        blocks.push(card_text(card));
    }
    if let Some(waits) = section(contention(snapshot, CONTENTION_ROWS)) {
        blocks.push(waits);
    }
    blocks.extend(holders_card(snapshot).map(card_text));
    blocks.push(coverage(snapshot).concat() + &verdict(snapshot));
    blocks
}

/// Lines on what was checked, and what was not.
fn coverage(snapshot: &Snapshot) -> Vec<String> {
    let mut lines = Vec::new();
    for probe in active_inputs(&snapshot.probes) {
        lines.push(format!("checked: {}\n", printable(&probe.detail)));
    }
    for what in &snapshot.invariants.unchecked {
        lines.push(format!("not checked: {}\n", printable(what)));
    }
    for error in &snapshot.invariants.rule_errors {
        lines.push(format!("error: {}\n", printable(error)));
    }
    lines
}

pub fn headline(violation: &Violation) -> String {
    let times = if violation.count > 1 {
        format!(", {} times", violation.count)
    } else {
        String::new()
    };
    let place = if violation.in_kernel {
        " in the kernel"
    } else {
        ""
    };
    let kind = violation.kind.name();
    let confidence = violation.confidence.name();
    format!(
        "{kind}{place} ({confidence}{times}): {}",
        printable(&violation.message)
    )
}

pub fn violation(violation: &Violation) -> String {
    card_text(card(violation))
}

fn card_text(card: FaultCard) -> String {
    let mut text = card.headline + "\n";
    if let Some(remark) = card.remark {
        text += &format!("  {remark}\n");
    }
    for stack in card.stacks {
        let colon = if stack.frames.is_empty() { "" } else { ":" };
        text += &format!("  {}{colon}\n", stack.label);
        for frame in stack.frames {
            text += &format!("      {frame}\n");
        }
    }
    text
}

fn card(violation: &Violation) -> FaultCard {
    let doubt = violation.doubt.as_ref();
    let traces = violation.stacks.iter();
    FaultCard {
        class: violation.confidence.name(),
        headline: headline(violation),
        remark: doubt.map(|doubt| format!("Only possible: {}.", printable(doubt))),
        stacks: traces
            .map(|trace| stack(trace, violation.in_kernel))
            .collect(),
    }
}

fn blocked_card(snapshot: &Snapshot) -> Option<FaultCard> {
    let mut stacks = Vec::new();
    for trace in blocked::traces(&snapshot.invariants) {
        let mut text = stack(&trace, false);
        text.frames.truncate(trace.frames.len());
        stacks.push(text);
    }
    (!stacks.is_empty()).then(|| FaultCard {
        class: Confidence::Possible.name(),
        headline: "Blocked threads".into(),
        remark: None,
        stacks,
    })
}

/// The stack of the main holder of each of the most waited-for locks.
fn holders_card(snapshot: &Snapshot) -> Option<FaultCard> {
    let mut stacks = Vec::new();
    for row in &snapshot.invariants.contention {
        if let Some(holder) = row.holders.first()
            && holder.held_ns >= MIN_BLAMED_NS
            && stacks.len() < BLAMED_LOCKS
        {
            let trace = Trace {
                label: format!("{} was {}, taken at", row_name(row), holder_label(holder)),
                frames: holder.stack.clone(),
            };
            stacks.push(stack(&trace, row.in_kernel));
        }
    }
    (!stacks.is_empty()).then(|| FaultCard {
        class: Confidence::Possible.name(),
        headline: "Longest holders".into(),
        remark: None,
        stacks,
    })
}

/// The program's own frames, down to `main`.
fn stack(trace: &Trace, in_kernel: bool) -> StackText {
    let mut frames = Vec::new();
    for frame in Trace::own_frames(&trace.frames).iter().take(FRAMES) {
        let mut shown = Frame::clone(frame);
        if in_kernel {
            // This is the form that the kernel's faddr2line takes.
            shown.function += &format!("+{:#x}", frame.address);
        }
        frames.push(printable(&shown.to_string()));
        if frame.function == "main" {
            break;
        }
    }
    if frames.is_empty() {
        frames.push("(the place was not seen)".into());
    }
    StackText {
        label: printable(&trace.label),
        frames,
    }
}
