//! What the limits' counts have gained in the time that a report covers.
//!
//! A limit's row counts from when the daemon first had the limit, which may be long before the
//! recording or the window begins, and starts again with each daemon.

use cordon_model::rdma::limit::LimitRow;
use rustc_hash::FxHashMap;

/// Follows the rows of each `Limits` event.
#[derive(Default)]
pub struct LimitGains {
    latest: FxHashMap<LimitRowKey, LimitCounts>,
    gained: FxHashMap<LimitRowKey, LimitCounts>,
}

/// It leaves out the rule's line, which an edit elsewhere in the policy changes.
#[derive(Clone, PartialEq, Eq, Hash)]
struct LimitRowKey {
    cgroup: String,
    pattern: String,
    device: Option<String>,
    /// How many earlier rows have the same three.
    repeat: usize,
}

#[derive(Clone, Copy, Default)]
struct LimitCounts {
    throttled_ns: u64,
    would_hold_bytes: u64,
}

impl LimitGains {
    /// Later gains are measured from these rows.
    pub fn begin_at(&mut self, rows: &[LimitRow]) {
        let counts = rows.iter().map(|row| LimitCounts {
            throttled_ns: row.throttled_ns,
            would_hold_bytes: row.would_hold_bytes.unwrap_or(0),
        });
        self.latest = keys_of(rows).into_iter().zip(counts).collect();
    }

    pub fn add(&mut self, rows: &[LimitRow]) {
        let earlier = std::mem::take(&mut self.latest);
        self.begin_at(rows);
        // A count that has fallen has started again.
        let grow = |total: &mut u64, before: u64, now: u64| {
            *total = total.saturating_add(now.checked_sub(before).unwrap_or(now));
        };
        for (key, now) in &self.latest {
            let before = earlier.get(key).copied().unwrap_or_default();
            let gained = self.gained.entry(key.clone()).or_default();
            grow(
                &mut gained.throttled_ns,
                before.throttled_ns,
                now.throttled_ns,
            );
            grow(
                &mut gained.would_hold_bytes,
                before.would_hold_bytes,
                now.would_hold_bytes,
            );
        }
    }

    /// Puts the gains in place of the rows' own counts.
    pub fn fill(&self, rows: &mut [LimitRow]) {
        for (key, row) in keys_of(rows).iter().zip(rows) {
            let gained = self.gained.get(key).copied().unwrap_or_default();
            row.throttled_ns = gained.throttled_ns;
            row.would_hold_bytes = row.would_hold_bytes.and(Some(gained.would_hold_bytes));
        }
    }
}

fn keys_of(rows: &[LimitRow]) -> Vec<LimitRowKey> {
    let mut seen = FxHashMap::default();
    let mut keys = Vec::with_capacity(rows.len());
    for row in rows {
        let limit = &row.limit;
        let name = (&limit.cgroup, &row.pattern, &limit.device);
        let repeat = seen
            .entry(name)
            .and_modify(|count| *count += 1)
            .or_insert(0);
        keys.push(LimitRowKey {
            cgroup: limit.cgroup.clone(),
            pattern: row.pattern.clone(),
            device: limit.device.clone(),
            repeat: *repeat,
        });
    }
    keys
}
