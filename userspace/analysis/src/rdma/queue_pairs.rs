//! Queue pairs: who owns each, its peer, and what it has sent.

use std::cmp::Reverse;

use cordon_model::rdma::{Peer, QueuePair, QueuePairId, QueuePairRow, Source, Traffic};
use rustc_hash::FxHashMap;

use crate::core::meter::Meter;

pub const MOST_KEPT: usize = 200_000;
const MOST_LISTED: usize = 10_000;

/// The totals of every queue pair.
#[derive(Default)]
pub struct QueuePairs {
    by_id: FxHashMap<QueuePairId, QueuePairTotals>,
}

#[derive(Default)]
struct QueuePairTotals {
    described: QueuePair,
    /// From its attributes, which a listing does not have.
    connected_to: Option<String>,
    /// The kernel has listed it, and will report its end. Any other is forgotten once it falls
    /// silent.
    is_listed: bool,
    closed: bool,
    touched_ns: u64,
    source: Option<Source>,
    bytes: Meter,
    messages: u64,
    receives: Option<u64>,
}

impl QueuePairs {
    /// `None` for a new queue pair when the table is full.
    fn entry(&mut self, id: &QueuePairId, now_ns: u64) -> Option<&mut QueuePairTotals> {
        if self.by_id.len() < MOST_KEPT && !self.by_id.contains_key(id) {
            self.by_id.insert(id.clone(), QueuePairTotals::default());
        }
        let entry = self.by_id.get_mut(id)?;
        entry.touched_ns = now_ns;
        Some(entry)
    }

    pub fn add_traffic(&mut self, traffic: &Traffic, now_ns: u64) {
        let Some(entry) = traffic.queue_pair().and_then(|id| self.entry(&id, now_ns)) else {
            return;
        };
        entry.described.comm.clone_from(&traffic.sender.comm);
        entry.described.cgroup.clone_from(&traffic.sender.cgroup);
        entry.source = Some(traffic.source);
        entry.bytes.add(traffic.bytes);
        entry.messages = entry.messages.saturating_add(traffic.messages);
    }

    pub fn add_receives(&mut self, id: &QueuePairId, count: u64, now_ns: u64) {
        if let Some(entry) = self.entry(id, now_ns) {
            entry.receives = Some(entry.receives.unwrap_or(0).saturating_add(count));
        }
    }

    pub fn add_peer(&mut self, peer: &Peer, now_ns: u64) {
        let Some(entry) = peer.queue_pair().and_then(|id| self.entry(&id, now_ns)) else {
            return;
        };
        entry.connected_to = Some(peer.address.clone());
        if !entry.is_listed {
            entry.described.comm.clone_from(&peer.sender.comm);
            entry.described.cgroup.clone_from(&peer.sender.cgroup);
        }
    }

    pub fn describe(&mut self, described: &QueuePair, now_ns: u64) {
        // One whose thread had exited was listed with no owner until now.
        let ownerless = QueuePairId {
            pid: None,
            ..described.id.clone()
        };
        if self
            .by_id
            .get(&ownerless)
            .is_some_and(|entry| entry.is_listed && entry.source.is_none())
        {
            self.by_id.remove(&ownerless);
        }
        let Some(entry) = self.entry(&described.id, now_ns) else {
            return;
        };
        let known = std::mem::replace(&mut entry.described, described.clone());
        entry.described.cgroup = entry.described.cgroup.take().or(known.cgroup);
        // A source knows which kernel consumer it is, where a listing says only `rdma_cm`.
        if entry.source.is_some() {
            entry.described.comm = known.comm;
        }
        entry.is_listed = true;
        entry.closed = false;
    }

    pub fn close(&mut self, id: &QueuePairId, now_ns: u64) {
        if let Some(entry) = self.by_id.get_mut(id) {
            entry.is_listed = false;
            entry.closed = true;
            entry.touched_ns = now_ns;
        }
    }

    pub fn tick(&mut self, now_ns: u64, forget_before_ns: u64) {
        self.by_id.retain(|_, entry| {
            entry.bytes.tick(now_ns);
            entry.is_listed || entry.touched_ns >= forget_before_ns
        });
    }

    /// The heaviest ones, in order.
    pub fn rows(&self, whole_run_ns: Option<u64>) -> Vec<QueuePairRow> {
        let mut entries: Vec<_> = self.by_id.iter().collect();
        entries.sort_unstable_by_key(|&(id, entry)| {
            (Reverse(entry.bytes.total()), &id.device, id.qp, id.pid)
        });
        entries
            .iter()
            .take(MOST_LISTED)
            .map(|(id, entry)| entry.row(id, whole_run_ns))
            .collect()
    }

    /// How many have sent, or been given buffers to receive in.
    pub fn used(&self) -> usize {
        let is_used = |entry: &&QueuePairTotals| entry.source.is_some() || entry.receives.is_some();
        self.by_id.values().filter(is_used).count()
    }

    /// How many have no row.
    pub fn omitted(&self) -> u64 {
        self.by_id.len().saturating_sub(MOST_LISTED) as u64
    }
}

impl QueuePairTotals {
    fn row(&self, id: &QueuePairId, whole_run_ns: Option<u64>) -> QueuePairRow {
        let described = self.described.clone();
        let has_sent = self.source.is_some();
        QueuePairRow {
            device: id.device.clone(),
            qp: id.qp,
            pid: id.pid,
            comm: described.comm,
            cgroup: described.cgroup,
            transport: described.transport,
            state: described.state,
            peer_qp: described.peer_qp,
            peer_address: described.peer_address.or_else(|| self.connected_to.clone()),
            source: self.source,
            bytes: has_sent.then_some(self.bytes.total()),
            messages: has_sent.then_some(self.messages),
            bytes_per_second: self.bytes.rate(whole_run_ns).filter(|_| has_sent),
            receives: self.receives,
            closed: self.closed,
        }
    }
}
