//! The slowest calls, and the busiest files and sockets.

use std::sync::Arc;

use cordon_model::Op;
use cordon_model::syscalls::{FileRow, SlowCall};

use super::files::TracedFile;
use super::observer::ResolvedCall;
use super::paths::path_text;
use crate::core::bounded::Heaviest;

const SLOWEST: usize = 20;
/// Every file is kept up to twice this many. Beyond that the lighter half goes, so that memory stays
/// flat over a whole file system.
const FILES_KEPT: usize = 10_000;

/// The two lists, each of bounded length.
#[derive(Default)]
pub struct Hotspots {
    /// The slowest first.
    slowest: Vec<SlowCall>,
    files: Heaviest<FileTotals, FILES_KEPT>,
}

/// Its weight in the table is its number of calls.
struct FileTotals {
    name: Arc<[u8]>,
    bytes_read: u64,
    bytes_written: u64,
    time_ns: Option<u64>,
}

impl Hotspots {
    /// `start_ns` is on the report's time line.
    pub fn add(&mut self, call: &ResolvedCall, start_ns: u64) {
        if let Some(file) = call.file {
            self.add_to_file(call, file);
        }
        // Waits are slow on purpose, and would fill the list.
        if let Some(duration_ns) = call.raw.duration_ns
            && !matches!(call.op, Op::Wait | Op::Sleep)
        {
            self.keep_if_slow(call, start_ns, duration_ns);
        }
    }

    fn add_to_file(&mut self, call: &ResolvedCall, file: &TracedFile) {
        let row = self.files.add(file.name_hash, 1, || FileTotals {
            name: file.name.clone(),
            bytes_read: 0,
            bytes_written: 0,
            time_ns: None,
        });
        let moved = match call.op {
            Op::Read | Op::ReadAt => &mut row.bytes_read,
            _ => &mut row.bytes_written,
        };
        *moved = moved.saturating_add(call.bytes());
        if let Some(duration_ns) = call.raw.duration_ns {
            row.time_ns = Some(row.time_ns.unwrap_or(0).saturating_add(duration_ns));
        }
    }

    fn keep_if_slow(&mut self, call: &ResolvedCall, start_ns: u64, duration_ns: u64) {
        let last_of_full_list = self.slowest.get(SLOWEST - 1);
        if last_of_full_list.is_some_and(|last| last.duration_ns >= duration_ns) {
            return;
        }
        let file = call.path.or(call.file.map(|file| &*file.name));
        let row = SlowCall {
            name: call.raw.syscall.name().into(),
            duration_ns,
            start_ns,
            pid: call.owner.pid,
            comm: call.owner.comm.clone(),
            file: file.map(path_text),
            result: call.raw.result,
        };
        let position = self
            .slowest
            .partition_point(|slower| slower.duration_ns >= duration_ns);
        self.slowest.insert(position, row);
        self.slowest.truncate(SLOWEST);
    }

    /// The slowest first.
    pub fn slowest(&self) -> Vec<SlowCall> {
        self.slowest.clone()
    }

    /// The most calls first.
    pub fn files(&self, most_rows: usize) -> Vec<FileRow> {
        let row = |(calls, file): (u64, &FileTotals)| FileRow {
            name: path_text(&file.name),
            calls,
            bytes_read: file.bytes_read,
            bytes_written: file.bytes_written,
            time_ns: file.time_ns,
        };
        self.files.sorted().take(most_rows).map(row).collect()
    }

    pub fn files_seen(&self) -> u64 {
        self.files.keys_seen()
    }
}
