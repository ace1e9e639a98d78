//! Checks a session's locks and reference counts, and gives the verdict.
//!
//! The report comes when the target ends, but a target that has deadlocked never does. So between
//! steps each new violation that is certain is announced, and a deadlock also has the report saved
//! as it stands, since whoever ends a hung run may well kill cordon too.

use std::collections::HashSet;
use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use cordon_model::invariants::{self, Confidence, Rules, Violation};
use cordon_model::{Event, Snapshot, printable};
use cordon_tracer::core::session::Session;
use cordon_tracer::core::supervisor::Supervisor;

use crate::event_loop::{self, Consumer, Wakeups};
use crate::{BadInput, Horizon, Pipeline, Recording, Sinks};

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
    /// What the check does not cover.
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
    /// A violation was confirmed, nothing was checked, or a module that was named never appeared.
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
        let was_checked = invariants::was_checked(&snapshot.probes);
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
        },
        settings,
        announcer,
        revision: 0,
        announced: HashSet::new(),
        has_missed_a_module: false,
        stopped_on_deadlock: false,
    };
    let wakeups = Wakeups {
        deadline: settings.duration.map(|duration| Instant::now() + duration),
        descriptor: None,
    };
    let mut supervisor = event_loop::run(session, wakeups, &mut check)?;
    if check.stopped_on_deadlock {
        supervisor.interrupt();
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
    /// The messages of the violations that have been dealt with.
    announced: HashSet<String>,
    has_missed_a_module: bool,
    stopped_on_deadlock: bool,
}

impl Consumer for RunningCheck<'_> {
    fn consume(&mut self, event: &Event) {
        match event {
            Event::Invariant(invariants::Event::ModuleNeverLoaded(_)) => {
                self.has_missed_a_module = true;
            }
            Event::Warning(text) => self.announcer.warning(text),
            _ => {}
        }
        self.sinks.dispatch(event);
    }

    fn between_steps(&mut self, _session: &mut Session) -> Result<ControlFlow<()>> {
        let violations = self.new_violations();
        for violation in &violations {
            self.announce(violation);
        }

        if violations.iter().any(|violation| violation.deadlocked) {
            let snapshot = self.sinks.pipeline.snapshot(&[]);
            self.announcer.save_report(&snapshot)?;
            if self.settings.stop_on_deadlock {
                self.stopped_on_deadlock = true;
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

impl RunningCheck<'_> {
    /// The confirmed violations and the deadlocks that have been found since the last call.
    fn new_violations(&mut self) -> Vec<Violation> {
        let pipeline = &self.sinks.pipeline;
        if pipeline.revision() == self.revision {
            return Vec::new();
        }
        self.revision = pipeline.revision();

        let mut new = Vec::new();
        for violation in pipeline.snapshot(&[]).invariants.violations {
            let is_certain = violation.confidence == Confidence::Confirmed || violation.deadlocked;
            if is_certain && self.announced.insert(violation.message.clone()) {
                new.push(violation);
            }
        }
        new
    }

    /// A deadlock that does not stop the check may never reach the report. Nor may a violation in
    /// the kernel, whose hangs cordon does not see.
    fn announce(&self, violation: &Violation) {
        if violation.deadlocked && !self.settings.stop_on_deadlock {
            self.announcer.in_full(violation);
        } else if !self.settings.report_follows || violation.in_kernel {
            self.announcer.headline(violation);
        }
    }
}
