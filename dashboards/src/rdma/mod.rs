//! RDMA traffic, and the limits on it.

mod alerts;
mod entities;
pub mod limit_tables;
mod limits_view;
mod metrics;
mod narrowing;
mod report;
mod tables;
mod tracks;
pub(crate) mod traffic_view;

use crate::core::dashboard::Dashboard;

pub const DASHBOARD: Dashboard = Dashboard {
    views: &[traffic_view::VIEW, limits_view::VIEW],
    // The overview shows its traffic.
    has_content: Dashboard::EMPTY.has_content,
    trends: entities::trends,
    alerts: alerts::alerts,
    answer: Dashboard::EMPTY.answer,
    report: Some(report::PART),
    metrics: metrics::add,
    tracks: Some(|| Box::<tracks::RateTracks>::default()),
};
