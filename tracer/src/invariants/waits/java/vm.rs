//! Reads HotSpot's C++ structures by the names of their fields.
//!
//! Releases move, rename and drop fields. So a read gives `None` if this JVM has no such field, just
//! as if its memory could not be read, and the caller tries the field that took its place.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::tables::VmTables;
use crate::core::resident::ResidentMemory;

pub const WORD_BYTES: u64 = 8;
const LONGEST_SYMBOL: u64 = 1024;

/// Where the fields of Java's own classes lie, by class and name. Those classes are never unloaded.
pub type FieldOffsets = FxHashMap<(&'static str, &'static str), Option<u64>>;

/// A JVM during one look.
pub struct Vm<'a> {
    tables: &'a VmTables,
    pub memory: &'a mut ResidentMemory,
    pub field_offsets: &'a mut FieldOffsets,
    /// A reference was followed that ZGC had yet to bring up to date, so an object may be an old copy.
    pub has_stale_references: bool,
    class_names: FxHashMap<u64, Rc<str>>,
}

impl<'a> Vm<'a> {
    pub fn new(
        tables: &'a VmTables,
        memory: &'a mut ResidentMemory,
        field_offsets: &'a mut FieldOffsets,
    ) -> Self {
        Self {
            tables,
            memory,
            field_offsets,
            has_stale_references: false,
            class_names: FxHashMap::default(),
        }
    }

    pub fn offset(&self, field: &str) -> Option<u64> {
        self.tables.fields.get(field).copied()
    }

    pub fn has(&self, field: &str) -> bool {
        self.offset(field).is_some()
    }

    pub fn size_of(&self, type_name: &str) -> Option<u64> {
        self.tables.sizes.get(type_name).copied()
    }

    pub fn constant(&self, name: &str) -> Option<u64> {
        self.tables.constants.get(name).copied()
    }

    /// `None` if this JVM has no such option.
    pub fn flag(&mut self, name: &str) -> Option<bool> {
        let address = *self.tables.flags.get(name)?;
        Some(self.number_at(address, 1)? != 0)
    }

    pub fn is_on(&mut self, flag: &str) -> bool {
        self.flag(flag) == Some(true)
    }

    /// An unsigned number of up to eight bytes.
    pub fn number_at(&mut self, address: u64, bytes: usize) -> Option<u64> {
        let mut word = [0; WORD_BYTES as usize];
        let read = self.memory.read(address, bytes);
        word.get_mut(..read.len())?.copy_from_slice(&read);
        (read.len() == bytes).then_some(u64::from_le_bytes(word))
    }

    pub fn word_at(&mut self, address: u64) -> Option<u64> {
        self.memory.read_u64(address)
    }

    /// The word so many words after an address, or before it.
    pub fn slot(&mut self, address: u64, index: i64) -> Option<u64> {
        self.word_at(address.checked_add_signed(index.checked_mul(WORD_BYTES as i64)?)?)
    }

    /// The words in these bytes, as far as they can be read.
    pub fn words(&mut self, address: u64, bytes: u64) -> Vec<u64> {
        self.memory.read_words(address, bytes as usize)
    }

    /// Where a structure has this field. For a static field, `base` is 0.
    pub fn place(&self, base: u64, field: &str) -> Option<u64> {
        base.checked_add(self.offset(field)?)
    }

    pub fn number(&mut self, base: u64, field: &str, bytes: usize) -> Option<u64> {
        self.number_at(self.place(base, field)?, bytes)
    }

    pub fn short(&mut self, base: u64, field: &str) -> Option<u64> {
        self.number(base, field, size_of::<u16>())
    }

    pub fn int(&mut self, base: u64, field: &str) -> Option<u64> {
        self.number(base, field, size_of::<u32>())
    }

    pub fn word(&mut self, base: u64, field: &str) -> Option<u64> {
        self.word_at(self.place(base, field)?)
    }

    /// `None` if it is null.
    pub fn pointer(&mut self, base: u64, field: &str) -> Option<u64> {
        self.word(base, field).filter(|&pointer| pointer != 0)
    }

    /// The one of a field's names that this JVM has.
    pub fn either<'n>(&self, names: &[&'n str]) -> &'n str {
        let known = names.iter().find(|name| self.has(name));
        known.copied().unwrap_or_default()
    }

    fn symbol(&mut self, symbol: u64) -> Option<String> {
        let length = self.short(symbol, "Symbol::_length")?.min(LONGEST_SYMBOL) as usize;
        let text = self.place(symbol, "Symbol::_body")?;
        let bytes = self.memory.read(text, length);
        (bytes.len() == length).then(|| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// A name in a constant pool.
    pub fn pool_symbol(&mut self, pool: u64, index: u64) -> Option<String> {
        let entries = pool.checked_add(self.size_of("ConstantPool")?)?;
        // Old releases keep a mark in the lowest bit.
        let symbol = self.slot(entries, index as i64)? & !1;
        self.symbol(symbol)
    }

    /// As in `java.lang.Thread`.
    pub fn class_name(&mut self, class: u64) -> Option<Rc<str>> {
        if let Some(name) = self.class_names.get(&class) {
            return Some(name.clone());
        }
        let symbol = self.pointer(class, "Klass::_name")?;
        let name: Rc<str> = self.symbol(symbol)?.replace('/', ".").into();
        self.class_names.insert(class, name.clone());
        Some(name)
    }

    pub fn packed_numbers(&mut self, address: u64, most_bytes: usize) -> PackedNumbers {
        PackedNumbers {
            bytes: self.memory.read(address, most_bytes).into_iter(),
            // The releases that pack their fields' descriptions never write a zero byte.
            lowest_byte: self.has("InstanceKlass::_fieldinfo_stream").into(),
        }
    }
}

/// HotSpot's numbers of one to five bytes. Each byte is worth 64 times the one before, and a low one
/// is the last.
pub struct PackedNumbers {
    pub bytes: std::vec::IntoIter<u8>,
    lowest_byte: u8,
}

impl PackedNumbers {
    const MOST_BYTES: u32 = 5;
    const BITS_PER_BYTE: u32 = 6;
    const FIRST_HIGH_BYTE: u8 = 192;

    pub fn unsigned(&mut self) -> Option<u64> {
        let mut sum = 0;
        for index in 0..Self::MOST_BYTES {
            let byte = self.bytes.next()?;
            sum += u64::from(byte.checked_sub(self.lowest_byte)?) << (index * Self::BITS_PER_BYTE);
            if byte < Self::FIRST_HIGH_BYTE {
                break;
            }
        }
        Some(sum)
    }

    /// The sign is in the lowest bit.
    pub fn signed(&mut self) -> Option<i64> {
        let number = self.unsigned()? as i64;
        Some((number >> 1) ^ -(number & 1))
    }
}
