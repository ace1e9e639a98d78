//! Go's descriptors of types, which the allocator and the collector need, and so `strip` leaves.
//!
//! A structure's descriptor has the name, type and offset of each field. The layout of descriptors
//! themselves is part of Go's ABI, and has hardly changed since 1.17.

use super::memory::{GoMemory, WORD_BYTES};

const KIND_OFFSET: usize = 23;
const KIND_MASK: u8 = 0x1f;
const KIND_INTERFACE: u8 = 20;
const KIND_POINTER: u8 = 22;
const KIND_SLICE: u8 = 23;
const KIND_STRUCT: u8 = 25;
/// What every descriptor has. Next comes an element's type, or a package's path.
const COMMON_BYTES: u64 = 48;
const FIELDS_OFFSET: u64 = COMMON_BYTES + WORD_BYTES;
/// Its name, its type and its offset.
const FIELD_BYTES: u64 = 3 * WORD_BYTES;
const MOST_FIELDS: u64 = 256;
/// The runtime's largest, a processor, takes about 16 KB.
const MOST_STRUCT_BYTES: u64 = 1 << 20;

/// One of the runtime's structures.
pub struct GoStruct {
    pub size: u64,
    fields: Vec<GoField>,
}

struct GoField {
    name: Vec<u8>,
    descriptor: u64,
    offset: u64,
}

impl GoStruct {
    /// Goes through a pointer or a slice to its element.
    pub fn read(memory: &mut GoMemory, mut descriptor: u64) -> Option<Self> {
        if matches!(kind(memory, descriptor)?, KIND_POINTER | KIND_SLICE) {
            descriptor = memory.pointer(descriptor, COMMON_BYTES)?;
        }
        if kind(memory, descriptor)? != KIND_STRUCT {
            return None;
        }
        let size = memory
            .word(descriptor, 0)
            .filter(|&size| size <= MOST_STRUCT_BYTES)?;
        let array = memory.pointer(descriptor, FIELDS_OFFSET)?;
        let count = memory.word(descriptor, FIELDS_OFFSET + WORD_BYTES)?;

        let mut fields = Vec::new();
        for index in 0..count.min(MOST_FIELDS) {
            let field = array.wrapping_add(index * FIELD_BYTES);
            fields.push(GoField {
                name: name(memory, field, 0)?,
                descriptor: memory.pointer(field, WORD_BYTES)?,
                offset: memory.word(field, 2 * WORD_BYTES)?,
            });
        }
        // Up to 1.18 the offsets were doubled, to make room for a flag. That puts the last field of
        // each structure that is read here past its end.
        if fields.last()?.offset >= size {
            for field in &mut fields {
                field.offset /= 2;
            }
        }
        let is_within = fields.iter().all(|field| field.offset <= size);
        is_within.then_some(Self { size, fields })
    }

    pub fn offset(&self, name: &str) -> Option<u64> {
        Some(self.field(name)?.offset)
    }

    /// The structure that a field is, points to, or is a slice of.
    pub fn inner(&self, memory: &mut GoMemory, name: &str) -> Option<Self> {
        Self::read(memory, self.field(name)?.descriptor)
    }

    fn field(&self, name: &str) -> Option<&GoField> {
        let mut fields = self.fields.iter();
        fields.find(|field| field.name == name.as_bytes())
    }
}

/// Whether the type is `os.Signal`, which is the only interface that its package exports.
pub fn is_signal(memory: &mut GoMemory, descriptor: u64) -> Option<bool> {
    if kind(memory, descriptor)? != KIND_INTERFACE {
        return Some(false);
    }
    // `error` and `any` have no package.
    Some(name(memory, descriptor, COMMON_BYTES).is_some_and(|package| package == b"os"))
}

fn kind(memory: &mut GoMemory, descriptor: u64) -> Option<u8> {
    Some(memory.bytes(descriptor, KIND_OFFSET + 1)?[KIND_OFFSET] & KIND_MASK)
}

/// A name has a byte of flags, and then its length, which for these takes one byte.
fn name(memory: &mut GoMemory, base: u64, offset: u64) -> Option<Vec<u8>> {
    let address = memory.pointer(base, offset)?;
    let length = memory.bytes(address, 2)?[1];
    memory.bytes(address.wrapping_add(2), length.into())
}
