//! The frames of every sampled stack, each kept once.

use std::sync::Arc;

use cordon_model::{Frame, StackId};
use rustc_hash::FxHashMap;

/// Stacks that come after this much go without a name. The stacks of a large program take a few
/// megabytes.
const MAX_BYTES: usize = 32 << 20;
/// About what an entry of a hash table takes, beside its contents.
const ENTRY_BYTES: usize = 32;

/// Stands for a list of frames. Equal stacks of different runs have the same one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NamedStack(u32);

/// The stacks that have been named. Most of them share their outer frames.
#[derive(Default)]
pub struct StackCatalogue {
    by_id: FxHashMap<StackId, NamedStack>,
    /// Each is a list of places in `frames`.
    stacks: Vec<Arc<[u32]>>,
    stack_places: FxHashMap<Arc<[u32]>, NamedStack>,
    frames: Vec<Arc<Frame>>,
    frame_places: FxHashMap<Arc<Frame>, u32>,
    bytes: usize,
}

impl StackCatalogue {
    pub fn add(&mut self, id: StackId, frames: &[Frame]) {
        let mut places = Vec::new();
        for frame in frames {
            if self.bytes > MAX_BYTES {
                return;
            }
            places.push(self.place_of(frame));
        }
        if places.is_empty() {
            return;
        }

        let places: Arc<[u32]> = places.into();
        let stack = self
            .stack_places
            .entry(places)
            .or_insert_with_key(|places| {
                self.bytes += ENTRY_BYTES + size_of_val(&**places);
                self.stacks.push(places.clone());
                NamedStack(self.stacks.len() as u32 - 1)
            });
        self.by_id.insert(id, *stack);
        self.bytes += ENTRY_BYTES;
    }

    pub fn find(&self, id: StackId) -> Option<NamedStack> {
        self.by_id.get(&id).copied()
    }

    /// Innermost first.
    pub fn frames(&self, stack: NamedStack) -> Vec<Frame> {
        let places = self.stacks[stack.0 as usize].iter();
        places
            .map(|&place| Frame::clone(&self.frames[place as usize]))
            .collect()
    }

    fn place_of(&mut self, frame: &Frame) -> u32 {
        if let Some(&place) = self.frame_places.get(frame) {
            return place;
        }
        let texts = [&frame.file, &frame.module, &frame.build_id];
        let text_bytes: usize = texts.into_iter().flatten().map(String::len).sum();
        self.bytes += ENTRY_BYTES + size_of::<Frame>() + frame.function.len() + text_bytes;

        let place = self.frames.len() as u32;
        let frame = Arc::new(frame.clone());
        self.frames.push(frame.clone());
        self.frame_places.insert(frame, place);
        place
    }
}
