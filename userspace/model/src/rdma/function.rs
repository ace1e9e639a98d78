//! The virtual functions of a NIC, whose rates `enforce = "hardware"` sets.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// `IFNAMSIZ`, less the closing zero.
const LONGEST_INTERFACE: usize = 15;
const HOW_TO_NAME: &str = "give a virtual function's PCI address, such as \"0000:3b:00.2\", or \
                           its physical function's interface and its number, such as \
                           \"eth0 vf 3\" or \"eth0 sf 88\"";

/// Which of a physical function's functions one is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FunctionNumber {
    /// An SR-IOV virtual function.
    Vf(u32),
    /// A subfunction.
    Sf(u32),
}

/// A function, as a policy names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FunctionName {
    /// A virtual function's own address, as sysfs writes it.
    Pci(String),
    /// A physical function's interface, and one of its functions.
    OfInterface(String, FunctionNumber),
}

/// One function of a limit, or a device that has no rate of its own to set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FunctionRow {
    /// `None` if this host has no RDMA device for it, as when a virtual machine has the function.
    pub device: Option<String>,
    /// Its physical function as devlink names that, and its number: `pci/0000:3b:00.0 vf 3`.
    pub function: Option<String>,
    /// `devlink` or `rtnetlink`.
    pub set_by: Option<String>,
    /// The rate that was read back, which includes headers. `None` unless it holds the limit.
    pub bytes_per_second: Option<u64>,
    /// The rate that it had before, and will have again. `None` is no limit.
    pub earlier_bytes_per_second: Option<u64>,
    /// Why it does not hold the limit.
    pub reason: Option<String>,
}

impl FunctionRow {
    pub fn failing(device: Option<&str>, reason: String) -> Self {
        Self {
            device: device.map(str::to_owned),
            reason: Some(reason),
            ..Self::default()
        }
    }

    pub fn is_held(&self) -> bool {
        self.bytes_per_second.is_some()
    }
}

impl fmt::Display for FunctionNumber {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Vf(number) => write!(out, "vf {number}"),
            Self::Sf(number) => write!(out, "sf {number}"),
        }
    }
}

impl fmt::Display for FunctionName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Pci(address) => out.write_str(address),
            Self::OfInterface(interface, number) => write!(out, "{interface} {number}"),
        }
    }
}

impl FromStr for FunctionName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [address] => pci_address(address).map(Self::Pci),
            [interface, kind, number] if is_interface(interface) => function_number(kind, number)
                .map(|number| Self::OfInterface(interface.into(), number)),
            _ => None,
        };
        name.ok_or(HOW_TO_NAME)
    }
}

fn is_interface(name: &str) -> bool {
    name.len() <= LONGEST_INTERFACE && !name.contains('/') && ![".", ".."].contains(&name)
}

fn function_number(kind: &str, number: &str) -> Option<FunctionNumber> {
    let number = number.parse().ok()?;
    match kind.to_lowercase().as_str() {
        "vf" => Some(FunctionNumber::Vf(number)),
        "sf" => Some(FunctionNumber::Sf(number)),
        _ => None,
    }
}

/// lspci leaves out a domain of 0.
fn pci_address(text: &str) -> Option<String> {
    let hex = |digits| u32::from_str_radix(digits, 16).ok();
    let (slot, function) = text.split_once('.')?;
    let (domain, bus, device) = match slot.split(':').collect::<Vec<_>>()[..] {
        [bus, device] => (0, hex(bus)?, hex(device)?),
        [domain, bus, device] => (hex(domain)?, hex(bus)?, hex(device)?),
        _ => return None,
    };
    let function = hex(function)?;
    Some(format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_named_by_its_address_or_by_an_interface_and_a_number() {
        let read = |text: &str| text.parse().ok().as_ref().map(FunctionName::to_string);
        for (text, name) in [
            ("0000:3B:00.2", "0000:3b:00.2"),
            ("3b:01.7", "0000:3b:01.7"),
            ("enP1s0f0  VF 3", "enP1s0f0 vf 3"),
            ("eth0 sf 88", "eth0 sf 88"),
        ] {
            assert_eq!(read(text).as_deref(), Some(name));
        }
        for text in ["", "eth0", "mlx5_2", "eth0 vf -1", "eth0 pf 0", "../x vf 0"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
