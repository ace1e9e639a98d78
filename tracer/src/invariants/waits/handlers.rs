//! The waits that a signal handler could end, though no thread can.
//!
//! The kernel shows which signals a process handles, but not what the handlers do, nor whether an
//! alarm is set. So these are doubts, and a hang that rests on one is only possible.

use cordon_model::linux::signal_name;
use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGIO, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

use super::view::{ProcessView, ThreadView};

/// Those that a program may be waiting for, the likeliest first. The rest report faults, or serve the C
/// library, a terminal or a profiler.
const AWAITED: &[i32] = &[
    SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGIO, SIGCHLD,
];
/// Those on which a supervisor may tell its children to exit. Every shell handles SIGINT and SIGCHLD.
const SUPERVISORS: &[i32] = &[SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGALRM];
/// The usual way to time out of a call that has no timeout, as in `flock -w`.
const TIMEOUTS: &[i32] = &[SIGALRM];

/// A signal's bit in a set such as [`ProcessView::handled_signals`].
pub const fn bit_of(signal: i32) -> u64 {
    1 << (signal - 1)
}

pub fn includes(signals: u64, signal: i32) -> bool {
    signals & bit_of(signal) != 0
}

pub fn doubt_what_handlers_could_end(process: &mut ProcessView) {
    for thread in &mut process.threads {
        let Some(signals) = signals_that_could_end(thread) else {
            continue;
        };
        let real_time = libc::SIGRTMIN()..=libc::SIGRTMAX();
        let mut signals = signals.iter().copied().chain(real_time);
        if let Some(signal) = signals.find(|&signal| includes(process.handled_signals, signal))
            && let Some(wait) = &mut thread.wait
        {
            wait.doubt.get_or_insert_with(|| doubt(signal));
        }
    }
}

fn signals_that_could_end(thread: &ThreadView) -> Option<&'static [i32]> {
    match thread.wait.as_ref()?.class {
        _ if thread.is_open_to_handlers => Some(AWAITED),
        "process" => Some(SUPERVISORS),
        "pipe" | "file-lock" => Some(TIMEOUTS),
        _ => None,
    }
}

fn doubt(signal: i32) -> String {
    let name = signal_name(signal).map_or_else(|| format!("signal {signal}"), String::from);
    format!("the program handles {name}, and may be waiting for it")
}
