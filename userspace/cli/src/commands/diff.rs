//! `cordon diff`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use cordon_dashboards::syscalls::diff::{diff_text, threshold_complaint};
use cordon_model::printable;
use cordon_model::syscalls::diff::{BeforeAfter, Diff, ThresholdOutcome};
use cordon_pipeline::files::Threshold;

use super::TextOrJson;
use super::analysis_args::{AnalysisArgs, prepare_output};
use crate::failure::{BAD_INPUT, FAILURE, SUCCESS};
use crate::output::notify;

#[derive(Args)]
pub struct DiffArgs {
    /// A recording or strace log from before the change
    before: PathBuf,
    /// One from after it
    after: PathBuf,
    /// How many requests or other units of work each run did [default: the requests that the traces
    /// show]
    #[arg(long, value_name = "N[,N]", value_parser = request_counts)]
    requests: Option<BeforeAfter<u64>>,
    /// Exit with 1 if a figure grew by more than this, as in calls=20%,cpu=10%,wall=10%. The
    /// figures are calls, errors, cpu, wall (the run's length) and any system call's name
    #[arg(long, value_name = "FIGURE=N%", value_delimiter = ',')]
    fail_above: Vec<Threshold>,
    #[arg(long, default_value = "text", ignore_case = true)]
    format: TextOrJson,
    /// Write here instead of to stdout
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    #[command(flatten)]
    analysis: AnalysisArgs,
}

fn request_counts(text: &str) -> Result<BeforeAfter<u64>, &'static str> {
    let (before, after) = text.split_once(',').unwrap_or((text, text));
    // A leading 0 is refused, since `10,000` is more likely one number than two.
    let count = |text: &str| text.trim().parse().ok().filter(|_| !text.starts_with('0'));
    match (count(before), count(after)) {
        (Some(before), Some(after)) => Ok(BeforeAfter { before, after }),
        _ => Err(
            "give one number above 0 for both runs, or two as BEFORE,AFTER, with no separators in \
             them",
        ),
    }
}

impl DiffArgs {
    pub fn run(self) -> Result<u8> {
        let analyser = self.analysis.analyser()?;
        let inputs = [self.before.clone(), self.after.clone()];
        let output = prepare_output(self.output.as_deref(), &inputs)?;
        let diff = analyser.diff(&self.before, &self.after, self.requests, &self.fail_above)?;
        // Text on stdout shows the warnings itself.
        let shows_warnings = matches!(self.format, TextOrJson::Text) && self.output.is_none();
        if !self.fail_above.is_empty() && !shows_warnings {
            for warning in &diff.warnings {
                notify(&printable(warning));
            }
        }
        output.deliver(&match self.format {
            TextOrJson::Text => diff_text(&diff),
            TextOrJson::Json => serde_json::to_string_pretty(&diff)? + "\n",
        })?;
        for complaint in diff.thresholds.iter().filter_map(threshold_complaint) {
            notify(&complaint);
        }
        Ok(exit_status(&diff))
    }
}

fn exit_status(diff: &Diff) -> u8 {
    let has = |outcome| diff.thresholds.iter().any(|check| check.outcome == outcome);
    if has(ThresholdOutcome::Failed) {
        FAILURE
    } else if has(ThresholdOutcome::Unknown) {
        BAD_INPUT
    } else {
        SUCCESS
    }
}
