//! Limits on Soft-RoCE, at each level of enforcement. The rates are far below what emulation can
//! send.

use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::common::terminal::Terminal;
use crate::common::verbs::*;
use crate::common::*;
use crate::module::Module;
use crate::perftest::Perftest;

pub const DAEMON: &str = "cordon daemon --features rdma --policy policy.toml";

pub fn daemon_with(sandbox: &Sandbox, cgroup: &Cgroup, tables: &[(&str, &str)]) -> Background {
    sandbox.write("policy.toml", &limits(cgroup, tables));
    sandbox.attach(DAEMON)
}

/// A prefix that runs a command in a cgroup, behind the gate or not.
pub fn within(cgroup: &Cgroup, below: &str, gated: bool) -> String {
    format!(
        "cordon run --cgroup {}{below} -- {}",
        cgroup.path,
        if gated { "" } else { "env -u LD_PRELOAD" }
    )
}

pub fn is_frozen(cgroup: &Cgroup) -> bool {
    std::fs::read_to_string(cgroup.folder.join("cgroup.freeze")).unwrap() == "1\n"
}

/// A message of 64 KiB is 16 packets, and one acknowledgement.
const PACKETS_PER_MIB: f64 = 16.0 * 17.0;
/// Soft-RoCE on 6.1 retransmits when emulation is slow. More than this would be pacing's doing.
const MOST_DUPLICATES: f64 = 0.15;

/// What the port sent in some time, by its own counters, which no part of cordon touches.
struct PortCounts {
    packets: f64,
    duplicates: f64,
    seconds: f64,
}

fn watch_port(seconds: u64) -> PortCounts {
    let count = |name: &str| -> f64 {
        let path = format!("/sys/class/infiniband/rxe0/ports/1/hw_counters/{name}");
        let text = std::fs::read_to_string(path).unwrap();
        text.trim().parse().unwrap()
    };
    let began = Instant::now();
    let packets_before = count("sent_pkts");
    let duplicates_before = count("duplicate_request");
    sleep(Duration::from_secs(seconds));
    PortCounts {
        seconds: began.elapsed().as_secs_f64(),
        packets: count("sent_pkts") - packets_before,
        duplicates: count("duplicate_request") - duplicates_before,
    }
}

/// MiB a second of messages of 64 KiB, without retransmissions, of which there must be few.
pub fn rate_on_the_wire(seconds: u64) -> f64 {
    let port = watch_port(seconds);
    let share = port.duplicates / port.packets;
    println!("{:.1}% of the packets were duplicates", 100.0 * share);
    assert!(share <= MOST_DUPLICATES, "pacing causes retransmissions");

    // Each duplicate gets an acknowledgement of its own.
    (port.packets - 2.0 * port.duplicates) / PACKETS_PER_MIB / port.seconds
}

fn assert_limits_hold(sandbox: &Sandbox, enforcement: &str) {
    let cgroup = Cgroup::new(sandbox);
    let gated = enforcement == "gate";
    let daemon = daemon_with(
        sandbox,
        &cgroup,
        &[("", "rate = '4 MiB/s'"), ("/a", "weight = 300")],
    );
    {
        let test = Perftest::serve(sandbox, "ib_write_bw -s 65536 -n 5000");
        let _client = sandbox.spawn(&format!(
            "{} {}",
            within(&cgroup, "/a", gated),
            test.client_command
        ));
        eventually("the limit binds", || {
            sandbox.limit_at(&cgroup.path)["binding"] == true
        });
        assert_eq!(sandbox.limit_at(&cgroup.path)["enforcement"], enforcement);
        assert_near([rate_on_the_wire(6)], [4.0], 5.0);
    }
    let start = |below, flags| {
        Stream::start(
            sandbox,
            &format!("{} post_stream {flags}", within(&cgroup, below, gated)),
        )
    };
    let mut a = start("/a", "");
    let mut b = start("/b", "-t 2 -q 8");
    a.await_more();
    b.await_more();
    rates([&mut a], 1.0);
    assert_near(rates([&mut a, &mut b], 6.0), [3.0, 1.0], 8.0);
    daemon.interrupt();
}

#[test]
fn the_gate_holds_perftest_to_its_limit_and_siblings_to_their_weights() {
    assert_limits_hold(&Sandbox::new(), "gate");
}

#[test]
fn the_module_holds_perftest_to_its_limit_and_siblings_to_their_weights() {
    let sandbox = Sandbox::new();
    let _module = Module::load(&sandbox);
    assert_limits_hold(&sandbox, "module");
}

/// `level` is what holds the senders.
fn assert_guarantee_holds(sandbox: &Sandbox, level: &str) {
    let cgroup = Cgroup::new(sandbox);
    // The freezer holds a sender only on average, and has the tolerance of its other tests.
    let (limit, seconds, percent) = match level {
        "freezer" => ("rate = '4 MiB/s', enforce = 'strict'", 20.0, 15.0),
        _ => ("rate = '4 MiB/s'", 5.0, 8.0),
    };
    let tables = [
        ("", limit),
        ("/a", "min_rate = '3 MiB/s'"),
        ("/b", "weight = 10000"),
    ];
    let daemon = daemon_with(sandbox, &cgroup, &tables);
    let [mut a, mut b] = ["/a", "/b"].map(|below| {
        let run = within(&cgroup, below, level == "gate");
        Stream::start(sandbox, &format!("{run} post_stream -s 16384"))
    });
    a.await_more();
    b.await_more();
    rates([&mut a], seconds / 5.0);
    let [owner, borrower] = rates([&mut a, &mut b], seconds);
    if level == "freezer" {
        assert_near([owner, owner + borrower], [3.0, 4.0], percent);
    } else {
        assert_near([owner, borrower], [3.0, 1.0], percent);
        let row = sandbox.limit_at(&format!("{}/a", cgroup.path));
        assert_eq!(row["guarantee_met"], true, "{row}");
    }

    a.0.signal(Signal::SIGSTOP);
    rates([&mut b], seconds / 10.0);
    assert_near(rates([&mut b], seconds / 2.0), [4.0], percent);
    a.0.signal(Signal::SIGCONT);
    daemon.interrupt();
}

#[test]
fn the_gate_serves_a_guarantee_first_and_lends_it_while_it_is_idle() {
    assert_guarantee_holds(&Sandbox::new(), "gate");
}

#[test]
fn the_module_serves_a_guarantee_first_and_lends_it_while_it_is_idle() {
    let sandbox = Sandbox::new();
    let _module = Module::load(&sandbox);
    assert_guarantee_holds(&sandbox, "module");
}

#[test]
fn strict_serves_a_guarantee_first_among_senders_that_have_no_pacer() {
    assert_guarantee_holds(&Sandbox::new(), "freezer");
}

#[test]
fn strict_holds_a_sender_that_skips_doorbells() {
    let sandbox = Sandbox::new();
    let _module = Module::load(&sandbox);
    let cgroup = Cgroup::new(&sandbox);
    let daemon = daemon_with(&sandbox, &cgroup, &[("", "rate = '2 MiB/s'")]);
    let mut evader = Stream::start(
        &sandbox,
        &format!(
            "{} post_stream -s 8192 -m skip-doorbells",
            within(&cgroup, "", false)
        ),
    );
    evader.await_more();
    let [unchecked] = rates([&mut evader], 2.0);
    assert!(unchecked > 4.0, "it evades nothing at {unchecked} MiB/s");
    eventually("its packets give it away", || {
        let row = sandbox.limit_at(&cgroup.path);
        row["enforcement"] == "unenforced"
            && row["used_bytes_per_second"].as_f64() > Some(3.0 * MIB)
    });

    sandbox.write(
        "policy.toml",
        &limits(&cgroup, &[("", "rate = '2 MiB/s', enforce = 'strict'")]),
    );
    eventually("it is frozen", || is_frozen(&cgroup));
    rates([&mut evader], 2.0);
    assert_near(rates([&mut evader], 15.0), [2.0], 15.0);
    assert_eq!(
        sandbox.limit_at(&cgroup.path)["enforced_by"]
            .as_array()
            .unwrap()
            .last()
            .unwrap(),
        "freezer"
    );
    daemon.interrupt();
    assert!(!is_frozen(&cgroup));
}

#[test]
fn strict_turns_to_the_wire_once_its_uprobes_are_over_budget() {
    let sandbox = Sandbox::new();
    let cgroup = Cgroup::new(&sandbox);
    sandbox.write(
        "policy.toml",
        &limits(&cgroup, &[("", "rate = '1 MiB/s', enforce = 'strict'")]),
    );
    let daemon = sandbox.attach(&format!(
        "{DAEMON} --rdma-source uprobe --uprobe-budget 0.0001%"
    ));
    let mut stream = Stream::start(
        &sandbox,
        &format!("{} post_stream -s 8192", within(&cgroup, "", false)),
    );
    eventually("they detach", || {
        sandbox.top().0.to_string().contains("budget")
    });
    stream.await_more();
    stream.await_more();
    eventually("it is frozen again", || is_frozen(&cgroup));
    daemon.interrupt();
}

#[test]
fn a_pause_freezes_a_gated_process_whose_sends_the_gate_has_not_seen() {
    let sandbox = Sandbox::new();
    let cgroup = Cgroup::new(&sandbox);
    let daemon = daemon_with(&sandbox, &cgroup, &[("", "rate = '1 MiB/s'")]);
    let stream = Stream::prepare(
        &sandbox,
        &format!("{} post_stream", within(&cgroup, "", true)),
    );
    eventually("its QP is listed", || {
        sandbox
            .top()
            .0
            .to_string()
            .contains(&format!(r#""pid":{}"#, stream.0.pid()))
    });
    sandbox.run(&format!("cordon pause {}", cgroup.path));
    eventually("it is frozen", || is_frozen(&cgroup));
    daemon.interrupt();
    assert!(!is_frozen(&cgroup));
}

#[test]
fn no_pause_loses_a_message_or_outlives_a_killed_daemon_and_limits_return() {
    let sandbox = Sandbox::new();
    for level in ["gate", "freezer", "module"] {
        let _module = (level == "module").then(|| Module::load(&sandbox));
        let cgroup = Cgroup::new(&sandbox);
        let mut daemon = daemon_with(
            &sandbox,
            &cgroup,
            &[("", "rate = '2 MiB/s', enforce = 'strict'")],
        );
        let mut stream = Stream::start(
            &sandbox,
            &format!(
                "{} post_stream -o -s 16384",
                within(&cgroup, "", level == "gate")
            ),
        );
        stream.await_more();
        let pause = || {
            assert!(
                sandbox
                    .run(&format!("cordon pause {}", cgroup.path))
                    .contains(level)
            );
            eventually("the wire is quiet", || watch_port(1).packets == 0.0);
        };
        pause();
        sandbox.run(&format!("cordon resume {}", cgroup.path));
        stream.await_more();

        pause();
        daemon.signal(Signal::SIGKILL);
        daemon.wait();
        stream.await_more();
        assert!(!is_frozen(&cgroup));

        let daemon = daemon_with(
            &sandbox,
            &cgroup,
            &[("", "rate = '1 MiB/s', enforce = 'strict'")],
        );
        eventually("the limit binds again", || {
            sandbox.limit_at(&cgroup.path)["binding"] == true
        });
        assert_near(
            rates([&mut stream], 5.0),
            [1.0],
            if level == "freezer" { 20.0 } else { 8.0 },
        );
        daemon.interrupt();
        stream.finish();
    }
}

#[test]
fn an_ungated_sender_is_unenforced_and_a_freeze_by_another_hand_is_left_alone() {
    let sandbox = Sandbox::new();
    let cgroup = Cgroup::new(&sandbox);
    let daemon = daemon_with(&sandbox, &cgroup, &[("", "rate = '1 MiB/s'")]);
    let _stream = Stream::start(
        &sandbox,
        &format!("{} post_stream", within(&cgroup, "", false)),
    );
    eventually("its traffic shows", || {
        sandbox.limit_at(&cgroup.path)["unenforced_bytes_per_second"].as_f64() > Some(MIB)
    });
    assert_eq!(sandbox.limit_at(&cgroup.path)["enforcement"], "unenforced");

    std::fs::write(cgroup.folder.join("cgroup.freeze"), "1").unwrap();
    sandbox.run(&format!(
        "cordon pause {0} && cordon resume {0} && cordon release --all",
        cgroup.path
    ));
    daemon.interrupt();
    assert!(is_frozen(&cgroup));
}

/// The rate in perftest's row of the monitor, while its limit binds.
fn megabits_shown(screen: &str) -> Option<f64> {
    let is_its_row = |line: &&str| line.contains("ib_write_bw") && line.contains("binding");
    let (before_unit, _) = screen.lines().find(is_its_row)?.split_once(" Mbit/s")?;
    before_unit.rsplit(' ').next()?.parse().ok()
}

#[test]
fn the_monitor_agrees_with_perftests_own_figure() {
    let sandbox = Sandbox::new();
    let cgroup = Cgroup::new(&sandbox);
    let daemon = daemon_with(&sandbox, &cgroup, &[("", "rate = '40 Mbit/s'")]);
    let terminal = Terminal::running(&sandbox, "cordon top");
    terminal.await_text("q quit");
    // The list of senders has the programs' names.
    terminal.follow(&[("1 v", "Top senders")]);
    let test = Perftest::serve(&sandbox, "ib_write_bw -s 65536 -n 1000 -t 4 -Q 1 -N");
    let mut client = sandbox.spawn(&format!(
        "{} {}",
        within(&cgroup, "", true),
        test.client_command
    ));
    let mut shown = Vec::new();
    while client.is_running() {
        if let Some(rate) = megabits_shown(&terminal.screen()) {
            shown.push(rate);
        }
        sleep(Duration::from_secs(1));
    }
    // Its last row is the size, the count, and the peak and the mean in MiB a second.
    let results = client.finish();
    let own = results
        .lines()
        .find(|line| line.trim().starts_with("65536"))
        .unwrap()
        .split_whitespace()
        .nth(3)
        .unwrap();
    shown.sort_by(f64::total_cmp);
    assert_near(
        [shown[shown.len() / 2] * 1e6 / 8.0 / MIB],
        [own.parse().unwrap()],
        5.0,
    );
    daemon.interrupt();
}
