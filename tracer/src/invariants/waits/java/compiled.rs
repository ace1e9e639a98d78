//! Finds which methods compiled code is running.
//!
//! The code cache is made of blobs, and a blob that was compiled from Java is an *nmethod*. For each
//! call that it makes, an nmethod records a chain of *scopes*: the method that made the call, and
//! those into which that was inlined.

use super::methods::MethodPlace;
use super::vm::{Vm, WORD_BYTES};

const MOST_HEAPS: u64 = 8;
const MOST_HOPS: usize = 1 << 14;
/// In the map of a code heap's segments. Other bytes say how far to go back towards a blob's start.
const FREE_SEGMENT: u64 = 0xff;
const MOST_INLINED: usize = 64;
/// Enough for a scope's first three numbers.
const SCOPE_BYTES: usize = 15;

impl Vm<'_> {
    pub fn blob_at(&mut self, pc: u64) -> Option<u64> {
        if let Some(only) = self.pointer(0, "CodeCache::_heap") {
            return self.blob_in(only, pc);
        }
        let heaps = self.pointer(0, "CodeCache::_heaps")?;
        let count = self.either(&["GrowableArrayBase::_len", "GenericGrowableArray::_len"]);
        let count = self.int(heaps, count)?.min(MOST_HEAPS);
        let heaps = self.pointer(heaps, "GrowableArray<int>::_data")?;
        let mut heaps = self.words(heaps, count * WORD_BYTES).into_iter();
        heaps.find_map(|heap| self.blob_in(heap, pc))
    }

    fn blob_in(&mut self, heap: u64, pc: u64) -> Option<u64> {
        let memory = self.place(heap, "CodeHeap::_memory")?;
        let low = self.word(memory, "VirtualSpace::_low")?;
        if !(low..self.word(memory, "VirtualSpace::_high")?).contains(&pc) {
            return None;
        }
        let map = self.word(self.place(heap, "CodeHeap::_segmap")?, "VirtualSpace::_low")?;
        let shift = self.int(heap, "CodeHeap::_log2_segment_size")? as u32;
        let mut segment = (pc - low).checked_shr(shift)?;
        for _ in 0..MOST_HOPS {
            match self.number_at(map.checked_add(segment)?, 1)? {
                0 => return (low + (segment << shift)).checked_add(self.size_of("HeapBlock")?),
                FREE_SEGMENT => return None,
                back => segment = segment.checked_sub(back)?,
            }
        }
        None
    }

    /// Innermost first. Empty for a stub of the JVM's own.
    pub fn compiled_places(&mut self, blob: u64, pc: u64, sp: u64) -> Option<Vec<MethodPlace>> {
        let name = self.pointer(blob, "CodeBlob::_name")?;
        let mut is_named = |wanted: &[u8]| self.memory.read(name, wanted.len()) == wanted;
        if !is_named(b"nmethod\0") && !is_named(b"native nmethod\0") {
            return Some(Vec::new());
        }
        let scope = self.scope_at(blob, pc).or_else(|| {
            // When code is thrown away, the frames that run it return elsewhere, and keep their own pc.
            let offset = self.int(blob, "nmethod::_orig_pc_offset")?;
            let original = self.word_at(sp.checked_add(offset)?)?;
            self.scope_at(blob, original)
        });
        if let Some(scope) = scope {
            return self.scopes(blob, scope);
        }
        let method = self.either(&["nmethod::_method", "CompiledMethod::_method"]);
        Some(vec![MethodPlace {
            method: self.pointer(blob, method)?,
            bytecode_index: None,
        }])
    }

    /// The offset of the innermost scope of the call that returns to `pc`.
    fn scope_at(&mut self, blob: u64, pc: u64) -> Option<u64> {
        let code = self.pointer(blob, "CodeBlob::_code_begin");
        let code = code.or_else(|| self.section(blob, blob, "CodeBlob::_code_offset"))?;
        let wanted = i64::try_from(pc.checked_sub(code)?).ok()?;

        let data = self.debug_data(blob);
        let first = self.section(blob, data, "nmethod::_scopes_pcs_offset")?;
        let next = [
            "nmethod::_dependencies_offset",
            "nmethod::_scopes_data_offset",
        ];
        let end = self.section(blob, data, self.either(&next))?;
        let size = self.size_of("PcDesc")?;
        let (mut low, mut high) = (0, end.checked_sub(first)?.checked_div(size)?);
        while low < high {
            let middle = low.midpoint(high);
            let record = first + middle * size;
            match i64::from(self.int(record, "PcDesc::_pc_offset")? as i32).cmp(&wanted) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => {
                    let scope = self.int(record, "PcDesc::_scope_decode_offset");
                    return scope.filter(|&offset| offset != 0);
                }
            }
        }
        None
    }

    fn scopes(&mut self, blob: u64, mut offset: u64) -> Option<Vec<MethodPlace>> {
        let data = self.debug_data(blob);
        let scopes = self.pointer(blob, "CompiledMethod::_scopes_data_begin");
        let scopes = scopes.or_else(|| self.section(blob, data, "nmethod::_scopes_data_offset"))?;
        let methods = self.metadata(blob)?;
        let mut places = Vec::new();
        while offset != 0 && places.len() < MOST_INLINED {
            let mut numbers = self.packed_numbers(scopes.checked_add(offset)?, SCOPE_BYTES);
            offset = numbers.unsigned()?;
            // Both count from 1. An index of 0 is the entry to a synchronized method.
            let (method, index) = (numbers.unsigned()?, numbers.unsigned()?);
            places.push(MethodPlace {
                method: self.slot(methods, method as i64 - 1)?,
                bytecode_index: Some(index.saturating_sub(1)),
            });
        }
        Some(places)
    }

    /// The table of the methods and classes that an nmethod mentions.
    fn metadata(&mut self, blob: u64) -> Option<u64> {
        if let Some(data) = self.pointer(blob, "CodeBlob::_mutable_data") {
            return self.section(blob, data, "CodeBlob::_relocation_size");
        }
        if !self.has("nmethod::_immutable_data") {
            return self.section(blob, blob, "nmethod::_metadata_offset");
        }
        let data = self.section(blob, blob, "CodeBlob::_data_offset")?;
        data.checked_add(self.short(blob, "nmethod::_metadata_offset")?)
    }

    /// New releases keep it outside the blob.
    fn debug_data(&mut self, blob: u64) -> u64 {
        let outside = self.pointer(blob, "nmethod::_immutable_data");
        outside.unwrap_or(blob)
    }

    fn section(&mut self, blob: u64, base: u64, offset_field: &str) -> Option<u64> {
        base.checked_add(self.int(blob, offset_field)?)
    }
}
