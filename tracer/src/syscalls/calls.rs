//! Collects every call from `calls.bpf.c`, without losing the tail.
//!
//! A write to the ring buffer for each call would be dear. So a thread gathers up to 51 calls in
//! its own storage, and writes them out when the batch is full or the thread exits. That alone
//! would let a sleeping thread hold its last calls back for ever, so in each round a task iterator
//! *sweeps* what has gathered. The opening comment of `calls.bpf.c` explains how the two avoid
//! delivering a call twice, and `merge` how the batches are put back in order.
//!
//! Between rounds the reader is woken only as the backlog passes each sixteenth of the ring buffer,
//! since a wake-up costs the traced thread more than a dozen calls do.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use aya::maps::{MapData, RingBuf};
use cordon_model::{Event, Sample, Syscall};

use super::arguments::kernel_tables;
use super::batch::CallBatch;
use super::descriptors::Descriptors;
use super::extras::ExtrasLevel;
use super::lifecycle::{LifecycleRecord, SIGNAL_INTERVAL_NS, report_omissions};
use super::merge::Merger;
use super::python_frames::WaitingFrames;
use super::stacks::Stacks;
use super::{Options, filter, found_calls, sleepers};
use crate::core::abi;
use crate::core::bpf::{BpfObject, Context, KernelBtf, LoadSettings, embedded, require_helpers};
use crate::core::clock::monotonic_ns;
use crate::core::error::Result;
use crate::core::probe::{Probe, Sink};
use crate::core::symbols::python;

/// Past this much waiting to be merged, a round comes early.
const HELD_BYTES: usize = 4 << 20;
/// The reader is woken each time this fraction of the ring buffer fills.
const WAKES_PER_RING: u32 = 16;
/// Stacks are copied only while less than this fraction of the ring buffer is full.
const SAMPLES_PER_RING: u32 = 4;
/// A recording keeps extras only while less than this fraction of the ring buffer is full.
const EXTRAS_PER_RING: u32 = 2;
/// A listing is read as it is written, so it should not lag by more than this.
const LISTING_ROUND: Duration = Duration::from_millis(100);
/// These only catch what raced with the last sweep.
const EXTRA_SWEEPS: usize = 2;

/// The probe that delivers every call.
pub struct CallProbe {
    object: BpfObject,
    ring: RingBuf<MapData>,
    ring_bytes: usize,
    has_call_sites: bool,
    is_listing: bool,
    merger: Merger,
    stacks: Stacks,
    python_frames: WaitingFrames,
    descriptors: Descriptors,
    /// What the recording goes without, until that has been reported.
    shortfalls: Vec<String>,
}

/// What call sites lose on this kernel, if it cannot run the full programs.
pub fn call_site_shortfall() -> Option<String> {
    let reason = require_helpers(embedded!("syscalls/calls")).err()?;
    Some(format!(
        "a process that exits within moments may have no call sites, since {reason}; \
         its calls are exact"
    ))
}

fn find_sockets(object: &mut BpfObject, btf: &KernelBtf) -> Result<Vec<u8>> {
    object.load_file_iterator("cordon_sockets", btf)?;
    object.iterate("cordon_sockets")
}

impl CallProbe {
    pub fn attach(context: &Context, options: &Options) -> Result<Self> {
        let btf = KernelBtf::load()?;
        let shortfall = call_site_shortfall();
        let programs: &[u8] = match shortfall {
            Some(_) => embedded!("syscalls/calls_reduced"),
            None => embedded!("syscalls/calls"),
        };
        let mut object = Self::load(programs, &btf, context, options)?;
        object.load_iterator("cordon_sweep", &btf)?;
        object.load_iterator("cordon_last", &btf)?;
        object.load_iterator("cordon_sleepers", &btf)?;
        if options.extras_level() != ExtrasLevel::Nothing {
            object.load_iterator("cordon_root", &btf)?;
            object.iterate("cordon_root")?;
        }
        // A command has no threads yet.
        let is_running = context.target.config.kind != abi::TARGET_COMMAND;
        if is_running {
            object.load_iterator("cordon_begin", &btf)?;
        }
        object.attach_tracepoint("cordon_exit", "sched_process_exit", &btf)?;
        object.attach_tracepoint("cordon_exec", "sched_process_exec", &btf)?;
        object.attach_tracepoint("cordon_deliver", "signal_deliver", &btf)?;
        object.attach_tracepoint("cordon_generate", "signal_generate", &btf)?;
        // Entries last, so that none is recorded without its return.
        object.attach_tracepoint("cordon_return", "sys_exit", &btf)?;
        object.attach_tracepoint("cordon_enter", "sys_enter", &btf)?;
        object.watch_for_skips("cordon_enter");
        let ring = object.take_map("cordon_batches")?;
        let pids = context.target.first_pids();
        let stacks = Stacks::new(if options.call_sites { &pids } else { &[] });
        let mut descriptors = Descriptors::new(&pids);
        let mut merger = Merger::new(context.clock.clone());
        let mut shortfalls = Vec::from_iter(shortfall.filter(|_| options.call_sites));
        if is_running {
            // This pass takes on a cgroup's sleeping threads, so that their sockets are found.
            for found in found_calls::describe_all(&object.iterate("cordon_begin")?) {
                merger.accept_found_call(found);
            }
            match find_sockets(&mut object, &btf) {
                Ok(output) => descriptors.learn_sockets(&output),
                Err(error) => shortfalls.push(format!(
                    "sockets that were already open have no addresses, since {error}"
                )),
            }
            // This one starts the threads' times, as near as can be to the start of the run.
            object.iterate("cordon_begin")?;
        } else {
            descriptors.expect_command();
        }
        let mut probe = Self {
            object,
            ring,
            ring_bytes: options.ring_bytes as usize,
            has_call_sites: options.call_sites,
            is_listing: options.listing.is_some(),
            merger,
            stacks,
            python_frames: WaitingFrames::default(),
            descriptors,
            shortfalls,
        };
        if is_running
            && options
                .listing
                .as_ref()
                .is_some_and(|listing| listing.every_stack)
        {
            let output = probe.object.iterate("cordon_sleepers")?;
            for (wait, sample) in probe.sample_sleepers(&output) {
                probe.merger.add_stack_to_found_call(wait.thread, sample);
            }
        }
        if is_running && context.target.is_inherited() {
            // This reads the processes' command lines, in case they exit before the first round.
            probe.collect("cordon_sweep")?;
        }
        Ok(probe)
    }

    fn load(
        programs: &[u8],
        btf: &KernelBtf,
        context: &Context,
        options: &Options,
    ) -> Result<BpfObject> {
        let ring_bytes = options.ring_bytes;
        let tables = kernel_tables(options.extras_level());
        let extras_bytes = u64::from(match options.extras_level() {
            ExtrasLevel::Nothing => 0,
            ExtrasLevel::Essential => ring_bytes / EXTRAS_PER_RING,
            ExtrasLevel::Everything => ring_bytes,
        });
        // Each takes 24 KiB on every CPU, and a map cannot be empty.
        let gatherers = if extras_bytes > 0 { abi::GATHERERS } else { 1 };
        let listing = options.listing.clone().unwrap_or_default();
        let left_out = filter::left_out(listing.only.as_deref(), options.call_sites);
        let wake_bytes = u64::from(ring_bytes / WAKES_PER_RING);
        let sample_bytes = if options.call_sites {
            u64::from(ring_bytes / SAMPLES_PER_RING)
        } else {
            0
        };
        let signal_interval_ns = match options.listing {
            Some(_) => 0,
            None => SIGNAL_INTERVAL_NS,
        };
        let Syscall(mmap_id) = Syscall::named("mmap").unwrap_or_default();
        let cgroup = context.target.cgroup.as_ref();
        let cgroup_id = cgroup.and_then(|folder| folder.metadata().ok());
        let cgroup_id = cgroup_id.map_or(0, |folder| folder.ino());
        let settings = LoadSettings {
            constants: &[
                ("signatures", bytemuck::cast_slice(&tables.signatures)),
                ("plans", bytemuck::cast_slice(&tables.plans)),
                ("extras_backlog_bytes", &extras_bytes.to_ne_bytes()),
                ("is_listing", &[options.listing.is_some().into()]),
                ("only_failures", &[listing.only_failures.into()]),
                ("has_filter", &[listing.only.is_some().into()]),
                ("left_out", &left_out),
                ("wake_bytes", &wake_bytes.to_ne_bytes()),
                ("sample_backlog_bytes", &sample_bytes.to_ne_bytes()),
                ("python_layouts", bytemuck::cast_slice(&python::LAYOUTS)),
                ("signal_interval_ns", &signal_interval_ns.to_ne_bytes()),
                ("every_stack", &[listing.every_stack.into()]),
                ("mmap_id", &mmap_id.to_ne_bytes()),
                ("target_cgroup_id", &cgroup_id.to_ne_bytes()),
            ],
            map_sizes: &[
                ("cordon_batches", ring_bytes),
                ("cordon_gathering", gatherers),
            ],
        };
        BpfObject::load_for_target(programs, btf, &context.target, settings)
    }

    /// Reads at most one ring's worth, since the writers may never let it empty.
    fn read_ring(&mut self) {
        let mut read = 0;
        while read < self.ring_bytes
            && let Some(item) = self.ring.next()
        {
            read += item.len();
            match item.first_chunk().map(|kind| u32::from_ne_bytes(*kind)) {
                Some(abi::RECORD_SAMPLE) => {
                    let (header, pages) = item.split_at(size_of::<abi::sample>());
                    let header = bytemuck::pod_read_unaligned(header);
                    let python = self.python_frames.take(&header);
                    if let Some(sample) = self.stacks.unwind(&header, pages, python) {
                        self.merger.accept_sample(&header, sample);
                    }
                }
                Some(abi::RECORD_PYTHON_FRAME) => self.python_frames.accept(&item),
                Some(abi::RECORD_EARLIER_CALL) => {
                    let record = bytemuck::pod_read_unaligned(&item);
                    self.merger.accept_loose_call(record, None);
                }
                Some(abi::RECORD_SIGNAL) => {
                    self.merger
                        .accept_signal(&bytemuck::pod_read_unaligned(&item));
                }
                Some(abi::RECORD_COMMAND_LINE) => {
                    let record = LifecycleRecord::of_command(&bytemuck::pod_read_unaligned(&item));
                    self.merger.accept_lifecycle(record);
                }
                Some(abi::RECORD_ENDING) => {
                    let record = LifecycleRecord::of_ending(&bytemuck::pod_read_unaligned(&item));
                    self.merger.accept_lifecycle(record);
                }
                Some(abi::RECORD_EXTRAS) => {
                    let (header, items) = item.split_at(size_of::<abi::extras_header>());
                    let header = bytemuck::pod_read_unaligned(header);
                    self.merger.accept_extras(&header, items);
                }
                Some(abi::RECORD_MAPPING) => self.stacks.map(&bytemuck::pod_read_unaligned(&item)),
                Some(abi::RECORD_MAPPINGS_CHANGED) => {
                    self.stacks.remap(&bytemuck::pod_read_unaligned(&item))
                }
                _ => {
                    let Some(batch) = CallBatch::split_from(&mut &*item) else {
                        continue;
                    };
                    if batch.has(abi::BATCH_EXITED) && batch.header.pid == batch.header.tid {
                        self.stacks.retire(batch.header.process);
                    }
                    self.descriptors.notice(&batch.header);
                    self.merger.accept(batch);
                }
            }
        }
    }

    /// The sweep comes first: whatever it misses was by then in the ring buffer.
    fn collect(&mut self, iterator: &str) -> Result<()> {
        self.merger.begin_sweep();
        let mut output = &self.object.iterate(iterator)?[..];
        while let Some(batch) = CallBatch::split_from(&mut output) {
            self.descriptors.notice(&batch.header);
            self.merger.accept(batch);
        }
        self.read_ring();
        Ok(())
    }

    /// Takes the stacks of the threads in the output of `cordon_sleepers`.
    fn sample_sleepers(&mut self, output: &[u8]) -> Vec<(abi::loose_call, Option<Sample>)> {
        let mut waits = Vec::new();
        for (rank, sleeper) in sleepers::parse(output).iter().enumerate() {
            let sample = if self.has_call_sites && rank < sleepers::MOST_STACKS {
                sleepers::sample(sleeper, &mut self.stacks)
            } else {
                None
            };
            waits.push((sleeper.wait, sample));
        }
        waits
    }

    fn release(&mut self, horizon_ns: u64, sink: Sink) {
        for shortfall in self.shortfalls.drain(..) {
            sink(Event::Warning(shortfall));
        }
        self.merger
            .release(horizon_ns, &mut |event| self.descriptors.pass(event, sink));
    }
}

impl Probe for CallProbe {
    fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.ring.as_fd())
    }

    fn round_interval(&self) -> Option<Duration> {
        self.is_listing.then_some(LISTING_ROUND)
    }

    fn drain(&mut self, sink: Sink) -> Result<()> {
        self.read_ring();
        if self.merger.held_bytes() > HELD_BYTES {
            self.round(sink)
        } else {
            Ok(())
        }
    }

    fn round(&mut self, sink: Sink) -> Result<()> {
        let horizon_ns = monotonic_ns();
        self.collect("cordon_sweep")?;
        self.object.report_losses(sink)?;
        self.release(horizon_ns, sink);
        self.merger.report_some_times(sink);
        self.stacks.round(sink);
        Ok(())
    }

    fn finish(&mut self, sink: Sink) -> Result<()> {
        self.object.report_losses(sink)?;
        let sleepers = self.object.iterate("cordon_sleepers")?;
        self.object.detach_tracepoint("cordon_enter")?;
        self.object.detach_tracepoint("cordon_return")?;
        self.object.detach_tracepoint("cordon_deliver")?;
        self.object.detach_tracepoint("cordon_generate")?;
        self.collect("cordon_last")?;
        for (wait, sample) in self.sample_sleepers(&sleepers) {
            self.merger.accept_loose_call(wait, sample);
        }
        self.release(u64::MAX, sink);
        // The next sweeps come too late for the times of threads that go on running.
        self.merger.report_all_times(sink);
        for _ in 0..EXTRA_SWEEPS {
            self.collect("cordon_last")?;
            self.release(u64::MAX, sink);
        }
        self.stacks.finish(sink);
        report_omissions(&self.object, sink)?;
        if let count @ 1.. = self.merger.incomplete_calls() {
            sink(Event::Warning(format!(
                "a listing lacks some arguments or descriptors' names of {count} calls, since the \
                 buffer was too full; raise --buffer"
            )));
        }
        self.object.report_losses(sink)
    }

    fn census(&mut self) -> Result<Option<usize>> {
        self.object.census().map(Some)
    }

    fn in_flight(&self) -> Vec<Event> {
        self.merger.in_flight()
    }
}
