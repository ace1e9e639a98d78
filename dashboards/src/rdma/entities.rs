//! What the rows of traffic stand for: their identity, their details, and where Enter leads.

use std::collections::BTreeMap;

use cordon_model::Snapshot;
use cordon_model::rdma::{
    CgroupRow, DeviceRow, OpcodeRow, PortRow, QueuePairRow, SenderRow, SizeRow,
};

use super::limits_view::toggle_pause;
use super::narrowing::Narrowing;
use super::tables::{KERNEL, peer, sender_name, size_range, troubles, workload};
use super::traffic_view::{cgroups_of, queue_pairs_of, senders_of};
use crate::core::monitor::data_table::{ColumnKind::*, *};
use crate::core::monitor::entity::{DrillDown, Entity, PauseToggle, RowId, row_id};
use crate::core::monitor::history::TrendSamples;
use crate::core::monitor::panel::{Panel, facts, plain};
use crate::core::monitor::view::ViewData;
use crate::core::table::join;
use crate::core::units::{count, nonzero, share, size, time};

pub fn trends(snapshot: &Snapshot, trends: &mut TrendSamples) {
    let rdma = &snapshot.rdma;
    for device in &rdma.devices {
        trends.record(device, device.bytes_per_second);
        trends.record(
            UnattributedRow { device },
            device.unattributed_bytes_per_second,
        );
        for port in &device.ports {
            trends.record(port_id(device, port), sending_rate(device, port));
        }
    }
    for row in &rdma.jobs {
        trends.record(row, row.bytes_per_second);
    }
    for row in &rdma.cgroups {
        trends.record(row, row.bytes_per_second);
    }
    for row in &rdma.senders {
        trends.record(row, row.bytes_per_second);
    }
    for row in &rdma.queue_pairs {
        trends.record(row, row.bytes_per_second);
    }
    for row in &rdma.limits {
        trends.record(row, row.used_bytes_per_second);
    }
}

pub fn port_id(device: &DeviceRow, port: &PortRow) -> RowId {
    row_id("port", (&device.device, port.port))
}

/// Soft-RoCE's ports count no bytes, so a lone port is given what the sources saw on its device.
pub fn sending_rate(device: &DeviceRow, port: &PortRow) -> Option<f64> {
    if port.sent_bytes_per_second.is_none() && device.ports.len() == 1 {
        return Some(device.bytes_per_second.unwrap_or(0.0));
    }
    port.sent_bytes_per_second
}

impl Entity for &DeviceRow {
    fn row_id(&self) -> RowId {
        row_id("device", &self.device)
    }

    fn details<'a>(&self, _: &'a ViewData) -> Vec<Panel<'a>> {
        let troubles = join(self.ports.iter().map(troubles), "; ");
        let lines = facts([
            ("opcodes", Some(opcodes(&self.opcodes))),
            ("unattributed", self.unattributed_bytes.map(size)),
            ("troubles", Some(troubles)),
        ]);
        vec![Panel::lines(&self.device, lines), sizes(&self.sizes)]
    }

    fn drill_down(&self) -> Option<DrillDown> {
        Some(cgroups_of(Narrowing::Device(self.device.clone())))
    }
}

/// The traffic of a device that no source explains.
pub struct UnattributedRow<'a> {
    pub device: &'a DeviceRow,
}

impl Entity for UnattributedRow<'_> {
    fn row_id(&self) -> RowId {
        row_id("unattributed", &self.device.device)
    }

    fn details<'a>(&self, _: &'a ViewData) -> Vec<Panel<'a>> {
        let advice = "The port sent this, and no source saw it posted. Start jobs with \
            `cordon run`, or give the daemon --bind-counters. `cordon doctor` names programs that \
            escape the gate. Enter lists the device's queue pairs.";
        vec![Panel::lines("Unattributed", vec![plain(advice)])]
    }

    fn drill_down(&self) -> Option<DrillDown> {
        let device = self.device.device.clone();
        Some(queue_pairs_of(Narrowing::Device(device)))
    }
}

impl Entity for &CgroupRow {
    fn row_id(&self) -> RowId {
        row_id("cgroup", (&self.cgroup, &self.device))
    }

    fn details<'a>(&self, data: &'a ViewData) -> Vec<Panel<'a>> {
        let is_its_own = |row: &&SenderRow| row.cgroup == self.cgroup && row.device == self.device;
        let senders = data.snapshot.rdma.senders.iter().filter(is_its_own);
        let opcodes = opcodes(senders.clone().flat_map(|sender| &sender.opcodes));
        let peak = self.peak_bytes_per_second.map(|peak| data.rate(peak));
        let lines = facts([
            ("workload", workload(&self.workload)),
            ("user", self.user.clone()),
            ("peak", peak),
            ("throttled", nonzero(self.throttled_ns).map(time)),
            ("opcodes", Some(opcodes)),
        ]);
        vec![
            Panel::lines(self.cgroup.as_deref().unwrap_or(KERNEL), lines),
            sizes(senders.flat_map(|sender| &sender.sizes)),
        ]
    }

    fn drill_down(&self) -> Option<DrillDown> {
        Some(senders_of(Narrowing::Cgroup {
            device: self.device.clone(),
            cgroup: self.cgroup.clone(),
        }))
    }

    fn cgroup(&self) -> Option<&str> {
        self.cgroup.as_deref()
    }

    fn pause_toggle(&self, snapshot: &Snapshot) -> Option<PauseToggle> {
        Some(toggle_pause(self.cgroup()?, snapshot))
    }
}

impl Entity for &SenderRow {
    fn row_id(&self) -> RowId {
        let source = self.source.name();
        let key = (self.pid, &self.comm, &self.cgroup, &self.device, source);
        row_id("sender", key)
    }

    fn details<'a>(&self, _: &'a ViewData) -> Vec<Panel<'a>> {
        let lines = facts([
            ("cgroup", self.cgroup.clone()),
            ("workload", workload(&self.workload)),
            ("user", self.user.clone()),
            ("throttled", nonzero(self.throttled_ns).map(time)),
            ("opcodes", Some(opcodes(&self.opcodes))),
        ]);
        vec![Panel::lines(sender_name(self), lines), sizes(&self.sizes)]
    }

    fn drill_down(&self) -> Option<DrillDown> {
        Some(queue_pairs_of(Narrowing::Process {
            device: self.device.clone(),
            pid: self.pid,
            comm: self.comm.clone(),
        }))
    }

    fn cgroup(&self) -> Option<&str> {
        self.cgroup.as_deref()
    }

    fn pause_toggle(&self, snapshot: &Snapshot) -> Option<PauseToggle> {
        Some(toggle_pause(self.cgroup()?, snapshot))
    }
}

impl Entity for &QueuePairRow {
    fn row_id(&self) -> RowId {
        row_id("queue pair", (&self.device, self.qp, self.pid))
    }

    fn details<'a>(&self, _: &'a ViewData) -> Vec<Panel<'a>> {
        let title = format!("{} qp {}", self.device, self.qp);
        let lines = facts([
            ("cgroup", self.cgroup.clone()),
            ("peer", Some(peer(self))),
            ("source", self.source.map(|source| source.name().into())),
            ("messages", self.messages.map(count)),
            ("receives", self.receives.map(count)),
        ]);
        vec![Panel::lines(title, lines)]
    }

    fn cgroup(&self) -> Option<&str> {
        self.cgroup.as_deref()
    }

    fn pause_toggle(&self, snapshot: &Snapshot) -> Option<PauseToggle> {
        Some(toggle_pause(self.cgroup()?, snapshot))
    }
}

/// Counts of messages, by opcode or by size.
#[derive(Default)]
struct MessageCounts<K> {
    by_key: BTreeMap<K, u64>,
    total: u64,
}

impl<K: Ord> MessageCounts<K> {
    fn add(&mut self, key: K, messages: u64) {
        let sum = self.by_key.entry(key).or_default();
        *sum = sum.saturating_add(messages);
        self.total = self.total.saturating_add(messages);
    }
}

/// Each with its share of the messages.
fn opcodes<'a>(rows: impl IntoIterator<Item = &'a OpcodeRow>) -> String {
    let mut counts = MessageCounts::default();
    for row in rows {
        counts.add(row.opcode.name(), row.messages);
    }
    let describe = |(name, messages)| format!("{name} {}", share(messages, counts.total));
    join(counts.by_key.into_iter().map(describe), ", ")
}

fn sizes<'a>(rows: impl IntoIterator<Item = &'a SizeRow>) -> Panel<'static> {
    let mut counts = MessageCounts::default();
    for row in rows {
        counts.add(row.from, row.messages);
    }

    let mut table = TableBuilder::new([
        column("size", Text),
        column("messages", Count).drop_rank(1),
        column("share", Bar),
    ]);
    for (from, messages) in counts.by_key {
        let cells = [
            text(size_range(&SizeRow { from, messages })),
            whole(messages),
            number(messages as f64 / counts.total.max(1) as f64),
        ];
        table.push(row_id("size", from), cells);
    }
    Panel::table(
        "Message sizes",
        table.build_or("no source has seen its messages"),
    )
}
