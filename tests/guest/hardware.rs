//! Hardware limits on netdevsim, read back with `ip` and `devlink`. It keeps a function's rate and
//! applies it to nothing, so these test the configuration only.

use std::cell::Cell;
use std::env;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::common::verbs::*;
use crate::common::*;
use crate::limits::{DAEMON, within};

const NIC: &str = "netdevsim/netdevsim1";
/// netdevsim's port for the second virtual function, which is the one that the tests use.
const PORT: &str = "netdevsim/netdevsim1/129";
const FUNCTION: &str = "netdevsim/netdevsim1 vf 1";
const JOURNAL: &str = "cordon.sock.rates";

/// A simulated NIC with two virtual functions, and a cgroup to limit.
struct Netdevsim {
    cgroup: Cgroup,
    sandbox: Sandbox,
    is_switchdev: Cell<bool>,
}

impl Netdevsim {
    fn new() -> Self {
        let module = env::var("CORDON_NETDEVSIM").unwrap();
        assert_ne!(module, "", "boot the guest with VM_NETDEVSIM=1");
        let sandbox = Sandbox::new();
        // udev may rename the interface at the same moment.
        sandbox.run(&format!(
            "set -e; modprobe -a psample $(modinfo -F depends {module} | tr , ' '); insmod {module}
             echo 1 1 >/sys/bus/netdevsim/new_device; cd /sys/bus/netdevsim/devices/netdevsim1
             echo 2 >sriov_numvfs
             for _ in 1 2 3; do ip link set $(ls net) name sim0 && break; done; ls net/sim0"
        ));
        Self {
            cgroup: Cgroup::new(&sandbox),
            sandbox,
            is_switchdev: Cell::new(false),
        }
    }

    fn enter_switchdev_mode(&self) {
        self.sandbox
            .run(&format!("devlink dev eswitch set {NIC} mode switchdev"));
        self.is_switchdev.set(true);
    }

    /// In Mbit/s, as all rates here are.
    fn rate(&self) -> u64 {
        if !self.is_switchdev.get() {
            return self.link_rates()[1]["max_tx"].as_u64().unwrap();
        }
        let shown = self
            .sandbox
            .json(&format!("devlink -j port function rate show {PORT}"));
        shown["rate"][PORT]["tx_max"].as_u64().unwrap_or(0) / 125_000
    }

    fn link_rates(&self) -> Vec<Value> {
        let shown = self.sandbox.json("ip -j link show sim0").0;
        let functions = shown[0]["vfinfo_list"].as_array().unwrap();
        functions.iter().map(|vf| vf["rate"].clone()).collect()
    }

    fn set_rate(&self, rate: u64) {
        self.sandbox.run(&if self.is_switchdev.get() {
            format!("devlink port function rate set {PORT} tx_max {rate}mbit")
        } else {
            format!("ip link set sim0 vf 1 max_tx_rate {rate}")
        });
    }

    fn await_rate(&self, rate: u64) {
        eventually(&format!("the rate is {rate}"), || self.rate() == rate);
    }

    fn write_policy(&self, keys: &str) {
        let text = limits(
            &self.cgroup,
            &[("", &format!("enforce = 'hardware', {keys}"))],
        );
        self.sandbox.write("next.toml", &text);
        std::fs::rename(
            self.sandbox.path("next.toml"),
            self.sandbox.path("policy.toml"),
        )
        .unwrap();
    }

    fn limit_to(&self, rate: u64) {
        self.write_policy(&format!("rate = '{rate} Mbit/s', function = 'sim0 vf 1'"));
    }

    /// It loads no probes, so it starts quickly.
    fn daemon(&self) -> Background {
        self.sandbox.attach(&format!("{DAEMON} --rdma-source gate"))
    }

    fn await_row(&self, words: &str) -> Value {
        let mut row = Value::Null;
        eventually(words, || {
            row = self.sandbox.limit_at(&self.cgroup.path);
            row.to_string().contains(words)
        });
        row
    }

    fn helper_of(&self, process: &Background) -> String {
        let pid = process.pid();
        let helper = self.sandbox.run(&format!("pgrep -x -P {pid} rate-helper"));
        helper.trim().into()
    }

    /// Kills both, so that neither can put anything back.
    fn kill_with_helper(&self, mut process: Background) {
        let (pid, helper) = (process.pid(), self.helper_of(&process));
        self.sandbox
            .run(&format!("kill -STOP {pid} && kill -KILL {helper} {pid}"));
        process.wait();
    }

    fn await_no_journal(&self, name: &str) {
        eventually("the journal has gone", || !self.sandbox.path(name).exists());
    }

    /// netdevsim's functions have no RDMA device. So the command that follows this prefix is shown
    /// a sysfs in which Soft-RoCE's device is on the second function.
    fn with_rxe0_on_the_function(&self) -> &'static str {
        self.sandbox.run(
            "set -e; mkdir -p pci/netdevsim1 pci/0000:3b:00.3 class/rxe0
             ln -sf $(realpath /sys/class/infiniband/rxe0)/* class/rxe0
             ln -sfT /sys/bus/pci/devices/0000:3b:00.3 class/rxe0/device
             cd pci/0000:3b:00.3; ln -sfT /sys/bus/pci subsystem; ln -sfT ../netdevsim1 physfn
             cd ../netdevsim1; ln -sfT /sys/bus/netdevsim subsystem; ln -sfT ../0000:3b:00.3 virtfn1",
        );
        "unshare -m sh -c 'mount --bind pci /sys/bus/pci/devices && \
         mount --bind class /sys/class/infiniband && exec \"$@\"' -"
    }

    fn follows_the_policy_and_restores(&self, set_by: &str) {
        let sandbox = &self.sandbox;
        self.set_rate(3000);
        self.limit_to(1000);
        let mut daemon = self.daemon();
        let row = self.await_row(r#""enforcement":"hardware""#);
        assert_eq!(self.rate(), 1100);
        let function = json!({
            "device": null, "function": FUNCTION, "set_by": set_by, "reason": null,
            "bytes_per_second": 137_500_000, "earlier_bytes_per_second": 375_000_000,
        });
        assert_eq!(row["functions"], json!([function]));
        assert_eq!(row["used_bytes_per_second"], Value::Null);
        let shown = sandbox.run("cordon policy show");
        assert!(
            shown.contains(&format!("{FUNCTION} (unmetered) at 1.1")),
            "{shown}"
        );

        self.limit_to(200);
        self.await_rate(220);
        sandbox.run("cordon release --all");
        self.await_rate(3000);
        sandbox.run("cordon policy reload");
        self.await_rate(220);

        // A rate that is set by hand is lowered to the limit, and is then the one that goes back.
        self.set_rate(2500);
        self.await_rate(220);
        daemon.signal(Signal::SIGTERM);
        assert_eq!((daemon.wait(), self.rate()), (Some(0), 2500));
        assert!(!sandbox.path(JOURNAL).exists());

        let daemon = self.daemon();
        self.await_rate(220);
        let helper = self.helper_of(&daemon);
        let cgroups = sandbox.run(&format!("cat /proc/{helper}/cgroup"));
        assert!(cgroups.ends_with("0::/\n"), "{cgroups}");
        daemon.signal(Signal::SIGKILL);
        self.await_rate(2500);
        self.await_no_journal(JOURNAL);
    }
}

impl Drop for Netdevsim {
    fn drop(&mut self) {
        self.sandbox.attempt("rmmod netdevsim");
    }
}

#[test]
fn in_legacy_mode_a_rate_is_set_changed_and_restored() {
    let nic = Netdevsim::new();
    nic.sandbox.run("ip link set sim0 vf 1 min_tx_rate 50");
    nic.follows_the_policy_and_restores("rtnetlink");
    let rates = [(0, 0), (50, 2500)].map(|(min, max)| json!({"min_tx": min, "max_tx": max}));
    assert_eq!(nic.link_rates(), rates);
}

#[test]
fn in_switchdev_mode_a_rate_is_set_changed_and_restored() {
    let nic = Netdevsim::new();
    nic.enter_switchdev_mode();
    nic.follows_the_policy_and_restores("devlink");
    assert_eq!(nic.link_rates()[0]["max_tx"], 0);
}

#[test]
fn the_next_daemon_restores_what_a_daemon_and_its_helper_could_not() {
    let nic = Netdevsim::new();
    for is_switchdev in [false, true] {
        if is_switchdev {
            nic.enter_switchdev_mode();
        }
        nic.set_rate(3000);
        nic.limit_to(100);
        let daemon = nic.daemon();
        nic.await_rate(110);
        nic.kill_with_helper(daemon);
        assert_eq!(nic.rate(), 110);

        // Were 110 taken for an administrator's rate, it would not be raised.
        nic.limit_to(1000);
        let daemon = nic.daemon();
        nic.await_rate(1100);
        nic.kill_with_helper(daemon);

        nic.sandbox.write("policy.toml", "# no limits\n");
        let daemon = nic.daemon();
        nic.await_rate(3000);
        daemon.interrupt();
        assert!(!nic.sandbox.path(JOURNAL).exists());
    }
}

#[test]
fn a_rate_that_cannot_be_set_has_its_reason() {
    let nic = Netdevsim::new();
    nic.enter_switchdev_mode();
    nic.limit_to(100);
    let daemon = nic.sandbox.attach(&format!(
        "setpriv --bounding-set -net_admin {DAEMON} --rdma-source gate"
    ));
    assert_eq!(nic.await_row("CAP_NET_ADMIN")["enforcement"], "unenforced");
    daemon.interrupt();

    let daemon = nic.daemon();
    nic.await_rate(110);
    nic.limit_to(10_000);
    nic.await_row("its driver refuses 11000 Mbit/s: netdevsim: TX rate value exceed");
    assert_eq!(nic.rate(), 0);
    for (function, reason) in [
        ("sim0 vf 7", "no such function"),
        ("sim9 vf 1", "no interface"),
    ] {
        nic.write_policy(&format!("rate = '1 Gbit/s', function = '{function}'"));
        assert_eq!(nic.await_row(reason)["enforcement"], "unenforced");
    }

    nic.write_policy("rate = '8 Mbit/s'");
    let gated = within(&nic.cgroup, "", true);
    let _stream = Stream::start(&nic.sandbox, &format!("{gated} post_stream -s 16384"));
    nic.await_row("rxe0 is not a virtual function");
    assert_eq!(nic.await_row(r#""binding":true"#)["enforcement"], "gate");
    daemon.interrupt();
}

#[test]
fn a_function_has_the_rate_only_while_the_cgroup_alone_uses_its_device() {
    let nic = Netdevsim::new();
    let sandbox = &nic.sandbox;
    nic.write_policy("rate = '8 Mbit/s'");
    let daemon = sandbox.attach(&format!("{} {DAEMON}", nic.with_rxe0_on_the_function()));
    assert_eq!(nic.await_row("idle")["functions"], json!([]));

    let gated = format!("{} post_stream -s 16384", within(&nic.cgroup, "", true));
    let tenant = Stream::start(sandbox, &gated);
    let row = nic.await_row(r#""enforcement":"hardware""#);
    assert_eq!(row["functions"][0]["device"], "rxe0");
    assert_eq!(nic.rate(), 8);

    // It has no gate, and sends nothing.
    let neighbour = Stream::prepare(sandbox, "post_stream");
    let row = nic.await_row("rxe0 is shared with another cgroup");
    assert_eq!((nic.rate(), &row["enforcement"]), (0, &json!("gate")));
    drop(neighbour);
    nic.await_rate(8);
    drop(tenant);
    nic.await_rate(0);

    // netdevsim holds nothing back, and the meters must show that.
    let ungated = format!("{} post_stream", within(&nic.cgroup, "", false));
    let _tenant = Stream::start(sandbox, &ungated);
    let row = nic.await_row("do not hold its traffic back");
    assert_eq!((nic.rate(), &row["enforcement"]), (8, &json!("unenforced")));
    daemon.interrupt();
    assert_eq!(nic.rate(), 0);
}

#[test]
fn the_selftest_is_inconclusive_here_and_restores_the_rate_even_if_it_is_killed() {
    let nic = Netdevsim::new();
    let selftest = format!(
        "{} cordon doctor --selftest rxe0",
        nic.with_rxe0_on_the_function()
    );
    let output = nic.sandbox.run(&selftest);
    assert!(output.contains("hardware    inconclusive"), "{output}");
    assert_eq!(nic.rate(), 0);

    let doctor = nic.sandbox.spawn(&selftest);
    let journal = nic.sandbox.path("cordon.sock.selftest-rates/journal.json");
    eventually("it sets a rate", || journal.exists());
    // With its sender stopped, it cannot finish before it is killed.
    let mut sender = String::new();
    eventually("it measures", || {
        let search = format!("pgrep -P {} -f loopback-rate", doctor.pid());
        sender = nic.sandbox.attempt(&search).stdout;
        !sender.is_empty()
    });
    nic.sandbox.run(&format!("kill -STOP {sender}"));
    assert_ne!(nic.rate(), 0);
    doctor.signal(Signal::SIGKILL);
    nic.sandbox.attempt(&format!("kill -KILL {sender}"));
    nic.await_rate(0);
    nic.await_no_journal("cordon.sock.selftest-rates");
}
