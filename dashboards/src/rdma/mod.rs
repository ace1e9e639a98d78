//! RDMA traffic, and the limits on it.

mod alerts;
mod entities;
pub mod job_cells;
mod job_csv;
pub mod job_list;
mod job_metrics;
mod job_sum;
pub(crate) mod jobs_view;
mod limit_index;
pub mod limit_tables;
mod limits_view;
mod metrics;
mod narrowing;
pub mod own_status;
mod report;
mod tables;
mod tracks;
pub(crate) mod traffic_view;
mod victims;

use crate::core::dashboard::Dashboard;

pub const DASHBOARD: Dashboard = Dashboard {
    views: &[traffic_view::VIEW, limits_view::VIEW],
    // The overview shows its traffic.
    has_content: Dashboard::EMPTY.has_content,
    trends: entities::trends,
    alerts: alerts::alerts,
    answer: report::answer,
    report: Some(report::PART),
    metrics: metrics::add,
    tracks: Some(|| Box::<tracks::RateTracks>::default()),
};
