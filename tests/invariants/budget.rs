//! The budget of the uprobes on locks.

use std::fs;

use crate::common::{Background, Sandbox, eventually};
use crate::verdicts::CHECK;

/// Far below what the program costs, even on a busy host.
const SMALL_BUDGET: &str = "--uprobe-budget 0.5%";

/// The kernel copies each page of code in which it sets a breakpoint, and drops the copy with the last.
fn has_breakpoints(program: &Background) -> bool {
    let smaps = fs::read_to_string(format!("/proc/{}/smaps", program.pid())).unwrap();
    let mut is_libcs_code = false;
    smaps.lines().any(|line| {
        if line.contains(" r-xp ") || line.contains(" r--p ") || line.contains(" rw-p ") {
            is_libcs_code = line.contains(" r-xp ") && line.contains("libc.so");
        }
        is_libcs_code && line.starts_with("Anonymous:") && !line.ends_with(" 0 kB")
    })
}

fn attach(sandbox: &Sandbox, command: &str, flags: &str) -> (Background, Background) {
    let mut program = sandbox.spawn(command);
    program.await_stdout("waiting");
    let cordon = sandbox.spawn(&format!("{CHECK} {flags} -p {}", program.pid()));
    (program, cordon)
}

#[test]
fn uprobes_over_budget_come_off_and_leave_no_false_verdict() {
    let sandbox = Sandbox::new();
    let (mut program, mut cordon) = attach(&sandbox, "busy_locks", SMALL_BUDGET);
    let notice = cordon.await_stderr("taking the uprobes off");
    assert!(notice.contains("likely slowdown of"), "{notice}");
    eventually("the breakpoints have gone", || !has_breakpoints(&program));

    program.send_line();
    program.finish();
    assert_eq!(cordon.wait(), Some(0));
    let report = sandbox.checked();
    report.assert_verdicts(&[]);
    report.assert_unchecked("over their budget of 0.5%");
}

#[test]
fn a_hang_is_found_after_the_uprobes_have_come_off() {
    let sandbox = Sandbox::new();
    let flags = format!("{SMALL_BUDGET} --stop-on-deadlock");
    let (mut program, mut cordon) = attach(&sandbox, "busy_locks then_hang", &flags);
    cordon.await_stderr("taking the uprobes off");
    program.send_line();
    assert_eq!(cordon.wait(), Some(1));
    sandbox.checked().assert_verdicts(&["hang confirmed"]);
}

#[test]
fn the_default_budget_saves_a_program_that_gets_little_cpu() {
    let sandbox = Sandbox::new();
    let on_one_cpu = "taskset -c $(grep Cpus_allowed_list /proc/self/status | grep -o '[0-9]*$')";
    let _rival = sandbox.spawn(&format!("{on_one_cpu} stalls in_a_loop"));
    let starved = format!("{on_one_cpu} nice -n 8 stalls in_a_lock");
    let mut program = sandbox.spawn(&starved);
    program.await_stdout("ready");
    let mut cordon = sandbox.spawn(&format!("{CHECK} -p {}", program.pid()));
    let notice = cordon.await_stderr("taking the uprobes off");
    assert!(notice.contains("with the waits for a CPU"), "{notice}");
}

#[test]
fn only_uprobes_that_were_not_asked_for_have_a_default_budget() {
    let sandbox = Sandbox::new();
    for (flags, has_budget) in [("", true), ("--user-locks uprobe", false)] {
        let (program, mut cordon) = attach(&sandbox, "hazards await_line", flags);
        let notice = cordon.await_stderr("attaching uprobes");
        assert_eq!(
            notice.contains("over 25% of a core"),
            has_budget,
            "{notice}"
        );
        cordon.await_stderr("no slowdown");
        assert!(has_breakpoints(&program));
    }
}
