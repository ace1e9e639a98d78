//! Decodes the batches that `calls.bpf.c` writes.
//!
//! A batch is a header and then one thread's calls, each followed by its paths. A thread keeps its
//! calls until it flushes them, so a batch may begin with some that a sweep has already delivered.
//! The header's `skip` says how many.

use cordon_model::{Args, Call, OffCpu, PathBytes, Sample, Syscall, ThreadId};

use crate::core::abi;
use crate::core::clock::RunClock;

/// As a call's `end_ns`.
const NEVER_RETURNED: u64 = 0;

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
        let records = input.split_off(..usize::from(header.bytes))?.to_vec();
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

    /// When the next call returned. One that never did ends with its batch.
    pub fn next_end_ns(&self) -> Option<u64> {
        match self.peek()?.end_ns {
            NEVER_RETURNED => Some(self.header.time_ns),
            end_ns => Some(end_ns),
        }
    }

    /// `sample` finds the stack sample that has a number.
    pub fn next_call(
        &mut self,
        thread: ThreadId,
        clock: &RunClock,
        sample: impl FnOnce(u16) -> Option<Sample>,
    ) -> Option<Call> {
        let record = self.peek()?;
        let mut paths = &self.records[self.position + size_of::<abi::call>()..];
        let [path, path2] = record.path_size.map(|size| {
            let (_nul, path) = paths.split_off(..usize::from(size))?.split_last()?;
            Some(PathBytes::from(path))
        });
        self.position += usize::from(record.size);
        let returned = record.end_ns != NEVER_RETURNED;
        Some(Call {
            thread,
            syscall: Syscall(record.syscall),
            start_ns: clock.since_start(record.start_ns),
            duration_ns: returned.then(|| record.end_ns.saturating_sub(record.start_ns)),
            result: returned.then_some(record.result),
            args: Args {
                fd: record.fd,
                fd2: record.fd2,
                len: record.len,
                offset: record.offset,
                flags: record.flags.into(),
            },
            path,
            path2,
            packed_timeout: Default::default(),
            off_cpu: match record.marks.into() {
                abi::CALL_SLEPT => Some(OffCpu::Slept),
                abi::CALL_PREEMPTED => Some(OffCpu::Preempted),
                _ => None,
            },
            blocked_ns: None,
            sample: match record.sample {
                0 => None,
                number => sample(number),
            },
        })
    }

    fn peek(&self) -> Option<abi::call> {
        let bytes = self
            .records
            .get(self.position..self.position + size_of::<abi::call>())?;
        Some(bytemuck::pod_read_unaligned::<abi::call>(bytes)).filter(|record| record.size > 0)
    }
}
