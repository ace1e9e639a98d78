//! The monitor's first view: who fills the NIC, whether a limit binds, and what else goes on.

use cordon_model::Snapshot;

use crate::core::dashboard::Dashboard;
use crate::core::monitor::entity::Entity;
use crate::core::monitor::panel::Panel;
use crate::core::monitor::view::{View, ViewData, ViewList};
use crate::{invariants, rdma, syscalls};

const PANEL_ROWS: usize = 8;

pub const DASHBOARD: Dashboard = Dashboard {
    views: &[View {
        name: "Overview",
        lists: &[ViewList {
            name: "Top senders",
            table: rdma::traffic_view::top_senders,
            below: other_jobs,
        }],
        above: rdma::traffic_view::ports,
    }],
    has_content: has_rdma,
    ..Dashboard::EMPTY
};

/// A device is not enough, since the target may have no use for it.
fn has_rdma(snapshot: &Snapshot) -> bool {
    let summary = &snapshot.rdma;
    let mut devices = summary.devices.iter();
    !summary.senders.is_empty()
        || !summary.limits.is_empty()
        || devices.any(|device| device.unattributed_bytes > Some(0))
}

fn other_jobs<'a>(data: &'a ViewData, _: Option<&dyn Entity>) -> Vec<Panel<'a>> {
    vec![
        Panel::table("System calls", syscalls::view::busiest(data, PANEL_ROWS)),
        Panel::table("Violations", invariants::view::newest(data, PANEL_ROWS)),
    ]
}
