//! Which limits belong in a tree, and what they say of each of its nodes.

use cordon_model::cgroup_path::lineage;
use cordon_model::rdma::limit::{DEFAULT_WEIGHT, Limit};

use super::{Flow, LimitsAt};
use crate::rdma::quota::Quota;

/// Which limits a tree has. The trees of single devices sort first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TreeScope<'a> {
    spans_devices: bool,
    pub unit: usize,
    pub device: Option<&'a str>,
}

/// A cgroup, or a process in it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct NodeName<'a> {
    pub cgroup: &'a str,
    pub pid: Option<u32>,
}

impl<'a> TreeScope<'a> {
    /// The tree in which a limit holds a flow on this device.
    pub fn of(limit: &Limit, unit: usize, device: &'a str) -> Self {
        Self {
            spans_devices: limit.device.is_none(),
            unit,
            device: limit.device.is_some().then_some(device),
        }
    }

    fn includes(self, limit: &Limit) -> bool {
        match self.device {
            Some(device) => limit.device.is_some() && limit.covers(device),
            None => limit.device.is_none(),
        }
    }

    /// The last that any limit gives the cgroup.
    pub fn weight_of(self, name: NodeName, limits_at: &LimitsAt) -> u32 {
        if name.pid.is_some() {
            return DEFAULT_WEIGHT;
        }
        limits_at[name.cgroup]
            .iter()
            .filter(|limit| self.device.is_none_or(|device| limit.covers(device)))
            .filter_map(|limit| limit.weight)
            .next_back()
            .unwrap_or(DEFAULT_WEIGHT)
    }

    /// The tightest of those that hold the node.
    pub fn quota_of(self, name: NodeName, limits_at: &LimitsAt) -> Option<Quota> {
        let at = |cgroup| {
            limits_at[cgroup]
                .iter()
                .filter(|limit| self.includes(limit))
        };
        match name.pid {
            Some(_) => lineage(name.cgroup)
                .flat_map(at)
                .filter_map(|limit| Quota::of_process(limit, self.unit))
                .reduce(Quota::tighter),
            None => at(name.cgroup)
                .filter_map(|limit| Quota::of_cgroup(limit, self.unit))
                .reduce(Quota::tighter),
        }
    }
}

/// The nodes from the root cgroup down to a flow's process.
pub fn path_to<'a>(flow: &Flow<'a>) -> impl Iterator<Item = NodeName<'a>> {
    let process = NodeName {
        cgroup: flow.cgroup,
        pid: Some(flow.pid),
    };
    let cgroups = lineage(flow.cgroup).map(|cgroup| NodeName { cgroup, pid: None });
    cgroups.chain([process])
}
