//! How connections are opened, passed to a worker, and closed.
//!
//! A server that forks for a connection closes its own copy, and the child's copy is a new file. So
//! the channel is moved: to the child at its first call, and to its file when it first uses that.

use std::mem;
use std::sync::Arc;

use cordon_analysis::bounded::hash_of;
use cordon_analysis::{FileId, ResolvedCall, TracedFile};
use cordon_model::linux::{AF_INET, AF_INET6, AF_NETLINK, EINPROGRESS};
use cordon_model::syscalls::calibration::Calibration;
use cordon_model::{FileKind, Op};

use super::{ExchangeTracker, Listener, find_peer, finish_exchange, report_stall};
use crate::syscalls::context::HeldCall;
use crate::syscalls::exchanges::channel::Channel;
use crate::syscalls::exchanges::lookups::is_resolver;
use crate::syscalls::exchanges::service::Address;
use crate::syscalls::exchanges::setup::ConnectionOpening;
use crate::syscalls::exchanges::{EndpointRole, PeerService, Reporter, Worker};
use crate::syscalls::socket_calls::SocketCall;

/// Connections beyond these are not followed.
const MAX_CHANNELS: usize = 16384;
/// Children that have been forked for a connection and are followed at once.
const MAX_CHILDREN: usize = 64;
/// A child that has made this many calls has started.
const MAX_STARTUP_CALLS: usize = 512;
/// Moving more than this takes longer than connecting.
const MOST_BRIEF_BYTES: u64 = 128 << 10;

impl ExchangeTracker {
    pub(super) fn open(&mut self, call: &ResolvedCall, file: &Arc<TracedFile>) -> bool {
        if call.raw.returned().is_none() || self.channels.len() >= MAX_CHANNELS {
            return false;
        }
        let mut channel = Channel::new(call, file);
        let mut opening = ConnectionOpening::new(call);
        if call.op == Op::Accept {
            channel.endpoint.role = EndpointRole::Server;
            channel.no_delay = self.register(&channel).no_delay;
            find_peer(&mut channel, &mut self.listeners);
            opening.replaces_another = self.replaces_another(&channel);
            self.processes.entry(call.process).or_default().accepted = Some(file.id);
        } else {
            let family = call.raw.args.len;
            channel.is_tcp = Some(matches!(family, AF_INET | AF_INET6));
            channel.no_delay = Some(false);
            opening.is_netlink = family == AF_NETLINK;
        }
        channel.opening = Some(opening);
        channel.add_call(call);
        self.channels.insert(file.id, channel);
        true
    }

    /// Follows a call that connects a socket, sets an option, or makes it listen.
    pub(super) fn configure(&mut self, call: &ResolvedCall, id: FileId) {
        let kind = SocketCall::of(call.raw.syscall);
        let matters = matches!(call.op, Op::Connect | Op::SocketName)
            || matches!(kind, SocketCall::SetOption | SocketCall::Listen);
        if !matters {
            return;
        }
        let (Some(file), Some(mut channel)) = (call.file, self.channels.remove(&id)) else {
            return;
        };
        match kind {
            SocketCall::SetOption => channel.set_option(call),
            SocketCall::Listen => channel.is_listening = true,
            _ if call.op == Op::Connect => self.connect(call, file, &mut channel),
            _ => {}
        }
        if channel.is_listening
            && let Some(address) = file.local_address()
        {
            let key = Address(address).listener_key();
            let mut listener = self.listeners.get(key).unwrap_or_default();
            listener.no_delay = channel.no_delay;
            if kind == SocketCall::Listen {
                // Those that came earlier were refused, or were another server's.
                listener.unmatched_clients = 0;
            }
            self.listeners.insert(key, listener);
        }
        self.channels.insert(id, channel);
    }

    fn connect(&mut self, call: &ResolvedCall, file: &Arc<TracedFile>, channel: &mut Channel) {
        if channel.endpoint.role == EndpointRole::Client {
            return;
        }
        channel.endpoint.role = EndpointRole::Client;
        channel.identify(file);
        let is_under_way = matches!(call.raw.errno(), None | Some(EINPROGRESS));
        if !is_under_way || file.kind == FileKind::Datagram || is_lookup(channel) {
            return;
        }

        self.register(channel);
        let replaces_another = file.peer().is_some() && self.replaces_another(channel);
        let is_remote = channel.is_local() == Some(false);
        if let Some(opening) = &mut channel.opening {
            let process = self.processes.entry(call.process).or_default();
            opening.lookups = mem::take(&mut process.lookups);
            opening.replaces_another = replaces_another;
            opening.awaits_network = is_remote && call.raw.errno().is_some();
            opening.network_ns = if is_remote { call.blocked_ns } else { 0 };
        }
    }

    /// Notes that this end of a listener's connections is traced.
    fn register(&mut self, channel: &Channel) -> Listener {
        let is_client = channel.endpoint.role == EndpointRole::Client;
        let address = channel.listener();
        let Some(address) = address.filter(|address| !is_client || address.is_on_this_host())
        else {
            return Listener::default();
        };
        let key = address.listener_key();
        let mut listener = self.listeners.get(key).unwrap_or_default();
        if is_client {
            listener.unmatched_clients = listener.unmatched_clients.saturating_add(1);
        } else {
            listener.service = Some(channel.endpoint.service);
        }
        self.listeners.insert(key, listener);
        listener
    }

    /// Whether a closed connection to the same peer has yet to be replaced. A pool's connections
    /// are all open at once, so none of them replaces another.
    fn replaces_another(&mut self, channel: &Channel) -> bool {
        let key = peer_key(channel);
        let closed = self.closed_connections.get(key).unwrap_or(0);
        if closed > 0 {
            self.closed_connections.insert(key, closed - 1);
        }
        closed > 0
    }

    /// Makes the channel for a descriptor that was inherited, or is older than the trace.
    pub(super) fn find_late(
        &mut self,
        call: &ResolvedCall,
        is_transfer: bool,
    ) -> Option<Box<Channel>> {
        let file = call.file?;
        let kind = SocketCall::of(call.raw.syscall);
        let is_used = is_transfer || kind == SocketCall::SetOption;
        if !is_used || self.channels.len() >= MAX_CHANNELS {
            return None;
        }
        let process = self.processes.entry(call.process).or_default();
        let is_inherited = |channel: &mut Box<Channel>| {
            let fd = channel.opening.as_ref().map(|opening| opening.fd);
            file.kind == FileKind::Connection || fd == Some(call.raw.args.fd)
        };
        if let Some(channel) = process.inherited.take_if(is_inherited) {
            return Some(channel);
        }

        let mut channel = Channel::new(call, file);
        let endpoint = &mut channel.endpoint;
        let is_pair = matches!(file.kind, FileKind::Pipe | FileKind::Stream);
        if endpoint.role == EndpointRole::Unknown && is_pair {
            // Only `socketpair` makes a stream that is not followed from its start.
            endpoint.service = PeerService::Helper;
            endpoint.role = match call.op {
                Op::Read => EndpointRole::Server,
                _ => EndpointRole::Client,
            };
            channel.is_tcp = Some(false);
        } else if endpoint.role == EndpointRole::Unknown && process.accepted.is_some() {
            endpoint.role = EndpointRole::Server;
        }
        self.register(&channel);
        Some(channel)
    }

    /// A thread or a process that starts before a new connection is read is there to serve it.
    pub(super) fn spawn(&mut self, call: &ResolvedCall) -> bool {
        let process = self.processes.entry(call.process).or_default();
        process.has_forked |= call.raw.spawns_thread() != Some(true);
        let Some(channel) = process.accepted.and_then(|id| self.channels.get_mut(&id)) else {
            return false;
        };
        let Some(opening) = &mut channel.opening else {
            return false;
        };
        // A new thread may well read the request before the call that made it has returned.
        if opening.worker.is_some() || channel.finished_exchanges > 0 {
            return false;
        }
        opening.worker = match call.raw.spawns_thread() {
            Some(false) if channel.bytes > 0 => return false,
            Some(false) => Some(Worker::Process),
            Some(true) | None => Some(Worker::Thread),
        };
        channel.add_call(call);
        true
    }

    /// Gives a new process the connection that its parent forked it for, if there is one.
    pub(super) fn adopt_connection(&mut self, call: &ResolvedCall) {
        let Some(parent) = call.parent.and_then(|id| self.processes.get_mut(&id)) else {
            return;
        };
        let is_unused = |id: &FileId| self.channels.get(id).is_some_and(|open| open.bytes == 0);
        let unused = parent.accepted.filter(is_unused);
        let left = parent.left_to_children.pop_front();
        let Some(mut channel) = left.or_else(|| self.channels.remove(&unused?)) else {
            return;
        };
        channel.process = call.process;
        if let Some(opening) = &mut channel.opening {
            opening.worker = Some(Worker::Process);
        }
        self.processes.entry(call.process).or_default().inherited = Some(channel);
        if self.starting.len() < MAX_CHILDREN {
            self.starting.push(call.process);
        }
    }

    pub(super) fn hold_startup(&mut self, call: &ResolvedCall) {
        if !self.starting.contains(&call.process) {
            return;
        }
        let startup = &mut self.processes.entry(call.process).or_default().startup;
        startup.push(HeldCall::of(call));
        if startup.len() >= MAX_STARTUP_CALLS {
            self.starting.retain(|&child| child != call.process);
        }
    }

    pub fn file_done(&mut self, file: FileId, costs: &Calibration, report: Reporter) {
        if self.channels.is_empty() {
            return;
        }
        let Some(mut channel) = self.channels.remove(&file) else {
            return;
        };
        find_peer(&mut channel, &mut self.listeners);
        if channel.exchange.bytes_received > 0 {
            let next_ns = channel.last_call_ns;
            report_stall(&mut channel, &mut self.stalls, next_ns, costs, report);
            finish_exchange(&mut channel, report);
        } else if channel.exchange.bytes_sent > 0 {
            channel.held_exchanges.push(channel.exchange);
        }
        if channel.opening.is_some() {
            self.close_new(channel, report);
        }
    }

    /// Closes a connection that was opened during the trace, and had few exchanges.
    fn close_new(&mut self, mut channel: Box<Channel>, report: Reporter) {
        let process = self.processes.entry(channel.process).or_default();
        let worker = channel.opening.as_ref().and_then(|opening| opening.worker);
        if channel.bytes == 0 && worker == Some(Worker::Process) {
            if process.left_to_children.len() < MAX_CHILDREN {
                process.left_to_children.push_back(channel);
            }
            return;
        }

        let is_for_lookup = is_lookup(&channel);
        let Some(opening) = channel.opening.take() else {
            return;
        };
        if is_for_lookup {
            let lookups = &mut process.lookups;
            lookups.add(&channel.calls, opening.started_ns, channel.last_call_ns);
        } else if (1..=MOST_BRIEF_BYTES).contains(&channel.bytes) {
            let key = peer_key(&channel);
            let closed = self.closed_connections.get(key).unwrap_or(0);
            self.closed_connections
                .insert(key, closed.saturating_add(1));
            if opening.replaces_another {
                let startup = mem::take(&mut process.startup);
                channel.report_reconnection(opening, &startup, report);
            }
        }
    }
}

/// The socket asks a resolver or the kernel for addresses. A datagram socket that is connected and
/// never used is how `getaddrinfo` finds the route to an address.
fn is_lookup(channel: &Channel) -> bool {
    let file = &channel.endpoint.file;
    let peer = file
        .peer()
        .filter(|_| channel.endpoint.role == EndpointRole::Client);
    let is_unused = || channel.calls.iter().all(|call| call.bytes == 0);
    let opening = channel.opening.as_ref();
    opening.is_some_and(|opening| opening.is_netlink)
        || peer.is_some_and(|peer| is_resolver(Address(peer)))
        || (peer.is_some() && file.kind == FileKind::Datagram && is_unused())
}

/// The same for all the connections that one could stand in for: a process's to one address, or a
/// listener's from one host.
fn peer_key(channel: &Channel) -> u64 {
    let file = &channel.endpoint.file;
    if channel.endpoint.role == EndpointRole::Client {
        return hash_of((file.name_hash, channel.process));
    }
    let host = file.peer().map(|peer| Address(peer).host());
    hash_of((file.name_hash, host))
}
