//! Short visits to files: an open, a few transfers, and a close.

use std::mem;

use cordon_analysis::bounded::{Recent, hash_of};
use cordon_analysis::{FileId, ResolvedCall, TracedFile};
use cordon_model::linux::{O_DIRECTORY, O_RDWR, O_WRONLY};
use cordon_model::{Op, ProcessId};
use rustc_hash::FxHashMap;

use super::channels::is_control;
use super::context::{HeldCall, MIN_RUN, Occurrence, RuleContext};
use super::fix::{COMPOUND, Fix};

/// With the questions that runtimes ask about a file before they use it.
const MAX_CALLS: usize = 24;
const PATHS_REMEMBERED: usize = 32768;

/// Which processes have opened which paths, since the paths last named other files. Both tables
/// hold the serial number of the latest such call.
#[derive(Default)]
pub struct Reopenings {
    opened: Recent<u64, PATHS_REMEMBERED>,
    replaced: Recent<u64, PATHS_REMEMBERED>,
}

impl Reopenings {
    pub fn note_changes(&mut self, call: &ResolvedCall) {
        if call.op == Op::Change {
            for path in [call.path, call.path2].into_iter().flatten() {
                self.replaced.insert(hash_of(path), call.serial);
            }
        }
    }

    /// Notes that the process has opened the file, and says whether it had done so before.
    pub fn note_open(&mut self, process: ProcessId, file: &TracedFile, serial: u64) -> bool {
        if file.path().is_none() {
            return false;
        }
        let key = hash_of((process, file.name_hash));
        let last_opened = self.opened.insert(key, serial);
        last_opened > self.replaced.get(file.name_hash)
    }
}

/// Follows each open file for as long as its use may still be a short visit.
#[derive(Default)]
pub struct Visits {
    open: FxHashMap<FileId, Visit>,
    reopenings: Reopenings,
    /// Kept so that no call allocates.
    spare_calls: Vec<HeldCall>,
}

struct Visit {
    /// From the open on.
    calls: Vec<HeldCall>,
    first_transfer: Option<HeldCall>,
    transfers: usize,
}

impl Visits {
    /// `keep_open` is the fix for a file that the process has visited before.
    pub fn follow(
        &mut self,
        call: &ResolvedCall,
        transfer_ops: [Op; 2],
        keep_open: &'static Fix,
        context: &mut RuleContext,
    ) {
        self.reopenings.note_changes(call);
        let begins = call.op == Op::Open && allows(call.raw.args.flags, transfer_ops);
        context.want_every_call(begins || !self.open.is_empty());
        let Some(file) = call.file else { return };
        if begins {
            let visit = Visit {
                calls: mem::take(&mut self.spare_calls),
                first_transfer: None,
                transfers: 0,
            };
            self.open.insert(file.id, visit);
        }
        let Some(visit) = self.open.get_mut(&file.id) else {
            return;
        };

        let held = HeldCall::of(call);
        visit.calls.push(held);
        let goes_on = match call.op {
            Op::Open | Op::Fstat | Op::Seek | Op::Ioctl | Op::Fcntl | Op::Hint => true,
            // A control may act only when it is closed, or take only one write for each open.
            Op::Write | Op::WriteAt if is_control(file) => false,
            op if transfer_ops.contains(&op) && call.raw.errno().is_none() => {
                visit.first_transfer.get_or_insert(held);
                visit.transfers += 1;
                // A longer series is for the rules on small transfers to judge.
                visit.transfers < MIN_RUN
            }
            _ => false,
        };
        if goes_on && visit.calls.len() <= MAX_CALLS {
            return;
        }

        if let Some(mut visit) = self.open.remove(&file.id) {
            if call.op == Op::Close {
                self.report(&mut visit, call, file, keep_open, context);
            }
            visit.calls.clear();
            self.spare_calls = visit.calls;
        }
    }

    fn report(
        &mut self,
        visit: &mut Visit,
        close: &ResolvedCall,
        file: &TracedFile,
        keep_open: &'static Fix,
        context: &mut RuleContext,
    ) {
        let calls = &mut visit.calls;
        let (Some(&open), Some(transfer)) = (calls.first(), visit.first_transfer) else {
            return;
        };
        if !context.is_free(&open) || !context.is_free(&transfer) {
            return;
        }
        calls.retain(|held| context.is_free(held));

        let is_reopened = self.reopenings.note_open(close.process, file, close.serial);
        let (fix, saved_ns) = if is_reopened {
            // With the file kept open, the data must still be copied, by one call.
            let overhead_ns = |held: &HeldCall| {
                let copying_ns = context.costs.read.time_ns(0, held.bytes);
                held.work_ns - copying_ns.min(held.work_ns)
            };
            let all_overhead_ns: f64 = calls.iter().map(overhead_ns).sum();
            (keep_open, all_overhead_ns - overhead_ns(&transfer))
        } else {
            (&COMPOUND, context.compound_gain_ns())
        };
        context.report(Occurrence {
            fix,
            sequence: &[open.syscall, transfer.syscall, close.raw.syscall],
            calls,
            owner: close.owner,
            file: file.path(),
            calls_saved: calls.len() as u64 - 1,
            saved_ns: Some(saved_ns),
        });
    }

    pub fn end(&mut self, file: FileId) {
        self.open.remove(&file);
    }
}

/// Whether a file that is opened with these flags can have such transfers. The flags of `creat` and
/// `openat2` are not known, and are kept as 0.
fn allows(flags: u64, transfer_ops: [Op; 2]) -> bool {
    let is_read_only = flags != 0 && flags & (O_WRONLY | O_RDWR) == 0;
    flags & O_DIRECTORY == 0 && !(is_read_only && transfer_ops.contains(&Op::Write))
}
