//! The calls of 32-bit programs. Most are as on x86-64, but a structure that is laid out otherwise
//! is only an address.

use super::describe_native;
use super::shorthand::*;

pub(super) fn describe(name: &str) -> Option<Prototype> {
    let parameters: &[Parameter] = match name {
        "mmap" => return Some(Prototype::returning(MemoryAddress, &[Address])),
        "select" => &[Address],
        "clone" => &[
            Named(CloneFlags),
            Address,
            output(Integer),
            Address,
            Address,
        ],
        "waitpid" => &[Int, output(WaitStatus), Named(WaitOptions)],
        "_llseek" => &[Descriptor, Unused, Long, output(LongInteger), Named(Whence)],
        "pread64" => &[Descriptor, DataOut, UnsignedLong, SplitLong],
        "pwrite64" => &[Descriptor, data(2), UnsignedLong, SplitLong],
        "preadv" | "pwritev" => &[Descriptor, Address, UnsignedLong, SplitLong],
        "truncate64" => &[Path, SplitLong],
        "ftruncate64" => &[Descriptor, SplitLong],
        "readahead" => &[Descriptor, SplitLong, Unused, UnsignedLong],
        "fadvise64" => &[Descriptor, SplitLong, Unused, UnsignedLong, Named(Advice)],
        "fadvise64_64" => &[
            Descriptor,
            SplitLong,
            Unused,
            SplitLong,
            Unused,
            Named(Advice),
        ],
        "fallocate" => &[
            Descriptor,
            Named(FallocateMode),
            SplitLong,
            Unused,
            SplitLong,
        ],
        "sync_file_range" => &[
            Descriptor,
            SplitLong,
            Unused,
            SplitLong,
            Unused,
            Named(SyncRangeFlags),
        ],
        "fanotify_mark" => &[Descriptor, Hex, SplitLong, Unused, Directory, Path],
        "statfs64" => &[Path, UnsignedLong, Address],
        "fstatfs64" => &[Descriptor, UnsignedLong, Address],
        "umount" => &[Path],
        "nice" => &[Int],
        "signal" => &[Signal, Address],
        "sigaction" => &[Signal, Address, Address],
        "sigprocmask" => &[Named(SignalMaskHow), Address, Address],
        "sigreturn" => &[],
        "socketcall" => &[Named(SocketCall), Address],
        // The groups of these have 16 bits.
        "getgroups" | "setgroups" => &[Int, Address],
        "getresuid" | "getresgid" => &[Address; 3],
        _ => return like_native(name),
    };
    Some(Prototype::new(parameters))
}

fn like_native(name: &str) -> Option<Prototype> {
    let native_name = match name {
        "mmap2" => "mmap",
        "_newselect" => "select",
        "ugetrlimit" => "getrlimit",
        "fstatat64" => "newfstatat",
        "getdents64" | "prlimit64" => name,
        _ => {
            let mut suffixes = ["_time64", "64", "32"].into_iter();
            suffixes
                .find_map(|suffix| name.strip_suffix(suffix))
                .unwrap_or(name)
        }
    };
    let mut prototype = describe_native(native_name)?;
    narrow(&mut prototype, name.ends_with("64"));
    Some(prototype)
}

/// A call whose name ends in 64 has times, limits and offsets of that width.
fn narrow(prototype: &mut Prototype, is_wide: bool) {
    for parameter in &mut prototype.parameters {
        let is_same = match *parameter {
            Pointer {
                to: Timespec | FileTimespecs | Itimerspec | Rlimit | LongInteger,
                ..
            } => is_wide,
            Pointer { to, .. } => to.is_same_on_i386(),
            Message { .. } => false,
            _ => true,
        };
        if !is_same {
            *parameter = Address;
        }
    }
    if let Some(commands) = &mut prototype.commands {
        for form in &mut commands.forms {
            narrow(&mut form.prototype, is_wide);
        }
    }
}
