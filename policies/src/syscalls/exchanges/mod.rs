//! Follows the exchanges on each connection, for the three rules that are about them.
//!
//! An *exchange* is some writes, and then the reads that follow them. For a client that is a
//! request and its reply; for a server, a reply and the next request. Each exchange goes to one
//! rule at most:
//!
//! 1. If Nagle's algorithm held it up, it is a [`Stall`].
//! 2. Else, if its connection closes after only a few, and took the place of an earlier one to the
//!    same peer, it is part of a [`Reconnection`].
//! 3. Else, once its connection has had more than a few, it is a [`RoundTrip`].
//!
//! `tracker` finds the connection that a call belongs to, and `channel` cuts one connection's calls
//! into exchanges. Buffers are never recorded, so `service` tells the protocol from ports, names
//! and sizes.

mod channel;
mod lookups;
mod process;
mod service;
mod setup;
mod stalls;
mod tracker;

use std::ops::Range;
use std::sync::Arc;

use cordon_analysis::{ProcessLabel, RunFacts, TracedFile};
use cordon_model::syscalls::Candidate;

use super::context::HeldCall;
use super::timing::drop_empty_times;
pub use channel::Exchange;
pub use service::{PeerService, is_web_program};
pub use tracker::ExchangeTracker;

/// What the tracker tells the rules.
pub enum ExchangeEvent<'a> {
    Stall(Stall<'a>),
    Reconnection(Reconnection<'a>),
    RoundTrip(RoundTrip<'a>),
}

/// Where the tracker sends it.
pub type Reporter<'a> = &'a mut dyn FnMut(ExchangeEvent);

/// One end of a connection, or of a pair of pipes.
pub struct Endpoint {
    pub file: Arc<TracedFile>,
    pub owner: Arc<ProcessLabel>,
    pub role: EndpointRole,
    pub service: PeerService,
    /// The other end is in the trace too, and sees the same exchanges.
    pub peer_is_traced: bool,
    /// The first transfer that the trace shows was a write.
    pub wrote_first: bool,
    /// Its times come from cordon.
    pub is_timed: bool,
    /// How long the network takes there and back. It is 0 unless a `connect` has shown it.
    pub network_ns: u64,
}

/// Which end asks, and which answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndpointRole {
    Client,
    Server,
    Unknown,
}

/// An exchange that waited for a delayed ACK.
pub struct Stall<'a> {
    pub endpoint: &'a Endpoint,
    pub cause: StallCause,
    /// The writes that were held, or the reads that waited for them.
    pub calls: &'a [HeldCall],
    pub during: Range<u64>,
    /// Unknown in a log with no times.
    pub stalled_ns: Option<u64>,
}

/// Who wrote the piece that was held, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StallCause {
    Writes,
    /// As `Writes`, in a log whose times cannot tell a stall from a peer that paused.
    WritesOrPause,
    WriteAndSendfile,
    Peer,
}

/// A brief connection that an earlier one could have stood in for.
pub struct Reconnection<'a> {
    pub endpoint: &'a Endpoint,
    /// Those that look the peer up, open the connection, shake hands and close it.
    pub calls: &'a [HeldCall],
    pub lifetime: Range<u64>,
    /// The part of its lifetime that went on those calls, and on the work between them.
    pub setup_ns: u64,
    pub has_lookups: bool,
    pub has_handshake: bool,
    pub worker: Option<Worker>,
}

/// What a server started in order to serve a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Worker {
    Thread,
    Process,
}

/// An exchange on a connection that has had many.
pub struct RoundTrip<'a> {
    pub endpoint: &'a Endpoint,
    pub exchange: &'a Exchange,
    pub calls: &'a [HeldCall],
}

/// Corrects a candidate's wall times, which were worked out from each connection's own delays.
///
/// In an event loop a connection mostly waits while the others are served, so its own saving is a
/// small share of its time. But the run still gains the CPU time that all of them save.
pub fn settle_wall_times(candidate: &mut Candidate, run: RunFacts) {
    drop_empty_times(candidate);
    if let Some(saved_ns) = candidate.wall_saved_ns
        && let Some(cpu_saved_ns) = candidate.time_saved_ns
        && let Some(run_ns) = run.cost.run_ns
    {
        // Time that is not spent on a CPU is not spent waiting for one either.
        let cpu_ns = run.cost.cpu_ns.unwrap_or(0).max(cpu_saved_ns).max(1);
        let active_ns = cpu_ns.saturating_add(run.summary.wall.runnable_ns.unwrap_or(0));
        let saved_share = cpu_saved_ns as f64 / cpu_ns as f64;
        let gained_ns = (saved_share * active_ns.min(run_ns) as f64) as u64;
        let most_ns = candidate.wall_spent_ns.unwrap_or(0).min(run_ns);
        candidate.wall_saved_ns = Some(saved_ns.max(gained_ns).min(most_ns));
    }
}
