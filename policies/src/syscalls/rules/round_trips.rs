//! Many small exchanges on one connection, each begun only when the last is over.
//!
//! Every server that is asked and answers looks like this, and most are healthy. So the rule speaks
//! only where someone can send more at once: to a client that takes its turns one at a time, and at
//! either end of a protocol that is known to have pipelines or batches.
//!
//! A batch saves an exchange's fixed cost: the calls and wake-ups at both ends, and the network's
//! delay. The rest of the wait is the peer's own work, of which the trace can promise nothing.

use cordon_analysis::{FileId, RunFacts};
use cordon_model::syscalls::Candidate;
use cordon_model::{Op, Syscall};

use crate::syscalls::context::{Delay, HeldCall, Occurrence, RuleContext};
use crate::syscalls::exchanges::{
    EndpointRole, ExchangeEvent, PeerService, RoundTrip, is_web_program, settle_wall_times,
};
use crate::syscalls::fix::Fix;
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};

pub const RULE: RuleDefinition = RuleDefinition {
    min_occurrences: 50,
    ..RuleDefinition::of::<RoundTrips>(
        "round-trips",
        "Small requests go one at a time, and each waits for the reply to the last.",
    )
    .for_exchanges()
};

const INDEPENDENT: &str = "the requests do not depend on one another's replies";
const PIPELINE: Fix = Fix::new(
    "pipeline",
    "Send many requests before reading their replies, or ask for many items in one request.",
)
.only_if(INDEPENDENT);
const REDIS: Fix = Fix::new(
    "pipeline",
    "Have the client pipeline its commands (pipeline(), redis-cli --pipe, redis-benchmark -P), or \
     use MGET, MSET or a script.",
)
.only_if(INDEPENDENT);
const MEMCACHED: Fix = Fix::new(
    "batch",
    "Have the client get many keys at once (get_multi), and send its sets with noreply or in a \
     pipeline.",
)
.only_if(INDEPENDENT);
const POSTGRES: Fix = Fix::new(
    "batch",
    "Have the client do more in each statement (a multi-row INSERT, COPY, a join or = ANY), or \
     send several at once in libpq's pipeline mode.",
)
.only_if(INDEPENDENT);
const MYSQL: Fix = Fix::new(
    "batch",
    "Have the client do more in each statement: a multi-row INSERT, LOAD DATA, a join or IN (...).",
)
.only_if(INDEPENDENT);
const WEB: Fix = Fix::new(
    "overlap",
    "Make several requests at once, on more connections or by HTTP/2, or use a request that takes \
     many items.",
)
.only_if(INDEPENDENT);
const HELPER: Fix = Fix::new(
    "batch",
    "Give the helper process many items in each message, or keep writing while its replies are \
     read.",
)
.only_if(INDEPENDENT);

/// Beyond this, moving the data costs about as much as the exchange.
const MOST_BYTES: u64 = 8 << 10;
/// A peer that takes longer has a large job to do, or is waiting for an event itself.
const LONGEST_WORK_NS: u64 = 200_000_000;
/// A descriptor of unknown kind that gives this many bytes for as many may be an eventfd.
const EVENTFD_BYTES: u64 = 8;
/// Savings are for batches of this many.
const BATCH: u64 = 32;
/// The peer's calls and wake-up are taken to cost what this end's do.
const ENDS: f64 = 2.0;
/// Exchanges that take less of the run than this, or in a log less of the calls, are not the cause.
const LEAST_SHARE: f64 = 0.25;
/// A server's waits may be its clients' pauses, so its saving must be this share of its busy time.
const LEAST_SERVER_SHARE: f64 = 0.1;
/// Where the fixed cost is less of the time than this, the peer's work decides what a batch saves.
const LEAST_FIXED_SHARE: f64 = 1.0 / 3.0;

#[derive(Default)]
struct RoundTrips {
    /// Those that were reported, by their end and by whether their protocol is known.
    at_clients: u64,
    at_servers: u64,
    of_data_stores: u64,
    /// Those that were left out because they ran side by side, or have a plainer fix.
    passed_over: u64,
    /// A client's latest exchange.
    latest: Option<LatestExchange>,
    /// Scratch space.
    calls: Vec<HeldCall>,
}

struct LatestExchange {
    file: FileId,
    answered_ns: u64,
}

impl ConsolidationRule for RoundTrips {
    fn traffic(&mut self, traffic: &ExchangeEvent, context: &mut RuleContext) {
        let ExchangeEvent::RoundTrip(trip) = traffic else {
            return;
        };
        let RoundTrip {
            endpoint, exchange, ..
        } = trip;
        let bytes = exchange.bytes_sent.saturating_add(exchange.bytes_received);
        let waited_ns = exchange.answered_ns.saturating_sub(exchange.started_ns);
        let is_brief = waited_ns.saturating_sub(endpoint.network_ns) <= LONGEST_WORK_NS;
        let may_be_batched = bytes <= MOST_BYTES && is_brief && !exchange.is_paced;
        if may_be_batched && endpoint.service.is_data_store() {
            self.of_data_stores += 1;
            self.report(trip, context);
        } else if self.takes_turns(trip) && may_be_batched {
            self.report(trip, context);
        } else if exchange.writes == 1 {
            // Asking and answering is no pattern, and must not be mined as a frequent sequence.
            for call in trip.calls.iter().filter(|call| call.bytes > 0) {
                context.claim(&[*call]);
            }
        }
    }

    fn review(&self, mut candidate: Candidate, run: RunFacts) -> Option<Candidate> {
        let reported = self.at_clients + self.at_servers;
        if 2 * self.of_data_stores < reported && 2 * self.passed_over > reported {
            return None;
        }
        settle_wall_times(&mut candidate, run);
        let Some(run_ns) = run.cost.run_ns else {
            let least_calls = LEAST_SHARE * run.summary.total_calls() as f64;
            return (candidate.calls_saved as f64 >= least_calls).then_some(candidate);
        };

        let spent_ns = candidate.wall_spent_ns? as f64;
        let saved_ns = candidate.wall_saved_ns.unwrap_or(0) as f64;
        if self.at_servers > self.at_clients {
            // A server may have been traced for long before its clients came, and after.
            let busy_ns = run.summary.busy_ns.unwrap_or(run_ns).min(run_ns) as f64;
            return (saved_ns >= LEAST_SERVER_SHARE * busy_ns).then_some(candidate);
        }
        if spent_ns < LEAST_SHARE * run_ns as f64 {
            return None;
        }
        if saved_ns < LEAST_FIXED_SHARE * spent_ns {
            candidate.wall_saved_ns = None;
            candidate.time_saved_ns = None;
        }
        Some(candidate)
    }
}

impl RoundTrips {
    /// Whether this is a client's exchange, with no other going on and nothing plainer to fix.
    fn takes_turns(&mut self, trip: &RoundTrip) -> bool {
        let RoundTrip {
            endpoint, exchange, ..
        } = trip;
        let is_client = match endpoint.role {
            EndpointRole::Client => !is_web_program(&endpoint.owner.comm),
            EndpointRole::Server => false,
            EndpointRole::Unknown => {
                let sizes = [exchange.bytes_sent, exchange.bytes_received];
                endpoint.wrote_first && !exchange.waited_in_epoll && sizes != [EVENTFD_BYTES; 2]
            }
        };
        // Splitting a message, or changing an epoll for each, has a fix that needs no condition.
        let is_wasteful = exchange.epoll_changes > 0 || (exchange.writes > 1 && !is_client);
        if !is_client {
            self.passed_over += u64::from(is_wasteful && endpoint.peer_is_traced);
            return false;
        }

        let file = endpoint.file.id;
        let previous = self.latest.replace(LatestExchange {
            file,
            answered_ns: exchange.answered_ns,
        });
        let overlaps = previous.is_some_and(|previous| {
            // With no clock, any other connection may have been busy meanwhile.
            let may_overlap =
                exchange.started_ns == 0 || previous.answered_ns > exchange.started_ns;
            previous.file != file && may_overlap
        });
        self.passed_over += u64::from(overlaps || is_wasteful);
        !overlaps && !is_wasteful
    }

    fn report(&mut self, trip: &RoundTrip, context: &mut RuleContext) {
        let RoundTrip {
            endpoint, exchange, ..
        } = trip;
        let Some(sequence) = outline(trip.calls) else {
            return;
        };
        self.calls.clear();
        for &call in trip.calls {
            // Another protocol may have no batches, so a rule with a surer fix keeps its calls.
            if endpoint.service.is_data_store() || context.is_free(&call) {
                // The site to show is where the requests are made, and not the event loop.
                let is_transfer = call.bytes > 0;
                self.calls.push(if is_transfer {
                    call
                } else {
                    call.without_site()
                });
            }
        }
        let calls = &self.calls[..];
        let is_server = endpoint.role == EndpointRole::Server;
        let kept_share = 1.0 / BATCH as f64;
        let work_ns: f64 = calls.iter().map(|call| call.work_ns).sum();
        let starts_batch = (self.at_clients + self.at_servers).is_multiple_of(BATCH);
        let occurrence = Occurrence {
            fix: fix_for(endpoint.service),
            sequence: &sequence,
            calls,
            owner: &endpoint.owner,
            file: Some(&endpoint.file.name),
            calls_saved: if starts_batch { 0 } else { calls.len() as u64 },
            saved_ns: endpoint.is_timed.then_some(work_ns * (1.0 - kept_share)),
        };
        if is_server && endpoint.peer_is_traced {
            return context.report_other_end(occurrence);
        }
        self.at_servers += u64::from(is_server);
        self.at_clients += u64::from(!is_server);

        // A traced peer's syncs have a rule of their own.
        let synced_ns = if is_server { 0 } else { exchange.synced_ns };
        let during = exchange.started_ns..exchange.answered_ns.saturating_sub(synced_ns);
        let own_ns = work_ns + exchange.runnable_ns as f64;
        let fixed_ns = ENDS * own_ns + endpoint.network_ns as f64;
        let fixed_ns = fixed_ns.min(during.end.saturating_sub(during.start) as f64);
        let delay = Delay {
            during,
            saved_ns: endpoint.is_timed.then_some(fixed_ns * (1.0 - kept_share)),
            other_work_ns: 0.0,
        };
        context.report_cause(occurrence, delay);
    }
}

/// The calls that send and that receive.
fn outline(calls: &[HeldCall]) -> Option<[Syscall; 2]> {
    let is_read = |call: &&HeldCall| call.syscall.signature().op == Op::Read;
    Some([calls.first()?.syscall, calls.iter().rfind(is_read)?.syscall])
}

fn fix_for(service: PeerService) -> &'static Fix {
    match service {
        PeerService::Postgres => &POSTGRES,
        PeerService::Mysql => &MYSQL,
        PeerService::Redis => &REDIS,
        PeerService::Memcached => &MEMCACHED,
        PeerService::Web => &WEB,
        PeerService::Helper => &HELPER,
        PeerService::Unknown => &PIPELINE,
    }
}
