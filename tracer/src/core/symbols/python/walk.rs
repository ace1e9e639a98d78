//! Copies the Python frames of a thread that is not running, from outside it.
//!
//! It takes the same steps as `bpf/syscalls/python.h`, which explains them.

use super::frame::{CopiedFrame, PythonStack};
use super::layout::{LAYOUTS, word_at};
use crate::core::abi::{self, python_layout};
use crate::core::resident::ResidentMemory;

/// Reads a process's memory as one version of Python lays it out.
pub(super) struct FrameReader<'a> {
    pub memory: &'a mut ResidentMemory,
    pub layout: &'a python_layout,
}

impl PythonStack {
    /// `None` if the thread with this thread pointer is running no Python code.
    pub fn read(memory: &mut ResidentMemory, thread_pointer: u64) -> Option<Self> {
        for state in key_values(memory, thread_pointer) {
            for layout in &LAYOUTS {
                let mut reader = FrameReader { memory, layout };
                if reader.is_state(state, thread_pointer) {
                    return Some(reader.stack(state));
                }
            }
        }
        None
    }
}

/// What a thread has under its pthread keys, in either C library.
fn key_values(memory: &mut ResidentMemory, thread_pointer: u64) -> Vec<u64> {
    let mut values = Vec::new();
    let glibc_keys = thread_pointer.wrapping_add(abi::GLIBC_FIRST_KEY.into());
    let musl_keys = field(memory, thread_pointer, abi::MUSL_KEYS);
    for (first, stride) in [
        (glibc_keys, abi::GLIBC_KEY_STRIDE),
        (musl_keys, abi::MUSL_KEY_STRIDE),
    ] {
        values.extend((0..abi::THREAD_KEYS).map(|key| field(memory, first, key * stride)));
    }
    values.retain(|&value| value != 0);
    values
}

/// The word at an offset in a structure; 0 if it cannot be read.
fn field(memory: &mut ResidentMemory, structure: u64, offset: impl Into<u32>) -> u64 {
    let address = structure.wrapping_add(offset.into().into());
    word_at(&memory.read(address, size_of::<u64>()), 0u32)
}

impl FrameReader<'_> {
    pub fn innermost_frame(&mut self, state: u64) -> u64 {
        let holder = match self.layout.cframe {
            0 => state,
            cframe => field(self.memory, state, cframe),
        };
        field(self.memory, holder, self.layout.current_frame)
    }

    fn has_type_of_size(&mut self, object: u64, bytes: u16) -> bool {
        let its_type = field(self.memory, object, abi::PYTHON_OBJECT_TYPE);
        field(self.memory, its_type, abi::PYTHON_TYPE_SIZE) == u64::from(bytes)
    }

    fn is_state(&mut self, state: u64, thread_pointer: u64) -> bool {
        let layout = self.layout;
        if field(self.memory, state, layout.thread_id) != thread_pointer {
            return false;
        }
        let mut frame = self.innermost_frame(state);
        let is_object = layout.frame_object_bytes != 0;
        if is_object && !self.has_type_of_size(frame, layout.frame_object_bytes) {
            return false;
        }
        if layout.is_marker(&self.memory.read(frame, layout.frame_bytes.into())) {
            frame = field(self.memory, frame, layout.previous);
        }
        let code = field(self.memory, frame, layout.code);
        self.has_type_of_size(code, layout.code_bytes)
    }

    fn stack(&mut self, state: u64) -> PythonStack {
        let innermost = self.innermost_frame(state);
        let (frames, is_cut) = self.walk(innermost);
        PythonStack::with_layout(self.layout, &frames, is_cut)
    }

    /// The frames, and whether there were more.
    pub fn walk(&mut self, innermost: u64) -> (Vec<CopiedFrame>, bool) {
        let mut frames = Vec::new();
        let mut next = innermost;
        while next != 0
            && frames.len() < abi::PYTHON_MOST_FRAMES as usize
            && let Some(copy) = self.frame(next)
        {
            next = word_at(&copy.frame, self.layout.previous);
            frames.push(copy);
        }
        (frames, next != 0)
    }

    fn frame(&mut self, address: u64) -> Option<CopiedFrame> {
        let layout = self.layout;
        let frame = self.memory.read(address, layout.frame_bytes.into());
        if frame.len() < layout.frame_bytes.into() {
            return None;
        }
        if layout.is_marker(&frame) {
            return Some(CopiedFrame {
                frame,
                ..CopiedFrame::default()
            });
        }
        let code_address = layout.code_of(&frame);
        let code = self.memory.read(code_address, layout.code_bytes.into());
        Some(CopiedFrame {
            name: self.string(word_at(&code, layout.name)).unwrap_or_default(),
            file: self.string(word_at(&code, layout.file)).unwrap_or_default(),
            line_table: self.line_table(word_at(&code, layout.line_table)),
            frame,
            code,
        })
    }

    pub fn string(&mut self, address: u64) -> Option<Vec<u8>> {
        let header = self.memory.read(address, self.layout.ascii_data.into());
        let characters = self.layout.characters(&header)?;
        let limit = abi::PYTHON_STRING_BYTES as usize;
        let length = limit.min(word_at(&header, abi::PYTHON_OBJECT_LENGTH) as usize);
        let size = limit.min(characters.start + length * characters.width);
        Some(self.memory.read(address, size)).filter(|copy| copy.len() == size)
    }

    fn line_table(&mut self, address: u64) -> Vec<u8> {
        let length = field(self.memory, address, abi::PYTHON_OBJECT_LENGTH);
        let size = length.saturating_add(abi::PYTHON_BYTES_DATA.into());
        let size = size.min(abi::PYTHON_TABLE_BYTES.into());
        self.memory.read(address, size as usize)
    }
}
