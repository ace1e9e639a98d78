//! A function's `tx_max`, as `devlink port function rate` reads and sets it.

use std::io;

use cordon_model::rdma::function::FunctionNumber;
use cordon_tracer::core::native::*;
use cordon_tracer::core::netlink::{Attributes, NetlinkSocket, errno_of};
use netlink_packet_core::{NLM_F_ACK, NLM_F_DUMP};
use nix::errno::Errno;
use nix::libc::{CTRL_ATTR_FAMILY_ID, CTRL_ATTR_FAMILY_NAME, CTRL_CMD_GETFAMILY, GENL_ID_CTRL};
use nix::sys::socket::SockProtocol;
use serde::{Deserialize, Serialize};

use super::functions::{BusDevice, Function};

const FAMILY: &str = "devlink";
/// Of both devlink and the family that looks families up.
const VERSION: u8 = 1;

/// The port of a NIC's switch that a function is attached to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DevlinkPort {
    pub device: BusDevice,
    pub index: u32,
}

/// A socket that speaks to one family of generic netlink.
pub struct Devlink {
    socket: NetlinkSocket,
    family: u16,
}

impl Devlink {
    /// `None` if the kernel has no devlink.
    pub fn open() -> io::Result<Option<Self>> {
        let mut control = Self {
            socket: NetlinkSocket::open(SockProtocol::NetlinkGeneric)?,
            family: GENL_ID_CTRL as u16,
        };
        let request = Attributes::default().with_text(CTRL_ATTR_FAMILY_NAME as u32, FAMILY);
        let found = match control.request(CTRL_CMD_GETFAMILY as u32, request) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            found => found?,
        };
        let family = found.id(CTRL_ATTR_FAMILY_ID as u32).ok_or(Errno::EPROTO)? as u16;
        Ok(Some(Self { family, ..control }))
    }

    pub fn port_of(&mut self, function: &Function) -> io::Result<Option<DevlinkPort>> {
        let device = function.parent.clone();
        let ports = match self.ask(DEVLINK_CMD_PORT_GET, NLM_F_DUMP, select_device(&device)) {
            Err(error) if errno_of(&error) == Some(Errno::ENODEV) => return Ok(None),
            ports => ports?,
        };
        Ok(choose_port(&ports, function).map(|index| DevlinkPort { device, index }))
    }

    /// A subfunction's port may since have been given to another.
    pub fn is_port_of(&mut self, port: &DevlinkPort, function: &Function) -> bool {
        let described = self.request(DEVLINK_CMD_PORT_GET, select_port(port));
        described.is_ok_and(|port| choose_port(&[port], function).is_some())
    }

    pub fn has_rate(&mut self, port: &DevlinkPort) -> io::Result<bool> {
        match self.rate(port) {
            Ok(_) => Ok(true),
            Err(error) => match errno_of(&error) {
                Some(Errno::ENODEV | Errno::EOPNOTSUPP) => Ok(false),
                _ => Err(error),
            },
        }
    }

    pub fn rate(&mut self, port: &DevlinkPort) -> io::Result<u64> {
        let rates = self.request(DEVLINK_CMD_RATE_GET, select_port(port))?;
        let rate = rates.number(DEVLINK_ATTR_RATE_TX_MAX);
        Ok(rate.ok_or(Errno::EPROTO)?)
    }

    pub fn set_rate(&mut self, port: &DevlinkPort, rate: u64) -> io::Result<()> {
        let request = select_port(port).with(DEVLINK_ATTR_RATE_TX_MAX, &rate.to_ne_bytes());
        self.request(DEVLINK_CMD_RATE_SET, request).map(drop)
    }

    fn request(&mut self, command: u32, request: Attributes) -> io::Result<Attributes> {
        let mut pages = self.ask(command, NLM_F_ACK, request)?;
        Ok(pages.pop().unwrap_or_default())
    }

    fn ask(
        &mut self,
        command: u32,
        flags: u16,
        request: Attributes,
    ) -> io::Result<Vec<Attributes>> {
        let header = [command as u8, VERSION, 0, 0];
        let mut pages = Vec::new();
        self.socket
            .exchange(self.family, flags, &header, request, &mut pages)?;
        Ok(pages)
    }
}

fn select_device(device: &BusDevice) -> Attributes {
    Attributes::default()
        .with_text(DEVLINK_ATTR_BUS_NAME, &device.bus)
        .with_text(DEVLINK_ATTR_DEV_NAME, &device.name)
}

fn select_port(port: &DevlinkPort) -> Attributes {
    select_device(&port.device).with_number(DEVLINK_ATTR_PORT_INDEX, port.index)
}

/// Older kernels list every device's ports, whichever was asked for.
pub(super) fn choose_port(ports: &[Attributes], function: &Function) -> Option<u32> {
    let (flavour, numbered_by, number) = match function.number {
        FunctionNumber::Vf(vf) => (
            DEVLINK_PORT_FLAVOUR_PCI_VF,
            DEVLINK_ATTR_PORT_PCI_VF_NUMBER,
            vf,
        ),
        FunctionNumber::Sf(sf) => (
            DEVLINK_PORT_FLAVOUR_PCI_SF,
            DEVLINK_ATTR_PORT_PCI_SF_NUMBER,
            sf,
        ),
    };
    let BusDevice { bus, name } = &function.parent;
    let fits = |port: &&Attributes| {
        port.text(DEVLINK_ATTR_BUS_NAME).as_ref() == Some(bus)
            && port.text(DEVLINK_ATTR_DEV_NAME).as_ref() == Some(name)
            && port.id(DEVLINK_ATTR_PORT_FLAVOUR) == Some(flavour)
            && port.id(numbered_by) == Some(number)
            // A SmartNIC also has ports for the functions of the hosts that it serves.
            && port.id(DEVLINK_ATTR_PORT_CONTROLLER_NUMBER).unwrap_or(0) == 0
    };
    let mut found: Vec<_> = ports.iter().filter(fits).collect();

    // Most drivers have a devlink device for each physical function, and number it as they like.
    if found.len() > 1 {
        let pf = name.rsplit_once('.')?.1.parse().ok()?;
        found.retain(|port| port.id(DEVLINK_ATTR_PORT_PCI_PF_NUMBER) == Some(pf));
    }
    match found[..] {
        [port] => port.id(DEVLINK_ATTR_PORT_INDEX),
        _ => None,
    }
}
