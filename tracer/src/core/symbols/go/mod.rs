//! Go's own table of functions, which `strip` and `-ldflags='-s -w'` leave in place.
//!
//! The runtime needs the table to grow stacks and to print panics, so every Go program has one. It
//! lists the functions in address order. Each has several *value tables*, which give a number for
//! each of its instructions: the size of the frame, the file, the line, and the inlined call that
//! the instruction came from. The inlined calls themselves are elsewhere in the file.
//!
//! The file is untrusted, so every read is checked, and a bad one gives `None`.

mod code;
mod find;

use cordon_model::{Frame, Language};

use super::binary::Binary;
use super::bounds::bounded_frame;
pub use code::GoCode;
pub use find::has_go_sections;

/// Deeper than the compiler inlines. It ends a walk of calls that a bad table joins in a ring.
const MAX_INLINED: usize = 64;
/// A value table is read from its start for each lookup. This holds tens of thousands of lines.
const MAX_VALUE_TABLE_BYTES: usize = 128 << 10;
/// The ring buffer waits while this table is read. It takes a few bytes for each `return`.
const MAX_FRAME_SIZES_BYTES: usize = 8 << 10;
/// Go's names for generic functions are the longest.
const MAX_STRING_BYTES: usize = 4096;

/// Offsets in a function's record, from the end of its first field.
const NAME_FIELD: usize = 0;
const FRAME_SIZES_FIELD: usize = 12;
const FILES_FIELD: usize = 16;
const LINES_FIELD: usize = 20;
const EXTRA_TABLE_COUNT_FIELD: usize = 24;
const UNIT_FIELD: usize = 28;
/// Four bytes: the function's kind, its flags, padding, and how many data it has. From 1.20 on, the
/// function's first line comes before them.
const LAST_FIELD: usize = 32;

/// Among a function's extra value tables, the one that gives the inlined call.
const INLINED_CALL_TABLE: usize = 2;
/// Among a function's data, the array of its inlined calls.
const INLINED_CALLS_DATUM: usize = 3;
const NO_DATUM: u32 = u32::MAX;

/// Nothing calls the function, as with `runtime.goexit`.
const FLAG_OUTERMOST: u8 = 1;
/// The function moves to another stack, so its frame's size says nothing.
const FLAG_SWITCHES_STACKS: u8 = 2;

/// The layouts of the table, by the release that began each.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TableVersion {
    Go116,
    Go118,
    Go120,
}

/// The function table of one 64-bit Go binary.
pub struct GoTable {
    bytes: Vec<u8>,
    version: TableVersion,
    function_count: usize,
    /// Where each part begins in `bytes`.
    names: usize,
    unit_files: usize,
    file_names: usize,
    value_tables: usize,
    functions: usize,
    /// The addresses from which functions, and their data, are counted.
    text_address: u64,
    data_address: Option<u64>,
}

/// How to find the caller of a Go function.
pub enum GoFrame {
    Outermost,
    /// The return address is this many bytes above the stack pointer.
    Sized(u64),
    ByFramePointer,
}

struct GoFunction {
    entry: u64,
    /// Where its fields begin in the table.
    fields: usize,
}

struct InlinedCall {
    name: u32,
    /// An instruction that has the file and line of the call, as an offset in the function.
    call_offset: u32,
}

impl GoTable {
    /// `None` if the address is not in Go's code, as in the C half of a cgo program.
    pub fn frame_at(&self, address: u64) -> Option<GoFrame> {
        let function = self.function_at(address)?;
        let size = self.value(&function, FRAME_SIZES_FIELD, address)?;
        let flags = *self.bytes.get(self.last_field(&function) + 1)?;
        if flags & FLAG_OUTERMOST != 0 {
            return Some(GoFrame::Outermost);
        }
        // The size is negative where the stub of `vfork` holds its return address in a register.
        Some(match u64::try_from(size) {
            Ok(size) if flags & FLAG_SWITCHES_STACKS == 0 => GoFrame::Sized(size),
            _ => GoFrame::ByFramePointer,
        })
    }

    /// The functions that the address is in, innermost first. `blank` has the other fields.
    pub fn frames(&self, binary: &Binary, blank: &Frame) -> Option<Vec<Frame>> {
        let function = self.function_at(blank.address)?;
        self.value(&function, LINES_FIELD, blank.address)?;
        let frame = |name: u32, address: Option<u64>| {
            let line = address.and_then(|address| self.value(&function, LINES_FIELD, address));
            Some(bounded_frame(Frame {
                function: self.string(self.names, name)?,
                file: address.and_then(|address| self.file(&function, address)),
                line: line.and_then(|line| line.try_into().ok()),
                language: Some(Language::Go),
                ..blank.clone()
            }))
        };

        let mut frames = Vec::new();
        let mut position = Some(blank.address);
        while let Some(address) = position
            && let Some(index) = self.inlined_call_index(&function, address)
        {
            // If the call cannot be read, the line is that of an unknown function, so it is left
            // out.
            position = None;
            if frames.len() < MAX_INLINED
                && let Some(call) = self.inlined_call(binary, &function, index)
            {
                frames.push(frame(call.name, Some(address))?);
                position = function.entry.checked_add(call.call_offset.into());
            }
        }
        frames.push(frame(self.u32(function.fields + NAME_FIELD)?, position)?);
        Some(frames)
    }

    fn function_at(&self, address: u64) -> Option<GoFunction> {
        let (mut low, mut high) = (0, self.function_count);
        if address < self.entry(low)? || address >= self.entry(high)? {
            return None;
        }
        while high - low > 1 {
            let middle = low.midpoint(high);
            if self.entry(middle)? <= address {
                low = middle;
            } else {
                high = middle;
            }
        }
        self.function(low)
    }

    fn function(&self, index: usize) -> Option<GoFunction> {
        let record = u32::try_from(self.list_word(2 * index + 1)?).ok()?;
        Some(GoFunction {
            entry: self.entry(index)?,
            fields: self.functions + record as usize + self.list_word_bytes(),
        })
    }

    fn entry(&self, index: usize) -> Option<u64> {
        self.text_address.checked_add(self.list_word(2 * index)?)
    }

    /// The list has a pair of an address and a record's offset for each function, and then the end.
    fn list_word(&self, index: usize) -> Option<u64> {
        let offset = self.functions + index * self.list_word_bytes();
        match self.version {
            TableVersion::Go116 => u64_at(&self.bytes, offset),
            _ => self.u32(offset).map(u64::from),
        }
    }

    fn list_word_bytes(&self) -> usize {
        match self.version {
            TableVersion::Go116 => 8,
            _ => 4,
        }
    }

    /// What the value table that the function's field points to gives for an address.
    ///
    /// A table is a series of pairs: a change of the value, which starts at -1, and the number of
    /// bytes of code that have the new value, which is never 0.
    fn value(&self, function: &GoFunction, field: usize, address: u64) -> Option<i32> {
        let table = self
            .u32(function.fields + field)
            .filter(|&table| table != 0)?;
        let rest = self.bytes.get(self.value_tables + table as usize..)?;
        let most_bytes = match field {
            FRAME_SIZES_FIELD => MAX_FRAME_SIZES_BYTES,
            _ => MAX_VALUE_TABLE_BYTES,
        };
        let mut bytes = rest.iter().copied().take(most_bytes);
        let mut value = -1i32;
        let mut end = function.entry;
        loop {
            let zigzag = varint(&mut bytes)?;
            if zigzag == 0 && end != function.entry {
                return None;
            }
            value = value.wrapping_add((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
            let code_bytes = varint(&mut bytes).filter(|&size| size != 0)?;
            end = end.checked_add(code_bytes.into())?;
            if address < end {
                return Some(value);
            }
        }
    }

    /// Files are numbered within the function's compilation unit.
    fn file(&self, function: &GoFunction, address: u64) -> Option<String> {
        let number = usize::try_from(self.value(function, FILES_FIELD, address)?).ok()?;
        let unit = self.u32(function.fields + UNIT_FIELD)? as usize;
        let name = self.u32(self.unit_files + 4 * (unit + number))?;
        self.string(self.file_names, name)
    }

    /// `None` if the instruction is the function's own.
    fn inlined_call_index(&self, function: &GoFunction, address: u64) -> Option<u64> {
        if self.u32(function.fields + EXTRA_TABLE_COUNT_FIELD)? as usize <= INLINED_CALL_TABLE {
            return None;
        }
        let field = self.extra_tables(function) - function.fields + 4 * INLINED_CALL_TABLE;
        self.value(function, field, address)?.try_into().ok()
    }

    fn inlined_call(
        &self,
        binary: &Binary,
        function: &GoFunction,
        index: u64,
    ) -> Option<InlinedCall> {
        let (size, name_field) = match self.version {
            TableVersion::Go120 => (16, 4),
            _ => (20, 12),
        };
        let address = self
            .datum(function, INLINED_CALLS_DATUM)?
            .checked_add(index * size as u64)?;
        let record = binary.read_at_address(address, size)?;
        let call = InlinedCall {
            name: u32_at(&record, name_field)?,
            call_offset: u32_at(&record, name_field + 4)?,
        };

        // A later release may keep the address of the data elsewhere, and this would be no call.
        let follows_a_name = self
            .bytes
            .get((self.names + call.name as usize).checked_sub(1)?);
        let caller = function.entry.checked_add(call.call_offset.into())?;
        let outer_index = self.inlined_call_index(function, caller);
        let is_plausible = follows_a_name == Some(&0)
            && self.value(function, LINES_FIELD, caller).is_some()
            && outer_index.is_none_or(|outer| outer < index);
        is_plausible.then_some(call)
    }

    /// The address of one of a function's data, which follow its extra value tables.
    fn datum(&self, function: &GoFunction, index: usize) -> Option<u64> {
        let data_count = *self.bytes.get(self.last_field(function) + 3)?;
        if usize::from(data_count) <= index {
            return None;
        }
        let table_count = self.u32(function.fields + EXTRA_TABLE_COUNT_FIELD)? as usize;
        let data = self.extra_tables(function) + 4 * table_count;
        if self.version == TableVersion::Go116 {
            return u64_at(&self.bytes, data.next_multiple_of(8) + 8 * index);
        }
        let offset = self.u32(data + 4 * index).filter(|&at| at != NO_DATUM)?;
        self.data_address?.checked_add(offset.into())
    }

    fn last_field(&self, function: &GoFunction) -> usize {
        let first_line_bytes = if self.version == TableVersion::Go120 {
            4
        } else {
            0
        };
        function.fields + LAST_FIELD + first_line_bytes
    }

    fn extra_tables(&self, function: &GoFunction) -> usize {
        self.last_field(function) + 4
    }

    fn string(&self, part: usize, offset: u32) -> Option<String> {
        let rest = self.bytes.get(part + offset as usize..)?;
        let text = rest[..rest.len().min(MAX_STRING_BYTES)]
            .split(|&byte| byte == 0)
            .next()?;
        Some(String::from_utf8_lossy(text).into_owned())
    }

    fn u32(&self, offset: usize) -> Option<u32> {
        u32_at(&self.bytes, offset)
    }
}

fn varint(bytes: &mut impl Iterator<Item = u8>) -> Option<u32> {
    let mut value = 0;
    for shift in (0..u32::BITS).step_by(7) {
        let byte = bytes.next()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}
