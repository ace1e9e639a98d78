//! A message that is written in two pieces, of which the second waits for the peer's delayed ACK.
//! `exchanges/stalls.rs` tells these from other pauses.

use cordon_analysis::RunFacts;
use cordon_model::syscalls::Candidate;

use crate::syscalls::context::{Delay, Occurrence, RuleContext};
use crate::syscalls::exchanges::{EndpointRole, ExchangeEvent, Stall, StallCause};
use crate::syscalls::fix::Fix;
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};
use crate::syscalls::timing::drop_empty_times;

pub const RULE: RuleDefinition = RuleDefinition {
    // Each takes so long that a few matter.
    min_occurrences: 5,
    ..RuleDefinition::of::<NagleStall>(
        "nagle-stall",
        "A message goes out in pieces. Nagle's algorithm holds the second until the first is \
         acknowledged, and the receiver delays that ACK: 40 ms a request.",
    )
    .for_exchanges()
};

const USUAL_DELAY: &str = "40 ms a request";
const LONG_DELAY: &str = "200 ms a request";
/// Between the two.
const LEAST_LONG_DELAY_NS: u64 = 100_000_000;

const NO_DELAY: Fix = Fix::new(
    "nodelay",
    "Set TCP_NODELAY on the socket, or send each message with one write or writev. Over TLS, each \
     record is a write.",
);
const NO_DELAY_IF_WAITING: Fix =
    NO_DELAY.only_if("the peer was waiting for the rest of each message");
const NO_DELAY_IN_PYTHON: Fix = Fix::new(
    "nodelay",
    "Set TCP_NODELAY on each connection, or send the headers and the body with one write. In a \
     handler of http.server or socketserver, set disable_nagle_algorithm = True.",
);
const NO_DELAY_IN_JAVA: Fix = Fix::new(
    "nodelay",
    "Set TCP_NODELAY with setTcpNoDelay(true), or -Dsun.net.httpserver.nodelay=true for the JDK's \
     HTTP server; or write each message through a BufferedOutputStream.",
);
const NO_DELAY_IN_NODE: Fix = Fix::new(
    "nodelay",
    "Set TCP_NODELAY with socket.setNoDelay(true), or put cork() and uncork() around the writes \
     of each message.",
);
const CORK: Fix = Fix::new(
    "cork",
    "Send the header with MSG_MORE, or set TCP_CORK until the sendfile is done, so that they go \
     out together; or set TCP_NODELAY.",
);
const PEER: Fix = Fix::new(
    "peer-nodelay",
    "It is the peer that writes in pieces, so set TCP_NODELAY there. If the peer cannot be \
     changed, set TCP_QUICKACK here before each read.",
)
.only_if("the peer is not at work between its two pieces");

#[derive(Default)]
struct NagleStall {
    stalls: u64,
    long_stalls: u64,
}

impl ConsolidationRule for NagleStall {
    fn traffic(&mut self, traffic: &ExchangeEvent, context: &mut RuleContext) {
        let ExchangeEvent::Stall(stall) = traffic else {
            return;
        };
        let (Some(first), Some(last)) = (stall.calls.first(), stall.calls.last()) else {
            return;
        };
        self.stalls += 1;
        self.long_stalls += u64::from(stall.stalled_ns > Some(LEAST_LONG_DELAY_NS));

        let occurrence = Occurrence {
            fix: fix_for(stall),
            sequence: &[first.syscall, last.syscall],
            calls: stall.calls,
            owner: &stall.endpoint.owner,
            file: Some(&stall.endpoint.file.name),
            // TCP_NODELAY ends the wait, and leaves the calls as they are.
            calls_saved: 0,
            saved_ns: stall.stalled_ns.map(|_| 0.0),
        };
        let delay = Delay {
            during: stall.during.clone(),
            saved_ns: stall.stalled_ns.map(|stalled_ns| stalled_ns as f64),
            other_work_ns: 0.0,
        };
        context.report_cause(occurrence, delay);
    }

    fn is_a_long_wait(&self) -> bool {
        true
    }

    fn review(&self, mut candidate: Candidate, _: RunFacts) -> Option<Candidate> {
        drop_empty_times(&mut candidate);
        if 2 * self.long_stalls > self.stalls {
            candidate.advice = candidate.advice.replace(USUAL_DELAY, LONG_DELAY);
        }
        Some(candidate)
    }
}

fn fix_for(stall: &Stall) -> &'static Fix {
    let comm = &stall.endpoint.owner.comm;
    match stall.cause {
        StallCause::Peer => &PEER,
        StallCause::WriteAndSendfile => &CORK,
        StallCause::WritesOrPause => &NO_DELAY_IF_WAITING,
        StallCause::Writes if comm == "java" => &NO_DELAY_IN_JAVA,
        StallCause::Writes if comm == "node" => &NO_DELAY_IN_NODE,
        StallCause::Writes
            if comm.starts_with("python") && stall.endpoint.role != EndpointRole::Client =>
        {
            &NO_DELAY_IN_PYTHON
        }
        StallCause::Writes => &NO_DELAY,
    }
}
