//! The tables of parameters, names and classes, against strace's own. strace decodes calls that a
//! seccomp filter refuses, so every call and every flag can be tried without any effect.

use std::collections::BTreeSet;

use cordon_dashboards::syscalls::notation::{self, CallContext, DescriptorName, DescriptorNames};
use cordon_model::{Call, Extras, MAX_ARGUMENTS, Parameter, Pointee, Syscall, SyscallClass};
use cordon_store::strace::names::NameSet;
use proptest::prelude::*;

use crate::common::*;

/// The last call that strace 6.1 knows.
const NEWEST_CALL: &str = "set_mempolicy_home_node";
/// The filter lets the first through, and the kernel does not ask it about the other two.
const NEVER_REFUSED: [&str; 3] = ["exit_group", "uretprobe", "uprobe"];
/// The calls and commands of which cordon decodes less than strace, as `docs/notation.md` says.
const PARTLY_DECODED: &str = "rt_sigreturn restart_syscall ptrace syslog sysfs reboot quotactl \
    quotactl_fd kexec_load keyctl ioprio_set fanotify_init kcmp fsconfig landlock_add_rule \
    PR_SET_SECCOMP PR_SET_MM PR_CAP_AMBIENT PR_GET_SPECULATION_CTRL PR_SET_SPECULATION_CTRL \
    ARCH_REQ_XCOMP_PERM AF_PACKET AF_BLUETOOTH AF_SMC";
/// Linux has numbers for these, but no longer the calls.
const REMOVED: &str = "create_module get_kernel_syms query_module nfsservctl getpmsg putpmsg \
    afs_syscall tuxcall security vserver lookup_dcookie epoll_ctl_old epoll_wait_old";
/// A descriptor that is not open, and so has no name.
const CLOSED_FD: u64 = 77;

struct NoNames;

impl DescriptorNames for NoNames {
    fn before(&self, _: i32) -> Option<DescriptorName<'_>> {
        None
    }

    fn after(&self, _: i32) -> Option<DescriptorName<'_>> {
        None
    }
}

#[derive(Clone, Copy)]
struct RefusedCall {
    syscall: Syscall,
    registers: [u64; MAX_ARGUMENTS],
    /// One argument has been given a flag or a constant to try.
    is_variation: bool,
}

impl RefusedCall {
    /// With null pointers, and with numbers that tell the arguments apart.
    fn plain(syscall: Syscall, parameters: &[Parameter]) -> Self {
        let mut registers = [0; MAX_ARGUMENTS];
        for (position, parameter) in parameters.iter().enumerate() {
            registers[position] = match parameter {
                Parameter::Descriptor | Parameter::Directory => CLOSED_FD,
                Parameter::Mode => 0o640,
                Parameter::Signal => libc::SIGUSR1 as u64,
                Parameter::Int | Parameter::Long | Parameter::Owner => 20 + position as u64,
                Parameter::UnsignedInt | Parameter::UnsignedLong => 20 + position as u64,
                Parameter::Named(vocabulary) => NameSet::of(*vocabulary)
                    .and_then(|set| set.constants.first())
                    .map_or(0, |name| name.value),
                _ => 0,
            };
        }
        Self {
            syscall,
            registers,
            is_variation: false,
        }
    }

    fn with(mut self, position: usize, value: u64) -> Self {
        self.registers[position] = value;
        self
    }

    fn line(&self) -> String {
        let extras = Extras {
            registers: self.registers.map(Some),
            ..Extras::default()
        };
        let call = Call {
            syscall: self.syscall,
            result: Some(-i64::from(libc::EPERM)),
            extras: Some(Box::new(extras)),
            ..Call::default()
        };
        line_of(&call)
    }
}

fn line_of(call: &Call) -> String {
    let context = CallContext {
        names: &NoNames,
        has_waits: true,
    };
    let mut line = Vec::new();
    notation::write_entry(&mut line, call, context);
    notation::write_return(&mut line, call, context);
    line.extend(b" = ");
    notation::write_result(&mut line, call, context);
    String::from_utf8(line).unwrap()
}

fn refusable_syscalls() -> impl Iterator<Item = Syscall> {
    let all = (0..=Syscall::named(NEWEST_CALL).unwrap().0).map(Syscall);
    all.filter(|call| {
        call.known_name()
            .is_some_and(|name| !NEVER_REFUSED.contains(&name))
    })
}

/// strace's line for each of the calls that `flags` select.
fn strace_lines(sandbox: &Sandbox, flags: &str, calls: &[RefusedCall]) -> Vec<String> {
    let mut input = String::new();
    for call in calls {
        for word in [&[call.syscall.0.into()], &call.registers[..]].concat() {
            input += &format!("{word:x}\n");
        }
    }
    sandbox.write("calls", &input);
    sandbox.run(&format!("strace -a0 -o log {flags} refused_calls < calls"));
    let log = sandbox.read("log");
    let refused = log.lines().filter(|line| line.contains(" = -1 EPERM"));
    refused.map(String::from).collect()
}

/// The plain call, then one for each name that an argument can have, and one with all its flags.
fn variations(plain: RefusedCall, parameters: &[Parameter]) -> Vec<RefusedCall> {
    let mut calls = vec![plain];
    for (position, parameter) in parameters.iter().enumerate() {
        let Parameter::Named(vocabulary) = parameter else {
            continue;
        };
        let Some(set) = NameSet::of(*vocabulary) else {
            continue;
        };
        let mut all_flags = plain.registers[position];
        for constant in set.constants {
            calls.push(plain.with(position, constant.value));
        }
        for flag in set.flags {
            calls.push(plain.with(position, plain.registers[position] | flag.value));
            all_flags |= flag.value;
        }
        calls.push(plain.with(position, all_flags));
    }
    for call in &mut calls[1..] {
        call.is_variation = true;
    }
    calls
}

#[test]
fn every_call_and_every_flag_is_written_as_strace_writes_it() {
    let mut calls = Vec::new();
    for syscall in refusable_syscalls() {
        let prototype = syscall.prototype();
        let Some(commands) = &prototype.commands else {
            let plain = RefusedCall::plain(syscall, &prototype.parameters);
            calls.extend(variations(plain, &prototype.parameters));
            continue;
        };
        for form in &commands.forms {
            let parameters = &form.prototype.parameters;
            let plain = RefusedCall::plain(syscall, parameters);
            calls.extend(variations(
                plain.with(commands.position, form.value.into()),
                parameters,
            ));
        }
    }
    let theirs = strace_lines(&Sandbox::new(), "", &calls);
    assert_eq!(theirs.len(), calls.len());

    let exempt: Vec<_> = PARTLY_DECODED
        .split(' ')
        .chain(REMOVED.split(' '))
        .collect();
    let mut differences = Vec::new();
    let mut agreed = 0;
    for (call, their_line) in calls.iter().zip(&theirs) {
        let our_line = call.line();
        let mut words = our_line.split(['(', ',', ')']);
        // Some flags are newer than strace, or mean nothing to this call.
        let lacks_a_name = |hex| call.is_variation && their_line.contains(hex);
        if our_line == *their_line {
            agreed += 1;
        } else if !(words.any(|word| exempt.contains(&word))
            || ["0x", "???"].into_iter().any(lacks_a_name))
        {
            differences.push(format!("strace {their_line}\ncordon {our_line}"));
        }
    }
    assert!(agreed * 10 > calls.len() * 8, "{agreed} of {}", calls.len());
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn each_class_has_the_calls_that_it_has_in_strace() {
    let sandbox = Sandbox::new();
    let calls: Vec<_> = refusable_syscalls()
        .map(|syscall| RefusedCall::plain(syscall, &[]))
        .collect();
    for (name, class) in SyscallClass::NAMES {
        let lines = strace_lines(&sandbox, &format!("-e trace={name}"), &calls);
        let theirs: BTreeSet<_> = lines
            .iter()
            .map(|line| line.split('(').next().unwrap())
            .collect();
        let members = refusable_syscalls().filter(|syscall| syscall.is_in(class));
        let ours: BTreeSet<_> = members.filter_map(Syscall::known_name).collect();
        assert_eq!(ours, theirs, "{name}");
        assert_eq!(SyscallClass::named(&name.to_uppercase()), Some(class));
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    /// A recording can be damaged, and a program can pass anything.
    #[test]
    fn any_arguments_give_one_line_of_ascii(
        registers in any::<[Option<u64>; MAX_ARGUMENTS]>(),
        command in 0..16u64,
        bytes in proptest::collection::vec(any::<u8>(), 0..200),
        result in prop_oneof![any::<i64>(), -600..600i64],
    ) {
        let mut extras = Extras { registers, ..Extras::default() };
        extras.registers[1] = extras.registers[1].or(Some(command));
        for position in 0..MAX_ARGUMENTS as u8 {
            for is_output in [false, true] {
                let bytes = bytes.clone();
                extras.pointees.push(Pointee { position, is_output, is_cut: false, bytes });
            }
        }
        let extras = Some(Box::new(extras));
        let mut call = Call { result: Some(result), extras, ..Call::default() };
        for syscall in (0..Syscall::IDS as u16).map(Syscall) {
            if syscall.known_name().is_some() {
                call.syscall = syscall;
                let line = line_of(&call);
                prop_assert!(line.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{line}");
            }
        }
    }
}
