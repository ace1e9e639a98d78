//! What the governor leaves for other threads to read.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use cordon_model::rdma::limit::Enforcement;
use cordon_policies::rdma::{Flow, Policy, SenderKey, SenderWait};
use cordon_tracer::core::threads::lock;
use cordon_tracer::rdma::Device;
use rustc_hash::FxHashMap;

use super::delays::LongestDelays;
use super::pauses::PauseStatus;
use crate::pacing::ModuleState;

/// A sender that has gone is still listed while its last traffic is in the rates, or that would
/// look unpaced.
const LINGER_NS: u64 = 3_000_000_000;

/// Shared by the governor and its readers. Nobody holds a lock here across anything that can block.
#[derive(Default)]
pub struct GovernorOutput {
    status: Mutex<GovernorStatus>,
    /// Senders' waits, until the limit reporter takes them.
    throttled: Mutex<Vec<SenderWait>>,
}

/// What is in force, and what there is to enforce it with. Only the governor writes it.
#[derive(Clone, Default)]
pub struct GovernorStatus {
    pub policy: Arc<Policy>,
    /// `cordon release --all` has lifted that policy.
    pub released: bool,
    pub pauses: Vec<PauseStatus>,

    /// Empty unless a limit or a pause is in force.
    pub devices: Vec<Device>,
    pub module: ModuleState,
    /// Whether `strict`'s meter on Soft-RoCE works. `None` while it has none.
    pub wire_meter: Option<Result<(), String>>,
    /// Why each of these cgroups could not be frozen.
    pub freeze_failures: BTreeMap<String, String>,

    pub paced: RecentlyPaced,
    pub auto_delays: LongestDelays,
    /// The owners of queue pairs that have no pacer and no meter.
    pub unmetered: Vec<SenderKey>,
}

/// The senders that have a pacer, or had one a moment ago.
#[derive(Clone, Default)]
pub struct RecentlyPaced {
    senders: FxHashMap<SenderKey, PacedBy>,
}

#[derive(Clone, Copy)]
struct PacedBy {
    pacer: Enforcement,
    departed_ns: Option<u64>,
}

impl GovernorOutput {
    pub fn status(&self) -> MutexGuard<'_, GovernorStatus> {
        lock(&self.status)
    }

    pub(super) fn add_throttled(&self, waits: Vec<SenderWait>) {
        lock(&self.throttled).extend(waits);
    }

    pub fn take_throttled(&self) -> Vec<SenderWait> {
        std::mem::take(&mut lock(&self.throttled))
    }
}

impl GovernorStatus {
    pub fn soft_roce_devices(&self) -> impl Iterator<Item = &String> {
        let devices = self.devices.iter().filter(|device| device.is_soft_roce);
        devices.map(|device| &device.name)
    }
}

impl RecentlyPaced {
    pub(super) fn set<'a>(
        &mut self,
        current: impl Iterator<Item = (Flow<'a>, Enforcement)>,
        now_ns: u64,
    ) {
        for earlier in self.senders.values_mut() {
            earlier.departed_ns.get_or_insert(now_ns);
        }
        for (flow, pacer) in current {
            let by = PacedBy {
                pacer,
                departed_ns: None,
            };
            self.senders.insert(SenderKey::of(&flow), by);
        }
    }

    pub(super) fn forget_departed(&mut self, now_ns: u64) {
        let lingers = |departed_ns| now_ns < departed_ns + LINGER_NS;
        self.senders
            .retain(|_, by| by.departed_ns.is_none_or(lingers));
    }

    pub fn list(&self) -> Vec<(SenderKey, Enforcement)> {
        let senders = self.senders.iter();
        senders.map(|(key, by)| (key.clone(), by.pacer)).collect()
    }
}
