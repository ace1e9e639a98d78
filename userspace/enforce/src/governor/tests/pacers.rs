//! Which pacer holds a sender, as senders, policies and the module change.

use std::time::Duration;

use cordon_model::rdma::Source;
use cordon_model::rdma::limit::{Enforce, Enforcement};
use cordon_policies::rdma::SenderKey;
use cordon_tracer::core::target::TargetFilter;

use super::fake_host::{NIC, SOFT_ROCE};
use super::rig::*;
use crate::governor::{Order, SenderActivity};
use crate::pacing::ModuleState;

/// With one job, under a limit of 10 on `/t`.
fn rig_with(module: ModuleState) -> GovernorRig {
    let rig = GovernorRig::new(limit("/t", 10.0, Enforce::Pace));
    rig.machine().module_state = module;
    rig.start(JOB, "/t/a");
    rig
}

#[test]
fn a_gate_holds_its_sender_and_its_waits_are_reported() {
    let mut rig = rig_with(ModuleState::Absent);
    let mut job = rig.through_gate(JOB, NIC);
    rig.assert_rates([&mut job], [10.0]);
    assert_eq!(rig.pacers_of(JOB), [Enforcement::Gate]);

    let waits = rig.governor().output.take_throttled();
    assert!(
        waits
            .iter()
            .all(|wait| wait.throttled.pid == JOB && wait.throttled.cgroup == "/t/a")
    );
    let waited_ns = waits.iter().map(|wait| wait.throttled.time_ns).sum();
    assert!(Duration::from_nanos(waited_ns) > 2 * SECOND);
}

#[test]
fn the_module_wins_over_a_gate_that_says_it_has_sent() {
    let mut rig = rig_with(ModuleState::Ready);
    let mut at_gate = rig.through_gate(JOB, SOFT_ROCE);
    let mut at_doorbell = rig.through_module(JOB);
    rig.assert_rates([&mut at_gate, &mut at_doorbell], [LINK, 10.0]);
    assert_eq!(rig.pacers_of(JOB), [Enforcement::Module]);

    rig.pause("/t");
    rig.assert_rates([&mut at_doorbell], [0.0]);
}

#[test]
fn a_gate_still_holds_its_process_on_a_device_that_the_module_does_not_cover() {
    let mut rig = rig_with(ModuleState::Ready);
    let mut on_nic = rig.through_gate(JOB, NIC);
    let mut on_soft_roce = rig.through_module(JOB);
    rig.assert_rates([&mut on_nic, &mut on_soft_roce], [5.0, 5.0]);
}

#[test]
fn a_full_module_keeps_its_senders_and_leaves_new_ones_to_their_gates() {
    let mut rig = rig_with(ModuleState::Full);
    rig.start(OTHER_JOB, "/t/b");
    let mut early = rig.through_module(JOB);
    let mut late = rig.through_gate(OTHER_JOB, SOFT_ROCE);
    rig.assert_rates([&mut early, &mut late], [5.0, 5.0]);

    assert_eq!(rig.pacers_of(OTHER_JOB), [Enforcement::Gate]);
    assert_says(rig.ask(|host| host.module_obstacle(SOFT_ROCE)), "is full");
    assert_eq!(rig.ask(|host| host.module_obstacle(NIC)), None);
}

#[test]
fn a_module_that_cannot_read_the_queues_is_no_meter() {
    let mut rig = rig_with(ModuleState::Ready);
    rig.count_by(SOFT_ROCE, Source::Kernel);
    rig.round_with(JOB, SOFT_ROCE, SenderActivity::Opened);
    rig.wait(ROUND);
    assert_eq!(rig.ask(|host| host.meter_obstacle(SOFT_ROCE)), None);
    assert_eq!(rig.ask(|host| host.unmetered()), []);

    rig.machine().module_state = ModuleState::Blind;
    rig.wait(ROUND);
    assert_says(
        rig.ask(|host| host.meter_obstacle(SOFT_ROCE)),
        "does not recognise",
    );
    let job = SenderKey::new("/t/a", SOFT_ROCE, Some(JOB));
    assert_eq!(rig.ask(|host| host.unmetered()), [job]);
}

#[test]
fn an_owner_is_unmetered_while_it_has_no_gate_and_only_gates_are_counted() {
    let mut rig = rig_with(ModuleState::Absent);
    rig.count_by(NIC, Source::Gate);
    rig.round_with(JOB, NIC, SenderActivity::Opened);
    rig.wait(ROUND);
    assert_eq!(rig.ask(|host| host.unmetered()).len(), 1);

    rig.machine().gated.insert(JOB);
    rig.wait(ROUND);
    assert_eq!(rig.ask(|host| host.unmetered()), []);
}

#[test]
fn a_reload_changes_the_rate_and_a_release_lifts_it_until_the_next() {
    let mut rig = rig_with(ModuleState::Ready);
    rig.start(OTHER_JOB, "/t/b");
    let mut gated = rig.through_gate(JOB, NIC);
    let mut in_module = rig.through_module(OTHER_JOB);
    rig.apply(limit("/t", 40.0, Enforce::Pace));
    rig.assert_rates([&mut gated, &mut in_module], [20.0, 20.0]);

    rig.pause("/t/a");
    rig.order(Order::Release);
    rig.assert_rates([&mut gated, &mut in_module], [LINK, LINK]);
    assert!(rig.governor().output.status().released && rig.pauses().is_empty());

    rig.apply(limit("/t/b", 4.0, Enforce::Pace));
    rig.assert_rates([&mut gated, &mut in_module], [LINK, 4.0]);
    assert!(!rig.governor().output.status().released);
}

#[test]
fn a_new_daemon_with_no_limits_lifts_those_that_a_dead_one_left_in_the_module() {
    let mut rig = rig_with(ModuleState::Ready);
    let mut job = rig.through_module(JOB);
    rig.restart();
    rig.assert_rates([&mut job], [LINK]);
}

#[test]
fn ticks_are_fast_only_under_contention_and_stop_with_nothing_to_govern() {
    let mut rig = rig_with(ModuleState::Absent);
    let mut job = rig.through_gate(JOB, NIC);
    rig.rates([&mut job], SECOND);
    assert_eq!(rig.governor().interval(), Duration::from_millis(2));

    rig.wait(2 * SECOND);
    assert_eq!(rig.governor().interval(), Duration::from_millis(100));

    rig.apply(limit("/t", 10.0, Enforce::Observe));
    assert!(rig.governor().interval() > 60 * SECOND);
    rig.assert_rates([&mut job], [LINK]);
}

#[test]
fn a_limit_follows_a_sender_that_changes_cgroup() {
    let mut rig = rig_with(ModuleState::Ready);
    let mut job = rig.through_module(JOB);
    for (cgroup, rate) in [("/free", LINK), ("/t/b", 10.0)] {
        rig.change(JOB, |process| process.cgroup = cgroup.into());
        rig.assert_rates([&mut job], [rate]);
    }
}

#[test]
fn a_sender_that_exits_leaves_its_share_and_is_listed_while_its_traffic_is_in_the_rates() {
    let mut rig = rig_with(ModuleState::Absent);
    rig.start(OTHER_JOB, "/t/b");
    let mut job = rig.through_gate(JOB, NIC);
    let mut other = rig.through_gate(OTHER_JOB, NIC);
    rig.assert_rates([&mut job, &mut other], [5.0, 5.0]);

    rig.exit(OTHER_JOB);
    rig.wait(2 * SECOND);
    assert_eq!(rig.pacers_of(OTHER_JOB), [Enforcement::Gate]);
    rig.assert_rates([&mut job], [10.0]);
    assert_eq!(rig.pacers_of(OTHER_JOB), []);
}

#[test]
fn a_sender_outside_the_target_runs_free() {
    let target = TargetFilter::Cgroup("/t/a".into());
    let mut rig = GovernorRig::on_target(target, limit("/t", 10.0, Enforce::Pace));
    rig.start(JOB, "/t/a");
    rig.start(OTHER_JOB, "/t/b");
    let mut inside = rig.through_module(JOB);
    let mut outside = rig.through_module(OTHER_JOB);
    rig.assert_rates([&mut inside, &mut outside], [10.0, LINK]);
    assert!(rig.ask(|host| host.reaches("/t") && !host.reaches("/t/b")));
}

#[test]
fn an_orphan_stays_in_its_family_but_a_stranger_that_gets_its_pid_does_not() {
    const INIT: u32 = 0;
    let target = TargetFilter::Family(vec![LAUNCHER]);
    let mut rig = GovernorRig::on_target(target, limit("/t", 10.0, Enforce::Pace));
    rig.start(JOB, "/t/a");
    let mut orphan = rig.through_module(JOB);
    rig.change(JOB, |process| process.parent = INIT);
    rig.assert_rates([&mut orphan], [10.0]);

    rig.exit(JOB);
    rig.start(JOB, "/t/a");
    rig.change(JOB, |process| process.parent = INIT);
    let mut stranger = rig.through_module(JOB);
    rig.assert_rates([&mut stranger], [LINK]);
}
