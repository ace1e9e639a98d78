//! `[[consolidate]]` tables, and `--fail-on`.

use cordon_model::syscalls::calibration::Calibration;
use cordon_policies::file::PolicyFile;
use cordon_policies::validate;

use crate::common::*;
use crate::prepared;
use crate::written::{analyse, log, summary};

#[test]
fn tables_tune_and_silence() {
    let start = r#"execve("/bin/app", [], 0) = 0;
                   open("/log/audit", O_WRONLY) = 3; open("/log/debug", O_WRONLY) = 4"#;
    let log = log(
        start,
        r#"write(3, "x", 1) = 1; write(4, "y", 1) = 1; write(4, ""..., 600) = 600"#,
        20,
    );
    for (keys, expected) in [
        ("", "small-writes buffer 19"),
        ("small_bytes = 1024", "small-writes buffer 58"),
        (
            "small_bytes = 1024\nignore = true\npath = '*/audit'",
            "small-writes buffer 39",
        ),
        ("min_occurrences = 21", ""),
        ("min_run = 21", ""),
        ("ignore = true", ""),
        ("ignore = true\nprocess = 'a*'", ""),
        ("ignore = true\nprocess = 'other'", "small-writes buffer 19"),
    ] {
        let policy = format!("[[consolidate]]\nrule = 'small-writes'\n{keys}");
        assert_eq!(
            summary(&analyse(&log, &policy, Calibration::default())),
            expected,
            "{keys}"
        );
    }
}

#[test]
fn a_bad_table_is_refused_by_line_and_cause() {
    for (keys, cause) in [
        ("rule = 'small-write'", "small-writes"),
        ("rule = '*'\nmin_occurences = 3", "min_occurrences"),
        ("rule = '*'\npath = '/a'", "ignore = true"),
        ("rule = '*'\nignore = true\npath = '[a'", "[a"),
        ("rule = '*'\nmin_run = 1", "min_run"),
        ("rule = 'seek-io'\nsequence = ['lseek', 'read']", "taken"),
        ("rule = 'mine'\nsequence = ['lseek', 'fread']", "fread"),
        (
            "rule = 'mine'\nsequence = ['lseek', 'read']\nsaves = '2'",
            "2us",
        ),
    ] {
        let file = PolicyFile::new("p.toml", format!("\n[[consolidate]]\n{keys}"));
        let message = validate(&[file]).map(drop).unwrap_err().to_string();
        assert!(
            message.starts_with("p.toml:") && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn a_sequence_of_the_users_own_comes_before_the_rules() {
    let sandbox = prepared();
    sandbox.record("", "frequent-sequence-slow 200");
    let report = sandbox.json(&format!(
        "cordon report --format json --policy {PROJECT}/examples/patterns/tuning.toml t"
    ));
    assert_eq!(report.findings(), [("locked-update", 200, 400)]);
    assert_eq!(report.list("candidates")[0]["time_saved_ns"], 200 * 800);
}

#[test]
fn fail_on_fails_for_what_is_found_and_not_silenced() {
    let sandbox = prepared();
    sandbox.record("", "small-writes-slow 200");
    let outcome = sandbox.attempt("cordon report --fail-on seek-io,small-writes t");
    outcome.assert_refused(1, &["small-writes", "200"]);
    assert!(outcome.stdout.contains("log_line"));
    sandbox.run("cordon report --fail-on seek-io t");
    sandbox.write(
        "quiet.toml",
        "[[consolidate]]\r\nrule = 'small-writes'\r\nignore = true\r\nfunction = 'log_*'\r\n",
    );
    sandbox.run("cordon report --fail-on small-writes --policy quiet.toml t");
    sandbox
        .attempt("cordon report --fail-on small_writes t")
        .assert_refused(2, &["small-writes"]);
    sandbox.record("--counts", "small-writes-slow 200");
    sandbox
        .attempt("cordon report --fail-on small-writes t")
        .assert_refused(2, &["--counts"]);
}
