//! The incremental search for cycles, against a brute-force one, and its cost on large graphs.

use std::sync::Arc;

use cordon_model::invariants::{Actor, Hold, Mode, Object};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const EXCLUSIVE: Mode = Mode::Exclusive;
/// An address apart from those that the tests count up from 0.
const OUTER: u64 = 1 << 40;

/// A request, for the last of its locks under the others.
#[derive(Clone, Debug)]
struct Nest {
    thread: u64,
    locks: Vec<(u64, Mode)>,
    is_brief: bool,
}

/// A nest, and which of its holds an edge starts from.
type NestEdge = (Nest, usize);

impl Nest {
    fn of(thread: u64, locks: &[u64]) -> Self {
        Self {
            thread,
            locks: locks.iter().map(|&lock| (lock, EXCLUSIVE)).collect(),
            is_brief: false,
        }
    }

    fn held(&self) -> &[(u64, Mode)] {
        &self.locks[..self.locks.len() - 1]
    }

    fn wanted(&self) -> (u64, Mode) {
        self.locks[self.locks.len() - 1]
    }

    fn witness(&self, index: usize) -> Witness {
        let object = |address| Object {
            address,
            ..Object::default()
        };
        let thread = Arc::new(Actor {
            id: self.thread,
            ..Actor::default()
        });
        let hold = |&(address, mode): &(u64, Mode)| Hold {
            object: object(address),
            mode,
            thread: thread.clone(),
            place: Arc::default(),
            is_guard_only: false,
        };
        let order = Arc::new(LockOrder {
            wanted: object(self.wanted().0),
            mode: self.wanted().1,
            is_brief: self.is_brief,
            held: self.held().iter().map(hold).collect(),
            thread,
            place: Arc::default(),
            time: 0,
        });
        Witness { order, index }
    }
}

fn blocks(one: (u64, Mode), other: (u64, Mode)) -> bool {
    one.0 == other.0 && (one.1 == EXCLUSIVE || other.1 == EXCLUSIVE)
}

/// Whether threads could be at all these requests at once, each waiting for the next.
fn is_chain(path: &[&NestEdge]) -> bool {
    let start = |(nest, index): &NestEdge| nest.locks[*index];
    let (last, earlier) = path.split_last().unwrap();
    let can_overlap = |other: &&NestEdge| {
        let is_blocked = |&ours| other.0.held().iter().any(|&theirs| blocks(ours, theirs));
        start(other).0 != start(last).0 && !last.0.held().iter().any(is_blocked)
    };
    let before = earlier.last();
    before.is_none_or(|before| blocks(before.0.wanted(), start(last)))
        && earlier.iter().all(can_overlap)
}

/// Whether it is in doubt, and its length, of the best deadlock that begins with this path.
fn best_cycle<'a>(all: &'a [NestEdge], path: &mut Vec<&'a NestEdge>) -> Option<(bool, usize)> {
    let (first, last) = (path[0], path[path.len() - 1]);
    if blocks(last.0.wanted(), first.0.locks[first.1]) {
        let threads: FxHashSet<_> = path.iter().map(|(nest, _)| nest.thread).collect();
        let is_brief = path.iter().any(|(nest, _)| nest.is_brief);
        return Some((is_brief || threads.len() < path.len(), path.len()));
    }
    let mut cycles = Vec::new();
    for edge in all {
        path.push(edge);
        if is_chain(path) {
            cycles.extend(best_cycle(all, path));
        }
        path.pop();
    }
    cycles.into_iter().min()
}

/// A nest of one lock stands for its end.
fn nests(locks: u64) -> impl Strategy<Value = Nest> {
    let mode = prop_oneof![5 => Just(EXCLUSIVE), 1 => Just(Mode::Shared)];
    let pair = prop::collection::vec((0..locks, mode.clone()), 2..4);
    let guards = prop::collection::vec((OUTER..OUTER + 3, mode), 0..2);
    let parts = (0..5u64, guards, pair, prop::bool::weighted(0.05));
    parts.prop_map(|(thread, guards, pair, is_brief)| {
        let mut seen = FxHashSet::default();
        let mut locks = [guards, pair].concat();
        locks.retain(|&(lock, _)| seen.insert(lock));
        Nest {
            thread,
            locks,
            is_brief,
        }
    })
}

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn reaches(edges: &[(u64, u64)], from: u64, to: u64) -> bool {
    let mut found = vec![from];
    let mut scanned = 0;
    while let Some(&lock) = found.get(scanned) {
        for &(tail, head) in edges {
            if tail == lock && !found.contains(&head) {
                found.push(head);
            }
        }
        scanned += 1;
    }
    found.contains(&to)
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn each_order_gives_the_shortest_of_its_surest_cycles(
        nests in (4..14u64).prop_flat_map(|locks| prop::collection::vec(nests(locks), 0..30)),
    ) {
        let mut orders = LockOrders::default();
        let mut all: Vec<NestEdge> = Vec::new();
        for nest in nests {
            if let [(ended, _)] = nest.locks[..] {
                orders.retire(ended, 0);
                all.retain(|(old, index)| old.wanted().0 != ended && old.locks[*index].0 != ended);
            }
            for index in 0..nest.held().len() {
                let new = (nest.clone(), index);
                let is_repeat = all.iter().any(|(old, at)| {
                    (old.thread, old.is_brief, old.wanted(), old.locks[*at])
                        == (nest.thread, nest.is_brief, nest.wanted(), nest.locks[index])
                        && old.held().iter().all(|hold| nest.held().contains(hold))
                });
                let expected = if is_repeat { None } else { best_cycle(&all, &mut vec![&new]) };

                let outcome = orders.add(&nest.witness(index), &|_| false);
                let found = outcome.cycle.map(|it| (it.doubt.is_some(), it.witnesses.len()));
                prop_assert_eq!((found, outcome.unchecked), (expected, None), "{:?}", new);
                all.push(new);
            }
        }
    }

    #[test]
    fn edges_climb_unless_they_lie_on_a_cycle(
        pairs in prop::collection::vec((0..24u64, 0..24u64), 0..48),
    ) {
        let mut orders = LockOrders::default();
        let mut edges = Vec::new();
        for (from, to) in pairs.into_iter().filter(|(from, to)| from != to) {
            orders.add(&Nest::of(0, &[from, to]).witness(0), &|_| false);
            edges.push((from, to));
            for &(from, to) in &edges {
                prop_assert!(orders.graph.label(from) <= orders.graph.label(to));
            }
        }
        for &(from, to) in &edges {
            let is_level = orders.graph.label(from) == orders.graph.label(to);
            prop_assert_eq!(is_level, reaches(&edges, to, from));
        }
    }
}

/// Adds orders, and keeps count of what comes of them.
#[derive(Default)]
struct Tally {
    orders: LockOrders,
    confirmed_lengths: Vec<usize>,
    unchecked: Option<&'static str>,
    random_state: u64,
}

impl Tally {
    fn nest(&mut self, thread: u64, locks: &[u64]) {
        for index in 0..locks.len() - 1 {
            let witness = Nest::of(thread, locks).witness(index);
            let outcome = self.orders.add(&witness, &|_| false);
            self.unchecked = self.unchecked.or(outcome.unchecked);
            if let Some(cycle) = outcome.cycle.filter(|cycle| cycle.doubt.is_none()) {
                self.confirmed_lengths.push(cycle.witnesses.len());
            }
        }
    }

    /// Two different locks, by Knuth's linear congruential generator.
    fn random_pair(&mut self, locks: u64) -> (u64, u64) {
        let mut below = |limit| {
            let product = self.random_state.wrapping_mul(6_364_136_223_846_793_005);
            self.random_state = product.wrapping_add(1_442_695_040_888_963_407);
            (self.random_state >> 32) % limit
        };
        let first = below(locks);
        (first, (first + 1 + below(locks - 1)) % locks)
    }

    /// As if earlier searches had taken all that was saved up.
    fn exhaust(&mut self) {
        self.orders.rank_budget.spend_up_to(usize::MAX);
        self.orders.cycle_budget.spend_up_to(usize::MAX);
    }
}

#[test]
fn orders_under_one_outer_lock_need_no_saved_budget() {
    for locks in [300, 3000] {
        let mut tally = Tally::default();
        tally.exhaust();
        for thread in 0..10_000 {
            let (first, second) = tally.random_pair(locks);
            tally.nest(thread % 4, &[OUTER, first, second]);
        }
        assert_eq!((tally.confirmed_lengths.len(), tally.unchecked), (0, None));
    }
}

#[test]
fn cycles_through_a_hub_are_found_without_scanning_it() {
    let mut tally = Tally::default();
    for lock in 10..10_000 {
        tally.nest(0, &[OUTER, lock]);
        tally.nest(0, &[OUTER + lock, OUTER]);
    }
    tally.nest(0, &[OUTER, 1]);
    tally.nest(0, &[OUTER, 2]);
    tally.nest(1, &[2, 3]);
    tally.exhaust();
    tally.nest(1, &[1, OUTER]);
    tally.nest(2, &[3, OUTER]);
    assert_eq!(
        (tally.confirmed_lengths, tally.unchecked),
        (vec![2, 3], None)
    );
}

#[test]
fn a_search_that_is_cut_short_says_so_and_opposite_orders_are_still_found() {
    let mut tally = Tally::default();
    for lock in 0..500 {
        tally.nest(lock, &[lock, lock + 1]);
    }
    tally.exhaust();
    tally.nest(500, &[500, 0]);
    assert_eq!(tally.unchecked, Some(TOO_TANGLED));
    assert!(tally.confirmed_lengths.is_empty());

    tally.exhaust();
    tally.nest(501, &[0, 500]);
    assert_eq!(tally.confirmed_lengths, [2]);
}

#[test]
fn a_dropped_witness_that_might_have_closed_a_cycle_is_owned_up_to() {
    let mut tally = Tally::default();
    let guards: Vec<u64> = (OUTER..OUTER + 20).collect();
    for &guard in &guards {
        tally
            .orders
            .add(&Nest::of(0, &[guard, 1, 2]).witness(1), &|_| false);
    }
    // Only the first that found no group of its own is left unguarded.
    let opposite = [&guards[..8], &guards[9..], &[2, 1]].concat();
    let witness = Nest::of(1, &opposite).witness(opposite.len() - 2);
    let outcome = tally.orders.add(&witness, &|_| false);
    assert_eq!(outcome.unchecked, Some(TOO_MANY_WITNESSES));
}

#[test]
fn a_circle_of_a_thousand_threads_is_found() {
    let mut tally = Tally::default();
    for seat in 0..1000 {
        tally.nest(seat, &[seat, (seat + 1) % 1000]);
    }
    assert_eq!(
        (tally.confirmed_lengths, tally.unchecked),
        (vec![1000], None)
    );
}
