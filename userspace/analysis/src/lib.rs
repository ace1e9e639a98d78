//! Turns the stream of events into snapshots. There is no I/O here, so live and recorded events
//! take the same path.
//!
//! An [`Analysis`] holds the state of the run, and one [`Account`] for each job. To add a job,
//! write a module with an `ACCOUNT`, and name it in the list below.

mod analysis;
mod core;
mod syscalls;

pub use self::core::account::{Account, NewAccount};
pub use self::core::bounded;
pub use self::core::coverage::Coverage;
pub use self::core::run::{Horizon, RunState, TimeRange};
pub use analysis::Analysis;
pub use rdma::{JobLedger, RdmaStanding};
pub use syscalls::diff::diff;
pub use syscalls::files::{FileId, TracedFile};
pub use syscalls::filter::Filter;
pub use syscalls::mining;
pub use syscalls::observer::{CallObserver, ProcessLabel, ResolvedCall, RunFacts};
pub use syscalls::open_paths::OpenPaths;
pub use syscalls::paths::{PathBuffer, name_of, parent_of, path_text};
pub use syscalls::relay::{Notes, Relay};
pub use syscalls::sites::Sites;
pub use syscalls::stacks::StackDetail;

cordon_model::register! {
    /// The accounts beside that of system calls. [`Analysis`] holds that one by its own type, so
    /// that each of millions of calls reaches it with no dynamic dispatch.
    const ACCOUNTS: &[NewAccount] = &[
        invariants::ACCOUNT,
        rdma::ACCOUNT,
    ];
}
