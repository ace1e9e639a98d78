//! The reports' sections on RDMA.

use cordon_model::rdma::Summary;
use cordon_model::{Snapshot, printable};

use super::tables::BytesText;
use super::{job_cells, limit_tables, tables, victims};
use crate::core::html_section::{HtmlBlock, HtmlSection, TABLE_ROWS};
use crate::core::report::{ReportPart, Topic, section};
use crate::core::table::{TextTable, join, with_pid};
use crate::core::units::{count, size};

pub const PART: ReportPart = ReportPart {
    topic: Topic::Figures,
    text: |snapshot, _| sections(snapshot),
    html,
};

/// How a report shows the tables.
struct TableForm {
    rows: usize,
    queue_pair_rows: usize,
    bytes: BytesText,
}

const IN_TEXT: TableForm = TableForm {
    rows: 40,
    queue_pair_rows: 10,
    bytes: count,
};
const ON_THE_PAGE: TableForm = TableForm {
    rows: TABLE_ROWS,
    queue_pair_rows: TABLE_ROWS,
    bytes: size,
};

fn all_tables(summary: &Summary, form: &TableForm) -> [TextTable; 10] {
    [
        tables::jobs(&summary.jobs, form.rows, form.bytes),
        tables::senders(&summary.senders, form.rows, form.bytes),
        tables::directions(&summary.senders, form.rows, form.bytes),
        tables::cgroups(&summary.cgroups, form.rows, form.bytes),
        tables::opcodes(&summary.devices, form.bytes),
        tables::sizes(&summary.devices),
        tables::queue_pairs(&summary.queue_pairs, form.queue_pair_rows, form.bytes),
        tables::ports(&summary.devices),
        limit_tables::in_force(&summary.limits, form.rows),
        limit_tables::pauses(&summary.pauses),
    ]
}

fn why_no_senders(snapshot: &Snapshot) -> Option<String> {
    let has_none = snapshot.rdma.senders.is_empty();
    has_none.then(|| format!("RDMA: {}\n", tables::why_empty(snapshot)))
}

fn sections(snapshot: &Snapshot) -> Vec<String> {
    let tables = all_tables(&snapshot.rdma, &IN_TEXT);
    let mut blocks = Vec::from_iter(why_no_senders(snapshot));
    blocks.extend(tables.into_iter().filter_map(section));
    blocks
}

fn html(snapshot: &Snapshot) -> Option<HtmlSection> {
    if snapshot.rdma == Default::default() {
        return None;
    }
    let tables = all_tables(&snapshot.rdma, &ON_THE_PAGE);
    let mut blocks = Vec::from_iter(why_no_senders(snapshot).map(HtmlBlock::Prose));
    blocks.extend(tables.into_iter().filter_map(HtmlBlock::table));
    Some(HtmlSection {
        id: "rdma",
        title: "RDMA",
        answer: page_answer(&snapshot.rdma),
        blocks,
    })
}

/// A sentence on each kind of victim, safe for a terminal.
fn victim_sentences(summary: &Summary) -> impl Iterator<Item = String> {
    let clauses = [
        victims::failing_jobs(summary),
        victims::missed_guarantees(summary),
    ];
    let clauses = clauses.into_iter().flatten();
    clauses.map(|clause| format!("RDMA: {}.", printable(&clause)))
}

pub fn answer(snapshot: &Snapshot) -> String {
    let sentences = victim_sentences(&snapshot.rdma);
    sentences.map(|sentence| sentence + "\n").collect()
}

fn page_answer(summary: &Summary) -> Option<String> {
    let answer = join(victim_sentences(summary).chain(top_sender(summary)), " ");
    (!answer.is_empty()).then_some(answer)
}

/// A job, or else a sender that is in none, as the kernel's consumers are.
fn top_sender(summary: &Summary) -> Option<String> {
    let jobs = summary.jobs.iter().map(|job| {
        let name = join([job.id.label(), job.comm.clone()], ", running ");
        let user = job_cells::user(job).unwrap_or_default();
        (job.bytes, join([name, user], " as "))
    });
    let jobless = summary.senders.iter();
    let jobless = jobless
        .filter(|row| row.cgroup.is_none() || summary.jobs.is_empty())
        .map(|row| {
            (
                row.bytes,
                format!("{} on {}", with_pid(&row.comm, row.pid), row.device),
            )
        });

    let senders: Vec<_> = jobs
        .chain(jobless)
        .filter(|(bytes, _)| *bytes > 0)
        .collect();
    let (top_bytes, name) = senders.iter().max()?;
    let all_bytes = senders
        .iter()
        .fold(0u64, |sum, (bytes, _)| sum.saturating_add(*bytes));
    Some(printable(&format!(
        "The top RDMA sender is {name}, with {} of the {} that were posted.",
        size(*top_bytes),
        size(all_bytes)
    )))
}
