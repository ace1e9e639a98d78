//! Keeps a guarantee from going to a flow that cannot use it.
//!
//! The trees of single devices are divided first, and know nothing of the limits on all devices
//! together, such as a `per_process`. They would go on serving first a flow that such a limit holds
//! back, at the cost of the other flows under its guarantee and of everybody else. So a guaranteed
//! flow that was held back in that way asks, in the next tick, for only a little more than it got.

use cordon_model::rdma::limit::{BYTES, PerUnit};

use super::FlowState;
use super::demand::HEADROOM;
use super::limit_tree::Offer;

/// What each guaranteed flow could use, as far as the last tick showed.
#[derive(Default)]
pub struct UsableRates(Vec<UsableRate>);

struct UsableRate {
    flow: usize,
    /// What its device's tree offered it.
    offered: f64,
    steady: f64,
    corrected: f64,
}

impl UsableRates {
    /// `flows` are in ascending order.
    pub fn of(flows: Vec<usize>) -> Self {
        let unknown = |flow| UsableRate {
            flow,
            offered: f64::INFINITY,
            steady: f64::INFINITY,
            corrected: f64::INFINITY,
        };
        Self(flows.into_iter().map(unknown).collect())
    }

    /// Comes before any tree.
    pub fn bound(&self, offers: &mut [PerUnit<Offer>]) {
        for usable in &self.0 {
            let offer = &mut offers[usable.flow][BYTES];
            offer.steady = usable.steady;
            offer.corrected = usable.corrected;
        }
    }

    /// Comes just before the tree of all devices.
    pub fn note_offers_of_devices(&mut self, offers: &[PerUnit<Offer>]) {
        for usable in &mut self.0 {
            usable.offered = offers[usable.flow][BYTES].steady;
        }
    }

    /// The rate that is set aside for a flow, which may be more than the rate that it gets.
    pub fn allotted(&self, flow: usize, offers: &[PerUnit<Offer>]) -> f64 {
        match self.0.binary_search_by_key(&flow, |usable| usable.flow) {
            Ok(index) if self.0[index].steady.is_finite() => self.0[index].steady,
            _ => offers[flow][BYTES].steady,
        }
    }

    pub fn note_final_offers(&mut self, offers: &[PerUnit<Offer>], flows: &[FlowState]) {
        for usable in &mut self.0 {
            let offer = offers[usable.flow][BYTES];
            let was_cut = usable.offered.is_finite() && offer.steady < usable.offered;
            if was_cut && flows[usable.flow].demands[BYTES].is_backlogged {
                usable.steady = HEADROOM * offer.steady;
                usable.corrected = HEADROOM * offer.corrected.max(offer.steady);
            } else {
                usable.steady = f64::INFINITY;
                usable.corrected = f64::INFINITY;
            }
        }
    }
}
