//! Puts signals, command lines and exits in their places among a thread's calls.
//!
//! They come through the ring buffer at once, while the calls around them are still gathering in
//! the kernel. So each waits here until every call that began before it has been emitted. That is
//! where strace shows it too: a thread takes a signal on its way back from a call.
//!
//! An ignored signal interrupts nothing, so the call during which it came may go on for hours. The
//! signal waits for that call only briefly.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;

use cordon_model::{
    CommandLine, DeliveredSignal, Event, ExitStatus, ProcessId, ThreadEnding, ThreadId,
};

use crate::core::abi;
use crate::core::bpf::BpfObject;
use crate::core::clock::RunClock;
use crate::core::error::Result;
use crate::core::probe::Sink;

/// A recording keeps a thousand a second of each signal, which is a profiler's usual rate.
pub const SIGNAL_INTERVAL_NS: u64 = 1_000_000;
/// How long to wait for a call to return. That is ample for a thread that has been woken.
const PATIENCE_NS: u64 = 100_000_000;

const _: () = assert!(abi::COMMAND_LINE_BYTES as usize == CommandLine::MAX_BYTES);

/// One of the records of `lifecycle.h`.
#[derive(Clone)]
pub struct LifecycleRecord {
    pub header: abi::lifecycle_header,
    pub change: ThreadChange,
}

/// What happened to a thread. The events have yet to be given its id and their times.
#[derive(Clone)]
pub enum ThreadChange {
    Signal(DeliveredSignal),
    Command(CommandLine),
    Ending(ThreadEnding),
}

/// When a call began and ended, on the kernel's clock.
pub struct CallInterval {
    pub start_ns: u64,
    pub end_ns: u64,
}

impl LifecycleRecord {
    pub fn of_signal(record: &abi::signal_record) -> Self {
        let signal = DeliveredSignal {
            number: record.info.number,
            code: record.info.code,
            errno: record.info.error,
            fields: record.info.fields,
            ..DeliveredSignal::default()
        };
        Self {
            header: record.header,
            change: ThreadChange::Signal(signal),
        }
    }

    /// What each thread of the process does after one has taken this signal.
    pub fn of_stop(record: &abi::signal_record) -> Self {
        let stop = DeliveredSignal {
            number: record.info.number,
            is_stop: true,
            ..DeliveredSignal::default()
        };
        Self {
            header: abi::lifecycle_header {
                // So that no thread stops before the signal is shown.
                time_ns: record.header.time_ns + 1,
                ..record.header
            },
            change: ThreadChange::Signal(stop),
        }
    }

    pub fn of_command(record: &abi::command_record) -> Self {
        let text = record.text.get(..record.size as usize).unwrap_or_default();
        let command = CommandLine {
            words: words_of(text),
            is_cut: record.is_cut != 0,
            ..CommandLine::default()
        };
        Self {
            header: record.header,
            change: ThreadChange::Command(command),
        }
    }

    /// The command line of a process that is older than the trace, as `ps` would show it.
    pub fn of_running_process(batch: &abi::batch) -> Self {
        let mut text = Vec::new();
        if let Ok(file) = File::open(format!("/proc/{}/cmdline", batch.pid)) {
            // A process that has just gone is left with no words.
            let _ = file
                .take(CommandLine::MAX_BYTES as u64 + 1)
                .read_to_end(&mut text);
        }
        // A program that sets its own title pads it with one or the other.
        while text.pop_if(|byte| matches!(byte, 0 | b' ')).is_some() {}
        let is_cut = text.len() > CommandLine::MAX_BYTES;
        text.truncate(CommandLine::MAX_BYTES);
        Self {
            header: abi::lifecycle_header {
                thread: batch.thread,
                process: batch.process,
                tid: batch.tid,
                ..bytemuck::Zeroable::zeroed()
            },
            change: ThreadChange::Command(CommandLine {
                words: words_of(&text),
                is_cut,
                ..CommandLine::default()
            }),
        }
    }

    pub fn of_ending(record: &abi::ending_record) -> Self {
        let status = if libc::WIFEXITED(record.wait_status) {
            ExitStatus::Exited {
                code: libc::WEXITSTATUS(record.wait_status) as u8,
            }
        } else {
            ExitStatus::Killed {
                signal: libc::WTERMSIG(record.wait_status),
                dumped_core: libc::WCOREDUMP(record.wait_status),
            }
        };
        Self {
            header: record.header,
            change: ThreadChange::Ending(ThreadEnding {
                thread: ThreadId::default(),
                time_ns: 0,
                status,
                superseded_by: abi::visible(record.superseded_by),
            }),
        }
    }

    fn into_event(self, thread: ThreadId, time_ns: u64) -> Event {
        match self.change {
            ThreadChange::Signal(signal) => Event::Signal(Box::new(DeliveredSignal {
                thread,
                time_ns,
                ..signal
            })),
            ThreadChange::Command(command) => Event::CommandLine(Box::new(CommandLine {
                process: ProcessId(self.header.process),
                time_ns,
                ..command
            })),
            ThreadChange::Ending(ending) => Event::ThreadEnding(ThreadEnding {
                thread,
                time_ns,
                ..ending
            }),
        }
    }
}

fn words_of(text: &[u8]) -> Vec<String> {
    let mut words = Vec::new();
    for word in text.split_inclusive(|&byte| byte == 0) {
        words.push(abi::text(word));
    }
    words
}

/// One thread's records that are not yet due.
#[derive(Default)]
pub struct LifecycleQueue {
    /// The earliest first.
    records: VecDeque<LifecycleRecord>,
    ending: Option<LifecycleRecord>,
    /// When the last call that a record had to wait for returned.
    not_before_ns: u64,
    latest_exec: Option<abi::lifecycle_header>,
}

impl LifecycleQueue {
    pub fn accept(&mut self, record: LifecycleRecord) {
        match record.change {
            ThreadChange::Ending(_) => return self.ending = Some(record),
            ThreadChange::Command(_) if record.header.time_ns > 0 => {
                self.latest_exec = Some(record.header);
            }
            _ => {}
        }
        let index = self
            .records
            .partition_point(|earlier| earlier.header.time_ns <= record.header.time_ns);
        self.records.insert(index, record);
    }

    /// The time of the first record, if there is one.
    pub fn first_ns(&self) -> Option<u64> {
        let first = self.records.front()?;
        Some(first.header.time_ns.max(self.not_before_ns))
    }

    /// When to emit the first record, unless the thread's next call comes before it.
    pub fn due_before(&mut self, call: &CallInterval) -> Option<u64> {
        let time_ns = self.first_ns()?;
        if time_ns <= call.start_ns {
            return Some(time_ns);
        }
        self.not_before_ns = self.not_before_ns.max(call.end_ns);
        None
    }

    /// When to emit the first record, if no further call of the thread has arrived.
    pub fn due_alone(&self) -> Option<u64> {
        let first = self.records.front()?.header;
        if first.is_in_call != 0 && self.not_before_ns < first.time_ns {
            return Some(first.time_ns + PATIENCE_NS);
        }
        self.first_ns()
    }

    /// An `execve` gives any thread the main thread's id, and a batch has only the later one. This
    /// gives the earlier one, for a call that ended before.
    pub fn tid_before_exec(&self, call_end_ns: u64) -> Option<u32> {
        let exec = self.latest_exec?;
        (call_end_ns < exec.time_ns).then_some(exec.tid)
    }

    pub fn emit_first(&mut self, thread: ThreadId, clock: &RunClock, sink: Sink) {
        if let Some(time_ns) = self.first_ns()
            && let Some(record) = self.records.pop_front()
        {
            sink(record.into_event(thread, clock.since_start(time_ns)));
        }
    }

    /// What is still queued came during the call that ended the thread, which never took it.
    pub fn emit_ending(&mut self, thread: ThreadId, clock: &RunClock, sink: Sink) {
        self.records.clear();
        if let Some(record) = self.ending.take() {
            let time_ns = clock.since_start(record.header.time_ns);
            sink(record.into_event(thread, time_ns));
        }
    }
}

/// These are not calls, so they are counted apart from the lost events, as the run ends.
pub fn report_omissions(object: &BpfObject, sink: Sink) -> Result<()> {
    const NO_ROOM: &str = "for want of room; a larger --buffer may help";
    let kinds = [
        (
            abi::LOSS_SIGNALS,
            "signals",
            "because they came too fast; the calls' figures are not affected",
        ),
        (abi::LOSS_COMMAND_LINES, "command lines", NO_ROOM),
        (abi::LOSS_ENDINGS, "exit statuses", NO_ROOM),
    ];
    for (kind, what, why) in kinds {
        let count = object.total_loss(kind)?;
        if count > 0 {
            sink(Event::Warning(format!(
                "{count} {what} were left out {why}"
            )));
        }
    }
    Ok(())
}
