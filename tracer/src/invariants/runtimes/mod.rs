//! Names the runtimes whose own locks no probe sees.
//!
//! A runtime is known by the files that a process maps. The preload library and the uprobes report
//! the mappings of even the briefest process, and the looks at the wait-for graph find those of
//! running ones. A static program that is too brief for a look is known by the path that started it.
//! Each file is searched once, so a build's thousands of processes cost a few lookups each.

mod known;
mod search;

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use cordon_model::Event;
use rustc_hash::FxHashSet;

use super::{command, events};
use crate::core::elf::open_regular;
use crate::core::error::Result;
use crate::core::probe::{Probe, Sink};
use crate::core::symbols::Mapping;

/// Past this many files, they are forgotten and may be searched again.
const MOST_REMEMBERED: usize = 1 << 16;

/// Takes the files that the other probes come across. As a probe, it must finish after them.
#[derive(Clone, Default)]
pub struct RuntimeFinder(Arc<Mutex<FoundRuntimes>>);

#[derive(Default)]
struct FoundRuntimes {
    /// By path and inode.
    searched: FxHashSet<(PathBuf, u64)>,
    named: FxHashSet<&'static str>,
    undelivered: Vec<Event>,
}

impl RuntimeFinder {
    /// `pid` has mapped it, and may have gone since.
    pub fn notice_mapping(&self, mapping: &Mapping, pid: Option<u32>) {
        self.notice(&mapping.path, mapping.inode, || mapping.open(pid));
    }

    /// For a program by the name that `execvp` was given.
    pub fn notice_program(&self, name: &OsStr) {
        if let Some(path) = command::find(name) {
            self.notice(&path, 0, || open_regular(&path, |_| true).ok());
        }
    }

    /// `tid` is any of its threads that has not exited.
    pub fn notice_process(&self, tid: u32) {
        for mapping in Mapping::of_process(tid).unwrap_or_default() {
            self.notice_mapping(&mapping, Some(tid));
        }
    }

    /// The lock is not held while a file is read, which can take long.
    fn notice(&self, path: &Path, inode: u64, open: impl FnOnce() -> Option<File>) {
        let key = (path.to_owned(), inode);
        if self.found().searched.contains(&key) {
            return;
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let runtimes = match search::by_name(&name) {
            Some(runtime) => vec![runtime],
            None => match open() {
                Some(file) => search::by_contents(&file),
                // Another process may yet lead to it.
                None => return,
            },
        };

        let mut found = self.found();
        if found.searched.len() >= MOST_REMEMBERED {
            found.searched.clear();
        }
        found.searched.insert(key);
        for runtime in runtimes {
            if found.named.insert(runtime.locks) {
                found
                    .undelivered
                    .push(events::unchecked(runtime.describe(&name)));
            }
        }
    }

    fn found(&self) -> MutexGuard<'_, FoundRuntimes> {
        self.0.lock().expect("no holder panics")
    }
}

/// Whether the program is in a language whose locks are not pthread's, so that little is lost where
/// those cannot be watched.
pub fn has_own_locks(program: &Path) -> bool {
    open_regular(program, |_| true).is_ok_and(|file| {
        let runtimes = search::by_contents(&file);
        runtimes.iter().any(|runtime| runtime.replaces_pthread)
    })
}

impl Probe for RuntimeFinder {
    fn round(&mut self, sink: Sink) -> Result<()> {
        let undelivered = std::mem::take(&mut self.found().undelivered);
        for event in undelivered {
            sink(event);
        }
        Ok(())
    }

    fn finish(&mut self, sink: Sink) -> Result<()> {
        self.round(sink)
    }

    fn census(&mut self) -> Result<Option<usize>> {
        Ok(None)
    }
}
