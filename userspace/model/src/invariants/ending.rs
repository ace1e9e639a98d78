//! How the checked program ended.

use serde::{Deserialize, Serialize};

use crate::core::exit_status::ExitStatus;

/// What `timeout` exits with when it has killed its command.
const TIMED_OUT: u8 = 124;
/// A shell adds this to the number of the signal that killed its command.
const SIGNALLED: u8 = 128;
const LAST_SIGNAL: u8 = 64;

/// The state of the target as the check ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TargetEnding {
    /// The command's, or the worst of the named processes'. `None` unless one was seen to end.
    pub status: Option<ExitStatus>,
    /// Some process of the target does, if only a descendant.
    pub still_runs: bool,
    /// cordon was asked to stop, or the command was asked through it.
    pub was_interrupted: bool,
}

impl TargetEnding {
    /// Whether all of it came to an end by itself, and with success.
    pub fn is_clean(self) -> bool {
        self.status == Some(ExitStatus::SUCCESS) && !self.still_runs && !self.was_interrupted
    }

    /// Whether a signal ended it, or ended the program that it wraps.
    pub fn was_killed(self) -> bool {
        match self.status {
            Some(ExitStatus::Killed { .. }) => true,
            Some(ExitStatus::Exited { code }) => {
                code == TIMED_OUT || (1..=LAST_SIGNAL).contains(&code.wrapping_sub(SIGNALLED))
            }
            None => false,
        }
    }
}
