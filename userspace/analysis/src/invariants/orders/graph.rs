//! Which locks have been asked for under which, in one address space.

use std::collections::hash_map::Entry;

use cordon_model::invariants::Object;
use rustc_hash::{FxHashMap, FxHashSet};

use super::edges::{OutEdges, is_sparse};
use super::ranks::{RankId, RankLabel, Ranks};
use super::witness::{IsStale, Witness};

/// One lock of a [`LockGraph`].
pub struct LockNode {
    generation: u64,
    pub rank: RankId,
    pub after: OutEdges,
    pub before: FxHashSet<u64>,
}

/// The locks of one address space, with an edge from each to those asked for under it.
#[derive(Default)]
pub struct LockGraph {
    nodes: FxHashMap<u64, LockNode>,
    pub ranks: Ranks,
    edge_count: usize,
}

impl LockGraph {
    pub fn edge_count(&self) -> usize {
        self.edge_count
    }

    pub fn node(&self, address: u64) -> &LockNode {
        &self.nodes[&address]
    }

    pub fn label(&self, address: u64) -> RankLabel {
        self.ranks.label(self.node(address).rank)
    }

    /// Returns whether the witness adds anything. Its edge may then need the ranks mended.
    pub fn add(&mut self, witness: &Witness, is_stale: IsStale) -> bool {
        self.enter(&witness.order.wanted);
        self.enter(&witness.hold().object);
        let (from, to) = (witness.from(), witness.to());
        let after = &mut self.node_mut(from).after;
        let is_known = |old: &Witness| old.covers(witness) && !is_stale(old);
        if after.witnesses_to(to).any(is_known) {
            return false;
        }
        after.add(witness);
        if self.node_mut(to).before.insert(from) {
            self.edge_count += 1;
        }
        true
    }

    pub fn retire(&mut self, address: u64, generation: u64) {
        let Entry::Occupied(entry) = self.nodes.entry(address) else {
            return;
        };
        if entry.get().generation != generation {
            return;
        }
        let node = entry.remove();
        self.ranks.leave(node.rank);
        for next in node.after.heads() {
            let before = &mut self.node_mut(next).before;
            let was_there = before.remove(&address);
            if is_sparse(before.len(), before.capacity()) {
                before.shrink_to_fit();
            }
            self.edge_count -= usize::from(was_there);
        }
        for previous in node.before {
            self.node_mut(previous).after.remove(address);
            self.edge_count -= 1;
        }
    }

    pub fn set_rank(&mut self, address: u64, rank: RankId) {
        self.ranks.join(rank);
        let old = std::mem::replace(&mut self.node_mut(address).rank, rank);
        self.ranks.leave(old);
    }

    /// A new generation at an address ends the one before.
    fn enter(&mut self, object: &Object) {
        match self.nodes.get(&object.address) {
            Some(node) if node.generation == object.generation => return,
            Some(node) => self.retire(object.address, node.generation),
            None => {}
        }
        let rank = self.ranks.insert_by_address(object.address);
        self.ranks.join(rank);
        let node = LockNode {
            generation: object.generation,
            rank,
            after: OutEdges::default(),
            before: FxHashSet::default(),
        };
        self.nodes.insert(object.address, node);
    }

    fn node_mut(&mut self, address: u64) -> &mut LockNode {
        self.nodes
            .get_mut(&address)
            .expect("an edge's ends are in the graph")
    }
}
