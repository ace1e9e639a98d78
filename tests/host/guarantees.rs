//! `min_rate`, on gated processes of the fake provider.

use nix::sys::signal::Signal;

use crate::common::verbs::*;
use crate::common::*;
use crate::pacing::Tenants;

#[test]
fn a_job_gets_its_guarantee_beside_a_heavy_one_lends_it_while_idle_and_keeps_it_with_no_daemon() {
    let tenants = Tenants::under(&[
        ("", "rate = '200 MiB/s'"),
        ("/a", "min_rate = '120 MiB/s'"),
        ("/b", "weight = 10000"),
    ]);
    let mut daemon = tenants.daemon();
    let mut b = tenants.stream("b", "-x -t 2");
    let mut a = tenants.stream("a/step", "");
    assert_near(rates([&mut a, &mut b], 2.0), [120.0, 80.0], 8.0);
    let row = tenants.row("/a");
    assert_eq!(
        (&row["enforcement"], &row["guarantee_met"]),
        (&"gate".into(), &true.into())
    );
    assert!(tenants.row("")["guarantee_met"].is_null());

    // It keeps its pacer, and so its place in the tree.
    a.0.signal(Signal::SIGSTOP);
    assert_near(rates([&mut b], 1.5), [200.0], 8.0);
    a.0.signal(Signal::SIGCONT);
    assert_near(rates([&mut a], 1.0), [120.0], 8.0);

    // The last grant, which lent all to `b`, runs out two seconds after the daemon's death.
    a.0.signal(Signal::SIGSTOP);
    rates([&mut b], 0.3);
    daemon.signal(Signal::SIGKILL);
    daemon.wait();
    a.0.signal(Signal::SIGCONT);
    rates([&mut a], 2.1);
    assert_near(rates([&mut a, &mut b], 1.5), [120.0, 80.0], 8.0);
}

#[test]
fn guarantees_that_outgrow_their_limit_are_logged_shown_and_missed() {
    let tenants = Tenants::under(&[("", "rate = '100 MiB/s'"), ("/*", "min_rate = '90 MiB/s'")]);
    let mut daemon = tenants.daemon();
    let _a = tenants.stream("a", "");
    let show = || tenants.sandbox.attempt("cordon policy show");
    assert!(!show().stderr.contains("cannot all be met"));

    let _b = tenants.stream("b", "");
    eventually("it is missed", || {
        tenants.row("/a")["guarantee_met"] == false
    });
    let warning = "add up to 180% of its rate";
    let shown = show();
    let checked = tenants.sandbox.attempt("cordon policy check policy.toml");
    for outcome in [&shown, &checked] {
        let says_both =
            outcome.stderr.contains(warning) && outcome.stdout.contains("Mbit/s guaranteed");
        assert!(says_both && outcome.status == Some(0), "{outcome:?}");
    }
    assert!(
        shown.stdout.contains("less than its guarantee"),
        "{shown:?}"
    );
    daemon.await_stderr(warning);
}

#[test]
fn a_guarantee_under_no_limit_draws_a_warning_and_is_not_unenforced() {
    let tenants = Tenants::under(&[("/a", "min_rate = '1 MiB/s'")]);
    let _daemon = tenants.daemon();
    let _stream = tenants.stream("a", "");
    eventually("its use shows", || {
        tenants.row("/a")["used_bytes_per_second"].as_f64() > Some(MIB)
    });
    let row = tenants.row("/a");
    assert_eq!(
        (&row["enforcement"], &row["unenforced_bytes_per_second"]),
        (&"idle".into(), &0.0.into())
    );
    let shown = tenants.sandbox.attempt("cordon policy show");
    assert!(shown.stderr.contains("guaranteed nothing"), "{shown:?}");
}
