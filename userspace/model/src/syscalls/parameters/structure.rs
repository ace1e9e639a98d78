//! What a pointer argument can point to.

/// strace shows so many items of an array.
const MOST_ITEMS: u16 = 32;

/// Something that is laid out as the x86-64 kernel has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Structure {
    Integer,
    /// An `int` that is the length of a socket address.
    AddressLength,
    LongInteger,
    PointerValue,
    GroupId,
    SignalValue,
    DescriptorPair,
    WaitStatus,
    OpenHow,
    /// A `struct stat` up to its size, which is as much as strace shows.
    Stat,
    /// Likewise.
    Statx,
    Statfs,
    Flock,
    Iovec,
    PollFd,
    EpollEvent,
    Timespec,
    Timeval,
    /// Two of `struct timespec`, for the access and the modification of a file.
    FileTimespecs,
    FileTimevals,
    Itimerspec,
    Itimerval,
    Timezone,
    Sigaction,
    Sigset,
    /// The pointer to a signal set and its size, which `pselect6` takes.
    SigsetAndSize,
    /// As much of a `siginfo_t` as has fields.
    Siginfo,
    SignalStack,
    Rlimit,
    /// The two times of a `struct rusage`.
    Rusage,
    Tms,
    Sysinfo,
    /// The first two names of a `struct utsname`.
    Utsname,
    CapabilityHeader,
    CapabilitySets,
    Sembuf,
    /// The four words of modes in the kernel's `struct termios`.
    Termios,
    Winsize,
    ThreadName,
    // The rest have no fixed size, and are counted in bytes.
    SocketAddress,
    /// The value of a socket option, as far as that can be an `int`.
    IntOption,
    /// The same, as far as it can be a `struct timeval`.
    SocketOption,
    CloneArgs,
    FdSet,
    CpuSet,
}

impl Structure {
    /// The size of one item.
    pub const fn bytes(self) -> u16 {
        use Structure::*;
        match self {
            SocketAddress | IntOption | SocketOption | CloneArgs | FdSet | CpuSet => 1,
            Integer | AddressLength | GroupId | SignalValue | WaitStatus => 4,
            Sembuf => 6,
            LongInteger | PointerValue | DescriptorPair | PollFd | Timezone | Sigset
            | CapabilityHeader | Winsize => 8,
            EpollEvent => 12,
            Iovec | Timespec | Timeval | SigsetAndSize | Rlimit | Termios | ThreadName => 16,
            OpenHow | SignalStack | CapabilitySets => 24,
            Flock | FileTimespecs | FileTimevals | Itimerspec | Itimerval | Sigaction | Rusage
            | Tms => 32,
            Siginfo | Statx => 48,
            Stat => 56,
            Statfs => 88,
            Sysinfo => 108,
            Utsname => 130,
        }
    }

    /// The most that is copied where there is a count.
    pub const fn most_bytes(self) -> u16 {
        match self {
            // Longer options can hold keys.
            Self::IntOption => 4,
            Self::SocketOption => 16,
            Self::CloneArgs => 88,
            // `struct sockaddr_storage`, `fd_set` and `cpu_set_t`.
            Self::SocketAddress | Self::FdSet | Self::CpuSet => 128,
            _ => self.bytes() * MOST_ITEMS,
        }
    }

    /// Whether a listing would be of little use without it.
    pub fn is_essential(self) -> bool {
        use Structure::*;
        matches!(
            self,
            SocketAddress
                | AddressLength
                | OpenHow
                | CloneArgs
                | WaitStatus
                | Siginfo
                | DescriptorPair
        )
    }

    /// A pair's descriptors are new, and the others are not.
    pub fn has_descriptors(self) -> bool {
        matches!(self, Self::DescriptorPair | Self::PollFd | Self::FdSet)
    }

    /// Whether it has no `long` and no pointer, which are narrower on i386.
    pub(super) fn is_same_on_i386(self) -> bool {
        use Structure::*;
        matches!(
            self,
            Integer
                | AddressLength
                | GroupId
                | SignalValue
                | DescriptorPair
                | WaitStatus
                | OpenHow
                | Statx
                | PollFd
                | EpollEvent
                | Timezone
                | Sigset
                | Utsname
                | CapabilityHeader
                | CapabilitySets
                | Sembuf
                | Termios
                | Winsize
                | ThreadName
                | SocketAddress
                | IntOption
                | SocketOption
                | CloneArgs
                | FdSet
                | CpuSet
        )
    }
}
