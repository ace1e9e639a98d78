//! `cordon report`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use cordon_dashboards::report::{self, Detail};
use cordon_model::printable;
use cordon_pipeline::files::{AnalysedFiles, FailOn};

use super::analysis_args::{AnalysisArgs, prepare_output};
use crate::failure::{FAILURE, SUCCESS};
use crate::output::notify;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum ReportFormat {
    Text,
    Json,
    Html,
    Dot,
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
    /// Recordings and strace logs; the report is their sum. For `strace -ff`, the files or their
    /// common prefix
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[arg(long, default_value = "text", ignore_case = true)]
    format: ReportFormat,
    #[command(flatten)]
    detail: DetailArgs,
    /// Write here instead of to stdout
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Exit with 1 if one of these rules is among the candidates
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    fail_on: Vec<String>,
    #[command(flatten)]
    analysis: AnalysisArgs,
}

impl ReportArgs {
    pub fn run(self) -> Result<u8> {
        let analyser = self.analysis.analyser()?;
        let fail_on = FailOn::new(self.fail_on, &analyser)?;
        let output = prepare_output(self.output.as_deref(), &self.files)?;
        let AnalysedFiles { snapshot, remarks } = analyser.analyse(&self.files)?;

        // Text on stdout shows the remarks itself.
        if self.format != ReportFormat::Text || self.output.is_some() {
            for remark in &remarks {
                notify(&printable(remark));
            }
        }
        // A brief report might fold away the very finding that fails it.
        let hits = fail_on.hits(&snapshot);
        let detail = match &hits {
            Ok(hits) if !hits.is_empty() => Detail::Full,
            _ => self.detail.detail(),
        };
        output.deliver(&match self.format {
            ReportFormat::Text => report::text(&snapshot, detail),
            ReportFormat::Json => report::json(&snapshot),
            ReportFormat::Html => report::html(&snapshot),
            ReportFormat::Dot => report::dot(&snapshot),
        })?;

        let hits = hits?;
        for hit in &hits {
            let rule = printable(&hit.rule);
            notify(&format!(
                "--fail-on {rule}: found {} times",
                hit.all_occurrences()
            ));
        }
        Ok(if hits.is_empty() { SUCCESS } else { FAILURE })
    }
}
