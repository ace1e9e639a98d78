//! Reads ports' state and counters from sysfs. Counters wrap, stick, reset and fail to read.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cordon_model::rdma::{CongestionSign, Event, PortSample};
use rustc_hash::FxHashMap;

use super::RdmaSink;
use crate::core::files::{entries_of, number_of};
use crate::rdma::Device;

/// On many NICs each read is a firmware command, so only the counters of traffic and of
/// congestion are read in every round.
const SLOW_INTERVAL: Duration = Duration::from_secs(2);
const BYTES_PER_GIGABIT: f64 = 1e9 / 8.0;
/// The network interfaces of the same PCI function.
const INTERFACES: &str = "device/net";

/// One way in which a driver gives a figure.
struct CounterFiles {
    /// Their values are added up.
    files: &'static [&'static str],
    unit: u64,
}

/// Files that count in the figure's own unit.
const fn plain(files: &'static [&'static str]) -> CounterFiles {
    CounterFiles { files, unit: 1 }
}

/// `port_*_data` counts 4-byte words at every link width.
const fn words(files: &'static [&'static str]) -> CounterFiles {
    CounterFiles { files, unit: 4 }
}

const SENT_BYTES: &[CounterFiles] = &[
    words(&["counters/port_xmit_data"]),
    plain(&["hw_counters/tx_bytes"]),
    plain(&["hw_counters/sent_bytes"]),
    plain(&["hw_counters/ip4OutOctets", "hw_counters/ip6OutOctets"]),
];
const RECEIVED_BYTES: &[CounterFiles] = &[
    words(&["counters/port_rcv_data"]),
    plain(&["hw_counters/rx_bytes"]),
    plain(&["hw_counters/rcvd_bytes"]),
    plain(&["hw_counters/ip4InOctets", "hw_counters/ip6InOctets"]),
];
const SENT_PACKETS: &[CounterFiles] = &[
    plain(&["counters/port_xmit_packets"]),
    plain(&["hw_counters/tx_pkts"]),
    plain(&["hw_counters/tx_pkt"]),
    plain(&["hw_counters/sent_pkts"]),
    plain(&["hw_counters/ip4OutPkts", "hw_counters/ip6OutPkts"]),
];
const RECEIVED_PACKETS: &[CounterFiles] = &[
    plain(&["counters/port_rcv_packets"]),
    plain(&["hw_counters/rx_pkts"]),
    plain(&["hw_counters/rx_pkt"]),
    plain(&["hw_counters/rcvd_pkts"]),
    plain(&["hw_counters/ip4InPkts", "hw_counters/ip6InPkts"]),
];
/// Each rises as peers read: on mlx5, bnxt_re, EFA, and irdma under its two names.
const PEERS_READS: &[CounterFiles] = &[
    plain(&["hw_counters/rx_read_requests"]),
    plain(&["hw_counters/rx_read_req"]),
    plain(&["hw_counters/rdma_read_resp_bytes"]),
    plain(&["hw_counters/InRdmaReads"]),
    plain(&["hw_counters/iwInRdmaReads"]),
];

/// Drivers name their counters freely. One with any of these in its name counts errors,
/// congestion or resending.
const TROUBLE_WORDS: [&str; 15] = [
    "err",
    "discard",
    "drop",
    "down",
    "out_of",
    "duplicate",
    "retrans",
    "retry",
    "timeout",
    "nak",
    "rnr",
    "cnp",
    "ecn",
    "xmit_wait",
    "slow_restart",
];

/// One device's ports.
#[derive(Default)]
pub struct Ports {
    by_number: BTreeMap<u32, PortCounters>,
}

/// A sample, and what else may explain why the port sent.
pub struct PortReading {
    pub sample: PortSample,
    pub answers_reads: bool,
    /// IP over InfiniBand leaves through the same port, and on mlx5 no source sees it posted.
    pub ipoib_bytes: u64,
}

#[derive(Default)]
struct PortCounters {
    /// The last value of each file.
    readings: FxHashMap<String, u64>,
    /// The names of its IPoIB interfaces.
    interfaces: Vec<String>,
    /// Its counters of congestion, each as a folder and a name.
    congestion_counters: Vec<(&'static str, String)>,
    /// The slow figures, as last read.
    described: PortSample,
    described_at: Option<Instant>,
    /// A sample that repeats this one says nothing.
    last_idle: Option<PortSample>,
}

/// What a counter has gained, going from one reading to the next.
pub fn gain(earlier: u64, current: u64) -> u64 {
    const WRAP: u64 = 1 << 32;
    match current.checked_sub(earlier) {
        Some(gained) => gained,
        // Only a counter that was near the top of 32 bits, and is now near the bottom, is taken to
        // have wrapped.
        None if (WRAP / 4 * 3..WRAP - 1).contains(&earlier) && current < WRAP / 4 => {
            current + WRAP - earlier
        }
        None => current,
    }
}

fn read_value(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

fn port_folders(device: &Device) -> impl Iterator<Item = (u32, PathBuf)> {
    let entries = entries_of(device.folder.join("ports"));
    entries.filter_map(|entry| Some((number_of(&entry)?, entry.path())))
}

/// For `cordon doctor`.
pub fn abilities(device: &Device) -> &'static str {
    let readings = Ports::default().sample(device);
    if readings.iter().any(|port| port.sample.sent_bytes.is_some()) {
        "its ports count bytes"
    } else {
        "its ports count no bytes, so unattributed traffic is unknown"
    }
}

impl Ports {
    /// Takes the readings that later ones are measured from.
    pub fn mark(&mut self, device: &Device) {
        self.sample(device);
        for port in self.by_number.values_mut() {
            port.described_at = None;
        }
    }

    pub fn sample(&mut self, device: &Device) -> Vec<PortReading> {
        let mut readings = Vec::new();
        for (number, folder) in port_folders(device) {
            let port = self.by_number.entry(number).or_default();
            readings.push(port.read(device, number, &folder));
        }
        readings
    }

    /// In bytes a second, for all together.
    pub fn link_rate(&self) -> f64 {
        self.by_number
            .values()
            .filter_map(|port| port.described.link_bytes_per_second)
            .sum()
    }

    pub fn report(&mut self, sample: PortSample, sink: RdmaSink) {
        let gains = [
            sample.sent_bytes,
            sample.received_bytes,
            sample.sent_packets,
            sample.received_packets,
        ];
        let is_idle = gains.iter().flatten().all(|gain| *gain == 0) && sample.troubles.is_empty();
        let port = self.by_number.entry(sample.port).or_default();
        let is_repeat = port.last_idle.as_ref() == Some(&sample);
        port.last_idle = is_idle.then(|| sample.clone());
        if !is_repeat {
            sink(Event::Port(Box::new(sample)));
        }
    }
}

impl PortCounters {
    fn read(&mut self, device: &Device, number: u32, folder: &Path) -> PortReading {
        let is_first = self.readings.is_empty();
        let mut troubles = BTreeMap::new();
        let reads_all = self
            .described_at
            .is_none_or(|at| at.elapsed() >= SLOW_INTERVAL);
        if reads_all {
            self.described = PortSample {
                device: device.name.clone(),
                port: number,
                ..describe(folder)
            };
            self.interfaces = ipoib_interfaces(device, number);
            troubles = self.troubles(folder);
            // The first sample names every counter, so that a reader can distinguish 0 from
            // unknown.
            if self.described_at.replace(Instant::now()).is_some() {
                troubles.retain(|_, gain| *gain > 0);
            }
        }
        let sample = PortSample {
            sent_bytes: self.figure(folder, SENT_BYTES),
            received_bytes: self.figure(folder, RECEIVED_BYTES),
            sent_packets: self.figure(folder, SENT_PACKETS),
            received_packets: self.figure(folder, RECEIVED_PACKETS),
            troubles,
            ..self.described.clone()
        };
        let mut reading = PortReading {
            sample,
            answers_reads: false,
            ipoib_bytes: 0,
        };
        // An idle port is spared the firmware commands.
        let sample = &mut reading.sample;
        if !reads_all && sample.sent_bytes.max(sample.sent_packets) > Some(0) {
            sample.troubles = self.congestion(folder);
        }
        if is_first || reading.sample.sent_bytes > Some(0) {
            reading.answers_reads = self.figure(folder, PEERS_READS) > Some(0);
        }
        for interface in self.interfaces.clone() {
            let file = format!("{INTERFACES}/{interface}/statistics/tx_bytes");
            reading.ipoib_bytes += self.gain(&device.folder, &file).unwrap_or(0);
        }
        reading
    }

    /// The gain of the first of these ways that the driver has.
    fn figure(&mut self, folder: &Path, ways: &[CounterFiles]) -> Option<u64> {
        // Two ways to one figure would each report the same traffic, so it keeps to one.
        let chosen = ways
            .iter()
            .find(|way| self.readings.contains_key(way.files[0]));
        for way in chosen.map_or(ways, std::slice::from_ref) {
            let gains = way.files.iter().filter_map(|file| self.gain(folder, file));
            if let Some(sum) = gains.reduce(u64::saturating_add) {
                return Some(sum.saturating_mul(way.unit));
            }
        }
        None
    }

    fn troubles(&mut self, folder: &Path) -> BTreeMap<String, u64> {
        let mut troubles = BTreeMap::new();
        self.congestion_counters.clear();
        for group in ["counters", "hw_counters"] {
            for entry in entries_of(folder.join(group)) {
                let name = entry.file_name().to_string_lossy().into_owned();
                if counts_trouble(&name)
                    && let Some(gain) = self.gain(folder, &format!("{group}/{name}"))
                {
                    if CongestionSign::of(&name).is_some() {
                        self.congestion_counters.push((group, name.clone()));
                    }
                    troubles.insert(name, gain);
                }
            }
        }
        troubles
    }

    /// The counters of congestion that have risen.
    fn congestion(&mut self, folder: &Path) -> BTreeMap<String, u64> {
        let mut risen = BTreeMap::new();
        for (group, name) in self.congestion_counters.clone() {
            if let Some(gain @ 1..) = self.gain(folder, &format!("{group}/{name}")) {
                risen.insert(name, gain);
            }
        }
        risen
    }

    /// `None` while it cannot be read, or has stuck at the top of 32 bits.
    fn gain(&mut self, folder: &Path, file: &str) -> Option<u64> {
        let current = read_value(&folder.join(file))?.parse().ok()?;
        let earlier = self
            .readings
            .insert(file.to_owned(), current)
            .unwrap_or(current);
        let is_stuck = earlier == current && current == u64::from(u32::MAX);
        (!is_stuck).then(|| gain(earlier, current))
    }
}

fn counts_trouble(counter: &str) -> bool {
    // That word only happens to contain "err".
    let name = counter.to_lowercase().replace("deferred", "");
    TROUBLE_WORDS.iter().any(|word| name.contains(word))
}

fn ipoib_interfaces(device: &Device, port: u32) -> Vec<String> {
    let number = |folder: &Path, file| read_value(&folder.join(file))?.parse::<u32>().ok();
    let is_its = |folder: &Path| {
        number(folder, "type") == Some(libc::ARPHRD_INFINIBAND.into())
            && number(folder, "dev_port").map(|index| index + 1) == Some(port)
    };
    entries_of(device.folder.join(INTERFACES))
        .filter(|entry| is_its(&entry.path()))
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect()
}

fn describe(folder: &Path) -> PortSample {
    // As in "4: ACTIVE", and "100 Gb/sec (4X EDR)".
    let state = read_value(&folder.join("state"))
        .and_then(|state| Some(state.rsplit(' ').next()?.to_lowercase()));
    let gigabits = read_value(&folder.join("rate"))
        .and_then(|rate| rate.split(' ').next()?.parse::<f64>().ok());
    PortSample {
        state,
        link_layer: read_value(&folder.join("link_layer")),
        link_bytes_per_second: gigabits
            .filter(|rate| *rate > 0.0)
            .map(|rate| rate * BYTES_PER_GIGABIT),
        ..PortSample::default()
    }
}

#[cfg(test)]
mod tests;
