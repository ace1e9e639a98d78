//! The frames that `-k` puts under a call.

use std::fmt::Write;

use cordon_model::{Frame, StackId, printable};
use rustc_hash::{FxHashMap, FxHashSet};

/// Each stack's lines. A stack may be named after the calls that have it.
#[derive(Default)]
pub(super) struct StackLines {
    named: FxHashMap<StackId, String>,
    awaited: FxHashSet<StackId>,
}

impl StackLines {
    pub fn name(&mut self, id: StackId, frames: &[Frame]) {
        self.awaited.remove(&id);
        self.named
            .insert(id, frames.iter().map(frame_line).collect());
    }

    pub fn expect(&mut self, stack: Option<StackId>) {
        if let Some(id) = stack
            && !self.named.contains_key(&id)
        {
            self.awaited.insert(id);
        }
    }

    pub fn are_all_named(&self) -> bool {
        self.awaited.is_empty()
    }

    pub fn stop_waiting(&mut self) {
        self.awaited.clear();
    }

    pub fn lines(&self, id: StackId) -> &str {
        self.named.get(&id).map_or("", String::as_str)
    }
}

/// ` > /usr/bin/app(save) [0x1a2b] app.c:12`.
fn frame_line(frame: &Frame) -> String {
    let module = frame.module.as_deref().unwrap_or_default();
    let mut text = format!("{module}({})", frame.function);
    if frame.address != 0 {
        let _ = write!(text, " [{:#x}]", frame.address);
    }
    if let (Some(file), Some(line)) = (&frame.file, frame.line) {
        let _ = write!(text, " {file}:{line}");
    }
    format!(" > {}\n", printable(&text))
}
