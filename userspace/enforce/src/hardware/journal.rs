//! The journal of the rates that cordon has changed, and the helper that undoes them.
//!
//! The journal is one file, in a folder beside the daemon's socket. Whoever holds the lock on that
//! folder may act on it. A helper process waits on a pipe, which closes however cordon ends. It then
//! takes the lock, and puts back whatever the journal still lists. If the helper is killed too, the
//! journal stays for the next daemon. The folder is removed once nothing is left to put back.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use cordon_tracer::core::clock;
use cordon_tracer::core::own_files::path_of;
use cordon_tracer::core::socket::Socket;
use nix::libc::{O_DIRECTORY, O_NOFOLLOW};
use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

use super::keeper::{RateChange, RateJournal, RateKeeper};
use super::settings::NetlinkRates;
use crate::host::UndoHelper;

/// As in `cordon helper restore-rates`.
pub const RESTORE_HELPER: &str = "restore-rates";
/// The folders are named as the socket is, with these endings.
pub const OF_DAEMON: &str = "rates";
pub const OF_SELFTEST: &str = "selftest-rates";
const FILE: &str = "journal.json";
const NEXT_FILE: &str = "journal.new";
/// Whoever could open the folder could lock it, and whoever could write there could set any rate.
const FOLDER_MODE: u32 = 0o700;
/// As the daemon makes the socket's folder.
const PARENT_MODE: u32 = 0o755;
/// A process that is killed may close its pipe a moment before its lock. A lock that is held for
/// longer is a new daemon's, which has taken the journal over.
const HELPER_ATTEMPTS: u32 = 20;
const HELPER_RETRY: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
struct JournalContents<Changes> {
    /// No rate survives a reboot, though the socket's folder may.
    boot_id: String,
    changes: Changes,
}

/// The real journal.
pub struct JournalFolder {
    path: PathBuf,
    /// The folder, once it is locked.
    locked: Option<File>,
    /// False where nothing is done but to put rates back.
    needs_helper: bool,
    helper: UndoHelper,
}

impl JournalFolder {
    pub fn beside(socket: &Path, ending: &str) -> Self {
        Self::at(Socket::path_beside(socket, &format!(".{ending}")), true)
    }

    fn at(path: PathBuf, needs_helper: bool) -> Self {
        Self {
            path,
            locked: None,
            needs_helper,
            helper: UndoHelper::new(RESTORE_HELPER),
        }
    }

    /// Puts back what a process that was killed has left. Returns whether that is done.
    pub fn replay(&self) -> bool {
        let journal = Self::at(self.path.clone(), false);
        let mut keeper = RateKeeper::new(Box::new(NetlinkRates::default()), Box::new(journal));
        keeper.restore_all();
        keeper.is_idle()
    }

    /// Starts one unless it is running. Each change does this by itself.
    pub fn start_helper(&mut self) -> io::Result<()> {
        if self.helper.start()? {
            self.helper.send(self.path.as_os_str().as_bytes())?;
        }
        Ok(())
    }

    fn lock(&self) -> io::Result<File> {
        if let Some(parent) = self.path.parent() {
            let mut builder = DirBuilder::new();
            builder.recursive(true).mode(PARENT_MODE).create(parent)?;
        }
        match DirBuilder::new().mode(FOLDER_MODE).create(&self.path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        let folder = File::options()
            .read(true)
            .custom_flags(O_DIRECTORY | O_NOFOLLOW)
            .open(&self.path)?;
        let found = folder.metadata()?;
        if found.uid() != geteuid().as_raw() || found.mode() & 0o777 != FOLDER_MODE {
            return Err(io::Error::other("other users can reach it; remove it"));
        }

        match folder.try_lock() {
            Err(TryLockError::Error(error)) => Err(error),
            // Its last holder may have removed it since it was opened.
            Ok(()) if folder.metadata()?.nlink() > 0 => Ok(folder),
            _ => Err(io::Error::other("another cordon is using it")),
        }
    }

    fn take_over(&mut self) -> io::Result<Vec<RateChange>> {
        let folder = self.lock()?;
        let file = path_of(&folder).join(FILE);
        let mut changes = Vec::new();
        if file.exists() {
            let contents: JournalContents<_> = serde_json::from_slice(&fs::read(&file)?)?;
            if contents.boot_id == boot_id()? {
                changes = contents.changes;
            } else {
                fs::remove_file(file)?;
            }
        }
        self.locked = Some(folder);
        Ok(changes)
    }
}

fn boot_id() -> io::Result<String> {
    clock::boot_id().ok_or_else(|| io::Error::other("cannot read the boot's id"))
}

impl RateJournal for JournalFolder {
    fn exists(&self) -> bool {
        self.path.exists()
    }

    fn open(&mut self) -> io::Result<Vec<RateChange>> {
        self.take_over()
            .map_err(|cause| io::Error::other(format!("{}: {cause}", self.path.display())))
    }

    fn save(&mut self, changes: &[&RateChange]) -> io::Result<()> {
        let folder = path_of(self.locked.as_ref().ok_or(ErrorKind::NotConnected)?);
        if changes.is_empty() {
            return fs::remove_file(folder.join(FILE));
        }
        let boot_id = boot_id()?;
        let text = serde_json::to_vec(&JournalContents { boot_id, changes })?;
        fs::write(folder.join(NEXT_FILE), text)?;
        fs::rename(folder.join(NEXT_FILE), folder.join(FILE))
    }

    fn guard(&mut self) -> io::Result<()> {
        if !self.needs_helper {
            return Ok(());
        }
        self.start_helper()?;
        self.helper.move_to_root_cgroup()
    }
}

impl Drop for JournalFolder {
    fn drop(&mut self) {
        if let Some(folder) = self.locked.take() {
            // The first is there only after a failed write, and the second fails while the journal
            // lists anything.
            let _ = fs::remove_file(path_of(&folder).join(NEXT_FILE));
            let _ = fs::remove_dir(&self.path);
        }
    }
}

/// The helper's work. Its standard input has the journal's path, and ends when cordon does.
pub fn restore_when_orphaned() -> io::Result<()> {
    let mut path = Vec::new();
    io::stdin().read_to_end(&mut path)?;
    let journal = JournalFolder::at(OsString::from_vec(path).into(), false);
    for _ in 0..HELPER_ATTEMPTS {
        if journal.replay() {
            break;
        }
        thread::sleep(HELPER_RETRY);
    }
    Ok(())
}
