//! The stacks of threads that are asleep.

use std::sync::Arc;

use cordon_model::Frame;
use cordon_model::invariants::{Stack, Trace};
use rustc_hash::FxHashMap;

use super::view::ThreadView;
use crate::core::resident::ResidentMemory;
use crate::core::symbols::{AddressSpace, Registers, Unwinder};
use crate::invariants::name_cache::{NameCache, bounded_entry};
use crate::invariants::preload::LIBRARY;

const MOST_STACK_BYTES: usize = 64 << 10;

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
            let copy = memory.read(call.sp, MOST_STACK_BYTES);
            let addresses = self.unwinder.unwind(code, registers, &copy);
            let frames = self.names.stack(code, &addresses);
            Arc::new(ThreadStack { addresses, frames })
        };
        let key = (tid, thread.status.switches);
        bounded_entry(&mut self.known, key)
            .or_insert_with(unwind)
            .clone()
    }
}

/// Without cordon's own library, and without the C library's way down to the system call. The function
/// that the program called stays, unless it has no name or a wrapper called it.
pub fn tidy(stack: &[Frame]) -> Stack {
    let mut frames = stack.to_vec();
    let library = format!("libcordon-{}", LIBRARY.name);
    frames.retain(|frame| {
        !frame
            .module_name()
            .unwrap_or_default()
            .starts_with(&library)
    });
    let Some(first_own) = frames.iter().position(|frame| !is_in_c_library(frame)) else {
        return frames.into();
    };
    let own = &frames[first_own..];
    let is_wrapped = Trace::own_frames(own).len() < own.len();
    let entry = frames[..first_own].last();
    let keeps_entry = !is_wrapped && entry.is_some_and(|entry| !entry.function.contains("+0x"));
    frames[first_own - usize::from(keeps_entry)..].into()
}

fn is_in_c_library(frame: &Frame) -> bool {
    let name = frame.module_name().unwrap_or_default();
    let prefixes = ["libc.so", "libc-2.", "libpthread", "ld-"];
    frame.language.is_none() && prefixes.iter().any(|prefix| name.starts_with(prefix))
}
