//! Divides a child's life into start-up and work.
//!
//! A call either *loads* (it is about a library, a module, a locale or a setting), or *works* (it is
//! about any other file, or sleeps), or says nothing, as `mmap` and `rt_sigaction` do. The time from
//! one loading call to the next is start-up. All other time is work, except for waits for other
//! processes, which are neither. So a compiler's headers, and a script's computing between its last
//! import and its output, are never promised.

use std::sync::Arc;

use cordon_analysis::{ProcessLabel, ResolvedCall, name_of};
use cordon_model::{FileKind, Op, ProcessId, ThreadId};

use crate::syscalls::context::HeldCall;
use crate::syscalls::timing::MS;

/// Loading one library or module takes less than this. The rest of a longer gap is work.
const LONGEST_LOAD_NS: u64 = 30 * MS;

const SYSTEM_FOLDERS: &[&[u8]] = &[
    b"/lib",
    b"/usr/lib",
    b"/usr/local/lib",
    b"/usr/share/locale",
    b"/usr/share/zoneinfo",
    b"/usr/share/perl",
    b"/usr/bin",
    b"/usr/local/bin",
    b"/bin",
    b"/etc/",
    b"/proc/",
    b"/sys/",
];
const CODE_EXTENSIONS: &[&[u8]] = &[b"so", b"py", b"pyc", b"pm", b"pl", b"rb", b"js", b"jar"];
/// What a compiler or a linker reads, wherever it is kept.
const INPUT_EXTENSIONS: &[&[u8]] = &[b"h", b"a", b"o", b"rlib", b"rmeta"];

/// A process whose birth was traced.
pub struct Child {
    pub parent: ProcessId,
    pub thread: ThreadId,
    /// As it was before any `exec`, when it still had its parent's name.
    pub first_label: Arc<ProcessLabel>,
    pub first_call_ns: u64,
    /// The path of what it last executed.
    pub program: Option<Vec<u8>>,
    pub calls: Vec<HeldCall>,
    /// From its first call on.
    pub start_up_ns: u64,
    pub work_calls: u64,
    waited_ns: u64,
    /// When the last loading call ended, unless there has been work since.
    loading_until_ns: Option<u64>,
}

enum Activity {
    Loading,
    Working,
    WaitingForOthers,
    Unclear,
}

impl Child {
    pub fn new(first: &ResolvedCall, parent: ProcessId) -> Self {
        Self {
            parent,
            thread: first.raw.thread,
            first_label: first.owner.clone(),
            first_call_ns: first.start_ns,
            program: None,
            calls: Vec::new(),
            start_up_ns: 0,
            work_calls: 0,
            waited_ns: 0,
            loading_until_ns: Some(first.start_ns),
        }
    }

    pub fn add(&mut self, call: &ResolvedCall) {
        if call.op == Op::Exec && call.raw.result == Some(0) {
            self.program = Some(call.path.unwrap_or_default().into());
        }

        match self.activity(call) {
            Activity::Loading => {
                let from_ns = self.loading_until_ns.unwrap_or(call.start_ns);
                let loaded_ns = call.end_ns().saturating_sub(from_ns);
                self.start_up_ns += loaded_ns.min(LONGEST_LOAD_NS);
                self.loading_until_ns = Some(call.end_ns().max(from_ns));
            }
            Activity::Working => {
                self.work_calls += 1;
                self.loading_until_ns = None;
            }
            Activity::WaitingForOthers => {
                let waited_ns = call.raw.duration_ns.unwrap_or(0);
                self.waited_ns = self.waited_ns.saturating_add(waited_ns);
                self.loading_until_ns = None;
            }
            Activity::Unclear => {}
        }
    }

    pub fn work_ns(&self, exit_ns: u64) -> u64 {
        let life_ns = exit_ns.saturating_sub(self.first_call_ns);
        life_ns.saturating_sub(self.start_up_ns.saturating_add(self.waited_ns))
    }

    fn activity(&self, call: &ResolvedCall) -> Activity {
        let path = call.path.or(call.file.and_then(|file| file.path()));
        let is_on_pipe = call.file.is_some_and(|file| file.kind == FileKind::Pipe);
        match call.op {
            Op::Exec => Activity::Loading,
            Op::Wait | Op::Spawn => Activity::WaitingForOthers,
            Op::Read if is_on_pipe => Activity::WaitingForOthers,
            Op::Write | Op::WriteAt | Op::Copy | Op::Sync | Op::Sleep | Op::Change => {
                Activity::Working
            }
            _ if path.is_some_and(|path| self.is_loaded(path)) => Activity::Loading,
            Op::Read | Op::ReadAt => Activity::Working,
            _ => Activity::Unclear,
        }
    }

    fn is_loaded(&self, path: &[u8]) -> bool {
        let extension = name_of(path).rsplit(|&byte| byte == b'.').next();
        let extension = extension.unwrap_or_default();
        if INPUT_EXTENSIONS.contains(&extension) {
            return false;
        }
        SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
            || CODE_EXTENSIONS.contains(&extension)
            || self.program.as_deref() == Some(path)
    }
}
