//! Tells the BPF programs where each call's arguments are, and decodes what they copy from behind
//! its pointers. `arguments.h` is the other half.

use std::mem::offset_of;

use cordon_model::linux::EPOLL_CTL_DEL;
use cordon_model::{Arg, Args, Call, Op, Signature, Syscall};

use super::addresses::sockaddr_text;
use super::extras::{ExtrasLevel, PlanTable, Registers, needs_registers};
use super::timeouts::{self, EntryTime};
use crate::core::abi;

/// The start of a `struct clone_args`.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct CloneArgs {
    flags: u64,
    pidfd: u64,
    child_tid: u64,
    parent_tid: u64,
    exit_signal: u64,
}

/// One of a call's pointers.
#[derive(Clone, Copy)]
pub enum BatchPointee<'a> {
    Null,
    /// Empty if they could not be read.
    Bytes(&'a [u8]),
}

/// The arguments that point to something that is kept, of which no call has more than two.
fn pointers(signature: Signature) -> impl Iterator<Item = Arg> {
    let is_number = |arg| {
        matches!(
            arg,
            Arg::Fd | Arg::Fd2 | Arg::Len | Arg::Offset | Arg::Flags
        )
    };
    let args = signature.args.iter().copied();
    args.filter(move |&arg| arg != Arg::Skip && !is_number(arg))
}

/// What the BPF programs keep of each call.
pub struct KernelTables {
    pub signatures: Vec<abi::signature>,
    pub plans: Vec<abi::plan>,
}

pub fn kernel_tables(level: ExtrasLevel) -> KernelTables {
    let mut plans = PlanTable::new(level);
    let mut signatures = Vec::new();
    for syscall in (0..abi::SYSCALL_IDS as u16).map(Syscall) {
        let mut signature = signature(syscall);
        signature.plan = plans.add(syscall);
        if needs_registers(syscall, level) {
            signature.register_bytes = size_of::<Registers>() as u16;
        }
        signatures.push(signature);
    }
    KernelTables {
        signatures,
        plans: plans.finish(),
    }
}

/// Where the BPF programs find each of a call's arguments, counted from 1, or 0 for none.
fn signature(syscall: Syscall) -> abi::signature {
    let signature = syscall.signature();
    let place = |arg| signature.position(arg).map_or(0, |index| index as u8 + 1);
    let mut result = abi::signature {
        fd: place(Arg::Fd),
        fd2: place(Arg::Fd2),
        len: place(Arg::Len),
        offset: place(Arg::Offset),
        flags: place(Arg::Flags),
        copy_time: copy_time(signature) as u8,
        ..bytemuck::Zeroable::zeroed()
    };
    for (pointer, arg) in result.pointers.iter_mut().zip(pointers(signature)) {
        let kind = pointee_kind(signature, arg);
        *pointer = abi::pointer_argument {
            position: place(arg),
            kind: kind as u8,
            size: pointee_size(syscall, arg) as u8,
        };
        result.pointee_bytes += match kind {
            abi::POINTEE_PATH => abi::PATH_BYTES as u16,
            _ => abi::POINTEE_BYTES as u16,
        };
    }
    result
}

fn copy_time(signature: Signature) -> abi::copy_time {
    let has_timeout = signature.takes(Arg::Timespec) || signature.takes(Arg::Timeval);
    if signature.takes(Arg::Pair) || signature.takes(Arg::ReturnedAddress) {
        abi::COPY_AT_SUCCESS
    } else if signature.op == Op::Wait && has_timeout {
        // select and ppoll leave in it the time that remained.
        abi::COPY_ONLY_AT_ENTRY
    } else {
        abi::COPY_AT_ENTRY
    }
}

fn pointee_kind(signature: Signature, arg: Arg) -> abi::pointee_kind {
    match arg {
        Arg::Path | Arg::Path2 => abi::POINTEE_PATH,
        Arg::Timespec if signature.op == Op::Futex => abi::POINTEE_IF_FUTEX_WAIT,
        Arg::Address => abi::POINTEE_SIZED,
        Arg::ReturnedAddress => abi::POINTEE_SIZED_BY_KERNEL,
        // A longer value may be a secret, such as a key.
        Arg::OptionValue => abi::POINTEE_IF_SIZE,
        Arg::PollFds => abi::POINTEE_IF_ONE,
        _ => abi::POINTEE_FIXED,
    }
}

fn pointee_size(syscall: Syscall, arg: Arg) -> usize {
    match arg {
        Arg::Timespec | Arg::Timeval if has_32_bit_times(syscall) => size_of::<[i32; 2]>(),
        Arg::Timespec | Arg::Timeval => size_of::<[i64; 2]>(),
        Arg::Address | Arg::ReturnedAddress => size_of::<libc::sockaddr_un>(),
        Arg::Pair => size_of::<[i32; 2]>(),
        Arg::OptionValue | Arg::EpollEvent => size_of::<u32>(),
        Arg::PollFds => size_of::<libc::pollfd>(),
        Arg::CloneArgs => size_of::<CloneArgs>(),
        _ => 0,
    }
}

fn has_32_bit_times(syscall: Syscall) -> bool {
    let name = syscall.name();
    syscall.is_32_bit() && !name.ends_with("_time64") && name != "epoll_pwait2"
}

/// Fills the fields of a call that come from behind its pointers.
pub fn decode_pointees(call: &mut Call, pointees: [BatchPointee; 2], entry: &EntryTime) {
    for (arg, pointee) in pointers(call.syscall.signature()).zip(pointees) {
        if arg == Arg::OptionValue {
            call.args.len = Args::UNREAD_OPTION;
        }
        match pointee {
            BatchPointee::Bytes(bytes) => {
                decode(call, arg, bytes, entry);
            }
            BatchPointee::Null if matches!(arg, Arg::Timespec | Arg::Timeval) => {
                if let Some(timeout) = timeouts::without_limit(call) {
                    call.set_timeout(timeout);
                }
            }
            BatchPointee::Null => {}
        }
    }
}

/// `None` if the bytes are too few or make no sense, which leaves the field unknown.
fn decode(call: &mut Call, arg: Arg, bytes: &[u8], entry: &EntryTime) -> Option<()> {
    match arg {
        Arg::Path => call.path = Some(bytes.strip_suffix(b"\0")?.into()),
        Arg::Path2 => call.path2 = Some(bytes.strip_suffix(b"\0")?.into()),
        Arg::Timespec | Arg::Timeval => {
            call.set_timeout(timeouts::decode(call, arg, bytes, entry)?)
        }
        Arg::Address | Arg::ReturnedAddress => call.set_address(sockaddr_text(bytes)?),
        Arg::Pair => [call.args.fd, call.args.fd2] = field(bytes, 0)?,
        // The kernel ignores the pointer, so it may lead to anything.
        Arg::EpollEvent if call.args.flags == EPOLL_CTL_DEL => {}
        Arg::OptionValue | Arg::EpollEvent => call.args.len = field::<u32>(bytes, 0)?.into(),
        Arg::PollFds => {
            call.args.fd = field(bytes, offset_of!(libc::pollfd, fd))?;
            call.args.flags = field::<u16>(bytes, offset_of!(libc::pollfd, events))?.into();
        }
        Arg::CloneArgs => {
            let arguments: CloneArgs = field(bytes, 0)?;
            call.args.flags = arguments.flags | arguments.exit_signal;
        }
        Arg::Fd | Arg::Fd2 | Arg::Len | Arg::Offset | Arg::Flags | Arg::Skip => {}
    }
    Some(())
}

fn field<T: bytemuck::Pod>(bytes: &[u8], offset: usize) -> Option<T> {
    let bytes = bytes.get(offset..offset + size_of::<T>())?;
    Some(bytemuck::pod_read_unaligned(bytes))
}
