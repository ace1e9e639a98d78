//! Works out whether each limit and pause really holds.
//!
//! The [`Auditor`] adds up what the meters saw, in periods of about a second. At the end of each,
//! [`rates`] sets every limit's use against what it allows. A limit's [`verdict`] is then that it
//! holds only if something paces each of its senders and its use was within its rates. What the
//! pacers say of themselves is never enough, since tenants can write it. Whether a
//! [`guarantee`] is met is judged from the same periods.

mod guarantee;
mod hardware;
mod observe;
mod rates;
mod rows;
mod usage;
mod verdict;

use cordon_model::cgroup_path::lineage;
use cordon_model::rdma::function::FunctionRow;
use cordon_model::rdma::limit::{EACH_DEVICE, Enforce, Enforcement, Limit};
use cordon_model::rdma::{Remote, Traffic};
use rustc_hash::{FxHashMap, FxHashSet};

use self::guarantee::{GuaranteeAudit, WaitCauses};
use self::observe::DryRun;
use self::rates::RateAudit;
use self::usage::{Period, ProcessUsage, Usage};
pub use self::usage::{SenderKey, SenderWait};
use super::{Hierarchy, Policy};

const PERIOD_NS: u64 = 1_000_000_000;
/// Posts that had passed their pacer when a pause began may reach a meter this much later.
pub const PAUSE_GRACE_NS: u64 = 250_000_000;

/// What there is to hold senders back with, and to meter them by.
pub trait Capabilities {
    /// The senders that have a pacer, each with where that is.
    fn paced(&self) -> Vec<(SenderKey, Enforcement)>;
    /// The owners of queue pairs that nothing would pace, and that no meter would see send.
    fn unmetered(&self) -> Vec<SenderKey>;
    /// Whether any of this subtree is in the daemon's target.
    fn reaches(&self, cgroup: &str) -> bool;
    /// Whether a process in this subtree has a device open, and so could have sent what no source
    /// explains.
    fn uses_rdma(&self, cgroup: &str) -> bool;
    /// Why nothing counts what is posted on this device.
    fn meter_obstacle(&self, device: &str) -> Option<String>;
    /// Why the module, although it is loaded, may pace no new sender on this device.
    fn module_obstacle(&self, device: &str) -> Option<String>;
    /// Why `strict` could not stop an evader in this cgroup, on this device or else on any.
    fn strict_obstacle(&self, cgroup: &str, device: Option<&str>) -> Option<String>;
    /// The functions of a limit that is enforced in hardware, which is given as its row shows it.
    fn functions(&self, limit: &Limit) -> Vec<FunctionRow>;
}

/// One limit at one cgroup that it matches, which is one row of `cordon policy show`.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct RowKey {
    cgroup: String,
    /// The limit's index in the policy.
    limit: usize,
    /// Under `device = "each"`.
    device: Option<String>,
}

/// What is kept for a row from one period to the next.
#[derive(Default)]
struct RowHistory {
    throttled_ns: u64,
    dry_run: DryRun,
    /// Of the last period, if it had senders in that and was in force throughout.
    audit: Option<RateAudit>,
    guarantee: GuaranteeAudit,
}

/// Takes in what the meters see, and gives the status of each limit and pause.
#[derive(Default)]
pub struct Auditor {
    /// When the current period began. `None` until the first round has ended.
    began_ns: Option<u64>,
    current: Period,
    /// The last whole period.
    last: Option<Period>,
    histories: FxHashMap<RowKey, RowHistory>,
    /// The limits that came into force during the current period, which says nothing of whether
    /// they hold.
    new_limits: FxHashSet<usize>,
}

/// The rows whose limits cover a sender.
fn rows_covering(sender: &SenderKey, policy: &Policy, hierarchy: &dyn Hierarchy) -> Vec<RowKey> {
    let mut rows = Vec::new();
    for cgroup in lineage(&sender.cgroup) {
        for (index, limit) in policy.at(cgroup, hierarchy) {
            if limit.covers(&sender.device) {
                rows.push(RowKey {
                    cgroup: cgroup.to_owned(),
                    limit: index,
                    device: is_per_device(limit).then(|| sender.device.clone()),
                });
            }
        }
    }
    rows
}

fn is_per_device(limit: &Limit) -> bool {
    limit.device.as_deref() == Some(EACH_DEVICE)
}

/// The one device that a limit names, if it does.
fn named_device(limit: &Limit) -> Option<&str> {
    limit.device.as_deref().filter(|name| *name != EACH_DEVICE)
}

/// For each old limit, the index of the new one that has the same cgroup, device and user.
fn successors(old: &Policy, new: &Policy) -> Vec<Option<usize>> {
    fn identity(limit: &Limit) -> impl Eq + std::hash::Hash {
        (&limit.cgroup, &limit.device, &limit.user)
    }
    let indexes: FxHashMap<_, usize> = new.limits().iter().map(identity).zip(0..).collect();
    let successor = |limit| indexes.get(&identity(limit)).copied();
    old.limits().iter().map(successor).collect()
}

impl Auditor {
    pub fn add_traffic(&mut self, traffic: &Traffic) {
        self.current.add_traffic(traffic);
    }

    pub fn add_remote(&mut self, remote: &Remote) {
        self.current.add_remote(remote);
    }

    pub fn add_unattributed(&mut self, device: &str, bytes: u64) {
        self.current.add_unattributed(device, bytes);
    }

    pub fn add_wait(&mut self, wait: &SenderWait) {
        self.current.add_wait(wait);
    }

    /// Keeps the history of the limits that are in both. `was_in_force` is false if `old` had been
    /// lifted.
    pub fn change_policy(&mut self, old: &Policy, new: &Policy, was_in_force: bool) {
        let successors = successors(old, new);

        let mut changed: FxHashSet<usize> = (0..new.limits().len()).collect();
        for (index, limit) in old.limits().iter().enumerate() {
            let held_all_period = was_in_force && !self.new_limits.contains(&index);
            if let Some(successor) = successors[index]
                && held_all_period
                && limit.has_terms_of(&new.limits()[successor])
            {
                changed.remove(&successor);
            }
        }

        for (key, mut history) in std::mem::take(&mut self.histories) {
            let Some(limit) = successors[key.limit] else {
                continue;
            };
            if changed.contains(&limit) {
                history.audit = None;
                history.guarantee = GuaranteeAudit::default();
            }
            self.histories.insert(RowKey { limit, ..key }, history);
        }

        // No period has begun before the first policy.
        if self.began_ns.is_none() {
            changed.clear();
        }
        self.new_limits = changed;
    }

    /// Ends the period if it is a second old. The history of a cgroup is kept while it `exists`.
    pub fn end_period_if_due(
        &mut self,
        policy: &Policy,
        hierarchy: &dyn Hierarchy,
        exists: impl Fn(&str) -> bool,
        now_ns: u64,
    ) {
        let began_ns = *self.began_ns.get_or_insert(now_ns);
        if now_ns - began_ns < PERIOD_NS {
            return;
        }
        let period = Period {
            began_ns,
            seconds: (now_ns - began_ns) as f64 / 1e9,
            ..std::mem::take(&mut self.current)
        };

        let mut by_row: FxHashMap<RowKey, Vec<ProcessUsage>> = FxHashMap::default();
        for (index, (sender, &usage)) in period.senders.iter().enumerate() {
            let process = ProcessUsage {
                sender: index,
                pid: sender.pid,
                usage,
            };
            for key in rows_covering(sender, policy, hierarchy) {
                by_row.entry(key).or_default().push(process);
            }
        }

        self.histories.retain(|key, _| exists(&key.cgroup));
        for (key, history) in &mut self.histories {
            if !by_row.contains_key(key) {
                history.dry_run.add_idle_period();
                history.audit = None;
                history.guarantee = GuaranteeAudit::default();
            }
        }
        let causes = WaitCauses::find(policy, &by_row, period.seconds);
        for (key, processes) in by_row {
            let limit = &policy.limits()[key.limit];
            let is_new = self.new_limits.contains(&key.limit);
            let history = self.histories.entry(key.clone()).or_default();
            if let Some(promised) = limit.min_bytes_per_second
                && !is_new
            {
                let guarantee = &mut history.guarantee;
                guarantee.judge(&key.cgroup, promised, &processes, &causes, period.seconds);
            }

            let throttled_ns = Usage::of_all(&processes).throttled_ns;
            history.throttled_ns = history.throttled_ns.saturating_add(throttled_ns);
            if limit.enforce == Enforce::Observe {
                history.dry_run.add(limit, &processes, period.seconds);
            } else if !is_new {
                let audit = history.audit.get_or_insert_default();
                audit.judge(limit, &processes, period.seconds);
            }
        }

        self.new_limits.clear();
        self.last = Some(period);
        self.began_ns = Some(now_ns);
    }
}
