//! `diff --fail-above` and `report --fail-on pays`.

use cordon_model::Event;
use serde_json::{Value, json};

use super::MadeUpRun;
use crate::common::Sandbox;
use crate::prepared;

/// A run that makes each of these calls so many times.
fn run_of(calls: &[(&str, u64)]) -> MadeUpRun {
    let mut run = MadeUpRun::new("app");
    for &(name, count) in calls {
        for _ in 0..count {
            run.call(name);
        }
    }
    run
}

#[test]
fn growth_past_a_threshold_fails_and_is_named_with_both_figures() {
    let sandbox = Sandbox::new();
    run_of(&[("getpid", 100)]).save(&sandbox, "before");
    run_of(&[("getpid", 117), ("fsync", 3)]).save(&sandbox, "after");
    let diff = |flags: &str| sandbox.attempt(&format!("cordon diff before after {flags}"));

    for passing in [
        "--fail-above calls=20%",
        "--fail-above 'Calls = 20.5 %, errors=0' --fail-above unlink=0%",
        "--fail-above calls=0% --requests 100,120",
    ] {
        let outcome = diff(passing);
        assert_eq!(
            (outcome.status, &*outcome.stderr),
            (Some(0), ""),
            "{passing}"
        );
        assert!(outcome.stdout.contains("passed"));
    }
    sandbox.run("cordon diff after before --fail-above calls=0%,fsync=0%");
    diff("--fail-above calls=19.9%,getpid=17%")
        .assert_refused(1, &["calls=19.9%", "from 100 to 120 (+20.0%)"]);
    diff("--fail-above fsync=1000%").assert_refused(1, &["fsync rose from 0 to 3"]);
    diff("--fail-above calls=50% --requests 10,5")
        .assert_refused(1, &["from 10.00 to 24.00 for each request"]);

    let outcome = diff("--fail-above calls=10% --format json");
    let found: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!(
        found["thresholds"],
        json!([{
            "figure": "calls", "unit": "calls", "per_request": false, "before": 100.0,
            "after": 120.0, "change_percent": 20.0, "allowed_percent": 10.0, "outcome": "failed",
            "reason": null
        }])
    );
    for bad in [
        "calls",
        "calls=20",
        "calls=-1%",
        "calls=nan%",
        "cals=1%",
        "calls=1%,",
    ] {
        let outcome = diff(&format!("--fail-above {bad}"));
        assert_eq!((outcome.status, &*outcome.stdout), (Some(2), ""), "{bad}");
    }
}

#[test]
fn wall_is_the_length_of_the_run_and_cpu_is_not() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "cordon record -o quick -- sleep 0.001; cordon record -o asleep -- sleep 1 &
         cordon record -o busy -- awk 'BEGIN { while (i < 3e6) i++ }'; wait",
    );
    sandbox
        .attempt("cordon diff quick asleep --fail-above wall=100%,calls=0%")
        .assert_refused(1, &["wall rose from"]);
    sandbox
        .attempt("cordon diff asleep busy --fail-above cpu=100%")
        .assert_refused(1, &["cpu rose from"]);
    sandbox.run("cordon diff busy asleep --fail-above cpu=0%");

    // The call is made once in each run, so only its time can have it listed, and first.
    let text = sandbox.run("cordon diff quick asleep");
    let table = text.split_once("time before").unwrap().1;
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(
        (&row[..3], row[7]),
        (&["clock_nanosleep", "1", "1"][..], "s")
    );
}

#[test]
fn a_figure_that_is_missing_or_incomplete_never_passes() {
    let sandbox = prepared();
    sandbox.run(
        "cordon record -o whole -- ls; cordon record --counts -o counts -- ls; strace -o log ls
         head -c -1 whole >cut
         cordon record --max-size 64KiB -o capped -- small-writes-slow 100000",
    );
    let mut lossy = run_of(&[("getpid", 1000)]);
    lossy.events.push(Event::Lost {
        events: 9,
        threads: 0,
    });
    lossy.save(&sandbox, "lossy");
    run_of(&[]).save(&sandbox, "empty");

    for (arguments, cause) in [
        (
            "log log --fail-above calls=0%,cpu=9%",
            "both traces lack CPU time",
        ),
        (
            "whole log --fail-above wall=9%",
            "AFTER lacks the run's length",
        ),
        ("counts whole --fail-above errors=9%", "BEFORE lacks errors"),
        ("whole counts --fail-above cpu=900%", "--counts"),
        ("whole cut --fail-above calls=9%", "AFTER is truncated"),
        ("capped capped --fail-above calls=9%", "BEFORE is truncated"),
        ("lossy whole --fail-above calls=9%", "BEFORE lost 9 events"),
        (
            "whole lossy --fail-above calls=99999%",
            "AFTER lost 9 events",
        ),
        ("whole empty --fail-above calls=9%", "AFTER has no calls"),
        (
            "whole empty --call read --fail-above read=9%",
            "AFTER has no calls",
        ),
        ("whole whole --process sl --fail-above calls=9%", "filters"),
        (
            "whole whole --process ls --fail-above cpu=9%",
            "whole target",
        ),
        ("whole whole --call read --fail-above write=9%", "--call"),
    ] {
        sandbox
            .attempt(&format!("cordon diff {arguments}"))
            .assert_refused(2, &["cannot be checked", cause]);
    }
    // What was lost could only have made it worse.
    sandbox
        .attempt("cordon diff whole lossy --fail-above calls=9%")
        .assert_refused(1, &["to 1000"]);
}

#[test]
fn fail_on_pays_fails_only_on_a_finding_that_pays() {
    let sandbox = prepared();
    sandbox.run(
        "cordon record -o slow -- small-writes-slow 200000
         cordon record -o fixed -- small-writes-fixed 200000
         cordon record -o slight -- small-writes-slow 300; head -c -1 fixed >cut",
    );
    let report = |flags: &str| sandbox.attempt(&format!("cordon report --fail-on {flags}"));
    report("pays slow").assert_refused(1, &["--fail-on pays", "small-writes", "would save"]);
    report("'seek-io, PAYS' --format pprof -o p slow").assert_refused(1, &["small-writes"]);
    sandbox.run("cordon report --fail-on pays fixed && cordon report --fail-on pays slight");
    report("pays,small-writes slight").assert_refused(1, &["--fail-on small-writes"]);
    report("pays cut").assert_refused(2, &["cannot be checked", "truncated"]);
    report("pays --from 1ms slow").assert_refused(2, &["small-writes", "CPU time"]);
}
