//! Signals that are sent to cordon: the command gets each once, and the output is finished.

use nix::sys::signal::Signal;

use crate::common::*;

/// The ways to run a command under cordon. Each writes `t`.
pub const WRAPPERS: [&str; 4] = [
    "cordon record -o t",
    "cordon check --format json -o t",
    "cordon top --format json -o t",
    "cordon trace -o t",
];

/// Prints the number of each signal that it gets, and ends at the highest.
const PRINT_SIGNALS: &str = "
import signal
taken = signal.valid_signals()
signal.pthread_sigmask(signal.SIG_BLOCK, taken)
print('waiting', flush=True)
while (number := signal.sigwaitinfo(taken).si_signo) != signal.SIGRTMAX:
    print(number, flush=True)
";

/// Requires that `t` is whole, and that no temporary file is beside it.
pub fn assert_output_finished(sandbox: &Sandbox, wrapper: &str) {
    if wrapper.contains("record") {
        assert_eq!(sandbox.report()["truncated"], false);
    } else if wrapper.contains("trace") {
        assert!(sandbox.read("t").ends_with(" +++\n"));
    } else {
        assert_eq!(sandbox.json("cat t")["truncated"], false);
    }
    assert_eq!(sandbox.run("find . -name '.cordon*'; rm t"), "");
}

/// Runs `script` with cordon's pid in `$CORDON` and the command's in `$COMMAND`, and gives the
/// signals that the command then got, in order of number.
fn signals_received(sandbox: &Sandbox, wrapper: &str, script: &str) -> Vec<i32> {
    sandbox.write("print.py", PRINT_SIGNALS);
    let mut cordon = sandbox.spawn(&format!("setsid {wrapper} -- /usr/bin/python3 print.py"));
    cordon.await_stdout("waiting");
    // cordon passes signals on in order, so any that it repeats come before the last.
    sandbox.run(&format!(
        "set -e; CORDON={}; COMMAND=$(pgrep -P $CORDON); {script}; kill -RTMAX $CORDON",
        cordon.pid()
    ));
    let printed = cordon.finish();
    assert_output_finished(sandbox, wrapper);
    let mut numbers = Vec::from_iter(printed.lines().map(|line| line.parse().unwrap()));
    numbers.sort();
    numbers
}

#[test]
fn every_fatal_signal_reaches_the_command_once_whoever_it_was_sent_to() {
    let sandbox = Sandbox::new();
    let mut fatal = Vec::from_iter((1..=16).chain(24..=31));
    fatal.retain(|&number| number != libc::SIGKILL && number != libc::SIGWINCH);
    fatal.push(libc::SIGRTMIN());
    let list = Vec::from_iter(fatal.iter().map(i32::to_string)).join(" ");

    let [record, check, top, trace] = WRAPPERS;
    for (wrapper, receivers) in [
        (record, "$CORDON"),
        (record, "-$CORDON"),
        // As systemd and pkill send them.
        (record, "$CORDON $COMMAND"),
        (check, "$CORDON"),
        (check, "-$CORDON"),
        (top, "$COMMAND $CORDON"),
        (trace, "-$CORDON"),
    ] {
        let script = format!("for number in {list}; do kill -n $number -- {receivers}; done");
        let received = signals_received(&sandbox, wrapper, &script);
        assert_eq!(received, fatal, "{wrapper}, to {receivers}");
    }
}

#[test]
fn queued_signals_are_counted_and_one_to_the_group_does_not_hide_the_next() {
    let script = "kill -RTMIN -- -$CORDON; kill -RTMIN $CORDON; kill -RTMIN $CORDON";
    let received = signals_received(&Sandbox::new(), WRAPPERS[0], script);
    assert_eq!(received, [libc::SIGRTMIN(); 3]);
}

#[test]
fn without_privilege_a_check_still_passes_signals_on() {
    let sandbox = Sandbox::new();
    sandbox.open_to_all();
    let check = format!("{AS_NOBODY} ./{}", WRAPPERS[1]);
    let received = signals_received(&sandbox, &check, "kill -HUP $CORDON; kill -USR1 $CORDON");
    assert_eq!(received, [libc::SIGHUP, libc::SIGUSR1]);
}

#[test]
fn what_the_command_sends_to_its_parent_does_not_come_back() {
    let sandbox = Sandbox::new();
    let script = "cordon record -o t -- sh -c 'kill -USR1 $PPID; sleep 0.3; echo alive'";
    assert_eq!(sandbox.run(script), "alive\n");
}

#[test]
fn cordon_finishes_and_then_dies_as_the_command_did_with_no_core() {
    let sandbox = Sandbox::new();
    let signals = [
        Signal::SIGSEGV,
        Signal::SIGPIPE,
        Signal::SIGQUIT,
        Signal::SIGINT,
    ];
    for (wrapper, signal) in WRAPPERS.into_iter().zip(signals) {
        let command = format!("sh -c 'ulimit -c 0; kill -{} $$'", signal as i32);
        let mut cordon = sandbox.spawn(&format!("prlimit --core=1000000 {wrapper} -- {command}"));
        cordon.assert_killed_by(signal);
        assert_output_finished(&sandbox, wrapper);
    }
    let exits = sandbox.attempt("cordon record -o t -- sh -c 'exit 130'");
    assert_eq!(exits.status, Some(130));
}

#[test]
fn a_second_sigterm_leaves_a_command_that_ignores_the_first() {
    let sandbox = Sandbox::new();
    let script = "trap 'echo ignored' TERM; echo waiting; until read line; [ $? = 1 ]; do :; done";
    sandbox.write("stubborn", script);
    let mut cordon = sandbox.spawn("cordon record -o t -- bash --posix stubborn");
    cordon.await_stdout("waiting");
    for _ in 0..2 {
        assert!(cordon.is_running());
        cordon.signal(Signal::SIGTERM);
        cordon.await_stdout("ignored");
    }
    eventually("cordon leaves", || !cordon.is_running());
    cordon.assert_killed_by(Signal::SIGTERM);
    assert_output_finished(&sandbox, "record");
}

#[test]
fn a_script_stops_a_background_job_that_was_started_ignoring_the_signal() {
    let sandbox = Sandbox::new();
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let mut cordon = sandbox.spawn(&format!(
            "env --ignore-signal={signal} cordon record -o t -- sh -c 'echo waiting; read line'"
        ));
        cordon.await_stdout("waiting");
        cordon.signal(signal);
        eventually("cordon leaves", || !cordon.is_running());
        assert_output_finished(&sandbox, "record");
    }
}

#[test]
fn a_signal_ends_the_wait_for_descendants() {
    let sandbox = Sandbox::new();
    let mut cordon = sandbox.spawn("cordon record -o t -- sh -c 'exec 3<&0; cat <&3 & exit 7'");
    cordon.await_stderr("left behind");
    cordon.signal(Signal::SIGINT);
    eventually("cordon leaves", || !cordon.is_running());
    assert_eq!(cordon.wait(), Some(7));
    assert_output_finished(&sandbox, "record");
}

#[test]
fn any_signal_finishes_an_attached_run_but_for_one_that_nohup_ignores() {
    let sandbox = Sandbox::new();
    let mut program = sandbox.spawn("known_calls in-steps 9");
    program.await_stdout("step");
    let record = format!("cordon record -o t -p {}", program.pid());

    let mut cordon = sandbox.attach(&record);
    cordon.signal(Signal::SIGHUP);
    cordon.assert_killed_by(Signal::SIGHUP);
    assert_output_finished(&sandbox, &record);

    let mut cordon = sandbox.attach(&format!("nohup {record}"));
    cordon.signal(Signal::SIGHUP);
    program.send_line();
    eventually("the later calls are on disk", || {
        sandbox.report().count("getgid") == 9
    });
    cordon.signal(Signal::SIGUSR1);
    cordon.assert_killed_by(Signal::SIGUSR1);
    assert_output_finished(&sandbox, &record);
}

#[test]
fn a_trace_that_nobody_reads_can_still_be_stopped() {
    let sandbox = Sandbox::new();
    // The lines are many times what a pipe holds.
    let mut cordon =
        sandbox.spawn("cordon trace -o - -- sh -c 'known_calls rounds 9000; touch ended'");
    eventually("the command ends", || sandbox.path("ended").exists());
    eventually("cordon leaves", || {
        cordon.signal(Signal::SIGTERM);
        !cordon.is_running()
    });
}
