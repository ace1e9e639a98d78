//! The command that cordon starts, and the signals that cordon is sent.
//!
//! Every signal that could end cordon is blocked and read from a descriptor, so the output is
//! always finished. What a signal then means depends on whether the command is running:
//!
//! - While it runs, the signal is the command's, as it would be without cordon. The command gets it
//!   once (`forwarding`), and may handle it any number of times. cordon ends when the command does,
//!   and in the same way (`ending`). cordon leaves a command behind only at a second SIGTERM, or
//!   when a process sends it a SIGINT or SIGTERM that both were started ignoring.
//! - With no command, or only its descendants, the signal asks cordon to stop.
//!
//! Ctrl-Z is blocked too. A shell takes the terminal back as soon as cordon stops, so cordon stops
//! only after the command has, and not at all if the command ignores the key.

mod command;
mod ending;
mod forwarding;
pub mod inherited;

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use libc::c_int;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};

use crate::core::error::{Error, Result};
use crate::core::threads::JoinOnDrop;
use command::RunningCommand;
pub use command::become_command;
pub use ending::die_if_signalled;
use forwarding::SignalForwarder;

/// How long processes have to end once cordon is about to leave them, so that their last calls are
/// recorded.
const GRACE: Duration = Duration::from_secs(2);

/// What a signal means to a cordon that has a command.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum SignalRole {
    /// cordon stands in for the command, and lasts as long as it does.
    #[default]
    Wrapper,
    /// cordon is the daemon. SIGINT and SIGTERM stop it whatever the command does, and no other
    /// signal is touched.
    Service,
}

impl SignalRole {
    fn taken_signals(self) -> SigSet {
        use Signal::{SIGCHLD, SIGINT, SIGTERM, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH, SIGXFSZ};
        if self == Self::Service {
            // With SIGXFSZ blocked, a file size limit is an ordinary write error.
            return SigSet::from_iter([SIGINT, SIGTERM, SIGCHLD, SIGXFSZ]);
        }
        // A fault of cordon's own still kills it: the kernel does not let that be blocked.
        let mut taken = SigSet::all();
        for never_fatal in [SIGTTIN, SIGTTOU, SIGURG, SIGWINCH] {
            taken.remove(never_fatal);
        }
        taken
    }
}

/// cordon's child, if it has one, and whether cordon has been asked to stop.
pub struct Supervisor {
    role: SignalRole,
    signals: SignalFd,
    forwarder: SignalForwarder,
    command: Option<RunningCommand>,
    command_status: Option<ExitStatus>,
    /// The last signal that would have ended the command, had it not handled it.
    last_fatal: Option<TimedSignal>,
    first_sigterm: Option<Instant>,
    /// SIGTSTP has come, and cordon has yet to stop.
    must_suspend: bool,
    /// Why cordon must stop, and by when.
    stop: Option<TimedSignal>,
    /// The probes that are still being detached.
    pub(super) cleanups: Vec<JoinOnDrop>,
}

#[derive(Clone, Copy)]
struct TimedSignal {
    signal: c_int,
    time: Instant,
}

impl Supervisor {
    /// Call this before starting any thread that takes signals.
    pub fn new() -> Result<Self> {
        Self::with_role(SignalRole::Wrapper)
    }

    pub(crate) fn with_role(role: SignalRole) -> Result<Self> {
        let taken = role.taken_signals();
        taken.thread_block().map_err(Error::io("block signals"))?;
        let signals = SignalFd::with_flags(&taken, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK);
        Ok(Self {
            role,
            signals: signals.map_err(Error::io("watch for signals"))?,
            forwarder: SignalForwarder::default(),
            command: None,
            command_status: None,
            last_fatal: None,
            first_sigterm: None,
            must_suspend: false,
            stop: None,
            cleanups: Vec::new(),
        })
    }

    /// The slow part of a launch, which is no part of the run.
    pub(crate) fn expect_command(&mut self) {
        if self.role == SignalRole::Wrapper {
            self.forwarder.watch_senders();
        }
    }

    /// Fails if cordon has been asked to stop already, as by Ctrl-C while it attached.
    pub(crate) fn launch(
        &mut self,
        words: &[OsString],
        prepare: impl FnOnce(&mut Command) -> Result<()>,
    ) -> Result<()> {
        self.update()?;
        if let Some(stop) = self.stop {
            let status = ending::killed_by(stop.signal);
            return Err(Error::Interrupted { status });
        }
        self.command = Some(RunningCommand::start(words, prepare)?);
        Ok(())
    }

    /// Readable when [`update`](Self::update) has work.
    pub(crate) fn wake_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }

    /// When `update` is due although no signal has come.
    pub(crate) fn wake_time(&self) -> Option<Instant> {
        let deadline = self.stop.map(|stop| stop.time);
        deadline.into_iter().chain(self.forwarder.next_due()).min()
    }

    /// Takes in pending signals, passes on those that are due, and reaps the command if it has
    /// ended.
    pub fn update(&mut self) -> Result<()> {
        let read_error = |cause| Error::io("read a signal")(cause);
        while let Some(signal) = self.signals.read_signal().map_err(read_error)? {
            self.receive(&signal);
        }
        self.reap()?;
        self.forward();

        let is_settled = self.forwarder.next_due().is_none();
        let may_suspend = self.command.as_ref().is_none_or(|it| it.is_stopped);
        if self.must_suspend && is_settled && may_suspend {
            self.must_suspend = false;
            suspend().map_err(Error::io("stop for job control"))?;
        }
        Ok(())
    }

    fn receive(&mut self, info: &siginfo) {
        let signal = info.ssi_signo.cast_signed();
        // A write of cordon's own raises SIGPIPE or SIGXFSZ, and fails as well.
        let is_own = info.ssi_pid == std::process::id();
        let is_own_limit = signal == libc::SIGXCPU && info.ssi_code == libc::SI_KERNEL;
        match signal {
            _ if is_own => return,
            _ if is_own_limit => return self.stop_within(Duration::ZERO, signal),
            libc::SIGCHLD => return,
            libc::SIGTSTP => self.must_suspend = true,
            libc::SIGCONT => self.must_suspend = false,
            _ if inherited::was_ignored(signal) => self.receive_ignored(signal, info.ssi_code),
            _ => self.receive_fatal(signal),
        }
        if let Some(command) = &self.command {
            self.forwarder.hold(info, command.pid);
        }
    }

    /// A shell has its background jobs ignore SIGINT, and scripts stop cordon with it still. The
    /// command ignores it too, so cordon cannot wait for that to end.
    fn receive_ignored(&mut self, signal: c_int, code: c_int) {
        if !is_polite_stop(signal) {
            return;
        }
        self.receive_fatal(signal);
        let is_from_terminal = code == libc::SI_KERNEL;
        if !is_from_terminal {
            self.stop_within(GRACE, signal);
        }
    }

    fn receive_fatal(&mut self, signal: c_int) {
        let now = Instant::now();
        self.last_fatal = Some(TimedSignal { signal, time: now });
        let mut is_second_sigterm = false;
        if signal == libc::SIGTERM {
            let first = *self.first_sigterm.get_or_insert(now);
            is_second_sigterm = now >= first + forwarding::HOLD;
        }

        if self.command.is_none() {
            self.stop_within(Duration::ZERO, signal);
        } else if is_second_sigterm || self.role == SignalRole::Service {
            self.stop_within(GRACE, signal);
        }
    }

    fn reap(&mut self) -> Result<()> {
        let Some(command) = &mut self.command else {
            return Ok(());
        };
        let Some(status) = command.try_wait()? else {
            return Ok(());
        };
        self.command = None;
        self.command_status = Some(status);
        // The command has ignored any Ctrl-Z that is still waiting for it to stop.
        self.must_suspend = false;

        // Whoever has ended the command does not want to wait for descendants that live on.
        if let Some(last) = self.last_fatal {
            let was_killed = status.signal() == Some(last.signal);
            if was_killed || last.time.elapsed() < GRACE || self.first_sigterm.is_some() {
                self.stop_within(GRACE, last.signal);
            }
        }
        Ok(())
    }

    fn forward(&mut self) {
        let due = self.forwarder.take_due();
        let Some(command) = &self.command else { return };
        for signal in due {
            let is_outdated = match signal {
                libc::SIGTSTP => !self.must_suspend,
                libc::SIGCONT => self.must_suspend || !command.is_stopped,
                _ => false,
            };
            if !is_outdated {
                command.signal(signal);
            }
        }
    }

    /// A later request can only bring the deadline forward.
    fn stop_within(&mut self, grace: Duration, signal: c_int) {
        let time = Instant::now() + grace;
        if self.stop.is_none_or(|earlier| time < earlier.time) {
            self.stop = Some(TimedSignal { signal, time });
        }
    }

    /// Sends the command SIGINT, and gives it a moment to end. One that has been asked to end
    /// already is only waited for.
    pub fn interrupt(&mut self) {
        if self.stop.is_none()
            && let Some(command) = &self.command
        {
            command.signal(libc::SIGINT);
            self.stop_within(GRACE, libc::SIGINT);
        }
    }

    pub fn command_is_running(&self) -> bool {
        self.command.is_some()
    }

    pub fn must_stop(&self) -> bool {
        self.stop.is_some_and(|stop| Instant::now() >= stop.time)
    }

    /// Whether a signal has ended the command, or has asked cordon to stop.
    pub fn was_interrupted(&self) -> bool {
        self.stop.is_some()
    }

    /// Whether the command has had its time to end after a SIGINT or SIGTERM, and has not.
    pub fn command_outlives_stop(&self) -> bool {
        let is_overdue =
            |last: TimedSignal| is_polite_stop(last.signal) && last.time.elapsed() > GRACE;
        self.command_is_running() && self.last_fatal.is_some_and(is_overdue)
    }

    /// `None` if there is no command, or it still runs.
    pub fn command_status(&self) -> Option<cordon_model::ExitStatus> {
        let status = self.command_status?;
        Some(cordon_model::ExitStatus::from_raw(status.into_raw()))
    }

    /// Returns once no command runs, or cordon must stop.
    pub fn await_command(&mut self) -> Result<()> {
        while self.command_is_running() && !self.must_stop() {
            let mut signals = [PollFd::new(self.wake_fd(), PollFlags::POLLIN)];
            let timeout = self.wake_time().map_or(PollTimeout::NONE, timeout_until);
            // Being interrupted only means looking again.
            let _ = poll(&mut signals, timeout);
            self.update()?;
        }
        Ok(())
    }

    /// Waits for the command, if there is one, and gives its status as a shell would. See
    /// [`die_if_signalled`] for one that stands for a signal.
    pub fn wait(mut self) -> Result<u8> {
        self.await_command()?;
        if let Some(status) = self.command_status {
            return Ok(match status.signal() {
                Some(signal) => ending::killed_by(signal),
                None => status.code().unwrap_or_default() as u8,
            });
        }
        Ok(match self.stop {
            Some(stop) if self.command_is_running() || !is_polite_stop(stop.signal) => {
                ending::killed_by(stop.signal)
            }
            _ => 0,
        })
    }
}

/// These are how a user ends a run that has no end of its own, which is no failure.
fn is_polite_stop(signal: c_int) -> bool {
    matches!(signal, libc::SIGINT | libc::SIGTERM)
}

/// Stops cordon as an unblocked SIGTSTP would have. Returns when it is continued.
fn suspend() -> nix::Result<()> {
    let stop = SigSet::from(Signal::SIGTSTP);
    raise(Signal::SIGTSTP)?;
    stop.thread_unblock()?;
    stop.thread_block()
}

/// Rounded up, so that a poll does not end just short of the time.
pub(crate) fn timeout_until(time: Instant) -> PollTimeout {
    let left = time.saturating_duration_since(Instant::now());
    PollTimeout::try_from(left.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX)
}
