//! Freezes cgroups, and makes sure that exactly those are thawed again, even if cordon is killed.
//!
//! A freeze outlasts the process that made it. So before each one, cordon writes the cgroup's
//! `cgroup.freeze` path down a pipe to a helper process, and after each thaw it takes the path
//! back. When the pipe closes, which it does however cordon ends, the helper thaws what is left.
//!
//! Slurm and container runtimes freeze cgroups too. cordon watches each file that it has written,
//! and a write by anybody else makes the cgroup theirs to thaw.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::io::{self, BufRead};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cordon_tracer::core::cgroup::Cgroups;
use cordon_tracer::core::error::Result;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

use super::Freezer;
use super::helpers::{UndoHelper, failed_to};

/// As in `cordon helper thaw`.
pub(super) const THAW_HELPER: &str = "thaw";
/// Each message to the helper is one of these, a path and a newline, which no cgroup's name has.
const ADD: u8 = b'+';
const REMOVE: u8 = b'-';

const FROZEN: &str = "1";
const THAWED: &str = "0";

/// The freezer of cgroup2.
pub struct CgroupFreezer {
    cgroups: Cgroups,
    helper: UndoHelper,
    writes: Inotify,
    frozen: BTreeMap<String, WatchDescriptor>,
}

impl CgroupFreezer {
    pub fn new(cgroups: Cgroups) -> Result<Self> {
        let flags = InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK;
        Ok(Self {
            cgroups,
            helper: UndoHelper::new(THAW_HELPER),
            writes: Inotify::init(flags).map_err(failed_to("use inotify"))?,
            frozen: BTreeMap::new(),
        })
    }

    /// Starts one unless it is running. Each freeze does this by itself.
    pub fn start_helper(&mut self) -> io::Result<()> {
        if self.helper.start()? {
            for cgroup in self.frozen.keys() {
                self.send_to_helper(ADD, cgroup)?;
            }
        }
        Ok(())
    }

    fn send_to_helper(&self, change: u8, cgroup: &str) -> io::Result<()> {
        let file = self.freeze_file(cgroup)?;
        let message = [&[change], file.as_os_str().as_bytes(), b"\n"].concat();
        self.helper.send(&message)
    }

    fn freeze_file(&self, cgroup: &str) -> io::Result<PathBuf> {
        let folder = self.cgroups.folder(cgroup).map_err(io::Error::other)?;
        Ok(folder.join("cgroup.freeze"))
    }

    /// In this order, so that cordon's own write is not taken for another's.
    fn freeze_and_watch(&self, file: &Path) -> io::Result<WatchDescriptor> {
        fs::write(file, FROZEN)?;
        Ok(self.writes.add_watch(file, AddWatchFlags::IN_MODIFY)?)
    }

    fn forget(&mut self, cgroup: &str) {
        // A watch ends by itself with its cgroup, and a helper that has died thaws nothing.
        if let Some(watch) = self.frozen.remove(cgroup) {
            let _ = self.writes.rm_watch(watch);
        }
        let _ = self.send_to_helper(REMOVE, cgroup);
    }
}

impl Freezer for CgroupFreezer {
    fn is_frozen(&self, cgroup: &str) -> io::Result<bool> {
        Ok(fs::read_to_string(self.freeze_file(cgroup)?)?.trim_end() == FROZEN)
    }

    fn freeze(&mut self, cgroup: &str) -> io::Result<()> {
        let file = self.freeze_file(cgroup)?;
        self.start_helper()?;
        self.helper.move_to_root_cgroup()?;

        self.send_to_helper(ADD, cgroup)?;
        match self.freeze_and_watch(&file) {
            Ok(watch) => {
                self.frozen.insert(cgroup.to_owned(), watch);
                Ok(())
            }
            Err(error) => {
                self.thaw(cgroup);
                Err(error)
            }
        }
    }

    fn thaw(&mut self, cgroup: &str) {
        if let Ok(file) = self.freeze_file(cgroup) {
            // It fails only if the cgroup has gone.
            let _ = fs::write(file, THAWED);
        }
        self.forget(cgroup);
    }

    fn take_rewritten(&mut self) -> Vec<String> {
        let mut rewritten = Vec::new();
        while !self.frozen.is_empty()
            && let Ok(events) = self.writes.read_events()
        {
            for event in events {
                let watched = self.frozen.iter().find(|(_, watch)| **watch == event.wd);
                if let Some((cgroup, _)) = watched {
                    let cgroup = cgroup.clone();
                    self.forget(&cgroup);
                    rewritten.push(cgroup);
                }
            }
        }
        rewritten
    }
}

impl Drop for CgroupFreezer {
    fn drop(&mut self) {
        self.take_rewritten();
        while let Some(cgroup) = self.frozen.keys().next().cloned() {
            self.thaw(&cgroup);
        }
    }
}

pub(super) fn thaw_when_orphaned() {
    let mut files = BTreeSet::new();
    for message in io::stdin().lock().split(b'\n').map_while(io::Result::ok) {
        let Some((&change, file)) = message.split_first() else {
            continue;
        };
        let file = OsStr::from_bytes(file);
        if change == ADD {
            files.insert(file.to_owned());
        } else {
            files.remove(file);
        }
    }

    for file in files {
        // The others must be thawed even if this cgroup has gone.
        let _ = fs::write(file, THAWED);
    }
}
