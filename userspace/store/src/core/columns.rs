//! A block's columns, and how numbers are written in them.
//!
//! Each field of an event is appended to a column of its own, and each column is compressed apart.
//! Like values side by side compress far better than whole events in a row.

use std::io;

use integer_encoding::{VarInt, VarIntReader, VarIntWriter};
use zstd::bulk::{Compressor, Decompressor};

use super::frame::MAX_BLOCK_BYTES;

/// The columns, in their order in a payload. A new one must go last, where older readers ignore it.
#[derive(Clone, Copy)]
pub enum ColumnId {
    Kind,
    Json,
    Thread,
    Syscall,
    // A time's low byte is mostly noise and its other bytes are not, so they are coded apart.
    GapLow,
    GapHigh,
    DurationLow,
    DurationHigh,
    Result,
    Fd,
    Len,
    Offset,
    Flags,
    PathLength,
    PathText,
    Sample,
    Blocked,
    Timeout,
    SleepSample,
    /// Belongs to the block, and not to its events.
    Position,
    // These hold the extras of calls.
    Outline,
    Register,
    Pointee,
    Link,
}

pub const COLUMNS: usize = ColumnId::Link as usize + 1;
/// All that a reader needs which does not want the extras of calls.
pub const COLUMNS_BEFORE_EXTRAS: usize = ColumnId::Outline as usize;
/// Every payload has these. The others were added later, and are empty where it ends before them.
const REQUIRED_COLUMNS: usize = ColumnId::Sample as usize + 1;
/// That of a 64-bit number, at seven bits a byte.
const MAX_VARINT_BYTES: usize = 10;
/// The bit that is set in each byte of a number but its last.
const MORE_FOLLOWS: u8 = 0x80;

/// The bytes of each column, uncompressed.
pub type Columns = [Vec<u8>; COLUMNS];

/// Appends to a block's columns.
#[derive(Default)]
pub struct ColumnWriter {
    columns: Columns,
    bytes: usize,
}

impl ColumnWriter {
    /// How much has been written, before compression.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn clear(&mut self) {
        for column in &mut self.columns {
            column.clear();
        }
        self.bytes = 0;
    }

    pub fn number(&mut self, column: ColumnId, value: impl VarInt) {
        let mut buffer = [0; MAX_VARINT_BYTES];
        let size = value.encode_var(&mut buffer);
        // Most are a single byte, for which a call to memcpy would be the main cost.
        for &byte in &buffer[..size] {
            self.columns[column as usize].push(byte);
        }
        self.bytes += size;
    }

    #[inline]
    pub fn raw(&mut self, column: ColumnId, bytes: &[u8]) {
        self.columns[column as usize].extend_from_slice(bytes);
        self.bytes += bytes.len();
    }

    /// Makes a block's payload: for each column its size, its compressed size, and its zstd frame.
    pub fn pack(&self, compressor: &mut Compressor) -> io::Result<Vec<u8>> {
        let mut payload = Vec::new();
        for column in &self.columns {
            let packed = if column.is_empty() {
                Vec::new()
            } else {
                compressor.compress(column)?
            };
            payload.write_varint(column.len())?;
            payload.write_varint(packed.len())?;
            payload.extend(packed);
        }
        Ok(payload)
    }
}

/// Undoes [`ColumnWriter::pack`] for the first `count` columns, and leaves the others empty. `None`
/// if the payload is malformed or too large.
pub fn unpack(
    mut payload: &[u8],
    count: usize,
    decompressor: &mut Decompressor,
) -> Option<Columns> {
    let mut columns = Columns::default();
    let mut room = MAX_BLOCK_BYTES;
    for (index, column) in columns.iter_mut().enumerate().take(count) {
        if payload.is_empty() && index >= REQUIRED_COLUMNS {
            break;
        }
        let size: usize = payload.read_varint().ok()?;
        let packed_size: usize = payload.read_varint().ok()?;
        let packed = payload.split_off(..packed_size)?;
        room = room.checked_sub(size)?;
        if size > 0 {
            *column = decompressor.decompress(packed, size).ok()?;
        }
    }
    Some(columns)
}

/// A type of number that a column holds.
pub trait ColumnNumber: Sized {
    /// From the unsigned number that stands for it. `None` if it does not fit.
    fn from_code(code: u64) -> Option<Self>;
}

macro_rules! column_numbers {
    ($($number:ty),* => $decode:expr) => {$(
        impl ColumnNumber for $number {
            #[inline]
            fn from_code(code: u64) -> Option<Self> {
                $decode(code).try_into().ok()
            }
        }
    )*};
}

column_numbers!(u16, u32, u64, usize => u64::from);
column_numbers!(i32, i64 => undo_zigzag);

#[inline]
fn undo_zigzag(code: u64) -> i64 {
    (code >> 1) as i64 ^ -((code & 1) as i64)
}

/// Takes values from the front of each column. Its methods give `None` where a column runs out, or
/// is not what a [`ColumnWriter`] writes.
pub struct ColumnReader<'a> {
    columns: [&'a [u8]; COLUMNS],
}

impl<'a> ColumnReader<'a> {
    pub fn new(columns: &'a Columns) -> Self {
        Self {
            columns: columns.each_ref().map(Vec::as_slice),
        }
    }

    #[inline]
    pub fn is_empty(&self, column: ColumnId) -> bool {
        self.columns[column as usize].is_empty()
    }

    #[inline(always)]
    pub fn number<T: ColumnNumber>(&mut self, column: ColumnId) -> Option<T> {
        let bytes = &mut self.columns[column as usize];
        // Nearly all have one byte or two, and a call to the library would be their main cost.
        let (code, size) = match **bytes {
            [low @ ..MORE_FOLLOWS, ..] => (u64::from(low), 1),
            [low, high @ ..MORE_FOLLOWS, ..] => {
                (u64::from(low - MORE_FOLLOWS) | u64::from(high) << 7, 2)
            }
            _ => u64::decode_var(bytes)?,
        };
        *bytes = bytes.get(size..)?;
        T::from_code(code)
    }

    #[inline]
    pub fn raw(&mut self, column: ColumnId, size: usize) -> Option<&'a [u8]> {
        self.columns[column as usize].split_off(..size)
    }
}
