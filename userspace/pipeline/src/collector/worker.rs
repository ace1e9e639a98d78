//! What the collector's thread does with events, requests and errors.

use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use cordon_model::health::OBSERVATION_STATUS;
use cordon_model::rdma::limit::Limits;
use cordon_model::{Event, ProbeState, ProbeStatus, printable, rdma};
use cordon_tracer::core::error::Error as TracerError;
use cordon_tracer::core::health::SelfMeter;
use cordon_tracer::core::session::{Progress, Session};
use cordon_tracer::core::supervisor::Supervisor;
use nix::sys::eventfd::EventFd;

use super::probe_log::ProbeLog;
use super::{CollectorRequest, LimitHook};
use crate::event_loop::{self, Consumer, Wakeups};
use crate::history::HistoryFeed;
use crate::rotation::RECORDING_STATUS;
use crate::{Rotation, Sinks};

/// How often a recording gets the limits and cordon's own cost. Without a recording, they are
/// worked out only when asked for.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// A share of the CPU over less than this is mostly noise.
const SHORTEST_COST_INTERVAL: Duration = Duration::from_millis(500);
/// The pause after an error, which may have come in place of the session's own wait.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// How long observation must go without an error before it is said to work again.
const RECOVERY_TIME: Duration = Duration::from_secs(1);

pub(super) struct CollectorWorker {
    sinks: Sinks,
    hook: Option<Box<dyn LimitHook>>,
    history: Option<HistoryFeed>,
    inbox: Receiver<CollectorRequest>,
    wake: Arc<EventFd>,
    probe_log: ProbeLog,
    own_cost: SelfMeter,
    cost_measured_at: Option<Instant>,
    /// As the hook last gave them.
    limits: Option<Limits>,
    failure: Option<ObservationFailure>,
    /// The last status of the rotating recordings.
    rotation_status: Option<ProbeStatus>,
    /// `--record` has failed, for good. Its probe is theirs too, so they must not clear that.
    has_recording_stopped: bool,
}

struct ObservationFailure {
    error: String,
    last_time: Instant,
}

impl Consumer for CollectorWorker {
    fn consume(&mut self, event: &Event) {
        match event {
            Event::Call(_) => return self.dispatch(event),
            Event::Probe(probe) => self.probe_log.log(probe),
            Event::Warning(text) => tracing::warn!("{}", printable(text)),
            Event::Tick { .. } => self.end_round(),
            _ => {}
        }
        if let Some(hook) = &mut self.hook {
            hook.observe(event);
        }
        self.dispatch(event);
        if let (Event::Start(_), Some(history)) = (event, &mut self.history) {
            for resumed in history.take_resumed() {
                self.dispatch(&resumed);
            }
        }
    }

    fn judge_step(
        &mut self,
        session: &mut Session,
        outcome: Result<Progress, TracerError>,
    ) -> Result<Progress> {
        match outcome {
            Ok(progress) => {
                self.report_recovery();
                Ok(progress)
            }
            Err(error) => {
                self.survive(error)?;
                thread::sleep(RETRY_INTERVAL);
                // The probes that still work go on. An error here is most likely the same one.
                let _ = session.round(&mut |event| self.consume(&event));
                Ok(session.progress().unwrap_or(Progress::Running))
            }
        }
    }

    fn between_steps(&mut self, session: &mut Session) -> Result<ControlFlow<()>> {
        // This only resets the descriptor, and fails when nothing is waiting.
        let _ = self.wake.read();
        let requests: Vec<_> = self.inbox.try_iter().collect();
        if requests.is_empty() {
            return Ok(ControlFlow::Continue(()));
        }

        let mut needs_round = false;
        for request in &requests {
            match request {
                CollectorRequest::Stop => return Ok(ControlFlow::Break(())),
                CollectorRequest::FreshSnapshot(_) | CollectorRequest::Limits(_) => {
                    needs_round = true;
                }
                CollectorRequest::RecentSnapshot(_) => {}
            }
        }
        if needs_round && let Err(error) = session.round(&mut |event| self.consume(&event)) {
            self.survive(error)?;
        }

        self.refresh_cost_and_limits();
        self.answer(requests, session);
        Ok(ControlFlow::Continue(()))
    }
}

impl CollectorWorker {
    pub fn new(
        sinks: Sinks,
        hook: Option<Box<dyn LimitHook>>,
        history: Option<HistoryFeed>,
        inbox: Receiver<CollectorRequest>,
        wake: Arc<EventFd>,
    ) -> Self {
        Self {
            sinks,
            hook,
            history,
            inbox,
            wake,
            probe_log: ProbeLog::default(),
            own_cost: SelfMeter::default(),
            cost_measured_at: None,
            limits: None,
            failure: None,
            rotation_status: None,
            has_recording_stopped: false,
        }
    }

    pub fn run(mut self, session: Session) -> Result<Supervisor> {
        let wake = self.wake.clone();
        let wakeups = Wakeups {
            deadline: None,
            descriptor: Some(wake.as_fd()),
        };
        let supervisor = event_loop::run(session, wakeups, &mut self)?;
        self.sinks.finish_recording()?;
        Ok(supervisor)
    }

    /// Requests that came together share one snapshot. An asker may have given up by now.
    fn answer(&self, requests: Vec<CollectorRequest>, session: &Session) {
        let take_snapshot = || Arc::new(self.sinks.pipeline.snapshot(&session.in_flight()));
        let mut snapshot = None;
        for request in requests {
            match request {
                CollectorRequest::FreshSnapshot(reply)
                | CollectorRequest::RecentSnapshot(reply) => {
                    let snapshot = snapshot.get_or_insert_with(take_snapshot);
                    let _ = reply.send(snapshot.clone());
                }
                CollectorRequest::Limits(reply) => {
                    let _ = reply.send(self.limits.clone().unwrap_or_default());
                }
                CollectorRequest::Stop => {}
            }
        }
    }

    fn dispatch(&mut self, event: &Event) {
        if let Some(history) = &mut self.history {
            history.observe(event);
        }
        self.sinks.dispatch(event);
        if let Some(error) = self.sinks.take_recording_error() {
            let warning =
                format!("the recording has stopped, and opens up to its last whole block: {error}");
            self.has_recording_stopped = true;
            self.sinks.dispatch(&Event::Warning(warning.clone()));
            self.report(RECORDING_STATUS, ProbeState::Failed, warning);
        }
    }

    /// Adds a status of the collector's own to those of the probes.
    fn report(&mut self, name: &str, state: ProbeState, detail: String) {
        self.consume(&Event::Probe(ProbeStatus::new(name, state, detail)));
    }

    fn report_rotation(&mut self) {
        let status = self.sinks.rotation.as_mut().and_then(Rotation::take_status);
        if let Some(status) = status
            && self.rotation_status.as_ref() != Some(&status)
            && (status.state == ProbeState::Failed || !self.has_recording_stopped)
        {
            self.rotation_status = Some(status.clone());
            self.consume(&Event::Probe(status));
        }
    }

    fn end_round(&mut self) {
        self.report_rotation();
        if let Some(hook) = &mut self.hook {
            for event in hook.end_round() {
                self.dispatch(&event);
            }
        }

        if let Some(status) = self.history.as_mut().and_then(HistoryFeed::take_status) {
            self.consume(&Event::Probe(status));
        }

        let is_due = match self.cost_measured_at {
            Some(time) => self.sinks.is_recording() && time.elapsed() >= REFRESH_INTERVAL,
            None => true,
        };
        if is_due {
            self.refresh_cost_and_limits();
        }
    }

    /// Both enter the stream as events, so that a recording has them too.
    fn refresh_cost_and_limits(&mut self) {
        let is_too_soon = |time: Instant| time.elapsed() < SHORTEST_COST_INTERVAL;
        if !self.cost_measured_at.is_some_and(is_too_soon) {
            self.cost_measured_at = Some(Instant::now());
            let health = self.own_cost.measure();
            self.dispatch(&Event::Health(health.into()));
        }

        let Some(hook) = &mut self.hook else { return };
        let limits = hook.limits();
        if self.limits.as_ref() != Some(&limits) {
            self.dispatch(&Event::Rdma(rdma::Event::Limits(limits.clone().into())));
            self.limits = Some(limits);
        }
    }

    /// Gives the error back, unless there are limits to keep.
    fn survive(&mut self, error: TracerError) -> Result<()> {
        if self.hook.is_none() {
            return Err(error.into());
        }
        let error = error.to_string();
        let is_repeat = matches!(&self.failure, Some(earlier) if earlier.error == error);
        if !is_repeat {
            let detail = format!("{error}; the limits stay in force, but the figures may be late");
            self.report(OBSERVATION_STATUS, ProbeState::Failed, detail);
        }
        self.failure = Some(ObservationFailure {
            error,
            last_time: Instant::now(),
        });
        Ok(())
    }

    fn report_recovery(&mut self) {
        let has_passed =
            |failure: &mut ObservationFailure| failure.last_time.elapsed() >= RECOVERY_TIME;
        if let Some(failure) = self.failure.take_if(has_passed) {
            let detail = format!("works again, after: {}", failure.error);
            self.report(OBSERVATION_STATUS, ProbeState::Active, detail);
        }
    }
}
