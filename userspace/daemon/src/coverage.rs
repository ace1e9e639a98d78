//! Lets any process ask whether a limit or a pause covers it, so that its launcher can set up its
//! transports.

use cordon_model::cgroup_path::{is_within, lineage};
use cordon_model::rdma::limit::Enforce;
use cordon_policies::rdma::{Hierarchy, Policy};
use cordon_tracer::core::cgroup::Cgroups;
use cordon_tracer::core::process::{cgroup_of, user_id};
use tokio::sync::Semaphore;

use crate::access::{Peer, Role};
use crate::blocking::on_own_thread;
use crate::state::LimitControls;

/// A limit that names a user takes a name lookup, which may never end, and a walk of the cgroups.
/// Anybody may ask, so only this many threads do that.
static LOOKUPS: Semaphore = Semaphore::const_new(2);

/// Gives `None` if there is no way to know.
pub async fn is_limited(peer: Peer, controls: &LimitControls) -> Option<bool> {
    let cgroup = cgroup_of(peer.pid);
    if !peer.is_alive() {
        return None;
    }
    // No limit reaches a process whose cgroup the daemon cannot see, as under cgroup v1.
    let Some(cgroup) = cgroup else {
        return Some(false);
    };
    let target_filter = controls.enforcer.target_filter();
    if !target_filter.may_hold(peer.pid) || !target_filter.covers(Some(&cgroup)) {
        return Some(false);
    }

    let pauses = controls.enforcer.outline().pauses;
    if pauses.iter().any(|pause| is_within(&cgroup, &pause.cgroup)) {
        return Some(true);
    }

    // Users are looked up only if the answer depends on who runs in the cgroup.
    let policy = controls.enforcer.policy();
    if !restricts(&policy, &cgroup, AssumedUsers::Everybody) {
        return Some(false);
    }
    // Root may be about to start the job as another user.
    if peer.role == Role::Owner || restricts(&policy, &cgroup, AssumedUsers::Nobody) {
        return Some(true);
    }
    let look_up = move || restricts(&policy, &cgroup, AssumedUsers::Actual);
    on_own_thread("coverage", &LOOKUPS, look_up).await.ok()
}

/// Whether a limit on this cgroup, or on one above it, holds senders back.
fn restricts(policy: &Policy, cgroup: &str, users: AssumedUsers) -> bool {
    let mut limits = lineage(cgroup).flat_map(|above| policy.at(above, &users));
    limits.any(|(_, limit)| limit.restricts() && limit.enforce != Enforce::Observe)
}

/// Whose processes a cgroup is taken to have, which is all that matching one cgroup asks.
enum AssumedUsers {
    Everybody,
    Nobody,
    Actual,
}

impl Hierarchy for AssumedUsers {
    fn children(&self, _cgroup: &str) -> Vec<String> {
        Vec::new()
    }

    fn runs_user(&self, cgroup: &str, user: &str) -> bool {
        match self {
            Self::Everybody => true,
            Self::Nobody => false,
            Self::Actual => may_run_user(cgroup, user),
        }
    }
}

/// A user who is not found counts as running there. A directory that is down looks like one that
/// has no such name, and the governor may remember the user's id.
fn may_run_user(cgroup: &str, user: &str) -> bool {
    match (user_id(user), Cgroups::find()) {
        (Some(uid), Ok(cgroups)) => cgroups.users(cgroup).contains(&uid),
        _ => true,
    }
}
