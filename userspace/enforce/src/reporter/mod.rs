//! The half of the control loop that runs on the session's thread.
//!
//! The [`LimitReporter`] sees every event. At the end of each round it passes the governor what the
//! meters saw of each process, and takes back how long each sender has waited. It gives the same
//! traffic to the auditor, which sets it against the limits, so that no limit is shown as held on
//! the governor's word alone.

mod capabilities;
mod congestion;
mod samples;
mod unposted;

use std::sync::Arc;
use std::time::Duration;

use cordon_model::health::OBSERVATION_STATUS;
use cordon_model::rdma;
use cordon_model::rdma::limit::{Enforcement, LimitRow, Limits, Pause};
use cordon_model::{Event, ProbeState};
use cordon_policies::rdma::{Auditor, LimitMatch, Policy};

pub(crate) use self::capabilities::HostCapabilities;
pub(crate) use self::congestion::{CongestionSamples, show_auto_delay};
use self::samples::RoundSamples;
use self::unposted::UnpostedTraffic;
use crate::EnforcerHandle;
use crate::governor::{Feedback, SenderActivity};
use crate::host::{CgroupTree, HostCgroups, Linux, System};
use crate::meters::Meters;

/// The most that a round or a request waits to learn whose a name is, or who runs in a cgroup.
const LOOKUP_TIMEOUT: Duration = Duration::from_millis(200);
const RELEASED: &str = "`cordon release --all` has lifted it until the next reload";
const UNCONFIRMED: &str = "senders are still paced, but no meter can confirm it while \
                           observation fails; see the daemon's log";

/// Feeds the governor from a session's events, and reports the status of each limit and pause.
pub struct LimitReporter {
    governor: EnforcerHandle,
    cgroups: HostCgroups,
    /// The policy that the auditor knows, and whether it has been lifted.
    policy: Arc<Policy>,
    released: bool,
    auditor: Auditor,
    unposted: UnpostedTraffic,
    samples: RoundSamples,
    congestion: CongestionSamples,
    meters: Meters,
    /// As the governor last had them.
    sent_meters: Meters,
    observation_fails: bool,
}

impl LimitReporter {
    pub(crate) fn new(governor: EnforcerHandle) -> Self {
        Self {
            governor,
            cgroups: HostCgroups::find(),
            policy: Arc::default(),
            released: false,
            auditor: Auditor::default(),
            unposted: UnpostedTraffic::default(),
            samples: RoundSamples::default(),
            congestion: CongestionSamples::default(),
            meters: Meters::default(),
            sent_meters: Meters::default(),
            observation_fails: false,
        }
    }

    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::Probe(probe) if probe.name == OBSERVATION_STATUS => {
                self.observation_fails = probe.state == ProbeState::Failed;
            }
            Event::Rdma(event) => self.observe_rdma(event),
            _ => {}
        }
    }

    fn observe_rdma(&mut self, event: &rdma::Event) {
        self.meters.observe(event);
        self.samples.observe(event);
        self.congestion.observe(event);
        match event {
            rdma::Event::Traffic(traffic) => {
                self.auditor.add_traffic(traffic);
                self.unposted.note_posted(traffic);
            }
            rdma::Event::Remote(remote) => self.auditor.add_remote(remote),
            rdma::Event::Unattributed { device, bytes } => {
                self.auditor.add_unattributed(device, *bytes);
            }
            _ => {}
        }
    }

    /// Ends a round, and gives the events that the governor has for it.
    pub fn poll(&mut self) -> Vec<Event> {
        let now_ns = Linux.now_ns();
        self.check_wire();
        if self.meters != self.sent_meters {
            self.sent_meters = self.meters.clone();
            self.governor
                .feed_back(Feedback::Meters(self.meters.clone()));
        }
        if let Some(round) = self.samples.end_round(now_ns) {
            self.governor.feed_back(round);
        }

        let status = self.governor.output().status();
        let policy = status.policy.clone();
        let released = status.released;
        drop(status);
        self.follow_policy(policy, released);
        let has_auto_delay = self.policy.has_auto_delay() && !released;
        if let Some(round) = self.congestion.end_round(has_auto_delay, now_ns) {
            self.governor.feed_back(round);
        }

        let mut events = Vec::new();
        for wait in self.governor.output().take_throttled() {
            self.auditor.add_wait(&wait);
            events.push(Event::Rdma(rdma::Event::Throttled(wait.throttled)));
        }

        self.cgroups.forget_users();
        self.cgroups.wait_at_most(LOOKUP_TIMEOUT);
        let exists = |cgroup: &str| self.cgroups.exists(cgroup);
        self.auditor
            .end_period_if_due(&self.policy, &self.cgroups, exists, now_ns);
        events
    }

    /// Counts the packets on Soft-RoCE that no post explains, while anything is governed.
    fn check_wire(&mut self) {
        for traffic in self.unposted.take(self.governor.target_filter(), &Linux) {
            self.auditor.add_traffic(&traffic);
            // With no amount, since `strict` has a meter of its own on the wire.
            let activity = SenderActivity::Posted(None);
            self.samples
                .add(traffic.sender.pid, &traffic.device, activity);
        }

        let output = self.governor.output();
        let mut devices: Vec<String> = output.status().soft_roce_devices().cloned().collect();
        let posts_are_counted = devices.iter().all(|name| self.meters.have_source(name));
        self.unposted
            .follow_driver(&Linux, !devices.is_empty() && posts_are_counted);
        if !self.unposted.is_metering() {
            devices.clear();
        }
        self.meters.set_wire_metered(&devices);
    }

    fn follow_policy(&mut self, policy: Arc<Policy>, released: bool) {
        if !Arc::ptr_eq(&policy, &self.policy) {
            self.auditor
                .change_policy(&self.policy, &policy, !self.released);
            self.cgroups.forget_names();
            self.policy = policy;
        }
        self.released = released;
    }

    /// What `cordon policy show` prints.
    pub fn limits(&mut self) -> Limits {
        // A copy, so that the governor never waits for a walk of the cgroups.
        let status = self.governor.output().status().clone();
        self.follow_policy(status.policy.clone(), status.released);
        let hardware = self.governor.hardware_status();
        let capabilities = HostCapabilities {
            status: &status,
            hardware: &hardware,
            meters: &self.meters,
            target: self.governor.target_filter(),
            system: &Linux,
        };

        self.cgroups.wait_at_most(LOOKUP_TIMEOUT);
        let matches = self.policy.expand(&self.cgroups);
        let warnings = [
            hardware.warnings.clone(),
            self.unknown_users(),
            self.policy.warnings(&matches),
            self.policy
                .guarantee_warnings(&matches, &self.meters.devices()),
        ];
        Limits {
            limits: self.limit_rows(&matches, &capabilities),
            pauses: self.pause_rows(&capabilities),
            released: status.released,
            warnings: warnings.concat(),
            policy_error: self.governor.policy_error(),
        }
    }

    fn limit_rows(&self, matches: &[LimitMatch], capabilities: &HostCapabilities) -> Vec<LimitRow> {
        let devices = self.meters.devices();
        let mut rows =
            self.auditor
                .rows(&self.policy, &self.cgroups, matches, &devices, capabilities);
        for row in &mut rows {
            show_auto_delay(row, capabilities.status, &self.meters);
        }
        let reason = if self.released {
            RELEASED
        } else if self.observation_fails {
            UNCONFIRMED
        } else {
            return rows;
        };
        for row in &mut rows {
            row.guarantee_met = None;
            if row.enforcement != Enforcement::Observe {
                *row = std::mem::take(row).unenforced(reason.into());
                row.functions.retain(|function| function.is_held());
            }
        }
        rows
    }

    fn pause_rows(&self, capabilities: &HostCapabilities) -> Vec<Pause> {
        let mut rows = Vec::new();
        for pause in &capabilities.status.pauses {
            let row = pause.row.clone();
            if self.observation_fails {
                rows.push(row.unenforced(UNCONFIRMED.into()));
            } else {
                rows.push(self.auditor.audit_pause(row, pause.began_ns, capabilities));
            }
        }
        rows
    }

    fn unknown_users(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for limit in self.policy.limits() {
            if let Some(user) = &limit.user
                && self.cgroups.user_id(user).is_none()
            {
                warnings.push(format!(
                    "{}: there is no user {user}, or the directory has yet to answer",
                    limit.origin
                ));
            }
        }
        warnings
    }
}
