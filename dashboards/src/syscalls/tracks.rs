//! System calls in a Perfetto trace: a track for each thread, under its process.
//!
//! A thread is described when it first has something to show, and again if its name has changed by
//! the next time. So a process that the filters leave out has no track, and a child that has run a
//! new program has that program's name.

use cordon_model::linux::signal_name;
use cordon_model::{
    Arg, Call, DeliveredSignal, Event, Op, ProcessId, ThreadId, ThreadInfo, errno_name, printable,
};
use rustc_hash::FxHashMap;

use super::notation::write_signal;
use crate::core::perfetto::{
    Mark, MarkValue, ProcessDescriptor, ThreadDescriptor, TraceScope, TraceWriter, TrackDescriptor,
};

/// A call, with what the analysis knows of the file that it acted on.
pub struct NamedCall<'a> {
    pub raw: &'a Call,
    /// Its path, or what its descriptor refers to.
    pub file: Option<String>,
    pub second_file: Option<String>,
}

/// The tracks of the threads and processes that are running.
#[derive(Default)]
pub struct ThreadTracks {
    threads: FxHashMap<ThreadId, ThreadTrack>,
    processes: FxHashMap<ProcessId, ProcessTrack>,
}

#[derive(Default)]
struct ThreadTrack {
    info: ThreadInfo,
    uuid: Option<u64>,
    /// The trace has its present name.
    is_described: bool,
    /// When its last slice ended.
    free_ns: u64,
}

#[derive(Default)]
struct ProcessTrack {
    comm: String,
    command: Vec<String>,
    threads: usize,
    uuid: Option<u64>,
    is_described: bool,
}

impl ThreadTracks {
    /// The filters have selected the call.
    pub fn add_call(&mut self, call: &NamedCall, scope: &TraceScope, trace: &mut TraceWriter) {
        self.add_slice(call.raw, &call_mark("syscall", call), scope, trace);
    }

    pub fn observe(&mut self, event: &Event, scope: &TraceScope, trace: &mut TraceWriter) {
        match event {
            Event::Thread(info) => self.rename(info),
            Event::ThreadExit(thread) => self.forget(*thread),
            Event::CommandLine(line) => {
                if let Some(process) = self.processes.get_mut(&line.process) {
                    process.command = line.words.iter().map(|word| printable(word)).collect();
                    process.is_described = false;
                }
            }
            Event::EarlierCall(earlier) => {
                let raw = &earlier.as_call();
                if self.selects(raw.thread, scope.place(raw.start_ns), scope) {
                    let call = NamedCall {
                        raw,
                        file: None,
                        second_file: None,
                    };
                    self.add_slice(raw, &call_mark("earlier", &call), scope, trace);
                }
            }
            Event::Signal(signal) => {
                let time_ns = scope.place(signal.time_ns);
                self.add_instant(signal.thread, time_ns, &signal_mark(signal), scope, trace);
            }
            Event::ThreadEnding(ending) => {
                let name = match ending.superseded_by {
                    Some(tid) => format!("superseded by execve in thread {tid}"),
                    None => ending.status.to_string(),
                };
                let mark = Mark::new("exit", name);
                let time_ns = scope.place(ending.time_ns);
                self.add_instant(ending.thread, time_ns, &mark, scope, trace);
            }
            Event::Gap(thread) => {
                let free_ns = self.threads.get(thread).map_or(0, |track| track.free_ns);
                let time_ns = free_ns.max(scope.run_start_ns);
                let mark = Mark::new("loss", "calls were lost after this");
                self.add_instant(*thread, time_ns, &mark, scope, trace);
            }
            _ => {}
        }
    }

    fn rename(&mut self, info: &ThreadInfo) {
        let is_new = !self.threads.contains_key(&info.id);
        let thread = self.threads.entry(info.id).or_default();
        let process = if is_new {
            info.process
        } else {
            thread.info.process
        };
        // A thread that runs a new program takes over its process's id, and a track cannot change
        // its ids.
        if thread.info.tid != info.tid {
            thread.uuid = None;
        }
        let has_new_pid = !is_new && thread.info.pid != info.pid;
        thread.is_described = false;
        thread.info = ThreadInfo {
            process,
            ..info.clone()
        };

        let process = self.processes.entry(process).or_default();
        process.threads += usize::from(is_new);
        if has_new_pid {
            thread.uuid = None;
            process.uuid = None;
        }
        if has_new_pid || process.comm != info.comm {
            process.comm.clone_from(&info.comm);
            process.is_described = false;
        }
    }

    fn forget(&mut self, thread: ThreadId) {
        let Some(ThreadTrack { info, .. }) = self.threads.remove(&thread) else {
            return;
        };
        if let Some(process) = self.processes.get_mut(&info.process) {
            process.threads -= 1;
            if process.threads == 0 {
                self.processes.remove(&info.process);
            }
        }
    }

    fn selects(&self, thread: ThreadId, time_ns: u64, scope: &TraceScope) -> bool {
        let info = self.threads.get(&thread).map(|track| &track.info);
        scope.window.contains(&time_ns)
            && info.is_some_and(|info| (scope.has_process)(info.pid, &info.comm))
    }

    /// A log's clock may be coarser than its calls are short. A call that seems to begin before the
    /// last one ended is moved to follow it.
    fn add_slice(&mut self, call: &Call, mark: &Mark, scope: &TraceScope, trace: &mut TraceWriter) {
        let start_ns = scope.place(call.start_ns);
        let uuid = self.track_of(call.thread, start_ns, trace);
        let thread = self.threads.entry(call.thread).or_default();
        let start_ns = start_ns.max(thread.free_ns);
        let length_ns = call.duration_ns.or(call.blocked_ns).unwrap_or(0);
        thread.free_ns = start_ns.saturating_add(length_ns);
        trace.slice(uuid, start_ns..thread.free_ns, mark);
    }

    fn add_instant(
        &mut self,
        thread: ThreadId,
        time_ns: u64,
        mark: &Mark,
        scope: &TraceScope,
        trace: &mut TraceWriter,
    ) {
        if self.selects(thread, time_ns, scope) {
            let uuid = self.track_of(thread, time_ns, trace);
            trace.instant(uuid, time_ns, mark);
        }
    }

    /// Describes the thread and its process, if need be. Perfetto's threads and processes must have
    /// ids, so one that has none gets a plain track with its name.
    fn track_of(&mut self, id: ThreadId, time_ns: u64, trace: &mut TraceWriter) -> u64 {
        if !self.threads.contains_key(&id) {
            // Its description was in a damaged block.
            self.rename(&ThreadInfo {
                id,
                process: ProcessId(id.0),
                ..ThreadInfo::default()
            });
        }
        let thread = self.threads.entry(id).or_default();
        let info = &thread.info;
        let process = self.processes.entry(info.process).or_default();
        let pid = info.pid.and_then(|pid| i32::try_from(pid).ok());
        let tid = info.tid.and_then(|tid| i32::try_from(tid).ok());

        let parent_uuid = *process.uuid.get_or_insert_with(|| trace.new_track());
        if !process.is_described {
            process.is_described = true;
            trace.describe(time_ns, process.descriptor(parent_uuid, pid));
        }
        let uuid = *thread.uuid.get_or_insert_with(|| trace.new_track());
        if !thread.is_described {
            thread.is_described = true;
            let name = track_name(info.name.as_ref().unwrap_or(&info.comm));
            let mut track = TrackDescriptor {
                uuid,
                parent_uuid,
                ..TrackDescriptor::default()
            };
            if pid.is_some() && tid.is_some() {
                track.thread = Some(ThreadDescriptor {
                    pid,
                    tid,
                    thread_name: name,
                });
            } else {
                track.name = name;
            }
            trace.describe(time_ns, track);
        }
        uuid
    }
}

impl ProcessTrack {
    fn descriptor(&self, uuid: u64, pid: Option<i32>) -> TrackDescriptor {
        let mut track = TrackDescriptor {
            uuid,
            ..TrackDescriptor::default()
        };
        if pid.is_some() {
            track.process = Some(ProcessDescriptor {
                pid,
                cmdline: self.command.clone(),
                process_name: track_name(&self.comm),
            });
        } else {
            track.name = track_name(&self.comm);
        }
        track
    }
}

fn track_name(name: &str) -> String {
    match name {
        "" => "(no name)".into(),
        name => printable(name),
    }
}

fn call_mark<'a>(category: &'static str, call: &'a NamedCall) -> Mark<'a> {
    let raw = call.raw;
    let signature = raw.syscall.signature();
    let mut mark = Mark::new(category, raw.syscall.name());
    if let Some(result) = raw.result {
        mark.add("result", MarkValue::Signed(result));
    }
    if let Some(name) = raw.errno().and_then(errno_name) {
        mark.add_text("error", name);
    }
    // Beside a path, the descriptor is only the directory that it starts from.
    if signature.takes(Arg::Fd) && raw.path.as_deref().is_none_or(<[u8]>::is_empty) {
        mark.add("fd", MarkValue::Signed(raw.args.fd.into()));
    }
    // Other calls keep a count, a value or a mask there.
    let is_in_bytes = matches!(
        signature.op,
        Op::Read | Op::ReadAt | Op::ReadDir | Op::Write | Op::WriteAt | Op::Copy | Op::Map
    );
    if is_in_bytes && signature.takes(Arg::Len) {
        mark.add("length", MarkValue::Unsigned(raw.args.len));
    }
    if let Some(file) = &call.file {
        mark.add_text("file", file);
    }
    if let Some(address) = raw.address() {
        mark.add_text("address", String::from_utf8_lossy(address));
    } else if let Some(file) = &call.second_file {
        mark.add_text("second_file", file);
    }
    if let Some(blocked_ns) = raw.blocked_ns {
        mark.add("blocked_ns", MarkValue::Unsigned(blocked_ns));
    }
    mark
}

fn signal_mark(signal: &DeliveredSignal) -> Mark<'static> {
    let mut line = Vec::new();
    write_signal(&mut line, signal);
    let name = match signal_name(signal.number) {
        Some(name) => name.into(),
        None => format!("signal {}", signal.number),
    };
    let mut mark = Mark::new("signal", name);
    mark.add_text("details", String::from_utf8_lossy(&line).into_owned());
    mark
}
