//! What `cordon doctor` says of RDMA.

use cordon_model::{ProbeState, ProbeStatus};

use super::kernel::{KernelSource, MODULE, load_of};
use super::{Device, NO_DEVICE, counters, devices, escapes, gate, verbs};
use crate::core::bpf::Context;

pub fn examine() -> Vec<ProbeStatus> {
    let devices = devices();
    let has_soft_roce = devices.iter().any(|device| device.is_soft_roce);
    let kernel = if has_soft_roce {
        try_kernel_source()
    } else {
        None
    };
    let kernel_counts = kernel.as_ref().is_none_or(KernelSource::sees_soft_roce);

    let mut findings = Vec::new();
    for device in &devices {
        findings.push(examine_device(device, kernel_counts));
        findings.push(examine_provider(&device.name));
    }
    if devices.is_empty() {
        findings.push(ProbeStatus::new("rdma", ProbeState::Absent, NO_DEVICE));
    } else {
        findings.push(examine_gate());
    }
    if let Some(status) = kernel.and_then(|kernel| kernel.status()) {
        findings.push(status);
    }
    if has_soft_roce {
        findings.push(examine_module());
    }

    // With no device in sight, a program that has one open has it in another network namespace.
    let gate_matters = devices.is_empty() || devices.iter().any(|device| !device.is_soft_roce);
    findings.extend(escapes::find(gate_matters));
    findings
}

/// `None` without the privilege to try.
fn try_kernel_source() -> Option<KernelSource> {
    let mut kernel = KernelSource::new(&Context::of_own_children().ok()?, false);
    kernel.follow_drivers();
    Some(kernel)
}

fn examine_device(device: &Device, kernel_counts: bool) -> ProbeStatus {
    let source = if device.is_soft_roce && kernel_counts {
        "the kernel source"
    } else {
        "the gate, in jobs behind it"
    };
    let name = &device.name;
    let counters = counters::abilities(device);
    let detail = format!(
        "{name}: counted by {source}; {counters}; `cordon doctor --selftest {name}` tries it"
    );
    ProbeStatus::new("rdma", ProbeState::Active, detail)
}

fn examine_provider(device: &str) -> ProbeStatus {
    match verbs::locate(device) {
        Ok(_) => {
            let detail = format!("{device}: its provider opens");
            ProbeStatus::new("rdma/verbs", ProbeState::Active, detail)
        }
        Err(error) => ProbeStatus::new("rdma/verbs", ProbeState::Failed, error),
    }
}

fn examine_gate() -> ProbeStatus {
    match gate::LIBRARY.path() {
        Ok(path) => ProbeStatus::new("rdma/gate", ProbeState::Active, path.display()),
        Err(error) => ProbeStatus::new("rdma/gate", ProbeState::Failed, error),
    }
}

fn examine_module() -> ProbeStatus {
    if load_of(MODULE).is_some() {
        return ProbeStatus::new("rdma/module", ProbeState::Active, "loaded");
    }
    let detail = "not loaded, so only gated senders can be paced; try `modprobe cordon`";
    ProbeStatus::new("rdma/module", ProbeState::Absent, detail)
}
