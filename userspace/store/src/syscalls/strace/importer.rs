//! Turns lines into events, joining the calls that have been split over several lines.
//!
//! A call is split in two ways. When another thread has something to show first, strace ends the
//! line with `<unfinished ...>`, and goes on later with `<... resumed>`; such a call waits with its
//! thread. And when the program writes to the same terminal, its output can land in the middle of
//! strace's line. That line is *broken*: the next line that ends like a call completes it, and if a
//! new line of strace's comes first, it is skipped.

use std::io::{self, BufRead};
use std::mem;

use cordon_model::{
    Call, CommandLine, DeliveredSignal, Event, Op, RunInfo, RunSource, Syscall, SyscallMode,
    ThreadEnding,
};

use super::address::describe_descriptor;
use super::call::{new_thread_name, read_arguments};
use super::ending::{CallEnding, Returned, split_ending};
use super::lifecycle::{command_line, delivered_signal, exit_status};
use super::line::{LineBody, classify, find_embedded};
use super::log::{LogFile, SourceStage};
use super::prefix::{LinePrefix, LineTime, split_prefix};
use super::summary::CountTable;
use super::syntax::unescape;
use super::threads::{ThreadTable, UnfinishedCall, makes_thread};
use super::{Import, ImportError, SkippedLine};

const SKIPPED_SHOWN: usize = 3;
const SKIPPED_CHARS: usize = 60;
/// Kept of a call while its end is awaited. Every argument that matters comes early, or after the
/// break.
const MAX_HELD_BYTES: usize = 64 << 10;

/// Takes the lines of one or more logs, and gives their events to a sink. A `key` names a thread in
/// the [`ThreadTable`].
pub struct Importer<S> {
    sink: S,
    threads: ThreadTable,
    summary: CountTable,
    import: Import,
    broken: Option<BrokenLine>,
    new_child: Option<u32>,
    /// These two are on the log's clock.
    first_ns: Option<u64>,
    now_ns: u64,
    /// That clock counts from 1970.
    has_dates: bool,
    /// Since the first line.
    end_ns: u64,
    has_calls: bool,
}

/// A line that stopped short of its call's result.
#[derive(Clone, Copy)]
struct BrokenLine {
    key: u32,
    number: u64,
}

impl<S: FnMut(Event)> Importer<S> {
    pub fn new(name: &str, mut sink: S) -> Self {
        sink(Event::Start(RunInfo {
            target: name.into(),
            syscalls: Some(SyscallMode::Calls),
            source: RunSource::Strace,
            ..RunInfo::default()
        }));
        Self {
            sink,
            threads: ThreadTable::default(),
            summary: CountTable::default(),
            import: Import::default(),
            broken: None,
            new_child: None,
            first_ns: None,
            now_ns: 0,
            has_dates: false,
            end_ns: 0,
            has_calls: false,
        }
    }

    pub fn stage(&self) -> SourceStage {
        if !self.has_strace_lines() {
            SourceStage::Preamble
        } else if self.threads.is_empty() {
            SourceStage::Ended
        } else {
            SourceStage::Running
        }
    }

    fn has_strace_lines(&self) -> bool {
        self.has_calls || !self.summary.totals.is_empty()
    }

    /// The child that the last line made.
    pub fn take_new_child(&mut self) -> Option<u32> {
        self.new_child.take()
    }

    pub fn add_line(&mut self, log: &mut LogFile<impl BufRead>) -> io::Result<()> {
        if log.begins_run {
            self.abandon_broken();
            self.end_every_thread();
        }
        let line = mem::take(&mut log.line);
        if !line.is_empty() && (log.is_foreign || !self.try_each_form(&line, log)?) {
            self.skip(log.number, &line);
        }
        log.line = line;
        Ok(())
    }

    /// Returns whether the line was understood, as do the functions that it tries.
    fn try_each_form(&mut self, line: &[u8], log: &mut LogFile<impl BufRead>) -> io::Result<bool> {
        if self.add_strace_line(line, log)?
            || self.continue_broken(line)
            || self.summary.add_line(line)
        {
            return Ok(true);
        }
        if self.has_calls
            && let Some(embedded) = find_embedded(line)
        {
            return self.add_strace_line(embedded, log);
        }
        Ok(false)
    }

    fn add_strace_line(
        &mut self,
        line: &[u8],
        log: &mut LogFile<impl BufRead>,
    ) -> io::Result<bool> {
        let (prefix, text) = split_prefix(line);
        let body = classify(text);
        let ending = match body {
            LineBody::Other => return Ok(false),
            LineBody::Remark => return Ok(true),
            LineBody::Attached(pid) => {
                self.threads.note_attached(pid);
                return Ok(true);
            }
            LineBody::Detached(pid) => {
                // A thread whose line is broken ends with the `<detached ...>` that completes it.
                if let Some(key) = self.threads.key_of(pid)
                    && self.broken.is_none_or(|broken| broken.key != key)
                {
                    self.end_thread(key);
                }
                return Ok(true);
            }
            LineBody::Call(_, rest) | LineBody::Resumed(_, rest) => {
                let ending = split_ending(rest);
                // If strace has yet to finish its own line, or this is source code, then the
                // program wrote it.
                if ending.is_none() && (self.broken.is_some() || text.ends_with(b";")) {
                    return Ok(false);
                }
                ending
            }
            LineBody::Exit | LineBody::Signal | LineBody::Superseded(_) | LineBody::Loss => None,
        };
        self.abandon_broken();

        let start_ns = self.advance_clock(&prefix, log);
        let key = self.thread_of(&prefix, &body, log)?;
        match body {
            LineBody::Call(syscall, rest) => {
                self.emit_unfinished(key);
                if let Some((arguments, CallEnding::Returned(returned))) = ending {
                    self.emit(key, syscall, start_ns, returned, arguments);
                } else {
                    self.threads
                        .begin(key, UnfinishedCall::new(syscall, start_ns));
                    self.extend(key, rest, log.number);
                }
            }
            LineBody::Resumed(syscall, rest) => match &self.threads.get(key).unfinished {
                Some(call) if call.syscall == syscall => self.extend(key, rest, log.number),
                // It was entered before the log begins.
                _ => self.emit_unfinished(key),
            },
            LineBody::Superseded(other) if other != key => self.take_over_exec(key, other),
            LineBody::Loss => self.add_loss(key),
            LineBody::Signal => self.emit_signal(key, text, start_ns),
            _ => self.emit_exit(key, text, start_ns),
        }
        Ok(true)
    }

    /// Gives the line's time since the first line.
    fn advance_clock<R>(&mut self, prefix: &LinePrefix, log: &mut LogFile<R>) -> u64 {
        if let Some(time) = prefix.time {
            self.now_ns = log.clock.advance(time, self.now_ns);
            self.has_dates = matches!(time, LineTime::Unix(_));
            self.first_ns.get_or_insert(self.now_ns);
        }
        let start_ns = self.now_ns.saturating_sub(self.first_ns.unwrap_or(0));
        self.end_ns = self.end_ns.max(start_ns);
        start_ns
    }

    /// Gives the key of the line's thread.
    fn thread_of(
        &mut self,
        prefix: &LinePrefix,
        body: &LineBody,
        log: &mut LogFile<impl BufRead>,
    ) -> io::Result<u32> {
        let pid = prefix.pid.or(log.pid);
        // A new child has no call to resume.
        if let Some(pid) = pid
            && !matches!(body, LineBody::Resumed(..))
        {
            self.threads
                .attribute_new_id(pid, || log.find_parent(pid))?;
        }
        let key = self.threads.identify(pid, &mut self.sink);
        if let Some(comm) = prefix.comm.and_then(unescape) {
            self.threads.rename(key, &comm, &mut self.sink);
        }
        Ok(key)
    }

    /// A listing does not say how many calls it lacks, so each gap counts as one.
    fn add_loss(&mut self, key: u32) {
        (self.sink)(Event::Gap(self.threads.get(key).info.id));
        (self.sink)(Event::Lost {
            events: 1,
            threads: 0,
        });
    }

    /// An `execve` by another thread than the first returns under the first one's id.
    fn take_over_exec(&mut self, key: u32, caller: u32) {
        self.emit_unfinished(key);
        if let Some(exec) = self.threads.take_unfinished(caller) {
            self.threads.begin(key, exec);
        }
        self.threads.end(caller, &mut self.sink);
    }

    /// Adds text to the thread's unfinished call, which may end it.
    fn extend(&mut self, key: u32, text: &[u8], line_number: u64) {
        let Some(call) = &mut self.threads.get(key).unfinished else {
            return;
        };
        let (arguments, ending) = split_ending(text).unzip();
        let arguments = arguments.unwrap_or(text);
        let room = MAX_HELD_BYTES - call.arguments.len();
        call.arguments
            .extend(&arguments[..arguments.len().min(room)]);

        self.broken = None;
        match ending {
            Some(CallEnding::Returned(returned)) => self.finish_call(key, returned),
            Some(CallEnding::Unfinished) if text.ends_with(b"<detached ...>") => {
                self.end_thread(key)
            }
            Some(CallEnding::Unfinished) => self.has_calls = true,
            None => {
                self.broken = Some(BrokenLine {
                    key,
                    number: line_number,
                });
                // strace's own remark can land in the middle of the `clone` that it is about.
                if let Some(at) = memchr::memmem::rfind(text, b"Process ")
                    && let LineBody::Attached(pid) = classify(&text[at..])
                {
                    self.threads.note_attached(pid);
                }
            }
        }
    }

    fn continue_broken(&mut self, line: &[u8]) -> bool {
        match self.broken {
            Some(broken) if split_ending(line).is_some() => {
                self.extend(broken.key, line, broken.number);
                true
            }
            _ => false,
        }
    }

    /// What began like a call never ended like one.
    fn abandon_broken(&mut self) {
        if let Some(broken) = self.broken.take()
            && let Some(call) = self.threads.take_unfinished(broken.key)
        {
            let line = [call.syscall.name().as_bytes(), b"(", &call.arguments].concat();
            self.skip(broken.number, &line);
        }
    }

    fn finish_call(&mut self, key: u32, returned: Returned) {
        if let Some(call) = self.threads.take_unfinished(key) {
            self.emit(key, call.syscall, call.start_ns, returned, &call.arguments);
        }
    }

    /// Counts a call that was entered, and whose return the log does not show.
    fn emit_unfinished(&mut self, key: u32) {
        self.finish_call(key, Returned::default());
    }

    fn emit(
        &mut self,
        key: u32,
        syscall: Syscall,
        start_ns: u64,
        returned: Returned,
        arguments: &[u8],
    ) {
        let thread = &self.threads.get(key).info;
        let process = thread.process;
        let mut call = Call {
            thread: thread.id,
            syscall,
            start_ns,
            result: returned.result,
            duration_ns: returned.duration_ns,
            ..Call::default()
        };
        let unix_start_ns = self
            .first_ns
            .filter(|_| self.has_dates)
            .map(|ns| ns.saturating_add(start_ns));
        read_arguments(&mut call, arguments, unix_start_ns, |fd, name| {
            (self.sink)(Event::Descriptor(describe_descriptor(process, fd, name)));
        });

        match (call.result, &call.path) {
            (Some(0), Some(path)) if syscall.signature().op == Op::Exec => {
                let program = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
                self.threads.rename(key, program, &mut self.sink);
            }
            (Some(0), None) if syscall.known_name() == Some("prctl") => {
                if let Some(name) = new_thread_name(arguments) {
                    self.threads.name_thread(key, &name, &mut self.sink);
                }
            }
            (Some(1..), None) if makes_thread(syscall) => {
                if let Some(child) = returned.child() {
                    self.threads.clone_returned(key, child, arguments);
                    self.new_child = Some(child);
                }
            }
            _ => {}
        }

        self.has_calls = true;
        let end_ns = start_ns.saturating_add(call.duration_ns.unwrap_or(0));
        self.end_ns = self.end_ns.max(end_ns);
        let has_new_program = call.result == Some(0) && syscall.signature().op == Op::Exec;
        (self.sink)(Event::Call(call));
        if has_new_program {
            (self.sink)(Event::CommandLine(Box::new(CommandLine {
                process,
                time_ns: end_ns,
                ..command_line(syscall, arguments)
            })));
        }
    }

    fn emit_signal(&mut self, key: u32, line: &[u8], time_ns: u64) {
        if let Some(signal) = delivered_signal(line) {
            (self.sink)(Event::Signal(Box::new(DeliveredSignal {
                thread: self.threads.get(key).info.id,
                time_ns,
                ..signal
            })));
        }
    }

    fn emit_exit(&mut self, key: u32, line: &[u8], time_ns: u64) {
        self.emit_unfinished(key);
        if let Some(status) = exit_status(line) {
            (self.sink)(Event::ThreadEnding(ThreadEnding {
                thread: self.threads.get(key).info.id,
                time_ns,
                status,
                superseded_by: None,
            }));
        }
        self.end_thread(key);
    }

    fn end_thread(&mut self, key: u32) {
        self.emit_unfinished(key);
        self.threads.end(key, &mut self.sink);
    }

    fn end_every_thread(&mut self) {
        for key in self.threads.keys() {
            self.end_thread(key);
        }
    }

    fn skip(&mut self, number: u64, line: &[u8]) {
        self.import.skipped_lines += 1;
        if self.import.first_skipped.len() < SKIPPED_SHOWN {
            let beginning = &line[..line.len().min(SKIPPED_CHARS * char::MAX_LEN_UTF8)];
            let beginning = String::from_utf8_lossy(beginning);
            let text = beginning.chars().take(SKIPPED_CHARS).collect();
            self.import.first_skipped.push(SkippedLine { number, text });
        }
    }

    pub fn end_log<R>(&mut self, log: &LogFile<R>) {
        if self.has_calls
            && let Some(broken) = self.broken.take()
        {
            self.import.cut = true;
            self.emit_unfinished(broken.key);
        }
        self.abandon_broken();
        // With `-qq` nothing else says that a thread has ended.
        if let Some(pid) = log.pid {
            self.end_thread(pid);
        }
    }

    pub fn finish(mut self) -> Result<Import, ImportError> {
        if !self.has_strace_lines() {
            return Err(match self.import.skipped_lines {
                0 => ImportError::Empty,
                _ => ImportError::NotATrace,
            });
        }
        self.import.is_summary = !self.has_calls;
        self.import.has_clock = self.first_ns.is_some();

        if self.import.is_summary {
            (self.sink)(Event::Totals(mem::take(&mut self.summary.totals)));
        }
        self.end_every_thread();
        if self.import.has_clock {
            (self.sink)(Event::Tick {
                time_ns: self.end_ns,
            });
        }
        Ok(self.import)
    }
}
