//! The history of jobs, on a disk that stops answering.

use crate::common::verbs::*;
use crate::common::*;

/// A file system of the test's own at `state`, which is thawed and unmounted when this is dropped.
struct StateDisk<'a>(&'a Sandbox);

impl Drop for StateDisk<'_> {
    fn drop(&mut self) {
        self.0.attempt("fsfreeze -u state; umount -l state");
    }
}

#[test]
fn a_stuck_disk_holds_up_no_limit_and_loses_no_record() {
    let sandbox = Sandbox::new();
    let cgroup = Cgroup::new(&sandbox);
    sandbox.write("policy.toml", &limits(&cgroup, &[("", "rate = '1 MiB/s'")]));
    sandbox.run(
        "modprobe -a loop ext4 && truncate -s 16M disk && mkfs.ext4 -q disk && \
         mount --mkdir -o loop disk state",
    );
    let _daemon =
        sandbox.attach("cordon daemon --features rdma --policy policy.toml --state-dir state");
    let _disk = StateDisk(&sandbox);
    let await_history = |state: &str| {
        eventually(&format!("the history is {state}"), || {
            let snapshot = sandbox.top();
            let mut probes = snapshot.list("probes").iter();
            probes.any(|probe| probe["name"] == "history" && probe["state"] == state)
        });
    };

    sandbox.run("fsfreeze -f state");
    let command = format!(
        "cordon run --cgroup {} -- post_stream -s 16384",
        cgroup.path
    );
    let mut stream = Stream::start(&sandbox, &command);
    await_history("failed");
    assert_near(rates([&mut stream], 4.0), [1.0], 5.0);
    let bytes = stream.finish();
    // The file cannot be read, so the listing has only what is in memory, and fails for that.
    let listing = sandbox.attempt("cordon jobs --sum");
    assert!(listing.stdout.contains(&format!("({bytes} bytes)")));
    assert!(listing.stderr.contains("earlier jobs are not listed"));
    assert_eq!(listing.status, Some(1));

    sandbox.run("fsfreeze -u state");
    await_history("active");
    eventually("it is saved", || {
        sandbox.json("cordon jobs --format json --state-dir state")["jobs"][0]["bytes"] == bytes
    });
}
