//! How much time some intervals cover, where they may overlap.

use std::collections::VecDeque;
use std::ops::Range;

/// A new interval is compared with this many of the latest stretches. One that reaches back past
/// them counts only from where they begin, so the total can be too low but never too high.
const KEPT: usize = 1024;

/// The union of intervals that come roughly in the order of their ends.
#[derive(Clone, Debug, Default)]
pub struct Coverage {
    /// In order, and apart.
    stretches: VecDeque<Range<u64>>,
    forgotten_until_ns: u64,
    covered_ns: u64,
}

impl Coverage {
    pub fn add(&mut self, interval: Range<u64>) {
        let mut joined = interval.start.max(self.forgotten_until_ns)..interval.end;
        if joined.is_empty() {
            return;
        }

        let mut index = self.stretches.len();
        while index > 0 && self.stretches[index - 1].end >= joined.start {
            index -= 1;
            if self.stretches[index].start <= joined.end
                && let Some(touched) = self.stretches.remove(index)
            {
                self.covered_ns -= touched.end - touched.start;
                joined = joined.start.min(touched.start)..joined.end.max(touched.end);
            }
        }
        self.covered_ns += joined.end - joined.start;
        self.stretches.insert(index, joined);

        if self.stretches.len() > KEPT
            && let Some(oldest) = self.stretches.pop_front()
        {
            self.forgotten_until_ns = oldest.end;
        }
    }

    pub fn covered_ns(&self) -> u64 {
        self.covered_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_that_intervals_share_counts_once() {
        let mut coverage = Coverage::default();
        for interval in [10..20, 30..40, 15..35, 60..70, 45..50, 0..5] {
            coverage.add(interval);
        }
        assert_eq!(coverage.covered_ns(), 30 + 10 + 5 + 5);

        coverage.add(0..100);
        assert_eq!(coverage.covered_ns(), 100);
    }
}
