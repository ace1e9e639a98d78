//! cordon's limiter, and the ideal that it is compared with.

use std::collections::BTreeMap;
use std::time::Duration;

use cordon_enforce::pacing::{Pacer, Spender, Ticket};
use cordon_model::rdma::limit::Limit;
use cordon_policies::rdma::{Controller, Flow, Hierarchy, Policy};

use crate::world::{Limiter, SendingThread};

/// The governor rests between ticks for a time that grows with the number of processes.
const REST_NS_PER_PROCESS: u64 = 3000;
/// From a sender's call for the daemon to its tick.
const WAKE_NS: u64 = 200_000;
/// A real clock is never near 0, which the pacer relies on.
pub const BOOT_NS: u64 = 1000 * 1_000_000_000;

/// For policies that name no user.
pub struct NoUsers;

impl Hierarchy for NoUsers {
    fn children(&self, _: &str) -> Vec<String> {
        Vec::new()
    }

    fn runs_user(&self, _: &str, _: &str) -> bool {
        false
    }
}

/// The real controller, with a real pacer for each process.
pub struct Cordon {
    controller: Controller,
    /// Those that have yet to apply, by the time from which they do.
    policies: BTreeMap<u64, Policy>,
    processes: BTreeMap<u32, PacedProcess>,
    threads: Vec<PacedThread>,
    rest_ns: u64,
    ticked_ns: u64,
    next_tick_ns: u64,
}

struct PacedProcess {
    cgroup: String,
    device: &'static str,
    pacer: Pacer,
}

struct PacedThread {
    spender: Spender,
    ticket: Option<Ticket>,
    /// When it last asked whether its post may go.
    asked_ns: u64,
}

impl Cordon {
    pub fn new(senders: &[SendingThread], limits: &[Limit]) -> Self {
        let mut processes = BTreeMap::new();
        let mut threads = Vec::new();
        for sender in senders {
            let process = processes.entry(sender.pid).or_insert_with(|| PacedProcess {
                cgroup: sender.cgroup.clone(),
                device: sender.device,
                pacer: Pacer::private(BOOT_NS).unwrap(),
            });
            threads.push(PacedThread {
                spender: process.pacer.spender(),
                ticket: None,
                asked_ns: 0,
            });
        }
        let mut cordon = Self {
            controller: Controller::default(),
            policies: BTreeMap::new(),
            rest_ns: REST_NS_PER_PROCESS * processes.len() as u64,
            processes,
            threads,
            ticked_ns: 0,
            next_tick_ns: 0,
        };
        cordon.reload_at(0, limits);
        cordon
    }

    pub fn reload_at(&mut self, from_ns: u64, limits: &[Limit]) {
        self.policies
            .insert(from_ns, Policy::new(limits.to_vec()).unwrap());
    }

    fn arrange(&mut self, policy: &Policy) {
        let mut flows = Vec::new();
        for (&pid, process) in &self.processes {
            flows.push(Flow {
                id: pid.into(),
                pid,
                cgroup: &process.cgroup,
                device: process.device,
            });
        }
        self.controller.arrange(&flows, policy, &NoUsers);
    }
}

impl Limiter for Cordon {
    fn next_tick_ns(&self) -> u64 {
        match self.policies.keys().next() {
            Some(&reload_ns) => self.next_tick_ns.min(reload_ns),
            None => self.next_tick_ns,
        }
    }

    fn tick(&mut self, now_ns: u64) {
        let clock_ns = BOOT_NS + now_ns;
        let mut readings = Vec::new();
        for process in self.processes.values_mut() {
            readings.push(process.pacer.read(clock_ns));
        }
        self.controller.observe(&readings, clock_ns);
        if let Some(policy) = self.policies.remove(&now_ns) {
            self.arrange(&policy);
        }

        let terms = self.controller.decide(Duration::from_nanos(self.rest_ns));
        for (process, terms) in self.processes.values_mut().zip(terms) {
            process.pacer.publish(&terms, clock_ns);
        }

        let interval_ns = self.controller.interval().as_nanos() as u64;
        self.ticked_ns = now_ns;
        self.next_tick_ns = now_ns + interval_ns.max(self.rest_ns);
    }

    fn begin_post(&mut self, sender: usize, bytes: u64, now_ns: u64) {
        let thread = &mut self.threads[sender];
        thread.ticket = thread.spender.pay(bytes, 1, BOOT_NS + now_ns);
        thread.asked_ns = now_ns;
    }

    fn nap_ns(&mut self, sender: usize, now_ns: u64) -> u64 {
        let thread = &mut self.threads[sender];
        let Some(ticket) = &thread.ticket else {
            return 0;
        };
        thread.spender.note_sleep(now_ns - thread.asked_ns);
        thread.asked_ns = now_ns;

        let nap_ns = thread.spender.nap_ns(ticket, BOOT_NS + now_ns);
        if nap_ns > 0 && thread.spender.should_wake_daemon() {
            let woken_ns = (now_ns + WAKE_NS).max(self.ticked_ns + self.rest_ns);
            self.next_tick_ns = self.next_tick_ns.min(woken_ns);
        }
        nap_ns
    }
}

/// One token bucket that every sender draws on, in turn and at no cost.
pub struct SharedBucket {
    ns_per_byte: f64,
    burst_ns: f64,
    /// When all that has been drawn is paid for.
    paid_ns: f64,
    turns_ns: Vec<u64>,
}

impl SharedBucket {
    pub fn new(senders: &[SendingThread], bytes_per_second: f64, burst_bytes: f64) -> Self {
        let ns_per_byte = 1e9 / bytes_per_second;
        Self {
            ns_per_byte,
            burst_ns: burst_bytes * ns_per_byte,
            paid_ns: f64::MIN,
            turns_ns: vec![0; senders.len()],
        }
    }
}

impl Limiter for SharedBucket {
    fn next_tick_ns(&self) -> u64 {
        u64::MAX
    }

    fn tick(&mut self, _: u64) {}

    fn begin_post(&mut self, sender: usize, bytes: u64, now_ns: u64) {
        self.paid_ns =
            self.paid_ns.max(now_ns as f64 - self.burst_ns) + bytes as f64 * self.ns_per_byte;
        self.turns_ns[sender] = self.paid_ns as u64;
    }

    fn nap_ns(&mut self, sender: usize, now_ns: u64) -> u64 {
        self.turns_ns[sender].saturating_sub(now_ns)
    }
}
