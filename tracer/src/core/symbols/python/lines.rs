//! From an instruction to its line, by a code object's line table.
//!
//! The table has had three formats. Each is a series of steps through the instructions, with the
//! change of line at each. CPython describes them in `Objects/lnotab_notes.txt` and
//! `Objects/locations.md`.

/// The size of an instruction.
pub const CODE_UNIT_BYTES: u64 = 2;

/// In 3.10, the change of line for instructions that have none.
const NO_LINE: i8 = i8::MIN;

/// From 3.11 on, only the first byte of an entry has this bit. The kind of entry is in its next
/// four bits, and the number of instructions, less one, in its last three.
const ENTRY_START: u8 = 0x80;
const SAME_LINE: u8 = 10;
const TWO_LINES_ON: u8 = 12;
const NO_COLUMNS: u8 = 13;
const LONG_FORM: u8 = 14;
const NO_LOCATION: u8 = 15;
/// A number takes six bits of each byte, lowest first, and this bit says that more follow.
const MORE_BITS: u8 = 0x40;
const MOST_NUMBER_BYTES: usize = 6;

/// A line table, or as much of one as was copied.
pub struct LineTable<'a> {
    pub bytes: &'a [u8],
    pub is_cut: bool,
    pub first_line: i32,
}

impl LineTable<'_> {
    /// The line of the instruction at this offset in bytes, in Python 3.`minor`.
    pub fn line_at(&self, minor: u16, offset: u64) -> Option<u32> {
        let change = match minor {
            ..=9 => self.change_in_3_9(offset),
            10 => self.change_in_3_10(offset),
            _ => self.change_since_3_11(offset),
        };
        let line = u32::try_from(i64::from(self.first_line) + change?).ok()?;
        (line > 0).then_some(line)
    }

    /// Each pair says where the next line starts.
    fn change_in_3_9(&self, offset: u64) -> Option<i64> {
        let (mut start, mut change) = (0, 0);
        for &[bytes, lines] in self.bytes.as_chunks().0 {
            start += u64::from(bytes);
            if start > offset {
                return Some(change);
            }
            change += i64::from(lines as i8);
        }
        (!self.is_cut).then_some(change)
    }

    /// Each pair says where its own line ends.
    fn change_in_3_10(&self, offset: u64) -> Option<i64> {
        let (mut end, mut change) = (0, 0);
        for &[bytes, lines] in self.bytes.as_chunks().0 {
            let has_line = lines as i8 != NO_LINE;
            if has_line {
                change += i64::from(lines as i8);
            }
            end += u64::from(bytes);
            if end > offset {
                return has_line.then_some(change);
            }
        }
        None
    }

    fn change_since_3_11(&self, offset: u64) -> Option<i64> {
        let (mut end, mut change) = (0, 0);
        for entry in self.bytes.chunk_by(|_, next| next & ENTRY_START == 0) {
            let kind = (entry[0] >> 3) & 15;
            change += match kind {
                SAME_LINE..=TWO_LINES_ON => i64::from(kind - SAME_LINE),
                NO_COLUMNS | LONG_FORM => signed_number(&entry[1..])?,
                _ => 0,
            };
            end += (u64::from(entry[0] & 7) + 1) * CODE_UNIT_BYTES;
            if end > offset {
                return (kind != NO_LOCATION).then_some(change);
            }
        }
        None
    }
}

/// Its lowest bit is the sign.
fn signed_number(bytes: &[u8]) -> Option<i64> {
    let mut bits = 0;
    for (index, &byte) in bytes.iter().take(MOST_NUMBER_BYTES).enumerate() {
        bits |= i64::from(byte % MORE_BITS) << (6 * index);
        if byte & MORE_BITS == 0 {
            let size = bits >> 1;
            return Some(if bits & 1 == 0 { size } else { -size });
        }
    }
    None
}
