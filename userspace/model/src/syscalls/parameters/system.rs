//! The calls on memory, clocks, System V objects and the machine.

use super::shorthand::*;

const TIME_LEFT: Parameter = one(Timespec, Direction::OutIfInterrupted);

pub(super) fn describe(name: &str) -> Option<Prototype> {
    if let Some(parameters) = returning_descriptor(name) {
        return Some(Prototype::opening(&parameters));
    }
    Some(match name {
        "mmap" => Prototype::returning(
            MemoryAddress,
            &[
                Address,
                UnsignedLong,
                Named(Protection),
                Named(MapFlags),
                Descriptor,
                Hex,
            ],
        ),
        "mremap" => Prototype::returning(
            MemoryAddress,
            &[
                Address,
                UnsignedLong,
                UnsignedLong,
                Named(RemapFlags),
                Address,
            ],
        ),
        "brk" => Prototype::returning(MemoryAddress, &[Address]),
        "shmat" => Prototype::returning(MemoryAddress, &[Int, Address, Named(AttachFlags)]),
        "map_shadow_stack" => Prototype::returning(MemoryAddress, &[Address, UnsignedLong, Hex]),
        _ => Prototype::new(&returning_count(name)?),
    })
}

fn returning_descriptor(name: &str) -> Option<Vec<Parameter>> {
    let parameters: &[Parameter] = match name {
        "timerfd_create" => &[Named(Clock), Named(TimerfdFlags)],
        "mq_open" => &[NAME, Named(OpenFlags), Mode, Address],
        "perf_event_open" => &[Address, Int, Int, Descriptor, Hex],
        _ => return None,
    };
    Some(parameters.to_vec())
}

fn returning_count(name: &str) -> Option<Vec<Parameter>> {
    let parameters: &[Parameter] = match name {
        "munmap" | "mlock" | "munlock" => &[Address, UnsignedLong],
        "mlock2" | "mseal" => &[Address, UnsignedLong, Hex],
        "mlockall" => &[Named(LockAllFlags)],
        "munlockall" | "vhangup" | "uretprobe" | "uprobe" => &[],
        "mprotect" => &[Address, UnsignedLong, Named(Protection)],
        "pkey_mprotect" => &[Address, UnsignedLong, Named(Protection), Int],
        "pkey_alloc" => &[Hex, Hex],
        "pkey_free" | "timer_getoverrun" | "timer_delete" | "iopl" => &[Int],
        "madvise" => &[Address, UnsignedLong, Named(MemoryAdvice)],
        "process_madvise" => &[Descriptor, Address, UnsignedLong, Named(MemoryAdvice), Hex],
        "msync" => &[Address, UnsignedLong, Named(MsyncFlags)],
        "mincore" => &[Address, UnsignedLong, Address],
        "remap_file_pages" => &[
            Address,
            UnsignedLong,
            Named(Protection),
            UnsignedLong,
            Named(MapFlags),
        ],
        "membarrier" => &[Named(BarrierCommand), Hex],
        "mbind" => &[
            Address,
            UnsignedLong,
            Named(MemoryPolicy),
            Address,
            UnsignedLong,
            Hex,
        ],
        "set_mempolicy" => &[Named(MemoryPolicy), Address, UnsignedLong],
        "get_mempolicy" => &[Address, Address, UnsignedLong, Address, Hex],
        "set_mempolicy_home_node" => &[Address, UnsignedLong, UnsignedLong, Hex],
        "migrate_pages" => &[Int, UnsignedLong, Address, Address],
        "move_pages" => &[Int, UnsignedLong, Address, Address, Address, Hex],
        "nanosleep" => &[input(Timespec), TIME_LEFT],
        "clock_nanosleep" => &[Named(Clock), Named(TimerFlags), input(Timespec), TIME_LEFT],
        "clock_gettime" | "clock_getres" => &[Named(Clock), output(Timespec)],
        "clock_settime" => &[Named(Clock), input(Timespec)],
        "clock_adjtime" => &[Named(Clock), Address],
        "adjtimex" | "shmdt" | "_sysctl" => &[Address],
        "gettimeofday" => &[output(Timeval), output(Timezone)],
        "settimeofday" => &[input(Timeval), input(Timezone)],
        "time" => &[output(LongInteger)],
        "alarm" => &[UnsignedInt],
        "getitimer" => &[Named(IntervalTimer), output(Itimerval)],
        "setitimer" => &[Named(IntervalTimer), input(Itimerval), output(Itimerval)],
        "timer_create" => &[Named(Clock), Address, output(Integer)],
        "timer_settime" => &[
            Int,
            Named(TimerFlags),
            input(Itimerspec),
            output(Itimerspec),
        ],
        "timer_gettime" => &[Int, output(Itimerspec)],
        "timerfd_settime" => &[
            Descriptor,
            Named(TimerfdSetFlags),
            input(Itimerspec),
            output(Itimerspec),
        ],
        "timerfd_gettime" => &[Descriptor, output(Itimerspec)],
        "shmget" => &[Named(IpcKey), UnsignedLong, Named(IpcFlags)],
        "semget" => &[Named(IpcKey), Int, Named(IpcFlags)],
        "msgget" => &[Named(IpcKey), Named(IpcFlags)],
        "shmctl" | "msgctl" => &[Int, Named(IpcCommand), Address],
        "semctl" => &[Int, Int, Named(IpcCommand), Address],
        "semop" => &[Int, inputs(Sembuf, 2), UnsignedInt],
        "semtimedop" => &[Int, inputs(Sembuf, 2), UnsignedInt, input(Timespec)],
        "msgsnd" => &[Int, Address, UnsignedLong, Named(IpcFlags)],
        "msgrcv" => &[Int, Address, UnsignedLong, Long, Named(IpcFlags)],
        "mq_unlink" => &[NAME],
        "mq_timedsend" => &[
            Descriptor,
            data(2),
            UnsignedLong,
            UnsignedInt,
            input(Timespec),
        ],
        "mq_timedreceive" => &[
            Descriptor,
            DataOut,
            UnsignedLong,
            output(Integer),
            input(Timespec),
        ],
        "mq_notify" => &[Descriptor, Address],
        "mq_getsetattr" => &[Descriptor, Address, Address],
        "uname" => &[output(Utsname)],
        "sysinfo" => &[output(Sysinfo)],
        "getrandom" => &[DataOut, UnsignedLong, Named(RandomFlags)],
        "sethostname" | "setdomainname" => &[data(1), UnsignedLong],
        "syslog" => &[Int, Address, Int],
        "reboot" => &[Hex, Hex, Hex, Address],
        "ioperm" => &[Hex, Hex, Int],
        "modify_ldt" => &[Int, Address, UnsignedLong],
        "init_module" => &[Address, UnsignedLong, NAME],
        "finit_module" => &[Descriptor, NAME, Hex],
        "delete_module" => &[NAME, Hex],
        "kexec_load" => &[Address, UnsignedLong, Address, Hex],
        "kexec_file_load" => &[Descriptor, Descriptor, UnsignedLong, Address, Hex],
        "bpf" => &[Named(BpfCommand), Address, UnsignedInt],
        "add_key" => &[NAME, NAME, data(3), UnsignedLong, Int],
        "request_key" => &[NAME, NAME, Address, Int],
        "keyctl" => &[Int, Hex, Hex, Hex, Hex],
        _ => return None,
    };
    Some(parameters.to_vec())
}
