//! A file opened only to be written and closed.

use cordon_analysis::{FileId, ResolvedCall};
use cordon_model::Op;

use crate::syscalls::compound::compound_rule;
use crate::syscalls::context::RuleContext;
use crate::syscalls::fix::Fix;
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};
use crate::syscalls::visits::Visits;

pub const RULE: RuleDefinition = compound_rule!(
    OpenWriteClose,
    "open-write-close",
    "Files are opened, written briefly and closed.",
    alternative_to: &[],
)
.for_ops(&[Op::Open, Op::Change]);

const KEEP_OPEN: Fix = Fix::new(
    "keep-open",
    "For a file that is written again, keep the descriptor: O_APPEND for a log, else pwrite.",
);

#[derive(Default)]
struct OpenWriteClose {
    visits: Visits,
}

impl ConsolidationRule for OpenWriteClose {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        self.visits
            .follow(call, [Op::Write, Op::WriteAt], &KEEP_OPEN, context);
    }

    fn file_done(&mut self, file: FileId, _: &mut RuleContext) {
        self.visits.end(file);
    }
}
