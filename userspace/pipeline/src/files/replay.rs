//! Plays a recording to the monitor, second by second.
//!
//! Only one block is in memory at a time, and the analysis cannot be undone. So going forward
//! reads on from where the playback is, and going back starts again from the top of the file.
//! The monitor keeps the seconds that it has been given, so that it seldom asks to go back.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufReader, Seek};
use std::path::Path;

use cordon_dashboards::monitor::ReplaySource;
use cordon_model::syscalls::calibration::Calibration;
use cordon_model::{Event, Snapshot};
use cordon_store::{ReadError, Reader, read_recording};

use crate::{BadInput, Horizon, Pipeline};

const SECOND_NS: u64 = 1_000_000_000;
const DAMAGED: &str = "the recording ends early or is damaged; its whole blocks are shown";

/// A recording that can be shown as of any second.
pub struct Replay {
    file: File,
    seconds: u64,
    is_damaged: bool,
    unknown_events_warning: Option<String>,
    costs: Calibration,
    cursor: ReplayCursor,
}

impl Replay {
    /// Reads the file through once, to learn how long it lasts.
    pub fn open(path: &Path, costs: Calibration) -> Result<Self, BadInput> {
        Self::scan(path, costs).map_err(|cause| super::unreadable(path, cause))
    }

    fn scan(path: &Path, costs: Calibration) -> Result<Self, ReadError> {
        let file = File::open(path)?;
        let mut clock = ReplayClock::default();
        let condition = read_recording(BufReader::new(&file), |event| clock.observe(&event))?;
        Ok(Self {
            cursor: ReplayCursor::from_start(&file, &costs)?,
            file,
            seconds: clock.now_ns.div_ceil(SECOND_NS),
            is_damaged: condition.cut || condition.damaged_blocks > 0,
            unknown_events_warning: condition.unknown_events_warning("the recording"),
            costs,
        })
    }

    /// How the recording ends.
    pub fn last_snapshot(mut self) -> Result<Snapshot, BadInput> {
        self.snapshot_at(self.seconds).map_err(BadInput)
    }

    fn seek(&mut self, second: u64) -> Result<(), ReadError> {
        if second < self.cursor.second {
            self.cursor = ReplayCursor::from_start(&self.file, &self.costs)?;
        }
        self.cursor.second = second;

        // The last second also has whatever follows the last tick.
        let end_ns = if second < self.seconds {
            second * SECOND_NS
        } else {
            u64::MAX
        };
        self.cursor.play_until(end_ns)
    }
}

impl ReplaySource for Replay {
    fn seconds(&self) -> u64 {
        self.seconds
    }

    fn snapshot_at(&mut self, second: u64) -> Result<Snapshot, String> {
        self.seek(second).map_err(|error| error.to_string())?;
        let mut snapshot = self.cursor.pipeline.snapshot(&[]);
        if self.is_damaged {
            snapshot.truncated = true;
            snapshot.warnings.push(DAMAGED.into());
        }
        if let Some(warning) = &self.unknown_events_warning {
            snapshot.warnings.push(warning.clone());
        }
        Ok(snapshot)
    }
}

/// One pass through the file.
struct ReplayCursor {
    /// `None` once the last block has been read.
    reader: Option<Reader<BufReader<File>>>,
    /// The rest of the block that was read last.
    unplayed: VecDeque<Event>,
    pipeline: Pipeline,
    clock: ReplayClock,
    /// The second that was last asked for.
    second: u64,
}

impl ReplayCursor {
    fn from_start(mut file: &File, costs: &Calibration) -> Result<Self, ReadError> {
        file.rewind()?;
        let reader = Reader::open(BufReader::new(file.try_clone()?))?;
        Ok(Self {
            reader: Some(reader),
            unplayed: VecDeque::new(),
            pipeline: Pipeline::with_costs(Horizon::Live, costs.clone()),
            clock: ReplayClock::default(),
            second: 0,
        })
    }

    fn play_until(&mut self, end_ns: u64) -> Result<(), ReadError> {
        while self.clock.now_ns < end_ns {
            if let Some(event) = self.unplayed.pop_front() {
                self.clock.observe(&event);
                self.pipeline.observe(&event);
                continue;
            }
            let Some(reader) = &mut self.reader else {
                break;
            };
            let has_more = reader.next_block(&mut |event| self.unplayed.push_back(event))?;
            if !has_more {
                self.reader = None;
            }
        }
        Ok(())
    }
}

/// Time across the runs of a recording, each of which counts from 0.
#[derive(Default)]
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
