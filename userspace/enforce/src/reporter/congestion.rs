//! The reporter's part in `send_delay = "auto"`: it gathers each round for the governor, and shows
//! the delays in the limits' rows.

use std::collections::BTreeMap;

use cordon_model::rdma::limit::{Enforce, LimitRow};
use cordon_model::rdma::{Event, Opcode, PortSample, Traffic};
use cordon_policies::rdma::{CongestionRound, RoundSender};
use rustc_hash::FxHashMap;

use crate::governor::{Feedback, GovernorStatus, ProcessOnDevice};
use crate::meters::Meters;

/// A session's rounds can be shorter than usual. They are then joined, to keep the noise down.
const SHORTEST_ROUND_NS: u64 = 200_000_000;

/// What has been posted in the current round, and what the ports' counters have gained.
#[derive(Default)]
pub struct CongestionSamples {
    /// `None` while no limit has `auto`.
    began_ns: Option<u64>,
    senders: FxHashMap<ProcessOnDevice, RoundSender>,
    ports: BTreeMap<(String, u32), PortSample>,
}

impl CongestionSamples {
    pub fn observe(&mut self, event: &Event) {
        match event {
            _ if self.began_ns.is_none() => {}
            // The other sources count what the port sent, with its retransmissions.
            Event::Traffic(traffic) if traffic.source.sees_messages() => self.add_traffic(traffic),
            Event::Port(sample) => self.add_port(sample),
            _ => {}
        }
    }

    fn add_traffic(&mut self, traffic: &Traffic) {
        let (Some(pid), Some(cgroup)) = (traffic.sender.pid, &traffic.sender.cgroup) else {
            return;
        };
        let key = ProcessOnDevice::new(pid, &traffic.device);
        let sender = self.senders.entry(key).or_insert_with(|| RoundSender {
            pid,
            device: traffic.device.clone(),
            ..RoundSender::default()
        });
        sender.cgroup.clone_from(cgroup);
        sender.messages = sender.messages.saturating_add(traffic.messages);
        if traffic.opcode != Opcode::Read {
            sender.bytes = sender.bytes.saturating_add(traffic.bytes);
        }
    }

    fn add_port(&mut self, sample: &PortSample) {
        let key = (sample.device.clone(), sample.port);
        let earlier = self.ports.remove(&key).unwrap_or_default();
        let mut sample = sample.clone();
        for (counter, gain) in earlier.troubles {
            let sum = sample.troubles.entry(counter).or_default();
            *sum = sum.saturating_add(gain);
        }
        self.ports.insert(key, sample);
    }

    /// `None` if nothing was posted, or if the round goes on.
    pub fn end_round(&mut self, is_wanted: bool, now_ns: u64) -> Option<Feedback> {
        let is_short = |began_ns| now_ns < began_ns + SHORTEST_ROUND_NS;
        if is_wanted && self.began_ns.is_some_and(is_short) {
            return None;
        }
        let ended = std::mem::take(self);
        self.began_ns = is_wanted.then_some(now_ns);
        if ended.senders.is_empty() {
            return None;
        }
        Some(Feedback::Congestion(CongestionRound {
            seconds: (now_ns - ended.began_ns?) as f64 / 1e9,
            senders: ended.senders.into_values().collect(),
            ports: ended.ports.into_values().collect(),
        }))
    }
}

/// Gives a row with `auto` its delay, or the reason why it can have none.
pub fn show_auto_delay(row: &mut LimitRow, status: &GovernorStatus, meters: &Meters) {
    let limit = &row.limit;
    if !limit.auto_send_delay {
        return;
    }
    let only_observes = limit.enforce == Enforce::Observe;
    let rates = [
        limit.bytes_per_second,
        limit.per_process_bytes_per_second,
        limit.messages_per_second,
    ];
    if rates == [None; 3] {
        // Nobody can say what a delay that is not applied would have held back.
        row.would_hold_bytes = None;
    }
    let (counting, blind): (Vec<String>, Vec<String>) = meters
        .devices()
        .into_iter()
        .filter(|device| limit.covers(device))
        .partition(|device| meters.count_congestion(device));

    if !counting.is_empty() {
        let delays = status.auto_delays.within(&limit.cgroup).iter();
        let own = delays
            .filter(|delay| limit.covers(&delay.device) && (delay.is_applied || only_observes));
        let delay_ns = own.map(|delay| delay.delay_ns).max().unwrap_or(0);
        row.auto_delay_ns = Some(delay_ns);
        row.binding |= delay_ns > 0;
    }

    let reason = if !blind.is_empty() {
        format!("no counter of {} shows congestion", blind.join(" or "))
    } else if counting.is_empty() {
        "no port has a counter that shows congestion".to_owned()
    } else {
        return;
    };
    let reason = format!("{reason}, so send_delay = \"auto\" does nothing there");
    // The limit still works on the other devices, which may be the only ones that it is used on.
    if only_observes || !counting.is_empty() || row.reason.is_some() {
        row.reason.get_or_insert(reason);
    } else {
        *row = std::mem::take(row).unenforced(reason);
    }
}
