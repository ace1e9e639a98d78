//! Learns from `/proc` what a process had open before tracing began.

use std::collections::hash_map::Entry;
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::{fs, mem};

use cordon_model::linux::AT_FDCWD;
use cordon_model::{DescriptorInfo, Event, FileKind, ProcessId};
use rustc_hash::FxHashMap;

use super::sockets::OpenSockets;
use crate::core::abi;
use crate::core::clock::monotonic_ns;
use crate::core::files::{entries_of, number_of};
use crate::core::probe::Sink;
use crate::core::supervisor::inherited::was_closed;

/// For one process. Reading more would keep the ring buffer waiting.
const MAX_DESCRIPTORS: usize = 4096;
/// The longest name that the kernel gives a socket's protocol, with its NUL.
const PROTOCOL_BYTES: usize = 32;

struct OpenDescriptor {
    fd: i32,
    name: String,
}

/// The descriptor tables that have been read, until their processes are announced.
pub struct Descriptors {
    attached_ns: u64,
    /// By pid, as tracing began. Any other process's is read when its first calls arrive.
    target_tables: FxHashMap<u32, Vec<OpenDescriptor>>,
    /// Only processes that are older than the trace, so it cannot grow for ever. A table is emptied
    /// once sent.
    tables: FxHashMap<ProcessId, Vec<OpenDescriptor>>,
    sockets: OpenSockets,
    /// For a command that cordon launches, which is the first process to be announced.
    inherited: Option<Vec<OpenDescriptor>>,
}

impl Descriptors {
    pub fn new(target_pids: &[u32]) -> Self {
        Self {
            target_tables: target_pids
                .iter()
                .map(|&pid| (pid, read_table(pid)))
                .collect(),
            attached_ns: monotonic_ns(),
            tables: FxHashMap::default(),
            sockets: OpenSockets::default(),
            inherited: None,
        }
    }

    /// A launched command gets cordon's standard input, output and error. Pipes and sockets are
    /// left out, since "standard input" says more than the number of an inode.
    pub fn expect_command(&mut self) {
        let open = (libc::STDIN_FILENO..=libc::STDERR_FILENO).filter(|&fd| !was_closed(fd));
        let standard = open.filter_map(|fd| {
            let link = format!("/proc/self/fd/{fd}");
            let kind = fs::metadata(&link).ok()?.file_type();
            describe(fd, link.as_ref()).filter(|_| kind.is_file() || kind.is_char_device())
        });
        self.inherited = Some(standard.collect());
    }

    /// Takes in the output of `cordon_sockets`.
    pub fn learn_sockets(&mut self, output: &[u8]) {
        self.sockets = OpenSockets::parse(output);
    }

    /// Reads the table of the batch's process, if that is new and older than the trace.
    pub fn notice(&mut self, header: &abi::batch) {
        let was_raced = u32::from(header.flags) & abi::BATCH_RACED != 0;
        if header.born_ns >= self.attached_ns || header.pid == 0 || was_raced {
            return;
        }
        let Entry::Vacant(entry) = self.tables.entry(ProcessId(header.process)) else {
            return;
        };
        let table = self.target_tables.remove(&header.pid);
        entry.insert(table.unwrap_or_else(|| read_table(header.pid)));
    }

    /// Passes an event on, and after a process's first announcement its table.
    pub fn pass(&mut self, event: Event, sink: Sink) {
        let Event::Thread(thread) = &event else {
            return sink(event);
        };
        let process = thread.process;
        sink(event);

        let table = self.tables.get_mut(&process).map(mem::take);
        let table = table.or_else(|| self.inherited.take());
        for OpenDescriptor { fd, name } in table.unwrap_or_default() {
            let mut descriptor = DescriptorInfo {
                process,
                fd,
                kind: FileKind::of_link(&name),
                name,
                socket: None,
            };
            self.sockets.describe(&mut descriptor);
            sink(Event::Descriptor(descriptor));
        }
    }
}

/// The working folder counts as the descriptor `AT_FDCWD`.
fn read_table(pid: u32) -> Vec<OpenDescriptor> {
    entries_of(format!("/proc/{pid}/fd"))
        .take(MAX_DESCRIPTORS)
        .filter_map(|entry| describe(number_of(&entry)?, &entry.path()))
        .chain(describe(AT_FDCWD, format!("/proc/{pid}/cwd").as_ref()))
        .collect()
}

/// A socket is named by its protocol, as `TCP:[123]` in place of `socket:[123]`.
fn describe(fd: i32, link: &Path) -> Option<OpenDescriptor> {
    let mut name = fs::read_link(link).ok()?.to_string_lossy().into_owned();
    if let Some(inode) = name.strip_prefix("socket")
        && let Some(protocol) = protocol(link)
    {
        name = protocol + inode;
    }
    Some(OpenDescriptor { fd, name })
}

fn protocol(socket: &Path) -> Option<String> {
    let path = CString::new(socket.as_os_str().as_bytes()).ok()?;
    let mut name = [0u8; PROTOCOL_BYTES];
    // SAFETY: both strings end in a NUL, and the buffer has the length given.
    let size = unsafe {
        libc::getxattr(
            path.as_ptr(),
            c"system.sockprotoname".as_ptr(),
            name.as_mut_ptr().cast(),
            name.len(),
        )
    };
    (size > 0).then(|| abi::text(&name))
}
