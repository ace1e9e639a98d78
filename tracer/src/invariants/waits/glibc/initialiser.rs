//! Finds by the stacks which thread is running a one-time initialiser.

use cordon_model::invariants::{Holder, Releasers};
use rustc_hash::FxHashMap;

use super::site::CallSite;
use crate::invariants::waits::view::ProcessView;

/// Each search reads every thread's stack.
const MOST_SEARCHES: usize = 32;

/// What a stack shows of being the initialiser's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum StackSign {
    /// It passes through the right function.
    Weak,
    /// It passes through the right part of that function, or mentions the object.
    Likely,
    Proof,
}

/// The initialisers that one look has searched for, by the address of the object.
#[derive(Default)]
pub struct Initialisers(FxHashMap<u64, Option<Holder>>);

impl Initialisers {
    /// `sign_of` judges the thread at a position.
    pub fn releasers(
        &mut self,
        process: &mut ProcessView,
        site: &CallSite,
        sign_of: impl FnMut(&mut ProcessView, usize) -> Option<StackSign>,
    ) -> Releasers {
        let object = site.futex.address;
        if self.0.len() < MOST_SEARCHES && !self.0.contains_key(&object) {
            self.0.insert(object, search(process, sign_of));
        }
        match self.0.get(&object) {
            Some(Some(holder)) => Releasers::Holders(vec![holder.clone()]),
            _ => site.wakers.clone(),
        }
    }
}

/// One thread must be the initialiser. So a sign counts for more if no other stack has any, and no
/// thread is running with a stack that cannot be read.
fn search(
    process: &mut ProcessView,
    mut sign_of: impl FnMut(&mut ProcessView, usize) -> Option<StackSign>,
) -> Option<Holder> {
    let mut candidates = Vec::new();
    for index in 0..process.threads.len() {
        candidates.extend(sign_of(process, index).map(|sign| (sign, index)));
    }
    let &(sign, index) = candidates.iter().max()?;
    let equals = candidates.iter().filter(|(other, _)| *other == sign);
    let are_all_asleep = process.threads.iter().all(|thread| thread.call.is_some());
    if equals.count() > 1 || (sign == StackSign::Weak && !are_all_asleep) {
        return None;
    }

    let is_only_one = are_all_asleep && candidates.len() == 1;
    let is_certain = sign == StackSign::Proof || (sign == StackSign::Likely && is_only_one);
    Some(Holder {
        relation: "is initialising",
        is_inferred: !is_certain,
        ..Holder::owner(process.threads[index].task)
    })
}

/// Whether two return addresses are in one function, with all that is inlined into it.
pub fn is_same_function(process: &ProcessView, one: u64, other: u64) -> bool {
    let start_of = |address| process.code.locate(address)?.function_start();
    start_of(one).is_some_and(|start| start_of(other) == Some(start))
}
