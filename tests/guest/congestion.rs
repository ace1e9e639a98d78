//! `send_delay = "auto"` between two Soft-RoCE devices, with real retransmissions.

use std::thread::sleep;
use std::time::Duration;

use crate::common::*;
use crate::limits::{daemon_with, within};
use crate::perftest::Perftest;

/// Two devices at the ends of a veth pair. Traffic within one device never reaches an interface.
struct Cable<'a>(&'a Sandbox);

impl<'a> Cable<'a> {
    fn plug(sandbox: &'a Sandbox) -> Self {
        sandbox.run("ip link add near mtu 4200 type veth peer name far mtu 4200");
        for (host, end) in [(1, "near"), (2, "far")] {
            sandbox.run(&format!(
                "sysctl -qw net.ipv4.conf.{end}.accept_local=1 net.ipv4.conf.{end}.rp_filter=0 \
                 && ip address add 203.0.113.{host}/24 dev {end} && ip link set {end} up \
                 && rdma link add rxe_{end} type rxe netdev {end}"
            ));
        }
        Self(sandbox)
    }

    /// At the far end, since Soft-RoCE fails a queue pair whose own interface refuses a packet.
    fn lose_one_in(&self, packets: u32) {
        self.0.run(&format!(
            "tc qdisc add dev far ingress && tc filter add dev far ingress matchall \
             action gact pass random determ drop {packets}"
        ));
    }
}

impl Drop for Cable<'_> {
    fn drop(&mut self) {
        self.0
            .attempt("rdma link delete rxe_near; rdma link delete rxe_far; ip link delete near");
    }
}

#[test]
fn a_lossy_cable_has_a_delay_tried_and_given_up() {
    let sandbox = Sandbox::new();
    let cable = Cable::plug(&sandbox);
    let cgroup = Cgroup::new(&sandbox);
    let tables = [
        ("", "send_delay = 'Auto', enforce = 'observe'"),
        ("/a", "send_delay = 'auto'"),
    ];
    let daemon = daemon_with(&sandbox, &cgroup, &tables);
    let delay_at = |below: &str| {
        let row = sandbox.limit_at(&format!("{}{below}", cgroup.path));
        row["auto_delay_ns"].as_u64()
    };
    let start = |below: &str| {
        let test = "ib_write_bw -s 8192 -t 8 -u 12 --run_infinitely";
        let test = Perftest::between(&sandbox, test, "rxe_near", "rxe_far");
        let prefix = within(&cgroup, below, true);
        let client = sandbox.spawn(&format!("{prefix} {}", test.client_command));
        (client, test)
    };

    let observed = start("/b");
    eventually("it sends", || {
        sandbox.limit_at(&cgroup.path)["used_bytes_per_second"].as_f64() > Some(0.0)
    });
    cable.lose_one_in(20);
    eventually("observe shows a delay", || delay_at("") > Some(0));
    let shown = sandbox.run("cordon policy show");
    println!("{shown}");
    assert!(shown.contains("delay auto (would try"));
    drop(observed);

    let _enforced = start("/a");
    eventually("a delay is tried", || delay_at("/a") > Some(0));
    eventually("it is given up", || delay_at("/a") == Some(0));
    sleep(Duration::from_secs(2));
    assert_eq!(delay_at("/a"), Some(0));
    daemon.interrupt();
}
