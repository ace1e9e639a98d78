//! A call that dominates the run, and that no other rule explains.
//!
//! This is the net under the other rules. It claims nothing, and only adds up each system call.
//! When the others have made their candidates, it looks at what they have left. A call is reported
//! if it is a large share of all calls, or if it takes most of the time, on a CPU or blocked. It
//! promises no saving, since the trace does not show which of the calls the program needs.
//!
//! Some calls are a program's real work. Transfers of large blocks and sleeps are never counted.
//! A server must wait, read and answer for each request, so one of those calls is a storm only when
//! there is next to nothing else.

mod advice;
mod counted;

use cordon_analysis::{ResolvedCall, parent_of};
use cordon_model::syscalls::{Candidate, Verdict};
use cordon_model::{FileKind, Op, Syscall};

use crate::syscalls::candidate::{CandidateMaker, KeptShare};
use crate::syscalls::channels::is_corking;
use crate::syscalls::context::{Delay, RuleContext};
use crate::syscalls::ranking::UnexplainedCalls;
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};
use crate::syscalls::timing::DelayClock;
use crate::syscalls::totals::PatternTotals;

pub const RULE: RuleDefinition = RuleDefinition {
    min_occurrences: 1,
    ..RuleDefinition::of::<CallStorm>("call-storm", "")
};

/// Fewer calls are no storm, whatever their share.
const LEAST_CALLS: u64 = 1000;
/// Of all calls. So a storm may be of up to four different calls.
const LEAST_SHARE_OF_CALLS: f64 = 0.25;
/// A call with under this share of the calls is one step of several, as in copying many files.
const LEAST_SHARE_TO_LEAD: f64 = 0.45;
/// Such a step is worth a look only if it takes this share of the time.
const LEAST_TIME_FOR_A_STEP: f64 = 0.25;
/// For the calls of an exchange. A request and its answer are a half each.
const LEAST_SHARE_FOR_EXCHANGE: f64 = 0.75;
/// Of the busy time, for a call that is reported however seldom it is made.
const LEAST_SHARE_OF_TIME: f64 = 0.5;
/// For such a call. Less is the noise of a short command's start.
const LEAST_TIME_NS: u64 = 20_000_000;
/// A call is explained if other findings have this share of it.
const EXPLAINED_SHARE: f64 = 0.5;

/// What stdio moves at a time.
const STREAM_BLOCK_BYTES: u64 = 4096;
/// Twice a database's page, which it might have cached.
const RANDOM_BLOCK_BYTES: u64 = 16 << 10;
/// A transfer that is blocked for longer than this, which is 1 MB/s, was waiting and not moving.
const SLOWEST_NS_PER_BYTE: u64 = 1000;
/// The file and the process are noted for one call in so many. A prime, to keep out of step with
/// loops.
const PLACE_STRIDE: u64 = 31;

/// The part that a call plays.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CallRole {
    /// It waits for a peer or another thread, or passes data to or from one.
    Exchange,
    /// It asks about an open file, although the same system call may also look up a path.
    Fstat,
    Other,
}

const ROLES: usize = 3;

#[derive(Default)]
struct CallStorm {
    /// By system call, and then by role.
    groups: Vec<[Option<Box<CallGroup>>; ROLES]>,
}

/// The calls of one system call in one role.
struct CallGroup {
    syscall: Syscall,
    role: CallRole,
    totals: PatternTotals,
    /// The calls since a file and a process were last noted.
    unplaced: u64,
    clock: DelayClock,
}

impl ConsolidationRule for CallStorm {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        let Some(role) = role_of(call) else { return };
        let file = call.path.or(call.file.map(|file| &*file.name));
        if call.is_runtimes_own || context.tuning.silences(call.owner, file) {
            return;
        }

        let syscall = call.raw.syscall;
        let index = usize::from(syscall.0);
        if self.groups.len() <= index {
            self.groups.resize_with(index + 1, Default::default);
        }
        let group = self.groups[index][role as usize].get_or_insert_with(|| {
            Box::new(CallGroup {
                syscall,
                role,
                totals: PatternTotals::of_call(syscall, advice::for_call(syscall, role)),
                unplaced: 0,
                clock: DelayClock::default(),
            })
        });
        group.add(call, file);
    }

    fn catch_rest(&self, maker: &CandidateMaker, rest: &UnexplainedCalls) -> Vec<Candidate> {
        if rest.run.cost.syscall_cpu_ns.is_none() {
            return counted::candidates(maker, rest);
        }
        let groups = self.groups.iter().flatten().flatten();
        groups
            .filter_map(|group| group.candidate(maker, rest))
            .collect()
    }
}

impl CallGroup {
    fn add(&mut self, call: &ResolvedCall, file: Option<&[u8]>) {
        let totals = &mut self.totals;
        totals.occurrences += 1;
        totals.calls += 1;
        totals.bytes = totals.bytes.saturating_add(call.bytes());
        totals.work_ns += call.work_ns;
        if let Some(sample) = call.sample {
            totals.add_sample(sample);
        }
        if call.blocked_ns > 0 {
            totals.add_delay(Delay {
                during: self.clock.ending_with(call, call.blocked_ns),
                saved_ns: None,
                other_work_ns: 0.0,
            });
        }

        self.unplaced += 1;
        if self.unplaced == PLACE_STRIDE || totals.calls <= PLACE_STRIDE {
            // The paths of a storm are ever new, but their folders are not.
            let is_one_of_many = call.path.is_some() && totals.calls > PLACE_STRIDE;
            let place = file.map(|file| {
                if is_one_of_many {
                    parent_of(file)
                } else {
                    file
                }
            });
            totals.add_place(
                call.owner,
                place.filter(|place| !place.is_empty()),
                self.unplaced,
            );
            self.unplaced = 0;
        }
    }

    fn candidate(&self, maker: &CandidateMaker, rest: &UnexplainedCalls) -> Option<Candidate> {
        let explained_share = rest.explained_calls(self.syscall) as f64 / self.totals.calls as f64;
        if explained_share >= EXPLAINED_SHARE {
            return None;
        }
        let maker = CandidateMaker {
            kept: KeptShare::even(1.0 - explained_share),
            ..*maker
        };
        let mut candidate = maker.candidate(&self.totals)?;
        candidate.wall_spent_ns = held_up_ns(&candidate, rest);

        let least_share = match self.role {
            CallRole::Exchange => LEAST_SHARE_FOR_EXCHANGE,
            CallRole::Fstat | CallRole::Other => LEAST_SHARE_OF_CALLS,
        };
        let takes_most = |cpu_ns: Option<u64>, wall_ns: Option<u64>| {
            cpu_ns.max(wall_ns) >= Some(LEAST_TIME_NS)
                && rest.reference.weight(cpu_ns, wall_ns) >= LEAST_SHARE_OF_TIME
        };
        let share_of_calls = rest.share_of_calls(candidate.occurrences);
        let opening = if candidate.occurrences >= LEAST_CALLS && share_of_calls >= least_share {
            advice::on_count(share_of_calls)
        } else if takes_most(None, candidate.wall_spent_ns) {
            let fix = advice::for_wait(self.syscall);
            candidate.fix = fix.name.into();
            candidate.advice = fix.advice.into();
            advice::ON_WAIT.into()
        } else if self.role != CallRole::Exchange && takes_most(Some(candidate.time_spent_ns), None)
        {
            advice::ON_TIME.into()
        } else {
            return None;
        };
        let weight = rest
            .reference
            .weight(Some(candidate.time_spent_ns), candidate.wall_spent_ns);
        if share_of_calls < LEAST_SHARE_TO_LEAD && weight < LEAST_TIME_FOR_A_STEP {
            candidate.verdict = Verdict::Negligible;
        }
        candidate.advice = format!("{opening} {}", candidate.advice);
        Some(candidate)
    }
}

/// The part of the candidate's blocked time that held the work up, unless other findings' delays
/// account for it. They may not have claimed the very calls that waited.
fn held_up_ns(candidate: &Candidate, rest: &UnexplainedCalls) -> Option<u64> {
    let held_share = rest
        .run
        .held_share(&candidate.sequence, &candidate.processes)?;
    let held_ns = candidate.wall_spent_ns? as f64 * held_share;
    let is_explained = rest.explained_wall_ns as f64 >= EXPLAINED_SHARE * held_ns;
    (!is_explained).then_some(held_ns as u64)
}

/// `None` for a call that is never part of a storm.
fn role_of(call: &ResolvedCall) -> Option<CallRole> {
    let block_bytes = match call.op {
        // The time of a spawn is the child's.
        Op::Sleep | Op::Spawn | Op::Exec => return None,
        Op::Wait | Op::Accept => return Some(CallRole::Exchange),
        Op::Futex if advice::is_futex_wait(call.raw.args.flags) => return Some(CallRole::Exchange),
        Op::Read | Op::Write | Op::Copy => STREAM_BLOCK_BYTES,
        Op::ReadAt | Op::WriteAt => RANDOM_BLOCK_BYTES,
        Op::Fstat => return Some(CallRole::Fstat),
        _ if is_corking(call) => return Some(CallRole::Exchange),
        _ => return Some(CallRole::Other),
    };
    let bytes = call.bytes();
    if bytes >= block_bytes && call.blocked_ns <= bytes.saturating_mul(SLOWEST_NS_PER_BYTE) {
        return None;
    }
    let has_peer = call
        .file
        .is_some_and(|file| file.kind != FileKind::Notifier && file.may_have_peer());
    Some(if has_peer {
        CallRole::Exchange
    } else {
        CallRole::Other
    })
}
