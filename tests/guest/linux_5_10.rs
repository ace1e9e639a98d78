//! Debian 11's kernel, which runs none of cordon's BPF programs. These tests pass on no later one.

use crate::common::verbs::*;
use crate::common::*;

#[test]
fn the_gate_counts_a_command_to_the_byte() {
    let sandbox = Sandbox::new();
    let outcome = sandbox
        .attempt("cordon record -o t --rdma-source gate -- post_shapes lists unreliable partly");
    assert!(
        outcome.status == Some(0) && outcome.stderr.contains("syscalls: this kernel lacks"),
        "{outcome:?}"
    );
    assert_eq!(
        [sandbox.report().rdma_totals(|row| row["source"] == "gate")],
        *sent(&outcome.stdout)
    );
}

#[test]
fn the_daemon_counts_gated_jobs_lists_queue_pairs_and_reads_the_port() {
    let sandbox = Sandbox::new();
    let cgroup = Cgroup::new(&sandbox);
    let packets = || {
        sandbox
            .run("cat /sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts")
            .trim()
            .parse::<u64>()
    };
    let daemon = sandbox.attach("cordon daemon --features rdma");
    sandbox.top();
    let packets_before = packets().unwrap();

    let mut job = Stream::start(
        &sandbox,
        &format!("cordon run --cgroup {} -- post_stream -s 4096", cgroup.path),
    );
    job.await_more();
    let pid = job.0.pid();
    eventually("its QP is listed with its peer", || {
        sandbox
            .top()
            .list("rdma_queue_pairs")
            .iter()
            .any(|qp| qp["pid"] == pid && qp["peer_qp"].is_u64())
    });
    let posted = job.finish();
    assert_eq!(
        sandbox
            .top()
            .rdma_totals(|row| row["cgroup"] == cgroup.path && row["source"] == "gate")
            .bytes,
        posted
    );
    eventually("the port's count agrees", || {
        sandbox.top().list("rdma_devices")[0]["ports"][0]["sent_packets"]
            == packets().unwrap() - packets_before
    });

    // What the kernel lacks is said, and raises no alert.
    let live = sandbox.top();
    let kernel_source = live
        .list("probes")
        .iter()
        .find(|probe| probe["name"] == "rdma/kernel")
        .unwrap();
    assert!(
        kernel_source["detail"]
            .as_str()
            .unwrap()
            .contains("this kernel lacks"),
        "{kernel_source}"
    );
    assert!(
        live.list("probes")
            .iter()
            .all(|probe| probe["state"] != "failed"),
        "{:?}",
        live.list("probes")
    );
    daemon.interrupt();
}

#[test]
fn the_rest_refuses_with_its_reason() {
    let sandbox = Sandbox::new();
    let sleeper = sandbox.spawn("sleep 600");
    for command in [
        "record -o t -- touch ran",
        "record -o t --counts -- touch ran",
        "record -o t --rdma-source kernel -- touch ran",
        "record -o t --rdma-source uprobe -- touch ran",
        "daemon --features syscalls",
        "check --kernel --all",
        &format!("check -p {}", sleeper.pid()),
    ] {
        sandbox
            .attempt(&format!("cordon {command}"))
            .assert_kernel_lacks("Linux 5.1");
    }
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn doctor_finds_things_absent_and_nothing_broken() {
    let sandbox = Sandbox::new();
    // With this little, the kernel refuses every BPF program, even one that only asks for a helper.
    for limit in ["unlimited", "0"] {
        let output = sandbox.run(&format!("ulimit -l {limit}; cordon doctor"));
        let lacks = |name: &str| {
            output.lines().any(|line| {
                line.starts_with(&format!("absent  {name} ")) && line.contains("kernel lacks")
            })
        };
        assert!(
            ["syscalls", "counts", "rdma/kernel", "uprobes"]
                .into_iter()
                .all(lacks),
            "{output}"
        );
        assert!(limit == "0" || !output.contains("FAILED"), "{output}");
        assert!(output.contains("rxe0: counted by the gate"), "{output}");
    }
    let selftest = sandbox.run("cordon doctor --selftest rxe0");
    let verdicts: Vec<_> = selftest
        .lines()
        .map(|line| line.split_whitespace().take(2).collect::<Vec<_>>())
        .collect();
    assert_eq!(
        verdicts,
        [
            ["absent", "kernel"],
            ["ok", "gate"],
            ["absent", "uprobe"],
            ["ok", "counters"],
            ["absent", "hardware"]
        ]
    );
}

#[test]
fn this_verifier_accepts_the_programs_that_5_15_gets() {
    let loaded = Sandbox::new().run(
        r#"unshare -m sh -ec 'mount -t bpf none /mnt
        bpftool prog loadall $(dirname $(which bank))/reduced_calls.bpf.o /mnt/programs
        ls /mnt/programs'"#,
    );
    assert!(
        ["cordon_enter", "cordon_return", "cordon_sweep"]
            .iter()
            .all(|name| loaded.contains(name)),
        "{loaded}"
    );
}
