//! The service, and its client.
//!
//! A daemon has three threads that must never be held up:
//!
//! - the collector, of `cordon_pipeline`, owns the probes and the analysis;
//! - the governor, of `cordon_enforce`, paces senders;
//! - the main thread serves the socket and the metrics port, on tokio. It asks the other two
//!   through channels, with timeouts, so a slow client never holds up a ring buffer, and a thread
//!   that is stuck never keeps `cordon release --all` from working.
//!
//! None of the three waits for a file or a name lookup, either of which can block for ever.
//! Reading the policy, writing the log, writing the recording and the history, and each kind of
//! lookup have a thread of their own.
//! The three hand work to those through bounded queues, or use the last answer.
//! `docs/daemon.md` lists what a user sees when one is stuck.
//!
//! To add a route, write its handler in `routes`, and a method of [`Client`] that calls it.

mod access;
mod admission;
mod blocking;
pub mod client;
mod coverage;
mod jobs;
mod log;
mod own_status;
mod policy;
mod routes;
mod server;
mod service;
mod settings;
mod state;
mod state_dir;

pub use client::{Client, ClientError};
pub use log::DaemonLog;
pub use policy::{CheckedPolicy, check_policy};
pub use service::Service;
pub use settings::{CheckedSettings, DaemonSettings};
pub use state_dir::StateDir;
