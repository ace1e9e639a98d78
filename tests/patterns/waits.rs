//! Where the time went, in recordings of programs whose truth is known by construction.

use std::thread::sleep;
use std::time::Duration;

use cordon_model::Snapshot;
use cordon_model::syscalls::{Summary, WaitRow, Wall};

use crate::common::{PROJECT, Sandbox};

const MS: u64 = 1_000_000;
/// Most modes of `known_waits` sleep or compute for this long.
const WHILE_NS: u64 = 200 * MS;

fn snapshot(sandbox: &Sandbox, arguments: &str) -> Snapshot {
    let json = sandbox.run(&format!("cordon report --format json {arguments}"));
    Snapshot::from_json(json.as_bytes()).unwrap()
}

fn record(sandbox: &Sandbox, command: &str) -> Summary {
    sandbox.run(&format!("cordon record -o t -- {command}"));
    snapshot(sandbox, "t").syscalls
}

fn record_mode(mode: &str) -> Summary {
    record(&Sandbox::new(), &format!("known_waits {mode}"))
}

/// The time in the rows of this call whose subject begins with `on`.
fn blocked_ns(summary: &Summary, call: &str, on: &str, is_idle: bool) -> u64 {
    let is_wanted = |row: &&WaitRow| {
        let subject = row.on.as_deref().unwrap_or_default();
        row.call == call && subject.starts_with(on) && row.idle == is_idle
    };
    summary
        .waits
        .iter()
        .filter(is_wanted)
        .map(|row| row.blocked_ns)
        .sum()
}

pub fn held_ns(summary: &Summary, call: &str, on: &str) -> u64 {
    blocked_ns(summary, call, on, false)
}

pub fn idle_ns(summary: &Summary, call: &str, on: &str) -> u64 {
    blocked_ns(summary, call, on, true)
}

fn traced_ns(wall: &Wall) -> u64 {
    wall.on_cpu_ns.unwrap() + wall.runnable_ns.unwrap() + wall.blocked_ns.unwrap()
}

#[track_caller]
fn assert_near(found: u64, truth: u64, slack: u64) {
    assert!(
        found.abs_diff(truth) <= slack,
        "{found} is not within {slack} of {truth}"
    );
}

#[test]
fn cpu_time_and_faults_agree_with_getrusage_and_schedstat() {
    let sandbox = Sandbox::new();
    let truth = sandbox.run("cordon record -o t -- known_waits mixed");
    let truth: Wall = serde_json::from_str(&truth).unwrap();
    let snapshot = snapshot(&sandbox, "t");
    let wall = snapshot.syscalls.wall;

    let (user_ns, system_ns) = (truth.user_ns.unwrap(), truth.system_ns.unwrap());
    let kernel_ns = wall.system_ns.unwrap() + wall.page_fault_ns.unwrap();
    assert_near(wall.user_ns.unwrap(), user_ns, 30 * MS);
    assert_near(kernel_ns, system_ns, 30 * MS);
    assert_eq!(Some(wall.user_ns.unwrap() + kernel_ns), wall.on_cpu_ns);
    assert_near(wall.page_faults.unwrap(), truth.page_faults.unwrap(), 1000);
    // The program's counts begin before the trace does, and end before it.
    let runnable_ns = truth.runnable_ns.unwrap();
    assert_near(
        wall.runnable_ns.unwrap(),
        runnable_ns,
        runnable_ns / 4 + 50 * MS,
    );

    let slept_ns = held_ns(&snapshot.syscalls, "clock_nanosleep", "a sleep");
    assert_near(slept_ns, WHILE_NS + 40 * MS, 50 * MS);
    assert!(wall.blocked_ns.unwrap() >= slept_ns * 9 / 10, "{wall:?}");
    assert!(traced_ns(&wall) <= snapshot.duration_ns + MS, "{wall:?}");
    assert_eq!(snapshot.syscalls.processes[0].wall, wall);
    assert_eq!(snapshot.syscalls.threads[0].wall, wall);
    assert_eq!(snapshot.syscalls.bottleneck, None);
}

#[test]
fn a_short_run_that_touches_new_pages_spends_its_time_in_faults() {
    let wall = record_mode("faults").wall;
    assert!(wall.page_faults.unwrap() >= 5000, "{wall:?}");
    assert!(
        wall.page_fault_ns.unwrap() > wall.on_cpu_ns.unwrap() / 20,
        "{wall:?}"
    );
}

#[test]
fn a_pools_spare_threads_are_idle() {
    let summary = record_mode("pool");
    assert!(
        idle_ns(&summary, "futex", "another thread") > WHILE_NS,
        "{:?}",
        summary.waits
    );
    assert_eq!(held_ns(&summary, "futex", "another thread"), 0);
    assert!(summary.busy_ns.unwrap() >= WHILE_NS);

    let (main, spares) = summary.threads.split_first().unwrap();
    assert_eq!((main.tid, spares.len()), (main.pid, 3));
    assert!(main.wall.on_cpu_ns.unwrap() >= WHILE_NS);
    assert!(
        spares
            .iter()
            .all(|spare| spare.name.as_deref() == Some("spare"))
    );
    let by_thread = summary.threads.iter().map(|thread| traced_ns(&thread.wall));
    assert_near(by_thread.sum(), traced_ns(&summary.wall), 5 * MS);
}

#[test]
fn threads_that_sleep_while_another_computes_are_idle() {
    let summary = record_mode("timers");
    let idle_ns = idle_ns(&summary, "clock_nanosleep", "a sleep");
    assert!(
        held_ns(&summary, "clock_nanosleep", "") < idle_ns / 5,
        "{:?}",
        summary.waits
    );
}

#[test]
fn of_threads_that_all_sleep_the_one_with_work_holds_it_up() {
    let summary = record_mode("naps");
    let is_held_sleep = |row: &&WaitRow| row.call == "clock_nanosleep" && !row.idle;
    let held = summary.waits.iter().find(is_held_sleep).unwrap();
    assert!(held.blocked_ns < WHILE_NS * 2, "{:?}", summary.waits);
    assert_eq!(held.call_sites[0].frame.function, "nap_often");
}

#[test]
fn workers_that_only_sleep_hold_up_the_thread_that_joins_them() {
    let summary = record_mode("napping-workers");
    assert!(
        held_ns(&summary, "clock_nanosleep", "") > WHILE_NS / 2,
        "{:?}",
        summary.waits
    );
    assert_eq!(held_ns(&summary, "futex", "another thread"), 0);
}

#[test]
fn a_contended_lock_holds_the_work_up_and_a_join_does_not() {
    let summary = record_mode("lock");
    assert!(
        held_ns(&summary, "futex", "lock at 0x") > 20 * MS,
        "{:?}",
        summary.waits
    );
    assert!(
        idle_ns(&summary, "futex", "another thread") > 100 * MS,
        "{:?}",
        summary.waits
    );
}

#[test]
fn time_stopped_by_a_signal_has_a_row_of_its_own() {
    let summary = record_mode("stopped");
    let stopped_ns = held_ns(&summary, WaitRow::NO_CALL, "a stop");
    assert!(stopped_ns > WHILE_NS * 9 / 10, "{:?}", summary.waits);
}

#[test]
fn a_client_is_held_up_by_an_untraced_server() {
    let sandbox = Sandbox::new();
    sandbox.run("known_waits serve | tee port | cordon record -o t -- known_waits ask");
    let summary = snapshot(&sandbox, "t").syscalls;
    let server = format!("127.0.0.1:{}", sandbox.read("port").trim());
    assert!(
        held_ns(&summary, "poll", &server) > WHILE_NS / 2,
        "{:?}",
        summary.waits
    );
}

#[test]
fn a_traced_server_tells_its_clients_story() {
    let sandbox = Sandbox::new();
    let summary = record(&sandbox, "sh -c 'known_waits serve | known_waits ask'");
    assert!(
        held_ns(&summary, "clock_nanosleep", "") > WHILE_NS / 2,
        "{:?}",
        summary.waits
    );
    assert!(held_ns(&summary, "poll", "") < idle_ns(&summary, "poll", "127.0.0.1:") / 5);
}

#[test]
fn a_server_that_was_waiting_before_the_trace_and_after_it_is_idle() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.spawn("known_waits serve");
    server.await_stdout("");
    let cordon = sandbox.attach(&format!("cordon record -o t -p {}", server.pid()));
    sleep(Duration::from_nanos(2 * WHILE_NS));
    cordon.interrupt();

    let summary = snapshot(&sandbox, "t").syscalls;
    assert!(
        idle_ns(&summary, "accept", "") > WHILE_NS,
        "{:?}",
        summary.waits
    );
    assert!(
        summary.busy_ns.unwrap() < WHILE_NS / 2,
        "{:?}",
        summary.busy_ns
    );
}

#[test]
fn a_pipeline_waits_for_its_busy_stage() {
    let sandbox = Sandbox::new();
    sandbox.run("head -c 6000000 /dev/urandom | base64 > big");
    let summary = record(&sandbox, "sh -c 'cat big | gzip -9 | wc -c'");
    assert!(idle_ns(&summary, "write", "pipe from cat to gzip") > 0);
    assert_eq!(
        held_ns(&summary, "read", "pipe") + held_ns(&summary, "wait4", ""),
        0
    );
    let mut bottleneck = summary.bottleneck.unwrap();
    bottleneck.waiting.sort();
    assert_eq!(
        (bottleneck.comm.as_str(), bottleneck.processes),
        ("gzip", 1)
    );
    assert_eq!(bottleneck.waiting, ["cat", "sh", "wc"]);

    // A filter changes no verdict.
    let of_wc = snapshot(&sandbox, "--process wc t").syscalls;
    assert_eq!(of_wc.wall, of_wc.processes[0].wall);
    assert_eq!(
        (of_wc.threads.len(), held_ns(&of_wc, "read", "pipe")),
        (1, 0)
    );
    assert!(idle_ns(&of_wc, "read", "pipe from gzip to wc") > 0);
}

#[test]
fn a_pipeline_waits_for_a_producer_that_sleeps() {
    let script = "sh -c 'for line in a b c; do sleep 0.2; echo $line; done | cat'";
    let summary = record(&Sandbox::new(), script);
    assert!(
        idle_ns(&summary, "wait4", "child sleep") > WHILE_NS,
        "{:?}",
        summary.waits
    );
    let bottleneck = summary.bottleneck.unwrap();
    assert_eq!(
        (bottleneck.comm.as_str(), bottleneck.processes),
        ("sleep", 3)
    );
}

#[test]
fn a_slow_pipe_from_outside_holds_the_work_up() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "mkfifo begun; (read < begun; sleep 0.3; echo) | \
         cordon record -o t -- sh -c 'echo > begun; read line'",
    );
    let summary = snapshot(&sandbox, "t").syscalls;
    assert!(
        held_ns(&summary, "read", "sh: standard input") > WHILE_NS / 2,
        "{:?}",
        summary.waits
    );
}

#[test]
fn a_commands_redirected_output_is_known_by_its_name() {
    let sandbox = Sandbox::new();
    sandbox.run("cordon record -o t -- sh -c 'echo hello' > greeting");
    let files = snapshot(&sandbox, "t").syscalls.files;
    let file = files.iter().find(|file| file.name.ends_with("/greeting"));
    assert_eq!(file.map(|file| file.bytes_written), Some(6), "{files:?}");
}

#[test]
fn runs_add_up_and_a_time_filter_cuts_their_waits() {
    let sandbox = Sandbox::new();
    let once = record(&sandbox, "sleep 1");
    let twice = snapshot(&sandbox, "t t").syscalls;
    assert_eq!(traced_ns(&twice.wall), 2 * traced_ns(&once.wall));
    assert_eq!(twice.busy_ns, once.busy_ns.map(|busy_ns| 2 * busy_ns));

    let began_ms = snapshot(&sandbox, "t").duration_ns / MS - 600;
    let part = snapshot(
        &sandbox,
        &format!("--from {began_ms}ms --to {}ms t", began_ms + 100),
    );
    assert_eq!(held_ns(&part.syscalls, "clock_nanosleep", ""), 100 * MS);
    assert_eq!(part.syscalls.wall.on_cpu_ns, None);
}

#[test]
fn an_old_recording_says_which_figures_it_lacks_and_counts_have_none() {
    let sandbox = Sandbox::new();
    let old = snapshot(&sandbox, &format!("{PROJECT}/tests/fixtures/v1.cordon"));
    assert!(matches!(&old.warnings[..], [only] if only.contains("lacks the time on a CPU")));
    assert_eq!(
        (old.syscalls.wall.on_cpu_ns, old.syscalls.wall.runnable_ns),
        (None, None)
    );
    assert!(idle_ns(&old.syscalls, "futex", "another thread") > 0);

    sandbox.run("cordon record -o t --counts -- sleep 0.01");
    let counted = snapshot(&sandbox, "t");
    assert_eq!(
        (counted.syscalls.wall, counted.syscalls.busy_ns),
        (Wall::default(), None)
    );
    assert_eq!(counted.warnings.len(), 1);
}
