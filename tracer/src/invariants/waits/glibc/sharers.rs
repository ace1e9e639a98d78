//! The owner of a lock in memory that several processes share.
//!
//! Those processes may be in different pid namespaces, and then two of their threads can have the id
//! that the lock records. So the owner is looked for among all who map the memory.

use std::time::{Duration, Instant};

use cordon_model::invariants::Releasers;
use nix::unistd::Uid;
use rustc_hash::FxHashMap;

use super::owners::OwnerField;
use super::site::CallSite;
use crate::core::files::{entries_of, number_of};
use crate::core::process::all_processes;
use crate::invariants::waits::peers::{SharedMapping, shared_mappings};
use crate::invariants::waits::task::ThreadStatus;
use crate::invariants::waits::view::ProcessView;

/// A search may read the mappings of every process, so its answer is kept for a while.
const ANSWER_KEPT: Duration = Duration::from_secs(10);
/// The kernel's first thread. Only the host's pid namespace shows it.
const KTHREADD: u32 = 2;

/// Who has a lock in shared memory.
#[derive(Clone, Copy)]
pub enum SharedOwner {
    /// In cordon's pid namespace.
    Thread(u32),
    Gone {
        doubt: Option<&'static str>,
    },
    Unknown,
}

/// Searches for them on behalf of one process.
#[derive(Default)]
pub struct SharedOwners {
    /// The process's own, read when a look first needs them.
    mappings: Option<Vec<SharedMapping>>,
    /// By the mapped object and the owner's id.
    answers: FxHashMap<(String, u32), (Instant, SharedOwner)>,
}

impl SharedOwners {
    pub fn begin_look(&mut self) {
        self.mappings = None;
        self.answers.retain(|_, (given_at, owner)| {
            let has_ended = matches!(*owner, SharedOwner::Thread(tid) if !is_alive(tid));
            given_at.elapsed() < ANSWER_KEPT && !has_ended
        });
    }

    /// `None` if the lock lies in the process's private memory after all.
    pub fn find(
        &mut self,
        process: &ProcessView,
        site: &CallSite,
        owner: OwnerField,
    ) -> Option<SharedOwner> {
        let read = || shared_mappings(process.live_tid);
        let mut mappings = self.mappings.get_or_insert_with(read).iter();
        let mapping = mappings.find(|mapping| mapping.addresses.contains(&owner.lock))?;
        // A lock that keeps changing hands is not worth a search.
        if !process.threads[site.index].is_still {
            return Some(SharedOwner::Unknown);
        }
        let answer = || {
            let found = search(process, site, &mapping.object, owner.local_tid);
            (Instant::now(), found)
        };
        let key = (mapping.object.clone(), owner.local_tid);
        Some(self.answers.entry(key).or_insert_with(answer).1)
    }
}

/// Each live thread's id in cordon's pid namespace, and in its own.
pub fn threads_of(pid: u32) -> impl Iterator<Item = (u32, u32)> {
    entries_of(format!("/proc/{pid}/task")).filter_map(move |entry| {
        let tid = number_of(&entry)?;
        let status = ThreadStatus::read(pid, tid).filter(|status| !status.has_exited())?;
        Some((tid, status.local_tid))
    })
}

fn search(process: &ProcessView, site: &CallSite, object: &str, owner: u32) -> SharedOwner {
    let waiter = &process.threads[site.index];
    let is_owner = |status: ThreadStatus| status.local_tid == owner;
    if waiter.tid() == Some(waiter.status.local_tid)
        && ThreadStatus::read(owner, owner).is_some_and(is_owner)
        && maps(owner, object)
    {
        return SharedOwner::Thread(owner);
    }

    let mut found = Vec::new();
    for pid in all_processes() {
        if maps(live_thread_of(pid), object) {
            found.extend(threads_of(pid).filter(|&(_, local_tid)| local_tid == owner));
        }
    }
    let is_of_one_family = matches!(site.wakers, Releasers::AnyThreadOf(_));
    match found[..] {
        [(tid, _)] if is_of_one_family || sees_every_process() => SharedOwner::Thread(tid),
        [] if is_alive(owner) => SharedOwner::Gone {
            doubt: Some("a thread with the owner's id is alive, and may map the lock again"),
        },
        [] if is_of_one_family || sees_every_process() => SharedOwner::Gone { doubt: None },
        [] => SharedOwner::Gone {
            doubt: Some("the owner may be in a process that cordon cannot see"),
        },
        _ => SharedOwner::Unknown,
    }
}

fn maps(tid: u32, object: &str) -> bool {
    let mappings = shared_mappings(tid);
    mappings.iter().any(|mapping| mapping.object == object)
}

fn is_alive(tid: u32) -> bool {
    ThreadStatus::read(tid, tid).is_some_and(|status| !status.has_exited())
}

/// A main thread that has exited shows no mappings.
fn live_thread_of(pid: u32) -> u32 {
    if is_alive(pid) {
        return pid;
    }
    threads_of(pid).next().map_or(pid, |(tid, _)| tid)
}

fn sees_every_process() -> bool {
    let first = ThreadStatus::read(KTHREADD, KTHREADD);
    Uid::effective().is_root() && first.is_some_and(|it| it.name == "kthreadd" && it.parent == 0)
}
