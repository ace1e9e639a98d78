//! The arguments that say whom to trace and how, shared by every command that traces.

use std::convert::Infallible;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use bytesize::ByteSize;
use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{ArgGroup, Args, ValueEnum};
use cordon_daemon::Client;
use cordon_model::api::{DEFAULT_SOCKET, SOCKET_VARIABLE};
use cordon_model::{NamedProcesses, SyscallMode, Target};
use cordon_pipeline::BadInput;
use cordon_tracer::core::feature::SessionOptions;
use cordon_tracer::core::session::Session;
use cordon_tracer::core::socket::Socket;
use cordon_tracer::core::supervisor::inherited::release_streams;
use cordon_tracer::rdma::{self, RdmaSource};
use cordon_tracer::syscalls;

use crate::output::{OutputFile, note};

pub const HELP: &str =
    "A TARGET is `-- CMD...`, `-p PID[,PID...] [--children]`, `--cgroup PATH` or `--all`.";

const MIN_BUFFER: ByteSize = ByteSize::kib(4);
const MAX_BUFFER: ByteSize = ByteSize::gib(1);
/// For a command that must keep every call.
pub const RECORDING_BUFFER: ByteSize = ByteSize::mib(32);

// No doc comments on these structs: clap would show them as a command's help.
#[derive(Args)]
#[command(next_help_heading = "Target")]
#[command(group = ArgGroup::new("target").args(["pid", "cgroup", "all", "command"]))]
pub struct TargetArgs {
    /// Running processes: their threads and later children. Separate several with commas or spaces,
    /// or repeat -p
    #[arg(short, long, value_parser = pid_list)]
    pid: Vec<PidList>,
    /// With -p: also the descendants that are running already
    #[arg(long, requires = "pid", conflicts_with_all = ["cgroup", "all", "command"])]
    children: bool,
    /// A cgroup and its subtree, relative to the cgroup2 mount
    #[arg(long, value_name = "PATH")]
    cgroup: Option<String>,
    /// Every process but cordon itself
    #[arg(long)]
    all: bool,
    /// A command to start, with all its descendants
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

/// The value of one `-p`.
#[derive(Clone)]
struct PidList(Vec<u32>);

/// Takes what `pidof` and `pgrep` print.
fn pid_list(text: &str) -> Result<PidList, String> {
    let words = text.split(|letter: char| letter == ',' || letter.is_whitespace());
    let mut pids = Vec::new();
    for word in words.filter(|word| !word.is_empty()) {
        match word.parse::<i32>() {
            Ok(pid @ 1..) => pids.push(pid.cast_unsigned()),
            _ => {
                return Err(format!(
                    "`{word}` is not a process id; for a name, use -p \"$(pidof NAME)\""
                ));
            }
        }
    }
    if pids.is_empty() {
        return Err("it has no process id; if it came from pidof or pgrep, nothing matched".into());
    }
    Ok(PidList(pids))
}

impl TargetArgs {
    pub fn target(self) -> Option<Target> {
        if !self.command.is_empty() {
            Some(Target::Command(self.command))
        } else if !self.pid.is_empty() {
            Some(Target::Processes(NamedProcesses {
                pids: self.pid.into_iter().flat_map(|list| list.0).collect(),
                with_children: self.children,
            }))
        } else if let Some(cgroup) = self.cgroup {
            Some(Target::Cgroup(cgroup))
        } else if self.all {
            Some(Target::All)
        } else {
            None
        }
    }

    pub fn required(self) -> Result<Target, BadInput> {
        self.target()
            .ok_or_else(|| BadInput(format!("a target is needed. {HELP}")))
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum SourceName {
    Auto,
    Kernel,
    Gate,
    Uprobe,
    Counters,
}

#[derive(Args)]
pub struct ProbeArgs {
    /// Where to count RDMA traffic
    #[arg(
        long,
        value_name = "SOURCE",
        default_value = "auto",
        ignore_case = true
    )]
    rdma_source: SourceName,
    /// Turn on the NIC's per-process counters, and restore the setting at the end
    #[arg(long)]
    bind_counters: bool,
    /// The share of one core that uprobes may cost before they are detached
    #[arg(long, value_name = "PERCENT", default_value = "25%", value_parser = percentage)]
    uprobe_budget: f64,
    #[command(flatten)]
    pub socket: SocketArg,
    /// The syscall ring buffer's size, rounded up to a power of two [default: 32MiB to record, else
    /// 8MiB]
    #[arg(long, value_name = "SIZE", value_parser = buffer_size)]
    buffer: Option<ByteSize>,
}

#[derive(Args)]
pub struct SocketArg {
    /// The daemon's socket
    #[arg(long = "socket", value_name = "PATH")]
    #[arg(env = SOCKET_VARIABLE, default_value = DEFAULT_SOCKET)]
    #[arg(value_parser = PathBufValueParser::new().try_map(socket_path))]
    pub path: PathBuf,
}

impl SocketArg {
    pub fn client(&self) -> Client {
        Client::new(&self.path)
    }
}

fn socket_path(path: PathBuf) -> Result<PathBuf, String> {
    Socket::check_path(&path)?;
    Ok(path)
}

/// Gives a fraction.
pub fn percentage(text: &str) -> Result<f64, &'static str> {
    match text.trim_end_matches('%').trim().parse::<f64>() {
        Ok(percent) if percent > 0.0 => Ok(percent / 100.0),
        _ => Err("give a percentage such as 25%"),
    }
}

pub fn buffer_size(text: &str) -> Result<ByteSize, String> {
    match text.parse() {
        Ok(size) if (MIN_BUFFER..=MAX_BUFFER).contains(&size) => Ok(size),
        _ => Err(format!("give a size from {MIN_BUFFER} to {MAX_BUFFER}")),
    }
}

/// The size that the kernel is asked for.
pub fn ring_bytes(buffer: ByteSize) -> u32 {
    buffer.as_u64().next_power_of_two() as u32
}

impl ProbeArgs {
    pub const LIVE_BUFFER: ByteSize = ByteSize::b(syscalls::LIVE_RING_BYTES as u64);

    pub fn options(&self, target: Target, default_buffer: ByteSize) -> SessionOptions {
        let source = match self.rdma_source {
            SourceName::Auto => RdmaSource::Auto,
            SourceName::Kernel => RdmaSource::Kernel,
            SourceName::Gate => RdmaSource::Gate,
            SourceName::Uprobe => RdmaSource::Uprobe,
            SourceName::Counters => RdmaSource::Counters,
        };
        let rdma = rdma::Options {
            bind_counters: self.bind_counters,
            uprobe_budget: self.uprobe_budget,
            socket: self.socket.path.clone(),
            ..rdma::Options::new(source)
        };
        let ring_bytes = ring_bytes(self.buffer.unwrap_or(default_buffer));
        let syscalls = syscalls::Options {
            is_optional: source.suits_a_host_without_bpf(),
            ..syscalls::Options::new(SyscallMode::Calls, ring_bytes)
        };
        SessionOptions::new(target).with(rdma).with(syscalls)
    }

    /// Whether the user has said how to count RDMA traffic.
    pub fn names_rdma_source(&self) -> bool {
        self.bind_counters || !matches!(self.rdma_source, SourceName::Auto)
    }
}

/// Starts a session, and says `ready` once a target that is already running is being traced, for a
/// script that waits on stderr. A `recording` replaces its old file only when tracing has started.
/// A command gets stdin and stdout to itself, so an output on stdout must be open already.
pub fn start_and_announce(
    options: SessionOptions,
    recording: Option<OutputFile>,
) -> Result<Session> {
    let attaches = !matches!(options.target, Target::Command(_));
    let session = Session::start(options)?;
    if let Some(recording) = recording {
        recording.publish()?;
    }
    if attaches {
        note("ready");
    } else {
        // Without /dev/null, a pipe's other end only has to wait for cordon too.
        let _ = release_streams();
    }
    Ok(session)
}

/// Reads a user's name or number.
pub fn user(text: &str) -> Result<u32, &'static str> {
    cordon_tracer::core::process::user_id(text.trim()).ok_or("there is no such user")
}

/// Takes a job as tables call it too, such as `job 101`, and a path with a slash at its end.
pub fn job_name(typed: &str) -> Result<String, Infallible> {
    if let Some(path) = typed.strip_prefix('/') {
        return Ok(format!("/{}", path.trim_matches('/')));
    }
    let is_kind = |word: &str| ["job", "pod", "container"].contains(&&*word.to_lowercase());
    Ok(match typed.split_once(' ') {
        Some((word, name)) if is_kind(word) => name.trim().into(),
        _ => typed.into(),
    })
}
