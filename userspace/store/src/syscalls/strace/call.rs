//! Fills a call from the text of its arguments.

use cordon_model::linux::AT_FDCWD;
use cordon_model::{Arg, Call, Op};
use memchr::{memchr, memchr2, memmem};

use super::constants::flags;
use super::numbers::{leading_decimal, number, split_digits};

/// As for `PATH_MAX`.
const MAX_PATH_BYTES: usize = 4096;
const MS_PER_SECOND: u64 = 1000;
const US_PER_MS: u64 = 1000;
const NS_PER_MS: u64 = 1_000_000;

/// `describe` gets each descriptor that `-y` has named.
pub fn read_arguments(call: &mut Call, mut text: &[u8], mut describe: impl FnMut(i32, Vec<u8>)) {
    let signature = call.syscall.signature();
    if matches!(signature.op, Op::Wait | Op::Sleep) && !signature.takes(Arg::Offset) {
        call.args.offset = timeout_ms(text, signature.op, call.duration_ns).unwrap_or(0);
    }
    // strace joins the two halves of `_llseek`'s offset.
    let is_split_seek = signature.op == Op::Seek && signature.takes(Arg::Skip);
    let wanted = if is_split_seek {
        &[Arg::Fd, Arg::Offset, Arg::Skip, Arg::Flags]
    } else {
        signature.args
    };
    for arg in wanted {
        let (value, rest) = text.split_at(argument_length(text));
        let value = value.trim_ascii();
        text = rest.get(1..).unwrap_or_default();
        let mut descriptor = |value: &[u8]| {
            let fd = if value.starts_with(b"AT_FDCWD") {
                AT_FDCWD
            } else {
                number(value).unwrap_or(-1) as i32
            };
            if let Some(name) = annotation(value).and_then(unescape) {
                describe(fd, name);
            }
            fd
        };
        match arg {
            Arg::Fd => call.args.fd = descriptor(value),
            Arg::Fd2 => call.args.fd2 = descriptor(value),
            Arg::Len => call.args.len = flags(value),
            Arg::Offset => call.args.offset = number(value).unwrap_or(0),
            Arg::Flags => call.args.flags = flags(value),
            Arg::Path => call.path = path(value),
            Arg::Path2 => call.path2 = path(value),
            Arg::Pair => {
                let pair = value.strip_prefix(b"[").unwrap_or_default();
                let (first, second) = pair.split_at(argument_length(pair));
                let fd = |text: &[u8]| number(text).unwrap_or(-1) as i32;
                call.args.fd = fd(first);
                call.args.fd2 = fd(second.strip_prefix(b", ").unwrap_or_default());
            }
            _ => {}
        }
    }
}

/// Up to the next comma that is not inside a string, brackets or an annotation.
fn argument_length(text: &[u8]) -> usize {
    let mut at = 0;
    let mut nesting = 0usize;
    while let Some(&byte) = text.get(at) {
        match byte {
            b',' if nesting == 0 => return at,
            b'"' => at += string_length(&text[at + 1..]),
            // An annotation follows a descriptor's number, or `AT_FDCWD`.
            b'<' if at > 0 && matches!(text[at - 1], b'0'..=b'9' | b'D') => {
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
fn annotation(value: &[u8]) -> Option<&[u8]> {
    let rest = &value[memchr(b'<', value)? + 1..];
    let name = rest[..annotation_length(rest)].strip_suffix(b">")?;
    Some(&name[..memchr(b'<', name).unwrap_or(name.len())])
}

/// A path that strace has cut short is unknown, rather than mistaken for another.
fn path(value: &[u8]) -> Option<Box<[u8]>> {
    let quoted = value.strip_prefix(b"\"")?;
    let (inside, after) = quoted.split_at(string_length(quoted));
    if after.starts_with(b"...") {
        return None;
    }
    unescape(inside.strip_suffix(b"\"")?).map(Into::into)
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

/// A recording shows a long wait by its time asleep, which a log lacks. Here the timeout shows it,
/// from a structure such as `{tv_sec=1, tv_nsec=500}`, or `{1, 500}` in old versions of strace.
fn timeout_ms(text: &[u8], op: Op, duration_ns: Option<u64>) -> Option<i64> {
    const SECONDS_LABEL: &[u8] = b"tv_sec=";

    if memmem::find(text, b"TIMER_ABSTIME").is_some() {
        return Some(duration_ns.map_or(i64::MAX, |duration_ns| (duration_ns / NS_PER_MS) as i64));
    }
    let seconds_at = match memmem::find(text, SECONDS_LABEL) {
        Some(label) => label + SECONDS_LABEL.len(),
        None if op == Op::Sleep => memchr(b'{', text)? + 1,
        None => return None,
    };
    let (seconds, rest) = split_digits(&text[seconds_at..]);

    let units_per_ms = if rest.starts_with(b", tv_usec") {
        US_PER_MS
    } else {
        NS_PER_MS
    };
    let second_field = &rest[memchr2(b' ', b'}', rest)? + 1..];
    let fraction_at = second_field.iter().position(u8::is_ascii_digit)?;
    let fraction_ms = leading_decimal(&second_field[fraction_at..])? / units_per_ms;

    let timeout_ms = seconds?
        .checked_mul(MS_PER_SECOND)?
        .checked_add(fraction_ms)?;
    timeout_ms.try_into().ok()
}
