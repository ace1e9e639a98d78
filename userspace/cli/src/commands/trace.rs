//! `cordon trace`.

use std::path::PathBuf;
use std::slice;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use clap::{ArgAction, Args};
use cordon_dashboards::syscalls::listing::{ClockStyle, LineStyle};
use cordon_model::SyscallMode;
use cordon_pipeline::BadInput;
use cordon_pipeline::trace::{self, LineSelection, TraceOutput};
use cordon_tracer::core::feature::SessionOptions;
use cordon_tracer::syscalls::{self, ListingOptions};

use super::analysis_args::prepare_output;
use crate::failure::SUCCESS;
use crate::output::{Output, notify};
use crate::target::{
    self, RECORDING_BUFFER, TargetArgs, buffer_size, ring_bytes, start_and_announce,
};

/// The copy of a stack takes 20 KiB.
const BUFFER_FOR_STACKS: ByteSize = ByteSize::mib(256);

#[derive(Args)]
// As with strace, the command needs no `--` before it.
#[command(mut_arg("command", |arg| arg.last(false).trailing_var_arg(true)))]
pub struct TraceArgs {
    /// Print the calls of a recording, in place of a target's
    #[arg(long, value_name = "FILE", conflicts_with_all = ["duration", "buffer"])]
    replay: Option<PathBuf>,
    /// Write here [default: stderr if there is a CMD, else stdout]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Stop tracing after this long, such as 10s
    #[arg(long, value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// The ring buffer's size, rounded up to a power of two [default: 32MiB, or 256MiB with -k]
    #[arg(long, value_name = "SIZE", value_parser = buffer_size)]
    buffer: Option<ByteSize>,
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    style: StyleArgs,
    #[command(flatten)]
    habits: HabitArgs,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Which lines")]
struct SelectionArgs {
    /// As for strace: trace=openat,%network, trace=!futex, trace=/^mkdir, status=failed or
    /// signal=none
    #[arg(short, value_name = "EXPR")]
    expressions: Vec<String>,
    /// The same as -e trace=SET
    #[arg(long, value_name = "SET")]
    trace: Option<String>,
    /// The same as -e status=SET
    #[arg(long, value_name = "SET")]
    status: Option<String>,
    /// The same as -e signal=SET
    #[arg(long, value_name = "SET")]
    signal: Option<String>,
    /// Only the calls on this path, or on a descriptor of it; may be repeated
    #[arg(short = 'P', long, value_name = "PATH")]
    trace_path: Vec<PathBuf>,
    /// Only the calls that fail
    #[arg(short = 'Z', long, conflicts_with = "successful_only")]
    failed_only: bool,
    /// Only the calls that succeed
    #[arg(short = 'z', long)]
    successful_only: bool,
    /// Given twice, leave out the lines that say `exited with`
    #[arg(short, long, action = ArgAction::Count)]
    quiet: u8,
}

#[derive(Args)]
#[command(next_help_heading = "What a line shows")]
struct StyleArgs {
    /// The time of day; -tt with microseconds; -ttt as seconds since 1970
    #[arg(short, action = ArgAction::Count)]
    time: u8,
    /// The time since the line before
    #[arg(short, long, conflicts_with = "time")]
    relative_timestamps: bool,
    /// How long each call took
    #[arg(short = 'T', long)]
    syscall_times: bool,
    /// The stack of each call. A recording has only a sample of them
    #[arg(short = 'k', long, alias = "stack-trace")]
    stack_traces: bool,
}

// Flags of strace's that fingers type by themselves.
#[derive(Args)]
struct HabitArgs {
    #[arg(short, long, action = ArgAction::Count, hide = true)]
    follow_forks: u8,
    #[arg(short = 'y', action = ArgAction::Count, hide = true)]
    _decode_fds: u8,
    #[arg(short = 'v', long = "no-abbrev", hide = true)]
    _no_abbrev: bool,
    #[arg(short = 's', long = "string-limit", hide = true)]
    _string_limit: Option<u32>,
    #[arg(long = "seccomp-bpf", hide = true)]
    _seccomp_bpf: bool,
    #[arg(short = 'c', short_alias = 'C', long, hide = true)]
    summary_only: bool,
}

impl SelectionArgs {
    fn selection(&self) -> Result<LineSelection, BadInput> {
        let mut selection = LineSelection::default();
        for expression in &self.expressions {
            selection.apply(expression)?;
        }
        let status = match (self.failed_only, self.successful_only) {
            (true, _) => Some("failed"),
            (_, true) => Some("successful"),
            _ => self.status.as_deref(),
        };
        for (qualifier, set) in [
            ("trace", self.trace.as_deref()),
            ("signal", self.signal.as_deref()),
            ("status", status),
        ] {
            if let Some(set) = set {
                selection.apply(&format!("{qualifier}={set}"))?;
            }
        }
        for path in &self.trace_path {
            selection.add_path(path);
        }
        selection.hides_exits = self.quiet > 1;
        Ok(selection)
    }
}

impl StyleArgs {
    fn style(&self) -> LineStyle {
        let clock = match self.time {
            0 => self
                .relative_timestamps
                .then_some(ClockStyle::SinceLastLine),
            1 => Some(ClockStyle::Seconds),
            2 => Some(ClockStyle::Microseconds),
            _ => Some(ClockStyle::Unix),
        };
        LineStyle {
            clock,
            durations: self.syscall_times,
            stacks: self.stack_traces,
        }
    }
}

impl TraceArgs {
    pub fn run(self) -> Result<u8> {
        self.refuse_unmet_habits()?;
        let selection = self.selection.selection()?;
        let style = self.style.style();
        let target = match (self.target.target(), &self.replay) {
            (Some(target), None) => target,
            (None, Some(recording)) => {
                let output = prepare_output(self.output.as_deref(), slice::from_ref(recording))?;
                let file = output.file()?;
                let listing = TraceOutput {
                    selection,
                    style,
                    file,
                };
                trace::replay(recording, listing, notify)?;
                if let Some(file) = output.into_file() {
                    file.publish()?;
                }
                return Ok(SUCCESS);
            }
            _ => {
                let message = format!("give either a target or --replay FILE. {}", target::HELP);
                return Err(BadInput(message).into());
            }
        };

        let output = Output::prepare_beside(self.output.as_deref(), Some(&target))?;
        let file = output.file()?;
        let default_buffer = if style.stacks {
            BUFFER_FOR_STACKS
        } else {
            RECORDING_BUFFER
        };
        let ring_bytes = ring_bytes(self.buffer.unwrap_or(default_buffer));
        let options = SessionOptions::new(target).with(syscalls::Options {
            call_sites: style.stacks,
            listing: Some(ListingOptions {
                only: selection.chosen_calls(),
                only_failures: selection.is_only_failures(),
                every_stack: style.stacks,
            }),
            ..syscalls::Options::new(SyscallMode::Calls, ring_bytes)
        });
        let session = start_and_announce(options, output.into_file())?;
        let listing = TraceOutput {
            selection,
            style,
            file,
        };
        trace::live(session, listing, self.duration, notify)
    }

    fn refuse_unmet_habits(&self) -> Result<(), BadInput> {
        if self.habits.summary_only {
            return Err(BadInput(
                "for a summary, run `cordon record -o FILE` and then `cordon report FILE`".into(),
            ));
        }
        if self.habits.follow_forks > 1 && self.output.is_some() {
            return Err(BadInput(
                "-ff is not supported; all threads go to one file, and each line begins with its \
                 thread's id"
                    .into(),
            ));
        }
        Ok(())
    }
}
