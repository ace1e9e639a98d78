//! `cordon report`.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use cordon_dashboards::core::report::cautions;
use cordon_dashboards::report::{self, Detail, StackWeight};
use cordon_model::{Snapshot, printable};
use cordon_pipeline::BadInput;
use cordon_pipeline::files::{AnalysedFiles, Analyser, FailOn, OutputNeeds};

use super::analysis_args::{AnalysisArgs, prepare_output};
use crate::failure::{FAILURE, SUCCESS};
use crate::output::{Output, notify};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum ReportFormat {
    Text,
    Json,
    Html,
    Dot,
    Folded,
    Perfetto,
    Pprof,
}

#[derive(Clone, Copy, ValueEnum)]
enum FoldedWeight {
    Time,
    Cpu,
    Blocked,
    Calls,
}

/// How much a text report shows.
#[derive(Args)]
pub struct DetailArgs {
    /// In a text report, show every finding, the idle waits, threads, slow calls, edges and paths
    #[arg(long)]
    full: bool,
}

impl DetailArgs {
    pub fn detail(&self) -> Detail {
        if self.full {
            Detail::Full
        } else {
            Detail::Brief
        }
    }
}

#[derive(Args)]
pub struct ReportArgs {
    /// Recordings, the daemon's folder of them, and strace logs; the report is their sum. For
    /// `strace -ff`, the files or their common prefix
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// `folded` is for flame graphs, in nanoseconds. `perfetto` and `pprof` are binary
    #[arg(long, default_value = "text", ignore_case = true)]
    format: ReportFormat,
    /// What the numbers of --format folded count [default: time, on a CPU and off it]
    #[arg(long, value_name = "WHAT", ignore_case = true)]
    weight: Option<FoldedWeight>,
    #[command(flatten)]
    detail: DetailArgs,
    /// Write here instead of to stdout
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Exit with 1 if one of these rules is among the candidates; or, for `pays`, any that pays
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    fail_on: Vec<String>,
    #[command(flatten)]
    analysis: AnalysisArgs,
}

impl ReportArgs {
    pub fn run(self) -> Result<u8> {
        if self.weight.is_some() && self.format != ReportFormat::Folded {
            bail!(BadInput("--weight is only for --format folded".into()));
        }
        let analyser = self.analysis.analyser()?;
        let fail_on = FailOn::new(&self.fail_on, &analyser)?;
        let output = prepare_output(self.output.as_deref(), &self.files)?;
        let snapshot = match self.format {
            ReportFormat::Text => self.write_report(&analyser, &fail_on, output, report::text)?,
            ReportFormat::Json => {
                self.write_report(&analyser, &fail_on, output, |run, _| report::json(run))?
            }
            ReportFormat::Html => {
                self.write_report(&analyser, &fail_on, output, |run, _| report::html(run))?
            }
            ReportFormat::Dot => {
                self.write_report(&analyser, &fail_on, output, |run, _| report::dot(run))?
            }
            ReportFormat::Folded => self.write_folded(&analyser, output)?,
            ReportFormat::Perfetto => self.write_perfetto(&analyser, output)?,
            ReportFormat::Pprof => self.write_pprof(&analyser, output)?,
        };

        let hits = fail_on.hits(&snapshot)?;
        for hit in &hits {
            notify(&fail_on.complaint(hit));
        }
        Ok(if hits.is_empty() { SUCCESS } else { FAILURE })
    }

    fn write_report(
        &self,
        analyser: &Analyser,
        fail_on: &FailOn,
        output: Output,
        render: fn(&Snapshot, Detail) -> String,
    ) -> Result<Snapshot> {
        let needs = match self.format {
            ReportFormat::Json | ReportFormat::Html => OutputNeeds::HeaviestStacks,
            _ => OutputNeeds::Nothing,
        };
        let AnalysedFiles { snapshot, remarks } = analyser.analyse(&self.files, needs)?;
        // Text on stdout shows the remarks itself. A test must not pass on a part of a trace in
        // silence, so it says more.
        if self.format != ReportFormat::Text || self.output.is_some() {
            if self.fail_on.is_empty() {
                for remark in &remarks {
                    notify(&printable(remark));
                }
            } else {
                notify_of_cautions(&snapshot);
            }
        }
        // A brief report might fold away the very finding that fails it.
        let detail = match fail_on.hits(&snapshot) {
            Ok(hits) if !hits.is_empty() => Detail::Full,
            _ => self.detail.detail(),
        };
        output.deliver(&render(&snapshot, detail))?;
        Ok(snapshot)
    }

    fn write_folded(&self, analyser: &Analyser, output: Output) -> Result<Snapshot> {
        let snapshot = analyser.analyse_every_stack(&self.files)?.snapshot;
        let summary = &snapshot.syscalls;
        let has_cpu = summary.stacks.iter().any(|row| row.on_cpu_ns > 0);
        let has_blocked = summary.wall.blocked_ns.is_some();
        let (weight, is_known, what) = match self.weight.unwrap_or(FoldedWeight::Time) {
            FoldedWeight::Time => (StackWeight::Time, has_cpu || has_blocked, "times"),
            FoldedWeight::Cpu => (StackWeight::Cpu, has_cpu, "CPU time"),
            FoldedWeight::Blocked => (StackWeight::Blocked, has_blocked, "blocked time"),
            FoldedWeight::Calls => (StackWeight::Calls, true, "calls"),
        };
        if !is_known && !summary.calls.is_empty() {
            bail!(BadInput(format!(
                "this input has no {what}; add --weight calls, or trace again with `cordon record` \
                 and without --counts"
            )));
        }
        notify_of_cautions(&snapshot);
        if !has_cpu && has_blocked && weight == StackWeight::Time && !summary.calls.is_empty() {
            notify("this input has no CPU time, so only blocked time is shown");
        }
        output.deliver(&report::folded(&summary.stacks, weight))?;
        Ok(snapshot)
    }

    fn write_pprof(&self, analyser: &Analyser, output: Output) -> Result<Snapshot> {
        refuse_terminal(&output)?;
        let snapshot = analyser.analyse_every_stack(&self.files)?.snapshot;
        notify_of_cautions(&snapshot);
        let written = report::write_pprof(&snapshot, &mut output.file()?);
        output.conclude(written)?;
        Ok(snapshot)
    }

    fn write_perfetto(&self, analyser: &Analyser, output: Output) -> Result<Snapshot> {
        refuse_terminal(&output)?;
        let trace = analyser.write_perfetto(&self.files, &mut output.file()?)?;
        notify_of_cautions(&trace.analysed.snapshot);
        output.conclude(trace.written)?;
        Ok(trace.analysed.snapshot)
    }
}

fn refuse_terminal(output: &Output) -> Result<()> {
    if output.file()?.is_terminal() {
        bail!(BadInput(
            "this format is binary, so it is not written to a terminal; add -o FILE".into()
        ));
    }
    Ok(())
}

/// For an output that has no place for them.
fn notify_of_cautions(snapshot: &Snapshot) {
    for caution in cautions(snapshot) {
        notify(&caution);
    }
}
