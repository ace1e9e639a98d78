//! Reads the totals that `bpf/rdma/flows.h` keeps.
//!
//! A *flow* is the messages of one opcode and size class that one process posted to one queue pair.
//! The kernel's totals only grow, since clearing them would race with the programs, so each round
//! reports what they have gained. A flow is removed once nothing can add to it.

use aya::maps::{Array, HashMap, MapData};
use cordon_model::rdma::{self, Opcode, Peer, Remote, Sender, Source, Traffic};
use cordon_model::{Event, ProcessId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::senders::{process_id, ticks_in};
use crate::core::abi::{self, Plain};
use crate::core::bpf::BpfObject;
use crate::core::cgroup::{self, Cgroups};
use crate::core::clock::own_boottime_ns;
use crate::core::error::{Error, Result};
use crate::core::probe::Sink;
use crate::core::process::{ProcessHandle, is_pid_free};
use crate::core::user_names::user_name;

/// The id of the hierarchy's true root, which a cgroup namespace hides.
const TOP_CGROUP: u64 = 1;
const READING: &str = "a read of the RDMA account";

/// One BPF object's flows.
pub struct Flows {
    source: Source,
    /// The flows are what peers asked of the queue pairs, and not what their owners posted.
    is_remote: bool,
    flows: HashMap<MapData, Plain<abi::flow_key>, Plain<abi::flow>>,
    begun: Array<MapData, u64>,
    keys: Vec<abi::flow_key>,
    /// How many flows had begun when `keys` was listed. `None` if it must be listed anew.
    begun_when_listed: Option<u64>,
    queue_pairs: HashMap<MapData, u64, Plain<abi::queue_pair>>,
    cgroup_names: HashMap<MapData, u64, Plain<abi::cgroup_name>>,
    root_cgroup: u64,
    reported: FxHashMap<abi::flow_key, ReportedFlow>,
    /// Senders whose exit is still to be reported.
    senders: FxHashMap<ProcessId, Option<ProcessHandle>>,
}

struct ReportedFlow {
    sender: Sender,
    bytes: u64,
    messages: u64,
}

impl Flows {
    pub fn new(object: &mut BpfObject, source: Source) -> Result<Self> {
        Ok(Self {
            source,
            is_remote: false,
            flows: object.take_map("cordon_flows")?,
            begun: object.take_map("cordon_begun")?,
            keys: Vec::new(),
            begun_when_listed: Some(0),
            queue_pairs: object.take_map("cordon_qps")?,
            cgroup_names: object.take_map("cordon_names")?,
            root_cgroup: Cgroups::find().map_or(TOP_CGROUP, |cgroups| cgroups.root_id()),
            reported: FxHashMap::default(),
            senders: FxHashMap::default(),
        })
    }

    pub fn of_responder(object: &mut BpfObject) -> Result<Self> {
        Ok(Self {
            is_remote: true,
            ..Self::new(object, Source::Kernel)?
        })
    }

    pub fn report(&mut self, sink: Sink) -> Result<()> {
        let begun = self.begun.get(&0, 0).map_err(Error::refused(READING))?;
        // Taken, so that after an error halfway the keys are listed again.
        if self.begun_when_listed.take() != Some(begun) {
            let keys = self.flows.keys().map(|key| key.map(|Plain(key)| key));
            self.keys = keys
                .collect::<Result<_, _>>()
                .map_err(Error::refused(READING))?;
        }
        for key in std::mem::take(&mut self.keys) {
            // Asked first, so that the read below is known to be the last.
            let is_finished = self.is_finished(&key);
            let Plain(flow) = self
                .flows
                .get(&Plain(key), 0)
                .map_err(Error::refused(READING))?;
            self.report_flow(key, &flow, sink);
            if is_finished {
                self.flows
                    .remove(&Plain(key))
                    .map_err(Error::refused("a change to the RDMA account"))?;
                self.reported.remove(&key);
            } else {
                self.keys.push(key);
            }
        }
        self.begun_when_listed = Some(begun);
        self.report_exits(sink);
        Ok(())
    }

    fn report_exits(&mut self, sink: Sink) {
        let sending: FxHashSet<_> = self
            .reported
            .values()
            .filter_map(|flow| flow.sender.process)
            .collect();
        let has_ended = |process: &ProcessId, handle: &mut Option<ProcessHandle>| {
            !sending.contains(process) && handle.is_none_or(ProcessHandle::is_gone)
        };
        for (process, _) in self.senders.extract_if(has_ended) {
            sink(Event::Rdma(rdma::Event::SenderExit(process)));
        }
    }

    fn is_finished(&self, key: &abi::flow_key) -> bool {
        let owner_has_exited = || {
            self.reported
                .get(key)
                .is_some_and(|flow| flow.sender.pid.is_some_and(is_pid_free))
        };
        // Uprobes do not see a queue pair's end.
        if self.source == Source::Uprobe {
            return owner_has_exited();
        }
        let exists = self
            .queue_pairs
            .get(&key.qp_address, 0)
            .is_ok_and(|Plain(qp)| qp.generation == key.qp_generation);
        // A packet that arrives while its queue pair is being destroyed puts it back in the map.
        !exists || (self.is_remote && owner_has_exited())
    }

    fn report_flow(&mut self, key: abi::flow_key, flow: &abi::flow, sink: Sink) {
        let mut reported = self.reported.remove(&key).unwrap_or_else(|| {
            let sender = self.sender(&key, flow);
            report_peer(flow, &sender, sink);
            ReportedFlow {
                sender,
                bytes: 0,
                messages: 0,
            }
        });
        let gain = abi::flow {
            bytes: flow.bytes - reported.bytes,
            messages: flow.messages - reported.messages,
            ..*flow
        };
        if (gain.bytes > 0 || gain.messages > 0)
            && let Some(event) = self.event(&key, &gain, reported.sender.clone())
        {
            if let Some(process) = reported.sender.process {
                let handle = || reported.sender.pid.map(ProcessHandle::of);
                self.senders.entry(process).or_insert_with(handle);
            }
            sink(Event::Rdma(event));
        }
        reported.bytes = flow.bytes;
        reported.messages = flow.messages;
        self.reported.insert(key, reported);
    }

    /// `None` for requests that put nothing on the wire.
    fn event(&self, key: &abi::flow_key, gain: &abi::flow, sender: Sender) -> Option<rdma::Event> {
        let device = abi::text(&gain.device);
        let source = self.source;
        if self.is_remote {
            let (served, received) = if key.opcode == abi::REMOTE_SERVED {
                (gain.bytes, 0)
            } else {
                (0, gain.bytes)
            };
            let remote = Remote {
                sender,
                device,
                source,
                served_bytes: Some(served),
                received_bytes: Some(received),
            };
            return Some(rdma::Event::Remote(Box::new(remote)));
        }
        Some(rdma::Event::Traffic(Box::new(Traffic {
            sender,
            device,
            source,
            qp: gain.qp_number,
            opcode: Opcode::of_work_request(key.opcode)?,
            size_class: key.size_class as u8,
            bytes: gain.bytes,
            messages: gain.messages,
        })))
    }

    fn sender(&self, key: &abi::flow_key, flow: &abi::flow) -> Sender {
        let comm = abi::text(&flow.comm);
        if key.process == 0 {
            return Sender {
                comm,
                ..Sender::default()
            };
        }
        let pid = abi::visible(flow.pid);
        let process = match pid {
            Some(pid) => process_id(pid, ticks_in(own_boottime_ns(flow.started_ns))),
            // No other source can see it.
            None => ProcessId(key.process),
        };
        Sender {
            process: Some(process),
            pid,
            comm,
            uid: Some(flow.uid),
            user: Some(user_name(flow.uid)),
            cgroup: self.cgroup_path(key.cgroup),
        }
    }

    /// `None` for a cgroup outside the mounted hierarchy.
    fn cgroup_path(&self, mut id: u64) -> Option<String> {
        let mut names = Vec::new();
        while id != self.root_cgroup {
            let Plain(entry) = self.cgroup_names.get(&id, 0).ok()?;
            let name = entry.name.split(|byte| *byte == 0).next()?;
            names.insert(0, cgroup::name_of(name));
            id = entry.parent;
        }
        Some(format!("/{}", names.join("/")))
    }
}

fn report_peer(flow: &abi::flow, sender: &Sender, sink: Sink) {
    if flow.peer_gid.iter().any(|byte| *byte != 0) {
        sink(Event::Rdma(rdma::Event::Peer(Box::new(Peer {
            sender: sender.clone(),
            device: abi::text(&flow.device),
            qp: Some(flow.qp_number),
            address: Peer::address_of_gid(flow.peer_gid),
        }))));
    }
}
