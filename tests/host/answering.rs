//! Whatever is stuck or broken around the daemon, it answers, its limits hold and its counts add
//! up.

use std::fs;

use serde_json::Value;

use crate::common::verbs::*;
use crate::common::*;
use crate::pacing::Tenants;

const LIMIT: [(&str, &str); 1] = [("", "rate = '100 MiB/s'")];

/// The fake provider is hundreds of times faster than the limit, so a busy machine cannot blur the
/// difference. The range leaves room for a burst, and for a sender that is short of CPU time.
#[track_caller]
fn assert_limited(stream: &mut Stream) {
    let [rate] = rates([stream], 1.0);
    assert!((50.0..125.0).contains(&rate), "{rate} MiB/s");
}

fn assert_release_works(tenants: &Tenants, stream: &mut Stream) {
    tenants.sandbox.run("cordon release --all");
    eventually("the limit is lifted", || {
        rates([&mut *stream], 0.2)[0] > 300.0
    });
}

#[track_caller]
fn assert_counted(tenants: &Tenants, stream: Stream) {
    let pid = stream.0.pid();
    let bytes = stream.finish();
    let live = tenants.sandbox.top();
    assert_eq!(
        (live.rdma_totals(|row| row["pid"] == pid).bytes, live.lost()),
        (bytes, 0)
    );
}

fn probe(tenants: &Tenants, name: &str) -> Value {
    tenants
        .sandbox
        .top()
        .list("probes")
        .iter()
        .find(|probe| probe["name"] == name)
        .cloned()
        .unwrap_or_default()
}

#[test]
fn a_name_lookup_that_never_returns_holds_nothing_up() {
    let tenants = Tenants::under(&[LIMIT[0], ("", "rate = '1 MiB/s', user = 'nobody'")]);
    tenants.sandbox.open_to_all();
    // The C library waits for a writer when it opens these.
    let mounts =
        "mkfifo silent && mount --bind silent /etc/passwd && mount --bind silent /etc/group";
    let daemon = tenants.sandbox.attach(&format!(
        "unshare -m sh -c '{mounts} && exec {}'",
        tenants.daemon_command()
    ));
    let mut stream = tenants.stream("a", "");
    tenants
        .sandbox
        .attempt(&format!("{AS_NOBODY} ./cordon jobs"))
        .assert_refused(1, &["permission denied"]);
    assert_eq!(tenants.sandbox.top().list("rdma")[0]["user"], "0");
    tenants
        .sandbox
        .run("cordon policy reload && cordon policy reload");
    assert_limited(&mut stream);
    assert_release_works(&tenants, &mut stream);
    assert_counted(&tenants, stream);
    daemon.interrupt();
}

#[test]
fn a_log_that_nobody_reads_holds_nothing_up_and_says_what_it_dropped() {
    let tenants = Tenants::under(&LIMIT);
    let mut daemon = tenants.daemon();
    let mut stream = tenants.stream("a", "");
    // Each reload logs every limit that came or went, which is over half a megabyte.
    let flood = || {
        for round in 0..4 {
            let names: Vec<_> = (0..1000)
                .map(|number| format!("/{round}-{number:0>240}"))
                .collect();
            let tables: Vec<_> = names
                .iter()
                .map(|name| (name.as_str(), "weight = 1"))
                .chain(LIMIT)
                .collect();
            tenants
                .sandbox
                .write("policy.toml", &limits(&tenants.cgroup, &tables));
            tenants.sandbox.run("cordon policy reload");
        }
    };
    flood();
    assert_limited(&mut stream);
    assert_release_works(&tenants, &mut stream);

    let mut chatter = tenants
        .sandbox
        .spawn("sh -c 'while cordon release --all >/dev/null; do sleep 0.1; done'");
    daemon.await_stderr("lines of this log were dropped");
    assert!(chatter.is_running());
    drop(chatter);
    flood();
    daemon.interrupt();
}

#[test]
fn after_an_error_in_observation_the_limits_hold_and_the_counts_add_up() {
    let tenants = Tenants::under(&LIMIT);
    let mut daemon = tenants.daemon();
    let mut stream = tenants.stream("a", "");
    // `poll` refuses more descriptors than a process may have open.
    tenants
        .sandbox
        .run(&format!("prlimit --nofile=1: -p {}", daemon.pid()));
    daemon.await_stderr("observation: cannot wait for events");
    // For longer than a grant lasts.
    for _ in 0..3 {
        assert_limited(&mut stream);
    }
    tenants
        .sandbox
        .run(&format!("prlimit --nofile=1024: -p {}", daemon.pid()));
    eventually("it works again", || {
        probe(&tenants, "observation")["state"] == "active"
    });
    assert!(
        probe(&tenants, "observation")["detail"]
            .as_str()
            .unwrap()
            .contains("cannot wait for events")
    );
    assert_limited(&mut stream);
    assert_counted(&tenants, stream);
    daemon.interrupt();
}

#[test]
fn a_full_disk_ends_the_recording_and_nothing_else() {
    let tenants = Tenants::under(&LIMIT);
    let script = format!(
        "mkdir disk && mount -t tmpfs -o size=1m none disk && exec {}",
        tenants.daemon_command()
    );
    let daemon = tenants
        .sandbox
        .attach(&format!("unshare -m sh -c '{script} --record disk/t'"));
    let mut stream = tenants.stream("a", "");
    let disk = format!("/proc/{}/cwd/disk", daemon.pid());
    assert!(fs::write(format!("{disk}/filler"), vec![0; 1 << 20]).is_err());
    eventually("it says so", || {
        probe(&tenants, "recording")["state"] == "failed"
    });
    assert!(
        tenants.sandbox.top()["warnings"]
            .to_string()
            .contains("No space left")
    );
    assert_limited(&mut stream);
    assert_counted(&tenants, stream);
    assert!(
        tenants
            .sandbox
            .json(&format!("cordon report --format json {disk}/t"))
            .rdma_totals(|_| true)
            .bytes
            > 0
    );
    daemon.interrupt();
}

#[test]
fn a_recording_that_nobody_reads_holds_nothing_up() {
    let tenants = Tenants::under(&LIMIT);
    tenants.sandbox.run("mkfifo t");
    let _idle_reader = fs::File::options()
        .read(true)
        .write(true)
        .open(tenants.sandbox.path("t"))
        .unwrap();
    let _daemon = tenants
        .sandbox
        .attach(&format!("{} --record t", tenants.daemon_command()));
    let filled = tenants
        .sandbox
        .attempt("dd if=/dev/zero of=t bs=1 oflag=nonblock");
    assert!(
        filled.stderr.contains("temporarily unavailable"),
        "{filled:?}"
    );
    let mut stream = tenants.stream("a", "");
    assert_limited(&mut stream);
    assert_counted(&tenants, stream);
}

/// One of the daemon's threads, stopped until this is dropped.
struct StuckThread(libc::pid_t);

impl StuckThread {
    fn new(tenants: &Tenants, daemon: &Background, name: &str) -> Self {
        let found = tenants.sandbox.run(&format!(
            "cd /proc/{}/task && dirname $(grep -lx {name} */comm)",
            daemon.pid()
        ));
        let thread = Self(found.trim().parse().unwrap());
        assert_eq!(
            [libc::PTRACE_SEIZE, libc::PTRACE_INTERRUPT].map(|request| thread.trace(request)),
            [0, 0]
        );
        assert_eq!(
            // SAFETY: it may be given no place for the status.
            unsafe { libc::waitpid(thread.0, std::ptr::null_mut(), libc::__WALL) },
            thread.0
        );
        thread
    }

    fn trace(&self, request: libc::c_uint) -> libc::c_long {
        // SAFETY: none of the requests that it is given takes a pointer.
        unsafe { libc::ptrace(request, self.0, 0usize, 0usize) }
    }
}

impl Drop for StuckThread {
    fn drop(&mut self) {
        self.trace(libc::PTRACE_DETACH);
    }
}

#[test]
fn the_limits_hold_and_a_release_works_while_the_collector_or_the_policys_reader_is_stuck() {
    for name in ["collector", "policy"] {
        let tenants = Tenants::under(&LIMIT);
        let daemon = tenants.daemon();
        let stuck = StuckThread::new(&tenants, &daemon, name);
        let mut stream = tenants.stream("a", "");
        // For longer than a grant lasts.
        for _ in 0..3 {
            assert_limited(&mut stream);
        }
        assert_release_works(&tenants, &mut stream);
        drop(stuck);
        assert_counted(&tenants, stream);
    }
}
