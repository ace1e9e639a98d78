//! Records outlive the daemon.

use std::thread::sleep;
use std::time::Duration;

use jiff::Timestamp;
use nix::sys::signal::Signal;

use super::*;

#[test]
fn a_record_is_exact_after_a_kill_and_after_a_clean_stop() {
    let node = Tenants::under(&[LIMIT]);
    let sandbox = &node.sandbox;
    let daemon = start_daemon(&node);
    let tasks = ["0", "1"].map(|task| node.stream(&format!("{JOB_7}/step_0/task_{task}"), ""));
    eventually("the job is throttled", || {
        jobs(sandbox, "7")[0]["throttled_ns"].as_u64() > Some(0)
    });
    let first: u64 = tasks.map(|task| task.finish()).iter().sum();
    await_ends(&node);
    drop(daemon);
    assert_eq!(bytes_of(&jobs(sandbox, "--state-dir state")), [first]);

    let daemon = start_daemon(&node);
    let second = run_job(&node, "plain");
    daemon.interrupt();
    assert_eq!(sandbox.run("ls state/history*"), "state/history.db\n");
    assert_eq!(
        sandbox.run("stat -c %a state state/history.db"),
        "750\n640\n"
    );
    assert_eq!(
        sql(
            sandbox,
            "SELECT kind, user, processes, bytes, throttled_ns > 0, peak_bytes_per_second > 0,
                    has_gap FROM jobs WHERE name = '7' AND ended_ms >= started_ms"
        ),
        format!("slurm|root|2|{first}|1|1|0")
    );

    // Too old to be resumed, so that they come from the file alone.
    sql(sandbox, "DELETE FROM resume_points");
    let _daemon = start_daemon(&node);
    assert_eq!(bytes_of(&jobs(sandbox, "--since 1d")), [second, first]);
    assert_eq!(bytes_of(&jobs(sandbox, "job_7 --user root")), [first]);
}

#[test]
fn a_running_job_keeps_one_record_across_a_restart() {
    let node = Tenants::under(&[LIMIT]);
    let sandbox = &node.sandbox;
    let daemon = start_daemon(&node);
    let mut between_steps = sandbox.spawn("cat");
    node.cgroup
        .adopt(&format!("{JOB_7}/step_batch"), between_steps.pid());
    let first = node.stream(&format!("{JOB_7}/step_0"), "").finish();
    let started = jobs(sandbox, "")[0]["started"].clone();
    daemon.interrupt();

    let _daemon = start_daemon(&node);
    assert_eq!(bytes_of(sandbox.top().list("jobs")), [first]);
    assert!(jobs(sandbox, "")[0]["ended"].is_null());
    let second = node.stream(&format!("{JOB_7}/step_1"), "").finish();
    between_steps.wait();
    await_ends(&node);
    let saved = jobs(sandbox, "--state-dir state");
    assert_eq!(bytes_of(&saved), [first + second]);
    assert_eq!(saved[0]["started"], started);
}

#[test]
fn a_unit_that_restarted_between_two_rounds_is_not_ended_by_the_next_daemon() {
    let node = Tenants::under(&[LIMIT]);
    let sandbox = &node.sandbox;
    let daemon = start_daemon(&node);
    let mut processes = [sandbox.spawn("cat"), sandbox.spawn("cat")];
    node.cgroup.adopt("db.service", processes[0].pid());
    let first = node.stream("db.service", "").finish();
    eventually("the job is on the disk", || {
        bytes_of(&jobs(sandbox, "--state-dir state")) == [first]
    });

    daemon.signal(Signal::SIGSTOP);
    processes[0].wait();
    std::fs::remove_dir(node.cgroup.folder.join("db.service")).unwrap();
    node.cgroup.adopt("db.service", processes[1].pid());
    daemon.signal(Signal::SIGCONT);
    let second = node.stream("db.service", "").finish();
    daemon.interrupt();

    let _daemon = start_daemon(&node);
    let listed = jobs(sandbox, "");
    assert_eq!(bytes_of(&listed), [first + second]);
    assert!(listed[0]["ended"].is_null());
}

#[test]
fn a_job_whose_end_nobody_saw_ends_when_it_was_last_seen() {
    let node = Tenants::under(&[LIMIT]);
    let sandbox = &node.sandbox;
    let daemon = start_daemon(&node);
    let occupy = |cgroup: &str| {
        let process = sandbox.spawn("cat");
        node.cgroup.adopt(cgroup, process.pid());
        process
    };
    let [_alive, _rebooted, gone, remade] = ["alive", "rebooted", "gone", "remade"].map(|name| {
        let process = occupy(name);
        node.stream(name, "").finish();
        process
    });
    daemon.interrupt();

    drop((gone, remade));
    std::fs::remove_dir(node.cgroup.folder.join("remade")).unwrap();
    let _successor = occupy("remade");
    sql(
        sandbox,
        "UPDATE resume_points SET boot_id = 'another' WHERE cgroup LIKE '%/rebooted';
         UPDATE jobs SET started_ms = 1000, seen_ms = 5000;
         UPDATE resume_points SET started_ms = 1000",
    );

    let _daemon = start_daemon(&node);
    let ended = |name: &str| {
        let listed = jobs(sandbox, &format!("{}/{name}", node.cgroup.path));
        assert_eq!(listed.len(), 1);
        listed[0]["ended"]
            .as_str()
            .map(|time| time.parse().unwrap())
    };
    let seen = Timestamp::from_second(5).ok();
    assert_eq!(
        ["alive", "rebooted", "gone", "remade"].map(ended),
        [None, seen, seen, seen]
    );
    assert_eq!(
        sql(sandbox, "SELECT count(*) FROM jobs WHERE ended_ms = 5000"),
        "3"
    );
}

#[test]
fn nothing_is_written_while_no_job_sends() {
    let node = Tenants::under(&[LIMIT]);
    let sandbox = &node.sandbox;
    let _daemon = start_daemon(&node);
    let mut idle = node.stream("idle", "");
    sandbox.run(&format!("cordon pause {}/idle", node.cgroup.path));
    idle.await_standstill();
    idle.0.signal(Signal::SIGSTOP);
    sandbox.run("cordon resume /");

    let written = || {
        sandbox
            .run("find state -name history.db -printf '%s %T@' -o -name '*-wal' -printf '%s %T@'")
    };
    eventually("the history is left alone", || {
        let before = written();
        sleep(Duration::from_millis(2200));
        written() == before
    });
    assert!(jobs(sandbox, "--state-dir state")[0]["bytes"].as_u64() > Some(0));
}
