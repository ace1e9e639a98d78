//! One Go binary as a process has loaded it, for those that read the runtime's own structures.

use std::ops::Range;
use std::sync::Arc;

use object::{Object, ObjectSection};

use super::{FRAME_SIZES_FIELD, NAME_FIELD, varint};
use crate::core::elf::{self, Elf};
use crate::core::symbols::binary::Binary;

/// Among a function's data, the places in its frame of the calls that it has deferred.
const DEFERRED_CALLS_DATUM: usize = 4;
/// Two numbers, and one for each of at most eight calls.
const DEFERRED_CALLS_BYTES: usize = 32;
/// The variables that may hold pointers.
const POINTER_SECTIONS: [&str; 2] = [".data", ".bss"];

/// Its addresses are the process's.
#[derive(Clone)]
pub struct GoCode {
    binary: Arc<Binary>,
    /// What the loader added to the file's own addresses.
    bias: u64,
}

impl GoCode {
    pub(in crate::core::symbols) fn new(binary: Arc<Binary>, bias: u64) -> Self {
        Self { binary, bias }
    }

    pub fn path(&self) -> &str {
        &self.binary.path
    }

    /// Searches the whole table, in which the runtime comes early.
    pub fn function_named(&self, name: &str) -> Option<Range<u64>> {
        let table = self.binary.go_table()?;
        let wanted = [name.as_bytes(), &[0]].concat();
        for index in 0..table.function_count {
            let function = table.function(index)?;
            let offset = table.names + table.u32(function.fields + NAME_FIELD)? as usize;
            if table.bytes.get(offset..)?.starts_with(&wanted) {
                let end = table.entry(index + 1)?;
                return Some(function.entry.wrapping_add(self.bias)..end.wrapping_add(self.bias));
            }
        }
        None
    }

    /// The function whose code has this address, whatever was inlined there.
    pub fn name_at(&self, address: u64) -> Option<String> {
        let table = self.binary.go_table()?;
        let function = table.function_at(self.own(address))?;
        table.string(table.names, table.u32(function.fields + NAME_FIELD)?)
    }

    /// How far the return address is above the stack pointer.
    pub fn frame_size(&self, address: u64) -> Option<u64> {
        let (table, address) = (self.binary.go_table()?, self.own(address));
        let size = table.value(&table.function_at(address)?, FRAME_SIZES_FIELD, address)?;
        size.try_into().ok()
    }

    /// The numbers that tell the runtime where the function keeps its open-coded deferred calls.
    /// Other data follow them.
    pub fn deferred_call_numbers(&self, address: u64) -> Option<Vec<u32>> {
        let table = self.binary.go_table()?;
        let datum = table.datum(&table.function_at(self.own(address))?, DEFERRED_CALLS_DATUM)?;
        let bytes = self.binary.read_at_address(datum, DEFERRED_CALLS_BYTES)?;
        let mut bytes = bytes.into_iter();
        Some(std::iter::from_fn(|| varint(&mut bytes)).collect())
    }

    /// Where the global variables are that may hold pointers.
    pub fn pointer_variables(&self) -> Vec<Range<u64>> {
        let ranges = |elf: &Elf| {
            let sections = POINTER_SECTIONS.iter();
            let sections = sections.filter_map(|name| elf.section_by_name(name));
            let ranges = sections.map(|section| {
                let start = section.address().wrapping_add(self.bias);
                start..start.saturating_add(section.size())
            });
            ranges.collect()
        };
        let file = self.binary.file();
        let found = file.and_then(|file| elf::parse(file, ranges).ok());
        found.unwrap_or_default()
    }

    fn own(&self, address: u64) -> u64 {
        address.wrapping_sub(self.bias)
    }
}
