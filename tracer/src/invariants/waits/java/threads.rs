//! The JVM's threads, and which of them only keep house.

use cordon_model::invariants::Stack;

use super::tables::LIBRARY;
use super::vm::{Vm, WORD_BYTES};
use crate::core::symbols::AddressSpace;
use crate::invariants::waits::view::ThreadView;

pub const THREAD: &str = "java.lang.Thread";
const MOST_THREADS: u64 = 100_000;
/// glibc's `struct pthread` is no larger.
const PTHREAD_BYTES: u64 = 2560;

/// Java threads that the JVM runs with no Java code. These are the names' beginnings, since the kernel
/// keeps only 15 bytes.
const SERVICE_THREADS: [&str; 14] = [
    "Attach Listener",
    "C1 CompilerThre",
    "C2 CompilerThre",
    "JFR Recorder Th",
    "JVMCI CompilerT",
    "JVMCI-native Co",
    "Monitor Deflati",
    "Notification Th",
    "Service Thread",
    "Signal Dispatch",
    "StringDedupThre",
    "Surrogate Locke",
    "Sweeper thread",
    "Training Replay",
];
pub const CLEANER_LOOP: &str = "jdk.internal.ref.CleanerImpl.run";
const FINALIZER_LOOP: &str = "java.lang.ref.Finalizer$FinalizerThread.run";
const REFERENCE_LOOP: &str = "java.lang.ref.Reference$ReferenceHandler.run";
const UNBLOCKER_LOOP: &str = "java.lang.VirtualThread.takeVirtualThreadListToUnblock";

/// A thread that can run Java.
pub struct JavaThread {
    /// Of HotSpot's structure for it.
    pub address: u64,
    pub local_tid: u32,
    /// Its `java.lang.Thread`.
    pub object: Option<u64>,
    /// That of the virtual thread that it carries, or else its own.
    pub mounted: Option<u64>,
}

/// All of them, or `None`: one that was missed would be taken for a housekeeper.
pub fn java_threads(vm: &mut Vm) -> Option<Vec<JavaThread>> {
    let count = vm.int(0, "Threads::_number_of_threads")?.min(MOST_THREADS);
    let mut addresses = Vec::new();
    if let Some(mut next) = vm.word(0, "Threads::_thread_list") {
        while next != 0 && addresses.len() as u64 <= count {
            addresses.push(next);
            next = vm.word(next, "JavaThread::_next")?;
        }
    } else if count > 0 {
        let list = vm.pointer(0, "ThreadsSMRSupport::_java_thread_list")?;
        let length = vm.int(list, "ThreadsList::_length")?.min(MOST_THREADS);
        let first = vm.pointer(list, "ThreadsList::_threads")?;
        addresses = vm.words(first, length * WORD_BYTES);
    }
    if addresses.len() as u64 != count {
        return None;
    }
    let threads = addresses.into_iter().map(|address| {
        let object = vm.handle(address, "JavaThread::_threadObj");
        Some(JavaThread {
            address,
            local_tid: local_tid(vm, address)?,
            object,
            mounted: vm.handle(address, "JavaThread::_vthread").or(object),
        })
    });
    threads.collect()
}

fn local_tid(vm: &mut Vm, thread: u64) -> Option<u32> {
    // Every thread has this field, whichever class the table lists it under.
    let field = vm.either(&["Thread::_osthread", "JavaThread::_osthread"]);
    let os_thread = vm.pointer(thread, field)?;
    Some(vm.int(os_thread, "OSThread::_thread_id")? as u32)
}

/// The JVM lists no thread that runs no Java, such as a collector's. But glibc keeps each thread's first
/// function beside its argument, which for these is the JVM's own structure for the thread.
pub fn was_started_by_jvm(vm: &mut Vm, code: &AddressSpace, pthread: u64, tid: u32) -> bool {
    let is_in_jvm = |address| {
        let located = code.locate(address);
        located.is_some_and(|located| located.module().ends_with(LIBRARY))
    };
    let words = vm.words(pthread, PTHREAD_BYTES);
    let mut pairs = words.windows(2);
    pairs.any(|pair| is_in_jvm(pair[0]) && local_tid(vm, pair[1]) == Some(tid))
}

pub fn name_of(vm: &mut Vm, thread: u64) -> Option<String> {
    let name = vm.object_field(thread, (THREAD, "name"))?;
    vm.string(name)
}

/// Whether a `java.lang.Thread` has the status that the JVM calls by this name.
pub fn has_status(vm: &mut Vm, thread: u64, name: &str) -> bool {
    let bytes = size_of::<u32>();
    let status = match vm.object_field(thread, (THREAD, "holder")) {
        Some(holder) => vm.number_field(
            holder,
            ("java.lang.Thread$FieldHolder", "threadStatus"),
            bytes,
        ),
        None => vm.number_field(thread, (THREAD, "threadStatus"), bytes),
    };
    let constant = |scope| vm.constant(&format!("{scope}::{name}"));
    status.is_some() && status == constant("JavaThreadStatus").or(constant("java_lang_Thread"))
}

/// The JDK starts a thread of such a name with the first virtual thread, and never ends it.
pub fn has_virtual_threads(all: &[ThreadView]) -> bool {
    let mut names = all.iter().map(|thread| &thread.status.name);
    names.any(|name| name.starts_with("VirtualThread-"))
}

pub fn is_service_thread(name: &str) -> bool {
    SERVICE_THREADS.iter().any(|known| name.starts_with(known))
}

/// The loop of a thread that deals with collected objects or blocked virtual threads, if it is waiting
/// for one. While it runs a finalizer or a cleaning action, it is a thread like any other.
pub fn idle_loop(stack: &Stack) -> Option<&str> {
    let is_waiting = |name: &str| {
        let parts = [
            "java.lang.Object.wait",
            "java.lang.ref.NativeReferenceQueue.",
            "java.lang.ref.Reference.",
            "java.lang.ref.ReferenceQueue.",
            "java.util.concurrent.locks.",
            "java.util.concurrent.ForkJoinPool.",
            "jdk.internal.misc.Unsafe.park",
        ];
        parts.iter().any(|part| name.starts_with(part))
    };
    let mut names = stack.iter().map(|frame| frame.function.as_str());
    let caller = names.find(|name| !is_waiting(name))?;
    let is_idle = [CLEANER_LOOP, FINALIZER_LOOP, REFERENCE_LOOP, UNBLOCKER_LOOP].contains(&caller);
    is_idle.then_some(caller)
}
