//! Works out how the checked program ended, from the session, the probes and the supervisor.

use std::collections::BTreeSet;

use cordon_model::invariants::{self, TargetEnding};
use cordon_model::{ExitStatus, Trouble};
use cordon_tracer::core::process::ProcessHandle;
use cordon_tracer::core::session::Progress;
use cordon_tracer::core::supervisor::Supervisor;

/// What has been seen of the target's life.
pub(super) struct EndingWatch {
    /// Before any signal told cordon to stop.
    progress: Progress,
    /// The worst so far.
    named_status: Option<ExitStatus>,
    /// The wait-for graph also finds descendants that no probe follows.
    graph_has_processes: bool,
    /// Those of the latest graph that have a thread in a lasting wait.
    waiting_pids: BTreeSet<u32>,
}

impl EndingWatch {
    pub fn new() -> Self {
        Self {
            progress: Progress::Running,
            named_status: None,
            graph_has_processes: false,
            waiting_pids: BTreeSet::new(),
        }
    }

    pub fn observe(&mut self, event: &invariants::Event) {
        match event {
            invariants::Event::NamedProcessEnded(status)
                if Trouble::of(Some(*status)) >= Trouble::of(self.named_status) =>
            {
                self.named_status = Some(*status);
            }
            invariants::Event::Waits(graph) => {
                self.graph_has_processes = !graph.has_ended;
                self.waiting_pids = graph.waiters.iter().map(|waiter| waiter.pid).collect();
            }
            _ => {}
        }
    }

    pub fn note_progress(&mut self, progress: Progress, supervisor: &Supervisor) {
        if !supervisor.must_stop() {
            self.progress = progress;
        }
    }

    /// As the probes were detached.
    pub fn ending(&self, supervisor: &Supervisor) -> TargetEnding {
        let command_status = supervisor.command_status();
        let is_followed = match self.progress {
            Progress::Running => command_status.is_none(),
            Progress::Descendants(_) => true,
            Progress::Done => false,
        };
        TargetEnding {
            status: command_status.or(self.named_status),
            still_runs: is_followed || self.graph_has_processes,
            was_interrupted: supervisor.was_interrupted(),
        }
    }

    /// Once cordon has interrupted a deadlocked command, which leaves its descendants as they were.
    pub fn ending_after_interrupt(&self, supervisor: &Supervisor) -> TargetEnding {
        let is_running = |&pid: &u32| ProcessHandle::of(pid).is_running();
        TargetEnding {
            still_runs: supervisor.command_is_running() || self.waiting_pids.iter().any(is_running),
            ..self.ending(supervisor)
        }
    }
}
