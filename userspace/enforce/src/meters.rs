//! What counts the traffic of each device, and so how far a limit on it can be checked.

use std::collections::BTreeMap;

use cordon_model::rdma::{CongestionSign, Event, Source};

/// The meters of every device, as the session's events describe them.
#[derive(Clone, Default, PartialEq)]
pub struct Meters {
    devices: BTreeMap<String, DeviceMeters>,
}

#[derive(Clone, Copy, PartialEq)]
struct DeviceMeters {
    /// What counts its posts.
    source: Option<Source>,
    port_counts_bytes: bool,
    counts_congestion: bool,
    binds_counters: bool,
    has_wire_meter: bool,
}

/// A device in another network namespace is known only through gates.
const UNLISTED: DeviceMeters = DeviceMeters {
    source: Some(Source::Gate),
    port_counts_bytes: false,
    counts_congestion: false,
    binds_counters: false,
    has_wire_meter: false,
};

impl Meters {
    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::Coverage(coverage) => self.entry(&coverage.device).source = coverage.source,
            Event::Port(sample) => {
                let device = self.entry(&sample.device);
                device.port_counts_bytes |= sample.sent_bytes.is_some();
                let mut counters = sample.troubles.keys();
                device.counts_congestion |= counters.any(|name| CongestionSign::of(name).is_some());
                device.binds_counters = sample.binds_counters;
            }
            Event::DeviceGone(name) => {
                self.devices.remove(name);
            }
            _ => {}
        }
    }

    pub fn set_wire_metered(&mut self, names: &[String]) {
        for (name, device) in &mut self.devices {
            device.has_wire_meter = names.contains(name);
        }
    }

    pub fn devices(&self) -> Vec<String> {
        self.devices.keys().cloned().collect()
    }

    /// Whether the device is known, and a source counts what is posted on it.
    pub fn have_source(&self, name: &str) -> bool {
        let device = self.devices.get(name);
        device.is_some_and(|device| device.source.is_some())
    }

    /// Whether anything counts what gated programs post.
    pub fn count_posts(&self, name: &str) -> bool {
        self.of(name).source.is_some() || self.see_past_gate(name)
    }

    /// Whether what a program sent without its gate would show, if only in the port's total.
    pub fn see_past_gate(&self, name: &str) -> bool {
        let device = self.of(name);
        matches!(device.source, Some(Source::Kernel | Source::Uprobe))
            || device.port_counts_bytes
            || device.binds_counters
            || device.has_wire_meter
    }

    /// Whether a port has a counter that rises when what it sends meets congestion.
    pub fn count_congestion(&self, name: &str) -> bool {
        self.of(name).counts_congestion
    }

    /// Whether the session's samples show `strict` what each process sends.
    pub fn serve_strict(&self, name: &str) -> bool {
        let device = self.of(name);
        device.source == Some(Source::Uprobe) || device.binds_counters
    }

    fn entry(&mut self, name: &str) -> &mut DeviceMeters {
        self.devices.entry(name.to_owned()).or_insert(UNLISTED)
    }

    fn of(&self, name: &str) -> DeviceMeters {
        self.devices.get(name).copied().unwrap_or(UNLISTED)
    }
}
