//! The verdicts on locks that a thread leaves held as it exits.
//!
//! That is confirmed only if somebody can still wait for the lock:
//!
//! - a thread does wait for it; or
//! - it is a global variable, which any thread that outlives the holder can reach.
//!
//! Otherwise it is possible, since it may be a step of a shutdown, or part of an object that nobody
//! uses again. Time alone shows nothing: a lock on a stack goes away unseen when its function returns.
//! The inputs leave out what nobody could wait for, as when the whole process exits.

use cordon_model::invariants::{Action, CheckStep, Departure, Mode, Object, Reach, Space};
use rustc_hash::FxHashMap;

use super::findings::{Evidence, Findings};
use super::wording;

/// A shorter wait may be reported late, and so be from before the exit.
const PROMPTLY_REPORTED_NS: u64 = 1_000_000;
/// Later ones are still reported, but their verdicts are not revised.
const MAX_FOLLOWED: usize = 10_000;
const DOUBT: &str = "nothing shows that another thread can still wait for it";

/// A lock, by its address and generation.
type LockKey = (Space, u64, u64);

/// Judges the locks whose holders have exited.
#[derive(Default)]
pub struct AbandonedLocks {
    /// Those that are only possible so far.
    in_doubt: FxHashMap<LockKey, AbandonedLock>,
    /// What each stuck thread wants.
    stuck: FxHashMap<(Space, u64), (LockKey, Mode)>,
}

struct AbandonedLock {
    step: CheckStep,
    reach: Reach,
    mode: Mode,
}

impl AbandonedLocks {
    pub fn step(&mut self, step: &CheckStep, findings: &mut Findings) {
        let lock = key_of(&step.object);
        let thread = (step.object.space, step.thread.id);
        match step.action {
            Action::Abandon(Departure::Exit(reach), mode) if step.object.space != Space::KERNEL => {
                self.abandon(step, reach, mode, findings);
            }
            Action::Abandon(how, mode) => findings.add(wording::abandon(step, how, mode)),
            Action::Stuck { mode, .. } => {
                self.stuck.insert(thread, (lock, mode));
                self.wait(lock, mode, findings);
            }
            // It has timed out. The mode is not known, so this assumes the milder one.
            Action::Waited(waits) if waits.longest_ns >= PROMPTLY_REPORTED_NS => {
                self.wait(lock, Mode::Shared, findings);
            }
            Action::Resumed => {
                self.stuck.remove(&thread);
            }
            Action::Retire | Action::ReleaseOthers(_) => {
                self.in_doubt.remove(&lock);
            }
            _ => {}
        }
    }

    pub fn end(&mut self, space: Space) {
        self.in_doubt.retain(|lock, _| lock.0 != space);
        self.stuck.retain(|thread, _| thread.0 != space);
    }

    fn abandon(&mut self, step: &CheckStep, reach: Reach, mode: Mode, findings: &mut Findings) {
        if is_hotspot_shutdown(step) {
            return;
        }
        let key = key_of(&step.object);
        let lock = AbandonedLock {
            step: step.clone(),
            reach,
            mode,
        };
        let is_global = reach == Reach::Global || step.object.name.is_some();
        let mut waits = self.stuck.values();
        let is_awaited = waits.any(|&(wanted, how)| wanted == key && mode.excludes(how));

        let mut evidence = lock.evidence();
        if !is_global && !is_awaited {
            evidence.set_doubt(Some(DOUBT));
            if self.in_doubt.len() < MAX_FOLLOWED {
                self.in_doubt.insert(key, lock);
            }
        }
        findings.add(evidence);
    }

    fn wait(&mut self, key: LockKey, mode: Mode, findings: &mut Findings) {
        let blocks = |lock: &AbandonedLock| lock.mode.excludes(mode);
        if self.in_doubt.get(&key).is_some_and(blocks)
            && let Some(lock) = self.in_doubt.remove(&key)
        {
            lock.confirm(findings);
        }
    }
}

impl AbandonedLock {
    fn evidence(&self) -> Evidence {
        wording::abandon(&self.step, Departure::Exit(self.reach), self.mode)
    }

    fn confirm(self, findings: &mut Findings) {
        let mut evidence = self.evidence();
        // It has been counted already.
        evidence.violation.count = 0;
        findings.add(evidence);
    }
}

fn key_of(lock: &Object) -> LockKey {
    (lock.space, lock.address, lock.generation)
}

/// The JVM shuts down inside a safepoint. Its VM thread exits with the list of threads locked, on
/// purpose, so that no daemon thread runs again.
fn is_hotspot_shutdown(step: &CheckStep) -> bool {
    let innermost = step.place.first();
    let module = innermost.and_then(|frame| frame.module.as_deref());
    step.thread.name == "VM Thread" && module.is_some_and(|path| path.ends_with("libjvm.so"))
}
