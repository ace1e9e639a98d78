//! A file opened only to be read whole and closed.

use cordon_analysis::{FileId, ResolvedCall};
use cordon_model::Op;

use crate::syscalls::compound::compound_rule;
use crate::syscalls::context::RuleContext;
use crate::syscalls::fix::Fix;
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};
use crate::syscalls::visits::Visits;

pub const RULE: RuleDefinition = compound_rule!(
    OpenReadClose,
    "open-read-close",
    "Files are opened, read briefly and closed.",
    alternative_to: &[],
)
.for_ops(&[Op::Open, Op::Change]);

const KEEP_OPEN: Fix = Fix::new(
    "keep-open",
    "For a file that is read again, keep the descriptor and pread it, or cache what it holds.",
);

#[derive(Default)]
struct OpenReadClose {
    visits: Visits,
}

impl ConsolidationRule for OpenReadClose {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        self.visits
            .follow(call, [Op::Read, Op::ReadAt], &KEEP_OPEN, context);
    }

    fn file_done(&mut self, file: FileId, _: &mut RuleContext) {
        self.visits.end(file);
    }
}
