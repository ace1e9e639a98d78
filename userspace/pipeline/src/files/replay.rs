//! Plays recordings to the monitor, second by second.
//!
//! Little more than a block is in memory at a time, and the analysis cannot be undone. So going
//! forward reads on from where the playback is, and going back starts again from the first file.
//! The monitor keeps the seconds that it has been given, so that it seldom asks to go back.

use std::collections::VecDeque;
use std::path::Path;

use cordon_dashboards::monitor::ReplaySource;
use cordon_model::syscalls::calibration::Calibration;
use cordon_model::{Event, NS_PER_SECOND, Snapshot};

use super::TimeWindow;
use super::chain::{ChainReader, RecordingChain};
use super::excerpt::{Excerpt, ExcerptUse, past_the_end};
use super::time_map::{TimeMap, moment};
use crate::{BadInput, Horizon, Pipeline};

const DAMAGED: &str = "the recording ends early or is damaged; its whole blocks are shown";

/// A recording, or a folder of them, that can be shown as of any second.
pub struct Replay {
    chain: RecordingChain,
    times: TimeMap,
    /// Where `--from` and `--to` are on the time line. With neither, `None`.
    from_ns: Option<u64>,
    to_ns: Option<u64>,
    is_damaged: bool,
    warnings: Vec<String>,
    costs: Calibration,
    cursor: ReplayCursor,
}

impl Replay {
    /// Reads the files that the window needs through once, to learn how long they last.
    pub fn open(
        path: &Path,
        window: TimeWindow,
        purpose: ExcerptUse,
        costs: Calibration,
    ) -> Result<Self, BadInput> {
        let excerpt = Excerpt::choose(&[path.into()], window, purpose)?;
        let chain = RecordingChain::open(&excerpt.paths)?;
        let (times, condition) = chain.survey(path.is_dir())?;
        let line = excerpt.line(&times);
        if window.from.is_some() && line.is_empty() {
            return Err(BadInput(past_the_end(&times)));
        }

        let is_damaged = condition.cut || condition.damaged_blocks > 0;
        let mut warnings = Vec::from_iter(is_damaged.then(|| DAMAGED.into()));
        warnings.extend(condition.unknown_events_warning("the recording"));
        // The files after one frame's were not read, which is no gap.
        let ends_unread = purpose == ExcerptUse::OneFrame && window.from.and(window.to).is_some();
        if !ends_unread {
            warnings.extend(excerpt.remarks(&times));
        }
        Ok(Self {
            cursor: ReplayCursor::at_start(&chain, &costs),
            chain,
            from_ns: window.from.map(|_| line.start),
            to_ns: window.to.map(|_| line.end),
            times,
            is_damaged,
            warnings,
            costs,
        })
    }

    /// How things stood at `--from`, or without that, at the end.
    pub fn one_snapshot(mut self) -> Result<Snapshot, BadInput> {
        let second = self.chosen_second().unwrap_or(self.seconds());
        self.snapshot_at(second).map_err(BadInput)
    }

    /// How much the first second is shortened, so that one ends exactly at `--from`.
    fn phase_ns(&self) -> u64 {
        (NS_PER_SECOND - self.from_ns.unwrap_or(0) % NS_PER_SECOND) % NS_PER_SECOND
    }

    fn second_of(&self, time_ns: u64) -> u64 {
        time_ns
            .saturating_add(self.phase_ns())
            .div_ceil(NS_PER_SECOND)
    }

    /// Gives the time that it has come to.
    fn seek(&mut self, second: u64) -> Result<u64, BadInput> {
        if second < self.cursor.second {
            self.cursor = ReplayCursor::at_start(&self.chain, &self.costs);
        }
        self.cursor.second = second;

        // The last second also has whatever follows the last tick.
        let end_ns = if second < self.seconds() {
            (second * NS_PER_SECOND).saturating_sub(self.phase_ns())
        } else {
            self.to_ns.unwrap_or(u64::MAX)
        };
        if self.from_ns.or(self.to_ns).is_some() {
            self.cursor.play_rounds_ended_by(end_ns)?;
        } else {
            self.cursor.play_until(end_ns)?;
        }
        Ok(end_ns)
    }
}

impl ReplaySource for Replay {
    fn seconds(&self) -> u64 {
        self.second_of(self.to_ns.unwrap_or(self.times.length_ns()))
    }

    fn chosen_second(&self) -> Option<u64> {
        self.from_ns.map(|from_ns| self.second_of(from_ns).max(1))
    }

    fn snapshot_at(&mut self, second: u64) -> Result<Snapshot, String> {
        let end_ns = self.seek(second).map_err(|error| error.to_string())?;
        let mut snapshot = self.cursor.pipeline.snapshot(&[]);
        snapshot.truncated |= self.is_damaged;
        snapshot.warnings.extend_from_slice(&self.warnings);
        if let Some(period) = self.times.period_of(0..end_ns) {
            snapshot.from = Some(moment(period.start));
            snapshot.to = Some(moment(period.end));
        }
        Ok(snapshot)
    }
}

/// One pass through the files.
struct ReplayCursor {
    reader: ChainReader,
    /// The rest of what has been read.
    unplayed: VecDeque<Event>,
    pipeline: Pipeline,
    clock: ReplayClock,
    /// The second that was last asked for.
    second: u64,
}

impl ReplayCursor {
    fn at_start(chain: &RecordingChain, costs: &Calibration) -> Self {
        Self {
            reader: chain.read(),
            unplayed: VecDeque::new(),
            pipeline: Pipeline::with_costs(Horizon::Live, costs.clone()),
            clock: ReplayClock::default(),
            second: 0,
        }
    }

    /// Plays through the first tick that is at this time or after it.
    fn play_until(&mut self, end_ns: u64) -> Result<(), BadInput> {
        while self.clock.now_ns < end_ns && self.read_ahead(0)? {
            self.play(1);
        }
        Ok(())
    }

    /// Plays the rounds that a report up to this time has, and no more.
    fn play_rounds_ended_by(&mut self, end_ns: u64) -> Result<(), BadInput> {
        let mut clock = self.clock;
        let mut events = 0;
        while self.read_ahead(events)? {
            let event = &self.unplayed[events];
            events += 1;
            clock.observe(event);
            if clock.now_ns > end_ns {
                return Ok(());
            }
            if matches!(event, Event::Tick { .. }) {
                self.play(std::mem::take(&mut events));
            }
        }
        self.play(events);
        Ok(())
    }

    /// Says whether there is an unplayed event with this index.
    fn read_ahead(&mut self, index: usize) -> Result<bool, BadInput> {
        while self.unplayed.len() <= index
            && self
                .reader
                .next_block(&mut |event| self.unplayed.push_back(event))?
        {}
        Ok(index < self.unplayed.len())
    }

    fn play(&mut self, events: usize) {
        for event in self.unplayed.drain(..events) {
            self.clock.observe(&event);
            self.pipeline.observe(&event);
        }
    }
}

/// Time across the runs of a recording, each of which counts from 0.
#[derive(Clone, Copy, Default)]
struct ReplayClock {
    run_began_ns: u64,
    now_ns: u64,
}

impl ReplayClock {
    fn observe(&mut self, event: &Event) {
        match event {
            Event::Start(_) => self.run_began_ns = self.now_ns,
            Event::Tick { time_ns } => {
                let tick_ns = self.run_began_ns.saturating_add(*time_ns);
                self.now_ns = self.now_ns.max(tick_ns);
            }
            _ => {}
        }
    }
}
