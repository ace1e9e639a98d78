//! A file that is written before it has its name.
//!
//! It is opened with `O_TMPFILE`, so nothing is left behind however cordon ends, even by SIGKILL.
//! NFS and some other file systems cannot do that, and there the draft has a hidden name.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::Path;

use cordon_tracer::core::own_files::path_of;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat};
use nix::sys::stat::Mode;
use nix::unistd::linkat;
use tempfile::{Builder, NamedTempFile, TempPath};

const HIDDEN_PREFIX: &str = ".cordon-";

/// A new file in a folder, which disappears unless it is published.
pub struct Draft {
    pub file: File,
    hidden_name: Option<TempPath>,
}

impl Draft {
    pub fn create(folder: &File) -> io::Result<Self> {
        let unnamed = OFlag::O_TMPFILE | OFlag::O_RDWR | OFlag::O_CLOEXEC;
        match openat(folder, ".", unnamed, Mode::S_IRUSR | Mode::S_IWUSR) {
            Ok(file) => Ok(Self {
                file: file.into(),
                hidden_name: None,
            }),
            Err(Errno::EOPNOTSUPP) => {
                let named = NamedTempFile::with_prefix_in(HIDDEN_PREFIX, path_of(folder))?;
                let (file, name) = named.into_parts();
                Ok(Self {
                    file,
                    hidden_name: Some(name),
                })
            }
            Err(cause) => Err(cause.into()),
        }
    }

    /// Replaces whatever has this name in one step. Only a rename does that, so a draft with no
    /// name gets a hidden one first.
    pub fn publish(self, folder: &File, name: &OsStr) -> io::Result<()> {
        let folder = path_of(folder);
        let link = |path: &Path| {
            let draft = path_of(&self.file);
            Ok(linkat(
                AT_FDCWD,
                &draft,
                AT_FDCWD,
                path,
                AtFlags::AT_SYMLINK_FOLLOW,
            )?)
        };
        let hidden_name = match self.hidden_name {
            Some(name) => name,
            None => {
                let linked = Builder::new()
                    .prefix(HIDDEN_PREFIX)
                    .make_in(&folder, link)?;
                linked.into_temp_path()
            }
        };
        Ok(hidden_name.persist(folder.join(name))?)
    }
}
