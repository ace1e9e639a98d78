//! The verdict and the exit status, for each way in which a program or a check can end.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::common::{AS_NOBODY, Sandbox, eventually};
use crate::hangs::ProcessGroup;
use crate::verdicts::CHECK;

const RECORDED: &str = "--record t";

/// Requires that the recording has the report's ending, and gives its verdict.
#[track_caller]
fn last_line(sandbox: &Sandbox) -> String {
    assert_eq!(sandbox.report()["ending"], sandbox.checked()["ending"]);
    let text = sandbox.run("cordon report t");
    assert!(!text.contains("No violations"), "{text}");
    // `report` goes on to other topics.
    let section = text
        .split("\n\n")
        .find(|part| part.starts_with("checked: "));
    section.unwrap().lines().last().unwrap().to_owned()
}

fn killed_by(signal: Signal) -> Value {
    json!({"killed": {"signal": signal as i32, "dumped_core": false}})
}

#[test]
fn only_a_program_that_succeeds_has_no_violations() {
    let sandbox = Sandbox::new();
    let clean = sandbox.attempt("cordon check -- hazards");
    assert!(clean.stderr.ends_with("\nNo violations.\n"), "{clean:?}");

    for (script, status, words) in [
        (
            "exit 7",
            json!({"exited": {"code": 7}}),
            "exited with status 7",
        ),
        (
            "kill -KILL $$",
            killed_by(Signal::SIGKILL),
            "was killed by SIGKILL",
        ),
        (
            "kill -SEGV $$",
            killed_by(Signal::SIGSEGV),
            "crashed, and was killed by SIGSEGV",
        ),
    ] {
        let arguments = format!("{RECORDED} -- sh -c '{script}'");
        let (report, _) = sandbox.check_with("ulimit -c 0;", &arguments);
        assert_eq!(
            report["ending"],
            json!({"status": status, "still_runs": false, "was_interrupted": false})
        );
        assert_eq!(
            last_line(&sandbox),
            format!("No violation was found. The program {words}.")
        );
    }
}

#[test]
fn an_attached_process_that_is_killed_is_said_to_be() {
    let sandbox = Sandbox::new();
    let mut program = sandbox.spawn("hazards await_line");
    program.await_stdout("waiting");
    let mut cordon = sandbox.attach(&format!("{CHECK} {RECORDED} -p {}", program.pid()));
    program.signal(Signal::SIGKILL);
    assert_eq!(cordon.wait(), Some(0));
    assert_eq!(
        sandbox.checked()["ending"]["status"],
        killed_by(Signal::SIGKILL)
    );
    assert!(last_line(&sandbox).ends_with("The program was killed by SIGKILL."));
}

#[test]
fn a_running_program_has_its_waiters_counted() {
    let sandbox = Sandbox::new();
    let mut program = sandbox.spawn("stalls behind_a_sleeper");
    program.await_stdout("ready");
    let once = format!("{RECORDED} --once -p {}", program.pid());
    eventually("both threads are counted", || {
        let (_, outcome) = sandbox.check(&once);
        assert_eq!(outcome.status, Some(0), "{outcome:?}");
        assert!(!outcome.stderr.contains("ready"), "{outcome:?}");
        last_line(&sandbox).ends_with("still runs, and 2 threads have been waiting for a lock.")
    });
}

#[test]
fn a_duration_ends_the_check_and_not_the_command() {
    let sandbox = Sandbox::new();
    let mut cordon = sandbox.spawn(&format!(
        "{CHECK} {RECORDED} --duration 10ms -- hazards await_line"
    ));
    cordon.await_stderr("waiting for the command to end");
    assert!(last_line(&sandbox).ends_with("The program still runs."));
    cordon.send_line();
    assert_eq!(cordon.finish(), "waiting\ndone\n");
}

#[test]
fn a_daemon_is_followed_aloud_and_is_said_to_run_on() {
    let sandbox = Sandbox::new();
    let command = format!("{CHECK} {RECORDED} -- sh -c 'stalls behind_a_sleeper &'");
    let mut group = ProcessGroup::start(&sandbox, &command);
    group.0.await_stderr("still following the descendants");
    group.0.signal(Signal::SIGINT);
    assert_eq!(group.0.wait(), Some(0));
    let line = last_line(&sandbox);
    assert!(
        line.contains("exited with status 0, but some of its processes still run"),
        "{line}"
    );
}

#[test]
fn a_possible_hang_stands_if_the_program_is_killed_and_falls_if_it_finishes() {
    let sandbox = Sandbox::new();
    let end_with = |signal| {
        let mut cordon = sandbox.spawn(&format!("{CHECK} -- stalls for_a_signal"));
        let pid = cordon.await_stdout("ready").replace("ready", "");
        cordon.await_stderr("hang (possible)");
        sandbox.run(&format!("kill -{signal} {pid}"));
        cordon.wait();
        sandbox.checked()
    };
    end_with("KILL").assert_verdicts(&["hang possible"]);
    end_with("USR1").assert_verdicts(&[]);
}

#[test]
fn a_killed_program_shows_where_its_idle_threads_were() {
    let outcome = Sandbox::new().attempt("cordon check -- timeout 2.5 stalls behind_a_sleeper");
    assert_eq!(outcome.status, Some(124), "{outcome:?}");
    assert!(outcome.stderr.contains("wait_for_work"), "{outcome:?}");
}

#[test]
fn a_hung_program_that_outlives_sigterm_still_gets_its_report() {
    let sandbox = Sandbox::new();
    let mut group = ProcessGroup::start(&sandbox, "cordon check -- stalls past_sigterm");
    group.0.await_stderr("(confirmed)");
    group.0.signal(Signal::SIGTERM);
    let line = group.0.await_stderr("Violations: 1 confirmed");
    assert!(line.contains("still runs, and 1 thread has"), "{line}");
}

#[test]
fn one_look_needs_no_privilege_but_fails_on_anothers_process() {
    let sandbox = Sandbox::new();
    sandbox.open_to_all();
    sandbox.run("cp $(type -P stalls) .");
    let as_nobody =
        |arguments: &str| sandbox.attempt(&format!("{AS_NOBODY} ./cordon check {arguments}"));

    let mut own = sandbox.spawn(&format!("{AS_NOBODY} ./stalls behind_a_sleeper"));
    own.await_stdout("ready");
    as_nobody(&format!("-p {}", own.pid())).assert_refused(1, &["--once", "your own"]);
    assert_eq!(
        as_nobody(&format!("--once -p {}", own.pid())).status,
        Some(0)
    );

    for state in ["behind_a_sleeper", "in_a_loop"] {
        let mut roots = sandbox.spawn(&format!("stalls {state}"));
        roots.await_stdout("ready");
        let outcome = as_nobody(&format!("--once -p {}", roots.pid()));
        assert!(
            outcome.status == Some(1)
                && outcome.stdout.contains("may not trace it")
                && outcome.stdout.contains("Nothing was checked."),
            "{outcome:?}"
        );
    }
}

#[test]
fn one_look_takes_suppressions_and_refuses_rules() {
    let sandbox = Sandbox::new();
    let program = sandbox.spawn("sleep 100");
    let once = format!("cordon check --once --policy p.toml -p {}", program.pid());
    sandbox.write(
        "p.toml",
        "[[invariant]]\nsuppress = 'hang'\nfunction = 'f'\n",
    );
    sandbox.run(&once);
    sandbox.write("p.toml", "[[invariant]]\nopen = 'f'\nclose = 'g'\n");
    sandbox
        .attempt(&once)
        .assert_refused(2, &["--once", "--policy"]);
}
