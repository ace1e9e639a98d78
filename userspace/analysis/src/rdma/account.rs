//! Adds each RDMA event to the totals of its sender, cgroup, device and queue pair.
//!
//! A live view drops a sender's row a minute after it exits. A cgroup's row keeps the traffic of
//! such senders, and leaves with the last of them; a device's row likewise, unless it has ports.

use std::cmp::Reverse;

use cordon_model::rdma::limit::Limits;
use cordon_model::rdma::{
    self, CgroupRow, DeviceCoverage, Remote, Sender, SenderRow, Source, Summary, Throttled,
    Traffic, Workload, workload_of,
};
use cordon_model::{Event, ProcessId, Snapshot};
use rustc_hash::{FxHashMap, FxHashSet};

use super::devices::Devices;
use super::jobs::JobLedger;
use super::queue_pairs::QueuePairs;
use super::totals::{TrafficTotals, is_better_owner};
use crate::core::account::Account;
use crate::core::run::RunState;

/// All that is known of the RDMA traffic.
#[derive(Default)]
pub struct RdmaAccount {
    /// Counts the runs, since a process id means nothing across them.
    run: u32,
    senders: FxHashMap<SenderRowKey, SenderTotals>,
    cgroups: FxHashMap<CgroupOnDevice, CgroupTotals>,
    jobs: JobLedger,
    devices: Devices,
    queue_pairs: QueuePairs,
    /// By device, the source that reports all of its remote traffic.
    remote_sources: FxHashMap<String, Source>,
    /// When each sender exited.
    exits: FxHashMap<SenderIdentity, u64>,
    /// By pid, because the pacers and the sources name processes differently.
    throttled: FxHashMap<(u32, CgroupOnDevice), ThrottledTime>,
    limits: Limits,
    /// The events come from a daemon, which would report any throttling.
    is_governed: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct CgroupOnDevice {
    cgroup: Option<String>,
    device: String,
}

#[derive(PartialEq, Eq, Hash)]
struct SenderRowKey {
    identity: SenderIdentity,
    group: CgroupOnDevice,
    source: Source,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct SenderIdentity {
    run: u32,
    name: SenderName,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum SenderName {
    Process(ProcessId),
    /// A kernel consumer's name, or an empty one for a whole cgroup.
    Other(String),
}

struct SenderTotals {
    sender: Sender,
    workload: Workload,
    totals: TrafficTotals,
}

#[derive(Default)]
struct CgroupTotals {
    user: Option<String>,
    workload: Workload,
    totals: TrafficTotals,
    throttled_ns: u64,
}

#[derive(Default)]
struct ThrottledTime {
    total_ns: u64,
    /// When the total last grew.
    grew_ns: u64,
}

impl CgroupTotals {
    fn new(group: &CgroupOnDevice) -> Self {
        Self {
            workload: group.cgroup.as_deref().map(workload_of).unwrap_or_default(),
            ..Self::default()
        }
    }
}

impl Account for RdmaAccount {
    fn observe(&mut self, event: &Event, run: &mut RunState) {
        self.jobs.observe(event, run.horizon());
        match event {
            Event::Rdma(event) => self.add_event(event, run.now_ns()),
            Event::Start(_) => self.end_run(run.now_ns()),
            _ => {}
        }
    }

    fn tick(&mut self, time_ns: u64, run: &RunState) {
        self.jobs.tick(time_ns, run.horizon());
        match run.forget_before_ns() {
            Some(forget_before_ns) => {
                self.tick_senders(time_ns, forget_before_ns);
                self.tick_groups(time_ns, forget_before_ns);
                self.queue_pairs.tick(time_ns, forget_before_ns);
            }
            None => self.tick_peaks(time_ns),
        }
    }

    fn fill(&self, snapshot: &mut Snapshot, run: &RunState, _in_flight: &[Event]) {
        if let Some(error) = &self.limits.policy_error {
            let warning = format!("the earlier policy stays in force: {error}");
            snapshot.warnings.push(warning);
        }
        let whole_run_ns = run.whole_run_ns();
        snapshot.rdma = Summary {
            senders: self.sender_rows(whole_run_ns),
            cgroups: self.cgroup_rows(whole_run_ns),
            devices: self.devices.rows(whole_run_ns),
            queue_pairs: self.queue_pairs.rows(whole_run_ns),
            queue_pairs_omitted: self.queue_pairs.omitted(),
            limits: self.limits.limits.clone(),
            pauses: self.limits.pauses.clone(),
            released: self.limits.released,
            policy_error: self.limits.policy_error.clone(),
            jobs: self.jobs.rows(whole_run_ns, self.is_governed),
        };
    }
}

impl RdmaAccount {
    pub fn used_queue_pairs(&self) -> usize {
        self.queue_pairs.used()
    }

    fn add_event(&mut self, event: &rdma::Event, now_ns: u64) {
        use rdma::Event;
        match event {
            Event::Traffic(traffic) => self.add_traffic(traffic, now_ns),
            Event::Remote(remote) => self.add_remote(remote, now_ns),
            Event::Coverage(coverage) => self.update_coverage(coverage),
            Event::Receives { qp, count } => self.queue_pairs.add_receives(qp, *count, now_ns),
            Event::SenderExit(process) => {
                let identity = self.identity(SenderName::Process(*process));
                self.exits.insert(identity, now_ns);
            }
            Event::Port(sample) => self.devices.add_sample(sample),
            Event::Unattributed { device, bytes } => self.devices.add_unattributed(device, *bytes),
            Event::DeviceGone(device) => self.devices.remove_ports(device),
            Event::QueuePair(described) => self.queue_pairs.describe(described, now_ns),
            Event::Peer(peer) => self.queue_pairs.add_peer(peer, now_ns),
            Event::QueuePairGone(id) => self.queue_pairs.close(id, now_ns),
            Event::Throttled(throttled) => {
                self.is_governed = true;
                self.add_throttled(throttled, now_ns);
            }
            Event::Limits(limits) => {
                self.is_governed = true;
                self.limits = (**limits).clone();
            }
            // Only the jobs' rows show these.
            Event::Completions(_)
            | Event::JobEnded(_)
            | Event::JobResumed(_)
            | Event::Lifetime(_) => {}
        }
    }

    fn add_traffic(&mut self, traffic: &Traffic, now_ns: u64) {
        let sees_remote = self.remote_sources.get(&traffic.device) == Some(&traffic.source);
        for totals in self.totals_of(&traffic.sender, &traffic.device, traffic.source) {
            totals.add(traffic, now_ns);
            if sees_remote {
                totals.know_remote();
            }
        }
        self.devices.add_traffic(traffic, now_ns);
        self.queue_pairs.add_traffic(traffic, now_ns);
    }

    fn add_remote(&mut self, remote: &Remote, now_ns: u64) {
        for totals in self.totals_of(&remote.sender, &remote.device, remote.source) {
            totals.add_remote(remote, now_ns);
        }
    }

    fn update_coverage(&mut self, coverage: &DeviceCoverage) {
        if let Some(source) = coverage.source
            && coverage.sees_remote
        {
            self.remote_sources.insert(coverage.device.clone(), source);
        } else {
            self.remote_sources.remove(&coverage.device);
        }
    }

    fn identity(&self, name: SenderName) -> SenderIdentity {
        SenderIdentity {
            run: self.run,
            name,
        }
    }

    /// The totals of the sender's row and of its cgroup's, which are made if need be.
    fn totals_of(
        &mut self,
        sender: &Sender,
        device: &str,
        source: Source,
    ) -> [&mut TrafficTotals; 2] {
        let identity = self.identity(match sender.process {
            Some(process) => SenderName::Process(process),
            None => SenderName::Other(sender.comm.clone()),
        });
        self.exits.remove(&identity);

        let group = CgroupOnDevice {
            cgroup: sender.cgroup.clone(),
            device: device.to_owned(),
        };
        let cgroup = self.cgroups.entry(group.clone());
        let cgroup = cgroup.or_insert_with_key(CgroupTotals::new);
        if is_better_owner(sender, cgroup.user.as_deref()) {
            cgroup.user.clone_from(&sender.user);
        }

        let key = SenderRowKey {
            identity,
            group,
            source,
        };
        let row = self.senders.entry(key).or_insert_with(|| SenderTotals {
            sender: Sender::default(),
            workload: cgroup.workload.clone(),
            totals: TrafficTotals::default(),
        });
        row.sender.clone_from(sender);
        [&mut row.totals, &mut cgroup.totals]
    }

    fn add_throttled(&mut self, throttled: &Throttled, now_ns: u64) {
        let group = CgroupOnDevice {
            cgroup: Some(throttled.cgroup.clone()),
            device: throttled.device.clone(),
        };
        let cgroup = self.cgroups.entry(group.clone());
        let cgroup = cgroup.or_insert_with_key(CgroupTotals::new);
        cgroup.throttled_ns = cgroup.throttled_ns.saturating_add(throttled.time_ns);

        let time = self.throttled.entry((throttled.pid, group)).or_default();
        time.total_ns = time.total_ns.saturating_add(throttled.time_ns);
        time.grew_ns = now_ns;
    }

    fn end_run(&mut self, now_ns: u64) {
        for key in self.senders.keys() {
            if key.identity.run == self.run {
                self.exits.entry(key.identity.clone()).or_insert(now_ns);
            }
        }
        self.remote_sources.clear();
        self.run += 1;
    }

    /// A whole run's rows never leave, and have average rates. So only the peaks need a tick, which
    /// spares walking the senders and queue pairs.
    fn tick_peaks(&mut self, now_ns: u64) {
        for cgroup in self.cgroups.values_mut() {
            cgroup.totals.bytes.tick(now_ns);
        }
        self.devices.tick(now_ns, |_| true);
    }

    fn tick_senders(&mut self, now_ns: u64, forget_before_ns: u64) {
        self.senders.retain(|key, row| {
            row.totals.tick(now_ns);
            match self.exits.get(&key.identity) {
                Some(&exit_ns) => exit_ns >= forget_before_ns,
                // No event marks the end of a cgroup that has only inferred traffic.
                None if key.source == Source::Inferred => row.totals.grew_ns >= forget_before_ns,
                None => true,
            }
        });
        self.exits.retain(|_, exit_ns| *exit_ns >= forget_before_ns);
    }

    /// Ticks the cgroups and devices, and drops those that no sender's row needs any more.
    fn tick_groups(&mut self, now_ns: u64, forget_before_ns: u64) {
        let senders: FxHashSet<_> = self
            .senders
            .iter()
            .map(|(key, row)| (row.sender.pid, &key.group))
            .collect();
        self.throttled.retain(|(pid, group), time| {
            time.grew_ns >= forget_before_ns || senders.contains(&(Some(*pid), group))
        });

        let sending = senders.iter().map(|&(_, group)| group);
        let throttled = self.throttled.keys().map(|(_, group)| group);
        let groups: FxHashSet<_> = sending.chain(throttled).collect();
        self.cgroups.retain(|group, cgroup| {
            cgroup.totals.tick(now_ns);
            groups.contains(group)
        });

        let devices: FxHashSet<_> = groups.iter().map(|group| group.device.as_str()).collect();
        self.devices.tick(now_ns, |name| devices.contains(name));
    }

    /// The heaviest first.
    fn sender_rows(&self, whole_run_ns: Option<u64>) -> Vec<SenderRow> {
        let mut rows = Vec::with_capacity(self.senders.len());
        for (key, row) in &self.senders {
            let pid = row.sender.pid;
            let throttled = pid.and_then(|pid| self.throttled.get(&(pid, key.group.clone())));
            let throttled_ns = throttled.map_or(0, |time| time.total_ns);
            rows.push(SenderRow {
                pid,
                comm: row.sender.comm.clone(),
                cgroup: key.group.cgroup.clone(),
                device: key.group.device.clone(),
                bytes: row.totals.bytes.total(),
                directions: row.totals.directions(whole_run_ns),
                messages: row.totals.messages(),
                source: key.source,
                bytes_per_second: row.totals.bytes.rate(whole_run_ns),
                messages_per_second: row.totals.message_rate(whole_run_ns),
                exited: self.exits.contains_key(&key.identity),
                user: row.sender.user.clone(),
                uid: row.sender.uid,
                workload: row.workload.clone(),
                throttled_ns: self.is_governed.then_some(throttled_ns),
                opcodes: row.totals.opcodes.clone(),
                sizes: row.totals.sizes.clone(),
            });
        }
        rows.sort_by(|a, b| sort_key(a).cmp(&sort_key(b)));
        rows
    }

    /// The heaviest first.
    fn cgroup_rows(&self, whole_run_ns: Option<u64>) -> Vec<CgroupRow> {
        let row = |(group, cgroup): (&CgroupOnDevice, &CgroupTotals)| CgroupRow {
            cgroup: group.cgroup.clone(),
            device: group.device.clone(),
            user: cgroup.user.clone(),
            workload: cgroup.workload.clone(),
            bytes: cgroup.totals.bytes.total(),
            directions: cgroup.totals.directions(whole_run_ns),
            messages: cgroup.totals.messages(),
            bytes_per_second: cgroup.totals.bytes.rate(whole_run_ns),
            messages_per_second: cgroup.totals.message_rate(whole_run_ns),
            peak_bytes_per_second: cgroup.totals.bytes.peak(),
            throttled_ns: self.is_governed.then_some(cgroup.throttled_ns),
        };
        let mut rows: Vec<_> = self.cgroups.iter().map(row).collect();
        rows.sort_by_cached_key(|row| (Reverse(row.bytes), row.cgroup.clone(), row.device.clone()));
        rows
    }
}

fn sort_key(row: &SenderRow) -> impl Ord {
    let heaviest_first = Reverse(row.bytes);
    (
        heaviest_first,
        row.pid,
        &row.device,
        &row.cgroup,
        row.source,
    )
}
