//! The target's threads and processes.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use cordon_model::syscalls::{PathRow, ProcessRow};
use cordon_model::{
    Call, DeliveredSignal, DescriptorInfo, ExitStatus, ProcessId, RunSource, Syscall, ThreadEnding,
    ThreadId, ThreadInfo,
};
use rustc_hash::FxHashMap;

use super::files::{FileRegistry, FileTable};
use super::filter::Filter;
use super::graph::CallGraph;
use super::observer::{CallObserver, Observers, ProcessLabel};
use super::process_tree::{ProcessLife, ProcessTree, TreeMember, TreeReport};
use super::runtimes::{ProcessSigns, ThreadSigns};
use super::wall::{WallReport, WallTracker};
use crate::core::meter::Meter;
use crate::core::run::RunState;

/// Of the processes that have exited, only this many keep a row: those that were killed, and then
/// the busiest. Totals still include the rest.
const MAX_EXITED: usize = 1000;
/// What a call counts for beside the time worked, which a strace log does not show.
const CALL_WEIGHT_NS: u64 = 1000;

/// The running threads and processes, and the totals of some that have exited.
#[derive(Default)]
pub struct Processes {
    threads: FxHashMap<ThreadId, RunningThread>,
    running: FxHashMap<ProcessId, RunningProcess>,
    exited: Vec<ExitedProcess>,
    tree: ProcessTree,
    registry: FileRegistry,
    /// It is known to be running, which spares most calls a lookup.
    latest_thread: Option<ThreadId>,
    first_tick_ns: Option<u64>,
    last_serial: u64,
    dropped: u64,
}

/// A thread that has not exited.
pub struct RunningThread {
    pub process: ProcessId,
    /// Its last call, unless calls have been lost since.
    pub previous: Option<Syscall>,
    pub signs: ThreadSigns,
    last_signal: Option<Box<DeliveredSignal>>,
}

/// A process that still has a thread.
#[derive(Default)]
pub struct RunningProcess {
    threads: usize,
    /// The process that started it, if that was traced too.
    pub parent: Option<ProcessId>,
    pub resolved_calls: u64,
    pub files: FileTable,
    pub signs: ProcessSigns,
    pub graph: CallGraph,
    pub totals: ProcessCallTotals,
    pub life: ProcessLife,
}

/// What is kept of a process even after it exits.
#[derive(Default)]
pub struct ProcessCallTotals {
    /// Unlike its id, this is unique across runs. It counts from 1.
    pub serial: u64,
    pub owner: Arc<ProcessLabel>,
    pub is_selected: bool,
    calls: Meter,
    errors: u64,
    time_ns: u64,
}

struct ExitedProcess {
    totals: ProcessCallTotals,
    heaviest_path: Option<PathRow>,
    exit_ns: u64,
    status: Option<ExitStatus>,
}

/// What a call by one thread may change.
pub struct ThreadContext<'a> {
    pub thread: &'a mut RunningThread,
    pub process: &'a mut RunningProcess,
    pub registry: &'a mut FileRegistry,
}

impl ProcessCallTotals {
    pub fn add(&mut self, call: &Call) {
        self.calls.add(1);
        if call.errno().is_some() {
            self.errors += 1;
        }
        self.time_ns = self.time_ns.saturating_add(call.duration_ns.unwrap_or(0));
    }

    fn is_listed(&self) -> bool {
        self.is_selected || self.calls.total() > 0
    }

    fn row(&self, whole_run_ns: Option<u64>, wall: &WallReport) -> ProcessRow {
        ProcessRow {
            pid: self.owner.pid,
            comm: self.owner.comm.clone(),
            calls: self.calls.total(),
            errors: self.errors,
            time_ns: self.time_ns,
            calls_per_second: self.calls.rate(whole_run_ns),
            exited: false,
            status: None,
            heaviest_sequence: None,
            wall: wall.of_process(self.serial),
        }
    }
}

impl Processes {
    pub fn new(filter: Filter) -> Self {
        Self {
            tree: ProcessTree::new(filter),
            ..Self::default()
        }
    }

    /// The earlier run's threads end here.
    pub fn start_run(
        &mut self,
        source: RunSource,
        run: &RunState,
        observers: &mut Observers<impl CallObserver>,
    ) {
        for id in self.thread_ids() {
            self.end_thread(id, run.now_ns(), observers);
        }
        self.tree.start_run(source, run);
    }

    pub fn describe_thread(
        &mut self,
        info: &ThreadInfo,
        now_ns: u64,
        filter: &Filter,
        wall: &mut WallTracker,
    ) {
        let is_new = !self.threads.contains_key(&info.id);
        let thread = self.threads.entry(info.id).or_insert(RunningThread {
            process: info.process,
            previous: None,
            signs: ThreadSigns::default(),
            last_signal: None,
        });

        let is_new_process = !self.running.contains_key(&thread.process);
        let mut life = self.tree.begin_life(info, now_ns);
        let inherited = match self.running.get_mut(&info.parent) {
            Some(parent) if is_new_process => {
                life.inherit(&parent.life, parent.totals.owner.pid);
                parent.files.forked(&mut self.registry)
            }
            _ => FileTable::default(),
        };
        let parent = Some(info.parent).filter(|parent| self.running.contains_key(parent));
        let process = self.running.entry(thread.process);
        let process = process.or_insert(RunningProcess {
            parent,
            files: inherited,
            life,
            ..RunningProcess::default()
        });

        thread.signs.describe(info, &mut process.signs);
        if process.totals.serial == 0 {
            self.last_serial += 1;
            process.totals.serial = self.last_serial;
        }
        if is_new {
            process.threads += 1;
        }
        process.totals.owner = Arc::new(ProcessLabel {
            pid: info.pid,
            comm: info.comm.clone(),
        });
        process.totals.is_selected = filter.has_process(&process.totals.owner);
        wall.describe_thread(info, &process.totals);
    }

    pub fn describe_file(&mut self, descriptor: &DescriptorInfo) {
        if let Some(process) = self.running.get_mut(&descriptor.process) {
            let comm = &process.totals.owner.comm;
            process.files.learn(descriptor, comm, &mut self.registry);
        }
    }

    pub fn life_of(&mut self, process: ProcessId) -> Option<&mut ProcessLife> {
        Some(&mut self.running.get_mut(&process)?.life)
    }

    pub fn life_of_thread(&mut self, thread: ThreadId) -> Option<&mut ProcessLife> {
        self.life_of(self.threads.get(&thread)?.process)
    }

    pub fn add_signal(&mut self, signal: &DeliveredSignal) {
        if let Some(thread) = self.threads.get_mut(&signal.thread) {
            thread.last_signal = Some(Box::new(*signal));
        }
    }

    pub fn add_ending(&mut self, ending: &ThreadEnding) {
        if let Some(thread) = self.threads.get(&ending.thread)
            && let Some(process) = self.running.get_mut(&thread.process)
        {
            let last_signal = thread.last_signal.as_deref();
            process.life.end_thread(ending, last_signal);
        }
    }

    pub fn of_thread(
        &mut self,
        id: ThreadId,
        filter: &Filter,
        wall: &mut WallTracker,
    ) -> ThreadContext<'_> {
        if self.latest_thread != Some(id) && !self.threads.contains_key(&id) {
            // Its description was in a damaged block, so it counts as a process of its own.
            let info = ThreadInfo {
                id,
                process: ProcessId(id.0),
                ..ThreadInfo::default()
            };
            self.describe_thread(&info, 0, filter, wall);
        }
        self.latest_thread = Some(id);
        let thread = self.threads.get_mut(&id).expect("it has been described");
        ThreadContext {
            process: self.running.entry(thread.process).or_default(),
            thread,
            registry: &mut self.registry,
        }
    }

    pub fn previous_call(&self, thread: ThreadId) -> Option<Syscall> {
        self.threads.get(&thread)?.previous
    }

    pub fn all_have_exited(&self) -> bool {
        self.running.is_empty()
    }

    /// Some of the thread's calls were lost, and any of them may have changed a descriptor.
    pub fn gap(&mut self, id: ThreadId, observers: &mut Observers<impl CallObserver>) {
        let Some(thread) = self.threads.get_mut(&id) else {
            return;
        };
        thread.previous = None;
        observers.wall.gap(id);
        let process = self.running.entry(thread.process).or_default();
        process.forget_files(&mut self.registry, observers);
        observers.process_done(thread.process);
        observers.thread_done(id);
    }

    pub fn gap_everywhere(&mut self, observers: &mut Observers<impl CallObserver>) {
        for id in self.thread_ids() {
            self.gap(id, observers);
        }
    }

    pub fn end_thread(
        &mut self,
        id: ThreadId,
        now_ns: u64,
        observers: &mut Observers<impl CallObserver>,
    ) {
        self.latest_thread = None;
        let Some(thread) = self.threads.remove(&id) else {
            return;
        };
        observers.wall.end_thread(id, now_ns);
        let Entry::Occupied(mut entry) = self.running.entry(thread.process) else {
            return;
        };
        entry.get_mut().threads -= 1;
        if entry.get().threads == 0 {
            let mut process = entry.remove();
            process.forget_files(&mut self.registry, observers);
            observers.process_done(thread.process);
            self.keep_exited(process, now_ns, &mut observers.wall);
        }
        observers.thread_done(id);
    }

    fn keep_exited(&mut self, process: RunningProcess, exit_ns: u64, wall: &mut WallTracker) {
        if process.totals.is_listed() {
            self.tree.add_exited(process.as_member(Some(exit_ns)));
        }
        self.exited.push(ExitedProcess {
            status: process.life.status(),
            heaviest_path: process.graph.heaviest_path(),
            totals: process.totals,
            exit_ns,
        });
        // Waiting for twice as many keeps the sorting cheap for each exit.
        if self.exited.len() >= 2 * MAX_EXITED {
            self.exited
                .sort_by_cached_key(|ExitedProcess { totals, status, .. }| {
                    let calls_ns = totals.calls.total().saturating_mul(CALL_WEIGHT_NS);
                    Reverse((
                        status.is_some_and(ExitStatus::is_crash),
                        status.is_some_and(ExitStatus::is_killed),
                        calls_ns.saturating_add(wall.working_ns(totals.serial)),
                    ))
                });
            for ExitedProcess { totals, .. } in self.exited.drain(MAX_EXITED..) {
                wall.forget_process(totals.serial);
                self.dropped += u64::from(totals.is_listed());
            }
        }
    }

    pub fn tick(&mut self, now_ns: u64, forget_before_ns: u64, wall: &mut WallTracker) {
        let is_old = |process: &mut ExitedProcess| process.exit_ns < forget_before_ns;
        for process in self.exited.extract_if(.., is_old) {
            wall.forget_process(process.totals.serial);
        }
        wall.forget_threads_before(forget_before_ns);

        let running = self.running.values_mut().map(|process| &mut process.totals);
        let exited = self.exited.iter_mut().map(|process| &mut process.totals);
        for totals in running.chain(exited) {
            match self.first_tick_ns {
                Some(first_ns) => totals.calls.tick_from_zero(first_ns, now_ns),
                None => totals.calls.tick(now_ns),
            }
        }
        self.first_tick_ns.get_or_insert(now_ns);
    }

    /// How many rows have gone for lack of room.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// The busiest first.
    pub fn rows(&self, whole_run_ns: Option<u64>, wall: &WallReport) -> Vec<ProcessRow> {
        let mut rows = Vec::new();
        for process in self.running.values() {
            if process.totals.is_listed() {
                rows.push(ProcessRow {
                    heaviest_sequence: process.graph.heaviest_path(),
                    ..process.totals.row(whole_run_ns, wall)
                });
            }
        }
        for process in &self.exited {
            if process.totals.is_listed() {
                rows.push(ProcessRow {
                    exited: true,
                    status: process.status,
                    heaviest_sequence: process.heaviest_path.clone(),
                    ..process.totals.row(whole_run_ns, wall)
                });
            }
        }
        rows.sort_by_key(|row| (Reverse(row.calls), row.pid));
        rows
    }

    pub fn tree(&self, run: &RunState) -> TreeReport {
        let running = self.running.values();
        let listed = running.filter(|process| process.totals.is_listed());
        let members = listed.map(|process| process.as_member(None));
        self.tree.report(members, run)
    }

    fn thread_ids(&self) -> Vec<ThreadId> {
        self.threads.keys().copied().collect()
    }
}

impl RunningProcess {
    fn as_member(&self, gone_ns: Option<u64>) -> TreeMember {
        TreeMember {
            life: self.life.clone(),
            owner: self.totals.owner.clone(),
            serial: self.totals.serial,
            calls: self.totals.calls.total(),
            gone_ns,
        }
    }

    fn forget_files(
        &mut self,
        registry: &mut FileRegistry,
        observers: &mut Observers<impl CallObserver>,
    ) {
        self.files.close_if(|_| true, registry);
        for file in registry.closed.drain(..) {
            observers.file_done(file);
        }
    }
}
