//! The programs of a pipeline or a build, and which of them the rest wait for.
//!
//! A program is *working* while any of its threads is awake or held up. The bottleneck is the one
//! that works for clearly longer than any other, provided that another depends on it and waits.

use std::cmp::Reverse;
use std::ops::Range;

use cordon_model::syscalls::Bottleneck;
use rustc_hash::{FxHashMap, FxHashSet};

use super::sums::{TimeSums, WallBasis};
use super::wait::{length, scale};
use super::wall_totals::ProcessTotals;

/// Later programs share one stage, which is never named.
const MAX_PROGRAMS: usize = 4096;
const MAX_DEPENDENCIES: usize = 16_384;
/// A bottleneck works for at least this share of the time in which anything does, and for this
/// many times as long as the next stage.
const LEAST_SHARE: f64 = 0.5;
const LEAST_LEAD: f64 = 1.25;
/// A program counts as waiting if it is idle for this share of the bottleneck's work.
const LEAST_WAIT: f64 = 0.1;
const WAITING_LISTED: usize = 8;

/// Stands for a process name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ProgramId(u32);

impl ProgramId {
    /// Ids count from 0, with no gaps.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// How much time some stretches cover.
#[derive(Clone, Copy, Default)]
pub struct WorkingTime {
    pub total_ns: u64,
    /// These two are of the current run.
    run_ns: u64,
    until_ns: u64,
}

impl WorkingTime {
    /// Stretches come in the order of their starts.
    pub fn add(&mut self, during: &Range<u64>) {
        if !during.is_empty() {
            self.grow(length(&(during.start.max(self.until_ns)..during.end)));
            self.until_ns = self.until_ns.max(during.end);
        }
    }

    /// Adds a stretch that lies somewhere before `settled_ns`. It is taken to overlap the others as
    /// much as any of that time does.
    pub fn add_settled(&mut self, length_ns: u64, settled_ns: u64) {
        let uncovered_ns = settled_ns.saturating_sub(self.run_ns);
        self.grow(scale(length_ns, uncovered_ns, settled_ns).min(uncovered_ns));
    }

    pub fn start_run(&mut self) {
        self.run_ns = 0;
        self.until_ns = 0;
    }

    fn grow(&mut self, more_ns: u64) {
        self.run_ns = self.run_ns.saturating_add(more_ns);
        self.total_ns = self.total_ns.saturating_add(more_ns);
    }
}

/// All the processes of one name.
#[derive(Clone, Default)]
pub struct Stage {
    pub comm: String,
    pub processes: u64,
    pub sums: TimeSums,
    pub working: WorkingTime,
    /// A pipe or a socket joins it to a traced process.
    pub has_peer: bool,
}

/// The stages, and which depend on which.
#[derive(Clone)]
pub struct Stages {
    /// The first is for the programs that there was no room for.
    stages: Vec<Stage>,
    ids: FxHashMap<String, ProgramId>,
    dependencies: FxHashSet<Dependency>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Dependency {
    waiter: ProgramId,
    awaited: ProgramId,
}

/// What the stages are compared with.
pub struct RunTimes {
    pub run_ns: u64,
    pub busy_ns: u64,
}

impl Default for Stages {
    fn default() -> Self {
        let others = Stage {
            comm: "another program".into(),
            ..Stage::default()
        };
        Self {
            stages: vec![others],
            ids: FxHashMap::default(),
            dependencies: FxHashSet::default(),
        }
    }
}

impl Stages {
    pub fn id_of(&mut self, comm: &str) -> ProgramId {
        if let Some(&id) = self.ids.get(comm) {
            return id;
        }
        if self.stages.len() >= MAX_PROGRAMS {
            return ProgramId::default();
        }
        let id = ProgramId(self.stages.len() as u32);
        self.ids.insert(comm.into(), id);
        self.stages.push(Stage {
            comm: comm.into(),
            ..Stage::default()
        });
        id
    }

    pub fn name(&self, program: ProgramId) -> &str {
        &self.stages[program.0 as usize].comm
    }

    /// In the order of their ids.
    pub fn all(&self) -> &[Stage] {
        &self.stages
    }

    pub fn get_mut(&mut self, program: ProgramId) -> &mut Stage {
        &mut self.stages[program.0 as usize]
    }

    pub fn start_run(&mut self) {
        for stage in &mut self.stages {
            stage.working.start_run();
        }
    }

    pub fn add_dependency(&mut self, waiter: ProgramId, awaited: ProgramId) {
        if self.dependencies.len() < MAX_DEPENDENCIES {
            self.dependencies.insert(Dependency { waiter, awaited });
        }
    }

    /// Two processes are at the ends of a pipe or a socket, so either can wait for the other.
    pub fn join(&mut self, one: ProgramId, other: ProgramId) {
        self.add_dependency(one, other);
        self.add_dependency(other, one);
        self.get_mut(one).has_peer = true;
        self.get_mut(other).has_peer = true;
    }

    pub fn bottleneck<'a>(
        &self,
        run: &RunTimes,
        processes: impl Iterator<Item = &'a ProcessTotals>,
        basis: WallBasis,
    ) -> Option<Bottleneck> {
        let program = self.leader(run.busy_ns)?;
        let stage = &self.stages[program.0 as usize];
        let working_ns = stage.working.total_ns;
        let of_program = processes.filter(|process| process.program == program);
        let busiest = of_program.max_by_key(|process| process.sums.working_ns());
        let mut found = Bottleneck {
            comm: stage.comm.clone(),
            processes: stage.processes,
            pid: busiest
                .filter(|_| stage.processes == 1)
                .and_then(|process| process.pid),
            share_of_run: 0.0,
            wall: stage.sums.wall(basis),
            waiting: Vec::new(),
        };
        let mut found_ns = working_ns;

        let mut waiting = self.dependants(program);
        let has_inner_pipe = self.dependencies.contains(&Dependency {
            waiter: program,
            awaited: program,
        });
        // In `python3 a.py | python3 b.py` the stages have one name.
        if has_inner_pipe
            && let Some(process) = busiest
            && leads_its_stage(process, stage)
        {
            found.processes = 1;
            found.pid = process.pid;
            found.wall = process.sums.wall(basis);
            found_ns = working_ns.min(process.sums.working_ns());
            waiting.push(stage);
        }

        waiting.retain(|stage| stage.sums.idle_ns as f64 >= LEAST_WAIT * found_ns as f64);
        waiting.sort_by_key(|stage| (Reverse(stage.sums.idle_ns), &stage.comm));
        let listed = waiting.iter().take(WAITING_LISTED);
        found.waiting = listed.map(|stage| stage.comm.clone()).collect();
        found.share_of_run = found_ns as f64 / run.run_ns.max(found_ns).max(1) as f64;
        // The parent of a server that is mostly idle is not waiting for its work.
        let matters = found.share_of_run >= LEAST_SHARE || stage.has_peer;
        (matters && !found.waiting.is_empty()).then_some(found)
    }

    /// The stage that stands out, if any does.
    fn leader(&self, busy_ns: u64) -> Option<ProgramId> {
        let working_ns = |index: usize| self.stages[index].working.total_ns;
        let mut order: Vec<usize> = (0..self.stages.len()).collect();
        order.sort_by_key(|&index| Reverse(working_ns(index)));
        let first = order[0];
        let first_ns = working_ns(first) as f64;
        let second_ns = order.get(1).map_or(0, |&index| working_ns(index)) as f64;
        let stands_out =
            first_ns > LEAST_SHARE * busy_ns as f64 && first_ns > LEAST_LEAD * second_ns;
        (stands_out && first != 0).then_some(ProgramId(first as u32))
    }

    /// The other stages that depend on this one, directly or through others.
    fn dependants(&self, program: ProgramId) -> Vec<&Stage> {
        let mut waiters: FxHashMap<ProgramId, Vec<ProgramId>> = FxHashMap::default();
        for dependency in &self.dependencies {
            waiters
                .entry(dependency.awaited)
                .or_default()
                .push(dependency.waiter);
        }
        let mut reached = FxHashSet::from_iter([program]);
        let mut to_visit = vec![program];
        let mut dependants = Vec::new();
        while let Some(awaited) = to_visit.pop() {
            for waiter in waiters.remove(&awaited).unwrap_or_default() {
                if reached.insert(waiter) {
                    to_visit.push(waiter);
                    dependants.push(&self.stages[waiter.0 as usize]);
                }
            }
        }
        dependants
    }
}

/// Whether it works for clearly longer than all the others of its stage together.
fn leads_its_stage(process: &ProcessTotals, stage: &Stage) -> bool {
    let working_ns = process.sums.working_ns();
    let others_ns = stage.sums.working_ns().saturating_sub(working_ns);
    working_ns as f64 > LEAST_LEAD * others_ns as f64
}
