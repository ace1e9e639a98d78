//! The helper processes that undo what cordon did, should it be killed. Each reads a pipe, which
//! closes however cordon ends.

use std::ffi::CStr;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use cordon_tracer::core::cgroup::Cgroups;
use cordon_tracer::core::error::{Error, Result};
use cordon_tracer::core::helper;
use nix::sys::prctl;
use nix::sys::signal::SigSet;

use super::freezer::{THAW_HELPER, thaw_when_orphaned};
use crate::hardware::{RESTORE_HELPER, restore_when_orphaned};

/// One helper, which is started again if it has died.
pub struct UndoHelper {
    name: &'static str,
    child: Option<Child>,
    is_in_root_cgroup: bool,
}

impl UndoHelper {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            child: None,
            is_in_root_cgroup: false,
        }
    }

    /// Starts it unless it is running. Returns whether it is new, and so knows nothing yet.
    pub fn start(&mut self) -> io::Result<bool> {
        if let Some(child) = &mut self.child
            && matches!(child.try_wait(), Ok(None))
        {
            return Ok(false);
        }
        let child = helper::command(self.name)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        self.child = Some(child);
        self.is_in_root_cgroup = false;
        Ok(true)
    }

    pub fn send(&self, message: &[u8]) -> io::Result<()> {
        let pipe = self.child.as_ref().and_then(|child| child.stdin.as_ref());
        pipe.ok_or(io::ErrorKind::BrokenPipe)?.write_all(message)
    }

    /// A service manager kills all that is in the daemon's cgroup.
    pub fn move_to_root_cgroup(&mut self) -> io::Result<()> {
        if let Some(child) = &self.child
            && !self.is_in_root_cgroup
        {
            let placed = Cgroups::find().and_then(|cgroups| cgroups.place(child.id(), "/"));
            placed.map_err(io::Error::other)?;
            self.is_in_root_cgroup = true;
        }
        Ok(())
    }
}

impl Drop for UndoHelper {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            // Waiting closes its pipe.
            let _ = child.wait();
        }
    }
}

/// Runs `cordon helper WORDS...`, whether that is one of these or one of the tracer's.
pub fn run_helper(words: &[String]) -> Result<()> {
    if words == [THAW_HELPER] {
        become_helper(c"thaw-helper")?;
        thaw_when_orphaned();
        Ok(())
    } else if words == [RESTORE_HELPER] {
        become_helper(c"rate-helper")?;
        restore_when_orphaned().map_err(|cause| Error::Io {
            doing: "read the journal's path",
            cause,
        })
    } else {
        cordon_tracer::helpers::run(words)
    }
}

fn become_helper(name: &CStr) -> Result<()> {
    SigSet::all()
        .thread_block()
        .and_then(|()| prctl::set_name(name))
        .map_err(failed_to("become the helper"))
}

pub(super) fn failed_to(doing: &'static str) -> impl FnOnce(nix::Error) -> Error {
    move |errno| {
        let cause = errno.into();
        Error::Io { doing, cause }
    }
}
