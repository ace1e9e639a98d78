//! Lock and reference-count invariants: the steps that the checker reads, its rules, and what it
//! finds.

mod ending;
mod rule;
mod step;
mod summary;
mod waits;
mod wrappers;

use serde::{Deserialize, Serialize};

use crate::core::exit_status::ExitStatus;
use crate::core::probe::{ProbeState, ProbeStatus};
pub use ending::TargetEnding;
pub use rule::{Balance, BalanceKind, Hook, Location, Operand, Rules, Site, Suppression};
pub use step::{
    Action, Actor, CheckStep, Class, CountChange, CountedCall, Departure, Durations, Ending, Fault,
    Hold, LockOrigin, Mode, Object, Reach, Space, Stack,
};
pub use summary::{
    BlockedThread, Caller, Confidence, Contention, HolderRow, HoldingPlace, Kind, ObjectRow,
    Summary, ThreadRow, Trace, Violation,
};
pub use waits::{Holder, Releasers, TaskId, Wait, WaitGraph, Waiter};
pub use wrappers::is_lock_wrapper;

/// Begins the name of each probe that feeds the checker.
pub const PROBE_PREFIX: &str = "check-";

/// Ends the name of the probe that reads the wait-for graph.
pub const WAITS_INPUT: &str = "waits";

/// Ends the name of a probe that is absent if no pthread locks were there to be watched: the program
/// has locks of its own kind, or cordon has chosen to keep out of it.
pub const LOCKS_INPUT: &str = "locks";

/// Those of these probes that feed the checker, and saw the target.
pub fn active_inputs(probes: &[ProbeStatus]) -> impl Iterator<Item = &ProbeStatus> {
    probes
        .iter()
        .filter(|probe| probe.name.starts_with(PROBE_PREFIX) && probe.state == ProbeState::Active)
}

/// Whether a run with these probes checked anything at all.
pub fn was_checked(probes: &[ProbeStatus]) -> bool {
    active_inputs(probes).next().is_some()
}

/// Whether a run with these probes checked enough to pass. The wait-for graph is not enough for a
/// program whose pthread locks should have been watched too.
pub fn was_checked_enough(probes: &[ProbeStatus]) -> bool {
    let is = |probe: &ProbeStatus, input| probe.name.strip_prefix(PROBE_PREFIX) == Some(input);
    let waits_suffice = probes
        .iter()
        .any(|probe| is(probe, LOCKS_INPUT) && probe.state == ProbeState::Absent);
    active_inputs(probes).any(|probe| waits_suffice || !is(probe, WAITS_INPUT))
}

/// What the checker reads. Only its findings are ever recorded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// Comes before any step.
    #[serde(skip)]
    Rules(Box<Rules>),
    #[serde(skip)]
    Step(Box<CheckStep>),
    /// No later step names an object of this space.
    #[serde(skip)]
    End(Space, Ending),
    /// What the target's threads wait for now. It replaces the graph before.
    #[serde(skip)]
    Waits(WaitGraph),
    /// An input has lost steps here.
    #[serde(skip)]
    Gap,
    /// A sentence on something that no input saw.
    #[serde(skip)]
    Unchecked(String),
    /// A kernel module that the user named did not appear during the run.
    #[serde(skip)]
    ModuleNeverLoaded(String),
    /// A running process that the user named has ended.
    #[serde(skip)]
    NamedProcessEnded(ExitStatus),
    /// The check is over. It comes last.
    #[serde(skip)]
    Ended(TargetEnding),
    /// All that the run has found so far. A recording holds these in place of steps, which grow
    /// with the run.
    Findings(Box<Summary>),
}
