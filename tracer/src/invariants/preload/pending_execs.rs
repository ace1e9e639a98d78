//! The programs that a command has started, and that have yet to register. One that never does has
//! run unchecked.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

/// How many registrations are remembered, for announcements that arrive after them.
const RECENT_REGISTRATIONS: usize = 1024;

/// Processes are numbered here as they number themselves.
#[derive(Default)]
pub struct PendingExecs {
    paths: FxHashMap<u32, String>,
    /// The latest first.
    registered: VecDeque<u32>,
}

impl PendingExecs {
    /// Gives the program that the same process was to run before, if that never registered.
    pub fn announce(&mut self, pid: u32, path: String) -> Option<String> {
        self.paths.insert(pid, path)
    }

    /// For `posix_spawn`, whose caller learns the child's id only once the child runs.
    pub fn announce_late(&mut self, pid: u32, path: String) {
        if !self.registered.contains(&pid) {
            self.paths.insert(pid, path);
        }
    }

    pub fn cancel(&mut self, pid: u32) {
        self.paths.remove(&pid);
    }

    pub fn register(&mut self, pid: u32) {
        self.cancel(pid);
        self.registered.truncate(RECENT_REGISTRATIONS - 1);
        self.registered.push_front(pid);
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.paths.keys().copied()
    }

    /// The paths of all that are still pending.
    pub fn take_all(&mut self) -> impl Iterator<Item = String> + use<> {
        std::mem::take(&mut self.paths).into_values()
    }
}
