//! Which calls a report is about.

use cordon_model::Syscall;

use super::observer::ProcessLabel;

/// The processes, calls and times that a report covers. An empty list selects everything.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Pids and process names.
    pub processes: Vec<String>,
    /// Narrows the tables only. Rules need every call of a process to judge any.
    pub calls: Vec<Syscall>,
    /// Since the first run began.
    pub from_ns: Option<u64>,
    pub to_ns: Option<u64>,
}

impl Filter {
    pub fn has_process(&self, owner: &ProcessLabel) -> bool {
        let is_it = |wanted: &String| {
            let has_pid = owner.pid.is_some_and(|pid| wanted.parse() == Ok(pid));
            has_pid || *wanted == owner.comm
        };
        self.processes.is_empty() || self.processes.iter().any(is_it)
    }

    /// By name, so that it covers every ABI.
    #[inline]
    pub fn has_call(&self, syscall: Syscall) -> bool {
        self.calls.is_empty() || self.has_call_named(&syscall.name())
    }

    pub fn has_call_named(&self, name: &str) -> bool {
        self.calls.is_empty() || self.calls.iter().any(|wanted| wanted.name() == name)
    }

    #[inline]
    pub fn has_time(&self, time_ns: u64) -> bool {
        self.from_ns.is_none_or(|from| from <= time_ns) && self.to_ns.is_none_or(|to| time_ns < to)
    }

    /// Totals can be filtered by call, but not by time or by process.
    pub fn needs_single_calls(&self) -> bool {
        self.narrows_time() || !self.processes.is_empty()
    }

    pub fn selects_all(&self) -> bool {
        self.calls.is_empty() && !self.needs_single_calls()
    }

    pub fn narrows_time(&self) -> bool {
        self.from_ns.is_some() || self.to_ns.is_some()
    }
}
