//! All that the counters source knows of one device, and its part of each round.

use std::time::{Duration, Instant};
use std::{io, mem};

use cordon_model::rdma::{Event, Opcode, QueuePairId, Remote, Sender, Source, Traffic};
use rustc_hash::{FxHashMap, FxHashSet};

use super::RdmaSink;
use super::binding::Binding;
use super::claims::{ClaimBuckets, DeviceAccess, access_by_files};
use super::listing::{IPOIB, Listing};
use super::namespaces::{DeviceAddress, Namespaces};
use super::owners::ResourceOwners;
use super::per_process::{ExcessBytes, PerProcessCounters};
use super::ports::{PortReading, Ports};
use super::reconciler::{Measured, Reconciler, Unexplained};
use crate::core::process::cgroup_of;
use crate::core::target::TargetFilter;
use crate::rdma::Device;
use crate::rdma::senders::{self, describe};

/// One device's counters, queue pairs and owners, and what has been explained of its traffic.
pub struct DeviceAccount {
    pub device: Device,
    /// `None` until netlink has named it.
    address: Option<DeviceAddress>,
    ports: Ports,
    owners: ResourceOwners,
    listing: Listing,
    per_process: PerProcessCounters,
    /// Its per-process counters are read in every round.
    reads_per_process: bool,
    reconciler: Reconciler,
    claim_buckets: ClaimBuckets,
    /// The processes that the kernel's lists did not name, during one reading of the gates. `None`
    /// until the lists have been fetched for it.
    unlisted_access: Option<FxHashMap<u32, DeviceAccess>>,
    /// The kernel source has reported a post of a kernel consumer here, so it does count them.
    counts_consumers: bool,
    listing_error: Option<io::Error>,
    per_process_error: Option<io::Error>,
}

/// What the devices share in a round.
pub struct RoundContext<'a> {
    pub namespaces: &'a mut Namespaces,
    pub target_filter: &'a TargetFilter,
    pub binding: Option<&'a Binding>,
    pub now: Instant,
    /// Whether the queue pairs are listed in this round.
    pub lists: bool,
    pub is_last: bool,
    pub sink: RdmaSink<'a>,
}

impl DeviceAccount {
    pub fn new(device: Device) -> Self {
        let mut ports = Ports::default();
        // What was counted before is no part of the run.
        ports.mark(&device);
        Self {
            device,
            address: None,
            ports,
            owners: ResourceOwners::default(),
            listing: Listing::default(),
            per_process: PerProcessCounters::default(),
            reads_per_process: false,
            reconciler: Reconciler::default(),
            claim_buckets: ClaimBuckets::default(),
            unlisted_access: None,
            counts_consumers: false,
            listing_error: None,
            per_process_error: None,
        }
    }

    pub fn locate(&mut self, address: Option<DeviceAddress>) {
        // A device that was removed and added again numbers its resources afresh.
        if let (Some(old), Some(new)) = (&self.address, &address)
            && old.selector != new.selector
        {
            self.owners = ResourceOwners::default();
            self.per_process = PerProcessCounters::default();
        }
        self.address = address;
    }

    pub fn trouble(&self) -> Option<String> {
        let name = &self.device.name;
        if let Some(error) = &self.listing_error {
            return Some(format!(
                "{name}'s queue pairs cannot all be listed: {error}"
            ));
        }
        let error = self.per_process_error.as_ref()?;
        Some(format!(
            "{name}'s per-process counters cannot be read: {error}"
        ))
    }

    /// Returns whether the kernel answered.
    fn find_owners(&mut self, namespaces: &mut Namespaces) -> bool {
        let Some(address) = &self.address else {
            return false;
        };
        namespaces
            .kernel(address)
            .and_then(|kernel| self.owners.refresh(kernel, &address.selector))
            .is_ok()
    }

    /// Comes before each reading of the gates.
    pub fn expect_claims(&mut self, may_find_owners: bool) {
        self.unlisted_access = if may_find_owners {
            None
        } else {
            Some(FxHashMap::default())
        };
    }

    pub fn access_of(
        &mut self,
        pid: u32,
        namespaces: &mut Namespaces,
        time_left: Duration,
    ) -> DeviceAccess {
        if !self.owners.is_holder(pid) && self.unlisted_access.is_none() {
            // Without the kernel's lists nobody could be checked, and honest counts would be lost.
            if !self.find_owners(namespaces) {
                return DeviceAccess::Holder;
            }
            self.unlisted_access = Some(FxHashMap::default());
        }
        if self.owners.is_holder(pid) {
            return DeviceAccess::Holder;
        }
        if let Some(access) = self
            .unlisted_access
            .as_ref()
            .and_then(|unlisted_access| unlisted_access.get(&pid))
        {
            return *access;
        }
        let access = self.check_files(pid, time_left);
        self.unlisted_access
            .get_or_insert_default()
            .insert(pid, access);
        access
    }

    pub fn check_files(&mut self, pid: u32, time_left: Duration) -> DeviceAccess {
        let access = access_by_files(pid, &self.device, time_left);
        if access == DeviceAccess::Holder {
            self.owners.add(pid, None);
        }
        access
    }

    pub fn admit(
        &mut self,
        claim: &Traffic,
        access: DeviceAccess,
        unread: Duration,
        now: Instant,
    ) -> bool {
        self.claim_buckets
            .admit(claim, access, self.ports.link_rate(), unread, now)
    }

    pub fn link_rate(&self) -> f64 {
        self.ports.link_rate()
    }

    /// Returns whether the listing lacks its queue pair.
    pub fn explain(&mut self, traffic: &Traffic) -> bool {
        // A read's payload comes in, not out.
        let (sent, fetched) = if traffic.opcode == Opcode::Read {
            (0, traffic.bytes)
        } else {
            (traffic.bytes, 0)
        };
        let is_consumer = traffic.source == Source::Kernel && traffic.sender.process.is_none();
        self.counts_consumers |= is_consumer;
        if !(is_consumer && traffic.sender.comm == IPOIB) {
            self.explain_bytes(traffic.sender.pid, sent, fetched);
        }
        match traffic.queue_pair() {
            Some(id) => self.listing.note_unlisted(id),
            None => false,
        }
    }

    /// So that the queue pair's end is reported. Returns whether that calls for a new listing.
    pub fn note_connected(&mut self, id: QueuePairId) -> bool {
        id.pid.is_some_and(|pid| self.owners.is_holder(pid)) && self.listing.note_unlisted(id)
    }

    pub fn explain_bytes(&mut self, pid: Option<u32>, sent: u64, received: u64) {
        self.reconciler.explain(sent);
        if let Some(pid) = pid
            && self.reads_per_process
        {
            self.per_process.explain(pid, sent, received);
        }
    }

    pub fn list(&mut self, round: &mut RoundContext) {
        if let Some(address) = self.address.clone() {
            self.listing_error = self.list_at(&address, round).err();
        }
    }

    fn list_at(&mut self, address: &DeviceAddress, round: &mut RoundContext) -> io::Result<()> {
        let kernel = round.namespaces.kernel(address)?;
        self.owners.refresh(kernel, &address.selector)?;
        self.listing.refresh(
            kernel,
            &self.device.name,
            &address.selector,
            &mut self.owners,
            round.target_filter,
            round.sink,
        )
    }

    /// Reads the counters, and delivers the ports' samples and whatever is unexplained.
    pub fn measure(&mut self, round: &mut RoundContext) {
        let mut readings = self.ports.sample(&self.device);
        if let Some(binding) = round.binding {
            for PortReading { sample, .. } in &mut readings {
                sample.binds_counters = binding.binds(&sample.device, sample.port);
            }
        }
        let is_bound = readings.iter().any(|port| port.sample.binds_counters);
        self.read_per_process(is_bound, round);
        self.settle(&readings, round);

        let can_read_per_process = self.address.is_some() && self.per_process_error.is_none();
        for PortReading { mut sample, .. } in readings {
            sample.binds_counters &= can_read_per_process;
            self.ports.report(sample, round.sink);
        }
    }

    /// Where cordon has not bound counters, the operator may have. Each listing looks for those.
    fn read_per_process(&mut self, is_bound: bool, round: &mut RoundContext) {
        let was_reading = self.reads_per_process;
        let Some(address) = &self.address else { return };
        if !(is_bound || was_reading || round.lists) {
            return;
        }
        let outcome = round.namespaces.kernel(address).and_then(|kernel| {
            self.per_process
                .read(kernel, &address.selector, &self.listing, was_reading)
        });
        self.reads_per_process =
            is_bound || !self.per_process.is_empty() || (was_reading && outcome.is_err());
        self.per_process_error = if self.reads_per_process {
            outcome.err()
        } else {
            None
        };
    }

    /// Delivers what the NIC counted beyond the other sources: first for each process, and then for
    /// the ports.
    fn settle(&mut self, readings: &[PortReading], round: &mut RoundContext) {
        let measured = total_of(readings);
        for (pid, excess) in self
            .per_process
            .settle(measured.is_ethernet, round.now, round.is_last)
        {
            self.report_excess(pid, &excess, round);
        }

        for reading in readings {
            if reading.ipoib_bytes > 0 {
                self.reconciler.explain(reading.ipoib_bytes);
            }
        }
        let unexplained = self.reconciler.settle(measured, round.now, round.is_last);
        if unexplained != Unexplained::default() {
            self.report_unexplained(unexplained, round);
        }

        self.owners.forget_exited(round.now);
        self.claim_buckets.forget_full(round.now);
    }

    fn report_excess(&mut self, pid: u32, excess: &ExcessBytes, round: &mut RoundContext) {
        // What a process sent just before it exited is left to the ports.
        let Some(sender) = describe(pid) else { return };
        self.reconciler
            .explain(excess.posted.saturating_add(excess.served.unwrap_or(0)));
        if senders::is_in_target(&sender, round.target_filter) {
            self.report(sender, Source::Counters, excess, round);
        }
    }

    fn report_unexplained(&mut self, unexplained: Unexplained, round: &mut RoundContext) {
        let mut unattributed = unexplained;
        if let Some(owner) = self.sole_owner(round.namespaces) {
            let mut excess = ExcessBytes {
                posted: mem::take(&mut unattributed.posted),
                served: None,
                received: None,
            };
            // The reads may be a kernel consumer's: Lustre and NVMe-oF clients write by having
            // their servers read, and no source sees that.
            if !self.listing.has_consumers {
                excess.served = Some(mem::take(&mut unattributed.served));
            }
            let cgroup = Sender {
                process: None,
                pid: None,
                comm: String::new(),
                ..owner
            };
            self.report(cgroup, Source::Inferred, &excess, round);
        }
        let bytes = unattributed.posted.saturating_add(unattributed.served);
        if bytes > 0 {
            (round.sink)(Event::Unattributed {
                device: self.device.name.clone(),
                bytes,
            });
        }
    }

    fn report(
        &self,
        sender: Sender,
        source: Source,
        excess: &ExcessBytes,
        round: &mut RoundContext,
    ) {
        let device = &self.device.name;
        if excess.posted > 0 {
            let traffic = Traffic::of_bytes(sender.clone(), device, source, excess.posted);
            (round.sink)(Event::Traffic(Box::new(traffic)));
        }
        if excess.served > Some(0) || excess.received > Some(0) {
            let remote = Remote {
                sender,
                device: device.clone(),
                source,
                served_bytes: excess.served,
                received_bytes: excess.received,
            };
            (round.sink)(Event::Remote(Box::new(remote)));
        }
    }

    /// A process of the only cgroup that can have sent what nothing explains.
    fn sole_owner(&mut self, namespaces: &mut Namespaces) -> Option<Sender> {
        if self.listing.has_consumers && !self.counts_consumers {
            return None;
        }
        let owner = self.listing.sole_owner()?.clone();
        // Another job may have begun since the listing.
        self.find_owners(namespaces);
        let present: FxHashSet<_> = self.owners.of_domains().collect();
        let shares_cgroup =
            |pid: Option<u32>| pid.is_some_and(|pid| cgroup_of(pid) == owner.cgroup);
        present.into_iter().all(shares_cgroup).then_some(owner)
    }

    pub fn close(mut self, sink: RdmaSink) {
        self.listing.replace(Listing::default(), sink);
        sink(Event::DeviceGone(self.device.name));
    }
}

/// What the ports have sent, all together.
fn total_of(readings: &[PortReading]) -> Measured {
    let add = |sum: &mut u64, gain: Option<u64>| *sum = sum.saturating_add(gain.unwrap_or(0));
    let mut total = Measured::default();
    for reading in readings {
        let sample = &reading.sample;
        add(&mut total.bytes, sample.sent_bytes);
        add(&mut total.packets, sample.sent_packets);
        add(&mut total.opposite_packets, sample.received_packets);
        total.is_ethernet |= sample.link_layer.as_deref() == Some("Ethernet");
        total.answers_reads |= reading.answers_reads;
    }
    total
}
