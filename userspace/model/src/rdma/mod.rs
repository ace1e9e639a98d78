//! RDMA traffic: the events that carry it, and the rows that show it.

mod congestion;
pub mod function;
mod job;
mod job_query;
mod latency;
pub mod limit;
mod rows;
mod workload;

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use serde::{Deserialize, Serialize};

pub use congestion::CongestionSign;
pub use job::{CountedSender, JobId, JobKind, JobRecord, JobRow, PostedTotals};
pub use job_query::{JobOrder, JobPage, JobPosition, JobQuery, JobRunKey};
pub use latency::{Latency, LatencyHistogram};
pub use rows::{
    CgroupRow, DeviceRow, Directions, OpcodeRow, PortRow, QueuePairRow, SenderRow, SizeRow,
    Summary, Workload,
};
pub use workload::{is_slurm_scope, workload_of};

use crate::core::run::ProcessId;
use crate::rdma::limit::Limits;

/// What the tracer and the daemon report about RDMA.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Traffic(Box<Traffic>),
    Remote(Box<Remote>),
    /// What counts a device's traffic has changed.
    Coverage(DeviceCoverage),
    /// More receive buffers were posted.
    Receives {
        qp: QueuePairId,
        count: u64,
    },
    SenderExit(ProcessId),
    Port(Box<PortSample>),
    /// A device's ports sent this much more than any source explains.
    Unattributed {
        device: String,
        bytes: u64,
    },
    DeviceGone(String),
    /// A queue pair has appeared, or changed.
    QueuePair(Box<QueuePair>),
    QueuePairGone(QueuePairId),
    Throttled(Throttled),
    /// Replaces the earlier limits.
    Limits(Box<Limits>),
    Completions(Box<Completions>),
    Peer(Box<Peer>),
    /// The job with this cgroup has no process left.
    JobEnded(String),
    /// What earlier daemons counted of a job. It comes before the job's other events.
    JobResumed(Box<JobRecord>),
    Lifetime(Box<Lifetime>),
}

impl Event {
    /// The cgroup of the process that it shows to be using RDMA.
    pub fn cgroup(&self) -> Option<&str> {
        match self {
            Self::Traffic(traffic) => traffic.sender.cgroup.as_deref(),
            Self::Remote(remote) => remote.sender.cgroup.as_deref(),
            Self::Completions(completions) => completions.sender.cgroup.as_deref(),
            Self::Peer(peer) => peer.sender.cgroup.as_deref(),
            Self::Lifetime(lifetime) => lifetime.sender.cgroup.as_deref(),
            Self::QueuePair(queue_pair) => queue_pair.cgroup.as_deref(),
            _ => None,
        }
    }
}

/// What counted some traffic. The most exact comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Kernel,
    Gate,
    Uprobe,
    /// The NIC's per-process counters.
    Counters,
    /// A port's unexplained traffic, where one cgroup alone could have sent it.
    Inferred,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Gate => "gate",
            Self::Uprobe => "uprobe",
            Self::Counters => "counters",
            Self::Inferred => "inferred",
        }
    }

    /// The others know only bytes.
    pub fn sees_messages(self) -> bool {
        self <= Self::Uprobe
    }
}

/// The kind of a work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Opcode {
    Write,
    Send,
    Read,
    Atomic,
    Other,
}

impl Opcode {
    /// Classifies an `ibv_wr_opcode` or `ib_wr_opcode`. Requests that put no message on the wire
    /// give `None`.
    pub fn of_work_request(code: u32) -> Option<Self> {
        match code {
            0 | 1 => Some(Self::Write),
            2 | 3 | 9 | 10 => Some(Self::Send),
            4 | 11 => Some(Self::Read),
            5 | 6 | 12 | 13 | 15 => Some(Self::Atomic),
            // Local invalidation, and the binding and registration of memory.
            7 | 8 | 0x20 | 0x21 => None,
            _ => Some(Self::Other),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Write => "write",
            Self::Send => "send",
            Self::Read => "read",
            Self::Atomic => "atomic",
            Self::Other => "other",
        }
    }
}

/// A process, a consumer inside the kernel, or for inferred traffic just a cgroup.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Sender {
    pub process: Option<ProcessId>,
    pub pid: Option<u32>,
    pub comm: String,
    pub uid: Option<u32>,
    pub user: Option<String>,
    pub cgroup: Option<String>,
}

/// What one sender posted to one queue pair since the last such event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    pub sender: Sender,
    pub device: String,
    pub source: Source,
    pub bytes: u64,
    /// This and the rest mean something only if the source [sees messages](Source::sees_messages).
    pub messages: u64,
    pub qp: u32,
    pub opcode: Opcode,
    /// The number of bits needed to write each message's length.
    pub size_class: u8,
}

impl Traffic {
    pub fn of_bytes(sender: Sender, device: &str, source: Source, bytes: u64) -> Self {
        Self {
            sender,
            device: device.into(),
            source,
            bytes,
            messages: 0,
            qp: 0,
            opcode: Opcode::Other,
            size_class: 0,
        }
    }

    pub fn queue_pair(&self) -> Option<QueuePairId> {
        // The gate gives 0 for UCX's direct transports, whose numbers it cannot see.
        let is_unnumbered = self.source == Source::Gate && self.qp == 0;
        if is_unnumbered || !self.source.sees_messages() {
            return None;
        }
        Some(QueuePairId {
            device: self.device.clone(),
            qp: self.qp,
            pid: self.sender.pid,
        })
    }
}

/// The payload that a process's queue pairs moved at their peers' request, since the last such
/// event. The process posted none of it. A figure is `None` where the source cannot see it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    /// The owner of the queue pairs.
    pub sender: Sender,
    pub device: String,
    pub source: Source,
    /// What left in answer to the peers' reads.
    pub served_bytes: Option<u64>,
    /// What the peers' sends, writes and atomics brought.
    pub received_bytes: Option<u64>,
}

/// What one process's gate saw of its completions on one device, since the last such event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Completions {
    pub sender: Sender,
    pub device: String,
    pub latencies: LatencyHistogram,
    /// By the name of their status.
    pub failures: BTreeMap<String, u64>,
}

pub fn add_failures(sum: &mut BTreeMap<String, u64>, more: &BTreeMap<String, u64>) {
    for (status, &count) in more {
        let known = sum.entry(status.clone()).or_default();
        *known = known.saturating_add(count);
    }
}

/// The sum of two counts, which is unknown only if both are.
pub fn sum_of_known(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    one.into_iter().chain(other).reduce(u64::saturating_add)
}

/// An address that a process has connected a queue pair to, or made an address handle for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Peer {
    pub sender: Sender,
    pub device: String,
    /// `None` for an address handle.
    pub qp: Option<u32>,
    /// A GID, written as an IP address, or else `lid` and a number.
    pub address: String,
}

impl Peer {
    /// RoCE makes a GID of the interface's IPv6 address, or of its IPv4 address mapped into IPv6.
    pub fn address_of_gid(gid: [u8; 16]) -> String {
        Ipv6Addr::from(gid).to_canonical().to_string()
    }

    pub fn queue_pair(&self) -> Option<QueuePairId> {
        Some(QueuePairId {
            device: self.device.clone(),
            qp: self.qp?,
            pid: self.sender.pid,
        })
    }
}

/// What a process has posted since it began, by its gate's count. Any part of that which this
/// session reports as [`Traffic`] has been reported already.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lifetime {
    pub sender: Sender,
    /// By device. It may be left empty if this session reports all of it.
    pub posted: BTreeMap<String, PostedTotals>,
    /// Names the point from which the count runs. It is another if an `exec` has been lost track of.
    pub origin: Option<u64>,
    /// If not, the process may have posted more than this while no daemon ran.
    pub is_whole: bool,
}

/// What counts the traffic of one device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceCoverage {
    pub device: String,
    /// The source that counts programs' posts, if any does.
    pub source: Option<Source>,
    /// That source also reports all [`Remote`] traffic, so a process with none has served and
    /// received nothing.
    pub sees_remote: bool,
}

/// Names a queue pair. It includes the owner, because numbers are reused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct QueuePairId {
    pub device: String,
    pub qp: u32,
    pub pid: Option<u32>,
}

/// A queue pair's owner, state and peer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueuePair {
    pub id: QueuePairId,
    pub comm: String,
    pub uid: Option<u32>,
    pub cgroup: Option<String>,
    pub transport: Option<String>,
    pub state: Option<String>,
    pub peer_qp: Option<u32>,
    /// As the RDMA connection manager has it. Other connections' come as a [`Peer`].
    pub peer_address: Option<String>,
}

/// A port's state, and what its counters have gained since the last sample.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PortSample {
    pub device: String,
    pub port: u32,
    pub state: Option<String>,
    pub link_layer: Option<String>,
    pub link_bytes_per_second: Option<f64>,
    pub sent_bytes: Option<u64>,
    pub received_bytes: Option<u64>,
    pub sent_packets: Option<u64>,
    pub received_packets: Option<u64>,
    /// Errors, congestion and retransmissions, by the kernel's names.
    pub troubles: BTreeMap<String, u64>,
    /// cordon has the port give each process's new queue pairs a byte counter, and that setting
    /// still stands. Queue pairs that are older than the setting, or are made by DEVX, get none.
    pub binds_counters: bool,
}

/// More time that a process spent held back on a device, summed over its threads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Throttled {
    pub pid: u32,
    pub device: String,
    pub cgroup: String,
    pub time_ns: u64,
}
