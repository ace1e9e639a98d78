//! Which open file each descriptor of a process names, as far as its calls show.
//!
//! A [`FileTable`] mirrors the kernel's table of descriptors, by replaying the calls that open,
//! duplicate and close them. A descriptor that the trace did not see opened gets a file of unknown
//! kind when it is first used. When a file's last descriptor closes, the [`FileRegistry`] lists it,
//! so that the rules can drop what they keep about it.

use std::ops::RangeInclusive;
use std::sync::Arc;

use cordon_model::linux::*;
use cordon_model::{Arg, Call, DescriptorInfo, FileKind, Op};
use rustc_hash::FxHashMap;

use super::paths::PathBuffer;
use super::traced_file::{ACCEPTED_ON, FileSlot, socket_name};
pub use super::traced_file::{FileId, FileRegistry, TracedFile};

/// Standard input, output and error.
const STANDARD: RangeInclusive<i32> = 0..=2;
/// A child inherits no larger table, since a server may fork for each of its many connections.
const MAX_INHERITED: usize = 256;
/// After a fork, a parent closes the few descriptors that it made for the child.
const MAX_CLOSED_SINCE_FORK: usize = 8;
/// As for Linux's default `nr_open`.
const MAX_FD: i32 = 1 << 20;

/// What a call acts on.
#[derive(Default)]
pub struct CallOperands<'a> {
    pub op: Op,
    pub file: Option<&'a Arc<TracedFile>>,
    pub polled_file: Option<&'a Arc<TracedFile>>,
    pub path: Option<&'a [u8]>,
    pub path2: Option<&'a [u8]>,
}

/// One process's descriptors and working directory.
pub struct FileTable {
    by_fd: FxHashMap<i32, FileSlot>,
    /// Empty for the first one, whose path is not known. `None` after a change to an unknown place.
    working_directory: Option<Vec<u8>>,
    /// Its forks, less the children that have been seen. A child is seen at its first call, and by
    /// then the parent may have closed files that the child still has.
    unseen_children: i64,
    closed_since_fork: FxHashMap<i32, Arc<TracedFile>>,
    /// These three hold what the operands of the latest call borrow, so that no call allocates.
    path: PathBuffer,
    path2: PathBuffer,
    last_closed: Option<Arc<TracedFile>>,
}

impl Default for FileTable {
    fn default() -> Self {
        Self {
            by_fd: FxHashMap::default(),
            working_directory: Some(Vec::new()),
            unseen_children: 0,
            closed_since_fork: FxHashMap::default(),
            path: PathBuffer::default(),
            path2: PathBuffer::default(),
            last_closed: None,
        }
    }
}

impl FileTable {
    /// The child's files are its own, so that no rule joins calls of two processes.
    pub fn forked(&mut self, registry: &mut FileRegistry) -> Self {
        let mut by_fd = FxHashMap::default();
        if self.by_fd.len() <= MAX_INHERITED {
            by_fd.reserve(self.by_fd.len());
            for (&fd, slot) in &self.by_fd {
                by_fd.insert(fd, registry.copy(&slot.file));
            }
        }
        for (fd, file) in self.closed_since_fork.drain() {
            by_fd.insert(fd, registry.copy(&file));
        }
        self.unseen_children -= 1;
        Self {
            by_fd,
            working_directory: self.working_directory.clone(),
            ..Self::default()
        }
    }

    /// Takes in a description of a descriptor, unless the calls have already shown what it is.
    pub fn learn(&mut self, descriptor: &DescriptorInfo, comm: &str, registry: &mut FileRegistry) {
        let fd = descriptor.fd;
        let name = descriptor.name.as_bytes();
        if fd == AT_FDCWD && self.working_directory.as_ref().is_none_or(Vec::is_empty) {
            self.working_directory = Some(name.into());
        } else if (0..MAX_FD).contains(&fd) && !self.by_fd.contains_key(&fd) {
            // The next run may have a pipe or a terminal there, and advice must hold for that too.
            let is_redirection = STANDARD.contains(&fd) && !descriptor.kind.is_socket();
            let kind = if is_redirection {
                FileKind::Unknown
            } else {
                descriptor.kind
            };
            let mut slot = registry.open(kind, name, kind == FileKind::Named, 0);
            if let Some(socket) = &descriptor.socket {
                slot.learn_socket(socket, comm);
            }
            self.by_fd.insert(fd, slot);
        }
    }

    /// Finds what the call acts on, and applies the call to the table.
    pub fn follow(
        &mut self,
        call: &Call,
        comm: &str,
        registry: &mut FileRegistry,
    ) -> CallOperands<'_> {
        let signature = call.syscall.signature();
        let names_a_path =
            signature.takes(Arg::Path) && call.path.as_ref().is_none_or(|path| !path.is_empty());
        let op = match signature.op {
            Op::Stat if !names_a_path => Op::Fstat,
            op => op,
        };

        let fd = signature.takes(Arg::Fd).then_some(call.args.fd);
        let fd2 = signature.takes(Arg::Fd2).then_some(call.args.fd2);
        let start_of = |fd, path| start_of(&self.by_fd, &self.working_directory, fd, path);
        self.path.forget();
        self.path2.forget();
        if let Some(path) = &call.path
            && names_a_path
            && let Some(base) = start_of(fd, path)
        {
            self.path.resolve(base, path);
        }
        if let Some(path) = &call.path2
            && signature.takes(Arg::Path2)
            && let Some(base) = start_of(fd2, path)
        {
            self.path2.resolve(base, path);
        }

        let acted_on = match (op, returned_fd(call)) {
            (Op::Open, Some(new_fd)) => {
                let path = self.path.get();
                let name = path.unwrap_or_default();
                let slot = registry.open(FileKind::Named, name, path.is_some(), call.args.flags);
                self.install(new_fd, slot, registry);
                Some(new_fd)
            }
            (Op::Accept, Some(new_fd)) => {
                self.install_accepted(call, new_fd, comm, registry);
                Some(new_fd)
            }
            (Op::Connect | Op::Bind | Op::SocketName, _) if call.errno() != Some(EBADF) => {
                self.make_up_if_missed(call.args.fd, comm, registry);
                self.learn_address(call, op, comm);
                Some(call.args.fd)
            }
            (Op::Socket | Op::Notifier, Some(new_fd)) => {
                self.install_unnamed(call, op, new_fd, comm, registry);
                Some(new_fd)
            }
            (Op::Pipe | Op::SocketPair, Some(0)) => {
                self.install_pair(call, op, comm, registry);
                None
            }
            (Op::Open | Op::CloseRange, _) => None,
            _ if names_a_path || call.errno() == Some(EBADF) => None,
            _ => {
                if let Some(fd) = fd {
                    self.make_up_if_missed(fd, comm, registry);
                }
                fd
            }
        };

        let polled_fd = match op {
            Op::Wait => call.polled_fd(),
            Op::Other if signature.takes(Arg::EpollEvent) && call.errno() != Some(EBADF) => fd2,
            _ => None,
        };
        if let Some(fd) = polled_fd {
            self.make_up_if_missed(fd, comm, registry);
        }
        self.apply_changes(call, op, acted_on, registry);

        CallOperands {
            op,
            file: acted_on.and_then(|fd| match op {
                Op::Close | Op::Exec => self.last_closed.as_ref(),
                _ => self.file_at(fd),
            }),
            polled_file: polled_fd.and_then(|fd| self.file_at(fd)),
            path: self.path.get(),
            path2: self.path2.get(),
        }
    }

    /// Applies a call that duplicates or closes descriptors, or changes the working directory.
    fn apply_changes(
        &mut self,
        call: &Call,
        op: Op,
        acted_on: Option<i32>,
        registry: &mut FileRegistry,
    ) {
        let args = &call.args;
        let duplicates = match op {
            Op::Dup => true,
            Op::Fcntl => matches!(args.flags, F_DUPFD | F_DUPFD_CLOEXEC),
            _ => false,
        };
        match (op, returned_fd(call)) {
            (_, Some(new_fd)) if duplicates => {
                if let Some(slot) = self.by_fd.get(&args.fd) {
                    self.install(new_fd, slot.clone(), registry);
                }
            }
            (Op::Close, _) => {
                self.last_closed = None;
                if let Some(slot) = self.by_fd.remove(&args.fd) {
                    self.keep_for_child(args.fd, &slot);
                    self.last_closed = Some(registry.release(slot));
                }
            }
            (Op::Spawn, Some(1..)) if call.spawns_thread() == Some(false) => {
                self.unseen_children = self.unseen_children.max(-1) + 1;
                self.closed_since_fork.clear();
            }
            (Op::CloseRange, Some(_)) if args.flags & CLOSE_RANGE_CLOEXEC == 0 => {
                let range = args.fd as u32..=args.fd2 as u32;
                self.close_if(|fd| range.contains(&(fd as u32)), registry);
            }
            (Op::Chdir, Some(_)) => {
                let by_descriptor = acted_on.and_then(|fd| self.file_at(fd)?.path());
                self.working_directory = self.path.get().or(by_descriptor).map(Vec::from);
            }
            (Op::Exec, result) => {
                self.last_closed = acted_on.and_then(|fd| self.file_at(fd)).cloned();
                if result.is_some() {
                    self.exec(registry);
                }
            }
            _ => {}
        }
    }

    fn keep_for_child(&mut self, fd: i32, slot: &FileSlot) {
        if self.unseen_children > 0 && self.closed_since_fork.len() < MAX_CLOSED_SINCE_FORK {
            let entry = self.closed_since_fork.entry(fd);
            entry.or_insert_with(|| slot.file.clone());
        }
    }

    /// Which descriptors survive is not known, so only a shell's redirections are assumed to. They
    /// become new files, so that no rule joins calls of two programs.
    fn exec(&mut self, registry: &mut FileRegistry) {
        self.close_if(|fd| !STANDARD.contains(&fd), registry);
        for slot in self.by_fd.values_mut() {
            let fresh = registry.copy(&slot.file);
            registry.release(std::mem::replace(slot, fresh));
        }
    }

    pub fn close_if(&mut self, is_closed: impl Fn(i32) -> bool, registry: &mut FileRegistry) {
        for (_, slot) in self.by_fd.extract_if(|&fd, _| is_closed(fd)) {
            registry.release(slot);
        }
    }

    /// `AT_FDCWD` has the working directory.
    pub fn name_at(&self, fd: i32) -> Option<&[u8]> {
        match fd {
            AT_FDCWD => self.working_directory.as_deref(),
            _ => Some(&self.file_at(fd)?.name),
        }
    }

    fn file_at(&self, fd: i32) -> Option<&Arc<TracedFile>> {
        Some(&self.by_fd.get(&fd)?.file)
    }

    /// A call has used the descriptor, so it is open even if its opening was missed.
    #[inline]
    fn make_up_if_missed(&mut self, fd: i32, comm: &str, registry: &mut FileRegistry) {
        if (0..MAX_FD).contains(&fd) && !self.by_fd.contains_key(&fd) {
            let slot = registry.describe(FileKind::Unknown, &format!("{comm}: fd {fd}"));
            self.install(fd, slot, registry);
        }
    }

    /// Installs the socket, pipe or notifier that the call has made at `fd`.
    fn install_unnamed(
        &mut self,
        call: &Call,
        op: Op,
        fd: i32,
        comm: &str,
        registry: &mut FileRegistry,
    ) {
        let (kind, description) = match op {
            Op::Pipe => (FileKind::Pipe, format!("{comm}: pipes at fd {fd}")),
            Op::Notifier => (
                FileKind::Notifier,
                format!("{comm}: {}", call.syscall.name()),
            ),
            _ => (socket_kind(call), format!("{comm}: sockets at fd {fd}")),
        };
        let slot = registry.describe(kind, &description);
        self.install(fd, slot, registry);
    }

    fn install_pair(&mut self, call: &Call, op: Op, comm: &str, registry: &mut FileRegistry) {
        let mut pair = None;
        for fd in [call.args.fd, call.args.fd2] {
            self.install_unnamed(call, op, fd, comm, registry);
            if let Some(slot) = self.by_fd.get_mut(&fd) {
                let file = slot.edit();
                file.pair = Some(*pair.get_or_insert(file.id));
            }
        }
    }

    fn install_accepted(&mut self, call: &Call, fd: i32, comm: &str, registry: &mut FileRegistry) {
        let listener = self.by_fd.get(&call.args.fd);
        let local = listener.and_then(|slot| slot.file.local.clone());
        let name = match &local {
            Some(address) => socket_name(comm, ACCEPTED_ON, address),
            None => format!("{comm}: {ACCEPTED_ON} fd {}", call.args.fd).into_bytes(),
        };
        let mut slot = registry.open(FileKind::Connection, &name, false, 0);
        let file = slot.edit();
        file.local = local;
        file.peer = call.address().map(Arc::from);
        self.install(fd, slot, registry);
    }

    /// Gives a socket the address that the call shows. A connection that failed or is still in
    /// progress is named too, since the wait was for that peer.
    fn learn_address(&mut self, call: &Call, op: Op, comm: &str) {
        let Some(slot) = self.by_fd.get_mut(&call.args.fd) else {
            return;
        };
        let is_news = match op {
            Op::Connect => call.errno() != Some(EISCONN),
            Op::Bind => call.result == Some(0),
            // After a bind to port 0, this is how a server learns which port it was given.
            _ => slot.file.peer.is_none() && slot.file.kind != FileKind::Connection,
        };
        if is_news && let Some(address) = call.address() {
            let file = slot.edit();
            if op == Op::Connect {
                file.peer = Some(address.into());
            } else {
                file.local = Some(address.into());
            }
            file.name_by_address(comm);
        }
    }

    fn install(&mut self, fd: i32, slot: FileSlot, registry: &mut FileRegistry) {
        if let Some(replaced) = self.by_fd.insert(fd, slot) {
            registry.release(replaced);
        }
    }
}

/// The directory that a call's path starts from, if that is known.
fn start_of<'a>(
    by_fd: &'a FxHashMap<i32, FileSlot>,
    working_directory: &'a Option<Vec<u8>>,
    directory: Option<i32>,
    path: &[u8],
) -> Option<&'a [u8]> {
    match directory {
        _ if path.starts_with(b"/") => Some(b"/"),
        None | Some(AT_FDCWD) => working_directory.as_deref(),
        Some(fd) => by_fd.get(&fd)?.file.path(),
    }
}

/// The result of a successful call, as a descriptor.
fn returned_fd(call: &Call) -> Option<i32> {
    call.returned().map(|fd| fd.min(MAX_FD as u64) as i32)
}

fn socket_kind(call: &Call) -> FileKind {
    match call.args.flags & SOCK_TYPE_MASK {
        SOCK_STREAM => FileKind::Stream,
        SOCK_DGRAM | SOCK_RAW | SOCK_SEQPACKET => FileKind::Datagram,
        _ => FileKind::Unknown,
    }
}
