//! Records a session as it is. Nothing is analysed until a report reads the file.

use std::io;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::Result;
use cordon_model::{Event, ProbeState, ProbeStatus, printable};
use cordon_tracer::core::error::Error as TracerError;
use cordon_tracer::core::session::{Progress, Session};

use crate::Recording;
use crate::descendants::DescendantNotice;
use crate::event_loop::{self, Consumer, Wakeups};

/// How a recorded run ended.
pub struct RecordedRun {
    /// The command's exit status, or 0 if the target was not a command.
    pub status: u8,
    /// The error that ended the recording early, if any.
    pub written: io::Result<()>,
}

/// Records until the target ends, `duration` has passed, or the recording is full or fails. Then
/// waits for the command, if there is one. `notify` is given each line that the user should read.
pub fn run(
    session: Session,
    recording: Recording,
    duration: Option<Duration>,
    notify: fn(&str),
) -> Result<RecordedRun> {
    let wakeups = Wakeups {
        deadline: duration.and_then(|duration| Instant::now().checked_add(duration)),
        descriptor: None,
    };
    let mut recorder = SessionRecorder {
        recording,
        notify,
        lost_events: 0,
        descendants: DescendantNotice::default(),
    };
    let supervisor = event_loop::run(session, wakeups, &mut recorder)?;
    let written = recorder.finish();

    if supervisor.command_is_running() && !supervisor.must_stop() {
        notify("the recording has stopped; waiting for the command to end");
    }
    let status = supervisor.wait()?;
    Ok(RecordedRun { status, written })
}

struct SessionRecorder {
    recording: Recording,
    notify: fn(&str),
    lost_events: u64,
    descendants: DescendantNotice,
}

impl Consumer for SessionRecorder {
    fn consume(&mut self, event: &Event) {
        match event {
            Event::Lost { events, threads } => self.lost_events += events + threads,
            Event::Probe(probe) if leaves_a_gap(probe) => {
                (self.notify)(&format!("{}: {}", probe.name, printable(&probe.detail)));
            }
            Event::Warning(text) => (self.notify)(&printable(text)),
            _ => {}
        }
        self.recording.write(event);
    }

    fn judge_step(
        &mut self,
        _session: &mut Session,
        outcome: Result<Progress, TracerError>,
    ) -> Result<Progress> {
        let progress = outcome?;
        if let Some(threads) = self.descendants.take_if_due(progress) {
            (self.notify)(&format!(
                "following {threads} threads left behind; Ctrl-C stops"
            ));
        }
        Ok(progress)
    }

    fn between_steps(&mut self, _session: &mut Session) -> Result<ControlFlow<()>> {
        if self.recording.has_failed() || self.recording.is_full() {
            return Ok(ControlFlow::Break(()));
        }
        Ok(ControlFlow::Continue(()))
    }
}

impl SessionRecorder {
    fn finish(self) -> io::Result<()> {
        if self.lost_events > 0 {
            (self.notify)(&format!(
                "{} events were lost; a larger --buffer, or --counts, may help",
                self.lost_events
            ));
        }
        if self.recording.is_full() {
            (self.notify)("the recording reached --max-size");
        }
        self.recording.finish()
    }
}

/// Most hosts have no RDMA device, which is not worth a word. A source that this kernel cannot run
/// is worth one.
fn leaves_a_gap(probe: &ProbeStatus) -> bool {
    match probe.state {
        ProbeState::Failed => true,
        ProbeState::Absent => probe.name == "rdma/kernel",
        ProbeState::Active => false,
    }
}
