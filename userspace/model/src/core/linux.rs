//! The constants of x86-64 Linux that analysis looks at. Imported logs are translated to them by
//! name.

pub const PAGE_BYTES: u64 = 4096;
pub const ROOT_UID: u32 = 0;
pub const MAX_ERRNO: i64 = 4095;
/// `PATH_MAX`.
pub const MAX_PATH_BYTES: usize = 4096;
/// By default, Linux gives out ports from here on to sockets that ask for none.
pub const FIRST_EPHEMERAL_PORT: u16 = 32768;

pub const AT_FDCWD: i32 = -100;
pub const AT_SYMLINK_NOFOLLOW: u64 = 0x100;

pub const ENOENT: i32 = 2;
pub const EINTR: i32 = 4;
pub const EBADF: i32 = 9;
pub const EAGAIN: i32 = 11;
pub const EACCES: i32 = 13;
pub const EEXIST: i32 = 17;
pub const ENOTDIR: i32 = 20;
pub const ENFILE: i32 = 23;
pub const EMFILE: i32 = 24;
pub const EISCONN: i32 = 106;
pub const ETIMEDOUT: i32 = 110;
pub const ECONNREFUSED: i32 = 111;
pub const EINPROGRESS: i32 = 115;

pub const CLONE_THREAD: u64 = 0x10000;
pub const WNOHANG: u64 = 1;

pub const O_WRONLY: u64 = 0o1;
pub const O_RDWR: u64 = 0o2;
pub const O_CREAT: u64 = 0o100;
pub const O_TRUNC: u64 = 0o1000;
pub const O_APPEND: u64 = 0o2000;
pub const O_DSYNC: u64 = 0o10000;
pub const O_DIRECT: u64 = 0o40000;
pub const O_DIRECTORY: u64 = 0o200000;
pub const O_SYNC: u64 = 0o4010000;

pub const MS_SYNC: u64 = 4;
pub const SYNC_FILE_RANGE_WAIT_AFTER: u64 = 4;

pub const SEEK_SET: u64 = 0;
pub const SEEK_CUR: u64 = 1;
pub const SEEK_END: u64 = 2;

pub const F_DUPFD: u64 = 0;
pub const F_GETFD: u64 = 1;
pub const F_SETFD: u64 = 2;
pub const F_GETFL: u64 = 3;
pub const F_SETFL: u64 = 4;
pub const F_SETLK: u64 = 6;
pub const F_SETLKW: u64 = 7;
pub const F_OFD_SETLK: u64 = 37;
pub const F_OFD_SETLKW: u64 = 38;
pub const F_DUPFD_CLOEXEC: u64 = 1030;
pub const CLOSE_RANGE_CLOEXEC: u64 = 4;
pub const TCGETS: u64 = 0x5401;
pub const TCGETS2: u64 = 0x802c_542a;

pub const SOCK_STREAM: u64 = 1;
pub const SOCK_DGRAM: u64 = 2;
pub const SOCK_RAW: u64 = 3;
pub const SOCK_SEQPACKET: u64 = 5;
pub const SOCK_TYPE_MASK: u64 = 0xf;
pub const MSG_PEEK: u64 = 2;
pub const MSG_MORE: u64 = 0x8000;
pub const AF_INET: u64 = 2;
pub const AF_INET6: u64 = 10;
pub const AF_NETLINK: u64 = 16;
pub const IPPROTO_TCP: u64 = 6;
pub const TCP_NODELAY: u64 = 1;
pub const TCP_CORK: u64 = 3;
pub const EPOLL_CTL_DEL: u64 = 2;
pub const EPOLL_CTL_MOD: u64 = 3;
pub const EPOLLOUT: u64 = 4;
pub const EPOLLONESHOT: u64 = 1 << 30;

pub const STATX_TYPE: u64 = 0x1;
pub const STATX_MODE: u64 = 0x2;
pub const STATX_INO: u64 = 0x100;
pub const STATX_BASIC_STATS: u64 = 0x7ff;

pub const PROT_WRITE: u64 = 2;
pub const MAP_FIXED: u64 = 0x10;
pub const MAP_ANONYMOUS: u64 = 0x20;
pub const MAP_STACK: u64 = 0x2_0000;
pub const MADV_DONTNEED: u64 = 4;

pub const FUTEX_WAIT: u64 = 0;
pub const FUTEX_WAKE: u64 = 1;
pub const FUTEX_LOCK_PI: u64 = 6;
pub const FUTEX_UNLOCK_PI: u64 = 7;
pub const FUTEX_WAIT_BITSET: u64 = 9;
pub const FUTEX_WAKE_BITSET: u64 = 10;
pub const FUTEX_LOCK_PI2: u64 = 13;
pub const FUTEX_CMD_MASK: u64 = 0x7f;

pub const CLOCK_PROCESS_CPUTIME_ID: i32 = 2;
pub const CLOCK_THREAD_CPUTIME_ID: i32 = 3;
pub const CLOCK_REALTIME_COARSE: i32 = 5;
pub const CLOCK_MONOTONIC_COARSE: i32 = 6;
pub const TIMER_ABSTIME: u64 = 1;

pub const SIGILL: i32 = 4;
pub const SIGTRAP: i32 = 5;
pub const SIGABRT: i32 = 6;
pub const SIGBUS: i32 = 7;
pub const SIGFPE: i32 = 8;
pub const SIGSEGV: i32 = 11;
pub const SIGCHLD: i32 = 17;
pub const SIGSYS: i32 = 31;

pub const SI_USER: i32 = 0;
pub const SI_KERNEL: i32 = 0x80;
pub const SI_QUEUE: i32 = -1;
pub const SI_TIMER: i32 = -2;
pub const SI_TKILL: i32 = -6;

/// From signal 1 on. The real-time signals are named as strace names them.
#[rustfmt::skip]
const SIGNAL_NAMES: [&str; 64] = [
    "SIGHUP", "SIGINT", "SIGQUIT", "SIGILL", "SIGTRAP", "SIGABRT", "SIGBUS", "SIGFPE", "SIGKILL",
    "SIGUSR1", "SIGSEGV", "SIGUSR2", "SIGPIPE", "SIGALRM", "SIGTERM", "SIGSTKFLT", "SIGCHLD",
    "SIGCONT", "SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU", "SIGURG", "SIGXCPU", "SIGXFSZ",
    "SIGVTALRM", "SIGPROF", "SIGWINCH", "SIGIO", "SIGPWR", "SIGSYS", "SIGRTMIN", "SIGRT_1",
    "SIGRT_2", "SIGRT_3", "SIGRT_4", "SIGRT_5", "SIGRT_6", "SIGRT_7", "SIGRT_8", "SIGRT_9",
    "SIGRT_10", "SIGRT_11", "SIGRT_12", "SIGRT_13", "SIGRT_14", "SIGRT_15", "SIGRT_16", "SIGRT_17",
    "SIGRT_18", "SIGRT_19", "SIGRT_20", "SIGRT_21", "SIGRT_22", "SIGRT_23", "SIGRT_24", "SIGRT_25",
    "SIGRT_26", "SIGRT_27", "SIGRT_28", "SIGRT_29", "SIGRT_30", "SIGRT_31", "SIGRT_32",
];

/// Such as `SIGSEGV`.
pub fn signal_name(number: i32) -> Option<&'static str> {
    let index = usize::try_from(number).ok()?.checked_sub(1)?;
    SIGNAL_NAMES.get(index).copied()
}

/// The reverse of [`signal_name`].
pub fn signal_number(name: &str) -> Option<i32> {
    let index = SIGNAL_NAMES.iter().position(|known| *known == name)?;
    Some(index as i32 + 1)
}
