//! One run of the probes over one target.
//!
//! The caller drives a session by calling [`Session::step`] in a loop. A step sleeps until a
//! probe's buffer needs draining, a signal comes, or a *round* is due. In a round, four times a
//! second, every probe delivers all that it has, and an [`Event::Tick`] says up to when the events
//! are complete.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use cordon_model::{Event, RunInfo, Target};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};

use crate::core::bpf::Context;
use crate::core::clock_steps::ClockSteps;
use crate::core::error::{Error, Result};
use crate::core::feature::{SessionOptions, Startup};
use crate::core::named_processes::ExitWatch;
use crate::core::probe::{Probe, Sink};
use crate::core::supervisor::{Supervisor, timeout_until};

/// How often everything is collected, which bounds what a crash can lose.
const ROUND: Duration = Duration::from_millis(250);
/// One census can miss a child that is born behind it, of a parent that exits ahead of it.
const CENSUS_PASSES: usize = 2;
/// A command line can be megabytes long.
const MOST_TARGET_CHARS: usize = 512;

/// Whether there is still something to observe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Running,
    /// The first processes have exited, and this many threads of their descendants have not.
    Descendants(usize),
    /// The target has ended, or a signal asked cordon to stop.
    Done,
}

/// The attached probes, and the target that they observe.
pub struct Session {
    context: Context,
    probes: Vec<Box<dyn Probe>>,
    supervisor: Supervisor,
    /// Of the running processes that the user named.
    named_exits: ExitWatch,
    opening_events: Vec<Event>,
    next_round: Instant,
    clock_steps: ClockSteps,
}

impl Session {
    /// Attaches the probes, then starts the command if the target is one. Call this before starting
    /// any thread.
    pub fn start(options: SessionOptions) -> Result<Self> {
        let mut supervisor = Supervisor::with_role(options.signal_role)?;
        let context = Context::new(&options.target)?;
        let processes = &context.target.processes;
        let named_exits = ExitWatch::of(&processes.named);
        options.check_privilege()?;

        let mut startup = Startup {
            probes: Vec::new(),
            run: run_info(&options.target, &processes.named)?,
            events: Vec::new(),
        };
        if matches!(options.target, Target::Command(_)) {
            supervisor.expect_command();
        }
        for feature in options.in_attach_order() {
            feature.attach(&options.target, &context, &mut startup)?;
        }

        // Attaching can take seconds, which are no part of the run.
        context.clock.restart();
        let clock_steps = ClockSteps::watch(context.clock.clone());
        startup.run.started_unix_ns = clock_steps.started_unix_ns();
        let mut opening_events = vec![Event::Start(startup.run)];
        opening_events.extend(processes.warnings.iter().cloned().map(Event::Warning));
        opening_events.extend(startup.events);

        let mut probes = startup.probes;
        if let Target::Command(words) = &options.target {
            supervisor.launch(words, |command| {
                for probe in &mut probes {
                    probe.prepare(command)?;
                }
                Ok(())
            })?;
        }
        Ok(Self {
            context,
            probes,
            supervisor,
            named_exits,
            opening_events,
            next_round: Instant::now(),
            clock_steps,
        })
    }

    /// Waits until there is something to do, `wake` is readable or `deadline` comes, and delivers
    /// what is due.
    pub fn step(
        &mut self,
        wake: Option<BorrowedFd>,
        deadline: Option<Instant>,
        sink: Sink,
    ) -> Result<Progress> {
        self.deliver_opening_events(sink);
        let wake_times = [deadline, self.supervisor.wake_time()];
        let until = wake_times
            .into_iter()
            .flatten()
            .fold(self.next_round, Instant::min);
        let slept = self.sleep(wake, until);
        // A signal must be heard even while everything else fails.
        self.supervisor.update()?;
        slept?;
        if Instant::now() >= self.next_round {
            self.round(sink)?;
        } else {
            for probe in &mut self.probes {
                probe.drain(sink)?;
            }
        }
        self.progress()
    }

    /// Delivers all that has happened so far. One probe's error does not hold up the others, and a
    /// session can go on after it.
    pub fn round(&mut self, sink: Sink) -> Result<()> {
        self.deliver_opening_events(sink);
        let wanted = self
            .probes
            .iter()
            .filter_map(|probe| probe.round_interval());
        self.next_round = Instant::now() + wanted.min().unwrap_or(ROUND);
        if let Some(step) = self.clock_steps.check() {
            sink(Event::ClockStep(step));
        }
        let time_ns = self.context.clock.now();
        let mut first_error = Ok(());
        for probe in &mut self.probes {
            let outcome = probe.round(sink);
            first_error = first_error.and(outcome);
        }
        sink(Event::Tick { time_ns });
        first_error
    }

    /// The calls that had begun but not returned at the last round. They will be delivered when
    /// they do.
    pub fn in_flight(&self) -> Vec<Event> {
        self.probes
            .iter()
            .flat_map(|probe| probe.in_flight())
            .collect()
    }

    pub fn supervisor(&self) -> &Supervisor {
        &self.supervisor
    }

    /// Whether the target is a command or named processes, and so has an end of its own.
    pub fn follows_a_program(&self) -> bool {
        self.context.target.is_inherited()
    }

    /// Detaches everything and delivers the rest. The command, if it still runs, is left running.
    pub fn finish(mut self, sink: Sink) -> Result<Supervisor> {
        self.deliver_opening_events(sink);
        let time_ns = self.context.clock.now();
        for probe in self.probes.iter_mut().rev() {
            probe.finish(sink)?;
            self.supervisor.cleanups.extend(probe.take_cleanup());
        }
        sink(Event::Tick { time_ns });
        Ok(self.supervisor)
    }

    fn deliver_opening_events(&mut self, sink: Sink) {
        for event in self.opening_events.drain(..) {
            sink(event);
        }
    }

    fn sleep(&mut self, wake: Option<BorrowedFd>, until: Instant) -> Result<()> {
        let probes = self.probes.iter().filter_map(|probe| probe.wake_fd());
        let sources = self
            .named_exits
            .wake_fd()
            .into_iter()
            .chain(probes)
            .chain(wake)
            .chain([self.supervisor.wake_fd()]);
        let mut fds: Vec<_> = sources
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        match poll(&mut fds, timeout_until(until)) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(cause) => return Err(Error::io("wait for events")(cause)),
        }

        // A named process's descriptor, if there is one, came first.
        let first_is_ready = fds.first().and_then(PollFd::any) == Some(true);
        if first_is_ready {
            self.named_exits.advance();
        }
        Ok(())
    }

    /// As of the last step, even one that failed.
    pub fn progress(&mut self) -> Result<Progress> {
        if self.supervisor.must_stop() {
            return Ok(Progress::Done);
        }
        if !self.context.target.is_inherited()
            || self.named_exits.wake_fd().is_some()
            || self.supervisor.command_is_running()
        {
            return Ok(Progress::Running);
        }
        for _ in 0..CENSUS_PASSES {
            for probe in self.probes.iter_mut().rev() {
                if let Some(threads @ 1..) = probe.census()? {
                    return Ok(Progress::Descendants(threads));
                }
            }
        }
        Ok(Progress::Done)
    }
}

/// `found` are the processes that the target's ids turned out to stand for.
fn run_info(target: &Target, found: &[u32]) -> Result<RunInfo> {
    let mut target = target.clone();
    if let Target::Processes(named) = &mut target {
        named.pids = found.to_vec();
    }
    let system = nix::sys::utsname::uname().map_err(Error::io("read the kernel's version"))?;
    Ok(RunInfo {
        target: target.to_string().chars().take(MOST_TARGET_CHARS).collect(),
        syscalls: None,
        has_waits: false,
        source: cordon_model::RunSource::Cordon,
        started_unix_ns: 0,
        host: system.nodename().to_string_lossy().into_owned(),
        kernel: system.release().to_string_lossy().into_owned(),
        cordon_version: env!("CARGO_PKG_VERSION").to_owned(),
        part: None,
    })
}
