//! The text report's sections on system calls.
//!
//! The answer comes first: where the time went, in a sentence, and the first finding. A brief report
//! then takes the most generous [`Layout`] that fits two screens.

use std::collections::HashSet;

use cordon_model::{Snapshot, printable};

use super::diagnosis::diagnosis;
use super::findings::{CandidateText, NOTHING_PAYS, basis, findings};
use super::{process_tree, tables, time_tables};
use crate::core::report::{Detail, ReportPart, Topic, cautions, section};
use crate::core::table::TextTable;

const WIDTH: usize = 116;
const INDENT: &str = "   ";
/// Two screens of 24 lines.
const MOST_LINES: usize = 48;
/// The headline, the line on RDMA, and the gaps after the one and before the other.
const FRAME_LINES: usize = 4;
/// A brief report leaves out a wait with less than one in this many parts of the time.
const LEAST_WAIT: u64 = 100;
const FULL_ROWS: usize = 20;

pub const PART: ReportPart = ReportPart {
    topic: Topic::Advice,
    text: sections,
    // The page itself is this job's.
    html: |_| None,
};

/// How much of each thing a brief report shows.
struct Layout {
    /// The code that the first finding advises, if it has any.
    code: bool,
    /// The findings after the first that come with their advice. The others get a line each.
    advised: usize,
    waits: usize,
    /// Of processes or threads.
    workers: usize,
    /// Lines of the process tree.
    tree: usize,
    requests: usize,
    calls: usize,
    files: usize,
}

/// The most generous first.
#[rustfmt::skip]
const LAYOUTS: [Layout; 6] = [
    Layout { code: true, advised: 3, waits: 5, workers: 5, tree: 8, requests: 3, calls: 15, files: 5 },
    Layout { code: true, advised: 3, waits: 4, workers: 4, tree: 6, requests: 2, calls: 8, files: 3 },
    Layout { code: true, advised: 2, waits: 3, workers: 3, tree: 5, requests: 1, calls: 5, files: 3 },
    Layout { code: true, advised: 2, waits: 3, workers: 3, tree: 4, requests: 1, calls: 5, files: 0 },
    Layout { code: false, advised: 1, waits: 2, workers: 2, tree: 3, requests: 1, calls: 3, files: 0 },
    Layout { code: false, advised: 0, waits: 1, workers: 0, tree: 0, requests: 1, calls: 3, files: 0 },
];

/// Why the program is slow, and what to change.
pub fn answer(snapshot: &Snapshot) -> String {
    let mut text = diagnosis(snapshot).map_or(String::new(), |text| wrap(&text, "", ""));
    match findings(snapshot).iter().find(|found| found.is_shown) {
        Some(first) => text += &advised(1, first),
        None if snapshot.cost.syscall_cpu_ns.is_some() => {
            text += &format!("{NOTHING_PAYS}\n");
        }
        None => {}
    }

    // A crash matters more than the time. Other signals are often a program's usual way to stop.
    let deaths = process_tree::deaths(&snapshot.syscalls);
    let deaths = deaths.map_or(String::new(), |text| wrap(&text, "", ""));
    if process_tree::has_crash(&snapshot.syscalls) {
        deaths + &text
    } else {
        text + &deaths
    }
}

fn sections(snapshot: &Snapshot, detail: Detail) -> Vec<String> {
    if detail == Detail::Full {
        return full(snapshot);
    }
    let used_lines = FRAME_LINES + cautions(snapshot).len() + answer(snapshot).lines().count();
    let mut blocks = Vec::new();
    for layout in &LAYOUTS {
        blocks = brief(snapshot, layout);
        if used_lines + blocks.join("\n").lines().count() <= MOST_LINES {
            break;
        }
    }
    blocks
}

fn brief(snapshot: &Snapshot, layout: &Layout) -> Vec<String> {
    let summary = &snapshot.syscalls;
    let least_wait_ns = summary.wall.active_ns() / LEAST_WAIT;
    let mut blocks = Vec::new();
    if layout.code
        && let Some(first) = findings(snapshot).iter().find(|found| found.is_shown)
        && !first.snippets.is_empty()
    {
        blocks.push(snippets(first));
    }
    blocks.extend(section(time_tables::states(snapshot)));
    blocks.extend(section(time_tables::waits(
        snapshot,
        layout.waits,
        least_wait_ns,
    )));
    blocks.extend(brief_findings(snapshot, layout));

    let has_many_threads = summary.threads.len() > summary.processes.len();
    let workers = if summary.processes.len() == 1 && has_many_threads {
        time_tables::threads(snapshot, layout.workers)
    } else {
        time_tables::processes(snapshot, layout.workers)
    };
    blocks.extend(section(workers));
    blocks.extend(process_tree::brief(summary, layout.tree));
    let rest = [
        tables::requests(snapshot, layout.requests),
        tables::calls(snapshot, layout.calls),
        tables::files(snapshot, layout.files),
    ];
    blocks.extend(rest.into_iter().filter_map(section));

    if !summary.calls.is_empty() {
        let more = "--full adds every finding, idle waits, threads, slow calls, edges and paths.";
        let basis = basis(snapshot).map_or(String::new(), |text| wrap(&text, "", ""));
        blocks.push(format!("{basis}{more}\n"));
    }
    blocks
}

/// All but the first, which is in the answer.
fn brief_findings(snapshot: &Snapshot, layout: &Layout) -> Option<String> {
    let findings = findings(snapshot);
    let shown = findings.iter().filter(|found| found.is_shown);
    let mut text = String::new();
    for (rank, finding) in (1..).zip(shown).skip(1) {
        if rank <= 1 + layout.advised {
            text += &advised(rank, finding);
        } else {
            text += &heading(rank, finding);
        }
    }

    let mut minor_rules = Vec::new();
    let mut listed = HashSet::new();
    for candidate in &snapshot.syscalls.candidates {
        if !candidate.verdict.is_worth_showing() && listed.insert(&candidate.rule) {
            minor_rules.push(printable(&candidate.rule));
        }
    }
    if !minor_rules.is_empty() {
        text += &format!(
            "Too small to pay: {} (see --full)\n",
            minor_rules.join(", ")
        );
    }
    (!text.is_empty()).then_some(text)
}

fn full(snapshot: &Snapshot) -> Vec<String> {
    let mut blocks = Vec::new();
    blocks.extend(
        time_tables(snapshot, FULL_ROWS)
            .into_iter()
            .filter_map(section),
    );

    let findings = findings(snapshot);
    if !findings.is_empty() {
        let mut text = String::from("All findings\n");
        for (rank, finding) in (1..).zip(&findings) {
            text += &advised(rank, finding);
            text += &snippets(finding);
        }
        blocks.push(text);
    }

    blocks.extend(
        call_tables(snapshot, FULL_ROWS)
            .into_iter()
            .filter_map(section),
    );
    blocks.extend(process_tree::full(&snapshot.syscalls));
    blocks.extend(basis(snapshot).map(|text| wrap(&text, "", "")));
    blocks
}

fn time_tables(snapshot: &Snapshot, rows: usize) -> Vec<TextTable> {
    vec![
        time_tables::states(snapshot),
        time_tables::waits(snapshot, rows, 0),
        time_tables::idle_waits(snapshot, rows),
    ]
}

/// Most tables get `rows` rows. The calls get more, and the tables with long lines fewer.
fn call_tables(snapshot: &Snapshot, rows: usize) -> Vec<TextTable> {
    vec![
        time_tables::processes(snapshot, rows),
        time_tables::threads(snapshot, rows),
        tables::requests(snapshot, rows / 2),
        tables::calls(snapshot, rows * 5 / 2),
        tables::files(snapshot, rows),
        tables::slowest(snapshot, rows / 2),
        tables::edges(snapshot, rows),
        tables::paths(snapshot, rows),
    ]
}

fn heading(rank: usize, finding: &CandidateText) -> String {
    let CandidateText {
        rule,
        pattern,
        saving,
        ..
    } = finding;
    wrap(&format!("{rank}. {rule}: {pattern}. {saving}"), "", INDENT)
}

fn advised(rank: usize, finding: &CandidateText) -> String {
    let mut text = heading(rank, finding) + &wrap(&finding.advice, INDENT, INDENT);
    for place in &finding.places {
        text += &format!("{INDENT}{} {}\n", place.label, place.text);
    }
    text
}

fn snippets(finding: &CandidateText) -> String {
    let mut text = String::new();
    for snippet in &finding.snippets {
        text += &format!("{INDENT}In {}:\n", snippet.language);
        text += &textwrap::indent(&snippet.code, &format!("{INDENT}    "));
    }
    text
}

fn wrap(text: &str, first_indent: &str, indent: &str) -> String {
    let options = textwrap::Options::new(WIDTH)
        .initial_indent(first_indent)
        .subsequent_indent(indent)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(text, options) + "\n"
}
