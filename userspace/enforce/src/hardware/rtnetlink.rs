//! A virtual function's `max_tx_rate`, as `ip link` reads and sets it.

use std::io;
use std::mem::offset_of;

use cordon_tracer::core::native::{IFLA_VF_INFO, IFLA_VF_RATE, ifla_vf_rate};
use cordon_tracer::core::netlink::{Attributes, NetlinkSocket};
use netlink_packet_core::NLM_F_ACK;
use nix::errno::Errno;
use nix::libc::{
    IFLA_EXT_MASK, IFLA_VFINFO_LIST, RTEXT_FILTER_SKIP_STATS, RTEXT_FILTER_VF, RTM_GETLINK,
    RTM_SETLINK, ifinfomsg,
};
use nix::sys::socket::SockProtocol;
use serde::{Deserialize, Serialize};

use super::MEGABIT;

/// A virtual function, by the index of its physical function's interface.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LinkFunction {
    pub interface: u32,
    pub vf: u32,
}

impl LinkFunction {
    pub fn rate(&self) -> io::Result<u64> {
        Ok(u64::from(self.rates()?.max_tx_rate) * MEGABIT)
    }

    /// The request has the function's `min_tx_rate` too, which stays as it is.
    pub fn set_rate(&self, rate: u64) -> io::Result<()> {
        let rates = ifla_vf_rate {
            max_tx_rate: u32::try_from(rate / MEGABIT).map_err(|_| Errno::ERANGE)?,
            ..self.rates()?
        };
        let function = Attributes::default().with(IFLA_VF_RATE, bytemuck::bytes_of(&rates));
        let list = Attributes::default().with_nested(IFLA_VF_INFO, function);
        let request = Attributes::default().with_nested(IFLA_VFINFO_LIST.into(), list);
        self.request(RTM_SETLINK, request).map(drop)
    }

    fn rates(&self) -> io::Result<ifla_vf_rate> {
        // The statistics would cost a question to the firmware for each function.
        let wanted = (RTEXT_FILTER_VF | RTEXT_FILTER_SKIP_STATS) as u32;
        let request = Attributes::default().with_number(IFLA_EXT_MASK.into(), wanted);
        let link = self.request(RTM_GETLINK, request)?;
        for function in link.table(IFLA_VFINFO_LIST.into()) {
            if let Some(bytes) = function.bytes(IFLA_VF_RATE)
                && let Ok(rates) = bytemuck::try_pod_read_unaligned::<ifla_vf_rate>(bytes)
                && rates.vf == self.vf
            {
                return Ok(rates);
            }
        }
        Err(Errno::ENODEV.into())
    }

    fn request(&self, kind: u16, request: Attributes) -> io::Result<Attributes> {
        let index = self.interface.to_ne_bytes();
        let mut header = [0; size_of::<ifinfomsg>()];
        header[offset_of!(ifinfomsg, ifi_index)..][..index.len()].copy_from_slice(&index);

        let mut pages = Vec::new();
        let mut socket = NetlinkSocket::open(SockProtocol::NetlinkRoute)?;
        socket.exchange(kind, NLM_F_ACK, &header, request, &mut pages)?;
        Ok(pages.pop().unwrap_or_default())
    }
}
