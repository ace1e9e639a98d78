//! Sums the RDMA events by job.
//!
//! A job opens with the first sign that it uses RDMA, and ends when the tracer finds its cgroup
//! empty. A live view keeps it for as long as it runs, whether or not it sends, and a minute more.
//!
//! A job can outlive a daemon. The daemon's history therefore keeps a [`JobRecord`] of each, and
//! the next daemon starts from those. A record says how much of each process's traffic it holds.
//! The process's gate knows all that the process has ever posted, so the difference is what was
//! sent while no daemon ran, or was read and never saved.

mod completions;
mod recovery;
#[cfg(test)]
mod tests;
mod totals;

use std::cmp::Reverse;
use std::mem;

use cordon_model::rdma::{
    self, CountedSender, JobId, JobRecord, JobRow, Opcode, PostedTotals, QueuePair, Sender, Traffic,
};
use cordon_model::{Event, ProcessId};
use rustc_hash::FxHashMap;

use self::totals::JobTotals;
use crate::core::run::{Horizon, LINGER_NS};
use crate::core::wall_clock::WallClock;

/// The totals of every job.
#[derive(Default)]
pub struct JobLedger {
    clock: WallClock,
    now_ns: u64,
    /// The latest run of each job, by the job's cgroup.
    jobs: FxHashMap<String, JobTotals>,
    /// Runs that have ended, and whose cgroup is in use again.
    earlier_runs: Vec<JobTotals>,
    /// By the cgroup of a task, that of its job.
    job_cgroups: FxHashMap<String, String>,
    processes: FxHashMap<ProcessId, CountedProcess>,
}

#[derive(Default)]
struct CountedProcess {
    /// The cgroup of the job that it was last seen in.
    job: String,
    devices: Vec<CountedDevice>,
    exited_ns: Option<u64>,
    origin: Option<u64>,
}

#[derive(Default)]
struct CountedDevice {
    name: String,
    posted: PostedTotals,
    /// What earlier daemons' records held of that.
    resumed: PostedTotals,
}

impl CountedProcess {
    fn device(&mut self, name: &str) -> &mut CountedDevice {
        let known = self.devices.iter().position(|device| device.name == name);
        let index = known.unwrap_or_else(|| {
            self.devices.push(CountedDevice {
                name: name.into(),
                ..CountedDevice::default()
            });
            self.devices.len() - 1
        });
        &mut self.devices[index]
    }
}

impl JobLedger {
    /// A whole run's figures are those of its own traffic, so they leave out what earlier daemons
    /// counted.
    pub fn observe(&mut self, event: &Event, horizon: Horizon) {
        self.clock.observe(event);
        match event {
            Event::Rdma(rdma::Event::JobResumed(_) | rdma::Event::Lifetime(_))
                if horizon == Horizon::Whole => {}
            Event::Rdma(event) => self.add_event(event),
            // A process's id means nothing across runs.
            Event::Start(_) => self.processes.clear(),
            _ => {}
        }
    }

    fn add_event(&mut self, event: &rdma::Event) {
        use rdma::Event;
        match event {
            Event::Traffic(traffic) => self.add_traffic(traffic),
            Event::Remote(remote) => {
                let now_ns = self.now_ns;
                if let Some(job) = self.job_of_sender(&remote.sender, Some(&remote.device)) {
                    job.traffic.add_remote(remote, now_ns);
                }
                // It may begin to send while no daemon runs, so the record must list it.
                self.counted(&remote.sender, &remote.device);
            }
            Event::Completions(completions) => {
                if let Some(job) =
                    self.job_of_sender(&completions.sender, Some(&completions.device))
                {
                    job.completions.add(completions);
                }
            }
            Event::Peer(peer) => {
                if let Some(job) = self.job_of_sender(&peer.sender, Some(&peer.device)) {
                    job.add_peer(&peer.address);
                }
                self.counted(&peer.sender, &peer.device);
            }
            Event::Lifetime(lifetime) => self.recover(lifetime),
            Event::QueuePair(queue_pair) => self.add_queue_pair(queue_pair),
            Event::Throttled(throttled) => {
                // It comes a little late, so it neither opens a job nor reopens one.
                if let Some(job) = self.jobs.get_mut(&JobId::of(&throttled.cgroup).cgroup) {
                    job.add_throttled(throttled.time_ns, self.now_ns);
                }
            }
            Event::SenderExit(process) => self.note_exit(*process),
            Event::JobEnded(cgroup) => self.end(cgroup),
            Event::JobResumed(record) => self.resume(record),
            _ => {}
        }
    }

    fn add_traffic(&mut self, traffic: &Traffic) {
        let now_ns = self.now_ns;
        let Some(job) = self.job_of_sender(&traffic.sender, Some(&traffic.device)) else {
            return;
        };
        job.traffic.add(traffic, now_ns);

        let is_read = traffic.opcode == Opcode::Read;
        if let Some(device) = self.counted(&traffic.sender, &traffic.device) {
            device.posted.add(PostedTotals {
                bytes: traffic.bytes,
                fetched_bytes: if is_read { traffic.bytes } else { 0 },
                messages: traffic.messages,
            });
        }
    }

    fn add_queue_pair(&mut self, queue_pair: &QueuePair) {
        let Some(cgroup) = &queue_pair.cgroup else {
            return;
        };
        let job = self.open(cgroup, true);
        if let Some(address) = &queue_pair.peer_address {
            job.add_peer(address);
        }
        job.note_user(queue_pair.uid);
        job.note_program(&queue_pair.comm, &queue_pair.id.device);
    }

    fn counted(&mut self, sender: &Sender, device: &str) -> Option<&mut CountedDevice> {
        Some(self.processes.get_mut(&sender.process?)?.device(device))
    }

    /// `None` for the kernel's consumers, which are in no cgroup.
    fn job_of_sender(&mut self, sender: &Sender, device: Option<&str>) -> Option<&mut JobTotals> {
        let cgroup = sender.cgroup.as_deref()?;
        let job_cgroup = self.job_cgroup(cgroup);
        let mut is_newcomer = true;
        if let Some(process) = sender.process {
            let process = self.processes.entry(process).or_default();
            is_newcomer = process.job != job_cgroup;
            process.job = job_cgroup;
        }

        // A process's last counts may come after its job has ended.
        let job = self.open(cgroup, is_newcomer);
        if is_newcomer && sender.process.is_some() {
            job.count_process();
        }
        job.note_sender(sender, device);
        Some(job)
    }

    fn job_cgroup(&mut self, task_cgroup: &str) -> String {
        if let Some(known) = self.job_cgroups.get(task_cgroup) {
            return known.clone();
        }
        let job_cgroup = JobId::of(task_cgroup).cgroup;
        self.job_cgroups
            .insert(task_cgroup.into(), job_cgroup.clone());
        job_cgroup
    }

    /// The job of a task's cgroup, which is made if need be. `is_alive` says that it has a process.
    fn open(&mut self, task_cgroup: &str, is_alive: bool) -> &mut JobTotals {
        let job_cgroup = self.job_cgroup(task_cgroup);
        let new_run = || JobTotals::new(JobId::of(task_cgroup), self.clock.now(), self.now_ns);
        let job = self.jobs.entry(job_cgroup).or_insert_with(new_run);
        if is_alive && job.ended_ns.is_some() {
            if job.id().kind.has_unique_path() {
                job.reopen();
            } else {
                self.earlier_runs.push(mem::replace(job, new_run()));
            }
        }
        job.has_changed = true;
        job
    }

    fn note_exit(&mut self, process: ProcessId) {
        let Some(process) = self.processes.get_mut(&process) else {
            return;
        };
        process.exited_ns = Some(self.now_ns);
        if let Some(job) = self.jobs.get_mut(&process.job) {
            job.has_changed = true;
        }
    }

    fn end(&mut self, job_cgroup: &str) {
        if let Some(job) = self.jobs.get_mut(job_cgroup)
            && job.ended_ns.is_none()
        {
            job.end(self.clock.now(), self.now_ns);
            job.has_changed = true;
        }
    }

    fn resume(&mut self, record: &JobRecord) {
        let job_cgroup = &record.row.id.cgroup;
        let job = JobTotals::resumed(record, self.now_ns);
        for sender in record.senders.iter().filter(|sender| !sender.is_gap) {
            let process = self.processes.entry(sender.process).or_default();
            process.job.clone_from(job_cgroup);
            process.exited_ns = sender.exited.then_some(self.now_ns);
            process.origin = sender.origin;
            let device = process.device(&sender.device);
            device.posted = sender.posted;
            device.resumed = sender.posted;
        }
        self.jobs.insert(job_cgroup.clone(), job);
    }

    /// `now_ns` is on any clock that never goes back.
    pub fn tick(&mut self, now_ns: u64, horizon: Horizon) {
        self.now_ns = now_ns;
        for job in self.jobs.values_mut() {
            job.tick(now_ns);
        }
        if horizon == Horizon::Whole {
            return;
        }

        let has_left = |at: Option<u64>| at.is_some_and(|at| now_ns.saturating_sub(at) > LINGER_NS);
        self.jobs.retain(|_, job| !has_left(job.ended_ns));
        self.earlier_runs.retain_mut(|job| {
            job.tick(now_ns);
            !has_left(job.ended_ns)
        });
        let jobs = &self.jobs;
        self.processes
            .retain(|_, process| !has_left(process.exited_ns) && jobs.contains_key(&process.job));
        // It only spares work, and a job that never ends may go through any number of cgroups.
        self.job_cgroups.clear();
    }

    /// The heaviest first, but in a live view those that have ended come last. `is_governed`
    /// says that any throttling would have been reported.
    pub fn rows(&self, whole_run_ns: Option<u64>, is_governed: bool) -> Vec<JobRow> {
        let jobs = self.jobs.values().chain(&self.earlier_runs);
        let mut rows: Vec<_> = jobs.map(|job| job.row(whole_run_ns, is_governed)).collect();
        rows.sort_by_cached_key(|row| {
            let comes_last = whole_run_ns.is_none() && row.ended.is_some();
            (
                comes_last,
                Reverse(row.bytes),
                row.id.cgroup.clone(),
                row.started,
            )
        });
        rows
    }

    /// The records that differ from when they were last taken. A job leaves the ledger a minute
    /// after it ends, so this must be called more often than that.
    pub fn take_changed(&mut self) -> Vec<JobRecord> {
        let mut senders: FxHashMap<&str, Vec<CountedSender>> = FxHashMap::default();
        for (&id, process) in &self.processes {
            let of_job = senders.entry(&process.job).or_default();
            of_job.extend(process.devices.iter().map(|device| CountedSender {
                process: id,
                device: device.name.clone(),
                posted: device.posted,
                exited: process.exited_ns.is_some(),
                origin: process.origin,
                is_gap: false,
            }));
        }

        let mut records = Vec::new();
        let mut take = |job: &mut JobTotals, mut senders: Vec<CountedSender>| {
            if mem::take(&mut job.has_changed) {
                senders.extend(job.gaps.iter().map(|&process| CountedSender {
                    process,
                    is_gap: true,
                    ..CountedSender::default()
                }));
                records.push(JobRecord {
                    row: job.row(None, true),
                    latencies: job.completions.whole.clone(),
                    senders,
                });
            }
        };
        for job in &mut self.earlier_runs {
            take(job, Vec::new());
        }
        for (cgroup, job) in &mut self.jobs {
            take(job, senders.remove(cgroup.as_str()).unwrap_or_default());
        }
        records
    }
}
