//! The delays of `send_delay = "auto"`, between the tuner that sets them and the pacers.

use std::time::Duration;

use cordon_model::cgroup_path::lineage;
use cordon_policies::rdma::{CongestionRound, DelayTuner, Flow, Hierarchy, Policy, RoundSender};
use rustc_hash::{FxHashMap, FxHashSet};

use super::ProcessOnDevice;

/// Delays end when no round has come for this long: nothing is sent, or the meters have failed.
const VALIDITY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct AutoDelays {
    tuner: DelayTuner,
    applied: FxHashMap<ProcessOnDevice, u64>,
    /// `None` while the tuner is at rest.
    tuned_ns: Option<u64>,
    has_changed: bool,
}

/// For each cgroup and device, the longest delay in the subtree.
#[derive(Clone, Default)]
pub struct LongestDelays(FxHashMap<String, Vec<LongestDelay>>);

#[derive(Clone)]
pub struct LongestDelay {
    pub device: String,
    /// False under `observe`.
    pub is_applied: bool,
    pub delay_ns: u64,
}

impl AutoDelays {
    pub fn tune<'a>(
        &mut self,
        round: &CongestionRound,
        policy: &Policy,
        hierarchy: &dyn Hierarchy,
        paced: impl Iterator<Item = Flow<'a>>,
        now_ns: u64,
    ) {
        let paced: FxHashSet<_> = paced.map(|flow| (flow.pid, flow.device)).collect();
        let has_pacer = |sender: &RoundSender| paced.contains(&(sender.pid, &sender.device));
        self.tuner.tune(round, policy, hierarchy, has_pacer, now_ns);
        self.tuned_ns = Some(now_ns);
        self.follow_tuner();
    }

    /// Ends the delays if they are stale, or if the policy has no more use for them.
    pub fn expire(&mut self, policy: &Policy, now_ns: u64) {
        if let Some(tuned_ns) = self.tuned_ns
            && (now_ns - tuned_ns >= VALIDITY.as_nanos() as u64 || !policy.has_auto_delay())
        {
            self.tuned_ns = None;
            self.tuner.lift();
            self.follow_tuner();
        }
    }

    fn follow_tuner(&mut self) {
        self.has_changed = true;
        self.applied.clear();
        for delay in self.tuner.delays().iter().filter(|delay| delay.is_applied) {
            let sender = ProcessOnDevice::new(delay.pid, &delay.device);
            self.applied.insert(sender, delay.delay_ns);
        }
    }

    /// How long the next tick may wait.
    pub fn interval(&self) -> Duration {
        self.tuned_ns.map_or(Duration::MAX, |_| VALIDITY)
    }

    /// 0 for none.
    pub fn of(&self, sender: &ProcessOnDevice) -> u64 {
        self.applied.get(sender).copied().unwrap_or(0)
    }

    /// `None` if nothing has happened since this was last asked.
    pub fn take_longest(&mut self) -> Option<LongestDelays> {
        if !std::mem::take(&mut self.has_changed) {
            return None;
        }
        let mut longest = LongestDelays::default();
        for delay in self.tuner.delays() {
            for cgroup in lineage(&delay.cgroup) {
                let known = longest.0.entry(cgroup.to_owned()).or_default();
                let is_alike = |other: &&mut LongestDelay| {
                    other.device == delay.device && other.is_applied == delay.is_applied
                };
                match known.iter_mut().find(is_alike) {
                    Some(other) => other.delay_ns = other.delay_ns.max(delay.delay_ns),
                    None => known.push(LongestDelay {
                        device: delay.device.clone(),
                        is_applied: delay.is_applied,
                        delay_ns: delay.delay_ns,
                    }),
                }
            }
        }
        Some(longest)
    }
}

impl LongestDelays {
    pub fn within(&self, cgroup: &str) -> &[LongestDelay] {
        self.0.get(cgroup).map_or(&[], Vec::as_slice)
    }
}
