//! What the meters saw of each sender in one period.

use cordon_model::rdma::{Remote, Throttled, Traffic};
use rustc_hash::FxHashMap;

use crate::rdma::Flow;

/// A process on a device, while it is in one cgroup.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SenderKey {
    pub cgroup: String,
    pub device: String,
    /// `None` if no source could say which process it was.
    pub pid: Option<u32>,
    /// Traffic that left beyond all that was posted is kept apart, since no pacer was paid for it.
    is_past_pacer: bool,
}

/// What one sender did, or several together.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// What it posted.
    pub bytes: f64,
    pub messages: f64,
    pub largest_message: f64,
    /// What peers read from it.
    pub served_bytes: f64,
    /// Summed over threads.
    pub throttled_ns: u64,
    /// The time in which any of its threads was waiting for tokens.
    waiting_ns: u64,
}

/// More time that a sender spent held back.
pub struct SenderWait {
    pub throttled: Throttled,
    /// The same by the clock, however many threads waited at once, and without any pause.
    pub waiting_ns: u64,
}

/// One sender's part in the use of a limit.
#[derive(Clone, Copy)]
pub struct ProcessUsage {
    /// Its index among the period's senders.
    pub sender: usize,
    pub pid: Option<u32>,
    pub usage: Usage,
}

/// About a second of traffic.
#[derive(Default)]
pub struct Period {
    pub began_ns: u64,
    /// 0 until it has ended.
    pub seconds: f64,
    pub senders: FxHashMap<SenderKey, Usage>,
    /// What each device sent that no source explains.
    pub unattributed_bytes: FxHashMap<String, f64>,
}

impl SenderKey {
    pub fn new(cgroup: &str, device: &str, pid: Option<u32>) -> Self {
        Self {
            cgroup: cgroup.to_owned(),
            device: device.to_owned(),
            pid,
            is_past_pacer: false,
        }
    }

    pub fn of(flow: &Flow) -> Self {
        Self::new(flow.cgroup, flow.device, Some(flow.pid))
    }
}

impl Usage {
    pub fn has_posted(&self) -> bool {
        self.bytes > 0.0 || self.messages > 0.0
    }

    /// Of one sender, in a period of so many seconds.
    pub fn waiting_seconds(&self, period: f64) -> f64 {
        period.min(self.waiting_ns as f64 / 1e9)
    }

    /// The largest messages add up too, since each sender may have one under way.
    pub fn add(&mut self, other: &Self) {
        self.bytes += other.bytes;
        self.messages += other.messages;
        self.largest_message += other.largest_message;
        self.served_bytes += other.served_bytes;
        self.throttled_ns = self.throttled_ns.saturating_add(other.throttled_ns);
    }

    pub fn sum<'a>(usages: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        for usage in usages {
            sum.add(usage);
        }
        sum
    }

    pub fn of_all(processes: &[ProcessUsage]) -> Self {
        Self::sum(processes.iter().map(|process| &process.usage))
    }
}

impl Period {
    pub fn add_traffic(&mut self, traffic: &Traffic) {
        let Some(cgroup) = &traffic.sender.cgroup else {
            return;
        };
        let key = SenderKey {
            is_past_pacer: !traffic.source.sees_messages(),
            ..SenderKey::new(cgroup, &traffic.device, traffic.sender.pid)
        };
        let mean_message = traffic.bytes as f64 / traffic.messages.max(1) as f64;

        let usage = self.senders.entry(key).or_default();
        usage.bytes += traffic.bytes as f64;
        usage.messages += traffic.messages as f64;
        usage.largest_message = usage.largest_message.max(mean_message);
    }

    pub fn add_remote(&mut self, remote: &Remote) {
        if let Some(cgroup) = &remote.sender.cgroup
            && let Some(served @ 1..) = remote.served_bytes
        {
            let key = SenderKey::new(cgroup, &remote.device, remote.sender.pid);
            self.senders.entry(key).or_default().served_bytes += served as f64;
        }
    }

    pub fn add_unattributed(&mut self, device: &str, bytes: u64) {
        let total = self.unattributed_bytes.entry(device.to_owned());
        *total.or_default() += bytes as f64;
    }

    pub fn add_wait(&mut self, wait: &SenderWait) {
        let throttled = &wait.throttled;
        let key = SenderKey::new(&throttled.cgroup, &throttled.device, Some(throttled.pid));
        let usage = self.senders.entry(key).or_default();
        usage.throttled_ns = usage.throttled_ns.saturating_add(throttled.time_ns);
        usage.waiting_ns = usage.waiting_ns.saturating_add(wait.waiting_ns);
    }
}
