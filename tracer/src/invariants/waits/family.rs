//! Which processes a look covers: the target's, and all their descendants.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use cordon_model::Target;
use procfs::process::StatFlags;
use rustc_hash::FxHashSet;

use crate::core::cgroup::{Cgroups, processes_under};
use crate::core::error::Result;
use crate::core::process::{all_processes, stat};
use crate::core::target::BpfTarget;

/// The target's processes. One stays a member when its parent dies.
#[derive(Default)]
pub struct Family {
    /// Those found so far.
    members: BTreeSet<u32>,
    /// A process's ancestry is read once, so that a look costs little on a busy host.
    strangers: FxHashSet<u32>,
    includes_own_children: bool,
    includes_all: bool,
    cgroup: Option<PathBuf>,
    newcomers: Newcomers,
}

/// Processes that another probe has found in the target. A daemon's parent may come and go between
/// two looks, and then `/proc` shows nothing of its ancestry.
#[derive(Clone, Default)]
pub struct Newcomers(Arc<Mutex<Vec<u32>>>);

impl Newcomers {
    pub fn add(&self, pid: u32) {
        self.0.lock().expect("no holder panics").push(pid);
    }

    fn take(&self) -> Vec<u32> {
        std::mem::take(&mut self.0.lock().expect("no holder panics"))
    }
}

impl Family {
    pub fn of(target: &Target, found: &BpfTarget) -> Result<Self> {
        let mut family = Self::default();
        match target {
            Target::Command(_) => family.includes_own_children = true,
            Target::Processes(_) => family.members.extend(found.processes.all()),
            Target::Cgroup(path) => family.cgroup = Some(Cgroups::find()?.folder(path)?),
            Target::All => family.includes_all = true,
        }
        Ok(family)
    }

    pub fn newcomers(&self) -> Newcomers {
        self.newcomers.clone()
    }

    /// The members that are alive now.
    pub(super) fn refresh(&mut self) -> Vec<u32> {
        self.members.extend(self.newcomers.take());
        if let Some(folder) = &self.cgroup {
            self.members.extend(processes_under(folder));
        }
        let own_pid = std::process::id();
        let mut alive = FxHashSet::from_iter(all_processes());
        alive.remove(&own_pid);
        self.members.retain(|pid| alive.contains(pid));
        self.strangers.retain(|pid| alive.contains(pid));

        let mut new = Vec::new();
        for pid in alive {
            if !self.members.contains(&pid)
                && self.strangers.insert(pid)
                && let Some(stat) = stat(pid)
                && stat.flags & StatFlags::PF_KTHREAD.bits() == 0
            {
                new.push((pid, stat.ppid as u32));
            }
        }
        // A child may be listed before its parent.
        loop {
            let is_kin = |&mut (_, parent): &mut (u32, u32)| {
                self.includes_all
                    || self.members.contains(&parent)
                    || (self.includes_own_children && parent == own_pid)
            };
            let kin: Vec<_> = new.extract_if(.., is_kin).map(|(pid, _)| pid).collect();
            if kin.is_empty() {
                return self.members.iter().copied().collect();
            }
            self.members.extend(kin);
        }
    }
}
