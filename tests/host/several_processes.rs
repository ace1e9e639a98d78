//! `-p` with several processes, and `--children`.

use crate::common::*;

const NO_SUCH_PID: u32 = 4_194_303;

/// Each has three threads in all, which make 20 rounds on its cue.
fn waiting_program(sandbox: &Sandbox) -> Background {
    let mut program = sandbox.spawn("known_calls on-cue 20");
    program.await_stdout("waiting");
    program
}

#[test]
fn several_processes_count_once_each_and_the_run_ends_with_the_last() {
    let sandbox = Sandbox::new();
    for mode in MODES {
        let mut programs = [(); 3].map(|()| waiting_program(&sandbox));
        let [a, b, c] = programs.each_ref().map(Background::pid);
        let mut bystander = waiting_program(&sandbox);
        let mut cordon = sandbox.attach(&format!(
            "cordon record -o t {mode} -p '{a}, {NO_SUCH_PID}' -p \"$(ls /proc/{b}/task)\" \
             -p '{c} {a}'"
        ));
        cordon.await_stderr(&format!("no process {NO_SUCH_PID}"));
        bystander.send_line();
        bystander.finish();
        programs.rotate_left(1);
        for mut program in programs {
            assert!(cordon.is_running());
            program.send_line();
            program.finish();
        }
        cordon.finish();

        let report = sandbox.report();
        report.assert_rounds(9, 20);
        assert_eq!(report["target"], format!("processes {a}, {b}, {c}"));
    }
}

#[test]
fn a_bad_list_is_refused_with_its_cause() {
    let sandbox = Sandbox::new();
    for (target, why) in [
        ("-p nginx", "pidof"),
        ("-p ''", "nothing matched"),
        ("-p 1,0", "`0`"),
        ("-p 4194303,4194302", "no process 4194303"),
        ("-p $$", "cordon itself"),
        ("--children", "--pid"),
        ("--children -- true", "--children"),
        ("-p 4194303 -- true", "cannot be used"),
    ] {
        let outcome = sandbox.attempt(&format!("exec cordon record -o t {target}"));
        let is_refused = outcome.status == Some(2) && outcome.stderr.contains(why);
        assert!(is_refused, "{target}: {outcome:?}");
    }
}

#[test]
fn children_are_traced_on_request_and_otherwise_their_absence_is_reported() {
    let sandbox = Sandbox::new();
    for (flag, threads) in [("", 0), ("--children", 3), ("--children --counts", 3)] {
        let mut parent = sandbox.spawn("sh -c 'sh -c \"known_calls on-cue 20; true\"; true'");
        parent.await_stdout("waiting");
        let mut cordon = sandbox.attach(&format!("cordon record -o t {flag} -p {}", parent.pid()));
        if flag.is_empty() {
            assert!(cordon.await_stderr("--children").contains("known_calls"));
        }
        parent.send_line();
        cordon.finish();
        sandbox.report().assert_rounds(threads, 20);
        let is_warned = sandbox.run("cordon report t").contains("--children");
        assert_eq!(is_warned, flag.is_empty());
    }
}

/// A child that keeps forking until its cue. Each grandchild then makes one `getpgrp`, and their
/// number is printed.
const KEEPS_FORKING: &str = "
import os, select
if os.fork() != 0:
    os.wait()
    os._exit(0)
print('forking', flush=True)
cue, give_cue = os.pipe()
born = 0
while not select.select([0], [], [], 0.005 if born < 300 else None)[0]:
    born += 1
    if os.fork() == 0:
        os.close(give_cue)
        os.read(cue, 1)
        os.getpgrp()
        os._exit(0)
os.close(give_cue)
for _ in range(born):
    os.wait()
print(born, flush=True)
";

#[test]
fn no_child_that_is_born_during_the_attach_slips_through() {
    let sandbox = Sandbox::new();
    sandbox.write("forks.py", KEEPS_FORKING);
    let mut family = sandbox.spawn("/usr/bin/python3 forks.py");
    family.await_stdout("forking");
    let cordon = sandbox.attach(&format!(
        "cordon record -o t --children -p {}",
        family.pid()
    ));
    family.send_line();
    let born: u64 = family.finish().trim().parse().unwrap();
    cordon.finish();
    assert_eq!(sandbox.report().count("getpgrp"), born);
}

#[test]
fn cordon_leaves_itself_out_of_its_own_shells_children() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.attempt(
        "cordon record -o alone --duration 10ms -p $$
         cordon record -o t --duration 600ms --children -p $$; true",
    );
    assert_eq!(outcome.stderr, "ready\nready\n");
    assert_eq!(sandbox.report().count("bpf"), 0);
}

#[test]
fn a_check_finds_a_childs_bug_or_says_that_it_left_the_child_out() {
    let sandbox = Sandbox::new();
    for (flag, status, words) in [("", 0, "add --children"), ("--children", 1, "planted_a")] {
        let mut parent = sandbox.spawn("sh -c 'hazards await_line bug; true'");
        parent.await_stdout("waiting");
        let check = format!("cordon check -o report {flag} -p {}", parent.pid());
        let mut cordon = sandbox.attach(&check);
        if flag.is_empty() {
            cordon.await_stderr(words);
        }
        parent.send_line();
        assert_eq!(cordon.wait(), Some(status));
        assert!(sandbox.read("report").contains(words));
    }
}
