//! `send_delay = "auto"`: a delay before each send, for as long as that gets more through.
//!
//! In each round the [`DelayTuner`] takes what every sender posted, and what the ports' counters
//! gained. The counters say that a device is congested, but not whether a delay would help: a bad
//! cable or another host's traffic raises them too. So for each device a [`search`] tries delays,
//! and keeps one only if the counters ease and the goodput rises. It works with the device's total
//! rate, which [`ceiling`] turns into delays, for the heaviest senders first.
//!
//! Under `observe` no delay is tried, so nothing can be learnt. A sender is then shown with the delay
//! that a search would start from.

mod ceiling;
mod load;
mod rest;
mod search;

use std::collections::{BTreeMap, VecDeque};

use cordon_model::cgroup_path::lineage;
use cordon_model::rdma::PortSample;
use cordon_model::rdma::limit::{Enforce, Limit};
use rustc_hash::FxHashMap;

pub use self::ceiling::LONGEST_AUTO_DELAY_NS;
use self::ceiling::{SenderLoad, lowest_ceiling, next_delays, spare_light_senders};
use self::load::PortLoad;
use self::search::{Aim, Search, WATCH_ROUNDS};
use super::{Hierarchy, Policy};

/// No delay takes a cgroup below this many times its `min_rate`.
const GUARANTEE_MARGIN: f64 = 1.05;

/// What the meters saw in one round.
#[derive(Default)]
pub struct CongestionRound {
    pub seconds: f64,
    pub senders: Vec<RoundSender>,
    /// At most one for each port.
    pub ports: Vec<PortSample>,
}

/// What one process posted on one device.
#[derive(Clone, Default)]
pub struct RoundSender {
    pub pid: u32,
    pub cgroup: String,
    pub device: String,
    /// Without reads, whose data comes the other way.
    pub bytes: u64,
    pub messages: u64,
}

/// A sender's delay, which is never 0.
#[derive(Clone)]
pub struct AutoDelay {
    pub pid: u32,
    pub cgroup: String,
    pub device: String,
    pub delay_ns: u64,
    /// False under `observe`.
    pub is_applied: bool,
}

/// Has no clock and touches no pacer, so it can be simulated.
#[derive(Default)]
pub struct DelayTuner {
    devices: BTreeMap<String, DeviceTuner>,
    delays: Vec<AutoDelay>,
}

#[derive(Default)]
struct DeviceTuner {
    search: Search,
    lowest_ceiling: f64,
    /// The delays in force, by pid.
    applied: FxHashMap<u32, u64>,
    /// The last few rounds, for `observe`.
    recent: VecDeque<PortLoad>,
}

/// A sender, with what the policy says of it.
struct TunedSender<'a> {
    posted: &'a RoundSender,
    load: SenderLoad,
    /// A limit with `auto` that only observes covers it, and none that is enforced.
    is_observed: bool,
}

/// A limit at one cgroup that it matches.
struct MatchedLimit<'a> {
    cgroup: &'a str,
    index: usize,
    limit: &'a Limit,
}

impl DelayTuner {
    pub fn delays(&self) -> &[AutoDelay] {
        &self.delays
    }

    /// Ends every delay. What has been learnt of delays that do not help is kept.
    pub fn lift(&mut self) {
        self.delays.clear();
        self.devices.values_mut().for_each(DeviceTuner::lift);
    }

    /// Works out the [delays](Self::delays) for the next round.
    pub fn tune(
        &mut self,
        round: &CongestionRound,
        policy: &Policy,
        hierarchy: &dyn Hierarchy,
        has_pacer: impl Fn(&RoundSender) -> bool,
        now_ns: u64,
    ) {
        let mut by_device: BTreeMap<&str, Vec<TunedSender>> = BTreeMap::new();
        for mut sender in match_limits(round, policy, hierarchy) {
            sender.load.may_be_delayed &= has_pacer(sender.posted);
            let device = &sender.posted.device;
            by_device.entry(device).or_default().push(sender);
        }

        self.delays.clear();
        for (device, tuner) in &mut self.devices {
            if !by_device.contains_key(device.as_str()) {
                tuner.lift();
            }
        }
        for (device, senders) in by_device {
            let mut ports = round.ports.iter().filter(|port| port.device == device);
            // A gate can name any device, so only those with ports are remembered.
            if ports.clone().next().is_none() && !self.devices.contains_key(device) {
                continue;
            }
            let bytes = senders.iter().map(|sender| sender.posted.bytes as f64);
            let load = PortLoad::of_round(round.seconds, bytes.sum(), &mut ports);
            let tuner = self.devices.entry(device.to_owned()).or_default();
            let applied = tuner.apply(&senders, &load, now_ns);
            self.delays.extend(listed(&senders, applied, true));
            let observed = tuner.observe(&senders, load);
            self.delays.extend(listed(&senders, observed, false));
        }
    }
}

impl DeviceTuner {
    fn lift(&mut self) {
        self.search.abandon();
        self.applied.clear();
        self.recent.clear();
    }

    /// A delay for each sender, or none at all.
    fn apply(&mut self, senders: &[TunedSender], load: &PortLoad, now_ns: u64) -> Vec<u64> {
        let earlier = std::mem::take(&mut self.applied);
        let with_its_delay = |sender: &TunedSender| SenderLoad {
            auto_delay_ns: earlier.get(&sender.posted.pid).copied().unwrap_or(0),
            ..sender.load
        };
        let mut loads: Vec<SenderLoad> = senders.iter().map(with_its_delay).collect();
        spare_light_senders(&mut loads);
        if !loads.iter().any(|load| load.may_be_delayed) {
            self.search.abandon();
            return Vec::new();
        }

        if self.search.aim().is_none() {
            self.lowest_ceiling = lowest_ceiling(&loads);
        }
        self.search.advance(load, !earlier.is_empty(), now_ns);
        let Some(aim) = self.search.aim() else {
            return Vec::new();
        };
        let delays = next_delays(&loads, aim, self.lowest_ceiling);
        for (sender, &delay_ns) in senders.iter().zip(&delays) {
            if delay_ns > 0 {
                self.applied.insert(sender.posted.pid, delay_ns);
            }
        }
        delays
    }

    /// The delays with which a search would start on the observed senders.
    fn observe(&mut self, senders: &[TunedSender], load: PortLoad) -> Vec<u64> {
        if self.recent.len() == WATCH_ROUNDS as usize {
            self.recent.pop_front();
        }
        self.recent.push_back(load);
        let mut baseline = PortLoad::default();
        self.recent.iter().for_each(|round| baseline.add(round));
        if baseline.rounds < WATCH_ROUNDS || !baseline.is_congested() {
            return Vec::new();
        }

        let as_if_enforced = |sender: &TunedSender| SenderLoad {
            may_be_delayed: sender.is_observed,
            ..sender.load
        };
        let mut loads: Vec<SenderLoad> = senders.iter().map(as_if_enforced).collect();
        spare_light_senders(&mut loads);
        next_delays(&loads, Aim::to_drain(&baseline), lowest_ceiling(&loads))
    }
}

fn listed(
    senders: &[TunedSender],
    delays: Vec<u64>,
    is_applied: bool,
) -> impl Iterator<Item = AutoDelay> {
    let delayed = senders.iter().zip(delays).filter(|(_, delay)| *delay > 0);
    delayed.map(move |(sender, delay_ns)| AutoDelay {
        pid: sender.posted.pid,
        cgroup: sender.posted.cgroup.clone(),
        device: sender.posted.device.clone(),
        delay_ns,
        is_applied,
    })
}

fn match_limits<'a>(
    round: &'a CongestionRound,
    policy: &'a Policy,
    hierarchy: &dyn Hierarchy,
) -> Vec<TunedSender<'a>> {
    let mut limits_at = FxHashMap::default();
    let mut limits_on = Vec::new();
    let mut guaranteed_bytes: FxHashMap<_, f64> = FxHashMap::default();
    for sender in &round.senders {
        let mut limits = Vec::new();
        for cgroup in lineage(&sender.cgroup) {
            let look_up = || policy.at(cgroup, hierarchy);
            for &(index, limit) in limits_at.entry(cgroup).or_insert_with(look_up).iter() {
                if limit.covers(&sender.device) {
                    limits.push(MatchedLimit {
                        cgroup,
                        index,
                        limit,
                    });
                }
            }
        }
        for matched in limits.iter().filter(|matched| matched.min_rate().is_some()) {
            *guaranteed_bytes.entry(matched.key(sender)).or_default() += sender.bytes as f64;
        }
        limits_on.push(limits);
    }

    let mut senders = Vec::new();
    for (posted, limits) in round.senders.iter().zip(limits_on) {
        // The part of what its cgroup sends that is guaranteed.
        let guaranteed_part = |matched: &MatchedLimit| {
            Some(matched.min_rate()? * round.seconds / guaranteed_bytes[&matched.key(posted)])
        };
        let part = limits.iter().filter_map(guaranteed_part);
        let part = part.fold(0.0, f64::max);
        senders.push(TunedSender::new(posted, &limits, part, round.seconds));
    }
    senders
}

impl<'a> MatchedLimit<'a> {
    fn is_enforced(&self) -> bool {
        self.limit.enforce != Enforce::Observe
    }

    fn min_rate(&self) -> Option<f64> {
        let min_rate = self.limit.min_bytes_per_second;
        min_rate.filter(|_| self.is_enforced())
    }

    /// The same for all the senders that share it.
    fn key(&self, sender: &'a RoundSender) -> (&'a str, usize, Option<&'a str>) {
        let device = self.limit.device.as_ref().map(|_| sender.device.as_str());
        (self.cgroup, self.index, device)
    }
}

impl<'a> TunedSender<'a> {
    fn new(
        posted: &'a RoundSender,
        limits: &[MatchedLimit],
        guaranteed_part: f64,
        seconds: f64,
    ) -> Self {
        let mut enforced = limits.iter().filter(|matched| matched.is_enforced());
        let fixed = enforced.clone();
        let fixed = fixed.filter_map(|matched| matched.limit.send_delay_ns);
        let is_auto = |matched: &MatchedLimit| matched.limit.auto_send_delay;
        let is_enforced = enforced.any(is_auto);
        let has_spare = guaranteed_part < 1.0 && posted.messages > 0;

        let bytes_per_second = posted.bytes as f64 / seconds;
        Self {
            posted,
            is_observed: has_spare && !is_enforced && limits.iter().any(is_auto),
            load: SenderLoad {
                bytes_per_second,
                messages_per_second: posted.messages as f64 / seconds,
                may_be_delayed: has_spare && is_enforced,
                auto_delay_ns: 0,
                fixed_delay_ns: fixed.max().unwrap_or(0),
                guaranteed: bytes_per_second * guaranteed_part.min(1.0) * GUARANTEE_MARGIN,
            },
        }
    }
}
