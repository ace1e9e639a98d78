//! Starts the user's command, and follows its state.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use libc::c_int;
use nix::errno::Errno;
use nix::unistd::Pid;

use super::inherited;
use crate::core::error::{Error, Result};
use crate::core::invoker::Invoker;

/// A command that has not been reaped, so that its pid is still its own.
pub(super) struct RunningCommand {
    pub pid: Pid,
    /// By job control.
    pub is_stopped: bool,
}

impl RunningCommand {
    pub fn start(
        words: &[OsString],
        prepare: impl FnOnce(&mut Command) -> Result<()>,
    ) -> Result<Self> {
        let mut command = users_command(words);
        prepare(&mut command)?;
        let child = command.spawn().map_err(|cause| not_started(words, cause))?;
        Ok(Self {
            pid: Pid::from_raw(child.id().cast_signed()),
            is_stopped: false,
        })
    }

    /// Reaps it, if it has ended. libc is called directly, since nix knows no real-time signal.
    pub fn try_wait(&mut self) -> Result<Option<ExitStatus>> {
        let options = libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED;
        let mut status = 0;
        // SAFETY: it writes one int.
        let changed = unsafe { libc::waitpid(self.pid.as_raw(), &mut status, options) };
        if Errno::result(changed).map_err(Error::io("wait for the command"))? == 0 {
            return Ok(None);
        }

        let status = ExitStatus::from_raw(status);
        self.is_stopped = status.stopped_signal().is_some();
        let has_ended = !self.is_stopped && !status.continued();
        Ok(has_ended.then_some(status))
    }

    /// A command that has changed its user may refuse the signal, as it would the first sender's.
    pub fn signal(&self, signal: c_int) {
        // SAFETY: it takes no pointer.
        unsafe { libc::kill(self.pid.as_raw(), signal) };
    }
}

/// Replaces cordon with the command, so it returns only on failure.
pub fn become_command(
    words: &[OsString],
    prepare: impl FnOnce(&mut Command) -> Result<()>,
) -> Error {
    let mut command = users_command(words);
    if let Err(error) = prepare(&mut command) {
        return error;
    }
    not_started(words, command.exec())
}

fn users_command(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    if let Some(invoker) = Invoker::behind_sudo() {
        invoker.become_in(&mut command);
    }
    inherited::restore_in(&mut command);
    command
}

fn not_started(words: &[OsString], cause: io::Error) -> Error {
    let command = words[0].to_string_lossy().into_owned();
    if cause.kind() == ErrorKind::NotFound {
        Error::NoCommand(command)
    } else {
        Error::CannotRun { command, cause }
    }
}
