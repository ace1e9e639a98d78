//! The report's `stacks`.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{MadeUpRun, WORKLOAD, recorded, sum_of};
use crate::common::{PROJECT, Report, Sandbox};
use crate::number;

fn assert_adds_up(report: &Report, what: &str) {
    let rows = report.list("stacks");
    let mut counts = BTreeMap::<String, u64>::new();
    for row in rows.iter().filter(|row| row["calls"] != 0) {
        let name = row["call"].as_str().unwrap().to_owned();
        *counts.entry(name).or_default() += number(&row["calls"]);
    }
    assert!(!counts.is_empty(), "{what}");
    assert_eq!(counts, report.counts(), "{what}");
    for key in ["on_cpu_ns", "blocked_ns", "idle_ns"] {
        if let Some(whole) = report["wall"][key].as_u64() {
            assert_eq!(sum_of(rows, key), whole, "{key} of {what}");
        }
    }
}

fn has_frame(row: &Value, function: &str) -> bool {
    let mut frames = row["frames"].as_array().unwrap().iter();
    frames.any(|frame| frame["function"] == function)
}

#[test]
fn the_rows_add_up_to_the_report_for_every_kind_of_input() {
    let sandbox = recorded();
    sandbox.run(&format!(
        "cordon record --counts -o counts -- {WORKLOAD}
         strace -f -ttt -T -o timed.log sh -c 'sleep 0.02; ls' && strace -o plain.log ls &&
         strace -c -o summary.log ls"
    ));
    for inputs in [
        "t",
        "t t",
        "--process known_stacks t",
        "--from 1ms --to 100ms t",
        "counts",
        "timed.log",
        "plain.log",
        "summary.log",
        "t counts timed.log",
        &format!("{PROJECT}/tests/fixtures/v1-node.cordon"),
    ] {
        let report = sandbox.json(&format!("cordon report --format json {inputs}"));
        assert_adds_up(&report, inputs);
    }

    let whole = sandbox.report();
    assert!(number(&whole["wall"]["on_cpu_ns"]) > 0);
    let mut writes = whole.list("stacks").to_vec();
    writes.retain(|row| row["call"] == "write");
    let narrowed = sandbox.json("cordon report --format json --call write t");
    assert_eq!(narrowed.list("stacks").len(), writes.len());
    assert!(
        narrowed
            .list("stacks")
            .iter()
            .all(|row| writes.contains(row))
    );
}

#[test]
fn each_function_gets_its_share_of_the_calls_and_of_the_sleep() {
    let report = recorded().report();
    let of_function = |function: &str, key: &str| {
        let rows = report.list("stacks").iter();
        sum_of(rows.filter(|row| has_frame(row, function)), key)
    };
    // The program makes 6,000 and 2,000, and each function has some 30 samples.
    let often = of_function("write_often", "calls");
    let seldom = of_function("write_seldom", "calls");
    assert!(often > seldom && seldom > 200, "{often} and {seldom}");
    assert!((6000..=8000).contains(&(often + seldom)));

    assert_eq!(of_function("sleep_long", "calls"), 1);
    assert!(of_function("sleep_long", "blocked_ns") > 100_000_000);
    assert!(of_function("sleep_briefly", "blocked_ns") > 30_000_000);
    let mut rows = report.list("stacks").iter();
    assert!(rows.any(|row| row["comm"] == "sort" && row["call"].is_null()));
}

#[test]
fn json_folds_the_lightest_stacks_and_an_export_has_all() {
    let sandbox = Sandbox::new();
    let mut run = MadeUpRun::new("many");
    for index in 0..1500 {
        run.call_from("getpid", &format!("function_{index}"));
    }
    run.call_from("getpid", "function_1499");
    run.save(&sandbox, "t");

    let report = sandbox.report();
    assert_adds_up(&report, "many stacks");
    assert_eq!(report["omitted"]["stacks"], 500);
    let rows = report.list("stacks");
    assert_eq!((rows.len(), number(&rows[0]["calls"])), (1001, 500));
    assert!(has_frame(&rows[1], "function_1499"));
    let folded = sandbox.run("cordon report --format folded --weight calls t");
    assert_eq!(folded.lines().count(), 1500);
}
