//! A governor on a fake host, with senders that post as fast as they are allowed to.

use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use cordon_model::rdma::limit::{Enforce, Enforcement, Limit, LimitRow, Pause};
use cordon_model::rdma::{self, DeviceCoverage, Source};
use cordon_policies::rdma::{Capabilities, Policy};
use cordon_tracer::core::process::ProcessHandle;
use cordon_tracer::core::target::TargetFilter;
use cordon_tracer::rdma::wire::Metered;

use super::fake_host::{FakeHost, FakeMachine, FakeProcess, SOFT_ROCE};
use crate::governor::{Feedback, Governor, Order, ProcessOnDevice, SenderActivity, SenderSample};
use crate::host::System;
use crate::meters::Meters;
use crate::pacing::{PacerSlot, SlotCgroup, SlotId, Spender, Ticket, private_memory};
use crate::reporter::{HostCapabilities, show_auto_delay};

/// Rates here are in megabytes a second. This is what a sender does when nothing holds it back.
pub const LINK: f64 = 100.0;
pub const MB: f64 = 1e6;
pub const SECOND: Duration = Duration::from_secs(1);
/// One of the session's rounds.
pub const ROUND: Duration = Duration::from_millis(250);
/// Above any real pid, since the governor looks up the test's own.
pub const JOB: u32 = 5_000_001;
pub const OTHER_JOB: u32 = 5_000_002;
pub const LAUNCHER: u32 = 5_000_000;

/// In each step the senders post, and then the governor ticks.
const STEP: Duration = Duration::from_millis(2);
pub const MESSAGE_BYTES: u64 = 10_000;
const MESSAGES_PER_STEP: u64 = 20;
/// A real clock is never near 0, which the pacer relies on.
const BOOT_NS: u64 = 1_000_000_000_000;

pub struct GovernorRig {
    host: FakeHost,
    governor: Governor,
    target: TargetFilter,
    meters: Meters,
}

/// A thread that always has more to send.
pub struct GreedyThread {
    pid: u32,
    device: &'static str,
    /// `None` if it pays no pacer.
    spender: Option<Spender>,
    ticket: Option<Ticket>,
}

pub fn limit(cgroup: &str, rate: f64, enforce: Enforce) -> Limit {
    Limit {
        cgroup: cgroup.into(),
        bytes_per_second: Some(rate * MB),
        enforce,
        ..Limit::default()
    }
}

impl GovernorRig {
    /// With this one limit in force.
    pub fn new(limit: Limit) -> Self {
        Self::on_target(TargetFilter::All, limit)
    }

    pub fn on_target(target: TargetFilter, limit: Limit) -> Self {
        let host = FakeHost::default();
        host.machine().now_ns = BOOT_NS;
        let mut rig = Self {
            governor: Governor::new(host.parts(), target.clone()),
            host,
            target,
            meters: Meters::default(),
        };
        rig.start(std::process::id(), "/system/cordon");
        rig.apply(limit);
        rig
    }

    /// Replaces the governor with one that has no policy, as when the daemon is killed.
    pub fn restart(&mut self) {
        self.governor = Governor::new(self.host.parts(), self.target.clone());
        self.order(Order::Apply(Arc::default()));
    }

    pub fn machine(&self) -> MutexGuard<'_, FakeMachine> {
        self.host.machine()
    }

    pub fn governor(&self) -> &Governor {
        &self.governor
    }

    // Processes.

    /// A child of the launcher. It replaces any process that has the pid.
    pub fn start(&self, pid: u32, cgroup: &str) {
        let process = FakeProcess {
            handle: ProcessHandle::started_at(pid, self.host.now_ns()),
            parent: LAUNCHER,
            cgroup: cgroup.into(),
        };
        self.machine().processes.insert(pid, process);
    }

    pub fn change(&self, pid: u32, change: impl FnOnce(&mut FakeProcess)) {
        change(self.machine().processes.get_mut(&pid).unwrap());
    }

    pub fn exit(&self, pid: u32) {
        let mut machine = self.machine();
        machine.processes.remove(&pid);
        machine.gated.remove(&pid);
        machine.gate_slots.retain(|slot| slot.pid != pid);
        machine.module_slots.retain(|slot| slot.pid != pid);
        machine.slot_changes += 1;
    }

    /// The process sends through its gate.
    pub fn through_gate(&mut self, pid: u32, device: &'static str) -> GreedyThread {
        let cgroup = SlotCgroup::In(self.host.cgroup_of(pid).unwrap());
        let slot = self.new_slot(pid, device, cgroup);
        self.machine().gated.insert(pid);
        self.machine().gate_slots.push(slot.clone());
        self.admit(slot, device)
    }

    /// The process rings Soft-RoCE's doorbell, and gets a slot in the module.
    pub fn through_module(&mut self, pid: u32) -> GreedyThread {
        let slot = self.new_slot(pid, SOFT_ROCE, SlotCgroup::Unknown);
        self.machine().module_slots.push(slot.clone());
        self.admit(slot, SOFT_ROCE)
    }

    fn new_slot(&self, pid: u32, device: &str, cgroup: SlotCgroup) -> PacerSlot {
        let mut machine = self.machine();
        machine.slot_changes += 1;
        let serial = machine.slot_changes;
        PacerSlot {
            id: SlotId { serial, index: 0 },
            pid,
            device: device.into(),
            cgroup,
            memory: private_memory().unwrap(),
        }
    }

    /// A new sender wakes the governor, and waits for its first grant.
    fn admit(&mut self, slot: PacerSlot, device: &'static str) -> GreedyThread {
        self.tick();
        GreedyThread {
            spender: Some(Spender::new(slot.memory)),
            ..GreedyThread::unpaced(slot.pid, device)
        }
    }

    // The governor's input.

    pub fn order(&mut self, order: Order) {
        self.governor.obey(order);
        self.tick();
    }

    pub fn apply(&mut self, limit: Limit) {
        self.apply_all(vec![limit]);
    }

    pub fn apply_all(&mut self, limits: Vec<Limit>) {
        self.order(Order::Apply(Arc::new(Policy::new(limits).unwrap())));
    }

    pub fn pause(&mut self, cgroup: &str) {
        self.order(Order::Pause(cgroup.into(), None));
    }

    pub fn resume(&mut self, cgroup: &str) {
        self.order(Order::Resume(cgroup.into()));
    }

    /// Lets one round pass, in which a meter sees this.
    pub fn round_with(&mut self, pid: u32, device: &str, activity: SenderActivity) {
        let began_ns = self.host.now_ns();
        self.wait(ROUND);
        let sender = ProcessOnDevice::new(pid, device);
        let samples = vec![SenderSample { sender, activity }];
        self.learn(Feedback::Round { began_ns, samples });
    }

    pub fn learn(&mut self, feedback: Feedback) {
        self.governor.learn(feedback);
        self.tick();
    }

    pub fn observe(&mut self, event: &rdma::Event) {
        self.meters.observe(event);
        self.learn(Feedback::Meters(self.meters.clone()));
    }

    pub fn count_by(&mut self, device: &str, source: Source) {
        self.observe(&rdma::Event::Coverage(DeviceCoverage {
            device: device.into(),
            source: Some(source),
            sees_remote: false,
        }));
    }

    // Time.

    fn tick(&mut self) {
        self.governor.tick(Duration::ZERO);
    }

    /// The governor does not tick meanwhile.
    pub fn stall(&self, time: Duration) {
        self.machine().now_ns += time.as_nanos() as u64;
    }

    pub fn wait(&mut self, time: Duration) {
        self.rates([], time);
    }

    /// What each thread sends from now on.
    pub fn rates<const N: usize>(
        &mut self,
        mut threads: [&mut GreedyThread; N],
        time: Duration,
    ) -> [f64; N] {
        let mut rates = [0.0; N];
        for _ in 0..time.as_nanos() / STEP.as_nanos() {
            for (thread, rate) in threads.iter_mut().zip(&mut rates) {
                *rate += thread.send(&mut self.machine()) as f64 / MB / time.as_secs_f64();
            }
            self.stall(STEP);
            self.tick();
        }
        rates
    }

    /// Within 2%, over two seconds, once any burst has gone.
    #[track_caller]
    pub fn assert_rates<const N: usize>(
        &mut self,
        mut threads: [&mut GreedyThread; N],
        expected: [f64; N],
    ) {
        self.rates(threads.each_mut().map(|thread| &mut **thread), SECOND);
        let rates = self.rates(threads, 2 * SECOND);
        for (rate, wanted) in rates.iter().zip(expected) {
            assert!(
                (rate - wanted).abs() <= 0.02 * wanted,
                "{rates:?} against {expected:?}"
            );
        }
    }

    // The governor's output.

    pub fn is_frozen(&self, cgroup: &str) -> bool {
        self.machine().frozen.contains(cgroup)
    }

    pub fn pauses(&self) -> Vec<Pause> {
        let status = self.governor.output.status();
        status
            .pauses
            .iter()
            .map(|pause| pause.row.clone())
            .collect()
    }

    /// What is shown to pace the process.
    pub fn pacers_of(&self, pid: u32) -> Vec<Enforcement> {
        let paced = self.ask(|host| host.paced()).into_iter();
        let own = paced.filter(|(sender, _)| sender.pid == Some(pid));
        own.map(|(_, pacer)| pacer).collect()
    }

    /// An idle limit's row, with what is shown of its delay.
    pub fn row_of(&self, limit: &Limit) -> LimitRow {
        let mut row = LimitRow {
            limit: limit.clone(),
            enforcement: Enforcement::Idle,
            ..LimitRow::default()
        };
        show_auto_delay(&mut row, &self.governor.output.status(), &self.meters);
        row
    }

    /// Asks what the auditor would.
    pub fn ask<T>(&self, question: impl FnOnce(&dyn Capabilities) -> T) -> T {
        question(&HostCapabilities {
            status: &self.governor.output.status(),
            hardware: &Default::default(),
            meters: &self.meters,
            target: &self.target,
            system: &self.host,
        })
    }
}

impl GreedyThread {
    pub fn unpaced(pid: u32, device: &'static str) -> Self {
        Self {
            pid,
            device,
            spender: None,
            ticket: None,
        }
    }

    /// What a post would wait now, whatever tokens there are.
    pub fn send_delay_ns(&mut self, now_ns: u64) -> u64 {
        let ticket = self.spender.as_mut().unwrap().pay(0, 1, now_ns);
        ticket.map_or(0, |ticket| ticket.send_delay_ns())
    }

    /// For one step. Returns the bytes that left.
    fn send(&mut self, machine: &mut FakeMachine) -> u64 {
        if machine
            .frozen
            .contains(&machine.processes[&self.pid].cgroup)
        {
            return 0;
        }
        let mut messages = 0;
        while messages < MESSAGES_PER_STEP && self.may_post(machine.now_ns) {
            messages += 1;
        }

        let bytes = messages * MESSAGE_BYTES;
        if bytes > 0 && self.device == SOFT_ROCE {
            machine.packets.push(Metered {
                pid: self.pid,
                device: SOFT_ROCE.into(),
                bytes,
                new_bytes: bytes,
                messages,
            });
        }
        bytes
    }

    fn may_post(&mut self, now_ns: u64) -> bool {
        let Some(spender) = &mut self.spender else {
            return true;
        };
        if self.ticket.is_none() {
            self.ticket = spender.pay(MESSAGE_BYTES, 1, now_ns);
        }
        if let Some(ticket) = &self.ticket
            && spender.nap_ns(ticket, now_ns) > 0
        {
            spender.note_sleep(STEP.as_nanos() as u64);
            return false;
        }
        self.ticket = None;
        true
    }
}

#[track_caller]
pub fn assert_says(reason: Option<String>, words: &str) {
    let says_so = reason.as_ref().is_some_and(|reason| reason.contains(words));
    assert!(says_so, "{reason:?} does not say {words:?}");
}
