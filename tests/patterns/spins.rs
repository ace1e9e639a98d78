//! The rules about event loops that work for nothing: `epoll-churn` and `fruitless-retry`.

use crate::common::*;
use crate::written::{CONNECTION, analyse_plainly, log};

const CHURN: &str = "epoll-churn";
const RETRY: &str = "fruitless-retry";

const READY: &str = "epoll_wait(4, [], 9, -1) = 1";
const SERVE: &str = r#"read(5, "q", 99) = 1; write(5, "a", 1) = 1"#;
const AGAIN: &str = "-1 EAGAIN (Resource temporarily unavailable)";

/// The fix that the rule advises for a loop on an accepted connection.
fn fix(rule: &str, body: &str) -> Option<String> {
    let snapshot = analyse_plainly(&log(CONNECTION, body, 100));
    let mut candidates = snapshot.syscalls.candidates.into_iter();
    let found = candidates.find(|found| found.rule == rule);
    found.map(|found| found.fix)
}

fn control(operation: &str, events: &str) -> String {
    format!("epoll_ctl(4, EPOLL_CTL_{operation}, 5, {{events={events}}}) = 0")
}

#[test]
fn the_slow_examples_give_their_rule_first_and_the_fixed_ones_never() {
    let sandbox = Sandbox::new();
    for (rule, function) in [(CHURN, "watch"), (RETRY, "await_timer")] {
        let fixed = sandbox.record("", &format!("{rule}-fixed 10000"));
        assert_eq!(fixed.candidate(rule), None);
        let slow = sandbox.record("", &format!("{rule}-slow 10000"));
        let first = &slow.list("candidates")[0];
        assert_eq!(first["rule"], rule);
        assert_eq!(first["call_sites"][0]["function"], function);
    }

    sandbox.run("strace -f -o log epoll-churn-slow 100");
    let logged = sandbox.json("cordon report --format json log");
    assert_eq!(logged.candidate(CHURN).unwrap()["calls_saved"], 199);
}

#[test]
fn each_kind_of_epoll_churn_has_its_fix() {
    let (add, delete) = (control("ADD", "EPOLLIN"), control("DEL", "0"));
    let rearm = control("MOD", "EPOLLIN|EPOLLONESHOT");
    let toggle = [control("MOD", "EPOLLOUT"), control("MOD", "EPOLLIN")].join(";");
    let own_epoll = format!("epoll_create1(0) = 4; {add}; {READY}; close(4) = 0");
    for (body, expected) in [
        (format!("{add}; {READY}; {delete}"), "register-once"),
        (format!("{rearm}; {READY}"), "edge-triggered"),
        (format!("{toggle}; {READY}"), "write-first"),
        (own_epoll, "keep-epoll"),
    ] {
        assert_eq!(fix(CHURN, &format!("{body}; {SERVE}")).unwrap(), expected);
    }
}

#[test]
fn a_connection_of_its_own_or_a_full_buffer_is_no_epoll_churn() {
    let (add, delete) = (control("ADD", "EPOLLIN"), control("DEL", "0"));
    let life = format!("{CONNECTION}; {add}; {READY}; {SERVE}; {delete}; close(5) = 0");
    assert_eq!(fix(CHURN, &life), None);

    let (out, back) = (control("MOD", "EPOLLOUT"), control("MOD", "EPOLLIN"));
    let blocked = format!(r#"write(5, "", 9999) = {AGAIN}; {out}; {READY}; {SERVE}; {back}"#);
    assert_eq!(fix(CHURN, &blocked), None);
}

#[test]
fn a_write_of_unknown_length_may_have_filled_the_buffer() {
    let out = control("MOD", "EPOLLIN|EPOLLOUT");
    let back = control("MOD", "EPOLLIN");
    for write in ["writev(5, [], 2) = 900", "sendmsg(5, {}, 0) = 900"] {
        let tried_first = format!("{write}; {out}; {READY}; {write}; {back}");
        assert_eq!(fix(CHURN, &tried_first), None, "{write}");
        let asked_first = format!("{out}; {READY}; {write}; {back}");
        assert_eq!(fix(CHURN, &asked_first).unwrap(), "write-first");
    }
}

fn refused(result: &str) -> String {
    let address = r#"{sa_family=AF_INET, sin_port=htons(9), sin_addr=inet_addr("127.0.0.1")}"#;
    format!("socket(AF_INET, SOCK_STREAM, 0) = 6; connect(6, {address}, 16) = -1 {result}")
}

#[test]
fn each_fruitless_retry_has_its_fix() {
    let no_descriptors = r#"accept(9, NULL, NULL) = -1 EMFILE; write(2, "full", 4) = 4"#;
    let interrupted = "read(5, 0x7f00, 9) = -1 EINTR; rt_sigreturn({mask=[]}) = -1 EINTR";
    let in_progress = format!("{}; {READY}; close(6) = 0", refused("EINPROGRESS"));
    for (body, expected) in [
        (READY, "handle-event"),
        ("poll([{fd=5, events=POLLOUT}], 1, -1) = 1", "handle-event"),
        ("select(6, [5], NULL, NULL, NULL) = 1", "handle-event"),
        (&format!("{READY}; read(5, 0, 9) = {AGAIN}"), "handle-event"),
        (&format!(r#"{READY}; read(5, "", 9) = 0"#), "stop-at-eof"),
        (&format!(r#"write(5, "x", 1) = {AGAIN}"#), "wait-for-room"),
        (&format!("{READY}; {no_descriptors}"), "raise-limit"),
        (&(refused("ECONNREFUSED") + "; close(6) = 0"), "back-off"),
        (&in_progress, "back-off"),
        ("accept(9, NULL, NULL) = -1 ENFILE", "raise-file-max"),
        (interrupted, "fewer-signals"),
        (
            &format!("flock(5, LOCK_EX|LOCK_NB) = {AGAIN}"),
            "wait-for-lock",
        ),
        ("read(5, 0x7f00, 9) = -1 ENOTCONN", "handle-error"),
    ] {
        assert_eq!(fix(RETRY, body).as_deref(), Some(expected), "{body}");
        assert_eq!(fix("busy-poll", body), None, "{body}");
    }
}

#[test]
fn a_loop_that_works_polls_or_sleeps_is_no_fruitless_retry() {
    let sleep = "nanosleep({tv_sec=0, tv_nsec=1000000}, NULL) = 0";
    for body in [
        format!("{READY}; {SERVE}; read(5, 0x7f00, 99) = {AGAIN}"),
        format!("read(5, 0x7f00, 99) = {AGAIN}"),
        format!(r#"read(5, "", 9) = 0; {sleep}"#),
        format!("{}; close(6) = 0; {sleep}", refused("ECONNREFUSED")),
        refused("EINPROGRESS"),
        r#"open("/empty#", O_RDONLY) = 3; read(3, "", 9) = 0; close(3) = 0"#.into(),
        format!("{READY}; futex(0x7f00, FUTEX_WAKE_PRIVATE, 1) = 1"),
        "wait4(-1, NULL, 0, NULL) = 10#".into(),
    ] {
        assert_eq!(fix(RETRY, &body), None, "{body}");
    }
}
