//! Which process started which, with what command, and how each ended.
//!
//! A running process carries its own [`ProcessLife`], and joins the tree's list when it exits. The
//! links are followed only when a report is made, since a child may appear before its parent does,
//! or after its parent has gone.
//!
//! The list is bounded. What stays is chosen by [`Importance`], and a process is as important as
//! its descendants, so that the tree keeps the way down to each. A process whose parent has been
//! dropped, or is not selected by the filter, becomes a root.

use std::cmp::Reverse;
use std::sync::Arc;

use cordon_model::syscalls::ProcessNode;
use cordon_model::{
    CommandLine, DeliveredSignal, ExitStatus, ProcessId, RunSource, ThreadEnding, ThreadInfo,
    ThreadTimes, Trouble,
};
use rustc_hash::FxHashMap;

use super::filter::Filter;
use super::observer::ProcessLabel;
use crate::core::run::{Horizon, RunState};

/// Enough for a build of a thousand files. With the longest commands, it is 5 MB of JSON.
const MAX_NODES: usize = 5000;

/// Names a process across runs.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct TreeKey {
    run: u64,
    process: ProcessId,
}

/// What is known of one process's start and end. Times are on the time line of all runs.
#[derive(Clone, Default)]
pub struct ProcessLife {
    key: TreeKey,
    parent: TreeKey,
    parent_pid: Option<u32>,
    run_start_ns: u64,
    source: RunSource,
    /// The words, each followed by a NUL.
    command: Arc<str>,
    command_is_cut: bool,
    forked: bool,
    /// It was already running when tracing began.
    predates_run: bool,
    /// The run's clock when it first appeared, which stands in for its birth.
    appeared_ns: u64,
    born_ns: Option<u64>,
    /// That of the thread that ended last.
    ending: Option<ThreadEnding>,
    fault_address: Option<u64>,
    killer_pid: Option<u32>,
}

impl ProcessLife {
    pub fn inherit(&mut self, parent: &Self, parent_pid: Option<u32>) {
        self.parent_pid = parent_pid;
        self.command = parent.command.clone();
        self.command_is_cut = parent.command_is_cut;
        self.forked = !parent.command.is_empty();
    }

    /// A log's first `execve` has the time 0 too.
    pub fn set_command(&mut self, line: &CommandLine) {
        let mut text = String::new();
        for word in &line.words {
            text += word;
            text.push('\0');
        }
        let kept = text.floor_char_boundary(CommandLine::MAX_BYTES);
        self.command = text[..kept].into();
        self.command_is_cut = line.is_cut || kept + 1 < text.len();
        self.forked = false;
        self.predates_run |= line.time_ns == 0 && self.source == RunSource::Cordon;
    }

    pub fn add_times(&mut self, times: &ThreadTimes) {
        let from_ns = self.run_start_ns.saturating_add(times.from_ns);
        self.born_ns = Some(self.born_ns.unwrap_or(u64::MAX).min(from_ns));
    }

    /// `last_signal` is the last that the same thread took.
    pub fn end_thread(&mut self, ending: &ThreadEnding, last_signal: Option<&DeliveredSignal>) {
        if let ExitStatus::Killed { signal, .. } = ending.status
            && let Some(fatal) = last_signal.filter(|last| last.number == signal)
        {
            self.fault_address = fatal.fault_address();
            self.killer_pid = fatal.sender_pid();
        }
        let is_latest = self
            .ending
            .is_none_or(|other| other.time_ns <= ending.time_ns);
        if is_latest && ending.superseded_by.is_none() {
            self.ending = Some(*ending);
        }
    }

    /// It means nothing until every thread has gone.
    pub fn status(&self) -> Option<ExitStatus> {
        Some(self.ending?.status)
    }
}

/// A process, as the tree keeps it.
#[derive(Clone)]
pub struct TreeMember {
    pub life: ProcessLife,
    pub owner: Arc<ProcessLabel>,
    /// In the order in which the processes appeared.
    pub serial: u64,
    pub calls: u64,
    /// The run's clock when its last thread went.
    pub gone_ns: Option<u64>,
}

/// Why a process deserves a row, the least reason first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Importance {
    Ordinary,
    Failed,
    /// The most that a descendant can lend it, so that it never displaces a killed process.
    AncestorOfKilled,
    Killed,
    Crashed,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct NodeRank {
    importance: Importance,
    calls: u64,
}

impl TreeMember {
    fn status(&self) -> Option<ExitStatus> {
        self.gone_ns.and(self.life.status())
    }

    fn started_ns(&self) -> u64 {
        self.life.born_ns.unwrap_or(self.life.appeared_ns)
    }

    fn ended_ns(&self) -> Option<u64> {
        let gone_ns = self.gone_ns?;
        match self.life.ending {
            Some(ending) => Some(self.life.run_start_ns.saturating_add(ending.time_ns)),
            // A log lets go of its threads where it stops, whether or not they ended.
            None => (self.life.source == RunSource::Cordon).then_some(gone_ns),
        }
    }

    fn lived_in(&self, filter: &Filter) -> bool {
        let ended_ns = self.ended_ns().unwrap_or(u64::MAX);
        filter.from_ns.is_none_or(|from_ns| from_ns <= ended_ns)
            && filter.to_ns.is_none_or(|to_ns| self.started_ns() < to_ns)
    }

    fn rank(&self) -> NodeRank {
        let importance = match Trouble::of(self.status()) {
            Trouble::None => Importance::Ordinary,
            Trouble::Failed => Importance::Failed,
            Trouble::Killed => Importance::Killed,
            Trouble::Crashed => Importance::Crashed,
        };
        NodeRank {
            importance,
            calls: self.calls,
        }
    }

    /// A log may have no clock.
    fn node(&self, depth: u32, parent_pid: Option<u32>, has_clock: bool) -> ProcessNode {
        let life = &self.life;
        let words = life.command.split_terminator('\0');
        ProcessNode {
            pid: self.owner.pid,
            parent_pid: parent_pid.or(life.parent_pid),
            depth,
            comm: self.owner.comm.clone(),
            command: words.map(String::from).collect(),
            command_is_cut: life.command_is_cut,
            forked: life.forked,
            started_ns: (has_clock && !life.predates_run).then(|| self.started_ns()),
            ended_ns: self.ended_ns().filter(|_| has_clock),
            exited: self.gone_ns.is_some(),
            status: self.status(),
            fault_address: life.fault_address,
            killer_pid: life.killer_pid.filter(|&pid| Some(pid) != self.owner.pid),
            calls: self.calls,
        }
    }
}

/// The processes that have exited, or the most important of them.
#[derive(Default)]
pub struct ProcessTree {
    filter: Filter,
    exited: Vec<TreeMember>,
    dropped: u64,
    run: u64,
    run_start_ns: u64,
    source: RunSource,
    /// A live snapshot has no tree. It must stay small, and other users may read the daemon's.
    is_live: bool,
}

/// The rows of a tree, and how many processes have none.
#[derive(Default)]
pub struct TreeReport {
    pub nodes: Vec<ProcessNode>,
    pub omitted: u64,
}

impl ProcessTree {
    pub fn new(filter: Filter) -> Self {
        Self {
            filter,
            ..Self::default()
        }
    }

    pub fn start_run(&mut self, source: RunSource, run: &RunState) {
        self.source = source;
        self.run += 1;
        self.run_start_ns = run.now_ns();
        self.is_live = run.horizon() == Horizon::Live;
    }

    /// For the process of a thread that is the first of it to appear.
    pub fn begin_life(&self, info: &ThreadInfo, now_ns: u64) -> ProcessLife {
        let key = |process| TreeKey {
            run: self.run,
            process,
        };
        ProcessLife {
            key: key(info.process),
            parent: key(info.parent),
            run_start_ns: self.run_start_ns,
            source: self.source,
            appeared_ns: now_ns,
            ..ProcessLife::default()
        }
    }

    pub fn add_exited(&mut self, member: TreeMember) {
        if self.is_live || !member.lived_in(&self.filter) {
            return;
        }
        self.exited.push(member);
        // Waiting for twice as many keeps the sorting cheap for each exit.
        if self.exited.len() >= 2 * MAX_NODES {
            self.dropped += keep_most_important(&mut self.exited);
        }
    }

    pub fn report(&self, running: impl Iterator<Item = TreeMember>, run: &RunState) -> TreeReport {
        if run.horizon() == Horizon::Live {
            return TreeReport::default();
        }
        let mut members = self.exited.clone();
        members.extend(running.filter(|member| member.lived_in(&self.filter)));
        let omitted = self.dropped + keep_most_important(&mut members);
        TreeReport {
            nodes: in_family_order(&members, run.now_ns() > 0),
            omitted,
        }
    }
}

/// The index of each member's parent.
fn parents_of(members: &[TreeMember]) -> Vec<Option<usize>> {
    let keys = members.iter().map(|member| member.life.key);
    let index_of: FxHashMap<TreeKey, usize> = keys.zip(0..).collect();
    let parent = |member: &TreeMember| index_of.get(&member.life.parent).copied();
    members.iter().map(parent).collect()
}

/// Leaves them in the order in which they appeared, and returns how many it dropped.
fn keep_most_important(members: &mut Vec<TreeMember>) -> u64 {
    const MOST_LENT: NodeRank = NodeRank {
        importance: Importance::AncestorOfKilled,
        calls: 0,
    };

    members.sort_by_key(|member| member.serial);
    if members.len() <= MAX_NODES {
        return 0;
    }
    let mut ranks: Vec<NodeRank> = members.iter().map(TreeMember::rank).collect();
    for (child, parent) in parents_of(members).into_iter().enumerate().rev() {
        if let Some(parent) = parent {
            ranks[parent] = ranks[parent].max(ranks[child].min(MOST_LENT));
        }
    }

    // The sort is stable, so a parent comes before a child of the same rank.
    let mut best_first: Vec<usize> = (0..members.len()).collect();
    best_first.sort_by_key(|&index| Reverse(ranks[index]));
    let mut kept = best_first[..MAX_NODES].to_vec();
    kept.sort_unstable();
    let dropped = members.len() - MAX_NODES;
    *members = kept.iter().map(|&index| members[index].clone()).collect();
    dropped as u64
}

/// Each process, and then its children's families.
fn in_family_order(members: &[TreeMember], has_clock: bool) -> Vec<ProcessNode> {
    let parents = parents_of(members);
    let mut children = vec![Vec::new(); members.len()];
    let mut roots = Vec::new();
    for (index, parent) in parents.iter().enumerate() {
        match parent {
            Some(parent) => children[*parent].push(index),
            None => roots.push(index),
        }
    }

    let mut nodes = Vec::with_capacity(members.len());
    let mut depths = vec![None; members.len()];
    // In a damaged file, processes may be their own ancestors, which no root leads to.
    for root in roots.into_iter().chain(0..members.len()) {
        let mut waiting = vec![root];
        while let Some(index) = waiting.pop() {
            if depths[index].is_some() {
                continue;
            }
            let parent = parents[index];
            let parent_depth = parent.and_then(|parent| depths[parent]);
            let depth = parent_depth.map_or(0, |depth: u32| depth + 1);
            depths[index] = Some(depth);
            let parent_pid = parent.and_then(|parent| members[parent].owner.pid);
            nodes.push(members[index].node(depth, parent_pid, has_clock));
            waiting.extend(children[index].iter().rev());
        }
    }
    nodes
}
