//! The weighted graph of consecutive calls.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cordon_model::Syscall;
use cordon_model::syscalls::{EdgeRow, PathRow};
use rustc_hash::FxHashMap;

const MAX_PATH_CALLS: usize = 12;
/// What happened only once is not worth a path.
const LEAST_PATH_COUNT: u64 = 2;
/// A whole host has a few thousand. Any program can make millions, from numbers that name no call.
pub const MAX_EDGES: usize = 32768;

/// How often each system call came directly after each other one.
#[derive(Clone, Default)]
pub struct CallGraph {
    counts: FxHashMap<(Syscall, Syscall), u64>,
}

impl CallGraph {
    #[inline]
    pub fn add(&mut self, from: Syscall, to: Syscall, count: u64) {
        if let Some(total) = self.counts.get_mut(&(from, to)) {
            *total = total.saturating_add(count);
        } else if !self.is_full() {
            self.counts.insert((from, to), count);
        }
    }

    pub fn is_full(&self) -> bool {
        self.counts.len() >= MAX_EDGES
    }

    pub fn heaviest_path(&self) -> Option<PathRow> {
        // No lighter edge can be part of it, and naming them all would be most of the work.
        let floor = self.counts.values().max()?.div_ceil(2);
        let heavy = self
            .counts
            .iter()
            .filter(|&(_, &count)| count >= floor)
            .map(|(&edge, &count)| (edge, count));
        let heavy = Self {
            counts: heavy.collect(),
        };
        heaviest_paths(&heavy.edges(), 1).pop()
    }

    /// The heaviest first.
    pub fn edges(&self) -> Vec<EdgeRow> {
        let mut by_name = BTreeMap::<_, u64>::new();
        for (&(from, to), &count) in &self.counts {
            let total = by_name.entry((from.name(), to.name())).or_default();
            *total = total.saturating_add(count);
        }
        let row = |((from, to), count)| EdgeRow {
            from: String::from(from),
            to: String::from(to),
            count,
        };
        let mut edges: Vec<_> = by_name.into_iter().map(row).collect();
        edges.sort_by_key(|edge| Reverse(edge.count));
        edges
    }
}

/// Grows the heaviest edge into a path along edges of at least half its weight, takes that path's
/// weight out of the graph, and repeats.
pub fn heaviest_paths(edges: &[EdgeRow], limit: usize) -> Vec<PathRow> {
    let mut weights: Vec<u64> = edges.iter().map(|edge| edge.count).collect();
    let mut paths = Vec::new();
    while paths.len() < limit
        && let Some(seed) = heaviest(&weights, LEAST_PATH_COUNT, |_| true)
    {
        let chain = grow(edges, &weights, seed);
        let count = chain.iter().map(|&index| weights[index]).min().unwrap_or(0);
        for &index in &chain {
            weights[index] -= count;
        }

        let mut sequence: Vec<_> = chain
            .iter()
            .map(|&index| edges[index].from.clone())
            .collect();
        let last = &edges[chain[chain.len() - 1]].to;
        let loops = *last == sequence[0];
        if !loops {
            sequence.push(last.clone());
        }
        paths.push(PathRow {
            sequence,
            count,
            loops,
        });
    }
    paths.sort_by_key(|path| Reverse(path.count));
    paths
}

/// Gives the indexes of the edges of a path through `seed`, in order. It grows forwards as far as
/// it can, then backwards, and visits no call twice.
fn grow(edges: &[EdgeRow], weights: &[u64], seed: usize) -> Vec<usize> {
    let floor = weights[seed].div_ceil(2);
    let mut chain = vec![seed];
    while chain.len() < MAX_PATH_CALLS {
        let head = &edges[chain[0]].from;
        let tail = &edges[chain[chain.len() - 1]].to;
        if head == tail {
            break;
        }
        let is_new =
            |name: &String| name != head && chain.iter().all(|&index| edges[index].to != *name);
        let onward = |index: usize| {
            edges[index].from == *tail && (edges[index].to == *head || is_new(&edges[index].to))
        };
        let backward = |index: usize| edges[index].to == *head && is_new(&edges[index].from);
        if let Some(next) = heaviest(weights, floor, onward) {
            chain.push(next);
        } else if let Some(previous) = heaviest(weights, floor, backward) {
            chain.insert(0, previous);
        } else {
            break;
        }
    }
    chain
}

/// The index of the heaviest allowed edge that weighs at least `floor`.
fn heaviest(weights: &[u64], floor: u64, allowed: impl Fn(usize) -> bool) -> Option<usize> {
    (0..weights.len())
        .filter(|&index| weights[index] >= floor && allowed(index))
        .min_by_key(|&index| Reverse(weights[index]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_follow_loops_and_chains() {
        let edges = [
            ("a", "b", 100),
            ("b", "c", 100),
            ("c", "a", 99),
            ("w", "w", 50),
            ("y", "z", 10),
            ("x", "y", 9),
        ]
        .map(|(from, to, count)| EdgeRow {
            from: from.into(),
            to: to.into(),
            count,
        });
        let paths: Vec<_> = heaviest_paths(&edges, 8)
            .iter()
            .map(|p| (p.sequence.concat(), p.count, p.loops))
            .collect();
        assert_eq!(
            paths,
            [
                ("abc".into(), 99, true),
                ("w".into(), 50, true),
                ("xyz".into(), 9, false)
            ]
        );
    }
}
