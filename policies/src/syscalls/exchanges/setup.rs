//! What it takes to open a connection and close it, as opposed to using it.
//!
//! All that comes before the first transfer or after the last is set-up. So are the exchanges of a
//! handshake, but the trace shows only their sizes. They are counted only where those sizes are the
//! mark of a known protocol, so that a slow first query is never taken for one.

use std::ops::RangeInclusive;

use cordon_analysis::ResolvedCall;
use cordon_model::Op;

use super::channel::{Channel, Exchange};
use super::lookups::NameLookups;
use super::{EndpointRole, ExchangeEvent, PeerService, Reconnection, Reporter, Worker};
use crate::syscalls::context::HeldCall;

/// Between two calls that open a connection, more time than this went on something else.
const LONGEST_STEP_NS: u64 = 1_000_000;
/// The same, where the step is a new worker's start or a trip across the network.
const LONGEST_SLOW_STEP_NS: u64 = 300_000_000;

/// libpq opens by asking whether the server has TLS, and is answered with one letter.
const POSTGRES_TLS_QUESTION: Sizes = Sizes {
    request: 8,
    reply: 1,
};
/// It may first ask about GSS, in the same way.
const MOST_POSTGRES_QUESTIONS: usize = 2;
/// PostgreSQL ends a log-in by sending its settings. Its messages before that are shorter.
const POSTGRES_SETTINGS_BYTES: u64 = 300;
/// GSS, TLS, two for the hello, the start-up message and two for SCRAM.
const LONGEST_HANDSHAKE: usize = 7;
/// A TLS client's hello, with or without a post-quantum key.
const TLS_HELLO_BYTES: RangeInclusive<u64> = 190..=2200;
/// A server's hello and its certificate.
const TLS_CERTIFICATE_BYTES: RangeInclusive<u64> = 700..=16384;
/// The header of a TLS record, which OpenSSL reads by itself.
const TLS_HEADER_BYTES: u64 = 5;
/// The client's last handshake message, with its key if the version is 1.2.
const TLS_FINISHED_BYTES: [u64; 5] = [64, 80, 85, 93, 126];

/// How a connection began.
#[derive(Default)]
pub struct ConnectionOpening {
    pub started_ns: u64,
    pub fd: i32,
    pub is_netlink: bool,
    pub lookups: NameLookups,
    /// An earlier connection to the same peer had been closed by then.
    pub replaces_another: bool,
    pub worker: Option<Worker>,
    /// The next step waits for a remote peer to accept.
    pub awaits_network: bool,
    pub network_ns: u64,
    /// Until the first transfer.
    time_ns: u64,
    calls: usize,
    first_transfer_ns: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Sizes {
    request: u64,
    reply: u64,
}

impl ConnectionOpening {
    pub fn new(call: &ResolvedCall) -> Self {
        // The time that `accept` waited for a client is not the connection's.
        let started_ns = call.end_ns().saturating_sub(call.work_ns as u64);
        Self {
            started_ns: started_ns.max(call.start_ns),
            fd: call.raw.returned().unwrap_or(0) as i32,
            ..Self::default()
        }
    }

    /// Adds a call, and the step since the previous one.
    pub fn add(&mut self, call: &ResolvedCall, previous_ns: u64) {
        let from_ns = call.start_ns.max(self.started_ns);
        let duration_ns = match call.op {
            // A wait for the peer's first message may be as long as the peer likes.
            Op::Wait | Op::Read if !self.awaits_network => call.work_ns as u64,
            _ => call.end_ns().saturating_sub(from_ns),
        };
        if self.awaits_network {
            self.network_ns = self.network_ns.max(call.blocked_ns);
        }
        self.step(previous_ns, from_ns);
        self.time_ns = self.time_ns.saturating_add(duration_ns);
    }

    /// The first transfer has come, after so many other calls.
    pub fn finish(&mut self, transfer: &ResolvedCall, previous_ns: u64, calls: usize) {
        self.step(previous_ns, transfer.start_ns);
        self.calls = calls;
        self.first_transfer_ns = transfer.end_ns();
    }

    fn step(&mut self, from_ns: u64, until_ns: u64) {
        let longest_ns = if self.awaits_network || self.worker.is_some() {
            LONGEST_SLOW_STEP_NS
        } else {
            LONGEST_STEP_NS
        };
        let step_ns = until_ns.saturating_sub(from_ns.max(self.started_ns));
        let step_ns = step_ns.min(longest_ns);
        if self.awaits_network {
            self.network_ns = self.network_ns.max(step_ns);
        }
        self.time_ns = self.time_ns.saturating_add(step_ns);
    }
}

impl Channel {
    /// Recognises PostgreSQL on any port, by its first exchanges. Another protocol may send a
    /// number and get a byte back too, but it then goes on doing so.
    pub fn identify_by_sizes(&mut self) {
        if self.endpoint.service != PeerService::Unknown || self.opening.is_none() {
            return;
        }
        let is_other = |sizes| sizes != POSTGRES_TLS_QUESTION;
        let questions = self.sizes().position(is_other);
        if matches!(questions, Some(1..=MOST_POSTGRES_QUESTIONS)) {
            self.endpoint.service = PeerService::Postgres;
        }
    }

    /// Reports a connection that has closed. `startup` has the other calls of its worker process.
    pub fn report_reconnection(
        &self,
        opening: ConnectionOpening,
        startup: &[HeldCall],
        report: Reporter,
    ) {
        let handshake = self.handshake_exchanges();
        let first_request = self.held_exchanges.get(handshake);
        let first_request = first_request.filter(|_| handshake > 0);
        let (opening_calls, ready_ns) = match first_request {
            Some(request) if self.endpoint.role == EndpointRole::Client => {
                (request.first_call, request.started_ns)
            }
            // A server's exchange ends with the next request, which is not part of the handshake.
            Some(_) => {
                let last = &self.held_exchanges[handshake - 1];
                (last.first_call + last.writes as usize, last.sent_ns)
            }
            None => (opening.calls, opening.first_transfer_ns),
        };
        let (in_use, closing) = self.calls.split_at(self.calls_until_closing);
        let (before_use, used) = in_use.split_at(opening_calls.min(in_use.len()));

        let has_lookups = !opening.lookups.calls.is_empty();
        let mut calls = opening.lookups.calls;
        calls.extend(before_use);
        calls.extend(closing);
        let is_before_use =
            |call: &&HeldCall| used.first().is_none_or(|first| call.precedes(first));
        calls.extend(startup.iter().filter(is_before_use));

        let closing_ns: f64 = closing.iter().map(|call| call.work_ns).sum();
        // A stall in the handshake counts for another rule.
        let stalls = self.held_exchanges.iter().take(handshake);
        let stalled_ns = stalls
            .filter(|exchange| exchange.has_stalled)
            .map(|exchange| exchange.answered_ns.saturating_sub(exchange.started_ns))
            .fold(0, u64::saturating_add);
        let handshake_ns = ready_ns.saturating_sub(opening.first_transfer_ns);
        let setup_ns = (opening.time_ns)
            .saturating_add(opening.lookups.time_ns)
            .saturating_add(handshake_ns.saturating_sub(stalled_ns))
            .saturating_add(self.unseen_setup_ns(opening.time_ns, handshake_ns, ready_ns))
            .saturating_add(closing_ns as u64);
        let started_ns = opening.started_ns.saturating_sub(opening.lookups.time_ns);
        report(ExchangeEvent::Reconnection(Reconnection {
            endpoint: &self.endpoint,
            calls: &calls,
            lifetime: started_ns..self.last_call_ns,
            setup_ns,
            has_lookups,
            has_handshake: first_request.is_some(),
            worker: opening.worker,
        }));
    }

    /// The set-up that lies within its first requests, taken to be half of their time at most.
    fn unseen_setup_ns(&self, opening_ns: u64, handshake_ns: u64, ready_ns: u64) -> u64 {
        if handshake_ns > 0 && self.endpoint.service == PeerService::Postgres {
            // A new backend has yet to read the catalogues that its statements need.
            return handshake_ns.min(self.last_call_ns.saturating_sub(ready_ns)) / 2;
        }
        match self.held_exchanges.first() {
            // The server has yet to wake and accept, which costs about what connecting did.
            Some(first) if handshake_ns == 0 && self.endpoint.role == EndpointRole::Client => {
                let accepting_ns = opening_ns.saturating_add(first.runnable_ns);
                accepting_ns.min(first.answered_ns.saturating_sub(first.started_ns) / 2)
            }
            _ => 0,
        }
    }

    /// Each request so far with its reply, whichever end this is.
    fn sizes(&self) -> impl Iterator<Item = Sizes> {
        let is_client = self.endpoint.role == EndpointRole::Client;
        let mut last_received = self.bytes_unasked;
        let sizes_of = move |exchange: &Exchange| {
            let earlier = std::mem::replace(&mut last_received, exchange.bytes_received);
            let (request, reply) = if is_client {
                (exchange.bytes_sent, exchange.bytes_received)
            } else {
                (earlier, exchange.bytes_sent)
            };
            Sizes { request, reply }
        };
        self.held_exchanges.iter().map(sizes_of)
    }

    /// How many of its first exchanges only made it ready for use.
    fn handshake_exchanges(&self) -> usize {
        match self.endpoint.service {
            PeerService::Postgres => self.postgres_login().unwrap_or(0),
            // The server greets, and the client logs in.
            PeerService::Mysql if self.endpoint.role == EndpointRole::Client => 1,
            PeerService::Mysql => 2,
            _ => usize::from(self.begins_with_tls()),
        }
    }

    fn postgres_login(&self) -> Option<usize> {
        let mut follows_question = false;
        for (index, sizes) in self.sizes().take(LONGEST_HANDSHAKE).enumerate() {
            let is_tls = follows_question && sizes.is_tls_hello();
            if sizes.reply >= POSTGRES_SETTINGS_BYTES && !is_tls {
                return Some(index + 1);
            }
            follows_question = sizes == POSTGRES_TLS_QUESTION;
        }
        None
    }

    fn begins_with_tls(&self) -> bool {
        let is_mark = |call: &HeldCall| {
            call.bytes == TLS_HEADER_BYTES || TLS_FINISHED_BYTES.contains(&call.bytes)
        };
        let port = self.listener().and_then(|address| address.port());
        self.sizes().next().is_some_and(Sizes::is_tls_hello)
            && (matches!(port, Some(443 | 8443)) || self.calls.iter().any(is_mark))
    }
}

impl Sizes {
    fn is_tls_hello(self) -> bool {
        TLS_HELLO_BYTES.contains(&self.request) && TLS_CERTIFICATE_BYTES.contains(&self.reply)
    }
}
