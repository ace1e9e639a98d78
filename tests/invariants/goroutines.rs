//! The goroutines of Go programs, against what the runtime itself prints on SIGQUIT.

use std::collections::BTreeMap;
use std::fs;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::common::{Report, Sandbox, eventually};
use crate::hangs::{ProcessGroup, look_once};
use crate::verdicts::text;

const BUILDS: [&str; 2] = ["goroutines", "goroutines-stripped"];
/// The main one, and those that `everyKind` parks.
const KINDS: usize = 13;

/// One goroutine of a dump.
struct DumpedGoroutine {
    state: String,
    /// As in `goroutines.go:12`, innermost first.
    lines: Vec<String>,
}

fn start(sandbox: &Sandbox, command: &str) -> ProcessGroup {
    let program = ProcessGroup::start(sandbox, &format!("{command} >out 2>dump"));
    eventually("it is ready", || {
        fs::read_to_string(sandbox.path("out")).is_ok_and(|out| out.contains("ready"))
    });
    program
}

/// The first report that passes the test, since goroutines take a moment to park.
fn settled(sandbox: &Sandbox, program: &ProcessGroup, test: impl Fn(&Report) -> bool) -> Report {
    let mut last = None;
    eventually("the goroutines settle", || {
        test(last.insert(look_once(sandbox, program.0.pid()).0))
    });
    last.unwrap()
}

fn with_verdict(sandbox: &Sandbox, program: &ProcessGroup, verdict: &str) -> Report {
    settled(sandbox, program, |report| report.verdicts() == [verdict])
}

/// By name, those that are in the program's own source.
fn parse_dump(dump: &str) -> BTreeMap<String, DumpedGoroutine> {
    let mut goroutines = BTreeMap::new();
    for block in dump.split("\n\n") {
        let Some(rest) = block.strip_prefix("goroutine ") else {
            continue;
        };
        let id = rest.split(' ').next().unwrap();
        let state = rest.split(['[', ']']).nth(1).unwrap().to_owned();
        let calls = rest.split("created by").next().unwrap();
        let places = calls.split(['/', ' ', '\n']);
        let own = places.filter(|word| word.starts_with("goroutines.go:"));
        let lines: Vec<_> = own.map(String::from).collect();
        if !lines.is_empty() {
            goroutines.insert(format!("goroutine {id}"), DumpedGoroutine { state, lines });
        }
    }
    goroutines
}

fn own_lines(row: &Value) -> Vec<String> {
    let frames = row["frames"].as_array().unwrap().iter();
    let own = frames.filter(|frame| text(&frame["file"]).ends_with("/goroutines.go"));
    own.map(|frame| format!("goroutines.go:{}", frame["line"]))
        .collect()
}

/// How cordon's words for a wait may begin. Older releases say less.
fn openings_for(state: &str) -> &'static [&'static str] {
    match state {
        "semacquire" => &["mutex", "rwlock", "wait-group"],
        "sync.Mutex.Lock" => &["mutex", "rwlock"],
        "sync.RWMutex.Lock" | "sync.RWMutex.RLock" => &["rwlock"],
        "sync.WaitGroup.Wait" => &["wait-group"],
        "sync.Cond.Wait" => &["condition"],
        "chan receive" => &["a value from channel"],
        "chan send" => &["a receiver on channel"],
        "select" => &["a `select` on channels"],
        "select (no cases)" => &["ever"],
        "sleep" => &["`time.Sleep`"],
        "IO wait" => &["a socket or pipe"],
        _ => panic!("{state}"),
    }
}

#[test]
fn each_kind_of_wait_agrees_with_the_runtimes_own_dump() {
    for build in BUILDS {
        let sandbox = Sandbox::new();
        let mut program = start(&sandbox, &format!("{build} kinds"));
        let report = settled(&sandbox, &program, |report| {
            report.list("blocked").len() >= KINDS
        });
        report.assert_verdicts(&[]);
        program.0.signal(Signal::SIGQUIT);
        program.0.wait();

        let dumped = parse_dump(&sandbox.read("dump"));
        let printed = sandbox.read("out");
        assert_eq!((dumped.len(), report.list("blocked").len()), (KINDS, KINDS));
        for row in report.list("blocked") {
            let name = text(&row["thread"]["name"]);
            let DumpedGoroutine { state, lines } = &dumped[name];
            assert_eq!(&own_lines(row), lines, "{row:#}");

            let mut openings = openings_for(state).iter();
            let waits_for = text(&row["waits_for"]);
            assert!(
                openings.any(|words| waits_for.starts_with(words)),
                "{row:#}"
            );
            let is_timed = state == "sleep" || state == "select";
            assert_eq!(row["has_timeout"], is_timed, "{row:#}");

            let prefix = format!("{} 0x", name.trim_start_matches("goroutine "));
            if let Some(address) = printed.lines().find_map(|line| line.strip_prefix(&prefix)) {
                assert_eq!(row["object"]["address"], format!("0x{address}"), "{row:#}");
            }
        }
    }
}

#[test]
fn deferred_unlocks_show_a_cycle_beside_a_ticking_main() {
    for build in BUILDS {
        let sandbox = Sandbox::new();
        let program = start(&sandbox, &format!("{build} cross"));
        let report = with_verdict(&sandbox, &program, "hang possible");
        let hang = &report.list("violations")[0];
        let message = text(&hang["message"]);
        assert!(message.starts_with("2 goroutines wait for one"), "{hang:#}");
        assert!(text(&hang["doubt"]).contains("inferred"), "{hang:#}");
    }
}

#[test]
fn a_wait_for_a_lock_beside_one_for_a_signal_is_a_possible_hang() {
    let sandbox = Sandbox::new();
    let program = start(&sandbox, "goroutines lock-and-signal");
    let report = with_verdict(&sandbox, &program, "hang possible");
    let doubt = &report.list("violations")[0]["doubt"];
    assert!(text(doubt).contains("goroutine 1 waits for a signal"));
}

#[test]
fn neither_a_relay_of_timers_nor_a_lone_empty_select_is_a_hang() {
    for mode in ["relay", "pause"] {
        let sandbox = Sandbox::new();
        let program = start(&sandbox, &format!("goroutines {mode}"));
        let report = settled(&sandbox, &program, |report| {
            report.assert_verdicts(&[]);
            !report.list("blocked").is_empty()
        });
        assert_eq!(report.list("blocked")[0]["thread"]["name"], "goroutine 1");
    }
}

#[test]
fn goroutines_that_are_not_listed_still_bear_on_the_verdict() {
    let sandbox = Sandbox::new();
    let program = start(&sandbox, "goroutines crowd 3000");
    with_verdict(&sandbox, &program, "hang confirmed")
        .assert_unchecked("more than 2000 goroutines");

    let sandbox = Sandbox::new();
    let program = start(&sandbox, "goroutines crowd-and-timer 3000");
    let report = settled(&sandbox, &program, |report| {
        report.list("blocked").len() >= 2000
    });
    report.assert_verdicts(&[]);
    let mut rows = report.list("blocked").iter();
    assert!(rows.all(|row| row["has_timeout"] == false));
}

#[test]
fn a_runtime_that_cannot_be_read_is_named_and_never_confirmed() {
    let sandbox = Sandbox::new();
    sandbox.run(r"sed 's/runtime\.malg/runtime.xxxx/g' $(which goroutines) >odd; chmod +x odd");
    let program = start(&sandbox, "./odd crowd 3");
    let (report, _) = look_once(&sandbox, program.0.pid());
    report.assert_verdicts(&[]);
    report.assert_unchecked("/odd are hung, since cordon could not read them");
}

#[test]
fn a_go_library_is_hung_only_if_its_host_is() {
    let host = "go_host $(dirname $(which go_host))/goroutines.so";
    let sandbox = Sandbox::new();
    let program = start(&sandbox, &format!("{host} idle"));
    // The pool, and the host's thread.
    let report = settled(&sandbox, &program, |report| {
        report.list("blocked").len() == 4
    });
    report.assert_verdicts(&[]);

    let sandbox = Sandbox::new();
    let program = start(&sandbox, &format!("{host} hung"));
    let report = with_verdict(&sandbox, &program, "hang confirmed");
    report.violation_in("main.awaitResult");
}

#[test]
fn a_stopped_program_is_shown_as_stopped() {
    let sandbox = Sandbox::new();
    let program = start(&sandbox, "goroutines relay");
    program.0.signal(Signal::SIGSTOP);
    let report = settled(&sandbox, &program, |report| {
        let mut rows = report.list("blocked").iter();
        rows.any(|row| row["object"]["class"] == "stop")
    });
    report.assert_verdicts(&[]);
}
