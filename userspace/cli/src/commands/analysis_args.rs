//! The arguments that `report` and `diff` share.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use cordon_model::Syscall;
use cordon_pipeline::files::{Analyser, TimeWindow, refuse_overwriting};
use cordon_pipeline::{Filter, UserTime};

use crate::output::Output;

#[derive(Args)]
pub struct AnalysisArgs {
    /// Take [[consolidate]] tables from this file or directory
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Use these costs instead of those that `cordon calibrate` saved
    #[arg(long, value_name = "FILE", env = "CORDON_CALIBRATION")]
    calibration: Option<PathBuf>,
    /// Only these processes, by pid or name
    #[arg(
        long,
        value_name = "PID|NAME",
        value_delimiter = ',',
        help_heading = "Filters"
    )]
    process: Vec<String>,
    /// Only these calls, and the candidates that have one
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = syscall)]
    #[arg(help_heading = "Filters")]
    call: Vec<Syscall>,
    /// Only from this time: of day, as in 03:10 or '2026-03-01 03:10', or after the start, as in 1.5s
    #[arg(long, value_name = "TIME", help_heading = "Filters")]
    from: Option<UserTime>,
    /// Only until this time
    #[arg(long, value_name = "TIME", help_heading = "Filters")]
    to: Option<UserTime>,
}

fn syscall(name: &str) -> Result<Syscall, &'static str> {
    Syscall::named(&name.trim().to_lowercase()).ok_or("no system call has this name")
}

impl AnalysisArgs {
    pub fn analyser(&self) -> Result<Analyser> {
        Ok(Analyser {
            rules: Analyser::read_rules(self.policy.as_slice())?,
            calibration: cordon_calibrate::load(self.calibration.as_deref())?,
            filter: Filter {
                processes: self.process.clone(),
                calls: self.call.clone(),
                ..Filter::default()
            },
            window: TimeWindow {
                from: self.from,
                to: self.to,
            },
        })
    }
}

/// Refuses an output that would replace an input.
pub fn prepare_output(path: Option<&Path>, inputs: &[PathBuf]) -> Result<Output> {
    if let Some(path) = path {
        refuse_overwriting(path, inputs)?;
    }
    Output::prepare(path)
}
