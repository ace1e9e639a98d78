//! The reports' sections on RDMA.

use cordon_model::rdma::Summary;
use cordon_model::{Snapshot, printable};

use super::tables::BytesText;
use super::{limit_tables, tables};
use crate::core::html_section::{HtmlBlock, HtmlSection, TABLE_ROWS};
use crate::core::report::{ReportPart, Topic, section};
use crate::core::table::{TextTable, with_pid};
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

fn all_tables(summary: &Summary, form: &TableForm) -> [TextTable; 9] {
    [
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
        answer: top_sender(&snapshot.rdma),
        blocks,
    })
}

fn top_sender(summary: &Summary) -> Option<String> {
    let senders = summary.senders.iter().filter(|row| row.bytes > 0);
    let top = senders.clone().max_by_key(|row| row.bytes)?;
    let all_bytes = senders.map(|row| row.bytes).fold(0, u64::saturating_add);
    Some(printable(&format!(
        "The top RDMA sender is {} on {}, with {} of the {} that were posted.",
        with_pid(&top.comm, top.pid),
        top.device,
        size(top.bytes),
        size(all_bytes)
    )))
}
