//! Finds the frame pointer of a thread whose registers cordon does not have.
//!
//! `/proc` gives a sleeping thread's stack and instruction pointers, but not its frame pointer.
//! Unless an inner function has saved that, the first function that is unwound by it needs it found.
//! The function's prologue says how much room its variables take. Just above them lie the saved frame
//! pointer and the return address, which is known by the call instruction that it follows. Starting
//! above the variables matters, since those that are not yet set hold old return addresses.

use object::{Object, ObjectSection};

use super::binary::Binary;
use super::{AddressSpace, BinaryAddress};
use crate::core::elf::{self, Elf};

const MOST_PROLOGUE_BYTES: u64 = 1024;
/// `.eh_frame_hdr` as every linker writes it: version 1, with a table of pairs of signed 32-bit
/// offsets from the section's start.
const INDEX_ENCODING: [u8; 4] = [0x01, 0x1b, 0x03, 0x3b];
const INDEX_HEADER_BYTES: usize = 12;
/// `mov %rsp, %rbp`
const SETS_FRAME_POINTER: [u8; 3] = [0x48, 0x89, 0xe5];
/// `mov $SYS_rt_sigreturn, %rax; syscall`
const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
const LONGEST_CALL_BYTES: usize = 7;

/// The least distance from the stack pointer to the frame pointer, at this address.
pub(super) fn room_for_variables(located: &BinaryAddress) -> u64 {
    let binary = &located.binary;
    let prologue = function_start(located).and_then(|start| {
        let size = (located.address - start).min(MOST_PROLOGUE_BYTES);
        binary.read_at_address(start, size as usize)
    });
    prologue.map_or(0, |code| {
        saved_register_bytes(&code) + first_stack_adjustment(&code)
    })
}

/// The start of the last function that begins before this address, as the file numbers it.
pub(super) fn function_start(located: &BinaryAddress) -> Option<u64> {
    let binary = &located.binary;
    let starts = binary.function_starts.get_or_init(|| read_starts(binary));
    let earlier = &starts[..starts.partition_point(|&start| start < located.address)];
    earlier.last().copied()
}

/// What the prologue pushes once it has set the frame pointer. Compilers put other instructions among
/// the pushes, and the count stops at the first of those that is not a common one.
fn saved_register_bytes(code: &[u8]) -> u64 {
    let mut windows = code.windows(SETS_FRAME_POINTER.len());
    let Some(at) = windows.position(|window| window == SETS_FRAME_POINTER) else {
        return 0;
    };
    let mut rest = &code[at + SETS_FRAME_POINTER.len()..];
    let mut bytes = 0;
    loop {
        if let [0x40..=0x4f, unprefixed @ ..] = rest {
            rest = unprefixed;
        }
        rest = match rest {
            [0x50..=0x57, next @ ..] => {
                bytes += size_of::<u64>() as u64;
                next
            }
            // mov, movsxd or xor between registers; mov of a small constant; lea from %rip
            [0x89 | 0x63 | 0x31, 0xc0..=0xff, next @ ..] => next,
            [0xb8..=0xbf, _, _, _, 0, next @ ..] => next,
            [0x8d, mode, _, _, _, _, next @ ..] if mode & 0b1100_0111 == 0b101 => next,
            _ => return bytes,
        };
    }
}

fn first_stack_adjustment(code: &[u8]) -> u64 {
    let adjustment = |at: usize| match code[at..] {
        // sub $imm8, %rsp; sub $imm32, %rsp; add $-128, %rsp
        [0x48, 0x83, 0xec, size, ..] => Some(size.into()),
        [0x48, 0x81, 0xec, a, b, c, d, ..] => Some(u32::from_le_bytes([a, b, c, d]).into()),
        [0x48, 0x83, 0xc4, 0x80, ..] => Some(128),
        _ => None,
    };
    (0..code.len()).find_map(adjustment).unwrap_or(0)
}

/// Whether the address is in a binary, and just after a call or where a signal handler returns.
pub(super) fn is_return_address(space: &AddressSpace, address: u64) -> bool {
    let before = space.locate(address.wrapping_sub(LONGEST_CALL_BYTES as u64));
    let code = before.and_then(|at| at.binary.read_at_address(at.address, LONGEST_CALL_BYTES));
    code.is_some_and(|code| ends_with_call(&code))
        || space
            .locate(address)
            .is_some_and(|at| is_signal_return(&at))
}

pub(super) fn is_signal_return(located: &BinaryAddress) -> bool {
    let code = located
        .binary
        .read_at_address(located.address, SIGNAL_RETURN.len());
    code.is_some_and(|code| code == SIGNAL_RETURN)
}

fn ends_with_call(code: &[u8]) -> bool {
    let is_call = |at: usize| match code[at..] {
        [0xe8, _, _, _, _] => true,
        // An indirect call, whose operand takes up the rest.
        [0xff, operand, ..] => operand >> 3 & 0b111 == 2,
        _ => false,
    };
    (0..code.len()).any(is_call)
}

/// In order, from the index of the unwind tables, which even a stripped binary has.
fn read_starts(binary: &Binary) -> Vec<u64> {
    let starts = binary.file().and_then(|file| {
        elf::parse(file, |elf| starts_in(elf).or_else(|| starts_in_tables(elf))).ok()?
    });
    starts.unwrap_or_default()
}

fn starts_in(elf: &Elf) -> Option<Vec<u64>> {
    let section = elf.section_by_name(".eh_frame_hdr")?;
    let index = section.data().ok()?;
    let table = index.get(INDEX_HEADER_BYTES..)?;
    let (offsets, _) = table.as_chunks();
    let start = |offset: &[u8; 4]| {
        let offset = i32::from_le_bytes(*offset);
        section.address().wrapping_add_signed(offset.into())
    };
    let starts = offsets.iter().step_by(2).map(start);
    index.starts_with(&INDEX_ENCODING).then(|| starts.collect())
}

/// A static program may have no index. Each record of the tables has its length, a link that is 0
/// unless it describes a function, and then that function's offset from there.
fn starts_in_tables(elf: &Elf) -> Option<Vec<u64>> {
    let section = elf.section_by_name(".eh_frame")?;
    let (words, _) = section.data().ok()?.as_chunks::<4>();
    let mut starts = Vec::new();
    let mut at = 0;
    while let Some(&[length, link, offset, ..]) = words.get(at..) {
        if link != [0; 4] {
            let field = section
                .address()
                .wrapping_add(size_of_val(&words[..at + 2]) as u64);
            starts.push(field.wrapping_add_signed(i32::from_le_bytes(offset).into()));
        }
        at += 1 + u32::from_le_bytes(length) as usize / size_of::<u32>();
    }
    starts.sort_unstable();
    Some(starts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saved_registers_are_counted_among_other_instructions() {
        // push %rbp; mov %rsp, %rbp; push %r13; mov %rdi, %r13; push %r12; push %rbx; sub $0x50, %rsp
        let prologue = b"\x55\x48\x89\xe5\x41\x55\x49\x89\xfd\x41\x54\x53\x48\x83\xec\x50";
        assert_eq!(saved_register_bytes(prologue), 24);
        assert_eq!(saved_register_bytes(&prologue[4..]), 0);
    }
}
