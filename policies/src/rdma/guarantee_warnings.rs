//! Finds the guarantees that cannot all be met, and those that no limit is above.
//!
//! It adds the guarantees up the tree of cgroups as the allocator does, once for each device and
//! once for all devices together, and sets the sums against each `rate`. A pattern that matches
//! nothing yet is taken to match a cgroup of its own name, so that a policy can be checked on a
//! machine that runs none of its jobs.

use std::collections::{BTreeMap, BTreeSet};

use cordon_model::cgroup_path::lineage;
use cordon_model::rdma::limit::{EACH_DEVICE, Enforce, Limit};
use rustc_hash::FxHashSet;

use super::{LimitMatch, Policy};

/// Sums of rates are rounded, so one must exceed a limit by this part to count.
const ROUNDING: f64 = 1e-9;

/// What guarantees come to, in bytes per second.
struct Promised {
    in_all: f64,
    /// By device: the guarantees that are for it alone, and those that could all fall on it.
    only_on: Vec<f64>,
    at_worst_on: Vec<f64>,
}

/// The indexes of the limits that match each cgroup. A parent sorts before its children.
type MatchesByCgroup = BTreeMap<String, Vec<usize>>;

impl Policy {
    /// `matches` comes from [`expand`](Self::expand), and `devices` are the host's. Each table gets
    /// at most one warning of each kind, however many cgroups it matches.
    pub fn guarantee_warnings(&self, matches: &[LimitMatch], devices: &[String]) -> Vec<String> {
        if !self.has_guarantee() {
            return Vec::new();
        }
        let by_cgroup = self.present_and_expected(matches);
        let mut warnings = self.overcommitted(&by_cgroup, &self.all_devices(devices));
        warnings.extend(self.under_no_limit(&by_cgroup));
        warnings
    }

    /// The matches, with those that each unmatched pattern would bring.
    fn present_and_expected(&self, matches: &[LimitMatch]) -> MatchesByCgroup {
        let mut by_cgroup = MatchesByCgroup::new();
        let mut matched = FxHashSet::default();
        for LimitMatch { cgroup, limit } in matches {
            by_cgroup.entry(cgroup.clone()).or_default().push(*limit);
            matched.insert(*limit);
        }

        // The most specific come first, since a pattern that matches those needs no more.
        let mut tables: Vec<_> = self.limits().iter().enumerate().collect();
        tables.sort_by_key(|(_, limit)| (limit.cgroup.matches('*').count(), limit.user.is_none()));
        for (index, expected) in tables {
            let Some(name) = expected_cgroup(expected).filter(|_| !matched.contains(&index)) else {
                continue;
            };
            for cgroup in lineage(&name) {
                let here = by_cgroup.entry(cgroup.to_owned()).or_default();
                for index in self.matching(cgroup) {
                    let user = &self.limits()[index].user;
                    if (user.is_none() || *user == expected.user) && !here.contains(&index) {
                        here.push(index);
                        matched.insert(index);
                    }
                }
            }
        }
        by_cgroup
    }

    /// The host's and those that the policy names. There is always one.
    fn all_devices<'a>(&'a self, of_host: &'a [String]) -> Vec<&'a str> {
        let named = self
            .limits()
            .iter()
            .filter_map(|limit| limit.device.as_deref());
        let mut devices: BTreeSet<&str> = named.chain(of_host.iter().map(String::as_str)).collect();
        if devices.len() > 1 {
            devices.remove(EACH_DEVICE);
        }
        if devices.is_empty() {
            devices.insert(EACH_DEVICE);
        }
        devices.into_iter().collect()
    }

    fn enforced<'a>(&'a self, indexes: &'a [usize]) -> impl Iterator<Item = (usize, &'a Limit)> {
        let limits = indexes.iter().map(|&index| (index, &self.limits()[index]));
        limits.filter(|(_, limit)| limit.enforce != Enforce::Observe)
    }

    fn overcommitted(&self, by_cgroup: &MatchesByCgroup, devices: &[&str]) -> Vec<String> {
        let mut pending: BTreeMap<&str, Promised> = BTreeMap::new();
        for (cgroup, indexes) in by_cgroup {
            if self
                .enforced(indexes)
                .any(|(_, limit)| limit.min_bytes_per_second.is_some())
            {
                pending.insert(cgroup, Promised::nothing(devices));
            }
        }

        let mut warnings = BTreeMap::new();
        while let Some((cgroup, mut promised)) = pending.pop_last() {
            let here = by_cgroup.get(cgroup).map_or(&[][..], Vec::as_slice);
            for (_, limit) in self.enforced(here) {
                promised.include(limit, devices);
            }
            for (index, limit) in self.enforced(here) {
                if let Some(times) = promised.times_rate_of(limit, devices) {
                    warnings.insert(index, overcommitment(limit, cgroup, times));
                }
            }
            for (_, limit) in self.enforced(here) {
                promised.shrink_to(limit, devices);
            }
            if let Some(parent) = lineage(cgroup).filter(|above| *above != cgroup).last() {
                let of_parent = pending
                    .entry(parent)
                    .or_insert_with(|| Promised::nothing(devices));
                of_parent.add(&promised);
            }
        }
        warnings.into_values().collect()
    }

    fn under_no_limit(&self, by_cgroup: &MatchesByCgroup) -> Vec<String> {
        let mut warnings = BTreeMap::new();
        for (cgroup, indexes) in by_cgroup {
            for (index, guarantee) in self.enforced(indexes) {
                let has_limit_over_it = |above: &str| {
                    let there = by_cgroup.get(above).map_or(&[][..], Vec::as_slice);
                    let mut limits = self.enforced(there);
                    limits.any(|(_, limit)| is_over(limit, guarantee, above == cgroup.as_str()))
                };
                if guarantee.min_bytes_per_second.is_some()
                    && !warnings.contains_key(&index)
                    && !lineage(cgroup).any(has_limit_over_it)
                {
                    let warning = format!(
                        "{}: {cgroup} has a min_rate but no enforced rate above it, so it is \
                         guaranteed nothing: cordon cannot tell that a link is full. Give a cgroup \
                         above it a rate just below the link's",
                        guarantee.origin
                    );
                    warnings.insert(index, warning);
                }
            }
        }
        warnings.into_values().collect()
    }
}

/// The cgroup that a table is taken to match while it matches none. Each user gets another, since
/// their jobs will be apart. A wildcard with no guarantee gives no reason to expect one.
fn expected_cgroup(limit: &Limit) -> Option<String> {
    let Some((before, after)) = limit.cgroup.rsplit_once('*') else {
        return Some(limit.cgroup.clone());
    };
    limit.min_bytes_per_second?;
    Some(match &limit.user {
        Some(user) => format!("{before}*({user}){after}"),
        None => limit.cgroup.clone(),
    })
}

/// Whether a limit's rate covers some of a guarantee's traffic, and other traffic too.
fn is_over(limit: &Limit, guarantee: &Limit, is_at_same_cgroup: bool) -> bool {
    if limit.bytes_per_second.is_none() {
        return false;
    }
    match (limit.device.as_deref(), guarantee.device.as_deref()) {
        (None, Some(_)) => true,
        _ if is_at_same_cgroup => false,
        (Some(one), Some(other)) => limit.covers(other) || guarantee.covers(one),
        (_, None) => true,
    }
}

fn overcommitment(limit: &Limit, cgroup: &str, times: f64) -> String {
    let scope = match limit.device.as_deref() {
        Some(EACH_DEVICE) => " on a device".to_owned(),
        Some(name) => format!(" on {name}"),
        None => String::new(),
    };
    format!(
        "{}: the guarantees in {cgroup} add up to {:.0}% of its rate{scope}, so they cannot all be \
         met; when all are wanted, they shrink in proportion",
        limit.origin,
        (100.0 * times * (1.0 - ROUNDING)).ceil()
    )
}

impl Promised {
    fn nothing(devices: &[&str]) -> Self {
        Self {
            in_all: 0.0,
            only_on: vec![0.0; devices.len()],
            at_worst_on: vec![0.0; devices.len()],
        }
    }

    /// A sibling's come on top.
    fn add(&mut self, other: &Self) {
        self.in_all += other.in_all;
        for device in 0..self.only_on.len() {
            self.only_on[device] += other.only_on[device];
            self.at_worst_on[device] += other.at_worst_on[device];
        }
    }

    /// A cgroup's own guarantee includes those below it.
    fn include(&mut self, limit: &Limit, devices: &[&str]) {
        let guarantee = limit.min_bytes_per_second.unwrap_or(0.0);
        for device in covered(limit, devices) {
            self.at_worst_on[device] = self.at_worst_on[device].max(guarantee);
            if limit.device.is_some() {
                self.only_on[device] = self.only_on[device].max(guarantee);
            }
        }
        self.in_all = self.in_all.max(guarantee).max(self.only_on.iter().sum());
    }

    /// `None` if they fit.
    fn times_rate_of(&self, limit: &Limit, devices: &[&str]) -> Option<f64> {
        let promised = if limit.device.is_some() {
            let on_each = covered(limit, devices).map(|device| self.at_worst_on[device]);
            on_each.fold(0.0, f64::max)
        } else {
            self.in_all
        };
        let times = promised / limit.bytes_per_second?;
        (times > 1.0 + ROUNDING).then_some(times)
    }

    /// What a limit cannot let through is no burden on those above it.
    fn shrink_to(&mut self, limit: &Limit, devices: &[&str]) {
        let rate = limit.bytes_per_second.unwrap_or(f64::INFINITY);
        for device in covered(limit, devices) {
            self.only_on[device] = self.only_on[device].min(rate);
            self.at_worst_on[device] = self.at_worst_on[device].min(rate);
        }
        self.in_all = self.in_all.min(self.at_worst_on.iter().sum());
        if limit.device.is_none() {
            self.in_all = self.in_all.min(rate);
        }
    }
}

/// The indexes of the devices that a limit covers.
fn covered(limit: &Limit, devices: &[&str]) -> impl Iterator<Item = usize> {
    (0..devices.len()).filter(|&device| limit.covers(devices[device]))
}
