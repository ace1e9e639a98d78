//! Memory that is given back to the kernel, and then taken again.
//!
//! The calls are the lesser cost. Each page that is taken again faults when it is first touched, and
//! the kernel clears it. The calls show how many pages were taken, but not how many were touched. So
//! the faults are priced at the end: no more than the pages taken again, and no more than the
//! processes were counted to have.
//!
//! Giving back is held, and counts only once as much is taken again. So a heap that only grows, and
//! the loader's mappings, never count.

use std::collections::VecDeque;

use cordon_analysis::{ResolvedCall, RunFacts};
use cordon_model::linux::{
    MADV_DONTNEED, MAP_ANONYMOUS, MAP_FIXED, MAP_STACK, PAGE_BYTES, PROT_WRITE,
};
use cordon_model::syscalls::Candidate;
use cordon_model::{Op, ProcessId, Syscall, ThreadId};
use rustc_hash::FxHashMap;

use crate::syscalls::context::{HeldCall, Occurrence, RuleContext};
use crate::syscalls::fix::Fix;
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};
use crate::syscalls::timing::share_of_calls;

pub const RULE: RuleDefinition = RuleDefinition::of::<MemoryChurn>(
    "memory-churn",
    "Memory is given back to the kernel and taken again, so its pages fault and are cleared anew \
     each time.",
)
.for_ops(&[Op::Map])
.for_calls(&["brk", "munmap", "madvise", "mremap"]);

// Setting the trim threshold stops glibc from raising its mmap threshold by itself, so the advice
// sets both. Before 2.35, glibc ignores an mmap threshold above 32 MiB.
const TRIM: Fix = Fix::new(
    "trim-threshold",
    "malloc shrinks the heap after each free and grows it again. Run with \
     MALLOC_TRIM_THRESHOLD_=268435456 MALLOC_MMAP_THRESHOLD_=33554432 (or call mallopt), which \
     keeps up to 256 MiB of free memory; or reuse the buffers.",
);
const REUSE: Fix = Fix::new(
    "reuse-buffer",
    "Allocate the buffer once and reuse it (in NumPy, out= and operators such as +=). If it comes \
     from glibc's malloc, MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=1073741824 in the environment \
     keeps up to 1 GiB of freed memory in the heap.",
);
const PYTHON_ARENAS: Fix = Fix::new(
    "keep-arenas",
    "These are the arenas of Python's small objects, which it unmaps as they empty. Keep fewer \
     temporary objects alive at once (a generator in place of a list), or run with \
     PYTHONMALLOC=malloc MALLOC_TRIM_THRESHOLD_=268435456 MALLOC_MMAP_THRESHOLD_=33554432.",
);
const PURGE: Fix = Fix::new(
    "purge-later",
    "The same pages are dropped with MADV_DONTNEED again and again. For glibc's malloc in a \
     thread, run with MALLOC_TRIM_THRESHOLD_=268435456 MALLOC_MMAP_THRESHOLD_=33554432, and do not \
     call malloc_trim; for jemalloc, raise dirty_decay_ms. In your own code, keep the pages, or \
     use MADV_FREE if nothing relies on them reading as zero.",
);
const GROW: Fix = Fix::new(
    "grow-geometrically",
    "A buffer is remapped for each small step that it grows. Reserve its final size, or double it \
     each time.",
);

const UNCOUNTED_FAULTS: &str = " The trace does not count page faults, so the saving has just one for each time; \
     it may be far more.";

/// Any allocator gives a little back. So there must be this much taken again, or this share of all
/// calls; and this share of the CPU time, where that is known.
const LEAST_BYTES: u64 = 16 << 20;
const LEAST_SHARE_OF_CALLS: f64 = 0.1;
const LEAST_SHARE_OF_CPU: f64 = 0.02;
/// Two sizes are alike if the larger is no more than this many times the smaller.
const LIKE_SIZES: u64 = 2;
/// A buffer that grows by less than this fraction of itself does not grow geometrically.
const SMALL_STEP: u64 = 32;
/// Of Python's arenas, from 3.10 on and before.
const PYTHON_ARENA_BYTES: [u64; 2] = [1 << 20, 256 << 10];
/// Of each process's mappings, and of each way in which it has given memory back.
const REMEMBERED: usize = 64;
/// Any process has about this many faults from starting.
const START_UP_FAULTS: u64 = 100;

#[derive(Default)]
struct MemoryChurn {
    processes: FxHashMap<ProcessId, Memory>,
    retaken_bytes: u64,
    /// The time of the calls that were reported.
    reported_ns: f64,
    page_fault_ns: f64,
}

#[derive(Default)]
struct Memory {
    heap_end: u64,
    highest_heap_end: u64,
    /// The last `brk` that shrank the heap, until it grows again.
    trim: Option<HeldCall>,
    /// The latest first, in all three.
    mapped: VecDeque<MappedRegion>,
    unmapped: VecDeque<GivenBack>,
    purged: VecDeque<Purged>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct MappedRegion {
    address: u64,
    bytes: u64,
}

struct GivenBack {
    bytes: u64,
    call: HeldCall,
}

/// Each thread that exits purges its stack, which the next thread is then given. So a purge repeats
/// only if the same thread makes it.
#[derive(PartialEq, Eq)]
struct Purged {
    address: u64,
    thread: ThreadId,
}

/// Some memory that was taken again.
struct Retaken {
    fix: &'static Fix,
    bytes: u64,
    given_back_by: Option<HeldCall>,
}

impl ConsolidationRule for MemoryChurn {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        let Some(result) = call.raw.returned() else {
            return;
        };
        if call.is_runtimes_own || call.op == Op::Map && !maps_heap_memory(call) {
            return;
        }
        let memory = self.processes.entry(call.process).or_default();
        let retaken = match call.raw.syscall.known_name() {
            Some("brk") => memory.move_heap_end(call, result),
            Some("munmap") => memory.unmap(call),
            Some("madvise") => memory.advise(call),
            Some("mremap") => memory.remap(call, result),
            _ => memory.map(call, result),
        };
        if let Some(retaken) = retaken {
            self.report(&retaken, call, context);
        }
    }

    fn process_done(&mut self, process: ProcessId) {
        self.processes.remove(&process);
    }

    fn review(&self, mut candidate: Candidate, run: RunFacts) -> Option<Candidate> {
        let pages = self.kept_pages(&candidate);
        match counted_faults(&candidate, run) {
            Some(counted) => {
                let faults = counted.min(pages);
                self.add_faults(&mut candidate, faults);
                if faults > 0 {
                    candidate.advice +=
                        &format!(" The saving includes about {faults} page faults.");
                }
            }
            None => {
                let least_faults = candidate.occurrences.min(pages);
                self.add_faults(&mut candidate, least_faults);
                candidate.advice += UNCOUNTED_FAULTS;
            }
        }
        let is_much = pages >= LEAST_BYTES / PAGE_BYTES
            || share_of_calls(&candidate, run) >= LEAST_SHARE_OF_CALLS;
        let least_ns = LEAST_SHARE_OF_CPU * run.cost.cpu_ns.unwrap_or(0) as f64;
        (is_much && candidate.time_spent_ns as f64 >= least_ns).then_some(candidate)
    }
}

impl MemoryChurn {
    /// The pages that were taken again. Where calls were silenced, or another rule has taken them
    /// over, their share of the pages goes with them.
    fn kept_pages(&self, candidate: &Candidate) -> u64 {
        let kept_share = (candidate.time_spent_ns as f64 / self.reported_ns.max(1.0)).min(1.0);
        ((self.retaken_bytes / PAGE_BYTES) as f64 * kept_share).round() as u64
    }

    fn add_faults(&self, candidate: &mut Candidate, faults: u64) {
        let faults_ns = (faults as f64 * self.page_fault_ns) as u64;
        candidate.time_spent_ns = candidate.time_spent_ns.saturating_add(faults_ns);
        let saved_ns = candidate.time_saved_ns;
        candidate.time_saved_ns = saved_ns.map(|saved_ns| saved_ns.saturating_add(faults_ns));
    }

    fn report(&mut self, retaken: &Retaken, call: &ResolvedCall, context: &mut RuleContext) {
        self.retaken_bytes = self.retaken_bytes.saturating_add(retaken.bytes);
        self.page_fault_ns = context.costs.page_fault_ns;

        let taking = HeldCall::of(call);
        let both = [retaken.given_back_by.unwrap_or(taking), taking];
        let names: [Syscall; 2] = both.map(|held| held.syscall);
        let calls = &both[usize::from(retaken.given_back_by.is_none())..];
        // The heap is shown as one call, whichever way it moves.
        let sequence = &names[usize::from(names[0] == names[1])..];
        let work_ns: f64 = calls.iter().map(|held| held.work_ns).sum();
        if calls.iter().all(|held| context.is_free(held)) {
            self.reported_ns += work_ns;
        }
        context.report(Occurrence {
            fix: retaken.fix,
            sequence,
            calls,
            owner: call.owner,
            file: None,
            calls_saved: calls.len() as u64,
            saved_ns: Some(work_ns),
        });
    }
}

impl Memory {
    fn move_heap_end(&mut self, brk: &ResolvedCall, end: u64) -> Option<Retaken> {
        let old_end = std::mem::replace(&mut self.heap_end, end);
        let bytes = end.min(self.highest_heap_end).saturating_sub(old_end);
        self.highest_heap_end = self.highest_heap_end.max(end);
        if end < old_end {
            // The heap often shrinks in several steps, and each is needless if one before it was.
            let earlier = self.trim.replace(HeldCall::of(brk))?;
            return Some(Retaken {
                fix: &TRIM,
                bytes: 0,
                given_back_by: Some(earlier),
            });
        }
        (bytes > 0).then(|| Retaken {
            fix: &TRIM,
            bytes,
            given_back_by: self.trim.take(),
        })
    }

    fn map(&mut self, mmap: &ResolvedCall, address: u64) -> Option<Retaken> {
        let bytes = mmap.raw.args.len;
        remember(&mut self.mapped, MappedRegion { address, bytes });
        let is_alike =
            |other: &GivenBack| bytes.max(other.bytes) / LIKE_SIZES <= bytes.min(other.bytes);
        let earlier = self.unmapped.iter().position(is_alike)?;
        let earlier = self.unmapped.remove(earlier)?;
        let is_arena = PYTHON_ARENA_BYTES.contains(&bytes) && mmap.owner.comm.starts_with("python");
        Some(Retaken {
            fix: if is_arena { &PYTHON_ARENAS } else { &REUSE },
            bytes,
            given_back_by: Some(earlier.call),
        })
    }

    /// Old recordings lack the address, so the size alone says which mapping it is.
    fn unmap(&mut self, munmap: &ResolvedCall) -> Option<Retaken> {
        let bytes = munmap.raw.args.len;
        let pages = bytes.div_ceil(PAGE_BYTES);
        let is_same = |region: &MappedRegion| region.bytes.div_ceil(PAGE_BYTES) == pages;
        let region = self.mapped.iter().position(is_same)?;
        self.mapped.remove(region);
        let call = HeldCall::of(munmap);
        remember(&mut self.unmapped, GivenBack { bytes, call });
        None
    }

    fn remap(&mut self, mremap: &ResolvedCall, address: u64) -> Option<Retaken> {
        let args = mremap.raw.args;
        let mut regions = self.mapped.iter_mut();
        let region = regions.find(|region| region.address == args.offset as u64)?;
        let bytes = args.len;
        let old = std::mem::replace(region, MappedRegion { address, bytes });
        let step = bytes.checked_sub(old.bytes)?;
        // Its new pages would fault however it grew.
        (step < old.bytes / SMALL_STEP).then_some(Retaken {
            fix: &GROW,
            bytes: 0,
            given_back_by: None,
        })
    }

    /// Taking such pages again needs no call, but purging them again shows that they were.
    fn advise(&mut self, madvise: &ResolvedCall) -> Option<Retaken> {
        let args = madvise.raw.args;
        if args.flags != MADV_DONTNEED {
            return None;
        }
        let purged = Purged {
            address: args.offset as u64,
            thread: madvise.raw.thread,
        };
        if purged.address == 0 || !self.purged.contains(&purged) {
            remember(&mut self.purged, purged);
            return None;
        }
        Some(Retaken {
            fix: &PURGE,
            bytes: args.len,
            given_back_by: None,
        })
    }
}

fn remember<T>(latest: &mut VecDeque<T>, item: T) {
    latest.truncate(REMEMBERED - 1);
    latest.push_front(item);
}

/// Neither a file, nor a stack, nor a reservation of addresses or a part of one.
fn maps_heap_memory(mmap: &ResolvedCall) -> bool {
    let args = mmap.raw.args;
    args.flags & (MAP_ANONYMOUS | MAP_FIXED | MAP_STACK) == MAP_ANONYMOUS
        && args.fd2 as u64 & PROT_WRITE != 0
}

/// The page faults of the candidate's processes, if the trace counts them.
fn counted_faults(candidate: &Candidate, run: RunFacts) -> Option<u64> {
    let mut faults = None;
    for row in &run.summary.processes {
        let mut listed = candidate.processes.iter();
        if listed.any(|process| process.comm == row.comm)
            && let Some(own) = row.wall.page_faults
        {
            let churned = own.saturating_sub(START_UP_FAULTS);
            faults = Some(churned.saturating_add(faults.unwrap_or(0)));
        }
    }
    faults
}
