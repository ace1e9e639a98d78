//! Decides which of cordon's signals to pass on, so that the command gets each of them once.
//!
//! The command shares cordon's process group, as job control needs. So a signal from the terminal,
//! or from `kill -- -GROUP`, reaches it directly, and only one that was sent to cordon alone must
//! be passed on. `signal_senders.bpf.c` tells the two apart. A sender such as systemd signals one
//! process after another, so each signal is held for a moment before that program is asked.
//!
//! `cordon check` can run with no privilege, and so with no BPF. It then knows only the terminal's
//! signals to be the whole group's, and passes on all others.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use aya::maps::{Array, MapData};
use libc::c_int;
use nix::sys::signalfd::siginfo;
use nix::unistd::{Pid, getpgid, getpgrp, getpid, getsid};

use crate::core::abi;
use crate::core::bpf::{BpfObject, KernelBtf, LoadSettings, embedded, require_privilege};
use crate::core::error::Result;

/// How long a signal is held. Two that come closer together than this are one request.
pub(super) const HOLD: Duration = Duration::from_nanos(abi::SIGNAL_PAIR_NS as u64);

/// The signals that cordon has received, and may have to pass on.
#[derive(Default)]
pub(super) struct SignalForwarder {
    held: VecDeque<HeldSignal>,
    lone_signals: Option<LoneSignals>,
}

struct HeldSignal {
    number: c_int,
    due: Instant,
    /// As far as the signal itself shows.
    seems_lone: bool,
}

impl SignalForwarder {
    /// Call this before the command starts.
    pub fn watch_senders(&mut self) {
        self.lone_signals = LoneSignals::attach().ok();
    }

    pub fn hold(&mut self, signal: &siginfo, command: Pid) {
        let is_from_command = signal.ssi_pid.cast_signed() == command.as_raw();
        let shares_group = getpgid(Some(command)) == Ok(getpgrp());
        let has_reached_command = shares_group && is_for_foreground_group(signal);
        self.held.push_back(HeldSignal {
            number: signal.ssi_signo.cast_signed(),
            due: Instant::now() + HOLD,
            seems_lone: !is_from_command && !has_reached_command,
        });
    }

    /// When the next signal has been held for long enough.
    pub fn next_due(&self) -> Option<Instant> {
        self.held.front().map(|signal| signal.due)
    }

    /// The signals to send to the command now.
    pub fn take_due(&mut self) -> Vec<c_int> {
        let now = Instant::now();
        let mut due = Vec::new();
        while let Some(signal) = self.held.pop_front_if(|signal| signal.due <= now) {
            let counted = self.lone_signals.as_mut();
            let counted = counted.and_then(|lone| lone.take(signal.number));
            for _ in 0..counted.unwrap_or(signal.seems_lone.into()) {
                due.push(signal.number);
            }
        }
        due
    }
}

/// A terminal that hangs up signals only its session's leader. The foreground group gets its SIGHUP
/// when that leader exits.
fn is_for_foreground_group(signal: &siginfo) -> bool {
    let is_from_kernel = signal.ssi_code == libc::SI_KERNEL;
    match signal.ssi_signo.cast_signed() {
        libc::SIGINT | libc::SIGQUIT | libc::SIGTSTP => is_from_kernel,
        libc::SIGHUP => is_from_kernel && getsid(None) != Ok(getpid()),
        _ => false,
    }
}

/// The kernel's counts of the signals that were sent to cordon alone.
struct LoneSignals {
    _attached: BpfObject,
    counts: Array<MapData, u64>,
    taken: [u64; abi::SIGNAL_NUMBERS as usize],
}

impl LoneSignals {
    fn attach() -> Result<Self> {
        require_privilege()?;
        let programs = embedded!("common/signal_senders");
        let mut object = BpfObject::load(programs, &KernelBtf::load()?, LoadSettings::default())?;
        object.attach_raw_tracepoint("cordon_sender", "signal_generate")?;
        Ok(Self {
            counts: object.take_map("cordon_lone")?,
            _attached: object,
            taken: [0; _],
        })
    }

    /// How many have come since this was last asked.
    fn take(&mut self, signal: c_int) -> Option<u64> {
        let count = self.counts.get(&signal.cast_unsigned(), 0).ok()?;
        let taken = self.taken.get_mut(signal as usize)?;
        Some(count.saturating_sub(std::mem::replace(taken, count)))
    }
}
