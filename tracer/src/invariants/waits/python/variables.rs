//! What a Python frame has in hand: its variables, its operands, and the `with` blocks that it is in.
//!
//! A frame's operand stack follows its variables. A running frame does not record how much of that
//! stack is in use, and the rest still points to objects that have gone. But each `try` or `with`
//! block records the depth to which an exception unwinds, and all below that depth is live. A `with`
//! keeps its manager's bound `__exit__` there, from the moment that `__enter__` has returned. From 3.14
//! on, it keeps the function, and above that the manager.

use super::heap::{PythonHeap, WORD};
use super::layout::BlockPlace;
use crate::core::symbols::python::{CODE_UNIT_BYTES, LiveFrame, REFERENCE_FLAGS};

const CELL_CONTENTS: u64 = 16;
/// The same for a method that is written in C.
const METHOD_SELF: u64 = 24;
const METHOD_CLASSES: [&str; 2] = ["builtin_function_or_method", "method"];
const FUNCTION_CLASSES: [&str; 2] = ["method_descriptor", "function"];

/// Before 3.11, each of a frame's blocks is three `int`s, of which the last is the depth.
const BLOCK_BYTES: u64 = 12;
const BLOCK_DEPTH: u64 = 8;
const MOST_BLOCKS: usize = 64;
const MOST_OPERANDS: u64 = 128;
const MOST_TABLE_BYTES: u64 = 16 << 10;

/// A `with` block that a frame has entered.
pub struct WithBlock {
    pub manager: u64,
    /// Known from 3.11 on.
    pub line: Option<u32>,
}

/// One entry of a code object's exception table. Places are in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
struct ExceptionHandler {
    start: u64,
    end: u64,
    target: u64,
    depth: u64,
    /// A `with` block's does, and a `try` block's does not.
    saves_place: bool,
}

impl PythonHeap<'_> {
    /// Their names and values. A method's `self` is first.
    pub fn locals(&mut self, frame: &LiveFrame) -> Vec<(u64, u64)> {
        let names = self.local_names(frame);
        let first = frame.address.wrapping_add(self.layout.locals);
        let values = self.references(first, names.len() as u64);
        let mut locals = Vec::new();
        for (name, mut value) in names.into_iter().zip(values) {
            if &*self.class_name(value) == "cell" {
                value = self.word(value, CELL_CONTENTS);
            }
            if value != 0 {
                locals.push((name, value));
            }
        }
        locals
    }

    pub fn local(&mut self, frame: &LiveFrame, name: &str) -> u64 {
        let locals = self.locals(frame);
        self.look_up(&locals, name)
    }

    /// The dictionary of the frame's module.
    pub fn globals(&mut self, frame: &LiveFrame) -> u64 {
        self.word(frame.address, self.layout.globals)
    }

    fn local_names(&mut self, frame: &LiveFrame) -> Vec<u64> {
        let mut names = Vec::new();
        for &offset in self.layout.local_names {
            let tuple = self.word(frame.code, offset);
            names.extend(self.tuple(tuple));
        }
        names
    }

    /// All that is or was on the frame's operand stack. A bound method stands for its object.
    pub fn operands(&mut self, frame: &LiveFrame) -> Vec<u64> {
        let size = self.int(frame.code, self.layout.stack_size);
        let slots = self.operand_slots(frame, size.into()).into_iter();
        slots.map(|it| self.bound_to(it).unwrap_or(it)).collect()
    }

    fn operand_slots(&mut self, frame: &LiveFrame, count: u64) -> Vec<u64> {
        let offset = self.layout.locals + self.local_names(frame).len() as u64 * WORD;
        self.references(frame.address.wrapping_add(offset), count.min(MOST_OPERANDS))
    }

    fn references(&mut self, address: u64, count: u64) -> Vec<u64> {
        let words = self.words(address, count).into_iter();
        words.map(|word| word & !REFERENCE_FLAGS).collect()
    }

    fn bound_to(&mut self, method: u64) -> Option<u64> {
        let is_method = METHOD_CLASSES.contains(&&*self.class_name(method));
        is_method.then(|| self.word(method, METHOD_SELF))
    }

    pub fn with_blocks(&mut self, frame: &LiveFrame) -> Vec<WithBlock> {
        let mut handlers = Vec::new();
        let depth = match self.layout.blocks {
            BlockPlace::InFrame { count, array } => match self.int(frame.address, count) {
                0 => 0,
                count => {
                    let innermost = array + u64::from(count - 1) * BLOCK_BYTES;
                    self.int(frame.address, innermost + BLOCK_DEPTH).into()
                }
            },
            BlockPlace::InCode(offset) => {
                let table = self.word(frame.code, offset);
                let table = parse_handlers(&self.bytes(table, MOST_TABLE_BYTES));
                handlers = enclosing(&table, frame.offset);
                handlers.first().map_or(0, |innermost| innermost.depth)
            }
        };
        if depth == 0 {
            return Vec::new();
        }

        let mut blocks = Vec::new();
        let mut below = 0;
        for (depth, slot) in (1..).zip(self.operand_slots(frame, depth)) {
            let mut own = handlers.iter();
            let handler = own.find(|handler| handler.saves_place && handler.depth == depth);
            let is_unbound = self.layout.minor >= 14
                && handler.is_some()
                && FUNCTION_CLASSES.contains(&&*self.class_name(below));
            let manager = if is_unbound {
                Some(slot)
            } else {
                self.bound_to(slot)
            };
            if let Some(manager) = manager {
                let line = handler.and_then(|handler| frame.line_at(handler.target));
                blocks.push(WithBlock { manager, line });
            }
            below = slot;
        }
        blocks
    }
}

/// Innermost first. The table gives one for each instruction, and a handler's own code has the next.
fn enclosing(table: &[ExceptionHandler], mut offset: u64) -> Vec<ExceptionHandler> {
    let mut handlers = Vec::new();
    while handlers.len() < MOST_BLOCKS
        && let Some(handler) = table.iter().find(|it| (it.start..it.end).contains(&offset))
    {
        handlers.push(*handler);
        offset = handler.target;
    }
    handlers
}

/// An entry is four numbers. Each takes six bits from a byte, the highest first.
fn parse_handlers(table: &[u8]) -> Vec<ExceptionHandler> {
    const VALUE_BITS: u32 = 6;
    const MORE_BITS: u8 = 1 << VALUE_BITS;

    let mut numbers = Vec::new();
    for bytes in table.split_inclusive(|byte| byte & MORE_BITS == 0) {
        let append = |number: u32, byte: &u8| number << VALUE_BITS | u32::from(byte % MORE_BITS);
        numbers.push(u64::from(bytes.iter().fold(0, append)));
    }
    let handler = |&[start, length, target, depth_and_flag]: &[u64; 4]| ExceptionHandler {
        start: start * CODE_UNIT_BYTES,
        end: (start + length) * CODE_UNIT_BYTES,
        target: target * CODE_UNIT_BYTES,
        depth: depth_and_flag >> 1,
        saves_place: depth_and_flag & 1 != 0,
    };
    numbers.as_chunks().0.iter().map(handler).collect()
}
