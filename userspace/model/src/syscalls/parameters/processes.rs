//! The calls on processes, their signals, their credentials and their scheduling.

use super::shorthand::*;

pub(super) fn describe(name: &str) -> Option<Prototype> {
    if let Some(parameters) = returning_descriptor(name) {
        return Some(Prototype::opening(&parameters));
    }
    Some(match name {
        "rt_sigtimedwait" => Prototype::returning(
            SignalNumber,
            &[
                input(Sigset),
                output(Siginfo),
                input(Timespec),
                UnsignedLong,
            ],
        ),
        "sched_getscheduler" => Prototype::returning(Constant(SchedulingPolicy), &[Int]),
        _ => Prototype::new(&returning_count(name)?),
    })
}

fn returning_descriptor(name: &str) -> Option<Vec<Parameter>> {
    let parameters: &[Parameter] = match name {
        "pidfd_open" => &[Int, Hex],
        "pidfd_getfd" => &[Descriptor, Int, Hex],
        "signalfd" => &[Descriptor, input(Sigset), UnsignedLong],
        "signalfd4" => &[
            Descriptor,
            input(Sigset),
            UnsignedLong,
            Named(SignalfdFlags),
        ],
        "landlock_create_ruleset" => &[Address, UnsignedLong, Hex],
        _ => return None,
    };
    Some(parameters.to_vec())
}

fn returning_count(name: &str) -> Option<Vec<Parameter>> {
    let parameters: &[Parameter] = match name {
        "fork" | "vfork" | "getpid" | "getppid" | "gettid" | "getpgrp" | "setsid" | "getuid"
        | "geteuid" | "getgid" | "getegid" | "pause" | "sched_yield" | "rt_sigreturn"
        | "restart_syscall" => &[],
        "clone" => &[
            Named(CloneFlags),
            Address,
            output(Integer),
            Address,
            Address,
        ],
        "clone3" => &[inputs(CloneArgs, 1), UnsignedLong],
        "execve" => &[Path, Arguments, Environment],
        "execveat" => &[Directory, Path, Arguments, Environment, Named(AtFlags)],
        "exit" | "exit_group" | "getpgid" | "getsid" => &[Int],
        "sched_get_priority_max" | "sched_get_priority_min" => &[Named(SchedulingPolicy)],
        "wait4" => &[Int, output(WaitStatus), Named(WaitOptions), output(Rusage)],
        "waitid" => &[
            Named(IdType),
            Int,
            output(Siginfo),
            Named(WaitOptions),
            output(Rusage),
        ],
        "unshare" => &[Named(NamespaceFlags)],
        "setns" => &[Descriptor, Named(NamespaceFlags)],
        "set_tid_address" => &[Hex],
        "set_thread_area" | "get_thread_area" => &[Address],
        "set_robust_list" => &[Address, UnsignedLong],
        "get_robust_list" => &[Int, output(PointerValue), output(LongInteger)],
        "rseq" => &[Hex, Hex, Hex, Hex],
        "personality" => &[Named(Personality)],
        "ptrace" => &[Named(PtraceRequest), Int, Address, Address],
        "kcmp" => &[Int, Int, Int, Hex, Hex],
        "process_vm_readv" | "process_vm_writev" => &[
            Int,
            Address,
            UnsignedLong,
            Address,
            UnsignedLong,
            UnsignedLong,
        ],
        "process_mrelease" => &[Descriptor, Hex],
        "seccomp" => &[Named(SeccompOperation), Named(SeccompFlags), Address],
        "landlock_add_rule" => &[Descriptor, UnsignedInt, Address, Hex],
        "landlock_restrict_self" => &[Descriptor, Hex],
        "lsm_get_self_attr" => &[UnsignedInt, Address, Address, Hex],
        "lsm_set_self_attr" => &[UnsignedInt, Address, UnsignedInt, Hex],
        "lsm_list_modules" => &[Address, Address, Hex],
        "kill" | "tkill" => &[Int, Signal],
        "tgkill" => &[Int, Int, Signal],
        "pidfd_send_signal" => &[Descriptor, Signal, input(Siginfo), Hex],
        "rt_sigqueueinfo" => &[Int, Signal, input(Siginfo)],
        "rt_tgsigqueueinfo" => &[Int, Int, Signal, input(Siginfo)],
        "rt_sigaction" => &[Signal, input(Sigaction), output(Sigaction), UnsignedLong],
        "rt_sigprocmask" => &[
            Named(SignalMaskHow),
            input(Sigset),
            output(Sigset),
            UnsignedLong,
        ],
        "rt_sigpending" => &[output(Sigset), UnsignedLong],
        "rt_sigsuspend" => &[input(Sigset), UnsignedLong],
        "sigaltstack" => &[input(SignalStack), output(SignalStack)],
        "setuid" | "setgid" | "setfsuid" | "setfsgid" => &[Owner],
        "setreuid" | "setregid" => &[Owner, Owner],
        "setresuid" | "setresgid" => &[Owner, Owner, Owner],
        "getresuid" | "getresgid" => &[output(Integer), output(Integer), output(Integer)],
        "getgroups" => &[Int, outputs(GroupId)],
        "setgroups" => &[Int, inputs(GroupId, 0)],
        "setpgid" => &[Int, Int],
        "capget" => &[input(CapabilityHeader), output(CapabilitySets)],
        "capset" => &[input(CapabilityHeader), input(CapabilitySets)],
        "getrlimit" => &[Named(Resource), output(Rlimit)],
        "setrlimit" => &[Named(Resource), input(Rlimit)],
        "prlimit64" => &[Int, Named(Resource), input(Rlimit), output(Rlimit)],
        "getrusage" => &[Named(UsageWho), output(Rusage)],
        "times" => &[output(Tms)],
        "getpriority" => &[Named(PriorityWhich), Int],
        "setpriority" => &[Named(PriorityWhich), Int, Int],
        "ioprio_get" => &[Named(IoPriorityWho), Int],
        "ioprio_set" => &[Named(IoPriorityWho), Int, Hex],
        "sched_setparam" => &[Int, input(Integer)],
        "sched_getparam" => &[Int, output(Integer)],
        "sched_setscheduler" => &[Int, Named(SchedulingPolicy), input(Integer)],
        "sched_rr_get_interval" => &[Int, output(Timespec)],
        "sched_setaffinity" => &[Int, UnsignedInt, inputs(CpuSet, 1)],
        "sched_getaffinity" => &[Int, UnsignedInt, outputs(CpuSet)],
        "sched_setattr" => &[Int, Address, UnsignedInt],
        "sched_getattr" => &[Int, Address, UnsignedInt, UnsignedInt],
        "getcpu" => &[output(Integer), output(Integer), Address],
        "futex_waitv" => &[Address, UnsignedInt, Hex, input(Timespec), Named(Clock)],
        "futex_wake" => &[Address, Hex, Int, Hex],
        "futex_wait" => &[
            Address,
            UnsignedLong,
            Hex,
            Hex,
            input(Timespec),
            Named(Clock),
        ],
        "futex_requeue" => &[Address, Hex, Int, Int],
        _ => return None,
    };
    Some(parameters.to_vec())
}
