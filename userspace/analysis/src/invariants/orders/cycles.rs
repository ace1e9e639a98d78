//! The shortest cycle through a new order that could really deadlock.
//!
//! It could if each order can be in progress at once, in a thread of its own, and each blocks the
//! one before. Two orders cannot be in progress at once if both were made under the same lock, a
//! guard lock. An edge may have several witnesses, from different threads and under different guards.
//!
//! The search has three stages, and nearly always ends in one of the first two:
//!
//! 1. The opposite edge is looked up, which needs no budget.
//! 2. Breadth-first searches from both ends of the new edge, over the witnesses that can be in
//!    progress with it, meet on the shortest routes. The cheaper one goes next, so a lock with a
//!    great many edges is reached but seldom scanned.
//! 3. If the witnesses of those routes rule one another out, a depth-first search tries every
//!    choice, at one length after another.

use rustc_hash::FxHashMap;

use super::budget::{OutOfBudget, SearchBudget};
use super::edges::{EdgeGroup, OrderEdge};
use super::graph::LockGraph;
use super::witness::{Cycle, IsStale, Witness};

/// The most locks in a cycle. It bounds the depth of the recursion.
pub const MAX_LENGTH: usize = 1024;

type Searched<T> = Result<T, OutOfBudget>;

/// A search for cycles through one new witness.
pub struct CycleSearch<'a> {
    graph: &'a LockGraph,
    new: &'a Witness,
    is_stale: IsStale<'a>,
    budget: &'a mut SearchBudget,
    /// Given if only a cycle that leaves no doubt will do: how many threads there are for it.
    threads: Option<usize>,
    /// The witnesses chosen so far, from the new one on.
    path: Vec<Witness>,
    has_missed_witnesses: bool,
    /// The depth-first search has passed a lock by for being too far from the goal.
    was_limited: bool,
}

/// The locks that a breadth-first search has reached.
struct Reach {
    is_forwards: bool,
    /// Each with its distance, and the lock from which it was reached.
    locks: FxHashMap<u64, (usize, u64)>,
    radius: usize,
    frontier: Vec<u64>,
    /// Of scanning the frontier.
    cost: usize,
}

impl Reach {
    /// From this lock back to the start, with both.
    fn way_back(&self, mut lock: u64) -> Vec<u64> {
        let mut way = vec![lock];
        while let (1.., previous) = self.locks[&lock] {
            lock = previous;
            way.push(lock);
        }
        way
    }
}

impl<'a> CycleSearch<'a> {
    pub fn new(
        graph: &'a LockGraph,
        new: &'a Witness,
        is_stale: IsStale<'a>,
        budget: &'a mut SearchBudget,
    ) -> Self {
        Self {
            graph,
            new,
            is_stale,
            budget,
            threads: None,
            path: Vec::new(),
            has_missed_witnesses: false,
            was_limited: false,
        }
    }

    /// Whether it was stopped by an edge that had no room for all its witnesses.
    pub fn has_missed_witnesses(&self) -> bool {
        self.has_missed_witnesses
    }

    pub fn shortest_beyond_doubt(&mut self, threads: usize) -> Searched<Option<Cycle>> {
        self.threads = Some(threads);
        self.shortest()
    }

    pub fn shortest(&mut self) -> Searched<Option<Cycle>> {
        let witnesses = if let Some(opposite) = self.usable_between(self.new.to(), self.new.from())
        {
            vec![self.new.clone(), opposite.clone()]
        } else if self.is_in_rank(self.new.to()) && self.find_longer()? {
            std::mem::take(&mut self.path)
        } else {
            return Ok(None);
        };
        let mut numbered = witnesses.iter().enumerate();
        let doubt = numbered.find_map(|(at, one)| one.doubt(&witnesses[..at], self.is_stale));
        Ok(Some(Cycle { witnesses, doubt }))
    }

    /// Leaves the cycle in `path`.
    fn find_longer(&mut self) -> Searched<bool> {
        self.path = vec![self.new.clone()];
        let mut ahead = self.reach_from(self.new.to(), true);
        let mut behind = self.reach_from(self.new.from(), false);
        let mut length = 1;
        let mut has_met = false;
        while !has_met {
            length += 1;
            if ahead.frontier.is_empty() || behind.frontier.is_empty() || !self.allows(length)? {
                return Ok(false);
            }
            if ahead.cost <= behind.cost {
                self.grow(&mut ahead)?;
            } else {
                self.grow(&mut behind)?;
            }

            let (fewer, more) = match ahead.frontier.len() <= behind.frontier.len() {
                true => (&ahead, &behind),
                false => (&behind, &ahead),
            };
            for &lock in &fewer.frontier {
                if more.locks.contains_key(&lock) {
                    has_met = true;
                    let mut route = ahead.way_back(lock);
                    route.reverse();
                    route.extend(&behind.way_back(lock)[1..]);
                    if self.follow(&route)? {
                        return Ok(true);
                    }
                }
            }
        }

        while self.allows(length)? {
            while behind.radius + 2 < length && !behind.frontier.is_empty() {
                self.grow(&mut behind)?;
            }
            self.was_limited = false;
            if self.explore(self.new.to(), &behind, length)? {
                return Ok(true);
            }
            if !self.was_limited {
                break;
            }
            length += 1;
        }
        Ok(false)
    }

    /// Whether a cycle of this many locks would do.
    fn allows(&self, length: usize) -> Searched<bool> {
        if length > MAX_LENGTH {
            return Err(OutOfBudget);
        }
        Ok(self.threads.is_none_or(|threads| length <= threads))
    }

    fn reach_from(&self, start: u64, is_forwards: bool) -> Reach {
        Reach {
            is_forwards,
            locks: FxHashMap::from_iter([(start, (0, start))]),
            radius: 0,
            frontier: vec![start],
            cost: self.cost_of_scan(start, is_forwards),
        }
    }

    fn cost_of_scan(&self, lock: u64, is_forwards: bool) -> usize {
        let edges = if is_forwards {
            self.groups(lock).map(|group| group.edges.len()).sum()
        } else {
            self.graph.node(lock).before.len()
        };
        1 + edges
    }

    /// Goes one edge further from each lock of the frontier.
    fn grow(&mut self, reach: &mut Reach) -> Searched<()> {
        self.budget.spend(reach.cost)?;
        reach.radius += 1;
        reach.cost = 0;
        let mut neighbours = Vec::new();
        for lock in std::mem::take(&mut reach.frontier) {
            let is_new = |next: &u64| !reach.locks.contains_key(next);
            if reach.is_forwards {
                for (next, edge) in self.groups(lock).flat_map(|group| &group.edges) {
                    if is_new(next) && self.is_in_rank(*next) && self.usable(edge).is_some() {
                        neighbours.push(*next);
                    }
                }
            } else {
                for previous in &self.graph.node(lock).before {
                    if is_new(previous)
                        && self.is_in_rank(*previous)
                        && self.usable_between(*previous, lock).is_some()
                    {
                        neighbours.push(*previous);
                    }
                }
            }

            for next in neighbours.drain(..) {
                if reach.locks.insert(next, (reach.radius, lock)).is_none() {
                    reach.frontier.push(next);
                    reach.cost += self.cost_of_scan(next, reach.is_forwards);
                }
            }
        }
        Ok(())
    }

    /// Chooses a witness for each edge of a route to the goal.
    fn follow(&mut self, route: &[u64]) -> Searched<bool> {
        let [lock, next, ..] = *route else {
            return Ok(true);
        };
        for witness in self.graph.node(lock).after.witnesses_to(next) {
            if self.extend(witness)? {
                if self.follow(&route[1..])? {
                    return Ok(true);
                }
                self.path.pop();
            }
        }
        Ok(false)
    }

    /// Tries every way from `lock` to the goal that makes a cycle of at most `length` locks.
    fn explore(&mut self, lock: u64, behind: &Reach, length: usize) -> Searched<bool> {
        if lock == self.new.from() {
            return Ok(true);
        }
        self.budget.spend(self.cost_of_scan(lock, true))?;
        for (&next, edge) in self.groups(lock).flat_map(|group| &group.edges) {
            let distance = match behind.locks.get(&next) {
                Some(&(distance, _)) => distance,
                None if behind.frontier.is_empty() || !self.is_in_rank(next) => continue,
                None => behind.radius + 1,
            };
            if self.path.len() + 1 + distance > length {
                self.was_limited = true;
                continue;
            }
            self.has_missed_witnesses |= edge.has_dropped;
            for witness in &edge.witnesses {
                if self.extend(witness)? {
                    if self.explore(next, behind, length)? {
                        return Ok(true);
                    }
                    self.path.pop();
                }
            }
        }
        Ok(false)
    }

    /// Adds the witness to the path, if it can be in progress with all that are there.
    fn extend(&mut self, witness: &Witness) -> Searched<bool> {
        let path = &self.path;
        self.budget.spend(path.len() * witness.order.held.len())?;
        let fits = self.suits_new(witness)
            && path.last().is_some_and(|last| last.waits_for(witness))
            && !path[1..].iter().any(|other| other.conflicts_with(witness))
            && (self.threads.is_none() || witness.doubt(path, self.is_stale).is_none());
        if fits {
            self.path.push(witness.clone());
        }
        Ok(fits)
    }

    fn is_in_rank(&self, lock: u64) -> bool {
        self.graph.node(lock).rank == self.graph.node(self.new.from()).rank
    }

    /// Those of a lock's edges that the new witness does not rule out wholesale.
    fn groups(&self, lock: u64) -> impl Iterator<Item = &'a EdgeGroup> + use<'a> {
        let new = self.new;
        let groups = self.graph.node(lock).after.groups.iter();
        groups.filter(move |group| group.may_join(lock, new))
    }

    fn usable_between(&mut self, from: u64, to: u64) -> Option<&'a Witness> {
        let mut edges = self.groups(from).filter_map(|group| group.edges.get(&to));
        edges.find_map(|edge| self.usable(edge))
    }

    fn usable(&mut self, edge: &'a OrderEdge) -> Option<&'a Witness> {
        let found = edge.witnesses.iter().find(|one| self.suits_new(one));
        self.has_missed_witnesses |= found.is_none() && edge.has_dropped;
        found
    }

    /// Whether it could share a cycle with the new witness.
    fn suits_new(&self, witness: &Witness) -> bool {
        let new = self.new;
        let is_sure = || {
            let others = std::slice::from_ref(new);
            witness.doubt(others, self.is_stale).is_none()
        };
        (witness.from() != new.to() || new.waits_for(witness))
            && (witness.to() != new.from() || witness.waits_for(new))
            && !new.conflicts_with(witness)
            && (self.threads.is_none() || is_sure())
    }
}
