//! What a job registers.

use cordon_model::Snapshot;

use crate::core::metrics::Families;
use crate::core::monitor::alert::Alert;
use crate::core::monitor::history::Trends;
use crate::core::monitor::view::View;
use crate::core::perfetto::TrackSource;
use crate::core::report::ReportPart;

/// All that one job shows. Name the parts that it has, and end with `..Dashboard::EMPTY`.
#[derive(Clone, Copy)]
pub struct Dashboard {
    /// Its tabs in the monitor. Each gets the next digit key.
    pub views: &'static [View],
    /// Records the present value of each row that has a sparkline.
    pub trends: fn(&Snapshot, &mut Trends),
    /// What is wrong, for the lines under the monitor's tabs.
    pub alerts: fn(&Snapshot) -> Vec<Alert>,
    /// Its sections of the text and HTML reports.
    /// The lines that open a text report, safe for a terminal. Each ends in a newline.
    pub answer: fn(&Snapshot) -> String,
    pub report: Option<ReportPart>,
    /// Adds its Prometheus metrics.
    pub metrics: fn(&Snapshot, &mut Families),
    /// Makes what turns one run's events into its tracks of a Perfetto trace.
    pub tracks: Option<fn() -> Box<dyn TrackSource>>,
}

impl Dashboard {
    pub const EMPTY: Self = Self {
        views: &[],
        trends: |_, _| {},
        alerts: |_| Vec::new(),
        answer: |_| String::new(),
        report: None,
        metrics: |_, _| {},
        tracks: None,
    };
}
