//! Python's waits, on real interpreters.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use crate::common::pythons::{self, DEBIANS, fetch_python, tries_every_python};
use crate::common::{PROJECT, Report, Sandbox, eventually};
use crate::hangs::{ProcessGroup, corpus_program, for_each_program, look_once};
use crate::verdicts::text;

/// Waits are read in two versions more than `record` has frames of.
fn pythons() -> Vec<String> {
    let mut all = pythons::pythons();
    all.push(fetch_python("python=3.8"));
    if tries_every_python() {
        all.push(fetch_python("python=3.14"));
    }
    all
}

fn start(sandbox: &Sandbox, command: &str) -> ProcessGroup {
    let mut program = ProcessGroup::start(sandbox, command);
    program.0.await_stdout("ready");
    program
}

fn start_scene(sandbox: &Sandbox, python: &str, scene: &str) -> ProcessGroup {
    let script = format!("{PROJECT}/tests/invariants/programs/python_waits.py");
    start(sandbox, &format!("{python} {script} {scene}"))
}

fn start_hung(sandbox: &Sandbox, python: &str, name: &str) -> ProcessGroup {
    let script = format!("{PROJECT}/tests/invariants/corpus/hung/{name}.py");
    let corpus = corpus_program("");
    start(sandbox, &format!("env CORPUS={corpus} {python} {script}"))
}

/// Looks until the program has settled into such a state.
fn await_report(sandbox: &Sandbox, pid: u32, is_settled: impl Fn(&Report) -> bool) -> Report {
    let mut found = None;
    eventually("the program settles", || {
        found = Some(look_once(sandbox, pid).0).filter(&is_settled);
        found.is_some()
    });
    found.unwrap()
}

fn await_hang(sandbox: &Sandbox, program: &ProcessGroup, confidence: &str) -> Value {
    let has_any = |report: &Report| !report.verdicts().is_empty();
    let report = await_report(sandbox, program.0.pid(), has_any);
    report.assert_verdicts(&[&format!("hang {confidence}")]);
    report.list("violations")[0].clone()
}

#[test]
fn each_wait_has_the_object_holder_and_stack_that_python_itself_gives() {
    const WAITERS: usize = 17;
    fn waiters(report: &Report) -> BTreeMap<&str, &Value> {
        let rows = report.list("blocked").iter();
        let named = rows.map(|row| (text(&row["thread"]["name"]), row));
        named.filter(|it| it.0.starts_with("waiter")).collect()
    }

    for python in pythons() {
        let sandbox = Sandbox::new();
        let mut program = start_scene(&sandbox, &python, "every_wait");
        let report = await_report(&sandbox, program.0.pid(), |report| {
            let rows = waiters(report).into_values();
            rows.filter(|row| row["object"]["class"] != "gil").count() == WAITERS
        });
        report.assert_verdicts(&[]);
        program.0.send_line();
        let truth: Value = serde_json::from_str(&program.0.await_stdout("waiter")).unwrap();
        assert_eq!(truth.as_object().unwrap().len(), WAITERS);

        for (name, row) in waiters(&report) {
            let truth = &truth[name];
            let context = format!("{python}: {truth}\n{row:#}");
            assert_eq!(row["thread"]["tid"], truth["tid"], "{context}");
            assert!(
                text(&row["waits_for"]).starts_with(text(&truth["noun"])),
                "{context}"
            );
            if !truth["address"].is_null() {
                assert_eq!(row["object"]["address"], truth["address"], "{context}");
            }
            assert_eq!(
                row["holders"][0]["thread"]["name"], truth["holder"],
                "{context}"
            );

            let frames = row["frames"].as_array().unwrap().iter();
            let own = frames.filter(|frame| frame["language"] == "python");
            let places: Value = own.map(|it| json!([it["file"], it["line"]])).collect();
            assert_eq!(places, truth["places"], "{context}");
        }
    }
}

#[test]
fn the_corpus_hangs_alike_on_other_versions() {
    let others = match tries_every_python() {
        true => pythons(),
        false => vec![fetch_python("python=3.13")],
    };
    for python in others.iter().filter(|python| *python != DEBIANS) {
        for_each_program("hung", |program, sandbox| {
            if program.name.ends_with(".py") {
                let hung = start(sandbox, &program.command.replace(DEBIANS, python));
                await_report(sandbox, hung.0.pid(), |it| !it.confirmed().is_empty());
                look_once(sandbox, hung.0.pid())
                    .0
                    .assert_verdicts(&["hang confirmed"]);
                program.assert_shown(sandbox, &["Shows: "]);
            }
        });
    }
}

#[test]
fn a_cycle_of_with_blocks_beside_a_running_thread_is_possible() {
    let sandbox = Sandbox::new();
    let program = start_scene(&sandbox, DEBIANS, "deadlock_beside_a_loop");
    let hang = await_hang(&sandbox, &program, "possible");
    for holder in ["(forward) holds", "(backward) holds"] {
        assert!(text(&hang["message"]).contains(holder), "{hang:#}");
    }
}

#[test]
fn a_program_s_own_handler_for_sigint_may_end_its_wait() {
    for python in pythons() {
        let sandbox = Sandbox::new();
        let program = start_scene(&sandbox, &python, "await_own_handler");
        let hang = await_hang(&sandbox, &program, "possible");
        assert!(text(&hang["doubt"]).contains("SIGINT"), "{hang:#}");
    }
}

#[test]
fn a_plain_lock_in_a_forked_child_is_blamed_on_the_fork() {
    let sandbox = Sandbox::new();
    let program = start_scene(&sandbox, DEBIANS, "fork_holding_a_lock");
    let hang = await_hang(&sandbox, &program, "confirmed");
    let words = "Lock `named_lock`, which may have been held when the process was forked";
    assert!(text(&hang["message"]).contains(words), "{hang:#}");
}

/// It shares one CPU with busy processes, at the lowest priority, and so is seldom asleep.
#[test]
fn a_waiter_for_the_gil_is_seen_while_it_is_queued_for_a_cpu() {
    let sandbox = Sandbox::new();
    let program = start_hung(&sandbox, DEBIANS, "python-gil");
    let pid = program.0.pid();
    await_hang(&sandbox, &program, "confirmed");

    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let last_cpu = stat.split(' ').nth(38).unwrap();
    sandbox.run(&format!(
        "taskset -apc {last_cpu} {pid}; chrt --idle -ap 0 {pid}"
    ));
    let busy = format!("taskset -c {last_cpu} timeout 20 sh -c 'while :; do :; done'");
    let _busy = [(); 2].map(|()| ProcessGroup::start(&sandbox, &busy));
    for _ in 0..3 {
        look_once(&sandbox, pid)
            .0
            .assert_verdicts(&["hang confirmed"]);
    }
}

#[test]
fn a_version_that_is_not_known_is_read_as_c_and_says_so() {
    let sandbox = Sandbox::new();
    let printed = sandbox.run(&format!("{DEBIANS} -c 'import sys; print(sys.hexversion)'"));
    let version = printed.trim().parse::<u64>().unwrap().to_le_bytes();
    let mut binary = fs::read(DEBIANS).unwrap();
    for word in binary.as_chunks_mut().0 {
        if *word == version {
            word[2] = 99;
        }
    }
    fs::write(sandbox.path("patched"), binary).unwrap();
    sandbox.run("install patched future");

    let program = start_hung(&sandbox, "./future", "python-dead-consumer");
    await_hang(&sandbox, &program, "confirmed");
    let (report, _) = look_once(&sandbox, program.0.pid());
    report.assert_unchecked("the program runs Python 3.99");
}
