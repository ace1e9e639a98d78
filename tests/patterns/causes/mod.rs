//! The rules that find syncs, spawns, locks, sleeps, page faults and clock calls.

mod clocks;
mod locks;
mod memory;
mod sleeps;
mod spawns;
mod syncs;

use cordon_model::syscalls::Candidate;
use serde_json::Value;

use crate::common::Sandbox;
use crate::written::analyse_plainly;

const PYTHON: &str = "/usr/bin/python3 -B";

/// The rule's candidate in a log.
fn found_in(log: &str, rule: &str) -> Option<Candidate> {
    let mut candidates = analyse_plainly(log).syscalls.candidates.into_iter();
    candidates.find(|candidate| candidate.rule == rule)
}

/// The fix that the rule advises for a log, or "" if it finds nothing.
fn fix_in(log: &str, rule: &str) -> String {
    found_in(log, rule).unwrap_or_default().fix
}

/// The fix that the rule advises for a command, or "" if it finds nothing.
fn recorded_fix(sandbox: &Sandbox, command: &str, rule: &str) -> String {
    sandbox.run(&format!("cordon record -o t -- {command}"));
    let report = sandbox.report();
    let fix = report.candidate(rule).map(|found| &found["fix"]);
    fix.and_then(Value::as_str).unwrap_or_default().into()
}

/// Checks that the rule finds this fix in its slow example, recorded and under strace, at this
/// function, and nothing in its fixed example. Returns the recorded candidate.
fn check_example(rule: &str, times: u64, fix: &str, function: &str) -> Value {
    let sandbox = Sandbox::new();
    let record = |version| sandbox.run(&format!("cordon record -o t -- {rule}-{version} {times}"));
    let slow_output = record("slow");
    let slow = sandbox.report();
    assert_eq!(slow_output, record("fixed"));
    assert_eq!(sandbox.report().candidate(rule), None);

    let found = slow.candidate(rule).expect("the slow example is found");
    assert_eq!(found["fix"], fix);
    assert!(
        found["call_sites"].to_string().contains(function),
        "{found}"
    );

    for flags in ["", "-T -ttt"] {
        sandbox.run(&format!("strace -f {flags} -o log {rule}-slow {times}"));
        let logged = sandbox.json("cordon report --format json log");
        let in_log = logged.candidate(rule).expect("it is found in a log too");
        assert!(!flags.is_empty() || in_log["wall_saved_ns"].is_null());
    }
    found.clone()
}
