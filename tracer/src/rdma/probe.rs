//! The RDMA job's one probe, which runs the sources and chooses among them.
//!
//! Devices and drivers come and go, so the choice is made again in every round. By default the
//! kernel source counts Soft-RoCE, and the gate every other device. The counters source always
//! runs, and the others' events pass through it.

use std::os::fd::BorrowedFd;
use std::process::Command;

use cordon_model::rdma::{self, DeviceCoverage, Source};
use cordon_model::{Event, ProbeState, ProbeStatus, Target};
use rustc_hash::FxHashSet;

use super::counters::CounterSource;
use super::devices::{Device, SOFT_ROCE_HINT, devices, names_of};
use super::gate::{GateSource, Registrar};
use super::handover::LifetimeReporter;
use super::job_ends::JobEnds;
use super::kernel::KernelSource;
use super::uprobes::UprobeSource;
use super::{NO_DEVICE, Options, RdmaSource};
use crate::core::bpf::Context;
use crate::core::error::{Error, Result};
use crate::core::probe::{Probe, Sink};
use crate::core::target::TargetFilter;

pub struct RdmaProbe {
    sources: RdmaSources,
    job_ends: JobEnds,
    lifetimes: Option<LifetimeReporter>,
}

/// The sources of one session, and what has been reported of them.
struct RdmaSources {
    options: Options,
    devices: Vec<Device>,
    /// Every name that Soft-RoCE has had, since a gate's last counts can outlive the device.
    soft_names: FxHashSet<String>,
    kernel: Option<KernelSource>,
    uprobes: Option<UprobeSource>,
    gate: GateSource,
    counters: CounterSource,
    reported: Vec<ProbeStatus>,
    reported_coverage: Vec<DeviceCoverage>,
}

impl RdmaProbe {
    pub fn attach(options: &Options, target: &Target, context: &Context) -> Result<Self> {
        let sources = RdmaSources::attach(options, target, context)?;
        let lifetimes = match (&options.handover, &options.registrar) {
            (Some(handover), Registrar::Daemon(gates)) => {
                Some(LifetimeReporter::new(handover.clone(), gates.clone()))
            }
            _ => None,
        };
        Ok(Self {
            sources,
            lifetimes,
            job_ends: JobEnds::new(&options.resumed_jobs),
        })
    }
}

impl RdmaSources {
    fn attach(options: &Options, target: &Target, context: &Context) -> Result<Self> {
        let target_filter = TargetFilter::of(target)?;
        let source = options.source;
        let mut sources = Self {
            options: options.clone(),
            devices: Vec::new(),
            soft_names: FxHashSet::default(),
            kernel: matches!(source, RdmaSource::Auto | RdmaSource::Kernel)
                .then(|| KernelSource::new(context, options.handover.is_some())),
            uprobes: (source == RdmaSource::Uprobe)
                .then(|| UprobeSource::new(context, options.uprobe_budget)),
            gate: GateSource::new(
                options,
                &target_filter,
                matches!(target, Target::Command(_)),
            )?,
            counters: CounterSource::new(target_filter, options.bind_counters)?,
            reported: Vec::new(),
            reported_coverage: Vec::new(),
        };
        sources.follow_devices();
        if source != RdmaSource::Auto {
            sources.require_named_source()?;
        }
        Ok(sources)
    }

    /// A source that the user asked for by name must work.
    fn require_named_source(&self) -> Result<()> {
        for status in self.source_statuses() {
            let reason = format!("{}: {}", status.name, status.detail);
            match status.state {
                ProbeState::Active => {}
                ProbeState::Absent => return Err(Error::AbsentSource(reason)),
                _ => return Err(Error::Unavailable(reason)),
            }
        }
        if self.kernel.as_ref().is_some_and(KernelSource::is_idle) {
            return Err(Error::Unavailable(format!(
                "the kernel source sees only Soft-RoCE and, with --all, the kernel's own \
                 consumers; {SOFT_ROCE_HINT}"
            )));
        }
        Ok(())
    }

    fn follow_devices(&mut self) {
        self.devices = devices();
        for device in &self.devices {
            if device.is_soft_roce {
                self.soft_names.insert(device.name.clone());
            } else {
                self.soft_names.remove(&device.name);
            }
        }
        if let Some(kernel) = &mut self.kernel {
            kernel.follow_drivers();
        }
        if let Some(uprobes) = &mut self.uprobes {
            uprobes.follow(&self.devices);
        }
        // Only gates see completions, so they are admitted even where the kernel counts the bytes.
        let has_completions = self.options.source == RdmaSource::Auto && !self.devices.is_empty();
        if self.needs_gate() || (has_completions && self.gate.has_socket_of_its_own()) {
            self.gate.listen();
        }
    }

    fn kernel_sees_soft_roce(&self) -> bool {
        self.kernel
            .as_ref()
            .is_some_and(KernelSource::sees_soft_roce)
    }

    fn needs_gate(&self) -> bool {
        let escapes_kernel =
            |device: &Device| !device.is_soft_roce || !self.kernel_sees_soft_roce();
        match self.options.source {
            RdmaSource::Gate => true,
            RdmaSource::Auto => self.devices.iter().any(escapes_kernel),
            _ => false,
        }
    }

    fn source_statuses(&self) -> Vec<ProbeStatus> {
        let kernel = self.kernel.as_ref().and_then(KernelSource::status);
        let uprobes = self.uprobes.as_ref().and_then(UprobeSource::status);
        [kernel, uprobes, self.gate.status()]
            .into_iter()
            .flatten()
            .collect()
    }

    fn report_status(&mut self, sink: Sink) {
        let has_devices = !self.devices.is_empty();
        let mut statuses = Vec::new();
        if has_devices {
            let detail = format!("watching {}", names_of(&self.devices));
            statuses.push(ProbeStatus::new("rdma", ProbeState::Active, detail));
        } else {
            statuses.push(ProbeStatus::new("rdma", ProbeState::Absent, NO_DEVICE));
        }
        // RdmaSources that have been reported must stay up to date after the last device has gone.
        let has_reported_sources = self.reported.len() > 1;
        if has_devices || has_reported_sources {
            statuses.extend(self.source_statuses());
            statuses.push(self.counters.status());
        }

        for status in &statuses {
            if !self.reported.contains(status) {
                sink(Event::Probe(status.clone()));
            }
        }
        self.reported = statuses;
    }

    fn source_of(&self, device: &Device) -> Option<Source> {
        if device.is_soft_roce && self.kernel_sees_soft_roce() {
            return Some(Source::Kernel);
        }
        if matches!(self.options.source, RdmaSource::Auto | RdmaSource::Gate) {
            return Some(Source::Gate);
        }
        self.uprobes
            .as_ref()?
            .sees(&device.name)
            .then_some(Source::Uprobe)
    }

    fn coverage(&self, device: &Device) -> DeviceCoverage {
        let source = self.source_of(device);
        let sees_remote = source == Some(Source::Kernel)
            && self.kernel.as_ref().is_some_and(KernelSource::sees_remote);
        DeviceCoverage {
            device: device.name.clone(),
            source,
            sees_remote,
        }
    }

    fn report_coverage(&mut self, sink: Sink) {
        let coverage: Vec<_> = self
            .devices
            .iter()
            .map(|device| self.coverage(device))
            .collect();
        for device in &coverage {
            if !self.reported_coverage.contains(device) {
                sink(Event::Rdma(rdma::Event::Coverage(device.clone())));
            }
        }
        self.reported_coverage = coverage;
    }

    fn read_bpf_sources(&mut self, sink: Sink) -> Result<()> {
        let sink = &mut self.counters.explain(sink);
        let mut outcome = Ok(());
        if let Some(kernel) = &mut self.kernel {
            outcome = kernel.round(sink);
        }
        if let Some(uprobes) = &mut self.uprobes {
            outcome = outcome.and(uprobes.round(sink));
        }
        outcome
    }

    /// Delivers the gate's counts for the devices that no other source has.
    fn read_gate(&mut self, everything: bool, sink: Sink) {
        let source = self.options.source;
        let covered = self.kernel_sees_soft_roce();
        let counts = |device: &str| match source {
            RdmaSource::Auto => !(covered && self.soft_names.contains(device)),
            source => source == RdmaSource::Gate,
        };
        self.counters.expect_claims(everything, self.gate.admit());
        let sink = &mut self.counters.explain(sink);
        if everything {
            self.gate.round(&counts, sink)
        } else {
            self.gate.drain(&counts, sink)
        }
    }

    fn round(&mut self, sink: Sink) -> Result<()> {
        // First, since it says how to read what follows.
        self.report_coverage(sink);
        // Their error is returned last, since the gates must be read and their leases renewed
        // whatever happens.
        let by_probes = self.read_bpf_sources(sink);
        self.follow_devices();
        self.read_gate(true, sink);
        self.counters.round(&self.devices, sink);
        self.report_status(sink);
        by_probes
    }

    fn round_with(&mut self, lifetimes: &mut LifetimeReporter, sink: Sink) -> Result<()> {
        lifetimes.read();
        self.round(&mut lifetimes.watch(sink))?;
        lifetimes.report(&self.gate, &self.counters, sink);
        Ok(())
    }
}

impl Probe for RdmaProbe {
    fn prepare(&mut self, command: &mut Command) -> Result<()> {
        if self.sources.options.always_gate || self.sources.needs_gate() {
            self.sources.gate.prepare(command)
        } else {
            self.sources.gate.invite(command);
            Ok(())
        }
    }

    fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.sources.gate.wake_fd())
    }

    fn drain(&mut self, sink: Sink) -> Result<()> {
        self.sources
            .read_gate(false, &mut self.job_ends.watch(sink));
        Ok(())
    }

    fn round(&mut self, sink: Sink) -> Result<()> {
        let ends = self.job_ends.take();
        let outcome = match &mut self.lifetimes {
            Some(lifetimes) => self
                .sources
                .round_with(lifetimes, &mut self.job_ends.watch(sink)),
            None => self.sources.round(&mut self.job_ends.watch(sink)),
        };
        ends.into_iter().for_each(sink);
        outcome
    }

    fn finish(&mut self, sink: Sink) -> Result<()> {
        self.sources.counters.end();
        self.round(sink)?;
        // A brief job may have shown in that round for the first time.
        self.job_ends.take().into_iter().for_each(sink);
        Ok(())
    }

    fn census(&mut self) -> Result<Option<usize>> {
        let uprobes = self.sources.uprobes.as_mut().and_then(UprobeSource::object);
        let kernel = self.sources.kernel.as_mut().and_then(KernelSource::object);
        match uprobes.or(kernel) {
            Some(object) => object.census().map(Some),
            None => Ok(None),
        }
    }
}
