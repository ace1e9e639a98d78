//! Reads a perf map as it grows.
//!
//! Each line is `START SIZE NAME`, with the numbers in hex. Most runtimes append a line before they
//! run new code, and the JVM writes the whole file afresh. Either way, a later entry replaces the
//! earlier ones that it overlaps, since the memory of freed code is used again.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::SystemTime;

use cordon_model::Frame;

use super::entry::{
    frame_of, is_v8_interpreter, is_v8_interpreter_copy, node_built_in, unnamed_code,
};
use super::{JitProcess, JitRuntime, MapProblem};

/// A busy Node server's map grows by some megabytes an hour. A sparse file can claim terabytes, and
/// a touched one can be read again and again, so this is for all readings of a file together.
pub(super) const MAX_READ_BYTES: u64 = 1 << 30;
/// The rest of a longer line is passed over.
const MAX_LINE_BYTES: u64 = 1024;
/// What it costs to keep an entry, beyond its text.
const ENTRY_OVERHEAD_BYTES: usize = 64;

/// The entries of one process's map, as far as it has been read.
pub struct PerfMap {
    pub process: Arc<JitProcess>,
    pub problem: Option<MapProblem>,
    /// The memory that the entries take.
    pub bytes: usize,
    /// By the address at which each starts. They are disjoint.
    entries: BTreeMap<u64, MapEntry>,
    /// The addresses that have been given an entry's name.
    named: BTreeSet<u64>,
    /// What has been seen on stacks of V8's interpreter: a copy of it, and the original.
    has_interpreter_copies: bool,
    has_met_interpreter: bool,
    version: Option<MapVersion>,
    read_bytes: u64,
    /// Unlike `read_bytes`, it goes on counting when the file is read afresh.
    pub(super) all_read_bytes: u64,
    /// The bytes before `read_bytes`. If they change, the file has been written afresh.
    last_line: Vec<u8>,
}

struct MapEntry {
    end: u64,
    text: Box<str>,
}

#[derive(Clone, Copy, PartialEq)]
struct MapVersion {
    size: u64,
    modified: SystemTime,
}

impl PerfMap {
    pub fn new(process: Arc<JitProcess>) -> Self {
        Self {
            process,
            problem: Some(MapProblem::Missing),
            bytes: 0,
            entries: BTreeMap::new(),
            named: BTreeSet::new(),
            has_interpreter_copies: false,
            has_met_interpreter: false,
            version: None,
            read_bytes: 0,
            all_read_bytes: 0,
            last_line: Vec::new(),
        }
    }

    /// Reads what is new, and says whether anything was. The entries may take `most_bytes`.
    pub fn refresh(&mut self, most_bytes: usize) -> bool {
        let file = match self.process.open_map() {
            Ok(file) => file,
            Err(problem) => {
                // A map that has been read and then deleted still serves.
                if self.version.is_none() {
                    self.problem = Some(problem);
                }
                return false;
            }
        };
        let version = MapVersion::of(&file);
        if version == self.version || self.problem == Some(MapProblem::TooLarge) {
            return false;
        }
        self.version = version;
        self.problem = None;
        if self.process.runtime == Some(JitRuntime::Jvm) || !self.was_appended_to(&file) {
            self.read_bytes = 0;
        }
        self.read_lines(&file, most_bytes);
        true
    }

    /// Whether a later reading could only give the address a worse name. A JVM's map may be hours
    /// old, and is believed only until the JVM writes another.
    pub fn has_current_entry(&self, address: u64) -> bool {
        let is_old = self
            .version
            .is_some_and(|version| version.modified < self.process.noticed);
        let is_jvm = self.process.runtime == Some(JitRuntime::Jvm);
        self.entry_at(address).is_some() && !(is_jvm && is_old)
    }

    /// The frame for an address in the interpreter that V8's functions share. With
    /// `--interpreted-frames-native-stack` each gets a copy of it, but for those of Node's own
    /// that were compiled when Node was built.
    pub fn v8_interpreter_frame(&mut self, address: u64) -> Option<Frame> {
        let text = &self.entry_at(address)?.text;
        if !is_v8_interpreter(text) {
            self.has_interpreter_copies |= is_v8_interpreter_copy(text);
            return None;
        }
        self.has_met_interpreter = true;
        Some(if self.has_interpreter_copies {
            node_built_in()
        } else {
            unnamed_code(Some(JitRuntime::Node))
        })
    }

    /// Whether V8 writes a map, but lacks the flag that names its interpreted functions.
    pub fn hides_interpreted_functions(&self) -> bool {
        self.has_met_interpreter && !self.has_interpreter_copies
    }

    /// `None` for a runtime's own glue.
    pub fn frame(&mut self, address: u64) -> Option<Frame> {
        let runtime = self.process.runtime;
        let Some(entry) = self.entry_at(address) else {
            return Some(unnamed_code(runtime));
        };
        let frame = frame_of(&entry.text, runtime);
        self.named.insert(address);
        frame
    }

    fn entry_at(&self, address: u64) -> Option<&MapEntry> {
        let (_, entry) = self.entries.range(..=address).next_back()?;
        (address < entry.end).then_some(entry)
    }

    fn was_appended_to(&self, file: &File) -> bool {
        let mut found = vec![0; self.last_line.len()];
        let offset = self.read_bytes.saturating_sub(found.len() as u64);
        file.read_exact_at(&mut found, offset).is_ok() && found == self.last_line
    }

    /// A last line that has no end yet is left for the next time.
    fn read_lines(&mut self, mut file: &File, most_bytes: usize) -> Option<()> {
        file.seek(SeekFrom::Start(self.read_bytes)).ok()?;
        let mut reader = BufReader::new(file);
        let mut is_line_start = self.read_bytes == 0 || self.last_line.ends_with(b"\n");
        let mut line = Vec::new();
        while self.all_read_bytes < MAX_READ_BYTES && self.bytes < most_bytes {
            line.clear();
            let mut bounded = reader.by_ref().take(MAX_LINE_BYTES);
            let size = bounded.read_until(b'\n', &mut line).ok()? as u64;
            let is_ended = line.ends_with(b"\n");
            if !is_ended && size < MAX_LINE_BYTES {
                return Some(());
            }
            if is_line_start {
                self.add(String::from_utf8_lossy(&line).trim_end());
            }
            is_line_start = is_ended;
            self.read_bytes += size;
            self.all_read_bytes += size;
            std::mem::swap(&mut self.last_line, &mut line);
        }
        self.problem = Some(MapProblem::TooLarge);
        None
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let hex = |field: &str| u64::from_str_radix(field.trim_start_matches("0x"), 16).ok();
        let (start, rest) = line.split_once(' ')?;
        let (size, text) = rest.trim_start().split_once(' ')?;
        let start = hex(start)?;
        let end = start.checked_add(hex(size).filter(|&size| size > 0)?)?;

        while let Some((&old_start, old)) = self.entries.range(..end).next_back()
            && old.end > start
        {
            if *old.text != *text {
                for &address in self.named.range(old_start..old.end) {
                    let mut reuses = self.process.reuses();
                    let count = reuses.entry(address).or_default();
                    *count = count.wrapping_add(1);
                }
            }
            self.bytes -= old.text.len() + ENTRY_OVERHEAD_BYTES;
            self.entries.remove(&old_start);
        }
        self.bytes += text.len() + ENTRY_OVERHEAD_BYTES;
        let text = text.into();
        self.entries.insert(start, MapEntry { end, text });
        Some(())
    }
}

impl MapVersion {
    fn of(file: &File) -> Option<Self> {
        let metadata = file.metadata().ok()?;
        Some(Self {
            size: metadata.len(),
            modified: metadata.modified().ok()?,
        })
    }
}
