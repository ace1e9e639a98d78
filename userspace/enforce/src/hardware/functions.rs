//! A NIC's functions, and who uses them.

use std::fmt;
use std::path::Path;

use cordon_model::rdma::function::{FunctionName, FunctionNumber};
use cordon_tracer::core::process::{cgroup_of, is_pid_free};
use cordon_tracer::core::target::TargetFilter;
use cordon_tracer::rdma::DeviceCensus;
use serde::{Deserialize, Serialize};

use super::sysfs::Sysfs;

/// A device on a bus, as both sysfs and devlink name it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BusDevice {
    pub bus: String,
    pub name: String,
}

/// A virtual function or a subfunction.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Function {
    /// Its physical function, through which its rate is set.
    pub parent: BusDevice,
    pub number: FunctionNumber,
}

/// An RDMA device, with the function that it is, or why it is none.
#[derive(Clone)]
pub struct DeviceFunction {
    pub name: String,
    pub function: Result<Function, String>,
}

/// A process that has a device open.
#[derive(Clone, Debug, PartialEq)]
pub enum DeviceUser {
    InCgroup(String),
    OutsideTarget,
    Unknown,
}

/// The machine's functions. Each error is a reason to show.
pub trait FunctionHost: Send {
    /// In every network namespace.
    fn devices(&mut self) -> Result<Vec<DeviceFunction>, String>;
    /// For when the devices will not be listed again soon. Listing them holds their namespaces, and
    /// a pod's function comes back to the host only once nothing does.
    fn let_go(&mut self);
    /// The function that a limit on this cgroup names.
    fn named(&self, name: &FunctionName, cgroup: &str) -> Result<Function, String>;
    fn programs(&mut self, device: &str) -> Result<Vec<DeviceUser>, String>;
    /// By their modules' names. It is slow on a device that has many queue pairs.
    fn kernel_consumers(&mut self, device: &str) -> Result<Vec<String>, String>;
}

/// The real ones.
pub struct LinuxFunctions {
    census: DeviceCensus,
    target: TargetFilter,
}

impl LinuxFunctions {
    pub fn new(target: TargetFilter) -> Self {
        let census = DeviceCensus::default();
        Self { census, target }
    }

    /// `None` if it has just exited.
    fn user(&self, pid: Option<u32>) -> Option<DeviceUser> {
        let Some(pid) = pid else {
            return Some(DeviceUser::Unknown);
        };
        match cgroup_of(pid) {
            Some(cgroup) if self.target.covers(Some(&cgroup)) && self.target.may_hold(pid) => {
                Some(DeviceUser::InCgroup(cgroup))
            }
            _ => (!is_pid_free(pid)).then_some(DeviceUser::OutsideTarget),
        }
    }
}

/// That of cordon's own network namespace, where the physical functions are.
pub fn own_sysfs() -> Sysfs<'static> {
    Sysfs(Path::new("/sys"))
}

fn cannot_list(device: &str, cause: impl fmt::Display) -> String {
    format!("cannot list the users of {device}: {cause}")
}

impl FunctionHost for LinuxFunctions {
    fn devices(&mut self) -> Result<Vec<DeviceFunction>, String> {
        let devices = self.census.devices();
        let devices = devices.map_err(|cause| format!("cannot list the devices: {cause}"))?;
        let with_function = devices.into_iter().map(|device| DeviceFunction {
            function: own_sysfs().function_of(&device),
            name: device.name,
        });
        Ok(with_function.collect())
    }

    fn let_go(&mut self) {
        self.census = DeviceCensus::default();
    }

    fn named(&self, name: &FunctionName, cgroup: &str) -> Result<Function, String> {
        // The rate would hold all of the cgroup, and so processes that the daemon was not given.
        if matches!(self.target, TargetFilter::Family(_)) || !self.target.covers(Some(cgroup)) {
            return Err("the daemon's target is not the whole of its cgroup".into());
        }
        own_sysfs().named(name)
    }

    fn programs(&mut self, device: &str) -> Result<Vec<DeviceUser>, String> {
        let pids = self.census.programs(device);
        let pids = pids.map_err(|cause| cannot_list(device, cause))?;
        Ok(pids.into_iter().filter_map(|pid| self.user(pid)).collect())
    }

    fn kernel_consumers(&mut self, device: &str) -> Result<Vec<String>, String> {
        let consumers = self.census.kernel_consumers(device);
        consumers.map_err(|cause| cannot_list(device, cause))
    }
}

impl fmt::Display for BusDevice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}/{}", self.bus, self.name)
    }
}

impl fmt::Display for Function {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} {}", self.parent, self.number)
    }
}
