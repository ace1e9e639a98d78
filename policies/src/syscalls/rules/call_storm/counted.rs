//! Storms in a trace that has only totals: `record --counts`, or `strace -c`.
//!
//! Such a trace has no sizes, files or sites, and no other rule has seen it. So transfers are
//! reported only on the condition that they are small, and waits not at all.

use cordon_model::syscalls::calibration::Calibration;
use cordon_model::syscalls::{Candidate, SyscallRow};
use cordon_model::{Op, Syscall};

use super::{
    CallRole, LEAST_CALLS, LEAST_SHARE_FOR_EXCHANGE, LEAST_SHARE_OF_CALLS, LEAST_TIME_NS, advice,
};
use crate::syscalls::candidate::CandidateMaker;
use crate::syscalls::ranking::UnexplainedCalls;
use crate::syscalls::totals::PatternTotals;

/// Of all calls. The reads and the writes of a copy are just under a half each.
const LEAST_SHARE_FOR_TRANSFERS: f64 = 0.45;
/// Of the time in all calls. strace adds its own to every row, which evens them out.
const LEAST_SHARE_OF_TIME: f64 = 0.4;
/// A transfer that takes longer than this moves a large block, or waits.
const LONGEST_SMALL_TRANSFER_NS: u64 = 50_000;
/// Making or removing a name costs about as much as this many lookups.
const LOOKUPS_PER_CHANGE: f64 = 8.0;

const IF_SMALL: &str = "each of these calls moves little";

pub fn candidates(maker: &CandidateMaker, rest: &UnexplainedCalls) -> Vec<Candidate> {
    if maker.tuning.silences(&Default::default(), None) {
        return Vec::new();
    }
    let rows = rest.run.summary.calls.iter();
    rows.filter_map(|row| candidate(row, maker, rest)).collect()
}

fn candidate(
    row: &SyscallRow,
    maker: &CandidateMaker,
    rest: &UnexplainedCalls,
) -> Option<Candidate> {
    let syscall = Syscall::named(&row.name)?;
    let op = syscall.signature().op;
    let is_transfer = matches!(
        op,
        Op::Read | Op::Write | Op::ReadAt | Op::WriteAt | Op::Copy
    );
    let time_ns = row.time_ns.unwrap_or(0);
    let least_share = match op {
        Op::Wait | Op::Sleep | Op::Accept => return None,
        Op::Futex => LEAST_SHARE_FOR_EXCHANGE,
        _ if is_transfer && time_ns / row.count.max(1) > LONGEST_SMALL_TRANSFER_NS => return None,
        _ if is_transfer => LEAST_SHARE_FOR_TRANSFERS,
        _ => LEAST_SHARE_OF_CALLS,
    };

    let share_of_calls = rest.share_of_calls(row.count);
    let share_of_time = rest.reference.weight(row.time_ns, None);
    let may_wait = is_transfer || op == Op::Futex;
    let opening = if row.count >= LEAST_CALLS && share_of_calls >= least_share {
        advice::on_count(share_of_calls)
    } else if !may_wait && time_ns >= LEAST_TIME_NS && share_of_time >= LEAST_SHARE_OF_TIME {
        advice::ON_TIME.into()
    } else {
        return None;
    };

    let mut totals = PatternTotals::of_call(syscall, advice::for_call(syscall, CallRole::Other));
    totals.occurrences = row.count;
    totals.work_ns = match row.time_ns {
        Some(time_ns) => time_ns as f64,
        None => row.count as f64 * least_cost_ns(op, maker.costs),
    };
    let mut candidate = maker.candidate(&totals)?;
    candidate.condition = is_transfer.then(|| IF_SMALL.into());
    candidate.advice = format!(
        "{opening} {} A trace of single calls would show where they are made, and on what.",
        candidate.advice
    );
    Some(candidate)
}

fn least_cost_ns(op: Op, costs: &Calibration) -> f64 {
    match op {
        Op::Open => costs.open_ns,
        Op::Stat | Op::Access | Op::ReadLink => costs.stat_ns,
        Op::Change | Op::Sync => LOOKUPS_PER_CHANGE * costs.stat_ns,
        Op::Read | Op::ReadAt => costs.read.call_ns,
        Op::Write | Op::WriteAt | Op::Copy => costs.write.call_ns,
        _ => costs.crossing_ns,
    }
}
