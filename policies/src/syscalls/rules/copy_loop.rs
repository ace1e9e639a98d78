//! A loop that reads a block from one file and writes as much to another.
//!
//! No trace shows the data, and much that is no copy looks like one: a database reads a page of a
//! table and writes a page of its log. So a run of blocks counts only if both files go on in order,
//! the thread moves no other data meanwhile, and it does not stop to compute between a read and its
//! write. A file or pipe that is given anything else, as an archive is, does not count at all.

use std::sync::Arc;

use cordon_analysis::{FileId, ResolvedCall, TracedFile};
use cordon_model::linux::PAGE_BYTES;
use cordon_model::syscalls::calibration::{Calibration, KernelCopy};
use cordon_model::{FileKind, Op, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::syscalls::channels::is_control;
use crate::syscalls::compound::compound_rule;
use crate::syscalls::context::{HeldCall, Occurrence, RuleContext};
use crate::syscalls::fix::Fix;
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};
use crate::syscalls::runs::{BUFFER_BYTES, CallRun};

pub const RULE: RuleDefinition = compound_rule!(
    CopyLoop,
    "copy-loop",
    "Blocks of {bytes} B are read from one file and written to another.",
    alternative_to: &[COPY_FILE_RANGE],
)
.for_ops(&[
    Op::Read,
    Op::ReadAt,
    Op::Write,
    Op::WriteAt,
    Op::Seek,
    Op::Sync,
]);

const BYTES_PER_KIB: f64 = 1024.0;
/// From this size on, the calls cost little beside the copying.
const LARGE_BLOCK_BYTES: u64 = 16 << 10;
/// What an interpreter and the tracer may put between a read and its write.
const LOOP_OVERHEAD_NS: f64 = 5000.0;

const UNCHANGED: &str = "the data passes unchanged";
const COPY_FILE_RANGE: Fix = Fix::new(
    "copy_file_range",
    "Let copy_file_range move the data in the kernel.",
)
.only_if(UNCHANGED);
const SENDFILE: Fix = Fix::new("sendfile", "Send the file with sendfile.").only_if(UNCHANGED);
const LARGER_BLOCK: Fix = Fix::new(
    "larger-block",
    "Use a larger block: 64 KiB or more, as with dd bs=64K.",
)
.only_if("nothing depends on the size of the blocks");

#[derive(Default)]
struct CopyLoop {
    threads: FxHashMap<ThreadId, Copying>,
    /// Files and pipes that were given a block that had not just been read.
    composed: FxHashSet<FileId>,
}

#[derive(Default)]
struct Copying {
    /// The last read, until a write follows it.
    read: Option<BlockRead>,
    /// Where the run's next block must come from and go to.
    next: Option<Route>,
    /// Each item is a read and its write.
    run: CallRun<[HeldCall; 2]>,
    /// How many more of the run's blocks were passed on at once than were not.
    prompt_blocks: i64,
}

struct BlockRead {
    call: HeldCall,
    source: Arc<TracedFile>,
    offset: Option<i64>,
    end_ns: u64,
    got_all_it_asked: bool,
}

/// The offsets are those of `pread` and `pwrite`.
#[derive(Clone, Copy, PartialEq)]
struct Route {
    source: FileId,
    source_offset: Option<i64>,
    destination: FileId,
    destination_offset: Option<i64>,
}

/// How a copy could be made cheaper.
#[derive(Clone, Copy)]
enum Remedy {
    InKernel(&'static Fix, KernelCopy),
    LargerBlock,
}

impl ConsolidationRule for CopyLoop {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        let Some(file) = call.file else { return };
        // Smaller blocks gain more from a buffer.
        let is_block = call.bytes() > context.tuning.small_bytes
            && file.kind != FileKind::Datagram
            && !is_control(file);
        if !is_block {
            // A failed call moves nothing, and a copy may print its progress.
            let is_aside =
                call.raw.errno().is_some() || (call.op == Op::Write && call.raw.args.fd == 2);
            if !is_aside && !self.threads.is_empty() {
                self.threads.remove(&call.raw.thread);
            }
            return;
        }

        if matches!(call.op, Op::Read | Op::ReadAt) {
            let copying = self.threads.entry(call.raw.thread).or_default();
            copying.begin_block(call, file);
            return;
        }
        let copying = self.threads.get_mut(&call.raw.thread);
        let is_composed = self.composed.contains(&file.id);
        if let Some(copying) = copying
            && let Some(read) = copying.read.take()
            && read.call.bytes == call.bytes()
            && read.source.id != file.id
            && !is_composed
        {
            copying.add_block(&read, call, file, context);
        } else if !file.kind.is_socket() {
            // A server sends a header of its own before each file, so sockets are exempt.
            self.composed.insert(file.id);
        }
    }

    fn file_done(&mut self, file: FileId, _: &mut RuleContext) {
        self.composed.remove(&file);
    }

    fn thread_done(&mut self, thread: ThreadId, _: &mut RuleContext) {
        self.threads.remove(&thread);
    }
}

impl Copying {
    fn begin_block(&mut self, call: &ResolvedCall, source: &Arc<TracedFile>) {
        let read = BlockRead {
            call: HeldCall::of(call),
            source: source.clone(),
            offset: offset_of(call),
            end_ns: call.end_ns(),
            got_all_it_asked: call.bytes() == call.raw.args.len,
        };
        let was_not_passed_on = self.read.replace(read).is_some();
        if was_not_passed_on {
            self.next = None;
        }
    }

    fn add_block(
        &mut self,
        read: &BlockRead,
        write: &ResolvedCall,
        destination: &TracedFile,
        context: &mut RuleContext,
    ) {
        let route = Route {
            source: read.source.id,
            source_offset: read.offset,
            destination: destination.id,
            destination_offset: offset_of(write),
        };
        if self.next.replace(route.after(write.bytes())) != Some(route) {
            self.run.end();
            self.prompt_blocks = 0;
        }
        // One pause may be a preemption, so the run goes by the majority.
        let pause_ns = write.start_ns.saturating_sub(read.end_ns) as f64;
        let has_computed =
            write.is_timed && pause_ns > read.call.work_ns + write.work_ns + LOOP_OVERHEAD_NS;
        self.prompt_blocks += if has_computed { -1 } else { 1 };

        let remedy = Remedy::choose(read, destination, &write.owner.comm, context.costs);
        let block = [read.call, HeldCall::of(write)];
        for (position, block) in self.run.extend(block, context.min_run()) {
            let Some(remedy) = remedy.filter(|_| self.prompt_blocks > 0) else {
                continue;
            };
            context.report(Occurrence {
                fix: remedy.fix(),
                sequence: &block.map(|held| held.syscall),
                calls: &block,
                owner: write.owner,
                file: Some(&read.source.name),
                calls_saved: remedy.calls_saved(position, block[0].bytes),
                saved_ns: Some(remedy.saved_ns(block, context.costs)),
            });
        }
    }
}

impl Route {
    fn after(self, bytes: u64) -> Self {
        let advance = |offset: i64| offset.wrapping_add(bytes as i64);
        Self {
            source_offset: self.source_offset.map(advance),
            destination_offset: self.destination_offset.map(advance),
            ..self
        }
    }
}

impl Remedy {
    /// `None` where nothing is known to be faster, as for large blocks that go through a pipe.
    fn choose(
        read: &BlockRead,
        destination: &TracedFile,
        program: &str,
        costs: &Calibration,
    ) -> Option<Self> {
        let bytes = read.call.bytes;
        // All that dd's user can change is the block.
        let may_use_kernel = is_regular(&read.source) && bytes >= PAGE_BYTES && program != "dd";
        if may_use_kernel && is_regular(destination) {
            Some(Self::InKernel(&COPY_FILE_RANGE, costs.copy_file_range))
        } else if may_use_kernel && destination.kind.is_socket() {
            Some(Self::InKernel(&SENDFILE, costs.sendfile))
        } else {
            (bytes < LARGE_BLOCK_BYTES && read.got_all_it_asked).then_some(Self::LargerBlock)
        }
    }

    fn fix(self) -> &'static Fix {
        match self {
            Self::InKernel(fix, _) => fix,
            Self::LargerBlock => &LARGER_BLOCK,
        }
    }

    /// For the block at this position in its run.
    fn calls_saved(self, position: u64, bytes: u64) -> u64 {
        match self {
            // One call remains for the whole run.
            Self::InKernel(..) if position == 0 => 1,
            Self::LargerBlock if position.is_multiple_of(BUFFER_BYTES.div_ceil(bytes)) => 0,
            _ => 2,
        }
    }

    fn saved_ns(self, [read, write]: [HeldCall; 2], costs: &Calibration) -> f64 {
        let (now_ns, kept_ns) = match self {
            Self::InKernel(_, costs) => (
                costs.by_loop.time_ns(1, read.bytes),
                costs.kib_ns * read.bytes as f64 / BYTES_PER_KIB,
            ),
            Self::LargerBlock => {
                let by_loop = costs.copy_file_range.by_loop;
                let share_of_block = read.bytes as f64 / BUFFER_BYTES as f64;
                (
                    by_loop.time_ns(1, read.bytes),
                    by_loop.time_ns(1, BUFFER_BYTES) * share_of_block,
                )
            }
        };
        (read.work_ns + write.work_ns) * (1.0 - kept_ns / now_ns)
    }
}

fn offset_of(call: &ResolvedCall) -> Option<i64> {
    matches!(call.op, Op::ReadAt | Op::WriteAt).then_some(call.raw.args.offset)
}

fn is_regular(file: &TracedFile) -> bool {
    let is_device = file.name.starts_with(b"/dev/") && !file.name.starts_with(b"/dev/shm/");
    file.kind == FileKind::Named && !is_device
}
