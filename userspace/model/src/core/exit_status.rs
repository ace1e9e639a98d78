//! How a process ended.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::linux::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, signal_name};

/// What `wait` would say of a thread or a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExitStatus {
    Exited { code: u8 },
    Killed { signal: i32, dumped_core: bool },
}

impl ExitStatus {
    pub const SUCCESS: Self = Self::Exited { code: 0 };

    /// From the status word that `wait` gives.
    pub fn from_raw(word: i32) -> Self {
        const SIGNAL_MASK: i32 = 0x7f;
        const CORE_FLAG: i32 = 0x80;
        match word & SIGNAL_MASK {
            0 => Self::Exited {
                code: (word >> u8::BITS) as u8,
            },
            signal => Self::Killed {
                signal,
                dumped_core: word & CORE_FLAG != 0,
            },
        }
    }

    pub fn is_killed(self) -> bool {
        matches!(self, Self::Killed { .. })
    }

    /// Killed for something that it did itself, rather than told to go.
    pub fn is_crash(self) -> bool {
        const CRASHES: [i32; 7] = [SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGSYS];
        matches!(self, Self::Killed { signal, .. } if CRASHES.contains(&signal))
    }
}

/// How badly a process ended, the mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    None,
    Failed,
    Killed,
    Crashed,
}

impl Trouble {
    pub fn of(status: Option<ExitStatus>) -> Self {
        match status {
            None | Some(ExitStatus::SUCCESS) => Self::None,
            Some(status) if status.is_crash() => Self::Crashed,
            Some(ExitStatus::Killed { .. }) => Self::Killed,
            Some(ExitStatus::Exited { .. }) => Self::Failed,
        }
    }
}

/// `exit 2`, or `killed by SIGSEGV`.
impl fmt::Display for ExitStatus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Exited { code } => write!(formatter, "exit {code}"),
            Self::Killed { signal, .. } => match signal_name(signal) {
                Some(name) => write!(formatter, "killed by {name}"),
                None => write!(formatter, "killed by signal {signal}"),
            },
        }
    }
}
