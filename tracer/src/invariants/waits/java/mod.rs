//! The waits of a Java program, read from HotSpot's memory. The JVM is not attached to or signalled, so
//! this works even when it is too stuck to give a thread dump.
//!
//! [`tables`] learns the layout of the JVM's structures from the JVM itself, and [`vm`] and [`heap`] read
//! them. [`threads`] lists the threads and picks out the housekeepers. For each of the others that is
//! asleep, [`frames`] walks its stack and [`blockers`] says what it waits for. If none of them can go on,
//! [`callbacks`] asks what else of the program's might still run.

mod blockers;
mod callbacks;
mod compiled;
mod frames;
mod heap;
mod methods;
mod monitors;
mod retries;
mod tables;
mod threads;
mod vm;

use cordon_model::Frame;
use cordon_model::invariants::{Releasers, Stack, TaskId, Wait};
use rustc_hash::{FxHashMap, FxHashSet};

use super::WaitReader;
use super::calls::FutexWait;
use super::view::{ProcessView, ThreadView};
use blockers::{Blocked, MONITOR};
use frames::FrameWalker;
use monitors::{Owners, Sleep};
use retries::Retries;
use tables::VmTables;
use threads::JavaThread;
use vm::{FieldOffsets, Vm};

/// One failed look may only have met a change in the list of threads.
const FAILURES_TO_REPORT: u32 = 2;

#[derive(Default)]
pub struct JavaReader {
    tables: Option<VmTables>,
    failures_in_a_row: u32,
    field_offsets: FieldOffsets,
    stacks: KnownStacks,
    retries: Retries,
}

/// The stacks that the last look read, by thread and count of context switches.
type KnownStacks = FxHashMap<(TaskId, u64), Stack>;

impl WaitReader for JavaReader {
    fn explain(&mut self, process: &mut ProcessView) {
        if !process.code.has_jvm() {
            return;
        }
        process.memory.include_untouched_files();
        if self.read(process).is_some() {
            self.failures_in_a_row = 0;
            return;
        }
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        if self.failures_in_a_row >= FAILURES_TO_REPORT {
            let what = "what Java's threads wait for, since the JVM's structures could not be read";
            process.unchecked.push(what.into());
        }
        let sleepers = process.threads.iter_mut().filter(|it| it.futex.is_some());
        for wait in sleepers.filter_map(|thread| thread.wait.as_mut()) {
            if matches!(wait.releasers, Releasers::AnyThreadOf(_)) {
                wait.releasers = Releasers::Outside;
            }
        }
    }
}

impl JavaReader {
    fn read(&mut self, process: &mut ProcessView) -> Option<()> {
        if self.tables.is_none() || self.failures_in_a_row >= FAILURES_TO_REPORT {
            self.tables = VmTables::read(process.code, &mut process.memory);
        }
        let tables = self.tables.as_ref()?;
        let mut vm = Vm::new(tables, &mut process.memory, &mut self.field_offsets);
        let listed = threads::java_threads(&mut vm)?;
        // The library is loaded, but no JVM has been made.
        if listed.is_empty() {
            return Some(());
        }
        let by_tid: FxHashMap<_, _> = listed.iter().map(|it| (it.local_tid, it)).collect();
        let mut pairs = Vec::new();
        for thread in &mut process.threads {
            let java = by_tid.get(&thread.status.local_tid);
            pairs.extend(java.map(|&java| (java, thread)));
        }
        let in_native = explain_threads(&mut vm, process.pid, pairs, &mut self.stacks);
        if vm.has_stale_references {
            let what = "the holders of some Java locks, since ZGC may have moved them";
            process.unchecked.push(what.into());
        }
        if threads::has_virtual_threads(&process.threads) {
            let what = "the waits of Java's virtual threads, unless they are mounted";
            process.unchecked.push(what.into());
        }
        self.retries.note(process.pid, &mut process.threads);

        for index in 0..process.threads.len() {
            let thread = &process.threads[index];
            let tid = thread.status.local_tid;
            if in_native.contains(&thread.task) {
                add_native_frames(process, index);
            } else if !by_tid.contains_key(&tid) {
                // Joining a thread is sleeping until a word no longer holds its id.
                let joins_java =
                    |it: FutexWait| !it.has_timeout && by_tid.contains_key(&it.expected);
                let is_launcher = index == 0 && thread.futex.is_some_and(joins_java);
                let pthread = process.thread_pointer(index);
                let mut vm = Vm::new(tables, &mut process.memory, &mut self.field_offsets);
                let is_of_jvm = |at| threads::was_started_by_jvm(&mut vm, process.code, at, tid);
                if is_launcher || pthread.is_some_and(is_of_jvm) {
                    make_housekeeper(&mut process.threads[index]);
                }
            }
        }

        process.handled_signals &= !callbacks::signals_of_jvm();
        let mut vm = Vm::new(tables, &mut process.memory, &mut self.field_offsets);
        callbacks::doubt_what_they_could_end(&mut vm, &mut process.threads);
        Some(())
    }
}

/// Gives those that sleep on a futex in native code, whose waits are left as they were.
fn explain_threads(
    vm: &mut Vm,
    pid: u32,
    pairs: Vec<(&JavaThread, &mut ThreadView)>,
    stacks: &mut KnownStacks,
) -> FxHashSet<TaskId> {
    let mut owners = Owners::default();
    for (java, thread) in &pairs {
        owners.add(vm, java, thread.task);
        owners.asleep.extend(thread.futex.map(|_| thread.task));
    }
    let mut earlier = std::mem::take(stacks);
    let mut walker = FrameWalker::default();
    let mut in_native = FxHashSet::default();
    for (java, thread) in pairs {
        if let Some(name) = java.object.and_then(|it| threads::name_of(vm, it)) {
            thread.status.name = name;
        }
        let Some(call) = thread.call else {
            continue;
        };
        let key = (thread.task, thread.status.switches);
        let stack = earlier.remove(&key);
        let stack = stack.unwrap_or_else(|| walker.stack(vm, java.address));
        stacks.insert(key, stack.clone());
        thread.stack = (!stack.is_empty()).then(|| stack.clone());

        let is_service = stack.is_empty() && threads::is_service_thread(&thread.status.name);
        if is_service || threads::idle_loop(&stack).is_some() {
            make_housekeeper(thread);
        } else if let Some(futex) = thread.futex {
            let blocked = Blocked {
                pid,
                task: thread.task,
                name: &thread.status.name,
                thread: java,
                sleep: Sleep {
                    thread: java.address,
                    sp: call.sp,
                    futex: futex.address,
                },
                stack: &stack,
                owners: &owners,
            };
            if let Some(wait) = blocked.wait(vm) {
                set_wait(thread, wait, futex.has_timeout);
            } else {
                in_native.insert(thread.task);
            }
        }
    }
    in_native
}

fn make_housekeeper(thread: &mut ThreadView) {
    thread.is_housekeeper = true;
    thread.wait = None;
}

fn set_wait(thread: &mut ThreadView, mut wait: Wait, has_timeout: bool) {
    // Nothing but its owner ends a wait for a monitor.
    wait.has_timeout = has_timeout && wait.class != MONITOR;
    thread.is_open_to_handlers = matches!(wait.releasers, Releasers::AnyThreadOf(_));
    thread.progress = None;
    thread.wait = Some(wait);
}

/// Puts the frames of a native method above the Java ones.
fn add_native_frames(process: &mut ProcessView, index: usize) {
    let Some(java) = process.threads[index].stack.take() else {
        return;
    };
    let native = process.stack_of(index);
    let is_native = |frame: &&Frame| frame.module_name().is_some_and(|it| it != tables::LIBRARY);
    let frames = native.frames.iter().take_while(is_native).chain(&*java);
    process.threads[index].stack = Some(frames.cloned().collect());
}

/// For the name of a class, or of one of its methods.
fn is_of_jdk(name: &str) -> bool {
    let packages = ["java.", "jdk.", "sun."];
    packages.iter().any(|package| name.starts_with(package))
}
