//! `cordon record`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::Args;
use cordon_model::SyscallMode;
use cordon_pipeline::{Recording, record};
use cordon_tracer::syscalls;

use crate::output::{OutputFile, notify};
use crate::target::{ProbeArgs, RECORDING_BUFFER, TargetArgs, start_and_announce};

#[derive(Args)]
pub struct RecordArgs {
    /// The recording to write, or - for stdout
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Keep only the syscall graph, counted in the kernel
    #[arg(long)]
    counts: bool,
    /// Sample no stacks, so that the report names no functions
    #[arg(long)]
    no_call_sites: bool,
    /// Stop recording after this long, such as 10s
    #[arg(long, value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Stop recording before the file passes this size, such as 1GiB
    #[arg(long, value_name = "SIZE", value_parser = size_limit)]
    max_size: Option<u64>,
    #[command(flatten)]
    probes: ProbeArgs,
    #[command(flatten)]
    target: TargetArgs,
}

fn size_limit(text: &str) -> Result<u64, String> {
    let least = ByteSize(Recording::SMALLEST_LIMIT);
    match text.parse::<ByteSize>() {
        Ok(size) if size >= least => Ok(size.as_u64()),
        _ => Err(format!("give a size such as 1GiB, and at least {least}")),
    }
}

impl RecordArgs {
    pub fn run(self) -> Result<u8> {
        let mut options = self
            .probes
            .options(self.target.required()?, RECORDING_BUFFER);
        if let Some(syscalls) = options.get_mut::<syscalls::Options>() {
            syscalls.call_sites = !self.no_call_sites;
            syscalls.keeps_extras = true;
            if self.counts {
                syscalls.mode = SyscallMode::Counts;
                syscalls.is_optional = false;
            }
        }

        let name = self.output.display();
        let output = OutputFile::prepare_recording(&self.output, None)?;
        let recording = Recording::start(output.file()?, self.max_size)
            .with_context(|| format!("cannot write {name}"))?;
        let session = start_and_announce(options, Some(output))?;

        let run = record::run(session, recording, self.duration, notify)?;
        run.written
            .with_context(|| format!("cannot write {name}; it opens up to its last whole block"))?;
        Ok(run.status)
    }
}
