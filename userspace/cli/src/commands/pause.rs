//! `cordon pause`, `resume` and `release`.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use cordon_daemon::Client;
use cordon_daemon::client::pause_targets::PauseTargets;
use cordon_daemon::client::pauses;
use cordon_dashboards::core::report::section;
use cordon_dashboards::rdma::limit_tables;
use cordon_model::rdma::limit::Limits;

use crate::failure::SUCCESS;
use crate::output::{notify, print};
use crate::target::{SocketArg, job_name, user};

#[derive(Args)]
#[group(required = true, multiple = false)]
struct PauseTargetArgs {
    /// A Slurm job's number, a pod's UID, a container's id, a unit, or a cgroup with its subtree
    #[arg(value_name = "JOB|CGROUP", value_parser = job_name)]
    name: Option<String>,
    /// Each job of this user that has used RDMA and still runs
    #[arg(long, value_name = "NAME|UID", value_parser = user)]
    user: Option<u32>,
}

#[derive(Args)]
pub struct PauseArgs {
    #[command(flatten)]
    whom: PauseTargetArgs,
    /// Resume by itself after this long, such as 5s
    #[arg(long = "for", value_name = "DURATION", value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    socket: SocketArg,
}

#[derive(Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    whom: PauseTargetArgs,
    #[command(flatten)]
    socket: SocketArg,
}

#[derive(Args)]
pub struct ReleaseArgs {
    /// Required, so that nobody does this by accident
    #[arg(long, required = true)]
    all: bool,
    #[command(flatten)]
    socket: SocketArg,
}

impl PauseTargetArgs {
    fn find(&self, client: &Client) -> Result<PauseTargets> {
        match (self.user, &self.name) {
            (Some(uid), _) => PauseTargets::of_user(client, uid),
            (None, name) => PauseTargets::named(client, name.as_deref().unwrap_or_default()),
        }
    }
}

impl PauseArgs {
    pub fn run(self) -> Result<u8> {
        let client = self.socket.client();
        let targets = self.whom.find(&client)?;
        let limits = targets.change_each(|cgroup| client.pause(cgroup, self.duration))?;
        show_pauses(&limits)?;
        for cgroup in &targets.cgroups {
            for warning in pauses::timeout_warnings(cgroup, self.duration)? {
                notify(&format!("warning: {warning}"));
            }
        }
        for cgroup in &targets.cgroups {
            pauses::confirm_paused(cgroup, &limits)?;
        }
        targets.confirm_none_left_out()?;
        Ok(SUCCESS)
    }
}

impl ResumeArgs {
    pub fn run(self) -> Result<u8> {
        let client = self.socket.client();
        let targets = self.whom.find(&client)?;
        let limits = targets.change_each(|cgroup| client.resume(cgroup))?;
        show_pauses(&limits)?;
        for cgroup in targets.cgroups.iter().chain(&targets.shared) {
            pauses::confirm_resumed(cgroup, &limits)?;
        }
        Ok(SUCCESS)
    }
}

impl ReleaseArgs {
    pub fn run(self) -> Result<u8> {
        self.socket.client().release()?;
        print("Every limit, pause and freeze is lifted until `cordon policy reload`.\n")?;
        Ok(SUCCESS)
    }
}

fn show_pauses(limits: &Limits) -> Result<()> {
    let table = section(limit_tables::pauses(&limits.pauses));
    print(table.as_deref().unwrap_or("Nothing is paused.\n"))
}
