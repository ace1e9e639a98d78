//! The rules about exchanges on a connection: `nagle-stall`, `connect-per-request` and
//! `round-trips`.

use cordon_model::syscalls::Candidate;
use serde_json::Value;

use crate::common::*;
use crate::number;
use crate::written::{analyse_plainly, log};

const NAGLE: &str = "nagle-stall";
const RECONNECT: &str = "connect-per-request";
const ROUND_TRIPS: &str = "round-trips";
const MS: u64 = 1_000_000;

const TWO_WRITES: &str = r#"write(5, "h", 100) = 100; write(5, "b", 200) = 200"#;
const REQUEST: &str = r#"write(5, "q", 30) = 30; read(5, "a", 999) = 20"#;
const REPLY: &str = r#"read(5, "q", 999) = 30; write(5, "a", 20) = 20"#;

fn address(host: &str, port: &str) -> String {
    format!(r#"{{sa_family=AF_INET, sin_port=htons({port}), sin_addr=inet_addr("{host}")}}"#)
}

/// Leaves the connection at descriptor 5, as `ACCEPT` does.
fn connect(host: &str, port: u16) -> String {
    let address = address(host, &port.to_string());
    format!("socket(AF_INET, SOCK_STREAM, IPPROTO_TCP) = 5; connect(5, {address}, 16) = 0")
}

fn listen(port: u16) -> String {
    let address = address("127.0.0.1", &port.to_string());
    format!("socket(AF_INET, SOCK_STREAM, 0) = 3; bind(3, {address}, 16) = 0; listen(3, 9) = 0")
}

const ACCEPT: &str = "accept(3, NULL, NULL) = 5";

fn set_option(fd: u32, option: &str, value: u32) -> String {
    format!("setsockopt({fd}, SOL_TCP, {option}, [{value}], 4) = 0")
}

/// Gives a log the times of `-ttt -T`. A call takes 10 us, or the milliseconds that follow an `@`.
fn timed(log: &str) -> String {
    let mut now = 1_700_000_000.0;
    let mut lines = String::new();
    for line in log.lines().filter(|line| !line.is_empty()) {
        let (call, milliseconds) = line.split_once(" @").unwrap_or((line, "0.01"));
        let seconds = milliseconds.parse::<f64>().unwrap() / 1000.0;
        lines += &format!("{now:.6} {call} <{seconds:.6}>\n");
        now += seconds + 0.00001;
    }
    lines
}

fn found(rule: &str, log: &str) -> Option<Candidate> {
    let candidates = analyse_plainly(log).syscalls.candidates;
    candidates.into_iter().find(|found| found.rule == rule)
}

/// In the log of a client that does `start` and then has 20 exchanges.
fn stalls(start: &str, exchange: &str) -> Option<Candidate> {
    let start = format!("{}; {start}", connect("192.0.2.7", 7000));
    let calls = log(&start, exchange, 20) + "close(5) = 0\n";
    found(NAGLE, &timed(&calls))
}

fn answered_after(milliseconds: &str) -> String {
    format!(r#"read(5, "a", 999) = 9 @{milliseconds}"#)
}

/// Records both versions of a rule's example, and gives the slow one's first finding.
fn record_example(sandbox: &Sandbox, rule: &str, times: u64) -> Value {
    let record = |version| sandbox.run(&format!("cordon record -o t -- {rule}-{version} {times}"));
    let fixed_output = record("fixed");
    assert_eq!(sandbox.report().candidate(rule), None);
    assert_eq!(record("slow"), fixed_output);
    let first = sandbox.report().list("candidates")[0].clone();
    assert_eq!(first["rule"], rule);
    first
}

fn under_strace(sandbox: &Sandbox, flags: &str, rule: &str, times: u64) -> Value {
    sandbox.run(&format!("strace -f {flags} -o log {rule}-slow {times}"));
    let report = sandbox.json("cordon report --format json log");
    let candidate = report.candidate(rule);
    candidate
        .unwrap_or_else(|| panic!("none with {flags}"))
        .clone()
}

#[test]
fn nagle_stalls_of_two_traced_ends_count_once() {
    let sandbox = Sandbox::new();
    let first = record_example(&sandbox, NAGLE, 30);
    let stalls = number(&first["occurrences"]);
    assert!((15..30).contains(&stalls), "{first}");
    let each_ms = number(&first["wall_saved_ns"]) / stalls / MS;
    assert!((35..=45).contains(&each_ms), "{first}");
    assert_eq!(first["verdict"], "pays");
    assert_eq!(first["call_sites"][0]["function"], "send_replies");
    assert!(
        first["advice"]
            .as_str()
            .unwrap()
            .contains("40 ms a request")
    );

    for flags in ["-tt -T", "-T", "-tt"] {
        let found = under_strace(&sandbox, flags, NAGLE, 20);
        assert!(number(&found["wall_saved_ns"]) > 200 * MS, "{found}");
    }
    let untimed = under_strace(&sandbox, "", NAGLE, 12);
    assert!(untimed["wall_saved_ns"].is_null() && untimed["condition"].is_string());
    assert_eq!(untimed["verdict"], "unknown");
}

#[test]
fn a_nagle_stall_is_found_wherever_the_wait_is() {
    let read = r#"read(5, "a", 999) = 9"#;
    for wait in [
        answered_after("43"),
        format!("poll([{{fd=5, events=POLLIN}}], 1, -1) = 1 @43; {read}"),
        format!("select(6, [5], NULL, NULL, NULL) = 1 @43; {read}"),
        format!("epoll_wait(4, [], 9, -1) = 1 @43; {read}"),
    ] {
        let found = stalls("", &format!("{TWO_WRITES}; {wait}")).expect(&wait);
        // The first exchange is acknowledged at once.
        assert!((16..20).contains(&found.occurrences), "{wait}");
        assert_eq!((&*found.fix, found.condition), ("nodelay", None));
    }

    let slower = stalls("", &format!("{TWO_WRITES}; {}", answered_after("203"))).unwrap();
    assert!(slower.advice.contains("200 ms a request"));
    let file = r#"write(5, "h", 100) = 100; sendfile(5, 6, NULL, 900) = 900"#;
    let with_file = stalls("", &format!("{file}; {}", answered_after("43")));
    assert_eq!(with_file.unwrap().fix, "cork");
    let by_peer = stalls("", &format!("{REQUEST}; {}", answered_after("43")));
    assert_eq!(by_peer.unwrap().fix, "peer-nodelay");
}

#[test]
fn other_pauses_are_no_nagle_stall() {
    let late = answered_after("43");
    let split = format!("{TWO_WRITES}; {late}");
    assert_eq!(stalls(&set_option(5, "TCP_NODELAY", 1), &split), None);

    let cork = |value| set_option(5, "TCP_CORK", value);
    let more = r#"sendto(5, "h", 9, MSG_MORE, NULL, 0) = 9; write(5, "b", 9) = 9"#;
    let sleep = "nanosleep({tv_sec=0, tv_nsec=43000000}, NULL) = 0 @43";
    for exchange in [
        format!(r#"write(5, "q", 300) = 300; {late}"#),
        format!("{more}; {late}"),
        format!("{}; {TWO_WRITES}; {}; {late}", cork(1), cork(0)),
        format!("{TWO_WRITES}; {sleep}; {}", answered_after("0.01")),
        format!("{TWO_WRITES}; {}", answered_after("50.2")),
        format!("{TWO_WRITES}; {}", answered_after("#3")),
        format!("{REQUEST}; {late}; {late}"),
    ] {
        assert_eq!(stalls("", &exchange), None, "{exchange}");
    }
}

#[test]
fn a_listener_passes_nodelay_on_and_an_unknown_socket_may_lack_it() {
    let exchange = format!("{}; {TWO_WRITES}", answered_after("43"));
    let stalls = |start: &str| found(NAGLE, &timed(&log(start, &exchange, 20))).is_some();
    let no_delay = set_option(3, "TCP_NODELAY", 1);
    assert!(stalls(&format!("{}; {ACCEPT}", listen(7000))));
    assert!(!stalls(&format!("{}; {no_delay}; {ACCEPT}", listen(7000))));
    assert!(stalls(""));
    assert!(!stalls("socket(AF_UNIX, SOCK_STREAM, 0) = 5"));
}

#[test]
fn a_server_that_is_asked_25_times_a_second_has_no_nagle_stall() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "paced.py",
        "import os, socket, time
listener = socket.create_server(('127.0.0.1', 0))
if os.fork():
    server, _ = listener.accept()
    while server.recv(99):
        server.send(b'head')
        server.send(b'body')
    os.wait()
else:
    client = socket.create_connection(listener.getsockname())
    for _ in range(25):
        client.send(b'?')
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        client.recv(8, socket.MSG_WAITALL)
        time.sleep(0.04)
",
    );
    let report = sandbox.record("", "/usr/bin/python3 paced.py");
    assert_eq!(report.candidate(NAGLE), None);
}

#[test]
fn a_slow_peer_hides_no_nagle_stall() {
    let first = format!("{TWO_WRITES}; {}", answered_after("15"));
    let found = stalls(&first, &format!("{TWO_WRITES}; {}", answered_after("59"))).unwrap();
    assert_eq!(found.occurrences, 20);
    assert!((20 * 40 * MS..20 * 45 * MS).contains(&found.wall_saved_ns.unwrap()));
}

#[test]
fn reconnecting_takes_in_its_lookups_and_counts_once() {
    let sandbox = Sandbox::new();
    let first = record_example(&sandbox, RECONNECT, 500);
    assert_eq!(first["occurrences"], 499);
    assert!(first["advice"].as_str().unwrap().contains("a name lookup"));
    assert!(number(&first["wall_saved_ns"]) <= number(&first["wall_spent_ns"]));
    let parts = first["parts"].as_array().unwrap();
    assert!(parts.iter().any(|part| part["rule"] == "open-read-close"));
    assert_eq!(sandbox.report().candidate("open-read-close"), None);

    let logged = under_strace(&sandbox, "", RECONNECT, 50);
    assert_eq!(logged["occurrences"], 49);
    assert!(logged["wall_saved_ns"].is_null());
}

#[test]
fn the_advice_on_reconnecting_fits_the_peer_and_the_end() {
    let advice = |start: &str, connection: &str| {
        let calls = log(start, &format!("{connection}; close(5) = 0"), 20);
        let found = found(RECONNECT, &calls).expect(connection);
        assert_eq!(found.occurrences, 19);
        found.advice
    };
    let client = |port, calls| advice("", &format!("{}; {calls}", connect("192.0.2.7", port)));
    assert!(client(6379, REQUEST).contains("pool"));
    assert!(client(80, REQUEST).contains("keep-alive"));

    let postgres = r#"write(5, "", 8) = 8; read(5, "N", 1) = 1;
                      write(5, "", 60) = 60; read(5, "", 999) = 410"#;
    let logged_in = client(7000, &format!("{postgres}; {REQUEST}"));
    assert!(logged_in.contains("PgBouncer") && logged_in.contains("log-in"));

    let thread = "clone(child_stack=0x7f00, flags=CLONE_VM|CLONE_THREAD) = 10#";
    let threaded = advice(&listen(7000), &format!("{ACCEPT}; {thread}; {REPLY}"));
    assert!(threaded.contains("a new thread") && threaded.contains("pool of workers"));
}

#[test]
fn a_pool_many_peers_and_long_transfers_are_no_reconnecting() {
    let to_one = connect("192.0.2.7", 80);
    let download = r#"write(5, "q", 30) = 30; read(5, "", 999999) = 900000"#;
    for connection in [
        format!("{}; {REQUEST}", connect("192.0.2.#", 80)),
        format!("{to_one}; {download}"),
        format!("{to_one}; {}", [REQUEST; 30].join(";")),
    ] {
        let calls = log("", &format!("{connection}; close(5) = 0"), 20);
        assert_eq!(found(RECONNECT, &calls), None, "{connection}");
    }

    let member = format!("{to_one}; {REQUEST}");
    let member = member.replace("(5,", "(1#,").replace("= 5", "= 1#");
    let pool = log("", &member, 20) + &log("", "close(1#) = 0", 20);
    assert_eq!(found(RECONNECT, &pool), None);
}

#[test]
fn round_trips_are_counted_at_the_client_and_have_a_condition() {
    let sandbox = Sandbox::new();
    let first = record_example(&sandbox, ROUND_TRIPS, 3000);
    // A client that is kept off the CPU for long seems to have paused.
    assert!((2900..=3000).contains(&number(&first["occurrences"])));
    assert!(first["condition"].is_string());
    assert!(first["wall_saved_ns"].as_u64() <= first["wall_spent_ns"].as_u64());

    let logged = under_strace(&sandbox, "", ROUND_TRIPS, 200);
    assert_eq!(logged["occurrences"], 200);
    assert!(logged["wall_saved_ns"].is_null());
}

#[test]
fn round_trips_to_a_helper_are_found_and_a_filter_has_none() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "ask.py",
        "from subprocess import PIPE, Popen
with Popen('cat', stdin=PIPE, stdout=PIPE, bufsize=0) as helper:
    for _ in range(20000):
        helper.stdin.write(b'question')
        helper.stdout.read(99)
",
    );
    let report = sandbox.record("", "/usr/bin/python3 ask.py");
    let found = report.candidate(ROUND_TRIPS).unwrap();
    assert!(found["advice"].as_str().unwrap().contains("helper process"));

    let filter = "sh -c 'seq 20000 | dd bs=16 status=none | wc -c'";
    assert_eq!(sandbox.record("", filter).candidate(ROUND_TRIPS), None);
}

#[test]
fn round_trips_are_blamed_only_where_someone_can_batch() {
    let advice = |start: &str, exchange: &str| {
        found(ROUND_TRIPS, &log(start, exchange, 100)).map(|found| found.advice)
    };
    let server = |port| advice(&format!("{}; {ACCEPT}", listen(port)), REPLY);
    assert!(server(6379).unwrap().contains("MGET"));
    assert_eq!(server(8080), None);
    assert_eq!(server(7000), None);
    let on_a_file = r#"write(5, "q", 30) = 30; lseek(5, 0, SEEK_SET) = 0; read(5, "q", 30) = 30"#;
    assert_eq!(advice("", on_a_file), None);

    let client = |port, exchange: &str| advice(&connect("192.0.2.7", port), exchange);
    assert!(client(5432, REQUEST).unwrap().contains("COPY"));
    assert!(client(11211, REQUEST).unwrap().contains("get_multi"));
    assert!(client(7000, REQUEST).is_some());
    for exchange in [
        format!("{REQUEST}; nanosleep({{tv_sec=1, tv_nsec=0}}, NULL) = 0"),
        format!("{REQUEST}; epoll_ctl(4, EPOLL_CTL_MOD, 5, {{events=EPOLLIN}}) = 0"),
        r#"write(5, "q", 30) = 30; read(5, "", 99999) = 65536"#.into(),
    ] {
        assert_eq!(client(7000, &exchange), None, "{exchange}");
    }
}

#[test]
fn a_cause_that_is_not_reported_gives_its_calls_back() {
    let lookup = r#"open("/etc/hosts", O_RDONLY) = 3; read(3, "x", 99) = 1; close(3) = 0"#;
    let connection = format!("{}; {REQUEST}; close(5) = 0", connect("192.0.2.7", 80));
    let calls = log("", &format!("{lookup}; {lookup}; {connection}"), 6);
    assert_eq!(found(RECONNECT, &calls), None);
    assert_eq!(found("open-read-close", &calls).unwrap().occurrences, 12);
}

/// The calls, as one process's.
fn by(pid: u32, calls: &str) -> String {
    let calls = calls
        .split(';')
        .map(|call| format!("{pid} {}", call.trim()));
    calls.collect::<Vec<_>>().join(";")
}

#[test]
fn a_traced_client_hides_only_its_own_connections() {
    let connects = by(2, &connect("127.0.0.1", 6379));
    let accepts = by(1, ACCEPT);
    let talks = by(2, &format!("{REQUEST}; close(5) = 0"));
    let answers = by(1, &format!("{REPLY}; close(5) = 0"));
    let server = by(1, &listen(6379));
    for opening in [
        format!("{connects}; {accepts}"),
        format!("{accepts}; {connects}"),
    ] {
        let traced = format!("{opening}; {talks}; {answers}");
        let both_ends = found(RECONNECT, &log(&server, &traced, 20));
        assert_eq!(both_ends.unwrap().occurrences, 19);

        let start = format!("{server}; {traced}");
        let brief = log(&start, &format!("{accepts}; {answers}"), 20);
        assert_eq!(found(RECONNECT, &brief).unwrap().occurrences, 20);
        let kept = log(&format!("{start}; {accepts}"), &by(1, REPLY), 100);
        assert_eq!(found(ROUND_TRIPS, &kept).unwrap().occurrences, 99);
    }

    let remote = format!("accept(3, {}, [16]) = 5", address("192.0.2.7", "40000"));
    let start = format!("{server}; {connects}; {}", by(1, &remote));
    assert!(found(ROUND_TRIPS, &log(&start, &by(1, REPLY), 100)).is_some());
}

#[test]
fn a_number_and_its_acknowledgement_are_not_postgres() {
    let question = r#"write(5, "", 8) = 8; read(5, "N", 1) = 1"#;
    let is_postgres = |start: &str, exchange: &str| {
        let found = found(ROUND_TRIPS, &log(start, exchange, 100));
        found.expect(start).advice.contains("libpq")
    };
    let odd_port = connect("192.0.2.7", 7000);
    assert!(is_postgres(&format!("{odd_port}; {question}"), REQUEST));
    let with_gss = format!("{odd_port}; {question}; {question}");
    assert!(is_postgres(&with_gss, REQUEST));

    assert!(!is_postgres(&odd_port, question));
    let pair = "socketpair(AF_UNIX, SOCK_STREAM, 0, [5, 6]) = 0";
    for start in [pair, "getpid() = 1", &connect("192.0.2.7", 6379)] {
        assert!(!is_postgres(&format!("{start}; {question}"), REQUEST));
    }
}

#[test]
fn a_stalled_server_does_not_count_as_idle() {
    let start = format!("{}; {ACCEPT}", listen(8000));
    let exchange = format!(r#"{TWO_WRITES}; read(5, "q", 999) = 30 @43"#);
    let first_request = r#"read(5, "q", 999) = 30"#;
    let calls = log(&format!("{start}; {first_request}"), &exchange, 20) + "close(5) = 0\n";
    let summary = analyse_plainly(&timed(&calls)).syscalls;

    let saved_ns = summary.candidates[0].wall_saved_ns.unwrap();
    assert!(saved_ns > 16 * 40 * MS);
    let longest = &summary.waits[0];
    assert_eq!((&*longest.call, longest.idle), ("read", false));
    assert!(longest.blocked_ns.abs_diff(saved_ns) < MS, "{longest:?}");
    assert_eq!(summary.wall.held_up_ns(), Some(longest.blocked_ns));
    let all_waits_ns = summary.waits.iter().map(|wait| wait.blocked_ns).sum();
    assert_eq!(summary.wall.blocked_ns, Some(all_waits_ns));
}
