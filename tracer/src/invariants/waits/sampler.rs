//! Takes one look at the target, and makes a wait-for graph of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use cordon_model::invariants::{Releasers, Stack, TaskId, WaitGraph, Waiter};
use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::{self, FutexWait};
use super::family::Family;
use super::handlers::doubt_what_handlers_could_end;
use super::history::ThreadHistory;
use super::peers::{Outsiders, Peers};
use super::stacks::StackReader;
use super::task::{SleepingCall, ThreadStatus};
use super::trim::trim;
use super::view::{ProcessView, ThreadView};
use super::{READERS, WaitReader};
use crate::core::process::stat;
use crate::core::resident::ResidentMemory;
use crate::core::symbols::AddressSpace;
use crate::invariants::runtimes::RuntimeFinder;

/// Which waits a look bothers with.
#[derive(Clone, Copy)]
pub struct Patience {
    /// A thread's wait is explained once it has been in one call for this long.
    pub before_explaining: Duration,
    pub before_listing: Duration,
    /// A process whose waits cannot be a hang by themselves is left out, unless another waits for
    /// it. That spares most checks the cost of naming any stack.
    pub skips_bystanders: bool,
}

/// What one look found.
#[derive(Default)]
pub struct Look {
    pub graph: WaitGraph,
    pub unchecked: BTreeSet<String>,
    /// Some thread has begun to wait for something else than at the look before.
    pub has_new_wait: bool,
}

/// Keeps what the next look needs.
pub struct Sampler {
    family: Family,
    runtimes: RuntimeFinder,
    processes: FxHashMap<u32, SampledProcess>,
    stacks: StackReader,
    outsiders: Outsiders,
}

#[derive(Default)]
struct SampledProcess {
    history: ThreadHistory,
    /// When its files were last searched for runtimes.
    code_kib: u64,
    /// Read when it first has a wait to explain.
    program: Option<SampledProgram>,
}

struct SampledProgram {
    /// Where its code and its first stack begin. An exec changes these.
    layout: (u64, u64),
    code: AddressSpace,
    /// When `code` was last read.
    code_kib: Option<u64>,
    readers: Vec<Box<dyn WaitReader>>,
}

/// A process whose waits have been explained, but not yet shown to have lasted.
struct Explained {
    pid: u32,
    threads: Vec<ThreadView>,
}

impl Sampler {
    pub fn new(family: Family, runtimes: RuntimeFinder) -> Self {
        Self {
            family,
            runtimes,
            processes: FxHashMap::default(),
            stacks: StackReader::default(),
            outsiders: Outsiders::default(),
        }
    }

    pub fn look(&mut self, patience: Patience) -> Look {
        let now = Instant::now();
        let mut look = Look::default();
        let mut unexplained = self.read_threads(now, &mut look);
        let mut members = BTreeMap::new();
        for (&pid, threads) in &unexplained {
            let first = &threads[0];
            members.insert(pid, (first.tid().unwrap_or(pid), first.status.clone()));
        }

        let is_lasting = |thread: &ThreadView| {
            // A runtime's timer or a signal may wake a futex's waiter only to let it try again.
            let may_retry = |futex: FutexWait| futex.is_private || !futex.has_timeout;
            let may_wait = |call| thread.is_still || FutexWait::of(&call).is_some_and(may_retry);
            thread.call.is_some_and(may_wait)
                && now - thread.in_call_since >= patience.before_explaining
        };
        let mut outsiders = std::mem::take(&mut self.outsiders);
        let mut peers = Peers::new(members, &mut outsiders);
        let mut wanted: Vec<u32> = unexplained.keys().copied().collect();
        wanted.retain(|pid| {
            let threads = &unexplained[pid];
            let lasting = threads.iter().filter(|thread| is_lasting(thread));
            let calls: Vec<_> = lasting.filter_map(|thread| thread.call).collect();
            let is_skipped = patience.skips_bystanders && is_bystander(&calls, threads);
            (!calls.is_empty() && !is_skipped) || self.processes[pid].history.has_runtime_waits()
        });
        let mut explained = Vec::new();
        while let Some(pid) = wanted.pop() {
            if let Some(threads) = unexplained.remove(&pid)
                && let Some(threads) =
                    self.explain(pid, threads, &is_lasting, &mut peers, &mut look)
            {
                for wait in threads.iter().flat_map(|thread| &thread.wait) {
                    // The holder of a file lock is shown even if it is busy, but a child is not.
                    let is_wanted = |pid: &&u32| {
                        let mut threads = unexplained.get(pid).into_iter().flatten();
                        threads.any(|thread| wait.class != "process" || is_lasting(thread))
                    };
                    if let Releasers::AnyThreadOf(pids) = &wait.releasers {
                        wanted.extend(pids.iter().filter(is_wanted));
                    }
                }
                explained.push(Explained { pid, threads });
            }
        }
        self.outsiders = outsiders;

        explained.sort_by_key(|process| process.pid);
        for process in explained {
            self.confirm(process, now, patience, &mut look);
        }
        look
    }

    /// By process. Each has at least one.
    fn read_threads(&mut self, now: Instant, look: &mut Look) -> BTreeMap<u32, Vec<ThreadView>> {
        let mut earlier = std::mem::take(&mut self.processes);
        let mut found = BTreeMap::new();
        look.graph.has_ended = true;
        for pid in self.family.refresh() {
            let mut process = earlier.remove(&pid).unwrap_or_default();
            match process.history.read_threads(pid, now) {
                Ok(threads) if threads.is_empty() => {}
                Ok(threads) => {
                    look.graph.has_ended = false;
                    look.has_new_wait |= threads.iter().any(|thread| {
                        let waits = thread.call.is_some_and(|call| !calls::is_pause(&call));
                        waits && thread.in_call_since == now
                    });
                    let code_kib = threads[0].status.code_kib;
                    if std::mem::replace(&mut process.code_kib, code_kib) != code_kib {
                        self.runtimes
                            .notice_process(threads[0].tid().unwrap_or(pid));
                    }
                    found.insert(pid, threads);
                }
                Err(_) => {
                    look.unchecked.extend(forbidden(pid));
                    // It may still be the child that another waits for.
                    let status = ThreadStatus::read(pid, pid).unwrap_or_default();
                    found.insert(pid, vec![ThreadView::new(TaskId::Thread(pid), status)]);
                }
            }
            self.processes.insert(pid, process);
        }
        found
    }

    fn explain(
        &mut self,
        pid: u32,
        threads: Vec<ThreadView>,
        is_lasting: &dyn Fn(&ThreadView) -> bool,
        peers: &mut Peers,
        look: &mut Look,
    ) -> Option<Vec<ThreadView>> {
        let live_tid = threads[0].tid()?;
        let stat = stat(live_tid)?;
        let layout = (stat.startcode, stat.startstack);
        let known = &mut self.processes.get_mut(&pid)?.program;
        known.take_if(|program| program.layout != layout);
        let program = known.get_or_insert_with(|| SampledProgram {
            layout,
            code: AddressSpace::default(),
            code_kib: None,
            readers: READERS.iter().map(|new| new()).collect(),
        });
        let code_kib = Some(threads[0].status.code_kib);
        if program.code_kib != code_kib {
            let binaries = &mut self.stacks.names.binaries;
            binaries.refresh(&mut program.code, live_tid).ok()?;
            program.code.look_for_perf_map(pid);
            program.code_kib = code_kib;
        }

        let mut process = ProcessView {
            pid,
            live_tid,
            memory: ResidentMemory::of(live_tid)?,
            code: &program.code,
            handled_signals: threads[0].status.caught_signals,
            threads,
            unchecked: Vec::new(),
            stacks: &mut self.stacks,
        };
        for index in 0..process.threads.len() {
            if is_lasting(&process.threads[index]) {
                calls::explain(&mut process, index, peers);
            }
        }
        for reader in &mut program.readers {
            reader.explain(&mut process);
        }
        doubt_what_handlers_could_end(&mut process);
        read_wanted_stacks(&mut process);
        look.unchecked.extend(process.unchecked);
        Some(process.threads)
    }

    /// Adds the threads to the graph. Only those that have slept all through the look keep a wait.
    fn confirm(
        &mut self,
        Explained { pid, threads }: Explained,
        now: Instant,
        patience: Patience,
        look: &mut Look,
    ) {
        let Some(SampledProcess { history, .. }) = self.processes.get_mut(&pid) else {
            return;
        };
        look.has_new_wait |= history.note_progress(&threads, now);
        if has_new_thread(pid, &threads) {
            look.graph.waiters.push(unseen_thread(pid));
        }

        for thread in threads {
            let blocked = now - history.blocked_since(&thread).unwrap_or(now);
            let has_lasted = match thread.progress {
                Some(_) => !blocked.is_zero(),
                None => thread.wait.is_some() && has_slept_on(pid, &thread),
            };
            look.graph.waiters.push(Waiter {
                task: thread.task,
                pid,
                name: thread.status.name,
                wait: thread.wait.filter(|_| has_lasted),
                blocked_ns: blocked.as_nanos() as u64,
                has_waited_long: has_lasted && blocked >= patience.before_listing,
                is_housekeeper: thread.is_housekeeper,
                stack: trim(&thread.stack.unwrap_or_default()),
            });
        }
    }
}

/// Whether these calls only sleep or wait for children, as a shell does, but for one join. That is
/// how `main` waits for its workers, and a cycle would take a second wait.
fn is_bystander(calls: &[SleepingCall], threads: &[ThreadView]) -> bool {
    let mut others = calls.iter().filter(|call| !calls::is_pause(call));
    let is_join = |futex: FutexWait| {
        let mut threads = threads.iter();
        !futex.is_private && threads.any(|thread| thread.status.local_tid == futex.expected)
    };
    match (others.next(), others.next()) {
        (None, _) => true,
        (Some(only), None) => threads.len() > 1 && FutexWait::of(only).is_some_and(is_join),
        _ => false,
    }
}

/// `None` if it has only exited.
fn forbidden(pid: u32) -> Option<String> {
    // One that is exiting has given up its memory, and its files in `/proc` are root's.
    let name = stat(pid).filter(|stat| stat.vsize > 0)?.comm;
    Some(format!(
        "what the threads of {name} wait for, since cordon may not trace it; run as root"
    ))
}

/// Those of the waiters, of their holders, and of the first thread, which stands for its process.
fn read_wanted_stacks(process: &mut ProcessView) {
    let mut holders = FxHashSet::from_iter([process.threads[0].task]);
    for wait in process.threads.iter().flat_map(|thread| &thread.wait) {
        if let Releasers::Holders(all) = &wait.releasers {
            holders.extend(all.iter().map(|holder| holder.task));
        }
    }
    for index in 0..process.threads.len() {
        let thread = &process.threads[index];
        let is_waiter = thread.wait.is_some() && !thread.is_housekeeper;
        if thread.stack.is_none() && (is_waiter || holders.contains(&thread.task)) {
            process.threads[index].stack = Some(process.stack_of(index).frames.clone());
        }
    }
}

fn has_slept_on(pid: u32, thread: &ThreadView) -> bool {
    let later = thread.tid().and_then(|tid| ThreadStatus::read(pid, tid));
    later.is_some_and(|later| {
        later.state == thread.status.state && later.switches == thread.status.switches
    })
}

/// Whether one was born after the threads were listed.
fn has_new_thread(pid: u32, threads: &[ThreadView]) -> bool {
    let listed = threads.iter().filter_map(ThreadView::tid).count();
    // A main thread that has exited is counted until the last of the others does.
    ThreadStatus::read(pid, pid)
        .is_none_or(|main| main.threads > listed + usize::from(main.has_exited()))
}

/// Stands for such a thread, which may be about to end any wait.
fn unseen_thread(pid: u32) -> Waiter {
    Waiter {
        task: TaskId::Thread(0),
        pid,
        name: String::new(),
        wait: None,
        blocked_ns: 0,
        has_waited_long: false,
        is_housekeeper: false,
        stack: Stack::default(),
    }
}
