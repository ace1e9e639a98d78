//! A machine that exists only in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use cordon_policies::rdma::Hierarchy;
use cordon_tracer::core::process::ProcessHandle;
use cordon_tracer::core::threads::lock;
use cordon_tracer::rdma::Device;
use cordon_tracer::rdma::wire::Metered;

use crate::host::{CgroupTree, Freezer, Host, PacketMeter, System};
use crate::pacing::{GateBackend, ModuleBackend, ModuleState, PacerBackend, PacerSlot};

pub const SOFT_ROCE: &str = "rxe0";
pub const NIC: &str = "mlx5_0";

/// All that a test may set or look at.
#[derive(Default)]
pub struct FakeMachine {
    pub now_ns: u64,
    pub processes: BTreeMap<u32, FakeProcess>,

    pub frozen: BTreeSet<String>,
    /// The cgroups whose freezer somebody else has written.
    pub rewritten: Vec<String>,

    /// The processes that have a gate, whether or not they have sent through it.
    pub gated: BTreeSet<u32>,
    pub gate_slots: Vec<PacerSlot>,
    pub module_slots: Vec<PacerSlot>,
    pub module_state: ModuleState,
    /// Counts the changes to either list of slots.
    pub slot_changes: u64,

    /// What has left Soft-RoCE since its meter was last read.
    pub packets: Vec<Metered>,
    pub wire_error: Option<String>,
    pub wire_has_overflowed: bool,
}

pub struct FakeProcess {
    pub handle: ProcessHandle,
    pub parent: u32,
    pub cgroup: String,
}

/// Plays every part of a [`Host`]. Clones share one machine.
#[derive(Clone, Default)]
pub struct FakeHost {
    machine: Arc<Mutex<FakeMachine>>,
}

impl FakeHost {
    pub fn machine(&self) -> MutexGuard<'_, FakeMachine> {
        lock(&self.machine)
    }

    pub fn parts(&self) -> Host {
        let backend = |slots| FakeBackend {
            host: self.clone(),
            slots,
            changes: None,
        };
        Host {
            system: Box::new(self.clone()),
            cgroups: Box::new(self.clone()),
            freezer: Some(Box::new(self.clone())),
            gates: Box::new(backend(|machine| machine.gate_slots.clone())),
            module: Box::new(backend(|machine| machine.module_slots.clone())),
        }
    }
}

impl System for FakeHost {
    fn now_ns(&self) -> u64 {
        self.machine().now_ns
    }

    fn process(&self, pid: u32) -> ProcessHandle {
        let handle = self.machine().processes.get(&pid).map(|found| found.handle);
        handle.unwrap_or(ProcessHandle::started_at(pid, 0))
    }

    fn is_pid_free(&self, pid: u32) -> bool {
        !self.machine().processes.contains_key(&pid)
    }

    fn is_gone(&self, process: ProcessHandle) -> bool {
        self.is_pid_free(process.pid()) || self.process(process.pid()) != process
    }

    fn cgroup_of(&self, pid: u32) -> Option<String> {
        Some(self.machine().processes.get(&pid)?.cgroup.clone())
    }

    fn descends_from(&self, pid: u32, ancestor: u32) -> bool {
        let machine = self.machine();
        let parent = |pid: &u32| Some(machine.processes.get(pid)?.parent);
        std::iter::successors(Some(pid), parent).any(|pid| pid == ancestor)
    }

    fn devices(&self) -> Vec<Device> {
        let device = |name: &str| Device {
            name: name.into(),
            is_soft_roce: name == SOFT_ROCE,
            folder: "/nonexistent".into(),
        };
        vec![device(NIC), device(SOFT_ROCE)]
    }

    fn soft_roce_load(&self) -> Option<u64> {
        Some(1)
    }

    fn attach_wire_meter(&self) -> Result<Box<dyn PacketMeter>, String> {
        let mut machine = self.machine();
        machine.packets.clear();
        match &machine.wire_error {
            Some(error) => Err(error.clone()),
            None => Ok(Box::new(self.clone())),
        }
    }
}

impl PacketMeter for FakeHost {
    fn read(&mut self) -> Vec<Metered> {
        std::mem::take(&mut self.machine().packets)
    }

    fn has_overflowed(&mut self) -> bool {
        std::mem::take(&mut self.machine().wire_has_overflowed)
    }
}

impl Hierarchy for FakeHost {
    fn children(&self, _: &str) -> Vec<String> {
        Vec::new()
    }

    fn runs_user(&self, _: &str, _: &str) -> bool {
        false
    }
}

impl CgroupTree for FakeHost {
    fn exists(&self, _: &str) -> bool {
        true
    }

    fn wait_at_most(&self, _: Duration) {}

    fn take_changes(&self) -> bool {
        false
    }

    fn forget_users(&self) {}

    fn forget_users_of(&self, _: &str) {}

    fn forget_names(&self) {}
}

impl Freezer for FakeHost {
    fn is_frozen(&self, cgroup: &str) -> io::Result<bool> {
        Ok(self.machine().frozen.contains(cgroup))
    }

    fn freeze(&mut self, cgroup: &str) -> io::Result<()> {
        self.machine().frozen.insert(cgroup.to_owned());
        Ok(())
    }

    fn thaw(&mut self, cgroup: &str) {
        self.machine().frozen.remove(cgroup);
    }

    fn take_rewritten(&mut self) -> Vec<String> {
        std::mem::take(&mut self.machine().rewritten)
    }
}

/// The gates, or the module.
struct FakeBackend {
    host: FakeHost,
    slots: fn(&FakeMachine) -> Vec<PacerSlot>,
    changes: Option<u64>,
}

impl PacerBackend for FakeBackend {
    fn renew(&mut self, _: bool, _: u64) {}

    fn poll(&mut self) -> bool {
        let changes = self.host.machine().slot_changes;
        self.changes.replace(changes) != Some(changes)
    }

    fn slots(&self) -> Vec<PacerSlot> {
        (self.slots)(&self.host.machine())
    }

    fn let_go(&mut self) {
        self.changes = None;
    }
}

impl GateBackend for FakeBackend {
    fn has_gate(&self, pid: u32) -> bool {
        self.host.machine().gated.contains(&pid)
    }

    fn has_sent(&self, pid: u32) -> bool {
        self.slots().iter().any(|slot| slot.pid == pid)
    }
}

impl ModuleBackend for FakeBackend {
    fn state(&self) -> ModuleState {
        self.host.machine().module_state
    }

    fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
