//! Who holds a Python lock, or must finish before a wait can end.

use cordon_model::invariants::{Holder, Releasers, Stack, TaskId};
use rustc_hash::FxHashMap;

use super::heap::PythonHeap;
use super::threads::{PythonThreads, function_of, is_in, named};
use super::wrappers::awaited_condition;
use crate::core::symbols::python::LiveFrame;

/// In an `RLock`: the ident of its owner, or 0.
const RLOCK_OWNER: u64 = 24;
/// The same in a buffered file.
const FILE_OWNER: u64 = 112;

/// A `with` on any instance of this takes the one import lock.
pub const IMPORT_LOCK_CLASS: &str = "_ImportLockContext";
/// Stands for that lock, since no object has this address.
const IMPORT_LOCK: u64 = 1;

/// Finds the holders in one look.
pub struct HolderSearch<'a> {
    threads: &'a PythonThreads,
    tasks: Vec<TaskId>,
    /// Read when they are first needed.
    claims: Option<Claims>,
    /// By ident.
    is_gone: FxHashMap<u64, bool>,
}

/// By the lock or the `Future`.
type Claims = FxHashMap<u64, Vec<Claim>>;

/// A frame that is in a `with` block on a lock, or that runs a `Future`'s function.
#[derive(Clone, Copy)]
struct Claim {
    thread: usize,
    frame: usize,
    line: Option<u32>,
}

impl<'a> HolderSearch<'a> {
    pub fn new(threads: &'a PythonThreads, tasks: Vec<TaskId>) -> Self {
        Self {
            threads,
            tasks,
            claims: None,
            is_gone: FxHashMap::default(),
        }
    }

    /// A plain lock records no owner, and any thread may release it, even from under a `with`.
    pub fn of_lock(&mut self, heap: &mut PythonHeap, lock: u64) -> Option<Releasers> {
        self.sole_claimant(heap, lock, "holds")
    }

    pub fn of_import_lock(&mut self, heap: &mut PythonHeap) -> Option<Releasers> {
        self.of_lock(heap, IMPORT_LOCK)
    }

    pub fn of_file(&mut self, heap: &mut PythonHeap, file: u64) -> Option<Releasers> {
        self.of_ident(heap, "holds", |heap| heap.word(file, FILE_OWNER))
    }

    pub fn of_future(&mut self, heap: &mut PythonHeap, future: u64) -> Option<Releasers> {
        self.sole_claimant(heap, future, "is running")
    }

    pub fn of_rlock(&mut self, heap: &mut PythonHeap, lock: u64) -> Option<Releasers> {
        let mut releasers = self.of_ident(heap, "holds", |heap| heap.word(lock, RLOCK_OWNER))?;
        if let Releasers::Holders(holders) = &mut releasers {
            let claims = self.claims_on(heap, lock);
            for holder in holders {
                let mut own = claims
                    .iter()
                    .filter(|it| self.tasks[it.thread] == holder.task);
                holder.taken_at = own.next_back().and_then(|claim| self.place_of(claim));
            }
        }
        Some(releasers)
    }

    /// `lock` is one of `importlib`'s.
    pub fn of_module(&mut self, heap: &mut PythonHeap, lock: u64) -> Option<Releasers> {
        self.of_ident(heap, "is importing", |heap| {
            let owner = heap.attribute(lock, "owner");
            heap.number(owner).unwrap_or(0)
        })
    }

    /// For an object that records its owner.
    fn of_ident(
        &mut self,
        heap: &mut PythonHeap,
        relation: &'static str,
        read_owner: impl Fn(&mut PythonHeap) -> u64,
    ) -> Option<Releasers> {
        let ident = read_owner(heap);
        if ident == 0 {
            return None;
        }
        if let Some(index) = self.threads.position(ident) {
            return Some(Releasers::Holders(vec![Holder {
                relation,
                ..Holder::owner(self.tasks[index])
            }]));
        }

        let mut later = heap.afresh()?;
        let known = self.is_gone.entry(ident);
        let is_gone = *known.or_insert_with(|| self.threads.is_gone(&mut later, ident));
        // It may have let go, and ended, since it was read.
        let is_abandoned = is_gone && read_owner(&mut heap.afresh()?) == ident;
        let why = "whose owner has ended, or was left behind by a fork";
        is_abandoned.then(|| Releasers::Nobody(why.into()))
    }

    fn sole_claimant(
        &mut self,
        heap: &mut PythonHeap,
        object: u64,
        relation: &'static str,
    ) -> Option<Releasers> {
        let claims = self.claims_on(heap, object);
        let claim = *claims.last()?;
        if claims.iter().any(|other| other.thread != claim.thread) {
            return None;
        }
        Some(Releasers::Holders(vec![Holder {
            task: self.tasks[claim.thread],
            relation,
            is_inferred: true,
            taken_at: self.place_of(&claim),
        }]))
    }

    fn claims_on(&mut self, heap: &mut PythonHeap, object: u64) -> Vec<Claim> {
        let read = || read_claims(heap, self.threads);
        let claims = self.claims.get_or_insert_with(read);
        claims.get(&object).cloned().unwrap_or_default()
    }

    /// The stack as it was at the `with`.
    fn place_of(&self, claim: &Claim) -> Option<Stack> {
        let mut frames = named(&self.threads.all[claim.thread].frames[claim.frame..]);
        frames.first_mut()?.line = Some(claim.line?);
        Some(frames.into())
    }
}

fn read_claims(heap: &mut PythonHeap, threads: &PythonThreads) -> Claims {
    let mut claims = Claims::default();
    for (thread, python) in threads.all.iter().enumerate() {
        let released = awaited_condition(heap, &python.frames).map(|it| lock_within(heap, it));
        for (frame, live) in python.frames.iter().enumerate() {
            let mut add = |object, line| {
                let claim = Claim {
                    thread,
                    frame,
                    line,
                };
                claims.entry(object).or_default().push(claim);
            };
            for block in heap.with_blocks(live) {
                let lock = lock_within(heap, block.manager);
                if Some(lock) != released {
                    add(lock, block.line);
                }
            }
            if let Some(future) = future_run_by(heap, live) {
                add(future, None);
            }
        }
    }
    claims
}

/// A `with` on a condition takes the condition's lock.
fn lock_within(heap: &mut PythonHeap, manager: u64) -> u64 {
    if heap.is_instance(manager, "Condition") {
        heap.attribute(manager, "_lock")
    } else if heap.is_instance(manager, IMPORT_LOCK_CLASS) {
        IMPORT_LOCK
    } else {
        manager
    }
}

fn future_run_by(heap: &mut PythonHeap, frame: &LiveFrame) -> Option<u64> {
    if !is_in(frame, "/concurrent/futures/thread.py") || function_of(frame) != "run" {
        return None;
    }
    let work = heap.local(frame, "self");
    Some(heap.attribute(work, "future"))
}
