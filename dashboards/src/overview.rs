//! The monitor's first view: which jobs fill the NIC, which suffer, whether a limit binds, and what
//! else goes on.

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
        lists: &[
            ViewList {
                name: rdma::jobs_view::LIST_NAME,
                table: rdma::jobs_view::jobs,
                below: what_else_goes_on,
            },
            ViewList {
                name: "Top senders",
                table: rdma::traffic_view::top_senders,
                below: what_else_goes_on,
            },
        ],
        above: rdma::traffic_view::ports,
    }],
    has_content: has_rdma,
    ..Dashboard::EMPTY
};

/// A device is not enough, since the target may have no use for it.
fn has_rdma(snapshot: &Snapshot) -> bool {
    let summary = &snapshot.rdma;
    let mut devices = summary.devices.iter();
    !summary.jobs.is_empty()
        || !summary.senders.is_empty()
        || !summary.limits.is_empty()
        || devices.any(|device| device.unattributed_bytes > Some(0))
}

/// Where only RDMA is observed, the room goes to the selected row's details.
fn what_else_goes_on<'a>(data: &'a ViewData, selected: Option<&dyn Entity>) -> Vec<Panel<'a>> {
    let snapshot = &data.snapshot;
    if let Some(entity) = selected
        && snapshot.syscalls.processes.is_empty()
        && snapshot.invariants.violations.is_empty()
    {
        return entity.details(data);
    }
    vec![
        Panel::table("System calls", syscalls::view::busiest(data, PANEL_ROWS)),
        Panel::table("Violations", invariants::view::newest(data, PANEL_ROWS)),
    ]
}
