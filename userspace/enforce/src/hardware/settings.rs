//! The two places in which a function's rate is set.

use std::collections::BTreeMap;
use std::{fmt, io};

use cordon_model::rdma::function::FunctionNumber;
use serde::{Deserialize, Serialize};

use super::devlink::{Devlink, DevlinkPort};
use super::functions::{Function, own_sysfs};
use super::rtnetlink::LinkFunction;

/// A function's rate when it has no limit.
pub const UNLIMITED: u64 = 0;

/// Where one function's rate is. It names no interface, so it survives a renaming.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RateSetting {
    /// In switchdev mode.
    Devlink(DevlinkPort),
    /// In legacy mode.
    Rtnetlink(LinkFunction),
}

/// Reads and writes functions' rates, in bytes a second. `ENODEV` means that the function has gone.
pub trait RateSettings: Send {
    fn locate(&mut self, function: &Function) -> io::Result<RateSetting>;
    fn read(&mut self, setting: &RateSetting) -> io::Result<u64>;
    fn write(&mut self, setting: &RateSetting, rate: u64) -> io::Result<()>;
}

/// The kernel's.
#[derive(Default)]
pub struct NetlinkRates {
    /// Listing a NIC's ports asks its firmware about each, so a port is only checked once found.
    ports: BTreeMap<Function, DevlinkPort>,
}

impl NetlinkRates {
    /// `None` unless the function has a port, and that has a rate.
    fn devlink_port(&mut self, function: &Function) -> io::Result<Option<DevlinkPort>> {
        let Some(mut devlink) = Devlink::open()? else {
            return Ok(None);
        };
        let port = match self.ports.remove(function) {
            Some(port) if devlink.is_port_of(&port, function) => port,
            _ => match devlink.port_of(function)? {
                Some(port) => port,
                None => return Ok(None),
            },
        };
        self.ports.insert(function.clone(), port.clone());
        Ok(devlink.has_rate(&port)?.then_some(port))
    }
}

fn devlink() -> io::Result<Devlink> {
    Devlink::open()?.ok_or(nix::Error::ENODEV.into())
}

impl RateSettings for NetlinkRates {
    fn locate(&mut self, function: &Function) -> io::Result<RateSetting> {
        if let Some(port) = self.devlink_port(function)? {
            return Ok(RateSetting::Devlink(port));
        }
        let FunctionNumber::Vf(vf) = function.number else {
            return Err(io::Error::other("devlink has no rate for it"));
        };
        let interface = own_sysfs().interface_of(&function.parent)?;
        Ok(RateSetting::Rtnetlink(LinkFunction { interface, vf }))
    }

    fn read(&mut self, setting: &RateSetting) -> io::Result<u64> {
        match setting {
            RateSetting::Devlink(port) => devlink()?.rate(port),
            RateSetting::Rtnetlink(function) => function.rate(),
        }
    }

    fn write(&mut self, setting: &RateSetting, rate: u64) -> io::Result<()> {
        match setting {
            RateSetting::Devlink(port) => devlink()?.set_rate(port, rate),
            RateSetting::Rtnetlink(function) => function.set_rate(rate),
        }
    }
}

impl RateSetting {
    pub fn protocol(&self) -> &'static str {
        match self {
            Self::Devlink(_) => "devlink",
            Self::Rtnetlink(_) => "rtnetlink",
        }
    }
}

impl fmt::Display for RateSetting {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Devlink(DevlinkPort { device, index }) => write!(out, "{device}/{index}"),
            Self::Rtnetlink(LinkFunction { interface, vf }) => {
                write!(out, "vf {vf} of interface {interface}")
            }
        }
    }
}
