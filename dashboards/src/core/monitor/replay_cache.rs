//! The seconds of a recording that have been played, kept so that a seek to one is immediate.
//!
//! The analysis cannot be undone, so a recording can only be played forwards. A thread of its own
//! does that, ahead of the user, and leaves each second's snapshot here, compressed. Beside it are
//! the samples of its sparklines, since a frame shows those of the last minute too.
//!
//! The cache holds the seconds within some *reach* of the *goal*, which is the second that the user
//! wants. The reach is as far as the budget of memory allows, and for most recordings covers the
//! whole. In a longer one, the player has to begin again from the start when the goal nears the
//! earliest second that is held. It then fills the whole reach, so that this is seldom needed.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::ops::RangeInclusive;

use cordon_model::Snapshot;
use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;

use super::history::{SAMPLES, TrendSamples, Trends};
use crate::core::dashboard::Dashboard;

/// In seconds. One frame needs this many, so they are held whatever their size.
const LEAST_REACH: u64 = SAMPLES as u64;
/// In seconds. It bounds the work that is done ahead for a long recording of very little.
const MOST_REACH: u64 = 4 * 3600;

/// What the monitor needs of one second.
pub(super) struct PlayedSecond {
    /// As deflated JSON; or why there is none.
    snapshot: Result<Vec<u8>, String>,
    samples: TrendSamples,
}

impl PlayedSecond {
    pub fn new(snapshot: Result<Snapshot, String>, dashboards: &[Dashboard]) -> Self {
        let samples = match &snapshot {
            Ok(snapshot) => TrendSamples::of(snapshot, dashboards),
            Err(_) => TrendSamples::default(),
        };
        let snapshot = snapshot.and_then(|snapshot| pack(&snapshot).map_err(|e| e.to_string()));
        Self { snapshot, samples }
    }

    fn bytes(&self) -> usize {
        let packed_bytes = self.snapshot.as_ref().map_or_else(String::len, Vec::len);
        size_of::<Self>() + packed_bytes + self.samples.bytes()
    }
}

fn pack(snapshot: &Snapshot) -> std::io::Result<Vec<u8>> {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&snapshot.to_json())?;
    let mut packed = encoder.finish()?;
    packed.shrink_to_fit();
    Ok(packed)
}

fn unpack(packed: &[u8]) -> std::io::Result<Snapshot> {
    let mut json = Vec::new();
    DeflateDecoder::new(packed).read_to_end(&mut json)?;
    Ok(Snapshot::from_json(&json)?)
}

/// All that the monitor shows at one second. It is the same however that second was reached.
pub(super) struct ReplayFrame {
    pub snapshot: Result<Snapshot, String>,
    pub trends: Trends,
}

/// Seconds count from 1.
pub(super) struct ReplayCache {
    played: BTreeMap<u64, PlayedSecond>,
    last_second: u64,
    budget_bytes: usize,
    largest_bytes: usize,
    /// The second that was played last. An earlier one costs a pass from the start.
    position: u64,
    pub goal: u64,
    /// Tells the player to end.
    pub is_closed: bool,
}

impl ReplayCache {
    pub fn new(last_second: u64, budget_bytes: usize) -> Self {
        Self {
            played: BTreeMap::new(),
            last_second,
            budget_bytes,
            largest_bytes: 1,
            position: 0,
            goal: 1,
            is_closed: false,
        }
    }

    /// `None` until the goal has been played, and the minute before it.
    pub fn frame_at_goal(&self) -> Option<ReplayFrame> {
        if self.first_missing(self.needed()).is_some() {
            return None;
        }
        let mut trends = Trends::default();
        for (_, played) in self.played.range(self.needed()) {
            trends.add_round(&played.samples);
        }
        let snapshot = match &self.played[&self.goal].snapshot {
            Ok(packed) => unpack(packed).map_err(|error| error.to_string()),
            Err(error) => Err(error.clone()),
        };
        Some(ReplayFrame { snapshot, trends })
    }

    /// What the player is to do next, if anything.
    pub fn next_to_play(&self) -> Option<u64> {
        if let Some(second) = self.first_missing(self.needed()) {
            return Some(second);
        }
        let wanted = self.around_goal(self.reach());
        let onwards = self.position.saturating_add(1).max(*wanted.start())..=*wanted.end();
        if let Some(second) = self.first_missing(onwards) {
            return Some(second);
        }
        // Beginning again is worth it only for a gap that the user may soon come to.
        self.first_missing(self.around_goal(self.reach() / 2))?;
        self.first_missing(wanted)
    }

    /// Also drops the seconds that are out of reach.
    pub fn insert(&mut self, second: u64, played: PlayedSecond) {
        self.position = second;
        self.largest_bytes = self.largest_bytes.max(played.bytes());
        self.played.insert(second, played);

        let wanted = self.around_goal(self.reach());
        self.played = self.played.split_off(wanted.start());
        self.played.split_off(&wanted.end().saturating_add(1));
    }

    fn needed(&self) -> RangeInclusive<u64> {
        self.goal.saturating_sub(LEAST_REACH) + 1..=self.goal
    }

    fn reach(&self) -> u64 {
        let affordable = self.budget_bytes / self.largest_bytes;
        (affordable.saturating_sub(1) as u64 / 2).clamp(LEAST_REACH, MOST_REACH)
    }

    fn around_goal(&self, reach: u64) -> RangeInclusive<u64> {
        let first = self.goal.saturating_sub(reach).max(1);
        first..=self.goal.saturating_add(reach).min(self.last_second)
    }

    fn first_missing(&self, mut seconds: RangeInclusive<u64>) -> Option<u64> {
        seconds.find(|second| !self.played.contains_key(second))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::monitor::entity::{Entity, RowId};

    const LENGTH: u64 = 1000;

    struct OnlyRow;

    impl Entity for OnlyRow {
        fn row_id(&self) -> RowId {
            1
        }
    }

    fn played(second: u64) -> PlayedSecond {
        let snapshot = Snapshot {
            duration_ns: second,
            ..Snapshot::default()
        };
        let dashboard = Dashboard {
            trends: |snapshot, samples| {
                samples.record(OnlyRow, Some((snapshot.duration_ns % 7) as f64));
            },
            ..Dashboard::EMPTY
        };
        PlayedSecond::new(Ok(snapshot), &[dashboard])
    }

    /// Plays until there is no more to do, and counts the passes from the start.
    fn settle_at(cache: &mut ReplayCache, goal: u64) -> u32 {
        cache.goal = goal;
        let mut rewinds = 0;
        while let Some(second) = cache.next_to_play() {
            rewinds += u32::from(second < cache.position);
            cache.insert(second, played(second));
            let held_bytes: usize = cache.played.values().map(PlayedSecond::bytes).sum();
            assert!(held_bytes <= cache.budget_bytes);
        }
        rewinds
    }

    fn shown(cache: &ReplayCache) -> (Snapshot, String) {
        let frame = cache.frame_at_goal().expect("it is ready");
        let sparkline = frame.trends.sparkline(OnlyRow.row_id(), SAMPLES);
        (frame.snapshot.unwrap(), sparkline)
    }

    #[test]
    fn a_recording_that_fits_is_played_once() {
        let mut cache = ReplayCache::new(LENGTH, 1 << 30);
        assert!(cache.frame_at_goal().is_none());
        assert_eq!(settle_at(&mut cache, 1), 0);
        for goal in [LENGTH, 500, 499, 1] {
            cache.goal = goal;
            assert_eq!(shown(&cache).0.duration_ns, goal);
            assert_eq!(cache.next_to_play(), None);
        }
    }

    #[test]
    fn a_longer_one_keeps_to_its_budget_and_shows_the_same_frames() {
        let mut whole = ReplayCache::new(LENGTH, 1 << 30);
        settle_at(&mut whole, 1);
        let mut partial = ReplayCache::new(LENGTH, 400 * whole.largest_bytes);
        settle_at(&mut partial, LENGTH);

        let mut rewinds = 0;
        for goal in (1..LENGTH).rev().step_by(10) {
            whole.goal = goal;
            partial.goal = goal;
            assert_eq!(shown(&partial), shown(&whole), "at {goal}");
            rewinds += settle_at(&mut partial, goal);
        }
        assert!(shown(&whole).1.contains('▇'));
        assert!((1..=10).contains(&rewinds), "{rewinds}");
    }
}
