//! Describes the calls that threads are inside as tracing begins.
//!
//! The BPF programs read memory only in its own thread, and these threads do not run. So an
//! iterator gives their registers, and the steps that `extras.h` would have run on entry are run
//! here instead: on the thread's memory, as far as that is resident, and on its links in `/proc`.

use std::fs;
use std::os::unix::ffi::OsStringExt;

use cordon_model::linux::AT_FDCWD;
use cordon_model::{Arg, Args, Call, DescriptorLink, Syscall};

use super::extras::{ExtrasLevel, add_item, add_registers, message_fields, steps_of};
use super::sleepers::is_still_at;
use crate::core::abi;
use crate::core::resident::ResidentMemory;

/// Each takes some tens of microseconds, during which the ring buffer waits. The threads beyond
/// these get only their registers.
const MOST_THREADS: usize = 4096;
const DELETED_SUFFIX: &[u8] = b" (deleted)";

/// A call, and the kernel's key for its thread.
pub struct FoundCall {
    pub thread_key: u64,
    pub call: Call,
}

/// Takes in the output of `cordon_begin`.
pub fn describe_all(output: &[u8]) -> Vec<FoundCall> {
    let mut calls = Vec::new();
    for record in output.chunks_exact(size_of::<abi::found_call>()) {
        let found: abi::found_call = bytemuck::pod_read_unaligned(record);
        let mut call = from_registers(&found);
        if calls.len() < MOST_THREADS {
            let mut reader = CallReader {
                found,
                memory: ResidentMemory::of(found.tid),
                call: call.clone(),
            };
            reader.run_steps();
            // If the thread has moved on, its memory may hold anything by now.
            if is_still_at(found.tid, found.sp, found.ip) {
                call = reader.call;
            }
        }
        add_registers(&mut call, found.arguments);
        calls.push(FoundCall {
            thread_key: found.thread,
            call,
        });
    }
    calls
}

fn from_registers(found: &abi::found_call) -> Call {
    let syscall = Syscall(found.syscall);
    let position = |arg| syscall.signature().position(arg);
    let register = |arg| position(arg).map_or(0, |position| found.arguments[position]);
    let mut call = Call {
        syscall,
        args: Args {
            fd: register(Arg::Fd) as i32,
            fd2: register(Arg::Fd2) as i32,
            len: register(Arg::Len),
            offset: register(Arg::Offset) as i64,
            flags: (register(Arg::Flags) as u32).into(),
        },
        ..Call::default()
    };
    if let Some(commands) = &syscall.prototype().commands {
        let registers = &mut call.extras.get_or_insert_default().registers;
        registers[commands.position] = Some(found.arguments[commands.position]);
    }
    call
}

/// Fills in one call.
struct CallReader {
    found: abi::found_call,
    /// `None` if cordon may not read it.
    memory: Option<ResidentMemory>,
    call: Call,
}

impl CallReader {
    fn run_steps(&mut self) {
        let prototype = self.call.prototype();
        for step in steps_of(self.call.syscall, prototype, ExtrasLevel::Everything) {
            if u32::from(step.times) & abi::AT_ENTRY != 0 {
                self.run_step(step);
            }
        }
    }

    /// No thread stays long in an execve, so its arrays are not read.
    fn run_step(&mut self, step: abi::step) -> Option<()> {
        let position = usize::from(step.position);
        let argument = self.found.arguments[position];
        let most = usize::from(step.most_bytes);
        match u32::from(step.kind) {
            abi::STEP_LINK_ARGUMENT => self.add_link(argument as i32),
            abi::STEP_STRING | abi::STEP_MISSING_PATH => {
                let bytes = self.memory.as_mut()?.read(argument, most + 1);
                let length = bytes.iter().position(|&byte| byte == 0);
                let string = bytes.get(..length.unwrap_or(most))?;
                self.add(abi::ITEM_POINTEE, position, string, length.is_none())?;
            }
            abi::STEP_BYTES => {
                let size = self.size_of(step);
                let bytes = self.read(argument, size.min(most))?;
                self.add(abi::ITEM_POINTEE, position, &bytes, size > most)?;
            }
            abi::STEP_MESSAGE => self.add_message(position)?,
            abi::STEP_LINK_POLLED => {
                let entries = self.call.pointee(position, false)?.bytes.clone();
                for entry in entries.chunks_exact(size_of::<libc::pollfd>()) {
                    self.add_link(i32::from_ne_bytes(*entry.first_chunk()?));
                }
            }
            abi::STEP_LINK_SELECTED => {
                let set = self.call.pointee(position, false)?.bytes.clone();
                for fd in 0..set.len() * u8::BITS as usize {
                    if set[fd / u8::BITS as usize] >> (fd % u8::BITS as usize) & 1 != 0 {
                        self.add_link(fd as i32);
                    }
                }
            }
            _ => {}
        }
        Some(())
    }

    fn size_of(&self, step: abi::step) -> usize {
        let count = self.found.arguments[usize::from(step.count_position)] as i32;
        let count = usize::try_from(count).unwrap_or(0);
        match u32::from(step.count) {
            abi::COUNT_IN_ARGUMENT => count * usize::from(step.unit_bytes),
            abi::COUNT_BITS_IN_ARGUMENT => count.div_ceil(u8::BITS as usize),
            _ => usize::from(step.unit_bytes),
        }
    }

    fn add_message(&mut self, position: usize) -> Option<()> {
        let header = self.read(self.found.arguments[position], size_of::<libc::msghdr>())?;
        let fields = message_fields(&header)?;
        self.add(abi::ITEM_POINTEE, position, &header, false)?;

        let name = self.memory.as_mut()?.read(fields.name, fields.name_bytes);
        self.add(abi::ITEM_MESSAGE_NAME, position, &name, false)?;

        let count = fields.vector_count.min(abi::MOST_MESSAGE_VECTORS.into());
        let vectors = self.read(fields.vectors, count as usize * size_of::<libc::iovec>())?;
        let is_cut = count < fields.vector_count;
        self.add(abi::ITEM_MESSAGE_VECTORS, position, &vectors, is_cut)
    }

    fn read(&mut self, address: u64, size: usize) -> Option<Vec<u8>> {
        let bytes = self.memory.as_mut()?.read(address, size);
        (address != 0 && bytes.len() == size).then_some(bytes)
    }

    fn add(
        &mut self,
        kind: abi::item_kind,
        position: usize,
        bytes: &[u8],
        is_cut: bool,
    ) -> Option<()> {
        let item = abi::item {
            kind: kind as u8,
            flags: if is_cut { abi::ITEM_CUT as u8 } else { 0 },
            size: bytes.len() as u16,
            subject: position as i32,
        };
        add_item(&mut self.call, item, bytes)
    }

    fn add_link(&mut self, fd: i32) {
        let tid = self.found.tid;
        let link = match fd {
            AT_FDCWD => format!("/proc/{tid}/cwd"),
            _ => format!("/proc/{tid}/fd/{fd}"),
        };
        let Ok(target) = fs::read_link(link) else {
            return;
        };
        let target = target.into_os_string().into_vec();
        let deleted = target.strip_suffix(DELETED_SUFFIX);
        let links = &mut self.call.extras.get_or_insert_default().links;
        links.push(DescriptorLink {
            fd,
            is_new: false,
            is_deleted: deleted.is_some(),
            target: Some(deleted.unwrap_or(&target).into()),
        });
    }
}
