//! Reads what a log says of signals, exits and command lines.

use cordon_model::linux::{SI_KERNEL, SI_QUEUE, SI_TIMER, SI_TKILL, SI_USER, signal_number};
use cordon_model::{CommandLine, DeliveredSignal, ExitStatus, Syscall};
use memchr::memmem;

use super::constants::errno_named;
use super::numbers::{leading_decimal, number};
use super::syntax::{Items, split_name, string};

/// The values of `si_code` that any signal may have.
const COMMON_CODES: [(&str, i32); 8] = [
    ("SI_USER", SI_USER),
    ("SI_KERNEL", SI_KERNEL),
    ("SI_QUEUE", SI_QUEUE),
    ("SI_TIMER", SI_TIMER),
    ("SI_MESGQ", -3),
    ("SI_ASYNCIO", -4),
    ("SI_SIGIO", -5),
    ("SI_TKILL", SI_TKILL),
];
/// Those of each signal that has its own, from 1 on.
const OWN_CODES: [&str; 8] = [
    "CLD_EXITED CLD_KILLED CLD_DUMPED CLD_TRAPPED CLD_STOPPED CLD_CONTINUED",
    "SEGV_MAPERR SEGV_ACCERR SEGV_BNDERR SEGV_PKUERR",
    "BUS_ADRALN BUS_ADRERR BUS_OBJERR BUS_MCEERR_AR BUS_MCEERR_AO",
    "ILL_ILLOPC ILL_ILLOPN ILL_ILLADR ILL_ILLTRP ILL_PRVOPC ILL_PRVREG ILL_COPROC ILL_BADSTK",
    "FPE_INTDIV FPE_INTOVF FPE_FLTDIV FPE_FLTOVF FPE_FLTUND FPE_FLTRES FPE_FLTINV FPE_FLTSUB",
    "TRAP_BRKPT TRAP_TRACE TRAP_BRANCH TRAP_HWBKPT",
    "POLL_IN POLL_OUT POLL_MSG POLL_ERR POLL_PRI POLL_HUP",
    "SYS_SECCOMP SYS_USER_DISPATCH",
];

/// From `+++ exited with 1 +++` or `+++ killed by SIGSEGV (core dumped) +++`.
pub fn exit_status(line: &[u8]) -> Option<ExitStatus> {
    if let Some(code) = line.strip_prefix(b"+++ exited with ") {
        let code = leading_decimal(code)?.try_into().ok()?;
        return Some(ExitStatus::Exited { code });
    }
    Some(ExitStatus::Killed {
        signal: leading_signal(line.strip_prefix(b"+++ killed by ")?)?,
        dumped_core: memmem::find(line, b"(core dumped)").is_some(),
    })
}

/// From `--- SIGCHLD {si_signo=SIGCHLD, ...} ---` or `--- stopped by SIGSTOP ---`. It has no thread
/// and no time.
pub fn delivered_signal(line: &[u8]) -> Option<DeliveredSignal> {
    let text = line.strip_prefix(b"--- ")?;
    let stop = text.strip_prefix(b"stopped by ");
    let mut signal = DeliveredSignal {
        number: leading_signal(stop.unwrap_or(text))?,
        is_stop: stop.is_some(),
        ..DeliveredSignal::default()
    };
    let (_, info) = split_name(text);
    for item in Items::inside(info.trim_ascii_start()) {
        read_field(&mut signal, item.name, item.value);
    }
    Some(signal)
}

fn leading_signal(text: &[u8]) -> Option<i32> {
    let (name, _) = split_name(text);
    signal_number(str::from_utf8(name).ok()?)
}

/// Puts a field where the 64-bit `siginfo_t` has it.
fn read_field(signal: &mut DeliveredSignal, name: &[u8], value: &[u8]) {
    let word = number(value).or(leading_signal(value).map(i64::from));
    let word = word.unwrap_or(0) as u64;
    let half = u64::from(word as u32);
    match name {
        b"si_code" => signal.code = code_named(value).unwrap_or(word as i32),
        b"si_errno" if value.starts_with(b"E") => signal.errno = errno_named(value) as i32,
        b"si_errno" => signal.errno = word as i32,
        b"si_pid" | b"si_timerid" => signal.fields[0] |= half,
        b"si_uid" | b"si_overrun" => signal.fields[0] |= half << u32::BITS,
        b"si_addr" | b"si_band" | b"si_call_addr" => signal.fields[0] = word,
        b"si_status" | b"si_fd" | b"si_int" => signal.fields[1] = half,
        b"si_ptr" => signal.fields[1] = word,
        b"si_utime" => signal.fields[2] = word,
        b"si_stime" => signal.fields[3] = word,
        _ => {}
    }
}

fn code_named(name: &[u8]) -> Option<i32> {
    for (common, code) in COMMON_CODES {
        if common.as_bytes() == name {
            return Some(code);
        }
    }
    let index = OWN_CODES
        .iter()
        .find_map(|names| names.split(' ').position(|own| own.as_bytes() == name))?;
    Some(index as i32 + 1)
}

/// From the arguments of an `execve` or `execveat`. It has no process and no time. A word that
/// strace has cut short ends in `...`, as it does in the log.
pub fn command_line(syscall: Syscall, arguments: &[u8]) -> CommandLine {
    let position = match syscall.known_name() {
        Some("execveat") => 2,
        _ => 1,
    };
    let argv = Items::of_arguments(arguments).nth(position);
    let mut line = CommandLine::default();
    let mut bytes = 0;
    for item in Items::inside(argv.unwrap_or_default().value) {
        let start = item.value.strip_suffix(b"...");
        match string(start.unwrap_or(item.value)) {
            Some(word) if bytes < CommandLine::MAX_BYTES => {
                bytes += word.len() + 1;
                let rest = if start.is_some() { "..." } else { "" };
                line.words
                    .push(String::from_utf8_lossy(&word).into_owned() + rest);
            }
            _ => {
                line.is_cut = !item.value.is_empty();
                break;
            }
        }
    }
    line
}
