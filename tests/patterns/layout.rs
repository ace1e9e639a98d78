//! What the text report leads with, and what it leaves to `--full`.

use cordon_dashboards::report::{Detail, text};
use cordon_model::Snapshot;
use serde_json::{Value, json};

use crate::common::Sandbox;
use crate::prepared;
use crate::written::{analyse_plainly, log};

const TWO_SCREENS: usize = 48;
const SECOND: u64 = 1_000_000_000;

/// The first five lines as one.
fn opening(report: &str) -> String {
    let lines: Vec<_> = report.lines().take(5).map(str::trim).collect();
    lines.join(" ")
}

/// The report on a run of ten seconds, which has these keys.
fn report_of(keys: Value) -> String {
    let mut snapshot: Snapshot = serde_json::from_value(keys).unwrap();
    snapshot.duration_ns = 10 * SECOND;
    text(&snapshot, Detail::Brief)
}

/// A `wall` with these seconds of user, system, fault, runnable and blocked time.
fn wall([user, system, faults, runnable, blocked]: [u64; 5]) -> Value {
    json!({
        "on_cpu_ns": (user + system + faults) * SECOND, "user_ns": user * SECOND,
        "system_ns": system * SECOND, "page_fault_ns": faults * SECOND,
        "runnable_ns": runnable * SECOND, "blocked_ns": blocked * SECOND, "idle_ns": 0,
    })
}

#[test]
fn the_first_five_lines_have_the_cause_and_the_fix() {
    let sandbox = prepared();
    sandbox.run("cordon record -o t -- small-writes-slow 100000");
    let opening = opening(&sandbox.run("cordon report t"));
    for words in [
        "Of the time,",
        "1. small-writes",
        "Saves about",
        "64 KiB buffer",
    ] {
        assert!(opening.contains(words), "{words}: {opening}");
    }
}

#[test]
fn a_program_that_computes_is_sent_to_a_profiler() {
    let sandbox = Sandbox::new();
    sandbox.run("cordon record -o t -- /usr/bin/python3 -c 'sum(n * n for n in range(10**7))'");
    let report = sandbox.run("cordon report t");
    let second_line = report.lines().nth(1).unwrap();
    assert!(
        second_line.starts_with("The time is not in system calls"),
        "{report}"
    );
    for words in ["py-spy", "perf record -g", "No change to its system calls"] {
        assert!(opening(&report).contains(words), "{words}: {report}");
    }
}

#[test]
fn each_kind_of_time_has_its_own_words() {
    let sync = json!([{"call": "fdatasync", "on": "/data/app.db", "blocked_ns": 8 * SECOND}]);
    for (seconds, expected) in [
        (
            [1, 1, 0, 0, 8],
            "80% is blocked, mostly in fdatasync on /data/app.db",
        ),
        ([1, 9, 0, 0, 0], "90% is on a CPU in system calls"),
        ([2, 1, 7, 0, 0], "perf record -e page-faults"),
        ([1, 1, 0, 8, 0], "It is short of CPUs"),
    ] {
        let report = report_of(json!({"wall": wall(seconds), "waits": sync}));
        assert!(opening(&report).contains(expected), "{report}");
    }
}

#[test]
fn an_idle_program_and_a_slow_stage_are_named_as_such() {
    let idle = report_of(json!({
        "wall": wall([0, 0, 0, 0, 10]), "busy_ns": 3_000_000,
        "waits": [{"call": "epoll_wait", "blocked_ns": 10 * SECOND, "idle": true}],
    }));
    assert!(
        opening(&idle).contains("It was idle, longest in epoll_wait"),
        "{idle}"
    );

    let pipeline = report_of(json!({
        "wall": wall([9, 1, 0, 0, 0]),
        "bottleneck": {"comm": "xz", "processes": 1, "pid": 7, "share_of_run": 0.98},
    }));
    assert!(
        opening(&pipeline).contains("The rest wait for xz (7)"),
        "{pipeline}"
    );
}

#[test]
fn a_crowded_report_fits_two_screens_and_full_has_the_rest() {
    let sandbox = prepared();
    let report = sandbox.record(
        "",
        "sh -c 'small-writes-slow 90000; small-reads-slow 90000; repeated-stat-slow 40000
                redundant-call-slow 90000; open-read-close-slow 20000; seek-io-slow 20; ls -l tree'",
    );
    let brief = sandbox.run("cordon report t");
    assert!(brief.lines().count() <= TWO_SCREENS, "{brief}");
    let minor = brief
        .lines()
        .find(|line| line.starts_with("Too small to pay"));
    assert!(minor.unwrap().contains("seek-io"), "{brief}");

    let full = sandbox.run("cordon report --full t");
    for words in [
        "Heaviest edges",
        "Heaviest paths",
        "Not worth it",
        "Idle waits",
    ] {
        assert!(
            full.contains(words) && !brief.contains(words),
            "{words}: {brief}\n{full}"
        );
    }
    for (rank, found) in (1..).zip(report.list("candidates")) {
        let rule = found["rule"].as_str().unwrap();
        assert!(brief.contains(rule), "{rule}: {brief}");
        assert!(
            full.contains(&format!("\n{rank}. {rule}: ")),
            "{rule}: {full}"
        );
    }
}

#[test]
fn advice_names_the_setting_of_a_program_that_has_one() {
    let page = r#"open("/www/index.html", O_RDONLY) = 7; read(7, "", 99) = 6; close(7) = 0"#;
    let advice = |program: &str| {
        let start = format!(r#"execve("/usr/sbin/{program}", [], 0) = 0"#);
        let snapshot = analyse_plainly(&log(&start, page, 20));
        snapshot.syscalls.candidates[0].advice.clone()
    };
    assert!(advice("nginx").contains("open_file_cache"));
    assert!(!advice("httpd").contains("open_file_cache"));
}
