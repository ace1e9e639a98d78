//! What a limit's virtual functions add to its verdict.
//!
//! A limit is in hardware only if every device that it uses is a function that has its rate. One
//! device without would let it send more, so each sender is then judged by its pacer.

use cordon_model::rdma::function::FunctionRow;
use cordon_model::rdma::limit::{Enforce, Enforcement, Limit};

use super::Capabilities;
use super::verdict::{CoveredSender, LimitVerdict};

pub const NIC_FALLS_SHORT: &str =
    "its functions' rates do not hold its traffic back; see `cordon doctor --selftest`";

/// Whether it restricts anything that a function's rate does not.
pub fn needs_pacer(limit: &Limit) -> bool {
    let rest = Limit {
        bytes_per_second: None,
        ..limit.clone()
    };
    rest.restricts()
}

/// Has an entry for the device of each sender, too.
pub fn functions_of(
    limit: &Limit,
    senders: &[CoveredSender],
    capabilities: &dyn Capabilities,
) -> Vec<FunctionRow> {
    if limit.enforce != Enforce::Hardware || limit.bytes_per_second.is_none() {
        return Vec::new();
    }
    let mut functions = capabilities.functions(limit);
    // What has gone wrong with no device in particular explains all of them.
    let is_general = |row: &FunctionRow| !row.is_held() && row.device.is_none();
    if functions.iter().any(is_general) {
        return functions;
    }
    for sender in senders {
        let device = Some(sender.key.device.as_str());
        if !functions.iter().any(|row| row.device.as_deref() == device) {
            let device = &sender.key.device;
            let reason = format!("the kernel does not list it as a user of {device}");
            functions.push(FunctionRow::failing(Some(device), reason));
        }
    }
    functions
}

impl LimitVerdict {
    pub fn judge_functions(
        &mut self,
        limit: &Limit,
        functions: &[FunctionRow],
        senders: &[CoveredSender],
        capabilities: &dyn Capabilities,
    ) {
        if functions.is_empty() {
            return;
        }
        self.is_in_hardware = functions.iter().all(FunctionRow::is_held);
        if self.is_in_hardware {
            self.levels.insert(Enforcement::Hardware);
            let has_no_meter = |row: &FunctionRow| {
                let device = row.device.as_deref();
                device.is_none_or(|device| capabilities.meter_obstacle(device).is_some())
            };
            self.is_unmetered = functions.iter().any(has_no_meter)
                || senders.iter().any(|sender| sender.facts.is_unmetered);
        } else if limit.function.is_some()
            && let Some(named) = functions.first()
            && let Some(reason) = &named.reason
            && (named.device.is_none() || senders.is_empty())
        {
            // Its user may be a virtual machine, which nothing else would hold or see.
            self.fail(reason.clone());
            self.is_unmetered = senders.is_empty() && named.device.is_none();
        }
    }
}
