//! One system call.

use serde::{Deserialize, Serialize};

use super::signature::Op;
use super::syscall::Syscall;
use crate::core::run::ThreadId;

/// A path as the program passed it.
pub type PathBytes = Box<[u8]>;

/// The numeric arguments that the call's [`Signature`](super::signature::Signature) names; the
/// others are 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Args {
    pub fd: i32,
    pub fd2: i32,
    pub len: u64,
    pub offset: i64,
    pub flags: u64,
}

/// One system call by one thread, from entry to return.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Call {
    pub thread: ThreadId,
    pub syscall: Syscall,
    /// Since the run began.
    pub start_ns: u64,
    /// Unknown, like the result, for a call that did not return while it was traced.
    pub duration_ns: Option<u64>,
    pub result: Option<i64>,
    pub args: Args,
    /// `None` also where the path could not be read.
    pub path: Option<PathBytes>,
    pub path2: Option<PathBytes>,
    pub off_cpu: Option<OffCpu>,
    /// The time that it was asleep: neither on a CPU nor waiting for one. Known only where cordon
    /// measured it, and only for a call that slept.
    pub blocked_ns: Option<u64>,
    pub sample: Option<Sample>,
}

/// The thread left the CPU during the call, so the duration is not all work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffCpu {
    Slept,
    Preempted,
}

/// Names a sampled stack. Unique within a run.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct StackId(pub u32);

/// The stack that was taken at a call. Only a few calls have one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub stack: StackId,
    /// About how many calls it stands for.
    pub weight: u16,
    /// About how much blocked time it stands for. A stack that was taken only because its call
    /// slept has this and no weight.
    pub blocked_us: u32,
}

pub fn errno_name(errno: i32) -> Option<&'static str> {
    syscalls::Errno::new(errno).name()
}

const MAX_ERRNO: i64 = 4095;
/// `ERESTARTSYS` and its kin, which ask the kernel to run the call again and never reach the
/// program.
const RESTART_CODES: [i64; 4] = [512, 513, 514, 516];

impl Call {
    /// The error that the program saw, if any.
    pub fn errno(&self) -> Option<i32> {
        let code = self.result?.checked_neg()?;
        let failed = (1..=MAX_ERRNO).contains(&code)
            && !RESTART_CODES.contains(&code)
            && self.syscall.signature().op != Op::SignalReturn;
        failed.then_some(code as i32)
    }

    /// The count or descriptor that a successful call returned.
    pub fn returned(&self) -> Option<u64> {
        self.result?.try_into().ok()
    }
}
