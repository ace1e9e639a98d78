//! Reads the cells in which a gate notes its completions and its peers.
//!
//! All in them is the process's own claim. Each number is cut down to a fixed set of values, so that
//! a process cannot make cordon keep ever more buckets or names.

use std::collections::BTreeMap;

use cordon_model::rdma::{Completions, Event, Peer, Sender};

use super::region::Gain;
use crate::core::native;

/// By `enum ibv_wc_status`.
const STATUSES: [&str; 23] = [
    "success",
    "loc_len_err",
    "loc_qp_op_err",
    "loc_eec_op_err",
    "loc_prot_err",
    "wr_flush_err",
    "mw_bind_err",
    "bad_resp_err",
    "loc_access_err",
    "rem_inv_req_err",
    "rem_access_err",
    "rem_op_err",
    "retry_exc_err",
    "rnr_retry_exc_err",
    "loc_rdd_viol_err",
    "rem_inv_rd_req_err",
    "rem_abort_err",
    "inv_eecn_err",
    "inv_eec_state_err",
    "fatal_err",
    "resp_timeout_err",
    "general_err",
    "tm_err",
];
const ANY_OTHER_STATUS: &str = "other";

/// What one read of a region has found of completions, by device.
#[derive(Default)]
pub struct CompletionGains {
    by_device: BTreeMap<String, Completions>,
}

impl CompletionGains {
    /// Takes the cells that are about completions, and returns whether this was one.
    pub fn take(&mut self, gain: &Gain) -> bool {
        let value = gain.number();
        match gain.opcode() {
            native::GATE_OPCODE_LATENCY => {
                let class = u8::try_from(value).unwrap_or(u8::MAX);
                let latencies = &mut self.on(gain.device).latencies;
                latencies.add_weighted(class, gain.messages, gain.bytes);
            }
            native::GATE_OPCODE_FAILURE => {
                let status = STATUSES.get(value as usize).unwrap_or(&ANY_OTHER_STATUS);
                let failures = &mut self.on(gain.device).failures;
                let known = failures.entry(status.to_string()).or_default();
                *known = known.saturating_add(gain.messages);
            }
            native::GATE_OPCODE_POLLED => {
                self.on(gain.device);
            }
            _ => return false,
        }
        true
    }

    fn on(&mut self, device: &str) -> &mut Completions {
        self.by_device.entry(device.into()).or_default()
    }

    pub fn into_events(self, sender: &Sender) -> impl Iterator<Item = Event> {
        self.by_device.into_iter().map(|(device, completions)| {
            Event::Completions(Box::new(Completions {
                sender: sender.clone(),
                device,
                ..completions
            }))
        })
    }
}

/// For a cell of `GATE_OPCODE_PEER`. `None` if it holds no address of a known kind.
pub fn peer_event(gain: &Gain, sender: &Sender) -> Option<Event> {
    let words = gain.address();
    let address = match u32::from(gain.class()) {
        native::GATE_PEER_GID => Peer::address_of_gid(bytemuck::cast(words)),
        native::GATE_PEER_LID => format!("lid {}", words[0] as u16),
        _ => return None,
    };
    Some(Event::Peer(Box::new(Peer {
        sender: sender.clone(),
        device: gain.device.into(),
        qp: Some(gain.number()).filter(|qp| *qp != native::GATE_NO_QP),
        address,
    })))
}
