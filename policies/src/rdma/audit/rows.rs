//! The rows of `cordon policy show`: each limit's use, beside its verdict.

use std::collections::{BTreeMap, BTreeSet};

use cordon_model::rdma::limit::{Enforce, Enforcement, Limit, LimitRow};
use rustc_hash::FxHashMap;

use super::hardware::functions_of;
use super::rates::RateAudit;
use super::usage::{SenderKey, Usage};
use super::verdict::{CoveredSender, LimitVerdict, SenderFacts};
use super::{
    Auditor, Capabilities, RowHistory, RowKey, is_per_device, named_device, rows_covering,
};
use crate::rdma::{Hierarchy, LimitMatch, Policy};

type SendersByRow<'a> = BTreeMap<RowKey, Vec<CoveredSender<'a>>>;

impl Auditor {
    /// A row for each of `matches`, which come from [`Policy::expand`]. A limit on each device has
    /// one for each of `devices`.
    pub fn rows(
        &self,
        policy: &Policy,
        hierarchy: &dyn Hierarchy,
        matches: &[LimitMatch],
        devices: &[String],
        capabilities: &dyn Capabilities,
    ) -> Vec<LimitRow> {
        let senders = self.senders(capabilities);
        let mut by_row = SendersByRow::new();
        for (key, facts) in &senders {
            for row in rows_covering(key, policy, hierarchy) {
                by_row
                    .entry(row)
                    .or_default()
                    .push(CoveredSender { key, facts });
            }
        }

        let mut rows = Vec::new();
        for matched in matches {
            let limit = &policy.limits()[matched.limit];
            for key in keys_of(matched, limit, devices, &by_row) {
                let senders = by_row.get(&key).map(Vec::as_slice).unwrap_or_default();
                let mut row = self.row(&key, limit, senders, capabilities);
                if !capabilities.reaches(&key.cgroup) {
                    row = outside_target(row);
                } else if let Some(name) = named_device(limit)
                    && senders.is_empty()
                    && !devices.iter().any(|device| device == name)
                {
                    row = row.unenforced(format!("this host has no device {name}"));
                }
                rows.push(row);
            }
        }
        // Each cgroup straight after its parent.
        rows.sort_by(|a, b| a.limit.cgroup.split('/').cmp(b.limit.cgroup.split('/')));
        rows
    }

    /// Those that a meter saw lately, that have a pacer, or that could send unmetered.
    fn senders(&self, capabilities: &dyn Capabilities) -> FxHashMap<SenderKey, SenderFacts> {
        let mut senders: FxHashMap<SenderKey, SenderFacts> = FxHashMap::default();
        if let Some(period) = &self.last {
            for (key, usage) in &period.senders {
                let facts = senders.entry(key.clone()).or_default();
                facts.usage = *usage;
                facts.has_posted = usage.has_posted();
            }
        }
        for (key, usage) in &self.current.senders {
            if usage.has_posted() {
                senders.entry(key.clone()).or_default().has_posted = true;
            }
        }
        for (key, pacer) in capabilities.paced() {
            senders.entry(key).or_default().pacer = Some(pacer);
        }
        for key in capabilities.unmetered() {
            senders.entry(key).or_default().is_unmetered = true;
        }
        senders
    }

    fn row(
        &self,
        key: &RowKey,
        written: &Limit,
        senders: &[CoveredSender],
        capabilities: &dyn Capabilities,
    ) -> LimitRow {
        let limit = Limit {
            cgroup: key.cgroup.clone(),
            device: key.device.clone().or(written.device.clone()),
            ..written.clone()
        };
        let used = Usage::sum(senders.iter().map(|sender| &sender.facts.usage));
        let no_history = RowHistory::default();
        let history = self.histories.get(key).unwrap_or(&no_history);
        let audit = history.audit.as_ref();
        let only_observes = limit.enforce == Enforce::Observe;

        let functions = functions_of(&limit, senders, capabilities);
        let mut verdict = LimitVerdict::default();
        if only_observes {
            verdict.levels.insert(Enforcement::Observe);
        } else if limit.min_bytes_per_second.is_some() && !limit.restricts() {
            // It holds nothing back, so nothing can escape it. The limit above answers for that.
            verdict
                .levels
                .extend(senders.iter().filter_map(|sender| sender.facts.pacer));
        } else {
            verdict.judge_functions(&limit, &functions, senders, capabilities);
            verdict.judge_senders(&limit, senders, capabilities);
            if let Some(period) = &self.last
                && limit.restricts()
            {
                let excess = audit.and_then(|audit| audit.excess.as_ref());
                verdict.judge_use(&limit, &used, excess, period, capabilities);
            }
        }
        let enforcement = verdict.levels.first().copied().unwrap_or(Enforcement::Idle);
        verdict.levels.insert(enforcement);

        let seconds = self.measured_seconds(enforcement, audit, &used);
        let seconds = seconds.filter(|_| !verdict.is_unmetered);
        let rate = |amount: f64| seconds.map(|seconds| (amount / seconds).round());
        LimitRow {
            guarantee_met: self.guarantee_met(key, &limit, senders, capabilities),
            limit,
            auto_delay_ns: None,
            functions,
            pattern: written.cgroup.clone(),
            enforcement,
            enforced_by: verdict.levels.union(&verdict.pacers).copied().collect(),
            reason: verdict.reason,
            used_bytes_per_second: rate(used.bytes + used.served_bytes),
            used_messages_per_second: rate(used.messages),
            unenforced_bytes_per_second: rate(verdict.unenforced_bytes),
            throttled_ns: history.throttled_ns,
            binding: if only_observes {
                history.dry_run.would_have_waited
            } else {
                used.throttled_ns > 0
            },
            would_hold_bytes: only_observes.then_some(history.dry_run.would_hold_bytes as u64),
        }
    }

    /// `None` with no guarantee, and while the meters cannot tell.
    fn guarantee_met(
        &self,
        key: &RowKey,
        limit: &Limit,
        senders: &[CoveredSender],
        capabilities: &dyn Capabilities,
    ) -> Option<bool> {
        let lacks_meter =
            |sender: &CoveredSender| capabilities.meter_obstacle(&sender.key.device).is_some();
        if limit.min_bytes_per_second.is_none()
            || self.last.is_none()
            || self.new_limits.contains(&key.limit)
            || senders.iter().any(lacks_meter)
        {
            return None;
        }
        let history = self.histories.get(key);
        Some(!history.is_some_and(|history| history.guarantee.is_missed))
    }

    /// The time over which a row's rates are taken. `None` if it has no fair figure yet.
    fn measured_seconds(
        &self,
        enforcement: Enforcement,
        audit: Option<&RateAudit>,
        used: &Usage,
    ) -> Option<f64> {
        let seconds = self.last.as_ref()?.seconds;
        if matches!(enforcement, Enforcement::Unenforced | Enforcement::Observe) {
            return Some(seconds);
        }
        match audit {
            Some(audit) => Some(seconds + audit.waited_seconds),
            // The period began before the limit did.
            None if used.has_posted() => None,
            None => Some(seconds),
        }
    }
}

/// The rows of one match: one, or one for each device that the host has or that a sender uses.
fn keys_of(
    matched: &LimitMatch,
    limit: &Limit,
    devices: &[String],
    by_row: &SendersByRow,
) -> BTreeSet<RowKey> {
    let key = |limit, device| RowKey {
        cgroup: matched.cgroup.clone(),
        limit,
        device,
    };
    let with_senders = by_row.range(key(matched.limit, None)..key(matched.limit + 1, None));
    let mut keys: BTreeSet<RowKey> = with_senders.map(|(key, _)| key.clone()).collect();
    if is_per_device(limit) {
        for device in devices {
            keys.insert(key(matched.limit, Some(device.clone())));
        }
    }
    if keys.is_empty() {
        keys.insert(key(matched.limit, None));
    }
    keys
}

/// No meter looks there, so its use is unknown.
fn outside_target(row: LimitRow) -> LimitRow {
    LimitRow {
        used_bytes_per_second: None,
        used_messages_per_second: None,
        unenforced_bytes_per_second: None,
        would_hold_bytes: None,
        guarantee_met: None,
        ..row.unenforced("it is outside the daemon's target".into())
    }
}
