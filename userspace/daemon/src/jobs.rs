//! Answers a question about running and finished jobs.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use cordon_model::Snapshot;
use cordon_model::rdma::{JobPage, JobQuery};
use cordon_pipeline::history::page_of_live;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::blocking::on_own_thread;
use crate::state::{ApiError, ApiResult, ApiState, CHANGE_TIMEOUT, COLLECTOR, answer_of};

/// A read of the disk may never end, so only this many threads do that.
static READS: Semaphore = Semaphore::const_new(4);
/// With the wait for the collector, this stays within the 20 seconds that a client waits.
const DISK_TIMEOUT: Duration = Duration::from_secs(12);

/// A listing's first page has all that happened before it was asked for.
pub async fn fresh_page(state: &ApiState, query: JobQuery) -> ApiResult<JobPage> {
    let asked = match query.after {
        None => state.collector.fresh_snapshot(),
        Some(_) => state.collector.recent_snapshot(),
    };
    let snapshot = answer_of(COLLECTOR, asked, CHANGE_TIMEOUT).await?;
    page_beside(state, snapshot, query).await
}

/// Lists the snapshot's jobs, and those of the history.
pub async fn page_beside(
    state: &ApiState,
    snapshot: Arc<Snapshot>,
    query: JobQuery,
) -> ApiResult<JobPage> {
    let Some(history) = &state.history else {
        return Ok(page_of_live(&query, &snapshot.rdma.jobs));
    };
    let read = {
        let (history, snapshot, query) = (history.clone(), snapshot.clone(), query.clone());
        move || history.page(&query, &snapshot.rdma.jobs)
    };
    let reading = on_own_thread("history-read", &READS, read);
    match timeout(DISK_TIMEOUT, reading).await {
        Ok(page) => page.map_err(|error| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, error)),
        Err(_) => {
            let reason = format!("its disk has not answered in {DISK_TIMEOUT:?}");
            Ok(history.page_without_file(&query, &snapshot.rdma.jobs, &reason))
        }
    }
}
