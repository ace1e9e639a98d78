//! Tells the BPF programs which calls a listing leaves out.

use cordon_model::{Op, Syscall};
use rustc_hash::FxHashSet;

use crate::core::abi;

/// The bits of `enum left_out` for each syscall id. A call is wanted in both ABIs or in neither.
pub fn left_out(only: Option<&[Syscall]>, has_call_sites: bool) -> Vec<u8> {
    let Some(only) = only else {
        return vec![0; abi::SYSCALL_IDS as usize];
    };
    let wanted: FxHashSet<_> = only.iter().map(|syscall| syscall.name()).collect();
    let hooks = |syscall: Syscall| {
        // The hook at the return knows a call by a register. An execveat leaves execve's number
        // there, and a return from a signal handler leaves none.
        let is_stand_in = syscall.signature().op == Op::Exec
            || u32::from(syscall.0) & abi::SYSCALL_NR_INVALID == abi::SYSCALL_NR_INVALID;
        let maps_code = has_call_sites && syscall.signature().op == Op::Map;
        if wanted.contains(&syscall.name()) {
            0
        } else if is_stand_in || maps_code {
            abi::LEFT_OUT_AT_ENTRY
        } else {
            abi::LEFT_OUT_AT_ENTRY | abi::LEFT_OUT_AT_RETURN
        }
    };
    (0..abi::SYSCALL_IDS as u16)
        .map(|id| hooks(Syscall(id)) as u8)
        .collect()
}
