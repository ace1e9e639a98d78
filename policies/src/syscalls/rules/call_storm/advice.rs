//! What to say about a storm of each call.

use cordon_model::linux::{
    FUTEX_CMD_MASK, FUTEX_LOCK_PI, FUTEX_LOCK_PI2, FUTEX_WAIT, FUTEX_WAIT_BITSET,
};
use cordon_model::{Op, Syscall};

use super::CallRole;
use crate::syscalls::fix::Fix;

pub const ON_TIME: &str = "This call takes more of the time than any other.";
pub const ON_WAIT: &str = "The program is held up in this call for most of the time.";

pub fn on_count(share_of_calls: f64) -> String {
    // Rounded down, since 100% would deny that there are others.
    let percent = (100.0 * share_of_calls).floor();
    format!("This is {percent}% of all calls.")
}

pub fn is_futex_wait(operation: u64) -> bool {
    matches!(
        operation & FUTEX_CMD_MASK,
        FUTEX_WAIT | FUTEX_WAIT_BITSET | FUTEX_LOCK_PI | FUTEX_LOCK_PI2
    )
}

/// For a call that is made too often, or takes too much CPU time.
pub fn for_call(syscall: Syscall, role: CallRole) -> &'static Fix {
    let name = syscall.known_name().unwrap_or_default();
    let by_name = BY_NAME.iter().find(|(names, _)| names.contains(&name));
    if let Some((_, fix)) = by_name {
        return fix;
    }
    match (syscall.signature().op, role) {
        (Op::Futex, CallRole::Other) => &WAKE_LESS,
        (Op::Futex | Op::Wait | Op::Accept, _) => &MORE_PER_WAKE_UP,
        (Op::Read, CallRole::Exchange) => &RECEIVE_MORE,
        (Op::Read | Op::ReadAt, _) => &READ_MORE,
        (Op::Write | Op::WriteAt | Op::Copy, _) => &WRITE_LESS_OFTEN,
        (Op::Identity | Op::Fstat, _) | (_, CallRole::Fstat) => &REMEMBER,
        (Op::Stat | Op::Access | Op::ReadLink, _) => &FEWER_PATHS,
        (Op::Open | Op::Close | Op::Change, _) => &FEWER_FILES,
        (Op::Sync, _) => &SYNC_LESS,
        (Op::ReadDir, _) => &LIST_LESS,
        _ => &CALL_LESS,
    }
}

/// For a call in which the program is held up.
pub fn for_wait(syscall: Syscall) -> &'static Fix {
    match (syscall.signature().op, syscall.known_name()) {
        (Op::Futex, _) => &OTHER_THREAD,
        (Op::Fcntl, _) | (_, Some("flock" | "semop" | "semtimedop")) => &LOCK_HOLDER,
        (Op::Sync, _) | (_, Some("sync" | "msync")) => &SLOW_SYNC,
        (Op::Connect, _) => &SLOW_CONNECT,
        (Op::Read | Op::Write | Op::Copy | Op::Wait | Op::Accept, _) => &OTHER_END,
        _ => &SLOW_CALL,
    }
}

const BY_NAME: &[(&[&str], Fix)] = &[
    (
        &["getppid"],
        Fix::new(
            "remember",
            "Ask once. To learn that the parent has died, use prctl(PR_SET_PDEATHSIG) or wait on a \
             pidfd.",
        ),
    ),
    (
        &["getrusage", "times", "sysinfo"],
        Fix::new(
            "sample",
            "Measure once for each batch or each second, and not for each item. For elapsed time, \
             CLOCK_MONOTONIC needs no system call.",
        ),
    ),
    (
        &["rt_sigprocmask", "sigprocmask"],
        Fix::new(
            "keep-mask",
            "Block the signals once, around the whole loop. sigsetjmp with a saved mask and \
             swapcontext make this call each time; _setjmp does not.",
        ),
    ),
    (
        &["rt_sigaction", "sigaction", "sigaltstack"],
        Fix::new("set-once", "Install the handler once, before the loop."),
    ),
    (
        &["alarm", "setitimer", "timer_settime", "timerfd_settime"],
        Fix::new(
            "keep-timer",
            "Keep the deadline in a variable, and set the timer again only when it fires or must \
             fire sooner.",
        ),
    ),
    (
        &["getrandom"],
        Fix::new(
            "draw-in-bulk",
            "Draw random bytes a few KiB at a time, or seed a generator once; for secrets, a \
             cryptographic one that is safe across fork.",
        ),
    ),
    (
        &["kill", "tgkill", "tkill", "rt_sigreturn"],
        Fix::new(
            "signal-less",
            "To learn that a process has ended, wait on a pidfd or with waitpid instead of probing \
             it with signal 0. To pass events, send one signal for a batch, or use an eventfd.",
        ),
    ),
    (
        &["ioctl"],
        Fix::new(
            "ask-less",
            "Keep an answer that seldom changes, such as a terminal's size, and set a mode only \
             when it differs. In place of FIONREAD, read what there is.",
        ),
    ),
    (
        &["flock", "fcntl", "fcntl64"],
        Fix::new(
            "set-once",
            "Take a lock once for a batch of work, and set a descriptor's flags once, when it is \
             opened.",
        ),
    ),
    (
        &["setsockopt", "getsockopt"],
        Fix::new(
            "set-once",
            "Set an option once for each socket, or on the listener, from which most are \
             inherited.",
        ),
    ),
    (
        &["unlink", "unlinkat", "rmdir"],
        Fix::new(
            "fewer-files",
            "Keep short-lived data in fewer files or on a tmpfs, or rename the folder aside and \
             remove it in the background.",
        ),
    ),
    (
        &["mmap", "munmap", "mprotect", "madvise", "mremap", "brk"],
        Fix::new(
            "keep-mappings",
            "Keep mappings and use them again, and change many pages with one call.",
        ),
    ),
    (
        &[
            "getxattr",
            "lgetxattr",
            "fgetxattr",
            "listxattr",
            "llistxattr",
        ],
        Fix::new(
            "skip-attributes",
            "If ACLs and security labels are not needed, turn off the option that reads them.",
        ),
    ),
];

const CALL_LESS: Fix = Fix::new(
    "call-less",
    "Move it out of the loop if its effect lasts, or do more with each call.",
);
const REMEMBER: Fix = Fix::new("remember", "Ask once, and keep the answer.");
const WAKE_LESS: Fix = Fix::new(
    "wake-less",
    "Wake a thread only if one is waiting, and once for a batch of items. If the threads also \
     sleep as often, give each more work at a time.",
);
const MORE_PER_WAKE_UP: Fix = Fix::new(
    "batch",
    "Handle all that is ready each time the thread wakes, and wait only when there is no more.",
);
const RECEIVE_MORE: Fix = Fix::new(
    "batch",
    "Each call gets little. Have the sender pass more at a time, or take many datagrams at once \
     with recvmmsg.",
);
const READ_MORE: Fix = Fix::new(
    "read-more",
    "Read larger ranges at a time, cache the parts that are read again, or map the file.",
);
const WRITE_LESS_OFTEN: Fix = Fix::new(
    "write-less-often",
    "See whether the program needs to write this often.",
);
const FEWER_PATHS: Fix = Fix::new(
    "fewer-paths",
    "Look at fewer paths: list the folder once instead of trying names, skip the folders that do \
     not matter, or keep an index.",
);
const FEWER_FILES: Fix = Fix::new(
    "fewer-files",
    "The cost is for each file and not each byte, so keep the data in fewer and larger files.",
);
const SYNC_LESS: Fix = Fix::new(
    "sync-less",
    "Sync once for a batch of changes, where the program can repeat a batch that is lost.",
);
const LIST_LESS: Fix = Fix::new(
    "list-less",
    "Keep the listing and watch the folder with inotify, or skip the folders that do not matter.",
);

const OTHER_THREAD: Fix = Fix::new(
    "other-thread",
    "It waits for another thread or process, so see what that one does meanwhile.",
);
const LOCK_HOLDER: Fix = Fix::new(
    "lock-holder",
    "Another process holds the lock. Find it with lslocks or ipcs, and have it let go sooner.",
);
const SLOW_SYNC: Fix = Fix::new(
    "slow-sync",
    "It waits for the disk. Start the writing earlier with sync_file_range, or go on with other \
     work meanwhile.",
);
const SLOW_CONNECT: Fix = Fix::new(
    "slow-connect",
    "The peer is slow to accept. Look for lost packets, or a full backlog on its listener.",
);
const OTHER_END: Fix = Fix::new(
    "other-end",
    "The time is spent at the other end: by the peer, the network or the disk. Trace that next, or \
     go on with other work meanwhile.",
);
const SLOW_CALL: Fix = Fix::new(
    "slow-call",
    "Look at the device or the file system that it waits for, or make the call in another thread.",
);
