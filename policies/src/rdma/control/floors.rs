//! Turns guarantees into floors in the trees of limits.
//!
//! In the tree of its own scope, a guarantee is a floor at its cgroup's node. It must also hold
//! under the limits of the other scope:
//!
//! - One for a single device is divided among the flows on that device, and their parts become
//!   floors at their leaves in the tree of all devices.
//! - One for all devices is divided equally among the devices on which a limit is above it, as far
//!   as it is wanted on each, and those parts become floors in the devices' trees.

use cordon_model::rdma::limit::BYTES;

use super::limit_tree::LimitTree;
use crate::rdma::{NodeGuarantees, WeightTree, allocate, allocate_with_guarantees};

/// What each flow wants.
type FlowDemand<'a> = &'a dyn Fn(usize) -> f64;

#[derive(Clone, Copy)]
pub struct TreeNodeIndex {
    pub tree: usize,
    pub node: usize,
}

/// Where a guarantee's cgroup is in the trees.
#[derive(Default)]
pub struct GuaranteeNodes {
    pub in_own_scope: Option<TreeNodeIndex>,
    /// If it is for all devices: on each that has a limit above it, with that limit's rate.
    pub on_devices: Vec<(TreeNodeIndex, f64)>,
}

pub struct PlacedGuarantee<'a> {
    pub per_second: f64,
    pub nodes: &'a GuaranteeNodes,
}

/// The floors of each tree that has a guarantee.
pub struct Floors(Vec<Option<TreeFloors>>);

/// Each list has an entry for each node.
pub struct TreeFloors {
    steady: Vec<f64>,
    promised: Vec<f64>,
    /// The same two, raised by what each guarantee has missed.
    corrected: Vec<f64>,
    corrected_promised: Vec<f64>,
}

/// For each tree, a floor at each node, or none at all.
struct FloorLists<'a> {
    trees: &'a [LimitTree],
    lists: Vec<Option<Vec<f64>>>,
}

impl Floors {
    pub fn new(
        trees: &[LimitTree],
        steady: &[PlacedGuarantee],
        corrected: &[PlacedGuarantee],
        demand: FlowDemand,
    ) -> Self {
        if steady.is_empty() {
            return Self(Vec::new());
        }
        let steady = FloorLists::of(trees, steady, demand).lists;
        let corrected = FloorLists::of(trees, corrected, demand).lists;
        let mut floors = Vec::new();
        for ((tree, steady), corrected) in trees.iter().zip(steady).zip(corrected) {
            let both = steady.zip(corrected);
            floors.push(both.map(|(steady, corrected)| TreeFloors::new(tree, steady, corrected)));
        }
        Self(floors)
    }

    pub fn of(&self, tree: usize) -> Option<&TreeFloors> {
        self.0.get(tree)?.as_ref()
    }
}

impl TreeFloors {
    fn new(tree: &LimitTree, steady: Vec<f64>, corrected: Vec<f64>) -> Self {
        let promised = tree.weights.claims(&steady, &tree.rates());

        // One that has missed more must shrink less. So its promise is raised as its floor is,
        // even beyond a limit that caps it.
        let no_limits = vec![f64::INFINITY; promised.len()];
        let before = tree.weights.claims(&steady, &no_limits);
        let mut corrected_promised = tree.weights.claims(&corrected, &no_limits);
        for (node, claim) in corrected_promised.iter_mut().enumerate() {
            if promised[node] < before[node] {
                *claim *= promised[node] / before[node];
            }
        }
        Self {
            steady,
            promised,
            corrected,
            corrected_promised,
        }
    }

    pub fn steady(&self) -> NodeGuarantees<'_> {
        NodeGuarantees {
            floors: &self.steady,
            promised: &self.promised,
        }
    }

    pub fn corrected(&self) -> NodeGuarantees<'_> {
        NodeGuarantees {
            floors: &self.corrected,
            promised: &self.corrected_promised,
        }
    }
}

impl<'a> FloorLists<'a> {
    fn of(trees: &'a [LimitTree], guarantees: &[PlacedGuarantee], demand: FlowDemand) -> Self {
        let mut floors = Self {
            trees,
            lists: vec![None; trees.len()],
        };
        for guarantee in guarantees {
            if let Some(at) = guarantee.nodes.in_own_scope {
                floors.raise(at, guarantee.per_second);
            }
        }
        floors.carry_to_all_devices(demand);

        let mut wanted = vec![None; trees.len()];
        for guarantee in guarantees {
            let wanted_at = |at: TreeNodeIndex| {
                let of_tree = || wanted_at_nodes(&trees[at.tree], demand);
                wanted[at.tree].get_or_insert_with(of_tree)[at.node]
            };
            let parts = guarantee.parts_on_devices(wanted_at);
            for (&(at, _), part) in guarantee.nodes.on_devices.iter().zip(parts) {
                floors.raise(at, part);
            }
        }
        floors
    }

    fn raise(&mut self, at: TreeNodeIndex, floor: f64) {
        let none = || vec![0.0; self.trees[at.tree].weights.size()];
        let floors = self.lists[at.tree].get_or_insert_with(none);
        floors[at.node] = floors[at.node].max(floor);
    }

    /// Gives each flow its part of the guarantees on its device, in the tree of all devices.
    fn carry_to_all_devices(&mut self, demand: FlowDemand) {
        let spans_devices = |tree: &LimitTree| tree.unit == BYTES && tree.device.is_none();
        let Some(spanning) = self.trees.iter().position(spans_devices) else {
            return;
        };
        let mut parts = Vec::new();
        for (tree, floors) in self.trees[..spanning].iter().zip(&self.lists) {
            if let Some(floors) = floors {
                set_parts_of_flows(tree, floors, demand, &mut parts);
            }
        }
        for (flow, node) in self.trees[spanning].member_nodes() {
            if let Some(&part) = parts.get(flow) {
                self.raise(
                    TreeNodeIndex {
                        tree: spanning,
                        node,
                    },
                    part,
                );
            }
        }
    }
}

impl PlacedGuarantee<'_> {
    /// One for each of its nodes in the devices' trees.
    fn parts_on_devices(&self, mut wanted_at: impl FnMut(TreeNodeIndex) -> f64) -> Vec<f64> {
        let nodes = &self.nodes.on_devices;
        if nodes.len() <= 1 {
            return vec![self.per_second; nodes.len()];
        }
        let mut devices = WeightTree::default();
        let mut limits = vec![self.per_second];
        let mut demands = vec![0.0];
        for &(at, limit_above) in nodes {
            devices.add(WeightTree::ROOT, 1.0);
            limits.push(limit_above);
            demands.push(wanted_at(at));
        }
        allocate(&devices, &limits, demands).split_off(1)
    }
}

fn wanted_at_nodes(tree: &LimitTree, demand: FlowDemand) -> Vec<f64> {
    let limits = tree.rates();
    tree.weights
        .sum_up(tree.at_members(demand), |node| limits[node])
}

/// What each guaranteed flow would get if no guarantee got more than was promised.
fn set_parts_of_flows(tree: &LimitTree, floors: &[f64], demand: FlowDemand, parts: &mut Vec<f64>) {
    let mut limits = tree.rates();
    let promised = &tree.weights.claims(floors, &limits);
    let largest_above = tree.weights.fold_above(floors, 0.0, f64::max);
    for (node, limit) in limits.iter_mut().enumerate() {
        let is_outermost = floors[node] > 0.0 && largest_above[node] == 0.0;
        if is_outermost {
            *limit = promised[node];
        }
    }

    let guarantees = Some(NodeGuarantees { floors, promised });
    let shares =
        allocate_with_guarantees(&tree.weights, &limits, guarantees, tree.at_members(demand));
    for (flow, node) in tree.member_nodes() {
        if largest_above[node] > 0.0 {
            parts.resize(parts.len().max(flow + 1), 0.0);
            parts[flow] = shares[node];
        }
    }
}
