//! A lock that a thread leaves held is confirmed only if somebody can still wait for it.

use crate::common::Sandbox;

/// They spend their time asleep, so they run side by side.
fn assert_verdict(cases: &[&str], expected: Option<&str>) {
    let test = |steps: &str| {
        let (report, outcome) = Sandbox::new().check(&format!("-- abandoning {steps}"));
        let violations = report.list("violations").iter();
        let found: Vec<_> = violations
            .filter(|found| found["kind"] == "exit-holding-lock")
            .map(|found| (found["confidence"].as_str(), found["count"].as_u64()))
            .collect();
        let wanted = Vec::from_iter(expected.map(|confidence| (Some(confidence), Some(1))));
        assert_eq!(found, wanted, "{steps}: {:#}", report.0);
        let status = i32::from(expected == Some("confirmed"));
        assert_eq!(outcome.status, Some(status), "{steps}");
    };
    std::thread::scope(|scope| {
        for steps in cases {
            scope.spawn(|| test(steps));
        }
    });
}

#[test]
fn it_is_confirmed_if_another_thread_can_wait() {
    let cases = [
        "global abandon",
        "heap abandon time-out",
        "heap abandon wait-in-thread run-on",
    ];
    assert_verdict(&cases, Some("confirmed"));
}

#[test]
fn it_is_possible_if_nothing_shows_that() {
    let cases = [
        "heap use abandon",
        "heap use abandon run-on",
        "stack use abandon run-on",
    ];
    assert_verdict(&cases, Some("possible"));
}

#[test]
fn it_is_no_violation_if_nobody_can_wait() {
    let cases = [
        "thread-local abandon",
        "mapped abandon-unreadable",
        "stack take start-sleeper end-main-thread",
        "global abandon-at-exit",
        "global abandon-at-exit exit-in-thread",
        "global take end-main-thread",
    ];
    assert_verdict(&cases, None);
}

#[test]
fn a_global_needs_no_symbol() {
    let sandbox = Sandbox::new();
    sandbox.run("strip -o stripped $(type -P abandoning)");
    let (report, _) = sandbox.check("-- ./stripped global abandon");
    report.assert_verdicts(&["exit-holding-lock confirmed"]);
}

#[test]
fn the_jvm_shuts_down_without_blame() {
    let (report, outcome) = Sandbox::new().check("-- java -version");
    report.assert_verdicts(&[]);
    assert_eq!(outcome.status, Some(0));
}
