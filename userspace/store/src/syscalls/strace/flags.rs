//! Flags and other named constants, as x86-64 numbers them, whichever architecture made the log.

use std::sync::LazyLock;

use cordon_model::linux;

use super::constants::ByName;
use super::numbers::{number, split_while};
use super::syntax::comment_length;

/// For a name that no rule asks about. It must not pass for one that is 0.
const OTHER_FLAG: u64 = 1 << 31;

macro_rules! from_libc {
    ($($name:ident)*) => { [$((stringify!($name), libc::$name as u32 as u64)),*] };
}

const IN_LIBC: &[(&str, u64)] = &from_libc!(
    O_RDONLY O_WRONLY O_RDWR O_CREAT O_EXCL O_NOCTTY O_TRUNC O_APPEND O_NONBLOCK O_DSYNC O_DIRECT
    O_DIRECTORY O_NOFOLLOW O_NOATIME O_CLOEXEC O_SYNC O_PATH O_TMPFILE
    AT_SYMLINK_NOFOLLOW AT_REMOVEDIR AT_NO_AUTOMOUNT AT_EMPTY_PATH AT_EACCESS AT_STATX_SYNC_AS_STAT
    F_OK X_OK W_OK R_OK SEEK_SET SEEK_CUR SEEK_END SEEK_DATA SEEK_HOLE
    F_DUPFD F_GETFD F_SETFD F_GETFL F_SETFL F_GETLK F_SETLK F_SETLKW F_OFD_GETLK F_OFD_SETLK
    F_OFD_SETLKW F_DUPFD_CLOEXEC F_SETPIPE_SZ F_GETPIPE_SZ LOCK_SH LOCK_EX LOCK_NB LOCK_UN
    CLOSE_RANGE_UNSHARE CLOSE_RANGE_CLOEXEC
    TCGETS TCGETS2 TIOCGWINSZ TIOCGPGRP FIONREAD FIONBIO FIOCLEX FIONCLEX FIOASYNC
    STATX_TYPE STATX_MODE STATX_NLINK STATX_UID STATX_GID STATX_ATIME STATX_MTIME STATX_CTIME
    STATX_INO STATX_SIZE STATX_BLOCKS STATX_BASIC_STATS STATX_BTIME STATX_MNT_ID

    AF_UNIX AF_LOCAL AF_INET AF_INET6 AF_NETLINK AF_PACKET AF_VSOCK
    PF_UNIX PF_LOCAL PF_INET PF_INET6 PF_NETLINK PF_PACKET
    SOCK_STREAM SOCK_DGRAM SOCK_RAW SOCK_SEQPACKET SOCK_NONBLOCK SOCK_CLOEXEC
    MSG_OOB MSG_PEEK MSG_TRUNC MSG_DONTWAIT MSG_EOR MSG_WAITALL MSG_ERRQUEUE MSG_NOSIGNAL MSG_MORE
    MSG_WAITFORONE MSG_FASTOPEN MSG_CMSG_CLOEXEC SHUT_RD SHUT_WR SHUT_RDWR
    SOL_SOCKET SOL_IP SOL_IPV6 SOL_TCP SOL_UDP IPPROTO_IP IPPROTO_IPV6 IPPROTO_TCP IPPROTO_UDP
    SO_REUSEADDR SO_REUSEPORT SO_TYPE SO_ERROR SO_BROADCAST SO_SNDBUF SO_RCVBUF SO_KEEPALIVE
    SO_LINGER SO_PEERCRED SO_RCVTIMEO SO_SNDTIMEO IP_TOS IP_RECVERR IPV6_V6ONLY
    TCP_NODELAY TCP_MAXSEG TCP_CORK TCP_KEEPIDLE TCP_KEEPINTVL TCP_KEEPCNT TCP_DEFER_ACCEPT TCP_INFO
    TCP_QUICKACK TCP_USER_TIMEOUT TCP_FASTOPEN

    POLLIN POLLPRI POLLOUT POLLERR POLLHUP POLLNVAL POLLRDNORM POLLRDBAND POLLWRNORM POLLWRBAND
    POLLRDHUP EPOLL_CTL_ADD EPOLL_CTL_DEL EPOLL_CTL_MOD
    EPOLLIN EPOLLPRI EPOLLOUT EPOLLERR EPOLLHUP EPOLLRDNORM EPOLLRDBAND EPOLLWRNORM EPOLLWRBAND
    EPOLLRDHUP EPOLLEXCLUSIVE EPOLLWAKEUP EPOLLONESHOT EPOLLET
    CLOCK_REALTIME CLOCK_MONOTONIC CLOCK_PROCESS_CPUTIME_ID CLOCK_THREAD_CPUTIME_ID
    CLOCK_MONOTONIC_RAW CLOCK_REALTIME_COARSE CLOCK_MONOTONIC_COARSE CLOCK_BOOTTIME CLOCK_TAI
    CLOCK_REALTIME_ALARM CLOCK_BOOTTIME_ALARM TIMER_ABSTIME
    FUTEX_WAIT FUTEX_WAKE FUTEX_REQUEUE FUTEX_CMP_REQUEUE FUTEX_WAKE_OP FUTEX_LOCK_PI FUTEX_LOCK_PI2
    FUTEX_UNLOCK_PI FUTEX_TRYLOCK_PI FUTEX_WAIT_BITSET FUTEX_WAKE_BITSET FUTEX_WAIT_REQUEUE_PI
    FUTEX_CMP_REQUEUE_PI FUTEX_PRIVATE_FLAG FUTEX_CLOCK_REALTIME

    PROT_NONE PROT_READ PROT_WRITE PROT_EXEC
    MAP_SHARED MAP_PRIVATE MAP_FIXED MAP_ANONYMOUS MAP_32BIT MAP_GROWSDOWN MAP_DENYWRITE MAP_LOCKED
    MAP_NORESERVE MAP_POPULATE MAP_STACK MAP_HUGETLB MAP_FIXED_NOREPLACE MAP_FILE
    MREMAP_MAYMOVE MREMAP_FIXED MS_ASYNC MS_INVALIDATE MS_SYNC
    SYNC_FILE_RANGE_WAIT_BEFORE SYNC_FILE_RANGE_WRITE SYNC_FILE_RANGE_WAIT_AFTER
    MADV_NORMAL MADV_RANDOM MADV_SEQUENTIAL MADV_WILLNEED MADV_DONTNEED MADV_FREE MADV_REMOVE
    MADV_DONTFORK MADV_DOFORK MADV_HUGEPAGE MADV_NOHUGEPAGE MADV_DONTDUMP MADV_DODUMP MADV_COLD
    MADV_WIPEONFORK MADV_PAGEOUT MADV_POPULATE_READ MADV_POPULATE_WRITE

    CLONE_VM CLONE_FS CLONE_FILES CLONE_SIGHAND CLONE_PIDFD CLONE_PTRACE CLONE_VFORK CLONE_PARENT
    CLONE_THREAD CLONE_NEWNS CLONE_SYSVSEM CLONE_SETTLS CLONE_PARENT_SETTID CLONE_CHILD_CLEARTID
    CLONE_UNTRACED CLONE_CHILD_SETTID CLONE_NEWCGROUP CLONE_NEWUTS CLONE_NEWIPC CLONE_NEWUSER
    CLONE_NEWPID CLONE_NEWNET SIGCHLD
    P_ALL P_PID P_PGID P_PIDFD WNOHANG WUNTRACED WSTOPPED WEXITED WCONTINUED WNOWAIT __WALL __WCLONE
);

/// Those that libc lacks, or numbers otherwise than the kernel.
const OTHERS: &[(&str, u64)] = &[
    ("O_LARGEFILE", 0o100000),
    ("PF_FILE", libc::PF_UNIX as u64),
    ("SO_RCVTIMEO_OLD", libc::SO_RCVTIMEO as u64),
    ("SO_SNDTIMEO_OLD", libc::SO_SNDTIMEO as u64),
    ("F_SETLK64", libc::F_SETLK as u64),
    ("F_SETLKW64", libc::F_SETLKW as u64),
    (
        "STATX_ALL",
        linux::STATX_BASIC_STATS | libc::STATX_BTIME as u64,
    ),
    ("CLONE_DETACHED", 0x40_0000),
    ("CLONE_CLEAR_SIGHAND", 1 << 32),
    ("CLONE_INTO_CGROUP", 1 << 33),
];

/// Names and numbers joined by `|`. With `-X verbose`, a number has its names in a comment.
pub fn flags(mut text: &[u8]) -> u64 {
    let mut all = 0;
    loop {
        let (word, rest) = split_word(text);
        let mut value = value_of(word).unwrap_or(OTHER_FLAG);
        text = rest;
        if let Some(comment) = text.strip_prefix(b" /* ") {
            let (names, rest) = comment.split_at(comment_length(comment));
            value = value_of_names(names).unwrap_or(value);
            text = rest;
        }
        // An ioctl with two meanings is written `A or B`.
        if let Some(other_meaning) = text.strip_prefix(b" or ") {
            text = other_meaning;
            continue;
        }
        all |= value;
        match text.strip_prefix(b"|") {
            Some(rest) => text = rest,
            None => return all,
        }
    }
}

/// A name has no small letters, so it ends where one of strace's own messages breaks in.
fn split_word(text: &[u8]) -> (&[u8], &[u8]) {
    match text {
        [b'A'..=b'Z' | b'_', ..] => split_while(
            text,
            |byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'),
        ),
        _ => split_while(text, |byte| !matches!(byte, b'|' | b' ')),
    }
}

/// `None` unless they are all known.
fn value_of_names(comment: &[u8]) -> Option<u64> {
    let mut all = 0;
    for name in comment.strip_suffix(b" */")?.split(|&byte| byte == b'|') {
        all |= value_named(name)?;
    }
    Some(all)
}

fn value_of(word: &[u8]) -> Option<u64> {
    match number(word) {
        Some(value) => Some(value as u64),
        None => value_named(word),
    }
}

fn value_named(name: &[u8]) -> Option<u64> {
    static VALUES: ByName<u64> = LazyLock::new(|| {
        let all = IN_LIBC.iter().chain(OTHERS);
        all.map(|&(name, value)| (name.as_bytes(), value)).collect()
    });
    match name.strip_suffix(b"_PRIVATE") {
        Some(operation) if name.starts_with(b"FUTEX_") => {
            Some(VALUES.get(operation)? | libc::FUTEX_PRIVATE_FLAG as u64)
        }
        _ => VALUES.get(name).copied(),
    }
}
