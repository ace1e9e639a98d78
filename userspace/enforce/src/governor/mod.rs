//! The governor, which applies the policy one tick at a time.
//!
//! A [tick](Governor::tick) is one turn of the control loop:
//!
//! 1. It reads every sender's pacer, and gives the readings to the controller.
//! 2. Under a `strict` limit, it sets what a meter saw leave against what the pacers were paid, and
//!    charges the difference to the sender ([`strict`], [`evaders`]).
//! 3. It finds the senders that have come, gone or moved, and chooses a pacer for each
//!    ([`senders`]).
//! 4. It has the controller divide the limits, and publishes each sender's grant, with any delay
//!    that congestion calls for ([`delays`]).
//! 5. It freezes the cgroups of the senders that no pacer holds back: evaders in debt, and paused
//!    processes that have no pacer or ignore theirs ([`owners`], [`freezes`]).
//!
//! Four times a second a tick starts with housekeeping, the work that reads files: it renews the
//! leases, and looks again at the devices, the module and the processes.
//!
//! The governor has no thread and never sleeps. Its caller asks how long the next tick may
//! [wait](Governor::interval), and reads the results from its [`GovernorOutput`].

mod delays;
mod evaders;
mod freezes;
mod input;
mod owners;
mod pauses;
mod pid_cgroups;
mod senders;
mod status;
mod strict;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use cordon_model::rdma::limit::{Enforce, Enforcement};
use cordon_policies::rdma::{Controller, Policy, SenderKey};
use cordon_tracer::core::target::TargetFilter;

use self::delays::AutoDelays;
use self::freezes::Freezes;
pub use self::freezes::objection_to_freezing;
pub use self::input::{
    Feedback, MeteredTraffic, Order, ProcessOnDevice, SenderActivity, SenderSample,
};
use self::owners::QueuePairOwners;
use self::pauses::{HeldSender, Pauses};
use self::pid_cgroups::PidCgroups;
use self::senders::Senders;
pub use self::status::{GovernorOutput, GovernorStatus};
use self::strict::EvasionDetector;
use crate::host::{CgroupTree, Host, System};
use crate::meters::Meters;

const HOUSEKEEPING_INTERVAL_NS: u64 = 250_000_000;
/// A limit's `user` is checked again this often.
const USER_CHECK_INTERVAL_NS: u64 = 2_000_000_000;
/// The most that a tick waits to learn whose a name is, or who runs in a cgroup.
const LOOKUP_TIMEOUT: Duration = Duration::from_millis(10);
/// With this long between two ticks, the pacers may have taken the daemon for dead and ended their
/// pauses.
const STALL_NS: u64 = 1_000_000_000;
/// With nothing to govern, only an order or feedback is worth a tick.
const IDLE_INTERVAL: Duration = Duration::from_secs(3600);

/// The state of the control loop.
pub struct Governor {
    system: Box<dyn System>,
    cgroups: Box<dyn CgroupTree>,
    output: Arc<GovernorOutput>,
    schedule: TickSchedule,

    // What has been ordered. After a release the policy is empty.
    policy: Arc<Policy>,
    pauses: Pauses,
    /// The policy can hold a sender back, or a pause does.
    is_governing: bool,

    // What is known of the senders.
    meters: Meters,
    pid_cgroups: PidCgroups,
    owners: QueuePairOwners,
    detector: EvasionDetector,

    // What holds them.
    controller: Controller,
    delays: AutoDelays,
    senders: Senders,
    freezes: Freezes,
}

/// When the work that not every tick does is next due.
#[derive(Default)]
struct TickSchedule {
    last_tick_ns: u64,
    housekeeping_ns: u64,
    user_check_ns: u64,
    /// Limits must be matched to senders anew.
    must_arrange: bool,
}

impl Governor {
    pub fn new(host: Host, target: TargetFilter) -> Self {
        Self {
            system: host.system,
            cgroups: host.cgroups,
            output: Arc::default(),
            schedule: TickSchedule::default(),
            policy: Arc::default(),
            pauses: Pauses::default(),
            is_governing: false,
            meters: Meters::default(),
            pid_cgroups: PidCgroups::new(target),
            owners: QueuePairOwners::default(),
            detector: EvasionDetector::default(),
            controller: Controller::default(),
            delays: AutoDelays::default(),
            senders: Senders::new(host.gates, host.module),
            freezes: Freezes::new(host.freezer),
        }
    }

    pub fn output(&self) -> Arc<GovernorOutput> {
        self.output.clone()
    }

    /// Readable when a sender in the module wants a tick.
    pub fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        self.senders.wake_fd()
    }

    /// How long the next tick may wait, unless something wakes the governor.
    pub fn interval(&self) -> Duration {
        if self.is_governing {
            self.controller.interval().min(self.detector.interval())
        } else {
            IDLE_INTERVAL.min(self.delays.interval())
        }
    }

    /// It takes effect in the next tick.
    pub fn obey(&mut self, order: Order) {
        match order {
            Order::Apply(policy) => {
                self.cgroups.forget_names();
                self.policy = policy.clone();
                let mut status = self.output.status();
                status.policy = policy;
                status.released = false;
            }
            Order::Pause(cgroup, duration) => {
                self.pauses.begin(cgroup, duration, self.system.now_ns());
            }
            Order::Resume(cgroup) => self.pauses.end(&cgroup),
            Order::Release => {
                self.policy = Arc::default();
                self.pauses = Pauses::default();
                self.output.status().released = true;
            }
        }
        self.schedule.make_all_due();
    }

    pub fn learn(&mut self, feedback: Feedback) {
        match feedback {
            Feedback::Meters(meters) => {
                self.meters = meters;
                self.schedule.make_all_due();
            }
            Feedback::Congestion(round) => {
                let paced = self.senders.paced().map(|(flow, _)| flow);
                let now_ns = self.system.now_ns();
                self.cgroups.wait_at_most(LOOKUP_TIMEOUT);
                self.delays
                    .tune(&round, &self.policy, &*self.cgroups, paced, now_ns);
            }
            Feedback::Round { began_ns, samples } => {
                for sample in samples {
                    self.owners.note(&sample, began_ns, &*self.system);
                    if let SenderActivity::Posted(Some(traffic)) = sample.activity {
                        self.detector.note(sample.sender, traffic);
                    }
                }
            }
        }
    }

    /// `rest` is the least time that will pass before the next tick.
    pub fn tick(&mut self, rest: Duration) {
        let began_ns = self.system.now_ns();
        self.pauses.expire(began_ns);
        if began_ns >= self.schedule.housekeeping_ns {
            self.keep_house(began_ns);
        }

        // Housekeeping can be slow, and grants must start from the true time.
        let now_ns = self.system.now_ns();
        if now_ns - self.schedule.last_tick_ns > STALL_NS {
            self.owners.forget_pauses();
        }
        self.schedule.last_tick_ns = now_ns;
        self.cgroups.wait_at_most(LOOKUP_TIMEOUT);
        self.schedule.must_arrange |= self.cgroups.take_changes();

        self.measure(now_ns);
        self.arrange(now_ns);
        let terms = self.controller.decide(rest);
        self.delays.expire(&self.policy, now_ns);
        self.senders
            .publish(terms, &self.pauses, &self.delays, now_ns);
        if let Some(longest) = self.delays.take_longest() {
            self.output.status().auto_delays = longest;
        }
        self.freeze(now_ns);
    }

    fn keep_house(&mut self, now_ns: u64) {
        self.schedule.housekeeping_ns = now_ns + HOUSEKEEPING_INTERVAL_NS;
        let system = &*self.system;
        let is_strict = self.policy.has(Enforce::Strict);
        let is_pacing = self.policy.has(Enforce::Pace) || self.policy.has(Enforce::Hardware);
        self.is_governing = is_strict || is_pacing || !self.pauses.is_empty();

        let devices = if self.is_governing {
            system.devices()
        } else {
            Vec::new()
        };
        let has_other_meter = devices
            .iter()
            .any(|device| device.is_soft_roce && self.meters.serve_strict(&device.name));
        self.detector
            .follow_driver(system, is_strict, has_other_meter, now_ns);
        self.senders.renew(self.is_governing, &devices, now_ns);

        self.pid_cgroups.refresh(self.is_governing, system);
        self.owners.refresh(!self.pauses.is_empty(), system);
        self.check_users_if_due(now_ns);

        let unmetered = self.unmetered_owners();
        self.output.add_throttled(self.senders.take_throttled());
        let mut status = self.output.status();
        status.devices = devices;
        status.module = self.senders.module_state();
        status.wire_meter = self.detector.wire_state();
        status.unmetered = unmetered;
        status.paced.forget_departed(now_ns);
    }

    fn check_users_if_due(&mut self, now_ns: u64) {
        let limits = self.policy.limits();
        if now_ns >= self.schedule.user_check_ns && limits.iter().any(|limit| limit.user.is_some())
        {
            self.cgroups.forget_users();
            self.schedule.user_check_ns = now_ns + USER_CHECK_INTERVAL_NS;
            self.schedule.must_arrange = true;
        }
    }

    /// Those that could send with nothing to pace them, and nothing to see it.
    fn unmetered_owners(&mut self) -> Vec<SenderKey> {
        let mut unmetered = Vec::new();
        if !self.is_governing {
            return unmetered;
        }
        for sender in self.owners.senders() {
            let ProcessOnDevice { pid, device } = sender;
            // The kernel source counts by the module's tracepoints, which a blind module never
            // fires.
            let is_metered =
                self.meters.see_past_gate(device) && !self.senders.module_is_blind_to(device);
            if !is_metered
                && !self.senders.could_pace(sender)
                && let Some(cgroup) = self.pid_cgroups.cgroup(*pid, &*self.system)
            {
                unmetered.push(SenderKey::new(cgroup, device, Some(*pid)));
            }
        }
        unmetered
    }

    /// Reads the pacers, and charges evaders for what went past theirs.
    fn measure(&mut self, now_ns: u64) {
        // First, so that whatever the wire shows has had its chance to be paid for.
        self.detector.read_wire();
        let readings = self.senders.read(now_ns);
        self.controller.observe(&readings, now_ns);

        let system = &*self.system;
        let strict_cgroup = |sender: &ProcessOnDevice| {
            let cgroup = self.pid_cgroups.cgroup(sender.pid, system)?;
            let can_be_held = self
                .policy
                .is_strict(cgroup, &sender.device, &*self.cgroups)
                && objection_to_freezing(cgroup, system).is_none();
            can_be_held.then(|| cgroup.to_owned())
        };
        let payments = self.senders.payments(&readings);
        for evasion in self.detector.settle(payments, strict_cgroup, now_ns) {
            self.senders.charge(evasion, now_ns);
        }
    }

    /// Brings the list of senders up to date, and matches the limits to them if need be.
    fn arrange(&mut self, now_ns: u64) {
        let has_changed = if self.is_governing {
            self.senders
                .refresh(&mut self.pid_cgroups, &*self.system, &*self.cgroups, now_ns)
        } else {
            self.senders.lift_all(now_ns)
        };
        if has_changed || self.schedule.must_arrange {
            self.schedule.must_arrange = false;
            let flows = self.senders.flows();
            self.controller
                .arrange(&flows, &self.policy, &*self.cgroups);
            self.output.status().paced.set(self.senders.paced(), now_ns);
        }
    }

    fn freeze(&mut self, now_ns: u64) {
        let paused = self.paused_without_pacer(now_ns);
        let mut wanted: BTreeSet<&str> = self.senders.evaders_in_debt().collect();
        wanted.extend(paused.iter().map(String::as_str));
        self.freezes
            .hold_only(&wanted, &*self.system, &*self.cgroups);

        let mut held = Vec::new();
        if !self.pauses.is_empty() {
            for (flow, pacer) in self.senders.paced() {
                held.push(HeldSender {
                    cgroup: flow.cgroup,
                    by: Ok(pacer),
                });
            }
            for cgroup in &paused {
                let by = self.outcome_of_freezing(cgroup);
                held.push(HeldSender { cgroup, by });
            }
        }
        let pauses = self.pauses.statuses(&held, now_ns);

        // Locked only now, so that the API never waits for a write to a cgroup.
        let mut status = self.output.status();
        status.freeze_failures.clone_from(self.freezes.failures());
        status.pauses = pauses;
    }

    /// The cgroups of the paused processes that no pacer holds.
    fn paused_without_pacer(&mut self, now_ns: u64) -> BTreeSet<String> {
        let mut cgroups = BTreeSet::new();
        if self.pauses.is_empty() {
            return cgroups;
        }
        for (sender, owner) in self.owners.iter_mut() {
            match self.pid_cgroups.cgroup(sender.pid, &*self.system) {
                Some(cgroup) if self.pauses.hold(cgroup) => {
                    owner.pause(now_ns);
                    if owner.must_be_frozen(self.senders.is_known_to_pace(sender)) {
                        cgroups.insert(cgroup.to_owned());
                    }
                }
                _ => owner.resume(),
            }
        }
        cgroups
    }

    fn outcome_of_freezing(&self, cgroup: &str) -> Result<Enforcement, String> {
        match self.freezes.failures().get(cgroup) {
            Some(error) => Err(format!(
                "a sender in {cgroup} has no pacer, and cannot be frozen: {error}"
            )),
            None => Ok(Enforcement::Freezer),
        }
    }
}

impl TickSchedule {
    fn make_all_due(&mut self) {
        self.housekeeping_ns = 0;
        self.must_arrange = true;
    }
}
