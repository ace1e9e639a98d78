//! One file, a line at a time. It looks ahead to learn what has been done to the lines, and to find
//! the `clone` that made a thread.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead};

use super::ending::{CallEnding, split_ending};
use super::line::{LineBody, classify, find_embedded, may_begin_run};
use super::pasted::{Author, LineSample, OtherTool, Pasting};
use super::prefix::{LogClock, split_prefix};
use super::threads::makes_thread;
use super::{ImportError, MAX_LINE_BYTES, MAX_PREAMBLE_BYTES};

const MAX_AHEAD_BYTES: usize = 4 << 20;
/// More than that many bytes hold, unless they are nearly empty.
const MAX_AHEAD_LINES: usize = 1 << 19;
/// A sample ends here, though other services' lines have left few of strace's in it.
const MAX_SAMPLE_BYTES: usize = 256 << 10;
/// A run of strace is taken to be over if another begins, and it has none of so many next lines.
const SILENT_LINES: u64 = 64;
/// A zero byte within this much of the start means that the file is not text.
const SNIFFED_BYTES: usize = 64;

/// How far the import of a log has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SourceStage {
    /// No line has been strace's.
    Preamble,
    Running,
    /// Every thread has ended.
    Ended,
}

/// A log that is being read, and its current line.
pub struct LogFile<R> {
    input: R,
    /// From the file's name.
    pub pid: Option<u32>,
    /// As strace wrote it, without its line end.
    pub line: Vec<u8>,
    /// The line is from another service or tool, however like strace's it looks.
    pub is_foreign: bool,
    /// The line is the first from another run of strace.
    pub begins_run: bool,
    pub number: u64,
    pub clock: LogClock,
    bytes: u64,
    pasting: Pasting,
    /// The number of the last line that has been in a sample.
    sampled: u64,
    /// The lines after this one that have been read already, and their size.
    ahead: VecDeque<Vec<u8>>,
    ahead_bytes: usize,
    /// The number of the last line that has been searched for a birth.
    searched: u64,
    /// The parents in those lines, by child and line number, since an id may be used again.
    parents: BTreeMap<(u32, u64), u32>,
}

impl<R: BufRead> LogFile<R> {
    pub fn new(input: R, pid: Option<u32>) -> Self {
        Self {
            input,
            pid,
            line: Vec::new(),
            is_foreign: false,
            begins_run: false,
            number: 0,
            clock: LogClock::default(),
            bytes: 0,
            pasting: Pasting::default(),
            sampled: 0,
            ahead: VecDeque::new(),
            ahead_bytes: 0,
            searched: 0,
            parents: BTreeMap::new(),
        }
    }

    /// Returns whether there was another line.
    pub fn advance(&mut self, stage: SourceStage) -> Result<bool, ImportError> {
        let is_first = self.number == 0;
        if is_first {
            refuse_binary(self.input.fill_buf()?)?;
        }
        match self.ahead.pop_front() {
            Some(line) => {
                self.ahead_bytes -= line.len();
                self.line = line;
            }
            None => read_line(&mut self.input, &mut self.line)?,
        }
        let size = self.line.len();
        self.number += 1;
        self.bytes += size as u64;

        let is_given_up = size == 0 || self.bytes > MAX_PREAMBLE_BYTES;
        if stage == SourceStage::Preamble && is_given_up {
            if let Some(tool) = self.pasting.other_tool {
                return Err(ImportError::OtherTool(tool));
            }
            if size > 0 {
                return Err(ImportError::NotATrace);
            }
        }
        if size > MAX_LINE_BYTES {
            return Err(ImportError::LongLine(self.number));
        }
        let is_only_line = is_first && !self.line.ends_with(b"\n");
        if is_only_line && self.line.trim_ascii().contains(&b'\r') {
            return Err(ImportError::BareCr);
        }

        self.restore_line(stage)?;
        if !self.parents.is_empty()
            && let Some(birth) = birth(&self.line)
        {
            self.parents.remove(&(birth.child, self.number));
        }
        Ok(size > 0)
    }

    fn restore_line(&mut self, stage: SourceStage) -> Result<(), ImportError> {
        self.is_foreign = false;
        self.begins_run = false;
        if !self.pasting.is_known() {
            if self.number > self.sampled && Pasting::may_begin_log(&self.line) {
                let sample = self.take_sample()?;
                let learnt = self.pasting.learn(&sample);
                learnt.map_err(ImportError::OtherTool)?;
            }
            self.is_foreign = self.pasting.note_other_tool(&self.line);
        }
        match self.pasting.restore(&mut self.line) {
            Author::Traced => {}
            Author::Namesake(wrapper) => {
                let own_part = &self.line[wrapper.length_in(&self.line).unwrap_or(0)..];
                let (_, text) = split_prefix(own_part.trim_ascii());
                // Side by side, two runs would have their threads mixed up.
                if stage == SourceStage::Ended || may_begin_run(text) && self.has_fallen_silent()? {
                    self.begins_run = true;
                    self.pasting.follow(wrapper);
                    self.pasting.restore(&mut self.line);
                } else {
                    self.is_foreign = true;
                }
            }
            Author::Other => self.is_foreign = true,
        }
        Ok(())
    }

    /// Whether the run that is being followed has none of the next lines.
    fn has_fallen_silent(&mut self) -> io::Result<bool> {
        for number in self.number + 1..=self.number + SILENT_LINES {
            let Some(mut line) = self.peek(number, MAX_SAMPLE_BYTES)?.map(Vec::from) else {
                break;
            };
            if let Author::Traced = self.pasting.restore(&mut line) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// From the current line on.
    fn take_sample(&mut self) -> io::Result<LineSample> {
        let mut sample = LineSample::default();
        sample.add(self.number, &self.line);
        self.sampled = self.number;
        while !sample.is_enough()
            && let number = self.sampled + 1
            && let Some(line) = self.peek(number, MAX_SAMPLE_BYTES)?
        {
            sample.add(number, line);
            self.sampled = number;
        }
        Ok(sample)
    }

    /// The thread whose `clone` is next to return `child`, if that is near enough.
    pub fn find_parent(&mut self, child: u32) -> io::Result<Option<u32>> {
        loop {
            if let Some((_, &parent)) = self.parents.range((child, 0)..=(child, u64::MAX)).next() {
                return Ok(Some(parent));
            }
            let number = self.searched.max(self.number) + 1;
            let Some(mut line) = self.peek(number, MAX_AHEAD_BYTES)?.map(Vec::from) else {
                return Ok(None);
            };
            self.searched = number;
            if let Author::Traced = self.pasting.restore(&mut line)
                && let Some(birth) = birth(&line)
            {
                self.parents.insert((birth.child, number), birth.parent);
            }
        }
    }

    /// A later line, which is at most one beyond those that have been read. `None` at the end of
    /// the file, or if those take `most_bytes` already.
    fn peek(&mut self, number: u64, most_bytes: usize) -> io::Result<Option<&[u8]>> {
        let index = (number - self.number - 1) as usize;
        let has_room = self.ahead_bytes < most_bytes && self.ahead.len() < MAX_AHEAD_LINES;
        if index == self.ahead.len() && has_room {
            let mut line = Vec::new();
            read_line(&mut self.input, &mut line)?;
            if !line.is_empty() {
                self.ahead_bytes += line.len();
                self.ahead.push_back(line);
            }
        }
        Ok(self.ahead.get(index).map(Vec::as_slice))
    }
}

fn refuse_binary(start: &[u8]) -> Result<(), ImportError> {
    if let Some(tool) = OtherTool::of_binary(start) {
        return Err(ImportError::OtherTool(tool));
    }
    if start[..start.len().min(SNIFFED_BYTES)].contains(&0) {
        return Err(ImportError::NotText);
    }
    Ok(())
}

/// Leaves the line empty at the end of the file.
fn read_line(mut input: impl BufRead, line: &mut Vec<u8>) -> io::Result<()> {
    line.clear();
    // `read_until` alone searches for the line's end far more slowly.
    let buffered = input.fill_buf()?;
    if let Some(end) = memchr::memchr(b'\n', buffered) {
        line.extend_from_slice(&buffered[..=end]);
        input.consume(end + 1);
        return Ok(());
    }
    let mut limited = input.take(MAX_LINE_BYTES as u64 + 1);
    limited.read_until(b'\n', line).map(drop)
}

struct Birth {
    parent: u32,
    child: u32,
}

/// Whose `clone` is resumed in this line, and what it returns.
fn birth(line: &[u8]) -> Option<Birth> {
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
