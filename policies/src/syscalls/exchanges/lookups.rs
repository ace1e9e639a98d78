//! What a process does to find a peer and get ready for it, before it makes the socket.
//!
//! These calls are known by what they touch, and not by their place in a thread's calls, since some
//! runtimes resolve names in a thread of their own. They count for the process's next connection.

use cordon_analysis::ResolvedCall;
use cordon_model::FileKind;

use super::service::Address;
use crate::syscalls::context::HeldCall;

const DNS_PORT: u16 = 53;
/// Loading a bundle of certificates takes about a hundred calls.
const MAX_CALLS: usize = 1024;
/// Up to this much time between two of these calls goes on parsing what was read.
const LONGEST_PARSE_NS: u64 = 1_000_000;

/// The lookups since a process last connected.
#[derive(Default)]
pub struct NameLookups {
    pub calls: Vec<HeldCall>,
    pub time_ns: u64,
    ended_ns: u64,
}

impl NameLookups {
    pub fn add_call(&mut self, call: &ResolvedCall) {
        self.add(&[HeldCall::of(call)], call.start_ns, call.end_ns());
    }

    pub fn add(&mut self, calls: &[HeldCall], start_ns: u64, end_ns: u64) {
        if self.calls.len() >= MAX_CALLS {
            *self = Self::default();
        }
        let gap_ns = start_ns.saturating_sub(self.ended_ns);
        let follows_on = !self.calls.is_empty() && gap_ns <= LONGEST_PARSE_NS;
        let from_ns = if follows_on { self.ended_ns } else { start_ns };
        self.time_ns = self.time_ns.saturating_add(end_ns.saturating_sub(from_ns));
        self.ended_ns = end_ns;
        self.calls.extend(calls);
    }
}

/// The call is on one of the resolver's files, or on certificates or credentials.
pub fn is_on_lookup_file(call: &ResolvedCall) -> bool {
    const IN_ETC: [&[u8]; 10] = [
        b"hosts",
        b"host.conf",
        b"resolv.conf",
        b"nsswitch.conf",
        b"gai.conf",
        b"services",
        b"ssl/",
        b"pki/",
        b"gss/",
        b"krb5.conf",
    ];
    let path = match (call.path, call.file) {
        (Some(path), _) => path,
        (None, Some(file)) if file.kind == FileKind::Named => &file.name,
        _ => return false,
    };
    match path.strip_prefix(b"/etc/") {
        Some(name) => IN_ETC.iter().any(|prefix| name.starts_with(prefix)),
        None => path.starts_with(b"/usr/lib/ssl/") || path.ends_with(b"/.pgpass"),
    }
}

/// A DNS server, or a daemon that looks names up.
pub fn is_resolver(peer: Address) -> bool {
    peer.port() == Some(DNS_PORT)
        || peer.0.ends_with(b"/nscd/socket")
        || peer.0.starts_with(b"/run/systemd/resolve/")
}
