//! `cordon check`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use cordon_dashboards::invariants::report as check_report;
use cordon_dashboards::report;
use cordon_model::invariants::Violation;
use cordon_model::{Snapshot, Target, printable};
use cordon_pipeline::check::{self, Announcer, CheckSettings};
use cordon_pipeline::files::refuse_overwriting;
use cordon_pipeline::{BadInput, Recording};
use cordon_tracer::core::feature::SessionOptions;
use cordon_tracer::core::session::Session;
use cordon_tracer::invariants::{self, KernelChecks, KernelLock, UserLocks, Watch};

use super::TextOrJson;
use crate::output::{Output, OutputFile, is_stdout, notify};
use crate::target::{TargetArgs, percentage, start_and_announce};

#[derive(Clone, Copy, ValueEnum)]
enum UserLocksName {
    /// The preload library for a command that can load it, none for --all, and otherwise uprobes
    Auto,
    Uprobe,
    Off,
}

#[derive(Clone, Copy, ValueEnum)]
enum KernelLockName {
    Mutex,
    Rwsem,
    Spinlock,
}

#[derive(Args)]
pub struct CheckArgs {
    #[command(flatten)]
    flags: CheckFlags,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(Args)]
struct CheckFlags {
    /// A file, or a folder of them, with [[invariant]] rules and suppressions
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    #[arg(long, default_value = "text", ignore_case = true)]
    format: TextOrJson,
    /// Write the report here
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Also keep the findings as a recording, to report on or to replay
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// How to watch pthread locks
    #[arg(long, value_name = "HOW", default_value = "auto", ignore_case = true)]
    user_locks: UserLocksName,
    /// The share of one core that uprobes on locks may cost before they are detached [default: 25%,
    /// but no limit for CMD, or if uprobes are asked for by name]
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    uprobe_budget: Option<f64>,
    /// Check the kernel too: its locks, their contention, module references and memory errors.
    /// --all implies it
    #[arg(long)]
    kernel: bool,
    /// Check the kernel, but of its locks only those of this module, which need not be loaded yet.
    /// The target defaults to --all
    #[arg(long, value_name = "NAME")]
    module: Vec<String>,
    /// Check the kernel, with only these kinds of lock; spinlocks cost the most
    #[arg(long, value_name = "KINDS", value_delimiter = ',', ignore_case = true)]
    kernel_locks: Vec<KernelLockName>,
    /// Stop at the first real deadlock, and interrupt CMD
    #[arg(long)]
    stop_on_deadlock: bool,
    /// Stop checking after this long, such as 10s
    #[arg(long, value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Read what a running program's threads wait for, as they stand, and attach nothing
    #[arg(
        long,
        conflicts_with_all = ["user_locks", "kernel", "module", "kernel_locks", "stop_on_deadlock", "duration", "uprobe_budget"]
    )]
    once: bool,
}

impl CheckArgs {
    pub fn run(self) -> Result<u8> {
        let mut target = if self.flags.module.is_empty() {
            self.target.required()?
        } else {
            self.target.target().unwrap_or(Target::All)
        };
        match &mut target {
            Target::Command(_) if self.flags.once => bail!(BadInput(
                "--once reads a program that is already running; name it with -p".into(),
            )),
            Target::Processes(named) => named.with_children |= self.flags.once,
            _ => {}
        }
        self.flags.check(target)
    }
}

impl CheckFlags {
    fn check(&self, target: Target) -> Result<u8> {
        let checks = self.options(&target)?;
        for path in self.output.iter().chain(&self.record) {
            refuse_overwriting(path, &self.policy)?;
        }
        let output = Output::prepare_beside(self.output.as_deref(), Some(&target))?;
        let settings = CheckSettings {
            stop_on_deadlock: self.stop_on_deadlock,
            duration: self.once.then_some(Duration::ZERO).or(self.duration),
            report_follows: matches!(output, Output::Stderr),
        };

        let mut recording_file = None;
        let mut recording = None;
        if let Some(path) = &self.record {
            let file = recording_file.insert(OutputFile::prepare_recording(path, Some(&output))?);
            recording = Some(Recording::start(file.file()?, None).context(cannot_write(path))?);
        }
        let session = self.start(SessionOptions::new(target).with(checks), recording_file)?;

        let run = check::run(session, recording, settings, self)?;
        output.deliver(&self.render(&run.snapshot))?;
        if run.supervisor.command_is_running() && !run.supervisor.must_stop() {
            notify("the check has stopped; waiting for the command to end");
        }
        let command_status = run.supervisor.wait()?;
        if let Some(path) = &self.record {
            run.written.context(cannot_write(path))?;
        }
        let status = run.verdict.exit_status(command_status)?;

        // A report in a file may go unread, and a pass must not seem to cover more than it does.
        if self.output.is_some() {
            for what in &run.snapshot.invariants.unchecked {
                notify(&format!("not checked: {}", printable(what)));
            }
        }
        Ok(status)
    }

    fn start(&self, options: SessionOptions, recording: Option<OutputFile>) -> Result<Session> {
        if let Err(error) = options.check_privilege() {
            if matches!(options.target, Target::Processes(_)) {
                bail!("{error}; or add --once, which needs none for your own processes");
            }
            bail!(error);
        }
        if !self.once {
            return start_and_announce(options, recording);
        }
        // Nothing is attached, so no script has to wait for `ready`.
        let session = Session::start(options)?;
        if let Some(recording) = recording {
            recording.publish()?;
        }
        Ok(session)
    }

    fn options(&self, target: &Target) -> Result<invariants::Options> {
        let mut options = invariants::Options::new(check::read_rules(&self.policy)?, target);
        if self.once {
            options.watch = Watch::Once;
            if !options.rules.balances.is_empty() {
                bail!(BadInput(
                    "--once attaches nothing, so it cannot count the calls that --policy names; \
                     leave out one or the other"
                        .into(),
                ));
            }
        }
        options.uprobe_budget = self.uprobe_budget;
        options.announce_cost = |cost| notify(&printable(cost));
        options.user_locks = match self.user_locks {
            UserLocksName::Auto => UserLocks::Auto,
            UserLocksName::Uprobe => UserLocks::Uprobe,
            UserLocksName::Off => UserLocks::Off,
        };
        if self.kernel || !self.module.is_empty() || !self.kernel_locks.is_empty() {
            let lock = |name: &KernelLockName| match name {
                KernelLockName::Mutex => KernelLock::Mutex,
                KernelLockName::Rwsem => KernelLock::Rwsem,
                KernelLockName::Spinlock => KernelLock::Spinlock,
            };
            options.kernel = Some(KernelChecks {
                modules: self.module.clone(),
                locks: self.kernel_locks.iter().map(lock).collect(),
            });
        }

        if options.check_nothing() {
            bail!(BadInput(
                "--user-locks off leaves nothing to check; add --kernel or --policy".into(),
            ));
        }
        Ok(options)
    }

    fn render(&self, snapshot: &Snapshot) -> String {
        match self.format {
            TextOrJson::Text => check_report::text(snapshot),
            TextOrJson::Json => report::json(snapshot),
        }
    }
}

impl Announcer for CheckFlags {
    fn headline(&self, violation: &Violation) {
        notify(&check_report::headline(violation));
    }

    fn in_full(&self, violation: &Violation) {
        notify(&check_report::violation(violation));
    }

    fn warning(&self, text: &str) {
        notify(&printable(text));
    }

    /// A pipe or a device gets only the final report.
    fn save_report(&self, snapshot: &Snapshot) -> Result<()> {
        let Some(path) = &self.output else {
            return Ok(());
        };
        if is_stdout(path) || path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return Ok(());
        }
        Output::prepare(Some(path))?.deliver(&self.render(snapshot))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
