//! Measures what system calls and their replacements cost on this host, and finds the saved result.
//!
//! A report needs these costs to say whether a change would pay. To measure something more, write
//! a function that fills in its part of the [`Calibration`], and list it in `BENCHMARKS`.

mod compounds;
mod files;
mod memory;
mod saved;
mod sockets;
mod stopwatch;
mod tracer_cost;

use std::path::Path;

use anyhow::{Context, Result};
use cordon_model::syscalls::calibration::Calibration;
use cordon_pipeline::BadInput;
use tempfile::TempDir;

pub use saved::{default_destination, load, to_json};
pub use tracer_cost::make_traced_calls;

struct Benchmark {
    what: &'static str,
    /// Is given a scratch folder for its files.
    measure: fn(&mut Calibration, &Path) -> Result<()>,
}

const BENCHMARKS: &[Benchmark] = &[
    Benchmark {
        what: "plain calls",
        measure: files::measure_basics,
    },
    Benchmark {
        what: "calls on paths",
        measure: files::measure_lookups,
    },
    Benchmark {
        what: "file transfers",
        measure: files::measure_transfers,
    },
    Benchmark {
        what: "page faults",
        measure: memory::measure,
    },
    Benchmark {
        what: "sockets",
        measure: sockets::measure,
    },
    Benchmark {
        what: "compound calls",
        measure: compounds::measure,
    },
    // It subtracts the cost of a plain call, so it must come after that.
    Benchmark {
        what: "the tracer's own cost",
        measure: tracer_cost::measure,
    },
];

/// Runs every benchmark, on the file system that `folder` is on. One that fails leaves its
/// defaults, and `notify` is given a line that says so.
pub fn measure(folder: &Path, notify: fn(&str)) -> Result<Calibration> {
    let scratch = TempDir::with_prefix_in("cordon-", folder)
        .map_err(|cause| BadInput(format!("cannot write in {}: {cause}", folder.display())))?;
    let system = nix::sys::utsname::uname().context("cannot read the host's name")?;
    let mut costs = Calibration {
        host: Some(system.nodename().to_string_lossy().into()),
        kernel: Some(system.release().to_string_lossy().into()),
        ..Calibration::default()
    };

    for Benchmark { what, measure } in BENCHMARKS {
        if let Err(cause) = measure(&mut costs, scratch.path()) {
            notify(&format!("keeping the defaults for {what}: {cause:#}"));
        }
    }
    Ok(costs)
}
