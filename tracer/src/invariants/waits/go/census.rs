//! One pass over the runtime: every goroutine, with what its stack says.

use std::sync::Arc;

use cordon_model::invariants::Stack;
use rustc_hash::FxHashMap;

use super::frames::{DeferredUnlock, FrameWalker, OUTERMOST_FUNCTION};
use super::layout::{RuntimeLayout, RuntimeLists};
use super::memory::GoMemory;
use super::parking::{self, ParkReason};
use super::records::{Goroutine, GoroutineState, PendingTimers, SchedulerRecords};
use super::types;
use crate::invariants::name_cache::bounded_entry;
use crate::invariants::waits::view::ProcessView;

/// What one pass found.
pub struct GoroutineCensus {
    /// With `None` for one that is active, or whose stack could not be read. The goroutine that a
    /// thread of C's keeps between its calls of Go has no stack either.
    pub goroutines: Vec<(Goroutine, Option<Arc<StackFindings>>)>,
    pub has_too_many: bool,
    /// As in [`SchedulerRecords`].
    pub machines: Vec<(u32, u64)>,
    pub timers: PendingTimers,
}

/// What a goroutine's stack says, which holds until it runs again.
pub struct StackFindings {
    /// Without the frames that park it. Goroutines at one place share it.
    pub stack: Stack,
    pub reason: ParkReason,
    /// Its object of `sync`.
    pub object: Option<u64>,
    pub unlocks: Vec<DeferredUnlock>,
    /// It receives from a channel of signals.
    pub takes_signals: bool,
}

/// Takes a census, and reads again only the stacks of goroutines that have run since the last.
pub struct CensusTaker {
    pub layout: RuntimeLayout,
    lists: Option<RuntimeLists>,
    walker: FrameWalker,
    /// By return addresses.
    places: FxHashMap<Vec<u64>, (Stack, ParkReason)>,
    /// By [`Goroutine::progress`], which covers the id.
    findings: FxHashMap<u64, Arc<StackFindings>>,
}

impl CensusTaker {
    pub fn new(layout: RuntimeLayout) -> Self {
        Self {
            layout,
            lists: None,
            walker: FrameWalker::default(),
            places: FxHashMap::default(),
            findings: FxHashMap::default(),
        }
    }

    pub fn has_started(&mut self, memory: &mut GoMemory) -> bool {
        self.lists = self.lists.or_else(|| self.layout.find_lists(memory));
        self.lists.is_some()
    }

    pub fn take(
        &mut self,
        process: &mut ProcessView,
        memory: &mut GoMemory,
    ) -> Option<GoroutineCensus> {
        let records = SchedulerRecords::read(memory, &self.layout, self.lists?)?;
        let mut earlier = std::mem::take(&mut self.findings);
        let mut goroutines = Vec::with_capacity(records.goroutines.len());
        for goroutine in records.goroutines {
            let findings = match goroutine.state {
                GoroutineState::Active => None,
                // It may have made another call, which its count of stops need not show.
                GoroutineState::InSyscall => self.read_stack(process, memory, &goroutine),
                GoroutineState::Parked => earlier
                    .remove(&goroutine.progress)
                    .or_else(|| self.read_stack(process, memory, &goroutine)),
            };
            if let Some(findings) = &findings {
                self.findings.insert(goroutine.progress, findings.clone());
            }
            goroutines.push((goroutine, findings));
        }
        Some(GoroutineCensus {
            goroutines,
            has_too_many: records.has_too_many,
            machines: records.machines,
            timers: records.timers,
        })
    }

    fn read_stack(
        &mut self,
        process: &mut ProcessView,
        memory: &mut GoMemory,
        goroutine: &Goroutine,
    ) -> Option<Arc<StackFindings>> {
        let layout = &self.layout;
        let frames = self.walker.walk(memory, &layout.defer, goroutine);
        let Some(outermost) = frames.last() else {
            return unstarted_coroutine(memory, goroutine);
        };
        let caller = memory.word(outermost.top, 0)?;

        let addresses: Vec<_> = frames.iter().map(|frame| frame.return_address).collect();
        let place = bounded_entry(&mut self.places, addresses).or_insert_with_key(|addresses| {
            let stack = process.stacks.names.stack(process.code, addresses);
            let shown = parking::without_plumbing(&stack).into();
            (shown, ParkReason::of(&stack))
        });
        let (stack, reason) = place.clone();
        // A walk that ended early may have lost the frames that make it the program's.
        if reason == ParkReason::Housekeeping && memory.function_at(caller)? != OUTERMOST_FUNCTION {
            return None;
        }
        let object = reason.object(memory, &layout.sudog, goroutine.address, &frames);

        let walker = &mut self.walker;
        let mut unlocks = walker.deferred_unlocks(memory, &layout.defer, goroutine, &frames);
        // Within `Cond.Wait`, a goroutine has let go of the lock that it means to unlock later.
        let mut inner = stack.iter().take(3);
        if inner.any(|frame| frame.function == "sync.(*Cond).Wait") {
            let lock = match reason {
                ParkReason::Condition => {
                    object.and_then(|at| parking::lock_of_condition(memory, at))
                }
                _ => object,
            };
            unlocks.retain(|unlock| lock.is_some_and(|lock| lock != unlock.lock));
        }

        let mut takes_signals = false;
        for &channel in &goroutine.channels {
            let element = memory.word(channel, layout.element_type)?;
            takes_signals |= reason != ParkReason::Send && types::is_signal(memory, element)?;
        }
        Some(Arc::new(StackFindings {
            stack,
            reason,
            object,
            unlocks,
            takes_signals,
        }))
    }
}

/// `iter.Pull` makes a goroutine that has no frame until it is first called, and that wakes no other.
fn unstarted_coroutine(memory: &GoMemory, goroutine: &Goroutine) -> Option<Arc<StackFindings>> {
    let is_unstarted = memory.function_at(goroutine.pc)? == "runtime.corostart";
    is_unstarted.then(|| {
        Arc::new(StackFindings {
            stack: Stack::default(),
            reason: ParkReason::Housekeeping,
            object: None,
            unlocks: Vec::new(),
            takes_signals: false,
        })
    })
}

impl GoroutineCensus {
    /// Whether one is running or ready to, or is parked for a reason that could not be read.
    pub fn has_active_goroutine(&self) -> bool {
        self.has_unread(GoroutineState::Active) || self.has_unread(GoroutineState::Parked)
    }

    pub fn has_unread(&self, state: GoroutineState) -> bool {
        let mut goroutines = self.goroutines.iter();
        goroutines.any(|(goroutine, findings)| goroutine.state == state && findings.is_none())
    }

    /// The goroutines that are neither active nor unread.
    pub fn resting(&self) -> impl Iterator<Item = (&Goroutine, &StackFindings)> {
        let all = self.goroutines.iter();
        all.filter_map(|(goroutine, findings)| Some((goroutine, findings.as_deref()?)))
    }
}
