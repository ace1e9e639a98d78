//! Socket addresses as text, in the forms of [`Call::address`](cordon_model::Call::address).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// In a `struct sockaddr_in6`, between the port and the address.
const FLOW_LABEL_BYTES: usize = 4;

/// From a `struct sockaddr`. `None` for a family other than IP and Unix, and for a Unix socket with
/// no name.
pub fn sockaddr_text(bytes: &[u8]) -> Option<Vec<u8>> {
    let (family, rest) = bytes.split_first_chunk()?;
    let family = i32::from(u16::from_ne_bytes(*family));
    if family == libc::AF_UNIX {
        return unix_text(rest);
    }
    let (port, rest) = rest.split_first_chunk()?;
    let address = match family {
        libc::AF_INET6 => rest.get(FLOW_LABEL_BYTES..)?,
        _ => rest,
    };
    let address = SocketAddr::new(ip_address(family, address)?, u16::from_be_bytes(*port));
    Some(address.to_string().into_bytes())
}

/// An IPv4 address that is mapped into IPv6 comes back as IPv4, so that a peer has one name.
pub fn ip_address(family: i32, bytes: &[u8]) -> Option<IpAddr> {
    match family {
        libc::AF_INET => Some(Ipv4Addr::from(*bytes.first_chunk::<4>()?).into()),
        libc::AF_INET6 => Some(Ipv6Addr::from(*bytes.first_chunk::<16>()?).to_canonical()),
        _ => None,
    }
}

/// What follows a path's NUL is no part of it, and may be any of the program's memory. An abstract
/// name loses the NULs that pad it.
pub fn unix_text(name: &[u8]) -> Option<Vec<u8>> {
    match name.split_first()? {
        (0, abstract_name) => {
            let last = abstract_name.iter().rposition(|&byte| byte != 0)?;
            Some([b"@", &abstract_name[..=last]].concat())
        }
        _ => name.split(|&byte| byte == 0).next().map(Vec::from),
    }
}
