//! The names of global locks, and of the global variables that point to channels and conditions.

use rustc_hash::{FxHashMap, FxHashSet};

use super::memory::{GoMemory, WORD_BYTES};
use crate::invariants::waits::view::ProcessView;

const MOST_SCANNED_BYTES: u64 = 4 << 20;
/// The variables are read a page at a time, since many pages were never touched.
const PAGE_BYTES: u64 = cordon_model::linux::PAGE_BYTES;

/// By address, for the objects that goroutines wait on now.
#[derive(Default)]
pub struct ObjectNames(FxHashMap<u64, Option<String>>);

impl ObjectNames {
    pub fn get(&self, object: u64) -> Option<String> {
        self.0.get(&object)?.clone()
    }

    /// Forgets all others, and looks for the names of those that are new.
    pub fn update(
        &mut self,
        process: &mut ProcessView,
        memory: &mut GoMemory,
        objects: FxHashSet<u64>,
    ) {
        self.0.retain(|object, _| objects.contains(object));
        let mut unnamed = FxHashSet::default();
        for object in objects {
            self.0.entry(object).or_insert_with(|| {
                let name = process.variable(object);
                if name.is_none() {
                    unnamed.insert(object);
                }
                name
            });
        }
        if unnamed.is_empty() {
            return;
        }

        for (variable, object) in pointers_to(memory, &unnamed) {
            // The runtime's own variables point to much, and so may a field of any structure.
            if let Some(name) = process.variable(variable)
                && !name.starts_with("runtime.")
                && !name.contains('+')
            {
                self.0.entry(object).or_default().get_or_insert(name);
            }
        }
    }
}

/// Pairs of a global variable and the object that it points to.
fn pointers_to(memory: &mut GoMemory, objects: &FxHashSet<u64>) -> Vec<(u64, u64)> {
    let least = objects.iter().copied().min().unwrap_or_default();
    let mut found = Vec::new();
    let binaries = memory.binaries.iter();
    for range in binaries.flat_map(|code| code.pointer_variables()) {
        let first = range.start - range.start % PAGE_BYTES;
        let end = range.end.min(first.saturating_add(MOST_SCANNED_BYTES));
        for page in (first..end).step_by(PAGE_BYTES as usize) {
            let words = memory.words(page, PAGE_BYTES / WORD_BYTES);
            for (index, word) in words.unwrap_or_default().into_iter().enumerate() {
                if word >= least && objects.contains(&word) {
                    found.push((page + index as u64 * WORD_BYTES, word));
                }
            }
        }
    }
    found
}
