//! Socket addresses, options and message headers. The numbers are the offsets of their fields.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use cordon_model::Pointee;
use cordon_model::syscalls::parameters::Structure;
use cordon_store::strace::names::network::{FAMILY, MESSAGE_FLAGS};
use nix::libc;

use super::arguments::CallWriter;
use super::file_structures::write_iovecs;
use super::result::write_errno_name;
use super::text::{Fields, Notate};
use super::times::write_timeval;

const FAMILY_BYTES: usize = size_of::<libc::sa_family_t>();
const HEADER_BYTES: usize = size_of::<libc::msghdr>();

pub(super) fn has_family(address: Fields) -> bool {
    address.0.len() >= FAMILY_BYTES
}

/// A `struct sockaddr`.
pub(super) fn write_address(line: &mut Vec<u8>, address: Fields) {
    let family = address.u16(0);
    line.text("{sa_family=").named(&FAMILY, family);
    let port = u16::from_be_bytes(address.bytes(2));
    match (i32::from(family), address.0.len()) {
        (_, FAMILY_BYTES) => {}
        (libc::AF_UNIX, _) => match &address.0[FAMILY_BYTES..] {
            [0, name @ ..] => _ = line.text(", sun_path=@").quoted(name),
            _ => {
                _ = line
                    .text(", sun_path=")
                    .quoted(address.string(FAMILY_BYTES))
            }
        },
        (libc::AF_INET, 8..) => write_version_4(line, address.bytes(4).into(), port),
        (libc::AF_INET6, 24..) => {
            line.text(", sin6_port=htons(").decimal(port);
            line.text("), sin6_flowinfo=htonl(")
                .decimal(u32::from_be_bytes(address.bytes(4)));
            write_version_6(line.text(")"), address.bytes::<16>(8).into());
            if address.0.len() >= size_of::<libc::sockaddr_in6>() {
                line.text(", sin6_scope_id=").decimal(address.u32(24));
            }
        }
        (libc::AF_NETLINK, 12..) => {
            line.text(", nl_pid=").decimal(address.i32(4));
            let _ = match address.u32(8) {
                0 => write!(line, ", nl_groups=00000000"),
                groups => write!(line, ", nl_groups={groups:#08x}"),
            };
        }
        _ => _ = line.text(", sa_data=").quoted(&address.0[FAMILY_BYTES..]),
    }
    line.text("}");
}

/// The same, from the text that `Call::address` gives.
pub(super) fn write_address_text(line: &mut Vec<u8>, text: &[u8]) {
    match str::from_utf8(text).ok().and_then(|text| text.parse().ok()) {
        Some(SocketAddr::V4(address)) => {
            write_version_4(
                line.text("{sa_family=AF_INET"),
                *address.ip(),
                address.port(),
            );
        }
        Some(SocketAddr::V6(address)) => {
            line.text("{sa_family=AF_INET6, sin6_port=htons(")
                .decimal(address.port());
            write_version_6(line.text(")"), *address.ip());
        }
        None => {
            line.text("{sa_family=AF_UNIX, sun_path=");
            match text.strip_prefix(b"@") {
                Some(name) => line.text("@").quoted(name),
                None => line.quoted(text),
            };
        }
    }
    line.text("}");
}

fn write_version_4(line: &mut Vec<u8>, host: Ipv4Addr, port: u16) {
    let _ = write!(
        line,
        ", sin_port=htons({port}), sin_addr=inet_addr(\"{host}\")"
    );
}

fn write_version_6(line: &mut Vec<u8>, host: Ipv6Addr) {
    let _ = write!(line, ", inet_pton(AF_INET6, \"{host}\", &sin6_addr)");
}

impl CallWriter<'_> {
    /// Of `setsockopt` or `getsockopt`. One that is no number, nor a known structure, shows as
    /// data.
    pub fn option_value(&mut self, position: usize, pointee: &Pointee) {
        let value = Fields(&pointee.bytes);
        let is_general = self.argument(1).map(|level| level as i32) == Some(libc::SOL_SOCKET);
        let option = self
            .argument(2)
            .filter(|_| is_general)
            .map(|option| option as i32);
        match (option, value.0.len()) {
            _ if pointee.is_cut => self.option_as_data(position, pointee.is_output),
            (Some(libc::SO_ERROR), 4) if value.i32(0) != 0 => {
                write_errno_name(self.line.text("["), value.i32(0));
                self.line.text("]");
            }
            (Some(libc::SO_LINGER), 8) => {
                self.line.text("{l_onoff=").decimal(value.i32(0));
                self.line
                    .text(", l_linger=")
                    .decimal(value.i32(4))
                    .text("}");
            }
            (Some(libc::SO_PEERCRED), 12) => {
                self.line.text("{pid=").decimal(value.i32(0));
                self.line.text(", uid=").decimal(value.i32(4));
                self.line.text(", gid=").decimal(value.i32(8)).text("}");
            }
            (Some(libc::SO_RCVTIMEO | libc::SO_SNDTIMEO), 16) => write_timeval(self.line, value),
            (_, 4) => _ = self.line.text("[").decimal(value.i32(0)).text("]"),
            _ => self.option_as_data(position, pointee.is_output),
        }
    }

    fn option_as_data(&mut self, position: usize, is_output: bool) {
        let length = if is_output {
            self.output(position + 1)
                .map(|length| Fields(&length.bytes).u32(0))
        } else {
            self.argument(position + 1).map(|length| length as u32)
        };
        match length {
            Some(length) => _ = self.line.data(length.into()),
            None => self.pointer(position),
        }
    }

    /// Of several messages, only the first was copied.
    pub fn message(&mut self, position: usize, is_received: bool, is_array: bool) {
        let has_header = |pointee: &&Pointee| pointee.bytes.len() >= HEADER_BYTES;
        let before = self.call.pointee(position, false).filter(has_header);
        let shown = if is_received {
            self.output(position).filter(has_header)
        } else {
            before
        };
        let name_room = before.map(|before| Fields(&before.bytes).u32(8));
        match (shown, name_room) {
            (Some(message), _) if is_array => {
                write_message(self.line.text("[{msg_hdr="), message, name_room, None);
                let has_more = self.argument(position + 1) != Some(1);
                self.line
                    .text(if has_more { ", ...}, ...]" } else { ", ...}]" });
            }
            (Some(message), _) => {
                let filled = self.call.returned().filter(|_| is_received);
                write_message(self.line, message, name_room, filled);
            }
            (None, Some(room)) if !is_array => {
                self.line.text("{msg_namelen=").decimal(room).text("}");
            }
            _ => self.pointer(position),
        }
    }
}

/// `name_room` is what `msg_namelen` was as the call began.
fn write_message(
    line: &mut Vec<u8>,
    message: &Pointee,
    name_room: Option<u32>,
    filled: Option<u64>,
) {
    let header = Fields(&message.bytes);
    let (name_address, name_length) = (header.u64(0), header.u32(8));
    let most_name_bytes = u32::from(Structure::SocketAddress.most_bytes());
    let name_bytes = if name_address == 0 {
        0
    } else {
        name_length.min(most_name_bytes)
    };
    let name_room = name_room.unwrap_or(name_length);

    line.text("{msg_name=");
    match header
        .from(HEADER_BYTES)
        .0
        .get(..name_bytes.min(name_room) as usize)
        .map(Fields)
    {
        Some(name) if has_family(name) => write_address(line, name),
        _ => _ = line.address(name_address),
    }
    line.text(", msg_namelen=");
    if name_room != name_length {
        line.decimal(name_room).text(" => ");
    }
    line.decimal(name_length).text(", msg_iov=");
    let iovecs = header.from(HEADER_BYTES + name_bytes as usize);
    let iovec_count = header.u64(24);
    if iovecs.0.is_empty() && (iovec_count > 0 || header.u64(16) == 0) {
        line.address(header.u64(16));
    } else {
        let copied = iovecs.items(Structure::Iovec.bytes()).count();
        write_iovecs(line, iovecs, (copied as u64) < iovec_count, filled);
    }
    line.text(", msg_iovlen=").decimal(iovec_count);
    if header.u64(40) != 0 {
        line.text(", msg_control=").address(header.u64(32));
    }
    line.text(", msg_controllen=").decimal(header.u64(40));
    line.text(", msg_flags=")
        .named(&MESSAGE_FLAGS, header.u32(48))
        .text("}");
}
