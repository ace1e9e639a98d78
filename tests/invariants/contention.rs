//! Who is blamed for a wait, and how locks with no name are named.

use serde_json::Value;

use crate::common::Sandbox;
use crate::verdicts::{object_names, text};

/// As in `contenders.cc`.
const ROUNDS: u64 = 5;
const HOLD_NS: u64 = 20_000_000;
/// For the holder's own calls between its last reading of the clock and its unlock. The scheduler
/// may stretch them, but one round's hold that nobody waited for is as much again.
const SLACK_NS: u64 = ROUNDS * HOLD_NS / 2;

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

#[test]
fn the_holder_is_charged_with_the_time_that_others_waited() {
    for mode in [
        "plain",
        "reading",
        "writing",
        "recursive",
        "robust",
        "until_wait",
    ] {
        let (report, outcome) = Sandbox::new().check(&format!("-- contenders {mode}"));
        let row = &report.list("contention")[0];
        let holder = &row["holders"][0];
        let function = text(&holder["stack"][0]["function"]);
        assert_eq!(function, format!("holds_{mode}"), "{row}");
        assert_eq!(number(&holder["holds"]), ROUNDS, "{row}");
        assert_eq!(number(&row["waits"]), ROUNDS, "{row}");

        let measured_ns: u64 = outcome.stdout.trim().parse().unwrap();
        let expected = ROUNDS * HOLD_NS..measured_ns + SLACK_NS;
        assert!(expected.contains(&number(&holder["held_ns"])), "{row}");
    }
}

#[test]
fn the_reports_name_the_holder_first() {
    let sandbox = Sandbox::new();
    let report = sandbox.run("cordon check --record kept -- contenders plain 2>&1");
    let page = sandbox.run("cordon report --format html kept");
    let holder = report.find("holds_plain").expect(&report);
    assert!(holder < report.find("waits_for_plain").unwrap(), "{report}");
    for shown in [report, page] {
        let (_, stacks) = shown.split_once("Longest holders").expect(&shown);
        assert!(stacks.contains("holds_plain"), "{stacks}");
    }
}

#[test]
fn heap_locks_from_one_place_share_a_row_that_is_named_after_it() {
    let (report, _) = Sandbox::new().check("-- contenders heap");
    let [row] = report.list("contention") else {
        panic!("{:?}", report.list("contention"));
    };
    let name = text(&row["lock"]["name"]);
    assert!(
        name.starts_with("made in open_account at contenders.cc:"),
        "{row}"
    );
    assert_eq!(row["lock"]["origin"][0]["function"], "open_account");
    assert_eq!(number(&row["locks"]), ROUNDS, "{row}");
}

#[test]
fn a_violation_names_heap_locks_by_their_origins() {
    for (mode, origin) in [
        ("heap_orders", "first taken in fill_cache"),
        ("robust_orders", "made in make_robust"),
    ] {
        let (report, _) = Sandbox::new().check(&format!("-- contenders {mode}"));
        report.assert_verdicts(&["lock-order confirmed"]);
        let violation = report.confirmed()[0];
        let names = object_names(violation);
        for origin in [origin, "made in open_account"] {
            let is_named = names.iter().any(|name| name.starts_with(origin));
            assert!(is_named, "{names:?}");
            assert!(text(&violation["message"]).contains(origin), "{violation}");
        }
    }
}

#[test]
fn a_hang_names_a_heap_lock_by_its_origin() {
    let (report, _) = Sandbox::new().check("--stop-on-deadlock -- contenders heap_hang");
    let mut violations = report.confirmed().into_iter();
    let hang = violations.find(|found| found["kind"] == "hang").unwrap();
    let message = text(&hang["message"]);
    assert!(message.contains("(made in open_account at "), "{message}");
    let mut objects = hang["objects"].as_array().unwrap().iter();
    assert!(
        objects.any(|lock| lock["origin"][0]["function"] == "open_account"),
        "{hang}"
    );
}

#[test]
fn busy_python_threads_wait_for_the_interpreters_lock() {
    // It prints the sum of its threads' lives, and the length of the run.
    let script = "
import threading, time
def spin():
    start = time.monotonic_ns()
    while time.thread_time() < 0.2: pass
    lives.append(time.monotonic_ns() - start)
lives = []
start = time.monotonic_ns()
threads = [threading.Thread(target=spin) for _ in range(4)]
for thread in threads: thread.start()
for thread in threads: thread.join()
print(sum(lives), time.monotonic_ns() - start)
";
    let (report, outcome) = Sandbox::new().check(&format!("-- /usr/bin/python3 -c '{script}'"));
    let (lives_ns, run_ns) = outcome.stdout.trim().split_once(' ').unwrap();
    let (lives_ns, run_ns): (u64, u64) = (lives_ns.parse().unwrap(), run_ns.parse().unwrap());
    let row = &report.list("contention")[0];
    assert!(text(&row["lock"]["name"]).contains("GIL"), "{row}");
    // One thread runs at a time, and the others wait. The fifth is the main thread.
    let expected = (lives_ns - run_ns) / 2..5 * run_ns;
    assert!(
        expected.contains(&number(&row["wait_ns"])),
        "{expected:?} {row}"
    );
}

#[test]
fn a_wait_for_work_is_not_contention() {
    let python = "/usr/bin/python3 -c 'import threading; threading.Event().wait(0.1)'";
    for command in ["contenders idle", python] {
        let (report, _) = Sandbox::new().check(&format!("-- {command}"));
        assert_eq!(report.list("contention"), &[] as &[Value], "{command}");
    }
}
