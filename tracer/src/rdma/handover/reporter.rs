//! Turns the processes' totals into [`Lifetime`] events.
//!
//! A total must not be reported before the traffic that it includes, or that would be counted
//! again. So in each round the totals are read first, then the sources, and the totals are reported
//! last. Where the kernel counts, a busy process's total then lacks the posts between the two
//! reads, until a round in which it is idle or has exited.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cordon_model::rdma::{self, Lifetime, Sender};
use cordon_model::{Event, ProcessId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Handover;
use super::processes::{KeptProcess, LifetimeSum};
use crate::core::probe::Sink;
use crate::core::process::{all_processes, cgroup_of, is_pid_free};
use crate::core::target::TargetFilter;
use crate::core::threads::lock;
use crate::rdma::counters::CounterSource;
use crate::rdma::devices::{devices, has_a_device_open};
use crate::rdma::gate::{GateSource, Gates};
use crate::rdma::senders::{complete_user_name, describe, is_in_target, ticks_since_boot};

/// How many cells are read for one user in a round. Those who have waited longest go first.
const CELLS_PER_USER: usize = 1 << 19;

pub struct LifetimeReporter {
    handover: Arc<Handover>,
    gates: Arc<Gates>,
    /// The processes that had a device open as the session began.
    early_holders: FxHashSet<ProcessId>,
    /// By pid, those of them that have not shown in any event.
    unshown: FxHashMap<u32, Sender>,
    /// Those of them that have shown in this round.
    shown: Vec<Sender>,
    /// What has been read in this round.
    sums: Vec<(ProcessId, LifetimeSum)>,
    reports: FxHashMap<ProcessId, LastReport>,
    round: u64,
}

#[derive(Default)]
struct LastReport {
    lifetime: Option<Lifetime>,
    read_in_round: u64,
    has_checked_files: bool,
}

impl LifetimeReporter {
    /// Call this once the sources are counting.
    pub fn new(handover: Arc<Handover>, gates: Arc<Gates>) -> Self {
        handover.counting_since.store(ticks_since_boot(), Relaxed);
        gates.hand_regions_to(handover.clone());
        let target = gates.target_filter();
        for (process, _) in lock(&handover.processes).iter_mut() {
            process.is_disowned |= !target.may_hold(process.pid());
        }
        let unshown = holders_in(target);
        Self {
            early_holders: unshown
                .values()
                .filter_map(|sender| sender.process)
                .collect(),
            unshown,
            handover,
            gates,
            shown: Vec::new(),
            sums: Vec::new(),
            reports: FxHashMap::default(),
            round: 0,
        }
    }

    /// Comes before the sources' round.
    pub fn read(&mut self) {
        self.round += 1;
        self.sums.clear();
        let handover = self.handover.clone();
        let mut table = lock(&handover.processes);
        let mut processes: Vec<_> = table.iter_mut().collect();
        processes.sort_by_key(|(process, _)| {
            let report = self.reports.get(&process.id);
            report.map(|report| report.read_in_round)
        });

        let mut efforts: FxHashMap<u32, usize> = FxHashMap::default();
        let mut updates = Vec::new();
        for (process, names) in processes {
            let effort = efforts.entry(process.quota_user).or_default();
            if *effort >= CELLS_PER_USER {
                continue;
            }
            let has_moved = self.relocate(process);
            process.follow(names);
            process.is_holder |= self.early_holders.contains(&process.id);
            let is_inside = self.covers(process);
            let report = self.reports.entry(process.id).or_default();
            report.read_in_round = self.round;

            // Of any other process, the ledger needs to know only the origin and the job.
            let is_news = report.lifetime.is_none() || has_moved || process.has_exited;
            if !process.may_be_short && !is_news && is_inside {
                continue;
            }
            let (sum, cells) = process.read(names);
            *effort += cells;
            let strays =
                !is_inside && !process.is_disowned && !sum.clone().into_totals().is_empty();
            process.is_disowned |= strays;
            if has_moved || strays {
                updates.push(process.update());
            }
            self.sums.push((process.id, sum));
        }

        drop(table);
        for update in updates {
            handover.tell_keeper(&update.into());
        }
    }

    fn covers(&self, process: &KeptProcess) -> bool {
        let target = self.gates.target_filter();
        target.covers(process.sender.cgroup.as_deref())
    }

    /// Returns whether its cgroup has changed.
    fn relocate(&self, process: &mut KeptProcess) -> bool {
        if process.has_exited {
            return false;
        }
        // The gate source follows those that it has, without reading /proc in every round.
        let cgroup = match self.gates.of_process(process.pid()).last() {
            Some(gate) => gate.cgroup(),
            None => cgroup_of(process.pid()),
        };
        let has_moved = cgroup.is_some() && cgroup != process.sender.cgroup;
        if has_moved {
            process.sender.cgroup = cgroup;
        }
        has_moved
    }

    /// Passes the sources' events on to `sink`, and notes who shows in them.
    pub fn watch<'a>(&'a mut self, sink: Sink<'a>) -> impl FnMut(Event) + 'a {
        |event| {
            let pid = match &event {
                Event::Rdma(rdma::Event::Traffic(traffic)) => traffic.sender.pid,
                Event::Rdma(rdma::Event::Remote(remote)) => remote.sender.pid,
                Event::Rdma(rdma::Event::QueuePair(queue_pair)) => queue_pair.id.pid,
                _ => None,
            };
            self.shown
                .extend(pid.and_then(|pid| self.unshown.remove(&pid)));
            sink(event);
        }
    }

    /// Comes after a round in which the sources have been read without error.
    pub fn report(&mut self, gate: &GateSource, counters: &CounterSource, sink: Sink) {
        let handover = self.handover.clone();
        for warning in mem::take(&mut *lock(&handover.warnings)) {
            sink(Event::Warning(warning));
        }

        // Each of these may have posted before the session, unless a gate says otherwise.
        let mut lifetimes = Vec::new();
        for sender in self.shown.drain(..) {
            let report = sender.process.and_then(|id| self.reports.get(&id));
            if report.is_none_or(|report| report.lifetime.is_none()) {
                lifetimes.push(Lifetime {
                    sender,
                    ..Lifetime::default()
                });
            }
        }

        self.unshown.retain(|pid, _| !is_pid_free(*pid));

        let mut exits = Vec::new();
        let mut table = lock(&handover.processes);
        for (id, sum) in mem::take(&mut self.sums) {
            let Some(process) = table.by_id.get_mut(&id) else {
                continue;
            };
            if !gate.has_read(process.pid()) {
                continue;
            }
            if self.covers(process) {
                let report = self.reports.entry(id).or_default();
                lifetimes.extend(report.renew(process, sum, counters));
            }
            if process.has_exited {
                exits.extend(process.may_be_short.then_some(id));
                self.reports.remove(&id);
                table.by_id.remove(&id);
            }
        }
        drop(table);

        for mut lifetime in lifetimes {
            complete_user_name(&mut lifetime.sender);
            sink(Event::Rdma(rdma::Event::Lifetime(Box::new(lifetime))));
        }
        for id in exits {
            sink(Event::Rdma(rdma::Event::SenderExit(id)));
        }
    }
}

impl LastReport {
    /// `None` if there is nothing new to say.
    fn renew(
        &mut self,
        process: &mut KeptProcess,
        sum: LifetimeSum,
        counters: &CounterSource,
    ) -> Option<Lifetime> {
        let mut lifetime = Lifetime {
            sender: process.sender.clone(),
            origin: Some(sum.origin).filter(|origin| *origin != 0),
            is_whole: sum.is_whole(),
            posted: sum.into_totals(),
        };
        let has_posted = !lifetime.posted.is_empty();
        if process.may_be_short {
            // It would open a job for a process that has only looked at a device.
            if !has_posted && (!lifetime.is_whole || lifetime.origin.is_none()) {
                return None;
            }
            if !mem::replace(&mut self.has_checked_files, true) && !process.has_exited {
                process.is_holder = process.is_holder || has_a_device_open(process.pid());
            }
            let claimed = lifetime.posted.len();
            lifetime.posted.retain(|device, posted| {
                !process.is_disowned
                    && counters.believes(device, *posted, process.is_holder, process.age)
            });
            lifetime.is_whole &= lifetime.posted.len() == claimed;
        } else if has_posted {
            // All of it is reported as traffic.
            lifetime.posted.clear();
            lifetime.is_whole = true;
        } else {
            return None;
        }

        let is_new = self.lifetime.as_ref() != Some(&lifetime);
        is_new.then(|| self.lifetime.insert(lifetime).clone())
    }
}

fn holders_in(target: &TargetFilter) -> FxHashMap<u32, Sender> {
    if devices().is_empty() {
        return FxHashMap::default();
    }
    let holders = all_processes().filter(|pid| has_a_device_open(*pid));
    holders
        .filter_map(|pid| Some((pid, describe(pid)?)))
        .filter(|(_, sender)| is_in_target(sender, target))
        .collect()
}
