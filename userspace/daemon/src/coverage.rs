//! Tells any process whether a limit or a pause covers it, so that its launcher can set up its transports.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use cordon_model::api::Coverage;
use cordon_model::limit::{Enforce, is_within, lineage};
use cordon_policies::limits::{Hierarchy, Policy};
use cordon_tracer::process::{cgroup_of, users_of};
use tokio::sync::Semaphore;

use crate::HostCgroups;
use crate::access::{Peer, Role};
use crate::routes::Parts;

/// A limit that names a user takes a walk of the cgroups. Anybody may ask, so only a few walk at a time.
static WALKERS: Semaphore = Semaphore::const_new(2);

pub async fn own(Extension(peer): Extension<Peer>, State(parts): State<Arc<Parts>>) -> Json<Coverage> {
    Json(Coverage { limited: is_limited(peer, &parts).await })
}

async fn is_limited(peer: Peer, parts: &Parts) -> Option<bool> {
    let Some(limiter) = &parts.limiter else { return Some(false) };
    let cgroup = cgroup_of(peer.pid)?;
    // The caller may have left its connection behind, and its pid to somebody else.
    if !users_of(peer.pid)?.contains(&peer.uid) {
        return None;
    }
    let audience = limiter.gates.audience();
    if !audience.may_hold(peer.pid) || !audience.covers(Some(&cgroup)) {
        return Some(false);
    }
    let policy = {
        let standing = limiter.governor.standing();
        if standing.pauses.iter().any(|pause| is_within(&cgroup, &pause.cgroup)) {
            return Some(true);
        }
        standing.policy.clone()
    };
    let for_some_user = restricts(&policy, &cgroup, &Assume { runs_user: true });
    // Root may be about to start the job as another user.
    if !for_some_user || peer.role == Role::Owner || restricts(&policy, &cgroup, &Assume { runs_user: false }) {
        return Some(for_some_user);
    }
    let turn = WALKERS.acquire().await.ok()?;
    let walk = move || (restricts(&policy, &cgroup, &HostCgroups::find()), turn).0;
    tokio::task::spawn_blocking(walk).await.ok()
}

fn restricts(policy: &Policy, cgroup: &str, hierarchy: &dyn Hierarchy) -> bool {
    let mut limits = lineage(cgroup).flat_map(|above| policy.at(above, hierarchy));
    limits.any(|(_, limit)| limit.restricts() && limit.enforce != Enforce::Observe)
}

/// Answers for every user alike, without looking.
struct Assume {
    runs_user: bool,
}

impl Hierarchy for Assume {
    fn children(&self, _: &str) -> Vec<String> {
        Vec::new()
    }

    fn runs_user(&self, _: &str, _: &str) -> bool {
        self.runs_user
    }
}
