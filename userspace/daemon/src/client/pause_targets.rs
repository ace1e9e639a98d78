//! Finds the cgroups that a user means by a job's name, or by its owner.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use cordon_model::cgroup_path::is_within;
use cordon_model::printable;
use cordon_model::rdma::limit::Limits;
use cordon_model::rdma::{JobId, JobRow};
use cordon_pipeline::BadInput;
use cordon_tracer::core::cgroup::Cgroups;
use cordon_tracer::core::user_names::await_user_name;

use super::{Client, ClientError};

/// What a pause or a resume applies to.
#[derive(Default)]
pub struct PauseTargets {
    pub cgroups: BTreeSet<String>,
    /// The user's jobs whose pause would hold other users too.
    pub shared: BTreeSet<String>,
}

impl PauseTargets {
    /// A cgroup of that name comes before any job.
    pub fn named(client: &Client, name: &str) -> Result<Self> {
        let cgroups = Cgroups::find()?;
        let found = if name.contains('/') || !cgroups.lacks(name) {
            BTreeSet::from([name.into()])
        } else {
            find_job(client, &cgroups, name)?
        };
        if found.len() > 1 {
            bail!(BadInput(format!(
                "several jobs are called {}; give one's cgroup: {}",
                printable(name),
                listed(&found)
            )));
        }
        Ok(Self {
            cgroups: found,
            ..Self::default()
        })
    }

    pub fn of_user(client: &Client, uid: u32) -> Result<Self> {
        let summary = client.snapshot()?.rdma;
        let running = summary.jobs.iter().filter(|job| job.ended.is_none());
        let has_sent_in = |job: &JobRow| {
            let own = summary.senders.iter().filter(|row| row.uid == Some(uid));
            let mut cgroups = own.filter_map(|row| row.cgroup.as_deref());
            cgroups.any(|cgroup| job.id.holds(cgroup))
        };
        let is_others =
            |job: &JobRow| job.has_several_users || job.uid.is_some_and(|owner| owner != uid);

        let mut targets = Self::default();
        for job in running.clone() {
            if job.uid != Some(uid) && !(job.has_several_users && has_sent_in(job)) {
                continue;
            }
            let cgroup = job.id.cgroup.clone();
            let mut inside = running
                .clone()
                .filter(|it| is_within(&it.id.cgroup, &cgroup));
            if cgroup == "/" || inside.any(is_others) {
                targets.shared.insert(cgroup);
            } else {
                targets.cgroups.insert(cgroup);
            }
        }
        if targets.cgroups.is_empty() {
            targets.confirm_none_left_out()?;
            let user = printable(&await_user_name(uid));
            bail!(BadInput(format!("{user} has no RDMA job running here")));
        }
        Ok(targets)
    }

    /// Gives the limits as they stand after the last change. One job that has just ended must not
    /// spare the others, so an error is given only when all have been tried.
    pub fn change_each(
        &self,
        change: impl Fn(&str) -> Result<Limits, ClientError>,
    ) -> Result<Limits, ClientError> {
        let answers: Vec<_> = self.cgroups.iter().map(|cgroup| change(cgroup)).collect();
        answers
            .into_iter()
            .try_fold(Limits::default(), |_, answer| answer)
    }

    pub fn confirm_none_left_out(&self) -> Result<()> {
        if !self.shared.is_empty() {
            bail!(
                "the user also sends from cgroups that hold other users, \
                 and those are left as they are: {}",
                listed(&self.shared)
            );
        }
        Ok(())
    }
}

/// Looks among the daemon's jobs and pauses first, since a paused job's cgroup may have gone, and
/// then among all cgroups, since a job may have yet to use RDMA.
fn find_job(client: &Client, cgroups: &Cgroups, name: &str) -> Result<BTreeSet<String>> {
    let is_it = |cgroup: &String| {
        let job = JobId::of(cgroup);
        job.cgroup == *cgroup && job.answers_to(name)
    };

    let summary = client.snapshot()?.rdma;
    let running = summary.jobs.into_iter().filter(|job| job.ended.is_none());
    let paused = summary.pauses.into_iter().map(|pause| pause.cgroup);
    let mut found: BTreeSet<_> = running.map(|job| job.id.cgroup).chain(paused).collect();
    let as_path = format!("/{name}");
    found.retain(|cgroup| is_it(cgroup) || *cgroup == as_path);
    if !found.is_empty() {
        return Ok(found);
    }

    let mut pending = vec!["/".to_owned()];
    while let Some(cgroup) = pending.pop() {
        pending.extend(cgroups.children(&cgroup));
        if is_it(&cgroup) {
            found.insert(cgroup);
        }
    }
    if found.is_empty() {
        bail!(BadInput(format!(
            "there is no job or cgroup {} here; `cordon jobs` lists the jobs, \
             and --user takes a user",
            printable(name)
        )));
    }
    Ok(found)
}

fn listed(cgroups: &BTreeSet<String>) -> String {
    let names: Vec<_> = cgroups.iter().map(|cgroup| printable(cgroup)).collect();
    names.join(", ")
}
