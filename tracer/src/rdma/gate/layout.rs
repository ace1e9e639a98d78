//! Finds the devices and the cells in a region's memory, and takes a cell's key apart.

use std::mem::offset_of;

use super::device_names::DeviceNames;
use crate::core::native::{self, gate_cell, gate_device, gate_region};
use crate::core::shared_memory::AtomicView;

/// The offset and the key of each cell that is in use.
pub fn cells(memory: &AtomicView) -> impl Iterator<Item = (usize, u64)> {
    (0..native::GATE_CELLS as usize)
        .map(|number| offset_of!(gate_region, cells) + number * size_of::<gate_cell>())
        .map(|cell| (cell, memory.load(cell + offset_of!(gate_cell, key))))
        // Cells are taken in order, so the first empty one is the end.
        .take_while(|(_, key)| *key != 0)
}

pub fn opcode_in(key: u64) -> u32 {
    u32::from((key >> native::GATE_KEY_OPCODE_SHIFT) as u8)
}

pub fn device_in(key: u64) -> usize {
    usize::from((key >> native::GATE_KEY_DEVICE_SHIFT) as u8)
}

pub fn device_offset(index: usize) -> usize {
    offset_of!(gate_region, devices) + index * size_of::<gate_device>()
}

pub fn device_name(memory: &AtomicView, index: usize, names: &DeviceNames) -> String {
    let name = device_offset(index) + offset_of!(gate_device, name);
    names.admit(memory.text(name, native::GATE_DEVICE_NAME_LEN))
}
