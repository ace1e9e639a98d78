//! What pays, and that savings stay within what was spent.

use std::fs;

use cordon_model::syscalls::Verdict;
use cordon_model::syscalls::calibration::{Calibration, CompoundCost, TracerCosts, Transfer};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use serde_json::Value;

use crate::common::*;
use crate::written::{analyse_plainly, log};
use crate::{number, prepared, seeded};

fn with_verdict<'a>(report: &'a Report, verdict: &str) -> Vec<&'a Value> {
    let candidates = report.list("candidates").iter();
    candidates
        .filter(|found| found["verdict"] == verdict)
        .collect()
}

#[test]
fn nothing_pays_in_healthy_or_idle_programs() {
    let sandbox = prepared();
    sandbox.run("seq 1000000 >numbers");
    sandbox.write(
        "idle.py",
        "import time\nfor _ in range(15): time.sleep(0.1); open('/proc/self/stat').read()\n",
    );
    for command in [
        "gzip -k numbers",
        "sha256sum numbers",
        "sort -o sorted numbers",
        "cp numbers copy",
        "tar cf archive numbers tree",
        "sleep 0.3",
        "/usr/bin/python3 -B -c 'import asyncio, json'",
        "/usr/bin/python3 -B idle.py",
    ] {
        let report = sandbox.record("", command);
        let paying = with_verdict(&report, "pays");
        assert!(paying.is_empty(), "{command}: {paying:?}");
    }
}

#[test]
fn the_slow_examples_pay_at_their_own_sizes() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{PROJECT}/examples/patterns/prepare"));
    for rule in ["copy-loop", "readdir-stat", "send-burst", "small-writes"] {
        let report = sandbox.record("", &format!("{rule}-slow"));
        let first = &report["candidates"][0];
        assert_eq!([&first["rule"], &first["verdict"]], [rule, "pays"]);
    }
    // The same pattern, too short for anyone to notice.
    let report = sandbox.record("", "small-writes-slow 100");
    assert_eq!(report["candidates"][0]["verdict"], "negligible");
}

#[test]
fn cpu_time_shortens_the_run_only_in_the_thread_that_it_waits_for() {
    let sandbox = prepared();
    let wall_saving = |command, rule| {
        let report = sandbox.record("", command);
        report.candidate(rule).unwrap()["wall_saved_ns"].as_u64()
    };
    assert!(wall_saving("small-writes-slow", "small-writes").is_some());
    assert_eq!(wall_saving("busy-poll-slow", "busy-poll"), None);
    let beside_a_sleep = "sh -c 'small-writes-slow 1000 & sleep 2; wait'";
    assert_eq!(wall_saving(beside_a_sleep, "small-writes"), None);
}

#[test]
fn a_log_is_judged_as_far_as_it_tells() {
    let verdict = |log: &str| analyse_plainly(log).syscalls.candidates[0].verdict;
    let stat = r#"stat("/a", {}) = 0"#;
    let exec = r#"execve("/bin/app", [], 0) = 0"#;
    // An excerpt may stand for any length of run, but a whole log shows how little there is.
    assert_eq!(verdict(&log("", stat, 50)), Verdict::Unknown);
    assert_eq!(verdict(&log(exec, stat, 50)), Verdict::Negligible);
    assert_eq!(verdict(&log(exec, stat, 20_000)), Verdict::Unknown);

    let once_a_second = (10..60).map(|second| {
        format!(
            "12:00:{second}.000000 {stat} <0.000010>\n\
             12:00:{second}.000100 epoll_wait(4, [], 9, 999) = 0 <0.999000>\n"
        )
    });
    assert_eq!(
        verdict(&once_a_second.collect::<String>()),
        Verdict::Negligible
    );
}

/// From a thousandth of a nanosecond to a second.
fn any_cost() -> impl Strategy<Value = f64> {
    (-3.0..9.0f64).prop_map(|exponent| 10f64.powf(exponent))
}

fn any_calibration() -> impl Strategy<Value = Calibration> {
    prop::array::uniform12(any_cost()).prop_map(|ns| Calibration {
        host: Some("elsewhere".into()),
        crossing_ns: ns[0],
        tracer: TracerCosts {
            added_ns: ns[1],
            recorded_ns: ns[2],
        },
        write: Transfer {
            call_ns: ns[3],
            kib_ns: ns[4],
        },
        open_ns: ns[5],
        stat_ns: ns[6],
        wake_ns: ns[7],
        buffer_ns: ns[8],
        sendmmsg_gain_ns: ns[9],
        compounds: vec![CompoundCost {
            rule: "open-read-close".into(),
            function: "read_whole".into(),
            backend: "module".into(),
            plain_ns: ns[10],
            compound_ns: ns[11],
        }],
        ..Calibration::default()
    })
}

#[test]
fn no_calibration_makes_the_savings_more_than_was_spent() {
    let sandbox = prepared();
    let programs = "small-writes-slow 2000 & send-burst-slow 2000 & busy-poll-slow 500 & \
                    redundant-call-slow 2000; cat tree/1*; wait";
    sandbox.run(&format!("cordon record -o t -- sh -c '{programs}'"));

    let holds = |costs: Calibration| {
        fs::write(sandbox.path("costs"), serde_json::to_vec(&costs).unwrap()).unwrap();
        let report = sandbox.json("cordon report --calibration costs --format json t");
        let candidates = report.list("candidates");
        let figure = |found: &Value, key: &str| found[key].as_u64().unwrap_or(0);
        let sum = |key| {
            candidates
                .iter()
                .map(|found| figure(found, key))
                .sum::<u64>()
        };
        prop_assert!(candidates.len() >= 4);
        for found in candidates {
            prop_assert!(figure(found, "time_saved_ns") <= figure(found, "time_spent_ns"));
        }
        prop_assert!(sum("time_saved_ns") <= number(&report["cost"]["cpu_ns"]));
        prop_assert!(sum("wall_saved_ns") <= number(&report["cost"]["run_ns"]));
        Ok(())
    };
    let mut runner = TestRunner::new(seeded(40));
    runner.run(&any_calibration(), holds).unwrap();
}
