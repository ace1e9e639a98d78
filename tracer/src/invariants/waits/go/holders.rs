//! Who holds the locks that goroutines wait for.
//!
//! Go's locks record no owner, and any goroutine may unlock one. But a goroutine that has deferred an
//! unlock almost always holds that lock, so it is named, as inferred. The writer that is first in the
//! queue of a read-write mutex is known for certain, and keeps out all who come after it.

use cordon_model::invariants::{Holder, TaskId};
use rustc_hash::FxHashMap;

use super::frames::DeferredUnlock;
use super::parking::ParkReason;

/// Of one lock's many readers.
const MOST_READERS: usize = 16;

/// By lock.
#[derive(Default)]
pub struct LockHolders {
    /// Each with whether it waits for that very lock.
    unlockers: FxHashMap<DeferredUnlock, Vec<(TaskId, bool)>>,
    queued_writers: FxHashMap<u64, TaskId>,
}

impl LockHolders {
    /// `object` is what the goroutine waits for.
    pub fn add(
        &mut self,
        task: TaskId,
        reason: ParkReason,
        object: Option<u64>,
        unlocks: &[DeferredUnlock],
    ) {
        if let (ParkReason::WriteAfterReaders, Some(lock)) = (reason, object) {
            self.queued_writers.insert(lock, task);
        }
        for &unlock in unlocks {
            let unlockers = self.unlockers.entry(unlock).or_default();
            let entry = (task, object == Some(unlock.lock));
            if unlockers.len() < MOST_READERS && !unlockers.contains(&entry) {
                unlockers.push(entry);
            }
        }
    }

    /// Empty if there is no evidence.
    pub fn of(&self, reason: ParkReason, lock: u64) -> Vec<Holder> {
        let unlockers = |is_read| {
            let found = self.unlockers.get(&DeferredUnlock { lock, is_read });
            found.map(Vec::as_slice).unwrap_or_default()
        };
        if reason == ParkReason::WriteAfterReaders {
            let readers = unlockers(true).iter();
            return readers
                .map(|&(task, _)| inferred(task, "seems to hold for reading"))
                .collect();
        }
        if let Some(&writer) = self.queued_writers.get(&lock) {
            return vec![Holder {
                relation: "is queued to write",
                ..Holder::owner(writer)
            }];
        }

        // One that waits for the lock may have unlocked it for a while, so another is likelier. Where
        // two are as likely, neither is named.
        let all = unlockers(false);
        let others: Vec<_> = all.iter().filter(|(_, is_waiter)| !is_waiter).collect();
        match (&others[..], all) {
            (&[&(task, _)], _) | (_, &[(task, _)]) => vec![inferred(task, "seems to hold")],
            _ => Vec::new(),
        }
    }
}

fn inferred(task: TaskId, relation: &'static str) -> Holder {
    Holder {
        relation,
        is_inferred: true,
        ..Holder::owner(task)
    }
}
