//! The folder of rotating recordings: who may read it, and how much it may hold.
//!
//! Two things bound it. One is the budget. The other is the disk's free space, of which a *reserve*
//! is left to the job history and to everything else. Within the reserve the recordings stop
//! growing, and each new byte takes the place of an old one. Below half of it nothing is written.
//! They never shrink to make room for others, since a disk that fills is what one asks about later.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use cordon_tracer::core::own_files::path_of;
use jiff::Timestamp;
use nix::libc::{O_DIRECTORY, O_NOFOLLOW};
use nix::sys::statvfs::fstatvfs;
use nix::unistd::Uid;

use super::names::{name_for, start_in_name};

const PRIVATE_FOLDER_MODE: u32 = 0o700;
const SHARED_FOLDER_MODE: u32 = 0o750;
const PRIVATE_FILE_MODE: u32 = 0o600;
const SHARED_FILE_MODE: u32 = 0o640;

/// The reserve is this, or one part in so many of a small disk.
const MOST_RESERVE_BYTES: u64 = 512 << 20;
const DISK_PER_RESERVE: u64 = 4;
/// A file is deleted whole and read from its start, so it is kept small beside all of these.
const MOST_FILE_BYTES: u64 = 4 << 20;
const FILES_PER_BUDGET: u64 = 8;
const FILES_PER_RESERVE: u64 = 4;

/// The folder, as it was when a file was begun in it.
pub struct RecordingFolder {
    folder: File,
    /// The group that may read it.
    readers: Option<u32>,
    budget_bytes: u64,
    /// The files before the current one, with their sizes. The oldest is first.
    earlier: VecDeque<(Timestamp, u64)>,
    /// The current file's too.
    total_bytes: u64,
    /// What has been deleted within the reserve, and not yet been written again.
    pub credit_bytes: u64,
}

struct DiskSpace {
    free_bytes: u64,
    reserve_bytes: u64,
}

impl RecordingFolder {
    /// Makes it if it is missing, and closes it to all but its owner and `readers`.
    pub fn open(path: &Path, readers: Option<u32>, budget_bytes: u64) -> io::Result<Self> {
        match DirBuilder::new().mode(PRIVATE_FOLDER_MODE).create(path) {
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => return Err(cause),
            _ => {}
        }
        let folder = File::options()
            .read(true)
            .custom_flags(O_DIRECTORY | O_NOFOLLOW)
            .open(path)?;
        if folder.metadata()?.uid() != Uid::effective().as_raw() {
            return Err(io::Error::other("it is another user's folder"));
        }
        let readers = share(&folder, readers, [PRIVATE_FOLDER_MODE, SHARED_FOLDER_MODE])?;

        let mut earlier = Vec::new();
        for entry in fs::read_dir(path_of(&folder))? {
            let entry = entry?;
            if let Some(start) = start_in_name(&entry.path())
                && let Ok(found) = entry.metadata()
                && found.is_file()
            {
                earlier.push((start, found.len()));
            }
        }
        earlier.sort();
        Ok(Self {
            folder,
            readers,
            budget_bytes,
            total_bytes: earlier.iter().map(|(_, bytes)| bytes).sum(),
            earlier: earlier.into(),
            credit_bytes: 0,
        })
    }

    pub fn create(&self, start: Timestamp) -> io::Result<File> {
        let file = File::options()
            .append(true)
            .create_new(true)
            .mode(PRIVATE_FILE_MODE)
            .open(self.path_for(start))?;
        share(&file, self.readers, [PRIVATE_FILE_MODE, SHARED_FILE_MODE])?;
        Ok(file)
    }

    pub fn rename(&self, from: Timestamp, to: Timestamp) -> io::Result<()> {
        if self.path_for(to).try_exists()? {
            return Err(ErrorKind::AlreadyExists.into());
        }
        fs::rename(self.path_for(from), self.path_for(to))
    }

    pub fn remove(&self, start: Timestamp) -> io::Result<()> {
        match fs::remove_file(self.path_for(start)) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => Err(cause),
            _ => Ok(()),
        }
    }

    /// The start of the first file that is named for a later time, as one is after the clock has
    /// been set back.
    pub fn next_start_after(&self, start: Timestamp) -> Option<Timestamp> {
        let mut starts = self.earlier.iter().map(|&(start, _)| start);
        starts.find(|&other| other > start)
    }

    /// The size at which a file should end.
    pub fn file_bytes(&self) -> io::Result<u64> {
        let by_reserve = self
            .space()?
            .map_or(u64::MAX, |space| space.reserve_bytes / FILES_PER_RESERVE);
        Ok(MOST_FILE_BYTES
            .min(self.budget_bytes / FILES_PER_BUDGET)
            .min(by_reserve))
    }

    /// Deletes the oldest files as far as is needed to write this much, or says why it must not be
    /// written.
    pub fn make_room(&mut self, bytes: u64) -> io::Result<()> {
        let mut is_in_reserve = false;
        if let Some(space) = self.space()? {
            let left_bytes = space.free_bytes.saturating_sub(bytes);
            if left_bytes < space.reserve_bytes / 2 {
                return Err(io::Error::other(
                    "the disk is full, or its last space is needed for the job history",
                ));
            }
            is_in_reserve = left_bytes < space.reserve_bytes;
        }
        if bytes > self.budget_bytes {
            return Err(io::Error::other(
                "one second takes more than --recordings-size",
            ));
        }

        while self.total_bytes + bytes > self.budget_bytes
            || (is_in_reserve && self.credit_bytes < bytes)
        {
            let Some((start, size)) = self.earlier.pop_front() else {
                break;
            };
            self.remove(start)?;
            self.total_bytes -= size;
            if is_in_reserve {
                self.credit_bytes += size;
            }
        }
        self.credit_bytes = self.credit_bytes.saturating_sub(bytes);
        self.total_bytes += bytes;
        Ok(())
    }

    /// `None` for a file system that has no size, such as ramfs.
    fn space(&self) -> io::Result<Option<DiskSpace>> {
        let disk = fstatvfs(&self.folder)?;
        let bytes = |blocks: u64| blocks.saturating_mul(disk.fragment_size());
        Ok((disk.blocks() > 0).then(|| DiskSpace {
            free_bytes: bytes(disk.blocks_available()),
            reserve_bytes: MOST_RESERVE_BYTES.min(bytes(disk.blocks()) / DISK_PER_RESERVE),
        }))
    }

    fn path_for(&self, start: Timestamp) -> PathBuf {
        path_of(&self.folder).join(name_for(start))
    }
}

/// Gives the file to the group and sets the second mode, or if that is not allowed, sets the first.
fn share(
    file: &File,
    readers: Option<u32>,
    [private, shared]: [u32; 2],
) -> io::Result<Option<u32>> {
    let readers = readers.filter(|&group| fchown(file, None, Some(group)).is_ok());
    file.set_permissions(Permissions::from_mode(readers.map_or(private, |_| shared)))?;
    Ok(readers)
}
