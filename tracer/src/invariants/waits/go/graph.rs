//! Adds the goroutines of a census to the wait-for graph.

use cordon_model::invariants::{Releasers, TaskId, Wait};
use rustc_hash::{FxHashMap, FxHashSet};

use super::census::{GoroutineCensus, StackFindings};
use super::holders::LockHolders;
use super::memory::GoMemory;
use super::names::ObjectNames;
use super::parking::ParkReason;
use super::records::{Goroutine, GoroutineState};
use super::threads::Carriers;
use super::waits::WaitContext;
use crate::invariants::waits::task::ThreadStatus;
use crate::invariants::waits::view::{ProcessView, ThreadView};

/// Past this many goroutines, only a few at each place are added, and those that hold locks.
const ALL_ADDED: usize = 2_000;
const ADDED_AT_ONE_PLACE: usize = 8;
const MOST_ADDED: usize = 8_000;

/// The program's goroutines that are parked.
type ParkedGoroutines<'a> = Vec<(&'a Goroutine, &'a StackFindings)>;

/// Gives whether the program may go on in some way that the graph does not show.
pub fn add_goroutines(
    process: &mut ProcessView,
    memory: &mut GoMemory,
    census: &GoroutineCensus,
    carriers: &Carriers,
    names: &mut ObjectNames,
) -> bool {
    let pid = process.pid;
    let task_of = |goroutine: &Goroutine| TaskId::Goroutine {
        pid,
        id: goroutine.id,
    };
    let mut holders = LockHolders::default();
    let mut parked = Vec::new();
    for (goroutine, found) in census.resting() {
        if goroutine.state == GoroutineState::InSyscall {
            if let Some(&thread) = carriers.stand_ins.get(&goroutine.address) {
                holders.add(thread, found.reason, None, &found.unlocks);
            }
        } else if found.reason != ParkReason::Housekeeping {
            let task = task_of(goroutine);
            holders.add(task, found.reason, found.object, &found.unlocks);
            parked.push((goroutine, found));
        }
    }

    let (added, left_out) = choose(parked);
    let mut objects = FxHashSet::default();
    for (goroutine, findings) in &added {
        objects.extend(findings.object.iter().chain(&goroutine.channels));
    }
    names.update(process, memory, objects);

    let context = WaitContext::new(pid, census, &holders, names);
    for (goroutine, findings) in added {
        process.threads.push(ThreadView {
            wait: Some(context.wait_of(goroutine, findings)),
            progress: Some(goroutine.progress),
            stack: Some(findings.stack.clone()),
            ..ThreadView::new(task_of(goroutine), ThreadStatus::default())
        });
    }
    if !left_out.is_empty() {
        process.unchecked.push(format!(
            "process {pid} has more than {ALL_ADDED} goroutines, so of the rest only \
             {ADDED_AT_ONE_PLACE} at each place are listed and counted, though all bear on the verdict"
        ));
    }
    let could_end = |&(goroutine, findings): &_| has_way_out(&context.wait_of(goroutine, findings));
    let lacks_stand_in = |(goroutine, _): &(Goroutine, _)| {
        goroutine.state == GoroutineState::InSyscall
            && !carriers.stand_ins.contains_key(&goroutine.address)
    };
    census.has_active_goroutine()
        || census.goroutines.iter().any(lacks_stand_in)
        || context.has_way_out()
        || left_out.iter().any(could_end)
}

/// Stands for whatever may yet run, and so frees every wait that any goroutine could end.
pub fn add_unseen_goroutine(process: &mut ProcessView) {
    let task = TaskId::Goroutine {
        pid: process.pid,
        id: 0,
    };
    let unseen = ThreadView::new(task, ThreadStatus::default());
    process.threads.push(unseen);
}

/// Those to add, and the rest. Both are in the order of their ids.
fn choose(mut parked: ParkedGoroutines) -> (ParkedGoroutines, ParkedGoroutines) {
    parked.sort_unstable_by_key(|(goroutine, _)| goroutine.id);
    let locks = parked.iter().filter_map(|(_, findings)| findings.object);
    let awaited: FxHashSet<u64> = locks.collect();

    let mut at_place = FxHashMap::default();
    let mut added = 0;
    parked.into_iter().partition(|(_, findings)| {
        let neighbours = at_place.entry(findings.stack.as_ptr()).or_insert(0);
        *neighbours += 1;
        let mut unlocks = findings.unlocks.iter();
        let is_wanted = added < ALL_ADDED
            || *neighbours <= ADDED_AT_ONE_PLACE
            || unlocks.any(|unlock| awaited.contains(&unlock.lock));
        let is_added = is_wanted && added < MOST_ADDED;
        added += usize::from(is_added);
        is_added
    })
}

fn has_way_out(wait: &Wait) -> bool {
    wait.has_timeout || wait.doubt.is_some() || wait.releasers == Releasers::Outside
}
