//! `cordon daemon`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::Args;
use clap::builder::PossibleValuesParser;
use cordon_daemon::{DaemonLog, DaemonSettings, Service, StateDir};
use cordon_dashboards::metrics::MetricOptions;
use cordon_model::Target;
use cordon_pipeline::{Recording, Rotation};
use cordon_tracer::FEATURES;

use crate::failure::exit_status;
use crate::output::OutputFile;
use crate::target::{ProbeArgs, TargetArgs};

#[derive(Args)]
pub struct DaemonArgs {
    /// A policy file, or a folder of them; read again on SIGHUP and when it changes
    #[arg(long, value_name = "FILE|DIR")]
    policy: Option<PathBuf>,
    /// Serve Prometheus metrics, to anyone who can reach this address, such as 127.0.0.1:9477
    #[arg(long, value_name = "ADDR", value_parser = address)]
    metrics: Option<SocketAddr>,
    /// Add a series for each process to the metrics
    #[arg(long)]
    metrics_per_process: bool,
    /// What to observe; a feature left out loads nothing
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "rdma,syscalls",
        ignore_case = true,
        value_parser = PossibleValuesParser::new(FEATURES.iter().map(|feature| feature.name))
    )]
    features: Vec<String>,
    /// Also record, limits included, for `top --replay`; stops at 1 GiB. An earlier FILE is kept
    /// beside it
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Keep the history of jobs, and recordings, in this folder; the last one given counts
    #[arg(long, value_name = "DIR", overrides_with = "state_dir")]
    state_dir: Option<PathBuf>,
    /// How much the rotating recordings under --state-dir may take; 0 turns them off
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = recordings_size)]
    #[arg(requires = "state_dir", overrides_with = "recordings_size")]
    recordings_size: u64,
    #[command(flatten)]
    probes: ProbeArgs,
    #[command(flatten)]
    target: TargetArgs,
}

/// `:PORT` means every address, as it does to other exporters.
fn address(text: &str) -> Result<SocketAddr, String> {
    let whole = if text.starts_with(':') {
        format!("0.0.0.0{text}")
    } else {
        text.to_owned()
    };
    let first = whole.to_socket_addrs().ok().and_then(|mut all| all.next());
    first.ok_or("give HOST:PORT, such as 127.0.0.1:9477".into())
}

fn recordings_size(text: &str) -> Result<u64, String> {
    let least = ByteSize(Rotation::SMALLEST_BUDGET);
    match text.parse::<ByteSize>() {
        Ok(size) if size.as_u64() == 0 || size >= least => Ok(size.as_u64()),
        _ => Err(format!(
            "give 0, or a size of at least {least}, such as 10GiB"
        )),
    }
}

impl DaemonArgs {
    /// Even the last error goes through the log, which never waits for a reader.
    pub fn run(self) -> Result<u8> {
        let log = DaemonLog::start()?;
        let status = match self.serve(&log) {
            Ok(status) => status,
            Err(error) => {
                log.line(&format!("cordon: {error:#}"));
                exit_status(&error)
            }
        };
        log.finish();
        Ok(status)
    }

    fn serve(self, log: &DaemonLog) -> Result<u8> {
        let target = self.target.target().unwrap_or(Target::All);
        let settings = DaemonSettings {
            options: self.probes.options(target, ProbeArgs::LIVE_BUFFER),
            features: self.features,
            names_rdma_source: self.probes.names_rdma_source(),
            socket: self.probes.socket.path,
            policy: self.policy,
            state_dir: self.state_dir.clone(),
            recordings_bytes: self.recordings_size,
            metrics_address: self.metrics,
            metrics: MetricOptions {
                per_process: self.metrics_per_process,
            },
        };
        let settings = settings.check(log)?;
        let costs = cordon_calibrate::load(None)?;

        let mut recording_file = None;
        let mut recording = None;
        if let Some(path) = &self.record {
            if let Some(folder) = &self.state_dir {
                StateDir::make(folder)?;
            }
            let file = recording_file
                .insert(OutputFile::prepare_recording(path, None)?)
                .file()?;
            let started = Recording::start_in_background(file);
            recording = Some(started.context("cannot write the recording")?);
        }

        let service = Service::start(settings, costs, recording)?;
        if let Some(file) = recording_file {
            if let Some(name) = file.set_earlier_aside()? {
                log.line(&format!("the earlier recording is now {}", name.display()));
            }
            file.publish()?;
        }
        service.run(log)
    }
}
