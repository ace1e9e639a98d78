//! Finds the recordings in a folder, and when each begins.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use cordon_model::{Event, printable};
use cordon_store::{ReadError, Reader};

use super::time_map::unix_ns;
use super::{open_input, unreadable};
use crate::BadInput;
use crate::rotation::{FOLDER_NAME, NAME_ENDING, start_in_name};

/// A recording in a folder.
pub(super) struct ListedRecording {
    pub path: PathBuf,
    /// From a name, it is cut to the millisecond.
    pub started_unix_ns: u64,
}

/// The daemon's rotating recordings, which are not opened, or if there are none, whatever other
/// recordings there are. The earliest comes first, and there is at least one.
pub(super) fn list_folder(folder: &Path) -> Result<Vec<ListedRecording>, BadInput> {
    let inner = folder.join(FOLDER_NAME);
    let folder = if inner.is_dir() { &inner } else { folder };
    let paths = files_in(folder).map_err(|cause| unreadable(folder, cause.into()))?;

    let mut listed = Vec::new();
    for path in &paths {
        listed.extend(start_in_name(path).map(|start| ListedRecording {
            path: path.clone(),
            started_unix_ns: unix_ns(start),
        }));
    }
    if listed.is_empty() {
        for path in paths {
            listed.extend(start_of(&path)?.map(|started_unix_ns| ListedRecording {
                path,
                started_unix_ns,
            }));
        }
    }
    if listed.is_empty() {
        return Err(BadInput(format!(
            "{} is a folder with no recordings; `cordon daemon --state-dir` keeps them",
            printable(&folder.to_string_lossy())
        )));
    }
    listed.sort_by_key(|recording| recording.started_unix_ns);
    Ok(listed)
}

fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.to_string_lossy().ends_with(NAME_ENDING) && path.is_file() {
            paths.push(path);
        }
    }
    Ok(paths)
}

/// `None` if the first block is missing or damaged, as a loss of power can leave it, or if the
/// daemon has just deleted the file.
pub(super) fn start_of(path: &Path) -> Result<Option<u64>, BadInput> {
    let mut start = None;
    let mut note_start = |event| {
        if let Event::Start(run) = event {
            start = Some(run.started_unix_ns);
        }
    };
    let mut read = || {
        Reader::open(open_input(path)?)?
            .only_times()
            .next_block(&mut note_start)
    };
    match read() {
        Ok(_) | Err(ReadError::Empty | ReadError::NotARecording) => Ok(start),
        Err(ReadError::Io(cause)) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(unreadable(path, cause)),
    }
}
