//! cordon as a cluster runs it: under systemd, with the unit's capabilities, and under jobs in
//! containers.

use crate::common::verbs::*;
use crate::common::*;
use crate::module::Module;

/// The daemon, with the capabilities that the systemd unit leaves it.
pub fn confined_daemon(sandbox: &Sandbox, flags: &str) -> Background {
    let unit = std::fs::read_to_string(format!("{PROJECT}/packaging/cordon.service")).unwrap();
    let kept = unit
        .lines()
        .find_map(|line| line.strip_prefix("CapabilityBoundingSet="))
        .unwrap();
    let kept = kept.to_lowercase().replace("cap_", ",+").replace(' ', "");
    sandbox.attach(&format!(
        "setpriv --no-new-privs --bounding-set -all{kept} cordon daemon --features rdma --policy \
         policy.toml {flags}"
    ))
}

#[test]
fn a_job_in_its_own_namespaces_is_counted_and_limited_across_a_restart() {
    let sandbox = Sandbox::new();
    let cgroup = Cgroup::new(&sandbox);
    sandbox.open_to_all();
    let container = format!(
        "{AS_NOBODY} unshare --user --map-root-user --mount --pid --cgroup --fork --kill-child \
         --mount-proc"
    );
    sandbox.run("cp $(which post_stream) .");
    let mut job = Stream::start(
        &sandbox,
        &format!(
            "cordon run --cgroup {} -- {container} ./post_stream -s 16384",
            cgroup.path
        ),
    );
    let inner_pid: u64 = sandbox
        .run(&format!("pgrep -P {}", job.0.pid()))
        .trim()
        .parse()
        .unwrap();
    for rate in [2.0, 1.0] {
        sandbox.write(
            "policy.toml",
            &limits(&cgroup, &[("", &format!("rate = '{rate} MiB/s'"))]),
        );
        let daemon = confined_daemon(&sandbox, "");
        eventually("the limit binds", || {
            sandbox.limit_at(&cgroup.path)["binding"] == true
        });
        assert_near(rates([&mut job], 4.0), [rate], 5.0);
        let live = sandbox.top();
        let row = live
            .list("rdma")
            .iter()
            .find(|row| row["pid"] == inner_pid)
            .unwrap();
        assert_eq!(
            ["cgroup", "user", "source"].map(|key| &row[key]),
            [&cgroup.path, "nobody", "kernel"]
        );
        assert!(
            live.list("probes")
                .iter()
                .all(|probe| probe["state"] == "active"),
            "{:?}",
            live.list("probes")
        );
        daemon.interrupt();
    }
    job.finish();
}

#[test]
fn the_units_capabilities_are_enough_to_freeze_a_delegated_cgroup_and_to_use_the_module() {
    let sandbox = Sandbox::new();
    for mechanism in ["freezer", "module"] {
        let _module = (mechanism == "module").then(|| Module::load(&sandbox));
        let cgroup = Cgroup::new(&sandbox);
        sandbox.run(&format!("chown -R nobody {}", cgroup.folder.display()));
        sandbox.write(
            "policy.toml",
            &limits(&cgroup, &[("", "rate = '1 MiB/s', enforce = 'strict'")]),
        );
        let daemon = confined_daemon(&sandbox, "");
        let _job = Stream::start(
            &sandbox,
            &format!(
                "cordon run --cgroup {} -- env -u LD_PRELOAD post_stream",
                cgroup.path
            ),
        );
        eventually(&format!("the {mechanism} holds the sender back"), || {
            let row = sandbox.limit_at(&cgroup.path);
            let levels = row["enforced_by"].as_array();
            row["binding"] == true && levels.is_some_and(|all| all.contains(&mechanism.into()))
        });
        daemon.interrupt();
    }
}

/// A systemd in namespaces of its own, which runs the installed unit.
struct Systemd<'a> {
    sandbox: &'a Sandbox,
    process: Background,
    _cgroup: Cgroup,
}

impl<'a> Systemd<'a> {
    fn boot(sandbox: &'a Sandbox, more_namespaces: &str) -> Self {
        let cgroup = Cgroup::new(sandbox);
        let process = sandbox.spawn(&format!(
            "unshare --mount --pid --fork --kill-child --mount-proc {more_namespaces} \
             {PROJECT}/tests/guest/boot-systemd {}",
            cgroup.folder.display()
        ));
        let systemd = Self {
            sandbox,
            process,
            _cgroup: cgroup,
        };
        eventually("systemd answers", || {
            sandbox
                .attempt(&systemd.shell("systemctl is-system-running"))
                .status
                == Some(0)
        });
        sandbox.run(&systemd.shell(&format!(
            r#"make -sC {PROJECT} install
            echo CORDON_OPTIONS=\"--metrics 127.0.0.1:9477\" >/etc/default/cordon
            systemd-sysusers
            systemd-tmpfiles --create
            systemctl enable --now cordon"#
        )));
        systemd
    }

    /// A prefix that runs a command among its files and processes, on the guest's own network.
    fn inside(&self) -> String {
        format!(
            "nsenter -m -p -t $(pgrep -P {}) env -u CORDON_SOCKET",
            self.process.pid()
        )
    }

    fn shell(&self, script: &str) -> String {
        format!("{} sh -ec '{script}'", self.inside())
    }

    fn top(&self) -> Report {
        self.sandbox
            .json(&self.shell("cordon top --once --format json"))
    }
}

impl Drop for Systemd<'_> {
    fn drop(&mut self) {
        // unshare ends only when the namespace is empty, and then its cgroups can go.
        self.sandbox
            .attempt(&format!("pkill -KILL -P {}", self.process.pid()));
        self.process.wait();
    }
}

#[test]
fn systemd_starts_reloads_and_stops_the_installed_unit() {
    let sandbox = Sandbox::new();
    let systemd = Systemd::boot(&sandbox, "");
    let inside = systemd.inside();
    let shell = |script: &str| systemd.shell(script);

    let job = Cgroup::new(&Sandbox::new());
    let apply = |policy: &str| {
        sandbox.write("policy.toml", policy);
        let copy = format!(
            "cp {} /etc/cordon/policy.d",
            sandbox.path("policy.toml").display()
        );
        sandbox.run(&shell(&copy));
        sandbox.attempt(&shell("systemctl reload cordon")).status
    };
    assert_eq!(apply(&limits(&job, &[("", "rate = '1 MiB/s'")])), Some(0));
    assert_eq!(apply(&limits(&job, &[("", "rate = '10G'")])), Some(1));

    let mut stream = Stream::start(
        &sandbox,
        &format!(
            "{inside} cordon run --cgroup {} -- post_stream -s 16384",
            job.path
        ),
    );
    eventually("the limit binds", || {
        systemd
            .top()
            .list("limits")
            .iter()
            .any(|row| row["binding"] == true)
    });
    assert_near(rates([&mut stream], 4.0), [1.0], 5.0);
    let live = systemd.top();
    assert!(
        live.list("probes")
            .iter()
            .all(|probe| probe["state"] == "active"),
        "{:?}",
        live.list("probes")
    );
    assert!(
        sandbox
            .run("curl -sf 127.0.0.1:9477/metrics")
            .contains("cordon_rdma_bytes_total{")
    );
    let bytes = stream.finish();
    assert_eq!(
        sandbox.run(&shell(
            "systemctl stop cordon; systemctl show -P Result cordon"
        )),
        "success\n"
    );
    let saved = sandbox.json(&shell("cordon jobs --format json"));
    assert_eq!(saved["jobs"][0]["bytes"], bytes);
}

#[test]
fn a_task_that_ends_while_systemd_has_no_daemon_is_counted_exactly() {
    let sandbox = Sandbox::new();
    let systemd = Systemd::boot(&sandbox, "");
    let job = Cgroup::new(&Sandbox::new());
    let run = format!("{} cordon run --cgroup {}", systemd.inside(), job.path);
    let mut stream = Stream::start(&sandbox, &format!("{run} -- post_stream -s 16384"));
    stream.await_more();
    eventually("it is counted", || !systemd.top().list("jobs").is_empty());

    sandbox.run(
        &systemd.shell("systemctl kill --kill-whom=main -s KILL cordon; systemctl stop cordon"),
    );
    stream.await_more();
    let bytes = stream.finish();
    let keeper = systemd.shell("pgrep -x -r R,S,D gate-keeper");
    eventually("the keeper has gone", || {
        sandbox.attempt(&keeper).status == Some(1)
    });

    sandbox.run(&systemd.shell("systemctl start cordon"));
    let live = systemd.top();
    let [row] = live.list("jobs") else {
        panic!("{live:?}")
    };
    assert_eq!(
        (&row["bytes"], &row["has_gap"]),
        (&bytes.into(), &false.into())
    );
}

/// Until this is dropped, each RDMA device shows in one network namespace only.
struct ExclusiveMode<'a> {
    sandbox: &'a Sandbox,
}

impl ExclusiveMode<'_> {
    /// The kernel refuses until the last other namespace has been cleaned up.
    fn set(&self, mode: &str) {
        let command = format!("rdma system set netns {mode}");
        eventually("the mode changes", || {
            self.sandbox.attempt(&command).status == Some(0)
        });
    }
}

impl Drop for ExclusiveMode<'_> {
    fn drop(&mut self) {
        self.set("shared");
    }
}

/// Soft-RoCE cannot move to another namespace, so it is the daemon that gets one.
#[test]
fn the_unit_sees_a_device_that_belongs_to_another_network_namespace() {
    let sandbox = Sandbox::new();
    let mode = ExclusiveMode { sandbox: &sandbox };
    mode.set("exclusive");
    let systemd = Systemd::boot(&sandbox, "--net");
    assert_eq!(sandbox.run(&systemd.shell("ls /sys/class/infiniband")), "");

    let _tenant = sandbox.spawn(&format!("{} sleep 600", systemd.inside()));
    let has_device = || {
        systemd
            .top()
            .list("rdma_devices")
            .iter()
            .any(|device| device["device"] == "rxe0")
    };
    eventually("the device is found", has_device);
}

#[test]
fn doctor_finds_a_controller_that_is_mounted_as_cgroup_v1() {
    let sandbox = Sandbox::new();
    let verdict = |preparation: &str| {
        sandbox.run(&format!(
            "unshare -m sh -c '{preparation} cordon doctor' | grep ' cgroup2  '"
        ))
    };
    assert!(verdict("").starts_with("ok"));
    let hybrid = verdict("mount -t cgroup -o freezer none /mnt;");
    assert!(
        hybrid.starts_with("FAILED") && hybrid.contains("cgroup v1 holds freezer"),
        "{hybrid}"
    );
    eventually("the hierarchy is gone", || {
        !sandbox.run("cat /proc/self/cgroup").contains("freezer")
    });
}
