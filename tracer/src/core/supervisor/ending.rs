//! Lets cordon die of the signal that ended its run.
//!
//! A shell tells a child that was killed from one that exited with the same number: only the first
//! stops a loop on Ctrl-C. But the output must be finished first. So the signal is noted here, the
//! run ends in the usual way with a shell's status for it, and `main` calls [`die_if_signalled`].

use std::sync::atomic::{AtomicI32, Ordering};

use libc::c_int;
use nix::sys::prctl;
use nix::sys::signal::SigSet;

/// A shell adds this to the number of the signal that killed a command.
const SIGNALLED: c_int = 128;

/// 0 until a signal has ended the run.
static FATAL_SIGNAL: AtomicI32 = AtomicI32::new(0);

/// Notes the signal, and gives the status that a shell would show for it.
pub(super) fn killed_by(signal: c_int) -> u8 {
    FATAL_SIGNAL.store(signal, Ordering::Relaxed);
    (SIGNALLED + signal) as u8
}

/// Does not return if `status` is that of the signal that ended the run. Any other, such as that of
/// a failed check, says more than the signal would.
pub fn die_if_signalled(status: u8) {
    let signal = FATAL_SIGNAL.load(Ordering::Relaxed);
    if signal == 0 || c_int::from(status) != SIGNALLED + signal {
        return;
    }
    // A core of cordon's would replace the command's. Unlike a limit of 0, this also holds where
    // cores are piped to a collector.
    let _ = prctl::set_dumpable(false);

    let mut others = *SigSet::all().as_ref();
    // SAFETY: no handler is installed, and the set is initialised.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::sigdelset(&mut others, signal);
        libc::pthread_sigmask(libc::SIG_SETMASK, &others, std::ptr::null_mut());
        libc::raise(signal);
    }
}
