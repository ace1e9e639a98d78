//! The wait after a search that failed. A search costs goodput, so each wait is twice the last.

use super::load::PortLoad;

const FIRST_REST_NS: u64 = 30_000_000_000;
const LONGEST_REST_NS: u64 = 16 * FIRST_REST_NS;
/// If the goodput falls by this part while the counters rise faster, there is a new cause. A rest
/// then lasts no longer than the first.
const WORSE: f64 = 0.1;

#[derive(Clone, Copy)]
pub struct Rest {
    began_ns: u64,
    length_ns: u64,
}

impl Rest {
    pub fn after(earlier: Option<Self>, now_ns: u64) -> Self {
        let length_ns = match earlier {
            // A failure of long ago says nothing of this one.
            Some(rest) if now_ns - rest.began_ns < 2 * LONGEST_REST_NS => 2 * rest.length_ns,
            _ => FIRST_REST_NS,
        };
        Self {
            began_ns: now_ns,
            length_ns: length_ns.min(LONGEST_REST_NS),
        }
    }

    /// `baseline` is that of the search that failed.
    pub fn is_over(&self, baseline: &PortLoad, load: &PortLoad, now_ns: u64) -> bool {
        let has_fallen = load.goodput() < baseline.goodput() * (1.0 - WORSE);
        let length_ns = if has_fallen && baseline.has_eased_since(load) {
            FIRST_REST_NS
        } else {
            self.length_ns
        };
        now_ns >= self.began_ns + length_ns
    }
}
