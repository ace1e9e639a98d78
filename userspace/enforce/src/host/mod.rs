//! All that the governor needs of the machine, as traits, and the real machine behind them.

mod cgroups;
mod freezer;
mod helpers;
mod linux;
mod wire;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cordon_model::Target;
use cordon_policies::rdma::Hierarchy;
use cordon_tracer::core::process::ProcessHandle;
use cordon_tracer::rdma::Device;
use cordon_tracer::rdma::gate::Gates;
use cordon_tracer::rdma::wire::Metered;

pub use self::cgroups::HostCgroups;
use self::freezer::CgroupFreezer;
pub use self::helpers::{UndoHelper, run_helper};
pub use self::linux::Linux;
pub use self::wire::WireAttachment;
use crate::pacing::{GateBackend, GatePacers, ModuleBackend, ModulePacers};

/// The parts that a governor is built on.
pub struct Host {
    pub system: Box<dyn System>,
    pub cgroups: Box<dyn CgroupTree>,
    /// `None` without cgroup2.
    pub freezer: Option<Box<dyn Freezer>>,
    pub gates: Box<dyn GateBackend>,
    pub module: Box<dyn ModuleBackend>,
}

impl Host {
    pub fn real(target: &Target, gates: Arc<Gates>) -> Result<Self> {
        let cgroups = HostCgroups::find();
        let mut freezer: Option<Box<dyn Freezer>> = None;
        if let Some(mount) = cgroups.mount() {
            let mut real = CgroupFreezer::new(mount.clone())?;
            // Once the session follows cordon's children, it would take the helper for the target.
            if matches!(target, Target::Command(_)) {
                real.start_helper()?;
            }
            freezer = Some(Box::new(real));
        }
        Ok(Self {
            system: Box::new(Linux),
            cgroups: Box::new(cgroups),
            freezer,
            gates: Box::new(GatePacers::new(gates)),
            module: Box::new(ModulePacers::default()),
        })
    }
}

/// The clock, the processes and the devices.
pub trait System: Send {
    /// On the monotonic clock, which the pacers read too.
    fn now_ns(&self) -> u64;

    /// The process that has this pid now.
    fn process(&self, pid: u32) -> ProcessHandle;
    /// Cheap, but blind to a pid that another process has been given.
    fn is_pid_free(&self, pid: u32) -> bool;
    /// Exact, at the cost of reading a file.
    fn is_gone(&self, process: ProcessHandle) -> bool;
    fn cgroup_of(&self, pid: u32) -> Option<String>;
    /// A process counts as its own descendant.
    fn descends_from(&self, pid: u32, ancestor: u32) -> bool;

    fn devices(&self) -> Vec<Device>;
    /// A number that changes each time Soft-RoCE's driver is loaded; `None` while it is not.
    fn soft_roce_load(&self) -> Option<u64>;
    fn attach_wire_meter(&self) -> Result<Box<dyn PacketMeter>, String>;
}

/// The cgroups and their users. Answers about users are slow to find, and so are cached.
pub trait CgroupTree: Hierarchy + Send {
    fn exists(&self, cgroup: &str) -> bool;

    /// Questions about users wait no longer than this from now, in all. After that they get the
    /// last answer.
    fn wait_at_most(&self, timeout: Duration);
    /// Whether an answer about users has changed since this was last asked.
    fn take_changes(&self) -> bool;
    /// Forgets whose processes are where.
    fn forget_users(&self);
    /// The same, for when a process has appeared in this cgroup.
    fn forget_users_of(&self, cgroup: &str);
    /// Forgets which id each user's name has.
    fn forget_names(&self);
}

/// Freezes cgroups. Whatever it still holds is thawed when cordon ends, however that happens.
pub trait Freezer: Send {
    /// By cordon or by anybody else.
    fn is_frozen(&self, cgroup: &str) -> io::Result<bool>;
    fn freeze(&mut self, cgroup: &str) -> io::Result<()>;
    fn thaw(&mut self, cgroup: &str);
    /// The cgroups that it froze, and that somebody else has frozen or thawed since. It no longer
    /// holds those.
    fn take_rewritten(&mut self) -> Vec<String>;
}

/// Counts the packets that leave Soft-RoCE, which no sender can skip.
pub trait PacketMeter: Send {
    /// What each process has sent since the last reading.
    fn read(&mut self) -> Vec<Metered>;
    /// Whether packets have gone uncounted since this was last asked, for want of room.
    fn has_overflowed(&mut self) -> bool;
}
