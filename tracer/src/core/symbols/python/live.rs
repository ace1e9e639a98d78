//! The frames of a known version of Python, with their places in the interpreter's memory.

use cordon_model::Frame;

use super::frame::{CopiedFrame, PythonStack, text};
use super::layout::{live_layout, word_at};
use super::walk::FrameReader;
use crate::core::abi::python_layout;
use crate::core::resident::ResidentMemory;

/// One thread's Python frames.
pub struct LiveStack {
    /// Innermost first.
    pub frames: Vec<LiveFrame>,
    /// The same, ready to be merged with the native ones.
    pub stack: PythonStack,
}

/// A frame that a traceback would show.
pub struct LiveFrame {
    pub address: u64,
    /// The address of its code object.
    pub code: u64,
    /// Of the instruction that it is running, in bytes.
    pub offset: u64,
    pub named: Frame,
    copy: CopiedFrame,
    layout: &'static python_layout,
}

impl LiveStack {
    /// `state` is the address of a `PyThreadState`.
    pub fn read(memory: &mut ResidentMemory, minor: u16, state: u64) -> Option<Self> {
        let layout = live_layout(minor)?;
        let mut reader = FrameReader { memory, layout };
        let mut next = reader.innermost_frame(state);
        let (copies, is_cut) = reader.walk(next);
        let stack = PythonStack::with_layout(layout, &copies, is_cut);

        let mut frames = Vec::new();
        for copy in copies {
            let address = std::mem::replace(&mut next, word_at(&copy.frame, layout.previous));
            if let (Some(named), Some(offset)) =
                (copy.named(layout), copy.instruction_offset(layout))
            {
                frames.push(LiveFrame {
                    address,
                    code: layout.code_of(&copy.frame),
                    offset,
                    named,
                    copy,
                    layout,
                });
            }
        }
        Some(Self { frames, stack })
    }
}

impl LiveFrame {
    /// The line of any instruction of its code.
    pub fn line_at(&self, offset: u64) -> Option<u32> {
        self.copy.line_at(self.layout, offset)
    }
}

/// The `str` at this address. A long one is cut.
pub fn read_string(memory: &mut ResidentMemory, minor: u16, address: u64) -> Option<String> {
    let layout = live_layout(minor)?;
    text(&FrameReader { memory, layout }.string(address)?, layout)
}
