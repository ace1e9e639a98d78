//! Tells from a binary whether it is CPython, which build, and where its evaluation loop is.
//!
//! Only the dynamic symbols are used. Extension modules need them, so even a stripped interpreter
//! has them.

use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol};
use rustc_hash::{FxHashMap, FxHashSet};

use super::layout::{int_at, live_layout, word_at};
use crate::core::elf::Elf;

/// Every version defines this.
const ANY_PYTHON: &str = "PyEval_EvalCode";
const EVALUATION_LOOP: &str = "_PyEval_EvalFrameDefault";
/// In `Py_Version`, the level of the first releases whose layout is final: the candidates.
const CANDIDATE_LEVEL: u8 = 0xc0;

/// A cold part is entered at hundreds of places. Bytes that only look like jumps hit few.
const FEWEST_COLD_ENTRIES: usize = 16;
/// `.eh_frame_hdr` as every linker writes it: its version and encodings, two words, and then a
/// sorted pair of words for each function.
const INDEX_FORMAT: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const INDEX_HEADER_BYTES: usize = 12;
const INDEX_ENTRY_BYTES: usize = 8;

/// The binary that holds CPython: the executable, or `libpython`.
pub struct Interpreter {
    /// Its minor version; or what it is, if cordon does not know its layout.
    pub minor: Result<u16, String>,
    /// As the file numbers its addresses.
    pub evaluation_loop: Vec<Range<u64>>,
    /// `_PyRuntime`, which leads to all of its state.
    pub runtime: Range<u64>,
    pub bss: Range<u64>,
}

/// The addresses of what a binary exports, by name.
type Exports<'a> = FxHashMap<&'a str, Range<u64>>;

impl Interpreter {
    /// `None` for any other binary.
    pub fn read(elf: &Elf) -> Option<Self> {
        // Nearly every binary is ruled out here, far sooner than by its symbols.
        let names = elf.section_by_name(".dynstr")?.data().ok()?;
        let mut names = names.split(|&byte| byte == 0);
        if !names.any(|name| name.ends_with(ANY_PYTHON.as_bytes())) {
            return None;
        }

        let mut exports = Exports::default();
        for symbol in elf.dynamic_symbols().filter(|it| it.is_definition()) {
            let end = symbol.address().saturating_add(symbol.size());
            exports.insert(symbol.name().unwrap_or_default(), symbol.address()..end);
        }
        if !exports.contains_key(ANY_PYTHON) {
            return None;
        }

        let hot_part = exports.get(EVALUATION_LOOP).cloned().unwrap_or_default();
        let mut evaluation_loop = cold_parts(elf, &hot_part).unwrap_or_default();
        evaluation_loop.push(hot_part);
        let bss = elf.section_by_name(".bss");
        let bss = bss.map(|bss| bss.address()..bss.address().saturating_add(bss.size()));
        Some(Self {
            minor: known_version(elf, &exports),
            evaluation_loop,
            runtime: exports.get("_PyRuntime").cloned().unwrap_or_default(),
            bss: bss.unwrap_or_default(),
        })
    }

    pub fn evaluates_at(&self, address: u64) -> bool {
        let mut parts = self.evaluation_loop.iter();
        parts.any(|part| part.contains(&address))
    }
}

fn known_version(elf: &Elf, exports: &Exports) -> Result<u16, String> {
    if !elf.is_64() {
        return Err("a 32-bit build of Python".into());
    }
    if exports.contains_key("_Py_DecRefShared") {
        return Err("a free-threaded build of Python".into());
    }
    if exports.contains_key("_Py_NegativeRefcount") {
        return Err("a debug build of Python".into());
    }

    let Some(addresses) = exports.get("Py_Version") else {
        // That came with 3.11. Earlier versions are known by a function that each added.
        return if exports.contains_key("PyIter_Send") {
            Ok(10)
        } else if exports.contains_key("PyFrame_GetBack") {
            Ok(9)
        } else if exports.contains_key("PyCode_NewWithPosOnlyArgs") {
            Ok(8)
        } else {
            Err("a Python older than 3.8".into())
        };
    };
    let version = word_at(contents(elf, addresses).unwrap_or_default(), 0u32) as u32;
    let [major, minor, _micro, level] = version.to_be_bytes();
    if major != 3 || live_layout(minor.into()).is_none() {
        Err(format!("Python {major}.{minor}"))
    } else if level < CANDIDATE_LEVEL {
        Err(format!("an alpha or beta of Python {major}.{minor}"))
    } else {
        Ok(minor.into())
    }
}

fn contents<'a>(elf: &Elf<'a>, addresses: &Range<u64>) -> Option<&'a [u8]> {
    let holds_them = |section: &object::Section<_>| {
        let offset = addresses.start.checked_sub(section.address());
        offset.is_some_and(|offset| offset < section.size())
    };
    let section = elf.sections().find(holds_them)?;
    let size = addresses.end - addresses.start;
    section.data_range(addresses.start, size).ok()?
}

/// An optimiser moves a function's rarely run code elsewhere, and stripping leaves that part with
/// no symbol. It still has an entry in the index of the unwind tables, and is the only function
/// into whose middle the hot part jumps.
fn cold_parts(elf: &Elf, hot_part: &Range<u64>) -> Option<Vec<Range<u64>>> {
    let starts = function_starts(elf)?;
    let mut entries: FxHashMap<Range<u64>, usize> = FxHashMap::default();
    for target in jump_targets(contents(elf, hot_part)?, hot_part.start) {
        let next = starts.partition_point(|&start| start <= target);
        if next > 0 && next < starts.len() && !hot_part.contains(&target) {
            *entries.entry(starts[next - 1]..starts[next]).or_default() += 1;
        }
    }
    entries.retain(|_, count| *count >= FEWEST_COLD_ENTRIES);
    Some(entries.into_keys().collect())
}

/// Where the bytes lead that look like conditional jumps with a 32-bit displacement.
fn jump_targets(code: &[u8], address: u64) -> FxHashSet<u64> {
    const JUMP_BYTES: usize = 6;
    let mut targets = FxHashSet::default();
    for (offset, bytes) in code.windows(JUMP_BYTES).enumerate() {
        if let [0x0f, 0x80..=0x8f, displacement @ ..] = bytes {
            let next = address.wrapping_add((offset + JUMP_BYTES) as u64);
            targets.insert(next.wrapping_add_signed(int_at(displacement, 0u32).into()));
        }
    }
    targets
}

fn function_starts(elf: &Elf) -> Option<Vec<u64>> {
    let section = elf.section_by_name(".eh_frame_hdr")?;
    let index = section.data().ok()?;
    if !index.starts_with(&INDEX_FORMAT) {
        return None;
    }
    let entries = index.get(INDEX_HEADER_BYTES..)?;
    let start = |entry| {
        let offset = int_at(entry, 0u32);
        section.address().wrapping_add_signed(offset.into())
    };
    Some(entries.chunks_exact(INDEX_ENTRY_BYTES).map(start).collect())
}
