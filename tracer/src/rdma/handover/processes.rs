//! Adds up the regions of each gated process. The daemon and its keeper each have such a table.
//!
//! The regions of one program build on each other: each begins with a base, which is the total of
//! those before it. An `exec` begins a new program, whose total adds to that of the last. A region
//! is folded into its process's sum, and let go, once nothing can add to it.

use std::mem;
use std::time::Duration;

use cordon_model::ProcessId;
use cordon_model::rdma::Sender;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::region::{DeviceTotals, KeptRegion, RegionReading};
use crate::core::process::{ProcessHandle, is_pid_free};
use crate::rdma::gate::device_names::DeviceNames;
use crate::rdma::senders::{age_of, start_ticks};

/// A replaced region stays open this long, since other threads may still be adding to it.
const REPLACED_GRACE: Duration = Duration::from_secs(1);
pub const MOST_OPEN_REGIONS: usize = 8;

/// The totals of a process's regions, taken in order.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LifetimeSum {
    /// The image of the first region, and of the last. 0 before the first.
    pub origin: u64,
    image: u64,
    earlier_images: DeviceTotals,
    last_image: DeviceTotals,
    /// Something is missing that no later region can supply.
    has_hole: bool,
    /// Something may be missing that the base of a later region would supply.
    is_open_ended: bool,
}

impl LifetimeSum {
    fn add(&mut self, reading: RegionReading, began_unseen: bool) {
        if self.origin == 0 {
            self.origin = reading.image;
            self.has_hole |= began_unseen && !reading.keeps_base;
        }
        if reading.image != self.image {
            add_totals(&mut self.earlier_images, mem::take(&mut self.last_image));
            self.has_hole |= self.is_open_ended;
            self.image = reading.image;
        }
        // The last region may have gained since the base was written, and some may not have been
        // seen at all.
        for (device, base) in reading.base {
            let known = self.last_image.entry(device).or_default();
            known.add(base.beyond(*known));
        }
        add_totals(&mut self.last_image, reading.own);
        self.is_open_ended = !reading.is_complete;
    }

    pub fn is_whole(&self) -> bool {
        !self.has_hole && !self.is_open_ended
    }

    pub fn into_totals(mut self) -> DeviceTotals {
        add_totals(&mut self.earlier_images, self.last_image);
        self.earlier_images
    }
}

fn add_totals(totals: &mut DeviceTotals, more: DeviceTotals) {
    for (device, posted) in more {
        totals.entry(device).or_default().add(posted);
    }
}

/// One gated process. A keeper of one release passes it to the daemon of the next, so its keys
/// must stay.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct KeptProcess {
    pub id: ProcessId,
    pub sender: Sender,
    pub quota_user: u32,
    /// When it was last known to be alive.
    pub age: Duration,
    /// It began before the daemon that admitted it was counting.
    pub began_unseen: bool,
    /// It has been seen to have an RDMA device open.
    pub is_holder: bool,
    /// Its totals include posts that must not be counted, such as those from outside the target.
    pub is_disowned: bool,
    pub has_exited: bool,
    /// Of the regions that have been let go.
    closed: LifetimeSum,
    /// The oldest first.
    #[serde(skip)]
    pub regions: Vec<KeptRegion>,
    /// The traffic that this daemon reports may not be all that it has posted.
    #[serde(skip)]
    pub may_be_short: bool,
}

impl KeptProcess {
    pub fn new(id: ProcessId, sender: Sender, quota_user: u32) -> Self {
        Self {
            id,
            sender,
            quota_user,
            age: age_of(id),
            ..Self::default()
        }
    }

    pub fn pid(&self) -> u32 {
        self.sender.pid.unwrap_or(0)
    }

    /// What another table needs in order to follow a change of cgroup.
    pub fn update(&self) -> Self {
        Self {
            is_disowned: self.is_disowned,
            ..Self::new(self.id, self.sender.clone(), self.quota_user)
        }
    }

    /// Any time may have passed since an earlier daemon knew it, and so its pid may be another's.
    pub fn inherit(&mut self) {
        self.has_exited |= ProcessHandle::started_at(self.pid(), start_ticks(self.id)).is_gone();
        self.may_be_short = true;
        self.close_files();
    }

    pub fn close_files(&mut self) {
        for region in &mut self.regions {
            region.file = None;
        }
    }

    /// Its totals now, and how many cells it took to read them.
    pub fn read(&self, names: &DeviceNames) -> (LifetimeSum, usize) {
        self.read_oldest(self.regions.len(), names)
    }

    fn read_oldest(&self, count: usize, names: &DeviceNames) -> (LifetimeSum, usize) {
        let last_used = self.regions.iter().rposition(KeptRegion::is_used);
        let (mut sum, mut cells) = (self.closed.clone(), 0);
        for (index, region) in self.regions.iter().enumerate().take(count) {
            if Some(index) <= last_used && region.is_used() {
                let reading = region.read(names, Some(index) < last_used, self.has_exited);
                cells += reading.cells;
                sum.add(reading, self.began_unseen);
            }
        }
        (sum, cells)
    }

    fn close_oldest(&mut self, count: usize, names: &DeviceNames) {
        (self.closed, _) = self.read_oldest(count, names);
        self.regions.drain(..count);
    }

    /// Lets go of every region, even if the process may still add to one.
    pub fn close(&mut self, names: &DeviceNames) {
        self.close_oldest(self.regions.len(), names);
        self.closed.is_open_ended |= !self.has_exited;
    }

    /// Notices an exit, and lets go of the regions that the process has left.
    pub fn follow(&mut self, names: &DeviceNames) {
        if !self.has_exited {
            self.age = age_of(self.id);
            self.has_exited = is_pid_free(self.pid());
        }
        if self.has_exited {
            self.close_oldest(self.regions.len(), names);
        } else if self.regions.len() > 1 {
            let is_settled = |region: &KeptRegion| {
                region.arrived.elapsed() >= REPLACED_GRACE && region.is_used()
            };
            if let Some(settled) = self.regions.iter().rposition(is_settled) {
                self.close_oldest(settled, names);
            }
        }
    }
}

/// The gated processes.
#[derive(Default)]
pub struct KeptProcesses {
    pub by_id: FxHashMap<ProcessId, KeptProcess>,
    /// By [`KeptProcess::quota_user`].
    names: FxHashMap<u32, DeviceNames>,
}

impl KeptProcesses {
    /// A process that is known already keeps its totals, and gains the regions.
    pub fn add(&mut self, mut process: KeptProcess) {
        let names = self.names.entry(process.quota_user).or_default();
        let Some(known) = self.by_id.get_mut(&process.id) else {
            process.may_be_short |= process.began_unseen;
            self.by_id.insert(process.id, process);
            return;
        };
        known.sender = process.sender;
        known.is_holder |= process.is_holder;
        known.is_disowned |= process.is_disowned;
        if process.regions.is_empty() {
            return;
        }

        // A gate awaits one answer at a time, so it will never pick up an earlier one.
        known.regions.retain(KeptRegion::is_used);
        known.regions.append(&mut process.regions);
        known.may_be_short = true;
        let excess = known.regions.len().saturating_sub(MOST_OPEN_REGIONS);
        known.close_oldest(excess, names);
    }

    /// Call this before a process gets a new region.
    pub fn note_passed_over(&self, id: ProcessId) {
        let regions = self.by_id.get(&id).map(|process| &process.regions);
        let in_use = regions.and_then(|regions| regions.iter().rfind(|region| region.is_used()));
        if let Some(region) = in_use {
            region.note_passed_over();
        }
    }

    /// Each process, with the device names that its user may claim.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&mut KeptProcess, &DeviceNames)> {
        let names = &self.names;
        self.by_id.values_mut().filter_map(|process| {
            let names = names.get(&process.quota_user)?;
            Some((process, names))
        })
    }
}
