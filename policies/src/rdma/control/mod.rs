//! Turns limits, and what senders did, into the terms of each sender's pacer.
//!
//! A limit is shared by many processes, but each has a token bucket of its own, so that no tenant
//! can touch another's. The controller divides each limit among those buckets anew in every tick:
//!
//! 1. [`Controller::observe`] takes a reading of each pacer. From it, [`demand`] estimates what the
//!    sender wants, and each limit's [`budget`] is charged with what was really used.
//! 2. [`Controller::decide`] has each [`limit_tree`] share out its limits by weighted max-min
//!    fairness, above the [`floors`] that [`guarantees`] set, and gives every sender the least that
//!    any tree offers it.
//!
//! Rates that only followed past demand would waste a limit on bursty senders. So the controller
//! overcommits: an idle sender keeps its fair rate, and may save up for its next burst. The budgets
//! correct for that, since backlogged senders receive a budget's surplus or repay its debt.
//!
//! All this is needed only under contention, while some sender comes up against its allowance.
//! After a second with none, the controller stops overcommitting and asks for slow ticks. The first
//! sender that then has to wait wakes the daemon.

mod budget;
mod demand;
mod floors;
mod guarantees;
mod limit_tree;
mod tree_scope;
mod usable_rates;

use std::collections::BTreeMap;
use std::time::Duration;

use cordon_model::cgroup_path::lineage;
use cordon_model::rdma::limit::{
    Allowance, BYTES, Enforce, Limit, MESSAGES, PerUnit, Reading, Terms,
};
use rustc_hash::FxHashMap;

use self::demand::{DemandEstimate, Interval};
use self::guarantees::Guarantees;
use self::limit_tree::{IdleBudgets, LimitTree, Offer};
use self::tree_scope::TreeScope;
use self::usable_rates::UsableRates;
use super::quota::Quota;
use super::{Hierarchy, Policy};

/// The time between ticks under contention, and without it.
const CONTENDED_TICK: Duration = Duration::from_millis(2);
const UNCONTENDED_TICK: Duration = Duration::from_millis(100);
/// Contention is over once no sender has come up against its allowance for this long.
const CONTENTION_ENDS_NS: u64 = 1_000_000_000;

/// One pacer: a process on a device.
#[derive(Clone, Copy, Debug)]
pub struct Flow<'a> {
    /// The same for as long as the pacer exists.
    pub id: u64,
    pub pid: u32,
    pub cgroup: &'a str,
    pub device: &'a str,
}

#[derive(Clone, Copy, Default)]
struct FlowState {
    id: u64,
    demands: PerUnit<DemandEstimate>,
    /// Its part of what its guarantees have missed.
    owed_bytes: f64,
    /// What it was last given.
    terms: Terms,
}

/// The time that the terms being decided are for.
#[derive(Clone, Copy)]
struct NextTick {
    seconds: f64,
    is_contended: bool,
}

/// Divides limits among flows. It has no clock and touches no pacer, so it can be simulated.
#[derive(Default)]
pub struct Controller {
    flows: Vec<FlowState>,
    /// Those of single devices come first.
    trees: Vec<LimitTree>,
    guarantees: Guarantees,
    usable_rates: UsableRates,
    idle_budgets: IdleBudgets,
    observed_ns: u64,
    contended_ns: u64,
}

/// The enforced limits that match each cgroup at or above a flow.
type LimitsAt<'a> = FxHashMap<&'a str, Vec<&'a Limit>>;

impl Controller {
    /// Sets the flows that the other methods' lists are about. Those that were here before keep
    /// their history.
    pub fn arrange(&mut self, flows: &[Flow], policy: &Policy, hierarchy: &dyn Hierarchy) {
        let limits_at = enforced_limits(flows, policy, hierarchy);

        let earlier = self.flows.drain(..).map(|state| (state.id, state));
        let earlier: FxHashMap<u64, FlowState> = earlier.collect();
        for flow in flows {
            let mut state = earlier.get(&flow.id).copied().unwrap_or_default();
            let delays = limits_on(flow, &limits_at).filter_map(|limit| limit.send_delay_ns);
            state.id = flow.id;
            state.terms.send_delay_ns = delays.max().unwrap_or(0);
            self.flows.push(state);
        }

        for tree in self.trees.drain(..) {
            tree.give_up_budgets(&mut self.idle_budgets);
        }
        for (scope, members) in members_by_tree(flows, &limits_at) {
            let budgets = &mut self.idle_budgets;
            let tree = LimitTree::new(scope, flows, &members, &limits_at, budgets);
            self.trees.push(tree);
        }
        self.idle_budgets
            .retain(|_, budget| !budget.is_full_by(self.observed_ns));

        self.guarantees.arrange(flows, &limits_at, &self.trees);
        self.usable_rates = UsableRates::of(self.guarantees.flows());
        let floors = self.guarantees.floors_if_all_are_backlogged(&self.trees);
        let mut fair_rates = vec![[f64::INFINITY; 2]; flows.len()];
        for (index, tree) in self.trees.iter_mut().enumerate() {
            tree.settle(floors.of(index), &mut fair_rates);
        }
    }

    /// Takes a reading of each flow.
    pub fn observe(&mut self, readings: &[Reading], now_ns: u64) {
        let interval = Interval::between(self.observed_ns, now_ns);
        for (state, reading) in self.flows.iter_mut().zip(readings) {
            for (unit, demand) in state.demands.iter_mut().enumerate() {
                let allowance = state.terms.allowances[unit];
                let is_at_limit = demand.update(reading, unit, allowance, interval);
                if is_at_limit {
                    self.contended_ns = now_ns;
                }
            }
        }
        self.guarantees.charge(readings, &mut self.flows, interval);
        for tree in &mut self.trees {
            tree.charge(readings, &self.flows, now_ns);
        }
        self.observed_ns = now_ns;
    }

    /// How long the next tick may wait, unless a sender wakes the daemon.
    pub fn interval(&self) -> Duration {
        if self.is_contended() {
            CONTENDED_TICK
        } else {
            UNCONTENDED_TICK
        }
    }

    /// Each flow's terms. `soonest` is the least time that will pass before the next tick.
    pub fn decide(&mut self, soonest: Duration) -> impl Iterator<Item = Terms> {
        self.take_newcomers_for_backlogged();
        let tick = NextTick {
            seconds: soonest.max(CONTENDED_TICK).as_secs_f64(),
            is_contended: self.is_contended(),
        };

        let mut offers = vec![[Offer::UNLIMITED; 2]; self.flows.len()];
        self.narrow(&mut offers, tick);
        for (state, offers) in self.flows.iter_mut().zip(offers) {
            for unit in [BYTES, MESSAGES] {
                state.terms.allowances[unit] = state.allowance(unit, offers[unit], tick);
            }
            let is_limited = state.terms.allowances.iter().any(Option::is_some);
            state.terms.wake_daemon = is_limited && !tick.is_contended;
        }
        self.flows.iter().map(|state| state.terms)
    }

    /// Has each tree lower the offers in its turn.
    fn narrow(&mut self, offers: &mut [PerUnit<Offer>], tick: NextTick) {
        let floors = self.guarantees.floors(&self.trees, &self.flows, tick);
        self.usable_rates.bound(offers);
        for (index, tree) in self.trees.iter().enumerate() {
            if tree.device.is_none() && tree.unit == BYTES {
                self.usable_rates.note_offers_of_devices(offers);
            }
            tree.narrow(offers, &self.flows, floors.of(index), tick);
        }
        self.usable_rates.note_final_offers(offers, &self.flows);
        self.guarantees
            .set_dues(|flow| self.usable_rates.allotted(flow, offers));
    }

    fn is_contended(&self) -> bool {
        !self.trees.is_empty() && self.observed_ns < self.contended_ns + CONTENTION_ENDS_NS
    }

    /// A newcomer's demand is unknown, and must not be taken for none.
    fn take_newcomers_for_backlogged(&mut self) {
        for tree in &self.trees {
            for flow in tree.members() {
                let state = &mut self.flows[flow];
                if state.is_new(tree.unit) {
                    state.demands[tree.unit].is_backlogged = true;
                    self.contended_ns = self.observed_ns;
                }
            }
        }
    }
}

impl FlowState {
    fn is_new(&self, unit: usize) -> bool {
        self.terms.allowances[unit].is_none()
    }

    /// `None` if no limit holds the flow in this unit.
    fn allowance(&self, unit: usize, offer: Offer, tick: NextTick) -> Option<Allowance> {
        let is_backlogged = self.demands[unit].is_backlogged;
        let per_second = if tick.is_contended && !is_backlogged {
            // This is the overcommitment: others have been given what it does not use.
            offer.steady.max(offer.fair)
        } else {
            offer.steady
        };
        if !per_second.is_finite() {
            return None;
        }

        let correction = if self.is_new(unit) {
            // Only a tick's worth, since more would let a tenant mint tokens by forking.
            offer.corrected * tick.seconds
        } else if is_backlogged {
            (offer.corrected - offer.steady) * tick.seconds
        } else {
            0.0
        };
        Some(Allowance {
            per_second,
            fallback_per_second: offer.fair,
            // With a tick's worth more, so that a sleeper that wakes late can catch up.
            burst: offer.savings + correction.max(0.0) + per_second * tick.seconds,
            correction,
        })
    }
}

fn enforced_limits<'a>(
    flows: &[Flow<'a>],
    policy: &'a Policy,
    hierarchy: &dyn Hierarchy,
) -> LimitsAt<'a> {
    let mut limits_at = LimitsAt::default();
    for cgroup in flows.iter().flat_map(|flow| lineage(flow.cgroup)) {
        limits_at.entry(cgroup).or_insert_with(|| {
            let matching = policy.at(cgroup, hierarchy).into_iter();
            let limits = matching.map(|(_, limit)| limit);
            limits
                .filter(|limit| limit.enforce != Enforce::Observe)
                .collect()
        });
    }
    limits_at
}

fn limits_on<'a>(flow: &Flow<'a>, limits_at: &'a LimitsAt) -> impl Iterator<Item = &'a Limit> {
    lineage(flow.cgroup)
        .flat_map(|cgroup| limits_at[cgroup].iter().copied())
        .filter(|limit| limit.covers(flow.device))
}

/// The trees that are needed, each with the indexes of the flows that it has a limit on.
fn members_by_tree<'a>(
    flows: &[Flow<'a>],
    limits_at: &LimitsAt,
) -> BTreeMap<TreeScope<'a>, Vec<usize>> {
    let mut trees: BTreeMap<TreeScope, Vec<usize>> = BTreeMap::new();
    for (index, flow) in flows.iter().enumerate() {
        let mut join = |limit, unit| {
            let scope = TreeScope::of(limit, unit, flow.device);
            let members = trees.entry(scope).or_default();
            if members.last() != Some(&index) {
                members.push(index);
            }
        };
        let mut has_byte_limit = false;
        for limit in limits_on(flow, limits_at) {
            for unit in [BYTES, MESSAGES] {
                if Quota::of_either(limit, unit).is_some() {
                    join(limit, unit);
                    has_byte_limit |= unit == BYTES;
                }
            }
        }
        // A guarantee is divided in the tree of its own scope, whichever tree the limit is in.
        for limit in limits_on(flow, limits_at) {
            if has_byte_limit && limit.min_bytes_per_second.is_some() && limit.device.is_some() {
                join(limit, BYTES);
            }
        }
    }
    trees
}
