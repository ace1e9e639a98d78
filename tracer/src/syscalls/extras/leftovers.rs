//! The bytes of a copied structure that the kernel neither wrote nor heeded.
//!
//! They hold whatever the program last had there, often on its stack, so no recording may keep
//! them. The offsets are those of x86-64.

use std::mem::offset_of;
use std::ops::Range;

use cordon_model::syscalls::parameters::{Direction, Structure};
use cordon_model::{Call, Op, Pointee};

const SIGINFO_PADDING: Range<usize> = 12..16;
/// `waitid` writes nothing after `si_status`.
const SIGINFO_AFTER_STATUS: Range<usize> = 28..48;
const MESSAGE_PADDING: [Range<usize>; 2] = [12..16, 52..56];
const MESSAGE_FLAGS: Range<usize> = 48..52;
const FLOCK_PADDING: [Range<usize>; 2] = [4..8, 28..32];
const FLOCK_PID: Range<usize> = 24..28;
const SIGNAL_STACK_PADDING: Range<usize> = 12..16;
const POLL_ANSWER: Range<usize> = 6..8;
const NETLINK_PADDING: Range<usize> = 2..4;
/// `_LINUX_CAPABILITY_VERSION_1`, which has only the first half of the sets.
const NARROW_CAPABILITIES: u32 = 0x1998_0330;
const UPPER_CAPABILITIES: Range<usize> = 12..24;
/// The result of an interrupted sleep that has written its remainder. One until a deadline has not.
const ERESTART_RESTARTBLOCK: i64 = 516;
const WAITID_SIGINFO_POSITION: usize = 2;

/// Whether the kernel left the whole structure alone.
pub fn is_leftover(call: &Call, structure: Structure, direction: Direction) -> bool {
    let name = call.syscall.known_name().unwrap_or_default();
    match structure {
        _ if direction == Direction::OutIfInterrupted => {
            call.result != Some(-ERESTART_RESTARTBLOCK)
        }
        // It returns 0 whatever it finds, and gives a signal's number only for a child.
        Structure::Rusage if name == "waitid" => {
            let info = call.pointee(WAITID_SIGINFO_POSITION, true);
            info.is_none_or(|info| info.bytes.starts_with(&0i32.to_ne_bytes()))
        }
        Structure::WaitStatus | Structure::Rusage => {
            call.syscall.signature().op == Op::Wait && call.result == Some(0)
        }
        Structure::EpollEvent => {
            name == "epoll_ctl" && call.args.flags == libc::EPOLL_CTL_DEL as u64
        }
        // Given no room, it only counts the groups.
        Structure::GroupId if name.starts_with("getgroups") => {
            call.argument(0).is_some_and(|room| room as u32 == 0)
        }
        _ => false,
    }
}

pub fn wipe_structure(call: &Call, structure: Structure, pointee: &mut Pointee) {
    let bytes = &mut pointee.bytes[..];
    match structure {
        Structure::SocketAddress => wipe_address(bytes),
        Structure::Siginfo => {
            wipe(bytes, SIGINFO_PADDING);
            if call.syscall.known_name() == Some("waitid") {
                wipe(bytes, SIGINFO_AFTER_STATUS);
            }
        }
        Structure::Flock => {
            for padding in FLOCK_PADDING {
                wipe(bytes, padding);
            }
            let is_unlocked = bytes.starts_with(&(libc::F_UNLCK as i16).to_ne_bytes());
            if !pointee.is_output || is_unlocked {
                wipe(bytes, FLOCK_PID);
            }
        }
        Structure::SignalStack => wipe(bytes, SIGNAL_STACK_PADDING),
        Structure::PollFd if !pointee.is_output => {
            for entry in bytes.chunks_mut(size_of::<libc::pollfd>()) {
                wipe(entry, POLL_ANSWER);
            }
        }
        Structure::CapabilitySets => {
            let version = NARROW_CAPABILITIES.to_ne_bytes();
            let header = call.pointee(0, false);
            if header.is_some_and(|header| header.bytes.starts_with(&version)) {
                wipe(bytes, UPPER_CAPABILITIES);
            }
        }
        _ => {}
    }
}

pub fn wipe_message_header(header: &mut Pointee) {
    for padding in MESSAGE_PADDING {
        wipe(&mut header.bytes, padding);
    }
    if !header.is_output {
        wipe(&mut header.bytes, MESSAGE_FLAGS);
    }
}

/// Programs seldom clear the parts of a socket address that the kernel ignores.
pub fn wipe_address(address: &mut [u8]) {
    let Some((family, rest)) = address.split_first_chunk() else {
        return;
    };
    let used = match i32::from(u16::from_ne_bytes(*family)) {
        libc::AF_INET => offset_of!(libc::sockaddr_in, sin_zero),
        libc::AF_INET6 => size_of::<libc::sockaddr_in6>(),
        libc::AF_NETLINK => {
            wipe(address, NETLINK_PADDING);
            size_of::<libc::sockaddr_nl>()
        }
        libc::AF_UNSPEC => family.len(),
        // An abstract name begins with a NUL, and all of it counts.
        libc::AF_UNIX => match rest.iter().position(|&byte| byte == 0) {
            Some(length @ 1..) => family.len() + length,
            _ => return,
        },
        _ => return,
    };
    address.get_mut(used..).unwrap_or_default().fill(0);
}

fn wipe(bytes: &mut [u8], range: Range<usize>) {
    let end = range.end.min(bytes.len());
    bytes.get_mut(range.start..end).unwrap_or_default().fill(0);
}

#[cfg(test)]
mod tests {
    use cordon_model::Syscall;

    use super::super::add_item;
    use super::*;
    use crate::core::abi;

    /// The offsets that are wiped in a copy, or `None` if all of it is dropped.
    fn wiped(name: &str, result: i64, position: usize, size: u16) -> Option<Vec<usize>> {
        let mut call = Call {
            syscall: Syscall::named(name).unwrap(),
            result: Some(result),
            ..Call::default()
        };
        let item = abi::item {
            kind: abi::ITEM_POINTEE as u8,
            flags: abi::ITEM_AT_RETURN as u8,
            size,
            subject: position as i32,
        };
        add_item(&mut call, item, &vec![0xaa; size.into()]);
        let bytes = &call.pointee(position, true)?.bytes;
        Some((0..bytes.len()).filter(|&at| bytes[at] == 0).collect())
    }

    #[test]
    fn what_the_kernel_did_not_write_is_not_kept() {
        assert_eq!(wiped("wait4", 7, 1, 4), Some(vec![]));
        assert_eq!(wiped("wait4", 0, 1, 4), None);
        assert_eq!(wiped("wait4", 0, 3, 32), None);
        assert_eq!(wiped("getrusage", 0, 1, 32), Some(vec![]));
        assert_eq!(
            wiped("waitid", 0, 2, 48),
            Some((12..16).chain(28..48).collect())
        );
        assert_eq!(
            wiped("recvmsg", 1, 1, 56),
            Some((12..16).chain(52..56).collect())
        );
    }
}
