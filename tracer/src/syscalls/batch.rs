//! Decodes the batches that `calls.bpf.c` writes.
//!
//! A batch is a header and then one thread's calls, each followed by what its pointers pointed to
//! and by how long it slept. A thread keeps its calls until it flushes them, so a batch may begin
//! with some that a sweep has already delivered. The header's `skip` says how many. For a listing,
//! a sweep may put a call that is still in progress behind the others.

use cordon_model::{Args, Call, NS_PER_US, OffCpu, Sample, Syscall, ThreadId};

use super::arguments::{BatchPointee, decode_pointees};
use super::extras::{ExtrasQueue, Registers, add_registers, forget_links};
use super::lifecycle::CallInterval;
use super::timeouts::{ClockOffsets, EntryTime};
use crate::core::abi;
use crate::core::clock::RunClock;

/// As a call's `end_ns`.
pub const NEVER_RETURNED: u64 = 0;

/// What turns the kernel's times into those of a run.
pub struct Clocks {
    pub run: RunClock,
    pub offsets: ClockOffsets,
}

/// One thread's consecutive calls, left in the kernel's compact form until they are due.
pub struct CallBatch {
    pub header: abi::batch,
    records: Vec<u8>,
    position: usize,
}

impl CallBatch {
    /// Takes one batch off the front of `input`.
    pub fn split_from(input: &mut &[u8]) -> Option<Self> {
        let header: abi::batch =
            bytemuck::pod_read_unaligned(input.split_off(..size_of::<abi::batch>())?);
        let size = usize::from(header.bytes) + header.open_bytes as usize;
        let records = input.split_off(..size)?.to_vec();
        let mut batch = Self {
            header,
            records,
            position: 0,
        };
        for _ in 0..header.skip {
            batch.position += batch.peek().map_or(0, |record| usize::from(record.size));
        }
        Some(batch)
    }

    pub fn has(&self, flag: abi::batch_flag) -> bool {
        u32::from(self.header.flags) & flag != 0
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.records.len()
    }

    /// Whether the next call will come again once it has returned.
    pub fn is_next_in_progress(&self) -> bool {
        self.position >= usize::from(self.header.bytes)
    }

    /// When the next call returned. One that never did ends with its batch, and one that is in
    /// progress takes its place by its start.
    pub fn next_end_ns(&self) -> Option<u64> {
        let record = self.peek()?;
        match record.end_ns {
            NEVER_RETURNED if self.is_next_in_progress() => Some(record.start_ns),
            NEVER_RETURNED => Some(self.header.time_ns),
            end_ns => Some(end_ns),
        }
    }

    pub fn next_interval(&self) -> Option<CallInterval> {
        Some(CallInterval {
            start_ns: self.peek()?.start_ns,
            end_ns: self.next_end_ns()?,
        })
    }

    /// When the next call began, if it is one that never returned.
    pub fn next_open_since_ns(&self) -> Option<u64> {
        let record = self.peek()?;
        (record.end_ns == NEVER_RETURNED).then_some(record.start_ns)
    }

    /// `sample` finds the stack sample that has a number.
    pub fn next_call(
        &mut self,
        thread: ThreadId,
        clocks: &Clocks,
        extras: &mut ExtrasQueue,
        sample: impl FnOnce(u16) -> Option<Sample>,
    ) -> Option<Call> {
        let record = self.peek()?;
        let is_in_progress = self.is_next_in_progress();
        let start = self.position;
        self.position += usize::from(record.size);
        let rest = self
            .records
            .get(start + size_of::<abi::call>()..self.position);
        let mut rest = rest.unwrap_or_default();

        let returned = record.end_ns != NEVER_RETURNED;
        let mut call = Call {
            thread,
            syscall: Syscall(record.syscall),
            start_ns: clocks.run.since_start(record.start_ns),
            duration_ns: returned.then(|| record.end_ns.saturating_sub(record.start_ns)),
            result: returned.then_some(record.result),
            args: args_of(&record),
            sample: match record.sample {
                0 => None,
                number => sample(number),
            },
            ..Call::default()
        };
        if record.marks == 0 && rest.is_empty() {
            return Some(call);
        }

        let entry = EntryTime {
            monotonic_ns: record.start_ns,
            offsets: clocks.offsets,
            is_shifted: self.has(abi::BATCH_SHIFTED_CLOCKS),
        };
        let registers = if is_marked(&record, abi::CALL_HAS_REGISTERS) {
            rest.split_off(..size_of::<Registers>())
        } else {
            None
        };
        decode_pointees(&mut call, pointees(&record, rest), &entry);
        if let Some(registers) = registers {
            add_registers(&mut call, bytemuck::pod_read_unaligned(registers));
        }
        if is_marked(&record, abi::CALL_HAS_EXTRAS) {
            extras.fill(&mut call, record.start_ns);
            if !is_in_progress {
                extras.release(record.start_ns);
            }
        }
        if is_marked(&record, abi::CALL_LOST_EXTRAS) {
            forget_links(&mut call);
            extras.incomplete_calls += u64::from(!is_in_progress);
        }
        if is_marked(&record, abi::CALL_SLEPT) {
            if let Some(sleep) = rest.last_chunk::<{ size_of::<abi::sleep>() }>() {
                add_sleep(&mut call, &bytemuck::pod_read_unaligned(sleep));
            }
        } else if is_marked(&record, abi::CALL_PREEMPTED) {
            call.off_cpu = Some(OffCpu::Preempted);
        }
        Some(call)
    }

    fn peek(&self) -> Option<abi::call> {
        let bytes = self
            .records
            .get(self.position..self.position + size_of::<abi::call>())?;
        Some(bytemuck::pod_read_unaligned::<abi::call>(bytes)).filter(|record| record.size > 0)
    }
}

pub fn args_of(record: &abi::call) -> Args {
    Args {
        fd: record.fd,
        fd2: record.fd2,
        len: record.len,
        offset: record.offset,
        flags: record.flags.into(),
    }
}

/// Gives a call its blocked time, and its sample the time that that stands for.
pub fn add_sleep(call: &mut Call, sleep: &abi::sleep) {
    call.off_cpu = Some(OffCpu::Slept);
    call.blocked_ns = Some(sleep.blocked_ns);
    if let Some(sample) = &mut call.sample {
        sample.blocked_us = u32::try_from(sleep.sampled_ns / NS_PER_US).unwrap_or(u32::MAX);
    }
}

fn is_marked(record: &abi::call, mark: abi::call_mark) -> bool {
    u32::from(record.marks) & mark != 0
}

/// `bytes` are those that follow the record.
fn pointees<'a>(record: &abi::call, mut bytes: &'a [u8]) -> [BatchPointee<'a>; 2] {
    std::array::from_fn(|index| {
        if is_marked(record, abi::CALL_NULL_POINTER << index) {
            return BatchPointee::Null;
        }
        let size = usize::from(record.pointee_size[index]);
        BatchPointee::Bytes(bytes.split_off(..size).unwrap_or_default())
    })
}
