//! Small writes to one file, with nothing between them that needs the earlier ones to have gone
//! out.

use cordon_analysis::{FileId, ResolvedCall};
use cordon_model::linux::{O_DIRECT, O_DSYNC, TCGETS, TCGETS2};
use cordon_model::{Op, ProcessId};
use rustc_hash::FxHashSet;

use super::send_burst::sends_datagram;
use crate::syscalls::channels::{Carries, carries};
use crate::syscalls::context::{MIN_RUN, RuleContext};
use crate::syscalls::fix::Fix;
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};
use crate::syscalls::runs::{BUFFER_BYTES, Merge, TransferRuns, reads_from_peer};

pub const RULE: RuleDefinition = RuleDefinition::of::<SmallWrites>(
    "small-writes",
    "These writes carry {bytes} B each on average.",
)
.for_ops(&[
    Op::Read,
    Op::ReadAt,
    Op::Write,
    Op::Seek,
    Op::Sync,
    Op::Copy,
    Op::Ioctl,
    Op::Close,
    Op::Wait,
    Op::Sleep,
    Op::Accept,
    Op::Futex,
]);

const USE_A_BUFFER: Fix = Fix::new(
    "buffer",
    "Write through a 64 KiB buffer (fwrite, BufWriter, dd bs=64K), and flush only where a reader \
     needs the data.",
);

const BUFFER: Merge = Merge {
    fix: &USE_A_BUFFER,
    min_run: MIN_RUN,
    batch_calls: u64::MAX,
    batch_bytes: BUFFER_BYTES,
    saved_ns: |held, context| {
        held.work_ns - context.costs.write.time_ns(0, held.bytes) - context.costs.buffer_ns
    },
};

const BUFFER_IF_DATA: Merge = Merge {
    fix: &USE_A_BUFFER.only_if("the descriptor is a file or a stream, and no write is a message"),
    ..BUFFER
};

/// The most pieces that one `writev` takes.
const IOV_MAX: u64 = 1024;
/// A `writev` copies nothing, so its limit is what a socket takes at once.
const GATHERED_BYTES: u64 = 1 << 20;

/// Each send is a packet, so even two are worth joining.
const GATHER: Merge = Merge {
    fix: &Fix::new(
        "writev",
        "Gather the pieces of each message into one writev or sendmsg.",
    ),
    min_run: 2,
    batch_calls: IOV_MAX,
    batch_bytes: GATHERED_BYTES,
    saved_ns: |held, context| {
        held.work_ns - context.costs.send.time_ns(0, held.bytes) - context.costs.buffer_ns
    },
};

#[derive(Default)]
struct SmallWrites {
    runs: TransferRuns,
    /// The files that have answered as terminals do, whatever their names.
    terminals: FxHashSet<FileId>,
}

impl SmallWrites {
    /// A large piece of a message can go in one `writev` with the small piece before it.
    fn follows_its_header(&self, call: &ResolvedCall, context: &RuleContext) -> bool {
        let Some(file) = call.file else { return false };
        let is_piece = file.kind.is_socket() && call.bytes() > 0 && !sends_datagram(call);
        let is_small = |bytes| bytes <= context.tuning.small_bytes;
        is_piece && self.runs.latest_bytes(file.id).is_some_and(is_small)
    }
}

impl ConsolidationRule for SmallWrites {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        self.runs.end_at_wait(call);
        if reads_from_peer(call) {
            self.runs.end_with_peers(call.process);
        }
        let Some(file) = call.file else { return };
        // A file that is opened for synchronous writes is asking for each to go out.
        if file.flags & (O_DSYNC | O_DIRECT) != 0 || self.terminals.contains(&file.id) {
            return;
        }
        let is_small = (1..=context.tuning.small_bytes).contains(&call.bytes());
        match call.op {
            Op::Write if is_small && !sends_datagram(call) => {
                let merge = match carries(file, call.raw.args.fd, call.bytes()) {
                    Carries::Messages => return,
                    Carries::Unknown => &BUFFER_IF_DATA,
                    Carries::Data if file.kind.is_socket() => &GATHER,
                    Carries::Data => &BUFFER,
                };
                self.runs.extend(call, merge, context);
            }
            Op::Write if self.follows_its_header(call, context) => {
                self.runs.extend(call, &GATHER, context);
            }
            Op::Write | Op::Read | Op::ReadAt | Op::Seek | Op::Sync | Op::Copy => {
                self.runs.end(file.id)
            }
            Op::Ioctl
                if matches!(call.raw.args.flags, TCGETS | TCGETS2)
                    && call.raw.result == Some(0) =>
            {
                self.terminals.insert(file.id);
            }
            Op::Close => self.runs.close(file.id, call.process),
            _ => {}
        }
    }

    fn file_done(&mut self, file: FileId, _: &mut RuleContext) {
        self.runs.end(file);
        self.terminals.remove(&file);
    }

    fn process_done(&mut self, process: ProcessId) {
        self.runs.process_done(process);
    }
}
