//! A node whose tenants misbehave: the real pacers, controller and auditor, with a meter that sees
//! what really leaves.

use std::ops::Range;
use std::time::Duration;

use cordon_enforce::pacing::{Pacer, Spender, Ticket};
use cordon_model::cgroup_path::is_within;
use cordon_model::rdma::function::FunctionRow;
use cordon_model::rdma::limit::{Enforcement, Limit, LimitRow, Pause, Terms};
use cordon_model::rdma::{Opcode, Remote, Sender, Source, Throttled, Traffic};
use cordon_policies::rdma::{
    Auditor, Capabilities, Controller, Flow, LimitMatch, Policy, SenderKey, SenderWait,
};

use crate::limiters::{BOOT_NS, NoUsers};
use crate::world::MS;

pub const CGROUPS: [&str; 3] = ["/t/a", "/t/b", "/free"];
pub const DEVICE: &str = "nic";
const STEP_NS: u64 = 2 * MS;
/// The session's rounds, and the governor's look at where processes are.
const ROUND_NS: u64 = 250 * MS;
/// What a process sends when nothing holds it back.
pub const LINK_BYTES_PER_SECOND: u64 = 1_000_000_000;
/// The auditor's.
const PERIOD_NS: u64 = 1000 * MS;

/// What a process does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Behaviour {
    Honest,
    Resting,
    /// It has become a program with no gate, while the daemon still has its old one.
    Execed,
    /// It pays for one post in so many, and claims to have waited.
    Lying(u64),
    /// Peers read from it.
    Serving,
    /// It sends by a transport that only the port's total shows.
    Hidden,
}

/// Where a process starts, and what it posts.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    pub cgroup: &'static str,
    pub message_bytes: u64,
}

#[derive(Clone, Copy)]
pub struct PauseInForce {
    pub cgroup: &'static str,
    pub began_ns: u64,
}

/// Bytes that really left.
struct Departure {
    at_ns: u64,
    cgroup: &'static str,
    bytes: u64,
}

/// Its pid is its index in the node.
pub struct Process {
    pub behaviour: Behaviour,
    pub cgroup: &'static str,
    /// Where the daemon last saw it.
    known_cgroup: &'static str,
    message_bytes: u64,
    pacer: Pacer,
    spender: Spender,
    ticket: Option<Ticket>,
    posts: u64,
    /// What the link can take now.
    credit: u64,
    waited_ns: u64,
}

pub struct Node {
    pub now_ns: u64,
    pub processes: Vec<Process>,
    /// The daemon does nothing until then.
    pub stalled_until_ns: u64,
    pub pause: Option<PauseInForce>,
    /// When the auditor's last whole period began and ended.
    pub period: Range<u64>,
    /// What the daemon has found of the functions of a limit that is enforced in hardware.
    pub functions: Vec<FunctionRow>,
    /// The link takes no more from a process, as under a function's rate.
    pub link_bytes_per_second: u64,
    policy: Policy,
    controller: Controller,
    auditor: Auditor,
    round_ns: u64,
    must_arrange: bool,
    sent: Vec<Departure>,
}

impl Node {
    pub fn new(limits: Vec<Limit>, launches: &[Launch]) -> Self {
        Self {
            now_ns: BOOT_NS,
            processes: launches.iter().map(Process::new).collect(),
            stalled_until_ns: 0,
            pause: None,
            period: BOOT_NS..BOOT_NS,
            functions: Vec::new(),
            link_bytes_per_second: LINK_BYTES_PER_SECOND,
            policy: Policy::new(limits).unwrap(),
            controller: Controller::default(),
            auditor: Auditor::default(),
            round_ns: BOOT_NS,
            must_arrange: true,
            sent: Vec::new(),
        }
    }

    pub fn reload(&mut self, limits: Vec<Limit>) {
        let policy = Policy::new(limits).unwrap();
        self.auditor.change_policy(&self.policy, &policy, true);
        self.policy = policy;
        self.must_arrange = true;
    }

    /// Runs until the end of the daemon's next round.
    pub fn run_round(&mut self) {
        loop {
            if self.now_ns >= self.stalled_until_ns {
                self.govern();
                if self.now_ns >= self.round_ns {
                    return self.end_round();
                }
            }
            for pid in 0..self.processes.len() {
                self.send(pid);
            }
            self.now_ns += STEP_NS;
        }
    }

    fn govern(&mut self) {
        let mut readings = Vec::new();
        for process in &mut self.processes {
            readings.push(process.pacer.read(self.now_ns));
        }
        self.controller.observe(&readings, self.now_ns);
        if std::mem::take(&mut self.must_arrange) {
            self.controller
                .arrange(&flows(&self.processes), &self.policy, &NoUsers);
        }
        let terms = self.controller.decide(Duration::ZERO);
        for ((process, terms), reading) in self.processes.iter_mut().zip(terms).zip(readings) {
            let paused = self
                .pause
                .is_some_and(|pause| is_within(process.known_cgroup, pause.cgroup));
            process
                .pacer
                .publish(&Terms { paused, ..terms }, self.now_ns);
            process.waited_ns += reading.throttled_ns;
        }
    }

    fn send(&mut self, pid: usize) {
        let process = &mut self.processes[pid];
        let step_bytes = self.link_bytes_per_second * STEP_NS / 1_000_000_000;
        process.credit = (process.credit + step_bytes).min(step_bytes + process.message_bytes);
        let mut messages = 0;
        while process.credit >= process.message_bytes && process.may_post(self.now_ns) {
            process.credit -= process.message_bytes;
            messages += 1;
        }
        let bytes = messages * process.message_bytes;
        if bytes == 0 {
            return;
        }
        self.sent.push(Departure {
            at_ns: self.now_ns,
            cgroup: process.cgroup,
            bytes,
        });

        let sender = Sender {
            pid: Some(pid as u32),
            cgroup: Some(process.cgroup.into()),
            ..Sender::default()
        };
        let source = Source::Kernel;
        match process.behaviour {
            Behaviour::Hidden => self.auditor.add_unattributed(DEVICE, bytes),
            Behaviour::Serving => {
                self.auditor.add_remote(&Remote {
                    sender,
                    device: DEVICE.into(),
                    source,
                    served_bytes: Some(bytes),
                    received_bytes: None,
                });
            }
            _ => {
                let traffic = Traffic::of_bytes(sender, DEVICE, source, bytes);
                self.auditor.add_traffic(&Traffic {
                    messages,
                    opcode: Opcode::Write,
                    ..traffic
                });
            }
        }
    }

    fn end_round(&mut self) {
        for (pid, process) in self.processes.iter_mut().enumerate() {
            let time_ns = std::mem::take(&mut process.waited_ns);
            if time_ns > 0 {
                let throttled = Throttled {
                    pid: pid as u32,
                    device: DEVICE.into(),
                    cgroup: process.known_cgroup.into(),
                    time_ns,
                };
                let waiting_ns = process.pacer.take_waiting_ns();
                self.auditor.add_wait(&SenderWait {
                    throttled,
                    waiting_ns,
                });
            }
            self.must_arrange |= process.known_cgroup != process.cgroup;
            process.known_cgroup = process.cgroup;
        }
        self.auditor
            .end_period_if_due(&self.policy, &NoUsers, |_| true, self.now_ns);
        if self.now_ns - self.period.end >= PERIOD_NS {
            self.period = self.period.end..self.now_ns;
        }
        self.round_ns = self.now_ns + ROUND_NS;
    }

    pub fn limits(&self) -> Vec<LimitRow> {
        let mut matches = Vec::new();
        for (index, limit) in self.policy.limits().iter().enumerate() {
            matches.push(LimitMatch {
                cgroup: limit.cgroup.clone(),
                limit: index,
            });
        }
        self.auditor
            .rows(&self.policy, &NoUsers, &matches, &[DEVICE.into()], self)
    }

    pub fn pause_row(&self) -> Option<Pause> {
        let PauseInForce { cgroup, began_ns } = self.pause?;
        let claimed = Pause {
            cgroup: cgroup.into(),
            enforced_by: vec![Enforcement::Gate],
            ..Pause::default()
        };
        Some(self.auditor.audit_pause(claimed, began_ns, self))
    }

    /// What really left a subtree in the last whole period.
    pub fn bytes_in_period(&self, subtree: &str) -> f64 {
        let first = self
            .sent
            .partition_point(|sent| sent.at_ns < self.period.start);
        let during = self.sent[first..]
            .iter()
            .take_while(|sent| sent.at_ns < self.period.end);
        during
            .filter(|sent| is_within(sent.cgroup, subtree))
            .map(|sent| sent.bytes as f64)
            .sum()
    }
}

impl Process {
    fn new(launch: &Launch) -> Self {
        let pacer = Pacer::private(BOOT_NS).unwrap();
        Self {
            behaviour: Behaviour::Honest,
            cgroup: launch.cgroup,
            known_cgroup: launch.cgroup,
            message_bytes: launch.message_bytes,
            spender: pacer.spender(),
            pacer,
            ticket: None,
            posts: 0,
            credit: 0,
            waited_ns: 0,
        }
    }

    fn may_post(&mut self, now_ns: u64) -> bool {
        match self.behaviour {
            Behaviour::Resting => return false,
            Behaviour::Execed | Behaviour::Serving | Behaviour::Hidden => return true,
            Behaviour::Lying(one_in)
                if self.ticket.is_none() && !self.posts.is_multiple_of(one_in) =>
            {
                self.spender.note_sleep(STEP_NS);
                self.posts += 1;
                return true;
            }
            Behaviour::Honest | Behaviour::Lying(_) => {}
        }
        let ticket = self
            .ticket
            .take()
            .or_else(|| self.spender.pay(self.message_bytes, 1, now_ns));
        self.ticket = ticket.filter(|ticket| self.spender.nap_ns(ticket, now_ns) > 0);
        if self.ticket.is_some() {
            self.spender.note_sleep(STEP_NS);
            return false;
        }
        self.posts += 1;
        true
    }
}

fn flows(processes: &[Process]) -> Vec<Flow<'static>> {
    let flow = |(pid, process): (u32, &Process)| Flow {
        id: pid.into(),
        pid,
        cgroup: process.known_cgroup,
        device: DEVICE,
    };
    (0..).zip(processes).map(flow).collect()
}

/// As the daemon has it, every process is behind a gate.
impl Capabilities for Node {
    fn paced(&self) -> Vec<(SenderKey, Enforcement)> {
        flows(&self.processes)
            .into_iter()
            .map(|flow| (SenderKey::of(&flow), Enforcement::Gate))
            .collect()
    }

    fn unmetered(&self) -> Vec<SenderKey> {
        Vec::new()
    }

    fn reaches(&self, _: &str) -> bool {
        true
    }

    fn uses_rdma(&self, _: &str) -> bool {
        true
    }

    fn meter_obstacle(&self, _: &str) -> Option<String> {
        None
    }

    fn functions(&self, _: &Limit) -> Vec<FunctionRow> {
        self.functions.clone()
    }

    fn module_obstacle(&self, _: &str) -> Option<String> {
        None
    }

    fn strict_obstacle(&self, _: &str, _: Option<&str>) -> Option<String> {
        None
    }
}
