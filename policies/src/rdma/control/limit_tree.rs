//! One tree of limits: those in one unit, either on one device or on all devices together.
//!
//! Limits of different scopes cut across each other, so they cannot nest in a single tree. Each
//! tree has the cgroups as its upper nodes, then processes, then flows, so that a process gains
//! nothing by having more flows. A node that a limit matches has a [`Budget`].

use cordon_model::rdma::limit::{BYTES, Limit, PerUnit, Reading};
use rustc_hash::FxHashMap;

use super::budget::{Budget, Charge};
use super::floors::TreeFloors;
use super::tree_scope::{NodeName, TreeScope, path_to};
use super::{Flow, FlowState, LimitsAt, NextTick};
use crate::rdma::{NodeGuarantees, WeightTree, allocate_with_guarantees};

/// A process's flows are equals.
const FLOW_WEIGHT: f64 = 1.0;
/// However much is guaranteed to others, a sender's fair rate keeps this part of what weights alone
/// would give it. Otherwise the daemon's death could stop it for good.
const LEAST_FAIR_PART: f64 = 0.01;

/// The budgets that are in no tree just now. They are kept until they are full, since a job of
/// short processes must not get a fresh burst for each.
pub type IdleBudgets = FxHashMap<BudgetKey, Budget>;

/// Names a budget across arrangements.
#[derive(PartialEq, Eq, Hash)]
pub struct BudgetKey {
    unit: usize,
    device: Option<String>,
    cgroup: String,
    pid: Option<u32>,
}

/// What the trees so far can give a flow.
#[derive(Clone, Copy)]
pub struct Offer {
    /// Its rate if every sender wanted all that it could get.
    pub fair: f64,
    /// Its rate at the senders' present demands.
    pub steady: f64,
    /// The same, with the budgets' surplus or debt.
    pub corrected: f64,
    /// What it may save up.
    pub savings: f64,
}

/// The limits of one scope, with the flows that are under them.
pub struct LimitTree {
    pub unit: usize,
    /// `None` is all devices together.
    pub device: Option<String>,
    /// The cgroups that have a guarantee of any scope, each with its node.
    pub guaranteed: Vec<(String, usize)>,
    pub weights: WeightTree,
    leaves: Vec<Leaf>,
    limited: Vec<LimitedNode>,
}

struct Leaf {
    flow: usize,
    node: usize,
    fair: f64,
    share_of_burst: f64,
}

struct LimitedNode {
    node: usize,
    key: BudgetKey,
    budget: Budget,
}

impl Offer {
    pub const UNLIMITED: Self = Self {
        fair: f64::INFINITY,
        steady: f64::INFINITY,
        corrected: f64::INFINITY,
        savings: f64::INFINITY,
    };
}

impl LimitTree {
    /// `members` are indexes into `flows`. A limit that had a budget before takes it up again.
    pub fn new(
        scope: TreeScope,
        flows: &[Flow],
        members: &[usize],
        limits_at: &LimitsAt,
        idle_budgets: &mut IdleBudgets,
    ) -> Self {
        let mut tree = Self {
            unit: scope.unit,
            device: scope.device.map(String::from),
            guaranteed: Vec::new(),
            weights: WeightTree::default(),
            leaves: Vec::new(),
            limited: Vec::new(),
        };
        let mut nodes: FxHashMap<NodeName, usize> = FxHashMap::default();
        for &flow in members {
            let mut parent = WeightTree::ROOT;
            for name in path_to(&flows[flow]) {
                let add = || tree.add_node(parent, name, scope, limits_at, idle_budgets);
                parent = *nodes.entry(name).or_insert_with(add);
            }
            tree.leaves.push(Leaf {
                flow,
                node: tree.weights.add(parent, FLOW_WEIGHT),
                fair: 0.0,
                share_of_burst: 0.0,
            });
        }
        tree
    }

    /// Works out each member's fair rate and its share of the bursts, and lowers its entry in
    /// `fair_rates` to that rate. A tree needs this once, before it makes any offer.
    pub fn settle(&mut self, floors: Option<&TreeFloors>, fair_rates: &mut [PerUnit<f64>]) {
        let floors = floors.map(TreeFloors::steady);
        let limits = self.rates();
        let mut rates = self.divide(&limits, None, |_| f64::INFINITY);
        if floors.is_some() {
            let by_weight = rates;
            rates = self.divide(&limits, floors, |leaf| fair_rates[leaf.flow][self.unit]);
            let is_starved =
                |leaf: &Leaf| rates[leaf.node] < LEAST_FAIR_PART * by_weight[leaf.node];
            if self.leaves.iter().any(is_starved) {
                for (rate, by_weight) in rates.iter_mut().zip(by_weight) {
                    *rate = (1.0 - LEAST_FAIR_PART) * *rate + LEAST_FAIR_PART * by_weight;
                }
            }
        }
        let bursts = self.limits(|at| at.budget.quota.burst);
        let bursts = self.divide_tokens(&bursts, floors, |_| f64::INFINITY);

        for leaf in &mut self.leaves {
            leaf.fair = rates[leaf.node];
            leaf.share_of_burst = bursts[leaf.node];
            let so_far = &mut fair_rates[leaf.flow][self.unit];
            *so_far = so_far.min(leaf.fair);
        }
    }

    fn add_node(
        &mut self,
        parent: usize,
        name: NodeName,
        scope: TreeScope,
        limits_at: &LimitsAt,
        idle_budgets: &mut IdleBudgets,
    ) -> usize {
        let weight = scope.weight_of(name, limits_at);
        let node = self.weights.add(parent, weight.into());
        let is_guarantee = |limit: &&Limit| limit.min_bytes_per_second.is_some();
        if scope.unit == BYTES
            && name.pid.is_none()
            && limits_at[name.cgroup].iter().any(is_guarantee)
        {
            self.guaranteed.push((name.cgroup.to_owned(), node));
        }
        let Some(quota) = scope.quota_of(name, limits_at) else {
            return node;
        };

        let key = BudgetKey {
            unit: scope.unit,
            device: scope.device.map(String::from),
            cgroup: name.cgroup.to_owned(),
            pid: name.pid,
        };
        let budget = match idle_budgets.remove(&key) {
            Some(mut earlier) => {
                earlier.set_quota(quota);
                earlier
            }
            None => Budget::new(quota),
        };
        self.limited.push(LimitedNode { node, key, budget });
        node
    }

    pub fn give_up_budgets(self, idle_budgets: &mut IdleBudgets) {
        for LimitedNode { key, budget, .. } in self.limited {
            idle_budgets.insert(key, budget);
        }
    }

    pub fn members(&self) -> impl Iterator<Item = usize> {
        self.leaves.iter().map(|leaf| leaf.flow)
    }

    /// Each member, with its node.
    pub fn member_nodes(&self) -> impl Iterator<Item = (usize, usize)> {
        self.leaves.iter().map(|leaf| (leaf.flow, leaf.node))
    }

    /// Charges each budget with what the flows below it did in the last tick.
    pub fn charge(&mut self, readings: &[Reading], flows: &[FlowState], now_ns: u64) {
        let used = self.sums(|flow| readings[flow].used[self.unit]);
        let saved = self.sums(|flow| readings[flow].spare[self.unit].max(0.0));
        let set_aside = self.sums(|flow| {
            let demand = &flows[flow].demands[self.unit];
            let is_idle = demand.recent == 0.0;
            let savings = if is_idle { demand.savings } else { 0.0 };
            match self.unit {
                BYTES => savings + flows[flow].owed_bytes,
                _ => savings,
            }
        });
        for LimitedNode { node, budget, .. } in &mut self.limited {
            let charge = Charge {
                used: used[*node],
                saved: saved[*node],
                set_aside: set_aside[*node],
            };
            budget.charge(charge, now_ns);
        }
    }

    /// Lowers each member's offer to what this tree can give. A member asks for no more than the
    /// trees before this one gave it, so what it could not use goes to the others.
    pub fn narrow(
        &self,
        offers: &mut [PerUnit<Offer>],
        flows: &[FlowState],
        floors: Option<&TreeFloors>,
        tick: NextTick,
    ) {
        let demand = |flow: usize| &flows[flow].demands[self.unit];
        let so_far = |leaf: &Leaf| &offers[leaf.flow][self.unit];
        let wanted_savings = |leaf: &Leaf| demand(leaf.flow).savings.max(leaf.share_of_burst);

        let steady = self.divide(&self.rates(), floors.map(TreeFloors::steady), |leaf| {
            demand(leaf.flow).lasting().min(so_far(leaf).steady)
        });
        let corrected_rates = self.limits(|at| at.budget.corrected_rate(tick));
        let corrected = self.divide(
            &corrected_rates,
            floors.map(TreeFloors::corrected),
            |leaf| demand(leaf.flow).present().min(so_far(leaf).corrected),
        );
        let backlogged = self.sums(|flow| if demand(flow).is_backlogged { 1.0 } else { 0.0 });
        let room = self.limits(|at| at.budget.room_for_savings(tick, backlogged[at.node] > 0.0));
        let savings = self.divide_tokens(&room, floors.map(TreeFloors::steady), |leaf| {
            wanted_savings(leaf).min(so_far(leaf).savings)
        });

        for leaf in &self.leaves {
            let offer = &mut offers[leaf.flow][self.unit];
            let may_save = savings[leaf.node].min(wanted_savings(leaf));
            offer.fair = offer.fair.min(leaf.fair);
            offer.steady = offer.steady.min(steady[leaf.node]);
            offer.corrected = offer.corrected.min(corrected[leaf.node]);
            offer.savings = offer.savings.min(may_save);
        }
    }

    /// The rate of each node's limit.
    pub fn rates(&self) -> Vec<f64> {
        self.limits(|at| at.budget.quota.per_second)
    }

    /// What each node's budget can give, which is infinite for a node with none.
    fn limits(&self, limit: impl Fn(&LimitedNode) -> f64) -> Vec<f64> {
        let mut limits = vec![f64::INFINITY; self.weights.size()];
        for limited in &self.limited {
            limits[limited.node] = limit(limited);
        }
        limits
    }

    /// Each node's fair share of a rate.
    fn divide(
        &self,
        limits: &[f64],
        floors: Option<NodeGuarantees>,
        demand: impl Fn(&Leaf) -> f64,
    ) -> Vec<f64> {
        allocate_with_guarantees(&self.weights, limits, floors, self.at_leaves(demand))
    }

    /// The same of tokens. A guarantee has the same part of a limit's tokens as of its rate.
    fn divide_tokens(
        &self,
        tokens: &[f64],
        floors: Option<NodeGuarantees>,
        demand: impl Fn(&Leaf) -> f64,
    ) -> Vec<f64> {
        let Some(NodeGuarantees { floors, promised }) = floors else {
            return self.divide(tokens, None, demand);
        };
        let seconds = self.limits(|at| tokens[at.node] / at.budget.quota.per_second);
        let mut in_tokens = self.weights.fold_above(&seconds, f64::INFINITY, f64::min);
        for (seconds, floor) in in_tokens.iter_mut().zip(floors) {
            *seconds = if seconds.is_finite() {
                *seconds * floor
            } else {
                0.0
            };
        }
        let floors = &in_tokens;
        self.divide(tokens, Some(NodeGuarantees { floors, promised }), demand)
    }

    /// Each node's sum over the flows below it.
    fn sums(&self, of_flow: impl Fn(usize) -> f64) -> Vec<f64> {
        self.weights
            .sum_up(self.at_members(of_flow), |_| f64::INFINITY)
    }

    /// A value for each node, which is 0 but at the leaves.
    pub fn at_members(&self, of_flow: impl Fn(usize) -> f64) -> Vec<f64> {
        self.at_leaves(|leaf| of_flow(leaf.flow))
    }

    fn at_leaves(&self, value: impl Fn(&Leaf) -> f64) -> Vec<f64> {
        let mut values = vec![0.0; self.weights.size()];
        for leaf in &self.leaves {
            values[leaf.node] = value(leaf);
        }
        values
    }
}
