//! How things stand, for a reader that has not seen the earlier events.
//!
//! Most RDMA events add to a count, and mean the same wherever one begins to read. A few say how
//! something stands, and come only when it changes. Each rotating recording begins by restating
//! those, and so does the window of a report.

use std::collections::BTreeMap;

use cordon_model::rdma::limit::Limits;
use cordon_model::rdma::{
    self, DeviceCoverage, JobId, Peer, PortSample, QueuePair, QueuePairId, Remote, Sender, Source,
};
use cordon_model::{Event, NS_PER_SECOND, ProcessId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::queue_pairs::MOST_KEPT;

/// A process's last time throttled is reported a little after its exit, and needs its row.
const AFTER_END_NS: u64 = 3 * NS_PER_SECOND;

/// The latest word on each device, port, queue pair and sender, and on the limits.
#[derive(Default)]
pub struct RdmaStanding {
    now_ns: u64,
    coverage: BTreeMap<String, DeviceCoverage>,
    ports: BTreeMap<(String, u32), PortSample>,
    queue_pairs: FxHashMap<QueuePairId, QueuePair>,
    peers: FxHashMap<PeerKey, Peer>,
    /// A `Remote` with no figures names a sender, and counts nothing.
    senders: FxHashMap<ProcessId, Vec<Remote>>,
    /// The latest `SenderExit`s and `JobEnded`s, with their times.
    endings: Vec<(u64, rdma::Event)>,
    limits: Option<Limits>,
}

#[derive(PartialEq, Eq, Hash)]
enum PeerKey {
    QueuePair(QueuePairId),
    /// By process and address.
    AddressHandle(Option<ProcessId>, String),
}

impl RdmaStanding {
    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::Start(_) => *self = Self::default(),
            Event::Tick { time_ns } => self.tick(*time_ns),
            Event::Rdma(event) => self.update(event),
            _ => {}
        }
    }

    /// The events that bring a new account to this state, with every count at 0.
    pub fn restate(&self) -> Vec<Event> {
        let mut queue_pairs: Vec<_> = self.queue_pairs.values().collect();
        queue_pairs.sort_by_key(|each| (each.id.pid, &each.id.device, each.id.qp));
        let mut senders: Vec<_> = self.senders.values().flatten().collect();
        senders.sort_by_key(|each| each.sender.process);

        let mut events = Vec::from_iter(self.coverage.values().cloned().map(rdma::Event::Coverage));
        for port in self.ports.values() {
            events.push(rdma::Event::Port(port.clone().into()));
        }
        for sender in senders {
            events.push(rdma::Event::Remote(sender.clone().into()));
        }
        for queue_pair in queue_pairs {
            events.push(rdma::Event::QueuePair(queue_pair.clone().into()));
        }
        let mut peers: Vec<_> = self.peers.values().collect();
        peers.sort_by_key(|each| (each.sender.process, &each.device, each.qp, &each.address));
        for peer in peers {
            events.push(rdma::Event::Peer(peer.clone().into()));
        }
        events.extend(self.endings.iter().map(|(_, ending)| ending.clone()));
        if let Some(limits) = &self.limits {
            events.push(rdma::Event::Limits(limits.clone().into()));
        }
        events.into_iter().map(Event::Rdma).collect()
    }

    fn update(&mut self, event: &rdma::Event) {
        use rdma::Event;
        match event {
            Event::Traffic(sent) => self.note_sender(&sent.sender, &sent.device, sent.source),
            Event::Remote(moved) => self.note_sender(&moved.sender, &moved.device, moved.source),
            Event::Coverage(coverage) => {
                let device = coverage.device.clone();
                self.coverage.insert(device, coverage.clone());
            }
            Event::Port(sample) => {
                let port = (sample.device.clone(), sample.port);
                self.ports.insert(port, without_gains(sample));
            }
            Event::DeviceGone(gone) => {
                self.coverage.remove(gone);
                self.ports.retain(|(device, _), _| device != gone);
            }
            Event::QueuePair(described) => self.describe(described),
            Event::Peer(peer) => self.note_peer(peer),
            Event::QueuePairGone(id) => {
                self.queue_pairs.remove(id);
                self.peers.remove(&PeerKey::QueuePair(id.clone()));
            }
            Event::SenderExit(_) | Event::JobEnded(_) => {
                self.endings.push((self.now_ns, event.clone()));
            }
            Event::Limits(limits) => self.limits = Some((**limits).clone()),
            _ => {}
        }
    }

    fn note_sender(&mut self, sender: &Sender, device: &str, source: Source) {
        let Some(process) = sender.process else {
            return;
        };
        if !self.senders.contains_key(&process)
            && let Some(cgroup) = &sender.cgroup
        {
            self.forget_end_of(&JobId::of(cgroup).cgroup);
        }
        let rows = self.senders.entry(process).or_default();
        let is_it = |row: &&mut Remote| row.device == device && row.source == source;
        match rows.iter_mut().find(is_it) {
            Some(row) if row.sender == *sender => {}
            Some(row) => row.sender = sender.clone(),
            None => rows.push(Remote {
                sender: sender.clone(),
                device: device.into(),
                source,
                served_bytes: None,
                received_bytes: None,
            }),
        }
    }

    /// For a job's cgroup that is in use again, whose new run the old one's end would close.
    fn forget_end_of(&mut self, job: &str) {
        let is_its_end =
            |ending: &_| matches!(ending, rdma::Event::JobEnded(ended) if ended == job);
        self.endings.retain(|(_, ending)| !is_its_end(ending));
    }

    fn note_peer(&mut self, peer: &Peer) {
        let key = match peer.queue_pair() {
            Some(id) => PeerKey::QueuePair(id),
            None => PeerKey::AddressHandle(peer.sender.process, peer.address.clone()),
        };
        if self.peers.len() < MOST_KEPT || self.peers.contains_key(&key) {
            self.peers.insert(key, peer.clone());
        }
    }

    fn describe(&mut self, described: &QueuePair) {
        // One whose thread had exited was listed with no owner until now.
        self.queue_pairs.remove(&QueuePairId {
            pid: None,
            ..described.id.clone()
        });
        let id = &described.id;
        if self.queue_pairs.len() < MOST_KEPT || self.queue_pairs.contains_key(id) {
            self.queue_pairs.insert(id.clone(), described.clone());
        }
    }

    fn tick(&mut self, now_ns: u64) {
        self.now_ns = now_ns;
        let is_old = |(time_ns, _): &(u64, _)| now_ns.saturating_sub(*time_ns) > AFTER_END_NS;
        let old = self.endings.partition_point(is_old);
        let mut gone = FxHashSet::default();
        for (_, ending) in self.endings.drain(..old) {
            if let rdma::Event::SenderExit(process) = ending {
                self.senders.remove(&process);
                gone.insert(Some(process));
            }
        }
        if !gone.is_empty() {
            self.peers
                .retain(|_, peer| !gone.contains(&peer.sender.process));
        }
    }
}

/// A counter that can be read stays known.
fn without_gains(sample: &PortSample) -> PortSample {
    PortSample {
        sent_bytes: sample.sent_bytes.and(Some(0)),
        received_bytes: sample.received_bytes.and(Some(0)),
        sent_packets: sample.sent_packets.and(Some(0)),
        received_packets: sample.received_packets.and(Some(0)),
        troubles: BTreeMap::new(),
        ..sample.clone()
    }
}

#[cfg(test)]
mod tests {
    use cordon_model::rdma::Traffic;

    use super::*;

    #[test]
    fn the_end_of_a_run_is_not_restated_once_the_next_has_begun() {
        let sent_by = |process| {
            let sender = Sender {
                process: Some(ProcessId(process)),
                cgroup: Some("/db.service/worker".into()),
                ..Sender::default()
            };
            let traffic = Traffic::of_bytes(sender, "rxe0", Source::Gate, 1);
            Event::Rdma(rdma::Event::Traffic(traffic.into()))
        };
        let end = Event::Rdma(rdma::Event::JobEnded("/db.service".into()));
        let mut standing = RdmaStanding::default();
        for event in [&sent_by(1), &end, &sent_by(1)] {
            standing.observe(event);
        }
        assert!(standing.restate().contains(&end));
        standing.observe(&sent_by(2));
        assert!(!standing.restate().contains(&end));
    }
}
