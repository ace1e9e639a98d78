//! A new connection to one peer for each exchange, or for each few.
//!
//! The finding takes in all that a kept connection would do only once: the lookups, the socket's
//! set-up, a handshake, a server's new worker, and the close. `exchanges/setup.rs` measures them.

use cordon_analysis::RunFacts;
use cordon_model::syscalls::Candidate;
use cordon_model::{Op, Syscall};

use crate::syscalls::context::{Delay, Occurrence, RuleContext};
use crate::syscalls::exchanges::{
    EndpointRole, ExchangeEvent, PeerService, Reconnection, Worker, settle_wall_times,
};
use crate::syscalls::fix::Fix;
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};

pub const RULE: RuleDefinition = RuleDefinition::of::<ConnectPerRequest>(
    "connect-per-request",
    "A connection is made for a request or a few, closed, and made again{extras}.",
)
.for_exchanges();

const KEEP_OPEN: Fix = Fix::new(
    "keep-connection",
    "Connect once and use that connection again, or keep a pool. For HTTP that is keep-alive: \
     share one client or agent, send no `Connection: close`, and read each reply to its end. In \
     Go, leave DisableKeepAlives off and raise MaxIdleConnsPerHost.",
);
const KEEP_OPEN_IN_PYTHON: Fix = Fix::new(
    "keep-connection",
    "Connect once and use that connection again. For HTTP, keep one requests.Session, httpx.Client \
     or http.client.HTTPConnection: urlopen and requests.get connect each time.",
);
const UPSTREAM: Fix = Fix::new(
    "upstream-keepalive",
    "Keep connections to the upstream open: `keepalive 32;` in an upstream block, with \
     `proxy_http_version 1.1;` and `proxy_set_header Connection \"\";`, or `fastcgi_keep_conn on;`.",
);
const POSTGRES_POOL: Fix = Fix::new(
    "pool",
    "Keep database connections open, in the program's own pool or in PgBouncer: PostgreSQL starts \
     a process for each. For pgbench, leave out -C.",
);
const POOL: Fix = Fix::new(
    "pool",
    "Make one client for the database or cache, with its pool of connections, and share it.",
);
const CLIENTS_STAY: &str = "its clients can keep their connections";
const SERVE_KEPT: Fix = Fix::new(
    "keep-alive",
    "Have the clients keep their connections, and let the server allow it. For HTTP that is \
     keep-alive: HTTP/1.1, and no `Connection: close` from either end.",
)
.only_if(CLIENTS_STAY);
const SERVE_KEPT_OR_POOL: Fix = Fix::new(
    "keep-alive",
    "Have the clients keep their connections (for HTTP, keep-alive), and serve them from a pool of \
     workers that is started once.",
)
.only_if(CLIENTS_STAY);

/// How many connections there were, and how many of them had each further cost.
#[derive(Default)]
struct ConnectPerRequest {
    connections: u64,
    lookups: u64,
    handshakes: u64,
    threads: u64,
    processes: u64,
    /// Scratch space.
    sequence: Vec<Syscall>,
    /// For the server's end of the same connections.
    client_fix: Option<&'static Fix>,
}

impl ConsolidationRule for ConnectPerRequest {
    fn traffic(&mut self, traffic: &ExchangeEvent, context: &mut RuleContext) {
        let ExchangeEvent::Reconnection(connection) = traffic else {
            return;
        };
        let endpoint = connection.endpoint;
        let is_other_end = endpoint.role == EndpointRole::Server && endpoint.peer_is_traced;
        let fix = match endpoint.role {
            EndpointRole::Client => *self.client_fix.insert(client_fix(connection)),
            _ if is_other_end => self.client_fix.unwrap_or(server_fix(connection)),
            _ => server_fix(connection),
        };
        self.count(connection, is_other_end);
        self.outline(connection);

        // The time of a call under strace is mostly strace's own.
        let work_ns: f64 = connection.calls.iter().map(|call| call.work_ns).sum();
        let tracing_ns = connection.calls.len() as f64 * context.costs.tracer.added_ns;
        let setup_ns = (connection.setup_ns as f64 - tracing_ns).max(0.0);
        let occurrence = Occurrence {
            fix,
            sequence: &self.sequence,
            calls: connection.calls,
            owner: &endpoint.owner,
            file: Some(&endpoint.file.name),
            calls_saved: connection.calls.len() as u64,
            saved_ns: endpoint.is_timed.then_some(work_ns),
        };
        if is_other_end {
            return context.report_other_end(occurrence);
        }
        let delay = Delay {
            during: connection.lifetime.clone(),
            saved_ns: endpoint.is_timed.then_some(setup_ns),
            other_work_ns: 0.0,
        };
        context.report_cause(occurrence, delay);
    }

    fn review(&self, mut candidate: Candidate, run: RunFacts) -> Option<Candidate> {
        settle_wall_times(&mut candidate, run);
        candidate.advice = candidate.advice.replace("{extras}", &self.extras());
        Some(candidate)
    }
}

impl ConnectPerRequest {
    fn count(&mut self, connection: &Reconnection, is_other_end: bool) {
        self.threads += u64::from(connection.worker == Some(Worker::Thread));
        self.processes += u64::from(connection.worker == Some(Worker::Process));
        if !is_other_end {
            self.connections += 1;
            self.lookups += u64::from(connection.has_lookups);
            self.handshakes += u64::from(connection.has_handshake);
        }
    }

    /// Makes the sequence of the first call of each kind that marks a connection's life.
    fn outline(&mut self, connection: &Reconnection) {
        let steps: &[Op] = match connection.endpoint.role {
            EndpointRole::Client => &[Op::Socket, Op::Connect, Op::Close],
            _ => &[Op::Accept, Op::Spawn, Op::Close],
        };
        self.sequence.clear();
        for &op in steps {
            let mut syscalls = connection.calls.iter().map(|call| call.syscall);
            let first = syscalls.find(|syscall| syscall.signature().op == op);
            self.sequence.extend(first);
        }
    }

    /// What most of the connections cost beside themselves, as the end of a sentence.
    fn extras(&self) -> String {
        let counted = [
            (self.lookups, "a name lookup"),
            (self.handshakes, "a handshake (TLS or a log-in)"),
            (self.threads, "a new thread"),
            (self.processes, "a new process"),
        ];
        let usual = counted
            .iter()
            .filter(|(count, _)| 2 * count > self.connections);
        let words: Vec<_> = usual.map(|&(_, words)| words).collect();
        match &words[..] {
            [] => String::new(),
            [only] => format!(", each time with {only}"),
            [most @ .., last] => format!(", each time with {} and {last}", most.join(", ")),
        }
    }
}

fn client_fix(connection: &Reconnection) -> &'static Fix {
    let comm = &connection.endpoint.owner.comm;
    match connection.endpoint.service {
        PeerService::Postgres => &POSTGRES_POOL,
        service if service.is_data_store() => &POOL,
        _ if comm == "nginx" => &UPSTREAM,
        _ if comm.starts_with("python") => &KEEP_OPEN_IN_PYTHON,
        _ => &KEEP_OPEN,
    }
}

fn server_fix(connection: &Reconnection) -> &'static Fix {
    match connection.endpoint.service {
        PeerService::Postgres => &POSTGRES_POOL,
        service if service.is_data_store() => &POOL,
        _ if connection.worker.is_some() => &SERVE_KEPT_OR_POOL,
        _ => &SERVE_KEPT,
    }
}
