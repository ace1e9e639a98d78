//! The real controller and pacers, on the cases that the manual promises.

use std::time::Duration;

use cordon_model::rdma::limit::BYTES;
use cordon_policies::rdma::{Controller, Flow};

use super::{MB, policy, tables};
use crate::limiters::NoUsers;
use crate::scenarios::{under, window_use};
use crate::world::*;

/// Each is a cgroup, with `@` and a device if that matters.
fn greedy(places: &[&'static str]) -> Vec<SendingThread> {
    let sender = |(place, pid): (&&'static str, u32)| {
        let (cgroup, device) = place.split_once('@').unwrap_or((place, "x"));
        SendingThread {
            device,
            ..SendingThread::greedy(pid, cgroup)
        }
    };
    places.iter().zip(1..).map(sender).collect()
}

/// In MB/s, to within a part of the whole.
#[track_caller]
fn assert_rates(rates: &[f64], expected: &[f64], part: f64) {
    let rates: Vec<f64> = rates.iter().map(|rate| rate / MB).collect();
    let error = part * expected.iter().sum::<f64>();
    let is_near = |(rate, expected): (&f64, &f64)| (rate - expected).abs() <= error;
    assert!(
        rates.iter().zip(expected).all(is_near),
        "{rates:.0?} is not {expected:?}"
    );
}

#[track_caller]
fn assert_shares(lines: &[&str], places: &[&'static str], expected: &[f64]) {
    let log = under(&tables(lines), &greedy(places), 800 * MS);
    assert_rates(&log.rates(places.len(), 300 * MS..800 * MS), expected, 0.01);
}

/// What each sender's pacer would go on with if the daemon died.
fn fallback_rates(lines: &[&str], places: &[&'static str]) -> Vec<f64> {
    let senders = greedy(places);
    let mut flows = Vec::new();
    for sender in &senders {
        flows.push(Flow {
            id: sender.pid.into(),
            pid: sender.pid,
            cgroup: &sender.cgroup,
            device: sender.device,
        });
    }
    let mut controller = Controller::default();
    controller.arrange(&flows, &policy(lines), &NoUsers);
    let terms = controller.decide(Duration::ZERO);
    terms
        .map(|terms| terms.allowances[BYTES].unwrap().fallback_per_second)
        .collect()
}

/// With the daemon, and after its death.
#[track_caller]
fn assert_lasting_shares(lines: &[&str], places: &[&'static str], expected: &[f64]) {
    assert_shares(lines, places, expected);
    assert_rates(&fallback_rates(lines, places), expected, 0.01);
}

const LIMIT: &str = "/t rate=1000";
const HEAVY: &str = "/t/b weight=10000";

#[test]
fn a_guarantee_is_a_floor_under_the_weighted_share_and_not_on_top_of_it() {
    let three = ["/t/a", "/t/b", "/t/c"];
    assert_lasting_shares(
        &[LIMIT, HEAVY, "/t/a min=400"],
        &three[..2],
        &[400.0, 600.0],
    );
    assert_lasting_shares(&[LIMIT, "/t/a min=400"], &three[..2], &[500.0, 500.0]);
    let manual = [LIMIT, "/t/a min=400", "/t/b weight=200"];
    assert_lasting_shares(&manual, &three, &[400.0, 400.0, 200.0]);
}

#[test]
fn a_deep_guarantee_holds_through_its_parents_and_nested_ones_count_once() {
    let places = ["/t/a/x/deep", "/t/a/y", "/t/b"];
    let deep = [LIMIT, HEAVY, "/t/a weight=1", "/t/a/x/deep min=300"];
    assert_lasting_shares(&deep, &places, &[300.0, 0.0, 700.0]);
    let nested = [LIMIT, HEAVY, "/t/a min=400", "/t/a/x min=300"];
    assert_lasting_shares(&nested, &places, &[300.0, 100.0, 600.0]);
    let more_below = [LIMIT, HEAVY, "/t/a min=400", "/t/a/* min=300"];
    assert_lasting_shares(&more_below, &places, &[300.0, 300.0, 400.0]);
}

#[test]
fn guarantees_that_do_not_fit_shrink_in_proportion_and_no_death_stops_the_others() {
    let lines = [LIMIT, HEAVY, "/t/a min=1000", "/t/c min=250 weight=10000"];
    let places = ["/t/a", "/t/b", "/t/c"];
    assert_lasting_shares(&lines, &places, &[800.0, 0.0, 200.0]);
    let fallback = fallback_rates(&lines, &places);
    assert!(fallback[1] > 4.0 * MB && fallback.iter().sum::<f64>() < 1000.001 * MB);
}

#[test]
fn the_largest_table_counts_and_one_that_observes_or_lacks_its_user_does_not() {
    let places = ["/t/a", "/t/b"];
    let several = [LIMIT, HEAVY, "/t/a min=400", "/t/* min=100"];
    assert_lasting_shares(&several, &places, &[400.0, 600.0]);
    for table in ["/t/a min=400 enforce=observe", "/t/a min=400 user=absent"] {
        assert_lasting_shares(&[LIMIT, HEAVY, table], &places, &[10.0, 990.0]);
    }
}

#[test]
fn no_limit_gives_way_to_a_guarantee_and_what_it_cannot_use_is_lent() {
    let places = ["/t/a", "/t/b"];
    for limit in [LIMIT, "/t rate=1000 device=each"] {
        for cap in ["per_process=100", "rate=100", "messages=1526"] {
            let cap = format!("/t/a {cap}");
            assert_shares(
                &[limit, HEAVY, "/t/a min=800", &cap],
                &places,
                &[100.0, 900.0],
            );
        }
        let capped_child = [limit, HEAVY, "/t/a min=400", "/t/a/x rate=50"];
        let places = ["/t/a/x", "/t/a/y", "/t/b"];
        assert_shares(&capped_child, &places, &[50.0, 350.0, 600.0]);
    }
}

#[test]
fn more_processes_and_more_cgroups_earn_a_tenant_nothing() {
    let places = ["/t/a", "/t/a", "/t/a/x", "/t/a/y/z", "/t/b"];
    let expected = [50.0, 50.0, 50.0, 50.0, 800.0];
    assert_lasting_shares(&[LIMIT, HEAVY, "/t/* min=200"], &places, &expected);
}

#[test]
fn a_guarantee_holds_under_a_limit_of_any_scope() {
    let places = ["/t/a@x", "/t/a@y", "/t/b@x", "/t/b@y"];
    let each = "/t rate=1000 device=each";
    for (limit, guarantee, expected) in [
        (
            each,
            "/t/a min=400 device=each",
            [400.0, 400.0, 600.0, 600.0],
        ),
        (each, "/t/a min=400 device=x", [400.0, 10.0, 600.0, 990.0]),
        (each, "/t/a min=400", [200.0, 200.0, 800.0, 800.0]),
        (LIMIT, "/t/a min=400", [200.0, 200.0, 300.0, 300.0]),
        (LIMIT, "/t/a min=400 device=x", [400.0, 0.0, 300.0, 300.0]),
        (
            LIMIT,
            "/t/a min=300 device=each",
            [300.0, 300.0, 200.0, 200.0],
        ),
    ] {
        assert_lasting_shares(&[limit, HEAVY, guarantee], &places, &expected);
    }
    let both = [LIMIT, HEAVY, "/t/a min=300 device=x", "/t/a min=400"];
    assert_lasting_shares(&both, &places, &[300.0, 100.0, 300.0, 300.0]);

    // All of it goes to the device on which it is wanted.
    let mut senders = greedy(&places);
    senders[1].active = 0..0;
    let log = under(&tables(&[each, HEAVY, "/t/a min=400"]), &senders, 800 * MS);
    let rates = log.rates(4, 300 * MS..800 * MS);
    assert_rates(&rates, &[400.0, 0.0, 600.0, 1000.0], 0.005);
}

#[test]
fn an_unused_guarantee_is_lent_and_comes_back_within_10_ms() {
    let limits = tables(&[LIMIT, HEAVY, "/t/a min=700"]);
    let mut senders = greedy(&["/t/a", "/t/b", "/t/a/idle"]);
    senders[0].active = 1500 * MS..1800 * MS;
    senders[2].active = 0..0;
    let log = under(&limits, &senders, 2200 * MS);

    let rates = |from_ms, to_ms| log.rates(2, from_ms * MS..to_ms * MS);
    assert_rates(&rates(500, 1500), &[0.0, 1000.0], 0.01);
    let first = rates(1500, 1510)[0] / (700.0 * MB);
    println!(
        "figure: in its first 10 ms a sender gets {:.0}% of its guarantee",
        100.0 * first
    );
    assert!(first >= 0.95);
    assert_rates(&rates(1550, 1800), &[700.0, 300.0], 0.01);
    assert_rates(&rates(1850, 2200), &[0.0, 1000.0], 0.01);
    assert!(window_use(&log, &senders, &limits[0], 0.0) <= 1.0);
}

#[test]
fn bursts_and_requests_go_at_the_guaranteed_rate_or_faster_beside_heavy_senders() {
    const PROMISED: f64 = 400.0 * MB;
    let limits = tables(&[LIMIT, HEAVY, "/t/a min=400"]);
    let mut slowest: f64 = 0.0;
    for (message_bytes, burst_messages) in [
        (4096, 1),
        (65536, 1),
        (1 << 20, 1),
        (65536, 16),
        (65536, 400),
    ] {
        for rest_ns in [MS / 20, MS, 20 * MS, 200 * MS] {
            let mut senders = greedy(&["/t/a", "/t/b", "/t/b", "/t/b"]);
            senders[0] = SendingThread {
                message_bytes,
                burst_messages,
                rest_ns,
                ..senders[0].clone()
            };
            let log = under(&limits, &senders, 1500 * MS);

            // The greedy senders' one burst never ends.
            let at_its_rate_ns = (message_bytes * burst_messages) as f64 / PROMISED * 1e9;
            let times = log.mean_burst_ns(300 * MS) / at_its_rate_ns;
            assert!(
                times <= 1.02,
                "{burst_messages} of {message_bytes}, {rest_ns} ns: {times}"
            );
            slowest = slowest.max(times);
            assert!(log.total_rate(4, 300 * MS..1500 * MS) >= 980.0 * MB);
        }
    }
    println!("figure: a burst takes at most {slowest:.2}x its time at the guaranteed rate");
}

#[test]
fn what_bursty_neighbours_take_from_a_guarantee_is_made_up() {
    let limits = tables(&[LIMIT, HEAVY, "/t/a min=900"]);
    for (burst_messages, rest_ms) in [(1, 1), (4, 5), (16, 20), (64, 50)] {
        let mut senders = greedy(&["/t/b"; 9]);
        for sender in &mut senders {
            sender.burst_messages = burst_messages;
            sender.rest_ns = rest_ms * MS;
        }
        senders[0] = SendingThread::greedy(1, "/t/a");
        let rate = under(&limits, &senders, 1500 * MS).rates(1, 300 * MS..1500 * MS)[0];
        assert!(
            rate >= 0.99 * 900.0 * MB,
            "{burst_messages} every {rest_ms} ms: {rate}"
        );
    }
}

#[test]
fn a_guarantee_that_only_just_fits_is_not_worn_down_by_a_bursty_one() {
    let limits = tables(&[LIMIT, "/t/a min=500", "/t/b min=500"]);
    for (burst_messages, rest_us) in [(8, 1400), (16, 2800), (64, 11_000), (200, 40_000)] {
        let mut senders = greedy(&["/t/a", "/t/b", "/t/b"]);
        senders[2].burst_messages = burst_messages;
        senders[2].rest_ns = rest_us * 1000;
        let rate = under(&limits, &senders, 1500 * MS).rates(1, 300 * MS..1500 * MS)[0];
        assert!(
            rate >= 0.99 * 500.0 * MB,
            "{burst_messages} every {rest_us} us: {rate}"
        );
    }
}

#[test]
fn a_guarantee_as_high_as_its_own_limit_makes_up_for_its_neighbours_bursts() {
    let lines = [
        LIMIT,
        "/t/a rate=809",
        "/t/a/x min=681 weight=10000",
        "/t/a/y weight=1",
        "/t/b rate=304 min=304 weight=1",
    ];
    let mut senders = greedy(&["/t/b"]);
    for (cgroup, message_kib, burst_messages, rest_ms) in [
        ("/t/a/x", 256, 75, 11),
        ("/t/a/y", 256, 87, 43),
        ("/t/a", 1024, 124, 35),
        ("/t", 1024, 1, 49),
        ("/t", 512, 49, 3),
    ] {
        senders.push(SendingThread {
            message_bytes: message_kib << 10,
            burst_messages,
            rest_ns: rest_ms * MS,
            ..SendingThread::greedy(senders.len() as u32 + 1, cgroup)
        });
    }
    let log = under(&tables(&lines), &senders, 2000 * MS);
    assert_rates(&log.rates(1, 500 * MS..2000 * MS), &[304.0], 0.02);
}
