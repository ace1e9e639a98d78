//! Socket addresses, among a call's arguments and in what `-yy` says of a descriptor.

use std::net::{IpAddr, SocketAddr};

use cordon_model::linux::FIRST_EPHEMERAL_PORT;
use cordon_model::{DescriptorInfo, FileKind, ProcessId, SocketInfo};
use memchr::memchr;

use super::numbers::leading_decimal;
use super::syntax::{Items, string};

/// A `struct sockaddr`, written as [`cordon_model::Call::address`] gives it. It goes by the names
/// of the fields, since the family's number differs between architectures.
pub fn socket_address(value: &[u8]) -> Option<Vec<u8>> {
    let mut port = None;
    for field in Items::inside(value) {
        match field.name {
            b"sun_path" | b"path" => return unix_address(field.value),
            b"sin_port" | b"sin6_port" => port = port_number(field.value),
            b"sin_addr" | b"sin6_addr" | b"" => {
                let address = SocketAddr::new(ip_address(field.value)?.to_canonical(), port?);
                return Some(address.to_string().into_bytes());
            }
            _ => {}
        }
    }
    None
}

fn unix_address(value: &[u8]) -> Option<Vec<u8>> {
    match value.strip_prefix(b"@") {
        Some(name) => {
            let name = string(name)?;
            let last_before_padding = name.iter().rposition(|&byte| byte != 0)?;
            Some([b"@", &name[..=last_before_padding]].concat())
        }
        None => string(value),
    }
}

/// `htons(80)`, or with `-X` its two bytes.
fn port_number(value: &[u8]) -> Option<u16> {
    match value.strip_prefix(b"htons(") {
        Some(number) => leading_decimal(number)?.try_into().ok(),
        None => Some(u16::from_be_bytes(string(value)?.try_into().ok()?)),
    }
}

/// `inet_addr("10.0.0.1")`, `inet_pton(AF_INET6, "::1", &sin6_addr)`, or with `-X` its bytes.
fn ip_address(value: &[u8]) -> Option<IpAddr> {
    let quote = memchr(b'"', value)?;
    let bytes = string(&value[quote..])?;
    if quote > 0 {
        return str::from_utf8(&bytes).ok()?.parse().ok();
    }
    match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(version_4) => Some(version_4.into()),
        Err(_) => <[u8; 16]>::try_from(bytes).ok().map(IpAddr::from),
    }
}

/// What `-y` or `-yy` says of a descriptor.
pub fn describe_descriptor(process: ProcessId, fd: i32, name: Vec<u8>) -> DescriptorInfo {
    let name = String::from_utf8(name)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
    let mut descriptor = DescriptorInfo {
        process,
        fd,
        kind: FileKind::of_link(&name),
        name,
        socket: None,
    };
    if descriptor.kind.is_socket()
        && let Some(socket) = socket_ends(&descriptor.name)
    {
        if descriptor.kind == FileKind::Connection && socket.made_by_client {
            descriptor.kind = FileKind::Stream;
        }
        descriptor.socket = Some(Box::new(socket.info));
    }
    descriptor
}

struct SocketEnds {
    info: SocketInfo,
    made_by_client: bool,
}

/// From `TCP:[10.0.0.1:40000->10.0.0.2:80]`, `TCP:[0.0.0.0:80]` or `UNIX:[7->8,"/run/x.sock"]`.
/// Which end accepted a connection shows only in the ports, where just one is ephemeral.
fn socket_ends(name: &str) -> Option<SocketEnds> {
    let (_, ends) = name.strip_suffix(']')?.split_once(":[")?;
    let mut info = SocketInfo::default();
    let mut made_by_client = false;
    if let Some((_, path)) = ends.split_once(',') {
        info.local = Some(path.replace('"', ""));
    } else if let Some((local, peer)) = ends.split_once("->") {
        let (local, peer) = (parse_address(local)?, parse_address(peer)?);
        match [local, peer].map(|end| end.port() >= FIRST_EPHEMERAL_PORT) {
            [false, true] => info.local = Some(local.to_string()),
            [true, false] => made_by_client = true,
            _ => {}
        }
        info.peer = Some(peer.to_string());
    } else {
        info.local = Some(parse_address(ends)?.to_string());
    }
    Some(SocketEnds {
        info,
        made_by_client,
    })
}

fn parse_address(text: &str) -> Option<SocketAddr> {
    let address: SocketAddr = text.parse().ok()?;
    Some(SocketAddr::new(address.ip().to_canonical(), address.port()))
}
