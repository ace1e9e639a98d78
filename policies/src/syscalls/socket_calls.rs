//! The calls that the rules about sockets must tell apart, and that share an `Op` with others.

use std::sync::LazyLock;

use cordon_model::Syscall;

/// What a call is, where its `Op` does not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SocketCall {
    /// `poll`, `select` and their kin.
    Poll,
    EpollWait,
    EpollCreate,
    EpollControl,
    Listen,
    SetOption,
    /// Gets no work done by itself: it reads a clock or a state, or sets a timer or a signal mask.
    Bookkeeping,
    Other,
}

impl SocketCall {
    pub fn of(Syscall(id): Syscall) -> Self {
        static TABLE: LazyLock<Vec<SocketCall>> = LazyLock::new(|| {
            let names = (0..Syscall::IDS as u16).map(|id| Syscall(id).known_name());
            names.map(SocketCall::named).collect()
        });
        TABLE.get(usize::from(id)).copied().unwrap_or(Self::Other)
    }

    pub fn waits_for_descriptors(self) -> bool {
        matches!(self, Self::Poll | Self::EpollWait)
    }

    fn named(name: Option<&str>) -> Self {
        match name.unwrap_or_default() {
            "poll" | "ppoll" | "ppoll_time64" | "select" | "_newselect" | "pselect6"
            | "pselect6_time64" => Self::Poll,
            "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => Self::EpollWait,
            "epoll_create" | "epoll_create1" => Self::EpollCreate,
            "epoll_ctl" => Self::EpollControl,
            "listen" => Self::Listen,
            "setsockopt" => Self::SetOption,
            "clock_gettime" | "clock_gettime64" | "gettimeofday" | "time" | "times"
            | "getrusage" | "getppid" | "getsockopt" | "getpeername" | "rt_sigprocmask"
            | "rt_sigaction" | "timerfd_settime" | "setitimer" | "alarm" => Self::Bookkeeping,
            _ => Self::Other,
        }
    }
}
