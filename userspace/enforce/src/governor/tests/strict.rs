//! What `strict` takes for evasion, what it does about it, and when it says that it cannot.

use cordon_model::rdma::limit::{Enforce, Limit};
use cordon_model::rdma::{Event, PortSample};

use super::fake_host::{NIC, SOFT_ROCE};
use super::rig::*;
use crate::governor::{MeteredTraffic, Order, SenderActivity};

/// With one job in `/t/a`, under a limit of 10 on `/t`.
fn rig_under(enforce: Enforce) -> GovernorRig {
    let rig = GovernorRig::new(limit("/t", 10.0, enforce));
    rig.start(JOB, "/t/a");
    rig
}

fn strict_obstacle(rig: &GovernorRig, cgroup: &str, device: &str) -> Option<String> {
    rig.ask(|host| host.strict_obstacle(cgroup, Some(device)))
}

/// A second's worth of the limit, which the NIC's counters show to have gone past the gate.
fn evade_on_nic(rig: &mut GovernorRig) {
    let unpaid = MeteredTraffic::Unpaid(10 * MB as u64);
    rig.round_with(JOB, NIC, SenderActivity::Posted(Some(unpaid)));
}

#[test]
fn only_strict_holds_a_sender_that_pays_no_pacer() {
    for (enforce, rate) in [(Enforce::Pace, LINK), (Enforce::Strict, 10.0)] {
        let mut evader = GreedyThread::unpaced(JOB, SOFT_ROCE);
        rig_under(enforce).assert_rates([&mut evader], [rate]);
    }
}

#[test]
fn an_honest_sender_is_never_frozen_and_keeps_its_share_beside_an_evader() {
    let mut rig = rig_under(Enforce::Strict);
    rig.start(OTHER_JOB, "/t/b");
    let mut honest = rig.through_gate(JOB, SOFT_ROCE);
    let mut evader = GreedyThread::unpaced(OTHER_JOB, SOFT_ROCE);
    for _ in 0..100 {
        rig.rates([&mut honest, &mut evader], SECOND / 100);
        assert!(!rig.is_frozen("/t/a"));
    }

    // The freezer is coarse, and the honest one takes up what the evader leaves.
    let [kept, evaded] = rig.rates([&mut honest, &mut evader], 4 * SECOND);
    assert!(
        kept >= 5.0 && evaded >= 4.5 && kept + evaded <= 10.2,
        "{kept} and {evaded}"
    );
}

#[test]
fn a_guarantee_holds_beside_a_heavy_evader_whether_or_not_its_owner_has_a_pacer() {
    for has_gate in [true, false] {
        let mut rig = rig_under(Enforce::Strict);
        rig.start(OTHER_JOB, "/t/b");
        let guarantee = Limit {
            cgroup: "/t/a".into(),
            min_bytes_per_second: Some(7.5 * MB),
            ..Limit::default()
        };
        let heavy = Limit {
            cgroup: "/t/b".into(),
            weight: Some(10_000),
            ..Limit::default()
        };
        rig.apply_all(vec![limit("/t", 10.0, Enforce::Strict), guarantee, heavy]);
        let mut owner = if has_gate {
            rig.through_gate(JOB, SOFT_ROCE)
        } else {
            GreedyThread::unpaced(JOB, SOFT_ROCE)
        };
        let mut evader = GreedyThread::unpaced(OTHER_JOB, SOFT_ROCE);

        rig.rates([&mut owner, &mut evader], SECOND);
        let [kept, evaded] = rig.rates([&mut owner, &mut evader], 4 * SECOND);
        println!("with a gate {has_gate}: {kept} and {evaded}");
        assert!(kept >= 7.35 && evaded >= 2.2 && kept + evaded <= 10.2);
    }
}

#[test]
fn a_sender_with_a_pacer_may_be_a_mebibyte_behind_with_its_payments_and_no_more() {
    for (bytes, is_frozen) in [(1 << 20, false), (2 << 20, true)] {
        let mut rig = rig_under(Enforce::Strict);
        rig.through_gate(JOB, NIC);
        let traffic = MeteredTraffic::All([bytes, 1]);
        rig.round_with(JOB, NIC, SenderActivity::Posted(Some(traffic)));
        assert_eq!(rig.is_frozen("/t/a"), is_frozen);
    }
}

#[test]
fn an_evader_is_frozen_until_its_debt_is_paid_and_is_forgotten_once_it_is_quiet() {
    let mut rig = rig_under(Enforce::Strict);
    evade_on_nic(&mut rig);
    rig.wait(SECOND * 9 / 10);
    assert!(rig.is_frozen("/t/a"));

    rig.wait(SECOND * 2 / 10);
    assert!(!rig.is_frozen("/t/a"));
    assert_eq!(rig.governor().senders.flows().len(), 1);

    rig.wait(5 * SECOND);
    assert!(rig.governor().senders.flows().is_empty());
}

#[test]
fn a_release_thaws_an_evader_at_once() {
    let mut rig = rig_under(Enforce::Strict);
    evade_on_nic(&mut rig);
    assert!(rig.is_frozen("/t/a"));

    rig.order(Order::Release);
    assert!(!rig.is_frozen("/t/a"));
}

#[test]
fn strict_says_that_it_cannot_freeze_the_root_or_cordons_own_cgroup() {
    let mut rig = GovernorRig::new(limit("/", 10.0, Enforce::Strict));
    for (cgroup, reason) in [("/", "the root cgroup"), ("/system", "the same cgroup")] {
        rig.start(JOB, cgroup);
        rig.assert_rates([&mut GreedyThread::unpaced(JOB, SOFT_ROCE)], [LINK]);
        assert_says(strict_obstacle(&rig, cgroup, SOFT_ROCE), reason);
    }
}

#[test]
fn strict_says_why_its_wire_meter_could_not_be_attached() {
    let mut rig = rig_under(Enforce::Pace);
    rig.machine().wire_error = Some("no kprobes".into());
    rig.apply(limit("/t", 10.0, Enforce::Strict));
    assert_says(
        strict_obstacle(&rig, "/t", SOFT_ROCE),
        "meter Soft-RoCE: no kprobes",
    );
}

#[test]
fn a_wire_meter_that_has_overflowed_is_distrusted_for_five_seconds() {
    let mut rig = rig_under(Enforce::Strict);
    assert_eq!(strict_obstacle(&rig, "/t", SOFT_ROCE), None);

    rig.machine().wire_has_overflowed = true;
    rig.wait(5 * SECOND);
    assert_says(strict_obstacle(&rig, "/t", SOFT_ROCE), "no room");

    rig.wait(SECOND);
    assert_eq!(strict_obstacle(&rig, "/t", SOFT_ROCE), None);
}

#[test]
fn strict_has_a_meter_only_on_a_device_that_really_binds_counters() {
    let mut rig = rig_under(Enforce::Strict);
    for binds_counters in [false, true, false] {
        rig.observe(&Event::Port(Box::new(PortSample {
            device: NIC.into(),
            sent_bytes: Some(1 << 30),
            binds_counters,
            ..PortSample::default()
        })));
        let on_any_device = rig.ask(|host| host.strict_obstacle("/t", None));
        assert_eq!(on_any_device.is_none(), binds_counters);
        assert_says(strict_obstacle(&rig, "/t", "mlx5_1"), "no meter on mlx5_1");
    }
}
