//! Why tracing failed, each cause with its fix.

use std::error::Error as StdError;
use std::io;
use std::iter::successors;

use cordon_model::{ProbeState, ProbeStatus, printable};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The verifier gives its reason at the end of a very long log.
const VERIFIER_LINES: usize = 10;

const EXIT_FAILURE: u8 = 1;
const EXIT_BAD_INPUT: u8 = 2;
const EXIT_CANNOT_RUN: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;

/// Why something failed. Each message says what to do about it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("tracing needs privilege; run cordon as root (sudo), or with CAP_BPF and CAP_PERFMON")]
    NoPrivilege,
    #[error(
        "the kernel's BTF cannot be read ({0}); mount sysfs, or boot a kernel built with \
         CONFIG_DEBUG_INFO_BTF=y"
    )]
    NoBtf(String),
    #[error("this kernel lacks {0}")]
    KernelLacks(String),
    /// A source that was asked for by name, and that this kernel cannot run.
    #[error("{0}")]
    AbsentSource(String),
    #[error("there is no process {0}; find its id with `pgrep NAME`")]
    NoProcess(u32),
    #[error("{0} is cordon itself; give the id of another process")]
    OwnProcess(u32),
    #[error("there is no RDMA device {name}; this host has {present}")]
    NoDevice { name: String, present: String },
    #[error("cgroup2 is not mounted; mount it with `mount -t cgroup2 none /sys/fs/cgroup`")]
    NoCgroupMount,
    #[error(
        "cannot open cgroup {}: {cause}; give a path below {mount}, as /proc/PID/cgroup shows it",
        printable(path)
    )]
    NoCgroup {
        path: String,
        mount: String,
        cause: io::Error,
    },
    #[error(
        "cannot enter cgroup {}: {cause}; use sudo, and a cgroup that may hold processes",
        printable(path)
    )]
    CannotEnter { path: String, cause: io::Error },
    #[error(
        "{}: command not found; check its spelling and PATH, which sudo may have reset",
        printable(.0)
    )]
    NoCommand(String),
    #[error(
        "cannot run {}: {cause}; check that it is a program that the user may execute",
        printable(command)
    )]
    CannotRun { command: String, cause: io::Error },
    /// `status` is a shell's for the signal.
    #[error("interrupted before the command was started")]
    Interrupted { status: u8 },
    #[error("{0}")]
    Unavailable(String),
    /// An `[[invariant]]` names a file or function that is not there.
    #[error("{}", printable(.0))]
    BadRule(String),
    #[error("{}", printable(.0))]
    BadSocket(String),
    /// `detail` carries the verifier's log, where there is one.
    #[error("the kernel refused {what}: {detail}; `cordon doctor` shows what this host allows")]
    Refused { what: String, detail: String },
    #[error("cannot {doing}: {cause}")]
    Io {
        doing: &'static str,
        cause: io::Error,
    },
}

impl Error {
    /// The exit status that a shell would give, or cordon's own for bad input and for failure.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::NoCommand(_) => EXIT_NOT_FOUND,
            Self::CannotRun { .. } => EXIT_CANNOT_RUN,
            Self::Interrupted { status } => *status,
            Self::NoProcess(_)
            | Self::OwnProcess(_)
            | Self::NoCgroup { .. }
            | Self::NoDevice { .. }
            | Self::BadRule(_)
            | Self::BadSocket(_) => EXIT_BAD_INPUT,
            _ => EXIT_FAILURE,
        }
    }

    /// What a host merely lacks is no failure.
    pub fn probe_state(&self) -> ProbeState {
        match self {
            Self::KernelLacks(_) | Self::AbsentSource(_) => ProbeState::Absent,
            _ => ProbeState::Failed,
        }
    }

    /// For `map_err`, where the kernel may refuse `what`.
    pub(crate) fn refused<E: StdError + 'static>(what: &str) -> impl FnOnce(E) -> Self {
        move |error| Self::Refused {
            what: what.to_owned(),
            detail: shorten_log(&with_causes(&error)),
        }
    }

    /// For `map_err`. The message will be "cannot `doing`", and the cause.
    pub fn io<E: Into<io::Error>>(doing: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::Io {
            doing,
            cause: cause.into(),
        }
    }
}

/// The status of something that was tried. `Ok` holds what to say of it.
pub fn status_of(name: &str, outcome: Result<String>) -> ProbeStatus {
    match outcome {
        Ok(detail) => ProbeStatus::new(name, ProbeState::Active, detail),
        Err(error) => ProbeStatus::new(name, error.probe_state(), error),
    }
}

/// Aya's messages often repeat their causes, which are then left out.
fn with_causes(error: &(dyn StdError + 'static)) -> String {
    let mut messages: Vec<String> = Vec::new();
    for cause in successors(Some(error), |&cause| cause.source()) {
        let message = cause.to_string();
        if !messages.iter().any(|earlier| earlier.contains(&message)) {
            messages.push(message);
        }
    }
    messages.join(": ")
}

/// Keeps the first line and the last few.
fn shorten_log(log: &str) -> String {
    let mut lines: Vec<&str> = log.lines().collect();
    if lines.len() > 1 + VERIFIER_LINES {
        lines.splice(1..lines.len() - VERIFIER_LINES, ["..."]);
    }
    lines.join("\n")
}
