//! Takes each call through the parts that count it.
//!
//! A call first updates its process's table of descriptors, which says what file it acted on. That
//! happens even if the filter leaves the call out, or the table would go wrong. A call of a
//! selected process and time then goes to the rules. If the filter selects its name too, it goes
//! into the totals and the graph.

use cordon_model::syscalls::calibration::Calibration;
use cordon_model::syscalls::{Candidate, Omitted, Summary};
use cordon_model::{
    Call, CallTotal, EarlierCall, EdgeCount, Event, Op, RunInfo, RunSource, Snapshot, SyscallMode,
};

use super::calls::CallTable;
use super::cost::{CostModel, blocked_ns};
use super::filter::Filter;
use super::graph::{CallGraph, MAX_EDGES, heaviest_paths};
use super::hotspots::Hotspots;
use super::observer::{CallObserver, Observers, ResolvedCall, RunFacts};
use super::processes::{Processes, ThreadContext};
use super::requests::RequestTracker;
use super::runtimes::Runtimes;
use super::sites::Sites;
use super::stacks::{StackAccount, StackDetail};
use super::timeline::Buckets;
use super::wall::stalls::count_stalls;
use super::wall::{TimedCall, WallTracker};
use crate::core::account::Account;
use crate::core::run::{Horizon, RunState};

const PATH_ROWS: usize = 8;

/// All that is known of the target's system calls.
pub struct SyscallAccount<O> {
    filter: Filter,
    /// What made the current run's events.
    source: RunSource,
    /// Some run came from another tool's log, so the total time is not known.
    has_imports: bool,
    /// The times of the current run's first and last selected calls.
    span: Option<CallSpan>,
    earlier_runs_ns: u64,
    resolved_calls: u64,

    processes: Processes,
    calls: CallTable,
    graph: CallGraph,
    cost: CostModel,
    hotspots: Hotspots,
    timeline: Buckets,
    sites: Sites,
    stacks: StackAccount,
    runtimes: Runtimes,
    observers: Observers<O>,
}

struct CallSpan {
    first_ns: u64,
    last_ns: u64,
}

impl<O: CallObserver> SyscallAccount<O> {
    pub fn new(calibration: Calibration, filter: Filter, rules: O) -> Self {
        let wall = WallTracker::new(&calibration, &filter);
        let processes = Processes::new(filter.clone());
        Self {
            filter,
            source: RunSource::Cordon,
            has_imports: false,
            span: None,
            earlier_runs_ns: 0,
            resolved_calls: 0,
            processes,
            calls: CallTable::default(),
            graph: CallGraph::default(),
            cost: CostModel::new(calibration),
            hotspots: Hotspots::default(),
            timeline: Buckets::default(),
            sites: Sites::default(),
            stacks: StackAccount::default(),
            runtimes: Runtimes::default(),
            observers: Observers {
                requests: RequestTracker::default(),
                wall,
                rules,
            },
        }
    }

    pub fn observer_mut(&mut self) -> &mut O {
        &mut self.observers.rules
    }

    pub fn set_stack_detail(&mut self, detail: StackDetail) {
        self.stacks.detail = detail;
    }

    /// This is the hot path of `cordon report`.
    pub fn add_call(&mut self, raw: &Call, run: &mut RunState) {
        let start_ns = run.advance(raw.start_ns);
        let ThreadContext {
            thread,
            process,
            registry,
        } = self
            .processes
            .of_thread(raw.thread, &self.filter, &mut self.observers.wall);
        let comm = &process.totals.owner.comm;
        let operands = process.files.follow(raw, comm, registry);
        let previous = thread.previous.replace(raw.syscall);
        let mut timed = TimedCall {
            raw,
            operands: &operands,
            work_ns: 0.0,
            sample: raw.sample.map(|sample| self.sites.renumber(sample)),
            is_counted: false,
        };
        let is_runtimes_own = self.runtimes.follow(
            raw,
            operands.op,
            &mut thread.signs,
            &mut process.signs,
            self.source != RunSource::Cordon,
        );

        let is_selected = process.totals.is_selected && self.filter.has_time(start_ns);
        if is_selected {
            let span = self.span.get_or_insert(CallSpan {
                first_ns: start_ns,
                last_ns: start_ns,
            });
            span.first_ns = span.first_ns.min(start_ns);
            span.last_ns = span.last_ns.max(start_ns);
            self.resolved_calls += 1;
            process.resolved_calls += 1;

            let is_timed = self.source == RunSource::Cordon;
            let file_kind = operands.file.map(|file| file.kind);
            let work_ns = self.cost.add(raw, operands.op, file_kind, is_timed);
            let call = ResolvedCall {
                raw,
                serial: self.resolved_calls,
                op: operands.op,
                process: thread.process,
                parent: process.parent,
                serial_in_process: process.resolved_calls,
                owner: &process.totals.owner,
                file: operands.file,
                polled_file: operands.polled_file,
                path: operands.path,
                path2: operands.path2,
                work_ns,
                start_ns,
                blocked_ns: blocked_ns(raw, work_ns, is_timed),
                is_timed,
                is_runtimes_own,
                sample: timed.sample,
            };
            timed.work_ns = work_ns;
            self.observers.call(&call);

            if self.filter.has_call(raw.syscall) {
                timed.is_counted = true;
                self.hotspots.add(&call, start_ns);
                self.calls.add_call(raw);
                process.totals.add(raw);
                if run.horizon() == Horizon::Whole {
                    self.timeline.add(raw.syscall, start_ns);
                }
                if let Some(previous) = previous
                    && self.filter.has_call(previous)
                {
                    self.graph.add(previous, raw.syscall, 1);
                    process.graph.add(previous, raw.syscall, 1);
                }
            }
        } else {
            self.cost.add_unselected();
        }
        if let Some(mut charged) = self.observers.wall.add_call(&timed)
            && self.stacks.detail != StackDetail::Nothing
            && is_selected
        {
            // A log does not show a call's CPU time.
            if self.source != RunSource::Cordon {
                charged.cpu_ns = 0;
            }
            self.stacks.add_call(charged, raw.syscall, timed.sample);
        }

        for file in registry.closed.drain(..) {
            self.observers.file_done(file);
        }
        if operands.op == Op::Exec && raw.result == Some(0) {
            self.observers.process_done(thread.process);
        }
    }

    /// It is a wait, and may return a descriptor, but it does not count as a call.
    fn add_earlier_call(&mut self, earlier: &EarlierCall) {
        let raw = &earlier.as_call();
        let wall = &mut self.observers.wall;
        let ThreadContext {
            process, registry, ..
        } = self.processes.of_thread(raw.thread, &self.filter, wall);
        let operands = process
            .files
            .follow(raw, &process.totals.owner.comm, registry);
        wall.add_call(&TimedCall {
            raw,
            operands: &operands,
            work_ns: 0.0,
            sample: raw.sample.map(|sample| self.sites.renumber(sample)),
            is_counted: false,
        });
    }

    fn add_edge(&mut self, edge: &EdgeCount) {
        if !self.filter.has_call(edge.to) {
            return;
        }
        self.calls.add_total(CallTotal {
            syscall: edge.to,
            count: edge.count,
            errors: None,
            time_ns: None,
        });
        if let Some(from) = edge.from
            && self.filter.has_call(from)
        {
            self.graph.add(from, edge.to, edge.count);
        }
    }

    fn start_run(&mut self, info: &RunInfo, run: &mut RunState) {
        self.earlier_runs_ns = self.all_runs_ns(run);
        self.span = None;
        self.source = info.source;
        self.has_imports |= info.source != RunSource::Cordon;
        self.processes
            .start_run(info.source, run, &mut self.observers);
        self.observers.wall.start_run(info.source, run.now_ns());
        self.sites.start_run();
        if info.syscalls == Some(SyscallMode::Counts) {
            run.warn("--counts keeps no errors, times or arguments, so its only candidates are call storms");
        }
    }

    /// A target that has ended is timed by its own calls, which leaves out cordon's starting and
    /// stopping.
    fn all_runs_ns(&self, run: &RunState) -> u64 {
        let is_timed_by_calls = self.processes.all_have_exited() || self.filter.narrows_time();
        let this_run_ns = match &self.span {
            Some(span) if is_timed_by_calls => span.last_ns - span.first_ns,
            _ => run.elapsed_ns(),
        };
        self.earlier_runs_ns.saturating_add(this_run_ns)
    }

    fn selects(&self, candidate: &Candidate) -> bool {
        let is_selected = |name: &String| self.filter.has_call_named(name);
        self.filter.calls.is_empty() || candidate.sequence.iter().any(is_selected)
    }
}

impl<O: CallObserver> Account for SyscallAccount<O> {
    fn observe(&mut self, event: &Event, run: &mut RunState) {
        match event {
            Event::Start(info) => self.start_run(info, run),
            Event::Edges(edges) => {
                for edge in edges {
                    self.add_edge(edge);
                }
            }
            Event::Totals(totals) => {
                for &total in totals {
                    if self.filter.has_call(total.syscall) {
                        self.calls.add_total(total);
                    }
                }
            }
            Event::Thread(info) => {
                self.processes.describe_thread(
                    info,
                    run.now_ns(),
                    &self.filter,
                    &mut self.observers.wall,
                );
            }
            Event::Descriptor(descriptor) => {
                self.processes.describe_file(descriptor);
                self.observers.wall.describe_file(descriptor);
            }
            Event::ThreadTimes(times) => {
                self.observers.wall.add_times(times);
                if let Some(life) = self.processes.life_of_thread(times.thread) {
                    life.add_times(times);
                }
            }
            Event::CommandLine(line) => {
                if let Some(life) = self.processes.life_of(line.process) {
                    life.set_command(line);
                }
            }
            Event::Signal(signal) => self.processes.add_signal(signal),
            Event::ThreadEnding(ending) => self.processes.add_ending(ending),
            Event::EarlierCall(earlier) => self.add_earlier_call(earlier),
            Event::Stack { id, frames } => self.sites.name(*id, frames),
            Event::Cpu { time_ns } => self.cost.add_cpu(*time_ns),
            Event::Gap(thread) => self.processes.gap(*thread, &mut self.observers),
            Event::Break => self.processes.gap_everywhere(&mut self.observers),
            Event::ThreadExit(thread) => {
                self.processes
                    .end_thread(*thread, run.now_ns(), &mut self.observers);
            }
            _ => {}
        }
    }

    fn tick(&mut self, time_ns: u64, run: &RunState) {
        if let Some(forget_before_ns) = run.forget_before_ns() {
            self.processes
                .tick(time_ns, forget_before_ns, &mut self.observers.wall);
        }
    }

    fn fill(&self, snapshot: &mut Snapshot, run: &RunState, in_flight: &[Event]) {
        let mut graph = self.graph.clone();
        let mut unreturned = Vec::new();
        for event in in_flight {
            let Event::Call(call) = event else { continue };
            unreturned.push(call.syscall);
            if let Some(from) = self.processes.previous_call(call.thread) {
                graph.add(from, call.syscall, 1);
            }
        }
        if graph.is_full() {
            let warning = format!("the graph keeps only its first {MAX_EDGES} distinct edges");
            snapshot.warnings.push(warning);
        }

        let run_ns = (!self.has_imports).then(|| self.all_runs_ns(run));
        let is_whole_target = self.filter.processes.is_empty() && !self.filter.narrows_time();
        snapshot.cost = self.cost.summary(run_ns, is_whole_target);

        let edges = graph.edges();
        let wall = self.observers.wall.report(run, in_flight);
        let files = self.hotspots.files(run.horizon().most_rows());
        let tree = self.processes.tree(run);
        snapshot.syscalls = Summary {
            calls: self.calls.rows(&unreturned),
            paths: heaviest_paths(&edges, PATH_ROWS),
            edges,
            processes: self.processes.rows(run.whole_run_ns(), &wall),
            slowest: self.hotspots.slowest(),
            omitted: Omitted {
                files: self.hotspots.files_seen() - files.len() as u64,
                processes: self.processes.dropped(),
                process_tree: tree.omitted,
                ..Omitted::default()
            },
            files,
            process_tree: tree.nodes,
            requests: self.observers.requests.summary(),
            timeline: self.timeline.timeline(),
            ..Summary::default()
        };
        wall.fill(snapshot, run, &self.sites);
        if self.stacks.detail != StackDetail::Nothing {
            self.stacks
                .fill(&mut snapshot.syscalls, &wall, &self.sites, &self.filter);
        }

        let mut candidates = self.observers.rules.candidates(RunFacts {
            sites: &self.sites,
            cost: &snapshot.cost,
            summary: &snapshot.syscalls,
        });
        candidates.retain(|candidate| self.selects(candidate));
        snapshot.syscalls.candidates = candidates;
        count_stalls(&mut snapshot.syscalls);
        // The rules have needed every wait, whichever calls the tables are narrowed to.
        snapshot
            .syscalls
            .waits
            .retain(|wait| self.filter.has_call_named(&wait.call));
    }
}
