//! Disks, files and folders that cannot be used.

use super::*;

fn history_probe(sandbox: &Sandbox) -> (String, String) {
    let snapshot = sandbox.top();
    let mut probes = snapshot.list("probes").iter();
    let probe = probes.find(|probe| probe["name"] == "history").unwrap();
    let text = |key: &str| probe[key].as_str().unwrap().to_owned();
    (text("state"), text("detail"))
}

fn await_probe(sandbox: &Sandbox, state: &str, words: &str) {
    eventually(&format!("the history is {state}: {words}"), || {
        let probe = history_probe(sandbox);
        probe.0 == state && probe.1.contains(words)
    });
}

/// Runs a job that only a limit can be holding back, and gives its bytes.
fn run_limited_job(node: &Tenants, cgroup: &str) -> u64 {
    let stream = node.stream(cgroup, "");
    eventually("the limit holds it", || {
        let row = node.row("");
        row["binding"] == true && row["enforcement"] == "gate"
    });
    let bytes = stream.finish();
    await_ends(node);
    bytes
}

#[test]
fn a_full_disk_loses_no_record_and_stops_no_limit() {
    let node = Tenants::under(&[LIMIT]);
    let sandbox = &node.sandbox;
    let namespace = sandbox.attach(
        "unshare --mount sh -ec \
         'mkdir state; mount -t tmpfs -o size=2m none state; echo ready >&2; cat'",
    );
    let inside = format!("nsenter --target {} --mount --wd", namespace.pid());
    let start_daemon = || sandbox.attach(&format!("{inside} {}", daemon_command(&node)));
    let fill = || sandbox.attempt(&format!("{inside} sh -c 'cat /dev/zero >>state/filler'"));
    let saved = || {
        let command = format!("{inside} cordon jobs --state-dir state --format json");
        bytes_of(sandbox.json(&command).list("jobs"))
    };

    let daemon = start_daemon();
    let first = run_job(&node, "first");
    fill();
    let second = run_limited_job(&node, "second");
    await_probe(sandbox, "failed", "full");
    assert_eq!(bytes_of(&jobs(sandbox, "")), [second, first]);
    assert!(sandbox.attempt("cordon jobs").stderr.contains("full"));
    assert_eq!(saved(), [first]);

    sandbox.run(&format!("{inside} rm state/filler"));
    await_probe(sandbox, "active", "saving");
    assert_eq!(saved(), [second, first]);

    // A daemon must also start on a full disk, however the last one ended.
    fill();
    drop(daemon);
    assert_eq!(saved(), [second, first]);
    let daemon = start_daemon();
    assert_eq!(bytes_of(&jobs(sandbox, "")), [second, first]);
    sandbox.run(&format!("{inside} rm state/filler"));
    daemon.interrupt();
    fill();
    assert_eq!(saved(), [second, first]);
    let _daemon = start_daemon();
    let third = run_limited_job(&node, "third");
    assert_eq!(bytes_of(&jobs(sandbox, "")), [third, second, first]);
    sandbox.run(&format!("{inside} rm state/filler"));
    eventually("it is saved", || saved() == [third, second, first]);
}

#[test]
fn a_locked_file_holds_up_neither_a_listing_nor_a_limit() {
    let node = Tenants::under(&[LIMIT]);
    let sandbox = &node.sandbox;
    let _daemon = start_daemon(&node);
    let first = run_job(&node, "first");
    let mut shell = sandbox.spawn(
        "sqlite3 -cmd '.timeout 10000' -cmd 'BEGIN IMMEDIATE' -cmd '.shell echo held' \
         state/history.db",
    );
    shell.await_stdout("held");

    let second = run_limited_job(&node, "second");
    await_probe(sandbox, "failed", "locked");
    assert_eq!(bytes_of(&jobs(sandbox, "")), [second, first]);
    shell.wait();
    await_probe(sandbox, "active", "saving");
    assert_eq!(
        bytes_of(&jobs(sandbox, "--state-dir state")),
        [second, first]
    );
}

#[test]
fn a_newer_file_is_left_alone_and_a_new_one_begun_once_it_is_moved() {
    let node = Tenants::under(&[LIMIT]);
    let sandbox = &node.sandbox;
    sandbox.run(&format!(
        "install -D {PROJECT}/tests/fixtures/v1-history.db state/history.db"
    ));
    sql(sandbox, "PRAGMA user_version = 2");
    sandbox.run("cp state/history.db original");
    let reading = sandbox.attempt("cordon jobs --state-dir state");
    reading.assert_refused(2, &["history.db", "format 2"]);

    let _daemon = start_daemon(&node);
    let first = run_limited_job(&node, "first");
    await_probe(sandbox, "failed", "format 2");
    let listing = sandbox.attempt("cordon jobs --format csv");
    listing.assert_refused(1, &["earlier jobs are not listed", "format 2"]);
    assert!(listing.stdout.contains(&format!(",{first},")));
    let policy = sandbox.read("policy.toml");
    let suggestion = sandbox.attempt("cordon policy suggest -o policy.toml");
    suggestion.assert_refused(1, &["would miss some jobs", "format 2"]);
    assert_eq!(sandbox.read("policy.toml"), policy);

    sandbox.run("mv state/history.db moved && cmp moved original");
    await_probe(sandbox, "active", "saving");
    assert_eq!(bytes_of(&jobs(sandbox, "--state-dir state")), [first]);

    // One that the daemon has open can be moved too, and keeps its records.
    sandbox.run("mkdir archive && mv state/history.db archive");
    let second = run_job(&node, "second");
    // The first job may be in both, if its peak or its exit was noted after the move.
    assert_eq!(bytes_of(&jobs(sandbox, "--state-dir state"))[0], second);
    assert_eq!(bytes_of(&jobs(sandbox, "--state-dir archive")), [first]);
}

#[test]
fn a_folder_that_is_unusable_or_taken_is_refused() {
    let node = Tenants::under(&[]);
    let sandbox = &node.sandbox;
    let attempt = |flags: &str| {
        let mut outcome = sandbox.attempt(&format!("{} {flags}", daemon_command(&node)));
        outcome.stderr = outcome.stderr.lines().last().unwrap().into();
        outcome
    };
    attempt("--state-dir policy.toml").assert_refused(2, &["policy.toml", "not a folder"]);

    let _daemon = start_daemon(&node);
    attempt("--socket other.sock").assert_refused(1, &["another daemon", "state"]);
    let reading = sandbox.attempt("cordon jobs --state-dir missing");
    reading.assert_refused(2, &["there is no missing/history.db"]);
}
