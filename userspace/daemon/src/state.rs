//! What the API's handlers share, and how they ask the daemon's other threads.
//!
//! Any of those threads may be stuck, so every question has a timeout. A change is made even if
//! the collector cannot then say how the limits stand.

use std::time::{Duration, Instant};

use axum::Json;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use cordon_dashboards::metrics::{self, MetricOptions};
use cordon_enforce::{EnforcerHandle, Order};
use cordon_model::api::Refusal;
use cordon_model::rdma::limit::Limits;
use cordon_pipeline::collector::CollectorHandle;
use cordon_pipeline::history::JobHistory;
use tokio::sync::{Mutex, oneshot};
use tokio::time::timeout;

use crate::own_status::SharedSnapshot;
use crate::policy::reload::Reloader;

/// Anyone who can reach the port may scrape, so the work is done no more often than this.
const METRICS_MAX_AGE: Duration = Duration::from_millis(200);
/// How long a request waits for another thread. A client gives up after 20 seconds, and a pause
/// waits three times.
pub const READ_TIMEOUT: Duration = Duration::from_secs(15);
pub const CHANGE_TIMEOUT: Duration = Duration::from_secs(6);
const RELOAD_TIMEOUT: Duration = Duration::from_secs(12);

/// The threads, as a refusal names them.
pub const COLLECTOR: &str = "the thread that reads the probes";
const GOVERNOR: &str = "the thread that applies the limits";
const RELOADER: &str = "the thread that reads the policy's files";

pub type ApiResult<T> = Result<T, ApiError>;

/// A response that is not a success.
pub struct ApiError {
    pub status: StatusCode,
    pub reason: String,
}

impl ApiError {
    pub fn new(status: StatusCode, reason: impl ToString) -> Self {
        Self {
            status,
            reason: reason.to_string(),
        }
    }

    pub fn bad_request(reason: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(Refusal { error: self.reason })).into_response()
    }
}

/// The ways to the daemon's other threads.
pub struct ApiState {
    pub collector: CollectorHandle,
    /// `None` without the `rdma` feature.
    pub controls: Option<LimitControls>,
    /// `None` without that, or without a state folder.
    pub history: Option<JobHistory>,
    pub shared_snapshot: Mutex<SharedSnapshot>,
    metrics: MetricOptions,
    last_scrape: Mutex<Option<Scrape>>,
}

/// What changes the limits.
pub struct LimitControls {
    pub enforcer: EnforcerHandle,
    pub reloader: Reloader,
}

struct Scrape {
    time: Instant,
    text: Bytes,
}

impl ApiState {
    pub fn new(
        collector: CollectorHandle,
        controls: Option<LimitControls>,
        history: Option<JobHistory>,
        metrics: MetricOptions,
    ) -> Self {
        Self {
            collector,
            controls,
            history,
            metrics,
            shared_snapshot: Mutex::default(),
            last_scrape: Mutex::default(),
        }
    }

    pub async fn limits(&self, longest_wait: Duration) -> ApiResult<Limits> {
        answer_of(COLLECTOR, self.collector.limits(), longest_wait).await
    }

    /// Falls back on what the governor knows, which has the pauses but not the limits' rows.
    pub async fn limits_after_change(
        &self,
        controls: &LimitControls,
        longest_wait: Duration,
    ) -> Limits {
        match self.limits(longest_wait).await {
            Ok(limits) => limits,
            Err(ApiError { reason, .. }) => Limits {
                warnings: vec![format!("the limits are not listed, since {reason}")],
                ..controls.enforcer.outline()
            },
        }
    }

    /// Scrapes that come together wait for the first, and share its text.
    pub async fn metrics_text(&self) -> ApiResult<Bytes> {
        let mut last_scrape = self.last_scrape.lock().await;
        if let Some(scrape) = &*last_scrape
            && scrape.time.elapsed() < METRICS_MAX_AGE
        {
            return Ok(scrape.text.clone());
        }

        let snapshot = answer_of(COLLECTOR, self.collector.recent_snapshot(), READ_TIMEOUT).await?;
        let text = Bytes::from(metrics::render(&snapshot, self.metrics));
        *last_scrape = Some(Scrape {
            time: Instant::now(),
            text: text.clone(),
        });
        Ok(text)
    }
}

impl LimitControls {
    /// Returns once the senders have their new terms.
    pub async fn order(&self, order: Order) -> ApiResult<()> {
        answer_of(GOVERNOR, self.enforcer.order(order), CHANGE_TIMEOUT).await
    }

    /// Returns once the policy is in force, or has been refused.
    pub async fn reload(&self) -> ApiResult<()> {
        let loaded = answer_of(RELOADER, self.reloader.reload(), RELOAD_TIMEOUT).await?;
        loaded.map_err(ApiError::bad_request)
    }
}

pub async fn answer_of<T>(
    thread: &str,
    answer: oneshot::Receiver<T>,
    longest_wait: Duration,
) -> ApiResult<T> {
    let reason = match timeout(longest_wait, answer).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(_)) => "the daemon is stopping".into(),
        Err(_) => format!("{thread} has not answered in {longest_wait:?}"),
    };
    Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, reason))
}
