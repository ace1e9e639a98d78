//! A run: one session of cordon on one target, or one imported log.

use serde::{Deserialize, Serialize};

/// What was traced, where, and when.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunInfo {
    pub target: String,
    pub syscalls: Option<SyscallMode>,
    /// Its calls carry their blocked time, timeouts and addresses, and its threads their times.
    /// Earlier versions of cordon recorded none of these.
    pub has_waits: bool,
    pub source: RunSource,
    pub started_unix_ns: u64,
    pub host: String,
    pub kernel: String,
    pub cordon_version: String,
    /// Given in each of the daemon's rotating recordings. The file's times, and `started_unix_ns`,
    /// are then those of the part.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part: Option<Box<RunPart>>,
}

/// Where one file lies in a run that fills several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunPart {
    /// Is the same in all the files of a run.
    pub run: u64,
    /// Since the run began.
    pub offset_ns: u64,
}

/// The host's clock has been set, so the time of day no longer follows from the run's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClockStep {
    /// When the run began, as the clock now has it.
    pub started_unix_ns: u64,
    /// The clock is taken to have been wrong until now, as it is just after a boot.
    pub corrects_earlier: bool,
}

/// What made a run's events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunSource {
    #[default]
    Cordon,
    /// Its times are mostly strace's own.
    Strace,
}

/// How a run traced system calls: each one, or only the counts of consecutive pairs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SyscallMode {
    Calls,
    Counts,
}

/// Names a thread. Unique within a run, unlike a tid.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct ThreadId(pub u64);

/// Names a process. Unique within a run, unlike a pid.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct ProcessId(pub u64);

/// What the run would have taken untraced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cost {
    pub run_ns: Option<u64>,
    pub cpu_ns: Option<u64>,
    pub syscall_cpu_ns: Option<u64>,
    /// The host whose calibration was used. `None` for the default costs.
    pub calibrated_on: Option<String>,
}
