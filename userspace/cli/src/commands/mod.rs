//! One file for each subcommand, with its arguments and a `run` that returns the exit status.
//!
//! Doc comments here are the text of `--help`, and the order of the variants is its order.

mod analysis_args;
mod calibrate;
mod check;
mod daemon;
mod diff;
mod doctor;
mod jobs;
mod pause;
mod policy;
mod record;
mod report;
mod run;
mod status;
mod top;
mod trace;
mod unpack;

use anyhow::Result;
use clap::{Subcommand, ValueEnum};
use cordon_tracer::core::helper;

use crate::failure::SUCCESS;

#[derive(Subcommand)]
pub enum Command {
    /// Record a target's system calls and RDMA traffic
    Record(record::RecordArgs),
    /// Print system calls as strace does, live or from a recording
    Trace(trace::TraceArgs),
    /// Analyse recordings and strace logs; needs no privilege
    Report(report::ReportArgs),
    /// Show what a change did to a program's system calls
    Diff(diff::DiffArgs),
    /// Measure what calls and their replacements cost on this host
    Calibrate(calibrate::CalibrateArgs),
    /// Find lock and reference-count bugs as a target runs
    Check(check::CheckArgs),
    /// Watch live, through the daemon or by tracing directly
    Top(top::TopArgs),
    /// Run the service, in the foreground
    Daemon(daemon::DaemonArgs),
    /// Start a command behind the RDMA gate, so that it is counted and can be paced
    Run(run::RunArgs),
    /// Check, show, suggest or reload limits
    #[command(subcommand)]
    Policy(policy::PolicyArgs),
    /// List running and finished RDMA jobs; asks the daemon, as root or the `cordon` group
    Jobs(jobs::JobsArgs),
    /// Show your own RDMA jobs, their limits and their time throttled; needs no privilege
    Status(status::StatusArgs),
    /// Hold the RDMA sends of a job, a user's jobs or a cgroup
    Pause(pause::PauseArgs),
    /// Let what was paused send again
    Resume(pause::ResumeArgs),
    /// Lift every limit, pause and freeze until the next reload
    Release(pause::ReleaseArgs),
    /// Try what this host can do, and say how to fix what it cannot
    Doctor(doctor::DoctorArgs),
    /// Write the preload libraries, man pages and shell completions under a prefix
    #[command(hide = true)]
    Unpack(unpack::UnpackArgs),
    #[command(name = helper::SUBCOMMAND, hide = true)]
    Helper { words: Vec<String> },
}

impl Command {
    pub fn run(self) -> Result<u8> {
        match self {
            Self::Record(command) => command.run(),
            Self::Trace(command) => command.run(),
            Self::Report(command) => command.run(),
            Self::Diff(command) => command.run(),
            Self::Calibrate(command) => command.run(),
            Self::Check(command) => command.run(),
            Self::Top(command) => command.run(),
            Self::Daemon(command) => command.run(),
            Self::Run(command) => command.run(),
            Self::Policy(command) => command.run(),
            Self::Jobs(command) => command.run(),
            Self::Status(command) => command.run(),
            Self::Pause(command) => command.run(),
            Self::Resume(command) => command.run(),
            Self::Release(command) => command.run(),
            Self::Doctor(command) => command.run(),
            Self::Unpack(command) => command.run(),
            Self::Helper { words } => {
                cordon_enforce::run_helper(&words)?;
                Ok(SUCCESS)
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum TextOrJson {
    Text,
    Json,
}
