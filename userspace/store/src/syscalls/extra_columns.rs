//! The [`Extras`] of calls in a block's columns.
//!
//! Only a listing shows them, so they are kept wholly apart from the other columns: even a call's
//! kind does not say that it has some. Each entry of the outline column says instead how many calls
//! without extras come before it. A reader that does not want them thus does no work for them, and
//! need not even decompress them.

use cordon_model::{DescriptorLink, Extras, MAX_ARGUMENTS, Pointee};

use crate::core::columns::{ColumnId, ColumnReader, ColumnWriter};

/// Each argument has at most one before the call, and one after it.
const MAX_POINTEES: usize = 2 * MAX_ARGUMENTS;
/// Far more than a tracer names in one call. It bounds what a damaged block can make a reader hold.
const MAX_LINKS: usize = 1 << 16;

/// The bits of a pointee's first number. Its position lies above them.
mod pointee_bit {
    pub const OUTPUT: u16 = 1;
    pub const CUT: u16 = 1 << 1;
    pub const POSITION_SHIFT: u32 = 2;
}

/// The bits of a link's first number.
mod link_bit {
    pub const NEW: u16 = 1;
    pub const DELETED: u16 = 1 << 1;
    pub const OPEN: u16 = 1 << 2;
}

/// Writes the extras of one block's calls.
#[derive(Default)]
pub struct ExtrasEncoder {
    calls_without: u64,
}

impl ExtrasEncoder {
    /// Must be given every call of the block.
    #[inline]
    pub fn write(&mut self, extras: Option<&Extras>, columns: &mut ColumnWriter) {
        match extras {
            Some(extras) => {
                columns.number(ColumnId::Outline, self.calls_without);
                self.calls_without = 0;
                write_extras(extras, columns);
            }
            None => self.calls_without += 1,
        }
    }
}

fn bit_if(is_set: bool, bit: u16) -> u16 {
    if is_set { bit } else { 0 }
}

fn write_extras(extras: &Extras, columns: &mut ColumnWriter) {
    let mut known = 0u16;
    for (position, register) in extras.registers.iter().enumerate() {
        if let Some(register) = *register {
            known |= 1 << position;
            columns.number(ColumnId::Register, register as i64);
        }
    }
    columns.number(ColumnId::Outline, known);

    columns.number(ColumnId::Outline, extras.pointees.len());
    for pointee in &extras.pointees {
        let bits = u16::from(pointee.position) << pointee_bit::POSITION_SHIFT
            | bit_if(pointee.is_output, pointee_bit::OUTPUT)
            | bit_if(pointee.is_cut, pointee_bit::CUT);
        columns.number(ColumnId::Outline, bits);
        columns.number(ColumnId::Pointee, pointee.bytes.len());
        columns.raw(ColumnId::Pointee, &pointee.bytes);
    }

    columns.number(ColumnId::Outline, extras.links.len());
    for link in &extras.links {
        let bits = bit_if(link.is_new, link_bit::NEW)
            | bit_if(link.is_deleted, link_bit::DELETED)
            | bit_if(link.target.is_some(), link_bit::OPEN);
        columns.number(ColumnId::Outline, bits);
        columns.number(ColumnId::Link, link.fd);
        if let Some(target) = &link.target {
            columns.number(ColumnId::Link, target.len());
            columns.raw(ColumnId::Link, target);
        }
    }
}

/// Reads the extras of one block's calls.
#[derive(Default)]
pub struct ExtrasDecoder {
    /// How many more calls have none, once that has been read.
    calls_without: Option<u64>,
}

impl ExtrasDecoder {
    /// Must be asked for every call of the block. `None` if the columns are damaged.
    pub fn read(&mut self, columns: &mut ColumnReader) -> Option<Option<Box<Extras>>> {
        if columns.is_empty(ColumnId::Outline) {
            return Some(None);
        }
        let calls_without = match self.calls_without {
            Some(count) => count,
            None => columns.number(ColumnId::Outline)?,
        };
        self.calls_without = calls_without.checked_sub(1);
        if calls_without > 0 {
            return Some(None);
        }
        read_extras(columns).map(Some)
    }
}

fn read_extras(columns: &mut ColumnReader) -> Option<Box<Extras>> {
    let mut extras = Box::<Extras>::default();
    let known: u16 = columns.number(ColumnId::Outline)?;
    for (position, register) in extras.registers.iter_mut().enumerate() {
        if known & 1 << position != 0 {
            *register = Some(columns.number::<i64>(ColumnId::Register)? as u64);
        }
    }

    for _ in 0..read_count(columns, MAX_POINTEES)? {
        let bits: u16 = columns.number(ColumnId::Outline)?;
        extras.pointees.push(Pointee {
            position: (bits >> pointee_bit::POSITION_SHIFT).try_into().ok()?,
            is_output: bits & pointee_bit::OUTPUT != 0,
            is_cut: bits & pointee_bit::CUT != 0,
            bytes: read_bytes(columns, ColumnId::Pointee)?.into(),
        });
    }

    for _ in 0..read_count(columns, MAX_LINKS)? {
        let bits: u16 = columns.number(ColumnId::Outline)?;
        let mut link = DescriptorLink {
            fd: columns.number(ColumnId::Link)?,
            is_new: bits & link_bit::NEW != 0,
            is_deleted: bits & link_bit::DELETED != 0,
            target: None,
        };
        if bits & link_bit::OPEN != 0 {
            link.target = Some(read_bytes(columns, ColumnId::Link)?.into());
        }
        extras.links.push(link);
    }
    Some(extras)
}

fn read_count(columns: &mut ColumnReader, most: usize) -> Option<usize> {
    let count = columns.number(ColumnId::Outline)?;
    (count <= most).then_some(count)
}

fn read_bytes<'a>(columns: &mut ColumnReader<'a>, column: ColumnId) -> Option<&'a [u8]> {
    let size = columns.number(column)?;
    columns.raw(column, size)
}
