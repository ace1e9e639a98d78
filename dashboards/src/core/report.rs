//! The frame of the text and HTML reports, into which each job puts its sections.

use cordon_model::{ProbeState, Snapshot, printable};

use crate::core::dashboard::Dashboard;
use crate::core::html_section::HtmlSection;
use crate::core::table::TextTable;

/// One job's part of the reports.
#[derive(Clone, Copy)]
pub struct ReportPart {
    pub topic: Topic,
    /// Blocks of text that are safe for a terminal. Each ends in a newline.
    pub text: fn(&Snapshot, Detail) -> Vec<String>,
    pub html: fn(&Snapshot) -> Option<HtmlSection>,
}

/// How much a text report shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// What matters most.
    Brief,
    Full,
}

/// What a part is about. A report leads with what matters most, so parts come in this order, and
/// those of one topic in the order of their registration.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    /// What is wrong with the program.
    Faults,
    /// What to change in it.
    Advice,
    /// What was measured.
    Figures,
}

/// In the order in which they are shown.
pub fn parts(dashboards: &[Dashboard]) -> Vec<ReportPart> {
    let mut parts: Vec<_> = dashboards
        .iter()
        .filter_map(|dashboard| dashboard.report)
        .collect();
    parts.sort_by_key(|part| part.topic);
    parts
}

/// The report for a terminal: the headline, the answers, any cautions, and then each job's sections.
pub fn text(
    headline: &str,
    snapshot: &Snapshot,
    detail: Detail,
    dashboards: &[Dashboard],
) -> String {
    let mut head = format!("{headline}\n");
    for dashboard in dashboards {
        head += &(dashboard.answer)(snapshot);
    }
    for caution in cautions(snapshot) {
        head += &format!("warning: {caution}\n");
    }

    let mut blocks = vec![head];
    for part in parts(dashboards) {
        blocks.extend((part.text)(snapshot, detail));
    }
    blocks.join("\n")
}

/// What a reader must know before trusting the figures.
pub fn cautions(snapshot: &Snapshot) -> Vec<String> {
    let mut cautions = Vec::new();
    if snapshot.lost_events > 0 {
        // A damaged file has a warning of its own, which gives the cause.
        let remedy = if snapshot.truncated {
            ""
        } else {
            "; a larger --buffer may help"
        };
        cautions.push(format!(
            "{} events were lost, so the figures are too low{remedy}",
            snapshot.lost_events
        ));
    }
    cautions.extend(snapshot.warnings.iter().cloned());
    for probe in &snapshot.probes {
        if probe.state == ProbeState::Failed {
            cautions.push(format!("{}: {}", probe.name, probe.detail));
        }
    }

    cautions.iter().map(|text| printable(text)).collect()
}

/// A table as a block of a report, or `None` if it has no rows.
pub fn section(table: TextTable) -> Option<String> {
    table.to_text()
}
