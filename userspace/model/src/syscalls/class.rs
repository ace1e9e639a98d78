//! strace's classes of calls, such as `%file`.

use super::parameters::{Parameter, Returns};
use super::syscall::Syscall;

/// A class of calls that `-e trace=` can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyscallClass {
    File,
    Descriptor,
    Network,
    Process,
    Signal,
    Memory,
    Ipc,
    Stat,
    Lstat,
    Fstat,
    AnyStat,
    Statfs,
    Fstatfs,
    AnyStatfs,
    Credentials,
    Clock,
    Pure,
}

impl SyscallClass {
    /// Each class by the name that strace gives it.
    pub const NAMES: [(&str, Self); 18] = [
        ("%file", Self::File),
        ("%desc", Self::Descriptor),
        ("%network", Self::Network),
        ("%net", Self::Network),
        ("%process", Self::Process),
        ("%signal", Self::Signal),
        ("%memory", Self::Memory),
        ("%ipc", Self::Ipc),
        ("%stat", Self::Stat),
        ("%lstat", Self::Lstat),
        ("%fstat", Self::Fstat),
        ("%%stat", Self::AnyStat),
        ("%statfs", Self::Statfs),
        ("%fstatfs", Self::Fstatfs),
        ("%%statfs", Self::AnyStatfs),
        ("%creds", Self::Credentials),
        ("%clock", Self::Clock),
        ("%pure", Self::Pure),
    ];

    /// In either case. The `%` may be left out where the rest is not the name of a call.
    pub fn named(name: &str) -> Option<Self> {
        let mut name = name.to_ascii_lowercase();
        // i386 has calls named `signal` and `ipc`, but strace takes those for the classes.
        let is_call = Syscall::named(&name).is_some_and(|call| !call.is_32_bit());
        if !name.starts_with('%') && !is_call {
            name.insert(0, '%');
        }
        let (_, class) = Self::NAMES.into_iter().find(|&(known, _)| known == name)?;
        Some(class)
    }

    /// The members that their prototypes do not give away.
    fn listed(self) -> &'static str {
        match self {
            Self::File => "getcwd fsconfig oldstat oldlstat",
            Self::Descriptor => {
                "pipe pipe2 poll ppoll ppoll_time64 select _newselect pselect6 pselect6_time64 bpf \
                 oldfstat readdir socketcall"
            }
            Self::Network => {
                "socket socketpair bind listen accept accept4 connect shutdown getsockname \
                 getpeername getsockopt setsockopt send sendto sendmsg sendmmsg recv recvfrom \
                 recvmsg recvmmsg recvmmsg_time64 sendfile sendfile64 getpmsg putpmsg"
            }
            Self::Process => {
                "fork vfork clone clone3 execve execveat exit exit_group wait4 waitid waitpid kill \
                 tkill tgkill pidfd_send_signal rt_sigqueueinfo rt_tgsigqueueinfo"
            }
            Self::Signal => {
                "kill tkill tgkill pidfd_send_signal pause sigaltstack signalfd signalfd4 \
                 rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn \
                 rt_sigsuspend rt_sigtimedwait rt_sigtimedwait_time64 rt_tgsigqueueinfo signal \
                 sigaction sigpending sigprocmask sigreturn sigsuspend sgetmask ssetmask \
                 io_uring_enter"
            }
            Self::Memory => {
                "brk break mmap mmap2 munmap mremap mprotect pkey_mprotect madvise mincore msync \
                 mseal mlock mlock2 mlockall munlock munlockall remap_file_pages map_shadow_stack \
                 mbind get_mempolicy set_mempolicy set_mempolicy_home_node migrate_pages \
                 move_pages shmat shmdt io_setup io_destroy io_uring_register"
            }
            Self::Ipc => {
                "ipc msgctl msgget msgrcv msgsnd semctl semget semop semtimedop semtimedop_time64 \
                 shmat shmctl shmdt shmget"
            }
            Self::Stat => "stat stat64 oldstat",
            Self::Lstat => "lstat lstat64 oldlstat",
            Self::Fstat => "fstat fstat64 oldfstat newfstatat fstatat64 statx",
            Self::AnyStat => "",
            Self::Statfs => "statfs statfs64",
            Self::Fstatfs => "fstatfs fstatfs64",
            Self::AnyStatfs => "ustat",
            Self::Credentials => {
                "capget capset prctl getuid geteuid getresuid getgid getegid getresgid getgroups \
                 setuid setreuid setresuid setfsuid setgid setregid setresgid setfsgid setgroups"
            }
            Self::Clock => {
                "time gettimeofday settimeofday adjtimex clock_adjtime clock_adjtime64 \
                 clock_getres clock_getres_time64 clock_gettime clock_gettime64 clock_settime \
                 clock_settime64"
            }
            Self::Pure => "getpid getppid gettid getpgrp getuid geteuid getgid getegid",
        }
    }
}

impl Syscall {
    /// Too slow to ask for each call of a trace.
    pub fn is_in(self, class: SyscallClass) -> bool {
        use SyscallClass::*;
        let Some(name) = self.known_name() else {
            return false;
        };
        // i386 has a second call, such as `getuid32`, for each that takes a user or a group.
        let name = name.strip_suffix("32").unwrap_or(name);
        if class.listed().split(' ').any(|listed| listed == name) {
            return true;
        }
        let prototype = self.prototype();
        let mut parameters = prototype.parameters.iter().copied();
        match class {
            File => parameters.any(Parameter::is_path),
            Descriptor => {
                let has_one = parameters.any(Parameter::is_descriptor)
                    || prototype.returns == Returns::NewDescriptor;
                has_one && (!self.is_in(Network) || name.starts_with("sendfile"))
            }
            AnyStat => self.is_in(Stat) || self.is_in(Lstat) || self.is_in(Fstat),
            AnyStatfs => self.is_in(Statfs) || self.is_in(Fstatfs),
            _ => false,
        }
    }
}
