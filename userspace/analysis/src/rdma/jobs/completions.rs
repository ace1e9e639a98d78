//! A job's completions: how long they took, and which failed.

use std::collections::BTreeMap;
use std::mem;

use cordon_model::rdma::{Completions, JobRecord, JobRow, LatencyHistogram, add_failures};

/// The recent latency is that of this window and the one before.
const WINDOW_NS: u64 = 2_500_000_000;

#[derive(Default)]
pub struct CompletionTotals {
    is_watched: bool,
    pub whole: LatencyHistogram,
    this_window: LatencyHistogram,
    last_window: LatencyHistogram,
    window_began_ns: u64,
    failures: BTreeMap<String, u64>,
}

impl CompletionTotals {
    pub fn resumed(record: &JobRecord) -> Self {
        Self {
            is_watched: record.row.failed_completions.is_some(),
            whole: record.latencies.clone(),
            failures: record.row.failures.clone(),
            ..Self::default()
        }
    }

    pub fn add(&mut self, completions: &Completions) {
        self.is_watched = true;
        self.whole.merge(&completions.latencies);
        self.this_window.merge(&completions.latencies);
        add_failures(&mut self.failures, &completions.failures);
    }

    pub fn tick(&mut self, now_ns: u64) {
        if now_ns.saturating_sub(self.window_began_ns) >= WINDOW_NS {
            self.last_window = mem::take(&mut self.this_window);
            self.window_began_ns = now_ns;
        }
    }

    pub fn fill(&self, row: &mut JobRow, is_live: bool) {
        let counts = self.failures.values();
        let failed = counts.fold(0u64, |sum, &count| sum.saturating_add(count));
        row.failed_completions = self.is_watched.then_some(failed);
        row.failures = self.failures.clone();
        row.latency = self.whole.summary();
        if is_live {
            let mut recent = self.last_window.clone();
            recent.merge(&self.this_window);
            row.recent_latency = recent.summary();
        }
    }
}
