//! The distinctions among calls that matter to waits, and that [`Op`](cordon_model::Op) lacks.

use std::sync::LazyLock;

use cordon_model::Syscall;

/// What a call means for the judging of waits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CallKind {
    Poll,
    Epoll,
    ChildWait,
    SignalWait,
    /// Goes on with a sleep or a poll that a stop interrupted.
    Restart,
    /// Waits for messages, completions or a semaphore that the trace does not follow.
    QueueWait,
    /// Receives like a read, and `SendMany` sends like a write.
    ReceiveMany,
    SendMany,
    Listen,
    MakeNode,
    /// Waits for a lock on a file, or for the disk.
    LockOrSync,
    #[default]
    Other,
}

impl CallKind {
    pub fn of(syscall: Syscall) -> Self {
        static TABLE: LazyLock<Vec<CallKind>> = LazyLock::new(|| {
            let ids = 0..Syscall::IDS as u16;
            ids.map(|id| CallKind::by_name(Syscall(id))).collect()
        });
        let kind = TABLE.get(usize::from(syscall.0));
        kind.copied().unwrap_or_default()
    }

    fn by_name(syscall: Syscall) -> Self {
        let name = syscall.known_name().unwrap_or_default();
        match name.trim_end_matches("_time64") {
            "poll" | "ppoll" | "select" | "_newselect" | "pselect6" => Self::Poll,
            "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => Self::Epoll,
            "wait4" | "waitid" | "waitpid" => Self::ChildWait,
            "pause" | "rt_sigsuspend" | "sigsuspend" | "rt_sigtimedwait" => Self::SignalWait,
            "restart_syscall" => Self::Restart,
            "io_uring_enter" | "io_getevents" | "io_pgetevents" | "msgrcv" | "msgsnd" | "semop"
            | "semtimedop" | "mq_timedreceive" | "mq_timedsend" | "futex_waitv" | "futex_wait" => {
                Self::QueueWait
            }
            "recvmmsg" => Self::ReceiveMany,
            "sendmmsg" => Self::SendMany,
            "listen" => Self::Listen,
            "mknod" | "mknodat" => Self::MakeNode,
            "flock" | "fcntl" | "fcntl64" | "sync" | "msync" => Self::LockOrSync,
            _ => Self::Other,
        }
    }
}
