//! The gated processes that have registered, shared by whatever admits, counts and paces them.
//!
//! A process registers by connecting to a socket, and is answered with a new region. It registers
//! again after an `exec` or when its region is full, so it may have several gates for a moment.
//! Anybody may register, so the regions of each process and each user are bounded.
//!
//! cordon renews a lease in each region. A process whose lease has run out looks for another
//! daemon, and carries its unreported counts over to that.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use cordon_model::linux::ROOT_UID;
use cordon_model::rdma::Sender;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::socket::{MsgFlags, getsockopt, recv, sockopt};
use rustc_hash::FxHashMap;

use super::device_names::DeviceNames;
use super::recorder;
use super::region::{Notices, Region};
use crate::core::clock::monotonic_ns;
use crate::core::error::{Error, Result};
use crate::core::native;
use crate::core::process::{answerable_user, cgroup_of, users_of};
use crate::core::shared_memory::AtomicView;
use crate::core::target::TargetFilter;
use crate::core::threads::lock;
use crate::rdma::handover::Handover;
use crate::rdma::senders::describe;

/// A replaced region is read for this much longer, since other threads may still be adding to it.
const REPLACED_GRACE: Duration = Duration::from_millis(200);
const REGIONS_PER_PROCESS: usize = 8;
const REGIONS_PER_USER: usize = 4096;
/// Each is a mapping, of which a process may have 65,530 by default.
const REGIONS_IN_ALL: usize = 32768;
/// For a region that is no longer read.
const LEASE_ENDED: Notices = Notices {
    lease_ns: 0,
    governed: false,
    recorder_listens: false,
};

/// The registry of gates.
pub struct Gates {
    target_filter: TargetFilter,
    /// Where a recorder would listen, if these are a daemon's.
    recorder_socket: Option<PathBuf>,
    governed: AtomicBool,
    /// Counts arrivals, departures and moves.
    changes: AtomicU64,
    arrivals: EventFd,
    /// Processes that went on without an answer, and whose counts from that time never came.
    missed: AtomicU64,
    table: Mutex<GateTable>,
    handover: OnceLock<Arc<Handover>>,
}

#[derive(Default)]
struct GateTable {
    by_pid: FxHashMap<u32, Vec<Arc<Gate>>>,
    by_user: FxHashMap<u32, UserGates>,
    /// The processes that have registered since the session last asked.
    arrived: Vec<u32>,
}

struct UserGates {
    regions: usize,
    device_names: Arc<DeviceNames>,
}

/// One registration of one process.
pub struct Gate {
    pub serial: u64,
    pub pid: u32,
    /// Whose quotas it uses.
    pub uid: u32,
    pub(super) region: Region,
    owner: Mutex<GateOwner>,
    replaced_at: OnceLock<Instant>,
    /// The process had stopped waiting for the answer, and may never pick it up.
    is_late: bool,
}

struct GateOwner {
    sender: Sender,
    is_in_target: bool,
}

/// Whether the connection is at its end, once any request that is still in it has been read.
fn has_stopped_waiting(connection: BorrowedFd) -> bool {
    let read = || recv(connection.as_raw_fd(), &mut [0], MsgFlags::MSG_DONTWAIT);
    read() == Ok(0) || read() == Ok(0)
}

impl GateTable {
    fn gates(&self) -> impl Iterator<Item = &Arc<Gate>> {
        self.by_pid.values().flatten()
    }

    fn is_full_for(&self, pid: u32, uid: u32) -> bool {
        let of_process = self.by_pid.get(&pid).map_or(0, Vec::len);
        let of_user = self.by_user.get(&uid).map_or(0, |user| user.regions);
        let in_all: usize = self.by_user.values().map(|user| user.regions).sum();
        of_process >= REGIONS_PER_PROCESS
            || (uid != ROOT_UID && of_user >= REGIONS_PER_USER)
            || in_all >= REGIONS_IN_ALL
    }

    fn device_names_of(&self, uid: u32) -> Arc<DeviceNames> {
        match self.by_user.get(&uid) {
            Some(user) => user.device_names.clone(),
            None => Arc::default(),
        }
    }

    fn insert(&mut self, gate: Gate, device_names: Arc<DeviceNames>) {
        let user = self.by_user.entry(gate.uid).or_insert(UserGates {
            regions: 0,
            device_names,
        });
        user.regions += 1;
        self.arrived.push(gate.pid);

        let gates = self.by_pid.entry(gate.pid).or_default();
        for earlier in gates.iter() {
            earlier.replaced_at.get_or_init(Instant::now);
        }
        gates.push(Arc::new(gate));
    }

    fn remove(&mut self, gate: &Gate) {
        if let Some(gates) = self.by_pid.get_mut(&gate.pid) {
            gates.retain(|other| other.serial != gate.serial);
            if gates.is_empty() {
                self.by_pid.remove(&gate.pid);
            }
        }
        if let Some(user) = self.by_user.get_mut(&gate.uid) {
            user.regions -= 1;
            if user.regions == 0 {
                self.by_user.remove(&gate.uid);
            }
        }
    }
}

impl Gates {
    /// Only a daemon gives its socket.
    pub fn new(target_filter: TargetFilter, daemon_socket: Option<&Path>) -> Result<Arc<Self>> {
        let arrivals = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        Ok(Arc::new(Self {
            target_filter,
            recorder_socket: daemon_socket.map(recorder::socket_beside),
            governed: false.into(),
            changes: 0.into(),
            arrivals: arrivals.map_err(Error::io("create an eventfd"))?,
            missed: 0.into(),
            table: Mutex::default(),
            handover: OnceLock::new(),
        }))
    }

    pub(crate) fn hand_regions_to(&self, handover: Arc<Handover>) {
        self.handover.get_or_init(|| handover);
    }

    /// Answers a registration. The process is whoever connected, as the kernel reports it, so none
    /// can name another.
    pub fn register(&self, connection: BorrowedFd) -> io::Result<()> {
        self.register_if(connection, |pid, _| self.target_filter.may_hold(pid))
    }

    /// `is_welcome` is given the pid and the uid.
    pub(super) fn register_if(
        &self,
        connection: BorrowedFd,
        is_welcome: impl Fn(u32, u32) -> bool,
    ) -> io::Result<()> {
        let peer = getsockopt(&connection, sockopt::PeerCredentials)?;
        let pid = peer.pid() as u32;
        let sender = self.identify(pid, peer.uid())?;
        let uid = answerable_user(pid, peer.uid())
            .filter(|_| is_welcome(pid, peer.uid()))
            .ok_or(io::ErrorKind::NotFound)?;
        let is_in_target = self.target_filter.covers(sender.cgroup.as_deref());

        let device_names = lock(&self.table).device_names_of(uid);
        let (region, memory) = Region::create(device_names.clone(), monotonic_ns())?;
        if let Some(handover) = self.handover.get()
            && !lock(&self.table).is_full_for(pid, uid)
        {
            handover.admit(&sender, uid, &memory);
        }
        region.post(&self.notices());

        // Held across the answer, so that the governor knows the gate by the time that its process
        // wakes it.
        let mut table = lock(&self.table);
        if table.is_full_for(pid, uid) {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let is_late = has_stopped_waiting(connection);
        if let Err(error) = memory.send(connection, &[0]) {
            // A process that has hung up goes on with the region that it has, or else uncounted.
            if is_in_target && !table.by_pid.contains_key(&pid) {
                self.missed.fetch_add(1, Relaxed);
            }
            return Err(error);
        }
        let gate = Gate {
            serial: self.changes.fetch_add(1, Relaxed),
            pid,
            uid,
            region,
            owner: Mutex::new(GateOwner {
                sender,
                is_in_target,
            }),
            replaced_at: OnceLock::new(),
            is_late,
        };
        table.insert(gate, device_names);
        drop(table);

        self.arrivals.write(1)?;
        Ok(())
    }

    fn identify(&self, pid: u32, uid: u32) -> io::Result<Sender> {
        // A connection can outlive its process, whose pid may then be another user's.
        let is_the_peer = users_of(pid).is_some_and(|users| users.contains(uid));
        if is_the_peer && let Some(sender) = describe(pid) {
            return Ok(sender);
        }
        // The pid is 0 for a process outside cordon's own pid namespace.
        if pid != 0 {
            self.missed.fetch_add(1, Relaxed);
        }
        Err(io::ErrorKind::NotFound.into())
    }

    pub fn target_filter(&self) -> &TargetFilter {
        &self.target_filter
    }

    fn notices(&self) -> Notices {
        Notices {
            lease_ns: monotonic_ns() + u64::from(native::GATE_LEASE_NS),
            governed: self.governed.load(Relaxed),
            recorder_listens: self.recorder_socket.as_deref().is_some_and(Path::exists),
        }
    }

    /// Renews every lease, which shows the processes that cordon is alive.
    pub fn renew(&self) {
        let table = lock(&self.table);
        if table.by_pid.is_empty() {
            return;
        }
        let notices = self.notices();
        for gate in table.gates() {
            gate.region.post(&notices);
        }
    }

    /// While governed, a process's first post on a device waits for a grant.
    pub fn set_governed(&self, governed: bool) {
        if self.governed.swap(governed, Relaxed) != governed {
            self.renew();
        }
    }

    /// A count that rises whenever a gate comes, goes or changes cgroup.
    pub fn changes(&self) -> u64 {
        self.changes.load(Relaxed)
    }

    /// The oldest first.
    pub fn all(&self) -> Vec<Arc<Gate>> {
        let mut gates: Vec<_> = lock(&self.table).gates().cloned().collect();
        gates.sort_unstable_by_key(|gate| gate.serial);
        gates
    }

    pub fn of_process(&self, pid: u32) -> Vec<Arc<Gate>> {
        lock(&self.table)
            .by_pid
            .get(&pid)
            .cloned()
            .unwrap_or_default()
    }

    /// Readable while there are arrivals to take.
    pub(super) fn arrivals(&self) -> BorrowedFd<'_> {
        self.arrivals.as_fd()
    }

    pub(super) fn take_arrivals(&self) -> Vec<u32> {
        if self.arrivals.read().is_err() {
            return Vec::new();
        }
        std::mem::take(&mut lock(&self.table).arrived)
    }

    /// Looks again at which cgroup the process is in.
    pub(super) fn relocate(&self, gate: &Gate) {
        let cgroup = cgroup_of(gate.pid);
        let mut owner = lock(&gate.owner);
        if cgroup.is_some() && cgroup != owner.sender.cgroup {
            owner.is_in_target = self.target_filter.covers(cgroup.as_deref());
            owner.sender.cgroup = cgroup;
            self.changes.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn take_missed(&self) -> u64 {
        self.missed.swap(0, Relaxed)
    }

    pub(super) fn remove(&self, gate: &Gate) {
        if gate.is_late && !gate.region.is_adopted() && gate.sender().is_some() {
            self.missed.fetch_add(1, Relaxed);
        }
        let mut table = lock(&self.table);
        gate.region.post(&LEASE_ENDED);
        table.remove(gate);
        self.changes.fetch_add(1, Relaxed);
    }
}

impl Drop for Gates {
    /// Ends the leases, so that the processes find cordon's successor at once.
    fn drop(&mut self) {
        for gate in lock(&self.table).gates() {
            gate.region.post(&LEASE_ENDED);
        }
    }
}

impl Gate {
    /// `None` while it is outside the target.
    pub fn sender(&self) -> Option<Sender> {
        let owner = lock(&self.owner);
        owner.is_in_target.then(|| owner.sender.clone())
    }

    /// Whether or not that is in the target.
    pub fn cgroup(&self) -> Option<String> {
        lock(&self.owner).sender.cgroup.clone()
    }

    /// Whether a later gate has replaced it for long enough.
    pub(super) fn is_superseded(&self) -> bool {
        self.replaced_at
            .get()
            .is_some_and(|at| at.elapsed() >= REPLACED_GRACE)
    }

    /// A bit for each device that it has sent on, by the index that the next two take.
    pub fn sending_devices(&self) -> u64 {
        self.region.sending_devices()
    }

    pub fn device_name(&self, index: usize) -> String {
        self.region.device_name(index)
    }

    pub fn pacer_memory(&self, index: usize) -> AtomicView {
        self.region.pacer_memory(index)
    }
}
