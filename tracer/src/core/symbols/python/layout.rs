//! Where each version of CPython keeps what cordon reads, on x86-64.
//!
//! The numbers are the `offsetof` and `sizeof` of each version's own headers. The tests in
//! `tests/patterns/python_frames.rs` compare what they give with each version's own tracebacks.

use crate::core::abi::{self, python_layout};

/// Oldest first.
pub static LAYOUTS: [python_layout; abi::PYTHON_VERSIONS as usize] = [
    PYTHON_3_9,
    PYTHON_3_10,
    PYTHON_3_11,
    PYTHON_3_12,
    PYTHON_3_13,
];

/// The versions that only [`LiveStack`](super::LiveStack) reads. The BPF programs do not know them.
static LIVE_LAYOUTS: [python_layout; 2] = [PYTHON_3_8, PYTHON_3_14];

/// From 3.14 on, a frame's references have flags in these bits.
pub const REFERENCE_FLAGS: u64 = 3;

const PYTHON_3_8: python_layout = python_layout {
    minor: 8,
    ..PYTHON_3_9
};

const PYTHON_3_9: python_layout = python_layout {
    minor: 9,
    thread_id: 176,
    cframe: 0,
    current_frame: 24,
    frame_object_bytes: 368,
    frame_bytes: 108,
    previous: 24,
    code: 32,
    instruction: 104,
    is_entry: 0,
    owner: 0,
    code_bytes: 176,
    name: 112,
    file: 104,
    first_line: 40,
    line_table: 120,
    first_traceable: 0,
    ascii_data: 48,
    unicode_data: 72,
};

const PYTHON_3_10: python_layout = python_layout {
    minor: 10,
    frame_object_bytes: 360,
    frame_bytes: 100,
    instruction: 96,
    ..PYTHON_3_9
};

/// From here on a call from Python to Python stays in the same evaluation loop, and a name is the
/// qualified one.
const PYTHON_3_11: python_layout = python_layout {
    minor: 11,
    thread_id: 152,
    cframe: 56,
    current_frame: 8,
    frame_object_bytes: 0,
    frame_bytes: 72,
    previous: 48,
    code: 32,
    instruction: 56,
    is_entry: 68,
    owner: 0,
    code_bytes: 184,
    name: 128,
    file: 112,
    first_line: 72,
    line_table: 136,
    first_traceable: 168,
    ascii_data: 48,
    unicode_data: 72,
};

const PYTHON_3_12: python_layout = python_layout {
    minor: 12,
    thread_id: 136,
    current_frame: 0,
    previous: 8,
    code: 0,
    is_entry: 0,
    owner: 70,
    code_bytes: 192,
    first_line: 68,
    first_traceable: 176,
    ascii_data: 40,
    unicode_data: 56,
    ..PYTHON_3_11
};

const PYTHON_3_13: python_layout = python_layout {
    minor: 13,
    thread_id: 152,
    cframe: 0,
    current_frame: 72,
    code_bytes: 200,
    first_traceable: 184,
    ..PYTHON_3_12
};

const PYTHON_3_14: python_layout = python_layout {
    minor: 14,
    frame_bytes: 80,
    owner: 74,
    code_bytes: 208,
    first_traceable: 192,
    ..PYTHON_3_13
};

/// Of any version whose frames can be read from outside its process.
pub fn live_layout(minor: u16) -> Option<&'static python_layout> {
    let mut layouts = LAYOUTS.iter().chain(&LIVE_LAYOUTS);
    layouts.find(|layout| layout.minor == minor)
}

/// The pointer or size at an offset in a copy of a structure; 0 if the copy is too short.
pub fn word_at(copy: &[u8], offset: impl Into<u32>) -> u64 {
    u64::from_le_bytes(bytes_at(copy, offset))
}

/// The same for an `int`.
pub fn int_at(copy: &[u8], offset: impl Into<u32>) -> i32 {
    i32::from_le_bytes(bytes_at(copy, offset))
}

fn bytes_at<const N: usize>(copy: &[u8], offset: impl Into<u32>) -> [u8; N] {
    let rest = copy.get(offset.into() as usize..).unwrap_or_default();
    rest.first_chunk().copied().unwrap_or([0; N])
}

impl python_layout {
    /// The address of the frame's code object.
    pub(super) fn code_of(&self, frame: &[u8]) -> u64 {
        word_at(frame, self.code) & !REFERENCE_FLAGS
    }

    /// Whether the frame only marks an entry to the evaluation loop, as from 3.12 on.
    pub(super) fn is_marker(&self, frame: &[u8]) -> bool {
        self.owner != 0 && bytes_at(frame, self.owner) == [abi::PYTHON_OWNED_BY_C_STACK as u8]
    }

    /// Whether the frame is the outermost of those that one call of the evaluation loop runs.
    pub(super) fn enters_loop(&self, frame: &[u8]) -> bool {
        match self.minor {
            ..=10 => true,
            11 => bytes_at(frame, self.is_entry) != [0],
            _ => self.is_marker(frame),
        }
    }

    /// Where a `str` keeps its characters. `None` if they lie apart from it.
    pub(super) fn characters(&self, string: &[u8]) -> Option<Characters> {
        let state = int_at(string, abi::PYTHON_STRING_STATE) as u32;
        let width = state >> abi::PYTHON_STRING_WIDTH_SHIFT & abi::PYTHON_STRING_WIDTH_MASK;
        if state & abi::PYTHON_STRING_COMPACT == 0 || !matches!(width, 1 | 2 | 4) {
            return None;
        }
        let is_ascii = state & abi::PYTHON_STRING_ASCII != 0;
        let start = if is_ascii {
            self.ascii_data
        } else {
            self.unicode_data
        };
        Some(Characters {
            start: start.into(),
            width: width as usize,
        })
    }
}

/// The place of a string's characters, and the size of each.
pub(super) struct Characters {
    pub start: usize,
    pub width: usize,
}
