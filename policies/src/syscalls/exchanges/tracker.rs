//! Finds the connection that each call belongs to.

use cordon_analysis::bounded::Recent;
use cordon_analysis::{FileId, ResolvedCall, TracedFile};
use cordon_model::linux::MSG_PEEK;
use cordon_model::syscalls::calibration::Calibration;
use cordon_model::{FileKind, Op, ProcessId, ThreadId, Timeout};
use rustc_hash::FxHashMap;

use super::channel::{Channel, Exchange, LEAST_PAUSE_NS, StallSigns, runnable_ns};
use super::lookups::is_on_lookup_file;
use super::process::{FinishedWait, NetworkProcess, is_standard, may_talk_to_helper};
use super::stalls::StallJudge;
use super::{EndpointRole, ExchangeEvent, PeerService, Reporter, RoundTrip, Stall, StallCause};
use crate::syscalls::context::HeldCall;
use crate::syscalls::socket_calls::SocketCall;

mod lifecycle;

/// A connection with no more exchanges than this is brief. TLS, a log-in and a transaction of seven
/// statements take 13.
const FEW_EXCHANGES: u64 = 20;
/// A thread that takes longer than this to begin its next exchange is not held up by them.
const LONGEST_THOUGHT_NS: u64 = 10_000_000;
/// A busy event loop never waits long, but it does wait this often during a stall.
const BUSY_LOOP_WAITS: u64 = 3;

/// Follows every connection, and reports its exchanges.
#[derive(Default)]
pub struct ExchangeTracker {
    channels: FxHashMap<FileId, Box<Channel>>,
    processes: FxHashMap<ProcessId, NetworkProcess>,
    /// The children that were forked for a connection, and whose every call is held.
    starting: Vec<ProcessId>,
    listeners: Recent<Listener, 256>,
    /// For each peer, how many brief connections have closed and not yet been replaced.
    closed_connections: Recent<u32, 1024>,
    stalls: StallJudge,
    /// The time that all processes have spent in syncs.
    synced_ns: u64,
    /// The thread that slept last, until it next ends an exchange.
    sleeper: Option<ThreadId>,
}

/// What is known of an address on this host that a server listens on.
#[derive(Clone, Copy, Default)]
struct Listener {
    /// The connections that it accepts inherit this.
    no_delay: Option<bool>,
    /// Known if its server is traced.
    service: Option<PeerService>,
    /// The connections of traced clients whose other end has yet to show.
    unmatched_clients: u32,
}

impl ExchangeTracker {
    pub fn call(&mut self, call: &ResolvedCall, costs: &Calibration, report: Reporter) {
        if call.serial_in_process == 1 {
            self.adopt_connection(call);
        }
        let is_on_connection = match (call.op, call.file) {
            (Op::Wait, _) => self.wait(call),
            (Op::Other, Some(_)) if call.polled_file.is_some() => self.change_epoll(call),
            (Op::Socket | Op::Accept, Some(file)) => self.open(call, file),
            (_, Some(file)) if may_be_channel(call, file) => {
                self.call_on_channel(call, costs, report);
                true
            }
            (Op::Spawn, _) => self.spawn(call),
            _ => {
                self.note_other(call);
                false
            }
        };
        if !is_on_connection && !self.starting.is_empty() {
            self.hold_startup(call);
        }
    }

    pub fn process_done(&mut self, process: ProcessId) {
        self.processes.remove(&process);
        self.starting.retain(|&child| child != process);
    }

    fn note_other(&mut self, call: &ResolvedCall) {
        match call.op {
            Op::Sync => self.synced_ns = self.synced_ns.saturating_add(call.blocked_ns),
            Op::Sleep => {
                self.sleeper = Some(call.raw.thread);
                let asked_ns = match call.raw.timeout() {
                    Some(Timeout::After(asked_ns)) => asked_ns,
                    _ => 0,
                };
                let length_ns = call.raw.duration_ns.unwrap_or(asked_ns);
                self.stalls.note_sleep(call.start_ns, length_ns);
            }
            _ if is_on_lookup_file(call) && !self.starting.contains(&call.process) => {
                let process = self.processes.entry(call.process).or_default();
                process.lookups.add_call(call);
            }
            _ => {}
        }
    }

    /// Like the other methods that return a `bool`, this says whether a channel has the call.
    fn wait(&mut self, call: &ResolvedCall) -> bool {
        let kind = SocketCall::of(call.raw.syscall);
        if !kind.waits_for_descriptors() {
            return false;
        }
        let polled = call.polled_file;
        if let Some(channel) = polled.and_then(|file| self.channels.get_mut(&file.id))
            && (channel.bytes == 0 || channel.endpoint.file.kind == FileKind::Datagram)
        {
            channel.add_call(call);
            return true;
        }

        let process = self.processes.entry(call.process).or_default();
        process.waits.calls += 1;
        process.waits.blocked_ns = process.waits.blocked_ns.saturating_add(call.blocked_ns);
        if call.raw.returned() > Some(0) {
            process.wait = Some(FinishedWait {
                call: HeldCall::of(call),
                end_ns: call.end_ns(),
                runnable_ns: runnable_ns(call),
                is_epoll: kind == SocketCall::EpollWait,
            });
        }
        true
    }

    fn change_epoll(&mut self, call: &ResolvedCall) -> bool {
        let watched = call.polled_file;
        let Some(channel) = watched.and_then(|file| self.channels.get_mut(&file.id)) else {
            return false;
        };
        channel.exchange.epoll_changes = channel.exchange.epoll_changes.saturating_add(1);
        channel.add_call(call);
        true
    }

    fn call_on_channel(&mut self, call: &ResolvedCall, costs: &Calibration, report: Reporter) {
        let Some(file) = call.file else { return };
        let is_read = call.op == Op::Read;
        let is_peek = is_read && call.raw.args.flags & MSG_PEEK != 0;
        let is_transfer = call.bytes() > 0 && !is_peek && file.kind != FileKind::Datagram;

        let mut id = file.id;
        if file.kind == FileKind::Pipe {
            let process = self.processes.entry(call.process).or_default();
            let pair = process.pipes.pair(id, !is_read);
            let Some(pair) = pair.filter(|_| process.has_forked) else {
                return;
            };
            id = pair;
        }
        let channel = match self.channels.get_mut(&id) {
            Some(channel) => channel,
            None if id == file.id => match self.find_late(call, is_transfer) {
                Some(channel) => self.channels.entry(id).or_insert(channel),
                None => return,
            },
            None => return,
        };

        if matches!(call.op, Op::Seek | Op::Sync) && call.raw.errno().is_none() {
            // A descriptor of unknown kind has turned out to be a file.
            self.channels.remove(&id);
        } else if !is_transfer {
            channel.add_call(call);
            if !is_read {
                self.configure(call, id);
            }
        } else if is_read {
            let process = self.processes.entry(call.process).or_default();
            if channel.exchange.writes >= 2 && channel.exchange.bytes_received == 0 {
                channel.signs.was_awaited = was_awaited(call, &channel.signs, process);
            }
            channel.add_read(call, process.wait.take(), self.synced_ns);
        } else {
            if channel.exchange.bytes_received > 0 {
                let has_slept = self.sleeper.take_if(|thread| *thread == call.raw.thread);
                let thought_ns = call.start_ns.saturating_sub(channel.exchange.answered_ns);
                let is_slow = call.raw.duration_ns.is_some() && thought_ns > LONGEST_THOUGHT_NS;
                channel.exchange.is_paced = has_slept.is_some() || is_slow;
                find_peer(channel, &mut self.listeners);
                report_stall(channel, &mut self.stalls, call.start_ns, costs, report);
                finish_exchange(channel, report);
            }
            channel.add_write(call, self.synced_ns);
            if channel.exchange.writes >= 2 {
                channel.signs.waits_before = self.processes.entry(call.process).or_default().waits;
            }
        }
    }
}

fn may_be_channel(call: &ResolvedCall, file: &TracedFile) -> bool {
    match file.kind {
        FileKind::Stream | FileKind::Connection | FileKind::Datagram => true,
        FileKind::Pipe => may_talk_to_helper(call, file.kind),
        FileKind::Unknown => {
            let is_positioned = matches!(call.op, Op::ReadAt | Op::WriteAt);
            !is_positioned && (!is_standard(call) || call.raw.syscall.signature().is_for_sockets)
        }
        FileKind::Named | FileKind::Notifier => false,
    }
}

/// Whether the process waited between its last write and this read, in any of its threads.
fn was_awaited(read: &ResolvedCall, signs: &StallSigns, process: &NetworkProcess) -> bool {
    let (now, before) = (process.waits, signs.waits_before);
    let blocked_ns = now.blocked_ns.saturating_sub(before.blocked_ns);
    read.blocked_ns.max(blocked_ns) >= LEAST_PAUSE_NS
        || now.calls.saturating_sub(before.calls) >= BUSY_LOOP_WAITS
}

/// Learns whether the other end is traced. Either end may be the first to show, so this is asked
/// again at each of the first few exchanges.
///
/// The trace seldom shows a client's own port, so the ends are matched by count: each connection of
/// a traced client stands for one of the server's.
fn find_peer(channel: &mut Channel, listeners: &mut Recent<Listener, 256>) {
    if channel.finished_exchanges > FEW_EXCHANGES || channel.endpoint.peer_is_traced {
        return;
    }
    let Some(address) = channel.listener() else {
        return;
    };
    let is_on_this_host = address.is_on_this_host();
    let key = address.listener_key();
    let mut listener = listeners.get(key).unwrap_or_default();
    // A client's `connect` has shown by the end of its first exchange.
    let is_settled = channel.opening.is_some() && channel.finished_exchanges > 0;
    let may_match = !is_settled && channel.is_local() != Some(false);
    let endpoint = &mut channel.endpoint;
    if endpoint.role == EndpointRole::Server && may_match && listener.unmatched_clients > 0 {
        endpoint.peer_is_traced = true;
        listener.unmatched_clients -= 1;
        listeners.insert(key, listener);
    } else if endpoint.role == EndpointRole::Client
        && is_on_this_host
        && let Some(service) = listener.service
    {
        endpoint.peer_is_traced = true;
        if endpoint.service == PeerService::Unknown {
            endpoint.service = service;
        }
    }
}

/// Reports the exchange if it stalled, and then drops its calls, so that no other rule has them.
fn report_stall(
    channel: &mut Channel,
    judge: &mut StallJudge,
    next_ns: u64,
    costs: &Calibration,
    report: Reporter,
) {
    let Some(finding) = judge.judge(channel, next_ns, costs) else {
        return;
    };
    let first_call = channel.exchange.first_call.min(channel.calls_until_closing);
    let is_by_peer = finding.cause == StallCause::Peer;
    let mut calls: Vec<_> = (channel.calls)
        .drain(first_call..channel.calls_until_closing)
        .collect();
    calls.retain(|call| call.bytes > 0 && (call.syscall.signature().op == Op::Read) == is_by_peer);
    channel.calls_until_closing = first_call;
    channel.exchange.has_stalled = true;
    report(ExchangeEvent::Stall(Stall {
        endpoint: &channel.endpoint,
        cause: finding.cause,
        calls: &calls,
        during: finding.during,
        stalled_ns: finding.stalled_ns,
    }));
}

/// Holds the exchange while its connection may yet turn out brief, and else reports it with all
/// that were held.
fn finish_exchange(channel: &mut Channel, report: Reporter) {
    let exchange = channel.exchange;
    if channel.is_at_first_exchange() && channel.signs.has_durations {
        channel.first_exchange_ns = Some(exchange.answered_ns.saturating_sub(exchange.started_ns));
    }
    channel.last_answered_ns = exchange.answered_ns;
    channel.held_exchanges.push(exchange);
    channel.exchange = Exchange::default();
    channel.signs = StallSigns::default();
    channel.finished_exchanges += 1;
    channel.identify_by_sizes();
    if channel.finished_exchanges <= FEW_EXCHANGES {
        return;
    }

    channel.opening = None;
    for (index, exchange) in channel.held_exchanges.iter().enumerate() {
        let next = channel.held_exchanges.get(index + 1);
        let end = next.map_or(channel.calls.len(), |next| next.first_call);
        if !exchange.has_stalled
            && let Some(calls) = channel.calls.get(exchange.first_call..end)
        {
            report(ExchangeEvent::RoundTrip(RoundTrip {
                endpoint: &channel.endpoint,
                exchange,
                calls,
            }));
        }
    }
    channel.held_exchanges.clear();
    channel.calls.clear();
    channel.calls_until_closing = 0;
}
