//! Takes the stacks of the threads that are asleep in a call as tracing ends.
//!
//! The BPF programs copy a stack only in its own thread, and these threads do not run. So an
//! iterator gives their registers, and their stacks are read from here. That neither stops nor wakes
//! them. Only pages that are in memory are read, since a page fault would swap one in, or wait on a
//! userfaultfd.

use std::cmp::Reverse;
use std::io::IoSliceMut;

use cordon_model::Sample;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use procfs::process::{MemoryPageFlags, PageInfo, Process};
use rustc_hash::FxHashMap;

use super::stacks::Stacks;
use crate::core::abi;

/// Each takes some tens of microseconds. The threads beyond these go without a stack.
pub const MOST_STACKS: usize = 4096;

/// Decodes the output of `cordon_sleepers`, in the order in which they deserve a stack: the
/// longest sleep at each place, then the second longest at each, and so on. A pool of idle threads
/// thus cannot crowd out the one that matters.
pub fn parse(output: &[u8]) -> Vec<abi::sleeper> {
    let records = output.chunks_exact(size_of::<abi::sleeper>());
    let mut sleepers: Vec<abi::sleeper> = records.map(bytemuck::pod_read_unaligned).collect();
    for sleeper in &mut sleepers {
        sleeper.wait.sleep.sampled_ns = sleeper.wait.sleep.blocked_ns;
    }
    sleepers.sort_by_key(|sleeper| Reverse(sleeper.wait.sleep.blocked_ns));

    // The threads of a pool sleep at the same depth within a page of their stacks.
    let mut sleepers_at: FxHashMap<_, usize> = FxHashMap::default();
    let mut ranked = Vec::with_capacity(sleepers.len());
    for sleeper in sleepers {
        let depth = sleeper.registers.sp % u64::from(abi::STACK_PAGE_BYTES);
        let count = sleepers_at
            .entry((sleeper.registers.ip, depth))
            .or_default();
        *count += 1;
        ranked.push((*count, sleeper));
    }
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, sleeper)| sleeper).collect()
}

/// `None` if cordon may not read the thread's memory, or the thread has moved on.
pub fn sample(sleeper: &abi::sleeper, stacks: &mut Stacks) -> Option<Sample> {
    let tid = abi::visible(sleeper.wait.tid)?;
    let page_bytes = abi::STACK_PAGE_BYTES as usize;
    let mut header = sleeper.registers;
    let first_page = header.sp as usize / page_bytes * page_bytes;
    let remote = present_pages(tid, first_page)?;
    let mut pages = vec![0; abi::STACK_PAGES as usize * page_bytes];
    let local = &mut [IoSliceMut::new(&mut pages)];
    let size = process_vm_readv(Pid::from_raw(tid as i32), local, &remote).ok()?;
    header.pages = (size / page_bytes) as u32;

    if !is_still_at(tid, &header) {
        return None;
    }
    stacks.unwind(&header, &pages)
}

/// The pages of a stack from this address on, up to the first that is not in memory.
fn present_pages(tid: u32, first_page: usize) -> Option<Vec<RemoteIoVec>> {
    let len = abi::STACK_PAGE_BYTES as usize;
    let mut page_map = Process::new(tid as i32).ok()?.pagemap().ok()?;
    let mut pages = Vec::new();
    for page in 0..abi::STACK_PAGES as usize {
        let base = first_page.wrapping_add(page * len);
        match page_map.get_info(base / procfs::page_size() as usize) {
            Ok(PageInfo::MemoryPage(flags)) if flags.contains(MemoryPageFlags::PRESENT) => {
                pages.push(RemoteIoVec { base, len });
            }
            _ => break,
        }
    }
    (!pages.is_empty()).then_some(pages)
}

/// The file ends with the stack and instruction pointers of a thread that is asleep.
fn is_still_at(tid: u32, registers: &abi::sample) -> bool {
    let expected = format!(" {:#x} {:#x}\n", registers.sp, registers.ip);
    std::fs::read_to_string(format!("/proc/{tid}/syscall"))
        .is_ok_and(|now| now.ends_with(&expected))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_ends_at_the_first_page_that_is_not_in_memory() {
        let page_bytes = procfs::page_size() as usize;
        // The allocator maps so large a block afresh, and leaves it untouched.
        let mut memory = vec![0u8; 64 << 20];
        let offset = memory.as_ptr().align_offset(page_bytes) + (32 << 20);
        let address = memory.as_ptr() as usize + offset;
        let tid = std::process::id();
        assert!(present_pages(tid, address).is_none());

        memory[offset] = 1;
        std::hint::black_box(&mut memory);
        assert_eq!(present_pages(tid, address).unwrap()[0].base, address);
    }
}
