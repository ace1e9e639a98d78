//! Whose line it is. A log gives only ids, and on a terminal not even those while one thread is all
//! there is.
//!
//! A thread's key is its id. The first thread has the key [`UNNAMED`] until a line shows its id. A
//! child is *expected* from when a `clone` is known to have made it, and *running* from its first
//! line. A child often shows a line before its parent's `clone` returns; it is then taken for the
//! child of a thread that is inside such a call, which says whose descriptors and name it inherits.

use std::io;

use cordon_model::linux::CLONE_THREAD;
use cordon_model::{Event, Op, ProcessId, Syscall, ThreadId, ThreadInfo};
use rustc_hash::FxHashMap;

use super::call::clone_flags;

/// The key of the first thread until its id is known.
const UNNAMED: u32 = 0;
/// As the kernel cuts it.
const COMM_BYTES: usize = 15;
/// Of children that are expected, and of calls that are making one.
const MAX_WAITING: usize = 4096;

/// A call whose end is still to come.
pub struct UnfinishedCall {
    pub syscall: Syscall,
    pub start_ns: u64,
    pub arguments: Vec<u8>,
}

impl UnfinishedCall {
    pub fn new(syscall: Syscall, start_ns: u64) -> Self {
        Self {
            syscall,
            start_ns,
            arguments: Vec::new(),
        }
    }
}

/// A thread that has shown a line, and has not ended.
pub struct LoggedThread {
    pub info: ThreadInfo,
    pub unfinished: Option<UnfinishedCall>,
    /// The child that showed a line before its `clone` returned.
    early_child: Option<u32>,
}

impl LoggedThread {
    fn new(info: ThreadInfo) -> Self {
        Self {
            info,
            unfinished: None,
            early_child: None,
        }
    }
}

/// The threads of a log, by key.
#[derive(Default)]
pub struct ThreadTable {
    running: FxHashMap<u32, LoggedThread>,
    /// Children that have yet to show a line. A filtered log, or one without `-f`, never shows
    /// them.
    expected: FxHashMap<u32, ThreadInfo>,
    /// Threads that are inside a call that makes another, and whose child has yet to show a line.
    cloning: Vec<u32>,
    last_id: u64,
}

pub fn makes_thread(syscall: Syscall) -> bool {
    syscall.signature().op == Op::Spawn
}

impl ThreadTable {
    /// A child may run before its parent's `clone` returns. `find_parent` is asked if there is more
    /// than one explanation for a new id, and the oldest `clone` stands in if it has no answer.
    pub fn attribute_new_id(
        &mut self,
        pid: u32,
        find_parent: impl FnOnce() -> io::Result<Option<u32>>,
    ) -> io::Result<()> {
        if self.cloning.is_empty() || self.knows(pid) {
            return Ok(());
        }
        // Inside a call, the first thread's next line would resume it.
        let may_be_first = self
            .running
            .get(&UNNAMED)
            .is_some_and(|first| first.unfinished.is_none());
        let parent = if self.cloning.len() > 1 || may_be_first {
            find_parent()?
        } else {
            None
        };
        match self.cloning.iter().position(|&key| Some(key) == parent) {
            Some(position) => self.adopt(position, pid),
            None if !may_be_first => self.adopt(0, pid),
            None => {}
        }
        Ok(())
    }

    /// The key of the thread that a line is from, which is announced if it is new.
    pub fn identify(&mut self, pid: Option<u32>, sink: &mut impl FnMut(Event)) -> u32 {
        let key = pid.or_else(|| self.only_key()).unwrap_or(UNNAMED);
        if self.running.contains_key(&key) {
            return key;
        }
        let thread = if let Some(info) = self.expected.remove(&key) {
            LoggedThread::new(info)
        } else if let Some(first) = pid.and_then(|pid| self.name_first_thread(pid)) {
            first
        } else {
            LoggedThread::new(self.new_info(None, false, pid))
        };
        sink(Event::Thread(thread.info.clone()));
        self.running.insert(key, thread);
        key
    }

    fn only_key(&self) -> Option<u32> {
        if self.running.len() > 1 {
            return None;
        }
        self.running.keys().next().copied()
    }

    /// Takes out the first thread, if it still lacks an id, and gives it this one.
    fn name_first_thread(&mut self, pid: u32) -> Option<LoggedThread> {
        let mut first = self.running.remove(&UNNAMED)?;
        first.info.pid = Some(pid);
        first.info.tid = Some(pid);
        for parent in &mut self.cloning {
            if *parent == UNNAMED {
                *parent = pid;
            }
        }
        Some(first)
    }

    pub fn get(&mut self, key: u32) -> &mut LoggedThread {
        self.running
            .get_mut(&key)
            .expect("only a running thread is identified")
    }

    pub fn begin(&mut self, key: u32, call: UnfinishedCall) {
        if makes_thread(call.syscall) && self.cloning.len() < MAX_WAITING {
            self.cloning.push(key);
        }
        self.get(key).unfinished = Some(call);
    }

    pub fn take_unfinished(&mut self, key: u32) -> Option<UnfinishedCall> {
        let call = self.running.get_mut(&key)?.unfinished.take()?;
        if makes_thread(call.syscall) {
            self.cloning.retain(|&parent| parent != key);
        }
        Some(call)
    }

    /// strace says that it has attached to a thread. With several `clone`s under way, that does not
    /// say whose it is.
    pub fn note_attached(&mut self, pid: u32) {
        if self.cloning.len() == 1 && !self.knows(pid) {
            self.adopt(0, pid);
        }
    }

    /// The key of the running thread that a message of strace's means by this id.
    pub fn key_of(&self, pid: u32) -> Option<u32> {
        let key = if self.knows(pid) { pid } else { UNNAMED };
        self.running.contains_key(&key).then_some(key)
    }

    /// A `clone` has returned.
    pub fn clone_returned(&mut self, parent: u32, child: u32, arguments: &[u8]) {
        let early_child = self.get(parent).early_child.take();
        if early_child == Some(child) || self.running.contains_key(&child) {
            return;
        }
        if self.expected.len() >= MAX_WAITING {
            self.expected.clear();
        }
        let info = self.new_info(Some(parent), shares_process(arguments), Some(child));
        self.expected.insert(child, info);
    }

    /// Only a process's main thread gives it its name.
    pub fn rename(&mut self, key: u32, name: &[u8], sink: &mut impl FnMut(Event)) {
        let info = &mut self.get(key).info;
        let comm = String::from_utf8_lossy(&name[..name.len().min(COMM_BYTES)]);
        if info.comm != comm && info.pid == info.tid {
            info.comm = comm.into();
            info.name = None;
            sink(Event::Thread(info.clone()));
        }
    }

    /// Gives the thread a name of its own. Its process keeps the program's.
    pub fn name_thread(&mut self, key: u32, name: &[u8], sink: &mut impl FnMut(Event)) {
        let info = &mut self.get(key).info;
        let name = String::from_utf8_lossy(&name[..name.len().min(COMM_BYTES)]);
        info.name = (name != info.comm).then(|| name.into());
        sink(Event::Thread(info.clone()));
    }

    pub fn end(&mut self, key: u32, sink: &mut impl FnMut(Event)) {
        if let Some(thread) = self.running.remove(&key) {
            sink(Event::ThreadExit(thread.info.id));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// In the order in which they first appeared.
    pub fn keys(&self) -> Vec<u32> {
        let mut keys: Vec<_> = self.running.keys().copied().collect();
        keys.sort_by_key(|key| self.running[key].info.id);
        keys
    }

    fn knows(&self, pid: u32) -> bool {
        self.running.contains_key(&pid) || self.expected.contains_key(&pid)
    }

    /// Takes an unknown id for the child of the thread at this position in `cloning`.
    fn adopt(&mut self, position: usize, child: u32) {
        let key = self.cloning.remove(position);
        let Some(parent) = self.running.get_mut(&key) else {
            return;
        };
        parent.early_child = Some(child);
        if let Some(clone) = &parent.unfinished {
            let is_thread = shares_process(&clone.arguments);
            let info = self.new_info(Some(key), is_thread, Some(child));
            self.expected.insert(child, info);
        }
    }

    fn new_info(&mut self, parent: Option<u32>, is_thread: bool, tid: Option<u32>) -> ThreadInfo {
        self.last_id += 1;
        let id = ThreadId(self.last_id);
        let process = ProcessId(self.last_id);
        let parent = parent.and_then(|key| self.running.get(&key));
        match parent.map(|parent| parent.info.clone()) {
            Some(parent) if is_thread => ThreadInfo { id, tid, ..parent },
            Some(parent) => ThreadInfo {
                name: None,
                id,
                process,
                parent: parent.process,
                pid: tid,
                tid,
                comm: parent.comm,
            },
            None => ThreadInfo {
                id,
                process,
                pid: tid,
                tid,
                comm: "?".into(),
                ..ThreadInfo::default()
            },
        }
    }
}

fn shares_process(arguments: &[u8]) -> bool {
    clone_flags(arguments) & CLONE_THREAD != 0
}
