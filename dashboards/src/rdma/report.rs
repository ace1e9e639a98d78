//! The reports' sections on RDMA.

use cordon_model::Snapshot;

use super::{limit_tables, tables};
use crate::core::report::{HtmlSection, ReportPart, Topic, section};

const ROWS: usize = 40;
const QUEUE_PAIR_ROWS: usize = 10;

pub const PART: ReportPart = ReportPart {
    topic: Topic::Figures,
    text: |snapshot, _| sections(snapshot),
    html,
};

fn sections(snapshot: &Snapshot) -> Vec<String> {
    let summary = &snapshot.rdma;
    let senders = section(tables::senders(&summary.senders, ROWS))
        .unwrap_or_else(|| format!("RDMA: {}\n", tables::why_empty(snapshot)));
    let rest = [
        tables::directions(&summary.senders, ROWS),
        tables::cgroups(&summary.cgroups, ROWS),
        tables::opcodes(&summary.devices),
        tables::sizes(&summary.devices),
        tables::queue_pairs(&summary.queue_pairs, QUEUE_PAIR_ROWS),
        tables::ports(&summary.devices),
        limit_tables::in_force(&summary.limits, ROWS),
        limit_tables::pauses(&summary.pauses),
    ];

    let mut blocks = vec![senders];
    blocks.extend(rest.into_iter().filter_map(section));
    blocks
}

fn html(snapshot: &Snapshot) -> Option<HtmlSection> {
    if snapshot.rdma == Default::default() {
        return None;
    }
    Some(HtmlSection {
        id: "rdma",
        title: "RDMA",
        blocks: sections(snapshot),
    })
}
