//! Events in, snapshots out.

use cordon_analysis::{Analysis, Filter, Horizon, Relay};
use cordon_model::syscalls::calibration::Calibration;
use cordon_model::{Event, Snapshot};
use cordon_policies::syscalls::{RuleSet, Settings};

/// The analysis of one stream of events, with the rules that follow it.
pub struct Pipeline {
    pub(crate) analysis: Analysis<Relay<RuleSet>>,
}

impl Pipeline {
    /// With the default costs and rules, and no filter.
    pub fn new(horizon: Horizon) -> Self {
        Self::with_costs(horizon, Calibration::default())
    }

    /// With the default rules, and no filter.
    pub fn with_costs(horizon: Horizon, costs: Calibration) -> Self {
        Self::with(horizon, &Settings::default(), costs, Filter::default())
    }

    pub fn with(
        horizon: Horizon,
        settings: &Settings,
        calibration: Calibration,
        filter: Filter,
    ) -> Self {
        let rules = RuleSet::new(settings, calibration.clone());
        Self {
            analysis: Analysis::new(horizon, calibration, filter, Relay::new(rules)),
        }
    }

    pub fn observe(&mut self, event: &Event) {
        self.analysis.observe(event);
    }

    /// `in_flight` has the calls that have begun in a live session but not returned.
    pub fn snapshot(&self, in_flight: &[Event]) -> Snapshot {
        self.analysis.snapshot(in_flight)
    }

    /// See [`Analysis::revision`].
    pub fn revision(&self) -> u64 {
        self.analysis.revision()
    }

    /// See [`Analysis::record`].
    pub fn record<E>(
        &mut self,
        event: &Event,
        write: impl FnMut(&Event) -> Result<(), E>,
    ) -> Result<(), E> {
        self.analysis.record(event, write)
    }

    /// See [`Analysis::finish_recording`].
    pub fn finish_recording<E>(
        &mut self,
        write: impl FnMut(&Event) -> Result<(), E>,
    ) -> Result<(), E> {
        self.analysis.finish_recording(write)
    }
}
