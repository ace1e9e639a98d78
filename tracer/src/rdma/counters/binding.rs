//! The NIC's per-process byte counters: turning them on, and putting the settings back.
//!
//! It takes two settings on each port, as `rdma statistic` would make them. The byte counters are
//! *optional* ones, which the NIC keeps only when asked. And in *auto mode* the kernel *binds* each
//! new queue pair to a set of counters, which cordon has it choose by process.

use std::io;

use super::netlink::{Attributes, NetlinkSocket, PROTOCOL, RdmaNetlink};
use crate::core::error::{Error, Result};
use crate::core::native::*;

pub const SENT_BYTES: &str = "rdma_tx_bytes";
pub const SENT_PACKETS: &str = "rdma_tx_packets";
pub const RECEIVED_BYTES: &str = "rdma_rx_bytes";
pub const RECEIVED_PACKETS: &str = "rdma_rx_packets";
const WANTED: [&str; 4] = [SENT_BYTES, SENT_PACKETS, RECEIVED_BYTES, RECEIVED_PACKETS];
/// From Linux 6.15, which is newer than the headers that cordon builds with.
const OPTIONAL_COUNTERS_ENABLED: u32 = RDMA_NLDEV_ATTR_STAT_HWCOUNTER_DYNAMIC + 9;
const MODE_NONE: u32 = 0;
const MODE_AUTO: u32 = 1;
const BY_PID: u32 = 2;

pub fn named<'a>(counters: &'a [Attributes], name: &str) -> Option<&'a Attributes> {
    counters.iter().find(|counter| {
        counter
            .text(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME)
            .as_deref()
            == Some(name)
    })
}

pub fn of_queue_pairs(place: &Attributes) -> Attributes {
    place
        .clone()
        .with_number(RDMA_NLDEV_ATTR_STAT_RES, RDMA_NLDEV_ATTR_RES_QP)
}

/// The counters that a port has, but keeps only when asked to.
struct OptionalCounters {
    entries: Vec<Attributes>,
}

impl OptionalCounters {
    fn of(kernel: &mut impl RdmaNetlink, port: &Attributes) -> Self {
        // The request fails on a port that has no counters at all.
        let status = kernel
            .request(RDMA_NLDEV_CMD_STAT_GET_STATUS, port.clone())
            .unwrap_or_default();
        Self {
            entries: status.table(RDMA_NLDEV_ATTR_STAT_HWCOUNTERS),
        }
    }

    fn index(&self, name: &str) -> Option<u32> {
        named(&self.entries, name)?.id(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_INDEX)
    }

    fn enabled(&self) -> Vec<u32> {
        self.entries
            .iter()
            .filter(|counter| counter.number(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_DYNAMIC) == Some(1))
            .filter_map(|counter| counter.id(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_INDEX))
            .collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
struct CounterSettings {
    /// The optional counters that are on.
    enabled: Vec<u32>,
    /// What new queue pairs are bound by; 0 for not at all.
    criteria: u32,
    binds_optional: bool,
}

impl CounterSettings {
    fn read(
        kernel: &mut impl RdmaNetlink,
        port: &Attributes,
        offered: &OptionalCounters,
    ) -> io::Result<Self> {
        let query = of_queue_pairs(port).with_number(RDMA_NLDEV_ATTR_STAT_MODE, MODE_NONE);
        let mode = kernel.request(RDMA_NLDEV_CMD_STAT_GET, query)?;
        Ok(Self {
            enabled: offered.enabled(),
            criteria: mode
                .number(RDMA_NLDEV_ATTR_STAT_AUTO_MODE_MASK)
                .unwrap_or(0) as u32,
            binds_optional: mode.number(OPTIONAL_COUNTERS_ENABLED) == Some(1),
        })
    }

    fn count_by_process(&self, offered: &OptionalCounters) -> bool {
        let bytes = offered.index(SENT_BYTES);
        let counts_bytes = bytes.is_some_and(|index| self.enabled.contains(&index));
        counts_bytes && self.binds_optional && self.criteria & BY_PID != 0
    }

    fn apply(&self, kernel: &mut impl RdmaNetlink, port: &Attributes) -> io::Result<()> {
        let mut list = Attributes::default();
        for index in &self.enabled {
            list = list.with_number(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_INDEX, *index);
        }
        let counters = port
            .clone()
            .with_nested(RDMA_NLDEV_ATTR_STAT_HWCOUNTERS, list);
        kernel.request(RDMA_NLDEV_CMD_STAT_SET, counters)?;

        let mode = of_queue_pairs(port)
            .with_number(RDMA_NLDEV_ATTR_STAT_MODE, MODE_AUTO)
            .with_number(RDMA_NLDEV_ATTR_STAT_AUTO_MODE_MASK, self.criteria)
            .with(OPTIONAL_COUNTERS_ENABLED, &[self.binds_optional.into()]);
        kernel.request(RDMA_NLDEV_CMD_STAT_SET, mode)?;
        Ok(())
    }
}

/// A port whose settings cordon has changed.
struct BoundPort {
    device: String,
    number: u32,
    /// Picks the port in a request.
    selector: Attributes,
    earlier: CounterSettings,
    /// As of the last check. An operator can change the mode, and a device that is loaded again has
    /// lost it.
    is_in_force: bool,
}

/// Restores each port's settings when dropped.
pub struct Binding<K: RdmaNetlink = NetlinkSocket> {
    kernel: K,
    ports: Vec<BoundPort>,
}

impl Binding {
    pub fn start() -> Result<Self> {
        let refusal = |cause| {
            Error::Unavailable(format!(
                "--bind-counters: {cause}; it needs root, an mlx5 NIC, and Linux 6.15 or later"
            ))
        };
        if crate::rdma::devices().is_empty() {
            return Err(refusal(io::Error::other(crate::rdma::NO_DEVICE)));
        }
        NetlinkSocket::open(PROTOCOL)
            .and_then(Self::with)
            .map_err(refusal)
    }
}

impl<K: RdmaNetlink> Binding<K> {
    pub fn with(kernel: K) -> io::Result<Self> {
        let mut binding = Self {
            kernel,
            ports: Vec::new(),
        };
        for device in binding.kernel.devices()? {
            for number in 1..=device.ports {
                let name = &device.name;
                let selector = device
                    .selector
                    .clone()
                    .with_number(RDMA_NLDEV_ATTR_PORT_INDEX, number);
                binding
                    .bind(name, number, selector)
                    .map_err(|cause| io::Error::other(format!("{name}/{number}: {cause}")))?;
            }
        }
        if binding.ports.is_empty() {
            return Err(io::Error::other("no port has per-process byte counters"));
        }
        binding.check();
        Ok(binding)
    }

    fn bind(&mut self, device: &str, number: u32, selector: Attributes) -> io::Result<()> {
        let offered = OptionalCounters::of(&mut self.kernel, &selector);
        if offered.index(SENT_BYTES).is_none() {
            return Ok(());
        }
        let earlier = CounterSettings::read(&mut self.kernel, &selector, &offered)?;
        // A list replaces the one before it.
        let mut enabled = earlier.enabled.clone();
        enabled.extend(WANTED.iter().filter_map(|name| offered.index(name)));
        let wanted = CounterSettings {
            enabled,
            criteria: earlier.criteria | BY_PID,
            binds_optional: true,
        };
        let port = BoundPort {
            device: device.to_owned(),
            number,
            selector: selector.clone(),
            earlier,
            is_in_force: false,
        };
        self.ports.push(port);
        wanted.apply(&mut self.kernel, &selector)
    }

    /// Asks the kernel whether the settings are still in force.
    pub fn check(&mut self) {
        for port in &mut self.ports {
            let offered = OptionalCounters::of(&mut self.kernel, &port.selector);
            let settings = CounterSettings::read(&mut self.kernel, &port.selector, &offered);
            port.is_in_force = settings.is_ok_and(|settings| settings.count_by_process(&offered));
        }
    }

    pub fn binds(&self, device: &str, number: u32) -> bool {
        self.ports
            .iter()
            .any(|port| port.is_in_force && port.device == device && port.number == number)
    }

    /// The names of the ports on which the settings are in force.
    pub fn bound_ports(&self) -> String {
        self.names_of_ports(true)
    }

    /// The names of those on which they no longer are.
    pub fn lost_ports(&self) -> String {
        self.names_of_ports(false)
    }

    fn names_of_ports(&self, in_force: bool) -> String {
        let ports = self
            .ports
            .iter()
            .filter(|port| port.is_in_force == in_force);
        ports.map(BoundPort::name).collect::<Vec<_>>().join(", ")
    }
}

impl BoundPort {
    fn name(&self) -> String {
        format!("{}/{}", self.device, self.number)
    }
}

impl<K: RdmaNetlink> Drop for Binding<K> {
    fn drop(&mut self) {
        for port in &self.ports {
            if let Err(cause) = port.earlier.apply(&mut self.kernel, &port.selector) {
                eprintln!(
                    "cordon: cannot restore the counters of {}: {cause}; \
                     see `rdma statistic qp mode`",
                    port.name()
                );
            }
        }
    }
}

#[cfg(test)]
mod tests;
