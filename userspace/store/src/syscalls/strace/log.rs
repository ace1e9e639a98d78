//! One file, a line at a time, with a look ahead for the `clone` that made a thread.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead};

use super::ending::{CallEnding, split_ending};
use super::line::{LineBody, classify, find_embedded};
use super::prefix::{LogClock, split_prefix};
use super::threads::makes_thread;
use super::{ImportError, MAX_LINE_BYTES, MAX_PREAMBLE_BYTES};

const MAX_AHEAD_BYTES: usize = 4 << 20;
/// A zero byte within this much of the start means that the file is not text.
const SNIFFED_BYTES: usize = 64;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A log that is being read, and its current line.
pub struct LogFile<R> {
    input: R,
    /// From the file's name.
    pub pid: Option<u32>,
    /// Without its line end.
    pub line: Vec<u8>,
    pub number: u64,
    pub clock: LogClock,
    bytes: u64,
    /// The lines after this one that have been read already.
    ahead: VecDeque<u8>,
    /// The parents in those lines, by child and the offset of the line's end, since an id may be
    /// used again.
    parents: BTreeMap<(u32, u64), u32>,
}

impl<R: BufRead> LogFile<R> {
    pub fn new(input: R, pid: Option<u32>) -> Self {
        Self {
            input,
            pid,
            line: Vec::new(),
            number: 0,
            clock: LogClock::default(),
            bytes: 0,
            ahead: VecDeque::new(),
            parents: BTreeMap::new(),
        }
    }

    /// Returns whether there was another line.
    pub fn advance(&mut self, has_strace_lines: bool) -> Result<bool, ImportError> {
        let is_first = self.number == 0;
        if is_first {
            let start = self.input.fill_buf()?;
            if start[..start.len().min(SNIFFED_BYTES)].contains(&0) {
                return Err(ImportError::NotText);
            }
        }

        let size = if self.ahead.is_empty() {
            read_line(&mut self.input, &mut self.line)?
        } else {
            read_line(&mut self.ahead, &mut self.line)?
        };
        self.number += 1;
        self.bytes += size as u64;
        if !self.parents.is_empty()
            && let Some(birth) = birth(&self.line)
        {
            self.parents.remove(&(birth.child, self.bytes));
        }

        if self.bytes > MAX_PREAMBLE_BYTES && !has_strace_lines {
            return Err(ImportError::NotATrace);
        }
        if size > MAX_LINE_BYTES {
            return Err(ImportError::LongLine(self.number));
        }
        let is_only_line = is_first && !self.line.ends_with(b"\n");
        if is_only_line && self.line.trim_ascii().contains(&b'\r') {
            return Err(ImportError::BareCr);
        }

        self.line.truncate(self.line.trim_ascii_end().len());
        if self.line.starts_with(BYTE_ORDER_MARK) {
            self.line.drain(..BYTE_ORDER_MARK.len());
        }
        Ok(size > 0)
    }

    /// The thread whose `clone` is next to return `child`, if that is near enough.
    pub fn find_parent(&mut self, child: u32) -> io::Result<Option<u32>> {
        let mut line = Vec::new();
        loop {
            if let Some((_, &parent)) = self.parents.range((child, 0)..=(child, u64::MAX)).next() {
                return Ok(Some(parent));
            }
            if self.ahead.len() >= MAX_AHEAD_BYTES || read_line(&mut self.input, &mut line)? == 0 {
                return Ok(None);
            }
            self.ahead.extend(&line);
            let end = self.bytes + self.ahead.len() as u64;
            if let Some(birth) = birth(&line) {
                self.parents.insert((birth.child, end), birth.parent);
            }
        }
    }
}

fn read_line(input: impl BufRead, line: &mut Vec<u8>) -> io::Result<usize> {
    line.clear();
    input
        .take(MAX_LINE_BYTES as u64 + 1)
        .read_until(b'\n', line)
}

struct Birth {
    parent: u32,
    child: u32,
}

/// Whose `clone` is resumed in this line, and what it returns.
fn birth(line: &[u8]) -> Option<Birth> {
    let line = line.trim_ascii_end();
    resumed_clone(line).or_else(|| resumed_clone(find_embedded(line)?))
}

fn resumed_clone(line: &[u8]) -> Option<Birth> {
    let (prefix, text) = split_prefix(line);
    if let LineBody::Resumed(syscall, rest) = classify(text)
        && makes_thread(syscall)
        && let Some((_, CallEnding::Returned(returned))) = split_ending(rest)
    {
        return Some(Birth {
            parent: prefix.pid?,
            child: returned.child()?,
        });
    }
    None
}
