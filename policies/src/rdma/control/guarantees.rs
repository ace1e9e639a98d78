//! Keeps an account for each `min_rate`, to see that it is really delivered.
//!
//! A guarantee becomes [floors](super::floors) in the trees of limits, but those alone are not
//! enough. When others have spent their savings, a limit may be so deep in debt that it cannot give
//! the floor, and its later surplus goes by weight. So each guarantee counts what it has missed
//! while backlogged, and its floor is raised until that is made up. The limits above it keep that
//! much surplus meanwhile, or one that is as tight as the guarantee would never let it catch up.

use std::collections::BTreeMap;

use cordon_model::cgroup_path::lineage;
use cordon_model::rdma::limit::{BYTES, Reading};

use super::budget::FEEDBACK_GAIN;
use super::demand::Interval;
use super::floors::{Floors, GuaranteeNodes, PlacedGuarantee, TreeNodeIndex};
use super::limit_tree::LimitTree;
use super::{Flow, FlowState, LimitsAt, NextTick};

/// What a guarantee has missed is forgotten beyond this much time's worth.
const MOST_OWED_SECONDS: f64 = 0.05;
/// It is held to have had this much in advance at most. That evens out the ticks, and more would
/// make it pay back what it had borrowed.
const MOST_AHEAD_SECONDS: f64 = 0.005;

/// The guarantees that have a flow under them.
#[derive(Default)]
pub struct Guarantees {
    accounts: BTreeMap<GuaranteeKey, GuaranteeAccount>,
}

/// Names a guarantee across arrangements.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GuaranteeKey {
    cgroup: String,
    device: Option<String>,
}

#[derive(Default)]
struct GuaranteeAccount {
    per_second: f64,
    /// The same, or what it has shrunk to in this tick.
    due_per_second: f64,
    flows: Vec<usize>,
    nodes: GuaranteeNodes,
    /// What it has missed, or below 0 what it has had beyond its guarantee.
    owed: f64,
    /// What its flows held in their buckets at the last charge.
    saved: f64,
    was_backlogged: bool,
}

impl Guarantees {
    /// A guarantee that had an account before keeps its balance.
    pub fn arrange(&mut self, flows: &[Flow], limits_at: &LimitsAt, trees: &[LimitTree]) {
        let earlier = std::mem::take(&mut self.accounts);
        if trees.iter().all(|tree| tree.guaranteed.is_empty()) {
            return;
        }
        for (index, flow) in flows.iter().enumerate() {
            self.enrol(index, flow, limits_at);
        }
        for (key, account) in &mut self.accounts {
            if let Some(earlier) = earlier.get(key) {
                account.owed = earlier.owed * account.per_second / earlier.per_second;
                account.saved = earlier.saved;
                account.was_backlogged = earlier.was_backlogged;
            }
        }
        for (index, tree) in trees.iter().enumerate() {
            self.find_nodes(index, tree);
        }
    }

    /// Of a cgroup's guarantees of one scope, the largest counts.
    fn enrol(&mut self, index: usize, flow: &Flow, limits_at: &LimitsAt) {
        for cgroup in lineage(flow.cgroup) {
            for limit in &limits_at[cgroup] {
                if let Some(per_second) = limit.min_bytes_per_second
                    && limit.covers(flow.device)
                {
                    let key = GuaranteeKey {
                        cgroup: cgroup.to_owned(),
                        device: limit.device.is_some().then(|| flow.device.to_owned()),
                    };
                    let account = self.accounts.entry(key).or_default();
                    account.per_second = account.per_second.max(per_second);
                    if account.flows.last() != Some(&index) {
                        account.flows.push(index);
                    }
                }
            }
        }
    }

    fn find_nodes(&mut self, index: usize, tree: &LimitTree) {
        let limits_above = tree
            .weights
            .fold_above(&tree.rates(), f64::INFINITY, f64::min);
        for (cgroup, node) in &tree.guaranteed {
            let node = *node;
            let at = TreeNodeIndex { tree: index, node };
            let mut key = GuaranteeKey {
                cgroup: cgroup.clone(),
                device: tree.device.clone(),
            };
            if let Some(account) = self.accounts.get_mut(&key) {
                account.nodes.in_own_scope = Some(at);
            }
            if key.device.take().is_some()
                && limits_above[node].is_finite()
                && let Some(account) = self.accounts.get_mut(&key)
            {
                account.nodes.on_devices.push((at, limits_above[node]));
            }
        }
    }

    /// The flows that are under any guarantee.
    pub fn flows(&self) -> Vec<usize> {
        let accounts = self.accounts.values();
        let mut flows: Vec<usize> = accounts
            .flat_map(|account| &account.flows)
            .copied()
            .collect();
        flows.sort_unstable();
        flows.dedup();
        flows
    }

    /// Sets what each guarantee's flows got in the last tick against what was due.
    pub fn charge(&mut self, readings: &[Reading], flows: &mut [FlowState], interval: Interval) {
        for flow in flows.iter_mut() {
            flow.owed_bytes = 0.0;
        }
        for account in self.accounts.values_mut() {
            let mut used = 0.0;
            let mut saved = 0.0;
            let mut is_backlogged = false;
            for &flow in &account.flows {
                used += readings[flow].used[BYTES];
                saved += readings[flow].spare[BYTES].max(0.0);
                is_backlogged |= flows[flow].demands[BYTES].is_backlogged;
            }
            // Tokens count when they are earned, since a sleeper may wake only in the next tick.
            let earned = used + saved - std::mem::replace(&mut account.saved, saved);
            let mut missed = account.due_per_second * interval.seconds - earned;
            if !(is_backlogged && account.was_backlogged) {
                // It did not want all of this tick's worth.
                missed = missed.min(0.0);
            }
            let least = -MOST_AHEAD_SECONDS * account.per_second;
            let most = MOST_OWED_SECONDS * account.per_second;
            account.owed = (account.owed + missed).clamp(least, most);
            account.was_backlogged = is_backlogged;

            let part = account.owed / account.flows.len() as f64;
            for &flow in &account.flows {
                flows[flow].owed_bytes = flows[flow].owed_bytes.max(part);
            }
        }
    }

    /// No more is due to a guarantee than its flows have been `allotted`. Otherwise those that do
    /// not fit would all be owed the most, and none could catch up on another.
    pub fn set_dues(&mut self, allotted: impl Fn(usize) -> f64) {
        for account in self.accounts.values_mut() {
            let in_all: f64 = account.flows.iter().map(|&flow| allotted(flow)).sum();
            account.due_per_second = account.per_second.min(in_all);
        }
    }

    pub fn floors_if_all_are_backlogged(&self, trees: &[LimitTree]) -> Floors {
        let accounts = self.accounts.values();
        let rates: Vec<_> = accounts.map(GuaranteeAccount::steady).collect();
        Floors::new(trees, &rates, &rates, &|_| f64::INFINITY)
    }

    pub fn floors(&self, trees: &[LimitTree], flows: &[FlowState], tick: NextTick) -> Floors {
        let accounts = || self.accounts.values();
        let steady: Vec<_> = accounts().map(GuaranteeAccount::steady).collect();
        let corrected: Vec<_> = accounts().map(|account| account.corrected(tick)).collect();
        let demand = |flow: usize| flows[flow].demands[BYTES].lasting();
        Floors::new(trees, &steady, &corrected, &demand)
    }
}

impl GuaranteeAccount {
    fn steady(&self) -> PlacedGuarantee<'_> {
        PlacedGuarantee {
            per_second: self.per_second,
            nodes: &self.nodes,
        }
    }

    /// Raised by what it has missed, to at most twice the guarantee.
    fn corrected(&self, tick: NextTick) -> PlacedGuarantee<'_> {
        let catching_up = self.owed * FEEDBACK_GAIN / tick.seconds;
        PlacedGuarantee {
            per_second: self.per_second + catching_up.clamp(0.0, self.per_second),
            nodes: &self.nodes,
        }
    }
}
