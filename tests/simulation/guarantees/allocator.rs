//! One allocation on random trees.

use cordon_policies::rdma::{NodeGuarantees, WeightTree, allocate, allocate_with_guarantees};
use proptest::prelude::*;
use proptest::sample::Index;

use super::reference::{PIECES, ReferenceNode, slow_shares};
use super::seeded;

const NONE: f64 = f64::INFINITY;
const TOP: f64 = 1000.0;
const ROUNDING: f64 = 1e-6;

fn any_tree(most_nodes: usize, most_guarantee: f64) -> impl Strategy<Value = Vec<ReferenceNode>> {
    let weight = prop_oneof![Just(1.0), Just(10_000.0), 1.0..1000.0];
    let limit = prop_oneof![3 => Just(NONE), 1 => 1.0..TOP];
    let guarantee = prop_oneof![Just(0.0), 1.0..most_guarantee];
    let demand = prop_oneof![2 => Just(NONE), 1 => Just(0.0), 2 => 0.0..TOP / 3.0];
    let node = (any::<Index>(), weight, limit, guarantee, demand);
    prop::collection::vec(node, 1..most_nodes).prop_map(|drawn| {
        let mut nodes = vec![ReferenceNode {
            parent: 0,
            weight: 1.0,
            limit: TOP,
            guarantee: 0.0,
            demand: 0.0,
        }];
        for (parent, weight, limit, guarantee, demand) in drawn {
            let parent = parent.index(nodes.len());
            nodes[parent].demand = 0.0;
            nodes.push(ReferenceNode {
                parent,
                weight,
                limit,
                guarantee,
                demand,
            });
        }
        nodes
    })
}

fn weights(nodes: &[ReferenceNode]) -> WeightTree {
    let mut tree = WeightTree::default();
    for node in &nodes[1..] {
        tree.add(node.parent, node.weight);
    }
    tree
}

fn column(nodes: &[ReferenceNode], field: fn(&ReferenceNode) -> f64) -> Vec<f64> {
    nodes.iter().map(field).collect()
}

fn shares(nodes: &[ReferenceNode]) -> Vec<f64> {
    let tree = weights(nodes);
    let limits = column(nodes, |node| node.limit);
    let floors = &column(nodes, |node| node.guarantee);
    let promised = &tree.claims(floors, &limits);
    let guarantees = Some(NodeGuarantees { floors, promised });
    allocate_with_guarantees(
        &tree,
        &limits,
        guarantees,
        column(nodes, |node| node.demand),
    )
}

/// What the leaves below each node use of their shares.
fn used(nodes: &[ReferenceNode], shares: &[f64]) -> Vec<f64> {
    let mut used = vec![0.0; nodes.len()];
    for (at, node) in nodes.iter().enumerate().skip(1).rev() {
        used[at] += shares[at].min(node.demand);
        used[node.parent] += used[at];
    }
    used
}

fn children(nodes: &[ReferenceNode], parent: usize) -> impl Iterator<Item = usize> {
    (1..nodes.len()).filter(move |&child| nodes[child].parent == parent)
}

fn wanted(nodes: &[ReferenceNode], at: usize) -> f64 {
    let below: f64 = children(nodes, at).map(|child| wanted(nodes, child)).sum();
    nodes[at].limit.min(nodes[at].demand + below)
}

fn promised(nodes: &[ReferenceNode], at: usize) -> f64 {
    let below = children(nodes, at).map(|child| promised(nodes, child));
    nodes[at].guarantee.max(below.sum())
}

/// The part of a node's guarantee that fits under the limits above it.
fn part_that_fits(nodes: &[ReferenceNode], mut at: usize) -> f64 {
    let mut part = 1.0;
    while at != 0 {
        at = nodes[at].parent;
        part *= (nodes[at].limit / promised(nodes, at)).min(1.0);
    }
    part
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn no_guarantee_is_missed_no_limit_exceeded_and_nothing_wasted(nodes in any_tree(60, TOP / 8.0)) {
        let shares = shares(&nodes);
        let used = used(&nodes, &shares);
        prop_assert!((used[0] - wanted(&nodes, 0)).abs() < ROUNDING);
        for (at, node) in nodes.iter().enumerate() {
            let handed_down: f64 = children(&nodes, at).map(|child| shares[child]).sum();
            prop_assert!(shares[at] >= 0.0 && shares[at] <= node.limit + ROUNDING);
            prop_assert!(handed_down <= shares[at] + ROUNDING);

            let promise = node.guarantee.min(node.limit) * part_that_fits(&nodes, at);
            let due = promise.min(wanted(&nodes, at));
            prop_assert!(used[at] >= due - ROUNDING, "node {at} has {} of {due}", used[at]);
        }
    }

    #[test]
    fn shares_are_those_of_the_slow_reference(nodes in any_tree(16, TOP / 2.0)) {
        let used = used(&nodes, &shares(&nodes));
        // Each node may be a piece out.
        let error = nodes.len() as f64 * TOP / PIECES as f64;
        for (at, expected) in slow_shares(&nodes).into_iter().enumerate() {
            prop_assert!((used[at] - expected).abs() <= error, "node {at}: {used:?}, {expected}");
        }
    }

    #[test]
    fn guarantees_of_nothing_change_no_share(mut nodes in any_tree(60, TOP)) {
        nodes.iter_mut().for_each(|node| node.guarantee = 0.0);
        let limits = column(&nodes, |node| node.limit);
        let plain = allocate(&weights(&nodes), &limits, column(&nodes, |node| node.demand));
        for (share, plain) in shares(&nodes).into_iter().zip(plain) {
            prop_assert!((share - plain).abs() < ROUNDING);
        }
    }
}
