//! The same question about the same path, with the same outcome and no traced change between.

use std::sync::Arc;

use cordon_analysis::bounded::{Recent, hash_of};
use cordon_analysis::{ProcessLabel, ResolvedCall, parent_of};
use cordon_model::linux::O_CREAT;
use cordon_model::{Op, PathBytes, ThreadId};
use rustc_hash::FxHashMap;

use super::path_search::is_miss;
use crate::syscalls::context::{HeldCall, RuleContext};
use crate::syscalls::fix::Fix;
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};

pub const RULE: RuleDefinition = RuleDefinition::of::<RepeatedStat>(
    "repeated-stat",
    "The same path is looked up again, with no change to it seen.",
)
.for_ops(&[
    Op::Stat,
    Op::Access,
    Op::ReadLink,
    Op::Change,
    Op::Open,
    Op::Write,
    Op::WriteAt,
    Op::Copy,
    Op::Alter,
]);

const CACHE: Fix = Fix::new(
    "cache",
    "Cache the answer; if others may change the file, watch it with inotify.",
);
const SET_TZ: Fix = Fix::new(
    "set-tz",
    "Set TZ=:/etc/localtime, so that libc stops checking the time zone.",
);

const PATHS_REMEMBERED: usize = 32768;

#[derive(Default)]
struct RepeatedStat {
    /// By process, path and question.
    asked: Recent<LastAnswer, PATHS_REMEMBERED>,
    /// By path: the serial number of the last call that changed it.
    changed: Recent<u64, PATHS_REMEMBERED>,
    /// A miss waits for the thread's next call, which may show it to be the start of a search.
    misses: FxHashMap<ThreadId, RepeatedMiss>,
}

#[derive(Clone, Copy)]
struct LastAnswer {
    serial: u64,
    result: Option<i64>,
}

struct RepeatedMiss {
    call: HeldCall,
    owner: Arc<ProcessLabel>,
    path: PathBytes,
}

impl ConsolidationRule for RepeatedStat {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        self.report_miss(call.raw.thread, context);
        match (call.op, call.path) {
            (Op::Stat | Op::Access | Op::ReadLink, Some(path)) => self.ask(call, path, context),
            (Op::Change, _) => self.change_paths(call),
            (Op::Open, _) if call.raw.args.flags & O_CREAT != 0 => self.change_paths(call),
            (Op::Write | Op::WriteAt | Op::Copy | Op::Alter, _) => {
                if let Some(file) = call.file
                    && file.path().is_some()
                {
                    self.changed.insert(file.name_hash, call.serial);
                }
            }
            _ => {}
        }
        context.want_every_call(!self.misses.is_empty());
    }

    fn thread_done(&mut self, thread: ThreadId, context: &mut RuleContext) {
        self.report_miss(thread, context);
    }
}

impl RepeatedStat {
    fn ask(&mut self, call: &ResolvedCall, path: &[u8], context: &mut RuleContext) {
        let raw = call.raw;
        let path_hash = hash_of(path);
        let question = hash_of((call.process, path_hash, raw.syscall, raw.args.flags));
        let answer = LastAnswer {
            serial: call.serial,
            result: raw.result,
        };
        let Some(earlier) = self.asked.insert(question, answer) else {
            return;
        };
        if earlier.result != raw.result || self.changed.get(path_hash) > Some(earlier.serial) {
            return;
        }

        if is_miss(call) {
            let miss = RepeatedMiss {
                call: HeldCall::of(call),
                owner: call.owner.clone(),
                path: path.into(),
            };
            self.misses.insert(raw.thread, miss);
        } else {
            context.report_needless(fix_for(path), HeldCall::of(call), call.owner, Some(path));
        }
    }

    /// Making or removing a name changes its directory too.
    fn change_paths(&mut self, call: &ResolvedCall) {
        for path in [call.path, call.path2].into_iter().flatten() {
            self.changed.insert(hash_of(path), call.serial);
            self.changed.insert(hash_of(parent_of(path)), call.serial);
        }
    }

    /// Reports the thread's waiting miss, unless `path-search` has claimed it meanwhile.
    fn report_miss(&mut self, thread: ThreadId, context: &mut RuleContext) {
        if !self.misses.is_empty()
            && let Some(RepeatedMiss { call, owner, path }) = self.misses.remove(&thread)
        {
            context.report_needless(fix_for(&path), call, &owner, Some(&path));
        }
    }
}

fn fix_for(path: &[u8]) -> &'static Fix {
    if path == b"/etc/localtime" {
        &SET_TZ
    } else {
        &CACHE
    }
}
