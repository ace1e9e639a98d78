//! Reads what a log says of signals, exits and command lines.

use cordon_model::linux::{SI_KERNEL, SI_TKILL, signal_number};
use cordon_model::{CommandLine, DeliveredSignal, ExitStatus, Syscall};
use memchr::memmem;

use super::constants::errno_named;
use super::names::processes::signal_code_name;
use super::numbers::{leading_decimal, number};
use super::syntax::{Items, split_name, string};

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
        b"si_code" => signal.code = code_named(signal.number, value).unwrap_or(word as i32),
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

fn code_named(signal: i32, name: &[u8]) -> Option<i32> {
    let mut codes = SI_TKILL..=SI_KERNEL;
    codes.find(|&code| signal_code_name(signal, code).map(str::as_bytes) == Some(name))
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
