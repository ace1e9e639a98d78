//! Names a frame, from copies of the interpreter's objects.

use cordon_model::{Frame, Language};

use super::layout::{LAYOUTS, int_at, word_at};
use super::lines::{CODE_UNIT_BYTES, LineTable};
use crate::core::abi::{self, python_layout};

/// Stands for a name that was not in memory.
const UNKNOWN_FUNCTION: &str = "[unknown Python function]";

/// A frame and its code, as they were in the interpreter's memory. An object that could not be read
/// is empty, and a long one is cut.
#[derive(Default)]
pub struct CopiedFrame {
    pub(super) frame: Vec<u8>,
    pub(super) code: Vec<u8>,
    pub(super) name: Vec<u8>,
    pub(super) file: Vec<u8>,
    pub(super) line_table: Vec<u8>,
}

/// The Python frames of one thread at one moment.
pub struct PythonStack {
    /// The version that they were read as.
    pub(super) minor: u16,
    /// Those that each call of the evaluation loop was running. Both are innermost first.
    pub(super) loops: Vec<Vec<Frame>>,
    /// There were more.
    pub(super) is_cut: bool,
}

impl PythonStack {
    /// `frames` are innermost first.
    pub fn new(walk: abi::python_walk, frames: &[CopiedFrame]) -> Option<Self> {
        let layout = LAYOUTS.get(usize::from(walk.version))?;
        Some(Self::with_layout(layout, frames, walk.is_cut != 0))
    }

    pub(super) fn with_layout(
        layout: &python_layout,
        frames: &[CopiedFrame],
        is_cut: bool,
    ) -> Self {
        let mut loops = Vec::new();
        for copies in frames.split_inclusive(|copy| layout.enters_loop(&copy.frame)) {
            let named = copies.iter().filter_map(|copy| copy.named(layout));
            loops.push(named.collect());
        }
        Self {
            minor: layout.minor,
            loops,
            is_cut,
        }
    }
}

impl CopiedFrame {
    /// From a record of the BPF programs. `objects` are the bytes that follow its header.
    pub fn from_record(header: &abi::python_frame, mut objects: &[u8]) -> Self {
        let mut next = |size: u16| objects.split_off(..size.into()).unwrap_or_default().into();
        Self {
            frame: header.frame.into(),
            code: header.code.into(),
            name: next(header.name_bytes),
            file: next(header.file_bytes),
            line_table: next(header.table_bytes),
        }
    }

    /// `None` for the frames that Python's own tracebacks leave out: the markers, and those that
    /// have yet to start.
    pub(super) fn named(&self, layout: &python_layout) -> Option<Frame> {
        if layout.is_marker(&self.frame) {
            return None;
        }
        let offset = self.instruction_offset(layout)?;
        Some(Frame {
            function: text(&self.name, layout).unwrap_or_else(|| UNKNOWN_FUNCTION.into()),
            file: text(&self.file, layout),
            line: self.line_at(layout, offset),
            language: Some(Language::Python),
            ..Frame::default()
        })
    }

    /// In bytes, from the code's first instruction.
    pub(super) fn instruction_offset(&self, layout: &python_layout) -> Option<u64> {
        let index = u64::try_from(int_at(&self.frame, layout.instruction));
        match layout.minor {
            ..=9 => index.ok(),
            10 => Some(index.ok()? * CODE_UNIT_BYTES),
            _ => {
                let code = layout.code_of(&self.frame);
                let first = code.checked_add(layout.code_bytes.into())?;
                let offset = word_at(&self.frame, layout.instruction).checked_sub(first)?;
                let prologue = u64::try_from(int_at(&self.code, layout.first_traceable)).ok()?;
                (offset >= prologue * CODE_UNIT_BYTES).then_some(offset)
            }
        }
    }

    pub(super) fn line_at(&self, layout: &python_layout, offset: u64) -> Option<u32> {
        let bytes = self.line_table.get(abi::PYTHON_BYTES_DATA as usize..)?;
        let table = LineTable {
            bytes,
            is_cut: (bytes.len() as u64) < word_at(&self.line_table, abi::PYTHON_OBJECT_LENGTH),
            first_line: int_at(&self.code, layout.first_line),
        };
        table.line_at(layout.minor, offset)
    }
}

/// A `str` holds code points, all of one width.
pub(super) fn text(string: &[u8], layout: &python_layout) -> Option<String> {
    let characters = layout.characters(string)?;
    let units = string.get(characters.start..)?;
    let mut text = String::with_capacity(units.len());
    for unit in units.chunks_exact(characters.width) {
        let mut point = [0; 4];
        point[..unit.len()].copy_from_slice(unit);
        let character = char::from_u32(u32::from_le_bytes(point));
        text.push(character.unwrap_or(char::REPLACEMENT_CHARACTER));
    }
    Some(text)
}
