//! The edges that leave one lock, grouped by the guard locks that their witnesses share.
//!
//! Locks that are taken in any order under one outer lock make a graph full of cycles, none of which
//! can deadlock. A search from an order under that outer lock passes over each such group whole, so
//! it ends at once however many edges there are.

use cordon_model::invariants::Mode;
use rustc_hash::FxHashMap;

use super::witness::{GuardLock, Witness};

const WITNESSES_PER_THREAD: usize = 4;
const WITNESSES_PER_EDGE: usize = 24;
/// The outermost locks of an order are the ones that it is likely to share with others.
const GUARDS_PER_GROUP: usize = 4;
/// Past this many groups, a witness that fits none goes among the unguarded ones.
const MOST_GUARDED_GROUPS: usize = 8;
/// A table is iterated in proportion to its room, so one that is emptier than this is shrunk.
const MOST_ROOM_PER_ENTRY: usize = 8;

/// The witnesses of one edge within one group.
#[derive(Default)]
pub struct OrderEdge {
    pub witnesses: Vec<Witness>,
    /// There was no room for some.
    pub has_dropped: bool,
}

/// Edges whose witnesses all held their lock in one mode, and under the same guards.
pub struct EdgeGroup {
    mode: Mode,
    guards: Vec<GuardLock>,
    /// By the lock that they lead to.
    pub edges: FxHashMap<u64, OrderEdge>,
}

/// All that leaves one lock. An edge is in several groups if its witnesses are.
#[derive(Default)]
pub struct OutEdges {
    pub groups: Vec<EdgeGroup>,
}

impl OutEdges {
    pub fn count(&self) -> usize {
        self.groups.iter().map(|group| group.edges.len()).sum()
    }

    /// The locks that they lead to, perhaps with repeats.
    pub fn heads(&self) -> impl Iterator<Item = u64> {
        let groups = self.groups.iter();
        groups.flat_map(|group| group.edges.keys().copied())
    }

    pub fn witnesses_to(&self, head: u64) -> impl Iterator<Item = &Witness> {
        let groups = self.groups.iter();
        let edges = groups.filter_map(move |group| group.edges.get(&head));
        edges.flat_map(|edge| &edge.witnesses)
    }

    pub fn add(&mut self, witness: &Witness) {
        let group = self.group_for(witness);
        group.guards.retain(|&guard| witness.is_under(guard));
        group.edges.entry(witness.to()).or_default().add(witness);
    }

    pub fn remove(&mut self, head: u64) {
        for EdgeGroup { edges, .. } in &mut self.groups {
            edges.remove(&head);
            if is_sparse(edges.len(), edges.capacity()) {
                edges.shrink_to_fit();
            }
        }
        self.groups.retain(|group| !group.edges.is_empty());
    }

    fn group_for(&mut self, witness: &Witness) -> &mut EdgeGroup {
        let mode = witness.hold().mode;
        let mut position = self.groups.iter().position(|group| group.suits(witness));
        let mut guards = Vec::new();
        if position.is_none() && self.groups.len() < MOST_GUARDED_GROUPS {
            let held = witness.order.held.iter();
            let others = held.filter(|hold| hold.object.address != witness.from());
            guards.extend(others.take(GUARDS_PER_GROUP).map(GuardLock::of));
        }
        if position.is_none() && guards.is_empty() {
            let mut groups = self.groups.iter();
            position = groups.position(|group| group.mode == mode && group.guards.is_empty());
        }

        let position = position.unwrap_or_else(|| {
            // Most locks only ever have one.
            self.groups.reserve_exact(1);
            self.groups.push(EdgeGroup {
                mode,
                guards,
                edges: FxHashMap::default(),
            });
            self.groups.len() - 1
        });
        &mut self.groups[position]
    }
}

pub fn is_sparse(entries: usize, room: usize) -> bool {
    room > (entries + 1) * MOST_ROOM_PER_ENTRY
}

impl EdgeGroup {
    /// Whether any of it could share a cycle with `new`. `lock` is the one that it leaves.
    pub fn may_join(&self, lock: u64, new: &Witness) -> bool {
        let is_passed_by = lock == new.to() && !new.order.mode.excludes(self.mode);
        !is_passed_by && !self.guards.iter().any(|guard| guard.shuts_out(new))
    }

    /// Whether it would keep a guard with this witness in it, and an exclusive one if either has.
    fn suits(&self, witness: &Witness) -> bool {
        let is_exclusive = |guard: &GuardLock| guard.mode == Mode::Exclusive;
        let mut outer = witness.order.held[..witness.index].iter();
        let needs_exclusive =
            self.guards.iter().any(is_exclusive) || outer.any(|hold| hold.mode == Mode::Exclusive);
        let mut kept = self.guards.iter().filter(|&&guard| witness.is_under(guard));
        self.mode == witness.hold().mode
            && kept.any(|guard| is_exclusive(guard) || !needs_exclusive)
    }
}

impl OrderEdge {
    /// An edge can occur under ever new outer locks, so its witnesses are limited. The one made
    /// under the most locks gives way, since it is the least likely to be part of a deadlock.
    fn add(&mut self, new: &Witness) {
        let known = &mut self.witnesses;
        known.retain(|old| !new.covers(old));
        let is_same_thread = |old: &Witness| old.order.thread.id == new.order.thread.id;
        let of_same_thread = known.iter().filter(|old| is_same_thread(old)).count();
        let is_crowded = of_same_thread >= WITNESSES_PER_THREAD;
        if is_crowded || known.len() >= WITNESSES_PER_EDGE {
            let candidates = known.iter().enumerate();
            let candidates = candidates.filter(|(_, old)| !is_crowded || is_same_thread(old));
            let most_guarded = candidates.rev().max_by_key(|(_, old)| old.order.held.len());
            known.remove(most_guarded.map_or(0, |(position, _)| position));
            self.has_dropped = true;
        }
        known.reserve_exact(1);
        known.push(new.clone());
    }
}
