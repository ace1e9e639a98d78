//! The arguments of calls in strace logs, held against a recording, and in forms of other versions.

use std::fs::File;

use cordon_model::{Call, Event, FileKind, Timeout};
use cordon_store::read_recording;
use cordon_store::strace::read_strace;

use crate::common::*;

fn events_of(log: &str) -> Vec<Event> {
    let mut events = Vec::new();
    let import = read_strace("log", log.as_bytes(), |event| events.push(event));
    assert_eq!(import.unwrap().skipped_lines, 0, "{log}");
    events
}

fn calls_among(events: Vec<Event>) -> Vec<Call> {
    let call = |event| match event {
        Event::Call(call) => Some(call),
        _ => None,
    };
    events.into_iter().filter_map(call).collect()
}

fn only_call(line: &str) -> Call {
    let [call] = calls_among(events_of(line)).try_into().unwrap();
    call
}

/// All that a log can tell of a call, but its times and the pid that it returns.
fn describe(call: &Call) -> String {
    let text =
        |bytes: &Option<Box<[u8]>>| bytes.as_ref().map(|text| text.escape_ascii().to_string());
    let mut args = call.args;
    // A timeout in milliseconds is an `int`, which a register holds with or without its sign.
    if call.timeout() == Some(Timeout::Never) {
        args.offset = (args.offset as i32).into();
    }
    format!(
        "{} {args:?} {:?} {:?} {:?} {:?}",
        call.syscall.name(),
        text(&call.path),
        text(&call.path2),
        call.timeout(),
        call.errno()
    )
}

/// The first thread's calls between its two calls of `getppid`.
fn marked_calls(events: Vec<Event>) -> Vec<String> {
    let mut calls = calls_among(events);
    let first_thread = calls[0].thread;
    calls.retain(|call| call.thread == first_thread);
    let mut parts = calls.split(|call| call.syscall.name() == "getppid");
    parts.nth(1).unwrap().iter().map(describe).collect()
}

#[test]
fn a_log_gives_the_arguments_of_a_recording() {
    let sandbox = Sandbox::new();
    sandbox.run("cordon record -o recording -- varied_arguments");
    let mut events = Vec::new();
    let recording = File::open(sandbox.path("recording")).unwrap();
    read_recording(recording, |event| events.push(event)).unwrap();
    let recorded = marked_calls(events);
    assert!(recorded.len() > 35, "{recorded:?}");

    for flags in [
        "",
        "-f -yy -Y",
        "-v -xx",
        "-X raw",
        "-X verbose -y",
        "-ttt -T",
    ] {
        sandbox.run(&format!("strace {flags} -o log varied_arguments"));
        let logged = marked_calls(events_of(&sandbox.read("log")));
        let pairs = logged.iter().zip(&recorded);
        let differences: Vec<_> = pairs.filter(|(one, other)| one != other).collect();
        assert!(differences.is_empty(), "{flags}: {differences:#?}");
        assert_eq!(logged.len(), recorded.len(), "{flags}");
    }
}

#[test]
fn other_versions_and_options_give_what_the_usual_form_does() {
    for (usual, other) in [
        (
            r#"openat(AT_FDCWD, "/a", O_WRONLY|O_APPEND) = 3"#,
            r#"openat(dirfd=AT_FDCWD, pathname="/a", flags=O_WRONLY|O_APPEND) = 3"#,
        ),
        (
            r#"7 10:00:00 renameat(3, "a", 4, "b") = 0"#,
            "7 [u:r:init_t:s0] 10:00:00 \
             renameat(3 [etc_t], \"a\" [a_t!!b_t], 4 [u:r:c_t:s0:c1,c2], \"b\") = 0",
        ),
        (
            // On ARM, this flag has the number of x86's O_DIRECT.
            r#"open("/a", O_RDONLY|O_DIRECTORY) = 3"#,
            r#"open("/a", 0 /* O_RDONLY */|0x4000 /* O_DIRECTORY */) = 3"#,
        ),
        (
            "ioctl(3, TCGETS, 0x7f) = -1 ENOTSUPP (Unknown error 524)",
            "ioctl(3, SNDCTL_TMR_TIMEBASE or TCGETS, 0x7f) = -1 (errno 524)",
        ),
        (
            "select(4, [3], NULL, NULL, {tv_sec=1, tv_usec=5}) = 0 (Timeout)",
            "select(4, [3], NULL, NULL, {1, 5}) = 0 (Timeout)",
        ),
        (
            "nanosleep({tv_sec=0, tv_nsec=9}, NULL) = 0",
            "nanosleep({0, 9}, NULL) = 0",
        ),
        (
            r#"connect(3, {sa_family=AF_UNIX, sun_path="/s"}, 110) = 0"#,
            r#"connect(3, {sa_family=AF_FILE, path="/s"}, 110) = 0"#,
        ),
        (
            "epoll_ctl(3, EPOLL_CTL_MOD, 4, {events=EPOLLIN, data={u32=4, u64=4}}) = 0",
            "epoll_ctl(3, EPOLL_CTL_MOD, 4, {EPOLLIN, {u32=4, u64=4}}) = 0",
        ),
        (
            r#"write(1, "a", 1) = 1"#,
            "write(1, \"a\", 1) = 1\n * 1 bytes in buffer 0\n | 00000  61      a |\n\
             /usr/bin/strace: Process 7 detached",
        ),
    ] {
        assert_eq!(only_call(other), only_call(usual), "{other}");
    }
    let old_select = only_call("select(0, NULL, NULL, NULL, {1, 5}) = 0");
    assert_eq!(old_select.timeout(), Some(Timeout::After(1_000_005_000)));
}

#[test]
fn a_deadline_gives_a_timeout_only_where_the_log_shows_how_far_off_it_was() {
    let sleep = "clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, {tv_sec=9, tv_nsec=0}, NULL) = 0";
    let wait = "futex(0x10, FUTEX_WAIT_BITSET_PRIVATE|FUTEX_CLOCK_REALTIME, 0, \
                {tv_sec=1700000002, tv_nsec=0}, FUTEX_BITSET_MATCH_ANY) = 0 <0.1>";
    for (line, timeout_ns) in [
        (sleep.into(), None),
        (format!("{sleep} <0.25>"), Some(250_000_000)),
        (wait.into(), None),
        (format!("1700000000.5 {wait}"), Some(1_500_000_000)),
    ] {
        let timeout = only_call(&line).timeout();
        assert_eq!(timeout, timeout_ns.map(Timeout::After), "{line}");
    }
}

#[test]
fn a_wait_that_never_returned_has_only_the_timeout_that_it_shows() {
    for (line, timeout) in [
        ("epoll_wait(4,  <unfinished ...>", None),
        ("epoll_wait(4,  <detached ...>", None),
        ("epoll_wait(4,  <unfinished ...>) = ?", None),
        ("poll([], 0, 0 <detached ...>", Some(Timeout::After(0))),
        (
            "futex(0x10, FUTEX_LOCK_PI2, NULL <detached ...>",
            Some(Timeout::Never),
        ),
        (
            "1700000000.5 futex(0x10, FUTEX_LOCK_PI, {tv_sec=1700000001, tv_nsec=0} <detached ...>",
            Some(Timeout::After(500_000_000)),
        ),
    ] {
        assert_eq!(only_call(line).timeout(), timeout, "{line}");
    }
}

#[test]
fn an_option_that_was_not_read_is_not_zero() {
    for (value, expected) in [
        ("[0], 4", Some(0)),
        ("0x7f00, 4", None),
        ("\"\\1\", 1", None),
    ] {
        let call = only_call(&format!("setsockopt(3, SOL_TCP, TCP_NODELAY, {value}) = 0"));
        assert_eq!(call.option_value(), expected, "{value}");
    }
}

#[test]
fn the_ends_of_a_socket_say_whether_it_was_accepted() {
    use FileKind::{Connection, Stream};
    for (name, kind, local, peer) in [
        (
            "TCP:[10.0.0.1:50000->10.0.0.2:80]",
            Stream,
            None,
            Some("10.0.0.2:80"),
        ),
        (
            "TCPv6:[[::1]:80->[::1]:50000]",
            Connection,
            Some("[::1]:80"),
            Some("[::1]:50000"),
        ),
        (
            "UNIX-STREAM:[7->8,\"/run/s\"]",
            Connection,
            Some("/run/s"),
            None,
        ),
    ] {
        let events = events_of(&format!("read(5<{name}>, \"\", 9) = 0"));
        let Event::Descriptor(descriptor) = &events[2] else {
            panic!("{events:?}");
        };
        let socket = descriptor.socket.as_ref().unwrap();
        assert_eq!(
            (
                descriptor.kind,
                socket.local.as_deref(),
                socket.peer.as_deref()
            ),
            (kind, local, peer)
        );
    }
}

#[test]
fn a_child_in_another_pid_namespace_is_known_by_its_translated_id() {
    let events = events_of(
        "500 clone(child_stack=NULL, flags=CLONE_VM|CLONE_THREAD) \
         = 2 /* 501 in strace's PID NS */\n\
         501 sched_yield() = 0\n",
    );
    let pid = |event: &Event| match event {
        Event::Thread(thread) => thread.pid,
        _ => None,
    };
    assert_eq!(
        events.iter().filter_map(pid).collect::<Vec<_>>(),
        [500, 500]
    );
}
