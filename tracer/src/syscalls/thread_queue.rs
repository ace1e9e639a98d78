//! One thread's batches, in order, and the events that come of them.

use std::collections::VecDeque;

use cordon_model::{Call, EarlierCall, Event, ProcessId, Sample, Syscall, ThreadId, ThreadInfo};

use super::batch::{CallBatch, Clocks, NEVER_RETURNED, add_sleep, args_of};
use super::extras::{EARLIER_CALL, ExtrasQueue};
use super::lifecycle::{CallInterval, LifecycleQueue};
use super::thread_times::TimesLog;
use crate::core::abi;
use crate::core::probe::Sink;

/// A thread that this many sweeps in a row have missed has exited, and its last batch was lost.
pub const MISSES_WHEN_GONE: u64 = 2;

/// What has arrived of one thread, and is not yet due.
pub struct ThreadQueue {
    pub id: ThreadId,
    pub batches: VecDeque<CallBatch>,
    /// The header that its latest `Event::Thread` came from.
    announced: Option<abi::batch>,
    /// For calls that have yet to be emitted.
    samples: VecDeque<NumberedSample>,
    pub extras: ExtrasQueue,
    /// The call that it was inside as tracing began, until that is known to have ended.
    pub found_call: Option<Box<Call>>,
    /// The call that it was asleep in as tracing began, and the one that it was as tracing ended.
    earlier_call: Option<LooseCall>,
    last_sleep: Option<LooseCall>,
    pub lifecycle: LifecycleQueue,
    pub times: TimesLog,
    /// The CPU time that it has used, and how much of that has been reported.
    pub cpu_ns: u64,
    pub reported_cpu_ns: u64,
    /// How many of its calls have been emitted, and how many the kernel has said that it lost.
    delivered: u64,
    lost: u64,
    pub in_flight: Option<Syscall>,
    pub last_sweep: u64,
    /// The sweep during which it began to wait for a batch that should have come first.
    waiting_since: Option<u64>,
    /// Sweeps do not reach a thread outside cordon's PID namespace.
    pub is_swept: bool,
    pub exited: bool,
}

struct NumberedSample {
    number: u16,
    sample: Sample,
}

/// A call that came apart from the batches, as `sleepers.h` explains.
pub struct LooseCall {
    pub record: abi::loose_call,
    pub sample: Option<Sample>,
}

impl ThreadQueue {
    pub fn new(id: ThreadId, is_swept: bool) -> Self {
        Self {
            id,
            batches: VecDeque::new(),
            announced: None,
            samples: VecDeque::new(),
            extras: ExtrasQueue::default(),
            found_call: None,
            earlier_call: None,
            last_sleep: None,
            lifecycle: LifecycleQueue::default(),
            times: TimesLog::default(),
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

    pub fn accept_sample(&mut self, number: u16, sample: Sample) {
        self.samples.push_back(NumberedSample { number, sample });
    }

    pub fn accept_loose_call(&mut self, mut call: LooseCall) {
        if call.record.call.sample != 0 {
            call.sample = take_sample(&mut self.samples, call.record.call.sample);
        }
        if call.record.is_earlier == 0 {
            self.last_sleep = Some(call);
        } else if self.earlier_call.is_none() {
            // A call that returned just as tracing ended comes twice, first with its result.
            self.earlier_call = Some(call);
        }
    }

    pub fn was_running_in(&self, process: u64, time_ns: u64) -> bool {
        let latest = self.batches.back().map(|batch| batch.header);
        latest
            .or(self.announced)
            .is_some_and(|header| header.process == process && header.born_ns <= time_ns)
    }

    /// The time of its next event, unless it has none or must wait for an earlier batch.
    pub fn next_time(&mut self, sweep: u64) -> Option<u64> {
        self.next_lifecycle_time()
            .or_else(|| self.next_batch_time(sweep))
    }

    pub fn emit_until(&mut self, until_ns: u64, clocks: &Clocks, sweep: u64, sink: Sink) {
        if self.next_lifecycle_time().is_some() {
            return self.lifecycle.emit_first(self.id, &clocks.run, sink);
        }
        let until_ns = match self.lifecycle.first_ns() {
            Some(record_ns) => {
                let batch_ns = self.next_batch_time(sweep).unwrap_or(0);
                until_ns.min(record_ns.max(batch_ns))
            }
            None => until_ns,
        };
        self.emit_batches_until(until_ns, clocks, sweep, sink);
    }

    /// The time of its next signal or command line, if that comes before all that its batches hold.
    fn next_lifecycle_time(&mut self) -> Option<u64> {
        let record_ns = self.lifecycle.first_ns()?;
        self.announced?;
        if let Some(earlier) = &self.earlier_call {
            return self.lifecycle.due_before(&CallInterval {
                start_ns: earlier.record.call.start_ns,
                end_ns: earlier.record.time_ns,
            });
        }
        let Some(batch) = self.batches.front() else {
            return self.lifecycle.due_alone();
        };
        if batch.header.delivered > self.delivered {
            return None;
        }
        match batch.next_interval() {
            Some(call) => self.lifecycle.due_before(&call),
            None if batch.has(abi::BATCH_EXITED) => Some(record_ns.min(batch.header.time_ns)),
            None => None,
        }
    }

    fn next_batch_time(&mut self, sweep: u64) -> Option<u64> {
        let batch = self.batches.front()?;
        if batch.header.delivered > self.delivered
            || batch.header.extras_sent > self.extras.received
        {
            // Another CPU's unfinished write can hide a record in the ring buffer for an instant.
            if sweep - *self.waiting_since.get_or_insert(sweep) < MISSES_WHEN_GONE {
                return None;
            }
            self.delivered = self.delivered.max(batch.header.delivered);
            self.extras.received = self.extras.received.max(batch.header.extras_sent);
        }
        self.waiting_since = None;

        if self.announced.is_none() {
            return Some(batch.header.born_ns);
        }
        if let Some(earlier) = &self.earlier_call {
            return Some(earlier.record.time_ns);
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

    fn emit_batches_until(&mut self, until_ns: u64, clocks: &Clocks, sweep: u64, sink: Sink) {
        while self
            .next_batch_time(sweep)
            .is_some_and(|time| time <= until_ns)
        {
            self.announce(sink);
            if let Some(earlier) = &self.earlier_call {
                if earlier.record.time_ns > until_ns {
                    return;
                }
                let mut earlier = earlier.as_earlier(self.id, clocks);
                self.earlier_call = None;
                self.add_earlier_extras(&mut earlier);
                sink(Event::EarlierCall(earlier.into()));
            }
            self.emit_calls(until_ns, clocks, sink);

            let batch = &self.batches[0];
            let exits = batch.has(abi::BATCH_EXITED);
            if batch.next_end_ns().is_some() || (exits && batch.header.time_ns > until_ns) {
                return;
            }
            self.in_flight = abi::syscall(batch.header.in_flight);
            self.times.update(self.id, &batch.header, &clocks.run);
            self.batches.pop_front();
            if exits {
                self.exited = true;
                self.emit_exit(clocks, sink);
            }
        }
    }

    pub fn emit_exit(&mut self, clocks: &Clocks, sink: Sink) {
        self.lifecycle.emit_ending(self.id, &clocks.run, sink);
        self.report_times(sink);
        sink(Event::ThreadExit(self.id));
    }

    /// Those from its entry and those from its return.
    fn add_earlier_extras(&mut self, earlier: &mut EarlierCall) {
        let found = self.found_call.take();
        if earlier.result.is_some() {
            let found = found.filter(|found| found.syscall == earlier.syscall);
            let mut call = found.map_or_else(|| earlier.as_call(), |found| *found);
            call.result = earlier.result;
            self.extras.fill(&mut call, EARLIER_CALL);
            self.extras.release(EARLIER_CALL);
            earlier.extras = call.extras;
        }
    }

    /// Those of the front batch.
    fn emit_calls(&mut self, until_ns: u64, clocks: &Clocks, sink: Sink) {
        let batch = &mut self.batches[0];
        while batch.next_end_ns().is_some_and(|time| time <= until_ns) {
            if batch.is_next_in_progress() {
                let sample = |number| find_sample(&self.samples, number);
                if let Some(mut call) = batch.next_call(self.id, clocks, &mut self.extras, sample) {
                    // It may have begun while probes were being attached, but 0 means before that.
                    call.start_ns = call.start_ns.max(1);
                    sink(Event::InProgress(call.into()));
                }
                break;
            }
            let is_next = |last: &mut LooseCall| {
                batch.next_open_since_ns() == Some(last.record.call.start_ns)
            };
            let last_sleep = self.last_sleep.take_if(is_next);
            let sample = |number| take_sample(&mut self.samples, number);
            let Some(mut call) = batch.next_call(self.id, clocks, &mut self.extras, sample) else {
                break;
            };
            if let Some(last_sleep) = last_sleep {
                last_sleep.complete(&mut call);
            }
            self.delivered += 1;
            self.in_flight = None;
            sink(Event::Call(call));
        }
    }

    pub fn report_times(&mut self, sink: Sink) {
        if let Some(times) = self.times.report() {
            sink(Event::ThreadTimes(times));
        }
    }

    /// Emits what the front batch's header says that is new.
    fn announce(&mut self, sink: Sink) {
        let batch = &self.batches[0];
        let mut header = batch.header;
        if let Some(end_ns) = batch.next_end_ns()
            && let Some(tid) = self.lifecycle.tid_before_exec(end_ns)
        {
            // The header was written after the exec, which renamed the thread too.
            header.tid = tid;
            if let Some(earlier) = self.announced {
                header.comm = earlier.comm;
                header.thread_name = earlier.thread_name;
            }
        }
        let identity =
            |header: abi::batch| (header.pid, header.tid, header.comm, header.thread_name);
        let has_changed = self.announced.map(identity) != Some(identity(header));
        let is_first = self.announced.replace(header).is_none();
        if has_changed {
            let comm = abi::text(&header.comm);
            let name = abi::text(&header.thread_name);
            sink(Event::Thread(ThreadInfo {
                id: self.id,
                process: ProcessId(header.process),
                parent: ProcessId(header.parent),
                pid: abi::visible(header.pid),
                tid: abi::visible(header.tid),
                name: (name != comm).then_some(name),
                comm,
            }));
        }
        if is_first && let Some(call) = &self.found_call {
            sink(Event::InProgress(call.clone()));
        }
        if header.lost > self.lost {
            self.lost = header.lost;
            sink(Event::Gap(self.id));
        }
    }
}

impl LooseCall {
    /// Adds what is known of its sleep. A sample that was taken as the call began keeps its weight.
    fn complete(&self, call: &mut Call) {
        call.sample = call.sample.or(self.sample);
        add_sleep(call, &self.record.sleep);
    }

    fn as_earlier(&self, thread: ThreadId, clocks: &Clocks) -> EarlierCall {
        let record = &self.record.call;
        let from_ns = clocks.run.since_start(record.start_ns);
        let until_ns = clocks.run.since_start(self.record.time_ns);
        let mut slept = Call::default();
        self.complete(&mut slept);
        EarlierCall {
            thread,
            syscall: Syscall(record.syscall),
            args: args_of(record),
            from_ns,
            until_ns,
            result: (record.end_ns != NEVER_RETURNED).then_some(record.result),
            blocked_ns: self
                .record
                .sleep
                .blocked_ns
                .min(until_ns.saturating_sub(from_ns)),
            sample: slept.sample,
            extras: None,
        }
    }
}

fn find_sample(samples: &VecDeque<NumberedSample>, number: u16) -> Option<Sample> {
    let found = samples.iter().find(|sample| sample.number == number)?;
    Some(found.sample)
}

/// Samples before the wanted one belong to calls that were lost, and are dropped.
fn take_sample(samples: &mut VecDeque<NumberedSample>, number: u16) -> Option<Sample> {
    let position = samples.iter().position(|sample| sample.number == number)?;
    Some(samples.drain(..=position).next_back()?.sample)
}
