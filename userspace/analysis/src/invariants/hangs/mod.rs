//! The verdicts on a wait-for graph.
//!
//! [`stuck`] finds the threads that can never go on, and [`causes`] the few among them that the
//! others wait for. Each cause is one hang. It is confirmed if the threads are stuck even when every
//! doubt goes the program's way, and otherwise it is possible. A possible hang is withdrawn when the
//! program moves on.

mod causes;
mod listing;
mod stuck;
#[cfg(test)]
mod tests;
mod wording;

use std::collections::BTreeMap;

use cordon_model::invariants::{BlockedThread, Confidence, TaskId, Violation, WaitGraph};
use rustc_hash::FxHashSet;

use super::findings::Findings;
use causes::Cause;
use listing::Listing;
use stuck::{Doubts, IndexedGraph};

/// Judges each wait-for graph as it comes.
#[derive(Default)]
pub struct Hangs {
    /// Each by its threads.
    confirmed: FxHashSet<Vec<TaskId>>,
    possible: BTreeMap<Vec<TaskId>, Violation>,
    listing: Listing,
}

impl Hangs {
    pub fn judge(&mut self, graph: &WaitGraph, findings: &mut Findings) {
        if graph.has_ended {
            self.listing.end();
            return;
        }
        let graph = IndexedGraph::new(&graph.waiters);
        let surely_stuck = graph.stuck(Doubts::Release);
        let stuck = graph.stuck(Doubts::Ignore);

        for cause in causes::find(&graph, &surely_stuck, &[]) {
            if self.confirmed.insert(tasks_of(&graph, &cause)) {
                findings.add_hang(wording::hang(&graph, &cause, Confidence::Confirmed));
            }
        }

        let mut possible = BTreeMap::new();
        for cause in causes::find(&graph, &stuck, &surely_stuck) {
            let violation = wording::hang(&graph, &cause, Confidence::Possible).violation;
            if !findings.suppressions.hide(&violation) {
                possible.insert(tasks_of(&graph, &cause), violation);
            }
        }
        if !possible.keys().eq(self.possible.keys()) {
            findings.revision += 1;
        }
        self.possible = possible;
        self.listing.update(&graph, &surely_stuck);
    }

    /// The confirmed ones are among the findings.
    pub fn possible(&self) -> impl Iterator<Item = Violation> {
        self.possible.values().cloned()
    }

    pub fn blocked(&self) -> Vec<BlockedThread> {
        self.listing.rows()
    }
}

fn tasks_of(graph: &IndexedGraph, cause: &Cause) -> Vec<TaskId> {
    let members = cause.members.iter();
    let mut tasks: Vec<_> = members.map(|&index| graph.waiters[index].task).collect();
    tasks.sort_unstable();
    tasks
}
