//! `pthread_rwlock_t`, which records its writer but only counts its readers.
//!
//! The lock is always in a read phase or a write phase, and one writer at a time is its primary
//! writer. That one sleeps on the phase's futex until the readers have left, and the other writers
//! sleep behind it on a second futex. A reader sleeps on the phase's futex while a writer holds the
//! lock. If the lock prefers writers, a reader also sleeps, on the count, while one merely waits.

use cordon_model::invariants::{Holder, Releasers, TaskId, Wait};
use rustc_hash::FxHashMap;

use super::owners::{OwnerField, Owners};
use super::read_fields;
use super::site::{CallSite, WORD_BYTES};
use crate::invariants::waits::view::ProcessView;

const PHASE_OFFSET: u64 = 8;
const WRITERS_OFFSET: u64 = 12;
const OWNER_OFFSET: u64 = 24;
/// A phase's futex as its primary writer expects it, and as readers do.
const AWAITED_READ_PHASE: u32 = 2;
const AWAITED_WRITE_PHASE: u32 = 3;
/// The first word has these flags, and above them the count of readers.
const IS_WRITE_PHASE: u32 = 1;
const HAS_WAITING_READER: u32 = 4;
const READERS_SHIFT: u32 = 3;

/// What one look has found of the process's read-write locks.
#[derive(Default)]
pub struct Rwlocks {
    /// The threads that may be primary writers, by the address of their futex.
    queued_writers: Option<FxHashMap<u64, TaskId>>,
}

impl Rwlocks {
    pub fn wait(
        &mut self,
        process: &mut ProcessView,
        site: &CallSite,
        owners: &mut Owners,
    ) -> Option<Wait> {
        if !site.is_in("pthread_rwlock_") {
            return None;
        }
        let is_writer = site.is_in("wrlock");
        let offset = offset_of_futex(site, is_writer)?;
        let lock = site.futex.address.checked_sub(offset)?;
        let [state, .., local_tid, is_shared] = read_fields::<8>(process, lock)?;
        let name = process.variable(lock);
        let mut wait = Wait::on_object("rwlock", lock, name, site.wakers.clone());
        wait.what += if is_writer { " to write" } else { " to read" };

        if state & IS_WRITE_PHASE != 0 {
            let owner = OwnerField {
                lock,
                address: lock + OWNER_OFFSET,
                local_tid,
                is_process_shared: is_shared != 0,
            };
            owners.assign(process, site, owner, &mut wait);
        } else if is_writer && offset == PHASE_OFFSET {
            wait_for_readers(process, site, owners, state >> READERS_SHIFT, &mut wait);
        } else if let Some(writer) = self.queued_writer(process, lock) {
            wait.releasers = Releasers::Holders(vec![Holder {
                relation: "is first in line to write",
                ..Holder::owner(writer)
            }]);
        }
        Some(wait)
    }

    /// One that can time out counts too, since the graph knows that it is free.
    fn queued_writer(&mut self, process: &ProcessView, lock: u64) -> Option<TaskId> {
        let writers = self.queued_writers.get_or_insert_with(|| {
            let mut writers = FxHashMap::default();
            for thread in &process.threads {
                if let Some(futex) = thread.futex
                    && futex.expected == AWAITED_READ_PHASE
                {
                    writers.insert(futex.address, thread.task);
                }
            }
            writers
        });
        writers.get(&(lock + PHASE_OFFSET)).copied()
    }
}

/// `None` for the layout of glibc 2.24 and earlier, which has its futexes elsewhere.
fn offset_of_futex(site: &CallSite, is_writer: bool) -> Option<u64> {
    let futex = site.futex;
    let is_aligned = futex.address.is_multiple_of(WORD_BYTES);
    match (is_writer, is_aligned, futex.expected) {
        (true, true, AWAITED_READ_PHASE) | (false, true, AWAITED_WRITE_PHASE) => Some(PHASE_OFFSET),
        (true, false, AWAITED_WRITE_PHASE) => Some(WRITERS_OFFSET),
        (false, true, state) if state & HAS_WAITING_READER != 0 => Some(0),
        _ => None,
    }
}

fn wait_for_readers(
    process: &mut ProcessView,
    site: &CallSite,
    owners: &mut Owners,
    count: u32,
    wait: &mut Wait,
) {
    let lock = site.futex.address - PHASE_OFFSET;
    let mut holds = owners.holds.of(process, site, lock).to_vec();
    holds.retain(|hold| hold.is_shared);
    // Then one has been released by another thread than took it, and the records are out of date.
    if holds.len() > count as usize {
        holds.clear();
    }
    let is_complete = holds.len() == count as usize;
    holds.dedup_by_key(|hold| hold.local_tid);

    let mut readers = Vec::new();
    for hold in holds {
        if let Some(index) = owners.position_of(hold.local_tid) {
            readers.push(Holder {
                relation: "reads",
                taken_at: owners.holds.place_of(process, hold),
                ..Holder::owner(process.threads[index].task)
            });
        }
    }
    if readers.is_empty() || !is_complete {
        wait.what += &match count {
            1 => ", which 1 reader holds".into(),
            _ => format!(", which {count} readers hold"),
        };
    }
    if !readers.is_empty() {
        wait.releasers = Releasers::Holders(readers);
    }
}
