//! The list of blocked threads, and what `check --once` makes of processes in odd states.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::common::{AS_NOBODY, CORDON, Cgroup, Report, Sandbox, eventually};
use crate::hangs::{ProcessGroup, corpus_program, look_once};
use crate::verdicts::text;

fn functions(frames: &Value) -> Vec<&str> {
    let frames = frames.as_array().unwrap().iter();
    frames.map(|frame| text(&frame["function"])).collect()
}

/// Looks until that many threads have settled into their waits.
fn await_blocked(sandbox: &Sandbox, pid: u32, count: usize) -> Report {
    let mut report = look_once(sandbox, pid).0;
    eventually(&format!("{count} threads are blocked"), || {
        let has_all = report.list("blocked").len() == count;
        if !has_all {
            report = look_once(sandbox, pid).0;
        }
        has_all
    });
    report
}

/// How often each of its threads has left a CPU.
fn context_switches(pid: u32) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let statuses = threads.map(|thread| fs::read_to_string(thread.unwrap().path().join("status")));
    let all: String = statuses.map(Result::unwrap).collect();
    let counts = all.lines().filter(|line| line.contains("ctxt_switches"));
    counts.map(String::from).collect()
}

#[test]
fn a_thousand_waiters_are_listed_with_their_holder_and_none_is_woken() {
    let sandbox = Sandbox::new();
    let mut crowd = sandbox.spawn("crowd 1000");
    crowd.await_stdout("ready");
    await_blocked(&sandbox, crowd.pid(), 1001);

    let before = context_switches(crowd.pid());
    let (report, status) = look_once(&sandbox, crowd.pid());
    assert_eq!(context_switches(crowd.pid()), before);
    assert_eq!((status, report.verdicts()), (Some(0), vec![]));

    let rows = report.list("blocked").iter();
    let waiters: Vec<_> = rows
        .filter(|row| row["object"]["name"] == "turnstile")
        .collect();
    assert_eq!(waiters.len(), 1000);
    for row in waiters {
        assert!(functions(&row["frames"]).contains(&"queue_up"), "{row:#}");
        let holder = &row["holders"][0];
        assert_eq!(holder["thread"]["tid"], crowd.pid());
        assert!(functions(&holder["frames"]).contains(&"main"), "{row:#}");
    }

    let shown = sandbox.run(&format!("cordon check --once -p {}", crowd.pid()));
    assert!(
        shown.contains("(and 999 more at the same place)"),
        "{shown}"
    );
    assert!(shown.lines().count() < 30, "{shown}");
    crowd.finish();
}

#[test]
fn a_long_wait_for_a_holder_stays_in_the_report_after_it_ends() {
    let sandbox = Sandbox::new();
    let (report, outcome) = sandbox.check("-- sh -c 'sleep 4 | crowd 1'");
    assert_eq!((outcome.status, report.verdicts()), (Some(0), vec![]));
    let mut rows = report.list("blocked").iter();
    let row = rows
        .find(|row| row["object"]["name"] == "turnstile")
        .unwrap();
    assert_eq!(row["has_ended"], true);
    assert!(row["blocked_ns"].as_u64() >= Some(1_000_000_000), "{row:#}");
}

#[test]
fn a_stack_that_needs_the_frame_pointer_is_whole() {
    let sandbox = Sandbox::new();
    let mut framed = sandbox.spawn("framed");
    framed.await_stdout("ready");
    let report = await_blocked(&sandbox, framed.pid(), 1);
    let found = functions(&report.list("blocked")[0]["frames"]);
    assert_eq!(found[1..4], ["inner", "middle", "outer"]);
    assert_eq!(found.last(), Some(&"main"), "{found:?}");
}

#[test]
fn a_stopped_process_waits_to_be_continued() {
    let sandbox = Sandbox::new();
    let mut crowd = sandbox.spawn("crowd 1");
    crowd.await_stdout("ready");
    crowd.signal(Signal::SIGSTOP);
    eventually("both threads have stopped", || {
        let report = await_blocked(&sandbox, crowd.pid(), 2);
        report.assert_verdicts(&[]);
        let mut rows = report.list("blocked").iter();
        rows.all(|row| text(&row["waits_for"]).contains("SIGCONT"))
    });
}

#[test]
fn a_pipe_whose_other_end_is_also_outside_the_target_is_no_hang() {
    let sandbox = Sandbox::new();
    let mut reader = ProcessGroup::start(&sandbox, &corpus_program("hung/own-write-end"));
    reader.0.await_stdout("ready");
    let pid = reader.0.pid();
    eventually("it hangs", || look_once(&sandbox, pid).1 == Some(1));

    let end = format!("/proc/{pid}/fd/4");
    let _writer = fs::OpenOptions::new().write(true).open(end).unwrap();
    let report = await_blocked(&sandbox, pid, 1);
    report.assert_verdicts(&[]);
    let waits_for = text(&report.list("blocked")[0]["waits_for"]);
    let this_test = format!("process {}", std::process::id());
    assert!(waits_for.contains(&this_test), "{waits_for}");
}

#[test]
fn a_hang_in_a_container_is_found_from_outside_it() {
    let sandbox = Sandbox::new();
    for (program, words) in [
        ("buggy/real-deadlock", "2 threads wait for one another"),
        ("hung/record-lock-and-wait", "Every thread of processes"),
    ] {
        let program = corpus_program(program);
        let command = format!("unshare --pid --fork --mount-proc {program}");
        let container = ProcessGroup::start(&sandbox, &command);
        eventually(words, || {
            let (report, _) = look_once(&sandbox, container.0.pid());
            let mut found = report.confirmed().into_iter();
            found.any(|hang| text(&hang["message"]).contains(words))
        });
    }
}

#[test]
fn a_user_needs_no_privilege_for_their_own_process() {
    let sandbox = Sandbox::new();
    sandbox.open_to_all();
    let program = corpus_program("hung/full-pipe");
    sandbox.run(&format!("cp {CORDON} {program} ."));
    // It is cordon's child, which Yama asks for where that is on.
    let script = "./full-pipe & sleep 1; exec ./cordon check --once -p $!";
    let mut check = ProcessGroup::start(&sandbox, &format!("{AS_NOBODY} sh -c '{script}'"));
    check.0.await_stdout("hang (confirmed)");
    assert_eq!(check.0.wait(), Some(1));
}

#[test]
fn a_name_with_escapes_stays_text() {
    let sandbox = Sandbox::new();
    let program = corpus_program("hung/own-write-end");
    fs::copy(program, sandbox.path("\x1b[2J\n<b>")).unwrap();
    let command = "cordon check --stop-on-deadlock -o report -- ./*b*";
    assert_eq!(ProcessGroup::start(&sandbox, command).0.wait(), Some(1));
    let report = sandbox.read("report");
    assert!(
        report.contains("<b>") && !report.contains('\x1b'),
        "{report}"
    );
}

#[test]
fn a_hang_is_found_in_a_cgroup() {
    let sandbox = Sandbox::new();
    let cgroup = Cgroup::new(&sandbox);
    let mut hung = sandbox.spawn(&corpus_program("hung/own-write-end"));
    hung.await_stdout("ready");
    cgroup.adopt("job", hung.pid());
    let arguments = format!("--once --cgroup {}", cgroup.path);
    eventually("it hangs", || sandbox.check(&arguments).1.status == Some(1));
    sandbox.checked().assert_verdicts(&["hang confirmed"]);
}

#[test]
fn a_hang_can_be_suppressed() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "known.toml",
        "[[invariant]]\nsuppress = 'hang'\nfile = '*/own-write-end.c'\n",
    );
    let mut hung = sandbox.spawn(&corpus_program("hung/own-write-end"));
    hung.await_stdout("ready");
    eventually("it hangs", || look_once(&sandbox, hung.pid()).1 == Some(1));
    let (report, outcome) = sandbox.check(&format!("--policy known.toml --once -p {}", hung.pid()));
    assert_eq!((outcome.status, report.verdicts()), (Some(0), vec![]));
    assert_eq!(report.0["suppressed_violations"], 1);
}

#[test]
fn anybody_may_post_a_semaphore_while_it_has_a_name() {
    let sandbox = Sandbox::new();
    let name = format!("cordon-test-{}", std::process::id());
    let mut waiter = sandbox.spawn(&format!("named_semaphore /{name}"));
    waiter.await_stdout("ready");
    let named = await_blocked(&sandbox, waiter.pid(), 1);
    fs::remove_file(format!("/dev/shm/sem.{name}")).unwrap();

    named.assert_verdicts(&[]);
    await_blocked(&sandbox, waiter.pid(), 1).assert_verdicts(&["hang confirmed"]);
}

#[test]
fn a_script_that_waits_for_its_own_lock_hangs_unless_a_signal_could_free_it() {
    let sandbox = Sandbox::new();
    for (script, verdict) in [
        ("flock 9; flock lock true & wait", "hang confirmed"),
        ("flock 9; flock -w 100 lock true; :", "hang possible"),
        ("trap : TERM; flock 9; flock lock true; :", "hang possible"),
    ] {
        let _ = fs::remove_file(sandbox.path("lock"));
        let shell = ProcessGroup::start(&sandbox, &format!("dash -c '{script}' 9>lock"));
        let mut verdicts = Vec::new();
        eventually(script, || {
            verdicts = look_once(&sandbox, shell.0.pid()).0.verdicts();
            !verdicts.is_empty()
        });
        assert_eq!(verdicts, [verdict], "{script}");
    }
}
