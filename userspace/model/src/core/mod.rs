//! What every job shares.

pub mod cgroup_path;
pub mod exit_status;
pub mod frame;
pub mod health;
pub mod linux;
pub mod probe;
mod register;
pub mod run;
pub mod target;
pub mod text;
pub mod zero_is_unknown;
