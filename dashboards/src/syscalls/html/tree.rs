//! The page's process tree: each process's command, how it ended, and a bar for when it ran.

use cordon_model::syscalls::ProcessNode;
use cordon_model::{ExitStatus, Snapshot, printable};
use serde::Serialize;

use crate::core::units::{known, time};
use crate::syscalls::process_tree::{command, ending};

/// A longer command may not fit the two lines that it gets at first.
const LONG_COMMAND: usize = 60;

/// The rows, and which columns have anything in them.
#[derive(Serialize)]
pub struct TreeTable {
    rows: Vec<TreeTableRow>,
    has_times: bool,
    has_endings: bool,
    has_long_commands: bool,
    left_out: u64,
}

#[derive(Serialize)]
struct TreeTableRow {
    depth: u32,
    command: String,
    pid: String,
    calls: u64,
    started: String,
    lifetime: String,
    /// Both are of the run's length.
    start_percent: String,
    life_percent: String,
    ending: String,
    /// The row's class.
    outcome: &'static str,
}

pub fn tree_table(snapshot: &Snapshot) -> Option<TreeTable> {
    let nodes = &snapshot.syscalls.process_tree;
    if nodes.is_empty() {
        return None;
    }
    let end_ns = snapshot.from_ns.saturating_add(snapshot.duration_ns);
    // The analysis has bounded the list, and any row of it may be the one that crashed.
    let rows: Vec<_> = nodes.iter().map(|node| row(node, end_ns)).collect();
    Some(TreeTable {
        has_times: end_ns > 0,
        has_endings: nodes.iter().any(|node| node.status.is_some()),
        has_long_commands: rows.iter().any(|row| row.command.len() > LONG_COMMAND),
        left_out: snapshot.syscalls.omitted.process_tree,
        rows,
    })
}

fn row(node: &ProcessNode, run_ns: u64) -> TreeTableRow {
    let start_ns = node.started_ns.unwrap_or(0).min(run_ns);
    let life_ns = node.ended_ns.unwrap_or(run_ns).clamp(start_ns, run_ns) - start_ns;
    let is_end_known = node.ended_ns.is_some() || !node.exited;
    let of_run = |part_ns: u64| format!("{:.2}", 100.0 * part_ns as f64 / run_ns.max(1) as f64);
    TreeTableRow {
        depth: node.depth,
        command: printable(&command(node, &node.command)),
        pid: known(node.pid, |pid| pid.to_string()),
        calls: node.calls,
        started: time(start_ns),
        lifetime: known(is_end_known.then_some(life_ns), time),
        start_percent: of_run(start_ns),
        life_percent: of_run(life_ns),
        ending: ending(node),
        outcome: match node.status {
            Some(ExitStatus::Killed { .. }) => "killed",
            Some(ExitStatus::Exited { code: 1.. }) => "failed",
            _ => "",
        },
    }
}
