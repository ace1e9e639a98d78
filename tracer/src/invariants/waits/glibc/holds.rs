//! What each thread holds and where it took it, as the preload library has recorded it.
//!
//! A thread that waits for a lock under the library has one of the library's frames, which leads to
//! its exported [`abi::holds_layout`]. The lists are read as they lie, at no cost to the program.

use cordon_model::invariants::Stack;
use rustc_hash::FxHashMap;

use super::site::{CallSite, WORD_BYTES, read_words};
use crate::core::abi;
use crate::invariants::events::split;
use crate::invariants::preload::LIBRARY;
use crate::invariants::waits::trim::trim;
use crate::invariants::waits::view::ProcessView;

/// Of threads and holds together, in one look.
const MOST_RECORDS: usize = 1 << 17;
const MOST_FRAMES: usize = 64;

/// One thread's hold of one lock.
#[derive(Clone, Copy)]
pub struct RecordedHold {
    pub local_tid: u32,
    pub is_shared: bool,
    stack: u64,
}

/// By the lock's address.
type HoldsByLock = FxHashMap<u64, Vec<RecordedHold>>;

/// The holds of one program's threads.
#[derive(Default)]
pub struct RecordedHolds {
    layout: Option<abi::holds_layout>,
    /// Read when a look first needs them.
    by_lock: Option<HoldsByLock>,
}

impl RecordedHolds {
    pub fn begin_look(&mut self) {
        self.by_lock = None;
    }

    /// Empty if the program runs without the library.
    pub fn of(&mut self, process: &mut ProcessView, site: &CallSite, lock: u64) -> &[RecordedHold] {
        self.layout = self.layout.or_else(|| find_layout(process, site));
        let Some(layout) = &self.layout else {
            return &[];
        };
        let by_lock = self.by_lock.get_or_insert_with(|| {
            let mut by_lock = HoldsByLock::default();
            read_holds(process, layout, &mut by_lock);
            by_lock
        });
        by_lock.get(&lock).map_or(&[], Vec::as_slice)
    }

    pub fn place_of(&self, process: &mut ProcessView, hold: RecordedHold) -> Option<Stack> {
        let layout = self.layout.as_ref()?;
        let depth = process
            .memory
            .read_u32(member(hold.stack, layout.stack_depth))? as usize;
        let size = depth.min(MOST_FRAMES) * WORD_BYTES as usize;
        let addresses = read_words(process, member(hold.stack, layout.stack_addresses), size);
        (!addresses.is_empty()).then(|| trim(&process.stacks.names.stack(process.code, &addresses)))
    }
}

fn find_layout(process: &mut ProcessView, site: &CallSite) -> Option<abi::holds_layout> {
    let caller = site.stack.addresses.get(site.inner_frames.len())?;
    let located = process.code.locate(*caller)?;
    let file = located.module().rsplit('/').next()?;
    if !file.starts_with(&format!("libcordon-{}", LIBRARY.name)) {
        return None;
    }
    let symbol = abi::text(abi::HOLDS_LAYOUT_SYMBOL);
    let address = *process.code.exports(file, &symbol)?.get(&symbol)?;
    let bytes = process.memory.read(address, size_of::<abi::holds_layout>());
    split(&bytes).map(|(layout, _)| layout)
}

/// Stops at the first word that cannot be read.
fn read_holds(
    process: &mut ProcessView,
    layout: &abi::holds_layout,
    by_lock: &mut HoldsByLock,
) -> Option<()> {
    let mut allowance = 0..MOST_RECORDS;
    let mut thread = process.memory.read_u64(layout.thread_list)?;
    while thread != 0 {
        allowance.next()?;
        let is_running = process
            .memory
            .read_u32(member(thread, layout.thread_state))?
            == layout.running_state;
        let mut is_set = |flag| process.memory.read(member(thread, flag), 1) != [0];
        let is_current =
            is_running && !is_set(layout.thread_is_busy) && !is_set(layout.thread_has_revoked);
        let local_tid = process.memory.read_u32(member(thread, layout.thread_tid))?;
        let depth = process
            .memory
            .read_u32(member(thread, layout.thread_depth))?;
        let mut hold = member(thread, layout.thread_holds);
        for _ in 0..if is_current { depth } else { 0 } {
            allowance.next()?;
            let lock = process.memory.read_u64(member(hold, layout.hold_lock))?;
            let flags = process.memory.read_u32(member(hold, layout.hold_flags))?;
            by_lock.entry(lock).or_default().push(RecordedHold {
                local_tid,
                is_shared: flags & abi::LOCK_SHARED != 0,
                stack: process.memory.read_u64(member(hold, layout.hold_stack))?,
            });
            hold = member(hold, layout.hold_bytes);
        }
        thread = process
            .memory
            .read_u64(member(thread, layout.thread_next))?;
    }
    Some(())
}

fn member(object: u64, offset: u32) -> u64 {
    object.wrapping_add(offset.into())
}
