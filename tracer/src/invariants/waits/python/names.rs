//! Names an object by a variable or an attribute that refers to it.

use rustc_hash::FxHashMap;

use super::heap::PythonHeap;
use crate::core::symbols::python::LiveFrame;

const FRAMES_SEARCHED: usize = 6;
const LOCALS_SEARCHED: usize = 32;
const MOST_NAME_CHARS: usize = 80;

/// What the program calls an object.
pub struct ObjectName {
    pub text: String,
    /// Any other name may stand for another object in another thread.
    pub is_global: bool,
}

/// Keeps each module's variables for the length of a look.
#[derive(Default)]
pub struct ObjectNamer {
    /// By the module's dictionary, and then by value.
    globals: FxHashMap<u64, FxHashMap<u64, u64>>,
}

impl ObjectNamer {
    /// A global's name is the best, and then an attribute's, since all threads agree on those.
    pub fn name(
        &mut self,
        heap: &mut PythonHeap,
        frames: &[LiveFrame],
        object: u64,
    ) -> Option<ObjectName> {
        let frames = &frames[..frames.len().min(FRAMES_SEARCHED)];
        let global = frames.iter().find_map(|it| self.global(heap, it, object));
        let is_global = global.is_some();
        let text = global
            .or_else(|| frames.iter().find_map(|it| attribute(heap, it, object)))
            .or_else(|| frames.iter().find_map(|it| local(heap, it, object)))?;
        let text = text.chars().take(MOST_NAME_CHARS).collect();
        Some(ObjectName { text, is_global })
    }

    fn global(&mut self, heap: &mut PythonHeap, frame: &LiveFrame, object: u64) -> Option<String> {
        let module = heap.globals(frame);
        let by_value = self.globals.entry(module).or_insert_with(|| {
            // Of an object's several names, the first stands.
            let items = heap.items(module).into_iter().rev();
            items.map(|(name, value)| (value, name)).collect()
        });
        Some(heap.string(*by_value.get(&object)?)?.to_string())
    }
}

/// As in `Account.lock`.
fn attribute(heap: &mut PythonHeap, frame: &LiveFrame, object: u64) -> Option<String> {
    for (_, owner) in heap.locals(frame).into_iter().take(LOCALS_SEARCHED) {
        let class = heap.class_name(owner);
        // These may have thousands.
        if matches!(&*class, "type" | "module") {
            continue;
        }
        let attributes = heap.attributes(owner);
        if let Some(name) = name_among(heap, &attributes, object) {
            return Some(format!("{class}.{name}"));
        }
    }
    None
}

fn local(heap: &mut PythonHeap, frame: &LiveFrame, object: u64) -> Option<String> {
    let locals = heap.locals(frame);
    name_among(heap, &locals, object)
}

fn name_among(heap: &mut PythonHeap, entries: &[(u64, u64)], object: u64) -> Option<String> {
    let &(name, _) = entries.iter().find(|&&(_, value)| value == object)?;
    Some(heap.string(name)?.to_string())
}
