//! A blocking client for the daemon's API, and what each command makes of the daemon's answers.

pub mod doctor;
pub mod launch;
pub mod pause_targets;
pub mod pauses;
pub mod top;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use cordon_model::api::*;
use cordon_model::rdma::limit::Limits;
use cordon_model::rdma::{JobPage, JobQuery};
use cordon_model::{Snapshot, printable};
use http_body_util::BodyExt;
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::{Method, Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20);
const CONNECT_BACKOFF: Duration = Duration::from_millis(1);

/// Why a request got no answer, or was refused.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("no daemon is listening on {0}; start one with `sudo cordon daemon`")]
    NoDaemon(PathBuf),
    #[error("the daemon on {0}: {1:#}")]
    Failed(PathBuf, anyhow::Error),
    #[error("the daemon on {0}: {1}")]
    Forbidden(PathBuf, String),
    /// The request itself was at fault.
    #[error("{0}")]
    BadRequest(String),
}

/// Each request makes a connection of its own.
pub struct Client {
    socket: PathBuf,
    timeout: Duration,
}

impl Client {
    pub fn new(socket: &Path) -> Self {
        Self {
            socket: socket.to_owned(),
            timeout: DEFAULT_TIMEOUT,
        }
    }

    /// How long to wait for a connection, and then for an answer.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub fn coverage(&self) -> Result<LimitCoverage, ClientError> {
        self.get(COVERAGE_ROUTE)
    }

    pub fn snapshot(&self) -> Result<Snapshot, ClientError> {
        let body = self.request(Method::GET, SNAPSHOT_ROUTE, String::new())?;
        Snapshot::from_json(&body).map_err(|error| self.failed(error))
    }

    pub fn jobs(&self, query: &JobQuery) -> Result<JobPage, ClientError> {
        let query = serde_urlencoded::to_string(query).map_err(|error| self.failed(error))?;
        let body = self.request(Method::GET, &format!("{JOBS_ROUTE}?{query}"), String::new())?;
        JobPage::from_json(&body).map_err(|error| self.failed(error))
    }

    pub fn status(&self) -> Result<DaemonStatus, ClientError> {
        self.get(STATUS_ROUTE)
    }

    /// With no `uid`, the caller's.
    pub fn own_status(&self, uid: Option<u32>) -> Result<OwnStatus, ClientError> {
        match uid {
            Some(uid) => self.get(&format!("{OWN_STATUS_ROUTE}?uid={uid}")),
            None => self.get(OWN_STATUS_ROUTE),
        }
    }

    pub fn limits(&self) -> Result<Limits, ClientError> {
        self.get(LIMITS_ROUTE)
    }

    pub fn pause(&self, cgroup: &str, duration: Option<Duration>) -> Result<Limits, ClientError> {
        let nanoseconds = |duration: Duration| duration.as_nanos().try_into().unwrap_or(u64::MAX);
        let request = PauseRequest {
            cgroup: cgroup.into(),
            duration_ns: duration.map(nanoseconds),
        };
        self.post(PAUSE_ROUTE, json!(request).to_string())
    }

    pub fn resume(&self, cgroup: &str) -> Result<Limits, ClientError> {
        self.post(RESUME_ROUTE, json!({ "cgroup": cgroup }).to_string())
    }

    pub fn release(&self) -> Result<Limits, ClientError> {
        self.post(RELEASE_ROUTE, String::new())
    }

    pub fn reload(&self) -> Result<Limits, ClientError> {
        self.post(RELOAD_ROUTE, String::new())
    }

    fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T, ClientError> {
        self.parse(&self.request(Method::GET, route, String::new())?)
    }

    fn post<T: DeserializeOwned>(&self, route: &str, body: String) -> Result<T, ClientError> {
        self.parse(&self.request(Method::POST, route, body)?)
    }

    fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T, ClientError> {
        serde_json::from_slice(body).map_err(|error| self.failed(error))
    }

    /// Gives the body of a response that is a success.
    fn request(&self, method: Method, route: &str, body: String) -> Result<Bytes, ClientError> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|error| self.failed(error))?;
        let response = runtime.block_on(async {
            let stream = self.connect().await?;
            match timeout(self.timeout, exchange(stream, method, route, body)).await {
                Ok(response) => response.map_err(|error| self.failed(error)),
                Err(elapsed) => Err(self.failed(anyhow!(elapsed).context("no answer came"))),
            }
        })?;

        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        let reason = match serde_json::from_slice::<Refusal>(response.body()) {
            Ok(refusal) => printable(&refusal.error),
            Err(_) => status.to_string(),
        };
        match status {
            StatusCode::BAD_REQUEST => Err(ClientError::BadRequest(reason)),
            StatusCode::FORBIDDEN => Err(ClientError::Forbidden(self.socket.clone(), reason)),
            _ => Err(self.failed(anyhow!(reason))),
        }
    }

    async fn connect(&self) -> Result<UnixStream, ClientError> {
        let began = Instant::now();
        loop {
            let error = match UnixStream::connect(&self.socket).await {
                Ok(stream) => return Ok(stream),
                Err(error) => error,
            };
            match error.kind() {
                // Other users' connections may have filled the daemon's backlog for the moment.
                ErrorKind::WouldBlock if began.elapsed() < self.timeout => {
                    sleep(CONNECT_BACKOFF).await;
                }
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                    return Err(ClientError::NoDaemon(self.socket.clone()));
                }
                _ => return Err(self.failed(error)),
            }
        }
    }

    fn failed(&self, cause: impl Into<anyhow::Error>) -> ClientError {
        ClientError::Failed(self.socket.clone(), cause.into())
    }
}

async fn exchange(
    stream: UnixStream,
    method: Method,
    route: &str,
    body: String,
) -> anyhow::Result<Response<Bytes>> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);

    let request = Request::builder()
        .method(method)
        .uri(route)
        .header(header::HOST, "cordon")
        .header(header::CONTENT_TYPE, "application/json")
        .body(body)?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
}
