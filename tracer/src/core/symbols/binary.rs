//! One executable or library, held open.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use cordon_model::linux::PAGE_BYTES;
use object::{Object, ObjectSegment};

use super::contain_panic;
use super::go::{GoTable, has_go_sections};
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
    pub has_go: bool,
    /// Read when a stack first passes through it.
    pub unwind_tables: OnceLock<UnwindTables>,
    /// Read when a frame pointer must be found in it.
    pub function_starts: OnceLock<Vec<u64>>,
    go_table: OnceLock<Option<GoTable>>,
    file: File,
    debug_file: Option<File>,
    /// From debuginfod.
    fetched_debug_file: OnceLock<File>,
    /// In itself, or in `debug_file`.
    has_lines: bool,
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
    pub fn read(id: u64, file: File, path: &Path, roots: &[PathBuf]) -> io::Result<Self> {
        let opened_as = FileVersion::of(&file).ok_or(io::ErrorKind::NotFound)?;
        let headers = elf::parse(&file, Headers::of)?;
        let debug_file = headers
            .debug_file_by_build_id(roots)
            .or_else(|| headers.debug_file_by_link(path, roots));
        let has_debug_lines = |file| elf::parse(file, has_lines).unwrap_or(false);
        Ok(Self {
            id,
            has_lines: headers.has_lines || debug_file.as_ref().is_some_and(has_debug_lines),
            go_table: OnceLock::new(),
            fetched_debug_file: OnceLock::new(),
            path: path.to_string_lossy().into_owned(),
            build_id: headers.build_id,
            is_64_bit: headers.is_64_bit,
            has_go: headers.has_go,
            unwind_tables: OnceLock::new(),
            function_starts: OnceLock::new(),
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
        [
            self.fetched_debug_file.get(),
            self.debug_file.as_ref(),
            self.file(),
        ]
        .into_iter()
        .flatten()
    }

    /// Read when it is first needed. `None` unless the binary has Go's code.
    pub fn go_table(&self) -> Option<&GoTable> {
        if !self.has_go {
            return None;
        }
        let read = || elf::parse(self.file()?, GoTable::find).ok()?;
        self.go_table.get_or_init(|| contain_panic(read)?).as_ref()
    }

    /// Whether no file on this host can give the address a source line.
    pub fn wants_debug_file(&self, address: u64) -> bool {
        !self.has_lines
            && self
                .go_table()
                .is_none_or(|table| table.frame_at(address).is_none())
    }

    /// Whether a debug file has this binary's build ID.
    pub fn is_described_by(&self, debug_file: &File) -> bool {
        let build_id = elf::parse(debug_file, build_id_of).ok().flatten();
        build_id.is_some() && build_id == self.build_id
    }

    /// Takes names from this debug file from now on, if it is the right one.
    pub fn adopt_debug_file(&self, debug_file: File) -> bool {
        self.is_described_by(&debug_file) && self.fetched_debug_file.set(debug_file).is_ok()
    }

    pub fn has_fetched_debug_file(&self) -> bool {
        self.fetched_debug_file.get().is_some()
    }

    /// The bytes that the file has for one of its own addresses.
    pub fn read_at_address(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        let mut segments = self.segments.iter();
        let segment = segments.find(|segment| segment.addresses.contains(&address))?;
        let offset = segment
            .offsets
            .start
            .checked_add(address - page_of(segment.addresses.start))?;
        let mut bytes = vec![0; size];
        self.file()?.read_exact_at(&mut bytes, offset).ok()?;
        Some(bytes)
    }

    /// Whether the loader's own mapping of some code would begin at this offset.
    pub fn begins_code_at(&self, offset: u64) -> bool {
        let mut segments = self.segments.iter();
        segments.any(|segment| segment.is_executable && segment.offsets.start == offset)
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
    has_go: bool,
    has_lines: bool,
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
            has_go: has_go_sections(elf),
            has_lines: has_lines(elf),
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

fn has_lines(elf: &Elf) -> bool {
    elf.section_by_name(".debug_line").is_some()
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
