//! What this host can enforce and meter, in the form that the auditor asks for it.

use cordon_model::cgroup_path::is_within;
use cordon_model::rdma::function::FunctionRow;
use cordon_model::rdma::limit::{Enforcement, Limit};
use cordon_policies::rdma::{Capabilities, SenderKey};
use cordon_tracer::core::cgroup::Cgroups;
use cordon_tracer::core::target::TargetFilter;
use cordon_tracer::rdma::has_a_device_open;

use crate::governor::{GovernorStatus, objection_to_freezing};
use crate::hardware::HardwareStatus;
use crate::host::System;
use crate::meters::Meters;
use crate::pacing::ModuleState;

const STRICT_METERS: &str =
    "it needs --bind-counters on a NIC that has them, or --rdma-source uprobe";
const BLIND_MODULE: &str = "cordon's module does not recognise this kernel's Soft-RoCE; unload it";
const FULL_MODULE: &str = "the module's table of senders is full";

/// The governor's status, together with what the session knows of the meters.
pub struct HostCapabilities<'a> {
    pub status: &'a GovernorStatus,
    pub hardware: &'a HardwareStatus,
    pub meters: &'a Meters,
    pub target: &'a TargetFilter,
    pub system: &'a dyn System,
}

impl HostCapabilities<'_> {
    fn is_soft_roce(&self, device: &str) -> bool {
        self.status.soft_roce_devices().any(|name| name == device)
    }

    fn module_state_on(&self, device: &str) -> ModuleState {
        if self.is_soft_roce(device) {
            self.status.module
        } else {
            ModuleState::Absent
        }
    }

    fn strict_meter_obstacle(&self, device: &str) -> Option<String> {
        if self.meters.serve_strict(device) {
            return None;
        }
        match &self.status.wire_meter {
            Some(state) if self.is_soft_roce(device) => {
                let error = state.as_ref().err()?;
                Some(format!("strict cannot meter Soft-RoCE: {error}"))
            }
            _ => Some(format!("strict has no meter on {device}; {STRICT_METERS}")),
        }
    }

    fn freezer_obstacle(&self, cgroup: &str) -> Option<String> {
        let failure = self.status.freeze_failures.get(cgroup).map(String::as_str);
        let reason = objection_to_freezing(cgroup, self.system).or(failure)?;
        Some(format!("strict cannot freeze {cgroup}: {reason}"))
    }
}

impl Capabilities for HostCapabilities<'_> {
    fn paced(&self) -> Vec<(SenderKey, Enforcement)> {
        self.status.paced.list()
    }

    fn unmetered(&self) -> Vec<SenderKey> {
        self.status.unmetered.clone()
    }

    fn reaches(&self, cgroup: &str) -> bool {
        match self.target {
            TargetFilter::Cgroup(top) => is_within(cgroup, top) || is_within(top, cgroup),
            TargetFilter::All | TargetFilter::Family(_) => true,
        }
    }

    fn uses_rdma(&self, cgroup: &str) -> bool {
        let Ok(cgroups) = Cgroups::find() else {
            return false;
        };
        cgroups.processes(cgroup).into_iter().any(has_a_device_open)
    }

    fn meter_obstacle(&self, device: &str) -> Option<String> {
        if self.module_state_on(device) == ModuleState::Blind {
            return Some(BLIND_MODULE.into());
        }
        if self.meters.count_posts(device) {
            return None;
        }
        Some(format!(
            "no meter counts what is sent on {device}; \
             see `cordon doctor`, and the daemon's --rdma-source"
        ))
    }

    fn module_obstacle(&self, device: &str) -> Option<String> {
        match self.module_state_on(device) {
            ModuleState::Full => Some(FULL_MODULE.into()),
            ModuleState::Blind => Some(BLIND_MODULE.into()),
            ModuleState::Absent | ModuleState::Ready => None,
        }
    }

    fn strict_obstacle(&self, cgroup: &str, device: Option<&str>) -> Option<String> {
        let devices = &self.status.devices;
        let no_meter = match device {
            Some(device) => self.strict_meter_obstacle(device),
            None if devices.is_empty() => {
                Some("strict has no meter, since this host has no RDMA device".into())
            }
            None => devices
                .iter()
                .find_map(|device| self.strict_meter_obstacle(&device.name)),
        };
        no_meter.or_else(|| self.freezer_obstacle(cgroup))
    }

    fn functions(&self, limit: &Limit) -> Vec<FunctionRow> {
        self.hardware.functions(limit, &self.status.policy)
    }
}
