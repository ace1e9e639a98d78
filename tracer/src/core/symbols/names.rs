//! Names addresses, from symbol tables and DWARF.

use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::MetadataExt;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};
use cordon_model::Frame;
use nix::unistd::Uid;
use rustc_hash::{FxHashMap, FxHashSet};

use super::binary::Binary;
use super::bounds::bounded_frame;
use super::{AddressSpace, BinaryAddress, contain_panic};
use crate::core::elf::SymbolCopy;
use crate::core::own_files::path_of;

/// The symbolizer keeps each file that it has read open and parsed, so it starts afresh after this
/// many, or once the copies of other users' files, or their dense parts, take this much.
const MAX_BINARIES: usize = 48;
const MAX_COPIED_BYTES: u64 = 512 << 20;
const MAX_DENSE_BYTES: u64 = 64 << 20;

/// Gives the functions, source lines and variables at addresses.
pub struct Namer {
    symbolizer: Symbolizer,
    /// By id, the binaries that the symbolizer has read.
    binaries: FxHashMap<u64, Copies>,
    copied_bytes: u64,
    dense_bytes: u64,
    /// An array of locks is asked for element by element.
    last_variable: Option<NamedVariable>,
    /// By id, the binaries on which the symbolizer has panicked.
    malformed: FxHashSet<u64>,
    /// For the caller to take.
    pub warnings: Vec<String>,
}

/// The copies of one binary's files, by the descriptor of the original. `None` where that failed.
type Copies = FxHashMap<RawFd, Option<SymbolCopy>>;

struct NamedVariable {
    binary: u64,
    extent: Range<u64>,
    name: String,
}

// SAFETY: the symbolizer is not `Send` because of the `Rc`s in its caches. It owns every one of
// them, and no method here lets one out, so they all change threads together.
unsafe impl Send for Namer {}

impl Default for Namer {
    fn default() -> Self {
        let symbolizer = Symbolizer::builder().enable_demangling(false).build();
        Self {
            symbolizer,
            binaries: FxHashMap::default(),
            copied_bytes: 0,
            dense_bytes: 0,
            last_variable: None,
            malformed: FxHashSet::default(),
            warnings: Vec::new(),
        }
    }
}

impl Namer {
    /// The frames of a stack of return addresses, innermost first, with inlined functions as frames
    /// of their own.
    pub fn stack(&mut self, space: &AddressSpace, return_addresses: &[u64]) -> Vec<Frame> {
        // A return address belongs to the line after the call.
        return_addresses
            .iter()
            .flat_map(|address| self.code(space, address.saturating_sub(1)))
            .collect()
    }

    /// The functions that exactly this address is in, innermost first. Never empty.
    pub fn code(&mut self, space: &AddressSpace, address: u64) -> Vec<Frame> {
        match space.locate(address) {
            Some(located) => self.frames(&located),
            None => vec![unnamed(None, address)],
        }
    }

    /// As [`code`](Self::code).
    pub fn frames(&mut self, located: &BinaryAddress) -> Vec<Frame> {
        let blank = unnamed(Some(located.module()), located.address);
        let binary = &located.binary;
        let found = self.guarded(binary, |namer| {
            let go_frames = binary
                .go_table()
                .and_then(|table| table.frames(binary, &blank));
            go_frames.or_else(|| Some(expand(&namer.look_up(located)?, &blank)))
        });
        let mut frames = found.unwrap_or_else(|| vec![blank]);
        for frame in frames.iter_mut().filter(|frame| frame.line.is_none()) {
            frame.build_id.clone_from(&located.binary.build_id);
        }
        frames
    }

    /// The global or static variable that holds this address: `table`, or `table+0x28`.
    pub fn data(&mut self, space: &AddressSpace, address: u64) -> Option<String> {
        let located = space.locate(address)?;
        let is_in_last = self.last_variable.as_ref().is_some_and(|last| {
            last.binary == located.binary.id && last.extent.contains(&located.address)
        });
        if !is_in_last {
            self.last_variable =
                Some(self.guarded(&located.binary, |namer| namer.variable_at(&located))?);
        }

        let variable = self.last_variable.as_ref()?;
        let offset = located.address - variable.extent.start;
        Some(with_offset(&variable.name, offset))
    }

    /// A binary that makes the symbolizer panic is not read again.
    pub(super) fn guarded<T>(
        &mut self,
        binary: &Binary,
        read: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<T> {
        if self.malformed.contains(&binary.id) {
            return None;
        }
        contain_panic(|| read(self)).unwrap_or_else(|| {
            self.start_afresh();
            self.malformed.insert(binary.id);
            self.warnings.push(format!(
                "frames in {} have no names, since its symbols or debug information are malformed",
                binary.path
            ));
            None
        })
    }

    fn start_afresh(&mut self) {
        *self = Self {
            malformed: std::mem::take(&mut self.malformed),
            warnings: std::mem::take(&mut self.warnings),
            ..Self::default()
        };
    }

    fn variable_at(&mut self, located: &BinaryAddress) -> Option<NamedVariable> {
        let symbol = self.look_up(located)?;
        let size = symbol.size.filter(|&size| symbol.offset < size)?;
        let start = located.address - symbol.offset as u64;
        Some(NamedVariable {
            binary: located.binary.id,
            extent: start..start.saturating_add(size as u64),
            name: demangle(&symbol.name),
        })
    }

    fn look_up(&mut self, located: &BinaryAddress) -> Option<Sym<'_>> {
        let is_full = self.binaries.len() >= MAX_BINARIES
            || self.copied_bytes >= MAX_COPIED_BYTES
            || self.dense_bytes >= MAX_DENSE_BYTES;
        if is_full && !self.binaries.contains_key(&located.binary.id) {
            self.start_afresh();
        }

        let input = Input::VirtOffset(located.address);
        self.sources(&located.binary).iter().find_map(|source| {
            let found = self.symbolizer.symbolize_single(source, input);
            found.ok()?.into_sym()
        })
    }

    /// What the symbolizer should try, the best first.
    fn sources(&mut self, binary: &Binary) -> Vec<Source<'static>> {
        let copies = self.binaries.entry(binary.id).or_default();
        let mut sources = Vec::new();
        for file in binary.symbol_files() {
            if is_trusted(file) {
                sources.extend(sources_in(file, true));
                continue;
            }

            let copy = copies.entry(file.as_raw_fd()).or_insert_with(|| {
                let copy = SymbolCopy::of(file).ok()?;
                self.copied_bytes += copy.bytes;
                self.dense_bytes += copy.dense_bytes;
                Some(copy)
            });
            if let Some(copy) = copy {
                sources.extend(sources_in(&copy.file, copy.has_dwarf));
            }
        }
        sources
    }
}

/// Whether the file's owner could harm cordon anyway.
fn is_trusted(file: &File) -> bool {
    file.metadata().is_ok_and(|metadata| {
        let owner = Uid::from_raw(metadata.uid());
        owner.is_root() || owner == Uid::effective()
    })
}

/// Debug information that cannot be read must not hide the symbol table, so that is tried alone
/// too.
fn sources_in(file: &File, has_dwarf: bool) -> [Source<'static>; 2] {
    let source = |debug_syms| {
        Source::Elf(Elf {
            debug_syms,
            ..Elf::new(path_of(file))
        })
    };
    [source(has_dwarf), source(false)]
}

/// The symbolizer's own would also read a plain `m` or `f` as the mangled type `unsigned long` or
/// `float`.
fn demangle(name: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}");
    }
    if name.starts_with("_Z")
        && let Ok(symbol) = cpp_demangle::Symbol::new(name)
        && let Ok(cpp) = symbol.demangle()
    {
        return cpp;
    }
    name.into()
}

/// A frame that shows only its address.
pub(super) fn unnamed(module: Option<&str>, address: u64) -> Frame {
    let frame = Frame {
        module: module.map(Into::into),
        address,
        ..Frame::default()
    };
    let prefix = frame
        .module_name()
        .map(|name| format!("{name}+"))
        .unwrap_or_default();
    Frame {
        function: format!("{prefix}{address:#x}"),
        ..frame
    }
}

/// A frame for the function, after one for each function that was inlined into it.
fn expand(symbol: &Sym, blank: &Frame) -> Vec<Frame> {
    let frame = |name: &str, source: Option<&CodeInfo>| {
        bounded_frame(Frame {
            function: demangle(name),
            file: source.map(|source| source.to_path().to_string_lossy().into_owned()),
            line: source.and_then(|source| source.line),
            ..blank.clone()
        })
    };
    let inlined = symbol
        .inlined
        .iter()
        .rev()
        .map(|inlined| frame(&inlined.name, inlined.code_info.as_ref()));
    inlined
        .chain([frame(&symbol.name, symbol.code_info.as_deref())])
        .collect()
}

fn with_offset(name: &str, offset: u64) -> String {
    if offset == 0 {
        name.into()
    } else {
        format!("{name}+{offset:#x}")
    }
}
