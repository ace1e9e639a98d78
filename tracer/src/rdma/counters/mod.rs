//! The counters source: what the kernel and the NIC count by themselves, set against what the others explain.

mod balance;
mod binding;
mod listing;
mod namespaces;
mod netlink;
mod ports;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cordon_model::rdma::{self, Opcode, PortSample, Sender, Source, Traffic};
use cordon_model::{Event, ProbeState, ProbeStatus, ProcessId};
use rustc_hash::FxHashMap;

use self::balance::Balance;
use self::binding::Binding;
use self::listing::Listing;
pub use self::listing::transport_name;
use self::namespaces::Namespaces;
use self::ports::Ports;
pub use self::ports::abilities;
use super::Device;
use crate::Result;
use crate::probe::Sink;
use crate::process::{Audience, describe, has_exited};

const LISTING_INTERVAL: Duration = Duration::from_secs(1);
/// With very many queue pairs, listing them may take one part in so many of the time.
const LISTING_SPACING: u32 = 50;

pub struct Counters {
    audience: Audience,
    namespaces: Namespaces,
    binding: Option<Binding>,
    ports: Ports,
    listing: Listing,
    listed: Option<(Instant, Duration)>,
    /// A source has seen a queue pair that is not listed yet.
    listing_is_stale: bool,
    trouble: Option<String>,
    devices: BTreeMap<String, Balance>,
    /// The NIC's own counters, by device and counter, as last read.
    bound: FxHashMap<(String, u32), (u64, u64)>,
    processes: FxHashMap<(String, u32), Balance>,
    senders: FxHashMap<ProcessId, u32>,
}

impl Counters {
    pub fn new(audience: Audience, bind: bool) -> Result<Self> {
        let mut counters = Self {
            audience,
            namespaces: Namespaces::default(),
            binding: bind.then(Binding::start).transpose()?,
            ports: Ports::default(),
            listing: Listing::default(),
            listed: None,
            listing_is_stale: false,
            trouble: None,
            devices: BTreeMap::new(),
            bound: FxHashMap::default(),
            processes: FxHashMap::default(),
            senders: FxHashMap::default(),
        };
        // What was counted before the run is no part of it.
        counters.ports.mark(&super::devices());
        Ok(counters)
    }

    /// Passes the other sources' events on, noting what they explain.
    pub fn explain<'a>(&'a mut self, sink: Sink<'a>) -> impl FnMut(Event) + 'a {
        |event| {
            if let Event::Rdma(rdma::Event::Traffic(traffic)) = &event {
                self.listing_is_stale |= traffic.queue_pair().is_some_and(|id| self.listing.is_news(id));
                // A read's payload comes in, not out.
                let sent = if traffic.opcode == Opcode::Read { 0 } else { traffic.bytes };
                self.devices.get_mut(&traffic.device).into_iter().for_each(|balance| balance.explain(sent));
                if let Some(pid) = traffic.sender.pid.filter(|_| self.binding.is_some() || !self.bound.is_empty()) {
                    self.processes.entry((traffic.device.clone(), pid)).or_default().explain(sent);
                }
            }
            sink(event);
        }
    }

    pub fn status(&self) -> ProbeStatus {
        let bound = self.binding.as_ref().map(|binding| format!("; per-process counters on {}", binding.ports(true)));
        let (state, detail) = match &self.trouble {
            Some(error) => (ProbeState::Failed, format!("queue pairs cannot be listed: {error}")),
            None => (ProbeState::Active, format!("ports and queue pairs{}", bound.unwrap_or_default())),
        };
        ProbeStatus::new("rdma/counters", state, detail)
    }

    pub fn round(&mut self, own_devices: &[Device], sink: Sink) {
        let sink = &mut |event| sink(Event::Rdma(event));
        let devices = [own_devices, &self.namespaces.hidden_devices()].concat();
        for (name, _) in self.devices.extract_if(.., |name, _| devices.iter().all(|device| device.name != *name)) {
            sink(rdma::Event::DeviceGone(name));
        }
        let is_due = |(at, took): (Instant, Duration)| {
            at.elapsed() >= took * LISTING_SPACING && (self.listing_is_stale || at.elapsed() >= LISTING_INTERVAL)
        };
        if self.listed.is_none_or(is_due) && !(devices.is_empty() && self.listing.is_empty()) {
            let began = Instant::now();
            self.binding.iter_mut().for_each(Binding::check);
            self.trouble =
                self.listing.refresh(&mut self.namespaces, &self.audience, sink).err().map(|e| e.to_string());
            (self.listed, self.listing_is_stale) = (Some((began, began.elapsed())), false);
        }
        let mut samples = self.ports.sample(&devices);
        if let Some(binding) = &self.binding {
            for sample in &mut samples {
                sample.binds_counters = binding.binds(&sample.device, sample.port);
            }
        }
        for device in &devices {
            let samples: Vec<_> = samples.iter().filter(|sample| sample.device == device.name).collect();
            let by_process = self.read_bound_counters(&device.name, &samples, sink);
            let balance = self.devices.entry(device.name.clone()).or_default();
            balance.explain(by_process);
            let rest = balance.settle(samples.iter().filter_map(|sample| balance::payload_of(sample)).sum());
            if rest > 0 {
                sink(self.attribute(&device.name, rest));
            }
        }
        self.ports.report(samples, sink);
        self.processes.retain(|(_, pid), _| !has_exited(*pid));
        for (process, _) in self.senders.extract_if(|_, pid| has_exited(*pid)) {
            sink(rdma::Event::SenderExit(process));
        }
    }

    /// Delivers what the NIC counted for each process beyond what the gate did, and returns the sum.
    fn read_bound_counters(&mut self, device: &str, ports: &[&PortSample], sink: &mut dyn FnMut(rdma::Event)) -> u64 {
        let counters = self.listing.bound_counters(&mut self.namespaces, device);
        self.bound.retain(|(known, id), _| known != device || counters.iter().any(|counter| counter.id == *id));
        let mut gains: BTreeMap<u32, u64> = BTreeMap::new();
        for counter in counters {
            let earlier = self.bound.insert((device.to_owned(), counter.id), (counter.bytes, counter.packets));
            // Unless cordon bound it, a counter may be older than the run.
            let (bytes, packets) =
                earlier.unwrap_or(if self.binding.is_some() { (0, 0) } else { (counter.bytes, counter.packets) });
            let sample = PortSample {
                sent_bytes: Some(ports::gain(bytes, counter.bytes)),
                sent_packets: Some(ports::gain(packets, counter.packets)),
                link_layer: ports.first().and_then(|port| port.link_layer.clone()),
                ..PortSample::default()
            };
            *gains.entry(counter.pid).or_default() += balance::payload_of(&sample).unwrap_or(0);
        }
        let mut total = 0;
        for (pid, gain) in gains {
            let rest = self.processes.entry((device.to_owned(), pid)).or_default().settle(gain);
            if let Some(sender) =
                (rest > 0).then(|| describe(pid)).flatten().filter(|sender| self.audience.holds(sender))
            {
                self.senders.extend(sender.process.map(|process| (process, pid)));
                sink(rdma::Event::Traffic(Box::new(Traffic::of_bytes(sender, device, Source::Counters, rest))));
                total += rest;
            }
        }
        total
    }

    fn attribute(&self, device: &str, bytes: u64) -> rdma::Event {
        match self.listing.sole_owner(device) {
            Some(owner) => {
                let sender = Sender { process: None, pid: None, comm: String::new(), ..owner.clone() };
                rdma::Event::Traffic(Box::new(Traffic::of_bytes(sender, device, Source::Inferred, bytes)))
            }
            None => rdma::Event::Unattributed { device: device.to_owned(), bytes },
        }
    }
}
