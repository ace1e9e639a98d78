//! The waits of Go's goroutines.
//!
//! Go's threads say little: an idle one sleeps on a futex whether the program is well or hung. So the
//! goroutines are read from the runtime's own records, and take the threads' place in the graph.
//! [`layout`] finds those records in any build, [`census`] reads them and the stacks, [`waits`] says
//! who could end each wait, and [`threads`] deals with the threads.
//!
//! Goroutines and timers move without a context switch, so a census is true of one instant only if no
//! thread ran while it was taken. If one did, or if anything could not be read, the graph gets a
//! goroutine that is taken to be running, and no hang can rest on all of them waiting.

mod census;
mod frames;
mod graph;
mod holders;
mod layout;
mod memory;
mod names;
mod parking;
mod records;
mod threads;
mod types;
mod waits;

use super::WaitReader;
use super::view::ProcessView;
use crate::core::symbols::GoCode;
use census::{CensusTaker, GoroutineCensus};
use layout::RuntimeLayout;
use memory::GoMemory;
use names::ObjectNames;
use records::{GoroutineState, MOST_GOROUTINES};

/// A ticker that nobody listens to may wake a thread at any time, so a census that one disturbed is
/// taken again, if it was small.
const CENSUS_ATTEMPTS: u32 = 4;
const MOST_GOROUTINES_RETAKEN: usize = 2_000;
/// It ends once a library has been initialised.
const MAIN_GOROUTINE: u64 = 1;
/// One look may fail because the runtime was starting, or growing a list.
const FAILURES_WORTH_TELLING: u32 = 2;

#[derive(Default)]
struct GoReader {
    /// How many Go binaries have been searched for a runtime.
    searched: usize,
    /// A plugin has the runtime's code too, but never starts it.
    runtimes: Vec<CensusTaker>,
    names: ObjectNames,
    /// Looks in a row that did not read every goroutine.
    failures: u32,
}

pub fn reader() -> Box<dyn WaitReader> {
    Box::new(GoReader::default())
}

impl WaitReader for GoReader {
    fn explain(&mut self, process: &mut ProcessView) {
        let binaries = process.code.go_code();
        let Some(first) = binaries.first() else {
            return;
        };
        let gap = self.read(process, &binaries).unwrap_or_else(|| {
            threads::hide_idle_threads(process, &binaries);
            Some("cordon could not read them; it knows 64-bit Go from 1.18 on".into())
        });

        let Some(why) = gap else {
            self.failures = 0;
            return;
        };
        graph::add_unseen_goroutine(process);
        self.failures += 1;
        if self.failures >= FAILURES_WORTH_TELLING {
            let path = first.path();
            let what = format!("whether the goroutines of {path} are hung, since {why}");
            process.unchecked.push(what);
        }
    }
}

impl GoReader {
    /// `None` if nothing could be read. Otherwise, why some goroutines were not, if any.
    fn read(&mut self, process: &mut ProcessView, binaries: &[GoCode]) -> Option<Option<String>> {
        let mut memory = GoMemory::of(process.live_tid, binaries)?;
        if self.searched != binaries.len() {
            self.searched = binaries.len();
            let find = |code| RuntimeLayout::find(&mut memory, code).map(CensusTaker::new);
            self.runtimes = binaries.iter().filter_map(find).collect();
        }
        let mut runtimes = self.runtimes.iter_mut();
        let taker = runtimes.find_map(|taker| taker.has_started(&mut memory).then_some(taker))?;
        let (census, is_of_one_instant) = take_census(taker, process, binaries)?;

        // A program's signal handlers are all the runtime's, where a library leaves them to its host.
        let mut goroutines = census.goroutines.iter();
        if goroutines.any(|(goroutine, _)| goroutine.id == MAIN_GOROUTINE) {
            process.handled_signals = 0;
        }
        let carriers = threads::explain(process, &census, binaries);
        let may_go_on =
            graph::add_goroutines(process, &mut memory, &census, &carriers, &mut self.names);

        let gap = if census.has_too_many {
            Some(format!("it has had more than {MOST_GOROUTINES} at once"))
        } else if carriers.has_other_runtime && binaries.len() > 1 {
            Some("the process has several Go runtimes, and cordon reads one".into())
        } else if is_of_one_instant && census.has_unread(GoroutineState::Parked) {
            Some("some of their stacks could not be read".into())
        } else {
            None
        };
        if gap.is_none() && (may_go_on || carriers.has_other_runtime || !is_of_one_instant) {
            graph::add_unseen_goroutine(process);
        }
        Some(gap)
    }
}

/// With whether every thread slept all through it.
fn take_census(
    taker: &mut CensusTaker,
    process: &mut ProcessView,
    binaries: &[GoCode],
) -> Option<(GoroutineCensus, bool)> {
    let mut last = None;
    for _ in 0..CENSUS_ATTEMPTS {
        let before = threads::sleeping_counts(process);
        let mut memory = GoMemory::of(process.live_tid, binaries)?;
        let Some(census) = taker.take(process, &mut memory) else {
            continue;
        };
        let is_still = before.is_some() && before == threads::sleeping_counts(process);
        let is_final = is_still
            || census.has_active_goroutine()
            || census.timers.will_end_a_wait
            || census.goroutines.len() > MOST_GOROUTINES_RETAKEN;
        last = Some((census, is_still));
        if is_final {
            break;
        }
    }
    last
}
