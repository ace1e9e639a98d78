//! Where results go.
//!
//! An output file is checked before any work is done. It is written under a temporary name beside
//! its destination, and replaces the old file only when it is published, so a run that fails to
//! start destroys nothing.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use anyhow::{Context, Result};
use cordon_model::Target;
use cordon_pipeline::BadInput;
use cordon_tracer::core::invoker::Invoker;
use cordon_tracer::core::own_files::path_of;
use nix::unistd::{AccessFlags, Gid, Uid, access};
use tempfile::{NamedTempFile, TempPath};

use crate::place::ResolvedPath;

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

/// A file that has been found writable.
pub struct OutputFile {
    file: File,
    /// `None` when writing straight to a device or a pipe.
    unpublished: Option<Unpublished>,
}

struct Unpublished {
    temporary: TempPath,
    destination: ResolvedPath,
}

impl OutputFile {
    /// Recordings and reports hold paths, so the file is the invoking user's alone.
    pub fn prepare(path: &Path) -> Result<Self, BadInput> {
        Self::open(path).map_err(|cause| {
            let path = path.display();
            BadInput(format!("cannot write {path}: {cause}; choose another -o"))
        })
    }

    /// For a file that the whole host obeys: all may read it, and it does not go to whoever ran
    /// sudo.
    pub fn prepare_shared(path: &Path) -> Result<Self> {
        let output = Self::prepare(path)?;
        if output.unpublished.is_some() {
            give_to(&output.file, Uid::effective(), Gid::effective())?;
            let readable = Permissions::from_mode(SHARED_MODE);
            output.file.set_permissions(readable)?;
        }
        Ok(output)
    }

    pub fn file(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// Puts the file in place. Writing may go on afterwards.
    pub fn publish(self) -> Result<()> {
        let Some(unpublished) = self.unpublished else {
            return Ok(());
        };
        let ResolvedPath { folder, name, .. } = &unpublished.destination;
        let renamed = unpublished.temporary.persist(path_of(folder).join(name));
        renamed
            .map_err(|failure| failure.error)
            .with_context(|| format!("cannot replace {}", name.display()))
    }

    fn open(path: &Path) -> io::Result<Self> {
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
        Self::beside(destination)
    }

    fn straight_to(path: &Path) -> io::Result<Self> {
        Ok(Self {
            file: File::options().append(true).open(path)?,
            unpublished: None,
        })
    }

    fn beside(destination: ResolvedPath) -> io::Result<Self> {
        let folder = path_of(&destination.folder);
        access(&folder, AccessFlags::W_OK)?;
        let (file, temporary) = NamedTempFile::with_prefix_in(".cordon-", folder)?.into_parts();
        file.set_permissions(Permissions::from_mode(PRIVATE_MODE))?;
        if let Some(invoker) = Invoker::behind_sudo() {
            give_to(&file, invoker.uid, invoker.gid)?;
        }
        Ok(Self {
            file,
            unpublished: Some(Unpublished {
                temporary,
                destination,
            }),
        })
    }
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

    /// For output that is written as it comes.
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

    pub fn deliver(self, document: &str) -> Result<()> {
        let written = match &self {
            Self::File(output) => (&output.file).write_all(document.as_bytes()),
            Self::Stdout => io::stdout().write_all(document.as_bytes()),
            Self::Stderr => io::stderr().write_all(document.as_bytes()),
        };
        self.conclude(written)
    }

    /// For a document that is written in pieces. [`Self::conclude`] must follow.
    pub fn writer(&self) -> io::Result<File> {
        match self {
            Self::File(output) => output.file(),
            Self::Stdout => Ok(io::stdout().as_fd().try_clone_to_owned()?.into()),
            Self::Stderr => Ok(io::stderr().as_fd().try_clone_to_owned()?.into()),
        }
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
