//! Sets the transmit rates of virtual functions, for the limits that have `enforce = "hardware"`.
//!
//! The work is done in rounds, about a second apart, on a [`thread`] of its own: netlink can wait
//! long for the NIC's firmware, or for the kernel's lock on all network settings. In each round:
//!
//! 1. [`claims`] finds the functions that each limit has to itself, and divides its rate among
//!    them.
//! 2. The [`keeper`] gives those functions their rates and reads them back, and gives every other
//!    function the rate that it had before. It first notes each change in the [`journal`], from
//!    which a helper process or the next daemon undoes it if this one is killed.
//! 3. The outcome becomes a [`HardwareStatus`], for the auditor to set against the meters.
//!
//! A round starts from what the kernel says, and not from what cordon last did. So a function that
//! has gone, changed its mode or been set by hand needs no case of its own.

mod claims;
mod devlink;
mod functions;
mod journal;
mod keeper;
mod rtnetlink;
mod selftest;
mod settings;
mod sysfs;
#[cfg(test)]
mod tests;
mod thread;

use std::sync::Arc;
use std::time::{Duration, Instant};

use cordon_model::rdma::function::FunctionRow;
use cordon_model::rdma::limit::{Enforce, Limit};
use cordon_policies::rdma::{Hierarchy, Policy};
use rustc_hash::FxHashMap;

use self::claims::{ClaimedFunction, claims_of, rates_for};
use self::functions::FunctionHost;
pub use self::journal::{RESTORE_HELPER, restore_when_orphaned};
use self::keeper::{HeldRates, RateKeeper};
pub use self::selftest::test_hardware_limit;
pub use self::thread::{HardwareHandle, HardwareThread};

/// Drivers take rates in whole Mbit/s, which is this many bytes a second.
const MEGABIT: u64 = 125_000;
/// Several times the longest rest between two rounds.
const STALE: Duration = Duration::from_secs(15);
const PENDING: &str = "the new policy has yet to reach the NIC";
const STUCK: &str = "the kernel has stopped answering about the NIC's functions";

/// What is kept from one round to the next.
struct HardwareLimits {
    host: Box<dyn FunctionHost>,
    keeper: RateKeeper,
    /// The policy that is in force, and those of its limits that need a function.
    policy: Arc<Policy>,
    own_limits: Policy,
}

/// The outcome of a round.
pub struct HardwareStatus {
    policy: Arc<Policy>,
    read_at: Instant,
    /// By cgroup.
    limits: FxHashMap<String, Vec<LimitFunctions>>,
    /// The rates that should have been put back, and could not be.
    pub warnings: Vec<String>,
}

struct LimitFunctions {
    /// As its row shows it.
    limit: Limit,
    functions: Vec<FunctionRow>,
}

impl HardwareLimits {
    fn new(host: Box<dyn FunctionHost>, keeper: RateKeeper) -> Self {
        Self {
            host,
            keeper,
            policy: Arc::default(),
            own_limits: Policy::default(),
        }
    }

    fn follow(&mut self, policy: Arc<Policy>) {
        if Arc::ptr_eq(&policy, &self.policy) {
            return;
        }
        let needs_function =
            |limit: &&Limit| limit.enforce == Enforce::Hardware && limit.bytes_per_second.is_some();
        let limits = policy.limits().iter().filter(needs_function).cloned();
        self.own_limits = Policy::new(limits.collect()).expect("the whole policy was valid");
        self.policy = policy;
        self.keeper.forget_refusals();
    }

    /// Whether only a new policy calls for another round.
    fn is_idle(&self) -> bool {
        self.own_limits.limits().is_empty() && self.keeper.is_idle()
    }

    fn run_round(&mut self, cgroups: &dyn Hierarchy) -> HardwareStatus {
        let claims = claims_of(&self.own_limits, cgroups, &mut *self.host);
        let held = self.keeper.hold_only(&rates_for(&claims));

        let mut limits = FxHashMap::<_, Vec<_>>::default();
        for claim in claims {
            let rows = claim.functions.into_iter();
            let functions = rows.map(|claimed| row_of(claimed, &held)).collect();
            let limit = claim.limit;
            let at_cgroup = limits.entry(limit.cgroup.clone()).or_default();
            at_cgroup.push(LimitFunctions { limit, functions });
        }
        HardwareStatus {
            policy: self.policy.clone(),
            read_at: Instant::now(),
            limits,
            warnings: self.keeper.failures().to_vec(),
        }
    }
}

fn row_of(claimed: ClaimedFunction, held: &HeldRates) -> FunctionRow {
    let device = claimed.device.as_deref();
    let function = match claimed.function {
        Ok(function) => function,
        Err(reason) => return FunctionRow::failing(device, reason),
    };
    let row = match &held[&function] {
        Ok(rate) => FunctionRow {
            device: claimed.device,
            set_by: Some(rate.set_by.into()),
            bytes_per_second: Some(rate.bytes_per_second),
            earlier_bytes_per_second: rate.earlier_bytes_per_second,
            ..FunctionRow::default()
        },
        Err(cause) => FunctionRow::failing(device, format!("{function}: {cause}")),
    };
    FunctionRow {
        function: Some(function.to_string()),
        ..row
    }
}

impl Default for HardwareStatus {
    fn default() -> Self {
        Self {
            policy: Arc::default(),
            read_at: Instant::now(),
            limits: FxHashMap::default(),
            warnings: Vec::new(),
        }
    }
}

impl HardwareStatus {
    /// For a row of `policy`, which may be newer than the round.
    pub fn functions(&self, limit: &Limit, policy: &Arc<Policy>) -> Vec<FunctionRow> {
        let mut at_cgroup = self.limits.get(&limit.cgroup).into_iter().flatten();
        let failure = match at_cgroup.find(|found| found.limit.has_terms_of(limit)) {
            None if !Arc::ptr_eq(policy, &self.policy) => PENDING,
            _ if self.read_at.elapsed() > STALE => STUCK,
            Some(found) => return found.functions.clone(),
            None => return Vec::new(),
        };
        vec![FunctionRow::failing(None, failure.into())]
    }
}
