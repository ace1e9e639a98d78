//! The host's RDMA devices, and which processes have them open.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::core::files::entries_of;

pub const SOFT_ROCE_HINT: &str = "add a device with `rdma link add rxe0 type rxe netdev INTERFACE`";
/// Where sysfs lists the devices.
const CLASS: &str = "class/infiniband";

/// An RDMA device, as sysfs shows it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Device {
    pub name: String,
    pub is_soft_roce: bool,
    pub folder: PathBuf,
}

/// Those of cordon's own network namespace, sorted by name.
pub fn devices() -> Vec<Device> {
    devices_in(Path::new("/sys"))
}

pub(super) fn devices_in(sysfs: &Path) -> Vec<Device> {
    let mut devices = Vec::new();
    for entry in entries_of(sysfs.join(CLASS)) {
        let folder = entry.path();
        devices.push(Device {
            name: entry.file_name().to_string_lossy().into_owned(),
            // Of the software drivers, only Soft-RoCE names the interface under it.
            is_soft_roce: folder.join("parent").exists() && !folder.join("hca_type").exists(),
            folder,
        });
    }
    devices.sort();
    devices
}

/// For messages.
pub(super) fn names_of(devices: &[Device]) -> String {
    let names: Vec<_> = devices.iter().map(|device| device.name.as_str()).collect();
    names.join(", ")
}

/// Every way of sending from user space needs that, also those that leave no queue pair in the
/// kernel's list.
pub fn has_a_device_open(pid: u32) -> bool {
    open_files(pid).flatten().any(|file| file.is_rdma())
}

/// One of a process's descriptors.
pub(super) struct OpenFileLink {
    /// In `/proc/PID/fd`.
    link: PathBuf,
    target: PathBuf,
}

/// Empty if the process has gone or may not be looked at. A file that it closes meanwhile is an
/// error.
pub(super) fn open_files(pid: u32) -> impl Iterator<Item = io::Result<OpenFileLink>> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd"));
    entries.into_iter().flatten().map(|entry| {
        let link = entry?.path();
        let target = fs::read_link(&link)?;
        Ok(OpenFileLink { link, target })
    })
}

impl OpenFileLink {
    /// Any of RDMA's device files, the connection manager's included.
    pub fn is_rdma(&self) -> bool {
        self.target.starts_with("/dev/infiniband")
    }

    /// Named as the file through which libibverbs uses a device, in whatever folder.
    pub fn is_uverbs(&self) -> bool {
        let name = self.target.file_name().unwrap_or_default();
        name.as_encoded_bytes().starts_with(b"uverbs")
    }

    /// Goes by the device number, which a process cannot fake as it can a name. Ask this only of a
    /// file that [is RDMA's](Self::is_rdma): any other may be on a server that does not answer.
    pub fn belongs_to(&self, device: &Device) -> bool {
        let number = match fs::metadata(&self.link) {
            Ok(file) if file.file_type().is_char_device() => file.rdev(),
            _ => return false,
        };
        // Up from `class/infiniband/NAME`, to the sysfs of the device's own namespace.
        let Some(sysfs) = device.folder.ancestors().nth(3) else {
            return false;
        };
        let (major, minor) = (libc::major(number), libc::minor(number));
        let owner = fs::read_to_string(sysfs.join(format!("dev/char/{major}:{minor}/ibdev")));
        owner.is_ok_and(|name| name.trim_end() == device.name)
    }
}
