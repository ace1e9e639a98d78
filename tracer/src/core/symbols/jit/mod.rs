//! Code that a process compiles as it runs, and the perf map that names it.
//!
//! A runtime that is asked to lists its compiled code in `/tmp/perf-PID.map`. The path and the pid
//! are as the process sees them. The JVM writes the file only as it exits, or on request, so all
//! that is needed to find and to trust the file is noted in a [`JitProcess`] while the process
//! lives. [`PerfMap`] then reads it, on the thread that names stacks.

mod entry;
mod java_options;
mod perf_map;
#[cfg(test)]
mod tests;

use std::fs::{File, Metadata};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use cordon_model::Language;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat, openat2};
use nix::sys::stat::Mode;
use nix::time::ClockId;
use rustc_hash::FxHashMap;

pub use entry::{is_v8_interpreter, unnamed_code};
pub use perf_map::PerfMap;

use crate::core::own_files::path_of;
use crate::core::process::{self, ProcessHandle};

/// A process's start and a file's time are each rounded down to a tick of up to 10 ms.
const CLOCK_SLACK: Duration = Duration::from_millis(20);

/// The runtimes that cordon knows the flags of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JitRuntime {
    Jvm,
    Node,
}

/// A process that compiles code, and where its perf map is or will be.
pub struct JitProcess {
    /// No other has it.
    pub id: u64,
    /// `None` for any other program that has a perf map.
    pub runtime: Option<JitRuntime>,
    /// If not, a stack cannot be followed past its first compiled frame.
    pub has_frame_pointers: bool,
    pub handle: ProcessHandle,
    /// When cordon first looked at it.
    noticed: SystemTime,
    /// `None` if the process ended before cordon could look at it.
    location: Option<MapLocation>,
    /// For an address that has been named, how many times other code has since taken its place.
    reuses: Mutex<FxHashMap<u64, u32>>,
}

struct MapLocation {
    /// The process's own `/tmp`, which this keeps within reach after its container has gone.
    folder: OwnedFd,
    name: String,
    user: u32,
    started: SystemTime,
}

/// Why a process's code has no names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapProblem {
    /// There is none, or it is that of an earlier process with the same pid.
    Missing,
    ProcessUnseen,
    Untrusted,
    TooLarge,
}

impl JitRuntime {
    /// The runtime that a program or library with this file name holds.
    pub fn in_file(name: &str) -> Option<Self> {
        let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || ".-".contains(c));
        match unversioned {
            "libjvm.so" => Some(Self::Jvm),
            "node" | "nodejs" | "libnode.so" => Some(Self::Node),
            _ => None,
        }
    }

    pub fn language(self) -> Language {
        match self {
            Self::Jvm => Language::Java,
            Self::Node => Language::JavaScript,
        }
    }
}

impl JitProcess {
    pub fn of(pid: u32, runtime: Option<JitRuntime>) -> Self {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let has_frame_pointers =
            runtime != Some(JitRuntime::Jvm) || java_options::preserves_frame_pointer(pid);
        Self {
            id: LAST_ID.fetch_add(1, Ordering::Relaxed) + 1,
            runtime,
            has_frame_pointers,
            handle: ProcessHandle::of(pid),
            noticed: SystemTime::now(),
            location: MapLocation::of(pid),
            reuses: Mutex::default(),
        }
    }

    /// Whether there is a map that is not left from an earlier process, be it usable or not.
    pub fn has_map(&self) -> bool {
        matches!(self.open_map(), Ok(_) | Err(MapProblem::Untrusted))
    }

    /// Opens the map, if it is this process's own.
    pub fn open_map(&self) -> Result<File, MapProblem> {
        let location = self.location.as_ref().ok_or(MapProblem::ProcessUnseen)?;
        // With these flags, the open follows no link, and does not block on a pipe.
        let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let found = openat(&location.folder, &*location.name, flags, Mode::empty());
        let found = File::from(found.or(Err(MapProblem::Missing))?);
        let metadata = found.metadata().or(Err(MapProblem::Missing))?;
        if !metadata
            .modified()
            .is_ok_and(|time| time >= location.started)
        {
            return Err(MapProblem::Missing);
        }
        if !self.may_have_written(location, &metadata) {
            return Err(MapProblem::Untrusted);
        }
        File::open(path_of(&found)).or(Err(MapProblem::Untrusted))
    }

    /// Anyone can make a file in `/tmp`, or a second link to one of root's.
    fn may_have_written(&self, location: &MapLocation, file: &Metadata) -> bool {
        let is_present_user = || {
            let users = process::users_of(self.handle.pid());
            users.is_some_and(|users| users.contains(file.uid())) && !self.handle.is_gone()
        };
        let has_owner = [0, location.user].contains(&file.uid()) || is_present_user();
        file.is_file() && file.nlink() <= 1 && has_owner
    }

    /// Part of an address's identity, so that new code at an old address makes a new stack.
    pub fn reuses_of(&self, address: u64) -> u32 {
        self.reuses().get(&address).copied().unwrap_or(0)
    }

    fn reuses(&self) -> MutexGuard<'_, FxHashMap<u64, u32>> {
        self.reuses.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl MapLocation {
    fn of(pid: u32) -> Option<Self> {
        let status = process::status(pid)?;
        let own_pid = status.nspid.and_then(|pids| pids.last().copied());
        let root = File::open(format!("/proc/{pid}/root")).ok()?;
        let within_root = OpenHow::new()
            .flags(OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_IN_ROOT);

        let ticks = process::stat(pid)?.starttime;
        let start = Duration::from_millis(ticks.saturating_mul(1000) / procfs::ticks_per_second());
        let now = SystemTime::now();
        let age = Duration::from(ClockId::CLOCK_BOOTTIME.now().ok()?).saturating_sub(start);
        Some(Self {
            folder: openat2(&root, "tmp", within_root).ok()?,
            name: format!("perf-{}.map", own_pid.unwrap_or(status.tgid)),
            user: status.euid,
            started: now.checked_sub(age + CLOCK_SLACK)?,
        })
    }
}
