//! Senders on the fabric's port, with the real controller, tuner and pacers.

use std::time::Duration;

use cordon_enforce::pacing::{Pacer, Spender};
use cordon_model::rdma::PortSample;
use cordon_model::rdma::limit::{Limit, Terms};
use cordon_policies::rdma::{CongestionRound, Controller, DelayTuner, Flow, Policy, RoundSender};

use super::fabric::{Fabric, FabricLink, Noise, ReadyBytes, STEP_SECONDS};
use crate::limiters::{BOOT_NS, NoUsers};

const DEVICE: &str = "nic";
/// The session's round is 250 ms, and now and then it is late.
const STEPS_PER_ROUND: f64 = 25.0;
/// The counts of a round are not all read at one instant.
const READING_NOISE: f64 = 0.003;

/// A process that posts as fast as its send queues and its own work allow.
#[derive(Clone, Copy, Debug)]
pub struct Program {
    pub cgroup: &'static str,
    pub message_bytes: f64,
    pub threads: f64,
    pub queue_pairs: f64,
    /// In messages, for each queue pair.
    pub queue_depth: f64,
    /// What a thread does between two posts.
    pub work_ns: f64,
}

struct RunningProgram {
    program: Program,
    pacer: Pacer,
    spender: Spender,
    queued_bytes: f64,
    unreported_bytes: f64,
}

/// What happened in one round. The lists have an entry for each program.
#[derive(Clone, Debug, PartialEq)]
pub struct RoundLog {
    pub seconds: f64,
    pub arrived_bytes: Vec<f64>,
    /// As the pacers' tickets had them.
    pub delays_ns: Vec<u64>,
}

pub struct CongestedHost {
    pub fabric: Fabric,
    pub controller: Controller,
    pub tuner: DelayTuner,
    programs: Vec<RunningProgram>,
    policy: Policy,
    noise: Noise,
    now_ns: u64,
}

impl CongestedHost {
    pub fn new(link: FabricLink, programs: &[Program], limits: &[Limit], seed: u8) -> Self {
        let mut host = Self {
            fabric: Fabric::new(link, seed),
            controller: Controller::default(),
            tuner: DelayTuner::default(),
            programs: Vec::new(),
            policy: Policy::new(limits.to_vec()).unwrap(),
            noise: Noise::seeded(seed + 1),
            now_ns: BOOT_NS,
        };
        host.run_only(programs);
        host
    }

    /// Those that are there already keep their pacers and their queues.
    pub fn run_only(&mut self, programs: &[Program]) {
        self.programs.truncate(programs.len());
        for (running, program) in self.programs.iter_mut().zip(programs) {
            running.program = *program;
        }
        for &program in &programs[self.programs.len()..] {
            let pacer = Pacer::private(self.now_ns).unwrap();
            self.programs.push(RunningProgram {
                program,
                spender: pacer.spender(),
                pacer,
                queued_bytes: 0.0,
                unreported_bytes: 0.0,
            });
        }
        let flow = |(pid, program): (u32, &Program)| Flow {
            id: pid.into(),
            pid,
            cgroup: program.cgroup,
            device: DEVICE,
        };
        let flows: Vec<Flow> = (0..).zip(programs).map(flow).collect();
        self.controller.arrange(&flows, &self.policy, &NoUsers);
        self.govern();
    }

    pub fn run(&mut self, seconds: u64) -> Vec<RoundLog> {
        let end_ns = self.now_ns + seconds * 1_000_000_000;
        let mut log = Vec::new();
        while self.now_ns < end_ns {
            let round = self.send_for_a_round();
            let seen = self.sample(round.seconds);
            self.tuner
                .tune(&seen, &self.policy, &NoUsers, |_| true, self.now_ns);
            self.govern();
            log.push(round);
        }
        log
    }

    fn govern(&mut self) {
        let read = |running: &mut RunningProgram| running.pacer.read(self.now_ns);
        let readings: Vec<_> = self.programs.iter_mut().map(read).collect();
        self.controller.observe(&readings, self.now_ns);

        let mut terms: Vec<Terms> = self.controller.decide(Duration::ZERO).collect();
        for delay in self.tuner.delays().iter().filter(|delay| delay.is_applied) {
            if let Some(terms) = terms.get_mut(delay.pid as usize) {
                terms.auto_delay_ns = delay.delay_ns;
            }
        }
        for (running, terms) in self.programs.iter_mut().zip(terms) {
            running.pacer.publish(&terms, self.now_ns);
        }
    }

    fn send_for_a_round(&mut self) -> RoundLog {
        let steps = (STEPS_PER_ROUND + self.noise.normal().abs()).floor();
        let delay = |running: &mut RunningProgram| running.delay_ns(self.now_ns);
        let mut log = RoundLog {
            seconds: steps * STEP_SECONDS,
            arrived_bytes: vec![0.0; self.programs.len()],
            delays_ns: self.programs.iter_mut().map(delay).collect(),
        };
        for _ in 0..steps as u32 {
            let programs = self.programs.iter().zip(&log.delays_ns);
            let backlogs: Vec<ReadyBytes> = programs
                .map(|(running, delay_ns)| running.backlog(*delay_ns))
                .collect();
            for (index, arrived) in self.fabric.carry(&backlogs).into_iter().enumerate() {
                self.programs[index].complete(backlogs[index], arrived);
                log.arrived_bytes[index] += arrived;
            }
        }
        self.now_ns += (log.seconds * 1e9) as u64;
        log
    }

    /// What the daemon sees: whole messages as they are posted, and not what arrives.
    fn sample(&mut self, seconds: f64) -> CongestionRound {
        let mut senders = Vec::new();
        for (pid, running) in (0..).zip(&mut self.programs) {
            let size = running.program.message_bytes;
            let read_part = 1.0 - (self.noise.normal() * READING_NOISE).abs();
            let messages = (running.unreported_bytes * read_part / size).floor();
            running.unreported_bytes -= messages * size;
            senders.push(RoundSender {
                pid,
                cgroup: running.program.cgroup.into(),
                device: DEVICE.into(),
                bytes: (messages * size) as u64,
                messages: messages as u64,
            });
        }
        let port = PortSample {
            device: DEVICE.into(),
            link_bytes_per_second: Some(self.fabric.link.port),
            troubles: self.fabric.take_troubles(),
            ..PortSample::default()
        };
        CongestionRound {
            seconds,
            senders,
            ports: vec![port],
        }
    }
}

impl RunningProgram {
    /// Every post of a round waits as long as its first.
    fn delay_ns(&mut self, now_ns: u64) -> u64 {
        let bytes = self.program.message_bytes as u64;
        let ticket = self.spender.pay(bytes, 1, now_ns);
        ticket.map_or(0, |ticket| ticket.send_delay_ns())
    }

    /// What is queued, and all that its threads could post in a step.
    fn backlog(&self, delay_ns: u64) -> ReadyBytes {
        let program = &self.program;
        let posts = program.threads * STEP_SECONDS * 1e9 / (program.work_ns + delay_ns as f64);
        ReadyBytes {
            bytes: self.queued_bytes + posts * program.message_bytes,
            queue_pairs: program.queue_pairs,
        }
    }

    /// What does not fit in the queues was never posted.
    fn complete(&mut self, backlog: ReadyBytes, arrived: f64) {
        let program = &self.program;
        let room = program.queue_pairs * program.queue_depth * program.message_bytes;
        let queued = (backlog.bytes - arrived).min(room);
        self.unreported_bytes += arrived + queued - self.queued_bytes;
        self.queued_bytes = queued;
    }
}
