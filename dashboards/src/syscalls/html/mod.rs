//! The HTML report. Most of it is the syscall job's: the candidates, the graph and the timeline.
//! The sections of other jobs go before those if they are about faults, and otherwise after.

use cordon_model::Snapshot;
use minijinja::value::Serde;
use minijinja::{Environment, context};
use serde_json::json;

use super::diagnosis::diagnosis;
use super::findings::{basis, findings};
use super::report::{call_tables, time_tables};
use crate::core::dashboard::Dashboard;
use crate::core::report::{Topic, cautions, parts};

const ROWS: usize = 100;
const SCRIPT: &str = concat!(
    include_str!("common.js"),
    include_str!("graph.js"),
    include_str!("timeline.js")
);

pub fn page(headline: &str, snapshot: &Snapshot, dashboards: &[Dashboard]) -> String {
    let mut leading = Vec::new();
    let mut trailing = Vec::new();
    for part in parts(dashboards) {
        match (part.html)(snapshot) {
            Some(section) if part.topic == Topic::Faults => leading.push(section),
            Some(section) => trailing.push(section),
            None => {}
        }
    }

    let summary = &snapshot.syscalls;
    let sequences: Vec<_> = summary
        .candidates
        .iter()
        .map(|candidate| &candidate.sequence)
        .collect();
    let script_data = json!({
        "syscalls": summary.calls,
        "edges": summary.edges,
        "timeline": summary.timeline,
        "sequences": sequences,
    });

    let values = context! {
        headline => headline,
        cautions => cautions(snapshot),
        diagnosis => diagnosis(snapshot),
        basis => basis(snapshot),
        findings => Serde(findings(snapshot)),
        time_tables => Serde(time_tables(snapshot, ROWS)),
        call_tables => Serde(call_tables(snapshot, ROWS)),
        leading => Serde(leading),
        trailing => Serde(trailing),
        data => Serde(script_data),
        style => include_str!("style.css"),
        script => SCRIPT,
    };
    // The name's ending turns escaping on.
    let page = Environment::new().render_named_str("page.html", include_str!("page.html"), values);
    page.expect("the template is valid") + "\n"
}
