//! The stacks in the form that `flame.js` draws. Each label is written once, and a stack is a list
//! of labels' numbers.

use cordon_model::syscalls::{StackRow, Summary};
use cordon_model::{Frame, printable};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::syscalls::folded::placeholder;

/// All that the flame graph shows.
#[derive(Serialize)]
pub struct FlameData {
    labels: Vec<FlameLabel>,
    rows: Vec<FlameRow>,
    /// The field of the rows that it opens with.
    first_measure: &'static str,
}

/// The text of a box. Boxes with the same label and the same parent are merged.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct FlameLabel {
    name: String,
    kind: FlameKind,
    /// A function's source file, or else its module.
    place: Option<String>,
}

/// Decides a box's colour.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
enum FlameKind {
    Process,
    /// A function of the executable, or of a script.
    Own,
    Library,
    Call,
    Unknown,
}

#[derive(Serialize)]
struct FlameRow {
    /// Outermost first.
    path: Vec<usize>,
    calls: u64,
    on_cpu_ns: u64,
    held_up_ns: u64,
    idle_ns: u64,
}

/// With neither stacks nor times, a flame graph would only repeat the table of calls.
pub fn has_shape(summary: &Summary) -> bool {
    summary.stacks.iter().any(|row| {
        let has_time = row.on_cpu_ns > 0 || row.blocked_ns > 0;
        has_time || (row.calls > 0 && !row.frames.is_empty())
    })
}

pub fn flame_data(summary: &Summary) -> Option<FlameData> {
    if !has_shape(summary) {
        return None;
    }
    let mut labels = Vec::new();
    let mut numbers = FxHashMap::default();
    let mut rows = Vec::new();
    for row in &summary.stacks {
        let mut path = Vec::new();
        for label in labels_of(row) {
            let number = numbers.entry(label).or_insert_with_key(|label| {
                labels.push(label.clone());
                labels.len() - 1
            });
            path.push(*number);
        }
        rows.push(FlameRow {
            path,
            calls: row.calls,
            on_cpu_ns: row.on_cpu_ns,
            held_up_ns: row.blocked_ns.saturating_sub(row.idle_ns),
            idle_ns: row.idle_ns,
        });
    }

    let first_measure = if summary.wall.held_up_ns() > summary.wall.on_cpu_ns {
        "held_up_ns"
    } else {
        "on_cpu_ns"
    };
    Some(FlameData {
        labels,
        rows,
        first_measure,
    })
}

fn labels_of(row: &StackRow) -> Vec<FlameLabel> {
    let label = |name: &str, kind| FlameLabel {
        name: printable(name),
        kind,
        place: None,
    };
    let mut labels = vec![label(&row.comm, FlameKind::Process)];
    labels.extend(row.frames.iter().rev().map(frame_label));
    labels.extend(placeholder(row).map(|text| label(text, FlameKind::Unknown)));
    labels.extend(row.call.as_ref().map(|call| label(call, FlameKind::Call)));
    labels
}

fn frame_label(frame: &Frame) -> FlameLabel {
    let is_shared = frame.module_name().is_some_and(|name| name.contains(".so"));
    let kind = if is_shared && frame.language.is_none() {
        FlameKind::Library
    } else {
        FlameKind::Own
    };
    let place = frame.file.as_ref().or(frame.module.as_ref());
    FlameLabel {
        name: printable(&frame.function),
        kind,
        place: place.map(|place| printable(place)),
    }
}
