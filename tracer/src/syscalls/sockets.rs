//! What `open_sockets.h` found out about the sockets that were open before tracing began.

use std::net::SocketAddr;

use cordon_model::{DescriptorInfo, FileKind, SocketInfo};
use rustc_hash::FxHashMap;

use super::addresses::{ip_address, unix_text};
use crate::core::abi;

/// Later ones are named by their protocol alone.
const MAX_SOCKETS: usize = 65_536;

/// The sockets that were open, by inode.
#[derive(Default)]
pub struct OpenSockets(FxHashMap<u64, OpenSocket>);

struct OpenSocket {
    was_accepted: bool,
    info: SocketInfo,
}

impl OpenSockets {
    /// Decodes the output of `cordon_sockets`.
    pub fn parse(output: &[u8]) -> Self {
        let records = || {
            let chunks = output.chunks_exact(size_of::<abi::open_socket>());
            chunks.map(bytemuck::pod_read_unaligned::<abi::open_socket>)
        };
        // A connection is named after its listener, as those that are accepted later will be.
        let mut wildcard_listeners = FxHashMap::default();
        for record in records() {
            if record.is_listening != 0
                && let Some(address) = ip_endpoint(&record, &record.local)
                && address.ip().is_unspecified()
            {
                wildcard_listeners.insert((record.family, address.port()), address.to_string());
            }
        }

        let mut sockets = FxHashMap::default();
        for record in records() {
            let Some(mut socket) = OpenSocket::of(&record) else {
                continue;
            };
            if socket.was_accepted
                && let Some(listener) = wildcard_listeners.get(&(record.family, record.local.port))
            {
                socket.info.local = Some(listener.clone());
            }
            sockets.insert(record.inode, socket);
            if sockets.len() == MAX_SOCKETS {
                break;
            }
        }
        Self(sockets)
    }

    /// Adds what is known of a descriptor whose name ends in a socket's inode, as `TCP:[123]` does.
    pub fn describe(&self, descriptor: &mut DescriptorInfo) {
        let inode = descriptor.name.rsplit_once(":[");
        let inode = inode.and_then(|(_, rest)| rest.strip_suffix(']')?.parse().ok());
        let may_be_socket = !matches!(descriptor.kind, FileKind::Named | FileKind::Pipe);
        if may_be_socket && let Some(socket) = inode.and_then(|inode| self.0.get(&inode)) {
            descriptor.socket = Some(socket.info.clone().into());
            if descriptor.kind == FileKind::Connection && !socket.was_accepted {
                descriptor.kind = FileKind::Stream;
            }
        }
    }
}

impl OpenSocket {
    /// `None` for one that has no address at either end, like those of a `socketpair`.
    fn of(record: &abi::open_socket) -> Option<Self> {
        let local = endpoint_text(record, &record.local);
        let peer = endpoint_text(record, &record.peer);
        if local.is_none() && peer.is_none() {
            return None;
        }
        let is_tcp = record.is_tcp != 0;
        // An accepted Unix socket shares its listener's name, and a client seldom has one.
        let is_servers = if is_tcp {
            record.has_backlog != 0
        } else {
            peer.is_none()
        };
        Some(Self {
            was_accepted: is_servers && record.is_listening == 0,
            info: SocketInfo {
                local: local.filter(|_| is_servers || peer.is_none()),
                peer,
                no_delay: is_tcp.then_some(record.no_delay != 0),
            },
        })
    }
}

fn ip_endpoint(record: &abi::open_socket, end: &abi::endpoint) -> Option<SocketAddr> {
    let ip = ip_address(record.family.into(), &end.address)?;
    (end.port != 0).then_some(SocketAddr::new(ip, end.port))
}

fn endpoint_text(record: &abi::open_socket, end: &abi::endpoint) -> Option<String> {
    if i32::from(record.family) != libc::AF_UNIX {
        return Some(ip_endpoint(record, end)?.to_string());
    }
    let name = unix_text(end.address.get(..end.size.into())?)?;
    Some(String::from_utf8_lossy(&name).into_owned())
}
