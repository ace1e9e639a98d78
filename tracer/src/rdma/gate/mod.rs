//! The gate source: reads the counts of processes that run behind the preload library.
//!
//! A gated process registers once, and is given a region of shared memory in which it adds up what
//! it posts. In each round the source reads every region, and reports what its counts have gained.
//! When a process changes cgroup, its region is read at once, so that each cgroup gets its own
//! part.

mod completions;
pub(super) mod device_names;
pub(super) mod layout;
mod moves;
mod recorder;
pub mod region;
mod registry;

use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use cordon_model::api::SOCKET_VARIABLE;
use cordon_model::rdma;
use cordon_model::{Event, ProbeState, ProbeStatus, ProcessId};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use rustc_hash::{FxHashMap, FxHashSet};

use self::completions::CompletionGains;
use self::moves::CgroupMoves;
use self::recorder::RecorderSocket;
use self::region::Tally;
pub use self::registry::{Gate, Gates};
use super::Options;
use crate::core::error::{Error, Result};
use crate::core::native;
use crate::core::preload::{Library, library};
use crate::core::probe::Sink;
use crate::core::process::is_pid_free;
use crate::core::socket::Socket;
use crate::core::target::TargetFilter;

pub const LIBRARY: Library = library!("gate");
const STATUS_NAME: &str = "rdma/gate";
/// The first byte of a gate's connection to the daemon is one of these.
pub const REGISTER: u8 = native::GATE_REGISTER as u8;
pub const WAKE: u8 = native::GATE_WAKE as u8;

/// How many cells that have gained a daemon reads for one user in a round. Counts are cumulative,
/// so the rest can wait, and the regions that have waited longest go first.
const EFFORT_PER_USER: usize = 65536;
/// This many cells that have not gained cost as much as one that has.
const IDLE_CELLS_PER_GAIN: usize = 32;

/// Whether the gate is the source that counts a device.
type CountsDevice<'a> = &'a dyn Fn(&str) -> bool;

/// Who answers a gated process when it registers.
#[derive(Clone)]
pub enum Registrar {
    /// The session, on a socket of its own, as under `record` and `top`.
    Session,
    /// The daemon, on its API's socket. The session only counts the gates that it admits.
    Daemon(Arc<Gates>),
}

/// Turns the counts in gates' regions into events.
pub(super) struct GateSource {
    gates: Arc<Gates>,
    role: GateRole,
    /// The daemon's socket.
    socket: PathBuf,
    /// Tried once, when the first process registers. Without it, a move is noticed within a round.
    moves: Option<Result<CgroupMoves>>,
    readiness: Epoll,
    /// Admitted, and not yet watched for moves.
    arrived: Vec<u32>,

    round: u64,
    /// By the gate's serial number.
    reads: FxHashMap<u64, LastRead>,
    /// By user, in this round.
    efforts: FxHashMap<u32, usize>,
    /// The pids of the gates that this round had no effort left for.
    unread: FxHashSet<u32>,
    /// Processes that have sent, and whose exit is still to be reported, with their pids.
    senders: FxHashMap<ProcessId, u32>,
    has_warned_of_ucx: bool,
}

enum GateRole {
    Daemon,
    /// A session that admits gates itself, once it needs them.
    Recorder {
        starts_command: bool,
        listener: Option<Result<RecorderSocket>>,
    },
}

#[derive(Default)]
struct LastRead {
    tally: Tally,
    round: u64,
}

impl GateSource {
    pub fn new(
        options: &Options,
        target_filter: &TargetFilter,
        starts_command: bool,
    ) -> Result<Self> {
        let (gates, role) = match &options.registrar {
            Registrar::Daemon(gates) => (gates.clone(), GateRole::Daemon),
            Registrar::Session => {
                let role = GateRole::Recorder {
                    starts_command,
                    listener: None,
                };
                (Gates::new(target_filter.clone(), None)?, role)
            }
        };
        let readiness =
            Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).map_err(Error::io("create an epoll"))?;
        wake_for(&readiness, &gates.arrivals())?;
        Ok(Self {
            gates,
            role,
            socket: options.socket.clone(),
            moves: None,
            readiness,
            arrived: Vec::new(),
            round: 1,
            reads: FxHashMap::default(),
            efforts: FxHashMap::default(),
            unread: FxHashSet::default(),
            senders: FxHashMap::default(),
            has_warned_of_ucx: false,
        })
    }

    pub fn wake_fd(&self) -> BorrowedFd<'_> {
        let Epoll(fd) = &self.readiness;
        fd.as_fd()
    }

    /// Starts to admit gated processes, unless the daemon does that or it has been tried.
    pub fn listen(&mut self) {
        let GateRole::Recorder {
            starts_command,
            listener: listener @ None,
        } = &mut self.role
        else {
            return;
        };
        let bound = if *starts_command {
            RecorderSocket::private()
        } else {
            RecorderSocket::beside(&self.socket)
        };
        *listener = Some(watched_by(&self.readiness, bound));
        self.watch_moves();
    }

    fn listener(&self) -> Option<&RecorderSocket> {
        match &self.role {
            GateRole::Recorder { listener, .. } => listener.as_ref()?.as_ref().ok(),
            GateRole::Daemon => None,
        }
    }

    /// If not, it would take the one socket beside the daemon's, which another session may need.
    pub fn has_socket_of_its_own(&self) -> bool {
        !matches!(
            self.role,
            GateRole::Recorder {
                starts_command: false,
                ..
            }
        )
    }

    fn is_daemon(&self) -> bool {
        matches!(self.role, GateRole::Daemon)
    }

    /// Puts a command behind the gate.
    pub fn prepare(&mut self, command: &mut Command) -> Result<()> {
        if self.is_daemon() {
            command.env(SOCKET_VARIABLE, Socket::path_for_command(&self.socket)?);
            self.watch_moves();
        }
        self.invite(command);
        LIBRARY.inject(command)
    }

    /// Leads here the gates that a command starts by itself, as with `cordon run`.
    pub fn invite(&self, command: &mut Command) {
        if let Some(listener) = self.listener() {
            listener.prepare(command);
        }
    }

    /// `None` while no gate could register.
    pub fn status(&self) -> Option<ProbeStatus> {
        if let GateRole::Recorder { listener, .. } = &self.role
            && let Err(error) = listener.as_ref()?
        {
            return Some(ProbeStatus::new(
                STATUS_NAME,
                ProbeState::Failed,
                error.to_string(),
            ));
        }
        let detail = String::from("for programs started with `cordon run`");
        Some(ProbeStatus::new(STATUS_NAME, ProbeState::Active, detail))
    }

    fn watch_moves(&mut self) {
        if self.moves.is_none() {
            self.moves = Some(watched_by(&self.readiness, CgroupMoves::attach()));
        }
    }

    /// Takes in new processes, and gives their pids. It comes before each [`drain`](Self::drain)
    /// and [`round`](Self::round).
    pub fn admit(&mut self) -> &[u32] {
        if let Some(listener) = self.listener() {
            listener.admit(&self.gates);
        }
        self.arrived.extend(self.gates.take_arrivals());
        &self.arrived
    }

    /// Splits the counts of the processes that have changed cgroup.
    pub fn drain(&mut self, counts: CountsDevice, sink: Sink) {
        // A new process may have moved before the kernel began to watch it.
        let mut moved: FxHashSet<u32> = self.arrived.drain(..).collect();
        if !moved.is_empty() {
            self.watch_moves();
        }
        if let Some(Ok(moves)) = &mut self.moves {
            for &pid in &moved {
                moves.watch(pid);
            }
            moved.extend(moves.take());
        }

        for pid in moved {
            for gate in self.gates.of_process(pid) {
                self.read(&gate, counts, sink);
                self.gates.relocate(&gate);
            }
        }
    }

    /// Reads every gate, and lets go of those that are finished.
    pub fn round(&mut self, counts: CountsDevice, sink: Sink) {
        self.drain(counts, sink);
        self.gates.renew();
        self.efforts.clear();
        self.unread.clear();
        self.round += 1;

        let mut gates = self.gates.all();
        gates.sort_by_cached_key(|gate| self.reads.get(&gate.serial).map(|read| read.round));
        for gate in gates {
            // Asked first, so that the read below is known to be the last.
            let exited = is_pid_free(gate.pid);
            let is_finished = exited || gate.is_superseded();
            let was_read = self.read(&gate, counts, sink);
            if was_read && is_finished {
                self.gates.remove(&gate);
                self.reads.remove(&gate.serial);
            }
            match &mut self.moves {
                Some(Ok(moves)) if exited => moves.forget(gate.pid),
                Some(Ok(_)) => {}
                _ => self.gates.relocate(&gate),
            }
        }
        self.report_departures(sink);
    }

    /// Whether the last round left none of the process's gates for later.
    pub fn has_read(&self, pid: u32) -> bool {
        !self.unread.contains(&pid)
    }

    fn report_departures(&mut self, sink: Sink) {
        // How much each of these processes sent is unknown, so it stands for one event.
        report_loss(self.gates.take_missed(), sink);

        let is_gone = |pid: u32| self.gates.of_process(pid).is_empty() && is_pid_free(pid);
        for (process, _) in self.senders.extract_if(|_, pid| is_gone(*pid)) {
            sink(Event::Rdma(rdma::Event::SenderExit(process)));
        }
    }

    /// Returns false, and reads nothing, if the gate's user has used up its effort in this round.
    fn read(&mut self, gate: &Gate, counts: CountsDevice, sink: Sink) -> bool {
        let is_rationed = self.is_daemon();
        let effort = self.efforts.entry(gate.uid).or_default();
        if is_rationed && *effort >= EFFORT_PER_USER {
            self.unread.insert(gate.pid);
            return false;
        }
        let last_read = self.reads.entry(gate.serial).or_default();
        last_read.round = self.round;

        // What a process sends outside the target is read too, so that it is never counted later.
        let sender = gate.sender();
        let mut completions = CompletionGains::default();
        let mut report = |event, sender: &rdma::Sender| {
            if let Some(process) = sender.process {
                self.senders.insert(process, gate.pid);
            }
            sink(Event::Rdma(event));
        };
        let uncounted = gate.region.read(&mut last_read.tally, &mut |gain| {
            *effort += 1;
            let Some(sender) = &sender else { return };
            if completions.take(&gain) {
                return;
            }
            let Some(event) = gain.event(sender) else {
                return;
            };
            if matches!(&event, rdma::Event::Traffic(traffic) if !counts(&traffic.device)) {
                return;
            }
            report(event, sender);
        });
        if let Some(sender) = &sender {
            for event in completions.into_events(sender) {
                report(event, sender);
            }
        }
        *effort += last_read.tally.cells() / IDLE_CELLS_PER_GAIN;

        if sender.is_some() {
            report_loss(uncounted, sink);
            self.warn_of_unknown_ucx(gate, sink);
        }
        true
    }

    fn warn_of_unknown_ucx(&mut self, gate: &Gate, sink: Sink) {
        if !self.has_warned_of_ucx && gate.region.has_unknown_ucx() {
            self.has_warned_of_ucx = true;
            sink(Event::Warning(format!(
                "process {} has a UCX that the gate does not know, \
                 so its mlx5 transports are neither counted nor limited",
                gate.pid
            )));
        }
    }
}

fn report_loss(events: u64, sink: Sink) {
    if events > 0 {
        sink(Event::Lost { events, threads: 0 });
    }
}

fn wake_for(readiness: &Epoll, source: &impl AsFd) -> Result<()> {
    let readable = EpollEvent::new(EpollFlags::EPOLLIN, 0);
    readiness
        .add(source, readable)
        .map_err(Error::io("watch for gates"))
}

fn watched_by<T: AsFd>(readiness: &Epoll, source: Result<T>) -> Result<T> {
    let source = source?;
    wake_for(readiness, &source)?;
    Ok(source)
}
