//! `cordon top` without a daemon: one snapshot of a session, or the monitor on one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use cordon_dashboards::monitor::{self, Feed, LiveSource};
use cordon_model::syscalls::calibration::Calibration;
use cordon_model::{Event, Snapshot, Target};
use cordon_tracer::core::session::Session;
use cordon_tracer::core::supervisor::Supervisor;

use crate::collector::{Collector, CollectorHandle};
use crate::event_loop::{self, Consumer, Wakeups};
use crate::{Horizon, Pipeline, Sinks};

/// How long one snapshot watches a target that is not a command.
const SAMPLE_TIME: Duration = Duration::from_secs(1);
const NEEDS_DAEMON: &str =
    "that needs a daemon; run `cordon daemon`, and `cordon top` with no target";

/// One snapshot of a session.
pub struct SampledRun {
    pub snapshot: Snapshot,
    /// The command's exit status, or 0 if the target was not a command.
    pub status: u8,
}

impl Consumer for Pipeline {
    fn consume(&mut self, event: &Event) {
        self.observe(event);
    }
}

/// Watches a command until it ends, and any other target for a moment.
pub fn sample(session: Session, target: &Target, costs: Calibration) -> Result<SampledRun> {
    let deadline = match target {
        Target::Command(_) => None,
        _ => Some(Instant::now() + SAMPLE_TIME),
    };
    let wakeups = Wakeups {
        deadline,
        descriptor: None,
    };
    let mut pipeline = Pipeline::with_costs(Horizon::Whole, costs);
    let status = event_loop::run(session, wakeups, &mut pipeline)?.wait()?;
    Ok(SampledRun {
        snapshot: pipeline.snapshot(&[]),
        status,
    })
}

/// Shows the monitor on a daemon or a recording, until the user quits or a signal comes.
pub fn watch(feed: Feed) -> Result<()> {
    let mut signals = Supervisor::new()?;
    let mut must_end = || signals.update().is_err() || signals.must_stop();
    Ok(monitor::run(feed, &mut must_end)?)
}

/// Shows the monitor on a session, until that ends or the user quits. Gives the exit status.
pub fn watch_session(
    session: Session,
    costs: Calibration,
    interval: Option<Duration>,
) -> Result<u8> {
    let sinks = Sinks {
        pipeline: Pipeline::with_costs(Horizon::Live, costs),
        recording: None,
        rotation: None,
    };
    let collector = Collector::spawn(session, sinks, None, None)?;
    let handle = collector.handle();
    let feed = Feed::live(collector.handle(), interval);
    let shown = monitor::run(feed, &mut || handle.has_ended());

    let mut supervisor = collector.stop()?;
    // Quitting the monitor is the user's Ctrl-C, which its raw terminal kept from the command.
    // A terminal that hangs up has a signal of its own.
    if shown.is_ok() {
        supervisor.interrupt();
    }
    let status = supervisor.wait()?;
    shown?;
    Ok(status)
}

impl LiveSource for CollectorHandle {
    fn snapshot(&self) -> Result<Snapshot, String> {
        match self.fresh_snapshot().blocking_recv() {
            Ok(snapshot) => Ok(Arc::unwrap_or_clone(snapshot)),
            Err(_) => Err("tracing has ended".into()),
        }
    }

    fn pause_obstacle(&self) -> Option<String> {
        Some(NEEDS_DAEMON.into())
    }

    fn set_paused(&self, _cgroup: &str, _paused: bool) -> Result<(), String> {
        Err(NEEDS_DAEMON.into())
    }
}
