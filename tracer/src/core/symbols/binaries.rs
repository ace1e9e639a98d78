//! Finds the files that processes have mapped, and opens each once.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit};
use rustc_hash::FxHashMap;

use super::binary::Binary;
use super::{AddressSpace, Mapping, contain_panic};
use crate::core::own_files::allow_most_files;

/// Files that no process maps any more stay open, for the next process, until there are this many.
const FEWEST_TO_TIDY: usize = 320;
/// This fraction of cordon's limit on open files is kept for its other work.
const SPARE_DESCRIPTORS_DIVISOR: u64 = 4;

/// The open files, which all the address spaces of a probe share.
#[derive(Default)]
pub struct Binaries {
    open: FxHashMap<MappedFile, Arc<Binary>>,
    last_id: u64,
    /// How many were in use when the others were last closed.
    in_use: usize,
}

/// A file that a process runs, and that cordon has no [`Binary`] for.
pub struct UnreadFile {
    pub path: String,
    pub cause: UnreadCause,
}

/// Why a file was not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum UnreadCause {
    #[error("cordon could not open it, as when a brief process's file is deleted")]
    NotOpened,
    #[error("cordon's limit on open files is too low for so many libraries; raise `ulimit -Hn`")]
    NoDescriptor,
    #[error("its headers are malformed, or larger than cordon reads")]
    Malformed,
}

#[derive(PartialEq, Eq, Hash)]
struct MappedFile {
    path: PathBuf,
    inode: u64,
}

impl Binaries {
    /// What a living process has mapped at this moment.
    pub fn snapshot(&mut self, pid: u32) -> io::Result<AddressSpace> {
        let mut space = AddressSpace::default();
        self.refresh(&mut space, pid)?;
        Ok(space)
    }

    /// Adds what a living process has mapped since.
    pub fn refresh(&mut self, space: &mut AddressSpace, pid: u32) -> io::Result<()> {
        for mapping in Mapping::of_process(pid)? {
            self.add(space, &mapping, &[pid]);
        }
        Ok(())
    }

    /// Looks for the file through each of `pids`, and then in cordon's own root. The first is the
    /// process that mapped it; the others, such as its parent, may lead to the same container if it
    /// has exited.
    pub fn add(&mut self, space: &mut AddressSpace, mapping: &Mapping, pids: &[u32]) {
        match self.find(mapping, pids) {
            Ok(binary) => space.map(mapping, binary),
            Err(cause) => {
                let path = mapping.path.to_string_lossy().into_owned();
                space.map_unread(mapping, UnreadFile { path, cause });
            }
        }
    }

    /// Closes the files that no address space uses, so that they keep no file system busy.
    pub fn close_unused(&mut self) {
        self.open.retain(|_, binary| Arc::strong_count(binary) > 1);
        self.in_use = self.open.len();
    }

    /// `None` for a file that is not ELF, such as one that holds a runtime's compiled code.
    fn find(
        &mut self,
        mapping: &Mapping,
        pids: &[u32],
    ) -> Result<Option<Arc<Binary>>, UnreadCause> {
        let key = MappedFile {
            path: mapping.path.clone(),
            inode: mapping.inode,
        };
        if let Some(known) = self.open.get(&key)
            && mapping.inode != 0
            && known.file().is_some()
        {
            return Ok(Some(known.clone()));
        }

        if self.open.len() >= FEWEST_TO_TIDY.max(2 * self.in_use) {
            self.close_unused();
        }
        let process_roots = pids.iter().map(|pid| format!("/proc/{pid}/root").into());
        let roots: Vec<PathBuf> = process_roots.chain(["/".into()]).collect();
        let open = || {
            mapping
                .open_under(pids.first().copied(), &roots)
                .ok_or(UnreadCause::NotOpened)
        };
        let mut file = open()?;
        if is_near_limit(&file) {
            // Any command has started by now, so it does not inherit the higher limit.
            let _ = allow_most_files();
            self.close_unused();
            file = open()?;
            if is_near_limit(&file) {
                return Err(UnreadCause::NoDescriptor);
            }
        }

        self.last_id += 1;
        let binary = match contain_panic(|| Binary::read(self.last_id, file, &mapping.path, &roots))
        {
            Some(Ok(binary)) => Arc::new(binary),
            Some(Err(error)) if error.kind() == io::ErrorKind::InvalidData => return Ok(None),
            _ => return Err(UnreadCause::Malformed),
        };
        self.open.insert(key, binary.clone());
        Ok(Some(binary))
    }
}

/// A new file gets the lowest free descriptor, so its number says how many are open.
fn is_near_limit(newest: &File) -> bool {
    getrlimit(Resource::RLIMIT_NOFILE).is_ok_and(|(limit, _)| {
        newest.as_raw_fd() as u64 >= limit - limit / SPARE_DESCRIPTORS_DIVISOR
    })
}
