//! Walks a copy of a stack: by Go's table in Go's code, by `.eh_frame` in other binaries, and by
//! frame pointers where a binary has neither or the code was compiled as the program ran.

use std::mem::offset_of;
use std::sync::Arc;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder as _};
use object::{Object, ObjectSection};

use super::binary::Binary;
use super::frame_pointer::{is_return_address, is_signal_return, room_for_variables};
use super::go::GoFrame;
use super::{AddressSpace, BinaryAddress, contain_panic};
use crate::core::elf::{self, Elf};

/// As many as `perf record` keeps.
const MAX_FRAMES: usize = 127;
const WORD_BYTES: u64 = 8;
/// For a frame pointer, above the variables that the prologue made room for.
const MOST_SEARCHED_BYTES: u64 = 16 << 10;

/// One binary's unwind tables, at the file's own addresses so that every process can share them.
pub type UnwindTables = UnwinderX86_64<Arc<[u8]>>;

/// The instruction, stack and frame pointers of a thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
}

impl Registers {
    /// A `bp` that no frame has, for the unwinder to find the real one when it needs it.
    pub const UNKNOWN_BP: u64 = 1;
}

/// Finds the return addresses in copied stacks.
#[derive(Default)]
pub struct Unwinder {
    cache: CacheX86_64,
}

/// Gives the word at an address of the stack.
type StackWords<'a> = &'a dyn Fn(u64) -> Option<u64>;

impl Unwinder {
    /// Gives `ip` and then each return address, until the stack, the copy or the known code ends.
    /// `stack` is the memory from `sp` upwards.
    pub fn unwind(&mut self, space: &AddressSpace, registers: Registers, stack: &[u8]) -> Vec<u64> {
        self.unwind_by(space, registers, &|address| {
            let rest = stack.get(address.wrapping_sub(registers.sp) as usize..)?;
            Some(u64::from_le_bytes(*rest.first_chunk()?))
        })
    }

    /// The same for a stack that is read as the walk goes, and so may be of any size.
    pub fn unwind_by(
        &mut self,
        space: &AddressSpace,
        registers: Registers,
        stack: StackWords,
    ) -> Vec<u64> {
        let mut addresses = vec![registers.ip];
        if contain_panic(|| self.walk(space, registers, stack, &mut addresses)).is_none() {
            *self = Self::default();
        }
        addresses
    }

    fn walk(
        &mut self,
        space: &AddressSpace,
        registers: Registers,
        stack: StackWords,
        addresses: &mut Vec<u64>,
    ) {
        let mut state = UnwindRegsX86_64::new(registers.ip, registers.sp, registers.bp);
        let mut address = registers.ip;
        // Telling a signal's frame takes a read of the code, too dear for the stacks of every call.
        let follows_signals = registers.bp == Registers::UNKNOWN_BP;
        let mut was_interrupted = true;
        while addresses.len() < MAX_FRAMES {
            let is_innermost = std::mem::take(&mut was_interrupted);
            let caller = match space.locate(address) {
                Some(located) if follows_signals && is_signal_return(&located) => {
                    was_interrupted = true;
                    step_over_signal(&mut state, stack)
                }
                Some(located) if state.bp() == Registers::UNKNOWN_BP => {
                    self.step_without_bp(space, &located, is_innermost, &mut state, stack)
                }
                Some(located) => self.step_in_binary(&located, is_innermost, &mut state, stack),
                // Compiled code leaves system calls to libc, so this is the vDSO.
                None if is_innermost => None,
                None if space.has_frame_pointer_at(address) => {
                    step_by_frame_pointer(&mut state, stack)
                }
                None => None,
            };
            let Some(caller @ 1..) = caller else { return };
            addresses.push(caller);
            address = caller;
        }
    }

    /// As [`step_in_binary`](Self::step_in_binary). If that fails, it is for want of the frame pointer.
    fn step_without_bp(
        &mut self,
        space: &AddressSpace,
        located: &BinaryAddress,
        is_innermost: bool,
        state: &mut UnwindRegsX86_64,
        stack: StackWords,
    ) -> Option<u64> {
        let before = *state;
        if let Some(caller) = self.step_in_binary(located, is_innermost, state, stack) {
            return Some(caller);
        }
        let lowest = before.sp().checked_add(room_for_variables(located))?;
        let highest = lowest.checked_add(MOST_SEARCHED_BYTES)?;
        let mut slots = (lowest..highest).step_by(WORD_BYTES as usize);
        let bp = slots.find(|slot| {
            stack(slot + WORD_BYTES).is_some_and(|word| is_return_address(space, word))
        })?;
        *state = before;
        state.set_bp(bp);
        self.step_in_binary(located, is_innermost, state, stack)
    }

    /// Moves `state` to the caller's frame, and gives the return address.
    fn step_in_binary(
        &mut self,
        located: &BinaryAddress,
        is_innermost: bool,
        state: &mut UnwindRegsX86_64,
        stack: StackWords,
    ) -> Option<u64> {
        let binary = &located.binary;
        if !binary.is_64_bit {
            return None;
        }
        let frame = match FrameAddress::from_return_address(located.address) {
            Some(frame) if !is_innermost => frame,
            _ => FrameAddress::from_instruction_pointer(located.address),
        };

        let go_table = binary.go_table();
        match go_table.and_then(|table| table.frame_at(frame.address_for_lookup())) {
            Some(GoFrame::Outermost) => None,
            Some(GoFrame::Sized(size)) => step_over_go_frame(size, state, stack),
            Some(GoFrame::ByFramePointer) => step_by_frame_pointer(state, stack),
            None => {
                let read = || {
                    contain_panic(|| read_tables(binary))
                        .flatten()
                        .unwrap_or_default()
                };
                let tables = binary.unwind_tables.get_or_init(read);
                let mut read_word = |address| stack(address).ok_or(());
                tables
                    .unwind_frame(frame, state, &mut self.cache, &mut read_word)
                    .ok()?
            }
        }
    }
}

/// The stub that makes Go's system calls has no frame, so the frame pointer would skip its caller.
/// Any other function saves that pointer at the top of its frame.
fn step_over_go_frame(size: u64, state: &mut UnwindRegsX86_64, stack: StackWords) -> Option<u64> {
    let top = state.sp().checked_add(size)?;
    if size >= WORD_BYTES {
        state.set_bp(stack(top - WORD_BYTES)?);
    }
    state.set_sp(top.checked_add(WORD_BYTES)?);
    stack(top)
}

/// Above a handler's frame, the kernel has saved the registers of the code that it interrupted.
fn step_over_signal(state: &mut UnwindRegsX86_64, stack: StackWords) -> Option<u64> {
    let saved = state
        .sp()
        .checked_add(offset_of!(libc::ucontext_t, uc_mcontext) as u64)?;
    let register = |number: i32| stack(saved.checked_add(number as u64 * WORD_BYTES)?);
    *state = UnwindRegsX86_64::new(
        register(libc::REG_RIP)?,
        register(libc::REG_RSP)?,
        register(libc::REG_RBP)?,
    );
    Some(state.ip())
}

/// The frame pointer points to the caller's, and the return address is above that.
fn step_by_frame_pointer(state: &mut UnwindRegsX86_64, stack: StackWords) -> Option<u64> {
    let saved = Some(state.bp()).filter(|&saved| saved >= state.sp())?;
    state.set_sp(saved.checked_add(2 * WORD_BYTES)?);
    state.set_bp(stack(saved)?);
    stack(saved + WORD_BYTES)
}

fn read_tables(binary: &Binary) -> Option<UnwindTables> {
    let sections = elf::parse(binary.file()?, unwind_sections).ok()?;
    let mut tables = UnwindTables::new();
    tables.add_module(Module::new(String::new(), binary.extent(), 0, sections));
    Some(tables)
}

fn unwind_sections(elf: &Elf) -> ExplicitModuleSectionInfo<Arc<[u8]>> {
    let range = |name| {
        let section = elf.section_by_name(name)?;
        Some(section.address()..section.address().wrapping_add(section.size()))
    };
    let data = |name| elf.section_by_name(name)?.data().ok().map(Arc::from);
    ExplicitModuleSectionInfo {
        text_svma: range(".text"),
        got_svma: range(".got"),
        eh_frame_svma: range(".eh_frame"),
        eh_frame: data(".eh_frame"),
        eh_frame_hdr_svma: range(".eh_frame_hdr"),
        eh_frame_hdr: data(".eh_frame_hdr"),
        ..ExplicitModuleSectionInfo::default()
    }
}
