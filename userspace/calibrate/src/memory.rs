//! The cost of a page fault.

use std::hint::black_box;
use std::path::Path;

use anyhow::{Ok, Result};
use cordon_model::linux::PAGE_BYTES;
use cordon_model::syscalls::calibration::Calibration;
use memmap2::MmapMut;

use crate::stopwatch::{mean, medians, time_each};

/// Too few for a huge page, which would serve them all with one fault.
const PAGES: usize = 256;
const MAPPINGS: usize = 8;

/// The first write to a page of anonymous memory.
pub fn measure(costs: &mut Calibration, _folder: &Path) -> Result<()> {
    [costs.page_fault_ns] = medians(|| Ok([mean(MAPPINGS, time_first_writes)?]))?;
    Ok(())
}

fn time_first_writes() -> Result<f64> {
    let mut memory = MmapMut::map_anon(PAGES * PAGE_BYTES as usize)?;
    let all_ns = time_each(1, || {
        for page in memory.chunks_mut(PAGE_BYTES as usize) {
            black_box(page)[0] = 1;
        }
        Ok(())
    })?;
    Ok(all_ns / PAGES as f64)
}
