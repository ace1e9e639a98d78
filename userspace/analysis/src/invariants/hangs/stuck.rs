//! Which threads can never go on.
//!
//! A thread that runs, or whose wait a timer or the outside world can end, is free. So is one whose
//! holders are all free, and one that any thread of a process could release, if that process has a
//! free thread. Freedom spreads along the graph, and the threads that it does not reach are stuck.
//! This finds a cycle of locks, and equally a program in which every thread waits for who knows
//! which other.

use cordon_model::invariants::{Releasers, TaskId, Waiter};
use rustc_hash::FxHashMap;

/// What to make of a wait that has a doubt, or a holder that was only inferred.
#[derive(Clone, Copy, PartialEq)]
pub enum Doubts {
    /// Assume the best for the program.
    Release,
    Ignore,
}

/// A wait-for graph whose threads are known by their positions.
pub struct IndexedGraph<'a> {
    pub waiters: &'a [Waiter],
    by_task: FxHashMap<TaskId, usize>,
    /// Without the housekeepers.
    pub by_process: FxHashMap<u32, Vec<usize>>,
}

/// What must happen for a thread to go on.
pub enum Need<'a> {
    Nothing,
    /// All of these threads must be free.
    Threads(Vec<usize>),
    /// One of these processes must have a free thread.
    AnyProcess(&'a [u32]),
    Impossible,
}

impl<'a> IndexedGraph<'a> {
    pub fn new(waiters: &'a [Waiter]) -> Self {
        let mut by_task = FxHashMap::default();
        let mut by_process: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (index, waiter) in waiters.iter().enumerate() {
            by_task.insert(waiter.task, index);
            if !waiter.is_housekeeper {
                by_process.entry(waiter.pid).or_default().push(index);
            }
        }
        Self {
            waiters,
            by_task,
            by_process,
        }
    }

    pub fn position(&self, task: TaskId) -> Option<usize> {
        self.by_task.get(&task).copied()
    }

    pub fn need(&self, index: usize, doubts: Doubts) -> Need<'a> {
        let waiter = &self.waiters[index];
        let Some(wait) = &waiter.wait else {
            return Need::Nothing;
        };
        let heeds_doubts = doubts == Doubts::Release;
        if wait.has_timeout || (heeds_doubts && wait.doubt.is_some()) {
            return Need::Nothing;
        }
        match &wait.releasers {
            Releasers::Outside => Need::Nothing,
            Releasers::Nobody(_) => Need::Impossible,
            Releasers::AnyThreadOf(pids) => self.need_of_processes(pids),
            Releasers::Holders(holders) => {
                let mut trusted = holders
                    .iter()
                    .filter(|one| !(heeds_doubts && one.is_inferred));
                if trusted.clone().next().is_none() {
                    return self.need_of_processes(std::slice::from_ref(&waiter.pid));
                }
                let positions = trusted.by_ref().filter_map(|one| self.position(one.task));
                match Vec::from_iter(positions) {
                    none if none.is_empty() => Need::Nothing,
                    threads => Need::Threads(threads),
                }
            }
        }
    }

    /// A process that is not in the graph is running.
    fn need_of_processes(&self, pids: &'a [u32]) -> Need<'a> {
        if !pids.is_empty() && pids.iter().all(|pid| self.by_process.contains_key(pid)) {
            Need::AnyProcess(pids)
        } else {
            Need::Nothing
        }
    }

    /// For each thread, whether it is stuck.
    pub fn stuck(&self, doubts: Doubts) -> Vec<bool> {
        let dependents = self.dependents(doubts);
        // How many more of the things that it needs must come free.
        let mut missing: Vec<usize> = (0..self.waiters.len())
            .map(|index| match self.need(index, doubts) {
                Need::Nothing => 0,
                Need::Threads(holders) => holders.len(),
                Need::AnyProcess(_) | Need::Impossible => 1,
            })
            .collect();
        let free = (0..missing.len()).filter(|&index| missing[index] == 0);
        dependents.spread(self, free.collect(), |index| {
            let is_last = missing[index] == 1;
            missing[index] = missing[index].saturating_sub(1);
            is_last
        });
        missing.into_iter().map(|count| count > 0).collect()
    }

    pub fn dependents(&self, doubts: Doubts) -> Dependents {
        let mut dependents = Dependents {
            of_thread: vec![Vec::new(); self.waiters.len()],
            of_process: FxHashMap::default(),
        };
        for index in 0..self.waiters.len() {
            match self.need(index, doubts) {
                Need::Threads(holders) => {
                    for holder in holders {
                        dependents.of_thread[holder].push(index);
                    }
                }
                Need::AnyProcess(pids) => {
                    for &pid in pids {
                        dependents.of_process.entry(pid).or_default().push(index);
                    }
                }
                Need::Nothing | Need::Impossible => {}
            }
        }
        dependents
    }
}

/// The graph's edges, reversed.
pub struct Dependents {
    of_thread: Vec<Vec<usize>>,
    of_process: FxHashMap<u32, Vec<usize>>,
}

impl Dependents {
    /// Calls `reach` for each edge into a thread of `front` or into its process, once. If that gives
    /// true, the thread that waits joins the front.
    pub fn spread(
        mut self,
        graph: &IndexedGraph,
        mut front: Vec<usize>,
        mut reach: impl FnMut(usize) -> bool,
    ) {
        while let Some(index) = front.pop() {
            let waiter = &graph.waiters[index];
            let mut waiting = std::mem::take(&mut self.of_thread[index]);
            if !waiter.is_housekeeper {
                waiting.extend(self.of_process.remove(&waiter.pid).unwrap_or_default());
            }
            front.extend(waiting.into_iter().filter(|&next| reach(next)));
        }
    }
}
