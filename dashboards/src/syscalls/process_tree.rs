//! The process tree as text, and the sentences that name the processes that were killed.
//!
//! Siblings that ran the same program and ended in the same way are *folded* into one line. Their
//! children then count as siblings too, so a build of any size takes a few lines.

use std::cmp::Reverse;

use cordon_model::syscalls::{ProcessNode, ProcessRow, Summary};
use cordon_model::{ExitStatus, Trouble, printable};
use rustc_hash::FxHashMap;

use crate::core::table::Align::{Left, Right};
use crate::core::table::{ALL_ROWS, TextTable, process_name, with_pid};
use crate::core::units::{UNKNOWN, count, known, time};

/// Deeper than this, lines are indented no further.
const MOST_INDENTS: usize = 24;
/// What fits on a line of a brief report, beside the other columns.
const BRIEF_COMMAND_CHARS: usize = 72;
/// A full report lists up to nine like siblings, each with its own command.
const LEAST_FOLDED_IN_FULL: usize = 10;
/// Of the sentences on killed processes. The tree has the rest.
const MOST_SENTENCES: usize = 2;

/// One process, or several that are folded.
struct TreeLine<'a> {
    depth: usize,
    nodes: Vec<&'a ProcessNode>,
    /// The line of the parent.
    above: Option<usize>,
}

fn trouble(node: &ProcessNode) -> Trouble {
    Trouble::of(node.status)
}

/// At most so many lines, which are those that lead to trouble, then those nearest the root, and
/// of these the longest.
pub fn brief(summary: &Summary, most_lines: usize) -> Option<String> {
    if let [only] = &summary.process_tree[..]
        && trouble(only) == Trouble::None
    {
        return None;
    }
    let lines = fold(&summary.process_tree, |_| 2);
    let worst = worst_in_families(&lines);
    let mut chosen: Vec<usize> = (0..lines.len()).collect();
    chosen.sort_by_cached_key(|&index| {
        let line = &lines[index];
        let took_ns = total_duration_ns(&line.nodes).unwrap_or(u64::MAX);
        (Reverse(worst[index]), line.depth, Reverse(took_ns))
    });
    chosen.truncate(most_lines);
    chosen.sort_unstable();

    let shown: Vec<_> = chosen.iter().map(|&index| &lines[index]).collect();
    table(summary, &shown, short_command)
}

/// The worst trouble of each line and those beneath it. A failure that its parent got over, such as
/// that of a `grep` in a script, is none.
fn worst_in_families(lines: &[TreeLine]) -> Vec<Trouble> {
    let mut worst: Vec<Trouble> = Vec::with_capacity(lines.len());
    for line in lines {
        let is_parent_well = line
            .above
            .is_some_and(|above| worst[above] == Trouble::None);
        worst.push(match trouble(line.nodes[0]) {
            Trouble::Failed if is_parent_well => Trouble::None,
            own => own,
        });
    }
    for (index, line) in lines.iter().enumerate().rev() {
        if let Some(above) = line.above {
            worst[above] = worst[above].max(worst[index]);
        }
    }
    worst
}

/// Every line. A process that crashed has one to itself.
pub fn full(summary: &Summary) -> Option<String> {
    let lines = fold(&summary.process_tree, |node| match trouble(node) {
        Trouble::Crashed => usize::MAX,
        _ => LEAST_FOLDED_IN_FULL,
    });
    let shown: Vec<_> = lines.iter().collect();
    table(summary, &shown, |node| command(node, &node.command))
}

fn table(
    summary: &Summary,
    lines: &[&TreeLine],
    command: fn(&ProcessNode) -> String,
) -> Option<String> {
    let columns = [
        ("pid", Right),
        ("took", Right),
        ("ended", Left),
        ("command", Left),
    ];
    let table = TextTable::of("", columns, lines, ALL_ROWS, |line| {
        let indent = "  ".repeat(line.depth.min(MOST_INDENTS));
        let first = line.nodes[0];
        let took = known(total_duration_ns(&line.nodes), time);
        match line.nodes.len() {
            1 => [
                known(first.pid, |pid| pid.to_string()),
                took,
                ending(first),
                indent + &command(first),
            ],
            folded => [
                String::new(),
                took,
                match first.status {
                    Some(_) => format!("all {}", ending(first)),
                    None => ending(first),
                },
                format!("{indent}{} x{}", first.comm, count(folded as u64)),
            ],
        }
    });
    let grid = table.without_empty_columns().to_text()?;

    let shown: usize = lines.iter().map(|line| line.nodes.len()).sum();
    let mut title = String::from("Process tree");
    match summary.process_tree.len() - shown {
        0 => {}
        hidden => title += &format!(" ({} more with --full)", count(hidden as u64)),
    }
    match summary.omitted.process_tree {
        0 => {}
        omitted => title += &format!(", without {} for lack of room", count(omitted)),
    }
    Some(title + &grid)
}

/// `least_folded` says how many like a process it takes to fold them.
fn fold(nodes: &[ProcessNode], least_folded: fn(&ProcessNode) -> usize) -> Vec<TreeLine<'_>> {
    /// Processes that will share a line.
    struct Waiting {
        members: Vec<usize>,
        above: Option<usize>,
    }

    let mut children = vec![Vec::new(); nodes.len()];
    let mut roots = Vec::new();
    let mut ancestors: Vec<usize> = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        ancestors.truncate(node.depth as usize);
        match ancestors.last() {
            Some(&parent) => children[parent].push(index),
            None => roots.push(index),
        }
        ancestors.push(index);
    }

    let mut lines: Vec<TreeLine> = Vec::new();
    let mut waiting = Vec::new();
    let mut siblings = roots;
    loop {
        let above = lines.len().checked_sub(1);
        for members in groups(nodes, &siblings, least_folded).into_iter().rev() {
            waiting.push(Waiting { members, above });
        }
        let Some(Waiting { members, above }) = waiting.pop() else {
            return lines;
        };
        siblings.clear();
        for &member in &members {
            siblings.extend(&children[member]);
        }
        lines.push(TreeLine {
            depth: above.map_or(0, |above| lines[above].depth + 1),
            nodes: members.iter().map(|&index| &nodes[index]).collect(),
            above,
        });
    }
}

/// Divides some of the nodes into groups of like ones, in the order of their first members.
fn groups(
    nodes: &[ProcessNode],
    indexes: &[usize],
    least_folded: fn(&ProcessNode) -> usize,
) -> Vec<Vec<usize>> {
    let mut alike: FxHashMap<_, Vec<usize>> = FxHashMap::default();
    for &index in indexes {
        let node = &nodes[index];
        let likeness = (&node.comm, ending(node));
        alike.entry(likeness).or_default().push(index);
    }
    let mut groups = Vec::new();
    for members in alike.into_values() {
        if members.len() >= least_folded(&nodes[members[0]]) {
            groups.push(members);
        } else {
            groups.extend(members.into_iter().map(|index| vec![index]));
        }
    }
    groups.sort_unstable();
    groups
}

fn total_duration_ns(nodes: &[&ProcessNode]) -> Option<u64> {
    let mut total_ns = 0u64;
    for node in nodes {
        total_ns = total_ns.saturating_add(node.ended_ns?.saturating_sub(node.started_ns?));
    }
    Some(total_ns)
}

pub fn ending(node: &ProcessNode) -> String {
    match node.status {
        Some(status @ ExitStatus::Killed { dumped_core, .. }) if dumped_core => {
            format!("{status} (core dumped)")
        }
        Some(status) => status.to_string(),
        None if node.ended_ns.is_some() => "exited".into(),
        // A log that stops does not say whether the process did.
        None if node.exited => UNKNOWN.into(),
        None => "running".into(),
    }
}

/// Words are quoted as a shell needs them. A title that a program gave itself is one word.
pub fn command(node: &ProcessNode, words: &[String]) -> String {
    let quoted = |word: &String| {
        if word.is_empty() || word.contains([' ', '\t', '\n', '\'', '"']) {
            format!("'{}'", word.replace('\'', r"'\''"))
        } else {
            word.clone()
        }
    };
    let text = match words {
        _ if node.forked => return format!("{} (forked)", node.comm),
        [] => return node.comm.clone(),
        [title] => title.clone(),
        _ => words.iter().map(quoted).collect::<Vec<_>>().join(" "),
    };
    text + if node.command_is_cut { "..." } else { "" }
}

/// Without the program's folder, and cut to fit a line.
fn short_command(node: &ProcessNode) -> String {
    let mut words = node.command.clone();
    if let Some(program) = words.first_mut()
        && program.starts_with('/')
        && !program.contains(' ')
        && let Some(slash) = program.rfind('/')
    {
        program.drain(..=slash);
    }
    let mut text = printable(&command(node, &words));
    if let Some((end, _)) = text.char_indices().nth(BRIEF_COMMAND_CHARS) {
        text.replace_range(end.., "...");
    }
    text
}

pub fn has_crash(summary: &Summary) -> bool {
    let mut nodes = summary.process_tree.iter();
    nodes.any(|node| trouble(node) == Trouble::Crashed)
}

/// Names the processes that a signal killed, crashes first. The text is safe for a terminal.
pub fn deaths(summary: &Summary) -> Option<String> {
    let nodes = &summary.process_tree;
    let mut killed: Vec<usize> = (0..nodes.len()).collect();
    killed.retain(|&index| trouble(&nodes[index]) >= Trouble::Killed);
    let mut groups = groups(nodes, &killed, |_| 1);
    groups.sort_by_key(|group| Reverse(trouble(&nodes[group[0]])));

    let mut sentences = Vec::new();
    let mut unnamed = killed.len();
    for group in groups.iter().take(MOST_SENTENCES) {
        sentences.push(death(&nodes[group[0]], group.len() - 1));
        unnamed -= group.len();
    }
    if unnamed > 0 {
        sentences.push(format!("Signals killed {} more.", count(unnamed as u64)));
    }
    (!sentences.is_empty()).then(|| printable(&sentences.join(" ")))
}

/// `others` ran the same program, and died in the same way.
fn death(node: &ProcessNode, others: usize) -> String {
    let name = with_pid(&node.comm, node.pid);
    let ending = ending(node);
    if others > 0 {
        let others = count(others as u64);
        return format!("{name} and {others} more like it were {ending}.");
    }
    match (node.fault_address, node.killer_pid) {
        (Some(address), _) => format!("{name} was {ending}, after a fault at {address:#x}."),
        (None, Some(pid)) => format!("{name} was {ending}, which pid {pid} sent."),
        (None, None) => format!("{name} was {ending}."),
    }
}

/// A process's name in a table of processes, with how it ended if that was not well.
pub fn name_with_ending(row: &ProcessRow) -> String {
    match row.status {
        None | Some(ExitStatus::SUCCESS) => process_name(&row.comm, row.exited),
        Some(status) => format!("{} ({status})", row.comm),
    }
}
