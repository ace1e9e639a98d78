//! The calls whose parameters depend on a command.

use super::shorthand::*;
use super::{CommandForm, Commands, Returns};
use crate::core::linux::FUTEX_CMD_MASK;

/// `TASK_COMM_LEN`.
const THREAD_NAME: Parameter = Text { most: 16 };

pub(super) fn describe(name: &str) -> Option<Prototype> {
    Some(match name {
        "fcntl" => fcntl(),
        "ioctl" => ioctl(),
        "futex" => futex(),
        "prctl" => prctl(),
        "arch_prctl" => arch_prctl(),
        "setsockopt" => socket_option(|value| inputs(value, 4), data(4), Int),
        "getsockopt" => {
            let pointer = |value| counted(value, Direction::Out, Count::Behind(4));
            socket_option(pointer, Address, updated(Integer))
        }
        _ => return None,
    })
}

/// Collects the forms of one call.
struct FormTable {
    /// What every form begins with. The last of them is the command.
    common: Vec<Parameter>,
    forms: Vec<CommandForm>,
}

impl FormTable {
    fn new(common: &[Parameter]) -> Self {
        Self {
            common: common.to_vec(),
            forms: Vec::new(),
        }
    }

    fn add(&mut self, name: &'static str, value: u32, rest: &[Parameter]) {
        self.add_returning(name, value, rest, Returns::Count);
    }

    fn add_returning(
        &mut self,
        name: &'static str,
        value: u32,
        rest: &[Parameter],
        returns: Returns,
    ) {
        let prototype = Prototype::returning(returns, &[&self.common, rest].concat());
        self.forms.push(CommandForm {
            name,
            value,
            prototype,
        });
    }

    /// `rest` is what follows any other command.
    fn finish(self, mask: u32, rest: &[Parameter]) -> Prototype {
        let mut prototype = Prototype::new(&[&self.common, rest].concat());
        let position = self.common.len() - 1;
        prototype.commands = Some(Commands {
            position,
            mask,
            forms: self.forms,
        });
        prototype
    }
}

fn fcntl() -> Prototype {
    let mut table = FormTable::new(&[Descriptor, Command]);
    table.add_returning("F_DUPFD", 0, &[Long], Returns::NewDescriptor);
    table.add_returning("F_GETFD", 1, &[], Flags(DescriptorFlags));
    table.add("F_SETFD", 2, &[Named(DescriptorFlags)]);
    table.add_returning("F_GETFL", 3, &[], Flags(OpenFlags));
    table.add("F_SETFL", 4, &[Named(OpenFlags)]);
    table.add("F_GETLK", 5, &[output(Flock)]);
    table.add("F_SETLK", 6, &[input(Flock)]);
    table.add("F_SETLKW", 7, &[input(Flock)]);
    table.add("F_SETOWN", 8, &[Int]);
    table.add("F_GETOWN", 9, &[]);
    table.add("F_SETSIG", 10, &[Signal]);
    table.add_returning("F_GETSIG", 11, &[], SignalNumber);
    table.add("F_GETLK64", 12, &[Hex]);
    table.add("F_SETLK64", 13, &[Hex]);
    table.add("F_SETLKW64", 14, &[Hex]);
    table.add("F_SETOWN_EX", 15, &[Address]);
    table.add("F_GETOWN_EX", 16, &[Address]);
    table.add("F_OFD_GETLK", 36, &[output(Flock)]);
    table.add("F_OFD_SETLK", 37, &[input(Flock)]);
    table.add("F_OFD_SETLKW", 38, &[input(Flock)]);
    table.add("F_SETLEASE", 1024, &[Named(LeaseType)]);
    table.add_returning("F_GETLEASE", 1025, &[], Constant(LeaseType));
    table.add("F_NOTIFY", 1026, &[Hex]);
    table.add_returning("F_DUPFD_CLOEXEC", 1030, &[Long], Returns::NewDescriptor);
    table.add("F_SETPIPE_SZ", 1031, &[Long]);
    table.add("F_GETPIPE_SZ", 1032, &[]);
    table.add("F_ADD_SEALS", 1033, &[Named(Seals)]);
    table.add_returning("F_GET_SEALS", 1034, &[], Flags(Seals));
    table.finish(u32::MAX, &[Hex])
}

/// Where two drivers use one number, strace gives both names.
fn ioctl() -> Prototype {
    let mut table = FormTable::new(&[Descriptor, Command]);
    table.add("TCGETS", 0x5401, &[output(Termios)]);
    table.add("SNDCTL_TMR_START or TCSETS", 0x5402, &[input(Termios)]);
    table.add("SNDCTL_TMR_STOP or TCSETSW", 0x5403, &[input(Termios)]);
    table.add("SNDCTL_TMR_CONTINUE or TCSETSF", 0x5404, &[input(Termios)]);
    table.add("TCSBRK", 0x5409, &[Int]);
    table.add("TCXONC", 0x540a, &[Named(TerminalFlow)]);
    table.add("TCFLSH", 0x540b, &[Named(TerminalQueue)]);
    table.add("TIOCSCTTY", 0x540e, &[Int]);
    table.add("TIOCGPGRP", 0x540f, &[output(Integer)]);
    table.add("TIOCSPGRP", 0x5410, &[input(Integer)]);
    table.add("TIOCOUTQ", 0x5411, &[output(Integer)]);
    table.add("TIOCGWINSZ", 0x5413, &[output(Winsize)]);
    table.add("TIOCSWINSZ", 0x5414, &[input(Winsize)]);
    table.add("FIONREAD", 0x541b, &[output(Integer)]);
    table.add("FIONBIO", 0x5421, &[input(Integer)]);
    table.add("TIOCNOTTY", 0x5422, &[]);
    table.add("TIOCGSID", 0x5429, &[output(Integer)]);
    table.add_returning("TIOCGPTPEER", 0x5441, &[Hex], Returns::NewDescriptor);
    table.add("FIONCLEX", 0x5450, &[]);
    table.add("FIOCLEX", 0x5451, &[]);
    table.add("FIOASYNC", 0x5452, &[input(Integer)]);
    table.add("TCGETS2", 0x802c_542a, &[output(Termios)]);
    table.add("TCSETS2", 0x402c_542b, &[input(Termios)]);
    table.add("TCSETSW2", 0x402c_542c, &[input(Termios)]);
    table.add("TCSETSF2", 0x402c_542d, &[input(Termios)]);
    table.add("TIOCGPTN", 0x8004_5430, &[output(Integer)]);
    table.add("TIOCSPTLCK", 0x4004_5431, &[input(Integer)]);
    table.add("BTRFS_IOC_CLONE or FICLONE", 0x4004_9409, &[Int]);
    table.add("FS_IOC_GETFLAGS", 0x8008_6601, &[Address]);
    table.add("FS_IOC_SETFLAGS", 0x4008_6602, &[Address]);
    table.add("FS_IOC_FIEMAP", 0xc020_660b, &[Address]);
    table.add("BLKSSZGET", 0x1268, &[output(Integer)]);
    table.add("BLKGETSIZE64", 0x8008_1272, &[output(LongInteger)]);
    table.add("SIOCGIFNAME", 0x8910, &[Address]);
    table.add("SIOCGIFCONF", 0x8912, &[Address]);
    table.add("SIOCGIFFLAGS", 0x8913, &[Address]);
    table.add("SIOCSIFFLAGS", 0x8914, &[Address]);
    table.add("SIOCGIFADDR", 0x8915, &[Address]);
    table.add("SIOCGIFNETMASK", 0x891b, &[Address]);
    table.add("SIOCGIFMTU", 0x8921, &[Address]);
    table.add("SIOCGIFHWADDR", 0x8927, &[Address]);
    table.add("SIOCGIFINDEX", 0x8933, &[Address]);
    table.add("SIOCGIFTXQLEN", 0x8942, &[Address]);
    table.add("SIOCETHTOOL", 0x8946, &[Address]);
    table.finish(u32::MAX, &[Hex])
}

fn futex() -> Prototype {
    let timeout = input(Timespec);
    let bitset = Named(FutexBitset);
    let requeue = [UnsignedInt, UnsignedInt, Address, UnsignedInt];
    let mut table = FormTable::new(&[Address, Command]);
    table.add("FUTEX_WAIT", 0, &[UnsignedInt, timeout]);
    table.add("FUTEX_WAKE", 1, &[UnsignedInt]);
    table.add("FUTEX_REQUEUE", 3, &[UnsignedInt, UnsignedInt, Address]);
    table.add("FUTEX_CMP_REQUEUE", 4, &requeue);
    table.add(
        "FUTEX_WAKE_OP",
        5,
        &[UnsignedInt, UnsignedInt, Address, Named(WakeOperation)],
    );
    table.add("FUTEX_LOCK_PI", 6, &[Unused, timeout]);
    table.add("FUTEX_UNLOCK_PI", 7, &[]);
    table.add("FUTEX_TRYLOCK_PI", 8, &[]);
    table.add(
        "FUTEX_WAIT_BITSET",
        9,
        &[UnsignedInt, timeout, Unused, bitset],
    );
    table.add(
        "FUTEX_WAKE_BITSET",
        10,
        &[UnsignedInt, Unused, Unused, bitset],
    );
    table.add(
        "FUTEX_WAIT_REQUEUE_PI",
        11,
        &[UnsignedInt, timeout, Address],
    );
    table.add("FUTEX_CMP_REQUEUE_PI", 12, &requeue);
    table.add("FUTEX_LOCK_PI2", 13, &[Unused, timeout]);
    table.finish(FUTEX_CMD_MASK as u32, &[UnsignedInt, Address, Address, Hex])
}

fn prctl() -> Prototype {
    let checked = [UnsignedLong, Hex, Hex, Hex];
    let mut table = FormTable::new(&[Command]);
    table.add("PR_SET_PDEATHSIG", 1, &[Signal]);
    table.add("PR_GET_PDEATHSIG", 2, &[output(SignalValue)]);
    table.add("PR_GET_DUMPABLE", 3, &[]);
    table.add("PR_SET_DUMPABLE", 4, &[Named(Dumpability)]);
    table.add("PR_GET_KEEPCAPS", 7, &[]);
    table.add("PR_SET_KEEPCAPS", 8, &[UnsignedLong]);
    table.add("PR_SET_NAME", 15, &[THREAD_NAME]);
    table.add("PR_GET_NAME", 16, &[output(ThreadName)]);
    table.add("PR_GET_SECCOMP", 21, &[]);
    table.add("PR_SET_SECCOMP", 22, &[Named(SeccompMode), Address]);
    table.add("PR_CAPBSET_READ", 23, &[Named(Capability)]);
    table.add("PR_CAPBSET_DROP", 24, &[Named(Capability)]);
    table.add("PR_GET_SECUREBITS", 27, &[]);
    table.add("PR_SET_SECUREBITS", 28, &[Hex]);
    table.add("PR_SET_TIMERSLACK", 29, &[UnsignedLong]);
    table.add("PR_GET_TIMERSLACK", 30, &[]);
    table.add("PR_SET_MM", 35, &[Hex; 4]);
    table.add("PR_SET_CHILD_SUBREAPER", 36, &[UnsignedLong]);
    table.add("PR_GET_CHILD_SUBREAPER", 37, &[output(Integer)]);
    table.add("PR_SET_NO_NEW_PRIVS", 38, &checked);
    table.add("PR_GET_NO_NEW_PRIVS", 39, &[Hex; 4]);
    table.add("PR_SET_THP_DISABLE", 41, &checked);
    table.add("PR_GET_THP_DISABLE", 42, &[Hex; 4]);
    table.add(
        "PR_CAP_AMBIENT",
        47,
        &[Named(AmbientOperation), Hex, Hex, Hex],
    );
    table.add("PR_GET_SPECULATION_CTRL", 52, &[Hex]);
    table.add("PR_SET_SPECULATION_CTRL", 53, &[Hex, Hex]);
    table.add(
        "PR_SET_VMA",
        0x5356_4d41,
        &[Named(VmaOperation), Address, UnsignedLong, NAME],
    );
    table.add("PR_SET_PTRACER", 0x5961_6d61, &[Int]);
    table.finish(u32::MAX, &[Hex; 4])
}

fn arch_prctl() -> Prototype {
    let mut table = FormTable::new(&[Command]);
    table.add("ARCH_SET_GS", 0x1001, &[Hex]);
    table.add("ARCH_SET_FS", 0x1002, &[Hex]);
    table.add("ARCH_GET_FS", 0x1003, &[output(PointerValue)]);
    table.add("ARCH_GET_GS", 0x1004, &[output(PointerValue)]);
    table.add("ARCH_GET_CPUID", 0x1011, &[]);
    table.add("ARCH_SET_CPUID", 0x1012, &[Hex]);
    table.add("ARCH_GET_XCOMP_SUPP", 0x1021, &[output(PointerValue)]);
    table.add("ARCH_GET_XCOMP_PERM", 0x1022, &[output(PointerValue)]);
    table.add("ARCH_REQ_XCOMP_PERM", 0x1023, &[Hex]);
    table.finish(u32::MAX, &[Hex])
}

/// The level is the command. Other levels take keys, so their values are treated as data.
fn socket_option(
    pointer: fn(Structure) -> Parameter,
    other: Parameter,
    length: Parameter,
) -> Prototype {
    let rest = |value| [Named(OptionName), pointer(value), length];
    let mut table = FormTable::new(&[Descriptor, Named(SocketLevel)]);
    table.add("SOL_IP", 0, &rest(IntOption));
    table.add("SOL_SOCKET", 1, &rest(SocketOption));
    table.add("SOL_TCP", 6, &rest(IntOption));
    table.add("SOL_UDP", 17, &rest(IntOption));
    table.add("SOL_IPV6", 41, &rest(IntOption));
    table.add("SOL_PACKET", 263, &rest(IntOption));
    table.add("SOL_NETLINK", 270, &rest(IntOption));
    table.finish(u32::MAX, &[Named(OptionName), other, length])
}
