//! Requests to the kernel over netlink, in any of its protocols.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::{io, thread};

use netlink_packet_core::{
    DefaultMessage, DefaultNla, Emitable, NLA_F_NESTED, NLM_F_REQUEST, NetlinkMessage,
    NetlinkPayload, NlasIterator,
};
use nix::errno::Errno;
use nix::sched::{CloneFlags, setns};
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};

use crate::core::abi;

const RECEIVE_BYTES: usize = 64 << 10;
const MESSAGE_ALIGNMENT: usize = 4;
/// The kernel sends the same empty page for as long as an entry does not fit in one. Short of
/// memory it uses small pages, so a few such may be followed by the entry.
const MOST_REPEATS: usize = 4;

/// The attributes of a message, or of a nested attribute.
#[derive(Clone, Default, Debug, PartialEq)]
pub struct Attributes {
    encoded: Vec<u8>,
}

/// The real kernel's end, in one network namespace.
pub struct NetlinkSocket {
    protocol: SockProtocol,
    /// `None` for cordon's own network namespace.
    namespace: Option<File>,
    /// Closed when an answer is given up halfway, which is the only way to end a dump.
    socket: Option<OwnedFd>,
}

/// An error that the kernel has put into words.
#[derive(Debug, thiserror::Error)]
#[error("{words}")]
struct ExplainedError {
    errno: Errno,
    words: String,
}

/// The number of an error that [`NetlinkSocket::exchange`] gave.
pub fn errno_of(error: &io::Error) -> Option<Errno> {
    match error.get_ref() {
        Some(inner) => Some(inner.downcast_ref::<ExplainedError>()?.errno),
        None => error.raw_os_error().map(Errno::from_raw),
    }
}

impl NetlinkSocket {
    pub fn open(protocol: SockProtocol) -> io::Result<Self> {
        Ok(Self {
            protocol,
            namespace: None,
            socket: Some(new_socket(protocol)?),
        })
    }

    /// For a thread that has entered this namespace.
    pub fn open_in(protocol: SockProtocol, namespace: File) -> io::Result<Self> {
        Ok(Self {
            namespace: Some(namespace),
            ..Self::open(protocol)?
        })
    }

    /// Sends a request, and adds each message of the answer to `pages`. `header` is the protocol's
    /// own, which comes before the attributes in both directions. `flags` must ask for a dump or
    /// for an acknowledgement.
    pub fn exchange(
        &mut self,
        kind: u16,
        flags: u16,
        header: &[u8],
        request: Attributes,
        pages: &mut Vec<Attributes>,
    ) -> io::Result<()> {
        let socket = match self.socket.take() {
            Some(socket) => socket,
            None => self.reopen()?,
        };
        let payload = [header, &request.encoded].concat();
        let mut request = NetlinkMessage::from(DefaultMessage::new(kind, payload));
        request.header.flags = NLM_F_REQUEST | flags;
        let mut buffer = Vec::new();
        request.emit(&mut buffer).map_err(io::Error::other)?;
        send(socket.as_raw_fd(), &buffer, MsgFlags::empty())?;

        let verdict = receive(&socket, header.len(), pages)?;
        self.socket = Some(socket);
        verdict
    }

    fn reopen(&self) -> io::Result<OwnedFd> {
        let Some(namespace) = &self.namespace else {
            return new_socket(self.protocol);
        };
        let open = || {
            setns(namespace, CloneFlags::CLONE_NEWNET)?;
            new_socket(self.protocol)
        };
        thread::scope(|scope| {
            thread::Builder::new()
                .spawn_scoped(scope, open)?
                .join()
                .expect("it cannot panic")
        })
    }
}

fn new_socket(protocol: SockProtocol) -> io::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC;
    let socket = socket(AddressFamily::Netlink, SockType::Raw, flags, protocol)?;
    // Drivers then say why they refuse a request.
    let on: libc::c_int = 1;
    // SAFETY: the pointer and the length are those of `on`, which outlives the call.
    Errno::result(unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_NETLINK,
            libc::NETLINK_EXT_ACK,
            (&raw const on).cast(),
            size_of_val(&on) as libc::socklen_t,
        )
    })?;
    Ok(socket)
}

fn verdict(code: i32, words: Option<&str>) -> io::Result<()> {
    if code == 0 {
        return Ok(());
    }
    let errno = Errno::from_raw(code.abs());
    let plain = io::Error::from(errno);
    let Some(words) = words.map(str::to_owned) else {
        return Err(plain);
    };
    let explained = ExplainedError { errno, words };
    Err(io::Error::new(plain.kind(), explained))
}

/// Reads an answer to its end, and returns the kernel's verdict on the request.
fn receive(
    socket: &OwnedFd,
    header_bytes: usize,
    pages: &mut Vec<Attributes>,
) -> io::Result<io::Result<()>> {
    let mut buffer = vec![0; RECEIVE_BYTES];
    let mut repeats = 0;
    while repeats < MOST_REPEATS {
        // The kernel has queued each part by the time the call before it returns, so this need
        // never wait.
        let size = recv(socket.as_raw_fd(), &mut buffer, MsgFlags::MSG_DONTWAIT)?;
        let mut rest = &buffer[..size];
        while !rest.is_empty() {
            let message =
                NetlinkMessage::<DefaultMessage>::deserialize(rest).map_err(io::Error::other)?;
            let length = (message.header.length as usize).next_multiple_of(MESSAGE_ALIGNMENT);
            rest = rest.get(length..).unwrap_or_default();
            match message.payload {
                NetlinkPayload::InnerMessage(inner) => {
                    let page =
                        Attributes::parse(inner.payload().get(header_bytes..).unwrap_or_default());
                    repeats = if pages.last() == Some(&page) {
                        repeats + 1
                    } else {
                        0
                    };
                    pages.push(page);
                }
                NetlinkPayload::Error(error) => {
                    return Ok(verdict(error.code, error.extended_ack_message()));
                }
                // A dump that fails halfway ends like any other, with the error in here.
                NetlinkPayload::Done(done) => return Ok(verdict(done.code.unwrap_or(0), None)),
                _ => return Err(io::Error::other("the kernel's answer was cut short")),
            }
        }
    }
    Err(io::Error::other(
        "an entry is too large for the kernel to send",
    ))
}

impl Attributes {
    fn parse(bytes: &[u8]) -> Self {
        Self {
            encoded: bytes.to_vec(),
        }
    }

    pub fn with(mut self, kind: u32, value: &[u8]) -> Self {
        [DefaultNla::new(kind as u16, value.to_vec())]
            .emit(&mut self.encoded)
            .expect("cordon's attributes are small");
        self
    }

    pub fn with_number(self, kind: u32, value: u32) -> Self {
        self.with(kind, &value.to_ne_bytes())
    }

    pub fn with_text(self, kind: u32, text: &str) -> Self {
        self.with(kind, &[text.as_bytes(), b"\0"].concat())
    }

    pub fn with_nested(self, kind: u32, inner: Self) -> Self {
        self.with(kind | u32::from(NLA_F_NESTED), &inner.encoded)
    }

    fn all(&self) -> impl Iterator<Item = (u32, &[u8])> {
        let attributes = NlasIterator::new(&self.encoded).into_iter().flatten();
        attributes.map(|attribute| (attribute.kind_bare().into(), attribute.value()))
    }

    pub fn bytes(&self, kind: u32) -> Option<&[u8]> {
        self.all()
            .find(|(found, _)| *found == kind)
            .map(|(_, value)| value)
    }

    pub fn number(&self, kind: u32) -> Option<u64> {
        match *self.bytes(kind)? {
            [byte] => Some(byte.into()),
            [a, b] => Some(u16::from_ne_bytes([a, b]).into()),
            [a, b, c, d] => Some(u32::from_ne_bytes([a, b, c, d]).into()),
            ref wide => wide.try_into().ok().map(u64::from_ne_bytes),
        }
    }

    /// For the ids and indexes, which have 32 bits.
    pub fn id(&self, kind: u32) -> Option<u32> {
        self.number(kind).map(|number| number as u32)
    }

    pub fn text(&self, kind: u32) -> Option<String> {
        self.bytes(kind).map(abi::text)
    }

    /// The entries of a nested table.
    pub fn table(&self, kind: u32) -> Vec<Self> {
        let table = Self::parse(self.bytes(kind).unwrap_or_default());
        table.all().map(|(_, entry)| Self::parse(entry)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixDatagram;

    use netlink_packet_core::NLM_F_DUMP;

    use super::*;

    const TABLE: u32 = 19;

    fn message(kind: u16, payload: &[u8]) -> Vec<u8> {
        let length = 16 + payload.len() as u32;
        [
            &length.to_ne_bytes()[..],
            &kind.to_ne_bytes(),
            &(libc::NLM_F_MULTI as u16).to_ne_bytes(),
            &[0; 8],
            payload,
        ]
        .concat()
    }

    fn page(entries: &[u32]) -> Vec<u8> {
        let entry = |table: Attributes, id: &u32| {
            table.with_nested(1, Attributes::default().with_number(1, *id))
        };
        message(
            0x1400,
            &Attributes::default()
                .with_nested(TABLE, entries.iter().fold(Attributes::default(), entry))
                .encoded,
        )
    }

    fn done(code: i32) -> Vec<u8> {
        message(libc::NLMSG_DONE as u16, &code.to_ne_bytes())
    }

    /// Gives the entries, the error, and whether the socket can be used again.
    fn dump(answer: &[Vec<u8>]) -> (Vec<u32>, Option<String>, bool) {
        let (kernel, ours) = UnixDatagram::pair().unwrap();
        for message in answer {
            kernel.send(message).unwrap();
        }
        let mut netlink = NetlinkSocket {
            protocol: SockProtocol::NetlinkRDMA,
            namespace: None,
            socket: Some(ours.into()),
        };
        let mut pages = Vec::new();
        let request = Attributes::default();
        let outcome = netlink.exchange(0x1400, NLM_F_DUMP, &[], request, &mut pages);
        let entries = pages.iter().flat_map(|page| page.table(TABLE));
        let ids = entries.map(|entry| entry.id(1).unwrap()).collect();
        (
            ids,
            outcome.err().map(|error| error.to_string()),
            netlink.socket.is_some(),
        )
    }

    #[test]
    fn a_dump_that_ends_in_an_error_is_not_taken_for_whole() {
        assert_eq!(
            dump(&[page(&[1, 2]), page(&[]), page(&[3]), done(0)]),
            (vec![1, 2, 3], None, true)
        );
        let error = io::Error::from_raw_os_error(libc::ENOSYS).to_string();
        assert_eq!(
            dump(&[page(&[1, 2]), done(-libc::ENOSYS)]),
            (vec![1, 2], Some(error), true)
        );
    }

    #[test]
    fn a_dump_that_makes_no_progress_is_given_up_with_its_socket() {
        let (ids, error, is_usable) =
            dump(&[vec![page(&[1])], vec![page(&[]); 8], vec![done(0)]].concat());
        assert_eq!((ids, is_usable), (vec![1], false));
        assert!(error.unwrap().contains("too large"));
    }
}
