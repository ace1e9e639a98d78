//! `cordon policy`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use cordon_daemon::{CheckedPolicy, Client, ClientError, check_policy};
use cordon_dashboards::core::report::section;
use cordon_dashboards::rdma::limit_tables;
use cordon_model::printable;
use cordon_model::rdma::limit::Limits;
use cordon_model::rdma::{JobOrder, JobQuery, JobRow};
use cordon_pipeline::files::sum_recordings;
use cordon_policies::rdma;
use jiff::Timestamp;
use serde_json::json;

use super::TextOrJson;
use crate::failure::SUCCESS;
use crate::output::{Output, OutputFile, note, notify, print};
use crate::target::SocketArg;

/// How far back a suggestion looks in the daemon's history.
const SUGGEST_FROM: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Subcommand)]
pub enum PolicyArgs {
    /// Validate policy files; needs no daemon
    Check {
        /// Files, or folders of *.toml
        #[arg(required = true, value_name = "FILE")]
        paths: Vec<PathBuf>,
        #[arg(long, default_value = "text", ignore_case = true)]
        format: TextOrJson,
    },
    /// Show the limits in force, with what is used and what enforces them
    Show(LimitsArgs),
    /// Have the daemon read its policy again, and fail if it refuses it
    Reload(LimitsArgs),
    /// Write a policy from the last week's jobs, or from recordings
    Suggest {
        #[arg(value_name = "RECORDING")]
        recordings: Vec<PathBuf>,
        /// Write the policy here
        #[arg(short, long, value_name = "OUT")]
        output: Option<PathBuf>,
        #[command(flatten)]
        socket: SocketArg,
    },
}

#[derive(Args)]
pub struct LimitsArgs {
    #[arg(long, default_value = "text", ignore_case = true)]
    format: TextOrJson,
    #[command(flatten)]
    socket: SocketArg,
}

impl PolicyArgs {
    pub fn run(self) -> Result<u8> {
        match self {
            Self::Check { paths, format } => check(&paths, format)?,
            Self::Show(args) => show(&visible_limits(&args.socket.client())?, args.format)?,
            Self::Reload(args) => show(&args.socket.client().reload()?, args.format)?,
            Self::Suggest {
                recordings,
                output,
                socket,
            } => suggest(&recordings, output.as_deref(), &socket)?,
        }
        Ok(SUCCESS)
    }
}

fn check(paths: &[PathBuf], format: TextOrJson) -> Result<()> {
    let CheckedPolicy { policy, warnings } = check_policy(paths)?;
    for warning in &warnings {
        warn(warning);
    }
    print(&match format {
        TextOrJson::Text => section(limit_tables::rules(policy.limits()))
            .unwrap_or("The policy is valid, and has no limits.\n".into()),
        TextOrJson::Json => {
            let document = json!({ "limits": policy.limits(), "warnings": warnings });
            format!("{document:#}\n")
        }
    })
}

/// Whoever may not see every limit sees their own.
fn visible_limits(client: &Client) -> Result<Limits, ClientError> {
    match client.limits() {
        Err(ClientError::Forbidden(..)) => {}
        answer => return answer,
    }
    let own = client.own_status(None)?;
    notify("these are only the limits on you, with your own use of them; see `cordon status`");
    Ok(Limits {
        limits: own.limits,
        pauses: own.pauses,
        released: own.released,
        ..Limits::default()
    })
}

fn show(limits: &Limits, format: TextOrJson) -> Result<()> {
    if format == TextOrJson::Json {
        return print(&(serde_json::to_string_pretty(limits)? + "\n"));
    }
    for warning in &limits.warnings {
        warn(warning);
    }
    if let Some(error) = &limits.policy_error {
        warn(&format!("the earlier policy stays in force: {error}"));
    }

    let mut text = section(limit_tables::in_force(&limits.limits, usize::MAX))
        .unwrap_or("No limit is in force.\n".into());
    if let Some(pauses) = section(limit_tables::pauses(&limits.pauses)) {
        text += "\n";
        text += &pauses;
    }
    print(&text)
}

fn suggest(recordings: &[PathBuf], output: Option<&Path>, socket: &SocketArg) -> Result<()> {
    let output = match output {
        Some(path) => Output::File(OutputFile::prepare_shared(path)?),
        None => Output::Stdout,
    };
    let jobs = if recordings.is_empty() {
        heaviest_recent_jobs(&socket.client())?
    } else {
        sum_recordings(recordings, warn)?.rdma.jobs
    };
    output.deliver(&rdma::suggest(&jobs))
}

fn heaviest_recent_jobs(client: &Client) -> Result<Vec<JobRow>> {
    let page = client.jobs(&JobQuery {
        since: Some(Timestamp::now() - SUGGEST_FROM),
        sort: JobOrder::Bytes,
        limit: Some(usize::MAX),
        ..JobQuery::default()
    })?;
    if page.is_incomplete {
        let cause = page.warnings.join("; ");
        bail!("a policy would miss some jobs: {}", printable(&cause));
    }
    for warning in &page.warnings {
        warn(warning);
    }
    if page.next.is_some() {
        let count = page.jobs.len();
        notify(&format!("this is from the {count} jobs that sent most"));
    }
    Ok(page.jobs)
}

fn warn(warning: &str) {
    note(&format!("warning: {}", printable(warning)));
}
