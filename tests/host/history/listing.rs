//! `cordon jobs`, and the Slurm epilog.

use std::fs;

use super::*;

/// It has two runs of job 101, a pod, and job 102, which was left open in another boot.
fn with_fixture() -> Tenants {
    let node = Tenants::under(&[LIMIT]);
    node.sandbox.run(&format!(
        "install -D -m 640 {PROJECT}/tests/fixtures/v1-history.db state/history.db"
    ));
    node
}

#[test]
fn a_history_of_format_1_opens_whole() {
    let node = with_fixture();
    let sandbox = &node.sandbox;
    let list = |flags: &str| sandbox.run(&format!("TZ=UTC cordon jobs --state-dir state {flags}"));
    let forms = [
        "",
        "101 --sum",
        "102 --sum",
        "--format csv",
        "--format json",
    ]
    .map(list);
    insta::with_settings!({snapshot_path => "../snapshots"}, {
        insta::assert_snapshot!("v1_history", forms.join("\n"));
    });
    sandbox.run(&format!(
        "cmp state/history.db {PROJECT}/tests/fixtures/v1-history.db"
    ));

    let saved = bytes_of(&jobs(sandbox, "--state-dir state --sort bytes"));
    let _daemon = start_daemon(&node);
    assert_eq!(bytes_of(&jobs(sandbox, "--sort bytes")), saved);
    // Only a daemon reads a record whole, and ending the open one shows that it could.
    await_ends(&node);
}

#[test]
fn a_long_listing_agrees_with_sqlite_and_says_what_it_leaves_out() {
    let node = with_fixture();
    let sandbox = &node.sandbox;
    sql(
        sandbox,
        "DELETE FROM jobs;
         INSERT INTO jobs (cgroup, kind, name, user, uid, started_ms, ended_ms, seen_ms, bytes,
                           has_several_users, comm, devices, processes, latencies, failures, peers,
                           has_more_peers, has_gap)
         SELECT '/slurmstepd.scope/job_' || value, 'slurm', value, 'gone' || (value % 3), value % 3,
                value * 1000, value * 1000 + value % 7 * 1001, 0, value * 7919 % 10007,
                0, '', '[]', 1, '{}', '{}', '[]', 0, 0
         FROM generate_series(1, 5500)",
    );
    let _daemon = start_daemon(&node);
    for (flags, clauses) in [
        ("", "ORDER BY ended_ms DESC"),
        ("--sort BYTES --limit 9", "ORDER BY bytes DESC LIMIT 9"),
        (
            "--user gone2 --since '1970-01-01 01:00' --until 1970-01-01T01:02:00Z",
            "WHERE uid = 2 AND ended_ms >= 3600000 AND started_ms <= 3720000 ORDER BY ended_ms DESC",
        ),
        ("'Job 77'", "WHERE name = '77'"),
    ] {
        let names = sandbox.run(&format!(
            "TZ=UTC cordon jobs --format csv {flags} | cut -d, -f2 | sed 1d"
        ));
        let expected = sql(sandbox, &format!("SELECT name FROM jobs {clauses}"));
        assert_eq!(names.trim(), expected, "{flags}");
    }

    let table = sandbox.run("cordon jobs");
    assert_eq!(table.matches("  job ").count(), 1 + 50, "{table}");
    assert!(table.ends_with("5450 more left out; `--limit all` lists every job.\n"));
    let cut = sandbox.json("cordon jobs --format json --user 0 --limit 3");
    assert_eq!(
        (cut.list("jobs").len(), &cut["left_out"]),
        (3, &1830.into())
    );
    sandbox.run("set -o pipefail; cordon jobs --format json | head -n 1");
    let backwards = sandbox.attempt("cordon jobs --since 1h --until 2h");
    backwards.assert_refused(2, &["later than --until"]);
}

#[test]
fn hostile_names_stay_text() {
    let node = Tenants::under(&[LIMIT]);
    let sandbox = &node.sandbox;
    let _daemon = start_daemon(&node);
    let unit = "=cmd|'x',\"y\"\x1b[2J\r\u{202e};--.service";
    sandbox.write("cgroup", &format!("{}/{unit}", node.cgroup.path));
    fs::copy(verbs::built("post_shapes"), sandbox.path("@a\n,\x1b]0;b")).unwrap();
    sandbox.run(&format!(
        r#"{} cordon run --cgroup "$(cat cgroup)" -- ./@a* partly"#,
        verbs::on_fake_provider()
    ));
    await_ends(&node);

    assert_eq!(jobs(sandbox, "--state-dir state")[0]["name"], unit);
    assert_eq!(jobs(sandbox, r#""$(cat cgroup)""#).len(), 1);
    for (flags, lines) in [("", 3), ("--sum", 1), ("--format csv", 2)] {
        let text = sandbox.run(&format!("cordon jobs {flags} | tee listing"));
        let is_plain = |c: char| c == '\n' || c == ' ' || c.is_ascii_graphic();
        assert!(text.chars().all(is_plain), "{text:?}");
        assert_eq!(text.lines().count(), lines, "{text}");
    }
    let cells =
        sandbox.run("sqlite3 :memory: '.import --csv listing t' 'SELECT name, comm FROM t'");
    assert_eq!(
        cells.trim(),
        r#"'=cmd|'x',"y"\u{1b}[2J\r\u{202e};--.service|'@a\n,\u{1b}]0;b"#
    );
}

#[test]
fn a_daemon_with_no_state_folder_lists_its_live_jobs_to_readers_only() {
    let node = Tenants::under(&[LIMIT]);
    let sandbox = &node.sandbox;
    sandbox.open_to_all();
    let _daemon = node.daemon();
    let bytes = run_job(&node, "brief");
    assert_eq!(bytes_of(&jobs(sandbox, "")), [bytes]);
    let listing = sandbox.attempt("cordon jobs");
    listing.assert_refused(0, &["keeps no history", "--state-dir"]);
    let stranger = sandbox.attempt(&format!("{AS_NOBODY} ./cordon jobs"));
    stranger.assert_refused(1, &["permission denied"]);
}

#[test]
fn with_no_daemon_the_services_folder_is_read() {
    let node = with_fixture();
    let with_var_lib = |setup: &str| {
        node.sandbox.attempt(&format!(
            "unshare --mount sh -ec 'mount -t tmpfs none /var/lib; {setup}; cordon jobs 102'"
        ))
    };
    with_var_lib("true").assert_refused(1, &["no daemon", "--state-dir"]);
    let listing = with_var_lib("cp -r state /var/lib/cordon");
    listing.assert_refused(0, &["no daemon", "reads /var/lib/cordon/history.db"]);
    assert!(listing.stdout.contains("job 102"), "{listing:?}");
}

#[test]
fn the_epilog_prints_and_logs_one_line_and_never_fails() {
    let node = with_fixture();
    let sandbox = &node.sandbox;
    sandbox.write("logger", "#!/bin/sh\necho \"$@\" >>syslog\n");
    sandbox.run(&format!(
        r#"sed "s,/usr/bin/cordon,{CORDON},; s,export PATH=,&$PWD:," \
            {PROJECT}/packaging/deploy/slurm-epilog.sh >epilog && chmod 755 epilog logger"#
    ));
    let epilog = |variables: &str| {
        sandbox.run(&format!(
            "env -i CORDON_SOCKET=$CORDON_SOCKET {variables} ./epilog 2>&1"
        ))
    };
    assert_eq!(epilog("SLURM_JOB_ID=4294967294"), "");

    let _daemon = start_daemon(&node);
    let bytes = run_job(&node, "slurmstepd.scope/sEKNKTV3WPV500/step_0");
    let line = epilog("SLURM_JOB_ID=9 SLURM_JOB_SLUID=sEKNKTV3WPV500");
    assert!(line.starts_with("job 9 of root: sent "), "{line}");
    assert!(line.contains(&format!("({bytes} bytes)")), "{line}");
    assert_eq!(sandbox.read("syslog"), format!("-t cordon -- {line}"));

    run_job(&node, "101.service");
    let both = epilog("SLURM_JOB_ID=101 SLURM_JOB_SLUID=s0000000000000");
    assert!(
        both.contains("(3000000000 bytes) in 11:00 over 2 runs"),
        "{both}"
    );
    let requeued = epilog("SLURM_JOB_ID=101 SLURM_JOB_START_TIME=1772370000");
    assert!(
        requeued.contains("(2000000000 bytes) in 1:00;"),
        "{requeued}"
    );
    for variables in [
        "",
        "SLURM_JOB_ID=--help",
        "SLURM_JOB_ID=5 SLURM_JOB_START_TIME=09",
    ] {
        assert_eq!(epilog(variables), "");
    }
}
