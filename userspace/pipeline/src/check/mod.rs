//! Checks a session's locks and reference counts, and gives the verdict.
//!
//! The report comes when the target ends, but a target that has deadlocked never does. So between
//! steps each new violation that is certain is announced, and a deadlock also has the report saved
//! as it stands, since whoever ends a hung run may well kill cordon too.

mod ending;

use std::collections::BTreeSet;
use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use cordon_model::invariants::{self, Confidence, Kind, Rules, Violation};
use cordon_model::{Event, Snapshot, printable};
use cordon_tracer::core::error::Error as TracerError;
use cordon_tracer::core::session::{Progress, Session};
use cordon_tracer::core::supervisor::Supervisor;

use crate::descendants::DescendantNotice;
use crate::event_loop::{self, Consumer, Wakeups};
use crate::{BadInput, Horizon, Pipeline, Recording, Sinks};
use ending::EndingWatch;

/// How a check runs.
#[derive(Clone, Copy)]
pub struct CheckSettings {
    /// End at the first real deadlock, and interrupt the command.
    pub stop_on_deadlock: bool,
    /// End after this long, even if the target runs on.
    pub duration: Option<Duration>,
    /// The report will follow the announcements on the same stream, so most would only repeat it.
    pub report_follows: bool,
}

/// Where a check shows what cannot wait for its report.
pub trait Announcer {
    /// One line on a violation.
    fn headline(&self, violation: &Violation);
    /// A violation with its stacks.
    fn in_full(&self, violation: &Violation);
    /// What the check does not cover, or why it goes on.
    fn warning(&self, text: &str);
    /// Saves the report as it stands.
    fn save_report(&self, snapshot: &Snapshot) -> Result<()>;
}

/// A check whose probes have been detached.
pub struct CheckedRun {
    pub snapshot: Snapshot,
    /// The error that ended the recording early, if any.
    pub written: io::Result<()>,
    /// The command may still be running.
    pub supervisor: Supervisor,
    pub verdict: CheckVerdict,
}

/// Whether a check has passed.
pub enum CheckVerdict {
    Passed,
    /// A violation was confirmed, too little was checked, or a module that was named never appeared.
    Failed,
    /// A rule does not fit the program, so the check says nothing.
    BadRule(BadInput),
}

impl CheckVerdict {
    fn of(snapshot: &Snapshot, has_missed_a_module: bool) -> Self {
        if let Some(error) = snapshot.invariants.rule_errors.first() {
            return Self::BadRule(BadInput(printable(error)));
        }
        let has_violation = snapshot.invariants.count(Confidence::Confirmed) > 0;
        let was_checked = invariants::was_checked_enough(&snapshot.probes);
        if has_violation || !was_checked || has_missed_a_module {
            Self::Failed
        } else {
            Self::Passed
        }
    }

    /// A check that passes exits as its command did.
    pub fn exit_status(self, command_status: u8) -> Result<u8, BadInput> {
        match self {
            Self::Passed => Ok(command_status),
            Self::Failed => Ok(1),
            Self::BadRule(error) => Err(error),
        }
    }
}

/// The `[[invariant]]` tables of these files and folders.
pub fn read_rules(paths: &[PathBuf]) -> Result<Rules, BadInput> {
    let files = crate::files::read_policies(paths);
    let rules = files.and_then(|files| cordon_policies::invariants::rules(&files));
    rules.map_err(|error| BadInput(error.to_string()))
}

/// Checks until the target ends, or until a deadlock if the settings say so.
pub fn run(
    session: Session,
    recording: Option<Recording>,
    settings: CheckSettings,
    announcer: &dyn Announcer,
) -> Result<CheckedRun> {
    let mut check = RunningCheck {
        sinks: Sinks {
            pipeline: Pipeline::new(Horizon::Whole),
            recording,
            rotation: None,
        },
        settings,
        announcer,
        revision: 0,
        announced: BTreeSet::new(),
        has_missed_a_module: false,
        stopped_on_deadlock: false,
        has_deadlock: false,
        descendants: DescendantNotice::default(),
        ending: EndingWatch::new(),
    };
    let wakeups = Wakeups {
        deadline: settings
            .duration
            .and_then(|duration| Instant::now().checked_add(duration)),
        descriptor: None,
    };
    let follows_a_program = session.follows_a_program();
    let mut supervisor = event_loop::run(session, wakeups, &mut check)?;
    let ending = if check.stopped_on_deadlock && supervisor.command_is_running() {
        supervisor.interrupt();
        supervisor.await_command()?;
        check.ending.ending_after_interrupt(&supervisor)
    } else {
        check.ending.ending(&supervisor)
    };
    if follows_a_program {
        let ended = invariants::Event::Ended(ending);
        check.sinks.dispatch(&Event::Invariant(ended));
    }

    let snapshot = check.sinks.pipeline.snapshot(&[]);
    Ok(CheckedRun {
        verdict: CheckVerdict::of(&snapshot, check.has_missed_a_module),
        written: check.sinks.finish_recording(),
        snapshot,
        supervisor,
    })
}

struct RunningCheck<'a> {
    sinks: Sinks,
    settings: CheckSettings,
    announcer: &'a dyn Announcer,
    /// The pipeline's revision when its violations were last looked at.
    revision: u64,
    /// The violations that have been dealt with: the message, the confidence, and whether the threads
    /// were deadlocked. One may be announced again when it turns out worse.
    announced: BTreeSet<(String, Confidence, bool)>,
    has_missed_a_module: bool,
    stopped_on_deadlock: bool,
    /// As of that revision.
    has_deadlock: bool,
    descendants: DescendantNotice,
    ending: EndingWatch,
}

impl Consumer for RunningCheck<'_> {
    fn consume(&mut self, event: &Event) {
        match event {
            Event::Invariant(invariants::Event::ModuleNeverLoaded(_)) => {
                self.has_missed_a_module = true;
            }
            Event::Invariant(event) => self.ending.observe(event),
            Event::Warning(text) => self.announcer.warning(text),
            _ => {}
        }
        self.sinks.dispatch(event);
    }

    fn judge_step(
        &mut self,
        session: &mut Session,
        outcome: Result<Progress, TracerError>,
    ) -> Result<Progress> {
        let progress = outcome?;
        self.ending.note_progress(progress, session.supervisor());
        if self.descendants.take_if_due(progress).is_some() {
            self.announcer.warning(
                "the program has ended; still following the descendants that it left behind; \
                 Ctrl-C stops",
            );
        }
        Ok(progress)
    }

    fn between_steps(&mut self, session: &mut Session) -> Result<ControlFlow<()>> {
        let violations = self.new_violations();
        for violation in &violations {
            self.announce(violation);
        }

        if violations.iter().any(may_never_end) {
            let snapshot = self.sinks.pipeline.snapshot(&[]);
            self.announcer.save_report(&snapshot)?;
        }
        if self.has_deadlock && self.settings.stop_on_deadlock {
            self.stopped_on_deadlock = true;
            return Ok(ControlFlow::Break(()));
        }
        // A hung program may catch the signal and never get to act on it. SIGKILL often comes next.
        if self.has_deadlock && session.supervisor().command_outlives_stop() {
            return Ok(ControlFlow::Break(()));
        }
        Ok(ControlFlow::Continue(()))
    }
}

impl RunningCheck<'_> {
    /// The confirmed violations and the hangs that have been found since the last call.
    fn new_violations(&mut self) -> Vec<Violation> {
        let pipeline = &self.sinks.pipeline;
        if pipeline.revision() == self.revision {
            return Vec::new();
        }
        self.revision = pipeline.revision();

        let violations = pipeline.snapshot(&[]).invariants.violations;
        self.has_deadlock = violations.iter().any(|violation| violation.deadlocked);
        let mut new = Vec::new();
        for violation in violations {
            let is_urgent =
                violation.confidence == Confidence::Confirmed || may_never_end(&violation);
            if is_urgent
                && self.announced.insert((
                    violation.message.clone(),
                    violation.confidence,
                    violation.deadlocked,
                ))
            {
                new.push(violation);
            }
        }
        new
    }

    /// A deadlock that does not stop the check may never reach the report. Nor may a violation in
    /// the kernel, whose hangs cordon does not see.
    fn announce(&self, violation: &Violation) {
        let is_possible_hang = violation.kind == Kind::Hang && !violation.deadlocked;
        if violation.deadlocked && !self.settings.stop_on_deadlock {
            self.announcer.in_full(violation);
        } else if !self.settings.report_follows || violation.in_kernel || is_possible_hang {
            self.announcer.headline(violation);
        }
    }
}

fn may_never_end(violation: &Violation) -> bool {
    violation.deadlocked || violation.kind == Kind::Hang
}
