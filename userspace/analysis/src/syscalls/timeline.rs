//! Calls over time, in a fixed number of buckets that widen as the run grows.

use std::cmp::Reverse;

use cordon_model::Syscall;
use cordon_model::syscalls::{Series, Timeline};

use super::by_syscall::BySyscall;

const BUCKETS: usize = 160;
const NAMED_SERIES: usize = 7;
/// The first buckets are about a microsecond wide.
const NARROWEST_BITS: u32 = 10;

/// The count of each system call in each bucket.
#[derive(Default)]
pub struct Buckets {
    doublings: u32,
    used: usize,
    counts: BySyscall<Vec<u64>>,
}

impl Buckets {
    pub fn add(&mut self, syscall: Syscall, time_ns: u64) {
        while self.bucket(time_ns) >= BUCKETS {
            self.double_width();
        }
        let bucket = self.bucket(time_ns);
        self.used = self.used.max(bucket + 1);
        let counts = self.counts.get_or_insert_with(syscall, || vec![0; BUCKETS]);
        counts[bucket] += 1;
    }

    /// Merges the buckets in pairs, which leaves the second half empty.
    fn double_width(&mut self) {
        self.doublings += 1;
        self.used = self.used.div_ceil(2);
        for counts in self.counts.values_mut() {
            *counts = counts.chunks(2).map(|pair| pair.iter().sum()).collect();
            counts.resize(BUCKETS, 0);
        }
    }

    fn bucket(&self, time_ns: u64) -> usize {
        (time_ns >> (NARROWEST_BITS + self.doublings)) as usize
    }

    /// Empty if every call has the same time, as in a log with no clock.
    pub fn timeline(&self) -> Timeline {
        if self.used < 2 {
            return Timeline::default();
        }
        let series = |(syscall, counts): (Syscall, &Vec<u64>)| Series {
            name: syscall.name().into(),
            counts: counts[..self.used].into(),
        };
        let mut series: Vec<_> = self.counts.iter().map(series).collect();
        series.sort_by_cached_key(|series| {
            (
                Reverse(series.counts.iter().sum::<u64>()),
                series.name.clone(),
            )
        });
        let rest = series.split_off(series.len().min(NAMED_SERIES));
        if !rest.is_empty() {
            let counts = (0..self.used)
                .map(|bucket| rest.iter().map(|series| series.counts[bucket]).sum())
                .collect();
            series.push(Series {
                name: "other".into(),
                counts,
            });
        }
        Timeline {
            bucket_ns: Some(1 << (NARROWEST_BITS + self.doublings)),
            series,
            other_series: rest,
        }
    }
}
