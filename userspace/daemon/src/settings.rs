//! What a daemon is asked to do, and whether that fits its policy.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, bail};
use cordon_dashboards::metrics::MetricOptions;
use cordon_model::{Target, printable};
use cordon_pipeline::{BadInput, check};
use cordon_policies::file::PolicyFile;
use cordon_policies::syscalls::Settings;
use cordon_tracer::core::feature::{Feature, SessionOptions};
use cordon_tracer::{FEATURES, invariants, rdma, syscalls};

use crate::DaemonLog;
use crate::policy::files::read_when_whole;

/// What the command line says.
pub struct DaemonSettings {
    /// The target, with the options of whichever features have flags.
    pub options: SessionOptions,
    /// The names of the features to turn on, in either case.
    pub features: Vec<String>,
    /// Whether the user has said how to count RDMA traffic.
    pub names_rdma_source: bool,
    pub socket: PathBuf,
    pub policy: Option<PathBuf>,
    /// Where to keep what must outlive the daemon.
    pub state_dir: Option<PathBuf>,
    /// The budget of the rotating recordings there. 0 turns them off.
    pub recordings_bytes: u64,
    pub metrics_address: Option<SocketAddr>,
    pub metrics: MetricOptions,
}

/// Settings that fit their policy, with the rules that the policy adds.
pub struct CheckedSettings {
    pub(crate) settings: DaemonSettings,
    pub(crate) syscall_rules: Settings,
}

impl DaemonSettings {
    /// Reads the policy, and settles each feature's options. Only its limits are ever read again.
    pub fn check(mut self, log: &DaemonLog) -> Result<CheckedSettings> {
        let files = read_when_whole(self.policy.as_deref())?;
        self.check_features(&files, log)?;

        let features: Vec<_> = FEATURES.iter().filter(|each| self.has(each)).collect();
        // One flag gives the budget of both jobs' uprobes. As under `check`, a command has none.
        let is_running = !matches!(self.options.target, Target::Command(_));
        let rdma_options = self.options.get_mut::<rdma::Options>();
        let uprobe_budget = rdma_options.map(|options| options.uprobe_budget);
        self.options.select(features);
        if let Some(options) = self.options.get_mut::<syscalls::Options>() {
            options.is_optional = false;
        }
        if let Some(options) = self.options.get_mut::<invariants::Options>() {
            options.rules = check::read_rules(self.policy.as_slice())?;
            options.uprobe_budget = uprobe_budget.filter(|_| is_running);
            options.announce_cost = |cost| tracing::warn!("{}", printable(cost));
        }
        Ok(CheckedSettings {
            syscall_rules: Settings::read(&files)?,
            settings: self,
        })
    }

    fn has(&self, feature: &Feature) -> bool {
        let mut names = self.features.iter();
        names.any(|name| name.eq_ignore_ascii_case(feature.name))
    }

    fn check_features(&self, files: &[PolicyFile], log: &DaemonLog) -> Result<()> {
        if !self.has(&rdma::FEATURE) {
            if self.names_rdma_source {
                bail!(BadInput(
                    "--rdma-source and --bind-counters need `rdma` among the --features".into(),
                ));
            }
            if !cordon_policies::validate(files)?.limits().is_empty() {
                bail!(BadInput(
                    "the policy has limits, which need `rdma` among the --features".into(),
                ));
            }
        }

        // This is no error, since the same files may be meant for `cordon check`.
        if !self.has(&invariants::FEATURE) {
            let rules = cordon_policies::invariants::rules(files)?;
            if !rules.balances.is_empty() {
                log.line(
                    "warning: the policy's [[invariant]] rules are not checked without \
                     `invariants` among the --features",
                );
            }
        }
        Ok(())
    }
}
