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
use std::collections::{BinaryHeap, VecDeque};

use cordon_model::{Call, Event, ProcessId, Sample, Syscall, ThreadId, ThreadInfo};
use rustc_hash::FxHashMap;

use super::batch::CallBatch;
use crate::core::abi;
use crate::core::clock::RunClock;
use crate::core::probe::Sink;

/// A thread that this many sweeps in a row have missed has exited, and its last batch was lost.
const MISSES_WHEN_GONE: u64 = 2;

/// The calls that have arrived, and are not yet due.
pub struct Merger {
    clock: RunClock,
    /// By the kernel's key for the thread.
    threads: FxHashMap<u64, ThreadQueue>,
    last_thread_id: u64,
    sweeps: u64,
    held_bytes: usize,
}

struct ThreadQueue {
    id: ThreadId,
    batches: VecDeque<CallBatch>,
    /// The header that its latest `Event::Thread` came from.
    announced: Option<abi::batch>,
    /// For calls that have yet to be emitted.
    samples: VecDeque<NumberedSample>,
    /// The CPU time that it has used, and how much of that has been reported.
    cpu_ns: u64,
    reported_cpu_ns: u64,
    /// How many of its calls have been emitted, and how many the kernel has said that it lost.
    delivered: u64,
    lost: u64,
    in_flight: Option<Syscall>,
    last_sweep: u64,
    /// The sweep during which it began to wait for a batch that should have come first.
    waiting_since: Option<u64>,
    /// Sweeps do not reach a thread outside cordon's PID namespace.
    is_swept: bool,
    exited: bool,
}

struct NumberedSample {
    number: u16,
    sample: Sample,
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
            clock,
            threads: FxHashMap::default(),
            last_thread_id: 0,
            sweeps: 0,
            held_bytes: 0,
        }
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn begin_sweep(&mut self) {
        self.sweeps += 1;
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
            .samples
            .push_back(NumberedSample {
                number: header.number,
                sample,
            });
    }

    pub fn accept(&mut self, batch: CallBatch) {
        let header = batch.header;
        self.held_bytes += batch.bytes();
        let thread = self.thread(header.thread, header.tid != 0);
        if batch.has(abi::BATCH_RACED) {
            return;
        }
        thread.cpu_ns = thread.cpu_ns.max(header.cpu_ns);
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
            thread.emit_until(until_ns, &self.clock, sweep, sink);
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

    fn forget_exited(&mut self, sink: Sink) {
        let has_ended = |_: &u64, thread: &mut ThreadQueue| {
            let has_vanished =
                thread.is_swept && self.sweeps - thread.last_sweep >= MISSES_WHEN_GONE;
            thread.batches.is_empty() && (thread.exited || has_vanished)
        };
        for (_, thread) in self.threads.extract_if(has_ended) {
            if !thread.exited {
                sink(Event::Gap(thread.id));
                sink(Event::ThreadExit(thread.id));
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

impl ThreadQueue {
    fn new(id: ThreadId, is_swept: bool) -> Self {
        Self {
            id,
            batches: VecDeque::new(),
            announced: None,
            samples: VecDeque::new(),
            cpu_ns: 0,
            reported_cpu_ns: 0,
            delivered: 0,
            lost: 0,
            in_flight: None,
            last_sweep: 0,
            waiting_since: None,
            is_swept,
            exited: false,
        }
    }

    /// The time of its next event, unless it has none or must wait for an earlier batch.
    fn next_time(&mut self, sweep: u64) -> Option<u64> {
        let batch = self.batches.front()?;
        if batch.header.delivered > self.delivered {
            // Another CPU's unfinished write can hide a batch in the ring buffer for an instant.
            if sweep - *self.waiting_since.get_or_insert(sweep) < MISSES_WHEN_GONE {
                return None;
            }
            self.delivered = batch.header.delivered;
        }
        self.waiting_since = None;

        if self.announced.is_none() {
            return Some(batch.header.born_ns);
        }
        if let Some(end_ns) = batch.next_end_ns() {
            return Some(end_ns);
        }
        // A batch with nothing left in it only reports on the thread, and need not wait unless that
        // is its end.
        if batch.has(abi::BATCH_EXITED) {
            Some(batch.header.time_ns)
        } else {
            Some(0)
        }
    }

    fn emit_until(&mut self, until_ns: u64, clock: &RunClock, sweep: u64, sink: Sink) {
        while self.next_time(sweep).is_some_and(|time| time <= until_ns) {
            self.announce(sink);
            let batch = &mut self.batches[0];
            while batch.next_end_ns().is_some_and(|time| time <= until_ns) {
                let sample = |number| take_sample(&mut self.samples, number);
                let Some(call) = batch.next_call(self.id, clock, sample) else {
                    break;
                };
                self.delivered += 1;
                self.in_flight = None;
                sink(Event::Call(call));
            }
            let exits = batch.has(abi::BATCH_EXITED);
            if batch.next_end_ns().is_some() || (exits && batch.header.time_ns > until_ns) {
                return;
            }
            self.in_flight = abi::syscall(batch.header.in_flight);
            self.batches.pop_front();
            if exits {
                self.exited = true;
                sink(Event::ThreadExit(self.id));
            }
        }
    }

    /// Emits what the front batch's header says that is new.
    fn announce(&mut self, sink: Sink) {
        let header = self.batches[0].header;
        let identity = |header: abi::batch| (header.pid, header.tid, header.comm);
        let has_changed = self.announced.map(identity) != Some(identity(header));
        self.announced = Some(header);
        if has_changed {
            sink(Event::Thread(ThreadInfo {
                id: self.id,
                process: ProcessId(header.process),
                parent: ProcessId(header.parent),
                pid: abi::visible(header.pid),
                tid: abi::visible(header.tid),
                comm: abi::text(&header.comm),
                name: None,
            }));
        }
        if header.lost > self.lost {
            self.lost = header.lost;
            sink(Event::Gap(self.id));
        }
    }
}

/// Samples before the wanted one belong to calls that were lost, and are dropped.
fn take_sample(samples: &mut VecDeque<NumberedSample>, number: u16) -> Option<Sample> {
    let position = samples.iter().position(|sample| sample.number == number)?;
    Some(samples.drain(..=position).next_back()?.sample)
}

#[cfg(test)]
mod tests;
