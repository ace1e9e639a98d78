//! The data from which the page's scripts draw.

use cordon_model::printable;
use cordon_model::syscalls::{Candidate, EdgeRow, Summary, SyscallRow, Timeline};
use serde::Serialize;

use super::flame::{FlameData, flame_data};

/// The scripts' `data`.
#[derive(Serialize)]
struct DrawingData<'a> {
    syscalls: &'a [SyscallRow],
    edges: &'a [EdgeRow],
    timeline: &'a Timeline,
    findings: Vec<FindingSteps<'a>>,
    flame: Option<FlameData>,
}

/// What "Show in the graph" selects.
#[derive(Serialize)]
struct FindingSteps<'a> {
    rule: String,
    /// The main form, and then the others.
    sequences: Vec<&'a [String]>,
}

/// JSON that is safe inside a `<script>` element, since it has no `<` with which to end that.
pub fn embedded_json(summary: &Summary) -> String {
    let data = DrawingData {
        syscalls: &summary.calls,
        edges: &summary.edges,
        timeline: &summary.timeline,
        findings: summary.candidates.iter().map(steps).collect(),
        flame: flame_data(summary),
    };
    let json = serde_json::to_string(&data).expect("it has only string keys");
    json.replace('<', r"\u003c")
}

fn steps(candidate: &Candidate) -> FindingSteps<'_> {
    let mut sequences = vec![candidate.sequence.as_slice()];
    for form in &candidate.other_forms {
        sequences.push(&form.sequence);
    }
    FindingSteps {
        rule: printable(&candidate.rule),
        sequences,
    }
}
