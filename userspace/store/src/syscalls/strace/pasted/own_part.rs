//! Where strace's own part of a line begins, behind a wrapper that is not known yet.
//!
//! The call is found by its name. strace's pid and time come just before it, but so may the
//! wrapper's. They are strace's as far back as they come in strace's order, and do not go on from
//! a date.

use memchr::{memchr_iter, memmem};

use super::wrapper::is_month;
use crate::syscalls::strace::constants::syscall_named;
use crate::syscalls::strace::ending::split_ending;
use crate::syscalls::strace::numbers::{split_digits, whole_decimal};
use crate::syscalls::strace::prefix::split_prefix;
use crate::syscalls::strace::syntax::is_name_byte;

/// The call is looked for only this far into a line.
const LONGEST_WRAPPER: usize = 512;
/// strace pads a pid to this width, with its space.
const PID_COLUMNS: usize = 6;
const TABLE_HEAD: &[u8] = b"% time ";
/// What else a log may begin with.
const OPENINGS: &[&[u8]] = &[b"strace: Process ", b"--- SIG", b"<... ", TABLE_HEAD];

/// Where strace's part of one line is.
pub struct OwnPart {
    start: usize,
    /// What it begins with, if that may be a pid or the line's number.
    bare_number: Option<BareNumber>,
    pub is_table_head: bool,
}

struct BareNumber {
    value: u64,
    digits: usize,
    is_padded_like_pid: bool,
}

impl OwnPart {
    /// `None` unless the line has a whole call, either half of one, or the head of `-c`'s table.
    pub fn find(line: &[u8]) -> Option<Self> {
        let head = &line[..line.len().min(LONGEST_WRAPPER)];
        if let Some(start) = memmem::find(head, TABLE_HEAD) {
            return Some(Self {
                start,
                bare_number: None,
                is_table_head: true,
            });
        }
        let resumed = memmem::find(head, b"<... ");
        let body = [find_call(head), resumed].into_iter().flatten().min()?;
        split_ending(&line[body..])?;

        let start = (0..body).find(|&start| begins_own_fields(&line[..body], start));
        let start = start.unwrap_or(body);
        Some(Self {
            start,
            bare_number: bare_number(&line[start..]),
            is_table_head: false,
        })
    }

    pub fn start(&self, has_line_numbers: bool) -> usize {
        match &self.bare_number {
            Some(number) if has_line_numbers => self.start + number.digits,
            _ => self.start,
        }
    }
}

pub fn may_have_own_part(line: &[u8]) -> bool {
    let head = &line[..line.len().min(LONGEST_WRAPPER)];
    let has = |opening: &&[u8]| memmem::find(head, opening).is_some();
    find_call(head).is_some() || OPENINGS.iter().any(has)
}

/// Whether the numbers that these parts begin with count the lines, rather than name threads. Each
/// comes with its line's number in the file. Pids can rise from each line to the next too, as when
/// only `execve` is traced.
pub fn are_numbered<'a>(parts: impl Iterator<Item = (u64, &'a OwnPart)>) -> bool {
    let numbers = parts.filter_map(|(line, part)| Some((line, part.bare_number.as_ref()?)));
    let numbers: Vec<_> = numbers.collect();
    let [(first_line, first), _, ..] = numbers[..] else {
        return false;
    };
    let rises = numbers.is_sorted_by(|(_, earlier), (_, later)| earlier.value < later.value);
    rises && (!first.is_padded_like_pid || first.value == first_line)
}

/// The first name of a system call that has a bracket after it.
fn find_call(text: &[u8]) -> Option<usize> {
    memchr_iter(b'(', text).find_map(|bracket| {
        let before_name = text[..bracket].iter().rposition(|byte| !is_name_byte(byte));
        let start = before_name.map_or(0, |at| at + 1);
        syscall_named(&text[start..bracket]).map(|_| start)
    })
}

/// Whether all of `head` from `start` on is fields that strace wrote.
fn begins_own_fields(head: &[u8], start: usize) -> bool {
    let (wrapper, fields) = head.split_at(start);
    if fields[0].is_ascii_whitespace() || !may_end_wrapper(wrapper) {
        return false;
    }
    let (prefix, rest) = split_prefix(fields);
    if !rest.is_empty() || prefix.is_out_of_order {
        return false;
    }
    // Jenkins puts two spaces after its time, and strace one.
    let is_jenkins_time = matches!(fields, [_, _, b':', _, _, b':', _, _, b' ', b' ', ..]);
    let goes_on_from_wrapper = fields[0].is_ascii_digit() && awaits_number(wrapper);
    !is_jenkins_time && !goes_on_from_wrapper
}

fn may_end_wrapper(text: &[u8]) -> bool {
    match text.last() {
        None | Some(b' ' | b'\t' | b'|' | b'>' | b'=') => true,
        // As after grep's file or line, but not within a time.
        Some(b':') => {
            let word = text.rsplit(u8::is_ascii_whitespace).next();
            !word
                .unwrap_or_default()
                .windows("00:00:".len())
                .any(|part| {
                    matches!(
                        part,
                        [
                            b'0'..=b'9',
                            b'0'..=b'9',
                            b':',
                            b'0'..=b'9',
                            b'0'..=b'9',
                            b':'
                        ]
                    )
                })
        }
        Some(_) => false,
    }
}

/// It ends with a month or a date, which a day or a time follows, or with a step of `docker build`,
/// which the seconds since its start follow.
fn awaits_number(wrapper: &[u8]) -> bool {
    let words = wrapper.rsplit(u8::is_ascii_whitespace);
    let mut words = words.filter(|word| !word.is_empty());
    let last = words.next().unwrap_or_default();
    let is_date = last.len() >= "01-31".len()
        && last.iter().any(|byte| b"-/".contains(byte))
        && last.iter().all(|byte| b"0123456789-/".contains(byte));
    let is_day = whole_decimal(last).is_some() && words.next().is_some_and(is_month);
    let is_build_step = last.strip_prefix(b"#").and_then(whole_decimal).is_some();
    is_month(last) || is_date || is_day || is_build_step
}

fn bare_number(text: &[u8]) -> Option<BareNumber> {
    let (value, rest) = split_digits(text);
    if !rest.first()?.is_ascii_whitespace() {
        return None;
    }
    let digits = text.len() - rest.len();
    let spaces = rest.iter().take_while(|&&byte| byte == b' ').count();
    Some(BareNumber {
        value: value?,
        digits,
        is_padded_like_pid: spaces > 0 && digits + spaces >= PID_COLUMNS,
    })
}
