//! Numbers, strings and names as strace writes them, without the cost of `format!`.

pub(super) use cordon_store::strace::marks::UNKNOWN;
use cordon_store::strace::names::NameSet;

use super::DescriptorName;

/// Appends to a line.
pub(super) trait Notate {
    fn text(&mut self, text: &str) -> &mut Self;
    fn decimal(&mut self, value: impl itoa::Integer) -> &mut Self;
    fn hex(&mut self, value: impl Into<u64>) -> &mut Self;
    fn address(&mut self, address: u64) -> &mut Self;
    fn permissions(&mut self, mode: u64) -> &mut Self;
    fn quoted(&mut self, bytes: &[u8]) -> &mut Self;
    /// In the place of a buffer's contents: `""...512B`.
    fn data(&mut self, length: u64) -> &mut Self;
    fn descriptor(&mut self, fd: i32, name: Option<DescriptorName>) -> &mut Self;
    fn annotation(&mut self, name: Option<DescriptorName>) -> &mut Self;
    fn named(&mut self, set: &NameSet, value: impl Into<u64>) -> &mut Self;
    /// Each flag with a `|` before it.
    fn more_flags(&mut self, set: &NameSet, flags: u64) -> &mut Self;
    /// `[a, b]`, or `[a, b, ...]` if there were more.
    fn array<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        is_cut: bool,
        write_item: impl FnMut(&mut Self, T),
    ) -> &mut Self;
}

impl Notate for Vec<u8> {
    #[inline]
    fn text(&mut self, text: &str) -> &mut Self {
        self.extend_from_slice(text.as_bytes());
        self
    }

    fn decimal(&mut self, value: impl itoa::Integer) -> &mut Self {
        self.text(itoa::Buffer::new().format(value))
    }

    fn hex(&mut self, value: impl Into<u64>) -> &mut Self {
        match value.into() {
            0 => self.text("0"),
            value => write_digits(self.text("0x"), value, HEX_BITS, 1),
        }
    }

    fn address(&mut self, address: u64) -> &mut Self {
        if address == 0 {
            self.text("NULL")
        } else {
            self.hex(address)
        }
    }

    fn permissions(&mut self, mode: u64) -> &mut Self {
        write_digits(self.text("0"), u64::from(mode as u16), OCTAL_BITS, 2)
    }

    fn quoted(&mut self, bytes: &[u8]) -> &mut Self {
        write_escaped(self.text("\""), bytes, false).text("\"")
    }

    fn data(&mut self, length: u64) -> &mut Self {
        if length == 0 {
            self.text("\"\"")
        } else {
            self.text("\"\"...").decimal(length).text("B")
        }
    }

    fn descriptor(&mut self, fd: i32, name: Option<DescriptorName>) -> &mut Self {
        self.decimal(fd).annotation(name.filter(|_| fd >= 0))
    }

    fn annotation(&mut self, name: Option<DescriptorName>) -> &mut Self {
        let Some(name) = name else {
            return self;
        };
        write_escaped(self.text("<"), name.target, true);
        self.text(if name.is_deleted { ">(deleted)" } else { ">" })
    }

    fn named(&mut self, set: &NameSet, value: impl Into<u64>) -> &mut Self {
        let value = value.into();
        if set.constant_mask != 0 {
            let constant = value & set.constant_mask;
            match set.constant(constant) {
                Some(name) => self.text(name),
                None => write_nameless(self, set, constant),
            };
            return self.more_flags(set, value & !set.constant_mask);
        }
        let is_first = |flag: u64| {
            if flag == 0 {
                value == 0
            } else {
                value & flag == flag
            }
        };
        match set.flags.iter().find(|flag| is_first(flag.value)) {
            Some(first) => self.text(first.text).more_flags(set, value & !first.value),
            None if value == 0 => self.text("0"),
            None => write_nameless(self, set, value),
        }
    }

    fn more_flags(&mut self, set: &NameSet, mut flags: u64) -> &mut Self {
        for flag in set.flags {
            if flags == 0 {
                break;
            }
            if flag.value != 0 && flags & flag.value == flag.value {
                self.text("|").text(flag.text);
                flags &= !flag.value;
            }
        }
        if flags != 0 {
            self.text("|").hex(flags);
        }
        self
    }

    fn array<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        is_cut: bool,
        mut write_item: impl FnMut(&mut Self, T),
    ) -> &mut Self {
        self.text("[");
        let mut separator = "";
        for item in items {
            write_item(self.text(separator), item);
            separator = ", ";
        }
        if is_cut {
            self.text(separator).text("...");
        }
        self.text("]")
    }
}

const OCTAL_BITS: u32 = 3;
const HEX_BITS: u32 = 4;

fn write_digits(line: &mut Vec<u8>, value: u64, digit_bits: u32, fewest: u32) -> &mut Vec<u8> {
    let digits = (u64::BITS - value.leading_zeros())
        .div_ceil(digit_bits)
        .max(fewest);
    for place in (0..digits).rev() {
        let digit = value >> (place * digit_bits) & ((1 << digit_bits) - 1);
        line.push(b"0123456789abcdef"[digit as usize]);
    }
    line
}

fn write_nameless<'a>(line: &'a mut Vec<u8>, set: &NameSet, value: u64) -> &'a mut Vec<u8> {
    line.hex(value);
    if !set.prefix.is_empty() {
        line.text(" /* ").text(set.prefix).text("??? */");
    }
    line
}

/// With C's escapes. Between angle brackets, those are escaped too.
fn write_escaped<'a>(
    line: &'a mut Vec<u8>,
    mut bytes: &[u8],
    is_in_angles: bool,
) -> &'a mut Vec<u8> {
    let needs_escape = |&byte: &u8| match byte {
        b'"' | b'\\' => true,
        b'<' | b'>' => is_in_angles,
        _ => !(b' '..=b'~').contains(&byte),
    };
    while let Some(at) = bytes.iter().position(needs_escape) {
        line.extend_from_slice(&bytes[..at]);
        let byte = bytes[at];
        bytes = &bytes[at + 1..];
        line.push(b'\\');
        match byte {
            b'"' | b'\\' => line.push(byte),
            b'\t' => line.push(b't'),
            b'\n' => line.push(b'n'),
            b'\x0b' => line.push(b'v'),
            b'\x0c' => line.push(b'f'),
            b'\r' => line.push(b'r'),
            _ => {
                // A digit that follows would be read as a part of a shorter escape.
                let fewest = if matches!(bytes.first(), Some(b'0'..=b'7')) {
                    3
                } else {
                    1
                };
                write_digits(line, byte.into(), OCTAL_BITS, fewest);
            }
        }
    }
    line.extend_from_slice(bytes);
    line
}

/// The bytes of a structure. Whoever makes one checks that it has the fields that are read.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn from(self, offset: usize) -> Self {
        Self(self.0.get(offset..).unwrap_or_default())
    }

    pub fn bytes<const N: usize>(self, offset: usize) -> [u8; N] {
        self.from(offset).0.first_chunk().copied().unwrap_or([0; N])
    }

    pub fn u16(self, offset: usize) -> u16 {
        u16::from_le_bytes(self.bytes(offset))
    }

    pub fn u32(self, offset: usize) -> u32 {
        u32::from_le_bytes(self.bytes(offset))
    }

    pub fn i32(self, offset: usize) -> i32 {
        i32::from_le_bytes(self.bytes(offset))
    }

    pub fn u64(self, offset: usize) -> u64 {
        u64::from_le_bytes(self.bytes(offset))
    }

    pub fn i64(self, offset: usize) -> i64 {
        i64::from_le_bytes(self.bytes(offset))
    }

    /// What comes before the first NUL.
    pub fn string(self, offset: usize) -> &'a [u8] {
        self.from(offset)
            .0
            .split(|&byte| byte == 0)
            .next()
            .unwrap_or_default()
    }

    pub fn items(self, item_bytes: u16) -> impl Iterator<Item = Self> {
        self.0.chunks_exact(item_bytes.into()).map(Self)
    }

    /// The numbers of the bits that are set.
    pub fn set_bits(self) -> impl Iterator<Item = usize> {
        let bits = 0..self.0.len() * u8::BITS as usize;
        bits.filter(move |bit| self.0[bit / 8] >> (bit % 8) & 1 != 0)
    }
}

/// `[a b]`, as sets of signals, descriptors and CPUs are written.
pub(super) fn write_set(
    line: &mut Vec<u8>,
    members: impl Iterator<Item = usize>,
    mut write_member: impl FnMut(&mut Vec<u8>, usize),
) {
    line.text("[");
    let mut separator = "";
    for member in members {
        write_member(line.text(separator), member);
        separator = " ";
    }
    line.text("]");
}
