//! Time since the run began, on the clock that BPF programs read.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use cordon_model::NS_PER_SECOND;
use nix::time::ClockId;

static NAMESPACE_OFFSETS: LazyLock<NamespaceOffsets> = LazyLock::new(NamespaceOffsets::read);

/// Clones share one origin.
#[derive(Clone)]
pub struct RunClock {
    origin_ns: Arc<AtomicU64>,
}

impl RunClock {
    pub fn start() -> Self {
        Self {
            origin_ns: Arc::new(monotonic_ns().into()),
        }
    }

    /// Leaves the time that loading took out of the run.
    pub fn restart(&self) {
        self.origin_ns.store(monotonic_ns(), Ordering::Relaxed);
    }

    pub fn now(&self) -> u64 {
        self.since_start(monotonic_ns())
    }

    pub fn since_start(&self, monotonic_ns: u64) -> u64 {
        monotonic_ns.saturating_sub(self.origin_ns.load(Ordering::Relaxed))
    }
}

/// As `bpf_ktime_get_ns` gives it.
pub fn monotonic_ns() -> u64 {
    host_time_ns(ClockId::CLOCK_MONOTONIC).expect("Linux has a monotonic clock")
}

/// What the clock reads outside any time namespace, which is how BPF programs see it.
pub fn host_time_ns(clock: ClockId) -> Option<u64> {
    let offset_ns = match clock {
        ClockId::CLOCK_MONOTONIC => NAMESPACE_OFFSETS.monotonic_ns,
        ClockId::CLOCK_BOOTTIME => NAMESPACE_OFFSETS.boottime_ns,
        _ => 0,
    };
    let time_ns = Duration::from(clock.now().ok()?).as_nanos() as u64;
    Some(time_ns.saturating_add_signed(offset_ns.saturating_neg()))
}

/// Differs for each boot, and so says whether two times since boot can be compared.
pub fn boot_id() -> Option<String> {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(id.trim().into())
}

/// A time since boot from a BPF program, as cordon's own time namespace has it.
pub fn own_boottime_ns(host_ns: u64) -> u64 {
    host_ns.saturating_add_signed(NAMESPACE_OFFSETS.boottime_ns)
}

/// How far cordon's time namespace has moved its clocks ahead.
#[derive(Default)]
struct NamespaceOffsets {
    monotonic_ns: i64,
    boottime_ns: i64,
}

impl NamespaceOffsets {
    fn read() -> Self {
        // The file describes the namespace of cordon's children. After `unshare -T` with no fork,
        // an older kernel leaves cordon itself outside that.
        let namespace = |name| fs::read_link(format!("/proc/self/ns/{name}")).ok();
        if namespace("time") != namespace("time_for_children") {
            return Self::default();
        }
        let table = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        Self {
            monotonic_ns: offset_in(&table, "monotonic").unwrap_or(0),
            boottime_ns: offset_in(&table, "boottime").unwrap_or(0),
        }
    }
}

/// Each line has a clock's name, then seconds, which may be negative, then nanoseconds.
fn offset_in(table: &str, clock: &str) -> Option<i64> {
    let line = table.lines().find_map(|line| line.strip_prefix(clock))?;
    let mut fields = line.split_whitespace();
    let seconds: i64 = fields.next()?.parse().ok()?;
    let nanoseconds: i64 = fields.next()?.parse().ok()?;
    seconds
        .checked_mul(NS_PER_SECOND as i64)?
        .checked_add(nanoseconds)
}
