//! Where the time went, in made-up streams of events: long ones, damaged ones and live ones.

use cordon_model::syscalls::{Summary, WaitRow};
use cordon_model::{
    Call, Event, OffCpu, ProcessId, RunInfo, Syscall, ThreadId, ThreadInfo, ThreadTimes,
};
use cordon_pipeline::{Horizon, Pipeline};

use crate::waits::{held_ns, idle_ns};

const MS: u64 = 1_000_000;

/// In it each thread is a process, and the first is the parent of the rest.
struct Stream(Pipeline);

impl Stream {
    fn new(horizon: Horizon) -> Self {
        let mut pipeline = Pipeline::new(horizon);
        pipeline.observe(&Event::Start(RunInfo::default()));
        let mut stream = Self(pipeline);
        stream.begin(1, "parent");
        stream
    }

    fn begin(&mut self, thread: u64, comm: &str) {
        self.0.observe(&Event::Thread(ThreadInfo {
            id: ThreadId(thread),
            process: ProcessId(thread),
            parent: ProcessId(u64::from(thread > 1)),
            pid: Some(thread as u32),
            comm: comm.into(),
            ..ThreadInfo::default()
        }));
    }

    /// A call that is asleep all the time.
    fn call(&mut self, thread: u64, name: &str, start_ms: u64, took_ms: u64) {
        self.0.observe(&Event::Call(Call {
            start_ns: start_ms * MS,
            duration_ns: Some(took_ms * MS),
            result: Some(0),
            off_cpu: (took_ms > 0).then_some(OffCpu::Slept),
            blocked_ns: (took_ms > 0).then_some(took_ms * MS),
            ..unreturned(thread, name)
        }));
    }

    fn times(&mut self, thread: u64, life_ms: std::ops::Range<u64>, cpu_ms: u64) {
        self.0.observe(&Event::ThreadTimes(ThreadTimes {
            thread: ThreadId(thread),
            from_ns: life_ms.start * MS,
            until_ns: life_ms.end * MS,
            on_cpu_ns: cpu_ms * MS,
            runnable_ns: Some(0),
            ..ThreadTimes::default()
        }));
    }

    fn summary(&self) -> Summary {
        self.0.snapshot(&[]).syscalls
    }
}

fn unreturned(thread: u64, name: &str) -> Call {
    Call {
        thread: ThreadId(thread),
        syscall: Syscall::named(name).unwrap(),
        ..Call::default()
    }
}

#[test]
fn totals_stay_whole_when_the_rows_of_short_processes_go() {
    const CHILDREN: u64 = 100_000;
    let mut stream = Stream::new(Horizon::Whole);
    for index in 0..CHILDREN {
        let (child, born_ms) = (index + 2, 3 * index);
        stream.begin(child, "child");
        stream.call(child, "fsync", born_ms, 2);
        stream.times(child, born_ms..born_ms + 3, 1);
        stream.0.observe(&Event::ThreadExit(ThreadId(child)));
        stream.call(1, "wait4", born_ms, 3);
    }
    stream.times(1, 0..3 * CHILDREN, 0);

    let summary = stream.summary();
    assert_eq!(summary.wall.on_cpu_ns, Some(CHILDREN * MS));
    assert_eq!(summary.wall.blocked_ns, Some(5 * CHILDREN * MS));
    assert_eq!(summary.wall.idle_ns, Some(3 * CHILDREN * MS));
    assert_eq!(summary.busy_ns, Some(3 * CHILDREN * MS));
    assert!(summary.threads.len() <= 4001 && summary.processes.len() <= 2001);
    assert_eq!(
        summary.threads.len() as u64 + summary.omitted.threads,
        CHILDREN + 1
    );
    assert_eq!(
        summary.processes.len() as u64 + summary.omitted.processes,
        CHILDREN + 1
    );
    assert_eq!(summary.bottleneck.unwrap().processes, CHILDREN);
}

#[test]
fn a_thread_that_computes_for_long_with_no_calls_still_makes_sleeps_idle() {
    const RUN_MS: u64 = 50_000;
    let mut stream = Stream::new(Horizon::Whole);
    stream.begin(2, "ticker");
    stream.call(1, "getpid", 0, 0);
    for now_ms in 1..=RUN_MS {
        stream.call(2, "nanosleep", now_ms - 1, 1);
        if now_ms % 250 == 0 {
            stream.times(1, 0..now_ms, now_ms);
        }
    }
    let summary = stream.summary();
    assert_eq!(idle_ns(&summary, "nanosleep", ""), RUN_MS * MS);
    assert_eq!(summary.busy_ns, Some(RUN_MS * MS));
}

#[test]
fn a_wait_that_outlasts_many_others_counts_whole() {
    const RUN_MS: u64 = 50_000;
    let mut stream = Stream::new(Horizon::Whole);
    stream.begin(2, "signals");
    for start_ms in 0..RUN_MS {
        stream.call(2, "pause", start_ms, 1);
    }
    stream.call(1, "nanosleep", 0, RUN_MS);
    let summary = stream.summary();
    assert_eq!(held_ns(&summary, "nanosleep", ""), RUN_MS * MS);
    assert_eq!(summary.busy_ns, Some(RUN_MS * MS));
}

#[test]
fn time_in_lost_calls_is_blamed_on_nothing() {
    let mut stream = Stream::new(Horizon::Whole);
    stream.call(1, "getpid", 0, 0);
    stream.0.observe(&Event::Gap(ThreadId(1)));
    stream.call(1, "getpid", 1000, 0);
    stream.times(1, 0..1000, 100);
    let summary = stream.summary();
    assert_eq!(
        idle_ns(&summary, WaitRow::NO_CALL, "calls that were lost"),
        900 * MS
    );
}

#[test]
fn a_live_snapshot_is_small_and_counts_a_call_in_flight_once() {
    let mut stream = Stream::new(Horizon::Live);
    for thread in 2..=200 {
        stream.begin(thread, "child");
    }
    stream.call(1, "getpid", 0, 0);
    stream.times(1, 0..500, 0);
    let in_flight = [Event::Call(unreturned(1, "fsync"))];
    for _ in 0..2 {
        let summary = stream.0.snapshot(&in_flight).syscalls;
        assert_eq!(held_ns(&summary, "fsync", ""), 500 * MS);
        assert_eq!((summary.threads.len(), summary.omitted.threads), (50, 150));
    }

    stream.call(1, "fsync", 0, 700);
    stream.times(1, 0..700, 0);
    let waits = stream.summary().waits;
    assert!(
        matches!(&waits[..], [only] if only.blocked_ns == 700 * MS),
        "{waits:?}"
    );
}

#[test]
fn a_wait_that_a_cut_recording_lacks_is_not_blamed() {
    let mut stream = Stream::new(Horizon::Whole);
    stream.call(1, "getppid", 1, 0);
    stream.times(1, 0..9000, 2);
    let summary = stream.summary();
    assert_eq!(summary.wall.held_up_ns(), Some(0));
    let idle_ms = idle_ns(&summary, WaitRow::NO_CALL, "something that outlasted") / MS;
    assert_eq!(idle_ms, 8998);
}
