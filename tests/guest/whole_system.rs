//! `--all`.

use crate::common::*;

#[test]
fn all_sees_every_process_but_cordon() {
    let sandbox = Sandbox::new();
    let cordon = sandbox.attach("cordon record -o t --all");
    sandbox.run("known_calls int80 3000");
    let own_pid = cordon.pid();
    cordon.interrupt();
    let report = sandbox.report();
    assert_eq!((report.edge("getppid", "getuid"), report.lost()), (3000, 0));
    assert!(
        report
            .list("processes")
            .iter()
            .all(|process| process["pid"] != own_pid)
    );
    eventually("nothing of cordon's is left", || {
        !sandbox.run("bpftool prog; bpftool map").contains("cordon")
    });
}

#[test]
fn a_trace_of_all_shows_what_sleeps_and_what_is_started() {
    let sandbox = Sandbox::new();
    let mut sleeper = sandbox.spawn("known_calls on-cue 1");
    sleeper.await_stdout("waiting");
    let cordon = sandbox.attach("cordon trace -o out -e read,execve --all");
    sandbox.run("/bin/echo one two");
    cordon.interrupt();
    let listing = sandbox.read("out");
    let pid = format!("{} ", sleeper.pid());
    let is_the_sleep = |line: &str| line.starts_with(&pid) && line.contains(" read(0<pipe:[");
    assert!(listing.lines().any(is_the_sleep), "{listing}");
    assert!(
        listing.contains(r#"["/bin/echo", "one", "two"]"#),
        "{listing}"
    );
}

#[test]
fn a_tracer_in_a_pid_namespace_counts_a_cgroup_outside_it() {
    let sandbox = Sandbox::new();
    let cgroup = Cgroup::new(&sandbox);
    let mut program = sandbox.spawn("known_calls in-steps 7");
    program.await_stdout("step");
    cgroup.adopt("job", program.pid());
    let record = format!("cordon record -o t --duration 3s --cgroup {}", cgroup.path);
    let cordon = sandbox.attach(&format!("unshare --pid --fork --mount-proc {record}"));
    program.send_line();
    cordon.finish();
    let report = sandbox.report();
    report.assert_rounds(1, 7);
    assert!(report.list("processes")[0]["pid"].is_null());
}

#[test]
fn top_of_all_reads_a_daemon_of_all() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.attach("cordon daemon --features rdma");
    let report = sandbox.json("cordon top --once --format json --all");
    assert_eq!(
        (report.total(), &report["target"]),
        (0, &"all processes".into())
    );
}
