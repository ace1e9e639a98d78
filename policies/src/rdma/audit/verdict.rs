//! What holds a limit or a pause, or why nothing does.

use std::collections::BTreeSet;

use cordon_model::cgroup_path::is_within;
use cordon_model::rdma::limit::{BYTES, Enforce, Enforcement, Limit, Pause};

use super::hardware::{NIC_FALLS_SHORT, needs_pacer};
use super::rates::RateExcess;
use super::usage::{Period, SenderKey, Usage};
use super::{Auditor, Capabilities, PAUSE_GRACE_NS, named_device};
use crate::rdma::quota::Quota;

/// Libraries read a few bytes to flush a connection or to fetch a key. Less than this a second is
/// such a read, unless it is more than this part of the limit.
const NEGLIGIBLE_BYTES_PER_SECOND: f64 = 4096.0;
const NEGLIGIBLE_PART: f64 = 0.01;

const UNPACED: &str =
    "a sender is not paced; start it with `cordon run`, or set enforce = \"strict\"";
const SERVES_READS: &str = "it serves its peers' reads, which only their own side can hold back";

/// All that is known of one sender.
#[derive(Clone, Copy, Default)]
pub struct SenderFacts {
    /// In the last whole period.
    pub usage: Usage,
    /// In that period, or since.
    pub has_posted: bool,
    pub pacer: Option<Enforcement>,
    pub is_unmetered: bool,
}

/// A sender that a limit covers.
#[derive(Clone, Copy)]
pub struct CoveredSender<'a> {
    pub key: &'a SenderKey,
    pub facts: &'a SenderFacts,
}

/// What a row says of a limit's enforcement. Its methods take the limit as the row shows it, with
/// the cgroup and the device that it matched.
#[derive(Default)]
pub struct LimitVerdict {
    /// What holds each sender.
    pub levels: BTreeSet<Enforcement>,
    /// The pacers that they have, whether or not those hold them.
    pub pacers: BTreeSet<Enforcement>,
    pub reason: Option<String>,
    pub unenforced_bytes: f64,
    /// Every function that it names or uses has its rate.
    pub is_in_hardware: bool,
    /// One of those carries traffic that no meter sees, so its use is unknown.
    pub is_unmetered: bool,
}

impl LimitVerdict {
    /// The first reason stays.
    pub(super) fn fail(&mut self, reason: String) {
        self.levels.insert(Enforcement::Unenforced);
        self.reason.get_or_insert(reason);
    }

    /// By what there is to hold each sender with, and to meter it.
    pub fn judge_senders(
        &mut self,
        limit: &Limit,
        senders: &[CoveredSender],
        capabilities: &dyn Capabilities,
    ) {
        let is_strict = limit.enforce == Enforce::Strict;
        for sender in senders {
            let facts = sender.facts;
            if let Some(pacer) = facts.pacer {
                self.pacers.insert(pacer);
            } else if !facts.has_posted && !facts.is_unmetered {
                continue;
            }
            if self.is_in_hardware && !needs_pacer(limit) {
                continue;
            }
            match sender.held_by(is_strict, capabilities) {
                Ok(level) => {
                    self.levels.insert(level);
                }
                Err(reason) => {
                    self.fail(reason);
                    if facts.pacer.is_none() {
                        self.unenforced_bytes += facts.usage.bytes;
                    }
                }
            }
        }

        // A limit that could not be strict must say so before a job relies on it.
        if is_strict
            && self.levels.is_empty()
            && let Some(reason) = capabilities.strict_obstacle(&limit.cgroup, named_device(limit))
        {
            self.fail(reason);
        }
    }

    /// By what the meters saw in the last period, whatever the pacers say.
    pub fn judge_use(
        &mut self,
        limit: &Limit,
        used: &Usage,
        excess: Option<&RateExcess>,
        period: &Period,
        capabilities: &dyn Capabilities,
    ) {
        if let Some(excess) = excess {
            let cause = match limit.enforce {
                Enforce::Strict => "the freezer has yet to catch up",
                _ if self.is_in_hardware && excess.is_of_bytes() => NIC_FALLS_SHORT,
                _ => "a sender goes past its pacer, which enforce = \"strict\" can stop",
            };
            self.fail(format!("{}: {cause}", excess.reason()));
            self.unenforced_bytes = self.unenforced_bytes.max(excess.bytes);
        }

        let quota = Quota::of_either(limit, BYTES);
        let rate = quota.map_or(f64::INFINITY, |quota| quota.per_second);
        let negligible = NEGLIGIBLE_BYTES_PER_SECOND.min(rate * NEGLIGIBLE_PART);
        let room = quota.map_or(0.0, |quota| quota.most_in(period.seconds) - used.bytes);
        // A function's rate holds back all that it sends, the answers to reads included.
        let nic_holds_reads = self.is_in_hardware && used.served_bytes <= room;
        if used.served_bytes > negligible * period.seconds && !nic_holds_reads {
            self.fail(SERVES_READS.into());
            self.unenforced_bytes += used.served_bytes;
        }

        // Unexplained traffic casts no doubt on a limit that would hold even if all of it were the
        // limit's own.
        if let Some(reason) = unexplained(period, |device| limit.covers(device), room)
            && capabilities.uses_rdma(&limit.cgroup)
        {
            self.fail(reason);
        }
    }
}

impl CoveredSender<'_> {
    /// What holds it to a limit, or why nothing does.
    fn held_by(
        &self,
        is_strict: bool,
        capabilities: &dyn Capabilities,
    ) -> Result<Enforcement, String> {
        let device = &self.key.device;
        if is_strict {
            let obstacle = capabilities.strict_obstacle(&self.key.cgroup, Some(device));
            return obstacle.map_or(Ok(Enforcement::Freezer), Err);
        }
        if let Some(pacer) = self.facts.pacer {
            return capabilities.meter_obstacle(device).map_or(Ok(pacer), Err);
        }
        if let Some(obstacle) = capabilities.module_obstacle(device) {
            return Err(format!("a sender is not paced: {obstacle}"));
        }
        match self.key.pid {
            Some(pid) if !self.facts.has_posted => Err(format!(
                "process {pid} has a queue pair but no gate, and no meter would see it send; \
                 start it with `cordon run`"
            )),
            _ => Err(UNPACED.into()),
        }
    }
}

/// A reason for doubt, if the devices sent more than `room` bytes that no source explains.
fn unexplained(period: &Period, covers: impl Fn(&str) -> bool, room: f64) -> Option<String> {
    let by_device = period.unattributed_bytes.iter();
    let covered: Vec<_> = by_device.filter(|(device, _)| covers(device)).collect();
    let bytes: f64 = covered.iter().map(|(_, bytes)| *bytes).sum();
    if bytes <= room.max(NEGLIGIBLE_BYTES_PER_SECOND * period.seconds) {
        return None;
    }
    let (heaviest, _) = covered.iter().max_by(|(_, a), (_, b)| a.total_cmp(b))?;
    Some(format!(
        "{heaviest} sends traffic that no source explains, which may be its own; \
         see `cordon doctor`"
    ))
}

impl Auditor {
    /// Marks a pause as unenforced if the meters disagree with it, or could not.
    pub fn audit_pause(
        &self,
        pause: Pause,
        began_ns: u64,
        capabilities: &dyn Capabilities,
    ) -> Pause {
        let Some(period) = &self.last else {
            return pause;
        };
        let reason = breach_of_pause(&pause.cgroup, began_ns, period, capabilities)
            .or_else(|| missing_meter(&pause.cgroup, capabilities));
        match reason {
            Some(reason) => pause.unenforced(reason),
            None => pause,
        }
    }
}

fn breach_of_pause(
    cgroup: &str,
    began_ns: u64,
    period: &Period,
    capabilities: &dyn Capabilities,
) -> Option<String> {
    let senders = period.senders.iter();
    let within = senders.filter(|(sender, _)| is_within(&sender.cgroup, cgroup));
    let used = Usage::sum(within.map(|(_, usage)| usage));
    if used.served_bytes > NEGLIGIBLE_BYTES_PER_SECOND * period.seconds {
        return Some(SERVES_READS.into());
    }

    let was_paused_throughout = period.began_ns >= began_ns + PAUSE_GRACE_NS;
    if !was_paused_throughout {
        return None;
    }
    if used.has_posted() {
        return Some("it has gone on sending since the pause began".into());
    }
    unexplained(period, |_| true, 0.0).filter(|_| capabilities.uses_rdma(cgroup))
}

fn missing_meter(cgroup: &str, capabilities: &dyn Capabilities) -> Option<String> {
    let paced = capabilities.paced();
    paced
        .iter()
        .filter(|(sender, _)| is_within(&sender.cgroup, cgroup))
        .find_map(|(sender, _)| capabilities.meter_obstacle(&sender.device))
}
