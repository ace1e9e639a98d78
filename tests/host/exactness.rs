//! Programs whose calls are known by construction, and the faults that other tracers shipped.

use std::fs::File;

use cordon_model::{Call, Event};

use crate::common::*;

fn in_both_modes(command: &str, check: impl Fn(&Report)) {
    let sandbox = Sandbox::new();
    for mode in MODES {
        check(&sandbox.record(mode, command));
    }
}

pub fn recorded_calls(sandbox: &Sandbox) -> Vec<Call> {
    let mut calls = Vec::new();
    let keep = |event| {
        if let Event::Call(call) = event {
            calls.push(call);
        }
    };
    cordon_store::read_recording(File::open(sandbox.path("t")).unwrap(), keep).unwrap();
    calls
}

#[test]
fn threads_of_children_are_followed_and_a_clone_invents_no_call() {
    in_both_modes("known_calls forks 500", |report| {
        report.assert_rounds(12, 500);
        assert_eq!(
            [
                report.count("execve"),
                report.count("clone"),
                report.count("clone3")
            ],
            [1, 3, 12]
        );
        assert_eq!([report.count("exit"), report.count("exit_group")], [12, 4]);
        let edges: u64 = report
            .list("edges")
            .iter()
            .map(|edge| edge["count"].as_u64().unwrap())
            .sum();
        assert_eq!(
            edges,
            report.total() - 16,
            "each thread's calls but its first have an edge"
        );
    });
}

#[test]
fn a_descendant_that_outlives_the_command_is_followed() {
    in_both_modes("known_calls orphan 10", |report| {
        report.assert_rounds(1, 10)
    });
}

#[test]
fn a_32_bit_program_has_i386_names_and_nothing_precedes_its_execve() {
    in_both_modes("i386", |report| {
        assert_eq!(
            report.counts(),
            [
                ("execve".into(), 1),
                ("getpid".into(), 3),
                ("exit".into(), 1)
            ]
            .into()
        );
        assert_eq!(
            [
                report.edge("execve", "getpid"),
                report.edge("getpid", "getpid")
            ],
            [1, 2]
        );
    });
}

#[test]
fn the_abi_is_decided_call_by_call() {
    in_both_modes("known_calls int80 20", |report| {
        assert_eq!(
            [
                report.count("getppid"),
                report.count("getuid"),
                report.count("semget")
            ],
            [20, 20, 0]
        );
    });
}

#[test]
fn exec_from_another_thread_is_one_execve_and_tracing_goes_on() {
    in_both_modes("known_calls exec-from-thread 100", |report| {
        report.assert_rounds(1, 100);
        assert_eq!(
            [report.count("execve"), report.edge("execve", "brk")],
            [2, 2]
        );
    });
}

#[test]
fn a_recycled_tid_inherits_no_history() {
    in_both_modes("unshare --pid --fork known_calls same-tid 30", |report| {
        assert_eq!(
            [report.edge("getuid", "exit"), report.edge("exit", "getuid")],
            [30, 0]
        );
    });
}

#[test]
fn a_pid_namespace_around_tracer_or_target_changes_nothing() {
    in_both_modes("unshare --pid --fork known_calls threads 100", |report| {
        report.assert_rounds(4, 100)
    });
    let sandbox = Sandbox::new();
    for mode in MODES {
        let outside = sandbox.record(mode, "known_calls rounds 100");
        sandbox.run(&format!(
            "unshare --pid --fork --mount-proc cordon record -o t {mode} -- known_calls rounds 100"
        ));
        assert_eq!(sandbox.report().counts(), outside.counts());
    }
}

#[test]
fn a_restart_counts_but_is_no_error_and_sigreturn_adds_no_node() {
    in_both_modes("known_calls restart", |report| {
        assert_eq!(
            [report.count("readv"), report.count("rt_sigreturn")],
            [2, 2]
        );
        assert_eq!(
            [
                report.errors("readv").unwrap_or(0),
                report.errors("rt_sigreturn").unwrap_or(0)
            ],
            [0, 0]
        );
        assert!(
            report
                .counts()
                .keys()
                .all(|name| !name.starts_with("syscall_"))
        );
    });
}

#[test]
fn calls_that_seccomp_denies_do_not_count() {
    in_both_modes("known_calls denied 10", |report| {
        assert_eq!(
            [report.count("getuid"), report.edge("getppid", "getgid")],
            [0, 10]
        );
    });
}

#[test]
fn numbers_that_no_kernel_knows_still_count() {
    in_both_modes("known_calls invalid", |report| {
        assert_eq!(report.edge("syscall_invalid", "syscall_1000"), 1)
    });
}

#[test]
fn a_killed_thread_loses_no_call() {
    let sandbox = Sandbox::new();
    for mode in MODES {
        let mut cordon = sandbox.spawn(&format!(
            "cordon record -o t {mode} -- known_calls killed 7"
        ));
        cordon.assert_killed_by(nix::sys::signal::Signal::SIGKILL);
        sandbox.report().assert_rounds(1, 7);
    }
}

#[test]
fn arguments_are_kept_and_a_path_is_right_or_unknown() {
    let sandbox = Sandbox::new();
    sandbox.record("", "known_calls paths");
    let calls = recorded_calls(&sandbox);
    let named = |name: &str| {
        calls
            .iter()
            .filter(|call| call.syscall.name() == name)
            .collect::<Vec<_>>()
    };
    let text = |path: &Option<Box<[u8]>>| {
        path.as_ref()
            .map(|path| String::from_utf8(path.to_vec()).unwrap())
    };

    let rename = named("rename")[0];
    assert_eq!(text(&rename.path).unwrap(), "/no/such/old");
    assert_eq!(
        text(&rename.path2).unwrap(),
        "/no/such/new",
        "its page was not resident at entry"
    );
    assert_eq!(
        text(&named("execve")[1].path).unwrap(),
        "/bin/true",
        "nor was this one, and exec unmapped it"
    );
    assert_eq!(
        named("rmdir")
            .iter()
            .map(|call| text(&call.path))
            .collect::<Vec<_>>(),
        [None, None]
    );
    let read = named("pread64")
        .into_iter()
        .find(|call| call.args.fd == 77)
        .unwrap();
    assert_eq!(
        (read.args.len, read.args.offset, read.errno()),
        (123, 456, Some(9))
    );
    assert_eq!(
        (
            named("exit_group")[0].result,
            named("exit_group")[0].duration_ns
        ),
        (None, None)
    );
}

#[test]
fn threads_are_merged_in_order_of_return() {
    let sandbox = Sandbox::new();
    sandbox.record("", "known_calls threads 2000");
    let calls = recorded_calls(&sandbox);
    let ends: Vec<u64> = calls
        .iter()
        .filter_map(|call| Some(call.start_ns + call.duration_ns?))
        .collect();
    // A call that returns just as a round begins may be placed after that round's later ones.
    assert!(ends.windows(2).filter(|pair| pair[0] > pair[1]).count() <= 8);
}

#[test]
fn a_brief_process_has_call_sites_and_its_pipes_and_sleeps_are_known() {
    let sandbox = Sandbox::new();
    let report = sandbox.record("", "sh -c 'small-writes-slow 50 | cat; sleep 0.01'");
    let candidate = report
        .list("candidates")
        .iter()
        .find(|candidate| candidate["rule"] == "small-writes")
        .unwrap();
    assert_eq!(candidate["call_sites"][0]["function"], "log_line");
    let calls = recorded_calls(&sandbox);
    let first = |name: &str| {
        calls
            .iter()
            .find(|call| call.syscall.name() == name)
            .unwrap()
    };
    assert_eq!(
        [first("pipe2").args.fd + 1, first("pipe2").args.fd2],
        [4; 2]
    );
    assert_eq!(
        first("clock_nanosleep").off_cpu,
        Some(cordon_model::OffCpu::Slept)
    );
}
