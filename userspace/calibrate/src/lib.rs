//! Measures what system calls and their replacements cost on this host, and finds the saved result.
//!
//! A report needs these costs to say whether a change would pay. To measure something more, write
//! a function that fills in its part of the [`Calibration`], and list it in `BENCHMARKS`.

mod compounds;
mod files;
mod memory;
mod noise;
mod saved;
mod sockets;
mod stopwatch;
mod tracer_cost;

use std::path::Path;

use anyhow::{Context, Result};
use cordon_model::syscalls::calibration::Calibration;
use cordon_pipeline::BadInput;
use tempfile::TempDir;

use noise::{HostWatch, RunQueueWatch};

pub use saved::{default_destination, load, to_json};
pub use tracer_cost::make_traced_calls;

struct Benchmark {
    what: &'static str,
    /// Is given a scratch folder for its files.
    measure: fn(&mut Calibration, &Path) -> Result<()>,
    /// It has one thread, so a wait for a CPU can only be the doing of other work.
    runs_alone: bool,
}

/// A benchmark that was disturbed is tried this often in all, since the other work may be brief.
const TRIES: usize = 3;

/// What a calibration found.
pub struct Measurement {
    pub costs: Calibration,
    /// Why the host seemed too busy for the costs to be right, in words. Empty if it did not.
    pub noise: Vec<String>,
}

const BENCHMARKS: &[Benchmark] = &[
    Benchmark {
        what: "plain calls",
        measure: files::measure_basics,
        runs_alone: true,
    },
    Benchmark {
        what: "calls on paths",
        measure: files::measure_lookups,
        runs_alone: true,
    },
    Benchmark {
        what: "file transfers",
        measure: files::measure_transfers,
        runs_alone: true,
    },
    Benchmark {
        what: "page faults",
        measure: memory::measure,
        runs_alone: true,
    },
    Benchmark {
        what: "sockets",
        measure: sockets::measure,
        runs_alone: false,
    },
    Benchmark {
        what: "compound calls",
        measure: compounds::measure,
        runs_alone: false,
    },
    // It subtracts the cost of a plain call, so it must come after that.
    Benchmark {
        what: "the tracer's own cost",
        measure: tracer_cost::measure,
        runs_alone: false,
    },
];

/// Runs every benchmark, on the file system that `folder` is on. One that fails leaves its
/// defaults, and `notify` is given a line that says so.
pub fn measure(folder: &Path, notify: fn(&str)) -> Result<Measurement> {
    let scratch = TempDir::with_prefix_in("cordon-", folder)
        .map_err(|cause| BadInput(format!("cannot write in {}: {cause}", folder.display())))?;
    let system = nix::sys::utsname::uname().context("cannot read the host's name")?;
    let mut costs = Calibration {
        host: Some(system.nodename().to_string_lossy().into()),
        kernel: Some(system.release().to_string_lossy().into()),
        ..Calibration::default()
    };

    let mut host = HostWatch::start();
    let mut disturbance = None;
    for benchmark in BENCHMARKS {
        host.time_reference()?;
        // Once one has been spoilt, trying the others again would only take time.
        let tries = if disturbance.is_none() { TRIES } else { 1 };
        match benchmark.run(&mut costs, scratch.path(), tries) {
            Ok(complaint) => disturbance = disturbance.or(complaint),
            Err(cause) => {
                let what = benchmark.what;
                notify(&format!("keeping the defaults for {what}: {cause:#}"));
            }
        }
    }
    let mut noise = Vec::from_iter(disturbance);
    noise.extend(host.complaints(&costs));
    Ok(Measurement { costs, noise })
}

impl Benchmark {
    /// Says how the last try was disturbed, if they all were.
    fn run(&self, costs: &mut Calibration, scratch: &Path, tries: usize) -> Result<Option<String>> {
        let mut complaint = None;
        for _ in 0..tries {
            let watch = RunQueueWatch::start();
            (self.measure)(costs, scratch)?;
            complaint = watch.complaint().filter(|_| self.runs_alone);
            if complaint.is_none() {
                break;
            }
        }
        Ok(complaint)
    }
}
