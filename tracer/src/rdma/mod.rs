//! RDMA traffic by process and queue pair.
//!
//! Programs write to a real NIC without entering the kernel, so no one hook sees all traffic. There
//! are four *sources*: the `kernel` (kprobes, or the tracepoints of cordon's module), the `gate` (a
//! library in the sending process), `uprobes` on the libibverbs providers, and the NIC's own
//! `counters`. `probe` chooses among them, so that each queue pair is counted by exactly one.

mod counters;
mod devices;
mod doctor;
mod escapes;
mod flows;
pub mod gate;
pub mod handover;
mod job_ends;
mod kernel;
mod probe;
pub mod selftest;
pub mod senders;
pub mod transports;
mod uprobes;
pub(crate) mod verbs;
pub mod wire;

use std::path::PathBuf;
use std::sync::Arc;

use cordon_model::Target;
use cordon_model::api::DEFAULT_SOCKET;

pub use self::counters::DeviceCensus;
pub use self::devices::{Device, devices, has_a_device_open};
pub use self::kernel::{MODULE, load_of};
pub use self::verbs::loopback_rate;

use self::gate::Registrar;
use self::handover::Handover;
use self::probe::RdmaProbe;
use crate::core::bpf::Context;
use crate::core::error::Result;
use crate::core::feature::{Feature, FeatureOptions, Startup};

pub const FEATURE: Feature = Feature {
    name: "rdma",
    default_options: |_| Box::new(Options::new(RdmaSource::Auto)),
    examine: |checkup| checkup.details.extend(doctor::examine()),
    libraries: &[gate::LIBRARY],
};

const NO_DEVICE: &str = "this host has no RDMA device";

/// Where to count RDMA traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RdmaSource {
    /// The kernel where it sees the traffic, and else the gate. One that fails is reported, and the
    /// run goes on.
    Auto,
    Kernel,
    Gate,
    Uprobe,
    Counters,
}

impl RdmaSource {
    /// Whoever names such a source may well have no BPF, so other probes' failure is then no error.
    pub fn suits_a_host_without_bpf(self) -> bool {
        matches!(self, Self::Gate | Self::Counters)
    }
}

/// How to count RDMA traffic.
#[derive(Clone)]
pub struct Options {
    pub source: RdmaSource,
    /// Turns on the NIC's per-process counters.
    pub bind_counters: bool,
    /// The share of one core that uprobes may cost before they are detached.
    pub uprobe_budget: f64,
    /// Where gated processes look for the daemon.
    pub socket: PathBuf,
    pub registrar: Registrar,
    /// Puts a command behind the gate even if it can be counted without.
    pub always_gate: bool,
    /// The cgroups of the jobs that an earlier daemon left running, whose ends are to be reported.
    pub resumed_jobs: Vec<String>,
    /// For a daemon with a state folder, which reports what jobs sent while none ran.
    pub handover: Option<Arc<Handover>>,
}

impl Options {
    pub fn new(source: RdmaSource) -> Self {
        Self {
            source,
            bind_counters: false,
            uprobe_budget: f64::INFINITY,
            socket: DEFAULT_SOCKET.into(),
            registrar: Registrar::Session,
            always_gate: false,
            resumed_jobs: Vec::new(),
            handover: None,
        }
    }
}

impl FeatureOptions for Options {
    fn name(&self) -> &'static str {
        FEATURE.name
    }

    fn needs_bpf(&self, _: &Target) -> bool {
        matches!(self.source, RdmaSource::Kernel | RdmaSource::Uprobe)
    }

    fn attach(&self, target: &Target, context: &Context, startup: &mut Startup) -> Result<()> {
        let probe = RdmaProbe::attach(self, target, context)?;
        startup.probes.push(Box::new(probe));
        Ok(())
    }
}
