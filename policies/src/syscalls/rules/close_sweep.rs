//! Descriptor after descriptor closed, or marked to be, whether or not it is open.

use std::mem;

use cordon_analysis::ResolvedCall;
use cordon_model::linux::{EBADF, F_GETFD, F_SETFD};
use cordon_model::{Op, ThreadId};
use rustc_hash::FxHashMap;

use crate::syscalls::context::{HeldCall, Occurrence, RuleContext};
use crate::syscalls::fix::Fix;
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};
use crate::syscalls::runs::CallRun;

pub const RULE: RuleDefinition =
    RuleDefinition::of::<CloseSweep>("close-sweep", "A range of descriptors is swept one by one.")
        .for_ops(&[Op::Close, Op::Fcntl]);

const CLOSE_RANGE: Fix = Fix::new(
    "close_range",
    "Call close_range once (Linux 5.9), with CLOSE_RANGE_CLOEXEC if they are only to be marked.",
);

/// A sweep may step over a few descriptors that it keeps.
const LONGEST_STEP: u32 = 4;

#[derive(Default)]
struct CloseSweep {
    /// Those whose latest call may be part of a sweep.
    threads: FxHashMap<ThreadId, SweepingThread>,
    /// Kept so that no call allocates.
    spare: SweepingThread,
}

#[derive(Default)]
struct SweepingThread {
    last_fd: i32,
    run: CallRun<SweptDescriptor>,
}

struct SweptDescriptor {
    call: HeldCall,
    was_open: bool,
}

impl ConsolidationRule for CloseSweep {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        let raw = call.raw;
        let may_sweep = match call.op {
            Op::Close => true,
            Op::Fcntl => matches!(raw.args.flags, F_GETFD | F_SETFD),
            _ => false,
        };
        if !may_sweep {
            if let Some(mut thread) = self.threads.remove(&raw.thread) {
                thread.run.end();
                self.spare = thread;
            }
            context.want_every_call(!self.threads.is_empty());
            return;
        }
        context.want_every_call(true);

        let thread = self.threads.entry(raw.thread);
        let thread = thread.or_insert_with(|| mem::take(&mut self.spare));
        let distance = thread.last_fd.abs_diff(raw.args.fd);
        thread.last_fd = raw.args.fd;
        let fails_on_same_fd = distance == 0 && raw.errno().is_some();
        if distance > LONGEST_STEP || fails_on_same_fd {
            thread.run.end();
        }

        let swept = SweptDescriptor {
            call: HeldCall::of(call),
            was_open: raw.errno() != Some(EBADF),
        };
        for (position, swept) in thread.run.extend(swept, context.min_run()) {
            let (calls_saved, saved_ns) = if position == 0 {
                // This one becomes the `close_range`.
                (0, 0.0)
            } else if swept.was_open {
                // An open file must still be released.
                (1, context.costs.crossing_ns)
            } else {
                (1, swept.call.work_ns)
            };
            context.report(Occurrence {
                fix: &CLOSE_RANGE,
                sequence: &[swept.call.syscall],
                calls: &[swept.call],
                owner: call.owner,
                file: None,
                calls_saved,
                saved_ns: Some(saved_ns),
            });
        }
    }

    fn thread_done(&mut self, thread: ThreadId, _: &mut RuleContext) {
        self.threads.remove(&thread);
    }
}
