//! Tables that stay small however long the trace.

use std::cmp::Reverse;
use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap};

pub use super::recent::Recent;

/// The key under which these tables keep a value.
pub fn hash_of(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

/// Keeps the `N` heaviest keys at least, and twice as many at most. A key that is dropped and comes
/// again starts from nothing, so a weight can be too low but never too high.
#[derive(Clone)]
pub struct Heaviest<V, const N: usize> {
    entries: Vec<Weighted<V>>,
    places: FxHashMap<u64, u32>,
    /// The place of the last key that was added to, which is often the next too.
    latest: usize,
    dropped: u64,
}

#[derive(Clone)]
struct Weighted<V> {
    key: u64,
    weight: u64,
    value: V,
}

impl<V, const N: usize> Default for Heaviest<V, N> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            places: FxHashMap::default(),
            latest: 0,
            dropped: 0,
        }
    }
}

impl<V, const N: usize> Heaviest<V, N> {
    /// Adds to the key's weight, and gives its value.
    #[inline]
    pub fn add(&mut self, key: u64, weight: u64, if_new: impl FnOnce() -> V) -> &mut V {
        let latest = self.entries.get(self.latest);
        if latest.is_none_or(|latest| latest.key != key) {
            self.latest = match self.places.get(&key) {
                Some(&place) => place as usize,
                None => self.insert(key, if_new()),
            };
        }
        let entry = &mut self.entries[self.latest];
        entry.weight = entry.weight.saturating_add(weight);
        &mut entry.value
    }

    /// Takes in another table's keys. `merge` is given the two values of a key that both have.
    pub fn absorb(&mut self, other: Self, merge: impl Fn(&mut V, V)) {
        for entry in other.entries {
            if let Some(&place) = self.places.get(&entry.key) {
                let known = &mut self.entries[place as usize];
                known.weight = known.weight.saturating_add(entry.weight);
                merge(&mut known.value, entry.value);
            } else {
                self.add(entry.key, entry.weight, || entry.value);
            }
        }
    }

    /// How many keys it has been given. One that was dropped and came again counts twice.
    pub fn keys_seen(&self) -> u64 {
        self.dropped + self.entries.len() as u64
    }

    #[inline(never)]
    fn insert(&mut self, key: u64, value: V) -> usize {
        if self.entries.len() >= 2 * N {
            self.drop_lighter_half();
        }
        let place = self.entries.len();
        self.places.insert(key, place as u32);
        self.entries.push(Weighted {
            key,
            weight: 0,
            value,
        });
        place
    }

    fn drop_lighter_half(&mut self) {
        self.dropped += (self.entries.len() - N) as u64;
        // The key breaks ties, so that the order of the entries does not matter.
        let rank = |entry: &Weighted<V>| Reverse((entry.weight, entry.key));
        self.entries.select_nth_unstable_by_key(N, rank);
        self.entries.truncate(N);
        self.places.clear();
        for (place, entry) in (0..).zip(&self.entries) {
            self.places.insert(entry.key, place);
        }
    }

    /// Each value with its weight, the heaviest first.
    pub fn sorted(&self) -> impl Iterator<Item = (u64, &V)> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_unstable_by_key(|entry| (Reverse(entry.weight), entry.key));
        entries
            .into_iter()
            .map(|entry| (entry.weight, &entry.value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heavy_key_outlasts_a_flood_of_light_ones() {
        let mut table = Heaviest::<u64, 4>::default();
        for light in 1..1000 {
            table.add(0, 2, || 0);
            table.add(light, 1, || light);
        }
        assert_eq!(table.sorted().next(), Some((2 * 999, &0)));
        assert!(table.sorted().count() <= 8);
    }
}
