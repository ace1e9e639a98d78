//! Where results go.
//!
//! An output file is checked before any work is done. It is written as a [`Draft`] in its
//! destination's folder, and replaces the old file only when it is published, so a run that fails
//! to start destroys nothing. The name `-` stands for stdout.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use cordon_model::Target;
use cordon_pipeline::{BadInput, time_in_name};
use cordon_tracer::core::invoker::Invoker;
use cordon_tracer::core::own_files::path_of;
use cordon_tracer::core::supervisor::inherited::was_closed;
use jiff::Timestamp;
use nix::sys::stat::{SFlag, fstat};
use nix::unistd::{AccessFlags, Gid, Uid, access, dup2_stdout};

use crate::draft::Draft;
use crate::place::ResolvedPath;

const STDOUT_NAME: &str = "-";
const OWN_DESCRIPTORS: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
const PRIVATE_MODE: u32 = 0o600;
const SHARED_MODE: u32 = 0o644;

/// Prints a line on stderr. A closed stderr must not stop a recording, so errors are ignored.
pub fn note(line: &str) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Prints a line on stderr in cordon's name, so that it stands out from a command's own.
pub fn notify(message: &str) {
    note(&format!("cordon: {message}"));
}

/// Prints a document on stdout.
pub fn print(document: &str) -> Result<()> {
    Output::Stdout.deliver(document)
}

/// Whether the path is the user's way to ask for stdout.
pub fn is_stdout(path: &Path) -> bool {
    path.as_os_str() == STDOUT_NAME
}

/// A file that has been found writable.
pub enum OutputFile {
    /// A device, a pipe or one of cordon's own descriptors.
    Direct(File),
    Replacement(Replacement),
}

/// A regular file that is yet to be put in place.
pub struct Replacement {
    destination: ResolvedPath,
    is_shared: bool,
    /// Made when there is something to write, since on some file systems a kill leaves it behind.
    draft: OnceCell<Draft>,
}

impl OutputFile {
    /// Recordings and reports hold paths, so the file is the invoking user's alone.
    pub fn prepare(path: &Path) -> Result<Self, BadInput> {
        Self::open(path, false).map_err(|cause| cannot_write(path, cause))
    }

    /// For a file that the whole host obeys: all may read it, and it does not go to whoever ran
    /// sudo.
    pub fn prepare_shared(path: &Path) -> Result<Self, BadInput> {
        Self::open(path, true).map_err(|cause| cannot_write(path, cause))
    }

    /// A recording is binary, so it shares its file with nothing: not with a `report` of the same
    /// run, nor with a command. If it takes stdout, the command's output goes to stderr.
    pub fn prepare_recording(path: &Path, report: Option<&Output>) -> Result<Self, BadInput> {
        let refuse = |why: &str| Err(cannot_write(path, io::Error::other(why)));
        let recording = Self::prepare(path)?;
        if matches!(&recording, Self::Direct(file) if file.is_terminal()) {
            return refuse("a recording is binary, and this is a terminal");
        }
        let Some(place) = recording.place() else {
            return Ok(recording);
        };

        if report.and_then(Output::place).as_ref() == Some(&place) {
            return refuse("the report goes there too");
        }
        if OutputPlace::of(io::stderr()).as_ref() == Some(&place) {
            return refuse("stderr goes there too");
        }
        let takes_stdout = OutputPlace::of(io::stdout()) == Some(place);
        if takes_stdout && matches!(recording, Self::Direct(_)) {
            dup2_stdout(io::stderr()).map_err(|cause| cannot_write(path, cause.into()))?;
        }
        Ok(recording)
    }

    pub fn file(&self) -> io::Result<File> {
        match self {
            Self::Direct(file) => file.try_clone(),
            Self::Replacement(replacement) => replacement.draft()?.file.try_clone(),
        }
    }

    /// Renames the file that `publish` would replace, unless it is empty, and gives its new name.
    /// That has the time of its last write: `day.cordon` becomes `day.TIME.cordon`.
    pub fn set_earlier_aside(&self) -> Result<Option<PathBuf>> {
        let Self::Replacement(Replacement { destination, .. }) = self else {
            return Ok(None);
        };
        let folder = path_of(&destination.folder);
        let name = Path::new(&destination.name);
        let earlier = match fs::symlink_metadata(folder.join(name)) {
            Ok(earlier) if earlier.len() > 0 => earlier,
            _ => return Ok(None),
        };

        let mut written: Timestamp = earlier.modified()?.try_into()?;
        loop {
            let mut aside = name.with_extension(time_in_name(written));
            if let Some(ending) = name.extension() {
                aside.as_mut_os_string().extend([".".as_ref(), ending]);
            }
            if folder.join(&aside).symlink_metadata().is_err() {
                fs::rename(folder.join(name), folder.join(&aside))
                    .with_context(|| format!("cannot keep the earlier {}", name.display()))?;
                return Ok(Some(aside));
            }
            written += Duration::from_millis(1);
        }
    }

    /// Puts the file in place. Writing may go on afterwards.
    pub fn publish(self) -> Result<()> {
        let Self::Replacement(mut replacement) = self else {
            return Ok(());
        };
        let draft = replacement.draft.take();
        let ResolvedPath { folder, name, .. } = &replacement.destination;
        draft
            .map_or_else(|| replacement.new_draft(), Ok)
            .and_then(|draft| draft.publish(folder, name))
            .with_context(|| format!("cannot replace {}", name.display()))
    }

    fn open(path: &Path, is_shared: bool) -> io::Result<Self> {
        if is_stdout(path) {
            let stdout = io::stdout();
            if was_closed(stdout.as_raw_fd()) {
                return Err(io::Error::other("stdout is closed"));
            }
            return Ok(Self::Direct(stdout.as_fd().try_clone_to_owned()?.into()));
        }
        if is_own_descriptor(path) {
            return Self::straight_to(path);
        }
        if path.to_string_lossy().ends_with('/') {
            return Err(ErrorKind::IsADirectory.into());
        }

        let destination = ResolvedPath::find(path)?;
        if let Some(existing) = &destination.existing {
            let found = existing.metadata()?;
            if found.file_type().is_fifo() && !is_root_or_invoker(Uid::from_raw(found.uid())) {
                return Err(io::Error::other("it is another user's pipe"));
            }
            if !found.is_file() {
                return Self::straight_to(&path_of(existing));
            }
            access(&path_of(existing), AccessFlags::W_OK)?;
        }
        access(&path_of(&destination.folder), AccessFlags::W_OK)?;

        let replacement = Replacement {
            destination,
            is_shared,
            draft: OnceCell::new(),
        };
        // Only making one shows that it can be done.
        replacement.new_draft()?;
        Ok(Self::Replacement(replacement))
    }

    fn straight_to(path: &Path) -> io::Result<Self> {
        Ok(Self::Direct(File::options().append(true).open(path)?))
    }

    fn place(&self) -> Option<OutputPlace> {
        let destination = match self {
            Self::Direct(file) => return OutputPlace::of(file),
            Self::Replacement(replacement) => &replacement.destination,
        };
        match &destination.existing {
            Some(existing) => OutputPlace::of(existing),
            None => Some(OutputPlace {
                new_name: Some(destination.name.clone()),
                ..OutputPlace::of(&destination.folder)?
            }),
        }
    }
}

impl Replacement {
    fn draft(&self) -> io::Result<&Draft> {
        if let Some(draft) = self.draft.get() {
            return Ok(draft);
        }
        let draft = self.new_draft()?;
        Ok(self.draft.get_or_init(|| draft))
    }

    fn new_draft(&self) -> io::Result<Draft> {
        let draft = Draft::create(&self.destination.folder)?;
        let file = &draft.file;
        if self.is_shared {
            give_to(file, Uid::effective(), Gid::effective())?;
            file.set_permissions(Permissions::from_mode(SHARED_MODE))?;
        } else {
            file.set_permissions(Permissions::from_mode(PRIVATE_MODE))?;
            if let Some(invoker) = Invoker::behind_sudo() {
                give_to(file, invoker.uid, invoker.gid)?;
            }
        }
        Ok(draft)
    }
}

/// Is equal for two outputs that lead to one file, however each was spelt.
#[derive(PartialEq, Eq)]
struct OutputPlace {
    device: u64,
    inode: u64,
    /// For a file that is yet to be made. The inode is then its folder's.
    new_name: Option<OsString>,
}

impl OutputPlace {
    /// `None` for a device such as `/dev/null`, which any number of outputs may share.
    fn of(file: impl AsFd) -> Option<Self> {
        let found = fstat(file).ok()?;
        let kind = SFlag::from_bits_truncate(found.st_mode) & SFlag::S_IFMT;
        (kind != SFlag::S_IFCHR).then_some(Self {
            device: found.st_dev,
            inode: found.st_ino,
            new_name: None,
        })
    }
}

fn cannot_write(path: &Path, cause: io::Error) -> BadInput {
    let path = path.display();
    BadInput(format!("cannot write {path}: {cause}; choose another -o"))
}

fn is_own_descriptor(path: &Path) -> bool {
    let mut own = OWN_DESCRIPTORS.iter().map(Path::new);
    own.any(|own| path == own || path.parent() == Some(own))
}

fn is_root_or_invoker(uid: Uid) -> bool {
    let invoker = Invoker::behind_sudo().map_or(Uid::effective(), |invoker| invoker.uid);
    uid.is_root() || uid == invoker
}

fn give_to(file: &File, uid: Uid, gid: Gid) -> io::Result<()> {
    fchown(file, Some(uid.as_raw()), Some(gid.as_raw()))
}

/// The destination of a finished report.
pub enum Output {
    File(OutputFile),
    Stdout,
    Stderr,
}

impl Output {
    /// The file, or else stdout.
    pub fn prepare(path: Option<&Path>) -> Result<Self> {
        match path {
            Some(path) => Ok(Self::File(OutputFile::prepare(path)?)),
            None => Ok(Self::Stdout),
        }
    }

    /// A target that is a command keeps stdout for itself.
    pub fn prepare_beside(path: Option<&Path>, target: Option<&Target>) -> Result<Self> {
        match (path, target) {
            (None, Some(Target::Command(_))) => Ok(Self::Stderr),
            _ => Self::prepare(path),
        }
    }

    /// For output that is written as it comes. A file must then be published.
    pub fn file(&self) -> io::Result<File> {
        match self {
            Self::File(output) => output.file(),
            Self::Stdout => Ok(io::stdout().as_fd().try_clone_to_owned()?.into()),
            Self::Stderr => Ok(io::stderr().as_fd().try_clone_to_owned()?.into()),
        }
    }

    /// The file, if there is one to publish.
    pub fn into_file(self) -> Option<OutputFile> {
        match self {
            Self::File(output) => Some(output),
            Self::Stdout | Self::Stderr => None,
        }
    }

    fn place(&self) -> Option<OutputPlace> {
        match self {
            Self::File(output) => output.place(),
            Self::Stdout => OutputPlace::of(io::stdout()),
            Self::Stderr => OutputPlace::of(io::stderr()),
        }
    }

    pub fn deliver(self, document: &str) -> Result<()> {
        let written = match &self {
            Self::File(output) => output.file()?.write_all(document.as_bytes()),
            Self::Stdout => io::stdout().write_all(document.as_bytes()),
            Self::Stderr => io::stderr().write_all(document.as_bytes()),
        };
        self.conclude(written)
    }

    /// Publishes a document, if all of it was written.
    pub fn conclude(self, written: io::Result<()>) -> Result<()> {
        match written {
            // The reader, such as `head`, has all that it wants.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
            written => written.context("cannot write the output")?,
        }
        if let Self::File(output) = self {
            output.publish()?;
        }
        Ok(())
    }
}
