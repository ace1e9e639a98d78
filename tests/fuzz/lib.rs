//! What the fuzz targets share.

use cordon_dashboards::{metrics, report};
use cordon_model::Event;
use cordon_pipeline::{Horizon, Pipeline};

/// Takes events all the way to what a user sees.
pub fn analyse(horizon: Horizon, produce: impl FnOnce(&mut dyn FnMut(Event))) {
    let mut pipeline = Pipeline::new(horizon);
    produce(&mut |event| pipeline.observe(&event));
    let snapshot = pipeline.snapshot(&[]);
    let shown = report::text(&snapshot, report::Detail::Brief)
        + &report::text(&snapshot, report::Detail::Full)
        + &metrics::render(&snapshot, metrics::MetricOptions { per_process: true });
    assert!(!shown.contains('\x1b'));
    report::json(&snapshot);
}
