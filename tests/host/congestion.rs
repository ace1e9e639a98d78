//! `send_delay = "auto"` in the daemon, with a gated job and a port whose counters are files.

use crate::common::*;
use crate::pacing::Tenants;

const PORT: &str = "class/infiniband/fake0/ports/1/hw_counters";
/// The fake provider is faster than any real link, and counts beyond the link's are not believed.
const LINK: &str = "100000 Gb/sec";
/// For at most four minutes. A counter's file is replaced, so that it is never read half written.
const CONGEST: &str = "python3 -c 'import os, time
for count in range(1, 8000):
    for name in (\"sent_pkts\", \"rp_cnp_handled\"):
        with open(\"next\", \"w\") as file: file.write(str(count * 1000))
        os.rename(\"next\", name)
    time.sleep(0.03)'";

/// It sees one device, whose port has this counter of trouble.
fn daemon_with_counter(tenants: &Tenants, counter: &str) -> Background {
    tenants.sandbox.run(&format!(
        "mkdir -p {PORT}; cd {PORT}; echo 0 | tee sent_pkts {counter}; echo '{LINK}' >../rate"
    ));
    tenants.sandbox.attach(&format!(
        "unshare -m sh -c 'mount --bind class /sys/class && exec {}'",
        tenants.daemon_command()
    ))
}

#[test]
fn a_delay_is_tried_shown_and_given_up_while_a_counter_rises() {
    let tenants = Tenants::under(&[("", "send_delay = ' AUTO '")]);
    let _daemon = daemon_with_counter(&tenants, "rp_cnp_handled");
    let _stream = tenants.stream("a", "-s 4096");
    let delay_ns = || tenants.row("")["auto_delay_ns"].as_u64();
    eventually("the counter is found", || delay_ns() == Some(0));

    let _fabric = tenants.sandbox.spawn(&format!("env -C {PORT} {CONGEST}"));
    let ask = "cordon policy show; curl -sf --unix-socket cordon.sock cordon/metrics";
    let mut shown = String::new();
    eventually("a delay is tried", || {
        shown = tenants.sandbox.run(ask);
        shown.contains("delay auto (now ")
    });
    assert!(shown.contains("\ncordon_limit_auto_delay_seconds{"));
    eventually("it is given up", || delay_ns() == Some(0));
}

#[test]
fn a_port_that_counts_only_what_it_receives_makes_the_limit_say_so() {
    let tenants = Tenants::under(&[("", "send_delay = 'auto'")]);
    let _daemon = daemon_with_counter(&tenants, "np_cnp_sent");
    eventually("the port is named", || {
        let reason = tenants.row("")["reason"].to_string();
        reason.contains("no counter of fake0 shows congestion")
    });
    let row = tenants.row("");
    assert_eq!(row["enforcement"], "unenforced");
    assert!(row["auto_delay_ns"].is_null());
}
