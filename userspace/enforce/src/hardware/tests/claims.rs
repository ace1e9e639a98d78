//! Which function gets which rate.

use std::sync::Arc;

use cordon_model::rdma::limit::{Enforce, Limit};

use super::fake_nic::{NicHandle, limit};
use crate::hardware::functions::DeviceUser;
use crate::hardware::{PENDING, STALE, STUCK};

#[test]
fn a_function_has_the_rate_only_while_the_cgroup_alone_uses_it() {
    let nic = NicHandle::default();
    let limit = limit("/t/a", 1000.0);
    let mut daemon = nic.daemon(std::slice::from_ref(&limit));
    assert_eq!((daemon.rows(&limit), nic.rates()), (vec![], [0; 4]));

    type Intrusion = fn(&NicHandle);
    let intrusions: [(Intrusion, &str); 4] = [
        (
            |nic| nic.used_by("vf1", &["/t/a", "/t/ab"]),
            "another cgroup",
        ),
        (
            |nic| {
                nic.get()
                    .users
                    .get_mut("vf1")
                    .unwrap()
                    .push(DeviceUser::Unknown)
            },
            "cannot be found",
        ),
        (
            |nic| drop(nic.get().kernel_consumers.insert("vf1", "nvme_rdma".into())),
            "nvme_rdma",
        ),
        (|nic| nic.used_by("vf1", &[]), ""),
    ];
    for (intrude, reason) in intrusions {
        nic.get().kernel_consumers.clear();
        nic.used_by("vf1", &["/t/a/task_0", "/t/a/task_1"]);
        let rows = daemon.rows(&limit);
        assert_eq!(rows[0].function.as_deref(), Some("pci/0000:3b:00.0 vf 1"));
        assert_eq!(rows[0].bytes_per_second, Some(137_500_000));
        assert_eq!(nic.rates(), [0, 1100, 0, 0]);

        intrude(&nic);
        assert!(daemon.reason(&limit).contains(reason), "{reason}");
        assert_eq!(nic.rates(), [0; 4], "{reason}");
    }
}

#[test]
fn a_rate_for_all_devices_is_divided_and_a_rate_for_each_is_not() {
    let nic = NicHandle::default();
    for device in ["vf0", "vf1", "vf3", "pf"] {
        nic.used_by(device, &["/t/a"]);
    }
    let together = limit("/t/a", 1000.0);
    let mut daemon = nic.daemon(std::slice::from_ref(&together));
    assert_eq!(nic.rates(), [366, 367, 0, 367]);
    assert_eq!(daemon.reason(&together), "pf is not a virtual function");

    let on = |device: &str| Limit {
        device: Some(device.into()),
        ..together.clone()
    };
    daemon.reload(&[on("each")]);
    assert_eq!(nic.rates(), [1100, 1100, 0, 1100]);
    assert_eq!(daemon.rows(&on("vf3")).len(), 1);
    daemon.reload(&[on("vf1")]);
    assert_eq!(nic.rates(), [0, 1100, 0, 0]);
}

#[test]
fn what_a_childs_limit_leaves_goes_to_its_parents_other_functions() {
    let nic = NicHandle::default();
    nic.used_by("vf0", &["/t/a"]);
    nic.used_by("vf1", &["/t/b"]);
    nic.used_by("vf2", &["/t/a", "/t/b"]);
    let mut daemon = nic.daemon(&[limit("/t", 1000.0), limit("/t/a", 100.0)]);
    assert_eq!(nic.rates(), [110, 495, 495, 0]);
    daemon.reload(&[limit("/t", 300.0), limit("/t/*", 1000.0)]);
    assert_eq!(nic.rates(), [110, 110, 110, 0]);

    let paced = Limit {
        enforce: Enforce::Pace,
        ..limit("/t", 300.0)
    };
    daemon.reload(&[paced, limit("/t/*", 1000.0)]);
    assert_eq!(nic.rates(), [1100, 1100, 0, 0]);
}

#[test]
fn a_rate_is_whole_megabits_and_never_below_the_payload() {
    let nic = NicHandle::default();
    nic.used_by("vf0", &["/t/a"]);
    let mut daemon = nic.daemon(&[]);
    for (payload, set) in [(0.001, 1), (1.5, 2), (99.9, 109), (400_000.0, 440_000)] {
        daemon.reload(&[limit("/t/a", payload)]);
        assert_eq!(nic.rates()[0], set);
    }
}

#[test]
fn a_named_function_keeps_its_rate_whoever_uses_it_and_no_other_gets_one() {
    let nic = NicHandle::default();
    let named = |cgroup| Limit {
        function: Some("eth0 vf 2".into()),
        ..limit(cgroup, 1000.0)
    };
    let mut daemon = nic.daemon(&[named("/t/a")]);
    assert_eq!(nic.rates(), [0, 0, 1100, 0]);

    nic.used_by("vf2", &["/t/a", "/t/b"]);
    nic.used_by("vf0", &["/t/a"]);
    assert!(daemon.reason(&named("/t/a")).contains("also uses vf0"));
    assert_eq!(nic.rates(), [0, 0, 1100, 0]);

    daemon.reload(&[named("/t/absent")]);
    assert_eq!(nic.rates(), [0; 4]);
}

#[test]
fn no_namespace_is_kept_alive_once_no_limit_matches() {
    let nic = NicHandle::default();
    let mut daemon = nic.daemon(&[limit("/t/a", 1000.0)]);
    assert!(nic.get().holds_namespaces);
    daemon.reload(&[limit("/t/ended", 1000.0)]);
    assert!(!nic.get().holds_namespaces);
}

#[test]
fn a_round_says_nothing_for_a_newer_policy_or_once_it_is_old() {
    let nic = NicHandle::default();
    nic.used_by("vf0", &["/t/a"]);
    let (old, new) = (limit("/t/a", 1000.0), limit("/t/a", 10.0));
    let mut status = nic.daemon(std::slice::from_ref(&old)).round();
    let newer_policy = Arc::default();
    assert!(status.functions(&old, &newer_policy)[0].is_held());
    let reason = status.functions(&new, &newer_policy).remove(0).reason;
    assert_eq!(reason.as_deref(), Some(PENDING));

    status.read_at -= STALE * 2;
    let reason = status.functions(&old, &newer_policy).remove(0).reason;
    assert_eq!(reason.as_deref(), Some(STUCK));
}
