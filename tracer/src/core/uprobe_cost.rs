//! Measures how often uprobes are hit, which is what their budget is judged by.

use std::time::{Duration, Instant};

use aya::maps::{MapData, PerCpuArray};

use crate::core::bpf::BpfObject;
use crate::core::error::{Error, Result};

/// A shorter window would take every burst for the steady rate.
pub const SHORTEST_WINDOW: Duration = Duration::from_millis(200);
pub const PERCENT: f64 = 100.0;

/// Reads the counts that an object's uprobes keep in the per-CPU array `cordon_hits`.
pub struct HitMeter {
    counts: PerCpuArray<MapData, u64>,
    /// When the last window ended, and each count then.
    measured_at: Instant,
    measured: Vec<u64>,
}

/// The hits between two measurements.
pub struct HitWindow {
    pub length: Duration,
    /// For each entry of the array.
    pub hits: Vec<u64>,
}

impl HitMeter {
    pub fn new(object: &mut BpfObject) -> Result<Self> {
        let counts: PerCpuArray<MapData, u64> = object.take_map("cordon_hits")?;
        Ok(Self {
            measured: vec![0; counts.len() as usize],
            measured_at: Instant::now(),
            counts,
        })
    }

    /// `None` if the last one ended only a moment ago.
    pub fn next_window(&mut self) -> Result<Option<HitWindow>> {
        let length = self.measured_at.elapsed();
        if length < SHORTEST_WINDOW {
            return Ok(None);
        }
        let mut hits = Vec::new();
        for (index, measured) in (0..).zip(&mut self.measured) {
            let by_cpu = self.counts.get(&index, 0);
            let by_cpu = by_cpu.map_err(Error::refused("the count of uprobe hits"))?;
            let total: u64 = by_cpu.iter().sum();
            hits.push(total - std::mem::replace(measured, total));
        }
        self.measured_at = Instant::now();
        Ok(Some(HitWindow { length, hits }))
    }
}

impl HitWindow {
    pub fn hits_per_second(&self) -> f64 {
        self.hits.iter().sum::<u64>() as f64 / self.length.as_secs_f64()
    }

    pub fn share_of_a_core(&self, cost_of_a_hit: Duration) -> f64 {
        self.hits_per_second() * cost_of_a_hit.as_secs_f64()
    }
}
