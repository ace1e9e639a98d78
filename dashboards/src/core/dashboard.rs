//! What a job registers.

use cordon_model::Snapshot;

use crate::core::metrics::Families;
use crate::core::monitor::alert::Alert;
use crate::core::monitor::history::TrendSamples;
use crate::core::monitor::view::View;
use crate::core::perfetto::TrackSource;
use crate::core::report::ReportPart;

/// All that one job shows. Name the parts that it has, and end with `..Dashboard::EMPTY`.
#[derive(Clone, Copy)]
pub struct Dashboard {
    /// Its tabs in the monitor. Each gets the next digit key.
    pub views: &'static [View],
    /// Whether the monitor may open on its first view. The first to say so is taken.
    pub has_content: fn(&Snapshot) -> bool,
    /// Records the present value of each row that has a sparkline.
    pub trends: fn(&Snapshot, &mut TrendSamples),
    /// What is wrong, for the lines under the monitor's tabs.
    pub alerts: fn(&Snapshot) -> Vec<Alert>,
    /// The lines that open a text report, safe for a terminal. Each ends in a newline.
    pub answer: fn(&Snapshot) -> String,
    /// Its sections of the text and HTML reports.
    pub report: Option<ReportPart>,
    /// Adds its Prometheus metrics.
    pub metrics: fn(&Snapshot, &mut Families),
    /// Makes what turns one run's events into its tracks of a Perfetto trace.
    pub tracks: Option<fn() -> Box<dyn TrackSource>>,
}

impl Dashboard {
    pub const EMPTY: Self = Self {
        views: &[],
        has_content: |_| false,
        trends: |_, _| {},
        alerts: |_| Vec::new(),
        answer: |_| String::new(),
        report: None,
        metrics: |_, _| {},
        tracks: None,
    };
}
