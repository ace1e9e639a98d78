//! How strace writes values: lists, structures, strings, and what `-y` adds to a descriptor.

use cordon_model::linux::MAX_PATH_BYTES;
use memchr::{memchr, memmem};

use super::numbers::split_while;

/// The bytes that decide where an item ends.
const IS_PUNCTUATION: [bool; 256] = {
    let mut table = [false; 256];
    let mut rest: &[u8] = b",\"/<()[]{}";
    while let [byte, after @ ..] = rest {
        table[*byte as usize] = true;
        rest = after;
    }
    table
};

/// A call's argument, an item of an array, or a field of a structure.
#[derive(Clone, Copy, Default)]
pub struct Item<'a> {
    /// From `name=`. Arguments have one only with `-N`, and those of `clone` always.
    pub name: &'a [u8],
    pub value: &'a [u8],
}

/// The items of a list that commas separate.
pub struct Items<'a> {
    rest: &'a [u8],
}

impl<'a> Items<'a> {
    pub fn of_arguments(text: &'a [u8]) -> Self {
        Self { rest: text }
    }

    /// Of a structure or an array. Any other value, such as a pointer, has none.
    pub fn inside(value: &'a [u8]) -> Self {
        match value {
            [b'{' | b'[', rest @ ..] => Self { rest },
            _ => Self { rest: &[] },
        }
    }

    pub fn value_named(mut self, name: &[u8]) -> Option<&'a [u8]> {
        self.find(|item| item.name == name).map(|item| item.value)
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Item<'a>;

    fn next(&mut self) -> Option<Item<'a>> {
        if self.rest.is_empty() {
            return None;
        }
        let (text, rest) = self.rest.split_at(item_length(self.rest));
        self.rest = rest.strip_prefix(b",").unwrap_or_default();

        let text = text.trim_ascii();
        if text.first().is_some_and(u8::is_ascii_lowercase)
            && let (name, [b'=', value @ ..]) = split_name(text)
        {
            return Some(Item { name, value });
        }
        Some(Item {
            name: &[],
            value: text,
        })
    }
}

/// The C identifier that the text begins with, and the rest.
pub fn split_name(text: &[u8]) -> (&[u8], &[u8]) {
    split_while(text, is_name_byte)
}

pub fn is_name_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_'
}

/// Up to the comma or the closing bracket that ends the first item.
fn item_length(text: &[u8]) -> usize {
    let mut at = 0;
    let mut nesting = 0usize;
    while let Some(&byte) = text.get(at) {
        match byte {
            // Most bytes are of names and numbers, and this spares them a jump.
            _ if !IS_PUNCTUATION[usize::from(byte)] => {}
            b',' | b']' | b'}' if nesting == 0 => return at,
            b'"' => at += string_length(&text[at + 1..]),
            b'/' if text.get(at + 1) == Some(&b'*') => at += comment_length(&text[at + 1..]),
            // An annotation follows a descriptor's number, `AT_FDCWD`, or a comment that names
            // that.
            b'<' if at > 0 && matches!(text[at - 1], b'0'..=b'9' | b'D' | b'/') => {
                at += annotation_length(&text[at + 1..])
            }
            b'(' | b'[' | b'{' => nesting += 1,
            b')' | b']' | b'}' => nesting = nesting.saturating_sub(1),
            _ => {}
        }
        at += 1;
    }
    text.len()
}

/// Through the closing `*/`.
pub fn comment_length(text: &[u8]) -> usize {
    memmem::find(text, b"*/").map_or(text.len(), |at| at + "*/".len())
}

/// Through the closing quote.
fn string_length(text: &[u8]) -> usize {
    let is_escaped = |at: usize| {
        let backslashes = text[..at].iter().rev().take_while(|&&byte| byte == b'\\');
        backslashes.count() % 2 == 1
    };
    let closing = memchr::memchr_iter(b'"', text).find(|&at| !is_escaped(at));
    closing.map_or(text.len(), |at| at + 1)
}

/// Through the closing `>`. A path has its own angle brackets escaped, but a socket has `->`, and
/// `1<<4` is a shift.
fn annotation_length(text: &[u8]) -> usize {
    if text.starts_with(b"<") {
        return 1;
    }
    let is_path = text.starts_with(b"/");
    let is_arrow = |at: usize| !is_path && text[..at].ends_with(b"-");
    let closing = memchr::memchr_iter(b'>', text).find(|&at| !is_arrow(at));
    closing.map_or(text.len(), |at| at + 1)
}

/// Without the device numbers that `-yy` adds to a path.
pub fn annotation(value: &[u8]) -> Option<&[u8]> {
    let rest = &value[memchr(b'<', value)? + 1..];
    let name = rest[..annotation_length(rest)].strip_suffix(b">")?;
    Some(&name[..memchr(b'<', name).unwrap_or(name.len())])
}

/// The string that a value begins with. One that strace has cut short is unknown, rather than
/// mistaken for another.
pub fn string(value: &[u8]) -> Option<Vec<u8>> {
    let quoted = value.strip_prefix(b"\"")?;
    let (inside, after) = quoted.split_at(string_length(quoted));
    if after.starts_with(b"...") {
        return None;
    }
    unescape(inside.strip_suffix(b"\"")?)
}

/// Undoes C's escapes. `None` if the text is cut inside one, or is too long for a path.
pub fn unescape(mut text: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(text.len().min(MAX_PATH_BYTES));
    while bytes.len() <= MAX_PATH_BYTES
        && let Some(at) = memchr(b'\\', text)
    {
        let (byte, rest) = split_escape(&text[at + 1..])?;
        bytes.extend(&text[..at]);
        bytes.push(byte);
        text = rest;
    }
    if bytes.len() + text.len() > MAX_PATH_BYTES {
        return None;
    }
    bytes.extend(text);
    Some(bytes)
}

/// Takes the text after a backslash, and gives the byte that it stands for and the rest.
fn split_escape(text: &[u8]) -> Option<(u8, &[u8])> {
    let (&letter, rest) = text.split_first()?;
    Some(match letter {
        b'x' => split_byte_code(rest, 16, "ff".len()),
        b'0'..=b'7' => split_byte_code(text, 8, "377".len()),
        b't' => (b'\t', rest),
        b'n' => (b'\n', rest),
        b'v' => (b'\x0b', rest),
        b'f' => (b'\x0c', rest),
        b'r' => (b'\r', rest),
        _ => (letter, rest),
    })
}

fn split_byte_code(text: &[u8], radix: u32, most_digits: usize) -> (u8, &[u8]) {
    let mut value = 0;
    let mut length = 0;
    while length < most_digits
        && let Some(&byte) = text.get(length)
        && let Some(digit) = char::from(byte).to_digit(radix)
    {
        value = value * radix + digit;
        length += 1;
    }
    (value as u8, &text[length..])
}
