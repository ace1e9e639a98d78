//! Finds the thread that a lock names as its owner, or says why there is none.
//!
//! An owner that is not among the threads may have been born since they were listed, or may have
//! unlocked and exited since the lock was read. So a lock counts as abandoned only if a new list
//! lacks its owner, and the lock names that owner after that.
//!
//! In the child of a fork, a lock that was held at the fork names one of the parent's threads. The one
//! that forked lives on as the child's main thread, and may yet unlock. The others never will.

use cordon_model::invariants::{Holder, Releasers, TaskId, Wait};
use procfs::process::StatFlags;
use rustc_hash::{FxHashMap, FxHashSet};

use super::holds::RecordedHolds;
use super::sharers::{SharedOwner, SharedOwners, threads_of};
use super::site::CallSite;
use crate::core::process::stat;
use crate::core::resident::ResidentMemory;
use crate::invariants::waits::task::robust_list_of;
use crate::invariants::waits::view::ProcessView;

/// Where a lock records its owner, and what it has there.
#[derive(Clone, Copy)]
pub struct OwnerField {
    pub lock: u64,
    pub address: u64,
    /// As the owner's own pid namespace numbers it. 0 for a moment as the lock changes hands.
    pub local_tid: u32,
    pub is_process_shared: bool,
}

/// Who releases a lock, and the doubt that goes with that.
type Verdict = (Releasers, Option<String>);

/// The threads of one process, by the ids that its locks record.
#[derive(Default)]
pub struct Owners {
    pub holds: RecordedHolds,
    positions: FxHashMap<u32, usize>,
    /// The ids that a second listing found during this look.
    relisted: Option<FxHashSet<u32>>,
    /// During this look, by the address of the field, for owners that are not among the threads.
    absent: FxHashMap<u64, Option<Verdict>>,
    shared: SharedOwners,
}

impl Owners {
    pub fn begin_look(&mut self, process: &ProcessView) {
        let threads = process.threads.iter().enumerate();
        self.positions = threads
            .map(|(index, thread)| (thread.status.local_tid, index))
            .collect();
        self.relisted = None;
        self.absent.clear();
        self.holds.begin_look();
        self.shared.begin_look();
    }

    pub fn position_of(&self, local_tid: u32) -> Option<usize> {
        self.positions.get(&local_tid).copied()
    }

    /// Gives the wait its releasers, if the owner can be told.
    pub fn assign(
        &mut self,
        process: &mut ProcessView,
        site: &CallSite,
        owner: OwnerField,
        wait: &mut Wait,
    ) {
        if let Some(verdict) = self.verdict(process, site, owner) {
            (wait.releasers, wait.doubt) = verdict;
        }
    }

    fn verdict(
        &mut self,
        process: &mut ProcessView,
        site: &CallSite,
        owner: OwnerField,
    ) -> Option<Verdict> {
        if owner.local_tid == 0 {
            return None;
        }
        if owner.is_process_shared
            && let Some(found) = self.shared.find(process, site, owner)
        {
            return match found {
                SharedOwner::Thread(tid) => {
                    let holder = self.holder(process, site, owner, TaskId::Thread(tid));
                    Some((Releasers::Holders(vec![holder]), None))
                }
                SharedOwner::Gone { doubt } => {
                    let why = format!("which thread {} held as it ended", owner.local_tid);
                    let verdict = (Releasers::Nobody(why), doubt.map(String::from));
                    still_names(process, owner).then_some(verdict)
                }
                SharedOwner::Unknown => None,
            };
        }

        if let Some(index) = self.position_of(owner.local_tid) {
            let holder = self.holder(process, site, owner, process.threads[index].task);
            return Some((Releasers::Holders(vec![holder]), None));
        }
        if !self.absent.contains_key(&owner.address) {
            let is_absent = self.is_gone(process, owner.local_tid) && still_names(process, owner);
            let verdict = is_absent.then(|| absent_owner(process, owner.local_tid));
            self.absent.insert(owner.address, verdict.flatten());
        }
        let verdict = self.absent[&owner.address].clone()?;
        Some(unless_held_by(verdict, process.threads[site.index].task))
    }

    /// Whether a second listing of the threads lacks it too.
    pub fn is_gone(&mut self, process: &ProcessView, local_tid: u32) -> bool {
        let list = || threads_of(process.pid).map(|(_, local)| local).collect();
        !self.relisted.get_or_insert_with(list).contains(&local_tid)
    }

    fn holder(
        &mut self,
        process: &mut ProcessView,
        site: &CallSite,
        owner: OwnerField,
        task: TaskId,
    ) -> Holder {
        let mut holds = self.holds.of(process, site, owner.lock).iter().copied();
        let hold = holds.find(|hold| hold.local_tid == owner.local_tid);
        Holder {
            taken_at: hold.and_then(|hold| self.holds.place_of(process, hold)),
            ..Holder::owner(task)
        }
    }
}

/// Reads memory anew, where the process's view keeps what it read first.
pub fn read_again(process: &ProcessView, address: u64) -> Option<u32> {
    ResidentMemory::of(process.live_tid)?.read_u32(address)
}

fn still_names(process: &ProcessView, owner: OwnerField) -> bool {
    let word = read_again(process, owner.address);
    word.is_some_and(|word| word & libc::FUTEX_TID_MASK == owner.local_tid)
}

/// Whether the process is the child of a fork, and has run no other program since.
pub fn is_forked(pid: u32) -> bool {
    stat(pid).is_some_and(|stat| stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0)
}

fn absent_owner(process: &ProcessView, owner: u32) -> Option<Verdict> {
    let exited = Releasers::Nobody(format!("which thread {owner} held as it exited"));
    let main = process.threads.first()?;
    if !is_forked(process.pid) || main.tid() != Some(process.pid) {
        return Some((exited, None));
    }

    let held_by_main = |relation| {
        let holder = Holder {
            relation,
            ..Holder::owner(main.task)
        };
        Releasers::Holders(vec![holder])
    };
    match was_forker(process, owner) {
        Some(true) => Some((held_by_main("has held since before the fork"), None)),
        Some(false) => {
            let why = format!("which the parent's thread {owner} held as this process was forked");
            Some((Releasers::Nobody(why), None))
        }
        // Ids grow until they wrap around, so this one was given out after the fork.
        None if owner > main.status.local_tid => {
            let doubt = "the thread that forked this process may have had that id, and may unlock";
            let is_main_stuck = main.futex.is_some_and(|futex| !futex.has_timeout);
            Some((exited, (!is_main_stuck).then(|| doubt.into())))
        }
        None => Some((held_by_main("may have held since before the fork"), None)),
    }
}

/// `None` unless the owner is still a thread of the process that this one was forked from.
fn was_forker(process: &ProcessView, owner: u32) -> Option<bool> {
    let child = stat(process.pid)?;
    let parent = child.ppid as u32;
    // An orphan has a new parent, with another memory layout.
    if stat(parent)?.startstack != child.startstack {
        return None;
    }
    let (tid, _) = threads_of(parent).find(|&(_, local_tid)| local_tid == owner)?;
    // The list lies in the thread's descriptor, which a fork leaves at its address.
    Some(robust_list_of(tid)? == robust_list_of(process.pid)?)
}

/// If the main thread is the waiter, it makes no difference which of the parent's threads it was.
fn unless_held_by(verdict: Verdict, waiter: TaskId) -> Verdict {
    match &verdict.0 {
        Releasers::Holders(holders) if holders.iter().all(|holder| holder.task == waiter) => {
            let why = "which was already held when this process was forked";
            (Releasers::Nobody(why.into()), None)
        }
        _ => verdict,
    }
}
