//! Which functions each limit may set, and the rate that each function is to have.
//!
//! A limit *claims* the function that it names, or else those that only its cgroup uses. Its rate
//! is divided evenly among them, so that together they cannot send more. A function that several
//! limits claim gets the lowest of their rates, and what that leaves of a limit further up goes to
//! that limit's other functions.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use cordon_model::cgroup_path::{is_within, lineage};
use cordon_model::rdma::function::FunctionName;
use cordon_model::rdma::limit::{EACH_DEVICE, Limit};
use cordon_policies::rdma::{Hierarchy, Policy};

use super::MEGABIT;
use super::functions::{DeviceFunction, DeviceUser, Function, FunctionHost};

/// A limit counts payload, and a NIC counts all that is on the wire. RoCE over IPv6 adds 102 bytes
/// to a packet of 1,024. It is also as far over its rate as a limit may be and still count as held.
const PERCENT_WITH_HEADERS: f64 = 110.0;

/// One row of `cordon policy show`, with its functions.
pub struct Claim {
    /// With the cgroup, and under `device = "each"` the device, that it matched.
    pub limit: Limit,
    /// One that the limit names comes first.
    pub functions: Vec<ClaimedFunction>,
}

/// A function that a limit names, or a device that its cgroup uses.
pub struct ClaimedFunction {
    pub device: Option<String>,
    /// Or why the limit may not set a rate here.
    pub function: Result<Function, String>,
}

struct UsedDevice {
    device: DeviceFunction,
    users: Result<Vec<DeviceUser>, String>,
    /// Found only when they matter.
    kernel_consumers: Option<Result<Vec<String>, String>>,
}

/// `policy` has only limits that are enforced in hardware.
pub fn claims_of(
    policy: &Policy,
    cgroups: &dyn Hierarchy,
    host: &mut dyn FunctionHost,
) -> Vec<Claim> {
    let matches = policy.expand(cgroups);
    if matches.is_empty() {
        host.let_go();
        return Vec::new();
    }
    let (mut devices, failure) = match host.devices() {
        Ok(devices) => (with_users(devices, host), None),
        Err(reason) => (Vec::new(), Some(reason)),
    };

    let mut claims = Vec::new();
    for matched in matches {
        let limit = Limit {
            cgroup: matched.cgroup,
            ..policy.limits()[matched.limit].clone()
        };
        let mut functions = functions_of(&limit, &mut devices, host);
        functions.extend(failure.clone().map(|reason| ClaimedFunction {
            device: None,
            function: Err(reason),
        }));

        if limit.device.as_deref() != Some(EACH_DEVICE) {
            claims.push(Claim { limit, functions });
            continue;
        }
        for function in functions {
            let limit = Limit {
                device: function.device.clone(),
                ..limit.clone()
            };
            let functions = vec![function];
            claims.push(Claim { limit, functions });
        }
    }
    claims
}

fn with_users(devices: Vec<DeviceFunction>, host: &mut dyn FunctionHost) -> Vec<UsedDevice> {
    let used = |device: DeviceFunction| UsedDevice {
        users: host.programs(&device.name),
        kernel_consumers: None,
        device,
    };
    devices.into_iter().map(used).collect()
}

fn functions_of(
    limit: &Limit,
    devices: &mut [UsedDevice],
    host: &mut dyn FunctionHost,
) -> Vec<ClaimedFunction> {
    let mut functions = Vec::new();
    let mut named_device = None;
    if let Some(name) = &limit.function {
        let name = name.parse::<FunctionName>().map_err(str::to_owned);
        let function = name.and_then(|name| host.named(&name, &limit.cgroup));
        let is_named = |used: &&UsedDevice| function.is_ok() && used.device.function == function;
        let device = devices.iter().find(is_named);
        named_device = device.map(|used| used.device.name.clone());
        let device = named_device.clone();
        functions.push(ClaimedFunction { device, function });
    }

    for used in devices {
        let name = used.device.name.clone();
        if !limit.covers(&name)
            || !used.may_serve(&limit.cgroup)
            || named_device.as_ref() == Some(&name)
        {
            continue;
        }
        let function = match limit.function {
            Some(_) => Err(format!("it also uses {name}, which is not its function")),
            None => used.claim_for(&limit.cgroup, host),
        };
        let device = Some(name);
        functions.push(ClaimedFunction { device, function });
    }
    functions
}

fn is_in(user: &DeviceUser, subtree: &str) -> bool {
    matches!(user, DeviceUser::InCgroup(cgroup) if is_within(cgroup, subtree))
}

impl UsedDevice {
    fn may_serve(&self, cgroup: &str) -> bool {
        match &self.users {
            Ok(users) => users.iter().any(|user| is_in(user, cgroup)),
            Err(_) => true,
        }
    }

    /// The reasons name no other cgroup, since a tenant may read them.
    fn claim_for(&mut self, cgroup: &str, host: &mut dyn FunctionHost) -> Result<Function, String> {
        let name = &self.device.name;
        let function = self.device.function.clone()?;
        let users = self.users.as_ref().map_err(String::clone)?;
        if let Some(other) = users.iter().find(|user| !is_in(user, cgroup)) {
            let whom = match other {
                DeviceUser::InCgroup(_) => "another cgroup",
                DeviceUser::OutsideTarget => "a process outside the daemon's target",
                DeviceUser::Unknown => "a process that cannot be found",
            };
            return Err(format!("{name} is shared with {whom}"));
        }

        let consumers = self
            .kernel_consumers
            .get_or_insert_with(|| host.kernel_consumers(name));
        match consumers.as_ref().map_err(String::clone)?.first() {
            Some(module) => Err(format!("{name} is shared with the kernel's {module}")),
            None => Ok(function),
        }
    }
}

/// In bytes a second.
pub fn rates_for(claims: &[Claim]) -> BTreeMap<Function, u64> {
    let mut deepest_first: Vec<&Claim> = claims.iter().collect();
    deepest_first.sort_by_key(|claim| Reverse(lineage(&claim.limit.cgroup).count()));

    let mut rates = BTreeMap::new();
    for claim in deepest_first {
        let Some(rate) = claim.limit.bytes_per_second else {
            continue;
        };
        let functions = claim.functions.iter().flat_map(|claimed| &claimed.function);
        let most_of = |function| (rates.get(function).copied().unwrap_or(u64::MAX), function);
        let lowest_first: BTreeSet<(u64, &Function)> = functions.map(most_of).collect();

        let mut left = wire_megabits(rate);
        let mut sharers = lowest_first.len() as u64;
        for (most, function) in lowest_first {
            // A rate of 0 is no limit.
            let share = (left / sharers).clamp(1, most / MEGABIT);
            rates.insert(function.clone(), share * MEGABIT);
            left = left.saturating_sub(share);
            sharers -= 1;
        }
    }
    rates
}

/// Rounded down, unless that would be less than the payload.
fn wire_megabits(payload_bytes_per_second: f64) -> u64 {
    let payload = payload_bytes_per_second / MEGABIT as f64;
    let with_headers = payload * PERCENT_WITH_HEADERS / 100.0;
    with_headers.floor().max(payload.ceil()) as u64
}
