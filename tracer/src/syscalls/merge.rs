//! Merges the threads' batches into one stream, in the order in which the calls returned.
//!
//! It is the order of return, and not of entry, because that would put a blocked `accept` before
//! the `close` that freed the descriptor which it returns.
//!
//! A thread's batches come by two roads, the ring buffer and the sweep, so they may arrive out of
//! order. Each says how many of the thread's calls were delivered before it, which is enough to put
//! them back in a queue for that thread.
//!
//! Each sweep gives a *horizon*: the time at which it began. Every call that returned before then
//! is in some queue, so the queues are merged up to the horizon, and the rest waits for the next
//! sweep.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;

use cordon_model::{Call, Event, Sample, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::batch::{CallBatch, Clocks};
use super::found_calls::FoundCall;
use super::lifecycle::LifecycleRecord;
use super::thread_queue::{LooseCall, MISSES_WHEN_GONE, ThreadQueue};
use super::thread_times::PACES;
use super::timeouts::ClockOffsets;
use crate::core::abi;
use crate::core::clock::{RunClock, monotonic_ns};
use crate::core::probe::Sink;

/// The calls that have arrived, and are not yet due.
pub struct Merger {
    clocks: Clocks,
    /// By the kernel's key for the thread.
    threads: FxHashMap<u64, ThreadQueue>,
    last_thread_id: u64,
    sweeps: u64,
    held_bytes: usize,
    /// Of whole processes, and yet to be handed to their threads.
    stops: Vec<LifecycleRecord>,
    attached_ns: u64,
    /// Those that were running by then, and whose command lines have been read.
    older_processes: FxHashSet<u64>,
    /// The calls that were emitted without their extras.
    incomplete_calls: u64,
}

/// A thread's turn in the merge.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct NextEvent {
    time_ns: u64,
    thread_index: usize,
}

impl Merger {
    pub fn new(clock: RunClock) -> Self {
        Self {
            clocks: Clocks {
                run: clock,
                offsets: ClockOffsets::now(),
            },
            threads: FxHashMap::default(),
            last_thread_id: 0,
            sweeps: 0,
            held_bytes: 0,
            stops: Vec::new(),
            attached_ns: monotonic_ns(),
            older_processes: FxHashSet::default(),
            incomplete_calls: 0,
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn incomplete_calls(&self) -> u64 {
        self.incomplete_calls
    }

    pub fn begin_sweep(&mut self) {
        self.sweeps += 1;
        self.clocks.offsets = ClockOffsets::now();
    }

    fn thread(&mut self, key: u64, is_swept: bool) -> &mut ThreadQueue {
        let thread = self.threads.entry(key).or_insert_with(|| {
            self.last_thread_id += 1;
            ThreadQueue::new(ThreadId(self.last_thread_id), is_swept)
        });
        thread.last_sweep = self.sweeps;
        thread
    }

    pub fn accept_sample(&mut self, header: &abi::sample, sample: Sample) {
        self.thread(header.thread, header.owner.pid != 0)
            .accept_sample(header.number, sample);
    }

    pub fn accept_loose_call(&mut self, record: abi::loose_call, sample: Option<Sample>) {
        self.thread(record.thread, record.tid != 0)
            .accept_loose_call(LooseCall { record, sample });
    }

    pub fn accept_lifecycle(&mut self, record: LifecycleRecord) {
        self.held_bytes += size_of::<LifecycleRecord>();
        let thread = self.thread(record.header.thread, record.header.tid != 0);
        thread.lifecycle.accept(record);
    }

    /// One thread takes a signal, and if that stops the process, then each thread stops.
    pub fn accept_signal(&mut self, signal: &abi::signal_record) {
        self.accept_lifecycle(LifecycleRecord::of_signal(signal));
        if signal.stops_process == 0 {
            return;
        }
        self.stops.push(LifecycleRecord::of_stop(signal));
    }

    /// This waits for a sweep, which brings word of every thread.
    fn spread_stops(&mut self, horizon_ns: u64) {
        let is_due = |stop: &mut LifecycleRecord| stop.header.time_ns <= horizon_ns;
        for stop in self.stops.extract_if(.., is_due) {
            for thread in self.threads.values_mut() {
                if thread.was_running_in(stop.header.process, stop.header.time_ns) {
                    thread.lifecycle.accept(stop.clone());
                }
            }
        }
    }

    pub fn accept_found_call(&mut self, mut found: FoundCall) {
        let thread = self.thread(found.thread_key, true);
        found.call.thread = thread.id;
        thread.found_call = Some(found.call.into());
    }

    pub fn add_stack_to_found_call(&mut self, thread_key: u64, sample: Option<Sample>) {
        if let Some(thread) = self.threads.get_mut(&thread_key)
            && let Some(call) = &mut thread.found_call
        {
            call.sample = sample;
        }
    }

    pub fn accept_extras(&mut self, header: &abi::extras_header, items: &[u8]) {
        self.held_bytes += items.len();
        self.thread(header.thread, header.tid != 0)
            .extras
            .accept(header, items);
    }

    pub fn accept(&mut self, batch: CallBatch) {
        let header = batch.header;
        let is_older = header.born_ns < self.attached_ns && !batch.has(abi::BATCH_RACED);
        if is_older && header.pid != 0 && self.older_processes.insert(header.process) {
            self.accept_lifecycle(LifecycleRecord::of_running_process(&header));
        }
        self.held_bytes += batch.bytes();
        let is_in_run = self.clocks.run.since_start(header.time_ns) > 0;
        let thread = self.thread(header.thread, header.tid != 0);
        if batch.has(abi::BATCH_RACED) {
            return;
        }
        if is_in_run {
            thread.cpu_ns = thread.cpu_ns.max(header.counters.cpu_ns);
        }
        let place = |batch: &CallBatch| {
            (
                batch.header.delivered,
                batch.has(abi::BATCH_EXITED),
                batch.header.time_ns,
            )
        };
        let index = thread
            .batches
            .partition_point(|earlier| place(earlier) <= place(&batch));
        thread.batches.insert(index, batch);
    }

    /// Emits all that ended by `horizon_ns`, on the kernel's clock.
    pub fn release(&mut self, horizon_ns: u64, sink: Sink) {
        self.spread_stops(horizon_ns);
        self.emit_in_order(horizon_ns, sink);
        self.report_cpu_time(sink);
        self.forget_exited(sink);
        let batches = self.threads.values().flat_map(|thread| &thread.batches);
        self.held_bytes = batches.map(CallBatch::bytes).sum();
    }

    /// The thread whose next event is the earliest emits until it reaches another thread's.
    fn emit_in_order(&mut self, horizon_ns: u64, sink: Sink) {
        let sweep = self.sweeps;
        let mut threads: Vec<&mut ThreadQueue> = self.threads.values_mut().collect();
        let mut earliest_first = BinaryHeap::with_capacity(threads.len());
        for (thread_index, thread) in threads.iter_mut().enumerate() {
            if let Some(time_ns) = thread.next_time(sweep) {
                earliest_first.push(Reverse(NextEvent {
                    time_ns,
                    thread_index,
                }));
            }
        }

        while let Some(Reverse(turn)) = earliest_first.pop()
            && turn.time_ns <= horizon_ns
        {
            let until_ns = match earliest_first.peek() {
                Some(Reverse(other)) => other.time_ns.min(horizon_ns),
                None => horizon_ns,
            };
            let thread = &mut threads[turn.thread_index];
            thread.emit_until(until_ns, &self.clocks, sweep, sink);
            self.incomplete_calls += mem::take(&mut thread.extras.incomplete_calls);
            if let Some(time_ns) = thread.next_time(sweep) {
                earliest_first.push(Reverse(NextEvent { time_ns, ..turn }));
            }
        }
    }

    fn report_cpu_time(&mut self, sink: Sink) {
        let mut time_ns = 0;
        for thread in self.threads.values_mut() {
            time_ns += thread.cpu_ns - thread.reported_cpu_ns;
            thread.reported_cpu_ns = thread.cpu_ns;
        }
        if time_ns > 0 {
            sink(Event::Cpu { time_ns });
        }
    }

    /// Reports the times of the threads whose turn it is.
    pub fn report_some_times(&mut self, sink: Sink) {
        for pace in &PACES {
            let threads = self.threads.values_mut();
            let mut due: Vec<_> = threads.filter(|thread| thread.times.is_due(pace)).collect();
            due.sort_unstable_by_key(|thread| (thread.times.reported_until_ns(), thread.id));
            for thread in due.into_iter().take(pace.most_per_round) {
                thread.report_times(sink);
            }
        }
    }

    pub fn report_all_times(&mut self, sink: Sink) {
        for thread in self.threads.values_mut() {
            thread.report_times(sink);
        }
    }

    fn forget_exited(&mut self, sink: Sink) {
        let has_ended = |_: &u64, thread: &mut ThreadQueue| {
            let has_vanished =
                thread.is_swept && self.sweeps - thread.last_sweep >= MISSES_WHEN_GONE;
            thread.batches.is_empty() && (thread.exited || has_vanished)
        };
        for (_, mut thread) in self.threads.extract_if(has_ended) {
            if !thread.exited {
                sink(Event::Gap(thread.id));
                thread.emit_exit(&self.clocks, sink);
            }
        }
    }

    pub fn in_flight(&self) -> Vec<Event> {
        let call = |thread: &ThreadQueue| {
            Some(Call {
                thread: thread.id,
                syscall: thread.in_flight?,
                ..Call::default()
            })
        };
        self.threads
            .values()
            .filter_map(call)
            .map(Event::Call)
            .collect()
    }
}

#[cfg(test)]
mod tests;
