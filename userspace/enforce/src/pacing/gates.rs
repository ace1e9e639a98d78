//! The pacers of gated processes: one in each gate's region for each device that it has sent on.

use std::sync::Arc;

use cordon_model::linux::ROOT_UID;
use cordon_tracer::rdma::gate::{Gate, Gates};
use rustc_hash::FxHashMap;

use super::{GateBackend, PacerBackend, PacerSlot, SlotCgroup, SlotId};

/// So that one user cannot slow every tick. A gate beyond these gets no grant.
const SLOTS_PER_USER: u32 = 16384;

/// The daemon's registered gates, as a backend.
pub struct GatePacers {
    gates: Arc<Gates>,
    /// The registry's count of changes, and its gates, at the last poll.
    changes: Option<u64>,
    polled: Vec<PolledGate>,
}

struct PolledGate {
    gate: Arc<Gate>,
    /// A bit for each device that it had sent on.
    devices: u64,
}

impl GatePacers {
    pub fn new(gates: Arc<Gates>) -> Self {
        Self {
            gates,
            changes: None,
            polled: Vec::new(),
        }
    }
}

impl PolledGate {
    fn new(gate: Arc<Gate>) -> Self {
        let devices = gate.sending_devices();
        Self { gate, devices }
    }

    fn has_changed(&self) -> bool {
        self.gate.sending_devices() != self.devices
    }

    fn slots(&self) -> impl Iterator<Item = PacerSlot> {
        let gate = &self.gate;
        let cgroup = match gate.sender() {
            Some(sender) => SlotCgroup::In(sender.cgroup.unwrap_or("/".into())),
            None => SlotCgroup::OutsideTarget,
        };
        let indexes = (0..u64::BITS as usize).filter(|index| self.devices >> index & 1 != 0);
        indexes.map(move |index| PacerSlot {
            id: SlotId {
                serial: gate.serial,
                index,
            },
            pid: gate.pid,
            device: gate.device_name(index),
            cgroup: cgroup.clone(),
            memory: gate.pacer_memory(index),
        })
    }
}

impl PacerBackend for GatePacers {
    fn renew(&mut self, is_governing: bool, _: u64) {
        self.gates.set_governed(is_governing);
        self.gates.renew();
    }

    fn poll(&mut self) -> bool {
        let changes = Some(self.gates.changes());
        if changes == self.changes && !self.polled.iter().any(PolledGate::has_changed) {
            return false;
        }
        self.changes = changes;
        self.polled = self.gates.all().into_iter().map(PolledGate::new).collect();
        true
    }

    fn slots(&self) -> Vec<PacerSlot> {
        let mut slots = Vec::new();
        let mut counts_by_user: FxHashMap<u32, u32> = FxHashMap::default();
        for polled in self.polled.iter().filter(|polled| polled.devices != 0) {
            let uid = polled.gate.uid;
            let count = counts_by_user.entry(uid).or_default();
            *count += polled.devices.count_ones();
            if *count <= SLOTS_PER_USER || uid == ROOT_UID {
                slots.extend(polled.slots());
            }
        }
        slots
    }

    fn let_go(&mut self) {
        self.changes = None;
        self.polled.clear();
    }
}

impl GateBackend for GatePacers {
    fn has_gate(&self, pid: u32) -> bool {
        !self.gates.of_process(pid).is_empty()
    }

    fn has_sent(&self, pid: u32) -> bool {
        let gates = self.gates.of_process(pid);
        gates.iter().any(|gate| gate.sending_devices() != 0)
    }
}
