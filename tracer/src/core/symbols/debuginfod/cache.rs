//! The cache that elfutils' client keeps, and that gdb and perf share: `BUILD_ID/debuginfo`, which
//! is empty if no server had the file.
//!
//! Under `sudo -E`, the variables that place the cache lead into a user's home, where the user
//! could swap a folder for a link while root writes. So the cache is used only if no other user can
//! change any step of the way to it.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{self, Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{Uid, linkat};

use crate::core::elf::open_regular;
use crate::core::own_files::path_of;

/// As in elfutils, where the file `cache_miss_s` in the cache overrides it.
const DEFAULT_MISS_SECONDS: u64 = 600;
const WRITABLE_BY_OTHERS: u32 = libc::S_IWGRP | libc::S_IWOTH;
/// As in the kernel.
const MAX_LINKS: usize = 40;

/// Where downloads are kept, if anywhere.
pub struct DebugCache {
    folder: Option<PathBuf>,
}

impl DebugCache {
    pub fn from_environment(warnings: &mut Vec<String>) -> Self {
        let Some(path) = configured_path() else {
            return Self { folder: None };
        };
        let folder = make_private_folder(&path).inspect_err(|error| {
            warnings.push(format!(
                "debug files are not kept in {}, since {error}; DEBUGINFOD_CACHE_PATH names \
                 another folder",
                path.display()
            ));
        });
        Self {
            folder: folder.ok(),
        }
    }

    pub fn open(&self, build_id: &str) -> Option<File> {
        open_regular(&self.entry(build_id)?, |file| file.len() > 0).ok()
    }

    pub fn is_known_missing(&self, build_id: &str) -> bool {
        let found = self
            .entry(build_id)
            .and_then(|path| fs::metadata(path).ok());
        let miss = found.filter(|file| file.len() == 0);
        let age = miss.and_then(|file| file.modified().ok()?.elapsed().ok());
        age.is_some_and(|age| age < self.miss_time())
    }

    pub fn remember_missing(&self, build_id: &str) {
        if let Ok(empty) = self.unnamed_file() {
            self.keep(build_id, &empty);
        }
    }

    pub fn unnamed_file(&self) -> io::Result<File> {
        match &self.folder {
            Some(folder) => tempfile::tempfile_in(folder),
            None => tempfile::tempfile(),
        }
    }

    /// Gives an unnamed file its name. If that fails, the file still serves this run.
    pub fn keep(&self, build_id: &str, file: &File) {
        if let Some(folder) = &self.folder
            && let Ok(folder) = make_private_folder(&folder.join(build_id))
        {
            let path = folder.join("debuginfo");
            let _ = fs::remove_file(&path);
            let _ = linkat(
                AT_FDCWD,
                &path_of(file),
                AT_FDCWD,
                &path,
                AtFlags::AT_SYMLINK_FOLLOW,
            );
        }
    }

    fn entry(&self, build_id: &str) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(build_id).join("debuginfo"))
    }

    fn miss_time(&self) -> Duration {
        let setting = self
            .folder
            .as_ref()
            .map(|folder| folder.join("cache_miss_s"));
        let seconds = setting.and_then(|path| fs::read_to_string(path).ok()?.trim().parse().ok());
        Duration::from_secs(seconds.unwrap_or(DEFAULT_MISS_SECONDS))
    }
}

fn configured_path() -> Option<PathBuf> {
    let variable = |name| {
        env::var_os(name)
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
    };
    variable("DEBUGINFOD_CACHE_PATH").or_else(|| {
        let caches = variable("XDG_CACHE_HOME").or(env::home_dir().map(|home| home.join(".cache")));
        Some(caches?.join("debuginfod_client"))
    })
}

/// Makes the folder if need be, and gives a path to it that has no links.
fn make_private_folder(path: &Path) -> io::Result<PathBuf> {
    let folder = walk(&path::absolute(path)?, &mut 0)?;
    if fs::metadata(&folder)?.mode() & WRITABLE_BY_OTHERS != 0 {
        return Err(open_to_others(&folder));
    }
    Ok(folder)
}

/// Each step is checked before anything is made in it.
fn walk(path: &Path, links: &mut usize) -> io::Result<PathBuf> {
    let mut reached = PathBuf::new();
    for step in path.components() {
        let next = reached.join(step);
        if let Err(error) = DirBuilder::new().mode(0o700).create(&next)
            && fs::symlink_metadata(&next).is_err()
        {
            return Err(error);
        }
        let found = fs::symlink_metadata(&next)?;
        // In a sticky folder, such as `/tmp`, others cannot move what is not theirs.
        let is_shared = found.mode() & WRITABLE_BY_OTHERS != 0 && found.mode() & libc::S_ISVTX == 0;
        let is_own = [0, Uid::effective().as_raw()].contains(&found.uid());
        if !is_own || (is_shared && !found.is_symlink()) {
            return Err(open_to_others(&next));
        }

        reached = if !found.is_symlink() {
            next
        } else if *links < MAX_LINKS {
            *links += 1;
            walk(&reached.join(fs::read_link(&next)?), links)?
        } else {
            return Err(io::Error::from_raw_os_error(libc::ELOOP));
        };
    }
    Ok(reached)
}

fn open_to_others(path: &Path) -> io::Error {
    io::Error::other(format!("another user can change {}", path.display()))
}
