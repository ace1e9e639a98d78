//! RDMA's keys of a snapshot. Totals are cumulative, and each list has the heaviest first.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{JobRow, Opcode, Source};
use crate::rdma::limit::{LimitRow, Pause};

/// Who sent what through each device, and the limits on them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    #[serde(rename = "rdma")]
    pub senders: Vec<SenderRow>,
    #[serde(rename = "rdma_cgroups")]
    pub cgroups: Vec<CgroupRow>,
    #[serde(rename = "rdma_devices")]
    pub devices: Vec<DeviceRow>,
    #[serde(rename = "rdma_queue_pairs")]
    pub queue_pairs: Vec<QueuePairRow>,
    /// Lighter queue pairs that the list leaves out. Their traffic is in every other total.
    #[serde(rename = "rdma_queue_pairs_omitted")]
    pub queue_pairs_omitted: u64,
    pub limits: Vec<LimitRow>,
    pub pauses: Vec<Pause>,
    /// `cordon release --all` has lifted the policy.
    pub released: bool,
    /// Why the policy's files were refused, while the earlier policy stays in force.
    pub policy_error: Option<String>,
    pub jobs: Vec<JobRow>,
}

/// What a cgroup's path says of whose it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Workload {
    /// Slurm's.
    pub job: Option<String>,
    pub pod: Option<String>,
    pub container: Option<String>,
    /// systemd's.
    pub unit: Option<String>,
}

/// The traffic of one process, on one device, in one cgroup, as one source counted it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SenderRow {
    pub pid: Option<u32>,
    pub comm: String,
    pub cgroup: Option<String>,
    pub device: String,
    /// What it posted.
    pub bytes: u64,
    #[serde(flatten)]
    pub directions: Directions,
    pub messages: Option<u64>,
    pub source: Source,
    pub bytes_per_second: Option<f64>,
    pub messages_per_second: Option<f64>,
    pub exited: bool,
    pub user: Option<String>,
    #[serde(default)]
    pub uid: Option<u32>,
    pub workload: Workload,
    /// Only the daemon knows.
    pub throttled_ns: Option<u64>,
    pub opcodes: Vec<OpcodeRow>,
    pub sizes: Vec<SizeRow>,
}

/// Which way the payload went, since a read moves it towards the side that posts. `None` where no
/// source saw.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Directions {
    /// The part of what it posted that were reads.
    pub fetched_bytes: Option<u64>,
    /// What left in answer to its peers' reads.
    pub served_bytes: Option<u64>,
    pub served_bytes_per_second: Option<f64>,
    /// What its peers' sends, writes and atomics brought.
    pub received_bytes: Option<u64>,
}

/// The traffic of one opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpcodeRow {
    pub opcode: Opcode,
    pub bytes: u64,
    pub messages: u64,
}

/// Messages of at least `from` bytes, and fewer than twice that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SizeRow {
    pub from: u64,
    pub messages: u64,
}

/// The traffic of one cgroup's own processes on one device, including those whose rows have gone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CgroupRow {
    /// `None` for the kernel's consumers.
    pub cgroup: Option<String>,
    pub device: String,
    pub user: Option<String>,
    pub workload: Workload,
    pub bytes: u64,
    #[serde(flatten)]
    pub directions: Directions,
    pub messages: Option<u64>,
    pub bytes_per_second: Option<f64>,
    pub messages_per_second: Option<f64>,
    /// Over about a second.
    pub peak_bytes_per_second: Option<f64>,
    /// Only the daemon knows.
    pub throttled_ns: Option<u64>,
}

/// The traffic of one device, beside what its ports counted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceRow {
    pub device: String,
    /// What the sources attributed.
    pub bytes: u64,
    pub messages: Option<u64>,
    pub bytes_per_second: Option<f64>,
    pub messages_per_second: Option<f64>,
    /// `None` where the ports count no bytes.
    pub unattributed_bytes: Option<u64>,
    pub unattributed_bytes_per_second: Option<f64>,
    pub opcodes: Vec<OpcodeRow>,
    pub sizes: Vec<SizeRow>,
    pub ports: Vec<PortRow>,
}

/// One port of a device, counted since cordon first saw it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PortRow {
    pub port: u32,
    pub state: Option<String>,
    pub link_layer: Option<String>,
    pub link_bytes_per_second: Option<f64>,
    pub sent_bytes: Option<u64>,
    pub received_bytes: Option<u64>,
    pub sent_packets: Option<u64>,
    pub received_packets: Option<u64>,
    pub sent_bytes_per_second: Option<f64>,
    pub received_bytes_per_second: Option<f64>,
    pub troubles: BTreeMap<String, u64>,
}

/// One queue pair, and what it has sent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QueuePairRow {
    pub device: String,
    pub qp: u32,
    pub pid: Option<u32>,
    pub comm: String,
    pub cgroup: Option<String>,
    pub transport: Option<String>,
    pub state: Option<String>,
    pub peer_qp: Option<u32>,
    pub peer_address: Option<String>,
    /// `None`, as are the figures, until a source sees it send.
    pub source: Option<Source>,
    pub bytes: Option<u64>,
    pub messages: Option<u64>,
    pub bytes_per_second: Option<f64>,
    /// Buffers posted, which only the gate sees.
    pub receives: Option<u64>,
    pub closed: bool,
}
