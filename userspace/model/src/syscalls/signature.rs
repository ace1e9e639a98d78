//! What each system call does, and which of its arguments are worth keeping.

use std::sync::LazyLock;

use super::syscall::Syscall;

/// A family of calls that analysis treats alike.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Op {
    Open,
    Close,
    CloseRange,
    Dup,
    Fcntl,
    /// Reads at the file position, or from a socket.
    Read,
    Write,
    /// Reads at a given offset.
    ReadAt,
    WriteAt,
    Seek,
    Sync,
    ReadDir,
    /// Stats a path, or its descriptor when the path is empty.
    Stat,
    Fstat,
    /// Asks something else about a path.
    Access,
    ReadLink,
    /// Makes, removes or alters what a path names.
    Change,
    /// Alters an open file otherwise than by writing to it.
    Alter,
    Hint,
    /// Moves data from the second descriptor to the first, inside the kernel.
    Copy,
    /// Gives an answer that changes only when the process itself changes it.
    Identity,
    /// Changes such an answer.
    SetIdentity,
    Chdir,
    Exec,
    /// Starts a process or a thread.
    Spawn,
    /// Returns a socket.
    Socket,
    Accept,
    Connect,
    Bind,
    /// Asks for a socket's own address.
    SocketName,
    /// Makes two descriptors.
    Pipe,
    SocketPair,
    /// Returns a descriptor that carries notifications, not data.
    Notifier,
    /// Blocks until something else happens.
    Wait,
    /// Waits for time to pass.
    Sleep,
    Yield,
    Futex,
    Map,
    Ioctl,
    /// Returns to interrupted code; its result is that code's register, not a verdict.
    SignalReturn,
    #[default]
    Other,
}

/// The field of a call that an argument fills.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arg {
    Fd,
    Fd2,
    Len,
    Offset,
    Flags,
    Path,
    Path2,
    /// Points to where the kernel puts two new descriptors, which fill both descriptor fields.
    Pair,
    /// Points to a timeout in seconds and nanoseconds.
    Timespec,
    /// Points to a timeout in seconds and microseconds.
    Timeval,
    /// Points to a socket address. The next argument is its length.
    Address,
    /// Points to where the kernel puts a socket address. The next argument points to its length.
    ReturnedAddress,
    /// Points to a socket option's value. One that is an `int` fills the length, and any other
    /// leaves [`Args::UNREAD_OPTION`](super::call::Args::UNREAD_OPTION) there.
    OptionValue,
    /// Points to a `struct epoll_event`, whose events fill the length, except in a removal.
    EpollEvent,
    /// Points to an array of `struct pollfd`. If that has one entry, its descriptor and its events
    /// fill the descriptor and the flags.
    PollFds,
    /// Points to a `struct clone_args`. Its flags and exit signal fill the flags, as for `clone`.
    CloneArgs,
    Skip,
}

/// What a system call does, and where its arguments are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signature {
    pub op: Op,
    /// Only a socket takes it.
    pub is_for_sockets: bool,
    /// In the order that the call takes them. Beside a path, a descriptor is the directory it
    /// starts from.
    pub args: &'static [Arg],
    /// A bit for each of those.
    arg_bits: u32,
}

impl Signature {
    pub fn position(&self, arg: Arg) -> Option<usize> {
        self.args.iter().position(|&candidate| candidate == arg)
    }

    #[inline]
    pub fn takes(&self, arg: Arg) -> bool {
        self.arg_bits & 1 << arg as u32 != 0
    }
}

impl Syscall {
    #[inline]
    pub fn signature(self) -> Signature {
        static TABLE: LazyLock<Vec<Signature>> = LazyLock::new(|| {
            (0..Syscall::IDS as u16)
                .map(|id| describe(Syscall(id)))
                .collect()
        });
        TABLE.get(usize::from(self.0)).copied().unwrap_or_default()
    }
}

fn describe(syscall: Syscall) -> Signature {
    use Arg::*;
    let name = syscall.known_name().unwrap_or_default();
    let (op, args): (Op, &[Arg]) = match name {
        // i386 passes these arguments in memory, or split across registers.
        "mmap" | "fallocate" if syscall.is_32_bit() => (Op::Other, &[]),
        "sync_file_range" if syscall.is_32_bit() => {
            (Op::Sync, &[Fd, Skip, Skip, Skip, Skip, Flags])
        }
        "select" if syscall.is_32_bit() => (Op::Wait, &[]),
        "open" => (Op::Open, &[Path, Flags]),
        "creat" => (Op::Open, &[Path]),
        "openat" => (Op::Open, &[Fd, Path, Flags]),
        "openat2" => (Op::Open, &[Fd, Path]),
        "close" => (Op::Close, &[Fd]),
        "close_range" => (Op::CloseRange, &[Fd, Fd2, Flags]),
        "dup" => (Op::Dup, &[Fd]),
        "dup2" => (Op::Dup, &[Fd, Fd2]),
        "dup3" => (Op::Dup, &[Fd, Fd2, Flags]),
        "fcntl" | "fcntl64" => (Op::Fcntl, &[Fd, Flags]),
        "read" => (Op::Read, &[Fd, Skip, Len]),
        "recvfrom" | "recv" => (Op::Read, &[Fd, Skip, Len, Flags]),
        "readv" => (Op::Read, &[Fd]),
        "recvmsg" => (Op::Read, &[Fd, Skip, Flags]),
        "write" => (Op::Write, &[Fd, Skip, Len]),
        "send" => (Op::Write, &[Fd, Skip, Len, Flags]),
        // The length of the address is kept as the offset: only a datagram has one.
        "sendto" => (Op::Write, &[Fd, Skip, Len, Flags, Address, Offset]),
        "writev" => (Op::Write, &[Fd]),
        "sendmsg" => (Op::Write, &[Fd, Skip, Flags]),
        "pread64" => (Op::ReadAt, &[Fd, Skip, Len, Offset]),
        "preadv" | "preadv2" => (Op::ReadAt, &[Fd, Skip, Skip, Offset]),
        "pwrite64" => (Op::WriteAt, &[Fd, Skip, Len, Offset]),
        "pwritev" | "pwritev2" => (Op::WriteAt, &[Fd, Skip, Skip, Offset]),
        "lseek" => (Op::Seek, &[Fd, Offset, Flags]),
        "_llseek" => (Op::Seek, &[Fd, Skip, Offset, Skip, Flags]),
        "fsync" | "fdatasync" | "syncfs" => (Op::Sync, &[Fd]),
        "sync_file_range" => (Op::Sync, &[Fd, Skip, Skip, Flags]),
        "msync" => (Op::Sync, &[Skip, Len, Flags]),
        "getdents" | "getdents64" => (Op::ReadDir, &[Fd, Skip, Len]),
        "stat" | "lstat" | "stat64" | "lstat64" => (Op::Stat, &[Path]),
        "newfstatat" | "fstatat64" => (Op::Stat, &[Fd, Path, Skip, Flags]),
        // The mask of fields that it asks for is kept as the length.
        "statx" => (Op::Stat, &[Fd, Path, Flags, Len]),
        "fstat" | "fstat64" => (Op::Fstat, &[Fd]),
        "chdir" => (Op::Chdir, &[Path]),
        "fchdir" => (Op::Chdir, &[Fd]),
        "execve" => (Op::Exec, &[Path]),
        "execveat" => (Op::Exec, &[Fd, Path, Skip, Skip, Flags]),
        "socket" => (Op::Socket, &[Len, Flags]),
        "socketpair" => (Op::SocketPair, &[Len, Flags, Skip, Pair]),
        "pipe" | "pipe2" => (Op::Pipe, &[Pair]),
        "accept" => (Op::Accept, &[Fd, ReturnedAddress]),
        "accept4" => (Op::Accept, &[Fd, ReturnedAddress, Skip, Flags]),
        "connect" => (Op::Connect, &[Fd, Address]),
        "bind" => (Op::Bind, &[Fd, Address]),
        "getsockname" => (Op::SocketName, &[Fd, ReturnedAddress]),
        // The level is kept as the second descriptor, and the option as the flags.
        "setsockopt" => (Op::Other, &[Fd, Fd2, Flags, OptionValue]),
        "getsockopt" => (Op::Other, &[Fd, Fd2, Flags]),
        "eventfd" | "eventfd2" | "timerfd_create" | "signalfd" | "signalfd4" | "inotify_init"
        | "inotify_init1" | "epoll_create" | "epoll_create1" | "pidfd_open" | "userfaultfd" => {
            (Op::Notifier, &[])
        }
        // A wait keeps its timeout as the offset, where that is a number of milliseconds.
        "poll" => (Op::Wait, &[PollFds, Len, Offset]),
        "epoll_wait" | "epoll_pwait" => (Op::Wait, &[Fd, Skip, Len, Offset]),
        "epoll_pwait2" => (Op::Wait, &[Fd, Skip, Len, Timespec]),
        "ppoll" | "ppoll_time64" => (Op::Wait, &[PollFds, Len, Timespec]),
        "select" | "_newselect" => (Op::Wait, &[Len, Skip, Skip, Skip, Timeval]),
        "pselect6" | "pselect6_time64" => (Op::Wait, &[Len, Skip, Skip, Skip, Timespec]),
        "rt_sigtimedwait" | "rt_sigtimedwait_time64" => (Op::Wait, &[Skip, Skip, Timespec]),
        "pause" | "rt_sigsuspend" => (Op::Wait, &[]),
        // The child that is waited for is kept as the second descriptor.
        "wait4" | "waitpid" => (Op::Wait, &[Fd2, Skip, Flags]),
        "waitid" => (Op::Wait, &[Len, Fd2, Skip, Flags]),
        "nanosleep" => (Op::Sleep, &[Timespec]),
        // The clock is kept as the second descriptor.
        "clock_nanosleep" | "clock_nanosleep_time64" => (Op::Sleep, &[Fd2, Flags, Timespec]),
        "clock_gettime" | "clock_gettime64" => (Op::Other, &[Flags]),
        "sched_yield" => (Op::Yield, &[]),
        "rt_sigreturn" | "sigreturn" => (Op::SignalReturn, &[]),
        "getpid" | "gettid" | "getuid" | "geteuid" | "getgid" | "getegid" | "getuid32"
        | "geteuid32" | "getgid32" | "getegid32" | "getpgrp" | "getcwd" | "uname" => {
            (Op::Identity, &[])
        }
        "setuid" | "setgid" | "setreuid" | "setregid" | "setresuid" | "setresgid" | "setuid32"
        | "setgid32" | "setreuid32" | "setregid32" | "setresuid32" | "setresgid32" | "setpgid"
        | "setsid" | "sethostname" | "unshare" | "setns" => (Op::SetIdentity, &[]),
        "access" => (Op::Access, &[Path, Flags]),
        "faccessat" | "faccessat2" => (Op::Access, &[Fd, Path, Flags]),
        "readlink" => (Op::ReadLink, &[Path]),
        "readlinkat" => (Op::ReadLink, &[Fd, Path]),
        "statfs" | "statfs64" | "getxattr" | "lgetxattr" | "listxattr" | "llistxattr"
        | "chroot" => (Op::Other, &[Path]),
        "unlink" | "mkdir" | "rmdir" | "chmod" | "chown" | "lchown" | "truncate" | "setxattr"
        | "lsetxattr" | "utime" | "utimes" | "mknod" => (Op::Change, &[Path]),
        "unlinkat" => (Op::Change, &[Fd, Path, Flags]),
        "mkdirat" | "fchmodat" | "fchownat" | "utimensat" | "mknodat" => (Op::Change, &[Fd, Path]),
        "rename" | "link" => (Op::Change, &[Path, Path2]),
        "renameat" | "renameat2" | "linkat" => (Op::Change, &[Fd, Path, Fd2, Path2]),
        "symlink" => (Op::Change, &[Path2, Path]),
        "symlinkat" => (Op::Change, &[Path2, Fd, Path]),
        "sendfile" | "sendfile64" => (Op::Copy, &[Fd, Fd2, Skip, Len]),
        "copy_file_range" | "splice" => (Op::Copy, &[Fd2, Skip, Fd, Skip, Len, Flags]),
        "sendmmsg" | "recvmmsg" => (Op::Other, &[Fd, Skip, Len, Flags]),
        // The protection is kept as the second descriptor.
        "mmap" | "mmap2" => (Op::Map, &[Skip, Len, Fd2, Flags, Fd, Offset]),
        // These keep the address as the offset, and mremap keeps the new size as the length.
        "munmap" => (Op::Other, &[Offset, Len]),
        "madvise" => (Op::Other, &[Offset, Len, Flags]),
        "mremap" => (Op::Other, &[Offset, Skip, Len, Flags]),
        "brk" => (Op::Other, &[Offset]),
        "mprotect" => (Op::Other, &[Skip, Len, Flags]),
        "ioctl" => (Op::Ioctl, &[Fd, Flags]),
        "flock" | "shutdown" => (Op::Other, &[Fd, Flags]),
        "epoll_ctl" => (Op::Other, &[Fd, Flags, Fd2, EpollEvent]),
        "ftruncate" | "ftruncate64" => (Op::Alter, &[Fd, Len]),
        "listen" | "getpeername" | "fstatfs" | "fstatfs64" | "fgetxattr" | "flistxattr" => {
            (Op::Other, &[Fd])
        }
        "fchmod" | "fchown" | "fallocate" | "fsetxattr" => (Op::Alter, &[Fd]),
        "fadvise64" | "fadvise64_64" | "readahead" => (Op::Hint, &[Fd]),
        // The address is kept as the offset, and the value as the length. Only the operations that
        // wait have a timeout.
        "futex" | "futex_time64" => (Op::Futex, &[Offset, Flags, Len, Timespec]),
        "clone" => (Op::Spawn, &[Flags]),
        "clone3" => (Op::Spawn, &[CloneArgs]),
        "fork" | "vfork" => (Op::Spawn, &[]),
        "exit" | "exit_group" => (Op::Other, &[Flags]),
        _ => (Op::Other, &[]),
    };
    let is_for_sockets = matches!(
        name,
        "send" | "sendto" | "sendmsg" | "recv" | "recvfrom" | "recvmsg"
    );
    Signature {
        op,
        is_for_sockets,
        args,
        arg_bits: args.iter().fold(0, |bits, &arg| bits | 1 << arg as u32),
    }
}
