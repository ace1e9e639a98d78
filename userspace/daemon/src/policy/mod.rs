//! The daemon's policy: reading its files safely, and following their changes.

pub mod files;
pub mod reload;
mod warning_log;
mod writers;

use std::path::PathBuf;

use cordon_enforce::HostCgroups;
use cordon_pipeline::files::read_policies;
use cordon_policies::file::PolicyError;
use cordon_policies::rdma::Policy;
use cordon_tracer::rdma::devices;

/// A valid policy.
pub struct CheckedPolicy {
    pub policy: Policy,
    /// What a daemon on this host would warn of.
    pub warnings: Vec<String>,
}

/// Validates these files and folders as a daemon would. It needs no daemon.
pub fn check_policy(paths: &[PathBuf]) -> Result<CheckedPolicy, PolicyError> {
    let policy = cordon_policies::validate(&read_policies(paths)?)?;
    Ok(CheckedPolicy {
        warnings: warnings_on_this_host(&policy),
        policy,
    })
}

/// This walks the cgroups and looks users up, so it may take long.
fn warnings_on_this_host(policy: &Policy) -> Vec<String> {
    let matches = policy.expand(&HostCgroups::find());
    [
        policy.warnings(&matches),
        policy.guarantee_warnings(&matches, &device_names()),
    ]
    .concat()
}

fn device_names() -> Vec<String> {
    devices().into_iter().map(|device| device.name).collect()
}
