//! The API's routes. Each handler begins by naming the role that it needs.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::rejection::QueryRejection;
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use cordon_dashboards::metrics;
use cordon_enforce::Order;
use cordon_model::api::*;
use cordon_model::cgroup_path::is_within;
use cordon_model::printable;
use cordon_model::rdma::JobQuery;
use cordon_model::rdma::limit::Limits;
use cordon_tracer::core::cgroup::Cgroups;

use crate::access::{Peer, Role};
use crate::coverage::is_limited;
use crate::jobs::fresh_page;
use crate::own_status::status_of;
use crate::state::{
    ApiError, ApiResult, ApiState, CHANGE_TIMEOUT, COLLECTOR, LimitControls, READ_TIMEOUT,
    answer_of,
};

const REQUEST_BODY_BYTES: usize = 16 << 10;
/// A release is the way out when something is stuck, so it hardly waits for figures.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

type WithState = State<Arc<ApiState>>;
type WithPeer = Extension<Peer>;

/// For the Unix socket.
pub fn api(state: Arc<ApiState>) -> Router {
    Router::new()
        .route(STATUS_ROUTE, get(status))
        .route(SNAPSHOT_ROUTE, get(snapshot))
        .route(LIMITS_ROUTE, get(limits))
        .route(COVERAGE_ROUTE, get(coverage))
        .route(OWN_STATUS_ROUTE, get(own_status))
        .route(JOBS_ROUTE, get(jobs))
        .route(METRICS_ROUTE, get(guarded_scrape))
        .route(PAUSE_ROUTE, post(pause))
        .route(RESUME_ROUTE, post(resume))
        .route(RELEASE_ROUTE, post(release))
        .route(RELOAD_ROUTE, post(reload))
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "there is no such route"))
        .layer(DefaultBodyLimit::max(REQUEST_BODY_BYTES))
        .with_state(state)
}

/// For the TCP port, where callers have no role.
pub fn metrics_only(state: Arc<ApiState>) -> Router {
    Router::new()
        .route(METRICS_ROUTE, get(scrape))
        .with_state(state)
}

fn require(peer: Peer, role: Role) -> ApiResult<()> {
    if peer.role >= role {
        return Ok(());
    }
    let who = match role {
        Role::Reader => format!("root and the `{READER_GROUP}` group"),
        _ => "root".into(),
    };
    let reason = format!("permission denied: only {who} may do this; use sudo");
    Err(ApiError::new(StatusCode::FORBIDDEN, reason))
}

/// For the routes that change something.
fn require_controls(peer: Peer, state: &ApiState) -> ApiResult<&LimitControls> {
    require(peer, Role::Owner)?;
    require_rdma(state)
}

fn require_rdma(state: &ApiState) -> ApiResult<&LimitControls> {
    let reason = "it runs without `rdma` among its --features";
    let controls = state.controls.as_ref();
    controls.ok_or_else(|| ApiError::new(StatusCode::CONFLICT, reason))
}

async fn status(Extension(peer): WithPeer) -> ApiResult<Json<DaemonStatus>> {
    require(peer, Role::Reader)?;
    Ok(Json(DaemonStatus {
        version: env!("CARGO_PKG_VERSION").into(),
        pid: std::process::id(),
        may_change: peer.role == Role::Owner,
    }))
}

async fn snapshot(Extension(peer): WithPeer, State(state): WithState) -> ApiResult<Response> {
    require(peer, Role::Reader)?;
    let snapshot = answer_of(COLLECTOR, state.collector.fresh_snapshot(), READ_TIMEOUT).await?;
    let headers = [(header::CONTENT_TYPE, "application/json")];
    Ok((headers, snapshot.to_json()).into_response())
}

async fn limits(Extension(peer): WithPeer, State(state): WithState) -> ApiResult<Json<Limits>> {
    require(peer, Role::Reader)?;
    Ok(Json(state.limits(READ_TIMEOUT).await?))
}

/// Anyone may ask, and learns only about their own cgroup.
async fn coverage(Extension(peer): WithPeer, State(state): WithState) -> Json<LimitCoverage> {
    let limited = match &state.controls {
        Some(controls) => is_limited(peer, controls).await,
        None => Some(false),
    };
    Json(LimitCoverage { limited })
}

/// Anyone may ask about their own jobs, and a reader about any user's.
async fn own_status(
    Extension(peer): WithPeer,
    State(state): WithState,
    Query(query): Query<OwnStatusQuery>,
) -> ApiResult<Json<OwnStatus>> {
    let status = match query.uid.filter(|&uid| uid != peer.uid) {
        Some(uid) => {
            require(peer, Role::Reader)?;
            status_of(&state, uid, None).await?
        }
        None => status_of(&state, peer.uid, peer.cgroup()).await?,
    };
    Ok(Json(status))
}

async fn jobs(
    Extension(peer): WithPeer,
    State(state): WithState,
    query: Result<Query<JobQuery>, QueryRejection>,
) -> ApiResult<Response> {
    require(peer, Role::Reader)?;
    require_rdma(&state)?;
    let Query(query) = query.map_err(ApiError::bad_request)?;
    let page = fresh_page(&state, query).await?;
    let headers = [(header::CONTENT_TYPE, "application/json")];
    Ok((headers, page.to_json()).into_response())
}

async fn guarded_scrape(Extension(peer): WithPeer, state: WithState) -> ApiResult<Response> {
    require(peer, Role::Reader)?;
    scrape(state).await
}

async fn scrape(State(state): WithState) -> ApiResult<Response> {
    let text = state.metrics_text().await?;
    Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text).into_response())
}

async fn pause(
    Extension(peer): WithPeer,
    State(state): WithState,
    body: Bytes,
) -> ApiResult<Json<Limits>> {
    let controls = require_controls(peer, &state)?;
    let request = parse_pause(&body)?;
    let cgroup = request.cgroup;
    require_cgroup(&cgroup)?;
    if !controls.enforcer.target_filter().covers(Some(&cgroup)) {
        let reason = format!("{cgroup} is not within the daemon's target");
        return Err(ApiError::bad_request(reason));
    }

    let duration = request.duration_ns.map(Duration::from_nanos);
    let length = match duration {
        Some(duration) => format!("for {duration:?}"),
        None => "until it is resumed".into(),
    };
    tracing::info!("user {} paused {} {length}", peer.uid, printable(&cgroup));

    // This makes the collector do a round, which shows the governor every sender so far. If that
    // fails, the pause is still worth making.
    let _ = state.limits(CHANGE_TIMEOUT).await;
    controls.order(Order::Pause(cgroup, duration)).await?;
    let limits = state.limits_after_change(controls, CHANGE_TIMEOUT).await;
    Ok(Json(limits))
}

async fn resume(
    Extension(peer): WithPeer,
    State(state): WithState,
    body: Bytes,
) -> ApiResult<Json<Limits>> {
    let controls = require_controls(peer, &state)?;
    let cgroup = parse_pause(&body)?.cgroup;
    // A paused cgroup may have been removed since, and can still be resumed.
    let pauses = controls.enforcer.outline().pauses;
    if !pauses.iter().any(|pause| is_within(&pause.cgroup, &cgroup)) {
        require_cgroup(&cgroup)?;
    }

    tracing::info!("user {} resumed {}", peer.uid, printable(&cgroup));
    controls.order(Order::Resume(cgroup)).await?;
    let limits = state.limits_after_change(controls, CHANGE_TIMEOUT).await;
    Ok(Json(limits))
}

async fn release(Extension(peer): WithPeer, State(state): WithState) -> ApiResult<Json<Limits>> {
    let controls = require_controls(peer, &state)?;
    controls.order(Order::Release).await?;
    tracing::warn!(
        "user {} released every limit, pause and freeze until the next reload",
        peer.uid
    );
    let limits = state.limits_after_change(controls, RELEASE_TIMEOUT).await;
    Ok(Json(limits))
}

async fn reload(Extension(peer): WithPeer, State(state): WithState) -> ApiResult<Json<Limits>> {
    let controls = require_controls(peer, &state)?;
    controls.reload().await?;
    let limits = state.limits_after_change(controls, CHANGE_TIMEOUT).await;
    Ok(Json(limits))
}

/// Reads the body of a pause or a resume, and puts its cgroup's path in canonical form.
fn parse_pause(body: &[u8]) -> ApiResult<PauseRequest> {
    let mut request: PauseRequest = serde_json::from_slice(body).map_err(ApiError::bad_request)?;
    if request.cgroup.is_empty() {
        let reason = "give a cgroup's path, or / for every process";
        return Err(ApiError::bad_request(reason));
    }
    request.cgroup = Cgroups::find()
        .and_then(|cgroups| cgroups.canonical(&request.cgroup))
        .map_err(ApiError::bad_request)?;
    Ok(request)
}

/// Refuses a cgroup that does not exist.
fn require_cgroup(cgroup: &str) -> ApiResult<()> {
    let cgroups = Cgroups::find().map_err(ApiError::bad_request)?;
    cgroups.open(cgroup).map_err(ApiError::bad_request)?;
    Ok(())
}
