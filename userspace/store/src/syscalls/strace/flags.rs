//! Flags and other named constants, as x86-64 numbers them, whichever architecture made the log.

use std::sync::LazyLock;

use cordon_model::Syscall;
use cordon_model::linux::signal_number;
use rustc_hash::FxHashMap;

use super::constants::ByName;
use super::marks::UNKNOWN;
use super::names::every_name;
use super::numbers::{number, split_while};
use super::syntax::comment_length;

/// For a name that no rule asks about. It must not pass for one that is 0.
const OTHER_FLAG: u64 = 1 << 31;

/// Spellings of other versions of strace and of other architectures, which a listing never writes.
const OTHER_SPELLINGS: &[(&str, i32)] = &[
    ("AF_LOCAL", libc::AF_UNIX),
    ("PF_FILE", libc::AF_UNIX),
    ("PF_LOCAL", libc::AF_UNIX),
    ("PF_UNIX", libc::AF_UNIX),
    ("PF_INET", libc::AF_INET),
    ("PF_INET6", libc::AF_INET6),
    ("PF_NETLINK", libc::AF_NETLINK),
    ("PF_PACKET", libc::AF_PACKET),
    ("SO_RCVTIMEO", libc::SO_RCVTIMEO),
    ("SO_SNDTIMEO", libc::SO_SNDTIMEO),
    ("F_SETLK64", libc::F_SETLK),
    ("F_SETLKW64", libc::F_SETLKW),
    ("WUNTRACED", libc::WUNTRACED),
    ("CLONE_DETACHED", 0x40_0000),
];

/// Names and numbers joined by `|`. With `-X verbose`, a number has its names in a comment.
pub fn flags(mut text: &[u8]) -> u64 {
    let mut all = 0;
    loop {
        let (word, rest) = split_word(text);
        let mut value = value_of(word).unwrap_or(OTHER_FLAG);
        text = rest;
        if let Some(comment) = text.strip_prefix(b" /* ") {
            let (names, rest) = comment.split_at(comment_length(comment));
            value = value_of_names(names).unwrap_or(value);
            text = rest;
        }
        // An ioctl with two meanings is written `A or B`.
        if let Some(other_meaning) = text.strip_prefix(b" or ") {
            text = other_meaning;
            continue;
        }
        all |= value;
        match text.strip_prefix(b"|") {
            Some(rest) => text = rest,
            None => return all,
        }
    }
}

/// A name has no small letters, so it ends where one of strace's own messages breaks in.
fn split_word(text: &[u8]) -> (&[u8], &[u8]) {
    match text {
        [b'A'..=b'Z' | b'_', ..] => split_while(
            text,
            |byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'),
        ),
        _ => split_while(text, |byte| !matches!(byte, b'|' | b' ')),
    }
}

/// `None` unless they are all known.
fn value_of_names(comment: &[u8]) -> Option<u64> {
    let mut all = 0;
    for name in comment.strip_suffix(b" */")?.split(|&byte| byte == b'|') {
        all |= value_named(name)?;
    }
    Some(all)
}

fn value_of(word: &[u8]) -> Option<u64> {
    match number(word) {
        None if word == UNKNOWN.as_bytes() => Some(0),
        Some(value) => Some(value as u64),
        None => value_named(word),
    }
}

fn value_named(name: &[u8]) -> Option<u64> {
    static VALUES: ByName<u64> = LazyLock::new(values_by_name);
    match name.strip_suffix(b"_PRIVATE") {
        Some(operation) if name.starts_with(b"FUTEX_") => {
            Some(VALUES.get(operation)? | libc::FUTEX_PRIVATE_FLAG as u64)
        }
        _ if name.starts_with(b"SIG") && !name.starts_with(b"SIG_") => {
            Some(signal_number(str::from_utf8(name).ok()?)? as u64)
        }
        _ => VALUES.get(name).copied(),
    }
}

fn values_by_name() -> FxHashMap<&'static [u8], u64> {
    let mut values = FxHashMap::default();
    for name in every_name() {
        values.insert(name.text.as_bytes(), name.value);
    }
    let prototypes = (0..Syscall::IDS as u16).map(|id| Syscall(id).prototype());
    for commands in prototypes.filter_map(|prototype| prototype.commands.as_ref()) {
        for form in &commands.forms {
            for name in form.name.split(" or ") {
                values.insert(name.as_bytes(), form.value.into());
            }
        }
    }
    for &(name, value) in OTHER_SPELLINGS {
        values.insert(name.as_bytes(), value as u64);
    }
    values
}
