//! `cordon diff` and `cordon calibrate`.

use cordon_model::syscalls::calibration::Calibration;
use serde_json::json;

use crate::common::*;
use crate::{number, prepared};

#[test]
fn a_diff_shows_the_calls_and_the_candidate_that_went() {
    let sandbox = prepared();
    sandbox.run(
        "cordon record -o before -- seek-io-slow 1000; cordon record -o after -- seek-io-fixed 500",
    );
    let diff = sandbox.json("cordon diff --format json --requests 1000,500 before after");
    let lseek = diff
        .list("syscalls")
        .iter()
        .find(|call| call["name"] == "lseek")
        .unwrap();
    let time_ns = sandbox.json("cordon report --format json --call lseek before");
    let time_ns = number(&time_ns.list("syscalls")[0]["time_ns"]);
    assert_eq!(
        *lseek,
        json!({
            "name": "lseek", "before": 1000, "after": 0,
            "per_request": {"before": 1.0, "after": 0.0},
            "time_ns": {"before": time_ns, "after": 0},
            "time_ns_per_request": {"before": time_ns as f64 / 1000.0, "after": 0.0}
        })
    );
    assert_eq!(
        number(&diff.0["calls"]["before"]) - number(&diff.0["calls"]["after"]),
        1500
    );
    assert_eq!(
        [
            &diff.0["candidates"][0]["rule"],
            &diff.0["candidates"][0]["status"]
        ],
        ["seek-io", "gone"]
    );
    let text = sandbox.run("cordon diff after before");
    assert!(
        text.lines()
            .any(|line| line.split_whitespace().eq(["seek-io", "0", "1000", "new"])),
        "{text}"
    );
    assert!(!text.contains("request"));
    sandbox
        .attempt("cordon diff before settings")
        .assert_refused(2, &["settings", "not a cordon recording"]);
}

#[test]
fn a_calibration_is_found_by_report_and_scales_its_predictions() {
    let sandbox = prepared();
    sandbox.open_to_all();
    sandbox.run("strace -o log redundant-call-slow 1001");
    let as_nobody =
        format!("{AS_NOBODY} env -u CORDON_CALIBRATION XDG_CACHE_HOME=$PWD/cache ./cordon");
    let outcome = sandbox.attempt(&format!("{as_nobody} calibrate --force --format json"));
    assert_eq!(outcome.status, Some(0));
    assert!(
        outcome
            .stderr
            .contains("defaults for the tracer's own cost")
    );
    let costs: serde_json::Value = serde_json::from_str(&outcome.stdout).unwrap();
    let report = sandbox.json(&format!("{as_nobody} report --format json log"));
    assert_eq!(
        report.0["cost"]["calibrated_on"],
        sandbox.run("uname -n").trim()
    );
    assert_eq!(
        number(&report.list("candidates")[0]["time_saved_ns"]),
        (1000.0 * costs["crossing_ns"].as_f64().unwrap()).round() as u64
    );
    sandbox
        .attempt("cordon report --calibration log log")
        .assert_refused(2, &["cordon calibrate"]);
}

#[test]
fn root_measures_everything() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.attempt("cordon calibrate --force -o costs.json");
    // Other tests run beside this one, so it may well find the host noisy.
    let mut notes = outcome.stderr.lines();
    assert!(notes.all(|line| line.contains("noisy")), "{outcome:?}");
    assert_eq!(outcome.status, Some(0));
    let costs: Calibration = serde_json::from_str(&sandbox.read("costs.json")).unwrap();
    assert!(
        costs.tracer.recorded_ns > 0.0 && costs.open_ns > costs.crossing_ns,
        "{costs:?}"
    );
}

#[test]
fn a_noisy_host_is_refused_and_the_old_file_stays() {
    let sandbox = Sandbox::new();
    sandbox.write("costs.json", "old");
    let affinity = sandbox.run("taskset -cp $$");
    let cpu = affinity.trim().rsplit([' ', ',', '-']).next().unwrap();
    let _rival = sandbox.spawn(&format!("taskset -c {cpu} sha256sum /dev/zero"));
    sandbox
        .attempt(&format!("taskset -c {cpu} cordon calibrate -o costs.json"))
        .assert_refused(1, &["noisy", "waiting for a CPU", "--force"]);
    assert_eq!(sandbox.run("ls -A; cat costs.json"), "costs.json\nold");
}
