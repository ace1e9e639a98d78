//! The daemon's rotating recordings, against the counts of the programs that sent.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use jiff::{Timestamp, ToSpan};
use nix::sys::signal::Signal;

use crate::common::terminal::Terminal;
use crate::common::verbs::*;
use crate::common::*;
use crate::pacing::Tenants;

/// Longer than a daemon keeps a second to itself.
const UNTIL_WRITTEN: Duration = Duration::from_millis(2500);

fn start_daemon(tenants: &Tenants, flags: &str) -> Background {
    let command = tenants.daemon_command();
    tenants.sandbox.attach(&format!("{command} {flags}"))
}

/// Runs a short sender, and waits until the daemon has counted it.
fn send(tenants: &Tenants, tenant: &str) -> u64 {
    let bytes = tenants.stream(tenant, "-q 4").finish();
    tenants.sandbox.top();
    bytes
}

pub fn report(sandbox: &Sandbox, arguments: &str) -> Report {
    sandbox.json(&format!("TZ=UTC cordon report --format json {arguments}"))
}

pub fn bytes_in(report: &Report) -> u64 {
    report.rdma_totals(|_| true).bytes
}

pub fn recordings(sandbox: &Sandbox, state: &str) -> Vec<String> {
    let listing = sandbox.run(&format!("ls -d {state}/recordings/*Z.cordon || true"));
    listing.lines().map(String::from).collect()
}

fn recording_state(sandbox: &Sandbox) -> String {
    let top = sandbox.top();
    let probe = top
        .list("probes")
        .iter()
        .find(|probe| probe["name"] == "recording");
    probe
        .map_or("", |probe| probe["state"].as_str().unwrap())
        .into()
}

#[test]
fn a_killed_daemons_recordings_have_each_senders_bytes_at_its_time_of_day() {
    let tenants = Tenants::under(&[("/*", "rate = '100 MiB/s'")]);
    let sandbox = &tenants.sandbox;
    let flags = "--state-dir state --record state/day.cordon --features rdma,syscalls";
    let mut daemon = start_daemon(&tenants, flags);
    let early = send(&tenants, "early");
    sleep(UNTIL_WRITTEN);
    daemon.signal(Signal::SIGKILL);
    daemon.wait();
    let down = Timestamp::now();
    sleep(Duration::from_millis(300));

    let daemon = start_daemon(&tenants, flags);
    let late = send(&tenants, "late");
    daemon.interrupt();

    let whole = report(sandbox, "state");
    assert_eq!((bytes_in(&whole), whole.total()), (early + late, 0));
    assert_eq!(whole["truncated"], false);
    assert!(
        whole["warnings"].to_string().contains("a gap of"),
        "{}",
        whole["warnings"]
    );
    let time = down.strftime("%T%.f");
    let before = report(sandbox, &format!("state/recordings --to {time}"));
    let after = report(sandbox, &format!("state --from {time}"));
    assert_eq!([&before, &after].map(bytes_in), [early, late]);
    assert_eq!(
        [&before, &after].map(|half| half.list("jobs").len()),
        [1, 1]
    );

    let in_gap = format!("--from {down} --to {}", down + 100.milliseconds());
    let refused = sandbox.attempt(&format!("cordon report state {in_gap}"));
    refused.assert_refused(
        2,
        &["nothing was recorded", "the recordings go from", "gap"],
    );

    // `--record` has kept the first daemon's file too.
    assert_eq!(bytes_in(&report(sandbox, "state/day.*.cordon")), early);
    assert_eq!(bytes_in(&report(sandbox, "state/day.cordon")), late);
    assert_eq!(sandbox.run("find state/recordings -perm /o=rwx,g=w"), "");

    let frame = |flags: &str| {
        sandbox.json(&format!(
            "TZ=UTC cordon top --format json --replay state {flags}"
        ))
    };
    assert_eq!(bytes_in(&frame(&format!("--to {time}"))), early);
    assert_eq!(bytes_in(&frame("")), early + late);
    let last: Timestamp = after["to"].as_str().unwrap().parse().unwrap();
    let start = last - 1.millisecond();
    let command = format!("env TZ=UTC cordon top --replay state --from {start}");
    Terminal::running(sandbox, &command).await_text(&start.strftime(" %T").to_string());
}

#[test]
fn files_rotate_within_the_budget_and_each_opens_alone() {
    const BUDGET: u64 = 32 << 10;
    let tenants = Tenants::under(&[("/*", "rate = '100 MiB/s'")]);
    let sandbox = &tenants.sandbox;
    sandbox.run(
        "mkdir -p state/recordings && cd state/recordings && head -c 99999 /dev/zero >mine.cordon
        head -c 30000 /dev/zero >2001-01-01T00-00-00.000Z.cordon",
    );
    let daemon = start_daemon(
        &tenants,
        &format!("--state-dir state --recordings-size {BUDGET}"),
    );
    let stream = tenants.stream("a", "-q 16");
    eventually("there is a third file", || {
        let files = recordings(sandbox, "state");
        files.len() >= 3 && !files[0].contains("2001-")
    });
    let sent = stream.finish();
    sandbox.top();
    daemon.interrupt();

    let files = recordings(sandbox, "state");
    let size = |file: &String| fs::metadata(sandbox.path(file)).unwrap().len();
    assert!(files.iter().map(size).sum::<u64>() <= BUDGET);
    assert_eq!(size(&"state/recordings/mine.cordon".into()), 99999);

    let whole = report(sandbox, "state");
    assert_eq!((bytes_in(&whole), whole.list("rdma").len()), (sent, 1));
    assert_eq!(whole["warnings"].to_string(), "[]");
    assert_eq!(report(sandbox, &files.join(" ")).0, whole.0);
    let parts: Vec<_> = files.iter().map(|file| report(sandbox, file)).collect();
    assert_eq!(parts.iter().map(bytes_in).sum::<u64>(), sent);
    let duration = |part: &Report| part["duration_ns"].as_u64().unwrap();
    assert_eq!(parts.iter().map(duration).sum::<u64>(), duration(&whole));
    assert_eq!(parts[1].list("limits")[0]["bytes_per_second"], 100 << 20);
    assert_eq!(parts[1].list("probes").len(), whole.list("probes").len());

    let inside_first = format!("--from 1ms --to {}ns", duration(&parts[0]) - 2_000_000);
    sandbox.run(&format!(
        "strace -f -o opened -e openat cordon report state {inside_first}"
    ));
    let is_opened = |file: &&String| sandbox.read("opened").contains(file.as_str());
    assert_eq!(Vec::from_iter(files.iter().filter(is_opened)), [&files[0]]);
}

#[test]
fn a_full_disk_stops_only_the_recordings_and_they_resume_by_themselves() {
    let tenants = Tenants::under(&[("/*", "rate = '100 MiB/s'")]);
    let sandbox = &tenants.sandbox;
    let mount = "mkdir disk && mount -t tmpfs -o size=16m none disk";
    let command = tenants.daemon_command();
    let daemon = sandbox.attach(&format!(
        "unshare -m sh -c '{mount} && exec {command} --state-dir disk'"
    ));
    let disk = format!("/proc/{}/cwd/disk", daemon.pid());
    let early = send(&tenants, "early");
    eventually("it is written", || {
        !recordings(sandbox, &disk).is_empty() && bytes_in(&report(sandbox, &disk)) == early
    });

    // There is room for a recording, but it is the last.
    sandbox.run(&format!(
        "cat /dev/zero >{disk}/filler; truncate -s -1M {disk}/filler"
    ));
    eventually("the probe fails", || recording_state(sandbox) == "failed");
    let mut stream = tenants.stream("during", "");
    assert!(rates([&mut stream], 0.5)[0] < 200.0);
    stream.finish();

    sandbox.run(&format!("rm {disk}/filler"));
    eventually("the probe recovers", || {
        recording_state(sandbox) == "active"
    });
    let late = send(&tenants, "late");
    let bytes_of = |tenant: &str| {
        let is_its = |row: &serde_json::Value| row["cgroup"].as_str().unwrap().ends_with(tenant);
        report(sandbox, &disk).rdma_totals(is_its).bytes
    };
    eventually("it is written", || bytes_of("/late") == late);
    assert_eq!(bytes_of("/early"), early);
    assert!(
        report(sandbox, &disk)["warnings"]
            .to_string()
            .contains("a gap of")
    );
}

/// The time of day is a day behind until the file `set` exists.
const SLOW_CLOCK: &str = r#"
    #include <sys/syscall.h>
    #include <time.h>
    #include <unistd.h>
    int clock_gettime(clockid_t clock, struct timespec *now) {
        int is_wrong = clock == CLOCK_REALTIME && access("set", F_OK);
        int result = syscall(SYS_clock_gettime, clock, now);
        now->tv_sec -= is_wrong * 86400;
        return result;
    }"#;

#[test]
fn a_clock_that_is_set_after_the_start_corrects_the_time_of_day() {
    let tenants = Tenants::under(&[]);
    let sandbox = &tenants.sandbox;
    sandbox.write("clock.c", SLOW_CLOCK);
    sandbox.run("cc -shared -fPIC -o clock.so clock.c");
    let began = Timestamp::now();
    let command = tenants.daemon_command();
    let flags = "--state-dir state --record t";
    let daemon = sandbox.attach(&format!("env LD_PRELOAD=./clock.so {command} {flags}"));
    let early = send(&tenants, "early");
    eventually("there is a file", || {
        !recordings(sandbox, "state").is_empty()
    });
    sandbox.write("set", "");
    sandbox.top();
    let between = Timestamp::now();
    let late = send(&tenants, "late");
    daemon.interrupt();

    for input in ["state", "t"] {
        let before = report(sandbox, &format!("{input} --from {began} --to {between}"));
        let after = report(sandbox, &format!("{input} --from {between}"));
        assert_eq!([&before, &after].map(bytes_in), [early, late], "{input}");
        let started = after.list("jobs")[0]["started"].as_str().unwrap();
        assert!(started.parse::<Timestamp>().unwrap() > began);
    }
}

#[test]
fn a_size_of_0_turns_the_recordings_off() {
    let tenants = Tenants::under(&[]);
    let sandbox = &tenants.sandbox;
    start_daemon(&tenants, "--state-dir state --recordings-size 0").interrupt();
    assert!(!sandbox.path("state/recordings").exists());
    let report = sandbox.attempt("cordon report state");
    report.assert_refused(2, &["no recordings"]);
    let tiny = sandbox.attempt("cordon daemon --state-dir state --recordings-size 5 -- true");
    assert!(tiny.status == Some(2) && tiny.stderr.contains("at least"));
}
