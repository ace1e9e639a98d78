//! Every pacer that the governor sets: in gates, in the module, and its own for evaders.
//!
//! A process on Soft-RoCE may have a pacer both in its gate and in the module, and must be charged
//! only once. The module wins, since a tenant can write to its gate or leave it. The gate is then
//! exempt: it gets a grant with no limit, as do the senders outside the daemon's target.

use std::os::fd::BorrowedFd;

use cordon_model::rdma::Throttled;
use cordon_model::rdma::limit::{Enforcement, Reading, Terms};
use cordon_policies::rdma::{Flow, SenderWait};
use cordon_tracer::rdma::Device;
use rustc_hash::{FxHashMap, FxHashSet};

use super::ProcessOnDevice;
use super::delays::AutoDelays;
use super::evaders::Evaders;
use super::pauses::Pauses;
use super::pid_cgroups::PidCgroups;
use super::strict::Evasion;
use crate::host::{CgroupTree, System};
use crate::pacing::{
    GateBackend, ModuleBackend, ModuleState, Pacer, PacerSlot, SlotCgroup, SlotId,
};

/// The pacers of all senders, with the backends that they come from.
pub struct Senders {
    gates: Box<dyn GateBackend>,
    module: Box<dyn ModuleBackend>,
    evaders: Evaders,
    /// The devices that the module can pace.
    soft_roce: Vec<String>,
    /// Those that have a slot in the module.
    in_module: FxHashSet<ProcessOnDevice>,

    /// In the order of the controller's flows.
    governed: Vec<PacedSender>,
    exempt: Vec<PacedSender>,
    last_flow_id: u64,
    throttled: Vec<SenderWait>,
}

struct PacedSender {
    home: PacerHome,
    flow_id: u64,
    process: ProcessOnDevice,
    cgroup: String,
    pacer: Pacer,
    /// It has posts that wait for tokens.
    is_in_debt: bool,
    unreported_wait_ns: u64,
}

/// Where a pacer is, which also names it.
#[derive(Clone, PartialEq, Eq, Hash)]
enum PacerHome {
    Gate(SlotId),
    Module(SlotId),
    Evader(ProcessOnDevice),
}

impl Senders {
    pub fn new(gates: Box<dyn GateBackend>, module: Box<dyn ModuleBackend>) -> Self {
        Self {
            gates,
            module,
            evaders: Evaders::default(),
            soft_roce: Vec::new(),
            in_module: FxHashSet::default(),
            governed: Vec::new(),
            exempt: Vec::new(),
            last_flow_id: 0,
            throttled: Vec::new(),
        }
    }

    pub fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        self.module.wake_fd()
    }

    pub fn module_state(&self) -> ModuleState {
        self.module.state()
    }

    pub fn module_is_blind_to(&self, device: &str) -> bool {
        self.module.state() == ModuleState::Blind && self.is_soft_roce(device)
    }

    /// Whether the sender has a pacer, even one that it has yet to use.
    pub fn could_pace(&self, sender: &ProcessOnDevice) -> bool {
        self.module_paces(sender) || self.gates.has_gate(sender.pid)
    }

    /// The same, where a gate counts only once the process has sent through it.
    pub fn is_known_to_pace(&self, sender: &ProcessOnDevice) -> bool {
        self.module_paces(sender) || self.gates.has_sent(sender.pid)
    }

    /// Whether the module paces this sender, or will from its first post.
    fn module_paces(&self, sender: &ProcessOnDevice) -> bool {
        match self.module.state() {
            ModuleState::Ready => self.is_soft_roce(&sender.device),
            ModuleState::Full => self.in_module.contains(sender),
            ModuleState::Absent | ModuleState::Blind => false,
        }
    }

    fn is_soft_roce(&self, device: &str) -> bool {
        self.soft_roce.iter().any(|name| name == device)
    }

    /// Renews the leases.
    pub fn renew(&mut self, is_governing: bool, devices: &[Device], now_ns: u64) {
        let soft_roce = devices.iter().filter(|device| device.is_soft_roce);
        self.soft_roce = soft_roce.map(|device| device.name.clone()).collect();
        self.gates.renew(is_governing, now_ns);
        self.module.renew(is_governing, now_ns);
    }

    /// A reading for each of the [flows](Self::flows).
    pub fn read(&mut self, now_ns: u64) -> Vec<Reading> {
        let mut readings = Vec::with_capacity(self.governed.len());
        for sender in &mut self.governed {
            readings.push(sender.read(now_ns));
        }
        readings
    }

    pub fn charge(&mut self, evasion: Evasion, now_ns: u64) {
        self.evaders.charge(evasion, now_ns);
    }

    /// Brings the list up to date, and returns whether it changed.
    pub fn refresh(
        &mut self,
        pid_cgroups: &mut PidCgroups,
        system: &dyn System,
        cgroups: &dyn CgroupTree,
        now_ns: u64,
    ) -> bool {
        for sender in &self.governed {
            if !sender.is_in_debt && matches!(sender.home, PacerHome::Evader(_)) {
                self.evaders.forget_if_quiet(&sender.process, now_ns);
            }
        }
        let changes = [
            self.module.poll(),
            self.gates.poll(),
            self.evaders.take_changes(),
            pid_cgroups.take_moves(),
        ];
        if !changes.contains(&true) {
            return false;
        }

        self.note_throttled();
        let earlier = self.governed.drain(..).chain(self.exempt.drain(..));
        let mut list = SenderList {
            earlier: earlier
                .map(|sender| (sender.home.clone(), sender))
                .collect(),
            governed: &mut self.governed,
            exempt: &mut self.exempt,
            last_flow_id: &mut self.last_flow_id,
            cgroups,
            now_ns,
        };
        let mut cgroup_of = |slot: &PacerSlot| match &slot.cgroup {
            SlotCgroup::In(cgroup) => Some(cgroup.clone()),
            SlotCgroup::OutsideTarget => None,
            SlotCgroup::Unknown => pid_cgroups.cgroup(slot.pid, system).map(String::from),
        };

        let module_slots = self.module.slots();
        self.in_module = module_slots.iter().map(process_of).collect();
        for slot in self.gates.slots() {
            let is_in_module = self.in_module.contains(&process_of(&slot));
            let cgroup = if is_in_module { None } else { cgroup_of(&slot) };
            list.add_slot(PacerHome::Gate(slot.id), slot, cgroup);
        }
        for slot in module_slots {
            let cgroup = cgroup_of(&slot);
            list.add_slot(PacerHome::Module(slot.id), slot, cgroup);
        }
        for (process, evader) in self.evaders.iter_mut() {
            let home = PacerHome::Evader(process.clone());
            let cgroup = Some(evader.cgroup.clone());
            list.add(home, process.clone(), cgroup, || evader.make_pacer(now_ns));
        }
        true
    }

    /// Lets every sender run free, and forgets it. Returns whether any was governed.
    pub fn lift_all(&mut self, now_ns: u64) -> bool {
        let had_senders = !self.governed.is_empty();
        self.note_throttled();
        for mut sender in self.governed.drain(..).chain(self.exempt.drain(..)) {
            sender.pacer.publish(&Terms::default(), now_ns);
        }
        // A daemon that died may have left limits there. A gate gets a new region from each daemon.
        self.module.poll();
        for slot in self.module.slots() {
            Pacer::new(slot.memory, now_ns).publish(&Terms::default(), now_ns);
        }

        self.module.let_go();
        self.gates.let_go();
        self.in_module.clear();
        self.evaders = Evaders::default();
        had_senders
    }

    pub fn flows(&self) -> Vec<Flow<'_>> {
        self.governed.iter().map(PacedSender::flow).collect()
    }

    /// The flows that a gate or the module holds back.
    pub fn paced(&self) -> impl Iterator<Item = (Flow<'_>, Enforcement)> {
        let senders = self.governed.iter();
        senders.filter_map(|sender| Some((sender.flow(), sender.home.level()?)))
    }

    /// The same flows, each with its own of the `readings`.
    pub fn payments<'a>(
        &'a self,
        readings: &'a [Reading],
    ) -> impl Iterator<Item = (Flow<'a>, &'a Reading)> {
        self.governed
            .iter()
            .zip(readings)
            .filter(|(sender, _)| sender.home.level().is_some())
            .map(|(sender, reading)| (sender.flow(), reading))
    }

    /// `terms` has an entry for each of the [flows](Self::flows).
    pub fn publish(
        &mut self,
        terms: impl Iterator<Item = Terms>,
        pauses: &Pauses,
        delays: &AutoDelays,
        now_ns: u64,
    ) {
        for (sender, terms) in self.governed.iter_mut().zip(terms) {
            let elapsed_ns = now_ns.saturating_sub(sender.pacer.published_ns());
            let terms = Terms {
                paused: pauses.hold(&sender.cgroup),
                auto_delay_ns: delays.of(&sender.process),
                ..terms
            };
            sender.pacer.publish(&terms, now_ns);

            if let PacerHome::Evader(process) = &sender.home {
                let frozen_ns = if sender.is_in_debt { elapsed_ns } else { 0 };
                sender.is_in_debt |= self.evaders.pay(process, frozen_ns, now_ns);
            }
        }
    }

    /// The cgroups of the evaders that have sent more than their share.
    pub fn evaders_in_debt(&self) -> impl Iterator<Item = &str> {
        self.governed
            .iter()
            .filter(|sender| sender.is_in_debt && matches!(sender.home, PacerHome::Evader(_)))
            .map(|sender| sender.cgroup.as_str())
    }

    /// How long each sender has waited since this was last asked.
    pub fn take_throttled(&mut self) -> Vec<SenderWait> {
        self.note_throttled();
        std::mem::take(&mut self.throttled)
    }

    fn note_throttled(&mut self) {
        for sender in &mut self.governed {
            if sender.unreported_wait_ns > 0 {
                let throttled = Throttled {
                    pid: sender.process.pid,
                    device: sender.process.device.clone(),
                    cgroup: sender.cgroup.clone(),
                    time_ns: std::mem::take(&mut sender.unreported_wait_ns),
                };
                let waiting_ns = sender.pacer.take_waiting_ns();
                self.throttled.push(SenderWait {
                    throttled,
                    waiting_ns,
                });
            }
        }
    }
}

fn process_of(slot: &PacerSlot) -> ProcessOnDevice {
    ProcessOnDevice::new(slot.pid, &slot.device)
}

/// The list of senders while it is made anew. One that was in it before keeps its pacer's state.
struct SenderList<'a> {
    earlier: FxHashMap<PacerHome, PacedSender>,
    governed: &'a mut Vec<PacedSender>,
    exempt: &'a mut Vec<PacedSender>,
    last_flow_id: &'a mut u64,
    cgroups: &'a dyn CgroupTree,
    now_ns: u64,
}

impl SenderList<'_> {
    fn add_slot(&mut self, home: PacerHome, slot: PacerSlot, cgroup: Option<String>) {
        let now_ns = self.now_ns;
        let process = ProcessOnDevice {
            pid: slot.pid,
            device: slot.device,
        };
        self.add(home, process, cgroup, || {
            Some(Pacer::new(slot.memory, now_ns))
        });
    }

    /// With no `cgroup`, the sender is exempt.
    fn add(
        &mut self,
        home: PacerHome,
        process: ProcessOnDevice,
        cgroup: Option<String>,
        make_pacer: impl FnOnce() -> Option<Pacer>,
    ) {
        let mut sender = match self.earlier.remove(&home) {
            Some(sender) => sender,
            None => {
                let Some(pacer) = make_pacer() else { return };
                *self.last_flow_id += 1;
                PacedSender {
                    home,
                    flow_id: *self.last_flow_id,
                    process,
                    cgroup: String::new(),
                    pacer,
                    is_in_debt: false,
                    unreported_wait_ns: 0,
                }
            }
        };

        let Some(cgroup) = cgroup else {
            sender.pacer.publish(&Terms::default(), self.now_ns);
            self.exempt.push(sender);
            return;
        };
        if sender.cgroup != cgroup {
            self.cgroups.forget_users_of(&cgroup);
            sender.cgroup = cgroup;
        }
        self.governed.push(sender);
    }
}

impl PacedSender {
    fn flow(&self) -> Flow<'_> {
        Flow {
            id: self.flow_id,
            pid: self.process.pid,
            cgroup: &self.cgroup,
            device: &self.process.device,
        }
    }

    fn read(&mut self, now_ns: u64) -> Reading {
        let reading = self.pacer.read(now_ns);
        self.is_in_debt = reading.spare.iter().any(|spare| *spare < 0.0);
        self.unreported_wait_ns = self.unreported_wait_ns.saturating_add(reading.throttled_ns);
        reading
    }
}

impl PacerHome {
    /// `None` for an evader's, which holds nothing back by itself.
    fn level(&self) -> Option<Enforcement> {
        match self {
            Self::Gate(_) => Some(Enforcement::Gate),
            Self::Module(_) => Some(Enforcement::Module),
            Self::Evader(_) => None,
        }
    }
}
