//! Datagrams sent one after another on one socket, with no wait for an answer between.

use cordon_analysis::{FileId, ResolvedCall};
use cordon_model::FileKind;
use cordon_model::{Op, ProcessId};

use crate::syscalls::context::RuleContext;
use crate::syscalls::fix::Fix;
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};
use crate::syscalls::runs::{Merge, TransferRuns, reads_from_peer};

pub const RULE: RuleDefinition = RuleDefinition::of::<SendBurst>(
    "send-burst",
    "Datagrams are sent in bursts, a call for each.",
)
.for_ops(&[
    Op::Read,
    Op::Write,
    Op::Close,
    Op::Wait,
    Op::Sleep,
    Op::Accept,
    Op::Futex,
]);

const BATCH: Merge = Merge {
    fix: &Fix::new(
        "sendmmsg",
        "Send up to 64 at a time with sendmmsg. That saves only the crossings; for equal sizes \
         to one address, UDP_SEGMENT saves much of the rest.",
    ),
    min_run: 4,
    batch_calls: 64,
    batch_bytes: u64::MAX,
    saved_ns: |_, context| context.costs.sendmmsg_gain_ns,
};

#[derive(Default)]
struct SendBurst {
    runs: TransferRuns,
}

/// Only a datagram is sent with an address, whose length is kept as the offset.
pub(super) fn sends_datagram(call: &ResolvedCall) -> bool {
    match call.file {
        Some(file) if call.op == Op::Write => match file.kind {
            FileKind::Datagram => true,
            FileKind::Unknown => call.raw.args.offset > 0,
            _ => false,
        },
        _ => false,
    }
}

impl ConsolidationRule for SendBurst {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        self.runs.end_at_wait(call);
        match call.file {
            Some(_) if sends_datagram(call) && call.raw.returned().is_some() => {
                self.runs.extend(call, &BATCH, context)
            }
            Some(_) if reads_from_peer(call) => self.runs.end_with_peers(call.process),
            Some(file) if call.op == Op::Close => self.runs.close(file.id, call.process),
            _ => {}
        }
    }

    fn file_done(&mut self, file: FileId, _: &mut RuleContext) {
        self.runs.end(file);
    }

    fn process_done(&mut self, process: ProcessId) {
        self.runs.process_done(process);
    }
}
