//! The HTML report: one file that needs no other, and no network.
//!
//! The page opens with the answer and the breakdown of the wall time. Its sections follow: those of
//! other jobs first if they are about faults, then the syscall job's, and then the rest. A section
//! that would be empty is left out.
//!
//! The template writes all the text and tables, and escapes them. The scripts add the drawings,
//! from JSON that is embedded in the page.

mod drawings;
mod flame;
mod tree;
mod wall_bar;

use cordon_model::syscalls::Summary;
use cordon_model::{Snapshot, printable};
use minijinja::value::Serde;
use minijinja::{Environment, context};

use super::diagnosis::diagnosis;
use super::findings::{NOTHING_PAYS, basis, findings};
use super::{process_tree, tables, time_tables};
use crate::core::dashboard::Dashboard;
use crate::core::html_section::{HtmlBlock, HtmlSection, TABLE_ROWS};
use crate::core::report::{Topic, cautions, parts};
use crate::core::table::{TextTable, join};
use crate::core::time_of_day::period_of;
use crate::core::units::{share, time};

/// As many as a sentence takes.
const COMMONEST_CALLS: usize = 3;
const TEMPLATE: &str = concat!(include_str!("parts.html"), include_str!("page.html"));
const STYLE: &str = concat!(include_str!("style.css"), include_str!("drawings.css"));
const SCRIPT: &str = concat!(
    include_str!("common.js"),
    include_str!("page.js"),
    include_str!("flame.js"),
    include_str!("timeline.js"),
    include_str!("graph_layout.js"),
    include_str!("graph.js"),
);

pub fn page(headline: &str, snapshot: &Snapshot, dashboards: &[Dashboard]) -> String {
    let mut sections = Vec::new();
    let mut trailing = Vec::new();
    for part in parts(dashboards) {
        match (part.html)(snapshot) {
            Some(section) if part.topic == Topic::Faults => sections.push(section),
            Some(section) => trailing.push(section),
            None => {}
        }
    }
    let has_other_news = !sections.is_empty() || !trailing.is_empty();
    sections.extend(own_sections(snapshot));
    sections.extend(trailing);

    let values = context! {
        headline => headline,
        target => printable(&snapshot.target),
        facts => facts(snapshot),
        cautions => cautions(snapshot),
        diagnosis => diagnosis(snapshot).or_else(|| commonest_calls(&snapshot.syscalls)),
        deaths => process_tree::deaths(&snapshot.syscalls),
        basis => basis(snapshot),
        findings => Serde(findings(snapshot)),
        no_findings => why_no_findings(snapshot, has_other_news),
        wall => Serde(wall_bar::wall_bar(&snapshot.syscalls)),
        tree => Serde(tree::tree_table(snapshot)),
        has_graph => !snapshot.syscalls.edges.is_empty(),
        sections => Serde(sections),
        data => drawings::embedded_json(&snapshot.syscalls),
        style => STYLE,
        script => SCRIPT,
    };
    // The name's ending turns escaping on.
    let page = Environment::new().render_named_str("page.html", TEMPLATE, values);
    page.expect("the template is valid").trim_start().to_owned() + "\n"
}

/// The size of the run, for the line under the page's title.
fn facts(snapshot: &Snapshot) -> Vec<String> {
    let summary = &snapshot.syscalls;
    let mut facts = Vec::new();
    if snapshot.duration_ns > 0 {
        facts.push(format!("traced for {}", time(snapshot.duration_ns)));
    }
    facts.extend(period_of(snapshot));
    let processes = (summary.processes.len() as u64).saturating_add(summary.omitted.processes);
    for (number, one, many) in [
        (summary.total_calls(), "system call", "system calls"),
        (processes, "process", "processes"),
    ] {
        match number {
            0 => {}
            1 => facts.push(format!("1 {one}")),
            _ => facts.push(format!("{number} {many}")),
        }
    }
    facts
}

/// The answer for a trace that does not show where the time went.
fn commonest_calls(summary: &Summary) -> Option<String> {
    let total = summary.total_calls();
    let rows = summary.calls.iter().take(COMMONEST_CALLS);
    let named = rows.map(|row| format!("`{}` ({})", row.name, share(row.count, total)));
    (total > 0).then(|| format!("The commonest calls: {}.", printable(&join(named, ", "))))
}

/// What stands in place of the first finding. A clean verdict needs calls that the rules have seen.
fn why_no_findings(snapshot: &Snapshot, has_other_news: bool) -> Option<&'static str> {
    let summary = &snapshot.syscalls;
    if summary.calls.is_empty() {
        return (!has_other_news).then_some("The trace has no system calls.");
    }
    if summary.processes.is_empty() {
        return Some(
            "The trace has only totals, so most rules could not run. \
             `cordon record -- CMD` keeps every call.",
        );
    }
    Some(NOTHING_PAYS)
}

/// The template adds the findings, the drawings and the process tree, by the section's id.
fn own_sections(snapshot: &Snapshot) -> Vec<HtmlSection> {
    let summary = &snapshot.syscalls;
    let omitted = &summary.omitted;
    let mut sections = Vec::new();
    let mut add = |id, title, has_content: bool, tables: Vec<TextTable>, left_out: u64| {
        let mut blocks: Vec<_> = tables.into_iter().filter_map(HtmlBlock::table).collect();
        if blocks.is_empty() && !has_content {
            return;
        }
        if left_out > 0 {
            let remark = format!("The {left_out} lightest are not named. The totals include them.");
            blocks.push(HtmlBlock::Prose(remark));
        }
        sections.push(HtmlSection {
            id,
            title,
            answer: None,
            blocks,
        });
    };

    let has_findings = !summary.candidates.is_empty();
    add("findings", "Findings", has_findings, Vec::new(), 0);
    let has_flames = flame::has_shape(summary);
    add(
        "flame",
        "Flame graph",
        has_flames,
        Vec::new(),
        omitted.stacks,
    );
    let waits = vec![
        time_tables::waits(snapshot, TABLE_ROWS, 0),
        time_tables::idle_waits(snapshot, TABLE_ROWS),
    ];
    add("waits", "Waits", false, waits, omitted.waits);

    let mut workers = vec![time_tables::processes(snapshot, TABLE_ROWS)];
    if summary.threads.len() > summary.processes.len() {
        workers.push(time_tables::threads(snapshot, TABLE_ROWS));
    }
    let has_tree = !summary.process_tree.is_empty();
    let left_out = omitted.processes.max(omitted.threads);
    add("processes", "Processes", has_tree, workers, left_out);

    let has_timeline = !summary.timeline.series.is_empty();
    add("timeline", "Timeline", has_timeline, Vec::new(), 0);
    let calls = vec![
        tables::calls(snapshot, TABLE_ROWS),
        tables::slowest(snapshot, TABLE_ROWS),
        tables::requests(snapshot, TABLE_ROWS),
    ];
    add("calls", "Calls", false, calls, 0);
    let sequences = vec![
        tables::paths(snapshot, TABLE_ROWS),
        tables::edges(snapshot, TABLE_ROWS),
    ];
    add("graph", "Graph of calls", false, sequences, 0);
    let files = vec![tables::files(snapshot, TABLE_ROWS)];
    add("files", "Files", false, files, omitted.files);
    sections
}
