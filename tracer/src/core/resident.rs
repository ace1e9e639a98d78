//! Reads another process's memory, without stopping or waking it.
//!
//! Only pages that are in memory are read, since a page fault would swap one in, or wait on a
//! userfaultfd.

use std::fs::File;
use std::io::IoSliceMut;
use std::os::unix::fs::FileExt;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use procfs::process::{MemoryPageFlags, PageInfo};
use rustc_hash::FxHashMap;

use super::symbols::Mapping;

/// A brief view of a process's memory. It reads each page once, and keeps it.
pub struct ResidentMemory {
    tid: Pid,
    page_map: File,
    /// By number. `None` for one that could not be read.
    pages: FxHashMap<usize, Option<Vec<u8>>>,
    /// Those whose untouched pages are read from their files.
    files: Vec<Mapping>,
}

impl ResidentMemory {
    /// `None` if the thread has gone, or cordon may not read its memory.
    pub fn of(tid: u32) -> Option<Self> {
        Some(Self {
            tid: Pid::from_raw(tid as i32),
            page_map: File::open(format!("/proc/{tid}/pagemap")).ok()?,
            pages: FxHashMap::default(),
            files: Vec::new(),
        })
    }

    /// From now on, a mapped file's page that the process has not touched is read from the file.
    pub fn include_untouched_files(&mut self) {
        self.files = Mapping::private_of_process(self.tid.as_raw() as u32).unwrap_or_default();
        self.pages.retain(|_, page| page.is_some());
    }

    /// Gives `size` bytes, or those before the first page that is not in memory.
    pub fn read(&mut self, address: u64, size: usize) -> Vec<u8> {
        let page_bytes = procfs::page_size() as usize;
        let mut bytes = Vec::with_capacity(size);
        while bytes.len() < size {
            let next = (address as usize).wrapping_add(bytes.len());
            let Some(page) = self.page(next / page_bytes) else {
                break;
            };
            let rest = &page[next % page_bytes..];
            bytes.extend_from_slice(&rest[..rest.len().min(size - bytes.len())]);
        }
        bytes
    }

    pub fn read_u32(&mut self, address: u64) -> Option<u32> {
        let bytes = self.read(address, size_of::<u32>());
        Some(u32::from_le_bytes(bytes.try_into().ok()?))
    }

    pub fn read_u64(&mut self, address: u64) -> Option<u64> {
        let bytes = self.read(address, size_of::<u64>());
        Some(u64::from_le_bytes(bytes.try_into().ok()?))
    }

    /// The 64-bit words in `size` bytes, as far as they can be read.
    pub fn read_words(&mut self, address: u64, size: usize) -> Vec<u64> {
        let bytes = self.read(address, size);
        let (words, _) = bytes.as_chunks();
        words.iter().copied().map(u64::from_le_bytes).collect()
    }

    fn page(&mut self, number: usize) -> Option<&[u8]> {
        if !self.pages.contains_key(&number) {
            let page = self.read_page(number);
            self.pages.insert(number, page);
        }
        self.pages[&number].as_deref()
    }

    fn read_page(&mut self, number: usize) -> Option<Vec<u8>> {
        // The `procfs` crate reads ahead, which has the kernel look up a thousand pages for each.
        let mut entry = [0; size_of::<u64>()];
        let offset = (number * entry.len()) as u64;
        self.page_map.read_exact_at(&mut entry, offset).ok()?;
        match PageInfo::parse_info(u64::from_ne_bytes(entry)) {
            PageInfo::MemoryPage(flags) if flags.contains(MemoryPageFlags::PRESENT) => {}
            PageInfo::MemoryPage(_) => return self.read_untouched_page(number),
            PageInfo::SwapPage(_) => return None,
        }
        let len = procfs::page_size() as usize;
        let base = number * len;
        let mut page = vec![0; len];
        let local = &mut [IoSliceMut::new(&mut page)];
        process_vm_readv(self.tid, local, &[RemoteIoVec { base, len }]).ok()?;
        Some(page)
    }

    fn read_untouched_page(&self, number: usize) -> Option<Vec<u8>> {
        let address = number as u64 * procfs::page_size();
        let mut files = self.files.iter();
        let mapping = files.find(|mapping| mapping.addresses.contains(&address))?;
        let offset = mapping
            .offset
            .checked_add(address - mapping.addresses.start)?;
        let mut page = vec![0; procfs::page_size() as usize];
        let file = mapping.open_in(self.tid.as_raw() as u32)?;
        (file.read_at(&mut page, offset).ok()? > 0).then_some(page)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_ends_at_the_first_page_that_is_not_in_memory() {
        let page_bytes = procfs::page_size() as usize;
        // The allocator maps so large a block afresh, and leaves it untouched.
        let mut block = vec![0u8; 64 << 20];
        let offset = block.as_ptr().align_offset(page_bytes) + (32 << 20);
        let address = block.as_ptr() as u64 + offset as u64;
        let read = || {
            ResidentMemory::of(std::process::id())
                .unwrap()
                .read(address, 2)
        };
        assert!(read().is_empty());

        block[offset] = 1;
        std::hint::black_box(&mut block);
        assert_eq!(read(), [1, 0]);
    }

    #[test]
    fn an_untouched_page_of_a_file_is_read_without_a_fault() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "text").unwrap();
        // SAFETY: nothing else knows of the file.
        let mapped = unsafe { memmap2::MmapOptions::new().map_copy(file.as_file()) }.unwrap();
        let address = mapped.as_ptr() as u64;
        let fresh = || ResidentMemory::of(std::process::id()).unwrap();

        let mut memory = fresh();
        assert!(memory.read(address, 4).is_empty());
        memory.include_untouched_files();
        assert_eq!(memory.read(address, 4), b"text");
        assert!(fresh().read(address, 4).is_empty());
    }
}
