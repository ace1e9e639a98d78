//! Notices when a job that has used RDMA has no process left.

use cordon_model::Event;
use cordon_model::rdma::{self, JobId};
use rustc_hash::FxHashSet;

use crate::core::cgroup::Cgroups;
use crate::core::probe::Sink;

/// The jobs whose end is still to be reported.
pub struct JobEnds {
    /// `None` on a host with no cgroup2, where no sender has a cgroup either.
    cgroups: Option<Cgroups>,
    running: FxHashSet<String>,
    /// The cgroups of the tasks that have shown in this round.
    seen: FxHashSet<String>,
}

impl JobEnds {
    /// `running` has the cgroups of the jobs that an earlier daemon left open.
    pub fn new(running: &[String]) -> Self {
        Self {
            cgroups: Cgroups::find().ok(),
            running: running.iter().cloned().collect(),
            seen: FxHashSet::default(),
        }
    }

    /// Passes events on to `sink`, and notes the jobs that they show.
    pub fn watch<'a>(&'a mut self, sink: Sink<'a>) -> impl FnMut(Event) + 'a {
        |event| {
            if let Event::Rdma(event) = &event
                && let Some(cgroup) = event.cgroup()
                && !self.seen.contains(cgroup)
            {
                self.seen.insert(cgroup.into());
            }
            sink(event);
        }
    }

    /// Gives an event for each job that is empty now. Call this before a round and deliver them
    /// after it, so that they follow the jobs' last counts.
    pub fn take(&mut self) -> Vec<Event> {
        let seen = self.seen.drain();
        self.running
            .extend(seen.map(|cgroup| JobId::of(&cgroup).cgroup));
        let Some(cgroups) = &self.cgroups else {
            return Vec::new();
        };
        let ended = self.running.extract_if(|job| cgroups.is_empty(job));
        ended
            .map(|job| Event::Rdma(rdma::Event::JobEnded(job)))
            .collect()
    }
}
