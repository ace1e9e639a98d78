//! Signals, their sets and handlers, what comes with one, and how a child ended.

use cordon_model::linux::signal_name;
use cordon_model::{DeliveredSignal, Syscall};
use cordon_store::strace::names::processes::{ACTION_FLAGS, STACK_FLAGS, signal_code_name};
use nix::libc;

use super::text::{Fields, Notate, write_set};
use super::times::write_ticks;

/// From two thirds of all signals up, strace lists those that a set lacks.
const NEARLY_ALL: u32 = 42;
const SA_RESTORER: u64 = 0x400_0000;
const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;

pub(super) fn write_name(line: &mut Vec<u8>, signal: i32) {
    match signal_name(signal) {
        Some(name) => line.text(name),
        None => line.decimal(signal),
    };
}

fn write_short_name(line: &mut Vec<u8>, signal: i32) {
    let name = signal_name(signal).unwrap_or_default();
    line.text(name.trim_start_matches("SIG"));
}

pub(super) fn write_mask(line: &mut Vec<u8>, mut mask: u64) {
    if mask.count_ones() >= NEARLY_ALL {
        line.text("~");
        mask = !mask;
    }
    write_set(line, Fields(&mask.to_le_bytes()).set_bits(), |line, bit| {
        write_short_name(line, bit as i32 + 1);
    });
}

pub(super) fn write_action(line: &mut Vec<u8>, action: Fields) {
    line.text("{sa_handler=");
    match action.u64(0) as libc::sighandler_t {
        libc::SIG_DFL => line.text("SIG_DFL"),
        libc::SIG_IGN => line.text("SIG_IGN"),
        libc::SIG_ERR => line.text("SIG_ERR"),
        _ => line.hex(action.u64(0)),
    };
    write_mask(line.text(", sa_mask="), action.u64(24));
    let flags = action.u64(8);
    line.text(", sa_flags=").named(&ACTION_FLAGS, flags);
    if flags & SA_RESTORER != 0 {
        line.text(", sa_restorer=").address(action.u64(16));
    }
    line.text("}");
}

pub(super) fn write_stack(line: &mut Vec<u8>, stack: Fields) {
    line.text("{ss_sp=").address(stack.u64(0));
    line.text(", ss_flags=").named(&STACK_FLAGS, stack.u32(8));
    line.text(", ss_size=").decimal(stack.u64(16)).text("}");
}

pub(super) fn write_wait_status(line: &mut Vec<u8>, status: i32) {
    line.text("[{");
    if libc::WIFCONTINUED(status) {
        line.text("WIFCONTINUED(s)");
    } else if libc::WIFSTOPPED(status) {
        write_name(
            line.text("WIFSTOPPED(s) && WSTOPSIG(s) == "),
            libc::WSTOPSIG(status),
        );
    } else if libc::WIFEXITED(status) {
        line.text("WIFEXITED(s) && WEXITSTATUS(s) == ")
            .decimal(libc::WEXITSTATUS(status));
    } else {
        write_name(
            line.text("WIFSIGNALED(s) && WTERMSIG(s) == "),
            libc::WTERMSIG(status),
        );
        if libc::WCOREDUMP(status) {
            line.text(" && WCOREDUMP(s)");
        }
    }
    line.text("}]");
}

pub(super) fn write_copied_siginfo(line: &mut Vec<u8>, info: Fields) {
    let signal = DeliveredSignal {
        number: info.i32(0),
        errno: info.i32(4),
        code: info.i32(8),
        fields: [16, 24, 32, 40].map(|offset| info.u64(offset)),
        ..DeliveredSignal::default()
    };
    write_siginfo(line, &signal);
}

pub(super) fn write_siginfo(line: &mut Vec<u8>, signal: &DeliveredSignal) {
    if signal.number == 0 {
        line.text("{}");
        return;
    }
    write_name(line.text("{si_signo="), signal.number);
    line.text(", si_code=");
    match signal_code_name(signal.number, signal.code) {
        Some(name) => line.text(name),
        None => line.hex(signal.code as u32),
    };
    if signal.errno != 0 {
        super::result::write_errno_name(line.text(", si_errno="), signal.errno);
    }
    let words = signal.fields.map(u64::to_le_bytes);
    let details = Fields(words.as_flattened());
    if signal.code > 0 {
        write_kernel_details(line, signal, details);
    } else {
        write_user_details(line, signal.code, details);
    }
    line.text("}");
}

fn write_user_details(line: &mut Vec<u8>, code: i32, details: Fields) {
    match code {
        libc::SI_USER | libc::SI_TKILL => write_sender(line, details),
        libc::SI_TIMER => {
            line.text(", si_timerid=").decimal(details.i32(0));
            line.text(", si_overrun=").decimal(details.i32(4));
            write_value(line, details);
        }
        libc::SI_SIGIO => write_band(line, details),
        _ => {
            write_sender(line, details);
            if details.u64(8) != 0 {
                write_value(line, details);
            }
        }
    }
}

fn write_kernel_details(line: &mut Vec<u8>, signal: &DeliveredSignal, details: Fields) {
    match signal.number {
        libc::SIGCHLD => {
            write_sender(line, details);
            line.text(", si_status=");
            match signal.code {
                libc::CLD_EXITED => _ = line.decimal(details.i32(8)),
                _ => write_name(line, details.i32(8)),
            }
            write_ticks(line.text(", si_utime="), details.u64(16));
            write_ticks(line.text(", si_stime="), details.u64(24));
        }
        libc::SIGSEGV | libc::SIGBUS | libc::SIGILL | libc::SIGFPE | libc::SIGTRAP => {
            line.text(", si_addr=").address(details.u64(0));
        }
        libc::SIGIO if signal.code != libc::SI_KERNEL => write_band(line, details),
        libc::SIGSYS => {
            line.text(", si_call_addr=")
                .address(details.u64(0))
                .text(", si_syscall=");
            let (number, architecture) = (details.u32(8), details.u32(12));
            match Syscall::numbered(number.into()).known_name() {
                Some(name) if architecture == AUDIT_ARCH_X86_64 => line
                    .text("__NR_")
                    .text(name)
                    .text(", si_arch=AUDIT_ARCH_X86_64"),
                _ => line.decimal(number).text(", si_arch=").hex(architecture),
            };
        }
        _ if details.u64(0) != 0 => write_sender(line, details),
        _ => {}
    }
}

fn write_sender(line: &mut Vec<u8>, details: Fields) {
    line.text(", si_pid=").decimal(details.i32(0));
    line.text(", si_uid=").decimal(details.u32(4));
}

fn write_value(line: &mut Vec<u8>, details: Fields) {
    line.text(", si_int=").decimal(details.i32(8));
    line.text(", si_ptr=").address(details.u64(8));
}

fn write_band(line: &mut Vec<u8>, details: Fields) {
    line.text(", si_band=").decimal(details.i64(0));
    line.text(", si_fd=").decimal(details.i32(8));
}
