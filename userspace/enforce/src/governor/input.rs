//! What reaches the governor: orders from the daemon, and feedback from the meters.

use std::sync::Arc;
use std::time::Duration;

use cordon_model::rdma::limit::PerUnit;
use cordon_policies::rdma::{CongestionRound, Policy};

use crate::meters::Meters;

/// A change that a user or a reload asks for.
pub enum Order {
    /// Puts a policy in force, which also ends a release.
    Apply(Arc<Policy>),
    /// Holds a cgroup's sends, for so long or until it is resumed.
    Pause(String, Option<Duration>),
    /// Ends the pauses of a cgroup's whole subtree.
    Resume(String),
    /// Lifts every limit, pause and freeze.
    Release,
}

/// What the limit reporter passes on from the session.
pub enum Feedback {
    /// What processes did in one of the session's rounds.
    Round {
        began_ns: u64,
        samples: Vec<SenderSample>,
    },
    /// What `send_delay = "auto"` follows.
    Congestion(CongestionRound),
    /// What counts each device's traffic has changed.
    Meters(Meters),
}

/// A sender, whatever cgroup it is in.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ProcessOnDevice {
    pub pid: u32,
    pub device: String,
}

/// One thing that a meter saw a sender do.
pub struct SenderSample {
    pub sender: ProcessOnDevice,
    pub activity: SenderActivity,
}

/// None of these rests on what the sender's own gate says.
pub enum SenderActivity {
    /// It has a queue pair.
    Opened,
    /// It has no more of them.
    Closed,
    /// It posted. Some sources also measure how much, as `strict` needs.
    Posted(Option<MeteredTraffic>),
    /// It answered a peer's read.
    Served,
}

/// An amount from a meter that the sender cannot skip.
pub enum MeteredTraffic {
    /// All that it sent, whether or not it paid.
    All(PerUnit<u64>),
    /// Bytes beyond what its gate counted.
    Unpaid(u64),
}

impl ProcessOnDevice {
    pub fn new(pid: u32, device: &str) -> Self {
        let device = device.to_owned();
        Self { pid, device }
    }
}
