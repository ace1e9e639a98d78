//! Finds the thread that a lock names as its owner.

use cordon_model::invariants::{Holder, Releasers, Wait};
use rustc_hash::FxHashMap;

use super::site::CallSite;
use crate::invariants::waits::view::ProcessView;

/// Where a lock records its owner, and what it has there.
#[derive(Clone, Copy)]
pub struct OwnerField {
    pub address: u64,
    /// As the owner's own pid namespace numbers it. 0 for a moment as the lock changes hands.
    pub local_tid: u32,
    pub is_process_shared: bool,
}

/// The threads of one process, by the ids that its locks record.
#[derive(Default)]
pub struct Owners {
    positions: FxHashMap<u32, usize>,
}

impl Owners {
    pub fn begin_look(&mut self, process: &ProcessView) {
        let threads = process.threads.iter().enumerate();
        self.positions = threads
            .map(|(index, thread)| (thread.status.local_tid, index))
            .collect();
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
        let _ = owner.address;
        if owner.is_process_shared && site.wakers != process.any_thread() {
            return;
        }
        if let Some(index) = self.position_of(owner.local_tid) {
            let holder = Holder::owner(process.threads[index].task);
            wait.releasers = Releasers::Holders(vec![holder]);
        }
    }
}
