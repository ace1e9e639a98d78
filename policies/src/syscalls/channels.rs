//! Tells the files that carry a stream of data from those where each write is a message.
//!
//! Joining two messages changes what they mean: a control file takes only the first, a device sees
//! one packet, a person at a terminal waits, and a thread is never woken. No rule may advise that.

use cordon_analysis::{ResolvedCall, TracedFile, name_of};
use cordon_model::FileKind;
use cordon_model::linux::{IPPROTO_TCP, TCP_CORK};

/// The kernel's own files: controls, devices, terminals and message queues.
const KERNEL_FOLDERS: &[&[u8]] = &[b"/dev/", b"/proc/", b"/sys/", b"/cgroup/"];
/// Among those, the names of plain files, of streams, and of a process's other descriptors.
const PLAIN_AMONG_THEM: &[&[u8]] = &[
    b"/dev/fd/",
    b"/dev/hugepages/",
    b"/dev/null",
    b"/dev/random",
    b"/dev/shm/",
    b"/dev/std",
    b"/dev/urandom",
    b"/dev/zero",
    b"/proc/self/fd/",
];
/// How the names begin of a cgroup's files, wherever that is mounted, and of make's jobserver.
const MESSAGE_NAMES: &[&[u8]] = &[b"cgroup.", b"GMfifo"];
/// A byte, an `int`, or a counter or a pointer.
const WAKE_UP_SIZES: [u64; 3] = [1, 4, 8];
/// Standard input, output and error carry a program's data, whatever they are joined to.
const LAST_STANDARD_FD: i32 = 2;

/// What a write to a file is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Carries {
    Data,
    Messages,
    /// The trace does not show what the descriptor is.
    Unknown,
}

/// What a write of so many bytes through this descriptor is.
pub fn carries(file: &TracedFile, fd: i32, bytes: u64) -> Carries {
    let name = &file.name[..];
    if matches!(file.kind, FileKind::Notifier | FileKind::Datagram) || is_control(file) {
        return Carries::Messages;
    }
    let is_pipe = file.kind == FileKind::Pipe || name.starts_with(b"pipe:");
    let is_pair = file.pair.is_some() || name.starts_with(b"UNIX");
    let is_unknown = file.kind == FileKind::Unknown && !is_pipe && !name.starts_with(b"/");

    let is_token = if is_unknown {
        bytes == 1
    } else {
        (is_pipe || is_pair) && WAKE_UP_SIZES.contains(&bytes)
    };
    if is_token && fd > LAST_STANDARD_FD {
        Carries::Messages
    } else if is_unknown {
        Carries::Unknown
    } else {
        Carries::Data
    }
}

/// Whether the file is a control, a device or a terminal, and no store of bytes.
pub fn is_control(file: &TracedFile) -> bool {
    let path = &file.name[..];
    let begins = |text: &[u8], starts: &[&[u8]]| starts.iter().any(|start| text.starts_with(start));
    if begins(path, KERNEL_FOLDERS) {
        return !begins(path, PLAIN_AMONG_THEM);
    }
    path.starts_with(b"anon_inode:")
        || (file.kind == FileKind::Named && begins(name_of(path), MESSAGE_NAMES))
}

pub fn is_terminal(file: &TracedFile) -> bool {
    file.name.starts_with(b"/dev/pts/") || file.name.starts_with(b"/dev/tty")
}

/// Taking the cork out of a socket is what sends its data, so that is part of the transfer.
pub fn is_corking(call: &ResolvedCall) -> bool {
    let args = &call.raw.args;
    args.fd2 as u64 == IPPROTO_TCP
        && args.flags == TCP_CORK
        && call.raw.syscall.known_name() == Some("setsockopt")
}
