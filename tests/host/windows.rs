//! `--from` and `--to` on RDMA's figures: in old recordings, and in made-up nights whose every
//! round is known.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use cordon_model::rdma::limit::{Limit, LimitRow, Limits};
use cordon_model::rdma::{self, Completions, Opcode, Peer, Sender, Source, Throttled, Traffic};
use cordon_model::{ClockStep, Event, NS_PER_SECOND, ProcessId, RunInfo};
use cordon_pipeline::Rotation;
use jiff::Timestamp;
use serde_json::Value;

use crate::common::*;
use crate::rotation::{bytes_in, recordings, report};

const ROUNDS_PER_SECOND: u64 = 4;
const ROUND_NS: u64 = NS_PER_SECOND / ROUNDS_PER_SECOND;
/// Enough that a second's rounds are merged.
const QUEUE_PAIRS: u64 = 40;
const ROUND_BYTES: u64 = 1000;
const SECOND_BYTES: u64 = ROUND_BYTES * QUEUE_PAIRS * ROUNDS_PER_SECOND;
const ROUND_THROTTLED_NS: u64 = 7;

/// Every count of a report that is above 0, by its list, row and key.
fn counts(report: &Report) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    let mut add = |list: &str, row: &Value| {
        let name = ["pid", "cgroup", "device", "qp", "port"].map(|key| row[key].to_string());
        for (key, value) in row.as_object().unwrap() {
            let ends = ["bytes", "messages", "packets", "receives", "throttled_ns"];
            let is_count = ends.iter().any(|end| key.ends_with(end)) && key != "burst_bytes";
            if let Some(count @ 1..) = value.as_u64().filter(|_| is_count) {
                *counts.entry(format!("{list} {name:?} {key}")).or_default() += count;
            }
        }
    };
    for list in [
        "rdma",
        "rdma_cgroups",
        "rdma_devices",
        "rdma_queue_pairs",
        "jobs",
    ] {
        for row in report.list(list) {
            add(list, row);
            for port in row["ports"].as_array().into_iter().flatten() {
                add("ports", port);
            }
        }
    }
    counts
}

/// The windows between these times, and before and after them, add up to the whole.
fn assert_add_up(sandbox: &Sandbox, input: &str, cuts: &[String]) {
    let mut sum = BTreeMap::new();
    for index in 0..=cuts.len() {
        let from = index
            .checked_sub(1)
            .map(|last| format!("--from {}", cuts[last]));
        let to = cuts.get(index).map(|cut| format!("--to {cut}"));
        let flags = [from, to].map(Option::unwrap_or_default).join(" ");
        for (name, count) in counts(&report(sandbox, &format!("{input} {flags}"))) {
            *sum.entry(name).or_default() += count;
        }
    }
    assert!(!sum.is_empty());
    assert_eq!(sum, counts(&report(sandbox, input)), "{input}");
}

#[test]
fn adjacent_windows_of_old_recordings_add_up_to_the_whole() {
    let sandbox = Sandbox::new();
    for name in ["v1-node", "v2-reads"] {
        let input = format!("{PROJECT}/tests/fixtures/{name}.cordon");
        let whole = report(&sandbox, &input);
        let length_ns = whole["duration_ns"].as_u64().unwrap();
        let began: Timestamp = whole["from"].as_str().unwrap().parse().unwrap();
        let cuts = [length_ns / 3, length_ns * 3 / 4];
        assert_add_up(&sandbox, &input, &cuts.map(|ns| format!("{ns}ns")));
        let middle = began + Duration::from_nanos(length_ns / 2);
        assert_add_up(&sandbox, &input, &[middle.strftime("%T%.f").to_string()]);

        let after = report(&sandbox, &format!("{input} --from 1h"));
        assert_eq!(counts(&after), BTreeMap::new());
        assert!(after["warnings"].to_string().contains("past the end"));
    }
}

fn unix_ns(time: &str) -> u64 {
    time.parse::<Timestamp>().unwrap().as_nanosecond() as u64
}

/// One round of a sender on many queue pairs, under a limit that is the round's number.
fn round_events(pid: u32, round: u64) -> Vec<rdma::Event> {
    let (cgroup, device) = (format!("/job{pid}"), "nic0".to_owned());
    let sender = Sender {
        process: Some(ProcessId(pid.into())),
        pid: Some(pid),
        cgroup: Some(cgroup.clone()),
        ..Sender::default()
    };
    let traffic = |qp| Traffic {
        messages: 1,
        qp,
        opcode: Opcode::Write,
        ..Traffic::of_bytes(sender.clone(), &device, Source::Gate, ROUND_BYTES)
    };
    let qps = 1..=QUEUE_PAIRS as u32;
    let mut events = Vec::from_iter(qps.map(|qp| rdma::Event::Traffic(traffic(qp).into())));

    // It is told only once, and so long before the window.
    if round % (10 * ROUNDS_PER_SECOND) == 1 {
        events.push(rdma::Event::Peer(Box::new(Peer {
            sender: sender.clone(),
            device: device.clone(),
            qp: Some(1),
            address: format!("192.0.2.{pid}"),
        })));
    }

    let mut completions = Completions {
        sender,
        device: device.clone(),
        ..Completions::default()
    };
    completions.latencies.add(pid as u8, 1);
    let row = LimitRow {
        limit: Limit {
            bytes_per_second: Some(round as f64),
            ..Limit::default()
        },
        throttled_ns: round * ROUND_THROTTLED_NS,
        ..LimitRow::default()
    };
    let limits = Limits {
        limits: vec![row],
        ..Limits::default()
    };
    let time_ns = ROUND_THROTTLED_NS;
    events.extend([
        rdma::Event::Completions(completions.into()),
        rdma::Event::Throttled(Throttled {
            pid,
            device,
            cgroup,
            time_ns,
        }),
        rdma::Event::Limits(limits.into()),
    ]);
    events
}

/// A daemon's 20 seconds, in which pid 10 sends for ten and then pid 20. Its clock is set to
/// `stepped` between the two.
fn record_run(sandbox: &Sandbox, started: &str, stepped: Option<&str>) {
    let mut rotation = Rotation::start(&sandbox.path(""), 64 << 10).unwrap();
    rotation.write(&Event::Start(RunInfo {
        started_unix_ns: unix_ns(started),
        ..RunInfo::default()
    }));
    let half = 10 * ROUNDS_PER_SECOND;
    for round in 1..=2 * half {
        if let Some(now) = stepped.filter(|_| round == half + 1) {
            rotation.write(&Event::ClockStep(ClockStep {
                started_unix_ns: unix_ns(now) - half * ROUND_NS,
                corrects_earlier: false,
            }));
        }
        for event in round_events(if round <= half { 10 } else { 20 }, round) {
            rotation.write(&Event::Rdma(event));
        }
        // Just short of the quarter, so that each second has four rounds.
        let time_ns = round * ROUND_NS - 1;
        rotation.write(&Event::Tick { time_ns });
        // The writer asks for a new file only between the seconds that it is given.
        sleep(Duration::from_millis(3));
    }
    rotation.finish();
}

#[test]
fn every_figure_follows_a_window_across_midnight() {
    let sandbox = Sandbox::new();
    record_run(&sandbox, "2026-01-05T23:59:45Z", None);
    let window = report(&sandbox, ". --from 23:59:57 --to 00:00:02");
    assert_eq!(window["from"], "2026-01-05T23:59:57Z");
    assert_eq!(window["to"], "2026-01-06T00:00:02Z");
    assert_eq!(window["duration_ns"], 5 * NS_PER_SECOND);

    let throttled_ns = 5 * ROUNDS_PER_SECOND * ROUND_THROTTLED_NS;
    for list in ["rdma", "rdma_cgroups", "jobs"] {
        let [row] = window.list(list) else {
            panic!("{}", window[list]);
        };
        assert_eq!(row["cgroup"], "/job20");
        assert_eq!(row["bytes"], 5 * SECOND_BYTES);
        assert_eq!(row["bytes_per_second"], SECOND_BYTES as f64);
        assert_eq!(row["throttled_ns"], throttled_ns);
    }
    let job = &window.list("jobs")[0];
    assert_eq!(job["peak_bytes_per_second"], SECOND_BYTES as f64);
    assert_eq!(job["peers"][0], "192.0.2.20");
    let last_file = report(&sandbox, &recordings(&sandbox, ".").pop().unwrap());
    assert_eq!(
        last_file.list("rdma_queue_pairs")[0]["peer_address"],
        "192.0.2.20"
    );
    assert_eq!(job["latency"]["samples"], 5 * ROUNDS_PER_SECOND);
    assert_eq!(window.list("rdma_queue_pairs").len() as u64, QUEUE_PAIRS);
    let limit = &window.list("limits")[0];
    assert_eq!(limit["bytes_per_second"], 17 * ROUNDS_PER_SECOND);
    assert_eq!(limit["throttled_ns"], throttled_ns);

    assert_add_up(
        &sandbox,
        ".",
        &["23:59:50.3", "23:59:55", "00:00"].map(String::from),
    );
    let in_tokyo = sandbox.run("TZ=JST-9 cordon report . --from 8:59:57 --to 9:00:02");
    assert!(
        in_tokyo.contains("from 2026-01-06 08:59:57 to 09:00:02 JST"),
        "{in_tokyo}"
    );

    let frame = sandbox.json("TZ=UTC cordon top --replay . --format json --from 23:59:50");
    assert_eq!(frame["to"], "2026-01-05T23:59:50Z");
    assert_eq!(bytes_in(&frame), 5 * SECOND_BYTES);
    assert_eq!(
        frame.list("rdma")[0]["bytes_per_second"],
        SECOND_BYTES as f64
    );

    for (command, time) in [
        ("report .", "00:30"),
        ("report .", "23:00"),
        ("top --once --replay .", "2026-01-07"),
        ("diff . .", "1h"),
    ] {
        let outside = sandbox.attempt(&format!("TZ=UTC cordon {command} --from {time}"));
        outside.assert_refused(2, &["from 2026-01-05 23:59:45 to 2026-01-06 00:00:04 UTC"]);
    }
}

#[test]
fn a_late_step_of_the_clock_and_a_damaged_file_leave_the_other_times_right() {
    let sandbox = Sandbox::new();
    record_run(&sandbox, "2026-01-05T03:00:00Z", None);
    record_run(
        &sandbox,
        "2026-01-06T03:00:00Z",
        Some("2026-01-06T04:00:00Z"),
    );
    assert_eq!(bytes_in(&report(&sandbox, ".")), 40 * SECOND_BYTES);
    let seconds_in =
        |flags: &str| bytes_in(&report(&sandbox, &format!(". {flags}"))) / SECOND_BYTES;
    assert_eq!(seconds_in("--from 03:00 --to 03:30"), 10);
    assert_eq!(seconds_in("--from '2026-01-05 03:00' --to 03:30"), 20);
    assert_eq!(seconds_in("--from 04:00:03"), 7);

    let last = recordings(&sandbox, ".").pop().unwrap();
    let lost = bytes_in(&report(&sandbox, &last));
    sandbox.write(&last, "");
    let rest = report(&sandbox, ".");
    assert_eq!(bytes_in(&rest), 40 * SECOND_BYTES - lost);
    assert!(rest["warnings"].to_string().contains("skipped"));
}
