//! The uprobe source: traps in the providers' own functions, for as long as they stay within a
//! budget.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use aya::programs::UProbe;
use aya::programs::uprobe::{UProbeAttachLocation, UProbeAttachPoint, UProbeScope};
use cordon_model::rdma::Source;
use cordon_model::{Event, ProbeState, ProbeStatus};

use super::Device;
use super::flows::Flows;
use super::verbs::{CodeLocation, VerbFunction, locate};
use crate::core::bpf::{BpfObject, Context, KernelBtf, LoadSettings, embedded};
use crate::core::error::Result;
use crate::core::probe::Sink;
use crate::core::uprobe_cost::{HitMeter, PERCENT};

/// The kernel does not time a trap. One costs 0.7 us on an instruction that it emulates, and 11 us
/// on any other.
const COST_OF_A_HIT: Duration = Duration::from_micros(2);
const ENTRY: &str = "cordon_verb";
const RETURN: &str = "cordon_verb_end";

/// The uprobes on the providers of all devices.
pub struct UprobeSource {
    context: Context,
    /// As a share of one core.
    budget: f64,
    probes: Option<LoadedUprobes>,
    devices: BTreeMap<String, Result<()>>,
    /// Why they were detached.
    overrun: Option<String>,
}

struct LoadedUprobes {
    object: BpfObject,
    flows: Flows,
    hits: HitMeter,
    /// Devices of one kind share their functions.
    attached: BTreeSet<CodeLocation>,
}

impl UprobeSource {
    pub fn new(context: &Context, budget: f64) -> Self {
        Self {
            context: context.clone(),
            budget,
            probes: None,
            devices: BTreeMap::new(),
            overrun: None,
        }
    }

    pub fn follow(&mut self, devices: &[Device]) {
        self.devices
            .retain(|name, _| devices.iter().any(|device| device.name == *name));
        for device in devices {
            if self.overrun.is_none() && !self.devices.contains_key(&device.name) {
                let outcome = self.attach(&device.name);
                self.devices.insert(device.name.clone(), outcome);
            }
        }
    }

    fn attach(&mut self, device: &str) -> Result<()> {
        let functions = locate(device)?;
        let probes = match &mut self.probes {
            Some(probes) => probes,
            none => none.insert(LoadedUprobes::load(&self.context)?),
        };
        for function in &functions {
            probes.attach(function)?;
        }
        Ok(())
    }

    pub fn sees(&self, device: &str) -> bool {
        self.overrun.is_none() && self.devices.get(device).is_some_and(Result::is_ok)
    }

    pub fn object(&mut self) -> Option<&mut BpfObject> {
        self.probes.as_mut().map(|probes| &mut probes.object)
    }

    pub fn status(&self) -> Option<ProbeStatus> {
        let failure = self
            .devices
            .values()
            .find_map(|outcome| outcome.as_ref().err());
        let (state, detail) = match (&self.overrun, failure) {
            (Some(reason), _) => (ProbeState::Failed, reason.clone()),
            (None, Some(error)) => (error.probe_state(), error.to_string()),
            (None, None) => (
                ProbeState::Active,
                format!(
                    "on {} functions of the providers",
                    self.probes.as_ref()?.attached.len()
                ),
            ),
        };
        Some(ProbeStatus::new("rdma/uprobe", state, detail))
    }

    pub fn round(&mut self, sink: Sink) -> Result<()> {
        let Some(probes) = &mut self.probes else {
            return Ok(());
        };
        if let Some(window) = probes.hits.next_window()?
            && let share = window.share_of_a_core(COST_OF_A_HIT)
            && share > self.budget
            && self.overrun.is_none()
        {
            probes.object.with_program(ENTRY, UProbe::unload)?;
            probes.object.with_program(RETURN, UProbe::unload)?;
            let cost = share * PERCENT;
            let budget = self.budget * PERCENT;
            self.overrun = Some(format!(
                "detached at a cost of about {cost:.1}% of a core, so later traffic is not \
                 counted; raise --uprobe-budget from {budget}%, or start the job with `cordon run`"
            ));
            sink(Event::Warning(
                "the uprobes went over their budget, so the RDMA totals are too low".into(),
            ));
        }
        probes.flows.report(sink)?;
        probes.object.report_losses(sink)
    }
}

impl LoadedUprobes {
    fn load(context: &Context) -> Result<Self> {
        let mut object = BpfObject::load_for_target(
            embedded!("rdma/provider_uprobes"),
            &KernelBtf::load()?,
            &context.target,
            LoadSettings::default(),
        )?;
        object.with_program(ENTRY, UProbe::load)?;
        object.with_program(RETURN, UProbe::load)?;
        Ok(Self {
            flows: Flows::new(&mut object, Source::Uprobe)?,
            hits: HitMeter::new(&mut object)?,
            object,
            attached: BTreeSet::new(),
        })
    }

    fn attach(&mut self, function: &VerbFunction) -> Result<()> {
        let is_new = self.attached.insert(function.location.clone());
        if !is_new {
            return Ok(());
        }
        // The return first, so that no entry is counted without its result.
        if function.has_result() {
            self.attach_program(RETURN, function)?;
        }
        self.attach_program(ENTRY, function)
    }

    fn attach_program(&mut self, name: &str, function: &VerbFunction) -> Result<()> {
        let CodeLocation { library, offset } = &function.location;
        let point = UProbeAttachPoint {
            location: UProbeAttachLocation::AbsoluteOffset(*offset),
            cookie: Some(function.cookie),
        };
        // The kernel can narrow a uprobe to one process, but not to its children or its cgroup.
        self.object.with_program(name, |program: &mut UProbe| {
            program.attach(point, library, UProbeScope::AllProcesses)
        })?;
        Ok(())
    }
}
