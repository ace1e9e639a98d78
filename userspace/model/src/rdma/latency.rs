//! The time from a post to its completion.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Percentiles of the sampled times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Latency {
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub samples: u64,
}

/// How many requests took each class of time. A class is the number of bits needed to write the
/// nanoseconds, so each bucket is twice as wide as the one before.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LatencyHistogram {
    buckets: BTreeMap<u8, LatencyBucket>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct LatencyBucket {
    samples: u64,
    /// How many the samples stand for. A thread that posts fast samples few of its requests.
    requests: u64,
}

impl LatencyHistogram {
    /// For samples that each stand for one request.
    pub fn add(&mut self, class: u8, samples: u64) {
        self.add_weighted(class, samples, samples);
    }

    pub fn add_weighted(&mut self, class: u8, samples: u64, requests: u64) {
        let bucket = self.buckets.entry(class.min(u64::BITS as u8)).or_default();
        bucket.samples = bucket.samples.saturating_add(samples);
        bucket.requests = bucket.requests.saturating_add(requests);
    }

    pub fn merge(&mut self, other: &Self) {
        for (&class, bucket) in &other.buckets {
            self.add_weighted(class, bucket.samples, bucket.requests);
        }
    }

    /// `None` with no samples.
    pub fn summary(&self) -> Option<Latency> {
        let buckets = || self.buckets.values();
        let requests: f64 = buckets().map(|bucket| bucket.requests as f64).sum();
        Some(Latency {
            p50_ns: self.time_at_rank(0.5 * requests)?,
            p99_ns: self.time_at_rank(0.99 * requests)?,
            samples: buckets().fold(0, |sum, bucket| sum.saturating_add(bucket.samples)),
        })
    }

    /// A bucket's requests are taken to be spread evenly over it.
    fn time_at_rank(&self, mut rank: f64) -> Option<u64> {
        for (&class, bucket) in &self.buckets {
            let requests = bucket.requests as f64;
            if requests > 0.0 && rank <= requests {
                let shortest_ns = 2f64.powi(i32::from(class) - 1);
                return Some((shortest_ns * (1.0 + rank / requests)) as u64);
            }
            rank -= requests;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_of_the_requests_that_the_samples_stand_for() {
        let mut histogram = LatencyHistogram::default();
        assert_eq!(histogram.summary(), None);

        // Nine samples in ten are slow, but only one request in a thousand.
        histogram.add_weighted(11, 10, 90_000);
        histogram.add(21, 90);
        let latency = histogram.summary().unwrap();
        assert_eq!(latency.samples, 100);
        assert!((1024..2048).contains(&latency.p99_ns), "{latency:?}");

        histogram.add(21, 1000);
        let latency = histogram.summary().unwrap();
        assert!((1024..2048).contains(&latency.p50_ns), "{latency:?}");
        assert!((1 << 20..1 << 21).contains(&latency.p99_ns), "{latency:?}");
    }

    #[test]
    fn made_up_classes_share_one_bucket() {
        let mut histogram = LatencyHistogram::default();
        for class in 64..=u8::MAX {
            histogram.add(class, u64::MAX);
        }
        assert_eq!(histogram.buckets.len(), 1);
        assert_eq!(histogram.summary().unwrap().samples, u64::MAX);
    }
}
