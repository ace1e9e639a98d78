//! A socket that any user may connect to: one listener to a path, and no file left behind.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use cordon_model::api::SOCKET_VARIABLE;
use nix::sys::stat::{Mode, umask};

use crate::core::error::{Error, Result};

const LOCK_WAIT: Duration = Duration::from_secs(1);
const LOCK_RETRY: Duration = Duration::from_millis(10);
const FOLDER_MODE: u32 = 0o755;
/// Lets everybody read and write.
const SOCKET_UMASK: u32 = 0o111;
/// What `sockaddr_un` holds, less the closing zero.
const MOST_PATH_BYTES: usize = 107;

/// A listener, whose file is removed when it is dropped.
pub struct Socket {
    pub listener: UnixListener,
    path: PathBuf,
    /// Of the file that was made, whose inode stays taken for as long as the listener is open.
    identity: Option<SocketFileId>,
}

#[derive(PartialEq)]
struct SocketFileId {
    device: u64,
    inode: u64,
}

impl Socket {
    /// The path of something that belongs to the socket at `path`, and is named after it.
    pub fn path_beside(path: &Path, suffix: &str) -> PathBuf {
        let mut beside = path.as_os_str().to_owned();
        beside.push(suffix);
        beside.into()
    }

    /// Says why no socket can have this path.
    pub fn check_path(path: &Path) -> Result<(), String> {
        match path.as_os_str().len() {
            ..=MOST_PATH_BYTES => Ok(()),
            length => Err(format!(
                "a socket's path may have at most {MOST_PATH_BYTES} bytes, and this has \
                 {length}; give a shorter --socket or {SOCKET_VARIABLE}"
            )),
        }
    }

    /// The path as a command must be given it, since that may change its directory.
    pub fn path_for_command(path: &Path) -> Result<PathBuf> {
        let whole = std::path::absolute(path).map_err(Error::io("find the socket"))?;
        match Self::check_path(&whole) {
            Ok(()) => Ok(whole),
            Err(reason) => Err(Error::BadSocket(format!("{}: {reason}", whole.display()))),
        }
    }

    /// Call this before starting any thread, since it changes the umask for a moment. `if_taken` is
    /// the advice for a path that has a listener.
    pub fn bind(path: &Path, if_taken: &str) -> Result<Self> {
        // The modes must be right from the start: a later chmod could follow a link put in the
        // socket's place.
        let previous_mask = umask(Mode::empty());
        let listener = listen(path, if_taken);
        umask(previous_mask);
        let listener = listener.map_err(|cause| {
            Error::Unavailable(format!("cannot listen on {}: {cause}", path.display()))
        })?;
        Ok(Self {
            listener,
            path: path.to_owned(),
            identity: identity_of(path),
        })
    }

    /// Someone may have deleted its file, and started another listener there.
    pub fn is_in_place(&self) -> bool {
        identity_of(&self.path) == self.identity
    }
}

fn identity_of(path: &Path) -> Option<SocketFileId> {
    fs::symlink_metadata(path).ok().map(|file| SocketFileId {
        device: file.dev(),
        inode: file.ino(),
    })
}

fn listen(path: &Path, if_taken: &str) -> io::Result<UnixListener> {
    Socket::check_path(path).map_err(io::Error::other)?;
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    DirBuilder::new()
        .recursive(true)
        .mode(FOLDER_MODE)
        .create(folder)?;
    // Held so that two daemons starting together cannot both find the socket stale. Any user can
    // take it too, so it is waited for only as long as another daemon could need it.
    let lock = File::open(folder)?;
    let began = Instant::now();
    while lock.try_lock().is_err() && began.elapsed() < LOCK_WAIT {
        thread::sleep(LOCK_RETRY);
    }
    remove_if_stale(path, if_taken)?;

    umask(Mode::from_bits_truncate(SOCKET_UMASK));
    let listener = UnixListener::bind(path)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

fn remove_if_stale(path: &Path, if_taken: &str) -> io::Result<()> {
    let Ok(existing) = fs::symlink_metadata(path) else {
        return Ok(());
    };
    if !existing.file_type().is_socket() {
        return Err(io::Error::other(
            "it exists and is not a socket; choose another --socket",
        ));
    }
    match UnixStream::connect(path) {
        Ok(_) => Err(io::Error::other(format!(
            "a cordon is already running there; {if_taken}"
        ))),
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
        Err(error) => Err(error),
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.is_in_place() {
            // If this fails, the next daemon removes the stale socket.
            let _ = fs::remove_file(&self.path);
        }
    }
}
