//! The recent past of each row, for sparklines.

use std::collections::VecDeque;

use cordon_model::Snapshot;
use rustc_hash::FxHashMap;

use super::entity::{Entity, RowId};
use crate::core::dashboard::Dashboard;

/// So many are kept for each row.
pub(super) const SAMPLES: usize = 60;
/// The full block is left out, since it would run into the row above.
const BARS: [char; 8] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇'];
/// Heights are rounded up, so that only 0 is blank. This is that of the highest sample.
const PEAK_HEIGHT: f32 = 6.5;

/// One snapshot's value for each row that has a sparkline.
#[derive(Default)]
pub struct TrendSamples {
    /// The run's length at that snapshot. It falls when a daemon restarts.
    duration_ns: u64,
    rows: Vec<RowSample>,
}

struct RowSample {
    id: RowId,
    value: f32,
}

impl TrendSamples {
    pub(super) fn of(snapshot: &Snapshot, dashboards: &[Dashboard]) -> Self {
        let mut samples = Self {
            duration_ns: snapshot.duration_ns,
            rows: Vec::new(),
        };
        for dashboard in dashboards {
            (dashboard.trends)(snapshot, &mut samples);
        }
        samples
    }

    /// An unknown value counts as 0.
    pub fn record(&mut self, entity: impl Entity, value: Option<f64>) {
        self.rows.push(RowSample {
            id: entity.row_id(),
            value: value.unwrap_or(0.0) as f32,
        });
    }

    pub(super) fn bytes(&self) -> usize {
        self.rows.capacity() * size_of::<RowSample>()
    }
}

/// The last samples of each row. Every snapshot is a round, and gives a row one sample.
#[derive(Default)]
pub struct Trends {
    /// From a row's first sample above 0, so that idle rows take no room.
    rows: FxHashMap<RowId, RowTrend>,
    round: usize,
    duration_ns: u64,
}

#[derive(Default)]
struct RowTrend {
    last_round: usize,
    samples: VecDeque<f32>,
}

impl Trends {
    /// Also forgets the rows that have gone, and all of them after a restart.
    pub(super) fn add_round(&mut self, samples: &TrendSamples) {
        if samples.duration_ns < self.duration_ns {
            *self = Self::default();
        }
        self.duration_ns = samples.duration_ns;
        self.round += 1;
        for sample in &samples.rows {
            self.add(sample);
        }
        self.rows.retain(|_, trend| trend.last_round == self.round);
    }

    fn add(&mut self, &RowSample { id, value }: &RowSample) {
        let is_kept = value > 0.0 || self.rows.contains_key(&id);
        if !is_kept {
            return;
        }

        let trend = self.rows.entry(id).or_default();
        // Two rows of one snapshot can have the same id. The first counts.
        if trend.last_round == self.round {
            return;
        }
        trend.last_round = self.round;
        if trend.samples.len() == SAMPLES {
            trend.samples.pop_front();
        }
        trend.samples.push_back(value);
    }

    /// Whether it appeared while the monitor watched, and lately.
    pub fn is_new(&self, entity: impl Entity) -> bool {
        let trend = self.rows.get(&entity.row_id());
        trend.is_some_and(|trend| trend.samples.len() < self.round.min(SAMPLES))
    }

    /// The newest sample is at the right, and the highest shown has the tallest bar.
    pub(super) fn sparkline(&self, id: RowId, width: usize) -> String {
        let Some(RowTrend { samples, .. }) = self.rows.get(&id) else {
            return String::new();
        };
        let shown = samples.range(samples.len().saturating_sub(width)..);
        let highest = shown.clone().copied().fold(f32::MIN_POSITIVE, f32::max);

        let bar = |sample: &f32| {
            let height = (sample / highest * PEAK_HEIGHT).ceil() as usize;
            BARS[height.min(BARS.len() - 1)]
        };
        let bars: String = shown.map(bar).collect();
        format!("{bars:>width$}")
    }
}
