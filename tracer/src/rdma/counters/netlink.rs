//! Requests to the kernel's RDMA netlink interface.

use std::io;

use netlink_packet_core::{NLM_F_ACK, NLM_F_DUMP};
use nix::sys::socket::SockProtocol;

use crate::core::native;
pub use crate::core::netlink::{Attributes, NetlinkSocket};

pub const PROTOCOL: SockProtocol = SockProtocol::NetlinkRDMA;
/// A message's type has its subsystem above this many bits of command.
const CLIENT_SHIFT: u32 = 10;

/// The entries of a dump. One that fails has those that came before the failure.
#[derive(Debug, Default)]
pub struct Dump {
    pub entries: Vec<Attributes>,
    pub error: Option<io::Error>,
}

/// A device, as netlink lists it.
pub struct ListedDevice {
    pub name: String,
    /// Picks the device in a request.
    pub selector: Attributes,
    pub ports: u32,
}

/// What answers requests: the kernel, or a test.
pub trait RdmaNetlink: Send {
    /// Adds each message of the answer to `pages`.
    fn ask(
        &mut self,
        command: u32,
        flags: u16,
        request: Attributes,
        pages: &mut Vec<Attributes>,
    ) -> io::Result<()>;

    /// `kind` is the attribute that holds the entries.
    fn dump(&mut self, command: u32, request: Attributes, kind: u32) -> Dump {
        let mut pages = Vec::new();
        let error = self.ask(command, NLM_F_DUMP, request, &mut pages).err();
        Dump {
            entries: pages.iter().flat_map(|page| page.table(kind)).collect(),
            error,
        }
    }

    fn request(&mut self, command: u32, request: Attributes) -> io::Result<Attributes> {
        let mut pages = Vec::new();
        self.ask(command, NLM_F_ACK, request, &mut pages)?;
        Ok(pages.pop().unwrap_or_default())
    }

    fn devices(&mut self) -> io::Result<Vec<ListedDevice>> {
        let device = |found: Attributes| {
            let index = found.id(native::RDMA_NLDEV_ATTR_DEV_INDEX)?;
            Some(ListedDevice {
                name: found.text(native::RDMA_NLDEV_ATTR_DEV_NAME)?,
                selector: Attributes::default()
                    .with_number(native::RDMA_NLDEV_ATTR_DEV_INDEX, index),
                ports: found.id(native::RDMA_NLDEV_ATTR_PORT_INDEX).unwrap_or(0),
            })
        };
        let mut pages = Vec::new();
        self.ask(
            native::RDMA_NLDEV_CMD_GET,
            NLM_F_DUMP,
            Attributes::default(),
            &mut pages,
        )?;
        Ok(pages.into_iter().filter_map(device).collect())
    }
}

impl RdmaNetlink for NetlinkSocket {
    fn ask(
        &mut self,
        command: u32,
        flags: u16,
        request: Attributes,
        pages: &mut Vec<Attributes>,
    ) -> io::Result<()> {
        let kind = (native::RDMA_NL_NLDEV << CLIENT_SHIFT | command) as u16;
        self.exchange(kind, flags, &[], request, pages)
    }
}
