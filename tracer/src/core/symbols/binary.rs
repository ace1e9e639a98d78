//! One executable or library, held open.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use cordon_model::linux::PAGE_BYTES;
use object::{Object, ObjectSegment};

use super::unwind::UnwindTables;
use crate::core::elf::{self, Elf, open_regular};

/// Its first byte names a folder, and the rest a file.
const BUILD_ID_BYTES: std::ops::RangeInclusive<usize> = 2..=64;

/// An ELF file that some process has mapped.
pub struct Binary {
    /// Unique within a [`Binaries`](super::Binaries).
    pub id: u64,
    pub path: String,
    pub build_id: Option<String>,
    pub is_64_bit: bool,
    /// Read when a stack first passes through it.
    pub unwind_tables: OnceLock<UnwindTables>,
    file: File,
    debug_file: Option<File>,
    opened_as: FileVersion,
    segments: Vec<LoadSegment>,
}

/// Changes when a file is written to.
#[derive(PartialEq)]
struct FileVersion {
    size: u64,
    modified_seconds: i64,
    modified_nanoseconds: i64,
}

struct LoadSegment {
    addresses: Range<u64>,
    /// From the start of its first page, as it is mapped.
    offsets: Range<u64>,
    is_executable: bool,
}

impl Binary {
    /// `roots` are the file systems in which to look for its debug file.
    pub fn read(id: u64, file: File, path: &Path, roots: &[PathBuf]) -> Option<Self> {
        let opened_as = FileVersion::of(&file)?;
        let headers = elf::parse(&file, Headers::of).ok()?;
        let debug_file = headers
            .debug_file_by_build_id(roots)
            .or_else(|| headers.debug_file_by_link(path, roots));
        Some(Self {
            id,
            path: path.to_string_lossy().into_owned(),
            build_id: headers.build_id,
            is_64_bit: headers.is_64_bit,
            unwind_tables: OnceLock::new(),
            file,
            debug_file,
            opened_as,
            segments: headers.segments,
        })
    }

    /// `None` once it has been overwritten, since it would then give another program's names.
    pub fn file(&self) -> Option<&File> {
        let is_unchanged = FileVersion::of(&self.file)? == self.opened_as;
        is_unchanged.then_some(&self.file)
    }

    /// The files that may name its addresses, the best first.
    pub fn symbol_files(&self) -> impl Iterator<Item = &File> {
        [self.debug_file.as_ref(), self.file()]
            .into_iter()
            .flatten()
    }

    /// The addresses that it takes up, `.bss` included, as the file numbers them.
    pub fn extent(&self) -> Range<u64> {
        let ranges = || self.segments.iter().map(|segment| &segment.addresses);
        let start = ranges().map(|range| range.start).min().unwrap_or(0);
        let end = ranges().map(|range| range.end).max().unwrap_or(0);
        start..end
    }

    /// The file's own address for the code at this offset.
    pub fn code_address(&self, offset: u64) -> Option<u64> {
        let segment = self
            .segments
            .iter()
            .find(|segment| segment.is_executable && segment.offsets.contains(&offset))?;
        page_of(segment.addresses.start).checked_add(offset - segment.offsets.start)
    }
}

impl FileVersion {
    fn of(file: &File) -> Option<Self> {
        let metadata = file.metadata().ok()?;
        Some(Self {
            size: metadata.size(),
            modified_seconds: metadata.mtime(),
            modified_nanoseconds: metadata.mtime_nsec(),
        })
    }
}

/// What is read of a file as it is opened.
struct Headers {
    /// In hexadecimal.
    build_id: Option<String>,
    /// The name of a debug file beside it.
    debug_link: Option<PathBuf>,
    is_64_bit: bool,
    segments: Vec<LoadSegment>,
}

impl Headers {
    fn of(elf: &Elf) -> Self {
        let segments = elf.segments().map(|segment| {
            let (offset, size) = segment.file_range();
            LoadSegment {
                addresses: segment.address()..segment.address().saturating_add(segment.size()),
                offsets: page_of(offset)..offset.saturating_add(size),
                is_executable: segment.permissions().executable(),
            }
        });
        let debug_link = elf.gnu_debuglink().ok().flatten();
        Self {
            build_id: build_id_of(elf),
            debug_link: debug_link.map(|(name, _checksum)| OsStr::from_bytes(name).into()),
            is_64_bit: elf.is_64(),
            segments: segments.collect(),
        }
    }

    fn debug_file_by_build_id(&self, roots: &[PathBuf]) -> Option<File> {
        let (folder, name) = self.build_id.as_ref()?.split_at(2);
        let path = format!("usr/lib/debug/.build-id/{folder}/{name}.debug");
        open_under(roots, path.as_ref())
    }

    fn debug_file_by_link(&self, path: &Path, roots: &[PathBuf]) -> Option<File> {
        let name = self.debug_link.as_ref()?;
        let linked = open_under(roots, &path.strip_prefix("/").ok()?.with_file_name(name))?;
        let linked_id = elf::parse(&linked, build_id_of).ok()??;
        (Some(linked_id) == self.build_id).then_some(linked)
    }
}

fn build_id_of(elf: &Elf) -> Option<String> {
    let id = elf.build_id().ok()??;
    if !BUILD_ID_BYTES.contains(&id.len()) {
        return None;
    }
    Some(id.iter().map(|byte| format!("{byte:02x}")).collect())
}

fn open_under(roots: &[PathBuf], path: &Path) -> Option<File> {
    roots
        .iter()
        .find_map(|root| open_regular(&root.join(path), |_| true).ok())
}

fn page_of(address: u64) -> u64 {
    address - address % PAGE_BYTES
}
