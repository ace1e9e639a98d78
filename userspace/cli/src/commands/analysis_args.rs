//! The arguments that `report` and `diff` share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use cordon_model::Syscall;
use cordon_pipeline::files::{Analyser, refuse_overwriting};
use cordon_pipeline::{BadInput, Filter};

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
    /// Only calls from this long after the start, such as 1.5s
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    #[arg(help_heading = "Filters")]
    from: Option<Duration>,
    /// Only calls until this long after the start
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    #[arg(help_heading = "Filters")]
    to: Option<Duration>,
}

fn syscall(name: &str) -> Result<Syscall, &'static str> {
    Syscall::named(&name.trim().to_lowercase()).ok_or("no system call has this name")
}

impl AnalysisArgs {
    pub fn analyser(&self) -> Result<Analyser> {
        let from = self.from.unwrap_or_default();
        if self.to.is_some_and(|to| to <= from) {
            bail!(BadInput("--to must be later than --from".into()));
        }
        let nanoseconds = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        Ok(Analyser {
            rules: Analyser::read_rules(self.policy.as_slice())?,
            calibration: cordon_calibrate::load(self.calibration.as_deref())?,
            filter: Filter {
                processes: self.process.clone(),
                calls: self.call.clone(),
                from_ns: self.from.map(nanoseconds),
                to_ns: self.to.map(nanoseconds),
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
