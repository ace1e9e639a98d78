//! Finds Go's table in an ELF file, and the two addresses that it counts from.
//!
//! The table usually has a section of its own. But when a C linker makes a position-independent
//! program, as with cgo, it merges that section into another, which must then be searched. The
//! addresses are in the runtime's *module data*, a variable that begins with pointers to the table.

use object::elf::R_X86_64_RELATIVE;
use object::{Object, ObjectSection};

use super::{GoTable, TableVersion, u32_at, u64_at};
use crate::core::elf::Elf;

/// A file with none of these is not Go's, and is not searched.
const GO_SECTIONS: [&str; 3] = [".gopclntab", ".go.buildinfo", ".note.go.buildid"];
const TABLE_SECTIONS: [&str; 3] = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
const MODULE_DATA_SECTIONS: [&str; 2] = [".go.module", ".noptrdata"];
const RELOCATION_SECTIONS: [&str; 2] = [".rela.dyn", ".rela"];
const RELOCATION_BYTES: usize = 24;

/// After the table's magic number: padding, and the sizes of the least instruction and a pointer.
const X86_64_HEADER: u32 = u32::from_le_bytes([0, 0, 1, 8]);
const WORD_BYTES: usize = 8;

/// Words of the module data.
const TEXT_WORD: usize = 22;
const FUNCTION_DATA_WORD_118: usize = 38;
const FUNCTION_DATA_WORD_120: usize = 40;

pub fn has_go_sections(elf: &Elf) -> bool {
    let mut marks = GO_SECTIONS.iter();
    marks.any(|name| elf.section_by_name(name).is_some())
}

impl GoTable {
    pub fn find(elf: &Elf) -> Option<Self> {
        TABLE_SECTIONS.iter().find_map(|name| {
            let section = elf.section_by_name(name)?;
            let bytes = section.data().ok()?;
            let mut offsets = (0..bytes.len()).step_by(WORD_BYTES);
            let (offset, mut table) =
                offsets.find_map(|offset| Some((offset, Self::from_header(&bytes[offset..])?)))?;
            table.bytes = bytes[offset..].to_vec();
            table.find_addresses(elf, section.address().checked_add(offset as u64)?)?;
            Some(table)
        })
    }

    /// All but the bytes and the addresses.
    fn from_header(bytes: &[u8]) -> Option<Self> {
        let version = match u32_at(bytes, 0)? {
            0xffff_fffa => TableVersion::Go116,
            0xffff_fff0 => TableVersion::Go118,
            0xffff_fff1 => TableVersion::Go120,
            _ => return None,
        };
        if u32_at(bytes, 4)? != X86_64_HEADER {
            return None;
        }

        // Each is within the table, so sums of them and of 32-bit offsets cannot overflow.
        let word = |index: usize| {
            let value = u64_at(bytes, index * WORD_BYTES)? as usize;
            (value < bytes.len()).then_some(value)
        };
        let first_part = if version == TableVersion::Go116 { 3 } else { 4 };
        Some(Self {
            bytes: Vec::new(),
            version,
            function_count: word(1)?,
            names: word(first_part)?,
            unit_files: word(first_part + 1)?,
            file_names: word(first_part + 2)?,
            value_tables: word(first_part + 3)?,
            functions: word(first_part + 4)?,
            text_address: 0,
            data_address: None,
        })
    }

    fn find_addresses(&mut self, elf: &Elf, table_address: u64) -> Option<()> {
        let data_word = match self.version {
            // Its table has whole addresses.
            TableVersion::Go116 => return Some(()),
            TableVersion::Go118 => FUNCTION_DATA_WORD_118,
            TableVersion::Go120 => FUNCTION_DATA_WORD_120,
        };
        let opening = [table_address, table_address.checked_add(self.names as u64)?];
        MODULE_DATA_SECTIONS.iter().find_map(|name| {
            let words = relocated_words(elf, name)?;
            let start = words.windows(2).position(|pair| pair == opening)?;
            self.text_address = *words.get(start + TEXT_WORD)?;
            self.data_address = words.get(start + data_word).copied();
            Some(())
        })
    }
}

/// A section's words, with its pointers filled in. Some linkers leave those to the loader.
fn relocated_words(elf: &Elf, name: &str) -> Option<Vec<u64>> {
    let section = elf.section_by_name(name)?;
    let (words, _) = section.data().ok()?.as_chunks();
    let mut words: Vec<u64> = words.iter().copied().map(u64::from_le_bytes).collect();

    let tables = RELOCATION_SECTIONS.iter();
    for table in tables.filter_map(|name| elf.section_by_name(name)?.data().ok()) {
        for relocation in table.chunks_exact(RELOCATION_BYTES) {
            let offset = u64_at(relocation, 0)?.wrapping_sub(section.address());
            if let Some(word) = words.get_mut(offset as usize / WORD_BYTES)
                && u32_at(relocation, WORD_BYTES)? == R_X86_64_RELATIVE
            {
                *word = u64_at(relocation, 2 * WORD_BYTES)?;
            }
        }
    }
    Some(words)
}
