//! Finds the running processes that the user named, and their descendants.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use cordon_model::NamedProcesses;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::core::error::{Error, Result};
use crate::core::process::{ProcessHandle, all_processes, parent_of, process_of_thread, stat};

/// A warning lists this many processes, which keeps it to a line or two.
const MOST_LISTED: usize = 3;

/// What a user's list of ids stands for, as tracing begins.
#[derive(Default)]
pub struct FoundProcesses {
    /// Each once, in the user's order.
    pub named: Vec<u32>,
    /// The descendants that are in the target too. The kernel keeps the exact list.
    descendants: Vec<u32>,
    /// What the user may believe to be traced, and is not.
    pub warnings: Vec<String>,
}

impl FoundProcesses {
    /// As with strace, an id that names nothing is an error only if all of them do.
    pub fn find(request: &NamedProcesses) -> Result<Self> {
        let mut found = Self::default();
        let mut first_error = None;
        for &id in &request.pids {
            match process_of(id) {
                Ok(pid) if found.named.contains(&pid) => {}
                Ok(pid) => found.named.push(pid),
                Err(error) => {
                    found.warn_once(match error {
                        Error::OwnProcess(_) => format!("{id} is cordon itself, and is left out"),
                        _ => format!("there is no process {id}, so it is left out"),
                    });
                    first_error.get_or_insert(error);
                }
            }
        }
        if let Some(error) = first_error.filter(|_| found.named.is_empty()) {
            return Err(error);
        }

        let mut descendants = descendants_of(&found.named);
        if request.with_children {
            found.descendants = descendants;
        } else {
            // Those that started cordon, such as sudo, are not what the user is looking for.
            let launchers = own_ancestors();
            descendants.retain(|pid| !launchers.contains(pid));
            if !descendants.is_empty() {
                found.warn_once(untraced_children(&found.named, &descendants));
            }
        }
        Ok(found)
    }

    /// The named processes first.
    pub fn all(&self) -> Vec<u32> {
        [&self.named[..], &self.descendants].concat()
    }

    fn warn_once(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

/// A thread's id stands for its process.
fn process_of(id: u32) -> Result<u32> {
    // Only a process has an exit descriptor, and asking for one needs no access to `/proc`.
    let pid = match ProcessHandle::of(id).exit_fd() {
        Ok(_) => id,
        Err(_) => process_of_thread(id).ok_or(Error::NoProcess(id))?,
    };
    if pid == std::process::id() {
        return Err(Error::OwnProcess(id));
    }
    Ok(pid)
}

/// Those that are running, nearest first, but for cordon and for the roots themselves.
fn descendants_of(roots: &[u32]) -> Vec<u32> {
    let mut children: FxHashMap<u32, Vec<u32>> = FxHashMap::default();
    for pid in all_processes() {
        if let Some(parent) = parent_of(pid)
            && pid != std::process::id()
            && !roots.contains(&pid)
        {
            children.entry(parent).or_default().push(pid);
        }
    }

    let mut family = roots.to_vec();
    let mut visited = 0;
    while let Some(parent) = family.get(visited) {
        let offspring = children.remove(parent).unwrap_or_default();
        family.extend(offspring);
        visited += 1;
    }
    let mut descendants = family.split_off(roots.len());
    descendants.retain(|&pid| ProcessHandle::of(pid).is_running());
    descendants
}

fn own_ancestors() -> FxHashSet<u32> {
    let mut ancestors = FxHashSet::default();
    let mut pid = std::process::id();
    while let Some(parent) = parent_of(pid)
        && ancestors.insert(parent)
    {
        pid = parent;
    }
    ancestors
}

fn untraced_children(named: &[u32], descendants: &[u32]) -> String {
    let subject = match named {
        [only] => format!("process {} has", describe(*only)),
        _ => "these processes have".to_owned(),
    };
    let listed = descendants.iter().take(MOST_LISTED);
    let mut list = Vec::from_iter(listed.map(|&pid| describe(pid))).join(", ");
    if descendants.len() > MOST_LISTED {
        list += ", ...";
    }
    match descendants.len() {
        1 => format!("{subject} a child that is not traced: {list}; add --children to trace it"),
        count => format!(
            "{subject} {count} descendants that are not traced: {list}; add --children to trace \
             them"
        ),
    }
}

fn describe(pid: u32) -> String {
    match stat(pid) {
        Some(stat) => format!("{pid} ({})", stat.comm),
        None => pid.to_string(),
    }
}

/// Tells when the last of some processes has exited. It waits for one at a time, so any number of
/// them need one descriptor.
pub(crate) struct ExitWatch {
    current: Option<OwnedFd>,
    waiting: Vec<ProcessHandle>,
}

impl ExitWatch {
    pub fn of(pids: &[u32]) -> Self {
        let mut watch = Self {
            current: None,
            waiting: pids.iter().map(|&pid| ProcessHandle::of(pid)).collect(),
        };
        watch.advance();
        watch
    }

    /// Readable when it is time to [`advance`](Self::advance). `None` once all have exited.
    pub fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        self.current.as_ref().map(AsFd::as_fd)
    }

    /// Goes on to the next process that has not gone.
    pub fn advance(&mut self) {
        self.current = None;
        while self.current.is_none()
            && let Some(process) = self.waiting.pop()
        {
            self.current = process.exit_fd().ok();
        }
    }
}
