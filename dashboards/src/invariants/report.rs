//! The text report's sections on invariants.

use cordon_model::invariants::{Confidence, Summary, Trace, Violation, active_inputs, was_checked};
use cordon_model::{Frame, Snapshot, printable};

use super::tables::contention;
use crate::core::report::{HtmlSection, ReportPart, Topic, section};

const CONTENTION_ROWS: usize = 10;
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

fn html(snapshot: &Snapshot) -> Option<HtmlSection> {
    let blocks = sections(snapshot);
    if blocks.is_empty() {
        return None;
    }
    Some(HtmlSection {
        id: "violations",
        title: "Violations",
        blocks,
    })
}

fn sections(snapshot: &Snapshot) -> Vec<String> {
    let summary = &snapshot.invariants;
    if !was_checked(&snapshot.probes) && *summary == Summary::default() {
        return Vec::new();
    }

    let mut blocks: Vec<_> = summary.violations.iter().map(violation).collect();
    if let Some(waits) = section(contention(snapshot, CONTENTION_ROWS)) {
        blocks.push(waits);
    }

    let mut closing = String::new();
    for probe in active_inputs(&snapshot.probes) {
        closing += &format!("checked: {}\n", printable(&probe.detail));
    }
    for what in &summary.unchecked {
        closing += &format!("not checked: {}\n", printable(what));
    }
    for error in &summary.rule_errors {
        closing += &format!("error: {}\n", printable(error));
    }
    blocks.push(closing + &verdict(snapshot));
    blocks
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
    let mut text = headline(violation) + "\n";
    if let Some(doubt) = &violation.doubt {
        text += &format!("  Only possible: {}.\n", printable(doubt));
    }
    for trace in &violation.stacks {
        text += &stack(trace, violation.in_kernel);
    }
    text
}

/// The program's own frames, down to `main`.
fn stack(trace: &Trace, in_kernel: bool) -> String {
    let mut text = format!("  {}:\n", printable(&trace.label));
    let frames = Trace::own_frames(&trace.frames);
    if frames.is_empty() {
        text += "      (the place was not seen)\n";
    }
    for frame in frames.iter().take(FRAMES) {
        let mut shown = Frame::clone(frame);
        if in_kernel {
            // This is the form that the kernel's faddr2line takes.
            shown.function += &format!("+{:#x}", frame.address);
        }
        text += &format!("      {}\n", printable(&shown.to_string()));
        if frame.function == "main" {
            break;
        }
    }
    text
}

fn verdict(snapshot: &Snapshot) -> String {
    let summary = &snapshot.invariants;
    let is_partial = !summary.unchecked.is_empty()
        || !summary.rule_errors.is_empty()
        || snapshot.lost_events > 0;
    let found = match (
        summary.count(Confidence::Confirmed),
        summary.count(Confidence::Possible),
    ) {
        (0, 0) if !was_checked(&snapshot.probes) => "Nothing was checked".into(),
        (0, 0) if is_partial => "No violations in the part that was checked".into(),
        (0, 0) => "No violations".into(),
        (confirmed, possible) => format!("Violations: {confirmed} confirmed, {possible} possible"),
    };
    match summary.suppressed_violations {
        0 => format!("{found}.\n"),
        hidden => format!("{found}; {hidden} suppressed.\n"),
    }
}
