//! A list in which a new rank can go between any two, and any two can be compared at once.
//!
//! Each rank has a number as its label, and a new one takes the middle of a gap. Where there is no
//! gap, the ranks that follow are spread out, over the first stretch that is wider than the square
//! of their count. That is the order-maintenance scheme of Dietz and Sleator, and costs a
//! logarithmic number of moves for each insertion on average.

use std::collections::BTreeMap;

/// Between the labels of neighbouring addresses, and beyond either end of the list.
const GAP: RankLabel = 1 << 48;

/// Orders the ranks. A rank's label may change when another is inserted.
pub type RankLabel = i128;

/// Names a rank for as long as it has members.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RankId(usize);

struct RankSlot {
    label: RankLabel,
    members: usize,
}

/// The ranks of a graph's locks.
#[derive(Default)]
pub struct Ranks {
    slots: Vec<RankSlot>,
    free: Vec<RankId>,
    by_label: BTreeMap<RankLabel, RankId>,
}

impl Ranks {
    pub fn label(&self, rank: RankId) -> RankLabel {
        self.slots[rank.0].label
    }

    pub fn join(&mut self, rank: RankId) {
        self.slots[rank.0].members += 1;
    }

    pub fn leave(&mut self, rank: RankId) {
        let slot = &mut self.slots[rank.0];
        slot.members -= 1;
        if slot.members == 0 {
            self.by_label.remove(&slot.label);
            self.free.push(rank);
        }
    }

    /// Programs that nest many locks usually take them in the order of their addresses.
    pub fn insert_by_address(&mut self, address: u64) -> RankId {
        let label = RankLabel::from(address) * GAP;
        if self.by_label.contains_key(&label) {
            self.insert_above(label)
        } else {
            self.insert(label)
        }
    }

    pub fn insert_first(&mut self) -> RankId {
        let first = self.by_label.keys().next();
        self.insert(first.map_or(0, |first| first - GAP))
    }

    pub fn insert_last(&mut self) -> RankId {
        let last = self.by_label.keys().next_back();
        self.insert(last.map_or(0, |last| last + GAP))
    }

    pub fn insert_after(&mut self, rank: RankId) -> RankId {
        self.insert_above(self.label(rank))
    }

    pub fn insert_before(&mut self, rank: RankId) -> RankId {
        match self.by_label.range(..self.label(rank)).next_back() {
            Some((&previous, _)) => self.insert_above(previous),
            None => self.insert_first(),
        }
    }

    fn insert_above(&mut self, base: RankLabel) -> RankId {
        let mut crowded = Vec::new();
        let mut spacing = GAP;
        for (&label, &rank) in self.by_label.range(base + 1..) {
            let gaps = crowded.len() as RankLabel + 2;
            if label - base > gaps * gaps {
                spacing = (label - base) / gaps;
                break;
            }
            crowded.push(rank);
        }

        for rank in &crowded {
            self.by_label.remove(&self.slots[rank.0].label);
        }
        let mut label = base + spacing;
        for rank in crowded {
            label += spacing;
            self.slots[rank.0].label = label;
            self.by_label.insert(label, rank);
        }
        self.insert(base + spacing)
    }

    /// The new rank has no members yet.
    fn insert(&mut self, label: RankLabel) -> RankId {
        let slot = RankSlot { label, members: 0 };
        let rank = match self.free.pop() {
            Some(rank) => {
                self.slots[rank.0] = slot;
                rank
            }
            None => {
                self.slots.push(slot);
                RankId(self.slots.len() - 1)
            }
        };
        self.by_label.insert(label, rank);
        rank
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_keep_their_order_when_a_gap_runs_out() {
        let mut ranks = Ranks::default();
        let mut list = vec![ranks.insert_first(), ranks.insert_last()];
        for turn in 0..2000 {
            let middle = list.len() / 2;
            let rank = match turn % 2 {
                0 => ranks.insert_before(list[middle]),
                _ => ranks.insert_after(list[middle - 1]),
            };
            list.insert(middle, rank);
        }
        assert!(list.is_sorted_by(|&a, &b| ranks.label(a) < ranks.label(b)));
        assert!(ranks.by_label.values().eq(&list));
    }
}
