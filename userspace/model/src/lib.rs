//! The types that cordon's crates share: the [`Event`]s that the tracer emits, and the [`Snapshot`]
//! that reports show.

pub mod api;
mod core;
mod event;
pub mod snapshot;

pub use self::core::exit_status::{ExitStatus, Trouble};
pub use self::core::frame::{Frame, Language};
pub use self::core::probe::{ProbeState, ProbeStatus};
pub use self::core::run::{
    ClockStep, ProcessId, RunInfo, RunPart, RunSource, SyscallMode, ThreadId,
};
pub use self::core::target::{NamedProcesses, Target};
pub use self::core::text::{NS_PER_SECOND, NS_PER_US, printable, time_text};
pub use self::core::{cgroup_path, health, linux};
pub use self::syscalls::call::{
    Args, Call, OffCpu, PackedTimeout, PathBytes, Sample, StackId, Timeout, errno_name,
};
pub use self::syscalls::class::SyscallClass;
pub use self::syscalls::events::{
    CallTotal, DescriptorInfo, EarlierCall, EdgeCount, FileKind, SocketInfo, ThreadInfo,
    ThreadTimes,
};
pub use self::syscalls::extras::{DescriptorLink, Extras, MAX_ARGUMENTS, Pointee};
pub use self::syscalls::lifecycle::{CommandLine, DeliveredSignal, ThreadEnding};
pub use self::syscalls::parameters::{Parameter, Prototype, Returns};
pub use self::syscalls::signature::{Arg, Op, Signature};
pub use self::syscalls::syscall::Syscall;

/// The line `rdma => Rdma` declares the module `rdma`, adds the variant `Rdma(rdma::Event)` to
/// [`Event`], and adds the field `rdma: rdma::Summary` to [`Snapshot`].
macro_rules! jobs {
    ($($job:ident $(=> $variant:ident)?,)+) => {
        $(pub mod $job;)+

        event::define_event! { $($($variant($job::Event),)?)+ }
        snapshot::define_snapshot! { $($job,)+ }
    };
}

// In the order of their keys in JSON, so a new job goes last.
jobs! {
    syscalls,
    invariants => Invariant,
    rdma => Rdma,
}
