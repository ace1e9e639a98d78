//! System calls, and what to change about them.

pub mod calibration;
mod diagnosis;
pub mod diff;
pub(crate) mod dot;
mod findings;
pub(crate) mod folded;
pub(crate) mod html;
pub mod listing;
mod metrics;
pub mod notation;
pub(crate) mod pprof;
mod process_tree;
mod report;
mod tables;
mod time_tables;
pub(crate) mod tracks;
pub(crate) mod view;

use crate::core::dashboard::Dashboard;

pub const DASHBOARD: Dashboard = Dashboard {
    views: &[view::VIEW],
    has_content: view::has_content,
    trends: view::trends,
    answer: report::answer,
    report: Some(report::PART),
    metrics: metrics::add,
    ..Dashboard::EMPTY
};
