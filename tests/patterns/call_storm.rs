//! `call-storm`, and how it and `frequent-sequence` give way to findings with a cause.

use cordon_model::syscalls::Verdict;
use cordon_model::syscalls::calibration::Calibration;

use crate::common::*;
use crate::written::{CONNECTION, analyse, analyse_plainly, log, summary};
use crate::{number, prepared};

const TIMES: usize = 2000;
const FILE: &str = r#"open("/table", O_RDWR) = 3"#;

fn findings(start: &str, body: &str) -> String {
    summary(&analyse_plainly(&log(start, body, TIMES)))
}

#[test]
fn the_example_is_found_recorded_counted_and_in_both_kinds_of_log() {
    let sandbox = prepared();
    let recorded = sandbox.record("", "call-storm-slow");
    assert_eq!(
        recorded["candidates"][0]["call_sites"][0]["function"],
        "random_byte"
    );
    let counted = sandbox.record("--counts", "call-storm-slow");
    for report in [&recorded, &counted] {
        let storm = &report["candidates"][0];
        assert_eq!(
            [&storm["rule"], &storm["verdict"]],
            ["call-storm", "unknown"]
        );
        assert_eq!(number(&storm["occurrences"]), report.count("getrandom"));
        assert!(storm["time_saved_ns"].is_null() && storm["wall_saved_ns"].is_null());
    }
    for flag in ["-f", "-c"] {
        sandbox.run(&format!("strace {flag} -o log call-storm-slow 1500"));
        let report = sandbox.json("cordon report --format json log");
        assert_eq!(report["candidates"][0]["fix"], "draw-in-bulk", "{flag}");
    }
    let fixed = sandbox.record("", "call-storm-fixed");
    assert_eq!(fixed.candidate("call-storm"), None);
}

#[test]
fn each_storm_has_advice_of_its_own() {
    for (body, fix) in [
        ("getppid() = 1", "remember"),
        ("getrusage(RUSAGE_SELF, {}) = 0", "sample"),
        ("ioctl(3, FIONREAD, [0]) = 0", "ask-less"),
        ("rt_sigprocmask(SIG_BLOCK, [], [], 8) = 0", "keep-mask"),
        ("kill(7, 0) = 0", "signal-less"),
        (r#"stat("/d/#", {}) = 0"#, "fewer-paths"),
        (r#"unlink("/d/#") = 0"#, "fewer-files"),
        (r#"pread64(3, ""..., 4096, #0000) = 4096"#, "read-more"),
        ("futex(0x10, FUTEX_WAKE_PRIVATE, 1) = 0", "wake-less"),
        ("umask(022) = 022", "call-less"),
    ] {
        let found = analyse_plainly(&log(FILE, body, TIMES)).syscalls.candidates;
        let [storm] = &found[..] else {
            panic!("{body}: {found:?}")
        };
        assert_eq!([&storm.rule, &storm.fix], ["call-storm", fix]);
        assert_eq!(storm.verdict, Verdict::Unknown, "{body}");
        assert_eq!(storm.occurrences, TIMES as u64);
    }
}

#[test]
fn bulk_transfers_exchanges_and_sleeps_are_no_storm() {
    for (start, body) in [
        (FILE, r#"read(3, ""..., 32768) = 32768"#),
        (FILE, r#"write(3, ""..., 4096) = 4096"#),
        (FILE, r#"pread64(3, ""..., 65536, #00000) = 65536"#),
        ("", "nanosleep({tv_sec=60, tv_nsec=0}, NULL) = 0"),
        (CONNECTION, r#"read(5, "q", 99) = 1; write(5, "a", 1) = 1"#),
    ] {
        assert!(!findings(start, body).contains("call-storm"), "{body}");
    }
}

#[test]
fn corking_is_part_of_a_reply() {
    let cork = |on| format!("setsockopt(5, SOL_TCP, TCP_CORK, [{on}], 4) = 0");
    let reply = r#"write(5, "head", 4) = 4; sendfile(5, 3, NULL, 900) = 900"#;
    let request = format!(r#"read(5, "q", 99) = 1; {}; {reply}; {}"#, cork(1), cork(0));
    assert_eq!(findings(&format!("{FILE}; {CONNECTION}"), &request), "");
}

#[test]
fn a_call_that_a_rule_explains_or_a_policy_silences_is_no_storm() {
    assert_eq!(findings("", "getpid() = 1"), "redundant-call remember 1999");
    let seek_and_read = r#"lseek(3, #0, SEEK_SET) = #0; read(3, "x", 9) = 1"#;
    assert_eq!(findings(FILE, seek_and_read), "seek-io pread 2000");

    for (rule, body) in [
        ("redundant-call", "getpid() = 1"),
        ("call-storm", "getppid() = 1"),
    ] {
        let policy = format!("[[consolidate]]\nrule = '{rule}'\nignore = true");
        let snapshot = analyse(&log("", body, TIMES), &policy, Calibration::default());
        assert_eq!(summary(&snapshot), "", "{rule}");
    }
}

#[test]
fn a_loop_is_a_storm_or_a_sequence_and_stands_above_no_real_finding() {
    assert_eq!(
        findings("", "getppid() = 1; umask(0) = 0"),
        "call-storm call-less 0, call-storm remember 0"
    );
    let three = "getppid() = 1; umask(0) = 0; alarm(0) = 0";
    assert_eq!(findings("", three), "frequent-sequence review 4000");

    let five = format!("{three}; getsid(0) = 1; times(NULL) = 1; getpid() = 1");
    assert_eq!(findings("", &five), "redundant-call remember 1999");
}

#[test]
fn one_slow_call_is_not_passed_over() {
    let sandbox = Sandbox::new();
    let mut holder = sandbox.spawn("flock lock sh -c 'echo held; read line; sleep 1'");
    holder.await_stdout("held");
    let mut recorder = sandbox.spawn(
        "cordon record -o t -- /usr/bin/python3 -Sc \
         'import fcntl; f = open(\"lock\"); print(\"asking\", flush=True); fcntl.flock(f, 2)'",
    );
    recorder.await_stdout("asking");
    holder.send_line();
    assert_eq!(recorder.wait(), Some(0));

    let first = &sandbox.report()["candidates"][0];
    assert_eq!(first["sequence"][0], "flock", "{first}");
    assert_eq!(first["verdict"], "unknown");
    assert!(first["files"][0].as_str().unwrap().ends_with("lock"));
}
