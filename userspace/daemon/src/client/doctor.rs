//! `cordon doctor`: the tracer's checks, and one of the daemon.

use std::path::Path;

use anyhow::Result;
use cordon_model::{ProbeState, ProbeStatus};
use cordon_tracer::{doctor, rdma, syscalls};

use super::{Client, ClientError};

/// What was tried, and how each went.
pub struct Diagnosis {
    pub checks: Vec<ProbeStatus>,
    /// Whether cordon can do nothing as things stand. What a host merely lacks is no failure.
    pub has_failed: bool,
}

impl Diagnosis {
    /// Tries each capability. It fails only if system calls cannot be traced.
    pub fn of_host(daemon: &Client) -> Self {
        let mut checks = doctor::examine();
        checks.push(examine_daemon(daemon));
        let is_fatal = |check: &ProbeStatus| {
            check.name == syscalls::FEATURE.name && check.state == ProbeState::Failed
        };
        let has_failed = checks.iter().any(is_fatal);
        Self { checks, has_failed }
    }

    /// Sends known traffic on an RDMA device. It fails if any source miscounts that, or if a
    /// rate that it set on a virtual function cannot be put back.
    pub fn of_device(device: &str, socket: &Path) -> Result<Self> {
        let mut checks = rdma::selftest::run(device)?;
        checks.push(cordon_enforce::test_hardware_limit(device, socket));
        let has_failed = checks.iter().any(|check| check.state == ProbeState::Failed);
        Ok(Self { checks, has_failed })
    }
}

fn examine_daemon(daemon: &Client) -> ProbeStatus {
    let (state, detail) = match daemon.snapshot() {
        Ok(snapshot) => (ProbeState::Active, format!("watching {}", snapshot.target)),
        Err(error @ ClientError::NoDaemon(_)) => (ProbeState::Absent, error.to_string()),
        Err(error) => (ProbeState::Failed, error.to_string()),
    };
    ProbeStatus::new("daemon", state, detail)
}
