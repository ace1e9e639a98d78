//! An open file as the trace shows it, and the references that descriptors hold to it.

use std::sync::Arc;

use cordon_model::{FileKind, SocketInfo};

use crate::core::bounded::hash_of;

pub(super) const ACCEPTED_ON: &str = "connections accepted on";

/// Names a [`TracedFile`]. It is never reused, unlike a descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId(u64);

/// What an `open` makes and a `dup` shares.
#[derive(Clone, Debug)]
pub struct TracedFile {
    pub id: FileId,
    pub kind: FileKind,
    /// Its path, or else a description that all files of the same origin share.
    pub name: Arc<[u8]>,
    pub name_hash: u64,
    pub flags: u64,
    /// Whether it had `TCP_NODELAY` when tracing began. Known only for a socket that was open then.
    pub had_no_delay: Option<bool>,
    /// For a pipe or a pair of sockets that the trace saw made: the same for both ends, in every
    /// process that inherits them.
    pub pair: Option<FileId>,
    has_path: bool,
    pub(super) local: Option<Arc<[u8]>>,
    pub(super) peer: Option<Arc<[u8]>>,
}

impl TracedFile {
    #[inline]
    pub fn path(&self) -> Option<&[u8]> {
        self.has_path.then_some(&self.name)
    }

    /// The address that a socket connected to, or that an accepted connection came from. The port
    /// of the latter differs each time, so such connections are better grouped by name.
    pub fn peer(&self) -> Option<&[u8]> {
        self.peer.as_deref()
    }

    /// The address that a socket was bound to. An accepted connection has its listener's.
    pub fn local_address(&self) -> Option<&[u8]> {
        self.local.as_deref()
    }

    /// Names a socket after the address that all sockets of its origin share, if that is known.
    pub(super) fn name_by_address(&mut self, comm: &str) {
        let (words, address) = match (&self.local, &self.peer) {
            (Some(local), _) if self.kind == FileKind::Connection => (ACCEPTED_ON, local),
            (_, Some(peer)) => ("connections to", peer),
            (Some(local), None) => ("socket on", local),
            (None, None) => return,
        };
        let name = socket_name(comm, words, address);
        self.name_hash = hash_of(&name[..]);
        self.name = name.into();
    }

    /// Something may be waiting at its other end.
    #[inline]
    pub fn may_have_peer(&self) -> bool {
        self.kind != FileKind::Named
            || self.name.starts_with(b"/dev/pts/")
            || self.name.starts_with(b"/dev/tty")
    }
}

/// Gives files their ids, and collects those that no descriptor names any more.
#[derive(Default)]
pub struct FileRegistry {
    last_id: u64,
    pub closed: Vec<FileId>,
}

impl FileRegistry {
    pub(super) fn open(
        &mut self,
        kind: FileKind,
        name: &[u8],
        has_path: bool,
        flags: u64,
    ) -> FileSlot {
        let name: &[u8] = if name.is_empty() && !has_path {
            b"unknown file"
        } else {
            name
        };
        let file = TracedFile {
            id: self.next_id(),
            kind,
            name: name.into(),
            name_hash: hash_of(name),
            flags,
            had_no_delay: None,
            pair: None,
            has_path,
            local: None,
            peer: None,
        };
        FileSlot::new(file)
    }

    /// Opens a file that has no path.
    pub(super) fn describe(&mut self, kind: FileKind, description: &str) -> FileSlot {
        self.open(kind, description.as_bytes(), false, 0)
    }

    /// A file just like this one, under a new id.
    pub(super) fn copy(&mut self, file: &TracedFile) -> FileSlot {
        FileSlot::new(TracedFile {
            id: self.next_id(),
            ..file.clone()
        })
    }

    fn next_id(&mut self) -> FileId {
        self.last_id += 1;
        FileId(self.last_id)
    }

    pub(super) fn release(&mut self, slot: FileSlot) -> Arc<TracedFile> {
        let was_last = Arc::into_inner(slot.descriptors).is_some();
        if was_last {
            self.closed.push(slot.file.id);
        }
        slot.file
    }
}

/// One descriptor's reference to a file.
#[derive(Clone)]
pub(super) struct FileSlot {
    pub file: Arc<TracedFile>,
    /// Counts the descriptors alone. The count of `file` would include the rules' references.
    descriptors: Arc<()>,
}

impl FileSlot {
    fn new(file: TracedFile) -> Self {
        Self {
            file: Arc::new(file),
            descriptors: Arc::new(()),
        }
    }

    /// It keeps its id. Whoever holds the file already, as a duplicate does, keeps it as it was.
    pub(super) fn edit(&mut self) -> &mut TracedFile {
        Arc::make_mut(&mut self.file)
    }

    pub(super) fn learn_socket(&mut self, socket: &SocketInfo, comm: &str) {
        let file = self.edit();
        file.local = socket.local.as_ref().map(|text| text.as_bytes().into());
        file.peer = socket.peer.as_ref().map(|text| text.as_bytes().into());
        file.had_no_delay = socket.no_delay;
        file.name_by_address(comm);
    }
}

pub(super) fn socket_name(comm: &str, words: &str, address: &[u8]) -> Vec<u8> {
    [comm.as_bytes(), b": ", words.as_bytes(), b" ", address].concat()
}
