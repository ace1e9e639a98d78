//! Keeps the locks in topological order as edges are added.
//!
//! No edge leads to a lower rank, and locks share a rank only if they have shared a cycle. So an edge
//! that climbs closes no cycle, and a cycle never leaves its rank.
//!
//! An edge that descends needs the ranks mended. One scan goes forwards from its head, lowest rank
//! first, and another backwards from its tail, highest first. They share the work evenly, and stop
//! when they pass each other, at the *pivot*. What the first found below the pivot moves to just
//! above it, and the reverse for the second. Locks on a cycle through the new edge move to the pivot
//! itself. The scans can stop at a rank without entering it, so joining a large tangle is cheap.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashSet;

use super::budget::{OutOfBudget, SearchBudget};
use super::graph::LockGraph;
use super::ranks::{RankId, RankLabel};

/// Mends the ranks for a new edge. Out of budget, it leaves them as they were.
pub fn mend(
    graph: &mut LockGraph,
    from: u64,
    to: u64,
    budget: &mut SearchBudget,
) -> Result<(), OutOfBudget> {
    if graph.label(from) < graph.label(to) || move_to_an_end(graph, from, to) {
        return Ok(());
    }

    let mut ahead = RankScan::new(graph, ScanDirection::Forwards, to);
    let mut behind = RankScan::new(graph, ScanDirection::Backwards, from);
    while let (Some(next), Some(previous)) = (ahead.next_lock(), behind.next_lock())
        && graph.label(next) < graph.label(previous)
    {
        let forwards = 1 + graph.node(next).after.count();
        let backwards = 1 + graph.node(previous).before.len();
        if ahead.work + forwards <= behind.work + backwards {
            budget.spend(forwards)?;
            ahead.advance(graph, forwards);
        } else {
            budget.spend(backwards)?;
            behind.advance(graph, backwards);
        }
    }

    let rank_of = |lock| graph.node(lock).rank;
    let lowest_ahead = ahead.next_lock().map(rank_of);
    let highest_behind = behind.next_lock().map(rank_of);
    let pivot = match (lowest_ahead, highest_behind) {
        (None, _) => graph.ranks.insert_last(),
        (_, None) => graph.ranks.insert_first(),
        (Some(one), Some(other)) if one == other => one,
        (Some(lowest), _) => graph.ranks.insert_before(lowest),
    };
    // This keeps the pivot in the list meanwhile.
    graph.ranks.join(pivot);
    let rising = ahead.short_of(graph, pivot);
    let sinking = behind.short_of(graph, pivot);
    ahead.move_past(graph, pivot, &rising, &behind.found);
    behind.move_past(graph, pivot, &sinking, &ahead.found);
    graph.ranks.leave(pivot);
    Ok(())
}

/// The usual case, a lock that is new or always outermost or innermost, needs no scan. If either
/// could move, the one with more edges does, which leaves the many in the order of their addresses.
fn move_to_an_end(graph: &mut LockGraph, from: u64, to: u64) -> bool {
    let (tail, head) = (graph.node(from), graph.node(to));
    let is_outermost = tail.before.is_empty();
    let is_innermost = head.after.count() == 0;
    if is_outermost && (!is_innermost || tail.after.count() >= head.before.len()) {
        let first = graph.ranks.insert_first();
        graph.set_rank(from, first);
    } else if is_innermost {
        let last = graph.ranks.insert_last();
        graph.set_rank(to, last);
    }
    is_outermost || is_innermost
}

#[derive(Clone, Copy)]
enum ScanDirection {
    Forwards,
    Backwards,
}

impl ScanDirection {
    /// Grows as a scan goes on.
    fn progress(self, label: RankLabel) -> RankLabel {
        match self {
            Self::Forwards => label,
            Self::Backwards => -label,
        }
    }

    fn for_each_neighbour(self, graph: &LockGraph, lock: u64, visit: impl FnMut(u64)) {
        let node = graph.node(lock);
        match self {
            Self::Forwards => node.after.heads().for_each(visit),
            Self::Backwards => node.before.iter().copied().for_each(visit),
        }
    }
}

/// One of the two scans.
struct RankScan {
    direction: ScanDirection,
    found: FxHashSet<u64>,
    /// Found but not yet scanned, each with its progress.
    frontier: BinaryHeap<Reverse<(RankLabel, u64)>>,
    /// In the order of their progress.
    scanned: Vec<u64>,
    work: usize,
}

impl RankScan {
    fn new(graph: &LockGraph, direction: ScanDirection, start: u64) -> Self {
        let progress = direction.progress(graph.label(start));
        Self {
            direction,
            found: FxHashSet::from_iter([start]),
            frontier: BinaryHeap::from([Reverse((progress, start))]),
            scanned: Vec::new(),
            work: 0,
        }
    }

    fn next_lock(&self) -> Option<u64> {
        self.frontier.peek().map(|&Reverse((_, lock))| lock)
    }

    fn advance(&mut self, graph: &LockGraph, work: usize) {
        let Some(Reverse((reached, lock))) = self.frontier.pop() else {
            return;
        };
        self.work += work;
        self.scanned.push(lock);
        self.direction.for_each_neighbour(graph, lock, |neighbour| {
            let progress = self.direction.progress(graph.label(neighbour));
            // Only an edge that was left out of rank leads back.
            if progress >= reached && self.found.insert(neighbour) {
                self.frontier.push(Reverse((progress, neighbour)));
            }
        });
    }

    /// The scanned locks that are on the wrong side of the pivot, rank by rank.
    fn short_of(&self, graph: &LockGraph, pivot: RankId) -> Vec<&[u64]> {
        let progress = |lock| self.direction.progress(graph.label(lock));
        let limit = self.direction.progress(graph.ranks.label(pivot));
        let ranks = self.scanned.chunk_by(|&a, &b| progress(a) == progress(b));
        ranks.filter(|locks| progress(locks[0]) < limit).collect()
    }

    /// A lock is on a cycle if it leads to the pivot, or to one that the other scan has `met`. The
    /// nearest to the pivot move first, so that each lock's neighbours are settled before it.
    fn move_past(
        &self,
        graph: &mut LockGraph,
        pivot: RankId,
        ranks: &[&[u64]],
        met: &FxHashSet<u64>,
    ) {
        for &locks in ranks.iter().rev() {
            let mut is_on_cycle = false;
            for &lock in locks {
                self.direction.for_each_neighbour(graph, lock, |neighbour| {
                    is_on_cycle |= met.contains(&neighbour) || graph.node(neighbour).rank == pivot;
                });
            }
            let rank = match self.direction {
                _ if is_on_cycle => pivot,
                ScanDirection::Forwards => graph.ranks.insert_after(pivot),
                ScanDirection::Backwards => graph.ranks.insert_before(pivot),
            };
            for &lock in locks {
                graph.set_rank(lock, rank);
            }
        }
    }
}
