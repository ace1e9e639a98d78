//! Running processes, as `/proc` shows them.

use std::fs::{self, File};
use std::io;
use std::iter::successors;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use cordon_model::cgroup_path::is_within;
use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{Pid, User};
use procfs::FromRead;
use procfs::process::{Stat, Status};
use rustix::process::{PidfdFlags, pidfd_open};

use crate::core::cgroup::{self, Cgroups};
use crate::core::files::{entries_of, number_of};

const ROOT: u32 = 0;
/// The state of a main thread that has exited, until its process is reaped.
const ZOMBIE: char = 'Z';

/// One process, as distinct from any later one that is given the same pid.
///
/// It is the pid with the process's start time. So it needs no privilege and holds no descriptor,
/// and cordon can keep one for every process on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProcessHandle {
    pid: u32,
    /// In clock ticks since boot. `None` if `/proc` did not show the process.
    start_time: Option<u64>,
}

impl ProcessHandle {
    /// The process that has this pid now.
    pub fn of(pid: u32) -> Self {
        let start_time = stat(pid).map(|stat| stat.starttime);
        Self { pid, start_time }
    }

    /// For a process whose start time is known already.
    pub fn started_at(pid: u32, start_time: u64) -> Self {
        let start_time = Some(start_time);
        Self { pid, start_time }
    }

    pub fn pid(self) -> u32 {
        self.pid
    }

    /// Whether it has exited and been reaped. A process that `/proc` hides has not.
    pub fn is_gone(self) -> bool {
        is_pid_free(self.pid) || self.is_replaced()
    }

    /// Whether any of its threads has yet to exit.
    pub fn is_running(self) -> bool {
        self.stat()
            .is_some_and(|stat| stat.state != ZOMBIE || stat.num_threads > 1)
    }

    pub fn has_outlived_main_thread(self) -> bool {
        self.stat()
            .is_some_and(|stat| stat.state == ZOMBIE && stat.num_threads > 1)
    }

    /// A pidfd, which becomes readable when the process exits.
    pub fn exit_fd(self) -> io::Result<OwnedFd> {
        let pid = rustix::process::Pid::from_raw(self.pid.cast_signed().max(0));
        let fd = pidfd_open(pid.ok_or(Errno::EINVAL)?, PidfdFlags::empty())?;
        if self.is_replaced() {
            return Err(Errno::ESRCH.into());
        }
        Ok(fd)
    }

    /// Whether another process is known to have its pid.
    fn is_replaced(self) -> bool {
        let Some(start_time) = self.start_time else {
            return false;
        };
        stat(self.pid).is_some_and(|stat| stat.starttime != start_time)
    }

    fn stat(self) -> Option<Stat> {
        stat(self.pid).filter(|stat| Some(stat.starttime) == self.start_time)
    }
}

/// Whether no process has this pid. It costs one system call where [`ProcessHandle::is_gone`] reads
/// a file, so it suits a pid that is polled in every round. It cannot notice that a pid has been
/// given to another process between two polls.
pub fn is_pid_free(pid: u32) -> bool {
    kill(Pid::from_raw(pid as i32), None) == Err(Errno::ESRCH)
}

/// Names in these files are the process's to choose, and need not be UTF-8.
fn parse<T: FromRead>(pid: u32, file: &str) -> Option<T> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).ok()?;
    T::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
}

pub(crate) fn stat(pid: u32) -> Option<Stat> {
    parse(pid, "stat")
}

pub(crate) fn status(pid: u32) -> Option<Status> {
    parse(pid, "status")
}

/// Those that `/proc` lists now.
pub fn all_processes() -> impl Iterator<Item = u32> {
    entries_of("/proc").filter_map(|entry| number_of(&entry))
}

pub fn parent_of(pid: u32) -> Option<u32> {
    Some(stat(pid)?.ppid as u32)
}

/// `None` once the thread has exited.
pub fn process_of_thread(thread: u32) -> Option<u32> {
    Some(status(thread)?.tgid as u32)
}

/// `None` if the process has gone, or is outside cordon's cgroup namespace.
pub fn cgroup_of(pid: u32) -> Option<String> {
    let hierarchies = fs::read(format!("/proc/{pid}/cgroup")).ok()?;
    let unified = hierarchies
        .split(|byte| *byte == b'\n')
        .find_map(|line| line.strip_prefix(b"0::"))?;
    let path = cgroup::name_of(unified);
    if is_within(&path, "/..") {
        return None;
    }

    // The kernel adds this for a process that has exited and whose cgroup has gone. But a name can
    // end so too.
    match path.strip_suffix(" (deleted)") {
        Some(former) if Cgroups::find().is_ok_and(|cgroups| cgroups.lacks(&path)) => {
            Some(former.to_owned())
        }
        _ => Some(path),
    }
}

/// The users that a process runs as.
#[derive(Clone, Copy)]
pub struct ProcessUsers {
    pub real: u32,
    pub effective: u32,
}

impl ProcessUsers {
    pub fn contains(self, uid: u32) -> bool {
        uid == self.real || uid == self.effective
    }
}

pub fn users_of(pid: u32) -> Option<ProcessUsers> {
    let status = status(pid)?;
    Some(ProcessUsers {
        real: status.ruid,
        effective: status.euid,
    })
}

/// Whose quotas a process of this user draws on: whoever made its outermost user namespace, since
/// one user can have thousands of subordinate ids there. `None` if it has exited.
pub fn answerable_user(pid: u32, uid: u32) -> Option<u32> {
    let own = match File::open(format!("/proc/{pid}/ns/user")) {
        Ok(namespace) => namespace,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
        Err(_) => return Some(uid),
    };
    let lineage: Vec<File> = successors(Some(own), parent_namespace).collect();
    let [.., outermost, _cordons] = &lineage[..] else {
        return Some(uid);
    };

    let mut maker: libc::uid_t = ROOT;
    // SAFETY: it writes one uid.
    unsafe { libc::ioctl(outermost.as_raw_fd(), libc::NS_GET_OWNER_UID, &mut maker) };
    Some(if maker == ROOT { uid } else { maker })
}

/// `None` for cordon's own, above which the kernel shows nothing.
fn parent_namespace(namespace: &File) -> Option<File> {
    // SAFETY: it takes no pointer.
    let fd = unsafe { libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_PARENT) };
    let fd = Errno::result(fd).ok()?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Some(unsafe { File::from_raw_fd(fd) })
}

/// The id of a user who is given by name or by number.
pub fn user_id(name: &str) -> Option<u32> {
    match User::from_name(name) {
        Ok(Some(user)) => Some(user.uid.as_raw()),
        _ => name.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_handle_follows_its_process_to_the_end() {
        let mut child = Command::new("sleep").arg("60").spawn().unwrap();
        let process = ProcessHandle::of(child.id());
        assert!(process.is_running() && !process.is_gone());

        child.kill().unwrap();
        child.wait().unwrap();
        assert!(!process.is_running() && process.is_gone());
    }

    #[test]
    fn a_later_process_with_the_same_pid_is_another() {
        let current = ProcessHandle::of(std::process::id());
        let earlier = ProcessHandle {
            start_time: current.start_time.map(|time| time - 1),
            ..current
        };
        assert!(earlier.is_gone() && !earlier.is_running());
        assert!(earlier.exit_fd().is_err() && current.exit_fd().is_ok());
    }
}
