//! Searches a function's x86-64 code for calls, and for the variables that it uses.
//!
//! It decodes no instructions, but reads an operand at every offset. A wrong offset gives an address
//! that is almost never the one sought.

use std::ops::Range;

use super::site::{WORD_BYTES, read_code};
use crate::invariants::waits::view::ProcessView;

pub const LONGEST_CALL_BYTES: u64 = 6;
const OPERAND_BYTES: u64 = 4;
const LONGEST_STUB_BYTES: u64 = 11;
/// The bits of a ModR/M byte that name a register, and the rest of it where the other one is `%rdi`.
const REGISTER_MASK: u8 = 0b0011_1000;
const TO_RDI: u8 = 0b1100_0111;
const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";
const BND_PREFIX: &[u8] = b"\xf2";

/// A stretch of one function.
pub struct MachineCode {
    pub start: u64,
    bytes: Vec<u8>,
}

impl MachineCode {
    /// Up to a return address, from the start of its function or `most_bytes` earlier.
    pub fn before(process: &ProcessView, end: u64, most_bytes: u64) -> Option<Self> {
        let function = process.code.locate(end)?.function_start()?;
        let start = end.saturating_sub(most_bytes).max(function);
        let bytes = read_code(process, start..end)?;
        Some(Self { start, bytes })
    }

    pub fn bytes_from(&self, address: u64) -> &[u8] {
        let offset = address.wrapping_sub(self.start) as usize;
        self.bytes.get(offset..).unwrap_or_default()
    }

    fn bytes_before(&self, address: u64) -> &[u8] {
        let offset = address.wrapping_sub(self.start) as usize;
        self.bytes.get(..offset).unwrap_or_default()
    }

    /// Whether a call may end here. It errs towards yes.
    pub fn ends_call(&self, process: &mut ProcessView, end: u64) -> bool {
        let is_indirect = matches!(self.bytes_before(end), [.., 0xff, it] if it >> 3 & 7 == 2);
        is_indirect || self.callee(process, end).is_some()
    }

    /// The function that is called just before this address, beyond any stub of the linker's.
    pub fn callee(&self, process: &mut ProcessView, end: u64) -> Option<u64> {
        match *self.bytes_before(end) {
            [.., 0xe8, a, b, c, d] => {
                let target = relative(end, [a, b, c, d]);
                let code = read_code(process, target..target.checked_add(LONGEST_STUB_BYTES)?)?;
                match slot_of_stub(target, &code) {
                    Some(slot) => process.memory.read_u64(slot),
                    None => Some(target),
                }
            }
            [.., 0xff, 0x15, a, b, c, d] => process.memory.read_u64(relative(end, [a, b, c, d])),
            _ => None,
        }
    }

    pub fn mentions(&self, process: &mut ProcessView, part: Range<u64>, variable: u64) -> bool {
        self.variables(process, part).contains(&variable)
    }

    /// The variable that this part passes as a first argument from another register, which may have been
    /// loaded at the very start of the function.
    pub fn copied_argument(&self, process: &mut ProcessView, part: Range<u64>) -> Option<u64> {
        let (copy_end, register) = part.rev().find_map(|end| match *self.bytes_before(end) {
            // mov %register, %rdi
            [.., prefix @ (0x48 | 0x4c), 0x89, mode] if mode & !REGISTER_MASK == TO_RDI => {
                Some((end, (prefix, mode & REGISTER_MASK)))
            }
            _ => None,
        })?;
        let load_end = (self.start..copy_end).rev().find(|&end| {
            matches!(*self.bytes_before(end), [.., prefix, 0x8b | 0x8d, mode, _, _, _, _]
                if is_relative(mode) && (prefix, mode & REGISTER_MASK) == register)
        })?;
        let operand = load_end - OPERAND_BYTES..load_end;
        self.variables(process, operand).pop()
    }

    /// In order, the aligned addresses in binaries that this part may take or load.
    pub fn variables(&self, process: &mut ProcessView, part: Range<u64>) -> Vec<u64> {
        let mut found = Vec::new();
        let first_end = part.start.max(self.start).saturating_add(OPERAND_BYTES);
        for end in first_end..=part.end {
            let address = match *self.bytes_before(end) {
                // mov slot(%rip), %register, as for a variable that another library may define
                [.., 0x8b, mode, a, b, c, d] if is_relative(mode) => {
                    let slot = relative(end, [a, b, c, d]);
                    let slot = process.code.locate(slot).map(|_| slot);
                    slot.and_then(|slot| process.memory.read_u64(slot))
                }
                // lea variable(%rip), %register
                [.., 0x8d, mode, a, b, c, d] if is_relative(mode) => {
                    Some(relative(end, [a, b, c, d]))
                }
                // mov $variable, %register
                [.., 0xb8..=0xc7, a, b, c, d] => Some(u32::from_le_bytes([a, b, c, d]).into()),
                _ => None,
            };
            found.extend(address.filter(|&address: &u64| {
                address.is_multiple_of(WORD_BYTES) && process.code.locate(address).is_some()
            }));
        }
        found
    }
}

/// Whether a ModR/M byte says that the operand is an offset from the instruction pointer.
fn is_relative(mode: u8) -> bool {
    mode & !REGISTER_MASK == 0b0000_0101
}

fn relative(next_instruction: u64, offset: [u8; 4]) -> u64 {
    next_instruction.wrapping_add_signed(i32::from_le_bytes(offset).into())
}

/// A stub of the procedure linkage table only jumps through a slot.
fn slot_of_stub(address: u64, code: &[u8]) -> Option<u64> {
    let jump = code.strip_prefix(ENDBR64).unwrap_or(code);
    let jump = jump.strip_prefix(BND_PREFIX).unwrap_or(jump);
    let [0xff, 0x25, a, b, c, d, ref rest @ ..] = *jump else {
        return None;
    };
    let end = address + (code.len() - rest.len()) as u64;
    Some(relative(end, [a, b, c, d]))
}
