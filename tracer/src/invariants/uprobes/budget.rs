//! Keeps the uprobes on locks within their budget.
//!
//! A thread of its own measures them five times a second, since the session's thread may spend
//! seconds naming a stack. When they cost too much it first stops the BPF programs, all at one
//! instant, so that no verdict rests on a hold that was seen in part. Then it removes the uprobes.
//! The kernel takes tens of milliseconds over each, so those of the busiest functions go first.
//!
//! The uprobes of rules have no budget: a count with calls missing says nothing.

use std::cmp::Reverse;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use aya::maps::{Array, MapData, PerCpuArray};
use aya::programs::uprobe::UProbeLink;

use super::cost::LockProbeCost;
use super::cpu_use::CpuUse;
use super::hooks::HookedFile;
use crate::core::bpf::BpfObject;
use crate::core::error::{Error, Result};
use crate::core::threads::{JoinOnDrop, spawn_without_signals};
use crate::core::uprobe_cost::{HitMeter, HitWindow, PERCENT, SHORTEST_WINDOW};
use crate::invariants::ring::detach;

/// For a program that only ever makes, destroys or releases locks, which gives no sample.
const ASSUMED_COST: Duration = Duration::from_micros(2);
/// A sample spans a step and a return probe, but lacks a trap. Against the CPU time of a loop of lock
/// calls, it is short by this factor.
const UNSAMPLED_COST: f64 = 1.2;
/// The cost is stated again when it has passed this share of a core, and has grown this many times.
const NOTABLE_SHARE: f64 = 0.01;
const NOTABLE_GROWTH: f64 = 4.0;
/// Waits for a CPU are counted only if the probes take this share of a core, and this part of the
/// program's CPU time.
const LEAST_SHARE_FOR_CROWDING: f64 = 0.001;
const LEAST_PART_FOR_CROWDING: f64 = 0.1;

/// The uprobes on locks.
pub struct LockProbes {
    state: Arc<Mutex<AttachedLocks>>,
    /// Dropping it has the thread remove them, and end. So it must come before `thread`.
    _running: Sender<()>,
    thread: JoinOnDrop,
}

#[derive(Default)]
struct AttachedLocks {
    links: Vec<LockLink>,
    cpu_use: CpuUse,
    /// Some were attached in this window, so it does not show the whole cost.
    has_new_links: bool,
    /// Once they have gone over the budget, the line for "not checked".
    overrun: Option<String>,
}

/// The uprobe on one lock function.
pub struct LockLink {
    /// `None` if it is on the whole file.
    pid: Option<u32>,
    function: usize,
    _link: UProbeLink,
}

struct BudgetWatch {
    state: Arc<Mutex<AttachedLocks>>,
    /// As a share of one core.
    budget: f64,
    announce: fn(&str),
    meter: HitMeter,
    cost_by_cpu: PerCpuArray<MapData, u64>,
    stopped: Array<MapData, u32>,
    started: Instant,
    announced_share: Option<f64>,
    /// By function, in the last window.
    hits: Vec<u64>,
}

impl LockProbes {
    pub fn start(object: &mut BpfObject, budget: f64, announce: fn(&str)) -> Result<Self> {
        let state = Arc::new(Mutex::new(AttachedLocks::default()));
        let watch = BudgetWatch {
            state: state.clone(),
            budget,
            announce,
            meter: HitMeter::new(object)?,
            cost_by_cpu: object.take_map("cordon_cost")?,
            stopped: object.take_map("cordon_stopped")?,
            started: Instant::now(),
            announced_share: None,
            hits: Vec::new(),
        };
        let (running, stop) = channel();
        let thread = spawn_without_signals("uprobe-budget", move || watch.run(&stop));
        Ok(Self {
            state,
            _running: running,
            thread: JoinOnDrop::new(thread.map_err(Error::io("start a thread"))?),
        })
    }

    /// For one process or for all. Does nothing once the budget has been spent.
    pub fn attach(
        &self,
        file: &HookedFile,
        object: &mut BpfObject,
        pid: Option<u32>,
    ) -> Result<()> {
        // The lock is held throughout, so that no uprobe arrives after the others have gone.
        let mut state = lock(&self.state);
        if state.overrun.is_some() {
            return Ok(());
        }
        if file.has_hooks() {
            state.has_new_links = true;
            if let Some(pid) = pid {
                state.cpu_use.add_process(pid);
            }
        }
        let mut links = Vec::new();
        let outcome = file.attach(object, pid, &mut links);
        for (link, function) in links.into_iter().zip(file.function_numbers()) {
            state.links.push(LockLink {
                pid,
                function,
                _link: link,
            });
        }
        outcome
    }

    /// Gives up those of a process that has left the target.
    pub fn take_links_of(&self, pid: u32) -> Vec<LockLink> {
        let mut state = lock(&self.state);
        state.cpu_use.remove_process(pid);
        let links = state.links.extract_if(.., |link| link.pid == Some(pid));
        links.collect()
    }

    pub fn overrun(&self) -> Option<String> {
        lock(&self.state).overrun.clone()
    }

    /// Begins to remove them.
    pub fn remove(self) -> JoinOnDrop {
        self.thread
    }
}

impl BudgetWatch {
    fn run(mut self, stop: &Receiver<()>) {
        while stop.recv_timeout(SHORTEST_WINDOW) == Err(RecvTimeoutError::Timeout) {
            let Ok(Some(window)) = self.meter.next_window() else {
                continue;
            };
            let cost = self.measure(&window);
            self.hits = window.hits;
            if cost.uncrowded_share() > self.budget {
                self.report_overrun(cost);
                break;
            }
            if !std::mem::take(&mut lock(&self.state).has_new_links) {
                self.announce_if_news(cost);
            }
        }
        self.remove_probes();
    }

    fn measure(&self, window: &HitWindow) -> LockProbeCost {
        let by_cpu = self.cost_by_cpu.get(&0, 0);
        let mut costs: Vec<u64> = by_cpu.map(|costs| costs.to_vec()).unwrap_or_default();
        costs.retain(|&cost| cost > 0);
        costs.sort_unstable();
        let median = costs.get(costs.len() / 2);
        let sampled = median.map(|&cost| Duration::from_nanos(cost).mul_f64(UNSAMPLED_COST));
        let of_a_call = sampled.unwrap_or(ASSUMED_COST);
        let share = window.share_of_a_core(of_a_call);

        let cpu_use = &mut lock(&self.state).cpu_use;
        let time = cpu_use.take_time();
        let target_share = time.map(|time| time.div_duration_f64(window.length));
        // That reads a file for each thread, so cheap probes are spared it.
        let may_matter = self.budget.is_finite()
            && share >= LEAST_SHARE_FOR_CROWDING
            && target_share.is_some_and(|used| share >= used * LEAST_PART_FOR_CROWDING);
        LockProbeCost {
            calls_per_second: window.hits_per_second(),
            of_a_call,
            share,
            target_share,
            crowding: if may_matter {
                cpu_use.take_crowding()
            } else {
                1.0
            },
        }
    }

    fn announce_if_news(&mut self, cost: LockProbeCost) {
        let least = match self.announced_share {
            // The owner of a running program has been waiting for a first figure.
            None if cost.target_share.is_some() => 0.0,
            earlier => NOTABLE_SHARE.max(earlier.unwrap_or(0.0) * NOTABLE_GROWTH),
        };
        if cost.share >= least {
            self.announced_share = Some(cost.share);
            (self.announce)(&format!("uprobes: {cost}"));
        }
    }

    fn report_overrun(&self, cost: LockProbeCost) {
        let seconds = self.started.elapsed().as_secs_f64();
        let budget = self.budget * PERCENT;
        lock(&self.state).overrun = Some(format!(
            "the order and use of pthread locks after the first {seconds:.1} s, when the uprobes \
             went over their budget of {budget}%: {cost}"
        ));
        (self.announce)(&format!(
            "taking the uprobes off, as they are over their budget of {budget}%: {cost}. Hangs are \
             still checked; for the order of locks, raise --uprobe-budget, or start the program \
             under `cordon check`"
        ));
    }

    fn remove_probes(mut self) {
        // It fails only for an index that the array lacks.
        let _ = self.stopped.set(0, 1, 0);
        let mut links = std::mem::take(&mut lock(&self.state).links);
        let hits = |link: &LockLink| self.hits.get(link.function).copied().unwrap_or(0);
        links.sort_by_key(|link| Reverse(hits(link)));
        let idle = links.split_off(links.partition_point(|link| hits(link) > 0));
        drop(links);
        detach(idle);
    }
}

fn lock(state: &Mutex<AttachedLocks>) -> MutexGuard<'_, AttachedLocks> {
    state.lock().expect("no holder panics")
}
