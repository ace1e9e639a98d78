//! Judges *claims*: what gates say that they have sent on a device.
//!
//! Any user can register a gate and write any count into it, with no access to RDMA at all. So a
//! claim is believed only from a process that has the device open, and only as far as the link
//! could have carried it: each user has a token bucket that fills at the link's rate. A process
//! that has gone before it could be checked draws on a much smaller bucket, and its claims explain
//! none of the port's bytes.

use std::time::{Duration, Instant};

use cordon_model::rdma::{PostedTotals, Traffic};
use rustc_hash::FxHashMap;

use crate::rdma::Device;
use crate::rdma::devices::open_files;

/// In bytes a second. Soft-RoCE's link has a nominal rate, which loopback traffic exceeds.
const SLOWEST_LINK: f64 = 25e9 / 8.0;
/// Loopback traffic is bound by the bus and not the link.
const LINK_MARGIN: f64 = 2.0;
/// Messages count when they are posted, and queues can hold this much of the link's time.
const QUEUED: Duration = Duration::from_secs(10);
/// The least that a message takes of the link, so that their number is bounded too.
const MESSAGE_BYTES: f64 = 24.0;
/// The bucket of unchecked claims gains this many bytes a second, and holds so many seconds' worth.
const UNCHECKED_RATE: f64 = (1 << 20) as f64;
const UNCHECKED_SPAN: Duration = Duration::from_secs(64);
/// In bytes a second. A count that rises faster has been overwritten, on any device.
const UNKNOWN_DEVICE_RATE: f64 = (1u64 << 48) as f64;
/// So many of a process's files are looked at however busy the host is.
const FEW_FILES: usize = 64;

/// Whether a process has a device open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DeviceAccess {
    Holder,
    /// It has exited, or there was no time to look.
    Unchecked,
    NotHolder,
}

/// The token buckets that bound the claims on one device.
#[derive(Default)]
pub struct ClaimBuckets {
    buckets: FxHashMap<Claimant, ClaimBucket>,
}

#[derive(PartialEq, Eq, Hash)]
struct Claimant {
    uid: Option<u32>,
    access: DeviceAccess,
}

struct ClaimBucket {
    bytes: f64,
    filled_at: Instant,
}

impl ClaimBuckets {
    /// Whether the claim is to be counted. `unread` is how long the gates may have gone without
    /// being read.
    pub fn admit(
        &mut self,
        claim: &Traffic,
        access: DeviceAccess,
        link_rate: f64,
        unread: Duration,
        now: Instant,
    ) -> bool {
        let (rate, span) = match access {
            DeviceAccess::Holder => (holders_rate(link_rate), QUEUED + unread),
            DeviceAccess::Unchecked => (UNCHECKED_RATE, UNCHECKED_SPAN),
            DeviceAccess::NotHolder => return false,
        };
        let capacity = rate * span.as_secs_f64();
        let uid = claim.sender.uid;
        let full = ClaimBucket {
            bytes: capacity,
            filled_at: now,
        };
        let bucket = self.buckets.entry(Claimant { uid, access }).or_insert(full);

        let refill = rate * now.duration_since(bucket.filled_at).as_secs_f64();
        bucket.bytes = capacity.min(bucket.bytes + refill);
        bucket.filled_at = now;

        let cost = cost_of(claim.bytes, claim.messages);
        let fits = cost <= bucket.bytes;
        if fits {
            bucket.bytes -= cost;
        }
        fits
    }

    pub fn forget_full(&mut self, now: Instant) {
        self.buckets
            .retain(|_, bucket| now.duration_since(bucket.filled_at) < UNCHECKED_SPAN);
    }
}

fn holders_rate(link_rate: f64) -> f64 {
    link_rate.max(SLOWEST_LINK) * LINK_MARGIN
}

fn cost_of(bytes: u64, messages: u64) -> f64 {
    bytes as f64 + messages as f64 * MESSAGE_BYTES
}

/// Whether a process of this age could have posted so much. `link_rate` is `None` for a device that
/// the host does not have.
pub fn fits_in_life(
    posted: PostedTotals,
    is_holder: bool,
    age: Duration,
    link_rate: Option<f64>,
) -> bool {
    let (rate, span) = match link_rate {
        None => (UNKNOWN_DEVICE_RATE, QUEUED),
        Some(link_rate) if is_holder => (holders_rate(link_rate), QUEUED),
        Some(_) => (UNCHECKED_RATE, UNCHECKED_SPAN),
    };
    cost_of(posted.bytes.max(posted.fetched_bytes), posted.messages)
        <= rate * (age + span).as_secs_f64()
}

/// Goes by the process's open files. The kernel's lists do not name one that inherited the device,
/// or whose threads that opened it have exited.
pub fn access_by_files(pid: u32, device: &Device, time_left: Duration) -> DeviceAccess {
    if time_left.is_zero() {
        return DeviceAccess::Unchecked;
    }
    let began = Instant::now();

    // A process that is exiting has no files.
    let mut access = DeviceAccess::Unchecked;
    for (index, file) in open_files(pid).enumerate() {
        let Ok(file) = file else {
            return DeviceAccess::Unchecked;
        };
        if file.is_rdma() {
            if file.belongs_to(device) {
                return DeviceAccess::Holder;
            }
        } else if index >= FEW_FILES && began.elapsed() >= time_left {
            return DeviceAccess::Unchecked;
        }
        access = DeviceAccess::NotHolder;
    }
    access
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lifetime_is_believed_as_far_as_the_link_could_have_carried_it_for_a_holder() {
        let (hour, link_rate) = (Duration::from_secs(3600), 50e9);
        let fits = |bytes: f64, is_holder| {
            let posted = PostedTotals {
                bytes: bytes as u64,
                ..PostedTotals::default()
            };
            fits_in_life(posted, is_holder, hour, Some(link_rate))
        };
        assert!(fits(3600.0 * link_rate, true) && !fits(3.0 * 3600.0 * link_rate, true));
        assert!(fits(1e9, false) && !fits(1e10, false));
    }
}
