//! `send_delay = "auto"`, from the session's events to the pacers and the limit's row.

use std::time::Duration;

use cordon_model::rdma::limit::{Enforce, Enforcement, Limit, LimitRow};
use cordon_model::rdma::{Event, Opcode, PortSample, Sender, Source, Traffic};

use super::fake_host::{NIC, SOFT_ROCE};
use super::rig::*;
use crate::governor::Order;
use crate::reporter::CongestionSamples;

/// A port that is offered more than this, in MB/s, loses packets and carries only the second.
const CAPACITY: f64 = 50.0;
const CONGESTED: f64 = 40.0;

/// One gated job on a port that is easily congested.
struct CongestedRig {
    rig: GovernorRig,
    limit: Limit,
    job: GreedyThread,
    samples: CongestionSamples,
    capacity: f64,
    opcode: Opcode,
}

fn port(device: &str, counter: &str, gain: u64) -> Event {
    Event::Port(Box::new(PortSample {
        device: device.into(),
        troubles: [(counter.into(), gain)].into(),
        ..PortSample::default()
    }))
}

fn auto(enforce: Enforce) -> Limit {
    Limit {
        cgroup: "/t".into(),
        auto_send_delay: true,
        enforce,
        ..Limit::default()
    }
}

impl CongestedRig {
    fn under(limit: Limit) -> Self {
        let mut rig = GovernorRig::new(limit.clone());
        rig.start(JOB, "/t/a");
        rig.observe(&port(NIC, "packet_seq_err", 0));
        Self {
            job: rig.through_gate(JOB, NIC),
            rig,
            limit,
            samples: CongestionSamples::default(),
            capacity: CAPACITY,
            opcode: Opcode::Write,
        }
    }

    fn delay_ns(&mut self) -> u64 {
        let now_ns = self.rig.machine().now_ns;
        self.job.send_delay_ns(now_ns)
    }

    fn row(&self) -> LimitRow {
        self.rig.row_of(&self.limit)
    }

    /// Returns the last round's goodput.
    fn run(&mut self, time: Duration) -> f64 {
        let mut goodput = 0.0;
        for _ in 0..time.as_nanos() / ROUND.as_nanos() {
            let by_delay = MESSAGE_BYTES as f64 / MB / (self.delay_ns() as f64 / 1e9);
            let offered = by_delay.min(LINK);
            let is_congested = offered > self.capacity;
            goodput = if is_congested { CONGESTED } else { offered };
            self.rig.wait(ROUND);
            self.report(goodput, if is_congested { 100 } else { 0 });
        }
        goodput
    }

    fn report(&mut self, goodput: f64, losses: u64) {
        let sender = Sender {
            pid: Some(JOB),
            cgroup: Some("/t/a".into()),
            ..Sender::default()
        };
        let messages = (goodput * MB * ROUND.as_secs_f64()) as u64 / MESSAGE_BYTES;
        let traffic = Traffic {
            messages,
            opcode: self.opcode,
            ..Traffic::of_bytes(sender, NIC, Source::Gate, messages * MESSAGE_BYTES)
        };
        self.samples.observe(&Event::Traffic(Box::new(traffic)));
        self.samples.observe(&port(NIC, "packet_seq_err", losses));
        let now_ns = self.rig.machine().now_ns;
        if let Some(round) = self.samples.end_round(true, now_ns) {
            self.rig.learn(round);
        }
    }

    fn settled(limit: Limit) -> Self {
        let mut congested = Self::under(limit);
        let goodput = congested.run(12 * SECOND);
        assert!((0.95 * CAPACITY..=CAPACITY).contains(&goodput), "{goodput}");
        congested
    }
}

#[test]
fn the_delay_that_cures_congestion_is_applied_shown_and_ended() {
    let mut congested = CongestedRig::settled(auto(Enforce::Pace));
    let row = congested.row();
    assert_eq!(row.auto_delay_ns, Some(congested.delay_ns()));
    assert!(row.binding && row.reason.is_none());
    let interval = congested.rig.governor().interval();
    assert_eq!(interval, Duration::from_millis(100));

    congested.capacity = LINK;
    assert_eq!(congested.run(15 * SECOND), LINK);
    assert_eq!(congested.row().auto_delay_ns, Some(0));
}

#[test]
fn the_delay_ends_with_the_meters_the_policy_or_the_daemon() {
    let ends: [fn(&mut GovernorRig); 4] = [
        |rig| rig.wait(SECOND),
        |rig| rig.order(Order::Release),
        |rig| rig.apply(limit("/t", LINK, Enforce::Pace)),
        |rig| rig.stall(2 * SECOND),
    ];
    for end in ends {
        let mut congested = CongestedRig::settled(auto(Enforce::Pace));
        end(&mut congested.rig);
        assert_eq!(congested.delay_ns(), 0);
    }
}

#[test]
fn a_fixed_delay_outlives_the_daemon() {
    let mut congested = CongestedRig::settled(Limit {
        send_delay_ns: Some(5000),
        ..auto(Enforce::Pace)
    });
    congested.rig.stall(2 * SECOND);
    assert_eq!(congested.delay_ns(), 5000);
}

#[test]
fn observe_shows_a_delay_and_applies_none() {
    let mut congested = CongestedRig::under(auto(Enforce::Observe));
    assert_eq!(congested.run(5 * SECOND), CONGESTED);
    assert_eq!(congested.delay_ns(), 0);
    // Messages of 10 kB, at four fifths of 40 MB/s.
    let shown_ns = congested.row().auto_delay_ns.unwrap();
    assert!(shown_ns.abs_diff(312_500) < 10, "{shown_ns}");

    congested.rig.wait(SECOND);
    assert_eq!(congested.row().auto_delay_ns, Some(0));
}

#[test]
fn a_reader_is_not_delayed() {
    let mut congested = CongestedRig::under(auto(Enforce::Pace));
    congested.opcode = Opcode::Read;
    assert_eq!(congested.run(5 * SECOND), CONGESTED);
    assert_eq!(congested.delay_ns(), 0);
}

#[test]
fn a_port_with_no_counter_of_congestion_is_named() {
    let limit = auto(Enforce::Pace);
    let mut rig = GovernorRig::new(limit.clone());
    rig.observe(&port(NIC, "rx_drops", 0));
    let row = rig.row_of(&limit);
    assert_eq!(row.enforcement, Enforcement::Unenforced);
    assert_eq!(row.auto_delay_ns, None);
    assert_says(row.reason, &format!("no counter of {NIC} shows"));

    rig.observe(&port(SOFT_ROCE, "rcvd_seq_err", 0));
    let row = rig.row_of(&limit);
    assert_eq!(row.enforcement, Enforcement::Idle);
    assert_eq!(row.auto_delay_ns, Some(0));
    assert_says(row.reason, &format!("no counter of {NIC} shows"));
}
