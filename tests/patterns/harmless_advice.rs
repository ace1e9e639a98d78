//! What is never advised: joining messages, changing a runtime, or a copy that may be none.

use crate::common::*;
use crate::number;
use crate::written::{LISTED, analyse_plainly, log, summary};

const TWO_FILES: &str = r#"open("/a", O_RDWR) = 3; open("/b", O_RDWR) = 4"#;

fn findings(start: &str, body: &str) -> String {
    summary(&analyse_plainly(&log(start, body, 20)))
}

#[test]
fn writes_that_are_messages_are_not_to_be_buffered() {
    let command = r#"write(3, "level 3\n", 8) = 8"#;
    for path in [
        "/sys/class/leds/a/brightness",
        "/proc/sys/vm/drop_caches",
        "/mnt/groups/job/cgroup.procs",
        "/dev/net/tun",
        "/dev/pts/4",
        "/dev/kmsg",
    ] {
        let open = format!(r#"open("{path}", O_WRONLY) = 3"#);
        assert_eq!(findings(&open, command), "", "{path}");
        assert_eq!(
            findings("", &format!("{open}; {command}; close(3) = 0")),
            ""
        );
    }
    for path in ["/dev/shm/log", "/dev/null", "/system/log"] {
        let open = format!(r#"open("{path}", O_WRONLY) = 3"#);
        assert_eq!(findings(&open, command), "small-writes buffer 19", "{path}");
    }
    assert_eq!(findings("ioctl(3, TCGETS, {}) = 0", command), "");
    let to_terminal = r#"write(1</dev/pts/0>, "line\n", 5) = 5"#;
    assert_eq!(findings("", to_terminal), "");
}

#[test]
fn a_wake_up_or_a_token_is_a_message_but_a_line_in_a_pipe_is_not() {
    let pipe = "pipe2([3, 4], 0) = 0";
    let pair = "socketpair(AF_UNIX, SOCK_STREAM, 0, [3, 4]) = 0";
    let token = r#"write(4, "+", 1) = 1"#;
    for start in [pipe, pair, ""] {
        assert_eq!(findings(start, token), "", "{start}");
    }
    let line = r#"write(4, "one more line\n", 14) = 14"#;
    assert_eq!(findings(pipe, line), "small-writes buffer 19");
    let redirected = format!("{pipe}; dup2(4, 1) = 1");
    let letter = r#"write(1, "x", 1) = 1"#;
    assert_eq!(findings(&redirected, letter), "small-writes buffer 19");
}

#[test]
fn advice_on_an_unknown_descriptor_has_a_condition() {
    let condition = |start| {
        let snapshot = analyse_plainly(&log(start, r#"write(3, "12345678", 8) = 8"#, 20));
        snapshot.syscalls.candidates[0].condition.clone()
    };
    assert!(condition("").unwrap().contains("message"));
    assert_eq!(condition(TWO_FILES), None);
}

#[test]
fn a_select_with_an_old_style_timeout_of_a_second_is_no_busy_poll() {
    let select = |timeout| format!("select(0, NULL, NULL, NULL, {timeout}) = 0 (Timeout)");
    assert_eq!(findings("", &select("{1, 0}")), "");
    assert_eq!(findings("", &select("0x7ffc0010")), "");
    assert_eq!(findings("", &select("{0, 0}")), "busy-poll block 19");
}

#[test]
fn the_go_scheduler_is_known_by_its_start_or_by_its_monitor() {
    let exec = r#"execve("/bin/app", [], 0) = 0"#;
    let go_start = format!(
        r#"{exec}; sched_getaffinity(0, 8192, [0 1]) = 8;
           openat(AT_FDCWD, "/sys/kernel/mm/transparent_hugepage/hpage_pmd_size", O_RDONLY) = 3"#
    );
    let spin = "sched_yield() = 0";
    assert_eq!(findings(exec, spin), "busy-poll block 19");
    assert_eq!(findings(&go_start, spin), "");
    assert_eq!(
        findings(&format!("{go_start}; {exec}"), spin),
        "busy-poll block 19"
    );
    // What the program itself does is still judged.
    let stat = r#"stat("/a", {}) = 0"#;
    assert_eq!(findings(&go_start, stat), "repeated-stat cache 19");

    let monitor = "11 nanosleep({tv_sec=0, tv_nsec=20000}, NULL) = 0";
    assert_eq!(findings("", &format!("{monitor}; 12 {spin}")), "");
    let own_sleep = "nanosleep({tv_sec=0, tv_nsec=20000}, NULL) = 0";
    assert_ne!(findings(exec, own_sleep), "");
}

/// Spins in a thread that has the name argv[1].
const NAMED_SPINNER: &str = "
import ctypes, os, sys, threading, time
def spin():
    ctypes.CDLL(None).prctl(15, sys.argv[1].encode())
    time.sleep(0.3)
    for _ in range(200): os.sched_yield()
threading.Thread(target=spin).start()
";

#[test]
fn a_runtimes_thread_is_known_by_its_name() {
    let sandbox = Sandbox::new();
    sandbox.write("spin.py", NAMED_SPINNER);
    let polls = |name| {
        let report = sandbox.record("", &format!("/usr/bin/python3 spin.py '{name}'"));
        report.candidate("busy-poll").is_some()
    };
    assert!(polls("worker"));
    assert!(!polls("GC Thread#0"));
}

#[test]
fn a_copy_must_go_in_order_with_nothing_else_between() {
    let page = |call, fd, offset| format!(r#"{call}({fd}, ""..., 10000, {offset}) = 10000"#);
    let in_order = format!(
        "{}; {}",
        page("pread64", 3, "#0000"),
        page("pwrite64", 4, "#0000")
    );
    let in_order = |iterations: std::ops::Range<usize>| {
        let at = |block: usize| in_order.replace("#0000", &(block * 10000).to_string());
        iterations.map(at).collect::<Vec<_>>()
    };
    let found = |start: &str, calls: Vec<String>, between: &str| {
        summary(&analyse_plainly(&log(start, &calls.join(between), 1)))
    };
    assert_eq!(
        found(TWO_FILES, in_order(0..20), ";"),
        "copy-loop copy_file_range 39"
    );

    let backwards = in_order(0..20).into_iter().rev().collect();
    assert_eq!(found(TWO_FILES, backwards, ";"), "");
    let query = r#"; recvfrom(9, "Q", 99, 0, NULL, NULL) = 1;"#;
    assert_eq!(found(TWO_FILES, in_order(0..20), query), "");
    let archive = format!(r#"{TWO_FILES}; write(4, "header"..., 1024) = 1024"#);
    assert_eq!(found(&archive, in_order(0..20), ";"), "");
}

#[test]
fn small_blocks_into_a_pipe_want_a_larger_block() {
    let sandbox = Sandbox::new();
    sandbox.run("head -c 4M /dev/zero >data");
    let report = sandbox.record("", "sh -c 'dd if=data bs=1024 | wc -c'");
    let copy = report.candidate("copy-loop").unwrap();
    assert_eq!(copy["fix"], "larger-block");
    assert!(copy["condition"].is_string());
    assert!(!copy["advice"].as_str().unwrap().contains("sendfile"));

    let report = sandbox.record("", "sh -c 'dd if=data bs=64K | wc -c'");
    assert_eq!(report.candidate("copy-loop"), None);
}

#[test]
fn a_shell_that_reads_a_pipe_gets_advice_for_a_shell() {
    let sandbox = Sandbox::new();
    sandbox.run("seq 999 >n");
    for shell in ["bash", "dash"] {
        let report = sandbox.record(
            "",
            &format!("{shell} -c 'cat n | while read l; do :; done'"),
        );
        let reads = report.candidate("small-reads").unwrap();
        assert!(number(&reads["occurrences"]) > 3500, "{reads}");
        assert!(reads["advice"].as_str().unwrap().contains("awk"));
        let others = report.candidate("redundant-call");
        assert!(others.is_none_or(|found| number(&found["calls_saved"]) < 100));
    }
}

#[test]
fn a_stat_stays_if_the_file_is_then_opened() {
    let archive = r#"stat("/d/f#", {}) = 0; open("/d/f#", O_RDONLY) = 4"#;
    let found = analyse_plainly(&log(LISTED, archive, 200))
        .syscalls
        .candidates;
    let stats = found.iter().find(|found| found.rule == "readdir-stat");
    let saved_ns = stats.unwrap().time_saved_ns.unwrap();
    assert!(saved_ns < stats.unwrap().time_spent_ns / 100);
}

#[test]
fn a_count_is_shown_only_under_calls_that_were_made_so_often() {
    let body = "lseek(3, 0, SEEK_CUR) = 0; lseek(3, 0, SEEK_CUR) = 0; fstat(3, {}) = 0";
    let found = analyse_plainly(&log(TWO_FILES, body, 20))
        .syscalls
        .candidates;
    assert_eq!(found[0].sequence, ["lseek"]);
    assert_eq!((found[0].occurrences, found[0].calls_saved), (39, 39 + 19));
    let next = &found[0].other_forms[0];
    assert_eq!(
        (next.sequence.join(" "), next.occurrences),
        ("fstat".into(), 19)
    );

    let report = Sandbox::new().record("", "/usr/bin/python3 -B -c 'import asyncio, json'");
    assert!(!report.list("candidates").is_empty());
    for candidate in report.list("candidates") {
        for name in candidate["sequence"].as_array().unwrap() {
            let made = report.count(name.as_str().unwrap());
            assert!(number(&candidate["occurrences"]) <= made, "{candidate}");
        }
    }
}
