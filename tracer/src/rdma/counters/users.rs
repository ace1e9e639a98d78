//! Everyone who could send on a device, whether or not they are gated or in the target.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use super::listing::kernel_consumers;
use super::namespaces::{DeviceAddress, Namespaces};
use super::owners::ResourceOwners;
use crate::core::process::{all_processes, is_pid_free};
use crate::rdma::devices::{Device, devices, open_files};

/// Looking through every process's files is slow, so its result is kept this long, unless it is
/// known to be out of date.
const SEARCH_INTERVAL: Duration = Duration::from_secs(10);

/// Asks the kernel who uses each device. It has sockets of its own, so any thread may have one.
#[derive(Default)]
pub struct DeviceCensus {
    namespaces: Namespaces,
    devices: BTreeMap<String, CountedDevice>,
}

struct CountedDevice {
    device: Device,
    address: DeviceAddress,
    owners: ResourceOwners,
    search: Option<HolderSearch>,
}

/// The processes that had a device open, when some of its resources had no known owner.
struct HolderSearch {
    at: Instant,
    unowned: usize,
    pids: Vec<u32>,
}

impl DeviceCensus {
    /// Those of every network namespace. The other methods know only these.
    pub fn devices(&mut self) -> io::Result<Vec<Device>> {
        let present = [devices(), self.namespaces.hidden_devices()].concat();
        self.follow(&present)?;
        Ok(present)
    }

    fn follow(&mut self, present: &[Device]) -> io::Result<()> {
        // Opening the socket on a host without RDMA would make the kernel load it.
        let mut addresses = BTreeMap::new();
        if !present.is_empty() {
            addresses = self.namespaces.addresses()?;
        }
        let mut earlier = std::mem::take(&mut self.devices);
        for device in present {
            let Some(address) = addresses.remove(&device.name) else {
                continue;
            };
            let same = earlier.remove(&device.name);
            let (owners, search) = match same.filter(|same| same.address == address) {
                Some(same) => (same.owners, same.search),
                None => Default::default(),
            };
            let counted = CountedDevice {
                device: device.clone(),
                address,
                owners,
                search,
            };
            self.devices.insert(device.name.clone(), counted);
        }
        Ok(())
    }

    /// The processes that have a context or a protection domain on the device, as a user of DEVX
    /// must too. `None` stands for any that cannot be found.
    pub fn programs(&mut self, device: &str) -> io::Result<BTreeSet<Option<u32>>> {
        let counted = self.devices.get_mut(device).ok_or(Errno::ENODEV)?;
        let kernel = self.namespaces.kernel(&counted.address)?;
        let owners = &mut counted.owners;
        owners.refresh(kernel, &counted.address.selector)?;
        owners.forget_exited(Instant::now());

        let all: Vec<_> = owners.of_contexts().chain(owners.of_domains()).collect();
        let unowned = all.iter().filter(|owner| owner.is_none()).count();
        let mut programs = BTreeSet::from_iter(all);
        // The kernel forgets an owner once the thread that opened the device has exited.
        if unowned == 0 {
            counted.search = None;
        } else if let holders @ [_, ..] = counted.holders(unowned) {
            programs.remove(&None);
            programs.extend(holders.iter().copied().map(Some));
        }
        Ok(programs)
    }

    /// By the names of their modules. This asks the NIC's firmware about each queue pair.
    pub fn kernel_consumers(&mut self, device: &str) -> io::Result<Vec<String>> {
        let counted = self.devices.get(device).ok_or(Errno::ENODEV)?;
        let kernel = self.namespaces.kernel(&counted.address)?;
        Ok(kernel_consumers(kernel, &counted.address.selector))
    }
}

impl CountedDevice {
    fn holders(&mut self, unowned: usize) -> &[u32] {
        self.search.take_if(|search| {
            search.unowned != unowned
                || search.at.elapsed() >= SEARCH_INTERVAL
                || search.pids.iter().any(|pid| is_pid_free(*pid))
        });
        let has_it_open = |pid: &u32| {
            let mut files = open_files(*pid).flatten();
            files.any(|file| file.is_rdma() && file.belongs_to(&self.device))
        };
        let search = self.search.get_or_insert_with(|| HolderSearch {
            at: Instant::now(),
            unowned,
            pids: all_processes().filter(has_it_open).collect(),
        });
        &search.pids
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use super::super::fake_nic::*;
    use super::*;

    const GSI: u8 = 1;
    /// Above the kernel's highest pid.
    const EXITED_THREAD: u32 = 1 << 23;

    fn census_of(nic: FakeNic) -> DeviceCensus {
        let mut census = DeviceCensus {
            namespaces: Namespaces::with(Arc::new(Mutex::new(nic))),
            ..DeviceCensus::default()
        };
        let device = Device {
            name: DEVICE.into(),
            is_soft_roce: false,
            folder: Default::default(),
        };
        census.follow(&[device]).unwrap();
        census
    }

    #[test]
    fn a_program_with_no_listed_queue_pair_is_a_user_and_so_is_one_that_cannot_be_found() {
        let own = std::process::id();
        let mut census = census_of(FakeNic {
            domains: vec![
                Maker::Kernel("mlx5_ib"),
                Maker::Thread(own),
                Maker::Thread(EXITED_THREAD),
            ],
            ..FakeNic::default()
        });
        assert_eq!(census.programs(DEVICE).unwrap(), [None, Some(own)].into());
    }

    #[test]
    fn the_kernels_consumers_are_users_but_its_management_and_ipoib_are_not() {
        let queue_pairs = [
            ("ib_core", GSI),
            ("mlx5_ib", DRIVERS_OWN),
            ("ib_ipoib", RELIABLE),
            ("nvme_rdma", RELIABLE),
            ("nvme_rdma", RELIABLE),
        ];
        let queue_pairs = queue_pairs.map(|(name, kind)| FakeQueuePair {
            maker: Maker::Kernel(name),
            kind,
        });
        let mut census = census_of(FakeNic {
            queue_pairs: queue_pairs.into(),
            ..FakeNic::default()
        });
        assert_eq!(census.kernel_consumers(DEVICE).unwrap(), ["nvme_rdma"]);
    }
}
