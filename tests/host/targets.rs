//! Attaching to processes and cgroups, and how a command is started and stopped.

use nix::sys::signal::Signal;

use crate::common::*;
use crate::exactness::recorded_calls;

#[test]
fn a_process_brings_its_threads_and_later_children_and_no_call_is_invented() {
    let sandbox = Sandbox::new();
    for mode in MODES {
        let mut program = sandbox.spawn("known_calls on-cue 200");
        program.await_stdout("waiting");
        let cordon = sandbox.attach(&format!("cordon record -o t {mode} -p {}", program.pid()));
        sandbox.run("known_calls rounds 5");
        program.send_line();
        cordon.finish();
        let report = sandbox.report();
        report.assert_rounds(3, 200);
        assert_eq!(
            report.count("read"),
            0,
            "it was entered before cordon attached"
        );
    }
}

#[test]
fn a_cgroup_brings_its_subtree_and_no_edge_spans_a_stay_outside() {
    let sandbox = Sandbox::new();
    let cgroup = Cgroup::new(&sandbox);
    for mode in MODES {
        let mut program = sandbox.spawn("known_calls in-steps 50");
        program.await_stdout("step");
        cgroup.adopt("in", program.pid());
        let cordon = sandbox.attach(&format!(
            "cordon record -o t {mode} --cgroup {}/in",
            cgroup.path
        ));
        for place in ["in/deep", "out", "in"] {
            await_sleep(program.pid());
            cgroup.adopt(place, program.pid());
            program.send_line();
            program.await_stdout("step");
        }
        cordon.interrupt();
        let report = sandbox.report();
        report.assert_rounds(2, 50);
        assert_eq!(report.edge("read", "getppid"), 0);
    }
}

pub fn await_sleep(pid: u32) {
    eventually("it sleeps", || {
        std::fs::read_to_string(format!("/proc/{pid}/stat"))
            .unwrap()
            .contains(") S ")
    });
}

#[test]
fn a_thread_that_sleeps_for_ever_loses_no_call() {
    let sandbox = Sandbox::new();
    for mode in MODES {
        let mut cordon = sandbox.spawn(&format!(
            "cordon record -o t {mode} --duration 2s -- known_calls sleep 5"
        ));
        cordon.await_stderr("waiting for the command");
        let report = sandbox.report();
        cordon.signal(Signal::SIGTERM);
        cordon.assert_killed_by(Signal::SIGTERM);
        report.assert_rounds(1, 5);
        assert_eq!(
            (report.count("pause"), &report["truncated"]),
            (1, &false.into())
        );
    }
}

#[test]
fn a_signal_reaches_the_command_and_the_recording_is_finished() {
    let sandbox = Sandbox::new();
    let mut cordon = sandbox.spawn("cordon record -o t -- known_calls sleep 5");
    cordon.await_stdout("asleep");
    cordon.signal(Signal::SIGINT);
    cordon.assert_killed_by(Signal::SIGINT);
    assert_eq!(sandbox.report()["truncated"], false);
    assert_eq!(
        recorded_calls(&sandbox)
            .iter()
            .filter(|call| call.syscall.name() == "getuid")
            .count(),
        5
    );
}

#[test]
fn the_command_keeps_its_streams_status_and_signals_and_gets_no_descriptor() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.attempt("echo in | cordon record -o t -- sh -c 'cat; exit 42'");
    assert_eq!(
        (outcome.status, &*outcome.stdout, &*outcome.stderr),
        (Some(42), "in\n", "")
    );
    for probe in [
        "ls /proc/self/fd",
        "grep -E '^Sig(Blk|Ign)' /proc/self/status",
    ] {
        assert_eq!(
            sandbox.run(&format!("cordon record -o t -- {probe}")),
            sandbox.run(probe)
        );
    }
}

#[test]
fn under_sudo_the_command_and_the_recording_are_the_invoking_users() {
    let sandbox = Sandbox::new();
    let script = "SUDO_UID=65534 SUDO_GID=65534 cordon record -o t -- sh -c 'id -u; id -G; \
        grep CapEff /proc/$$/status'";
    assert_eq!(
        sandbox.run(script),
        "65534\n65534\nCapEff:\t0000000000000000\n"
    );
    assert_eq!(sandbox.run("stat -c '%u %a' t"), "65534 600\n");
}
