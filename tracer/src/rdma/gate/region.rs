//! The memory that one gated process shares with cordon. `abi/gate_region.h` has its layout.
//!
//! The process adds each post to a cell, which is a pair of counters for one thread, queue pair,
//! opcode and class of size. The counters only grow, so cordon takes no lock and resets nothing: it
//! keeps a [`Tally`] of what it has read, and reports the difference.

use std::io;
use std::mem::offset_of;
use std::sync::Arc;

use cordon_model::rdma::{Event, Opcode, QueuePairId, Sender, Source, Traffic};

use super::completions::peer_event;
use super::device_names::DeviceNames;
use super::layout::{self, device_in, opcode_in};
use crate::core::native::{self, gate_cell, gate_device, gate_peer_cell, gate_region};
use crate::core::shared_memory::{AtomicView, SealedRegion};

/// A count that leaps further than this between two reads has been overwritten. No NIC is so fast.
const LARGEST_GAIN: u64 = 1 << 48;
/// More than a gate notes in one region. A process that rewrites its cells has no more than this read.
const MOST_PEERS: u32 = native::GATE_CELLS / 2;
/// The `GATE_FEATURE` bits of the reserved cells that this cordon reads.
const FEATURES: u32 = native::GATE_FEATURE_COMPLETIONS;

/// cordon's end of one process's region.
pub struct Region {
    memory: AtomicView,
    names: Arc<DeviceNames>,
}

/// What has been reported of a region.
#[derive(Default)]
pub struct Tally {
    cells: Vec<CellTally>,
    uncounted: u64,
    peers: u32,
    /// Read once, so that a process cannot make up ever more of them.
    device_names: Vec<Option<String>>,
}

#[derive(Default)]
struct CellTally {
    bytes: u64,
    messages: u64,
}

impl Tally {
    pub fn cells(&self) -> usize {
        self.cells.len()
    }
}

/// What one cell has gained.
pub struct Gain<'a> {
    region: &'a Region,
    /// Its offset in the region.
    cell: usize,
    key: u64,
    pub(super) device: &'a str,
    pub(super) bytes: u64,
    pub(super) messages: u64,
}

/// The fields of a region that cordon writes.
pub struct Notices {
    pub lease_ns: u64,
    pub governed: bool,
    pub recorder_listens: bool,
}

impl Region {
    /// What `/proc/PID/maps` shows.
    pub const NAME: &str = "cordon-gate";
    pub const SIZE: usize = size_of::<gate_region>();
    pub const CELLS_OFFSET: usize = offset_of!(gate_region, cells);

    /// Also gives the memory to send to the process.
    pub fn create(names: Arc<DeviceNames>, now_ns: u64) -> io::Result<(Self, SealedRegion)> {
        let sealed = SealedRegion::create(Self::NAME, Self::SIZE)?;
        let memory = sealed.view().clone();
        memory.store(offset_of!(gate_region, born_ns), now_ns);
        memory.store(offset_of!(gate_region, features), FEATURES.into());
        Ok((Self { memory, names }, sealed))
    }

    pub fn post(&self, notices: &Notices) {
        self.memory
            .store(offset_of!(gate_region, governed), notices.governed.into());
        self.memory.store(
            offset_of!(gate_region, recorder_listens),
            notices.recorder_listens.into(),
        );
        self.memory
            .store(offset_of!(gate_region, lease_ns), notices.lease_ns);
    }

    /// Whether the process has picked the region up.
    pub fn is_adopted(&self) -> bool {
        self.memory.load(offset_of!(gate_region, adopted)) != 0
    }

    pub fn has_unknown_ucx(&self) -> bool {
        self.memory.load(offset_of!(gate_region, unknown_ucx)) != 0
    }

    /// A bit for each device that the process has sent on.
    pub fn sending_devices(&self) -> u64 {
        self.memory.load(offset_of!(gate_region, sending_devices))
    }

    pub fn device_name(&self, index: usize) -> String {
        layout::device_name(&self.memory, index, &self.names)
    }

    /// The token buckets of one device.
    pub fn pacer_memory(&self, index: usize) -> AtomicView {
        self.memory
            .at(layout::device_offset(index) + offset_of!(gate_device, pacer))
    }

    /// Gives `sink` each cell that has gained. Returns how many more messages the process had no
    /// cell for.
    pub fn read(&self, tally: &mut Tally, sink: &mut dyn FnMut(Gain)) -> u64 {
        tally
            .device_names
            .resize(native::GATE_DEVICES as usize, None);

        for (number, (cell, key)) in layout::cells(&self.memory).enumerate() {
            if number == tally.cells.len() {
                tally.cells.push(CellTally::default());
            }

            let reported = &mut tally.cells[number];
            let messages = self.memory.load(cell + offset_of!(gate_cell, messages));
            let messages = take_gain(&mut reported.messages, messages);
            let bytes = self.memory.load(cell + offset_of!(gate_cell, bytes));
            let bytes = take_gain(&mut reported.bytes, bytes);

            if messages == 0 && bytes == 0 {
                continue;
            }
            if opcode_in(key) == native::GATE_OPCODE_PEER {
                tally.peers = tally.peers.saturating_add(1);
                if tally.peers > MOST_PEERS {
                    continue;
                }
            }

            let device = device_in(key);
            if let Some(name) = tally.device_names.get_mut(device) {
                sink(Gain {
                    region: self,
                    cell,
                    key,
                    device: name.get_or_insert_with(|| self.device_name(device)),
                    bytes,
                    messages,
                });
            }
        }

        let uncounted = self.memory.load(offset_of!(gate_region, uncounted));
        take_gain(&mut tally.uncounted, uncounted)
    }
}

/// What a count has gained since it was last reported, or 0 if that is past belief.
fn take_gain(reported: &mut u64, current: u64) -> u64 {
    let gain = current.saturating_sub(*reported);
    *reported = current;
    if gain < LARGEST_GAIN { gain } else { 0 }
}

impl Gain<'_> {
    pub(super) fn opcode(&self) -> u32 {
        opcode_in(self.key)
    }

    pub(super) fn class(&self) -> u8 {
        (self.key >> native::GATE_KEY_CLASS_SHIFT) as u8
    }

    /// A queue pair's, in most cells.
    pub(super) fn number(&self) -> u32 {
        self.key as u32
    }

    /// What the cell has, if it is a peer's.
    pub(super) fn address(&self) -> [u64; 2] {
        let start = offset_of!(gate_peer_cell, address);
        [start, start + size_of::<u64>()].map(|offset| self.region.memory.load(self.cell + offset))
    }

    /// `None` for an opcode that cordon does not know.
    pub fn event(&self, sender: &Sender) -> Option<Event> {
        let device = self.device.to_owned();
        let (qp, opcode) = (self.number(), self.opcode());
        if opcode == native::GATE_OPCODE_PEER {
            return peer_event(self, sender);
        }
        if opcode == native::GATE_OPCODE_RECEIVE {
            return Some(Event::Receives {
                qp: QueuePairId {
                    device,
                    qp,
                    pid: sender.pid,
                },
                count: self.messages,
            });
        }
        if opcode >= native::GATE_OPCODE_FIRST_RESERVED {
            return None;
        }
        Some(Event::Traffic(Box::new(Traffic {
            sender: sender.clone(),
            device,
            source: Source::Gate,
            bytes: self.bytes,
            messages: self.messages,
            qp,
            opcode: Opcode::of_work_request(opcode)?,
            size_class: self.class(),
        })))
    }
}
