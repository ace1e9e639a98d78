//! The helper processes that undo what cordon did, should it be killed. Each reads a pipe, which
//! closes however cordon ends.

use std::ffi::CStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use cordon_tracer::core::error::{Error, Result};
use cordon_tracer::core::helper;
use nix::sys::prctl;
use nix::sys::signal::SigSet;

use super::freezer::{THAW_HELPER, thaw_when_orphaned};
use crate::hardware::{RESTORE_HELPER, restore_when_orphaned};

pub fn spawn_helper(name: &str) -> io::Result<Child> {
    helper::command(name)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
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
