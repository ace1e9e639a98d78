//! A cache of where the processes are that no gate keeps track of.

use cordon_tracer::core::process::ProcessHandle;
use cordon_tracer::core::target::TargetFilter;
use rustc_hash::FxHashMap;

use crate::host::System;

/// The cgroup of each process that has been asked about.
pub struct PidCgroups {
    target: TargetFilter,
    processes: FxHashMap<u32, LocatedProcess>,
    has_moves: bool,
}

struct LocatedProcess {
    /// `None` outside the target.
    cgroup: Option<String>,
    /// If the target is a family and it has been found in that. It stays a member when its parent
    /// dies, although its ancestry no longer shows it.
    family_member: Option<ProcessHandle>,
}

impl PidCgroups {
    pub fn new(target: TargetFilter) -> Self {
        Self {
            target,
            processes: FxHashMap::default(),
            has_moves: false,
        }
    }

    /// As of the last refresh. `None` outside the target.
    pub fn cgroup(&mut self, pid: u32, system: &dyn System) -> Option<&str> {
        let locate = || locate(pid, None, &self.target, system);
        self.processes
            .entry(pid)
            .or_insert_with(locate)
            .cgroup
            .as_deref()
    }

    pub fn refresh(&mut self, is_governing: bool, system: &dyn System) {
        self.processes
            .retain(|pid, _| is_governing && !system.is_pid_free(*pid));
        for (pid, known) in &mut self.processes {
            let current = locate(*pid, known.family_member, &self.target, system);
            self.has_moves |= current.cgroup != known.cgroup;
            *known = current;
        }
    }

    /// Whether any has changed cgroup since this was last asked.
    pub fn take_moves(&mut self) -> bool {
        std::mem::take(&mut self.has_moves)
    }
}

fn locate(
    pid: u32,
    known_member: Option<ProcessHandle>,
    target: &TargetFilter,
    system: &dyn System,
) -> LocatedProcess {
    let cgroup = system.cgroup_of(pid);
    let TargetFilter::Family(roots) = target else {
        return LocatedProcess {
            cgroup: cgroup.filter(|cgroup| target.covers(Some(cgroup))),
            family_member: None,
        };
    };

    let mut family_member = known_member.filter(|process| !system.is_gone(*process));
    if family_member.is_none() && roots.iter().any(|&root| system.descends_from(pid, root)) {
        family_member = Some(system.process(pid));
    }
    LocatedProcess {
        cgroup: cgroup.filter(|_| family_member.is_some()),
        family_member,
    }
}
