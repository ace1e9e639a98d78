//! Cuts the calls on one connection into exchanges.

use std::sync::Arc;

use cordon_analysis::{ResolvedCall, TracedFile};
use cordon_model::linux::{IPPROTO_TCP, MSG_MORE, TCP_CORK, TCP_NODELAY};
use cordon_model::{FileKind, Op, ProcessId};

use super::process::{FinishedWait, WaitCounts};
use super::service::{Address, PeerService};
use super::setup::ConnectionOpening;
use super::{Endpoint, EndpointRole};
use crate::syscalls::context::HeldCall;

/// A stream that goes only one way never ends an exchange, so only this many calls of one are held.
const MAX_HELD_CALLS: usize = 64;
/// A shorter gap between two reads is no sign of a timer.
pub const LEAST_PAUSE_NS: u64 = 20_000_000;

/// Some writes, and the reads that follow them.
#[derive(Clone, Copy, Default)]
pub struct Exchange {
    /// When the first write began, the last write ended, and the last read ended.
    pub started_ns: u64,
    pub sent_ns: u64,
    pub answered_ns: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    /// Those that were sent at once, without `MSG_MORE` or a cork.
    pub writes: u32,
    pub epoll_changes: u32,
    /// The time from being woken with the answer to getting a CPU.
    pub runnable_ns: u64,
    /// The time that traced processes spent in `fsync` and its kin meanwhile.
    pub synced_ns: u64,
    /// The thread slept, or did something else for long, before it began the next.
    pub is_paced: bool,
    pub waited_in_epoll: bool,
    pub(super) has_stalled: bool,
    pub(super) first_call: usize,
}

/// What the exchange in progress shows of a stall.
#[derive(Clone, Copy, Default)]
pub struct StallSigns {
    pub first_write: Option<HeldCall>,
    pub first_was_undisturbed: bool,
    /// Set from the second write on, like the process's waits until then.
    pub last_write: Option<HeldCall>,
    pub waits_before: WaitCounts,
    /// When the first read ended. In a log with no durations, when it began.
    pub first_read_ns: u64,
    pub has_durations: bool,
    /// The process waited for the answer, and did not just come back for it later.
    pub was_awaited: bool,
    /// The long gaps between the reads: how many, and the last.
    pub pauses: u32,
    pub pause_ns: u64,
}

/// One end of a connection, and its calls that have yet to be reported.
pub struct Channel {
    pub endpoint: Endpoint,
    pub process: ProcessId,
    /// `None` where the trace does not show it.
    pub is_tcp: Option<bool>,
    pub no_delay: Option<bool>,
    pub is_corked: bool,
    pub is_listening: bool,
    /// Known while it is new to the trace and has had few exchanges.
    pub opening: Option<ConnectionOpening>,

    pub calls: Vec<HeldCall>,
    /// How many of them there were after the latest transfer.
    pub calls_until_closing: usize,
    pub held_exchanges: Vec<Exchange>,
    pub finished_exchanges: u64,
    pub exchange: Exchange,
    pub signs: StallSigns,
    /// How long its first exchange took, if it was opened during the trace. That one cannot stall.
    pub first_exchange_ns: Option<u64>,
    pub last_answered_ns: u64,
    /// What it read before it first wrote.
    pub bytes_unasked: u64,
    pub bytes: u64,
    pub last_call_ns: u64,
    /// The tracker's total of time in syncs, when the exchange began.
    synced_before_ns: u64,
}

impl Channel {
    pub fn new(call: &ResolvedCall, file: &Arc<TracedFile>) -> Box<Self> {
        let mut channel = Box::new(Self {
            endpoint: Endpoint {
                file: file.clone(),
                owner: call.owner.clone(),
                role: EndpointRole::Unknown,
                service: PeerService::Unknown,
                peer_is_traced: false,
                wrote_first: false,
                is_timed: call.is_timed,
                network_ns: 0,
            },
            process: call.process,
            is_tcp: None,
            no_delay: file.had_no_delay,
            is_corked: false,
            is_listening: false,
            opening: None,
            calls: Vec::new(),
            calls_until_closing: 0,
            held_exchanges: Vec::new(),
            finished_exchanges: 0,
            exchange: Exchange::default(),
            signs: StallSigns::default(),
            first_exchange_ns: None,
            last_answered_ns: 0,
            bytes_unasked: 0,
            bytes: 0,
            last_call_ns: call.start_ns,
            synced_before_ns: 0,
        });
        channel.identify(file);
        channel
    }

    /// Takes in what the file's addresses say.
    pub fn identify(&mut self, file: &Arc<TracedFile>) {
        let endpoint = &mut self.endpoint;
        endpoint.file = file.clone();
        let peer = file.peer().map(Address);
        let local = file.local_address().map(Address);
        if endpoint.role == EndpointRole::Unknown {
            endpoint.role = match (local, peer) {
                (Some(_), _) if file.kind == FileKind::Connection => EndpointRole::Server,
                (_, Some(_)) if file.kind == FileKind::Stream => EndpointRole::Client,
                (_, Some(peer)) if peer.has_ephemeral_port() => EndpointRole::Server,
                (_, Some(_)) => EndpointRole::Client,
                _ => EndpointRole::Unknown,
            };
        }
        if let Some(address) = peer.or(local) {
            self.is_tcp = Some(!address.is_unix());
        } else if file.kind == FileKind::Pipe || file.name.starts_with(b"UNIX") {
            self.is_tcp = Some(false);
        }
        self.endpoint.service = match file.kind {
            FileKind::Pipe => PeerService::Helper,
            _ => PeerService::of(self.listener(), &self.endpoint.owner.comm),
        };
    }

    /// The address that its server listens on.
    pub fn listener(&self) -> Option<Address<'_>> {
        let file = &self.endpoint.file;
        match self.endpoint.role {
            EndpointRole::Client => file.peer().map(Address),
            EndpointRole::Server | EndpointRole::Unknown => file.local_address().map(Address),
        }
    }

    /// `None` if its peer is not known.
    pub fn is_local(&self) -> Option<bool> {
        let peer = self.endpoint.file.peer().map(Address);
        let bound = self.listener().filter(|local| local.0.starts_with(b"127."));
        peer.or(bound).map(Address::is_on_this_host)
    }

    /// Linux acknowledges at once until it has seen a connection carry answers.
    pub fn is_at_first_exchange(&self) -> bool {
        self.opening.is_some() && self.finished_exchanges == 0
    }

    pub fn set_option(&mut self, call: &ResolvedCall) {
        let args = &call.raw.args;
        if call.raw.result != Some(0) {
            return;
        }
        let is_on = call.raw.option_value().map(|value| value != 0);
        match (args.fd2 as u64, args.flags) {
            (IPPROTO_TCP, TCP_NODELAY) => self.no_delay = is_on,
            (IPPROTO_TCP, TCP_CORK) => self.is_corked = is_on == Some(true),
            // An old recording shows that some option was set, and not which.
            (0, 0) => self.no_delay = None,
            _ => {}
        }
    }

    /// Adds a call that moves no data.
    pub fn add_call(&mut self, call: &ResolvedCall) {
        if self.bytes == 0
            && let Some(opening) = &mut self.opening
        {
            opening.add(call, self.last_call_ns);
        }
        self.last_call_ns = call.end_ns();
        self.hold(HeldCall::of(call));
    }

    /// Adds a write to the exchange in progress. `synced_ns` is the tracker's running total.
    pub fn add_write(&mut self, call: &ResolvedCall, synced_ns: u64) {
        self.endpoint.wrote_first |= self.bytes == 0;
        if self.exchange.bytes_sent == 0 {
            self.exchange.started_ns = call.start_ns;
            self.exchange.first_call = self.calls.len();
            self.synced_before_ns = synced_ns;
        }
        let exchange = &mut self.exchange;
        exchange.sent_ns = call.end_ns();
        exchange.bytes_sent = exchange.bytes_sent.saturating_add(call.bytes());

        let has_more = call.op == Op::Write && call.raw.args.flags & MSG_MORE != 0;
        if !has_more && !self.is_corked {
            exchange.writes = exchange.writes.saturating_add(1);
            if exchange.writes == 1 {
                self.signs.first_write = Some(HeldCall::of(call));
                self.signs.first_was_undisturbed = call.raw.off_cpu.is_none();
            } else {
                self.signs.last_write = Some(HeldCall::of(call));
            }
        }
        self.add_transfer(call);
    }

    pub fn add_read(&mut self, call: &ResolvedCall, wait: Option<FinishedWait>, synced_ns: u64) {
        let exchange = &mut self.exchange;
        if exchange.bytes_sent == 0 {
            self.bytes_unasked = self.bytes_unasked.saturating_add(call.bytes());
            return self.add_transfer(call);
        }

        // In a log with durations and no clock, every call seems to begin at 0.
        let end_ns = call
            .end_ns()
            .max(wait.as_ref().map_or(0, |wait| wait.end_ns));
        let gap_ns = end_ns.saturating_sub(exchange.answered_ns);
        if exchange.bytes_received == 0 {
            self.signs.first_read_ns = end_ns;
            self.signs.has_durations = call.raw.duration_ns.is_some();
        } else if gap_ns >= LEAST_PAUSE_NS {
            self.signs.pauses = self.signs.pauses.saturating_add(1);
            self.signs.pause_ns = gap_ns;
        }
        exchange.answered_ns = end_ns;
        exchange.bytes_received = exchange.bytes_received.saturating_add(call.bytes());
        exchange.runnable_ns = exchange.runnable_ns.saturating_add(runnable_ns(call));
        exchange.synced_ns = synced_ns.saturating_sub(self.synced_before_ns);
        if let Some(wait) = wait
            && wait.end_ns >= exchange.started_ns
        {
            exchange.waited_in_epoll = wait.is_epoll;
            exchange.runnable_ns = exchange.runnable_ns.saturating_add(wait.runnable_ns);
            self.hold(wait.call);
        }
        self.add_transfer(call);
    }

    fn add_transfer(&mut self, call: &ResolvedCall) {
        if self.bytes == 0
            && let Some(opening) = &mut self.opening
        {
            opening.finish(call, self.last_call_ns, self.calls.len());
            self.endpoint.network_ns = opening.network_ns;
        }
        self.bytes = self.bytes.saturating_add(call.bytes());
        self.last_call_ns = call.end_ns();
        self.hold(HeldCall::of(call));
        self.calls_until_closing = self.calls.len();
    }

    fn hold(&mut self, call: HeldCall) {
        if self.calls.len() < self.exchange.first_call + MAX_HELD_CALLS {
            self.calls.push(call);
        }
    }
}

/// The time that a call waited for a CPU after it had slept.
pub fn runnable_ns(call: &ResolvedCall) -> u64 {
    let (Some(duration_ns), Some(blocked_ns)) = (call.raw.duration_ns, call.raw.blocked_ns) else {
        return 0;
    };
    let awake_ns = duration_ns.saturating_sub(blocked_ns);
    awake_ns.saturating_sub(call.work_ns as u64)
}
