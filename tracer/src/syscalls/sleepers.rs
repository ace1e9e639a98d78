//! Takes the stacks of the threads that are asleep in a call as tracing ends, or as a listing
//! with stacks begins.
//!
//! The BPF programs copy a stack only in its own thread, and these threads do not run. So an
//! iterator gives their registers, and their stacks are read from here.

use std::cmp::Reverse;

use cordon_model::Sample;
use rustc_hash::FxHashMap;

use super::stacks::Stacks;
use crate::core::abi;
use crate::core::resident::ResidentMemory;
use crate::core::symbols::python::PythonStack;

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
    let first_page = header.sp - header.sp % page_bytes as u64;
    let mut memory = ResidentMemory::of(tid)?;
    let pages = memory.read(first_page, abi::STACK_PAGES as usize * page_bytes);
    header.pages = (pages.len() / page_bytes) as u32;
    let python = PythonStack::read(&mut memory, header.thread_pointer);

    if pages.is_empty() || !is_still_at(tid, header.sp, header.ip) {
        return None;
    }
    stacks.unwind(&header, &pages, python)
}

/// The file ends with the stack and instruction pointers of a thread that is asleep.
pub fn is_still_at(tid: u32, sp: u64, ip: u64) -> bool {
    let expected = format!(" {sp:#x} {ip:#x}\n");
    std::fs::read_to_string(format!("/proc/{tid}/syscall"))
        .is_ok_and(|now| now.ends_with(&expected))
}
