//! The other processes that share a pipe, a file or memory with a waiting one.
//!
//! A wait is the target's own affair only if no process outside it could end the wait. Finding that
//! out means reading every process's descriptors, so it is done only when the target has both sides,
//! and the answer is kept for a while.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cordon_model::invariants::Releasers;
use rustc_hash::FxHashMap;

use super::task::ThreadStatus;
use super::view::ProcessView;
use crate::core::files::{entries_of, number_of};
use crate::core::process::{all_processes, stat};

const OUTSIDERS_KEPT: Duration = Duration::from_secs(30);

/// The target's processes during one look.
pub struct Peers<'a> {
    /// For each, one thread that has not exited.
    members: BTreeMap<u32, (u32, ThreadStatus)>,
    files: Option<OpenFiles>,
    mappings: FxHashMap<u32, Vec<SharedMapping>>,
    outsiders: &'a mut Outsiders,
}

/// What is known of the processes outside the target.
#[derive(Default)]
pub struct Outsiders {
    /// With the time at which they were read.
    files: Option<(Instant, OpenFiles)>,
    /// By the object of a [`SharedMapping`].
    is_mapped: FxHashMap<String, bool>,
}

/// By the text of their links in `/proc`, as in `pipe:[1234]`.
type OpenFiles = FxHashMap<PathBuf, Vec<OpenFile>>;

/// One descriptor of one process.
#[derive(Clone, Copy)]
pub struct OpenFile {
    pub pid: u32,
    /// The thread through which `/proc` shows it.
    pub tid: u32,
    pub fd: u32,
}

/// Memory that a process may have in common with others.
pub struct SharedMapping {
    pub addresses: Range<u64>,
    /// Its device and inode.
    pub object: String,
    inode: u64,
    /// The name by which it was mapped has gone, if it ever had one.
    is_nameless: bool,
}

impl<'a> Peers<'a> {
    pub fn new(members: BTreeMap<u32, (u32, ThreadStatus)>, outsiders: &'a mut Outsiders) -> Self {
        Self {
            members,
            files: None,
            mappings: FxHashMap::default(),
            outsiders,
        }
    }

    /// As in "process 12 (sort)".
    pub fn title(&self, pid: u32) -> String {
        match stat(pid) {
            Some(stat) => format!("process {pid} ({})", stat.comm),
            None => format!("process {pid}"),
        }
    }

    /// All of them, or the one that the parent knows by this id.
    pub fn children_of(&self, parent: u32, local_pid: Option<u32>) -> Vec<u32> {
        let members = self.members.iter();
        let children: Vec<_> = members
            .filter(|(_, (_, status))| status.parent == parent)
            .collect();
        let named = children
            .iter()
            .find(|(_, (_, status))| Some(status.local_tid) == local_pid);
        match named {
            Some((pid, _)) => vec![**pid],
            None => children.iter().map(|(pid, _)| **pid).collect(),
        }
    }

    /// The target's descriptors of this file.
    pub fn opened_inside(&mut self, link: &Path) -> Vec<OpenFile> {
        let members = self.members.iter().map(|(&pid, &(tid, _))| (pid, tid));
        let files = self.files.get_or_insert_with(|| open_files(members));
        files.get(link).cloned().unwrap_or_default()
    }

    /// The other processes' descriptors of it, as far as cordon may read them. They may have been
    /// closed, but were read no earlier than `since`.
    pub fn opened_outside(&mut self, link: &Path, since: Instant) -> Vec<OpenFile> {
        let is_current = |(read_at, _): &(Instant, OpenFiles)| {
            *read_at >= since && read_at.elapsed() < OUTSIDERS_KEPT
        };
        let known = self.outsiders.files.take().filter(is_current);
        let read = || {
            let pids = self.outside_pids().into_iter();
            (Instant::now(), open_files(pids.map(|pid| (pid, pid))))
        };
        let known = known.unwrap_or_else(read);
        let (_, files) = self.outsiders.files.insert(known);
        files.get(link).cloned().unwrap_or_default()
    }

    /// Who could wake `threads[index]` from a futex that it has not declared private.
    pub fn sharers_of(&mut self, process: &ProcessView, index: usize, address: u64) -> Releasers {
        let mut own = self.mappings_of(process.pid).iter();
        let Some(mapping) = own.find(|mapping| mapping.addresses.contains(&address)) else {
            return process.any_thread();
        };
        let is_nameless = mapping.is_nameless && !has_other_name(process.live_tid, mapping.inode);
        // A thread that has run since the last look may have forked a sharer since.
        if !is_nameless || !process.threads[index].is_still {
            return Releasers::Outside;
        }

        let object = mapping.object.clone();
        let has_it = |mappings: &[SharedMapping]| mappings.iter().any(|one| one.object == object);
        if !self.outsiders.is_mapped.contains_key(&object) {
            let mut pids = self.outside_pids().into_iter();
            let is_mapped = pids.any(|pid| has_it(&shared_mappings(pid)));
            self.outsiders.is_mapped.insert(object.clone(), is_mapped);
        }
        if self.outsiders.is_mapped[&object] {
            return Releasers::Outside;
        }
        let mut sharers: Vec<u32> = self.members.keys().copied().collect();
        sharers.retain(|&pid| has_it(self.mappings_of(pid)));
        Releasers::AnyThreadOf(sharers)
    }

    fn mappings_of(&mut self, pid: u32) -> &[SharedMapping] {
        let tid = self.members.get(&pid).map_or(pid, |&(tid, _)| tid);
        let known = self.mappings.entry(pid);
        known.or_insert_with(|| shared_mappings(tid))
    }

    fn outside_pids(&self) -> Vec<u32> {
        let pids = all_processes();
        pids.filter(|pid| !self.members.contains_key(pid)).collect()
    }
}

fn open_files(processes: impl Iterator<Item = (u32, u32)>) -> OpenFiles {
    let mut files = OpenFiles::default();
    for (pid, tid) in processes {
        for entry in entries_of(format!("/proc/{tid}/fd")) {
            if let (Some(fd), Ok(link)) = (number_of(&entry), fs::read_link(entry.path())) {
                let file = OpenFile { pid, tid, fd };
                files.entry(link).or_default().push(file);
            }
        }
    }
    files
}

/// `sem_open` maps a new semaphore by a temporary name, and only then links it to its own.
fn has_other_name(tid: u32, inode: u64) -> bool {
    entries_of(format!("/proc/{tid}/root/dev/shm")).any(|entry| entry.ino() == inode)
}

pub fn shared_mappings(tid: u32) -> Vec<SharedMapping> {
    let maps = fs::read(format!("/proc/{tid}/maps")).unwrap_or_default();
    let text = String::from_utf8_lossy(&maps);
    text.lines().filter_map(parse_shared_mapping).collect()
}

fn parse_shared_mapping(line: &str) -> Option<SharedMapping> {
    let mut fields = line.split_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    fields.next().filter(|access| access.ends_with('s'))?;
    let (device, inode, path) = (fields.nth(1)?, fields.next()?, fields.next()?);
    let hex = |field| u64::from_str_radix(field, 16).ok();
    // System V's memory is shown as deleted too, though its key still finds it. A memfd can be
    // mapped later, by whoever has been sent its descriptor.
    let is_of_a_family = path == "/dev/zero" || path.starts_with("/dev/shm/");
    Some(SharedMapping {
        addresses: hex(start)?..hex(end)?,
        object: format!("{device} {inode}"),
        inode: inode.parse().ok()?,
        is_nameless: is_of_a_family && line.ends_with(" (deleted)"),
    })
}
