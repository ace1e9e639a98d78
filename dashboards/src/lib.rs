//! Shows snapshots: as reports and exports, as Prometheus metrics, and in the live monitor.
//!
//! `core` has the machinery, and knows no job. Each job's folder fills in one
//! [`Dashboard`](core::dashboard::Dashboard), as do `overview` and `health`, which span the jobs.
//! [`report`], [`metrics`] and [`monitor`] run the machinery over the list below.

pub mod core;
pub mod metrics;
pub mod monitor;
pub mod perfetto;
pub mod report;
#[cfg(test)]
mod tests;

cordon_model::register! {
    /// In the order of the monitor's digit keys, so a new job goes last.
    const DASHBOARDS: &[core::dashboard::Dashboard] = &[
        overview::DASHBOARD,
        rdma::DASHBOARD,
        syscalls::DASHBOARD,
        invariants::DASHBOARD,
        health::DASHBOARD,
    ];
}
