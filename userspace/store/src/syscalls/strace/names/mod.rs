//! The names of flags and constants, as x86-64 numbers them. A listing writes them, and the
//! importer reads them.
//!
//! Flags stand in the order in which strace writes them. One that covers several bits, such as
//! `O_SYNC`, comes before its parts.

/// Takes each value from libc, unless one is given.
macro_rules! names {
    (@value $name:ident) => { libc::$name as u32 as u64 };
    (@value $name:ident $value:literal) => { $value };
    ($($name:ident $(= $value:literal)?)*) => {
        &[$(Name { text: stringify!($name), value: names!(@value $name $($value)?) }),*]
    };
}

/// Declares each set, and `ALL` as the list of them.
macro_rules! name_sets {
    ($($(#[$doc:meta])* $set:ident = $value:expr;)*) => {
        $($(#[$doc])* pub const $set: NameSet = $value;)*
        pub(super) const ALL: &[NameSet] = &[$($set),*];
    };
}

pub mod files;
pub mod network;
pub mod processes;
pub mod system;

use cordon_model::syscalls::parameters::Vocabulary;

/// One flag or constant.
#[derive(Clone, Copy)]
pub struct Name {
    pub text: &'static str,
    pub value: u64,
}

/// The names of one kind of value. Some of its bits may hold a constant, and the others are flags.
#[derive(Clone, Copy)]
pub struct NameSet {
    /// What the names begin with. strace writes it beside a value that has none.
    pub prefix: &'static str,
    pub constant_mask: u64,
    pub constants: &'static [Name],
    pub flags: &'static [Name],
}

impl NameSet {
    const fn of_constants(prefix: &'static str, constants: &'static [Name]) -> Self {
        Self {
            prefix,
            constant_mask: u64::MAX,
            constants,
            flags: &[],
        }
    }

    const fn of_flags(prefix: &'static str, flags: &'static [Name]) -> Self {
        Self {
            prefix,
            constant_mask: 0,
            constants: &[],
            flags,
        }
    }

    const fn beside(self, constant_mask: u64, constants: &'static [Name]) -> Self {
        Self {
            constant_mask,
            constants,
            ..self
        }
    }

    pub fn constant(&self, value: u64) -> Option<&'static str> {
        let name = self.constants.iter().find(|name| name.value == value)?;
        Some(name.text)
    }

    /// `None` for values that are no plain flags or constants, or whose names depend on another
    /// argument.
    pub fn of(vocabulary: Vocabulary) -> Option<&'static Self> {
        use Vocabulary::*;
        Some(match vocabulary {
            OpenFlags => &files::OPEN_FLAGS,
            CloexecFlags => &files::CLOEXEC_FLAGS,
            AccessMode => &files::ACCESS_MODE,
            AtFlags => &files::AT_FLAGS,
            AccessAtFlags => &files::ACCESS_AT_FLAGS,
            StatxFlags => &files::STATX_FLAGS,
            StatxMask => &files::STATX_MASK,
            DescriptorFlags => &files::DESCRIPTOR_FLAGS,
            RenameFlags => &files::RENAME_FLAGS,
            Whence => &files::WHENCE,
            LockOperation => &files::LOCK_OPERATION,
            LeaseType => &files::LEASE_TYPE,
            Advice => &files::ADVICE,
            FallocateMode => &files::FALLOCATE_MODE,
            SyncRangeFlags => &files::SYNC_RANGE_FLAGS,
            ReadWriteFlags => &files::READ_WRITE_FLAGS,
            SpliceFlags => &files::SPLICE_FLAGS,
            XattrFlags => &files::XATTR_FLAGS,
            CloseRangeFlags => &files::CLOSE_RANGE_FLAGS,
            MemfdFlags => &files::MEMFD_FLAGS,
            Seals => &files::SEALS,
            InotifyFlags => &files::INOTIFY_FLAGS,
            InotifyMask => &files::INOTIFY_MASK,
            EventfdFlags => &files::EVENTFD_FLAGS,
            EpollFlags => &files::EPOLL_FLAGS,
            EpollOperation => &files::EPOLL_OPERATION,
            RingEnterFlags => &files::RING_ENTER_FLAGS,
            MountFlags => &files::MOUNT_FLAGS,
            UnmountFlags => &files::UNMOUNT_FLAGS,
            TerminalQueue => &files::TERMINAL_QUEUE,
            TerminalFlow => &files::TERMINAL_FLOW,
            Family => &network::FAMILY,
            SocketCall => &network::SOCKET_CALL,
            SocketType => &network::SOCKET_TYPE,
            SocketFlags => &network::SOCKET_FLAGS,
            MessageFlags => &network::MESSAGE_FLAGS,
            ShutdownHow => &network::SHUTDOWN_HOW,
            SocketLevel => &network::SOCKET_LEVEL,
            CloneFlags => &processes::CLONE_FLAGS,
            NamespaceFlags => &processes::NAMESPACE_FLAGS,
            WaitOptions => &processes::WAIT_OPTIONS,
            IdType => &processes::ID_TYPE,
            SignalMaskHow => &processes::SIGNAL_MASK_HOW,
            SignalfdFlags => &processes::SIGNALFD_FLAGS,
            Resource => &processes::RESOURCE,
            UsageWho => &processes::USAGE_WHO,
            PriorityWhich => &processes::PRIORITY_WHICH,
            SchedulingPolicy => &processes::SCHEDULING_POLICY,
            Capability => &processes::CAPABILITY,
            SeccompOperation => &processes::SECCOMP_OPERATION,
            SeccompFlags => &processes::SECCOMP_FLAGS,
            Protection => &system::PROTECTION,
            MapFlags => &system::MAP_FLAGS,
            RemapFlags => &system::REMAP_FLAGS,
            MemoryAdvice => &system::MEMORY_ADVICE,
            MsyncFlags => &system::MSYNC_FLAGS,
            LockAllFlags => &system::LOCK_ALL_FLAGS,
            MemoryPolicy => &system::MEMORY_POLICY,
            BarrierCommand => &system::BARRIER_COMMAND,
            Clock => &system::CLOCK,
            TimerFlags => &system::TIMER_FLAGS,
            TimerfdFlags => &system::TIMERFD_FLAGS,
            TimerfdSetFlags => &system::TIMERFD_SET_FLAGS,
            IntervalTimer => &system::INTERVAL_TIMER,
            RandomFlags => &system::RANDOM_FLAGS,
            AttachFlags => &system::ATTACH_FLAGS,
            IpcCommand => &system::IPC_COMMAND,
            BpfCommand => &system::BPF_COMMAND,
            RingRegistration => &files::RING_REGISTRATION,
            FsconfigCommand => &files::FSCONFIG_COMMAND,
            IoPriorityWho => &processes::IO_PRIORITY_WHO,
            Dumpability => &processes::DUMPABILITY,
            SeccompMode => &processes::SECCOMP_MODE,
            AmbientOperation => &processes::AMBIENT_OPERATION,
            VmaOperation => &processes::VMA_OPERATION,
            Personality => &processes::PERSONALITY,
            PtraceRequest => &processes::PTRACE_REQUEST,
            FileMode | Device | Protocol | OptionName | WakeOperation | FutexBitset | IpcKey
            | IpcFlags => return None,
        })
    }
}

pub(super) fn every_name() -> impl Iterator<Item = &'static Name> {
    let sets = [files::ALL, network::ALL, processes::ALL, system::ALL]
        .into_iter()
        .flatten();
    sets.flat_map(|set| set.constants.iter().chain(set.flags))
}
