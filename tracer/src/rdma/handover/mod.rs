//! Keeps jobs' totals exact across the death of a daemon that has a state folder.
//!
//! A gated process goes on counting in its region while no daemon runs, and each new region begins
//! with the sum of its earlier ones (`region`). The daemon adds those up for each process
//! (`processes`) and reports the sum as a [`Lifetime`](cordon_model::rdma::Lifetime) (`reporter`),
//! from which the jobs' ledger takes whatever its records lack.
//!
//! A region goes away with the last process that holds it. So the daemon sends each one to a helper
//! process, the `keeper`, which outlives it. The next daemon takes the regions over from there. A
//! keeper that has no reason left to wait puts the sums in a file instead (`transfer`), and exits.

pub(crate) mod keeper;
mod processes;
mod region;
mod reporter;
mod transfer;

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs};

use cordon_model::rdma::{JobId, Sender};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::Uid;

use self::processes::{KeptProcess, KeptProcesses};
use self::region::KeptRegion;
pub(super) use self::reporter::LifetimeReporter;
use self::transfer::KeeperMessage;
use super::senders::start_ticks;
use crate::core::cgroup::Cgroups;
use crate::core::helper;
use crate::core::own_files::allow_most_files;
use crate::core::shared_memory::SealedRegion;
use crate::core::threads::lock;

/// A keeper that does not read or answer within this time is given up.
const KEEPER_TIMEOUT: Duration = Duration::from_secs(10);
/// systemd sets this for the processes of a unit.
const UNIT_VARIABLE: &str = "INVOCATION_ID";

/// What a daemon knows of its gated processes' whole lives.
#[derive(Default)]
pub struct Handover {
    processes: Mutex<KeptProcesses>,
    keeper: Mutex<Option<KeeperLink>>,
    /// In clock ticks since boot. A process that began by then may have posted unseen.
    counting_since: AtomicU64,
    lacks_records: AtomicBool,
    warnings: Mutex<Vec<String>>,
}

/// Tells the keeper, when it is dropped, that the daemon has stopped in order.
pub struct HandoverGuard(Arc<Handover>);

struct KeeperLink {
    child: Child,
    channel: UnixStream,
}

impl Handover {
    /// Takes over from the last daemon's keeper, and starts a new one. The caller must hold both
    /// the socket and the folder. Whatever fails is a warning, since the daemon can do without.
    pub fn start(socket: &Path, state_dir: &Path) -> HandoverGuard {
        let handover = Self::default();
        let mut inherited = Vec::new();
        if let Err(error) = take_over(socket, &mut inherited) {
            handover.warn(format!("the last daemon's keeper did not answer: {error}"));
        }
        // In this order, since a keeper writes the file before it stops listening.
        match transfer::load(state_dir) {
            Ok(saved) => inherited.extend(saved.into_iter().map(KeeperMessage::from)),
            Err(error) => handover.warn(format!("cannot read the totals that were left: {error}")),
        }

        match KeeperLink::spawn(socket, state_dir) {
            Ok(link) => *lock(&handover.keeper) = Some(link),
            Err(error) => handover.warn_of_no_keeper(&error),
        }
        for message in inherited {
            handover.tell_keeper(&message);
            if let KeeperMessage::Process(mut process) = message {
                process.inherit();
                lock(&handover.processes).add(*process);
            }
        }
        transfer::remove(state_dir);
        HandoverGuard(Arc::new(handover))
    }

    /// Call this before the process gets the region. `quota_user` is whose quotas it uses.
    pub(super) fn admit(&self, sender: &Sender, quota_user: u32, memory: &SealedRegion) {
        let Some(id) = sender.process else { return };
        let mut process = KeptProcess::new(id, sender.clone(), quota_user);
        process.began_unseen = start_ticks(id) <= self.counting_since.load(Relaxed);
        process.is_disowned = process.began_unseen && self.lacks_records.load(Relaxed);
        process.regions.push(KeptRegion::offer(memory));

        let message = KeeperMessage::from(process);
        self.tell_keeper(&message);
        if let KeeperMessage::Process(mut process) = message {
            process.close_files();
            let mut processes = lock(&self.processes);
            processes.note_passed_over(id);
            processes.add(*process);
        }
    }

    fn tell_keeper(&self, message: &KeeperMessage) {
        let mut keeper = lock(&self.keeper);
        if let Some(link) = &mut *keeper
            && let Err(error) = transfer::send(&link.channel, message)
        {
            // It would take what it has for all that there is. It may have died already.
            let _ = link.child.kill();
            let _ = link.child.wait();
            *keeper = None;
            self.warn_of_no_keeper(&error);
        }
    }

    fn warn_of_no_keeper(&self, error: &io::Error) {
        self.warn(format!(
            "the keeper does not run, so a task that ends while no daemon runs will leave a gap in \
             its job's record: {error}"
        ));
    }

    fn warn(&self, warning: String) {
        lock(&self.warnings).push(warning);
    }
}

impl HandoverGuard {
    pub fn handover(&self) -> Arc<Handover> {
        self.0.clone()
    }

    /// The cgroups of the jobs whose processes were taken over. Their records must be resumed, even
    /// if they have ended, or those processes would be counted a second time.
    pub fn inherited_jobs(&self) -> Vec<String> {
        let processes = lock(&self.0.processes);
        let senders = processes.by_id.values().map(|process| &process.sender);
        let cgroups = senders.filter_map(|sender| sender.cgroup.as_deref());
        cgroups.map(|cgroup| JobId::of(cgroup).cgroup).collect()
    }

    /// For a daemon that could not read its records, and so cannot tell what they lack.
    pub fn disown_the_past(&self) {
        self.0.lacks_records.store(true, Relaxed);
        let mut processes = lock(&self.0.processes);
        processes.by_id.retain(|_, process| !process.has_exited);
        for process in processes.by_id.values_mut() {
            process.is_disowned = true;
            self.0.tell_keeper(&process.update().into());
        }
    }

    /// Call this once the session has ended and every record is on the disk.
    pub fn note_saved(&self) {
        let unsaved = lock(&self.0.processes).by_id.keys().copied().collect();
        self.0.tell_keeper(&KeeperMessage::SavedAllBut(unsaved));
    }
}

impl Drop for HandoverGuard {
    fn drop(&mut self) {
        self.0.tell_keeper(&KeeperMessage::Stop);
        if let Some(mut link) = lock(&self.0.keeper).take() {
            // The keeper closes its end once it has either finished or decided to stay.
            let _ = link.channel.shutdown(Shutdown::Write);
            let _ = link.channel.read(&mut [0]);
        }
    }
}

impl KeeperLink {
    fn spawn(socket: &Path, state_dir: &Path) -> io::Result<Self> {
        let (mut channel, its_end) = UnixStream::pair()?;
        channel.set_read_timeout(Some(KEEPER_TIMEOUT))?;
        channel.set_write_timeout(Some(KEEPER_TIMEOUT))?;
        let mut child = helper::command(keeper::HELPER)
            .env(keeper::SOCKET_VARIABLE, std::path::absolute(socket)?)
            .env(keeper::FOLDER_VARIABLE, state_dir)
            .current_dir("/")
            .stdin(OwnedFd::from(its_end))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        if let Err(error) = keeper::await_readiness(&mut channel) {
            let _ = child.kill();
            child.wait()?;
            return Err(error);
        }

        // systemd ends all that is in the daemon's cgroup. If the keeper must stay there, it saves
        // what it has at that moment.
        if env::var_os(UNIT_VARIABLE).is_some() {
            let _ = Cgroups::find().and_then(|cgroups| cgroups.place(child.id(), "/"));
        }
        Ok(Self { child, channel })
    }
}

/// Adds all that an earlier keeper has to `inherited`, after which that keeper exits.
fn take_over(socket: &Path, inherited: &mut Vec<KeeperMessage>) -> io::Result<()> {
    let path = keeper::socket_beside(socket);
    let Ok(mut connection) = UnixStream::connect(&path) else {
        return Ok(());
    };
    let mut receive_all = || {
        if getsockopt(&connection, sockopt::PeerCredentials)?.uid() != Uid::effective().as_raw() {
            return Err(io::Error::other("it is another user's"));
        }
        allow_most_files()?;
        connection.set_read_timeout(Some(KEEPER_TIMEOUT))?;
        connection.write_all(&[keeper::TAKE_OVER])?;
        while let Some(message) = transfer::receive(&connection)? {
            inherited.push(message);
        }
        Ok(())
    };
    let outcome = receive_all();
    // A keeper that was only stuck takes this as the sign to exit, and to leave no file.
    let _ = fs::remove_file(&path);
    match outcome.as_ref().map_err(io::Error::kind) {
        // It was exiting, and has left its file.
        Err(io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe) => Ok(()),
        _ => outcome,
    }
}
