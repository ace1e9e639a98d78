//! The `cordon` command: arguments in, output out. The work is done by the crates below.

mod commands;
mod draft;
mod failure;
mod output;
mod place;
mod target;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use cordon_tracer::core::supervisor::die_if_signalled;

#[derive(Parser)]
#[command(version, about, after_help = target::HELP)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    let status = Cli::parse().command.run().unwrap_or_else(|error| {
        output::notify(&format!("{error:#}"));
        failure::exit_status(&error)
    });
    // A signal would leave the rest of a line in the buffer.
    let _ = io::stdout().flush();
    die_if_signalled(status);
    ExitCode::from(status)
}
