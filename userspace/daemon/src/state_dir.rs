//! The folder in which a daemon keeps what must outlive it.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use cordon_pipeline::BadInput;
use nix::libc::O_NOFOLLOW;

const FOLDER_MODE: u32 = 0o750;
const LOCK_FILE: &str = "lock";
/// Whoever can open the file can lock it, and so keep a daemon from starting.
const LOCK_MODE: u32 = 0o600;

/// A state folder, which no other daemon can have until this is dropped.
pub struct StateDir {
    /// Absolute, with no symbolic link in it.
    pub path: PathBuf,
    lock: File,
}

impl StateDir {
    /// Makes the folder if it is missing.
    pub fn claim(path: &Path) -> Result<Self> {
        let shown = path.display();
        let folder = Self::open(path).map_err(|cause| unusable(path, &cause))?;
        match folder.lock.try_lock() {
            Ok(()) => Ok(folder),
            Err(TryLockError::WouldBlock) => {
                bail!("another daemon is using {shown}; stop it, or choose another --state-dir")
            }
            Err(TryLockError::Error(cause)) => bail!("cannot lock {shown}: {cause}"),
        }
    }

    /// Only makes the folder, for a file that must be opened in it before the daemon starts.
    pub fn make(path: &Path) -> Result<(), BadInput> {
        make_folder(path).map_err(|cause| unusable(path, &cause))
    }

    fn open(path: &Path) -> io::Result<Self> {
        make_folder(path)?;
        let path = path.canonicalize()?;
        let lock = File::options()
            .append(true)
            .create(true)
            .mode(LOCK_MODE)
            .custom_flags(O_NOFOLLOW)
            .open(path.join(LOCK_FILE))?;
        Ok(Self { path, lock })
    }
}

fn make_folder(path: &Path) -> io::Result<()> {
    if path.exists() && !path.is_dir() {
        return Err(io::Error::other("it is not a folder"));
    }
    DirBuilder::new()
        .recursive(true)
        .mode(FOLDER_MODE)
        .create(path)
}

fn unusable(path: &Path, cause: &io::Error) -> BadInput {
    BadInput(format!(
        "cannot use {} as the --state-dir: {cause}",
        path.display()
    ))
}
