//! Programs that were running before `check` was.

use crate::common::{Background, CORDON, Cgroup, Report, Sandbox, eventually};
use crate::verdicts::{CHECK, object_names};

fn waiting(sandbox: &Sandbox, command: &str) -> Background {
    let mut program = sandbox.spawn(command);
    program.await_stdout("waiting");
    program
}

fn check_the_rest(sandbox: &Sandbox, command: &str) -> Report {
    let mut program = waiting(sandbox, command);
    let mut cordon = sandbox.attach(&format!("{CHECK} -p {}", program.pid()));
    program.send_line();
    assert_eq!(program.finish(), "done\n");
    cordon.wait();
    sandbox.checked()
}

#[test]
fn a_process_is_checked_from_the_moment_of_attaching() {
    let report = check_the_rest(&Sandbox::new(), "hazards await_line bug");
    report.assert_verdicts(&["lock-order confirmed"]);
    assert_eq!(
        object_names(report.violation_in("backward")),
        ["planted_a", "planted_b"]
    );
}

#[test]
fn a_lock_from_before_attaching_leaves_a_verdict_only_possible() {
    check_the_rest(&Sandbox::new(), "hazards guarded_from_before")
        .assert_verdicts(&["lock-order possible"]);
}

#[test]
fn children_too_brief_to_probe_are_listed_as_unchecked() {
    check_the_rest(&Sandbox::new(), "hazards await_line bug_in_child")
        .assert_unchecked("joined the target");
}

#[test]
fn a_program_that_already_hangs_is_diagnosed() {
    let sandbox = Sandbox::new();
    let program = sandbox.spawn(&format!(
        "$(dirname {CORDON})/../programs/corpus/buggy/real-deadlock"
    ));
    let waiters = format!(
        "grep -h '^202 0x[0-9a-f]* 0x80 0x2 ' /proc/{}/task/*/syscall | wc -l",
        program.pid()
    );
    eventually("both threads wait for a mutex", || {
        sandbox.run(&waiters).trim() == "2"
    });
    let (report, _) = sandbox.check(&format!("--stop-on-deadlock -p {}", program.pid()));
    report.assert_verdicts(&["hang confirmed"]);
    let found = report.violation_in("backward");
    assert_eq!(
        (object_names(found), &found["deadlocked"]),
        (vec!["a", "b"], &true.into())
    );
}

#[test]
fn a_cgroup_is_checked_and_its_neighbour_is_not() {
    let sandbox = Sandbox::new();
    let cgroup = Cgroup::new(&sandbox);
    let programs = ["inside/deep", "outside"].map(|child| {
        let program = waiting(&sandbox, "hazards await_line bug");
        cgroup.adopt(child, program.pid());
        program
    });
    let inside = programs[0].pid();
    let mut cordon = sandbox.attach(&format!("{CHECK} --cgroup {}/inside", cgroup.path));
    assert_eq!(programs.map(Background::finish), ["done\n"; 2]);
    cordon.signal(nix::sys::signal::Signal::SIGINT);
    assert_eq!(cordon.wait(), Some(1));
    let report = sandbox.checked();
    let found = report.violation_in("backward");
    assert_eq!(
        (&found["count"], &found["threads"][0]["pid"]),
        (&1.into(), &inside.into())
    );
}
