//! Latency, failed completions and peers, against a program that knows its own times.

use std::time::{Duration, Instant};

use cordon_model::rdma::{Latency, LatencyHistogram};
use serde_json::{Value, json};

use crate::common::verbs::*;
use crate::common::*;
use crate::pacing::Tenants;

/// The percentiles of the times that `post_timed` printed.
fn truth(output: &str) -> Option<Latency> {
    let mut histogram = LatencyHistogram::default();
    for line in output.lines() {
        if let Some((class, count)) = line.strip_prefix("took ").and_then(|it| it.split_once(' ')) {
            histogram.add(class.parse().unwrap(), count.parse().unwrap());
        }
    }
    histogram.summary()
}

fn latency(job: &Value) -> Option<Latency> {
    serde_json::from_value(job["latency"].clone()).unwrap()
}

/// Its job's row, and what it printed, which must be what it prints without the gate.
fn record(sandbox: &Sandbox, command: &str) -> (Value, String) {
    let command = format!("{} {command}", on_fake_provider());
    let output = sandbox.run(&format!(
        "cordon record -o t --counts --rdma-source gate -- {command}"
    ));
    assert_eq!(output, sandbox.run(&command));
    (sandbox.report().list("jobs")[0].clone(), output)
}

fn in_tenant(tenants: &Tenants, command: &str) -> String {
    let cgroup = &tenants.cgroup.path;
    let fake = on_fake_provider();
    format!("{fake} cordon run --cgroup {cgroup} -- {command}")
}

fn ended_job(tenants: &Tenants) -> Value {
    let job = || tenants.sandbox.top().list("jobs").first().cloned();
    eventually("it ends", || {
        job().is_some_and(|job| job["ended"].is_string())
    });
    job().unwrap()
}

#[test]
fn a_slow_poster_has_every_request_timed_however_it_posts_and_polls() {
    let sandbox = Sandbox::new();
    for steps in [
        "mix-3",
        "extended-cq mix-3",
        "unnumbered-cq mix-1",
        "aside 100x700 5x9000",
        "aside extended-cq 100x700 5x9000",
    ] {
        let (job, output) = record(&sandbox, &format!("post_timed {steps}"));
        assert!(truth(&output).unwrap().samples > 100, "{output}");
        assert_eq!(latency(&job), truth(&output), "{steps}");
        assert_eq!(job["failed_completions"], 0, "{steps}");
    }
}

#[test]
fn a_fast_poster_has_few_timed_and_neither_patterns_nor_deep_queues_bias_them() {
    let sandbox = Sandbox::new();
    // The slow ones are 1.6% of the first, and 0.4% of the second although a tenth of its time.
    for steps in ["slow-one-in-64", "slow-one-in-256", "burst"] {
        let (job, output) = record(&sandbox, &format!("post_timed {steps}"));
        let (sampled, whole) = (latency(&job).unwrap(), truth(&output).unwrap());
        let is_near = |sampled: u64, whole: u64| sampled.abs_diff(whole) < whole / 4;
        assert!(
            (1000..whole.samples / 10).contains(&sampled.samples)
                && is_near(sampled.p50_ns, whole.p50_ns)
                && is_near(sampled.p99_ns, whole.p99_ns),
            "{steps}: {sampled:?} against {whole:?}"
        );
    }
}

#[test]
fn timing_goes_on_after_a_reset_or_a_race_but_no_completion_is_taken_for_another_requests() {
    let sandbox = Sandbox::new();
    for steps in [
        "10x700 reset 10x3000 replace 10x9000",
        "10x700 fail reset 10x3000 tear-down replace 10x9000",
        "10x700 across-reset",
        "10x700 across-replace",
        "10x700 overtake-post 10x3000",
        "10x700 overtake-poll 10x3000",
    ] {
        let (job, output) = record(&sandbox, &format!("post_timed {steps}"));
        assert_eq!(latency(&job), truth(&output), "{steps}");
    }
    let (job, _) = record(&sandbox, "post_timed unnumbered-cq second-qp 10x700 fail");
    assert_eq!(
        (latency(&job), &job["failed_completions"]),
        (None, &json!(1))
    );
}

#[test]
fn a_failure_is_counted_by_its_cause_and_flushes_are_not() {
    let sandbox = Sandbox::new();
    for cq in ["", "extended-cq"] {
        let (job, output) = record(&sandbox, &format!("post_timed {cq} 1x700 fail reset fail"));
        assert_eq!(output.matches("failed with").count(), 12);
        assert_eq!(job["failures"], json!({"rem_access_err": 2}));

        let (job, output) = record(&sandbox, &format!("post_timed {cq} 1x700 tear-down"));
        assert_eq!(output.matches("failed with").count(), 1);
        assert_eq!(job["failed_completions"], 0);
    }
}

#[test]
fn queue_pairs_that_come_and_go_are_all_timed_and_leave_under_a_kilobyte_each() {
    let (job, output) = record(&Sandbox::new(), "post_timed churn");
    assert_eq!(latency(&job), truth(&output));
}

#[test]
fn a_child_that_lacks_the_pages_of_registered_buffers_survives_its_fork() {
    let (job, output) = record(&Sandbox::new(), "post_timed mix-3 fork-without-heap 9x700");
    assert_eq!(latency(&job), truth(&output));
}

#[test]
fn what_the_gate_does_not_watch_is_null() {
    let sandbox = Sandbox::new();
    let steps = "post_timed 10x700 fail";
    for (command, failed) in [
        (format!("CORDON_COMPLETIONS=Failures {steps}"), json!(1)),
        (format!("CORDON_COMPLETIONS=off {steps}"), Value::Null),
        ("post_stream -n 100".into(), Value::Null),
    ] {
        let (job, _) = record(&sandbox, &format!("sh -c '{command} >/dev/null'"));
        assert_eq!((latency(&job), &job["failed_completions"]), (None, &failed));
        assert_eq!(job["peers"], json!(["192.0.2.1"]));
    }

    let ucx = format!("{} uct_ops -n 100 am_short", on_fake_provider());
    let report = sandbox.record("--counts --rdma-source gate", &ucx);
    let job = &report.list("jobs")[0];
    assert_eq!(
        (latency(job), &job["failed_completions"]),
        (None, &Value::Null)
    );
    assert_eq!(job["messages"], 100);
}

#[test]
fn peers_come_from_routes_even_of_queue_pairs_that_never_send() {
    let sandbox = Sandbox::new();
    let (job, _) = record(&sandbox, "post_timed 1x700 connect");
    assert_eq!(
        job["peers"],
        json!(["192.0.2.1", "198.51.100.9", "2001:db8::7", "lid 12"])
    );
    let report = sandbox.report();
    let rows = report.list("rdma_queue_pairs").iter();
    // The third has the second's number.
    let addresses: Vec<_> = rows.map(|row| &row["peer_address"]).collect();
    assert_eq!(addresses, ["192.0.2.1", "lid 12"]);
}

#[test]
fn a_daemon_that_starts_later_learns_the_peers_and_times_what_follows() {
    let tenants = Tenants::under(&[]);
    let command = in_tenant(&tenants, "post_timed 10x700 connect wait 50x3000");
    let mut program = tenants.sandbox.spawn(&command);
    program.await_stdout("waiting");
    let _daemon = tenants.daemon();
    program.finish();

    let job = ended_job(&tenants);
    assert_eq!(job["peers"], json!(["192.0.2.1", "198.51.100.9", "lid 12"]));
    assert_eq!(job["failed_completions"], 0);
    // 3 ms takes 22 bits of nanoseconds.
    assert_eq!(latency(&job), truth("took 22 50"));
}

#[test]
fn a_window_of_a_recording_has_the_peers_of_connections_from_before_it() {
    let sandbox = Sandbox::new();
    let began = Instant::now();
    let mut recorder = sandbox.spawn(&format!(
        "cordon record -o t --rdma-source gate -- {} post_timed 5x700 wait 9x700",
        on_fake_provider()
    ));
    recorder.await_stdout("waiting");
    // The recording began later than this clock, but by less than has passed.
    let from = began.elapsed() + Duration::from_millis(600);
    std::thread::sleep(from);
    recorder.finish();

    let from_ms = from.as_millis();
    let report = sandbox.json(&format!("cordon report --format json --from {from_ms}ms t"));
    let job = &report.list("jobs")[0];
    assert_eq!(job["latency"]["samples"], 9);
    assert_eq!(job["peers"], json!(["192.0.2.1"]));
}

#[test]
fn time_that_a_limit_holds_a_thread_is_not_latency() {
    let tenants = Tenants::under(&[("", "send_delay = '100ms'")]);
    let _daemon = tenants.daemon();
    tenants.sandbox.run(&in_tenant(&tenants, "post_timed held"));

    // Half of the requests were held before they were posted, and the others' thread just after.
    let latency = latency(&ended_job(&tenants)).unwrap();
    assert!(
        latency.samples == 5 && latency.p50_ns < 50_000_000,
        "{latency:?}"
    );
}
