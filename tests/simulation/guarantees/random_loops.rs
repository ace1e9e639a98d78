//! The real controller and pacers on random policies, against the slow reference.

use cordon_model::cgroup_path::{is_within, lineage};
use cordon_model::rdma::limit::{EACH_DEVICE, Limit};
use cordon_policies::rdma::Policy;
use proptest::prelude::*;
use proptest::sample::select;

use super::reference::{ReferenceNode, slow_shares};
use super::{MB, seeded};
use crate::scenarios::{CGROUPS, any_sender, assert_limit_holds, under};
use crate::world::*;

const TOP: f64 = 1000.0 * MB;
const WARM_NS: u64 = 500 * MS;
const END_NS: u64 = 2000 * MS;
const DEVICES: [&str; 2] = ["x", "y"];

/// One for each of [`CGROUPS`]. The first has the limit that is above all the others.
fn any_limits(most_guarantee: f64) -> impl Strategy<Value = Vec<Limit>> {
    let limit = move |cgroup: &'static str| {
        let rate = prop::option::weighted(0.25, 0.1 * TOP..TOP);
        let guarantee = prop::option::of(0.02 * TOP..most_guarantee);
        let weight = select(&[1, 100, 300, 10_000][..]);
        (rate, guarantee, weight).prop_map(move |(rate, guarantee, weight)| Limit {
            cgroup: cgroup.into(),
            bytes_per_second: rate,
            min_bytes_per_second: guarantee.map(|least| least.min(rate.unwrap_or(TOP))),
            weight: Some(weight),
            ..Limit::default()
        })
    };
    CGROUPS.map(limit).prop_map(|mut limits| {
        limits[0].bytes_per_second = Some(TOP);
        limits[0].min_bytes_per_second = None;
        limits.to_vec()
    })
}

fn any_senders() -> impl Strategy<Value = Vec<SendingThread>> {
    prop::collection::vec(any_sender(), 2..12).prop_map(|mut senders| {
        for (sender, pid) in senders.iter_mut().zip(1..) {
            sender.pid = pid;
        }
        senders
    })
}

fn is_greedy(sender: &SendingThread) -> bool {
    sender.rest_ns == 0
}

/// What each of [`CGROUPS`] would get, and then each sender, if these wanted all and the rest nothing.
fn reference(
    limits: &[Limit],
    senders: &[SendingThread],
    wants_all: impl Fn(&SendingThread) -> bool,
) -> Vec<f64> {
    let index_of = |cgroup: &str| CGROUPS.iter().position(|known| *known == cgroup);
    let mut nodes = Vec::new();
    for limit in limits {
        let above = lineage(&limit.cgroup).filter(|above| *above != limit.cgroup);
        nodes.push(ReferenceNode {
            parent: above.last().and_then(index_of).unwrap_or(0),
            weight: limit.weight.unwrap().into(),
            limit: limit.bytes_per_second.unwrap_or(f64::INFINITY),
            guarantee: limit
                .min_bytes_per_second
                .filter(|_| has_sender(limit, senders))
                .unwrap_or(0.0),
            demand: 0.0,
        });
    }
    for sender in senders {
        nodes.push(ReferenceNode {
            parent: index_of(&sender.cgroup).unwrap(),
            weight: 100.0,
            limit: f64::INFINITY,
            guarantee: 0.0,
            demand: if wants_all(sender) {
                f64::INFINITY
            } else {
                0.0
            },
        });
    }
    slow_shares(&nodes)
}

fn has_sender(limit: &Limit, senders: &[SendingThread]) -> bool {
    senders
        .iter()
        .any(|sender| is_within(&sender.cgroup, &limit.cgroup))
}

fn total(rates: &[f64], senders: &[SendingThread], counts: impl Fn(&SendingThread) -> bool) -> f64 {
    let counted = senders
        .iter()
        .zip(rates)
        .filter(|(sender, _)| counts(sender));
    counted.map(|(_, rate)| rate).sum()
}

/// Each sender's rate, once all have started.
fn run_within_limits(limits: &[Limit], senders: &[SendingThread]) -> Vec<f64> {
    let log = under(limits, senders, END_NS);
    let rates = log.rates(senders.len(), 0..END_NS);
    for limit in limits
        .iter()
        .filter(|limit| limit.restricts() && limit.device.is_none())
    {
        assert_limit_holds(limit, &log, senders, &rates);
    }
    log.rates(senders.len(), WARM_NS..END_NS)
}

/// The sets of devices that a table covers one by one.
fn scopes(limit: &Limit) -> Vec<&'static [&'static str]> {
    let devices = DEVICES.as_slice();
    match limit.device {
        None => vec![devices],
        Some(_) => devices
            .chunks(1)
            .filter(|one| limit.covers(one[0]))
            .collect(),
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn greedy_senders_get_the_shares_of_the_slow_reference(
        limits in any_limits(0.7 * TOP),
        mut senders in any_senders(),
    ) {
        for sender in &mut senders {
            (sender.burst_messages, sender.rest_ns) = (u64::MAX, 0);
        }
        let rates = run_within_limits(&limits, &senders);
        let expected = &reference(&limits, &senders, is_greedy)[CGROUPS.len()..];
        for (rate, share) in rates.iter().zip(expected) {
            prop_assert!((rate - share).abs() < 0.01 * TOP, "{rates:?} is not {expected:?}");
        }
    }

    #[test]
    fn among_bursty_senders_no_guarantee_is_missed_no_limit_exceeded_and_nothing_wasted(
        limits in any_limits(0.7 * TOP),
        senders in any_senders(),
    ) {
        let rates = run_within_limits(&limits, &senders);
        for (at, limit) in limits.iter().enumerate() {
            let is_inside = |sender: &SendingThread| is_within(&sender.cgroup, &limit.cgroup);
            let at_worst = reference(&limits, &senders, |sender| is_greedy(sender) || !is_inside(sender));
            let promised = limit.min_bytes_per_second.unwrap_or(0.0);
            let due = 0.98 * promised.min(at_worst[at]) - 0.003 * TOP;
            let got = total(&rates, &senders, is_inside);
            prop_assert!(got >= due, "{} has {got} of {due}", limit.cgroup);
        }
        let usable = reference(&limits, &senders, is_greedy)[0];
        let used: f64 = rates.iter().sum();
        prop_assert!(used >= 0.95 * usable, "{used} of {usable} is used");
    }

    #[test]
    fn guarantees_that_draw_no_warning_are_met_whatever_their_scopes(
        mut limits in any_limits(0.25 * TOP),
        mut senders in any_senders(),
        table_devices in prop::array::uniform7(prop::option::of(select(&["x", "y", EACH_DEVICE][..]))),
        sender_devices in prop::array::uniform12(select(&DEVICES[..])),
    ) {
        for (at, (limit, device)) in limits.iter_mut().zip(table_devices).enumerate() {
            let device = if at == 0 { device.and(Some(EACH_DEVICE)) } else { device };
            limit.device = device.map(String::from);
            // A limit below a guarantee may leave it unable to use what it is promised.
            limit.bytes_per_second = limit.bytes_per_second.filter(|_| at < 3);
        }
        for (sender, device) in senders.iter_mut().zip(sender_devices) {
            sender.device = device;
        }
        let policy = Policy::new(limits.clone()).unwrap();
        prop_assume!(policy.guarantee_warnings(&[], &DEVICES.map(String::from)).is_empty());

        let rates = run_within_limits(&limits, &senders);
        for limit in &limits {
            for devices in scopes(limit) {
                let is_covered = |sender: &SendingThread| {
                    is_within(&sender.cgroup, &limit.cgroup) && devices.contains(&sender.device)
                };
                let got = total(&rates, &senders, is_covered);
                let most = limit.bytes_per_second.unwrap_or(f64::INFINITY);
                prop_assert!(got <= 1.02 * most, "{} has {got} on {devices:?}", limit.cgroup);
                if senders.iter().any(|sender| is_covered(sender) && is_greedy(sender)) {
                    let due = limit.min_bytes_per_second.unwrap_or(0.0);
                    prop_assert!(got >= 0.97 * due, "{} has {got} on {devices:?}", limit.cgroup);
                }
            }
        }
    }
}
