//! Decides how much of each wait held the work up.
//!
//! A wait holds the work up for as long as nothing better explains the passing of time: no thread
//! is awake, and none is in a wait of a better [`Rank`]. But calls arrive as they return, so when a
//! wait arrives, what the other threads were doing meanwhile is not known yet. Waits therefore stay
//! in a backlog. When that is full, the older half of its time is settled.
//!
//! A wait that is longer than the backlog reaches back into time that is settled already. That part
//! is taken to be like the rest of it.

use std::ops::Range;

use super::stages::ProgramId;
use super::wait::{Rank, ThreadIdentity, Wait, length, overlap, scale};
use super::wall_totals::WallTotals;

/// Of waits and of stretches awake. Each is looked at about twice, so this sets only the memory and
/// how far ahead the judge sees.
const BACKLOG: usize = 8192;
/// A wait is not divided for less than one part in so many, which is the slack of waking a thread.
const SLACK_PARTS: u64 = 10;
/// The ranks whose waits hold the work up only some of the time.
const CONTESTED: [Rank; 6] = [
    Rank::SleepInRequest,
    Rank::TracedServer,
    Rank::Peer,
    Rank::Sleep,
    Rank::LoopTimer,
    Rank::Timer,
];

/// The waits that have not been judged, and the times at which threads were awake beside them.
#[derive(Clone, Default)]
pub struct Backlog {
    pub waits: Vec<PendingWait>,
    awake: Vec<TimeStretch>,
    settled_ns: u64,
    /// How many entries the last settling left.
    left: usize,
}

/// A wait, and the verdict on the part of it that is settled.
#[derive(Clone)]
pub struct PendingWait {
    pub wait: Wait,
    judged_ns: u64,
    held_ns: u64,
}

/// A time in which one thread was awake, or waiting.
#[derive(Clone)]
struct TimeStretch {
    during: Range<u64>,
    program: ProgramId,
    is_selected: bool,
    /// Being awake has the best rank.
    rank: Rank,
    /// Its place among the waits, if it is one.
    wait_index: Option<u32>,
}

impl TimeStretch {
    fn awake(actor: &ThreadIdentity, during: Range<u64>) -> Self {
        Self {
            during,
            program: actor.program,
            is_selected: actor.is_selected,
            rank: Rank::Always,
            wait_index: None,
        }
    }
}

impl Backlog {
    pub fn add_wait(&mut self, wait: Wait) {
        if !wait.during.is_empty() {
            self.waits.push(PendingWait {
                wait,
                judged_ns: 0,
                held_ns: 0,
            });
        }
    }

    pub fn add_awake(&mut self, actor: &ThreadIdentity, during: Range<u64>) {
        if !during.is_empty() {
            self.awake.push(TimeStretch::awake(actor, during));
        }
    }

    /// Settling visits each of the `threads`, so it must not come more often than that.
    pub fn is_full(&self, threads: usize) -> bool {
        self.waits.len() + self.awake.len() >= self.left + BACKLOG.max(threads)
    }

    /// The time by which the older half has ended.
    pub fn middle_ns(&self) -> u64 {
        let waits = self.waits.iter().map(|pending| pending.wait.during.end);
        let awake = self.awake.iter().map(|stretch| stretch.during.end);
        let mut ends: Vec<u64> = waits.chain(awake).collect();
        let middle = ends.len() / 2;
        if ends.is_empty() {
            return self.settled_ns;
        }
        self.settled_ns.max(*ends.select_nth_unstable(middle).1)
    }

    /// Judges the time before `until_ns`. `done` is given each wait that has ended by then, and the
    /// part of it that held the work up.
    pub fn settle(
        &mut self,
        until_ns: u64,
        wall_totals: &mut WallTotals,
        mut done: impl FnMut(&mut WallTotals, &Wait, u64),
    ) {
        let window = self.settled_ns..until_ns;
        let mut stretches = self.take_stretches(&window, wall_totals);
        stretches.sort_by_key(|stretch| stretch.during.start);

        // The worse ranks go first, since they are judged against the whole of the better ones.
        for rank in CONTESTED.into_iter().rev() {
            if stretches.iter().any(|stretch| stretch.rank == rank) {
                self.judge_rank(rank, &mut stretches);
            }
        }

        self.waits.retain(|pending| {
            if pending.wait.during.end > until_ns {
                return true;
            }
            let held_ns = pending.whole_held_ns();
            pending.add_unseen_part(held_ns, window.start, wall_totals);
            done(wall_totals, &pending.wait, held_ns);
            false
        });
        for stretch in &stretches {
            if stretch.is_selected && stretch.rank != Rank::NewWork {
                wall_totals.add_working(stretch.rank.stage(stretch.program), &stretch.during);
            }
        }
        self.settled_ns = until_ns;
        self.left = self.waits.len() + self.awake.len();
    }

    /// The parts that lie in the window.
    fn take_stretches(
        &mut self,
        window: &Range<u64>,
        wall_totals: &mut WallTotals,
    ) -> Vec<TimeStretch> {
        let mut stretches = Vec::with_capacity(self.awake.len() + self.waits.len());
        self.awake.retain_mut(|stretch| {
            if stretch.is_selected && stretch.during.start < window.start {
                let settled = overlap(&stretch.during, &(0..window.start));
                wall_totals.add_settled_working(Some(stretch.program), &settled, window.start);
            }
            let during = overlap(&stretch.during, window);
            if !during.is_empty() {
                stretches.push(TimeStretch { during, ..*stretch });
            }
            stretch.during.start = stretch.during.start.max(window.end);
            !stretch.during.is_empty()
        });

        for (index, pending) in self.waits.iter_mut().enumerate() {
            let wait = &pending.wait;
            let during = overlap(&wait.during, window);
            pending.judged_ns += length(&during);
            if wait.rank != Rank::Never && !during.is_empty() {
                stretches.push(TimeStretch {
                    rank: wait.rank,
                    wait_index: Some(index as u32),
                    ..TimeStretch::awake(&wait.actor, during)
                });
            }
        }
        stretches
    }

    /// Judges the waits of one rank, and shortens the stretch of each that was mostly idle.
    fn judge_rank(&mut self, rank: Rank, stretches: &mut [TimeStretch]) {
        let better = stretches.iter().filter(|stretch| stretch.rank < rank);
        let explained = Union::of(better.map(|stretch| &stretch.during));
        for stretch in stretches.iter_mut().filter(|stretch| stretch.rank == rank) {
            let whole_ns = length(&stretch.during);
            let held_ns = whole_ns - explained.covered_ns(&stretch.during);
            if let Some(index) = stretch.wait_index {
                self.waits[index as usize].held_ns += held_ns;
            }
            if held_ns < whole_ns / 2 {
                stretch.during.end = stretch.during.start + held_ns;
            }
        }
    }
}

impl PendingWait {
    /// Counts as busy what it held of the time that was settled before it arrived.
    fn add_unseen_part(&self, held_ns: u64, settled_ns: u64, wall_totals: &mut WallTotals) {
        let Wait {
            actor,
            during,
            rank,
            ..
        } = &self.wait;
        let unseen_ns = length(during).saturating_sub(self.judged_ns);
        if actor.is_selected && unseen_ns > 0 {
            let held = during.start..during.start + scale(unseen_ns, held_ns, length(during));
            wall_totals.add_settled_working(rank.stage(actor.program), &held, settled_ns);
        }
    }

    fn whole_held_ns(&self) -> u64 {
        let whole_ns = length(&self.wait.during);
        let held_ns = match self.wait.rank {
            Rank::Always => whole_ns,
            Rank::NewWork | Rank::Never => 0,
            _ => scale(whole_ns, self.held_ns, self.judged_ns),
        };
        let slack_ns = whole_ns / SLACK_PARTS;
        if held_ns <= slack_ns {
            0
        } else if held_ns >= whole_ns - slack_ns {
            whole_ns
        } else {
            held_ns
        }
    }
}

/// The union of some ranges, which says quickly how much of any other range it covers.
struct Union {
    /// In order, and apart.
    pieces: Vec<WaitPiece>,
}

struct WaitPiece {
    during: Range<u64>,
    /// The length of the pieces before it.
    earlier_ns: u64,
}

impl Union {
    /// The ranges are in the order of their starts.
    fn of<'a>(ranges: impl Iterator<Item = &'a Range<u64>>) -> Self {
        let mut pieces: Vec<WaitPiece> = Vec::new();
        for range in ranges {
            match pieces.last_mut() {
                Some(last) if range.start <= last.during.end => {
                    last.during.end = last.during.end.max(range.end);
                }
                last => {
                    let earlier_ns = last.map_or(0, |last| last.earlier_ns + length(&last.during));
                    let during = range.clone();
                    pieces.push(WaitPiece { during, earlier_ns });
                }
            }
        }
        Self { pieces }
    }

    fn covered_ns(&self, range: &Range<u64>) -> u64 {
        self.covered_before_ns(range.end) - self.covered_before_ns(range.start)
    }

    fn covered_before_ns(&self, time_ns: u64) -> u64 {
        let begun = self
            .pieces
            .partition_point(|piece| piece.during.start < time_ns);
        let Some(last) = self.pieces[..begun].last() else {
            return 0;
        };
        last.earlier_ns + (last.during.end.min(time_ns) - last.during.start)
    }
}
