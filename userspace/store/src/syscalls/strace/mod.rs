//! Reads strace's logs as events, whatever options made them.
//!
//! `log` gives the lines, and `pasted` takes off what a journal or the like has added to them. A
//! line has a `prefix` of who and when, a body (`line`), and for a call an `ending` with its
//! result. `call` reads a call's arguments, `threads` works out whose call it is, and `importer`
//! joins calls that other output has split. `summary` reads the table of `-c`. [`names`] has the
//! names of flags and constants.

mod address;
mod call;
mod constants;
mod ending;
mod flags;
mod importer;
mod lifecycle;
mod line;
mod log;
pub mod marks;
pub mod names;
mod numbers;
mod pasted;
mod prefix;
mod summary;
mod syntax;
mod threads;
mod timeout;

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::io::{self, BufRead};

use cordon_model::Event;

use importer::Importer;
use log::LogFile;
pub use pasted::OtherTool;

const MAX_LINE_MIB: usize = 16;
pub const MAX_LINE_BYTES: usize = MAX_LINE_MIB << 20;
/// A file with no line of strace's in this much of it is refused.
pub const MAX_PREAMBLE_BYTES: u64 = 16 << 20;

/// Why a file cannot be read as a strace log at all.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("the file is empty")]
    Empty,
    #[error(
        "this is not a cordon recording or a strace log; make one with \
         `cordon record -o FILE -- CMD`"
    )]
    NotATrace,
    #[error(
        "this is not a cordon recording or a strace log; if it is compressed or UTF-16, turn it \
         into plain text"
    )]
    NotText,
    #[error("{0}")]
    OtherTool(OtherTool),
    #[error("line {0} is longer than {MAX_LINE_MIB} MiB; run strace with a smaller -s")]
    LongLine(u64),
    #[error("its lines end in CR alone; convert them, as with `tr '\\r' '\\n'`")]
    BareCr,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What was in a log beside its calls.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Import {
    pub skipped_lines: u64,
    /// The first few of them.
    pub first_skipped: Vec<SkippedLine>,
    /// The last line ends in the middle of a call, which still counts.
    pub cut: bool,
    pub has_clock: bool,
    /// It has the table of `-c`, and no calls.
    pub is_summary: bool,
}

/// A line that was not strace's, or could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SkippedLine {
    pub number: u64,
    /// Its beginning, which is untrusted.
    pub text: String,
}

/// Reads one log. `name` becomes the run's target.
pub fn read_strace(
    name: &str,
    input: impl BufRead,
    sink: impl FnMut(Event),
) -> Result<Import, ImportError> {
    let mut importer = Importer::new(name, sink);
    let mut log = LogFile::new(input, None);
    while log.advance(importer.stage())? {
        importer.add_line(&mut log)?;
    }
    importer.end_log(&log);
    importer.finish()
}

/// Reads the files of `strace -ff`, one for each of `pids`. A file is opened when its thread is
/// born, and the lines are merged by time. Without times, a child's come before the rest of its
/// parent's.
pub fn read_strace_set<R: BufRead>(
    name: &str,
    pids: &[u32],
    mut open: impl FnMut(u32) -> io::Result<R>,
    sink: impl FnMut(Event),
) -> Result<Import, ImportError> {
    let mut importer = Importer::new(name, sink);
    let mut unopened: BTreeSet<u32> = pids.iter().copied().collect();
    // A file is closed, and `None`, once it has been read to its end.
    let mut logs: Vec<Option<LogFile<R>>> = Vec::new();
    // Each open file has one line waiting. The earliest is on top, and of equals the newest file's.
    let mut waiting = BinaryHeap::new();
    loop {
        let to_open = match importer.take_new_child() {
            Some(child) if unopened.contains(&child) => Some(child),
            _ if waiting.is_empty() => unopened.first().copied(),
            _ => None,
        };
        let index = if let Some(pid) = to_open {
            unopened.remove(&pid);
            logs.push(Some(LogFile::new(open(pid)?, Some(pid))));
            logs.len() - 1
        } else if let Some((_, index)) = waiting.pop() {
            index
        } else {
            return importer.finish();
        };

        let Some(log) = &mut logs[index] else {
            continue;
        };
        if to_open.is_none() {
            importer.add_line(log)?;
        }
        if log.advance(importer.stage())? {
            waiting.push((Reverse(log.clock.absolute_time(&log.line)), index));
        } else {
            importer.end_log(log);
            logs[index] = None;
        }
    }
}
