//! Traces, read with Perfetto's own protobuf definitions.

use std::collections::{BTreeMap, BTreeSet};

use cordon_model::{DeliveredSignal, Event, ExitStatus, ThreadEnding};
use serde_json::{Value, json};

use super::{MadeUpRun, THREAD, recorded, sum_of};
use crate::common::{PROJECT, Report, Sandbox};
use crate::number;

/// What `read_perfetto.py` finds in the export.
fn exported(sandbox: &Sandbox, arguments: &str) -> Report {
    let folder = format!("{PROJECT}/tests/patterns/exports");
    sandbox.json(&format!(
        "cordon report --format perfetto -o trace {arguments} &&
         $({folder}/fetch-perfetto) {folder}/read_perfetto.py trace"
    ))
}

fn with<'a>(rows: &'a [Value], key: &str, value: &str) -> Vec<&'a Value> {
    rows.iter().filter(|row| row[key] == value).collect()
}

/// Returns the trace and the report.
fn assert_has_every_call(sandbox: &Sandbox, arguments: &str) -> [Report; 2] {
    let report = sandbox.json(&format!("cordon report --format json {arguments}"));
    let trace = exported(sandbox, arguments);
    let mut counts = BTreeMap::<String, u64>::new();
    for slice in with(trace.list("slices"), "category", "syscall") {
        let name = slice["name"].as_str().unwrap();
        *counts.entry(name.into()).or_default() += 1;
    }
    assert_eq!(counts, report.counts(), "{arguments}");
    [trace, report]
}

#[test]
fn each_call_is_a_slice_on_its_thread_under_its_process() {
    let sandbox = recorded();
    let [trace, report] = assert_has_every_call(&sandbox, "t");
    let slices = trace.list("slices");
    let time_in_calls = report.list("syscalls").iter();
    let time_ns: u64 = time_in_calls
        .filter_map(|row| row["time_ns"].as_u64())
        .sum();
    assert_eq!(sum_of(slices, "duration_ns"), time_ns);
    for thread in report.list("threads") {
        let own: Vec<_> = slices
            .iter()
            .filter(|slice| slice["tid"] == thread["tid"])
            .collect();
        assert_eq!(own.len() as u64, thread["calls"]);
        assert_eq!(
            (&own[0]["pid"], &own[0]["parent"]),
            (&thread["pid"], &thread["comm"])
        );
    }

    let of_program = |name: &str| {
        let mut calls = with(slices, "name", name);
        calls.retain(|slice| slice["parent"] == "known_stacks");
        calls
    };
    let sleepers: BTreeSet<_> = of_program("clock_nanosleep")
        .iter()
        .map(|slice| number(&slice["tid"]))
        .collect();
    assert_eq!(sleepers.len(), 2);
    assert_eq!(
        of_program("write")[0]["args"],
        json!({"result": 1, "fd": 3, "length": 1, "file": "/dev/null"})
    );
    assert_eq!(
        of_program("access").last().unwrap()["args"],
        json!({"result": -2, "error": "ENOENT", "file": "/no/such/file"})
    );
}

#[test]
fn filters_and_several_files_give_the_calls_that_the_report_counts() {
    let sandbox = recorded();
    // The second log's clock is too coarse to keep its calls apart.
    sandbox.run("strace -f -ttt -T -o fine sh -c 'ls; ls' && strace -t -T -o coarse ls");
    let [trace, report] = assert_has_every_call(&sandbox, "--process ls,sort t fine coarse t");
    let starts = trace
        .list("slices")
        .iter()
        .map(|slice| number(&slice["time_ns"]));
    let last_ns = starts.max().unwrap();
    assert!(2 * last_ns > number(&report["duration_ns"]));

    let [trace, _] = assert_has_every_call(&sandbox, "--call close,mmap --from 100ms --to 1h t");
    let mut slices = trace.list("slices").iter();
    assert!(slices.all(|slice| number(&slice["time_ns"]) >= 100_000_000));
}

#[test]
fn the_area_under_a_rate_is_the_bytes_that_the_report_counts() {
    let sandbox = Sandbox::new();
    let node = format!("{PROJECT}/examples/node.cordon");
    let [trace, report] = assert_has_every_call(&sandbox, &node);
    let area =
        |trace: &Report, name: &str| sum_of(with(trace.list("counters"), "track", name), "area");
    let senders = report.list("rdma");
    assert!(sum_of(senders, "bytes") > 0);
    assert_eq!(area(&trace, "rxe0: posted"), sum_of(senders, "bytes"));
    for sender in senders {
        let comm = sender["comm"].as_str().unwrap();
        let name = format!("rxe0: posted by {comm} ({})", sender["pid"]);
        assert_eq!(area(&trace, &name), sender["bytes"]);
    }
    assert_eq!(
        sum_of(report.list("jobs"), "bytes"),
        sum_of(senders, "bytes")
    );
    for job in report.list("jobs") {
        let name = format!("posted by {}", job["name"].as_str().unwrap());
        assert_eq!(area(&trace, &name), job["bytes"]);
    }

    // Each half of the run has its own part of the traffic.
    let middle_ns = number(&report["duration_ns"]) / 2;
    let halves = ["--to", "--from"].map(|flag| {
        let half = exported(&sandbox, &format!("{flag} {middle_ns}ns {node}"));
        area(&half, "rxe0: posted")
    });
    assert!(halves[0] > 0 && halves[1] > 0);
    assert!((halves[0] + halves[1]).abs_diff(sum_of(senders, "bytes")) <= 1);
}

#[test]
fn each_violation_is_an_instant() {
    let sandbox = Sandbox::new();
    sandbox.attempt("cordon check --record t -- bank");
    let report = sandbox.report();
    let trace = exported(&sandbox, "t");
    let instants = with(trace.list("instants"), "track", "Violations");
    assert!(!instants.is_empty());
    assert_eq!(instants.len(), report.list("violations").len());
    for violation in report.list("violations") {
        let is_it = |instant: &&&Value| instant["args"]["message"] == violation["message"];
        let instant = instants.iter().find(is_it).unwrap();
        assert_eq!(instant["name"], violation["kind"]);
        assert!((1..=number(&report["duration_ns"])).contains(&number(&instant["time_ns"])));
    }
}

#[test]
fn signals_exits_and_losses_are_instants_on_their_thread() {
    let sandbox = Sandbox::new();
    let mut run = MadeUpRun::new("a\x1bb");
    run.call("getpid");
    run.events.extend([
        Event::Gap(THREAD),
        Event::Signal(Box::new(DeliveredSignal {
            thread: THREAD,
            time_ns: 5000,
            number: libc::SIGSEGV,
            ..DeliveredSignal::default()
        })),
        Event::ThreadEnding(ThreadEnding {
            thread: THREAD,
            time_ns: 6000,
            superseded_by: None,
            status: ExitStatus::Killed {
                signal: libc::SIGSEGV,
                dumped_core: false,
            },
        }),
    ]);
    run.save(&sandbox, "t");

    let trace = exported(&sandbox, "t");
    let instants: Vec<_> = with(trace.list("instants"), "track", r"a\u{1b}b")
        .iter()
        .map(|instant| json!([instant["name"], instant["time_ns"], instant["tid"]]))
        .collect();
    assert_eq!(
        instants,
        [
            json!(["calls were lost after this", 1000, 7]),
            json!(["SIGSEGV", 5000, 7]),
            json!(["killed by SIGSEGV", 6000, 7]),
        ]
    );
}

#[test]
fn a_real_signal_and_the_exit_that_it_causes_follow_the_call_that_sent_it() {
    let sandbox = Sandbox::new();
    sandbox.attempt("cordon record -o t -- sh -c 'kill -TERM $$'");
    let trace = exported(&sandbox, "t");
    let kill = with(trace.list("slices"), "name", "kill")[0];
    let instants = trace.list("instants");
    let names: Vec<_> = instants.iter().map(|instant| &instant["name"]).collect();
    assert_eq!(names, ["SIGTERM", "killed by SIGTERM"]);
    for instant in instants {
        assert_eq!(instant["tid"], kill["tid"]);
        assert!(number(&instant["time_ns"]) >= number(&kill["time_ns"]));
    }
}

#[test]
fn paths_keep_their_names_when_the_table_of_texts_begins_again() {
    let sandbox = Sandbox::new();
    let mut run = MadeUpRun::new("walker");
    let path_of = |index: usize| format!("/{index:01000}");
    for index in 0..5000 {
        run.call("access").path = Some(path_of(index).as_bytes().into());
    }
    run.save(&sandbox, "t");
    let trace = exported(&sandbox, "t");
    assert_eq!(
        (number(&trace["clearings"]), trace.list("slices").len()),
        (2, 5000)
    );
    for (index, slice) in trace.list("slices").iter().enumerate() {
        assert_eq!(slice["args"]["file"], path_of(index));
    }
}

#[test]
fn an_input_with_no_time_line_is_refused_and_the_old_file_stays() {
    let sandbox = Sandbox::new();
    sandbox.run("cordon record --counts -o counts -- ls; strace -o log ls; strace -tt -o timed ls");
    sandbox.write("old", "old");
    for (arguments, cause) in [
        ("counts", "--counts"),
        ("log", "-ttt"),
        ("--process nobody timed", "filters"),
        ("timed missing", "missing"),
    ] {
        sandbox
            .attempt(&format!(
                "cordon report --format perfetto -o old {arguments}"
            ))
            .assert_refused(2, &[cause]);
    }
    assert_eq!(sandbox.run("cat old; ls -A | wc -l"), "old4\n");
}
