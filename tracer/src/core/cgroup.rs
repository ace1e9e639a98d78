//! The cgroup2 hierarchy, wherever it is mounted.
//!
//! A cgroup's name may have any byte but `/` and the newline, and cordon passes paths around as
//! text. A byte that is not UTF-8 is written as U+FFFD and two hex digits, so that every name leads
//! back to its own folder.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use procfs::FromRead;

use crate::core::error::{Error, Result};
use crate::core::files::entries_of;
use crate::core::process::users_of;

const ESCAPE: char = char::REPLACEMENT_CHARACTER;

/// A name or path, from the kernel's bytes.
pub fn name_of(bytes: &[u8]) -> String {
    let escaped = |bytes: &[u8]| {
        bytes
            .iter()
            .map(|byte| format!("{ESCAPE}{byte:02x}"))
            .collect::<String>()
    };
    let mut name = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                ESCAPE => name += &escaped(ESCAPE.to_string().as_bytes()),
                _ => name.push(character),
            }
        }
        name += &escaped(chunk.invalid());
    }
    name
}

/// The reverse of [`name_of`].
fn bytes_of(name: &str) -> OsString {
    let mut parts = name.split(ESCAPE);
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        if let Some((digits, rest)) = part.split_at_checked(2)
            && let Ok(byte) = u8::from_str_radix(digits, 16)
            && !byte.is_ascii()
        {
            bytes.push(byte);
            bytes.extend(rest.bytes());
        } else {
            bytes.extend(format!("{ESCAPE}{part}").bytes());
        }
    }
    OsString::from_vec(bytes)
}

/// The cgroup2 mount.
#[derive(Clone)]
pub struct Cgroups {
    mount: PathBuf,
    root_id: u64,
}

impl Cgroups {
    pub fn find() -> Result<Self> {
        let mounts = procfs::process::MountInfos::from_file("/proc/self/mountinfo");
        let mounts = mounts
            .map_err(io::Error::other)
            .map_err(Error::io("read the mount table"))?;
        let mount = mounts
            .into_iter()
            .find(|mount| mount.fs_type == "cgroup2")
            .ok_or(Error::NoCgroupMount)?;
        let root_id = fs::metadata(&mount.mount_point)
            .map_err(Error::io("read the cgroup2 mount"))?
            .ino();
        Ok(Self {
            mount: mount.mount_point,
            root_id,
        })
    }

    pub fn mount(&self) -> &Path {
        &self.mount
    }

    /// The kernel's id for the cgroup at the top of the mount.
    pub fn root_id(&self) -> u64 {
        self.root_id
    }

    /// The folder of the cgroup at `path`, which may also be given with the mount point in front.
    pub fn folder(&self, path: &str) -> Result<PathBuf> {
        let given = PathBuf::from(bytes_of(path));
        let below = given.strip_prefix(&self.mount).unwrap_or(&given);
        if below.components().any(|part| part == Component::ParentDir) {
            return Err(self.refusal(path, io::Error::other("`..` is not allowed")));
        }
        Ok(self.mount.join(below.strip_prefix("/").unwrap_or(below)))
    }

    /// The path as `/proc/PID/cgroup` would give it.
    pub fn canonical(&self, path: &str) -> Result<String> {
        let folder: PathBuf = self.folder(path)?.components().collect();
        let below = folder.strip_prefix(&self.mount).unwrap_or(&folder);
        Ok(format!("/{}", name_of(below.as_os_str().as_bytes())))
    }

    /// Whether there is certainly no such cgroup.
    pub fn lacks(&self, path: &str) -> bool {
        self.folder(path)
            .is_ok_and(|folder| matches!(folder.try_exists(), Ok(false)))
    }

    /// Whether the cgroup has gone, or has no process in its whole subtree. The root never is empty.
    pub fn is_empty(&self, path: &str) -> bool {
        let events = self.folder(path).map(|folder| folder.join("cgroup.events"));
        match events.map(fs::read_to_string) {
            Ok(Ok(events)) => events.lines().any(|line| line == "populated 0"),
            _ => self.lacks(path),
        }
    }

    /// The cgroups directly below one. None if it has gone.
    pub fn children(&self, path: &str) -> Vec<String> {
        let Ok(folder) = self.folder(path) else {
            return Vec::new();
        };
        let parent = path.trim_end_matches('/');
        subfolder_names(&folder)
            .iter()
            .map(|name| format!("{parent}/{}", name_of(name.as_bytes())))
            .collect()
    }

    /// Those of the whole subtree.
    pub fn processes(&self, path: &str) -> Vec<u32> {
        match self.folder(path) {
            Ok(folder) => processes_under(&folder),
            Err(_) => Vec::new(),
        }
    }

    /// The real users of the subtree's processes.
    pub fn users(&self, path: &str) -> BTreeSet<u32> {
        self.processes(path)
            .into_iter()
            .filter_map(|pid| Some(users_of(pid)?.real))
            .collect()
    }

    /// Moves a process to a cgroup, which is made if need be.
    pub fn place(&self, pid: u32, path: &str) -> Result<()> {
        let folder = self.folder(path)?;
        let moved = fs::create_dir_all(&folder)
            .and_then(|()| fs::write(folder.join("cgroup.procs"), pid.to_string()));
        moved.map_err(|cause| Error::CannotEnter {
            path: path.to_owned(),
            cause,
        })
    }

    pub fn open(&self, path: &str) -> Result<File> {
        let folder = File::options()
            .read(true)
            .custom_flags(libc::O_DIRECTORY)
            .open(self.folder(path)?);
        folder.map_err(|cause| self.refusal(path, cause))
    }

    fn refusal(&self, path: &str, cause: io::Error) -> Error {
        Error::NoCgroup {
            path: path.to_owned(),
            mount: self.mount.display().to_string(),
            cause,
        }
    }
}

/// The processes of the cgroup that has this folder, and of all those below it.
pub fn processes_under(folder: &Path) -> Vec<u32> {
    let own = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    let mut pids: Vec<u32> = own.lines().filter_map(|pid| pid.parse().ok()).collect();
    for name in subfolder_names(folder) {
        pids.extend(processes_under(&folder.join(name)));
    }
    pids
}

fn subfolder_names(folder: &Path) -> Vec<OsString> {
    entries_of(folder)
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.file_name())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_leads_back_to_its_bytes_and_text_stays_as_it_is() {
        let odd: [&[u8]; 5] = [
            b"a\xff",
            b"a\xfe",
            "a\u{fffd}".as_bytes(),
            "a\u{fffd}ff".as_bytes(),
            b"\xe6\x97ab",
        ];
        for bytes in odd {
            assert_eq!(bytes_of(&name_of(bytes)).as_bytes(), bytes);
        }
        assert_eq!(name_of(b"a\xffb"), "a\u{fffd}ffb");
        for text in ["/日本/x (deleted)", r"/system-a\x2db.slice"] {
            assert_eq!(name_of(text.as_bytes()), text);
        }
        // No escape gives a slash or a dot.
        assert_eq!(bytes_of("\u{fffd}2f"), "\u{fffd}2f");
    }
}
