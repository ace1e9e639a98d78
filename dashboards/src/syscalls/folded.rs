//! Folded stacks, which flamegraph.pl, inferno and speedscope read.
//!
//! A line is a stack, outermost frame first and with `;` between frames, then a space and a number.
//! The format has one number a line, so the first frame says what the line counts. A flame graph
//! then has one tower for each of those, and a click on its base shows it alone.
//!
//! The first and last frames are cordon's own words. So no name from a traced program can begin a
//! line, where `#` would make a comment, or end a stack, where digits would pass for a count.

use std::collections::BTreeMap;

use cordon_model::syscalls::StackRow;
use cordon_model::{Frame, Language, printable};

const BETWEEN_CALLS: &str = "(between calls)";
const NO_STACK: &str = "(no stack)";
const NO_NAME: &str = "(no name)";
/// Marks a kernel frame. Recent readers hide the mark, and can colour the frame.
const KERNEL_MARK: &str = "_[k]";

/// What the numbers of folded stacks count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StackWeight {
    /// Nanoseconds on a CPU and off it.
    Time,
    Cpu,
    Blocked,
    Calls,
}

/// The lines that have one first frame.
struct Tower {
    base: &'static str,
    figure: fn(&StackRow) -> u64,
}

const ON_CPU: Tower = Tower {
    base: "on a CPU",
    figure: |row| row.on_cpu_ns,
};
const BLOCKED: Tower = Tower {
    base: "blocked",
    figure: |row| row.blocked_ns.saturating_sub(row.idle_ns),
};
const IDLE: Tower = Tower {
    base: "idle",
    figure: |row| row.idle_ns,
};
const CALLS: Tower = Tower {
    base: "calls",
    figure: |row| row.calls,
};

/// One line for each stack that has any weight, in alphabetical order.
pub fn folded(rows: &[StackRow], weight: StackWeight) -> String {
    let towers: &[Tower] = match weight {
        StackWeight::Time => &[ON_CPU, BLOCKED, IDLE],
        StackWeight::Cpu => &[ON_CPU],
        StackWeight::Blocked => &[BLOCKED, IDLE],
        StackWeight::Calls => &[CALLS],
    };
    let mut sums = BTreeMap::<String, u64>::new();
    for row in rows {
        let stack = stack_text(row);
        for tower in towers {
            let figure = (tower.figure)(row);
            if figure > 0 {
                let sum = sums.entry(format!("{};{stack}", tower.base)).or_default();
                *sum = sum.saturating_add(figure);
            }
        }
    }
    let lines = sums.iter().map(|(stack, sum)| format!("{stack} {sum}\n"));
    lines.collect()
}

/// What stands in place of the frames of a row that has none.
pub(super) fn placeholder(row: &StackRow) -> Option<&'static str> {
    match row.call {
        None => Some(BETWEEN_CALLS),
        Some(_) => row.frames.is_empty().then_some(NO_STACK),
    }
}

fn stack_text(row: &StackRow) -> String {
    let mut names = vec![escaped(&row.comm)];
    names.extend(row.frames.iter().rev().map(frame_text));
    names.extend(placeholder(row).map(String::from));
    if let Some(call) = &row.call {
        names.push(escaped(call) + KERNEL_MARK);
    }
    names.join(";")
}

/// A script's function has no namespace in its name, so its file tells it from its namesakes.
fn frame_text(frame: &Frame) -> String {
    match (frame.language, &frame.file) {
        (Some(Language::Python | Language::JavaScript), Some(file)) => {
            let file_name = file.rsplit('/').next().unwrap_or(file);
            escaped(&format!("{} ({file_name})", frame.function))
        }
        _ => escaped(&frame.function),
    }
}

/// The format has no escapes, so a `;`, as in Rust's `[u8; 4]`, becomes a `:`.
fn escaped(name: &str) -> String {
    match printable(name).trim() {
        "" => NO_NAME.into(),
        name => name.replace(';', ":"),
    }
}
