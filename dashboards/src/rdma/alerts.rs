//! What is wrong with jobs, limits and pauses.

use cordon_model::Snapshot;
use cordon_model::rdma::limit::Enforcement;

use super::{job_cells, limits_view, victims};
use crate::core::monitor::alert::Alert;

pub fn alerts(snapshot: &Snapshot) -> Vec<Alert> {
    let rdma = &snapshot.rdma;
    let mut alerts = Vec::new();

    if let Some(text) = victims::failing_jobs(rdma) {
        alerts.push(Alert::bad(text));
    }
    if let Some(text) = victims::missed_guarantees(rdma) {
        alerts.push(Alert::bad(text).explained_in(limits_view::VIEW.name));
    }
    if rdma.released {
        alerts.push(Alert::notable(
            "every limit is lifted, until `cordon policy reload`",
        ));
    }
    for row in &rdma.limits {
        if row.enforcement == Enforcement::Unenforced && !rdma.released {
            let cgroup = job_cells::cgroup_label(&row.limit.cgroup);
            let reason = row.reason.as_deref().unwrap_or("a sender is not paced");
            alerts.push(Alert::bad(format!(
                "the limit on {cgroup} is not enforced: {reason}"
            )));
        }
    }
    for pause in &rdma.pauses {
        let cgroup = job_cells::cgroup_label(&pause.cgroup);
        if pause.is_enforced() {
            alerts.push(Alert::notable(format!("{cgroup} is paused")));
        } else {
            let reason = pause
                .reason
                .as_deref()
                .unwrap_or("a sender cannot be frozen");
            alerts.push(Alert::bad(format!(
                "the pause of {cgroup} is not enforced: {reason}"
            )));
        }
    }
    if let Some(error) = &rdma.policy_error {
        let text = format!("the policy was refused, and the earlier one stays: {error}");
        alerts.push(Alert::bad(text));
    }
    alerts
}
