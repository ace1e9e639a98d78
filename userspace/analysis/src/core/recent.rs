//! A table that remembers only its latest keys.
//!
//! It has two generations. New keys go into the newer, and when that is full the older is emptied
//! and takes its place. A walk over a file system gives it a new key for nearly every call, so its
//! cost is that of missing the CPU's cache. Hence it is not two hash maps. Each generation appends
//! its entries to a list, and one compact index with linear probing serves both: a lookup touches
//! one line of memory at random, where two maps would touch three.

use super::bounded::hash_of;

/// Remembers the last `N` keys at least, and twice as many at most.
#[derive(Clone)]
pub struct Recent<V, const N: usize> {
    /// Each row has a slot for each generation. It is empty until the first key comes.
    index: Vec<[IndexSlot; 2]>,
    generations: [Vec<(u64, V)>; 2],
    newer: usize,
}

#[derive(Clone, Copy, Default)]
struct IndexSlot {
    /// Some bits of the key's hash, which spare most looks at an entry.
    tag: u16,
    /// The entry's place in its generation, from 1. In a free slot it is 0.
    number: u16,
}

/// Where a search of one generation ended.
enum SlotSearch {
    Found { place: usize },
    Free { row: usize },
}

impl<V, const N: usize> Default for Recent<V, N> {
    fn default() -> Self {
        const { assert!(N > 0 && N <= u16::MAX as usize) };
        Self {
            index: Vec::new(),
            generations: [Vec::new(), Vec::new()],
            newer: 0,
        }
    }
}

impl<V: Copy, const N: usize> Recent<V, N> {
    /// At least half of a generation's slots stay free, so a search soon ends.
    const ROWS: usize = (2 * N).next_power_of_two();

    pub fn get(&self, key: u64) -> Option<V> {
        if self.index.is_empty() {
            return None;
        }
        self.get_in(self.newer, key)
            .or_else(|| self.get_in(1 - self.newer, key))
    }

    /// Returns the key's earlier value.
    pub fn insert(&mut self, key: u64, value: V) -> Option<V> {
        if self.index.is_empty() || self.generations[self.newer].len() >= N {
            self.begin_generation();
        }
        match self.probe(self.newer, key) {
            SlotSearch::Found { place } => {
                let (_, kept) = &mut self.generations[self.newer][place];
                Some(std::mem::replace(kept, value))
            }
            SlotSearch::Free { row } => {
                let entries = &mut self.generations[self.newer];
                entries.push((key, value));
                self.index[row][self.newer] = IndexSlot {
                    tag: tag_of(key),
                    number: entries.len() as u16,
                };
                self.get_in(1 - self.newer, key)
            }
        }
    }

    #[cold]
    fn begin_generation(&mut self) {
        self.newer = 1 - self.newer;
        self.generations[self.newer].clear();
        for row in &mut self.index {
            row[self.newer] = IndexSlot::default();
        }
        self.index.resize(Self::ROWS, Default::default());
    }

    fn get_in(&self, generation: usize, key: u64) -> Option<V> {
        match self.probe(generation, key) {
            SlotSearch::Found { place } => Some(self.generations[generation][place].1),
            SlotSearch::Free { .. } => None,
        }
    }

    #[inline]
    fn probe(&self, generation: usize, key: u64) -> SlotSearch {
        let mut row = hash_of(key) as usize % Self::ROWS;
        loop {
            let slot = self.index[row][generation];
            let Some(place) = usize::from(slot.number).checked_sub(1) else {
                return SlotSearch::Free { row };
            };
            if slot.tag == tag_of(key) && self.generations[generation][place].0 == key {
                return SlotSearch::Found { place };
            }
            row = (row + 1) % Self::ROWS;
        }
    }
}

/// Other bits than those that choose the row.
#[inline]
fn tag_of(key: u64) -> u16 {
    (hash_of(key) >> (u64::BITS - u16::BITS)) as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_old_keys_are_forgotten() {
        let mut recent = Recent::<u64, 10>::default();
        for key in 0..100 {
            assert_eq!(recent.insert(key, key), None);
        }
        assert!((90..100).all(|key| recent.get(key) == Some(key)));
        assert!((0..80).all(|key| recent.get(key).is_none()));
    }

    #[test]
    fn a_key_that_keeps_coming_has_its_latest_value_in_every_generation() {
        let mut recent = Recent::<u64, 8>::default();
        assert_eq!(recent.get(0), None);
        for round in 0..100u64 {
            assert_eq!(recent.insert(0, round), round.checked_sub(1));
            recent.insert(round + 1, 0);
            assert_eq!(recent.get(0), Some(round));
        }
    }
}
