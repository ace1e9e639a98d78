//! Tells the calls that a language's runtime makes for itself from those of the program.
//!
//! Schedulers, garbage collectors and compilers poll, sleep and wake each other all the time. The
//! program's author cannot change that, so no rule gives advice on such calls. There are three
//! ways to know them, since no one way works on every trace:
//!
//! - By the thread's name, which the JVM, V8, .NET and jemalloc give their own threads.
//! - By the shape of the calls, which is all that a stripped binary or a strace log has. Go is
//!   known by its first calls, or else by its monitor thread. From then on, the kinds of call that
//!   only its scheduler makes are the runtime's, in whichever thread.
//! - By the stack. Stacks get their names late, so this cannot be done call by call. A finding is
//!   instead cut by the share of its samples that [`is_runtime_stack`] accepts.

use std::sync::LazyLock;

use cordon_model::{Call, Frame, Op, Syscall, ThreadInfo, Timeout};

use super::own_code::starts_with_any;

/// How the names begin. The kernel keeps only 15 bytes of one.
const RUNTIME_THREADS: &[&str] = &[
    // The JVM
    "C1 Compiler",
    "C2 Compiler",
    "G1 ",
    "GC Thread#",
    "Monitor Deflati",
    "ParGC Thread",
    "Service Thread",
    "Shenandoah",
    "Sweeper thread",
    "VM Periodic",
    "VM Thread",
    "ZDirector",
    "ZDriver",
    "ZStat",
    "ZWorker",
    // Node and V8
    "DelayedTaskSche",
    "V8 DefaultWorke",
    "V8Worker",
    "node-V8Worker",
    // .NET
    ".NET BGC",
    ".NET Server GC",
    ".NET TP Gate",
    ".NET Tiered Com",
    // Others
    "ghc_ticker",
    "jemalloc_bg_thd",
    "ruby-timer-thr",
];

/// How the functions begin under which a runtime works for itself.
const RUNTIME_FUNCTIONS: &[&str] = &[
    // Go
    "runtime.bgscavenge",
    "runtime.findRunnable",
    "runtime.findrunnable",
    "runtime.futex",
    "runtime.madvise",
    "runtime.netpoll",
    "runtime.osyield",
    "runtime.preemptM",
    "runtime.signalM",
    "runtime.sysmon",
    "runtime.usleep",
    // The JVM
    "CompileBroker::compiler_thread_loop",
    "ConcurrentGCThread::run",
    "GangWorker::",
    "SafepointSynchronize::",
    "VMThread::",
    "WatcherThread::",
    // Node, V8 and libuv
    "node::(anonymous namespace)::PlatformWorkerThread",
    "node::WorkerThreadsTaskRunner::",
    "uv__async_",
    "uv_async_send",
    "v8::internal::Heap::",
    "v8::internal::MemoryAllocator::",
    // The writers of perf maps, which cordon itself asks its users to turn on
    "CodeCache::write_perf_map",
    "v8::base::OS::FPrint",
    "v8::internal::LogFile::",
    "v8::internal::V8FileLogger::",
    // jemalloc
    "background_thread_entry",
];

const OPENMP_LIBRARIES: &[&str] = &["libgomp", "libomp", "libiomp"];
/// The locks that an OpenMP program takes itself.
const OPENMP_LOCKS: &[&str] = &[
    "GOMP_atomic",
    "GOMP_critical",
    "__kmpc_critical",
    "omp_set_",
];

/// A Go program reads this as it starts, straight after it has counted its CPUs.
const GO_FIRST_FILE: &[u8] = b"/sys/kernel/mm/transparent_hugepage/hpage_pmd_size";
/// The shortest and the longest sleep of Go's monitor thread, `sysmon`.
const SYSMON_SHORTEST_NS: u64 = 20_000;
const SYSMON_LONGEST_NS: u64 = 10_000_000;

/// What a system call says about runtimes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum RuntimeKind {
    #[default]
    Other,
    CountsCpus,
    /// Go's way to sleep. glibc's is `clock_nanosleep`.
    Nanosleep,
    /// How `sysmon` goes on after a sleep: it polls the network, or preempts a goroutine.
    SysmonWork,
    /// Made by the scheduler or the collector in both Go and Node, whose programs have no threads
    /// or pages of their own to manage.
    Managing,
    /// Made by the runtime in Go.
    GoManaging,
}

fn kind_of(Syscall(id): Syscall) -> RuntimeKind {
    static KINDS: LazyLock<Vec<RuntimeKind>> = LazyLock::new(|| {
        let kind = |id| match Syscall(id).known_name().unwrap_or_default() {
            "sched_getaffinity" => RuntimeKind::CountsCpus,
            "nanosleep" => RuntimeKind::Nanosleep,
            "epoll_pwait" | "tgkill" => RuntimeKind::SysmonWork,
            "futex" | "madvise" | "mprotect" | "sched_yield" => RuntimeKind::Managing,
            "epoll_ctl" | "getpid" | "gettid" | "rt_sigprocmask" | "rt_sigreturn"
            | "sigaltstack" => RuntimeKind::GoManaging,
            _ => RuntimeKind::Other,
        };
        (0..Syscall::IDS as u16).map(kind).collect()
    });
    KINDS.get(usize::from(id)).copied().unwrap_or_default()
}

/// What is known of one thread.
#[derive(Default)]
pub struct ThreadSigns {
    has_runtime_name: bool,
    /// It has used a file, which `sysmon` never does.
    cannot_be_sysmon: bool,
    has_slept_like_sysmon: bool,
    previous: RuntimeKind,
}

/// What is known of one process.
#[derive(Default)]
pub struct ProcessSigns {
    is_go: bool,
    is_node: bool,
    was_seen_starting: bool,
}

/// What is known of the whole run.
#[derive(Default)]
pub struct Runtimes {
    /// A log of threads that were already running does not say which belong together. So if one
    /// of them is Go's, all are taken to be.
    strays_are_go: bool,
}

impl ThreadSigns {
    pub fn describe(&mut self, info: &ThreadInfo, process: &mut ProcessSigns) {
        let name = info.name.as_deref().unwrap_or_default();
        self.has_runtime_name = starts_with_any(name, RUNTIME_THREADS);
        process.is_node = matches!(info.comm.as_str(), "node" | "nodejs");
    }

    fn acts_as_sysmon(&mut self, call: &Call, kind: RuntimeKind) -> bool {
        if self.cannot_be_sysmon {
            return false;
        }
        match kind {
            RuntimeKind::Nanosleep => {
                let timeout = call.timeout();
                self.has_slept_like_sysmon = timeout == Some(Timeout::After(SYSMON_LONGEST_NS));
                timeout == Some(Timeout::After(SYSMON_SHORTEST_NS))
            }
            RuntimeKind::SysmonWork => self.has_slept_like_sysmon,
            _ => false,
        }
    }
}

impl Runtimes {
    /// Whether a runtime made this call for itself. `is_from_log` is for another tool's log.
    pub fn follow(
        &mut self,
        call: &Call,
        op: Op,
        thread: &mut ThreadSigns,
        process: &mut ProcessSigns,
        is_from_log: bool,
    ) -> bool {
        let kind = kind_of(call.syscall);
        let previous = std::mem::replace(&mut thread.previous, kind);
        if kind == RuntimeKind::Other {
            match op {
                Op::Exec if call.result == Some(0) => {
                    process.is_go = false;
                    process.was_seen_starting = true;
                }
                Op::Open if previous == RuntimeKind::CountsCpus => {
                    process.is_go |= call.path.as_deref() == Some(GO_FIRST_FILE);
                }
                _ => {}
            }
            thread.cannot_be_sysmon |= matches!(op, Op::Exec | Op::Open | Op::Read | Op::Stat);
            return thread.has_runtime_name;
        }

        let is_stray = is_from_log && !process.was_seen_starting;
        // A program that was seen starting would have been known by then.
        if !process.was_seen_starting && thread.acts_as_sysmon(call, kind) {
            process.is_go = true;
            self.strays_are_go |= is_stray;
        }
        let is_go = process.is_go || (is_stray && self.strays_are_go);
        thread.has_runtime_name
            || (is_go && kind != RuntimeKind::CountsCpus)
            || (process.is_node && kind == RuntimeKind::Managing)
    }
}

/// Whether a runtime was working for itself, by the whole stack from its innermost frame.
pub fn is_runtime_stack(frames: &[Frame]) -> bool {
    let has_function = |names| {
        let mut functions = frames.iter().map(|frame| frame.function.as_str());
        functions.any(|function| starts_with_any(function, names))
    };
    let mut modules = frames.iter().filter_map(Frame::module_name);
    let caller_of_libc = modules.find(|module| !module.starts_with("libc."));
    let is_in_openmp = caller_of_libc.is_some_and(|name| starts_with_any(name, OPENMP_LIBRARIES));
    has_function(RUNTIME_FUNCTIONS) || (is_in_openmp && !has_function(OPENMP_LOCKS))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stack(frames: &[(&str, &str)]) -> Vec<Frame> {
        let frame = |&(function, module): &(&str, &str)| Frame {
            function: function.into(),
            module: Some(format!("/lib/{module}")),
            ..Frame::default()
        };
        frames.iter().map(frame).collect()
    }

    #[test]
    fn a_stack_is_the_runtimes_unless_the_program_asked_for_the_call() {
        let is_runtime = |frames: &[(&str, &str)]| is_runtime_stack(&stack(frames));
        let libc = ("syscall", "libc.so.6");
        let region = ("main._omp_fn.0", "app");
        let team = ("GOMP_parallel", "libgomp.so.1");
        assert!(is_runtime(&[
            libc,
            ("GOMP_barrier", "libgomp.so.1"),
            region
        ]));
        assert!(!is_runtime(&[("GOMP_critical_start", "libgomp.so.1")]));
        assert!(!is_runtime(&[libc, region, team]));

        assert!(is_runtime(&[("runtime.usleep.abi0", "app")]));
        let program = [("main.main", "app"), ("runtime.main", "app")];
        assert!(!is_runtime(&program));
    }
}
