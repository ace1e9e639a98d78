//! The daemon's rotating recordings.
//!
//! The collector's thread gathers the events that are worth keeping, and once a second hands them
//! to a thread that does all the work on files. Neither ever waits for the other. If the disk is
//! full or stuck, those seconds are dropped, and the next that can be written begins a new file.
//!
//! A file must open alone, so it begins with an *opening*: the run, the probes, and how RDMA
//! stands. The collector's side keeps that up to date, since it alone sees every event, and
//! attaches it to a second whenever the writer has asked for one.
//!
//! System calls are left out. A busy host makes more of them in a minute than the budget holds.

mod batch;
mod disk;
mod names;
mod writer;

use std::io;
use std::mem;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::time::Duration;

use cordon_analysis::RdmaStanding;
use cordon_model::{ClockStep, Event, NS_PER_SECOND, ProbeState, ProbeStatus, RunInfo, RunPart};
use cordon_tracer::core::threads::spawn_without_signals;
use cordon_tracer::syscalls;

use batch::{RecordingOpening, SecondBatch};
pub use names::time_in_name;
pub(crate) use names::{FOLDER_NAME, NAME_ENDING, start_in_name};
use writer::RotationWriter;

/// The name of the probe status that stands for the daemon's recordings.
pub(crate) const RECORDING_STATUS: &str = "recording";

/// How far the disk may fall behind.
const QUEUED_SECONDS: usize = 30;
/// An idle host writes a tick this often, to show that the daemon was up.
const IDLE_TICK_NS: u64 = 2 * NS_PER_SECOND;
/// Every tick is written for this long after an event, so that a replay's rates fall to 0 in time.
const SETTLING_NS: u64 = 2 * NS_PER_SECOND;
const HEALTH_INTERVAL_NS: u64 = 60 * NS_PER_SECOND;
const MOST_WARNINGS_RESTATED: usize = 32;
/// How long a daemon that is stopping waits for the disk.
const FINISH_TIMEOUT: Duration = Duration::from_secs(10);

/// The collector's side of the rotating recordings.
pub struct Rotation {
    seconds: SyncSender<SecondBatch>,
    statuses: Receiver<ProbeStatus>,
    wants_opening: Arc<AtomicBool>,
    /// The last second could not be queued.
    is_dropping: bool,
    /// As of the last second that was handed over.
    standing: RunStanding,
    /// The rounds since then, with their ticks, and the round that has yet to end.
    rounds: Vec<Event>,
    round: Vec<Event>,
    handed_until_ns: u64,
    last_tick_ns: u64,
    last_event_ns: u64,
    next_health_ns: u64,
    /// The clock has been set since the last second that was handed over.
    step: Option<ClockStep>,
}

impl Rotation {
    /// The smallest budget that holds a few files.
    pub const SMALLEST_BUDGET: u64 = 16 << 10;

    /// Keeps about `budget_bytes` of recordings below `state_dir`. Trouble with the folder is no
    /// error here: it shows as the status of a probe, and is tried again each second.
    pub fn start(state_dir: &Path, budget_bytes: u64) -> io::Result<Self> {
        let (seconds, inbox) = sync_channel(QUEUED_SECONDS);
        let (outbox, statuses) = channel();
        let wants_opening = Arc::new(AtomicBool::new(true));
        let (folder, asks) = (state_dir.join(FOLDER_NAME), wants_opening.clone());
        spawn_without_signals("recordings", move || {
            RotationWriter::new(folder, budget_bytes, asks, outbox).run(inbox);
        })?;
        Ok(Self {
            seconds,
            statuses,
            wants_opening,
            is_dropping: false,
            standing: RunStanding::default(),
            rounds: Vec::new(),
            round: Vec::new(),
            handed_until_ns: 0,
            last_tick_ns: 0,
            last_event_ns: 0,
            next_health_ns: 0,
            step: None,
        })
    }

    pub fn write(&mut self, event: &Event) {
        match event {
            Event::Start(run) => self.standing.start(run),
            Event::Tick { time_ns } => self.end_round(*time_ns),
            Event::ClockStep(step) => {
                self.hand_over();
                self.standing.run.started_unix_ns = step.started_unix_ns;
                self.step = Some(*step);
            }
            Event::Health(_) if self.last_tick_ns >= self.next_health_ns => {
                self.next_health_ns = self.last_tick_ns + HEALTH_INTERVAL_NS;
                self.round.push(event.clone());
            }
            Event::Probe(probe) if probe.name == syscalls::FEATURE.name => {
                let detail = "the daemon's rotating recordings keep no system calls";
                let status = ProbeStatus::new(&probe.name, ProbeState::Absent, detail);
                self.round.push(Event::Probe(status));
            }
            Event::Rdma(_)
            | Event::Invariant(_)
            | Event::Probe(_)
            | Event::Warning(_)
            | Event::Lost { .. } => {
                self.round.push(event.clone());
            }
            _ => {}
        }
    }

    /// The status of the recordings, if it has changed or the disk is stuck.
    pub fn take_status(&mut self) -> Option<ProbeStatus> {
        let latest = self.statuses.try_iter().last();
        if self.is_dropping {
            let detail = "nothing is being recorded, since the disk does not take what is written";
            return Some(ProbeStatus::new(
                RECORDING_STATUS,
                ProbeState::Failed,
                detail,
            ));
        }
        latest
    }

    /// Writes the rest, and marks the last file as complete.
    pub fn finish(mut self) {
        if !self.round.is_empty() {
            self.end_round(self.last_tick_ns);
        }
        self.hand_over();
        drop(self.seconds);
        // The channel closes when the writer has ended.
        while self.statuses.recv_timeout(FINISH_TIMEOUT).is_ok() {}
    }

    /// Seconds are those of the clock, so that a window of whole seconds has the same rounds
    /// whether or not they were merged.
    fn end_round(&mut self, time_ns: u64) {
        let started_unix_ns = self.standing.run.started_unix_ns;
        let second_of = |time_ns: u64| started_unix_ns.saturating_add(time_ns) / NS_PER_SECOND;
        let is_idle = self.last_event_ns + SETTLING_NS < self.last_tick_ns;
        let is_due = !is_idle || time_ns >= self.handed_until_ns + IDLE_TICK_NS;
        if second_of(time_ns) != second_of(self.last_tick_ns) && is_due {
            self.hand_over();
        }

        if !self.round.is_empty() {
            self.last_event_ns = time_ns;
        } else if let [.., Event::Tick { .. }, Event::Tick { .. }] | [Event::Tick { .. }] =
            self.rounds[..]
        {
            // Empty rounds in a row are as good as one.
            self.rounds.pop();
        }
        self.rounds.append(&mut self.round);
        self.rounds.push(Event::Tick { time_ns });
        self.last_tick_ns = time_ns;
    }

    fn hand_over(&mut self) {
        if self.rounds.is_empty() {
            return;
        }
        let step = self.step.take();
        let needs_opening =
            self.is_dropping || step.is_some() || self.wants_opening.load(Ordering::Relaxed);
        let began_ns = mem::replace(&mut self.handed_until_ns, self.last_tick_ns);
        let second = SecondBatch {
            opening: needs_opening.then(|| self.standing.opening(began_ns)),
            step,
            began_ns,
            ended_ns: self.last_tick_ns,
            events: mem::take(&mut self.rounds),
        };
        for event in &second.events {
            self.standing.observe(event);
        }
        self.is_dropping = self.seconds.try_send(second).is_err();
    }
}

/// All that a file must restate.
#[derive(Default)]
struct RunStanding {
    run: RunInfo,
    id: u64,
    probes: Vec<ProbeStatus>,
    warnings: Vec<String>,
    health: Option<Event>,
    findings: Option<Event>,
    rdma: RdmaStanding,
}

impl RunStanding {
    fn start(&mut self, run: &RunInfo) {
        self.id = run.started_unix_ns;
        self.run = RunInfo {
            syscalls: None,
            has_waits: false,
            ..run.clone()
        };
    }

    fn observe(&mut self, event: &Event) {
        match event {
            Event::Probe(status) => match self
                .probes
                .iter_mut()
                .find(|known| known.name == status.name)
            {
                Some(known) => *known = status.clone(),
                None => self.probes.push(status.clone()),
            },
            Event::Warning(text) => {
                if self.warnings.len() < MOST_WARNINGS_RESTATED && !self.warnings.contains(text) {
                    self.warnings.push(text.clone());
                }
            }
            Event::Health(_) => self.health = Some(event.clone()),
            // Only checkpoints come here, and each replaces the one before.
            Event::Invariant(_) => self.findings = Some(event.clone()),
            _ => self.rdma.observe(event),
        }
    }

    fn opening(&self, offset_ns: u64) -> RecordingOpening {
        let mut events = Vec::from_iter(self.probes.iter().cloned().map(Event::Probe));
        events.extend(self.warnings.iter().cloned().map(Event::Warning));
        events.extend(self.health.iter().chain(&self.findings).cloned());
        events.extend(self.rdma.restate());
        let run = RunInfo {
            started_unix_ns: self.run.started_unix_ns.saturating_add(offset_ns),
            part: Some(Box::new(RunPart {
                run: self.id,
                offset_ns,
            })),
            ..self.run.clone()
        };
        RecordingOpening { run, events }
    }
}
