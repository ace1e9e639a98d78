//! The graph of lock orders, and the search for cycles in it as each order comes.
//!
//! [`graph`] has an edge from each lock to those asked for under it, with the [`witness`]es of that
//! order. The locks are kept in topological order ([`ranks`], [`rerank`]), so most new edges are
//! known at once to close no cycle. For the others, [`cycles`] looks for the shortest cycle whose
//! orders could all be in progress together. [`edges`] lets it pass over all that one guard lock
//! rules out.
//!
//! No algorithm does this in linear time for every graph, so both searches have a [`budget`] that
//! grows with the number of orders. Opposite orders of two locks are found by one look-up, whatever
//! is left of it.

mod budget;
mod cycles;
mod edges;
mod graph;
mod ranks;
mod rerank;
#[cfg(test)]
mod tests;
mod witness;

use rustc_hash::FxHashSet;

use budget::{OutOfBudget, SearchBudget};
use cycles::{CycleSearch, MAX_LENGTH};
use graph::LockGraph;
pub use witness::{Cycle, HELD_EARLIER, IsStale, LockOrder, Witness};

/// About half a gibibyte.
const MAX_EDGES: usize = 1_000_000;
const RANK_STEPS_PER_ORDER: usize = 64;
/// Fewer, since a real tangle uses them all, and cordon hears a signal only between batches of orders.
const CYCLE_STEPS_PER_ORDER: usize = 12;
/// Putting one order of a cycle into words costs about as much as this many steps of a search.
const STEPS_TO_REPORT_AN_ORDER: usize = 64;

const TOO_MANY_EDGES: &str = "nested pairs of live locks beyond a million in one program";
const TOO_TANGLED: &str =
    "some cycles of three or more locks, in a tangle of lock orders that was too large to search";
const TOO_MANY_WITNESSES: &str =
    "some of the many sets of outer locks under which one pair of locks was taken";

/// What a new witness brings to light.
#[derive(Default)]
pub struct OrderOutcome {
    /// The most convincing one that it closes.
    pub cycle: Option<Cycle>,
    /// Why a cycle may have been missed.
    pub unchecked: Option<&'static str>,
}

/// The lock orders of one address space.
#[derive(Default)]
pub struct LockOrders {
    graph: LockGraph,
    /// Those that have taken an order, up to as many as a cycle can have.
    threads: FxHashSet<u64>,
    /// Apart, since an edge that is left out of rank hides cycles from all later searches.
    rank_budget: SearchBudget,
    cycle_budget: SearchBudget,
}

impl LockOrders {
    pub fn add(&mut self, new: &Witness, is_stale: IsStale) -> OrderOutcome {
        let mut outcome = OrderOutcome::default();
        if self.graph.edge_count() >= MAX_EDGES {
            outcome.unchecked = Some(TOO_MANY_EDGES);
            return outcome;
        }
        self.rank_budget.earn(RANK_STEPS_PER_ORDER);
        self.cycle_budget.earn(CYCLE_STEPS_PER_ORDER);
        if self.threads.len() < MAX_LENGTH {
            self.threads.insert(new.order.thread.id);
        }
        if !self.graph.add(new, is_stale) {
            return outcome;
        }

        let ranked = rerank::mend(&mut self.graph, new.from(), new.to(), &mut self.rank_budget);
        if ranked.is_err() {
            outcome.unchecked = Some(TOO_TANGLED);
        }
        self.search(new, is_stale, &mut outcome);
        if let Some(cycle) = &outcome.cycle {
            let steps = cycle.witnesses.len() * STEPS_TO_REPORT_AN_ORDER;
            self.cycle_budget.spend_up_to(steps);
        }
        outcome
    }

    pub fn retire(&mut self, address: u64, generation: u64) {
        self.graph.retire(address, generation);
    }

    /// Takes the shortest cycle. If that is in doubt, a longer one that is not is better.
    fn search(&mut self, new: &Witness, is_stale: IsStale, outcome: &mut OrderOutcome) {
        let mut search = CycleSearch::new(&self.graph, new, is_stale, &mut self.cycle_budget);
        let mut found = search.shortest();
        if let Ok(Some(cycle)) = &found
            && cycle.doubt.is_some()
            && new.doubt(&[], is_stale).is_none()
        {
            outcome.cycle = Some(cycle.clone());
            found = search.shortest_beyond_doubt(self.threads.len());
        }

        match found {
            Ok(Some(cycle)) => outcome.cycle = Some(cycle),
            Ok(None) if outcome.cycle.is_none() && search.has_missed_witnesses() => {
                outcome.unchecked = Some(TOO_MANY_WITNESSES);
            }
            Ok(None) => {}
            Err(OutOfBudget) => outcome.unchecked = Some(TOO_TANGLED),
        }
    }
}
