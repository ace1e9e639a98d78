//! Who is on the other end of a connection, and what they may do.
//!
//! Anybody may connect to the socket, since any job's gate must be able to register. So each route
//! checks the caller's role, which comes from the credentials that the kernel noted at `connect`.
//! The peer cannot forge those.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use cordon_model::api::READER_GROUP;
use cordon_tracer::core::process::{cgroup_of, users_of};
use cordon_tracer::core::threads::spawn_without_signals;
use nix::errno::Errno;
use nix::libc::{self, gid_t};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{Group, Uid};
use tokio::sync::watch;
use tokio::time::timeout;

/// The kernel's limit on a process's groups.
const MAX_GROUPS: usize = 65536;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

/// Each role may do all that those before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Anyone,
    /// A member of the readers' group.
    Reader,
    /// Root, or the user that the daemon runs as.
    Owner,
}

/// The process that made a connection.
#[derive(Clone, Copy, Debug)]
pub struct Peer {
    pub uid: u32,
    pub pid: u32,
    pub role: Role,
}

impl Peer {
    pub async fn of(connection: impl AsFd, readers: ReaderGroup) -> io::Result<Self> {
        let credentials = getsockopt(&connection, sockopt::PeerCredentials)?;
        let role = if is_owner(credentials.uid()) {
            Role::Owner
        } else if let Some(readers) = readers.id().await
            && (credentials.gid() == readers || groups(connection.as_fd())?.contains(&readers))
        {
            Role::Reader
        } else {
            Role::Anyone
        };
        Ok(Self {
            uid: credentials.uid(),
            pid: credentials.pid() as u32,
            role,
        })
    }

    /// A caller may have left its connection behind, and its pid to somebody else.
    pub fn is_alive(self) -> bool {
        users_of(self.pid).is_some_and(|users| users.contains(self.uid))
    }

    pub fn cgroup(self) -> Option<String> {
        cgroup_of(self.pid).filter(|_| self.is_alive())
    }
}

pub fn is_owner(uid: u32) -> bool {
    let uid = Uid::from_raw(uid);
    uid.is_root() || uid == Uid::effective()
}

/// The peer's supplementary groups.
fn groups(connection: BorrowedFd) -> io::Result<Vec<gid_t>> {
    let mut groups: Vec<gid_t> = vec![0; MAX_GROUPS];
    let mut size = size_of_val(&groups[..]) as libc::socklen_t;
    let fd = connection.as_raw_fd();
    let buffer = groups.as_mut_ptr().cast();
    // SAFETY: the kernel writes at most `size` bytes, which is the size of the buffer.
    Errno::result(unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERGROUPS, buffer, &mut size)
    })?;
    groups.truncate(size as usize / size_of::<gid_t>());
    Ok(groups)
}

/// The id of the readers' group. A directory service may never answer, so a thread of its own asks.
#[derive(Clone)]
pub struct ReaderGroup {
    /// As of the last answer.
    id: watch::Receiver<Option<gid_t>>,
    questions: SyncSender<()>,
}

impl ReaderGroup {
    pub fn start() -> io::Result<Self> {
        let (answers, id) = watch::channel(None);
        let (questions, inbox) = sync_channel(1);
        spawn_without_signals("reader-group", move || look_up_readers(&inbox, &answers))?;
        Ok(Self { id, questions })
    }

    /// Asks again each time, since the group may be made or changed at any moment, but waits for
    /// the answer only while no group is known.
    async fn id(mut self) -> Option<gid_t> {
        let known = *self.id.borrow_and_update();
        // This fails when a question is waiting already.
        let _ = self.questions.try_send(());
        if known.is_none() {
            let _ = timeout(LOOKUP_TIMEOUT, self.id.changed()).await;
        }
        *self.id.borrow()
    }
}

/// Looks the group up at once, and again for each question.
fn look_up_readers(questions: &Receiver<()>, answers: &watch::Sender<Option<gid_t>>) {
    loop {
        match Group::from_name(READER_GROUP) {
            Ok(group) => {
                answers.send_replace(group.map(|group| group.gid.as_raw()));
            }
            // A failure says nothing of the group, but ends the asker's wait.
            Err(_) => answers.send_modify(|_| {}),
        }
        if questions.recv().is_err() {
            return;
        }
    }
}
