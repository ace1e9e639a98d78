//! The account of RDMA traffic: by job, sender, cgroup, device and queue pair.

mod account;
mod devices;
mod jobs;
mod limit_gains;
mod queue_pairs;
mod standing;
mod totals;
mod window;

pub use self::jobs::JobLedger;
pub use self::standing::RdmaStanding;
use crate::core::account::NewAccount;

pub const ACCOUNT: NewAccount = || Box::<window::WindowedAccount>::default();
