//! Where the time of the target's threads went.

use serde::{Deserialize, Serialize};

use super::candidate::CallSite;

/// The time of some threads, summed, so that it can be more than the run's length. The first three
/// figures add up to the time for which the threads were traced. A figure that the trace does not
/// show is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wall {
    pub on_cpu_ns: Option<u64>,
    /// Ready to run, and waiting for a CPU.
    pub runnable_ns: Option<u64>,
    /// Asleep, whether or not that held the work up.
    pub blocked_ns: Option<u64>,

    /// This and the next two add up to `on_cpu_ns`.
    pub user_ns: Option<u64>,
    pub system_ns: Option<u64>,
    pub page_fault_ns: Option<u64>,
    pub page_faults: Option<u64>,
    /// The part of `blocked_ns` that held nothing up.
    pub idle_ns: Option<u64>,
}

impl Wall {
    /// The part of `blocked_ns` that held the work up.
    pub fn held_up_ns(&self) -> Option<u64> {
        Some(self.blocked_ns?.saturating_sub(self.idle_ns.unwrap_or(0)))
    }

    /// All that is known of the time, less the idle waits.
    pub fn active_ns(&self) -> u64 {
        let parts = [self.on_cpu_ns, self.runnable_ns, self.held_up_ns()];
        parts.into_iter().flatten().fold(0, u64::saturating_add)
    }
}

/// The time that threads were blocked in one call, on one thing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WaitRow {
    /// [`WaitRow::NO_CALL`] for time that was blocked outside any call that the trace has.
    pub call: String,
    /// The file, peer, child or lock that was waited for, if that is known.
    pub on: Option<String>,
    pub blocked_ns: u64,
    pub count: u64,
    /// These waits held nothing up, like those of a pool's spare threads.
    pub idle: bool,
    /// Each share is of the time blocked.
    pub call_sites: Vec<CallSite>,
    /// Like the sites, only the heaviest few.
    pub processes: Vec<Waiter>,
}

impl WaitRow {
    pub const NO_CALL: &str = "(no call)";
}

/// One process's part of a [`WaitRow`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Waiter {
    pub pid: Option<u32>,
    pub comm: String,
    pub calls: u64,
    pub blocked_ns: u64,
}

/// The totals of one thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadTimeRow {
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    /// The process's name.
    pub comm: String,
    /// The thread's own name, where it differs.
    pub name: Option<String>,
    pub calls: u64,
    pub wall: Wall,
}

/// The program in a pipeline or a build that the others wait for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bottleneck {
    pub comm: String,
    /// How many processes ran that program.
    pub processes: u64,
    /// Known if only one did.
    pub pid: Option<u32>,
    /// The share of the run for which it was working, from 0 to 1.
    pub share_of_run: f64,
    pub wall: Wall,
    /// The names of the programs that waited, the longest wait first.
    pub waiting: Vec<String>,
}
