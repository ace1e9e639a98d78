//! The daemon's API: HTTP/1.1 and JSON on a Unix socket.

use serde::{Deserialize, Serialize};

use crate::rdma::JobRow;
use crate::rdma::limit::{LimitRow, Pause};

pub const DEFAULT_SOCKET: &str = "/run/cordon/cordon.sock";
/// The `--state-dir` of the packaged service.
pub const DEFAULT_STATE_DIR: &str = "/var/lib/cordon";
pub const SOCKET_VARIABLE: &str = "CORDON_SOCKET";
/// Its members may read what root may.
pub const READER_GROUP: &str = "cordon";

pub const SNAPSHOT_ROUTE: &str = "/v1/snapshot";
pub const STATUS_ROUTE: &str = "/v1/status";
pub const LIMITS_ROUTE: &str = "/v1/limits";
pub const COVERAGE_ROUTE: &str = "/v1/coverage";
pub const OWN_STATUS_ROUTE: &str = "/v1/own";
pub const JOBS_ROUTE: &str = "/v1/jobs";
pub const METRICS_ROUTE: &str = "/metrics";
pub const PAUSE_ROUTE: &str = "/v1/pause";
pub const RESUME_ROUTE: &str = "/v1/resume";
pub const RELEASE_ROUTE: &str = "/v1/release";
pub const RELOAD_ROUTE: &str = "/v1/reload";

/// The body of a pause or a resume.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PauseRequest {
    pub cgroup: String,
    #[serde(default)]
    pub duration_ns: Option<u64>,
}

/// Which daemon answers, and what the caller may ask of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DaemonStatus {
    pub version: String,
    pub pid: u32,
    /// Whether the caller may pause, resume, release and reload.
    pub may_change: bool,
}

/// Whether a process is under a limit. Any process may ask this about itself.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LimitCoverage {
    /// Whether a limit that holds senders back, or a pause, covers it. `None` if the daemon does
    /// not know.
    pub limited: Option<bool>,
}

/// One user's jobs and what holds them, with nothing of anyone else's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct OwnStatus {
    pub user: String,
    pub uid: u32,
    pub jobs: Vec<JobRow>,
    /// Those that cover the jobs, or the cgroup that the user asked from. Their use and their time
    /// throttled are the user's alone.
    pub limits: Vec<LimitRow>,
    pub pauses: Vec<Pause>,
    pub released: bool,
}

/// The query of a request for an [`OwnStatus`].
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct OwnStatusQuery {
    /// By default, the caller's.
    pub uid: Option<u32>,
}

/// The body of every response that is not a success.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub error: String,
}
