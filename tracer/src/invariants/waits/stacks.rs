//! The stacks of threads that are asleep.

use std::cell::RefCell;
use std::sync::Arc;

use cordon_model::invariants::Stack;
use rustc_hash::FxHashMap;

use super::view::ThreadView;
use crate::core::resident::ResidentMemory;
use crate::core::symbols::python::Interpreters;
use crate::core::symbols::{AddressSpace, Registers, Unwinder};
use crate::invariants::name_cache::{NameCache, bounded_entry};

/// One thread's stack, innermost first.
#[derive(Default)]
pub struct ThreadStack {
    /// The instruction pointer, and then each return address.
    pub addresses: Vec<u64>,
    pub frames: Stack,
}

/// Unwinds and names stacks. It keeps each until its thread runs again.
#[derive(Default)]
pub struct StackReader {
    pub names: NameCache,
    pub pythons: Interpreters,
    unwinder: Unwinder,
    /// By thread and count of context switches.
    known: FxHashMap<(u32, u64), Arc<ThreadStack>>,
}

impl StackReader {
    pub fn read(
        &mut self,
        thread: &ThreadView,
        code: &AddressSpace,
        memory: &mut ResidentMemory,
    ) -> Arc<ThreadStack> {
        let (Some(tid), Some(call)) = (thread.tid(), thread.call) else {
            return Arc::default();
        };
        let unwind = || {
            let registers = Registers {
                ip: call.ip,
                sp: call.sp,
                bp: Registers::UNKNOWN_BP,
            };
            let memory = RefCell::new(memory);
            let word_at = |address| memory.borrow_mut().read_u64(address);
            let addresses = self.unwinder.unwind_by(code, registers, &word_at);
            let frames = self.names.stack(code, &addresses);
            Arc::new(ThreadStack { addresses, frames })
        };
        let key = (tid, thread.status.switches);
        bounded_entry(&mut self.known, key)
            .or_insert_with(unwind)
            .clone()
    }
}
