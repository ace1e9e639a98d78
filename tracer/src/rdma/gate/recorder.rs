//! Where gated processes find a cordon that is not the daemon.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::socket::{MsgFlags, recv};
use nix::unistd::Uid;

use super::Gates;
use crate::core::error::{Error, Result};
use crate::core::invoker::Invoker;
use crate::core::native;
use crate::core::socket::Socket;

/// So that a flood of connections cannot keep the session from its other work.
const ADMISSIONS_AT_ONCE: usize = 64;

/// The socket of a `cordon record` or `cordon top`.
pub enum RecorderSocket {
    /// For a command's own descendants, which get its abstract name in their environment.
    Private {
        listener: UnixListener,
        name: String,
    },
    /// For jobs that are already running, which look beside the daemon's socket.
    Beside(Socket),
}

pub fn socket_beside(daemon_socket: &Path) -> PathBuf {
    Socket::path_beside(daemon_socket, native::text(native::GATE_RECORDER_SUFFIX))
}

impl RecorderSocket {
    pub fn private() -> Result<Self> {
        Self::listen_privately().map_err(Error::io("listen for gated processes"))
    }

    fn listen_privately() -> io::Result<Self> {
        let name = format!(
            "cordon/{:016x}",
            getrandom::u64().map_err(io::Error::other)?
        );
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self::Private { listener, name })
    }

    pub fn beside(daemon_socket: &Path) -> Result<Self> {
        let advice = "running jobs have room for one `record` or `top` beside the daemon, \
                      so stop the other first";
        Socket::bind(&socket_beside(daemon_socket), advice).map(Self::Beside)
    }

    fn listener(&self) -> &UnixListener {
        match self {
            Self::Private { listener, .. } => listener,
            Self::Beside(socket) => &socket.listener,
        }
    }

    /// Leads the command's gates here.
    pub fn prepare(&self, command: &mut Command) {
        if let Self::Private { name, .. } = self {
            command.env(native::text(native::GATE_RECORDER_VARIABLE), name);
        }
    }

    /// Registers the processes that are waiting.
    pub fn admit(&self, gates: &Gates) {
        let waiting = self.listener().incoming().map_while(io::Result::ok);
        for connection in waiting.take(ADMISSIONS_AT_ONCE) {
            // Another recorder has only tried whether the socket is taken.
            let flags = MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT;
            if recv(connection.as_raw_fd(), &mut [0], flags) == Ok(0) {
                continue;
            }
            // The process takes a closed connection for a refusal, and runs on.
            let _ = gates.register_if(connection.as_fd(), |pid, uid| {
                self.may_be_orphan(uid) || gates.target_filter().may_hold(pid)
            });
        }
    }

    /// An orphan of the command has lost its ancestry, but shows where it came from by knowing the
    /// socket's name and having the command's user.
    fn may_be_orphan(&self, uid: u32) -> bool {
        let commands_user = Invoker::behind_sudo().map_or(Uid::effective(), |invoker| invoker.uid);
        matches!(self, Self::Private { .. }) && uid == commands_user.as_raw()
    }
}

impl AsFd for RecorderSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener().as_fd()
    }
}
