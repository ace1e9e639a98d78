//! Logs each policy's warnings, and those about its guarantees as cgroups come to match them.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use cordon_enforce::HostCgroups;
use cordon_model::printable;
use cordon_policies::rdma::Policy;

use super::{device_names, warnings_on_this_host};

const GUARANTEE_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// Runs until there can be no later policy. A warning is logged once for as long as it stands.
pub fn log_warnings(mut policy: Arc<Policy>, later: &Receiver<Arc<Policy>>) {
    let mut logged = log_new(warnings_on_this_host(&policy), &[]);
    loop {
        let patience = if policy.has_guarantee() {
            GUARANTEE_CHECK_INTERVAL
        } else {
            Duration::MAX
        };
        logged = match later.recv_timeout(patience) {
            Ok(next) => {
                policy = next;
                log_new(warnings_on_this_host(&policy), &[])
            }
            Err(RecvTimeoutError::Timeout) => {
                let matches = policy.expand(&HostCgroups::find());
                log_new(
                    policy.guarantee_warnings(&matches, &device_names()),
                    &logged,
                )
            }
            Err(RecvTimeoutError::Disconnected) => return,
        };
    }
}

/// Returns the warnings, in order of their text.
fn log_new(mut warnings: Vec<String>, logged: &[String]) -> Vec<String> {
    for warning in &warnings {
        if logged.binary_search(warning).is_err() {
            tracing::warn!("{}", printable(warning));
        }
    }
    warnings.sort_unstable();
    warnings
}
