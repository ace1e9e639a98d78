//! The memory of a process, and the Go binaries that name its code.

use std::ops::Range;

use crate::core::resident::ResidentMemory;
use crate::core::symbols::GoCode;

pub const WORD_BYTES: u64 = 8;
/// The pages that were read are dropped after this many reads, or the stacks of a large server would
/// take a gigabyte.
const READS_BETWEEN_RENEWALS: u32 = 50_000;

/// Reads each page afresh, however recently the look has read it.
pub struct GoMemory<'a> {
    /// A program and its plugins, or several libraries.
    pub binaries: &'a [GoCode],
    tid: u32,
    resident: ResidentMemory,
    reads: u32,
}

impl<'a> GoMemory<'a> {
    pub fn of(tid: u32, binaries: &'a [GoCode]) -> Option<Self> {
        Some(Self {
            binaries,
            tid,
            resident: open(tid)?,
            reads: 0,
        })
    }

    /// All of them, or none.
    pub fn bytes(&mut self, address: u64, size: usize) -> Option<Vec<u8>> {
        self.reads += 1;
        if self.reads.is_multiple_of(READS_BETWEEN_RENEWALS) {
            self.resident = open(self.tid)?;
        }
        Some(self.resident.read(address, size)).filter(|bytes| bytes.len() == size)
    }

    /// The word at an offset in a structure.
    pub fn word(&mut self, base: u64, offset: u64) -> Option<u64> {
        let bytes = self.bytes(base.wrapping_add(offset), WORD_BYTES as usize)?;
        word_in(&bytes, 0)
    }

    /// `None` for nil.
    pub fn pointer(&mut self, base: u64, offset: u64) -> Option<u64> {
        self.word(base, offset).filter(|&pointer| pointer != 0)
    }

    pub fn words(&mut self, address: u64, count: u64) -> Option<Vec<u64>> {
        let bytes = self.bytes(address, count.checked_mul(WORD_BYTES)? as usize)?;
        let (words, _) = bytes.as_chunks();
        Some(words.iter().copied().map(u64::from_le_bytes).collect())
    }

    /// The address and length of a slice's elements.
    pub fn slice(&mut self, address: u64) -> Option<(u64, u64)> {
        let [elements, length, capacity] = self.words(address, 3)?[..] else {
            return None;
        };
        (length <= capacity).then_some((elements, length))
    }

    pub fn function_at(&self, address: u64) -> Option<String> {
        self.binaries.iter().find_map(|code| code.name_at(address))
    }

    /// The addresses that a function's instructions name relative to themselves. `opens` is given the
    /// three bytes before a displacement. No instruction is decoded, so some results are spurious.
    pub fn references(&mut self, code: Range<u64>, opens: impl Fn([u8; 3]) -> bool) -> Vec<u64> {
        const MOST_CODE_BYTES: u64 = 16 << 10;
        const INSTRUCTION_BYTES: usize = 7;
        let size = code.end.saturating_sub(code.start).min(MOST_CODE_BYTES);
        let bytes = self.bytes(code.start, size as usize).unwrap_or_default();
        let mut addresses = Vec::new();
        for (offset, instruction) in bytes.windows(INSTRUCTION_BYTES).enumerate() {
            if let Some((&opening, rest)) = instruction.split_first_chunk()
                && let Some(&displacement) = rest.first_chunk()
                && opens(opening)
            {
                let next = code.start.wrapping_add((offset + INSTRUCTION_BYTES) as u64);
                addresses.push(next.wrapping_add_signed(i32::from_le_bytes(displacement).into()));
            }
        }
        addresses
    }
}

/// The process may never have touched the pages of some code, or of a type's descriptor.
fn open(tid: u32) -> Option<ResidentMemory> {
    let mut memory = ResidentMemory::of(tid)?;
    memory.include_untouched_files();
    Some(memory)
}

pub fn word_in(bytes: &[u8], offset: u64) -> Option<u64> {
    let rest = bytes.get(offset as usize..)?;
    Some(u64::from_le_bytes(*rest.first_chunk()?))
}

pub fn u32_in(bytes: &[u8], offset: u64) -> Option<u32> {
    let rest = bytes.get(offset as usize..)?;
    Some(u32::from_le_bytes(*rest.first_chunk()?))
}
