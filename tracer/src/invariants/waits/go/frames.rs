//! Walks the stack of a goroutine that is not running, and finds the unlocks that it has deferred.
//!
//! `defer mu.Unlock()` makes a closure of a small wrapper and the mutex's address. Most functions keep
//! such closures in slots of their frame, beside a byte that says which are pending. The others, such
//! as those that defer in a loop, put them on a list that the goroutine heads.

use rustc_hash::FxHashMap;

use super::layout::DeferLayout;
use super::memory::{GoMemory, WORD_BYTES};
use super::records::Goroutine;
use crate::core::symbols::GoCode;

/// Every goroutine's first function returns to it.
pub const OUTERMOST_FUNCTION: &str = "runtime.goexit";
const MOST_FRAMES: usize = 100;
const MOST_LISTED_DEFERS: usize = 64;
/// One for each bit of the byte.
const MOST_SLOTS: usize = 8;
/// A wrapper makes its call within this many bytes.
const WRAPPER_BYTES: u64 = 128;
const OPCODE_CALL: u8 = 0xe8;
/// A changing stack may give any address, so the caches are emptied at this size.
const MOST_CACHED: usize = 1 << 16;

/// One call on a stack, whatever was inlined into it.
#[derive(Clone, Copy)]
pub struct GoroutineFrame {
    pub return_address: u64,
    pub sp: u64,
    /// Where its own return address is.
    pub top: u64,
}

/// A call of `Unlock` or `RUnlock` that a goroutine will make on its way out.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DeferredUnlock {
    pub lock: u64,
    pub is_read: bool,
}

/// Keeps what it has learnt of the code.
#[derive(Default)]
pub struct FrameWalker {
    /// By return address.
    shapes: FxHashMap<u64, Option<FrameShape>>,
    /// By the address of a closure's code: if it unlocks, whether as a reader.
    wrappers: FxHashMap<u64, Option<bool>>,
}

struct FrameShape {
    size: u64,
    is_outermost: bool,
    /// How far below the saved frame pointer the byte and the slots are.
    deferred: Option<(u64, Vec<u64>)>,
}

impl FrameWalker {
    /// Innermost first.
    pub fn walk(
        &mut self,
        memory: &mut GoMemory,
        layout: &DeferLayout,
        goroutine: &Goroutine,
    ) -> Vec<GoroutineFrame> {
        if self.shapes.len() + self.wrappers.len() > MOST_CACHED {
            *self = Self::default();
        }
        let mut frames = Vec::new();
        let (mut sp, mut next) = (goroutine.sp, Some(goroutine.pc));
        while let Some(return_address) = next
            && frames.len() < MOST_FRAMES
        {
            let read = || FrameShape::of(memory.binaries, layout, return_address);
            let shape = self.shapes.entry(return_address).or_insert_with(read);
            let Some(shape) = shape.as_ref().filter(|shape| !shape.is_outermost) else {
                break;
            };
            let top = sp.saturating_add(shape.size);
            if top >= goroutine.stack_top {
                break;
            }
            frames.push(GoroutineFrame {
                return_address,
                sp,
                top,
            });
            (sp, next) = (top.wrapping_add(WORD_BYTES), memory.word(top, 0));
        }
        frames
    }

    /// `frames` are from the latest [`walk`](Self::walk).
    pub fn deferred_unlocks(
        &mut self,
        memory: &mut GoMemory,
        layout: &DeferLayout,
        goroutine: &Goroutine,
        frames: &[GoroutineFrame],
    ) -> Vec<DeferredUnlock> {
        let mut closures = Vec::new();
        let mut record = goroutine.first_defer;
        for _ in 0..MOST_LISTED_DEFERS {
            if record == 0 {
                break;
            }
            closures.extend(memory.pointer(record, layout.closure));
            record = memory.word(record, layout.next).unwrap_or(0);
        }
        for frame in frames {
            if let Some(Some(shape)) = self.shapes.get(&frame.return_address) {
                closures.extend(shape.pending_closures(memory, frame).unwrap_or_default());
            }
        }

        let unlock_of = |closure| {
            let code = memory.pointer(closure, 0)?;
            let wrapper = self.wrappers.entry(code);
            let is_read = (*wrapper.or_insert_with(|| unlocks_as_reader(memory, code)))?;
            let lock = memory.pointer(closure, WORD_BYTES)?;
            Some(DeferredUnlock { lock, is_read })
        };
        closures.into_iter().filter_map(unlock_of).collect()
    }
}

impl FrameShape {
    fn of(binaries: &[GoCode], layout: &DeferLayout, return_address: u64) -> Option<Self> {
        let address = return_address.wrapping_sub(1);
        binaries.iter().find_map(|code| {
            let numbers = code.deferred_call_numbers(address);
            Some(Self {
                size: code.frame_size(address)?,
                is_outermost: code.name_at(address)? == OUTERMOST_FUNCTION,
                deferred: numbers.and_then(|numbers| places_of_deferred(&numbers, layout)),
            })
        })
    }

    fn pending_closures(&self, memory: &mut GoMemory, frame: &GoroutineFrame) -> Option<Vec<u64>> {
        let (byte, slots) = self.deferred.as_ref()?;
        let base = frame.top.wrapping_sub(WORD_BYTES);
        let pending = memory.bytes(base.wrapping_sub(*byte), 1)?[0];
        let mut closures = Vec::new();
        for (bit, &slot) in slots.iter().enumerate() {
            if pending >> bit & 1 != 0 {
                closures.extend(memory.pointer(base.wrapping_sub(slot), 0));
            }
        }
        Some(closures)
    }
}

fn places_of_deferred(numbers: &[u32], layout: &DeferLayout) -> Option<(u64, Vec<u64>)> {
    let (&[byte, second], rest) = numbers.split_first_chunk()?;
    let slots = if layout.lists_each_slot {
        let last_first = rest.get(..(second as usize).min(MOST_SLOTS))?;
        last_first.iter().rev().map(|&slot| slot.into()).collect()
    } else {
        let slot = |index| u64::from(second).wrapping_sub(index * WORD_BYTES);
        (0..MOST_SLOTS as u64).map(slot).collect()
    };
    Some((byte.into(), slots))
}

/// `None` unless the first function that the code calls is an unlock.
fn unlocks_as_reader(memory: &mut GoMemory, code: u64) -> Option<bool> {
    let range = code..code.saturating_add(WRAPPER_BYTES);
    let callees = memory.references(range, |[.., opcode]| opcode == OPCODE_CALL);
    let mut names = callees.into_iter().filter_map(|at| memory.function_at(at));
    let first = names.find(|name| !name.starts_with("runtime."))?;
    match first.trim_start_matches("internal/") {
        "sync.(*Mutex).Unlock" | "sync.(*Mutex).unlockSlow" | "sync.(*RWMutex).Unlock" => {
            Some(false)
        }
        "sync.(*RWMutex).RUnlock" | "sync.(*RWMutex).rUnlockSlow" => Some(true),
        _ => None,
    }
}
