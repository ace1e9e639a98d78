//! A call in a block's columns.
//!
//! Calls are nearly all of a recording, so they are not JSON. A call's entry in the kind column is
//! a set of bits that say which fields it has, and only those are written. Its thread is written
//! only when it changes, and its start as the gap since that thread's last call ended.
//! [`CallCodec`] holds what both sides need for that, and starts afresh with each block.

use cordon_model::linux::MAX_PATH_BYTES;
use cordon_model::{Args, Call, OffCpu, PathBytes, Sample, StackId, Syscall, ThreadId};
use integer_encoding::VarInt;
use rustc_hash::FxHashMap;

use super::blocked_time;
use crate::core::columns::{ColumnId, ColumnNumber, ColumnReader, ColumnWriter};

/// Bits of the kind column. A reader ignores any others, so a new field takes a new bit and a new
/// column.
mod has {
    pub const CALL: u64 = 1;
    pub const DURATION: u64 = 1 << 1;
    pub const RESULT: u64 = 1 << 2;
    pub const FD: u64 = 1 << 3;
    pub const LEN: u64 = 1 << 4;
    pub const FLAGS: u64 = 1 << 5;
    pub const PATH: u64 = 1 << 6;
    pub const NEW_THREAD: u64 = 1 << 7;
    pub const OFFSET: u64 = 1 << 8;
    pub const FD2: u64 = 1 << 9;
    pub const PATH2: u64 = 1 << 10;
    pub const SLEPT: u64 = 1 << 11;
    pub const PREEMPTED: u64 = 1 << 12;
    pub const SAMPLE: u64 = 1 << 13;
    pub const BLOCKED: u64 = 1 << 14;
    pub const TIMEOUT: u64 = 1 << 15;
    pub const SLEEP_SAMPLE: u64 = 1 << 16;
}

/// Writes or reads the calls of one block.
#[derive(Default)]
pub struct CallCodec {
    thread: ThreadId,
    /// When the current thread's last call ended.
    end_ns: u64,
    other_ends: FxHashMap<ThreadId, u64>,
}

impl CallCodec {
    pub fn write(&mut self, call: &Call, columns: &mut ColumnWriter) {
        let mut fields = FieldWriter {
            columns,
            kind: has::CALL,
        };
        if call.thread != self.thread {
            let difference = call.thread.0.wrapping_sub(self.thread.0) as i64;
            fields.number(has::NEW_THREAD, ColumnId::Thread, difference);
            self.switch_to(call.thread);
        }
        fields.columns.number(ColumnId::Syscall, call.syscall.0);

        let gap_ns = call.start_ns.wrapping_sub(self.end_ns);
        fields.time(ColumnId::GapLow, ColumnId::GapHigh, gap_ns);
        if let Some(duration_ns) = call.duration_ns {
            fields.kind |= has::DURATION;
            fields.time(ColumnId::DurationLow, ColumnId::DurationHigh, duration_ns);
        }
        if let Some(result) = call.result {
            fields.number(has::RESULT, ColumnId::Result, result);
        }

        fields.argument(has::FD, ColumnId::Fd, call.args.fd);
        fields.argument(has::FD2, ColumnId::Fd, call.args.fd2);
        fields.argument(has::LEN, ColumnId::Len, call.args.len);
        fields.argument(has::OFFSET, ColumnId::Offset, call.args.offset);
        fields.argument(has::FLAGS, ColumnId::Flags, call.args.flags);
        fields.path(has::PATH, &call.path);
        fields.path(has::PATH2, &call.path2);

        fields.argument(has::TIMEOUT, ColumnId::Timeout, call.packed_timeout.0);
        if let Some(blocked_ns) = call.blocked_ns {
            let code = blocked_time::encode(blocked_ns, call.duration_ns);
            fields.number(has::BLOCKED, ColumnId::Blocked, code);
        }
        if let Some(sample) = call.sample {
            fields.sample(sample);
        }
        match call.off_cpu {
            Some(OffCpu::Slept) => fields.kind |= has::SLEPT,
            Some(OffCpu::Preempted) => fields.kind |= has::PREEMPTED,
            None => {}
        }
        fields.columns.number(ColumnId::Kind, fields.kind);
        self.advance(call);
    }

    /// `kind` has been taken from the kind column already. `None` if the columns are damaged.
    #[inline(always)]
    pub fn read(&mut self, kind: u64, columns: &mut ColumnReader) -> Option<Call> {
        let mut fields = FieldReader { columns, kind };
        if fields.has(has::NEW_THREAD) {
            let difference = fields.columns.number(ColumnId::Thread)?;
            self.switch_to(ThreadId(self.thread.0.wrapping_add_signed(difference)));
        }
        let gap_ns = fields.time(ColumnId::GapLow, ColumnId::GapHigh)?;
        let mut call = Call {
            thread: self.thread,
            syscall: Syscall(fields.columns.number(ColumnId::Syscall)?),
            start_ns: self.end_ns.wrapping_add(gap_ns),
            args: Args {
                fd: fields.argument(has::FD, ColumnId::Fd)?,
                fd2: fields.argument(has::FD2, ColumnId::Fd)?,
                len: fields.argument(has::LEN, ColumnId::Len)?,
                offset: fields.argument(has::OFFSET, ColumnId::Offset)?,
                flags: fields.argument(has::FLAGS, ColumnId::Flags)?,
            },
            ..Call::default()
        };

        if fields.has(has::DURATION) {
            call.duration_ns = Some(fields.time(ColumnId::DurationLow, ColumnId::DurationHigh)?);
        }
        if fields.has(has::RESULT) {
            call.result = Some(fields.columns.number(ColumnId::Result)?);
        }
        if fields.has(has::PATH) {
            call.path = Some(fields.path()?);
        }
        if fields.has(has::PATH2) {
            call.path2 = Some(fields.path()?);
        }
        call.packed_timeout.0 = fields.argument(has::TIMEOUT, ColumnId::Timeout)?;
        if fields.has(has::BLOCKED) {
            let code = fields.columns.number(ColumnId::Blocked)?;
            call.blocked_ns = Some(blocked_time::decode(code, call.duration_ns));
        }
        if fields.has(has::SAMPLE | has::SLEEP_SAMPLE) {
            call.sample = Some(fields.sample()?);
        }
        if fields.has(has::SLEPT) {
            call.off_cpu = Some(OffCpu::Slept);
        } else if fields.has(has::PREEMPTED) {
            call.off_cpu = Some(OffCpu::Preempted);
        }
        self.advance(&call);
        Some(call)
    }

    /// A thread that is new to the block goes on from the last call of any thread.
    fn switch_to(&mut self, thread: ThreadId) {
        self.other_ends.insert(self.thread, self.end_ns);
        self.end_ns = self.other_ends.get(&thread).copied().unwrap_or(self.end_ns);
        self.thread = thread;
    }

    fn advance(&mut self, call: &Call) {
        self.end_ns = call.start_ns.wrapping_add(call.duration_ns.unwrap_or(0));
    }
}

/// Writes one call's fields, and gathers the bits of its kind.
struct FieldWriter<'a> {
    columns: &'a mut ColumnWriter,
    kind: u64,
}

impl FieldWriter<'_> {
    fn number(&mut self, bit: u64, column: ColumnId, value: impl VarInt) {
        self.kind |= bit;
        self.columns.number(column, value);
    }

    /// An argument of 0 is left out.
    fn argument<T: VarInt + Default + PartialEq>(&mut self, bit: u64, column: ColumnId, value: T) {
        if value != T::default() {
            self.number(bit, column, value);
        }
    }

    fn path(&mut self, bit: u64, path: &Option<PathBytes>) {
        if let Some(path) = path {
            self.number(bit, ColumnId::PathLength, path.len());
            self.columns.raw(ColumnId::PathText, path);
        }
    }

    /// A sample that stands for no calls is kept from the readers that know only those that do.
    fn sample(&mut self, sample: Sample) {
        if sample.weight > 0 || sample.blocked_us == 0 {
            self.number(has::SAMPLE, ColumnId::Sample, sample.stack.0);
            self.number(has::SAMPLE, ColumnId::Sample, sample.weight);
        }
        if sample.blocked_us > 0 {
            self.number(has::SLEEP_SAMPLE, ColumnId::SleepSample, sample.stack.0);
            self.number(has::SLEEP_SAMPLE, ColumnId::SleepSample, sample.blocked_us);
        }
    }

    fn time(&mut self, low: ColumnId, high: ColumnId, nanoseconds: u64) {
        self.columns.raw(low, &[nanoseconds as u8]);
        self.columns.number(high, nanoseconds as i64 >> u8::BITS);
    }
}

/// Reads the fields of one call of a given kind.
struct FieldReader<'a, 'b> {
    columns: &'a mut ColumnReader<'b>,
    kind: u64,
}

impl FieldReader<'_, '_> {
    fn has(&self, bit: u64) -> bool {
        self.kind & bit != 0
    }

    #[inline(always)]
    fn argument<T: ColumnNumber + Default>(&mut self, bit: u64, column: ColumnId) -> Option<T> {
        if self.has(bit) {
            self.columns.number(column)
        } else {
            Some(T::default())
        }
    }

    fn path(&mut self) -> Option<PathBytes> {
        let size = self.columns.number(ColumnId::PathLength)?;
        if size > MAX_PATH_BYTES {
            return None;
        }
        Some(self.columns.raw(ColumnId::PathText, size)?.into())
    }

    fn sample(&mut self) -> Option<Sample> {
        let mut sample = Sample {
            stack: StackId(self.argument(has::SAMPLE, ColumnId::Sample)?),
            weight: self.argument(has::SAMPLE, ColumnId::Sample)?,
            blocked_us: 0,
        };
        if self.has(has::SLEEP_SAMPLE) {
            sample.stack = StackId(self.columns.number(ColumnId::SleepSample)?);
            sample.blocked_us = self.columns.number(ColumnId::SleepSample)?;
        }
        Some(sample)
    }

    #[inline(always)]
    fn time(&mut self, low: ColumnId, high: ColumnId) -> Option<u64> {
        let low_byte = self.columns.raw(low, 1)?[0];
        let high_bytes: i64 = self.columns.number(high)?;
        Some((high_bytes as u64) << u8::BITS | u64::from(low_byte))
    }
}
