//! Which processes are servers, and which requests are waiting for an answer.
//!
//! The same blocked `read` is idle in a server and holds a client up. So each socket has a side: a
//! process *serves* on the connections that it accepted, and *asks* on those that it made. A
//! request is pending from when it is sent or read until data goes the other way.

use std::sync::Arc;

use cordon_model::{FileKind, ProcessId};
use rustc_hash::FxHashMap;

use super::stages::ProgramId;
use super::wait::{Party, ThreadIdentity};
use crate::core::bounded::{Recent, hash_of};
use crate::syscalls::files::{FileId, TracedFile};

const LISTENERS_KEPT: usize = 1024;
const LOOPBACK_PREFIXES: &[&[u8]] = &[b"127.", b"[::1]", b"[::ffff:127.", b"0.0.0.0", b"[::]"];

/// The roles of the running processes, and of their sockets.
#[derive(Clone, Default)]
pub struct Roles {
    pub processes: FxHashMap<ProcessId, ProcessRole>,
    sockets: FxHashMap<FileId, Conversation>,
    /// By the hash of the address, and also by that of its port.
    listeners: Recent<Party, LISTENERS_KEPT>,
    /// Stands for the server of a socket whose peer the trace does not show.
    last_listener: Option<Party>,
}

/// What a running process is doing, as far as it bears on its waits.
#[derive(Clone, Default)]
pub struct ProcessRole {
    pub parent: ProcessId,
    pub program: ProgramId,
    pub threads: u32,
    pub has_had_threads: bool,
    /// Those that are traced.
    pub has_had_children: bool,
    pub last_exited_child: Option<ProgramId>,
    /// The trace has its whole life, so it shows whether it is a server.
    pub is_seen_from_start: bool,
    pub server: ServerEvidence,
    /// The requests that it has read and not answered, and those that it has sent likewise.
    pub answers_owed: u32,
    pub answers_awaited: u32,
    pub last_asked: Option<Arc<TracedFile>>,
    /// The most calls that show work, of any one of its threads.
    pub most_work_calls: u64,
}

/// Why a process is taken for a server.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ServerEvidence {
    #[default]
    None,
    /// A server forked it, as PostgreSQL does its background workers.
    Inherited,
    Own,
}

/// One socket's side, and its pending request.
#[derive(Clone, Copy)]
pub struct Conversation {
    process: ProcessId,
    pub is_serving: bool,
    /// Datagrams often get no answer, so they are left out of the process's counts.
    is_counted: bool,
    pub pending_since_ns: Option<u64>,
}

impl ProcessRole {
    pub fn is_server(&self) -> bool {
        self.server != ServerEvidence::None
    }

    pub fn is_idle_server(&self) -> bool {
        self.is_server() && self.answers_owed == 0
    }

    pub fn is_alone(&self) -> bool {
        !self.has_had_threads && !self.has_had_children
    }

    fn count(&mut self, conversation: &Conversation, change: i32) {
        let pending = if conversation.is_serving {
            &mut self.answers_owed
        } else {
            &mut self.answers_awaited
        };
        if conversation.is_counted {
            *pending = pending.saturating_add_signed(change);
        }
    }
}

impl Roles {
    pub fn of(&mut self, process: ProcessId) -> &mut ProcessRole {
        self.processes.entry(process).or_default()
    }

    pub fn add_server(&mut self, process: ProcessId, address: Option<&[u8]>) {
        let Some(role) = self.processes.get_mut(&process) else {
            return;
        };
        role.server = ServerEvidence::Own;
        let program = role.program;
        let listener = Party { process, program };
        self.last_listener = Some(listener);
        if let Some(address) = address {
            self.listeners.insert(hash_of(address), listener);
            self.listeners.insert(hash_of(port_of(address)), listener);
        }
    }

    /// The traced process that listens where this socket is connected.
    pub fn server_of(&self, socket: &TracedFile) -> Option<Party> {
        let Some(peer) = socket.peer() else {
            return self.last_listener;
        };
        self.last_listener?;
        let is_local = LOOPBACK_PREFIXES.iter().any(|host| peer.starts_with(host));
        let address = if is_local { port_of(peer) } else { peer };
        self.listeners.get(hash_of(address))
    }

    /// The socket's state. `is_read` is of the call at hand, which may be the first on it.
    pub fn conversation(
        &mut self,
        socket: &TracedFile,
        actor: &ThreadIdentity,
        is_read: bool,
    ) -> Conversation {
        if let Some(known) = self.sockets.get(&socket.id) {
            return *known;
        }
        let role = self.of(actor.process);
        let is_serving = match socket.kind {
            FileKind::Connection => true,
            FileKind::Datagram => is_read && socket.peer().is_none(),
            FileKind::Unknown => role.is_server(),
            _ => false,
        };
        if is_serving {
            role.server = ServerEvidence::Own;
        } else if role.server == ServerEvidence::Inherited && socket.kind == FileKind::Stream {
            role.server = ServerEvidence::None;
        }
        if is_serving && socket.kind == FileKind::Datagram {
            self.add_server(actor.process, socket.local_address());
        }
        let conversation = Conversation {
            process: actor.process,
            is_serving,
            is_counted: socket.kind != FileKind::Datagram,
            pending_since_ns: None,
        };
        self.sockets.insert(socket.id, conversation);
        conversation
    }

    /// Data has been read from the socket, or written to it. Returns whether that was a request
    /// for this process to answer.
    pub fn add_data(
        &mut self,
        socket: &Arc<TracedFile>,
        actor: &ThreadIdentity,
        is_read: bool,
        time_ns: u64,
    ) -> bool {
        let mut conversation = self.conversation(socket, actor, is_read);
        let is_request = is_read == conversation.is_serving;
        if is_request != conversation.pending_since_ns.is_some() {
            conversation.pending_since_ns = is_request.then_some(time_ns);
            self.sockets.insert(socket.id, conversation);
            let role = self.of(actor.process);
            role.count(&conversation, if is_request { 1 } else { -1 });
            let is_last_asked = role.last_asked.as_ref().map(|last| last.id) == Some(socket.id);
            if is_request && !is_read && conversation.is_counted && !is_last_asked {
                role.last_asked = Some(socket.clone());
            }
        }
        is_request && is_read && conversation.is_counted
    }

    pub fn file_done(&mut self, file: FileId) {
        if !self.sockets.is_empty()
            && let Some(conversation) = self.sockets.remove(&file)
            && conversation.pending_since_ns.is_some()
            && let Some(role) = self.processes.get_mut(&conversation.process)
        {
            role.count(&conversation, -1);
        }
    }
}

/// All of an address that has no port.
fn port_of(address: &[u8]) -> &[u8] {
    let mut parts = address.rsplit(|&byte| byte == b':');
    parts.next().unwrap_or(address)
}
