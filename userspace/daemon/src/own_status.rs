//! Answers a user who asks about their own jobs.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use cordon_model::Snapshot;
use cordon_model::api::OwnStatus;
use cordon_model::rdma::{JobQuery, JobRow, JobRunKey};
use cordon_policies::rdma::{Tenant, own_status};
use cordon_tracer::core::user_names::user_name;
use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use crate::jobs::page_beside;
use crate::state::{ApiResult, ApiState, COLLECTOR, READ_TIMEOUT, answer_of};

/// Anybody may ask, so the collector is asked on their behalf no more often than this.
const SNAPSHOT_INTERVAL: Duration = Duration::from_millis(250);
const FINISHED_WITHIN: Duration = Duration::from_secs(24 * 3600);
const MOST_FINISHED: usize = 10;
const HISTORY_TIMEOUT: Duration = Duration::from_secs(3);

/// Such questions read the history one at a time, which leaves room for an operator's.
static HISTORY_TURN: Mutex<()> = Mutex::const_new(());

/// The snapshot that such questions share.
#[derive(Default)]
pub struct SharedSnapshot {
    asked: Option<Instant>,
    /// `None` if whoever asked for it hung up before it came.
    answer: Option<Arc<Snapshot>>,
}

/// `cgroup` is the one that the user asks from.
pub async fn status_of(state: &ApiState, uid: u32, cgroup: Option<String>) -> ApiResult<OwnStatus> {
    let snapshot = fresh_snapshot(state).await?;
    let tenant = Tenant {
        uid,
        name: user_name(uid),
        cgroup,
    };
    let mut status = own_status(&snapshot.rdma, &tenant);
    let finished = timeout(HISTORY_TIMEOUT, finished_jobs(state, snapshot, uid)).await;
    // What holds the user back is worth an answer even if the disk gives none.
    if let Ok(Ok(finished)) = finished {
        let listed: HashSet<_> = status.jobs.iter().map(JobRunKey::of).collect();
        let is_new = |job: &JobRow| !listed.contains(&JobRunKey::of(job));
        status.jobs.extend(finished.into_iter().filter(is_new));
    }
    Ok(status)
}

/// The user's latest, but for those in which others sent too.
async fn finished_jobs(
    state: &ApiState,
    snapshot: Arc<Snapshot>,
    uid: u32,
) -> ApiResult<Vec<JobRow>> {
    let running = snapshot.rdma.jobs.iter();
    let running = running.filter(|job| job.uid == Some(uid) && job.ended.is_none());
    let query = JobQuery {
        since: Some(Timestamp::now() - FINISHED_WITHIN),
        uid: Some(uid),
        limit: Some(running.count() + MOST_FINISHED),
        ..JobQuery::default()
    };
    let _turn = HISTORY_TURN.lock().await;
    let mut jobs = page_beside(state, snapshot, query).await?.jobs;
    jobs.retain(|job| job.ended.is_some() && !job.has_several_users);
    Ok(jobs)
}

/// It has all that happened before this call. Questions that come together share one.
async fn fresh_snapshot(state: &ApiState) -> ApiResult<Arc<Snapshot>> {
    let arrived = Instant::now();
    let mut shared = state.shared_snapshot.lock().await;
    if let Some(asked) = shared.asked {
        if let Some(snapshot) = &shared.answer
            && asked >= arrived
        {
            return Ok(snapshot.clone());
        }
        sleep_until(asked + SNAPSHOT_INTERVAL).await;
    }

    shared.asked = Some(Instant::now());
    shared.answer = None;
    let snapshot = answer_of(COLLECTOR, state.collector.fresh_snapshot(), READ_TIMEOUT).await?;
    Ok(shared.answer.insert(snapshot).clone())
}
