//! Finds a function's physical function and its number in sysfs.
//!
//! A virtual function's folder has a link `physfn`, and the folder that it leads to has a link
//! `virtfnN` back. A subfunction's folder is inside its parent's, and has a file `sfnum`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use cordon_model::rdma::function::{FunctionName, FunctionNumber};
use cordon_tracer::core::files::entries_of;
use cordon_tracer::rdma::Device;

use super::functions::{BusDevice, Function};

const PCI: &str = "pci";

/// Where it is mounted.
pub struct Sysfs<'a>(pub &'a Path);

impl Sysfs<'_> {
    pub fn function_of(&self, device: &Device) -> Result<Function, String> {
        // The device's folder may be in another namespace's sysfs, which is attached nowhere and so
        // has no path. Buses look the same from every namespace.
        let on_bus = bus_device_behind(&device.folder);
        let function = on_bus.and_then(|on_bus| self.function_at(&on_bus));
        function.ok_or_else(|| not_a_function(&device.name))
    }

    pub fn named(&self, name: &FunctionName) -> Result<Function, String> {
        match name {
            FunctionName::Pci(address) => {
                let device = BusDevice {
                    bus: PCI.into(),
                    name: address.clone(),
                };
                if !self.folder_of(&device).exists() {
                    return Err(format!("this host has no PCI function {address}"));
                }
                let function = self.function_at(&device);
                function.ok_or_else(|| not_a_function(address))
            }
            FunctionName::OfInterface(interface, number) => {
                let folder = self.0.join("class/net").join(interface);
                if !folder.exists() {
                    return Err(format!("this host has no interface {interface}"));
                }
                let parent = bus_device_behind(&folder)
                    .ok_or_else(|| format!("{interface} is not a NIC's interface"))?;
                let number = *number;
                Ok(Function { parent, number })
            }
        }
    }

    /// The index of a physical function's own interface. That is its oldest, since those that stand
    /// for its functions come later.
    pub fn interface_of(&self, parent: &BusDevice) -> io::Result<u32> {
        let mut indexes = BTreeSet::new();
        let mut ports = BTreeSet::new();
        for interface in entries_of(self.folder_of(parent).join("net")) {
            indexes.extend(number_in(&interface.path().join("ifindex")));
            ports.extend(number_in(&interface.path().join("dev_port")));
        }
        if ports.len() > 1 {
            return Err(io::Error::other("it has a rate for each of several ports"));
        }
        let missing = "its physical function has no interface in cordon's network namespace";
        indexes.pop_first().ok_or_else(|| io::Error::other(missing))
    }

    fn folder_of(&self, device: &BusDevice) -> PathBuf {
        let bus = self.0.join("bus").join(&device.bus);
        bus.join("devices").join(&device.name)
    }

    fn function_at(&self, device: &BusDevice) -> Option<Function> {
        let folder = self.folder_of(device).canonicalize().ok()?;
        let (parent, number) = match number_in(&folder.join("sfnum")) {
            Some(number) => (folder.parent()?.to_owned(), FunctionNumber::Sf(number)),
            None => {
                let parent = folder.join("physfn").canonicalize().ok()?;
                let number = vf_number(&parent, &device.name)?;
                (parent, FunctionNumber::Vf(number))
            }
        };
        let parent = BusDevice {
            bus: name_at(&parent.join("subsystem"))?,
            name: parent.file_name()?.to_str()?.to_owned(),
        };
        Some(Function { parent, number })
    }
}

/// A virtual machine's own function looks the same, since it cannot see the physical one.
fn not_a_function(name: &str) -> String {
    format!("{name} is not a virtual function of this host")
}

/// For the folder of an interface or an RDMA device.
fn bus_device_behind(folder: &Path) -> Option<BusDevice> {
    Some(BusDevice {
        bus: name_at(&folder.join("device/subsystem"))?,
        name: name_at(&folder.join("device"))?,
    })
}

fn vf_number(parent: &Path, address: &str) -> Option<u32> {
    entries_of(parent).find_map(|entry| {
        let link = entry.file_name();
        let number = link.to_str()?.strip_prefix("virtfn")?.parse().ok()?;
        (name_at(&entry.path())? == address).then_some(number)
    })
}

/// The name of what a link leads to.
fn name_at(link: &Path) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_str()?.to_owned())
}

fn number_in(file: &Path) -> Option<u32> {
    fs::read_to_string(file).ok()?.trim_end().parse().ok()
}
