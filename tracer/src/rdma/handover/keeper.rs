//! The keeper: a helper process that holds the gates' regions, so that they outlive the daemon.
//!
//! While its daemon runs, it only follows what that sends. Then it watches the processes, and gives
//! a region to each new one, which asks on a socket beside the daemon's. It paces nothing. It exits
//! when the next daemon has taken all over through the same socket. If there is nothing left to
//! wait for, it saves the totals in the state folder and exits.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, mem};

use cordon_model::ProcessId;
use cordon_model::rdma::JobId;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::Uid;
use rustc_hash::{FxHashMap, FxHashSet};

use super::processes::{KeptProcess, KeptProcesses};
use super::region::KeptRegion;
use super::transfer::{self, KeeperMessage};
use crate::core::cgroup::Cgroups;
use crate::core::native;
use crate::core::own_files::allow_most_files;
use crate::core::process::{answerable_user, cgroup_of, users_of};
use crate::core::shared_memory::SealedRegion;
use crate::core::socket::Socket;
use crate::rdma::devices::has_a_device_open;
use crate::rdma::gate::REGISTER;
use crate::rdma::gate::region::Region;
use crate::rdma::senders::describe;

/// As in `cordon helper keeper`.
pub const HELPER: &str = "keeper";
/// Its two paths are not arguments, since they need not be UTF-8, and so that `pkill -f cordon`
/// leaves it.
pub const SOCKET_VARIABLE: &str = "CORDON_KEEPER_SOCKET";
pub const FOLDER_VARIABLE: &str = "CORDON_KEEPER_FOLDER";
/// The first byte from the next daemon, where a gate sends [`REGISTER`].
pub const TAKE_OVER: u8 = 128;

const TICK: Duration = Duration::from_millis(250);
/// By then the daemon has saved a process's last counts. It must be less than the minute for which
/// the jobs' ledger remembers the process, or the next daemon would count them again.
const KEPT_AFTER_EXIT: Duration = Duration::from_secs(30);
/// Enough for a restart or an upgrade.
const WAIT_AFTER_STOP: Duration = Duration::from_secs(120);
/// A new daemon that has not taken over by then has no state folder.
const WAIT_FOR_SUCCESSOR: Duration = Duration::from_secs(20);
const MOST_SILENT_CONNECTIONS: usize = 256;
/// Of the regions and exited processes that it holds, beyond which it gives out no more regions.
const MOST_PER_USER: usize = 4096;
const MOST_IN_ALL: usize = 32768;

pub fn socket_beside(daemon_socket: &Path) -> PathBuf {
    Socket::path_beside(daemon_socket, native::text(native::GATE_KEEPER_SUFFIX))
}

/// The keeper's first words are one zero byte, or else why it cannot start.
pub fn await_readiness(channel: &mut UnixStream) -> io::Result<()> {
    let mut first = [0];
    channel.read_exact(&mut first)?;
    if first == [0] {
        return Ok(());
    }
    let reason = io::read_to_string(first.chain(channel))?;
    Err(io::Error::other(reason))
}

/// The helper's whole life. Its stdin is the channel from the daemon.
pub fn run() -> io::Result<()> {
    let mut channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    match Keeper::new(channel.try_clone()?) {
        Ok(keeper) => {
            channel.write_all(&[0])?;
            keeper.serve()
        }
        Err(error) => write!(channel, "{error}"),
    }
}

struct Keeper {
    channel: UnixStream,
    socket: Socket,
    /// Connections that have yet to say what they want.
    silent: VecDeque<UnixStream>,
    signals: SignalFd,
    state_dir: PathBuf,
    daemon_socket: PathBuf,
    own_daemons_socket: Option<(u64, i64)>,

    processes: KeptProcesses,
    /// Those that have asked the keeper itself, and so may be unknown to its daemon.
    registered: FxHashSet<ProcessId>,
    exits: FxHashMap<ProcessId, Instant>,
    /// By user, what counts against [`MOST_PER_USER`].
    held: FxHashMap<u32, usize>,
    /// The cgroups of the jobs that are sure to end, and have not.
    jobs: FxHashSet<String>,
    cgroups: Option<Cgroups>,

    is_orphan: bool,
    /// Another daemon has bound the socket.
    has_successor: bool,
    /// It does not stay an orphan past this.
    deadline: Option<Instant>,
}

/// Differs for each daemon that binds the path.
fn identify(socket: &Path) -> Option<(u64, i64)> {
    let file = fs::metadata(socket).ok()?;
    Some((file.ino(), file.mtime_nsec()))
}

fn is_readable(fd: BorrowedFd) -> bool {
    let mut fds = [PollFd::new(fd, PollFlags::POLLIN)];
    ppoll(&mut fds, Some(Duration::ZERO.into()), None) == Ok(1)
}

impl Keeper {
    fn new(channel: UnixStream) -> io::Result<Self> {
        let path_in = |variable| {
            let path = env::var_os(variable).map(PathBuf::from);
            path.ok_or(io::ErrorKind::InvalidInput)
        };
        let daemon_socket = path_in(SOCKET_VARIABLE)?;
        let stops = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
        stops.thread_block()?;
        prctl::set_name(c"gate-keeper")?;
        allow_most_files()?;

        let socket = Socket::bind(&socket_beside(&daemon_socket), "stop it");
        Ok(Self {
            channel,
            socket: socket.map_err(io::Error::other)?,
            silent: VecDeque::new(),
            signals: SignalFd::with_flags(&stops, SfdFlags::SFD_NONBLOCK)?,
            state_dir: path_in(FOLDER_VARIABLE)?,
            own_daemons_socket: identify(&daemon_socket),
            daemon_socket,
            processes: KeptProcesses::default(),
            registered: FxHashSet::default(),
            exits: FxHashMap::default(),
            held: FxHashMap::default(),
            jobs: FxHashSet::default(),
            cgroups: Cgroups::find().ok(),
            is_orphan: false,
            has_successor: false,
            deadline: None,
        })
    }

    fn serve(mut self) -> io::Result<()> {
        let mut next_tick = Instant::now();
        loop {
            self.sleep(next_tick);
            let was_orphan = self.is_orphan;
            self.follow_daemon()?;
            if let Some(successor) = self.answer_requests() {
                self.follow_daemon()?;
                return self.hand_over(&successor);
            }
            // While its daemon runs it stays, since a file from now would be out of date.
            if self.signals.read_signal()?.is_some() {
                self.leave_within(Duration::ZERO);
                next_tick = Instant::now();
            }
            if Instant::now() < next_tick && self.is_orphan == was_orphan {
                continue;
            }

            next_tick = Instant::now() + TICK;
            self.tick();
            if self.is_orphan && self.finish() {
                return Ok(());
            }
            if self.is_orphan != was_orphan {
                // A daemon that stops in order waits for this, and one that was killed has gone.
                let _ = self.channel.shutdown(std::net::Shutdown::Both);
            }
        }
    }

    fn sleep(&self, until: Instant) {
        let mut sources = vec![self.signals.as_fd(), self.socket.listener.as_fd()];
        sources.extend((!self.is_orphan).then(|| self.channel.as_fd()));
        sources.extend(self.silent.iter().map(AsFd::as_fd));
        let readable = |fd| PollFd::new(fd, PollFlags::POLLIN);
        let mut fds: Vec<_> = sources.into_iter().map(readable).collect();
        let timeout = until.saturating_duration_since(Instant::now());
        // Whatever ends the wait, all is looked at.
        let _ = ppoll(&mut fds, Some(timeout.into()), None);
    }

    fn leave_within(&mut self, wait: Duration) {
        let deadline = Instant::now() + wait;
        self.deadline = Some(self.deadline.unwrap_or(deadline).min(deadline));
    }

    fn follow_daemon(&mut self) -> io::Result<()> {
        while !self.is_orphan && is_readable(self.channel.as_fd()) {
            match transfer::receive(&self.channel) {
                Ok(Some(KeeperMessage::Process(process))) => self.keep(*process),
                Ok(Some(KeeperMessage::Job(cgroup))) => drop(self.jobs.insert(cgroup)),
                Ok(Some(KeeperMessage::SavedAllBut(unsaved))) => self.forget_all_but(unsaved),
                Ok(Some(KeeperMessage::Stop)) => self.leave_within(WAIT_AFTER_STOP),
                // A daemon that is killed in mid-message had not yet given that region out.
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
                Ok(None) | Err(_) => self.is_orphan = true,
            }
        }
        Ok(())
    }

    fn forget_all_but(&mut self, unsaved: Vec<ProcessId>) {
        let mut kept = self.registered.clone();
        kept.extend(unsaved);
        self.processes.by_id.retain(|id, _| kept.contains(id));
        self.exits.retain(|id, _| kept.contains(id));
    }

    fn keep(&mut self, mut process: KeptProcess) {
        if !process.regions.is_empty() {
            process.is_holder = process.is_holder || has_a_device_open(process.pid());
        }
        if let Some(job) = process.sender.cgroup.as_deref().map(JobId::of)
            && job.kind.has_unique_path()
        {
            self.jobs.insert(job.cgroup);
        }
        *self.held.entry(process.quota_user).or_default() += 1;
        self.processes.add(process);
    }

    /// Gives the next daemon's connection, if it has come.
    fn answer_requests(&mut self) -> Option<UnixStream> {
        let arrivals = self.socket.listener.incoming().map_while(io::Result::ok);
        self.silent.extend(arrivals.take(MOST_SILENT_CONNECTIONS));

        let mut successor = None;
        for mut connection in mem::take(&mut self.silent) {
            if !is_readable(connection.as_fd()) {
                self.silent.push_back(connection);
                continue;
            }
            let mut request = [0];
            let (Ok(1), Ok(peer)) = (
                connection.read(&mut request),
                getsockopt(&connection, sockopt::PeerCredentials),
            ) else {
                continue;
            };
            if request == [TAKE_OVER] && peer.uid() == Uid::effective().as_raw() {
                successor = Some(connection);
            } else if request == [REGISTER] {
                // The gate takes a closed connection for a refusal, and counts in its own memory.
                self.register(&connection, peer.pid() as u32, peer.uid());
            }
        }
        let excess = self.silent.len().saturating_sub(MOST_SILENT_CONNECTIONS);
        self.silent.drain(..excess);
        successor
    }

    fn register(&mut self, connection: &UnixStream, pid: u32, uid: u32) -> Option<()> {
        // A connection can outlive its process, whose pid may then be another user's.
        let sender =
            describe(pid).filter(|_| users_of(pid).is_some_and(|all| all.contains(uid)))?;
        let user = answerable_user(pid, uid)?;
        if self.held.get(&user) >= Some(&MOST_PER_USER)
            || self.held.values().sum::<usize>() >= MOST_IN_ALL
        {
            return None;
        }
        let memory = SealedRegion::create(Region::NAME, Region::SIZE).ok()?;
        let mut process = KeptProcess::new(sender.process?, sender, user);
        process.regions.push(KeptRegion::offer(&memory));
        self.registered.insert(process.id);
        self.keep(process);
        memory.send(connection.as_fd(), &[0]).ok()
    }

    fn tick(&mut self) {
        let socket = identify(&self.daemon_socket);
        if self.is_orphan && socket.is_some() && socket != self.own_daemons_socket {
            // The processes move to that daemon's regions, so those here may not be their last.
            self.has_successor = true;
            self.leave_within(WAIT_FOR_SUCCESSOR);
        }
        if self.has_successor {
            return;
        }

        self.held.clear();
        for (process, names) in self.processes.iter_mut() {
            process.follow(names);
            if process.has_exited {
                self.exits.entry(process.id).or_insert_with(Instant::now);
            } else if self.is_orphan
                && let Some(cgroup) = cgroup_of(process.pid())
            {
                process.sender.cgroup = Some(cgroup);
            }
            *self.held.entry(process.quota_user).or_default() += process.regions.len().max(1);
        }
        if !self.is_orphan {
            let is_saved = |_: &ProcessId, at: &mut Instant| at.elapsed() >= KEPT_AFTER_EXIT;
            for (id, _) in self.exits.extract_if(is_saved) {
                self.processes.by_id.remove(&id);
                self.registered.remove(&id);
            }
        }
        let cgroups = self.cgroups.as_ref();
        self.jobs
            .retain(|job| cgroups.is_some_and(|cgroups| !cgroups.is_empty(job)));
    }

    /// Saves the totals if there is nothing more to wait for, and returns whether to exit.
    fn finish(&mut self) -> bool {
        if !self.socket.is_in_place() || !self.state_dir.exists() {
            return true;
        }
        let is_overdue = self.deadline.is_some_and(|at| Instant::now() >= at);
        let have_all_exited = self.exits.len() == self.processes.by_id.len();
        let awaits_more = !have_all_exited || !self.jobs.is_empty();
        if awaits_more && !is_overdue {
            return false;
        }

        for (process, names) in self.processes.iter_mut() {
            process.close(names);
        }
        let processes: Vec<_> = self.processes.by_id.values().collect();
        // With a full disk it stays, since the next daemon can still take them from here.
        processes.is_empty() || transfer::save(&self.state_dir, processes).is_ok() || is_overdue
    }

    fn hand_over(self, successor: &UnixStream) -> io::Result<()> {
        drop(self.socket);
        let processes = self.processes.by_id.into_values().map(KeeperMessage::from);
        let jobs = self.jobs.into_iter().map(KeeperMessage::Job);
        for message in processes.chain(jobs) {
            transfer::send(successor, &message)?;
        }
        Ok(())
    }
}
