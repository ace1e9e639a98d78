//! `cordon top`.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use cordon_daemon::client::top::snapshot_if_it_fits;
use cordon_dashboards::monitor::Feed;
use cordon_dashboards::report;
use cordon_model::{Snapshot, Target};
use cordon_pipeline::files::{ExcerptUse, Replay, TimeWindow};
use cordon_pipeline::{BadInput, UserTime, top};
use cordon_tracer::core::own_files::path_of;
use cordon_tracer::core::session::Session;
use cordon_tracer::syscalls;

use super::TextOrJson;
use super::report::DetailArgs;
use crate::failure::SUCCESS;
use crate::output::Output;
use crate::target::{ProbeArgs, TargetArgs, start_and_announce};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_secs(3600);

#[derive(Args)]
pub struct TopArgs {
    /// Print one snapshot: when CMD ends, or else after one second
    #[arg(long)]
    once: bool,
    /// json implies --once
    #[arg(long, default_value = "text", ignore_case = true)]
    format: TextOrJson,
    #[command(flatten)]
    detail: DetailArgs,
    /// Write the snapshot here; implies --once
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Play a recording, or the daemon's folder of them. With --once, print how it ends
    #[arg(long, value_name = "FILE", conflicts_with_all = ["rdma_source", "bind_counters"])]
    replay: Option<PathBuf>,
    /// Start the replay at this time: of day, as in 03:10, or after the start, as in 90s. With
    /// --once, print that moment
    #[arg(long, value_name = "TIME", requires = "replay")]
    from: Option<UserTime>,
    /// End the replay at this time
    #[arg(long, value_name = "TIME", requires = "replay")]
    to: Option<UserTime>,
    /// Time between refreshes, such as 500ms [default: 1s, or longer to keep under 2% of a core]
    #[arg(long, value_name = "DURATION", value_parser = interval)]
    #[arg(conflicts_with_all = ["once", "output", "replay"])]
    interval: Option<Duration>,
    #[command(flatten)]
    probes: ProbeArgs,
    #[command(flatten)]
    target: TargetArgs,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    match humantime::parse_duration(text) {
        Ok(length) if (SHORTEST_INTERVAL..=LONGEST_INTERVAL).contains(&length) => Ok(length),
        _ => Err("give a time from 100ms to 1h"),
    }
}

/// A replay reads its file more than once, which a pipe does not allow.
fn copy_of_stdin() -> io::Result<File> {
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut io::stdin(), &mut copy)?;
    Ok(copy)
}

impl TopArgs {
    pub fn run(self) -> Result<u8> {
        let once = self.once || self.output.is_some() || self.format == TextOrJson::Json;
        if !once && !io::stdout().is_terminal() {
            bail!(BadInput(
                "the monitor needs a terminal; scripts can use `cordon top --once`".into(),
            ));
        }
        let target = self.target.target();
        let output = Output::prepare_beside(self.output.as_deref(), target.as_ref())?;
        let print = |snapshot: &Snapshot| {
            output.deliver(&match self.format {
                TextOrJson::Text => report::text(snapshot, self.detail.detail()),
                TextOrJson::Json => report::json(snapshot),
            })
        };
        let costs = cordon_calibrate::load(None)?;

        // The figures come from a recording, or else from a daemon, or else from a session.
        if let Some(path) = &self.replay {
            if target.is_some() {
                bail!(BadInput(
                    "a recording has its own target; leave out this one, or --replay".into(),
                ));
            }
            let window = TimeWindow {
                from: self.from,
                to: self.to,
            };
            let purpose = if once {
                ExcerptUse::OneFrame
            } else {
                ExcerptUse::Monitor
            };
            let replay = if path == "-" {
                let copy = copy_of_stdin().context("cannot keep a copy of stdin")?;
                Replay::open(&path_of(&copy), window, purpose, costs)?
            } else {
                Replay::open(path, window, purpose, costs)?
            };
            if once {
                print(&replay.one_snapshot()?)?;
            } else {
                top::watch(Feed::replay(replay))?;
            }
            return Ok(SUCCESS);
        }

        let daemon = self.probes.socket.client();
        let names_rdma_source = self.probes.names_rdma_source();
        if let Some(snapshot) = snapshot_if_it_fits(&daemon, target.as_ref(), names_rdma_source)? {
            if once {
                print(&snapshot)?;
            } else {
                top::watch(Feed::live(daemon, self.interval))?;
            }
            return Ok(SUCCESS);
        }

        let target = target.unwrap_or(Target::All);
        let mut options = self.probes.options(target.clone(), ProbeArgs::LIVE_BUFFER);
        if let Some(syscalls) = options.get_mut::<syscalls::Options>() {
            // For a whole host, that would load the symbols of all its programs.
            syscalls.call_sites = !matches!(target, Target::All | Target::Cgroup(_));
        }
        if once {
            let run = top::sample(start_and_announce(options, None)?, &target, costs)?;
            print(&run.snapshot)?;
            Ok(run.status)
        } else {
            top::watch_session(Session::start(options)?, costs, self.interval)
        }
    }
}
