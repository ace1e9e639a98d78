//! Follows one thread from sleep to sleep, and says when its sleeps have held it up.
//!
//! A *lap* is what the thread does between two sleeps. An *episode* is some sleeps with no work
//! between them. It ends when a check that had failed passes, or else with a lap of work.

use std::mem;
use std::ops::Range;

use super::steps::{Check, CheckKind, PollStep, Sleep, Work};
use crate::syscalls::context::HeldCall;

/// A lap may fail at other things too, as in a search of `PATH`.
const REMEMBERED_CHECKS: usize = 8;
/// Of an episode's sleeps and failed checks.
const MAX_HELD: usize = 256;

/// What an episode's sleeps were for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A check failed before the last sleep, and passed after it.
    Until(CheckKind),
    /// One sleep between a request and its answer.
    Answer,
    /// Several sleeps with no call between them, and then work.
    Unseen,
    /// One sleep, and then work on a new input file.
    EachFile,
    /// One sleep, and then work that may be an item or may be a timer's.
    EachLap,
}

/// Some sleeps with no work between them.
#[derive(Default)]
pub struct Episode {
    pub calls: Vec<HeldCall>,
    pub sleeps: u64,
    pub slept_ns: u64,
    pub last: Option<LastSleep>,
    /// The checks that failed just before the last sleep.
    awaited: Vec<Check>,
    follows_request: bool,
}

/// The sleep during which the awaited event came.
pub struct LastSleep {
    pub sleep: Sleep,
    pub call: HeldCall,
    pub during: Range<u64>,
    /// The trace has its duration, and not only what it asked for.
    pub is_measured: bool,
    /// When another traced thread last changed anything, if that was during this sleep.
    pub event_ns: Option<u64>,
}

/// An episode that is over.
pub struct Ended {
    pub episode: Episode,
    pub purpose: Purpose,
}

/// A thread that has slept lately.
#[derive(Default)]
pub struct Poller {
    episode: Episode,
    lap: Lap,
    last_input: Option<u64>,
    /// Some episode had several sleeps, so one that has a single sleep is a poll too.
    has_polled_unseen: bool,
}

#[derive(Default)]
struct Lap {
    calls: u64,
    /// With no work since.
    failed: Vec<Check>,
    failed_calls: Vec<HeldCall>,
    last_work: Option<Work>,
    input: Option<u64>,
    watches: bool,
}

impl Poller {
    pub fn calls_since_sleep(&self) -> u64 {
        self.lap.calls
    }

    pub fn awaits_child(&self) -> bool {
        let mut checks = self.lap.failed.iter().chain(&self.episode.awaited);
        checks.any(|check| check.kind == CheckKind::Child)
    }

    pub fn add_sleep(&mut self, latest: LastSleep) -> Option<Ended> {
        let ended = self.end_by_work();
        let lap = &mut self.lap;
        let episode = &mut self.episode;
        episode.awaited.clear();
        episode.awaited.append(&mut lap.failed);
        if latest.sleep.is_timeout {
            // An event loop also finds no data, and then waits for some.
            episode
                .awaited
                .retain(|check| check.kind != CheckKind::Data);
        }
        if episode.calls.len() < MAX_HELD {
            episode.calls.append(&mut lap.failed_calls);
            episode.calls.push(latest.call);
        }
        episode.follows_request = lap.last_work == Some(Work::Sends);
        episode.sleeps += 1;
        episode.slept_ns = episode.slept_ns.saturating_add(latest.sleep.length_ns);
        episode.last = Some(latest);

        self.last_input = lap.input.or(self.last_input);
        lap.restart();
        ended
    }

    /// Any step but a sleep.
    pub fn add(&mut self, step: PollStep, call: HeldCall) -> Option<Ended> {
        self.lap.calls += 1;
        match step {
            PollStep::Failed(check) => {
                if self.lap.failed.len() == REMEMBERED_CHECKS {
                    self.lap.failed.remove(0);
                    self.lap.failed_calls.remove(0);
                }
                self.lap.failed.push(check);
                self.lap.failed_calls.push(call);
                None
            }
            PollStep::Passed(check, work) => {
                let was_awaited = self.episode.awaited.contains(&check);
                let ended = was_awaited.then(|| self.end(Purpose::Until(check.kind)));
                let by_work = work.and_then(|work| self.add_work(work));
                ended.or(by_work)
            }
            PollStep::Work(work) => self.add_work(work),
            PollStep::Sleep(_) | PollStep::Nothing => None,
        }
    }

    fn add_work(&mut self, work: Work) -> Option<Ended> {
        let is_first = self.lap.last_work.replace(work).is_none();
        match work {
            Work::Slight => return None,
            Work::Opens(input) => {
                self.lap.input.get_or_insert(input);
                return None;
            }
            Work::Watches => self.lap.watches = true,
            _ => {}
        }
        self.lap.failed.clear();
        self.lap.failed_calls.clear();

        let mut awaited = self.episode.awaited.drain(..).map(|check| check.kind);
        let got = awaited.find(|&kind| match kind {
            CheckKind::Lock => true,
            CheckKind::Server => matches!(work, Work::Sends | Work::Receives),
            _ => false,
        });
        drop(awaited);
        if let Some(kind) = got {
            return Some(self.end(Purpose::Until(kind)));
        }
        let is_answer = is_first && work == Work::Receives && self.episode.follows_request;
        (is_answer && self.is_plain_and_fixed()).then(|| self.end(Purpose::Answer))
    }

    /// Ends the episode if the lap after it did some work, and no check explains that.
    fn end_by_work(&mut self) -> Option<Ended> {
        let still_fails = |check: &Check| self.episode.awaited.contains(check);
        if self.lap.last_work.is_none() || self.lap.failed.iter().any(still_fails) {
            return None;
        }
        let counts = self.is_plain_and_fixed() && !self.lap.watches && self.lap.failed.is_empty();
        self.has_polled_unseen |= counts && self.episode.sleeps > 1;
        let purpose = if self.has_polled_unseen {
            Purpose::Unseen
        } else if self.lap.input.is_some() && self.lap.input != self.last_input {
            Purpose::EachFile
        } else {
            Purpose::EachLap
        };
        let ended = self.end(purpose);
        counts.then_some(ended)
    }

    fn is_plain_and_fixed(&self) -> bool {
        let last = self.episode.last.as_ref();
        last.is_some_and(|last| last.sleep.is_fixed && !last.sleep.is_timeout)
    }

    fn end(&mut self, purpose: Purpose) -> Ended {
        let episode = mem::take(&mut self.episode);
        Ended { episode, purpose }
    }
}

impl Lap {
    fn restart(&mut self) {
        self.calls = 0;
        self.failed_calls.clear();
        self.last_work = None;
        self.input = None;
        self.watches = false;
    }
}
