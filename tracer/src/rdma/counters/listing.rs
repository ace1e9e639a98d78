//! The kernel's list of one device's queue pairs, with their owners and peers.
//!
//! Each listing is compared with the one before it, and the differences become events. A queue pair
//! that a source reports between two listings may be gone by the second, so those are remembered as
//! *unlisted*, and their end is reported too.

use std::io;
use std::mem::offset_of;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use cordon_model::rdma::{Event, QueuePair, QueuePairId, Sender};
use rustc_hash::{FxHashMap, FxHashSet};

use super::RdmaSink;
use super::netlink::{Attributes, Dump, RdmaNetlink};
use super::owners::{ResourceOwners, maker_of, still_running};
use crate::core::native::*;
use crate::core::target::TargetFilter;
use crate::rdma::senders::{describe, is_in_target};

/// By `enum ib_qp_type` and `enum ib_qp_state`.
const TRANSPORTS: [&str; 11] = [
    "SMI", "GSI", "RC", "UC", "UD", "raw", "raw", "raw", "raw", "XRC", "XRC",
];
const STATES: [&str; 7] = ["reset", "init", "RTR", "RTS", "SQD", "SQE", "error"];
const DRIVERS_OWN: &str = "driver";
/// From Linux 6.10, which is newer than the headers that cordon builds with.
pub const DRIVER_DETAILS: u32 = RDMA_NLDEV_ATTR_STAT_HWCOUNTER_DYNAMIC + 2;
/// The kernel's name for IP over InfiniBand, whose bytes are read from its interfaces.
pub const IPOIB: &str = "ib_ipoib";
const MOST_UNLISTED: usize = 1 << 16;

pub fn transport_name(code: u8) -> String {
    TRANSPORTS
        .get(usize::from(code))
        .unwrap_or(&DRIVERS_OWN)
        .to_string()
}

/// One device's queue pairs, as of the last listing.
#[derive(Default)]
pub struct Listing {
    /// Those in the target.
    listed: FxHashMap<QueuePairId, QueuePair>,
    /// Those that a source has reported since the last listing, and that were not in it.
    unlisted: FxHashSet<QueuePairId>,
    /// By number, those whose process is known.
    owned: FxHashMap<u32, OwnedQueuePair>,
    /// The kernel's own consumers, such as Lustre, have queue pairs here.
    pub has_consumers: bool,
    users: DeviceUsers,
    /// As of the listing before.
    earlier_users: DeviceUsers,
}

struct OwnedQueuePair {
    /// Its protection domain, which distinguishes it from a later one of the same number.
    domain: Option<u32>,
    pid: u32,
}

/// The programs that can send on a device.
#[derive(Default)]
enum DeviceUsers {
    #[default]
    None,
    /// All are in this process's cgroup, which is in the target.
    OneCgroup(Sender),
    Others,
}

impl Listing {
    /// Notes a queue pair that a source has reported. Returns whether that calls for a new listing.
    pub fn note_unlisted(&mut self, id: QueuePairId) -> bool {
        !self.listed.contains_key(&id)
            && self.unlisted.len() < MOST_UNLISTED
            && self.unlisted.insert(id)
    }

    pub fn owner_of(&self, qp: u32) -> Option<u32> {
        self.owned.get(&qp).map(|owned| owned.pid)
    }

    /// A process of the one cgroup that has used the device lately, if there is just one. Two
    /// listings must agree, since unexplained bytes are judged a round after they left.
    pub fn sole_owner(&self) -> Option<&Sender> {
        match (&self.users, &self.earlier_users) {
            (DeviceUsers::OneCgroup(now), DeviceUsers::OneCgroup(before)) => {
                (now.cgroup == before.cgroup).then_some(now)
            }
            (DeviceUsers::OneCgroup(owner), DeviceUsers::None)
            | (DeviceUsers::None, DeviceUsers::OneCgroup(owner)) => Some(owner),
            _ => None,
        }
    }

    /// After an error the listing is still right, but may lack queue pairs that no source has
    /// reported.
    pub fn refresh(
        &mut self,
        kernel: &mut dyn RdmaNetlink,
        device: &str,
        selector: &Attributes,
        owners: &mut ResourceOwners,
        target_filter: &TargetFilter,
        sink: RdmaSink,
    ) -> io::Result<()> {
        let Dump { entries, error } = self.fetch(kernel, selector);
        let peers = peer_addresses(kernel, selector);
        let reported_senders: FxHashMap<u32, u32> = self
            .unlisted
            .iter()
            .filter_map(|id| Some((id.qp, id.pid?)))
            .collect();
        let mut processes: FxHashMap<u32, Option<Sender>> = FxHashMap::default();
        let mut in_target = |pid: Option<u32>| {
            let pid = pid?;
            let look_up = || describe(pid).filter(|owner| is_in_target(owner, target_filter));
            processes.entry(pid).or_insert_with(look_up).clone()
        };

        let mut now = Self::default();
        let mut users = Vec::new();
        for entry in &entries {
            let Some(mut queue_pair) = read_entry(device, entry) else {
                continue;
            };
            if is_management(&queue_pair) {
                continue;
            }
            let qp = queue_pair.id.qp;
            queue_pair.peer_address = peers.get(&qp).map(IpAddr::to_string);

            let mut is_in_target = matches!(target_filter, TargetFilter::All);
            if is_kernel_consumer(&queue_pair) {
                now.has_consumers |= queue_pair.comm != IPOIB;
            } else {
                let domain = entry.id(RDMA_NLDEV_ATTR_RES_PDN);
                queue_pair.id.pid = self
                    .remembered_owner(qp, domain)
                    .or_else(|| maker_of(entry))
                    .or_else(|| owners.of_domain(domain?))
                    .or_else(|| still_running(reported_senders.get(&qp).copied()));
                if let Some(pid) = queue_pair.id.pid {
                    now.owned.insert(qp, OwnedQueuePair { domain, pid });
                    owners.add(pid, domain);
                }

                let owner = in_target(queue_pair.id.pid);
                if let Some(owner) = &owner {
                    queue_pair.comm.clone_from(&owner.comm);
                    queue_pair.uid = owner.uid;
                    queue_pair.cgroup.clone_from(&owner.cgroup);
                    is_in_target = true;
                }
                users.push(owner);
            }
            if is_in_target {
                now.listed.insert(queue_pair.id.clone(), queue_pair);
            }
        }

        // A queue pair that DEVX made is in no listing, but its domain is.
        users.extend(owners.of_domains().map(in_target));
        now.users = match error {
            Some(_) => DeviceUsers::Others,
            None => DeviceUsers::of(&users),
        };
        now.earlier_users = std::mem::take(&mut self.users);
        self.replace(now, sink);
        error.map_or(Ok(()), Err)
    }

    fn remembered_owner(&self, qp: u32, domain: Option<u32>) -> Option<u32> {
        let owned = self.owned.get(&qp).filter(|owned| owned.domain == domain);
        still_running(owned.map(|owned| owned.pid))
    }

    fn known(&self) -> impl Iterator<Item = &QueuePairId> {
        self.listed.keys().chain(&self.unlisted)
    }

    /// Reports what differs.
    pub fn replace(&mut self, now: Self, sink: RdmaSink) {
        for (id, queue_pair) in &now.listed {
            if self.listed.get(id) != Some(queue_pair) {
                sink(Event::QueuePair(Box::new(queue_pair.clone())));
            }
        }
        for id in self.known() {
            if !now.listed.contains_key(id) {
                sink(Event::QueuePairGone(id.clone()));
            }
        }
        *self = now;
    }

    fn fetch(&self, kernel: &mut dyn RdmaNetlink, selector: &Attributes) -> Dump {
        let mut dump =
            |request| kernel.dump(RDMA_NLDEV_CMD_RES_QP_GET, request, RDMA_NLDEV_ATTR_RES_QP);
        // Without this, newer kernels leave out EFA's SRD and mlx5's DC. Older ones may refuse it.
        let mut found = dump(selector.clone().with(DRIVER_DETAILS, &[1]));
        if found.error.as_ref().map(io::Error::kind) == Some(io::ErrorKind::InvalidInput) {
            found = dump(selector.clone());
        }
        if found.error.is_none() {
            return found;
        }

        // One queue pair that the driver cannot describe ends the dump, so those that are known are
        // asked for by number.
        let mut missing: FxHashSet<u32> = self.known().map(|id| id.qp).collect();
        for entry in &found.entries {
            if let Some(qp) = entry.id(RDMA_NLDEV_ATTR_RES_LQPN) {
                missing.remove(&qp);
            }
        }
        for qp in missing {
            let request = selector.clone().with_number(RDMA_NLDEV_ATTR_RES_LQPN, qp);
            if let Ok(entry) = kernel.request(RDMA_NLDEV_CMD_RES_QP_GET, request) {
                found.entries.push(entry);
            }
        }
        found
    }
}

impl DeviceUsers {
    /// `None` stands for a process that is unknown, or outside the target.
    fn of(users: &[Option<Sender>]) -> Self {
        let first = match users.first() {
            None => return Self::None,
            Some(None) => return Self::Others,
            Some(Some(first)) => first,
        };
        let shares_cgroup = |user: &Option<Sender>| {
            user.as_ref()
                .is_some_and(|user| user.cgroup == first.cgroup)
        };
        if users.iter().all(shares_cgroup) {
            Self::OneCgroup(first.clone())
        } else {
            Self::Others
        }
    }
}

/// The names of the kernel's own consumers that have queue pairs on a device, but for IPoIB, which
/// has them on every InfiniBand device.
pub fn kernel_consumers(kernel: &mut dyn RdmaNetlink, selector: &Attributes) -> Vec<String> {
    let entries = Listing::default().fetch(kernel, selector).entries;
    let mut names = Vec::new();
    for queue_pair in entries.iter().filter_map(|entry| read_entry("", entry)) {
        if is_kernel_consumer(&queue_pair)
            && !is_management(&queue_pair)
            && queue_pair.comm != IPOIB
            && !names.contains(&queue_pair.comm)
        {
            names.push(queue_pair.comm);
        }
    }
    names
}

/// For a queue pair as [`read_entry`] gives it.
fn is_kernel_consumer(queue_pair: &QueuePair) -> bool {
    !queue_pair.comm.is_empty()
}

/// Those of the subnet manager, the connection manager and the driver itself carry no payload.
fn is_management(queue_pair: &QueuePair) -> bool {
    match queue_pair.transport.as_deref() {
        Some("SMI" | "GSI") => true,
        Some(DRIVERS_OWN) => is_kernel_consumer(queue_pair),
        _ => false,
    }
}

/// Has no owner yet. Only a kernel consumer's has its `comm` filled in.
fn read_entry(device: &str, entry: &Attributes) -> Option<QueuePair> {
    let state = entry
        .id(RDMA_NLDEV_ATTR_RES_STATE)
        .and_then(|code| STATES.get(code as usize));
    Some(QueuePair {
        id: QueuePairId {
            device: device.to_owned(),
            qp: entry.id(RDMA_NLDEV_ATTR_RES_LQPN)?,
            pid: None,
        },
        comm: entry
            .text(RDMA_NLDEV_ATTR_RES_KERN_NAME)
            .unwrap_or_default(),
        transport: entry
            .id(RDMA_NLDEV_ATTR_RES_TYPE)
            .map(|code| transport_name(code as u8)),
        state: state.map(|state| state.to_string()),
        peer_qp: entry.id(RDMA_NLDEV_ATTR_RES_RQPN).filter(|qp| *qp != 0),
        ..QueuePair::default()
    })
}

/// By queue pair. There are none until the connection manager's module is loaded.
fn peer_addresses(kernel: &mut dyn RdmaNetlink, selector: &Attributes) -> FxHashMap<u32, IpAddr> {
    let peer = |connection: &Attributes| {
        Some((
            connection.id(RDMA_NLDEV_ATTR_RES_LQPN)?,
            address(connection.bytes(RDMA_NLDEV_ATTR_RES_DST_ADDR)?)?,
        ))
    };
    let connections = kernel.dump(
        RDMA_NLDEV_CMD_RES_CM_ID_GET,
        selector.clone(),
        RDMA_NLDEV_ATTR_RES_CM_ID,
    );
    connections.entries.iter().filter_map(peer).collect()
}

fn address(sockaddr: &[u8]) -> Option<IpAddr> {
    const V4: usize = offset_of!(libc::sockaddr_in, sin_addr);
    const V6: usize = offset_of!(libc::sockaddr_in6, sin6_addr);
    let family = u16::from_ne_bytes(*sockaddr.first_chunk()?);
    match i32::from(family) {
        libc::AF_INET => Some(Ipv4Addr::from(*sockaddr.get(V4..)?.first_chunk()?).into()),
        libc::AF_INET6 => Some(Ipv6Addr::from(*sockaddr.get(V6..)?.first_chunk::<16>()?).into()),
        _ => None,
    }
}
