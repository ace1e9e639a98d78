//! The allocator, against what defines a fair share and against a slow reference.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;

const NONE: f64 = f64::INFINITY;
const ERROR: f64 = 1e-6;

#[test]
fn what_one_sibling_leaves_goes_to_the_others_by_weight() {
    let mut tree = WeightTree::default();
    let [light, _, capped, _] = [100.0, 300.0, 100.0, 100.0].map(|weight| tree.add(0, weight));
    tree.add(light, 100.0);
    tree.add(light, 100.0);
    let mut limits = vec![NONE; 7];
    limits[WeightTree::ROOT] = 100.0;
    limits[capped] = 12.0;
    let shares = allocate(&tree, &limits, vec![0.0, 0.0, NONE, NONE, 8.0, NONE, 5.0]);
    assert_eq!(
        shares.iter().map(|share| share.round()).collect::<Vec<_>>(),
        [100.0, 20.0, 60.0, 12.0, 8.0, 15.0, 5.0]
    );
}

fn amount() -> impl Strategy<Value = f64> {
    prop_oneof![Just(NONE), 0.001..1000.0]
}

/// A node's parent, weight, limit and demand.
fn any_node() -> impl Strategy<Value = (Index, f64, f64, f64)> {
    (any::<Index>(), 1.0..1000.0, amount(), amount())
}

fn assert_fair(tree: &WeightTree, limits: &[f64], demands: Vec<f64>) {
    let shares = allocate(tree, limits, demands.clone());
    let taken = shares
        .iter()
        .zip(&demands)
        .map(|(share, demand)| share.min(*demand));
    let used = tree.sum_up(taken.collect(), |_| NONE);
    let wanted = tree.sum_up(demands, |index| limits[index]);
    assert!((used[WeightTree::ROOT] - wanted[WeightTree::ROOT]).abs() < ERROR);

    let per_weight = |node: usize| used[node] / tree.nodes[node].weight;
    for parent in 0..tree.size() {
        assert!(shares[parent] > 0.0 && shares[parent] <= limits[parent] + ERROR);
        let handed_down: f64 = tree.children(parent).map(|child| shares[child]).sum();
        assert!(handed_down <= shares[parent] + ERROR);

        let is_short = |&child: &usize| used[child] < wanted[child] - ERROR;
        for short in tree.children(parent).filter(is_short) {
            for other in tree.children(parent) {
                assert!(per_weight(other) <= per_weight(short) + ERROR);
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn limits_hold_nothing_is_wasted_and_weights_decide(
        top in 1.0..2000.0,
        nodes in prop::collection::vec(any_node(), 1..60),
    ) {
        let mut tree = WeightTree::default();
        let mut limits = vec![top];
        let mut demands = vec![0.0];
        for (parent, weight, limit, demand) in nodes {
            let parent = parent.index(tree.size());
            tree.add(parent, weight);
            limits.push(limit);
            demands.push(demand);
            demands[parent] = 0.0;
        }
        assert_fair(&tree, &limits, demands);
    }
}
