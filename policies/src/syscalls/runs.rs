//! Runs of like calls, which one call could do the work of.

use cordon_analysis::{FileId, ResolvedCall};
use cordon_model::{OffCpu, Op, ProcessId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::context::{HeldCall, Occurrence, RuleContext};
use super::fix::Fix;

/// The size of the buffer that the advice names.
pub const BUFFER_BYTES: u64 = 64 << 10;

/// Holds a run's first items until it is long enough to count.
pub struct CallRun<T = HeldCall> {
    held: Vec<T>,
    length: u64,
}

impl<T> Default for CallRun<T> {
    fn default() -> Self {
        Self {
            held: Vec::new(),
            length: 0,
        }
    }
}

impl<T> CallRun<T> {
    /// Adds an item, and gives those that count from now on, each with its position in the run:
    /// none at first, then all that were held, and from then on just the new one.
    pub fn extend(&mut self, item: T, min_run: usize) -> impl Iterator<Item = (u64, T)> {
        self.held.push(item);
        self.length += 1;
        let is_long_enough = self.length >= min_run as u64;
        let due = if is_long_enough { self.held.len() } else { 0 };
        let first_position = self.length - due as u64;
        (first_position..).zip(self.held.drain(..due))
    }

    pub fn end(&mut self) {
        self.held.clear();
        self.length = 0;
    }
}

/// Runs of transfers, one for each file.
#[derive(Default)]
pub struct TransferRuns {
    runs: FxHashMap<FileId, TransferRun>,
    /// Files with a run and maybe a peer, which the process may be about to wait for.
    with_peers: FxHashMap<ProcessId, FxHashSet<FileId>>,
}

#[derive(Default)]
struct TransferRun {
    calls: CallRun,
    /// Of the calls that have counted so far.
    bytes: u64,
    latest_bytes: u64,
}

/// How a rule would merge a run.
pub struct Merge {
    pub fix: &'static Fix,
    pub min_run: usize,
    /// One call remains for every so many calls or bytes, whichever comes first.
    pub batch_calls: u64,
    pub batch_bytes: u64,
    /// What a call that is merged into another saves.
    pub saved_ns: fn(&HeldCall, &RuleContext) -> f64,
}

impl TransferRuns {
    pub fn extend(&mut self, call: &ResolvedCall, merge: &Merge, context: &mut RuleContext) {
        let Some(file) = call.file else { return };
        if file.may_have_peer() {
            let files = self.with_peers.entry(call.process).or_default();
            files.insert(file.id);
        }

        let run = self.runs.entry(file.id).or_default();
        run.latest_bytes = call.bytes();
        let min_run = context.tuning.min_run.unwrap_or(merge.min_run);
        for (position, held) in run.calls.extend(HeldCall::of(call), min_run) {
            let batches_before = run.bytes.div_ceil(merge.batch_bytes);
            run.bytes = run.bytes.saturating_add(held.bytes);
            let starts_batch = position % merge.batch_calls == 0
                || run.bytes.div_ceil(merge.batch_bytes) > batches_before;
            let (calls_saved, saved_ns) = if starts_batch {
                (0, 0.0)
            } else {
                (1, (merge.saved_ns)(&held, context))
            };
            context.report(Occurrence {
                fix: merge.fix,
                sequence: &[held.syscall],
                calls: &[held],
                owner: call.owner,
                file: Some(&file.name),
                calls_saved,
                saved_ns: Some(saved_ns),
            });
        }
    }

    /// What the latest call of a file's run moved, if it has a run.
    pub fn latest_bytes(&self, file: FileId) -> Option<u64> {
        self.runs.get(&file).map(|run| run.latest_bytes)
    }

    /// Ends the runs that a peer may be waiting on, if this call waits for something.
    pub fn end_at_wait(&mut self, call: &ResolvedCall) {
        let waits = match call.op {
            Op::Wait | Op::Sleep | Op::Accept => true,
            Op::Futex => call.raw.off_cpu == Some(OffCpu::Slept),
            _ => false,
        };
        if waits {
            self.end_with_peers(call.process);
        }
    }

    pub fn end_with_peers(&mut self, process: ProcessId) {
        if let Some(files) = self.with_peers.get_mut(&process)
            && !files.is_empty()
        {
            for file in files.drain() {
                self.runs.remove(&file);
            }
        }
    }

    pub fn end(&mut self, file: FileId) {
        self.runs.remove(&file);
    }

    pub fn close(&mut self, file: FileId, process: ProcessId) {
        if let Some(files) = self.with_peers.get_mut(&process) {
            files.remove(&file);
        }
        self.end(file);
    }

    pub fn process_done(&mut self, process: ProcessId) {
        self.with_peers.remove(&process);
    }
}

/// The call takes in something that may answer what was sent.
pub fn reads_from_peer(call: &ResolvedCall) -> bool {
    call.op == Op::Read && call.file.is_some_and(|file| file.may_have_peer())
}
