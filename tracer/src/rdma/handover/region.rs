//! Reads a process's totals from one of its gate's regions. `preload/gate/lifetime.c` writes them.
//!
//! A gate of an earlier release keeps no base, so each of its regions stands alone. Such a gate may
//! also *carry*: if a new daemon is slow to answer, it marks how far the old region's cells have
//! come, and later moves what they have gained to the new region. Those counts must not be taken
//! from both. So the daemon copies the marks before it answers, and the old region ends there.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::time::Instant;

use cordon_model::rdma::{Opcode, PostedTotals};

use crate::core::native::{self, gate_cell, gate_region};
use crate::core::shared_memory::{AtomicView, SealedRegion};
use crate::rdma::gate::device_names::DeviceNames;
use crate::rdma::gate::layout::{self, device_in, opcode_in};
use crate::rdma::gate::region::Region;

/// By the device's name.
pub type DeviceTotals = BTreeMap<String, PostedTotals>;

/// A region that is read for its process's totals.
pub struct KeptRegion {
    memory: AtomicView,
    /// Only while it may have to be passed on.
    pub file: Option<File>,
    pub arrived: Instant,
}

/// What one region says.
#[derive(Default)]
pub struct RegionReading {
    /// The same for the regions of one program in one process.
    pub image: u64,
    pub keeps_base: bool,
    /// What the program posted before it had this region.
    pub base: DeviceTotals,
    pub own: DeviceTotals,
    /// Nothing that the program has posted is missing from the two.
    pub is_complete: bool,
    /// How many cells were read.
    pub cells: usize,
}

/// Where a cell's two counts are.
type CountOffsets = [usize; 2];

const COUNTS: CountOffsets = [
    offset_of!(gate_cell, bytes),
    offset_of!(gate_cell, messages),
];
const CARRIED: CountOffsets = [
    offset_of!(gate_cell, carried_bytes),
    offset_of!(gate_cell, carried_messages),
];
const PASSED: CountOffsets = [
    offset_of!(gate_cell, passed_bytes),
    offset_of!(gate_cell, passed_messages),
];

impl KeptRegion {
    /// Asks the process that will get this new region for its base.
    pub fn offer(sealed: &SealedRegion) -> Self {
        let memory = sealed.view().clone();
        let features = offset_of!(gate_region, features);
        let lifetime = u64::from(native::GATE_FEATURE_LIFETIME);
        memory.store(features, memory.load(features) | lifetime);
        Self {
            memory,
            file: sealed.file().try_clone().ok(),
            arrived: Instant::now(),
        }
    }

    /// For the file of a region that a daemon or a keeper has made.
    pub fn map(file: File) -> io::Result<Self> {
        Ok(Self {
            memory: AtomicView::map(&file, Region::SIZE)?,
            file: Some(file),
            arrived: Instant::now(),
        })
    }

    fn image(&self) -> u64 {
        self.memory.load(offset_of!(gate_region, image))
    }

    /// Whether the process has picked it up. The first release's gate shows that only by posting.
    pub fn is_used(&self) -> bool {
        self.image() != 0
            || self.memory.load(offset_of!(gate_region, adopted)) != 0
            || layout::cells(&self.memory).next().is_some()
    }

    fn has_any(&self, [_, messages]: CountOffsets) -> bool {
        layout::cells(&self.memory).any(|(cell, _)| self.memory.load(cell + messages) != 0)
    }

    /// Call this on the region that a process has, before it gets another.
    pub fn note_passed_over(&self) {
        if self.image() != 0 {
            return;
        }
        for (cell, _) in layout::cells(&self.memory) {
            for (from, to) in CARRIED.into_iter().zip(PASSED) {
                self.memory.store(cell + to, self.memory.load(cell + from));
            }
        }
    }

    /// `has_successor` says that the process has picked up a later region.
    pub fn read(
        &self,
        names: &DeviceNames,
        has_successor: bool,
        has_exited: bool,
    ) -> RegionReading {
        let image = self.image();
        // First, since the base is whole only from then on.
        let flags = self.memory.load(offset_of!(gate_region, lifetime_flags));
        let carries = image == 0 && (has_successor || !has_exited) && self.has_any(CARRIED);

        let mut reading = self.sum(names, if carries { PASSED } else { COUNTS });
        reading.keeps_base = image != 0;
        if reading.keeps_base {
            reading.image = image;
            reading.is_complete = flags == u64::from(native::GATE_LIFETIME_HAS_BASE);
        } else {
            reading.image = self.memory.load(offset_of!(gate_region, born_ns));
            reading.is_complete = !carries || (has_successor && self.has_any(PASSED));
        }
        reading.is_complete &= self.memory.load(offset_of!(gate_region, uncounted)) == 0;
        reading
    }

    fn sum(&self, names: &DeviceNames, counts: CountOffsets) -> RegionReading {
        let mut base = [PostedTotals::default(); native::GATE_DEVICES as usize];
        let mut own = base;
        let mut cells = 0;
        for (cell, key) in layout::cells(&self.memory) {
            cells += 1;
            let [bytes, messages] = counts.map(|count| self.memory.load(cell + count));
            let mut posted = PostedTotals {
                bytes,
                fetched_bytes: 0,
                messages,
            };
            let totals = match opcode_in(key) {
                native::GATE_OPCODE_BASE_POSTED => &mut base,
                native::GATE_OPCODE_BASE_FETCHED => {
                    (posted.bytes, posted.fetched_bytes) = (0, bytes);
                    &mut base
                }
                opcode if opcode >= native::GATE_OPCODE_FIRST_RESERVED => continue,
                opcode => {
                    match Opcode::of_work_request(opcode) {
                        Some(Opcode::Read) => posted.fetched_bytes = bytes,
                        Some(_) => {}
                        None => continue,
                    }
                    &mut own
                }
            };
            if let Some(totals) = totals.get_mut(device_in(key)) {
                totals.add(posted);
            }
        }
        RegionReading {
            base: self.by_name(names, &base),
            own: self.by_name(names, &own),
            cells,
            ..RegionReading::default()
        }
    }

    fn by_name(&self, names: &DeviceNames, by_index: &[PostedTotals]) -> DeviceTotals {
        let mut totals = DeviceTotals::new();
        for (index, &posted) in by_index.iter().enumerate() {
            if posted == PostedTotals::default() {
                continue;
            }
            let name = layout::device_name(&self.memory, index, names);
            totals.entry(name).or_default().add(posted);
        }
        totals
    }
}
