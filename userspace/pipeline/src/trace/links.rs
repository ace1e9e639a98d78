//! Keeps what the kernel has said that each descriptor refers to.
//!
//! For a live listing, the kernel checks a descriptor at each use, and tells each thread what has
//! changed since that thread's last. So each thread has a table. A recording names a descriptor only
//! as it is made. So there the threads of a process share a table, which its children inherit, and
//! a name is dropped when its descriptor is closed.

use std::collections::hash_map::Entry;

use cordon_model::linux::CLOSE_RANGE_CLOEXEC;
use cordon_model::{Call, DescriptorLink, Op, ProcessId, ThreadId, ThreadInfo};
use rustc_hash::FxHashMap;

/// The tables of all threads.
pub(super) struct LinkTables {
    is_recording: bool,
    tables: FxHashMap<LinkOwner, LinkTable>,
}

#[derive(PartialEq, Eq, Hash)]
enum LinkOwner {
    Thread(ThreadId),
    Process(ProcessId),
}

/// The kernel's latest word on each descriptor.
#[derive(Default)]
pub(super) struct LinkTable {
    links: FxHashMap<i32, DatedLink>,
    threads: usize,
}

#[derive(Clone)]
struct DatedLink {
    link: DescriptorLink,
    /// When the call that brought it returned.
    time_ns: u64,
}

impl LinkTables {
    pub fn new(is_recording: bool) -> Self {
        Self {
            is_recording,
            tables: FxHashMap::default(),
        }
    }

    fn owner(&self, thread: ThreadId, process: ProcessId) -> LinkOwner {
        if self.is_recording {
            LinkOwner::Process(process)
        } else {
            LinkOwner::Thread(thread)
        }
    }

    pub fn of(&mut self, thread: ThreadId, process: ProcessId) -> &mut LinkTable {
        let owner = self.owner(thread, process);
        self.tables.entry(owner).or_default()
    }

    pub fn add_thread(&mut self, thread: &ThreadInfo) {
        let is_first = self.of(thread.id, thread.process).threads == 0;
        if is_first && let Some(parent) = self.tables.get(&LinkOwner::Process(thread.parent)) {
            let inherited = parent.links.clone();
            self.of(thread.id, thread.process).links = inherited;
        }
        self.of(thread.id, thread.process).threads += 1;
    }

    pub fn remove_thread(&mut self, thread: ThreadId, process: ProcessId) {
        let table = self.of(thread, process);
        table.threads = table.threads.saturating_sub(1);
        if table.threads == 0 {
            let owner = self.owner(thread, process);
            self.tables.remove(&owner);
        }
    }
}

impl LinkTable {
    pub fn get(&self, fd: i32) -> Option<&DescriptorLink> {
        Some(&self.links.get(&fd)?.link)
    }

    /// Keeps those of a call's links that are new, or those that are not.
    pub fn learn(&mut self, call: &Call, is_new: bool) {
        for link in call.links() {
            if link.is_new == is_new {
                let time_ns = call.start_ns.saturating_add(call.duration_ns.unwrap_or(0));
                let link = link.clone();
                self.links.insert(link.fd, DatedLink { link, time_ns });
            }
        }
    }

    /// Only for a recording. A new program's links come with its `execve`.
    pub fn drop_closed(&mut self, call: &Call) {
        let has_succeeded = call.result == Some(0);
        match call.syscall.signature().op {
            Op::Close => {
                // Another thread may be given the number before this call returns.
                if let Entry::Occupied(known) = self.links.entry(call.args.fd)
                    && known.get().time_ns <= call.start_ns
                {
                    known.remove();
                }
            }
            Op::CloseRange if has_succeeded && call.args.flags & CLOSE_RANGE_CLOEXEC == 0 => {
                let closed = call.args.fd as u32..=call.args.fd2 as u32;
                self.links
                    .retain(|&fd, _| fd < 0 || !closed.contains(&(fd as u32)));
            }
            Op::Exec if has_succeeded => self.clear(),
            _ => {}
        }
    }

    pub fn clear(&mut self) {
        self.links.clear();
    }
}
