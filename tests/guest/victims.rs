//! Latency, failed completions and peers on Soft-RoCE, where the kernel source counts the bytes.

use serde_json::{Value, json};

use crate::common::terminal::Terminal;
use crate::common::verbs::*;
use crate::common::*;
use crate::limits::within;
use crate::perftest::Perftest;

const DAEMON: &str = "cordon daemon --features rdma";
const OWN_ADDRESS: &str = "192.0.2.1";

fn job_in(report: &Report, cgroup: &Cgroup, below: &str) -> Value {
    let path = format!("{}{below}", cgroup.path);
    let mut jobs = report.list("jobs").iter();
    jobs.find(|job| job["cgroup"] == path)
        .cloned()
        .unwrap_or_default()
}

/// The second time in the row of the job with this name, in nanoseconds.
fn p99_on_screen(screen: &str, name: &str) -> Option<f64> {
    let time_ns = |pair: &[&str]| {
        let unit = ["ns", "us", "ms", "s"]
            .iter()
            .position(|it| *it == pair[1])?;
        Some(pair[0].parse::<f64>().ok()? * 1000f64.powi(unit as i32))
    };
    let mut rows = screen.lines().filter(|line| line.contains(name));
    rows.find_map(|row| {
        let words: Vec<_> = row.split_whitespace().collect();
        words.windows(2).filter_map(time_ns).nth(1)
    })
}

/// perftest's own measurement of this fails on a busy machine, so it is asked for cycles.
fn cycles_per_ns(sandbox: &Sandbox) -> f64 {
    let megahertz = sandbox.run("awk '/^cpu MHz/ { print $4; exit }' /proc/cpuinfo");
    megahertz.trim().parse::<f64>().unwrap() / 1e3
}

#[test]
fn a_latency_bound_jobs_p99_rises_beside_a_bulk_sender_and_agrees_with_its_own() {
    let sandbox = Sandbox::new();
    let cgroup = Cgroup::new(&sandbox);
    let daemon = sandbox.attach(DAEMON);
    let terminal = Terminal::running(&sandbox, "cordon top");
    terminal.await_text("q quit");
    terminal.tmux("resize-window -x 200 -y 40");

    let measure = |below: &str, iterations: u64| {
        let test = Perftest::serve(&sandbox, &format!("ib_send_lat -C -n {iterations}"));
        let run = within(&cgroup, below, true);
        let mut client = sandbox.spawn(&format!("{run} {}", test.client_command));
        let mut on_screen = None;
        eventually("it has ended, and the screen has had its p99", || {
            on_screen = p99_on_screen(&terminal.screen(), below).or(on_screen);
            on_screen.is_some() && !client.is_running()
        });
        let output = client.finish();
        test.finish();

        // Its row ends with the 99% and 99.9% figures.
        let row = output
            .lines()
            .rfind(|line| line.starts_with(" 2 "))
            .unwrap();
        let own_cycles = row.split_whitespace().nth_back(1).unwrap();
        let own_ns = own_cycles.parse::<f64>().unwrap() / cycles_per_ns(&sandbox);
        let job = job_in(&sandbox.top(), &cgroup, below);
        let p99_ns = job["latency"]["p99_ns"].as_f64().unwrap();
        println!(
            "{own_ns:.0} ns by its own count; {}; {on_screen:?} on the screen",
            job["latency"]
        );
        let bucket = |time_ns: f64| time_ns.log2().floor();
        assert!((bucket(p99_ns) - bucket(own_ns)).abs() <= 1.0);
        assert_eq!(
            [&job["peers"], &job["failed_completions"]],
            [&json!([OWN_ADDRESS]), &json!(0)]
        );
        [p99_ns, on_screen.unwrap()]
    };

    let alone = measure("/alone", 1000);
    let bulk_sender = format!("{} post_stream -s 1048576", within(&cgroup, "/bulk", true));
    let mut bulk = Stream::start(&sandbox, &bulk_sender);
    bulk.await_more();
    let beside = measure("/beside", 300);
    bulk.finish();
    daemon.interrupt();
    for (alone, beside) in alone.into_iter().zip(beside) {
        assert!(beside > 2.0 * alone, "{beside} against {alone}");
    }
}

#[test]
fn a_real_failure_and_a_peer_without_rdma_cm_reach_the_daemon_and_a_recording() {
    let sandbox = Sandbox::new();
    let cgroup = Cgroup::new(&sandbox);
    let daemon = sandbox.attach(DAEMON);
    let recorder = sandbox.attach("cordon record -o t --counts --rdma-source gate --all");
    let steps = "post_timed extended-cq 20x700 fail reset 20x3000 tear-down";
    sandbox.run(&format!("{} {steps}", within(&cgroup, "/gated", true)));

    let run = within(&cgroup, "/ungated", false);
    let mut ungated = Stream::start(&sandbox, &format!("{run} post_stream -s 64"));
    ungated.await_more();
    eventually("its listed QP has its peer", || {
        let live = sandbox.top();
        let mut rows = live.list("rdma_queue_pairs").iter();
        rows.any(|row| row["state"] == "RTS" && row["peer_address"] == OWN_ADDRESS)
    });
    ungated.finish();
    let live = sandbox.top();
    recorder.interrupt();
    daemon.interrupt();

    let run = within(&cgroup, "/gated", true);
    sandbox.run(&format!("cordon record -o own --counts -- {run} {steps}"));
    let own = sandbox.json("cordon report --format json own");
    let whole_host = sandbox.report();
    for (report, source) in [(&live, "kernel"), (&whole_host, "gate"), (&own, "kernel")] {
        let job = job_in(report, &cgroup, "/gated");
        assert_eq!(job["failures"], json!({"rem_access_err": 1}), "{job}");
        assert_eq!(job["latency"]["samples"], 40, "{job}");
        assert_eq!(job["peers"], json!([OWN_ADDRESS]));
        assert_eq!(report.rdma_totals(|row| row["source"] != source).bytes, 0);
    }
    let job = job_in(&live, &cgroup, "/ungated");
    assert_eq!(job["peers"], json!([OWN_ADDRESS]));
    assert!(job["latency"].is_null() && job["failed_completions"].is_null());
}
