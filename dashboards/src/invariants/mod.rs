//! Violations and contention.

mod blocked;
mod metrics;
pub mod report;
pub mod tables;
mod tracks;
mod verdict;
pub(crate) mod view;

use crate::core::dashboard::Dashboard;

pub const DASHBOARD: Dashboard = Dashboard {
    views: &[view::VIEW],
    has_content: report::has_content,
    trends: view::trends,
    alerts: view::alerts,
    answer: Dashboard::EMPTY.answer,
    report: Some(report::PART),
    metrics: metrics::add,
    tracks: Some(|| Box::<tracks::ViolationTrack>::default()),
};
