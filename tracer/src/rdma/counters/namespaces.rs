//! Reaches devices in other network namespaces, which the kernel hides when RDMA's `netns` mode is
//! exclusive.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, ptr, thread};

use nix::errno::Errno;
use nix::sched::{CloneFlags, setns};

use super::netlink::{Attributes, ListedDevice, NetlinkSocket, PROTOCOL, RdmaNetlink};
use crate::core::files::entries_of;
use crate::core::native;
use crate::core::own_files::path_of;
use crate::rdma::Device;
use crate::rdma::devices::devices_in;

/// A socket keeps its namespace alive, so none is held for longer than this.
const SEARCH_INTERVAL: Duration = Duration::from_secs(5);
/// cordon's own namespace. The others go by their inode numbers.
const OWN: u64 = 0;
/// The `netns` mode in which a device belongs to one namespace.
const EXCLUSIVE_MODE: u64 = 0;

/// How to ask the kernel about one device.
#[derive(Clone, Debug, PartialEq)]
pub struct DeviceAddress {
    namespace: u64,
    /// Picks the device in a request. It changes when the device is added again.
    pub selector: Attributes,
}

/// A netlink socket for each network namespace that has a device.
#[derive(Default)]
pub struct Namespaces {
    own: Option<Box<dyn RdmaNetlink>>,
    /// Those that have a device, by inode number.
    others: BTreeMap<u64, OtherNamespace>,
    searched_at: Option<Instant>,
    /// Why the last search may have missed devices.
    pub trouble: Option<String>,
}

struct OtherNamespace {
    socket: NetlinkSocket,
    /// A mount of sysfs that shows its devices.
    sysfs: OwnedFd,
}

impl Namespaces {
    #[cfg(test)]
    pub fn with(kernel: impl RdmaNetlink + 'static) -> Self {
        Self {
            own: Some(Box::new(kernel)),
            ..Self::default()
        }
    }

    fn own(&mut self) -> io::Result<&mut dyn RdmaNetlink> {
        Ok(match &mut self.own {
            Some(own) => own.as_mut(),
            none => none
                .insert(Box::new(NetlinkSocket::open(PROTOCOL)?))
                .as_mut(),
        })
    }

    pub fn kernel(&mut self, address: &DeviceAddress) -> io::Result<&mut dyn RdmaNetlink> {
        if address.namespace == OWN {
            return self.own();
        }
        let other = self
            .others
            .get_mut(&address.namespace)
            .ok_or(Errno::ENODEV)?;
        Ok(&mut other.socket)
    }

    /// By the devices' names, which are unique on the host.
    pub fn addresses(&mut self) -> io::Result<BTreeMap<String, DeviceAddress>> {
        let mut addresses = BTreeMap::new();
        let mut add_devices = |namespace, kernel: &mut dyn RdmaNetlink| -> io::Result<()> {
            for ListedDevice { name, selector, .. } in kernel.devices()? {
                addresses.insert(
                    name,
                    DeviceAddress {
                        namespace,
                        selector,
                    },
                );
            }
            Ok(())
        };
        add_devices(OWN, self.own()?)?;
        for (inode, other) in &mut self.others {
            add_devices(*inode, &mut other.socket)?;
        }
        Ok(addresses)
    }

    pub fn hidden_devices(&mut self) -> Vec<Device> {
        let is_due = self
            .searched_at
            .is_none_or(|at| at.elapsed() >= SEARCH_INTERVAL);
        // Opening the socket on a host without RDMA would make the kernel load it.
        if is_due && Path::new("/sys/class/infiniband").exists() {
            self.searched_at = Some(Instant::now());
            self.search();
        }
        self.others
            .values()
            .flat_map(|other| devices_in(&path_of(&other.sysfs)))
            .collect()
    }

    fn search(&mut self) {
        self.others.clear();
        self.trouble = None;
        if !self.is_exclusive() {
            return;
        }
        // The search leaves its thread in another namespace.
        let searcher = thread::Builder::new().spawn(|| {
            other_namespaces()
                .into_iter()
                .map(|(inode, path)| (inode, enter(&path)))
                .collect::<Vec<_>>()
        });
        let outcomes = match searcher {
            Ok(searcher) => searcher.join().expect("it cannot panic"),
            Err(cause) => vec![(OWN, Err(format!("cannot start a thread: {cause}")))],
        };
        for (inode, outcome) in outcomes {
            match outcome {
                Ok(Some(other)) => {
                    self.others.insert(inode, other);
                }
                Ok(None) => {}
                Err(trouble) => self.trouble = Some(trouble),
            }
        }
    }

    fn is_exclusive(&mut self) -> bool {
        let settings = self
            .own()
            .and_then(|own| own.request(native::RDMA_NLDEV_CMD_SYS_GET, Attributes::default()));
        settings.is_ok_and(|settings| {
            settings.number(native::RDMA_NLDEV_SYS_ATTR_NETNS_MODE) == Some(EXCLUSIVE_MODE)
        })
    }
}

fn other_namespaces() -> BTreeMap<u64, PathBuf> {
    let of_processes = entries_of("/proc").map(|process| process.path().join("ns/net"));
    let named = entries_of("/run/netns").map(|name| name.path());
    let paths = of_processes.chain(named);
    let mut namespaces: BTreeMap<_, _> = paths
        .filter_map(|path| Some((fs::metadata(&path).ok()?.ino(), path)))
        .collect();
    if let Ok(own) = fs::metadata("/proc/self/ns/net") {
        namespaces.remove(&own.ino());
    }
    namespaces
}

/// `None` if it has no device, or has gone.
fn enter(path: &Path) -> Result<Option<OtherNamespace>, String> {
    let Ok(namespace) = File::open(path) else {
        return Ok(None);
    };
    match setns(&namespace, CloneFlags::CLONE_NEWNET) {
        Ok(()) => {}
        // A name in /run/netns that has nothing mounted on it.
        Err(Errno::EINVAL) => return Ok(None),
        Err(cause) => return Err(format!("setns: {cause}; it needs CAP_SYS_ADMIN")),
    }
    let netlink_failed = |cause: io::Error| format!("netlink: {cause}");
    let mut socket = NetlinkSocket::open_in(PROTOCOL, namespace).map_err(netlink_failed)?;
    if socket.devices().map_err(netlink_failed)?.is_empty() {
        return Ok(None);
    }
    let advice = "the unit's SystemCallFilter must allow fsopen, fsconfig and fsmount";
    let sysfs =
        mount_sysfs().map_err(|cause| format!("cannot mount a sysfs: {cause}; {advice}"))?;
    Ok(Some(OtherNamespace { socket, sysfs }))
}

/// The current namespace's sysfs, attached nowhere, so that it goes with its descriptor.
fn mount_sysfs() -> io::Result<OwnedFd> {
    const CLOSE_ON_EXEC: u32 = 1;
    const CREATE: u32 = 6;
    // SAFETY: the only pointer passed is a literal, and each descriptor is new, so nothing else
    // owns it.
    unsafe {
        let own = |fd| Errno::result(fd).map(|fd: i64| OwnedFd::from_raw_fd(fd as i32));
        let context = own(libc::syscall(
            libc::SYS_fsopen,
            c"sysfs".as_ptr(),
            CLOSE_ON_EXEC,
        ))?;
        Errno::result(libc::syscall(
            libc::SYS_fsconfig,
            context.as_raw_fd(),
            CREATE,
            ptr::null::<u8>(),
            ptr::null::<u8>(),
            0,
        ))?;
        Ok(own(libc::syscall(
            libc::SYS_fsmount,
            context.as_raw_fd(),
            CLOSE_ON_EXEC,
            0,
        ))?)
    }
}
