//! Outputs on stdout, outputs that collide, and what a killed run leaves behind.

use nix::sys::signal::Signal;

use crate::common::*;

#[test]
fn a_dash_is_stdout_and_a_command_cannot_write_into_the_recording() {
    let sandbox = Sandbox::new();
    let report = sandbox.json(
        "set -o pipefail; cordon record -o - -- sh -c 'echo mine' 2>stderr | \
         tee t | cordon report --format json -o - -",
    );
    assert_eq!(report.count("write"), 1);
    assert_eq!(report["truncated"], false);
    assert_eq!(sandbox.read("stderr"), "mine\n");

    for command in [
        "check --format json -o - -- true",
        "top --format json -o - -- true",
        "top --format json -o - --replay - <t",
        "diff --format json -o - - t <t",
    ] {
        assert!(sandbox.json(&format!("cordon {command}")).0.is_object());
    }
    assert_eq!(sandbox.run("ls -A"), "stderr\nt\n");
}

#[test]
fn two_outputs_in_one_file_are_refused_before_anything_starts() {
    let sandbox = Sandbox::new();
    sandbox.run("echo precious >old; ln -s old link; ln -s . here");
    for (outputs, why) in [
        ("check -o new --record new", "the report goes there"),
        ("check -o ./new --record here/new", "the report goes there"),
        ("check -o old --record link", "the report goes there"),
        ("check -o - --record /dev/stdout", "the report goes there"),
        ("check -o - --record old >>old", "the report goes there"),
        ("record -o /dev/stderr", "stderr goes there"),
        ("record -o - >&-", "closed"),
    ] {
        let outcome = sandbox.attempt(&format!("cordon {outputs} -- touch ran"));
        outcome.assert_refused(2, &[why]);
    }
    assert_eq!(sandbox.run("ls -A; cat old"), "here\nlink\nold\nprecious\n");
    sandbox.run("cordon check -o /dev/null --record /dev/null -- true");
}

#[test]
fn even_sigkill_leaves_no_temporary_file() {
    let sandbox = Sandbox::new();
    sandbox.write("report", "precious");
    let mut cordon = sandbox.spawn("cordon check -o report -- sh -c 'echo begun; exec cat'");
    cordon.await_stdout("begun");
    cordon.signal(Signal::SIGKILL);
    cordon.wait();
    assert_eq!(sandbox.run("ls -A; cat report"), "report\nprecious");
}

/// The file system of message queues takes new files, but none without a name.
#[test]
fn a_file_system_with_no_unnamed_files_is_left_as_it_was() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.attempt(
        "mkdir queues; unshare -im sh -c 'mount -t mqueue none queues
         cordon check -o queues/report -- sh -c \"echo ran; kill -KILL \\$PPID\"; ls -A queues'",
    );
    assert_eq!(outcome.stdout, "ran\n", "{outcome:?}");
}
