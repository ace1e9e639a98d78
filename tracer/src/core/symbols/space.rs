//! Which binary lies at which addresses of a process.

use std::ops::Range;
use std::sync::Arc;

use object::{Object, ObjectSymbol};
use rustc_hash::FxHashMap;

use super::binaries::UnreadFile;
use super::binary::Binary;
use super::frame_pointer::function_start;
use super::go::GoCode;
use super::jit::{JitProcess, JitRuntime};
use super::{Mapping, StackPlace};
use crate::core::elf::{self, Elf};

/// The binaries of one process. Cheap to clone, as at a fork.
#[derive(Clone, Default)]
pub struct AddressSpace {
    /// In address order, and disjoint.
    loaded: Vec<LoadedBinary>,
    unread: Vec<UnreadMapping>,
    /// A runtime that is among the binaries.
    runtime: Option<JitRuntime>,
    /// Given once it is known that code outside the binaries was compiled by the process.
    compiler: Option<Arc<JitProcess>>,
}

#[derive(Clone)]
struct UnreadMapping {
    addresses: Range<u64>,
    offset: u64,
    file: Arc<UnreadFile>,
}

#[derive(Clone)]
struct LoadedBinary {
    addresses: Range<u64>,
    /// What the loader added to the file's own addresses.
    bias: u64,
    binary: Arc<Binary>,
}

/// An address within a binary, which is the same in every process that maps it.
#[derive(Clone)]
pub struct BinaryAddress {
    pub(super) binary: Arc<Binary>,
    pub address: u64,
    /// As the process in which it was found has it.
    pub(super) loaded_at: u64,
}

/// Identifies a [`BinaryAddress`] without keeping its file open.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct AddressKey {
    /// The ids of binaries start at 1.
    binary: u64,
    address: u64,
}

impl AddressSpace {
    /// Finds data as well as code.
    pub fn locate(&self, address: u64) -> Option<BinaryAddress> {
        let index = self
            .loaded
            .partition_point(|loaded| loaded.addresses.end <= address);
        let loaded = self.loaded.get(index)?;
        loaded.addresses.contains(&address).then(|| BinaryAddress {
            binary: loaded.binary.clone(),
            address: address.wrapping_sub(loaded.bias),
            loaded_at: address,
        })
    }

    pub(super) fn binaries(&self) -> impl Iterator<Item = &Binary> {
        self.loaded.iter().map(|loaded| &*loaded.binary)
    }

    /// The binaries that Go's compiler had a part in.
    pub fn go_code(&self) -> Vec<GoCode> {
        let of_go = self.loaded.iter().filter(|loaded| loaded.binary.has_go);
        of_go
            .map(|loaded| GoCode::new(loaded.binary.clone(), loaded.bias))
            .collect()
    }

    /// Each with what the loader added to its own addresses.
    pub(super) fn binaries_with_biases(&self) -> impl Iterator<Item = (&Binary, u64)> {
        self.loaded.iter().map(|it| (&*it.binary, it.bias))
    }

    /// A key for any address, whether or not it is in a binary.
    pub fn key_of(&self, address: u64) -> AddressKey {
        match self.locate(address) {
            Some(located) => located.key(),
            None => AddressKey { binary: 0, address },
        }
    }

    /// Where the call was made that returns to this address. `None` if nothing is known of it.
    pub fn place_of(&self, return_address: u64) -> Option<StackPlace> {
        // The instruction after a call may be on the next line, or in the next function.
        let address = return_address.wrapping_sub(1);
        if let Some(located) = self.locate(address) {
            return Some(StackPlace::Native(located));
        }
        if let Some(unread) = self.unread_at(address) {
            return Some(StackPlace::Unread {
                file: unread.file.clone(),
                offset: unread.offset.wrapping_add(address - unread.addresses.start),
            });
        }
        let process = self.compiler.clone()?;
        Some(StackPlace::Compiled { process, address })
    }

    pub fn has_jvm(&self) -> bool {
        self.runtime == Some(JitRuntime::Jvm)
    }

    /// Where the library with this file name has those of its dynamic symbols that begin so.
    pub fn exports(&self, library: &str, prefix: &str) -> Option<FxHashMap<String, u64>> {
        let mut all = self.loaded.iter();
        let loaded = all.find(|it| it.binary.path.rsplit('/').next() == Some(library))?;
        let read = |elf: &Elf| {
            let mut exports = FxHashMap::default();
            for symbol in elf.dynamic_symbols().filter(|it| it.is_definition()) {
                if let Some(name) = symbol.name().ok().filter(|it| it.starts_with(prefix)) {
                    exports.insert(name.into(), symbol.address().wrapping_add(loaded.bias));
                }
            }
            exports
        };
        elf::parse(loaded.binary.file()?, read).ok()
    }

    /// Given if the process compiles code as it runs.
    pub fn compiler(&self) -> Option<Arc<JitProcess>> {
        self.compiler.clone()
    }

    /// If the process has mapped the JVM or Node, notes where its perf map will be. That can be
    /// found only while the process lives, so it is not left until the first stack.
    pub fn notice_runtime(&mut self, pid: u32) {
        let known = self.compiler.as_ref().and_then(|compiler| compiler.runtime);
        if self.runtime.is_some() && known.is_none() {
            self.compiler = Some(Arc::new(JitProcess::of(pid, self.runtime)));
        }
    }

    /// Any other program is taken to compile code once it has a perf map. A child has its own.
    pub fn look_for_perf_map(&mut self, pid: u32) {
        self.notice_runtime(pid);
        let known = self.compiler.as_ref().map(|compiler| compiler.handle.pid());
        if self.runtime.is_none() && known != Some(pid) {
            let process = JitProcess::of(pid, None);
            if process.has_map() {
                self.compiler = Some(Arc::new(process));
            }
        }
    }

    /// Whether an address outside the binaries is in compiled code that keeps a frame pointer.
    pub(super) fn has_frame_pointer_at(&self, address: u64) -> bool {
        let compiler = self.compiler.as_ref();
        compiler.is_some_and(|compiler| compiler.has_frame_pointers)
            && self.unread_at(address).is_none()
    }

    fn unread_at(&self, address: u64) -> Option<&UnreadMapping> {
        let mut mappings = self.unread.iter();
        mappings.find(|unread| unread.addresses.contains(&address))
    }

    pub(super) fn map_unread(&mut self, mapping: &Mapping, file: UnreadFile) {
        self.map(mapping, None);
        self.unread.push(UnreadMapping {
            addresses: mapping.addresses.clone(),
            offset: mapping.offset,
            file: Arc::new(file),
        });
    }

    /// Replaces whatever was there, even if the new file could not be read.
    pub(super) fn map(&mut self, mapping: &Mapping, binary: Option<Arc<Binary>>) {
        let name = mapping.path.file_name().unwrap_or_default();
        let runtime = JitRuntime::in_file(&name.to_string_lossy());
        self.runtime = self.runtime.or(runtime);

        let mut new = binary.and_then(|binary| LoadedBinary::at(mapping, binary));
        // V8 maps a part of its own code a second time, in the midst of the code that it compiles.
        if let Some(part) = &mut new
            && runtime == Some(JitRuntime::Node)
            && !part.binary.begins_code_at(mapping.offset)
        {
            let start = mapping.addresses.start;
            let known = self.locate(start).map(|located| located.key());
            if known
                == Some(AddressKey {
                    binary: part.binary.id,
                    address: start.wrapping_sub(part.bias),
                })
            {
                return;
            }
            part.addresses = mapping.addresses.clone();
        }

        let taken = new
            .as_ref()
            .map_or(&mapping.addresses, |new| &new.addresses);
        let is_apart = |old: &Range<u64>| old.end <= taken.start || taken.end <= old.start;
        self.loaded.retain(|old| is_apart(&old.addresses));
        self.unread.retain(|old| is_apart(&old.addresses));

        if let Some(new) = new {
            let index = self
                .loaded
                .partition_point(|old| old.addresses.start < new.addresses.start);
            self.loaded.insert(index, new);
        }
    }
}

impl LoadedBinary {
    /// One mapping of its code shows where the whole of it lies.
    fn at(mapping: &Mapping, binary: Arc<Binary>) -> Option<Self> {
        let own_address = binary.code_address(mapping.offset)?;
        let bias = mapping.addresses.start.wrapping_sub(own_address);
        let Range { start, end } = binary.extent();
        Some(Self {
            addresses: start.wrapping_add(bias)..end.wrapping_add(bias),
            bias,
            binary,
        })
    }
}

impl BinaryAddress {
    /// The binary's path.
    pub fn module(&self) -> &str {
        &self.binary.path
    }

    /// What the file has there.
    pub fn bytes(&self, size: usize) -> Option<Vec<u8>> {
        self.binary.read_at_address(self.address, size)
    }

    /// Where, in the process, the function begins that this return address is in.
    pub fn function_start(&self) -> Option<u64> {
        let bias = self.loaded_at.wrapping_sub(self.address);
        Some(function_start(self)?.wrapping_add(bias))
    }

    pub fn key(&self) -> AddressKey {
        AddressKey {
            binary: self.binary.id,
            address: self.address,
        }
    }
}
