//! A file read in pieces that are small because the program asked for little.

use cordon_analysis::{FileId, ResolvedCall};
use cordon_model::FileKind;
use cordon_model::linux::{MSG_PEEK, O_DIRECT};
use cordon_model::{OffCpu, Op, ProcessId};
use rustc_hash::FxHashMap;

use crate::syscalls::channels::is_terminal;
use crate::syscalls::context::{HeldCall, MIN_RUN, RuleContext};
use crate::syscalls::fix::Fix;
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};
use crate::syscalls::runs::{BUFFER_BYTES, Merge, TransferRuns};

pub const RULE: RuleDefinition = RuleDefinition::of::<SmallReads>(
    "small-reads",
    "These reads ask for {bytes} B each on average.",
)
.for_ops(&[
    Op::Read,
    Op::ReadAt,
    Op::Write,
    Op::WriteAt,
    Op::Seek,
    Op::Ioctl,
    Op::Close,
    Op::Wait,
    Op::Sleep,
    Op::Accept,
    Op::Futex,
]);

const BUFFER: Merge = Merge {
    fix: &Fix::new(
        "buffer",
        "Read through a 64 KiB buffer (fread, BufReader, dd bs=64K), or read the file whole.",
    ),
    min_run: MIN_RUN,
    batch_calls: u64::MAX,
    batch_bytes: BUFFER_BYTES,
    saved_ns: |held, context| {
        held.work_ns - context.costs.read.time_ns(0, held.bytes) - context.costs.buffer_ns
    },
};

/// A shell may not read past the line, since the next command may want the rest.
const SHELL_READ: Merge = Merge {
    fix: &Fix::new(
        "read-whole",
        "A shell's `read` takes one byte at a time from a pipe. Give the whole loop to awk or sed, \
         or in bash, redirect it from a file (done <FILE). Any other program should read through a \
         buffer (fread, BufReader).",
    ),
    ..BUFFER
};

const STANDARD_INPUT: i32 = 0;

#[derive(Default)]
struct SmallReads {
    runs: TransferRuns,
    /// Where a `pread` must begin to continue its run.
    next_offsets: FxHashMap<FileId, i64>,
}

impl ConsolidationRule for SmallReads {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        self.runs.end_at_wait(call);
        let Some(file) = call.file else { return };
        let is_byte_stream = !matches!(file.kind, FileKind::Notifier | FileKind::Datagram);
        if !is_byte_stream || is_terminal(file) || file.flags & O_DIRECT != 0 {
            return;
        }
        match call.op {
            Op::Read | Op::ReadAt if asks_for_little(call, context.tuning.small_bytes) => {
                let jumps = call.op == Op::ReadAt && self.jumps(call, file.id);
                // An earlier read could not have got what this one had to wait for.
                let waited = file.may_have_peer() && call.raw.off_cpu == Some(OffCpu::Slept);
                if jumps || waited {
                    self.runs.end(file.id);
                }
                let is_like_a_shell = call.raw.args.fd == STANDARD_INPUT
                    && call.bytes() == 1
                    && file.may_have_peer()
                    && !file.name.starts_with(b"/")
                    && call.owner.comm != "dd";
                let merge = if is_like_a_shell {
                    &SHELL_READ
                } else {
                    &BUFFER
                };
                self.runs.extend(call, merge, context);
            }
            // Before each line, bash asks in vain whether it has a terminal or could seek. That
            // goes with the reads, and is nothing that its user could change by itself.
            Op::Seek | Op::Ioctl if call.raw.errno().is_some() => {
                let reads_bytewise = self.runs.latest_bytes(file.id) == Some(1);
                if reads_bytewise {
                    context.claim(&[HeldCall::of(call)]);
                }
            }
            Op::Read | Op::ReadAt | Op::Write | Op::WriteAt | Op::Seek => self.runs.end(file.id),
            Op::Close => self.runs.close(file.id, call.process),
            _ => {}
        }
    }

    fn file_done(&mut self, file: FileId, _: &mut RuleContext) {
        self.runs.end(file);
        self.next_offsets.remove(&file);
    }

    fn process_done(&mut self, process: ProcessId) {
        self.runs.process_done(process);
    }
}

impl SmallReads {
    /// Notes where a `pread` ends, and says whether it began elsewhere than the last one ended.
    fn jumps(&mut self, call: &ResolvedCall, file: FileId) -> bool {
        let offset = call.raw.args.offset;
        let end = offset.wrapping_add(call.bytes() as i64);
        self.next_offsets.insert(file, end) != Some(offset)
    }
}

/// A read that comes back short got all there was, and a larger buffer would have got no more.
fn asks_for_little(call: &ResolvedCall, small_bytes: u64) -> bool {
    let args = &call.raw.args;
    let bytes = call.bytes();
    (1..=small_bytes).contains(&bytes) && bytes == args.len && args.flags & MSG_PEEK == 0
}
