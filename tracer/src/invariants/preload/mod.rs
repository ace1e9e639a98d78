//! Checks a command's pthread locks through the library in `tracer/preload/locks`. It needs no
//! privilege.
//!
//! Each program of the command gets the [`channel`] from the [`server`] as it starts, and registers
//! by writing an event there. So does the child of each fork. A program also announces each exec,
//! so that [`pending_execs`] can name those that ran without the library.

mod aside;
mod channel;
mod pending_execs;
mod process;
mod server;

use std::os::fd::BorrowedFd;
use std::process::Command;
use std::time::{Duration, Instant};

use cordon_model::Event;
use cordon_model::invariants::{Ending, Space};
use rustc_hash::FxHashMap;

use super::events::{self, split};
use super::name_cache::NameCache;
use super::runtimes::RuntimeFinder;
use super::waits::Newcomers;
use crate::core::abi;
use crate::core::error::{Error, Result};
use crate::core::preload::{Library, library};
use crate::core::probe::{Probe, Sink};
use crate::core::process::ProcessHandle;
use crate::core::symbols::Mapping;
use channel::ChannelReader;
use pending_execs::PendingExecs;
use process::PreloadedProcess;
use server::ChannelServer;

pub const LIBRARY: Library = library!("locks");
/// Nothing reports a fork that fails, so the wait for its child has an end.
const FORK_TIMEOUT: Duration = Duration::from_millis(500);
const WHY_UNCHECKED: &str = "did not load the library: it may be static, setuid or 32-bit, \
                             have its own network namespace, have been given a new environment, \
                             have inherited a seccomp filter, \
                             or run as another user than a cordon that is not root";

/// Reads what the preload library reports from all the processes of a command.
pub struct PreloadProbe {
    server: ChannelServer,
    reader: ChannelReader,
    /// Kept for its allocation.
    buffer: Vec<u64>,
    names: NameCache,
    /// By the number that each has taken from the channel.
    processes: FxHashMap<u32, PreloadedProcess>,
    pending_execs: PendingExecs,
    newcomers: Newcomers,
    runtimes: RuntimeFinder,
    /// False if the command is already known not to load the library.
    expects_command: bool,
    /// The command's name, until a program registers.
    pending_command: Option<String>,
    programs: u64,
    reported_programs: u64,
    /// Since when only a fork that is under way has kept the session going.
    awaiting_fork_since: Option<Instant>,
}

impl PreloadProbe {
    pub fn new(
        expects_command: bool,
        newcomers: Newcomers,
        runtimes: RuntimeFinder,
    ) -> Result<Self> {
        let server = ChannelServer::start().map_err(Error::io("open a channel to the command"))?;
        Ok(Self {
            reader: server.channel().reader(),
            server,
            buffer: Vec::new(),
            names: NameCache::default(),
            processes: FxHashMap::default(),
            pending_execs: PendingExecs::default(),
            newcomers,
            runtimes,
            expects_command,
            pending_command: None,
            programs: 0,
            reported_programs: 0,
            awaiting_fork_since: None,
        })
    }

    fn read(&mut self, sink: Sink) {
        let mut buffer = std::mem::take(&mut self.buffer);
        let is_intact = self.reader.take_events(&mut buffer);
        // Before the events, since any of them may follow the loss.
        let lost = self.reader.take_losses();
        if lost > 0 {
            report_loss(lost, sink);
        }

        let mut rest: &[u8] = bytemuck::cast_slice(&buffer);
        while let Some((event, after)) = split::<abi::lock_event>(rest)
            && let Some((padded, after)) = after.split_at_checked(padded_size(&event))
        {
            self.handle(&event, &padded[..event.size.into()], sink);
            rest = after;
        }

        if !is_intact || !rest.is_empty() {
            report_loss(1, sink);
            sink(events::unchecked(
                "part of the run, since a program overwrote the memory that it shares with cordon",
            ));
        }
        self.buffer = buffer;
    }

    fn handle(&mut self, event: &abi::lock_event, payload: &[u8], sink: Sink) {
        let pid = event.value as u32;
        if u32::from(event.kind) == abi::LOCK_EVENT_MAPS {
            self.notice_runtimes(event.process, payload);
        }
        match u32::from(event.kind) {
            abi::LOCK_EVENT_PROCESS => {
                if let Some((info, _)) = split(payload) {
                    self.register(event, info, sink);
                }
            }
            abi::LOCK_EVENT_EXEC => {
                if let Some(earlier) = self.pending_execs.announce(pid, abi::text(payload)) {
                    self.report_unchecked(&earlier, sink);
                }
            }
            abi::LOCK_EVENT_SPAWNED => self.pending_execs.announce_late(pid, abi::text(payload)),
            abi::LOCK_EVENT_STOOD_ASIDE => {
                let what = aside::describe(&abi::text(payload), event.value);
                sink(events::unchecked(what));
                // It is watched for hangs even if it ends before the first look.
                sink(events::watching_waits());
                sink(events::no_locks_to_watch("the library stood aside"));
            }
            abi::LOCK_EVENT_EXEC_FAILED => self.pending_execs.cancel(pid),
            _ => {
                if let Some(process) = self.processes.get_mut(&event.process)
                    && let Some(step) = process.handle(event, payload, &mut self.names)
                {
                    sink(events::step(step));
                }
            }
        }
    }

    fn register(&mut self, event: &abi::lock_event, info: abi::process_info, sink: Sink) {
        // The spaces of the BPF programs have a pid in these bits, so zeroes keep the two apart.
        let space = Space(u64::from(event.process) << abi::PID_BITS);
        let process = PreloadedProcess::new(space, info);
        if let Some(handle) = process.handle {
            self.newcomers.add(handle.pid());
        }

        if event.value != u64::from(abi::STARTED_BY_FORK) {
            self.pending_execs.register(info.pid);
            self.pending_command = None;
            self.programs += u64::from(event.value == u64::from(abi::STARTED_BY_EXEC));
            if process.handle.is_some() {
                // The exec has replaced the program that the process ran before.
                self.end_processes(|_, old| old.handle == process.handle, sink);
            }
        }
        self.processes.insert(event.process, process);
    }

    fn notice_runtimes(&self, process: u32, maps: &[u8]) {
        let handle = self
            .processes
            .get(&process)
            .and_then(|process| process.handle);
        for mapping in Mapping::parse_all(maps) {
            self.runtimes
                .notice_mapping(&mapping, handle.map(ProcessHandle::pid));
        }
    }

    fn report_unchecked(&self, program: &str, sink: Sink) {
        self.runtimes.notice_program(program.as_ref());
        sink(events::unchecked(format!(
            "{program}, which {WHY_UNCHECKED}"
        )));
    }

    fn end_processes(&mut self, has_ended: impl Fn(u32, &PreloadedProcess) -> bool, sink: Sink) {
        let ended = self
            .processes
            .extract_if(|&number, process| has_ended(number, process));
        for (_, process) in ended {
            sink(events::end(process.space, Ending::Cut));
        }
    }

    fn report_programs(&mut self, sink: Sink) {
        if self.reported_programs == self.programs {
            return;
        }
        self.reported_programs = self.programs;

        let programs = match self.programs {
            1 => "1 program".into(),
            count => format!("{count} programs"),
        };
        let detail = format!("the pthread locks of {programs}, by the preload library");
        sink(events::active("preload", detail));
    }

    fn is_any_running(&self) -> bool {
        let registered = self.processes.values().filter_map(|process| process.handle);
        let pending = self.pending_execs.pids().map(ProcessHandle::of);
        registered.chain(pending).any(ProcessHandle::is_running)
    }

    /// Whether a child may yet register, although its parent has gone.
    fn is_awaiting_fork(&mut self) -> bool {
        if self.server.channel().forks_under_way() == 0 {
            return false;
        }
        let since = self.awaiting_fork_since.get_or_insert_with(Instant::now);
        since.elapsed() < FORK_TIMEOUT
    }
}

impl Probe for PreloadProbe {
    fn prepare(&mut self, command: &mut Command) -> Result<()> {
        if self.expects_command {
            self.pending_command = Some(command.get_program().to_string_lossy().into_owned());
        }
        self.server.advertise_to(command);
        aside::advertise_filters(command);
        LIBRARY.inject(command)
    }

    fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.server.wake_fd())
    }

    fn drain(&mut self, sink: Sink) -> Result<()> {
        self.server.acknowledge();
        self.read(sink);
        Ok(())
    }

    fn round(&mut self, sink: Sink) -> Result<()> {
        // The processes that have exited are found first: all that they wrote is then in the ring.
        let exited: Vec<u32> = self
            .processes
            .iter()
            .filter(|(_, process)| process.has_exited())
            .map(|(&number, _)| number)
            .collect();
        self.drain(sink)?;
        self.end_processes(|number, _| exited.contains(&number), sink);
        self.report_programs(sink);
        Ok(())
    }

    fn finish(&mut self, sink: Sink) -> Result<()> {
        self.round(sink)?;
        self.end_processes(|_, _| true, sink);
        if let Some(command) = self.pending_command.take() {
            self.report_unchecked(&command, sink);
        }
        for program in self.pending_execs.take_all() {
            self.report_unchecked(&program, sink);
        }
        Ok(())
    }

    /// Counts one for all. A child whose registration is still in the ring counts too.
    fn census(&mut self) -> Result<Option<usize>> {
        if self.is_any_running() {
            self.awaiting_fork_since = None;
            return Ok(Some(1));
        }
        let goes_on = self.is_awaiting_fork() || self.reader.has_unread();
        Ok(Some(if goes_on { 1 } else { 0 }))
    }
}

/// The bytes from the end of an event to the start of the next.
fn padded_size(event: &abi::lock_event) -> usize {
    usize::from(event.size).next_multiple_of(abi::CHANNEL_ALIGNMENT as usize)
}

fn report_loss(events: u64, sink: Sink) {
    events::pass_loss(Event::Lost { events, threads: 0 }, sink);
}
