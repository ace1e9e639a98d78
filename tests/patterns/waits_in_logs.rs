//! Where the time went, in strace logs whose times are exact.

use cordon_model::syscalls::Summary;

use crate::waits::{held_ns, idle_ns};
use crate::written::{analyse_plainly, log};

const MS: u64 = 1_000_000;

/// Each line is a pid, when the call began and how long it took in milliseconds, and the call.
fn timed(lines: &[(u32, u64, u64, &str)]) -> Summary {
    let seconds = |ms: u64| format!("{}.{:03}000", ms / 1000, ms % 1000);
    let mut text = String::new();
    for (pid, start_ms, took_ms, call) in lines {
        let start = seconds(1_700_000_000_000 + start_ms);
        text += &format!("{pid} {start} {call} <{}>\n", seconds(*took_ms));
    }
    analyse_plainly(&text).syscalls
}

fn rounded_ms(time_ns: u64) -> u64 {
    (time_ns + MS / 2) / MS
}

const EXEC: &str = r#"execve("/bin/app", ["app"], 0x1 /* 1 var */) = 0"#;
const FORK: &str = "clone(child_stack=NULL, flags=SIGCHLD) = 2";
const SOCKET: &str = "socket(AF_INET, SOCK_STREAM, IPPROTO_IP) = 3";
const ADDRESS: &str =
    r#"{sa_family=AF_INET, sin_port=htons(81), sin_addr=inet_addr("127.0.0.1")}, 16"#;

#[test]
fn when_both_ends_wait_the_clients_wait_is_the_stall() {
    let summary = timed(&[
        (1, 0, 0, EXEC),
        (1, 0, 0, SOCKET),
        (1, 0, 0, &format!("bind(3, {ADDRESS}) = 0")),
        (1, 0, 0, "listen(3, 1) = 0"),
        (1, 0, 0, FORK),
        (2, 1, 0, SOCKET),
        (2, 1, 0, &format!("connect(3, {ADDRESS}) = 0")),
        (1, 1, 0, "accept(3, NULL, NULL) = 4"),
        (2, 2, 0, r#"write(3, "h", 1) = 1"#),
        (2, 2, 0, r#"write(3, "b", 1) = 1"#),
        (1, 2, 0, r#"read(4, "h", 9) = 1"#),
        (1, 2, 40, r#"read(4, "b", 9) = 1"#),
        (1, 42, 0, r#"write(4, "a", 1) = 1"#),
        (2, 2, 41, r#"read(3, "a", 9) = 1"#),
    ]);
    assert_eq!(rounded_ms(held_ns(&summary, "read", "127.0.0.1:81")), 41);
    assert_eq!(
        rounded_ms(idle_ns(&summary, "read", "app: connections accepted")),
        40
    );
    assert_eq!((summary.wall.on_cpu_ns, summary.bottleneck), (None, None));
}

#[test]
fn a_server_is_busy_only_from_a_request_to_its_answer() {
    let summary = timed(&[
        (1, 0, 0, EXEC),
        (1, 0, 0, SOCKET),
        (1, 0, 0, "listen(3, 1) = 0"),
        (1, 0, 1000, "epoll_wait(5, [], 8, 1000) = 0"),
        (
            1,
            1000,
            500,
            "epoll_wait(5, [{events=EPOLLIN, data=3}], 8, 1000) = 1",
        ),
        (1, 1500, 0, "accept(3, NULL, NULL) = 4"),
        (1, 1500, 0, r#"read(4, "q", 9) = 1"#),
        (
            1,
            1500,
            30,
            "nanosleep({tv_sec=0, tv_nsec=30000000}, NULL) = 0",
        ),
        (1, 1530, 0, r#"write(4, "a", 1) = 1"#),
        (
            1,
            1530,
            900,
            "nanosleep({tv_sec=0, tv_nsec=900000000}, NULL) = 0",
        ),
    ]);
    assert_eq!(summary.busy_ns.map(rounded_ms), Some(30));
    assert_eq!(rounded_ms(held_ns(&summary, "nanosleep", "")), 30);
    assert_eq!(rounded_ms(idle_ns(&summary, "nanosleep", "")), 900);
    assert_eq!(rounded_ms(idle_ns(&summary, "epoll_wait", "")), 1500);
}

#[test]
fn a_servers_sleep_holds_up_a_request_that_it_then_finds() {
    let nap = "nanosleep({tv_sec=0, tv_nsec=50000000}, NULL) = 0";
    let summary = timed(&[
        (1, 0, 0, "accept(3, NULL, NULL) = 4"),
        (1, 0, 50, nap),
        (
            1,
            50,
            0,
            "read(4, 0x1, 9) = -1 EAGAIN (Resource temporarily unavailable)",
        ),
        (1, 50, 50, nap),
        (1, 100, 0, r#"read(4, "q", 9) = 1"#),
    ]);
    assert_eq!(rounded_ms(held_ns(&summary, "nanosleep", "")), 50);
    assert_eq!(rounded_ms(idle_ns(&summary, "nanosleep", "")), 50);
}

#[test]
fn a_worker_that_also_submits_work_has_not_waited_for_a_lock() {
    let thread = "clone(child_stack=0x1, flags=CLONE_VM|CLONE_THREAD) = 2";
    let summary = timed(&[
        (1, 0, 0, thread),
        (
            2,
            0,
            100,
            "futex(0x100, FUTEX_WAIT_BITSET_PRIVATE, 0, NULL, 0xffffffff) = 0",
        ),
        (2, 100, 0, "futex(0x200, FUTEX_WAKE_PRIVATE, 1) = 0"),
        (2, 100, 0, "futex(0x100, FUTEX_WAKE_PRIVATE, 1) = 1"),
        (2, 100, 30, "futex(0x200, FUTEX_WAIT_PRIVATE, 2, NULL) = 0"),
        (2, 130, 0, "futex(0x100, FUTEX_WAKE_PRIVATE, 1) = 1"),
        (2, 130, 0, "futex(0x200, FUTEX_WAKE_PRIVATE, 1) = 0"),
    ]);
    assert_eq!(
        rounded_ms(idle_ns(&summary, "futex", "another thread")),
        100
    );
    assert_eq!(rounded_ms(held_ns(&summary, "futex", "lock at 0x200")), 30);
}

#[test]
fn a_wait_for_a_child_is_idle_only_if_the_child_is_traced() {
    let wait = (1, 0, 500, "wait4(-1, NULL, 0, NULL) = 2");
    let alone = timed(&[(1, 0, 0, EXEC), (1, 0, 0, FORK), wait]);
    assert_eq!(rounded_ms(held_ns(&alone, "wait4", "a child")), 500);

    let followed = timed(&[
        (1, 0, 0, EXEC),
        (1, 0, 0, FORK),
        (2, 1, 0, r#"execve("/bin/ld", ["ld"], 0x1 /* 1 var */) = 0"#),
        (2, 499, 0, "close(0) = 0"),
        wait,
    ]);
    assert_eq!(rounded_ms(idle_ns(&followed, "wait4", "child ld")), 500);
    let bottleneck = followed.bottleneck.unwrap();
    assert_eq!((bottleneck.comm.as_str(), bottleneck.pid), ("ld", Some(2)));
}

#[test]
fn a_log_gives_waits_with_durations_alone_and_none_without() {
    let open = r#"open("/db", O_RDWR) = 3"#;
    let snapshot = analyse_plainly(&log(open, "fsync(3) = 0 <0.010000>", 20));
    assert_eq!(rounded_ms(held_ns(&snapshot.syscalls, "fsync", "/db")), 200);
    assert_eq!(
        (snapshot.syscalls.busy_ns, snapshot.warnings.len()),
        (None, 0)
    );

    let summary = analyse_plainly(&log(open, "fsync(3) = 0", 20)).syscalls;
    assert_eq!((summary.wall.blocked_ns, summary.waits.len()), (None, 0));
}

#[test]
fn files_and_waits_are_all_listed_up_to_a_bound_and_then_counted() {
    let body = r#"open("/f#", O_RDWR) = 3; fsync(3) = 0 <0.001000>; close(3) = 0"#;
    let few = analyse_plainly(&log("getpid() = 1", body, 3000)).syscalls;
    assert_eq!((few.files.len(), few.waits.len()), (3000, 3000));
    assert_eq!(few.omitted, Default::default());

    let many = analyse_plainly(&log("getpid() = 1", body, 30_000)).syscalls;
    assert!(many.files.len() <= 20_000 && many.waits.len() <= 4096);
    assert_eq!(many.files.len() as u64 + many.omitted.files, 30_000);
    // One more row has the time of all that were left out.
    assert_eq!(many.waits.len() as u64 - 1 + many.omitted.waits, 30_000);
    assert_eq!(Some(held_ns(&many, "fsync", "")), many.wall.blocked_ns);
}
