//! Traffic added up, with its opcodes and sizes.

use cordon_model::linux::ROOT_UID;
use cordon_model::rdma::{
    Directions, Opcode, OpcodeRow, Remote, Sender, SizeRow, Traffic, sum_of_known,
};

use crate::core::meter::Meter;

/// The traffic of one sender, job, cgroup or device.
#[derive(Default)]
pub struct TrafficTotals {
    pub bytes: Meter,
    messages: Meter,
    /// Some of the bytes came from a source that sees no messages.
    messages_unknown: bool,
    pub opcodes: Vec<OpcodeRow>,
    pub sizes: Vec<SizeRow>,
    served: Option<Meter>,
    received_bytes: Option<u64>,
    /// When any of the totals last grew.
    pub grew_ns: u64,
}

impl TrafficTotals {
    pub fn add(&mut self, traffic: &Traffic, now_ns: u64) {
        let Traffic {
            bytes,
            messages,
            opcode,
            ..
        } = *traffic;
        self.grew_ns = now_ns;
        self.bytes.add(bytes);
        if !traffic.source.sees_messages() {
            self.messages_unknown = true;
            return;
        }
        self.messages.add(messages);

        let empty = OpcodeRow {
            opcode,
            bytes: 0,
            messages: 0,
        };
        let by_opcode = sorted_entry(&mut self.opcodes, empty, |row| row.opcode);
        by_opcode.bytes = by_opcode.bytes.saturating_add(bytes);
        by_opcode.messages = by_opcode.messages.saturating_add(messages);

        let empty = SizeRow {
            from: smallest_length(traffic.size_class),
            messages: 0,
        };
        let by_size = sorted_entry(&mut self.sizes, empty, |row| row.from);
        by_size.messages = by_size.messages.saturating_add(messages);
    }

    pub fn add_remote(&mut self, remote: &Remote, now_ns: u64) {
        self.grew_ns = now_ns;
        if let Some(bytes) = remote.served_bytes {
            self.served.get_or_insert_default().add(bytes);
        }
        self.received_bytes = sum_of_known(self.received_bytes, remote.received_bytes);
    }

    /// For when the source would have reported any remote traffic, so that none means 0.
    pub fn know_remote(&mut self) {
        self.served.get_or_insert_default();
        self.received_bytes.get_or_insert(0);
    }

    pub fn directions(&self, whole_run_ns: Option<u64>) -> Directions {
        let reads = self.opcodes.iter().find(|row| row.opcode == Opcode::Read);
        Directions {
            fetched_bytes: (!self.messages_unknown).then(|| reads.map_or(0, |row| row.bytes)),
            served_bytes: self.served.as_ref().map(Meter::total),
            served_bytes_per_second: self
                .served
                .as_ref()
                .and_then(|served| served.rate(whole_run_ns)),
            received_bytes: self.received_bytes,
        }
    }

    pub fn tick(&mut self, now_ns: u64) {
        self.bytes.tick(now_ns);
        self.messages.tick(now_ns);
        if let Some(served) = &mut self.served {
            served.tick(now_ns);
        }
    }

    pub fn messages(&self) -> Option<u64> {
        (!self.messages_unknown).then(|| self.messages.total())
    }

    pub fn message_rate(&self, whole_run_ns: Option<u64>) -> Option<f64> {
        self.messages
            .rate(whole_run_ns)
            .filter(|_| !self.messages_unknown)
    }
}

/// Whether this sender's user should be shown as the owner of its cgroup or job. Launchers run as
/// root beside the job's own user.
pub fn is_better_owner(sender: &Sender, known_owner: Option<&str>) -> bool {
    known_owner.is_none() || sender.uid.is_some_and(|uid| uid != ROOT_UID)
}

/// The smallest length that takes this many bits to write.
fn smallest_length(size_class: u8) -> u64 {
    let bits = u32::from(size_class).min(u64::BITS - 1);
    (1 << bits) / 2
}

/// Finds the row with the key of `empty`, or inserts `empty` in order.
fn sorted_entry<T, K: Ord>(rows: &mut Vec<T>, empty: T, key: impl Fn(&T) -> K) -> &mut T {
    match rows.binary_search_by_key(&key(&empty), key) {
        Ok(index) => &mut rows[index],
        Err(index) => {
            rows.insert(index, empty);
            &mut rows[index]
        }
    }
}
