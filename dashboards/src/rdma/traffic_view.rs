//! The monitor's view of traffic by port, device, job, cgroup, process and queue pair.

use cordon_model::rdma::{Directions, SenderRow};

use super::entities::{UnattributedRow, port_id, sending_rate};
use super::jobs_view;
use super::limit_index::LimitIndex;
use super::narrowing::Narrowing;
use super::tables::{self, KERNEL, peer, sender_name, troubles, workload};
use crate::core::monitor::data_table::{ColumnKind::*, *};
use crate::core::monitor::entity::DrillDown;
use crate::core::monitor::panel::Panel;
use crate::core::monitor::style::{BAD, FAINT, GOOD, NOTABLE};
use crate::core::monitor::view::{View, ViewData, ViewList};
use crate::core::units::nonzero;

const CGROUPS: &str = "Cgroups";
const PROCESSES: &str = "Processes";
const QUEUE_PAIRS: &str = "Queue pairs";

pub const VIEW: View = View {
    name: "RDMA",
    lists: &[
        ViewList::new(jobs_view::LIST_NAME, jobs_view::jobs),
        ViewList::new(CGROUPS, |data| cgroups(data, &Narrowing::All)),
        ViewList::new(PROCESSES, |data| senders(data, &Narrowing::All)),
        ViewList::new(QUEUE_PAIRS, |data| queue_pairs(data, &Narrowing::All)),
        ViewList::new("Devices", devices),
    ],
    above: ports,
};

pub(super) fn cgroups_of(narrowing: Narrowing) -> DrillDown {
    narrowed(CGROUPS, cgroups, narrowing)
}

pub(super) fn senders_of(narrowing: Narrowing) -> DrillDown {
    narrowed(PROCESSES, senders, narrowing)
}

pub(super) fn queue_pairs_of(narrowing: Narrowing) -> DrillDown {
    narrowed(QUEUE_PAIRS, queue_pairs, narrowing)
}

fn narrowed(
    list: &'static str,
    table: for<'a> fn(&'a ViewData, &Narrowing) -> DataTable<'a>,
    narrowing: Narrowing,
) -> DrillDown {
    DrillDown {
        view: VIEW.name,
        list,
        labels: narrowing.labels(),
        table: Box::new(move |data| table(data, &narrowing)),
    }
}

pub(super) fn why_empty(data: &ViewData) -> String {
    let snapshot = &data.snapshot;
    if snapshot.probes.is_empty() {
        return "waiting for the first figures".into();
    }
    if !snapshot.probes.iter().any(|probe| probe.name == "rdma") {
        return "RDMA is not observed; add `rdma` to the daemon's --features".into();
    }

    let mut reason = tables::why_empty(snapshot);
    if snapshot.rdma.devices.is_empty() {
        let key = data.key_of("Syscalls");
        reason += &format!("; one that appears is picked up. Press {key} for system calls");
    }
    reason
}

fn name(row: &SenderRow) -> Cell<'_> {
    if row.exited {
        styled(sender_name(row), FAINT)
    } else {
        text(sender_name(row))
    }
}

/// The rate of served reads is the first column to go, unless somebody serves any.
fn serving_column<'a>(mut rows: impl Iterator<Item = &'a Directions>) -> DataColumn {
    let serving = column("serving", ByteRate);
    if rows.any(|row| row.served_bytes > Some(0)) {
        serving.drop_rank(1)
    } else {
        serving.drop_rank(u8::MAX)
    }
}

pub fn ports(data: &ViewData) -> Vec<Panel<'_>> {
    let devices = &data.snapshot.rdma.devices;
    if devices.iter().all(|device| device.ports.is_empty()) {
        return Vec::new();
    }

    let mut table = TableBuilder::new([
        column("port", Text),
        column("state", Text).drop_rank(1),
        column("sent", ByteRate),
        column("of link", Gauge),
        column("link", ByteRate).drop_rank(2),
        column("trend", Trend).drop_rank(5),
        column("received", ByteRate).drop_rank(4),
        column("unattributed", ByteRate).drop_rank(6),
        column("troubles", Text).drop_rank(3),
    ]);
    for device in devices {
        for port in &device.ports {
            let sent = sending_rate(device, port);
            let link = port.link_bytes_per_second;
            let state = match port.state.as_deref() {
                Some("active") => styled("active", GOOD),
                Some(state) => styled(state, BAD),
                None => NO_VALUE,
            };
            let troubles = match troubles(port) {
                risen if risen.is_empty() => styled("none", FAINT),
                risen => styled(risen, NOTABLE),
            };
            let cells = [
                text(format!("{}/{}", device.device, port.port)),
                state,
                number(sent),
                number(sent.zip(link).map(|(sent, link)| sent / link.max(1.0))),
                number(link),
                NO_VALUE,
                number(port.received_bytes_per_second),
                number(device.unattributed_bytes_per_second),
                troubles,
            ];
            table.push(port_id(device, port), cells);
        }
    }
    vec![Panel::table("Ports", table.build())]
}

fn devices(data: &ViewData) -> DataTable<'_> {
    let mut table = TableBuilder::new([
        column("device", Text),
        column("rate", ByteRate),
        column("msgs/s", Count).drop_rank(1),
        column("trend", Trend).drop_rank(2),
        column("sent", Bytes).drop_rank(3),
        column("unattributed", ByteRate),
    ]);
    for row in &data.snapshot.rdma.devices {
        let cells = [
            text(&row.device),
            number(row.bytes_per_second),
            number(row.messages_per_second),
            NO_VALUE,
            whole(row.bytes),
            number(row.unattributed_bytes_per_second),
        ];
        table.push(row, cells);
    }
    table.sorted_by("rate").build_or(why_empty(data))
}

fn cgroups<'a>(data: &'a ViewData, narrowing: &Narrowing) -> DataTable<'a> {
    let summary = &data.snapshot.rdma;
    let limits = LimitIndex::of(summary);
    let mut table = TableBuilder::new([
        column("cgroup", Path),
        column("device", Text).drop_rank(2),
        column("rate", ByteRate),
        column("msgs/s", Count).drop_rank(4),
        column("trend", Trend).drop_rank(3),
        column("sent", Bytes).drop_rank(5),
        serving_column(summary.cgroups.iter().map(|row| &row.directions)),
        column("limit", Text).drop_rank(1),
        column("throttled", Time).drop_rank(6),
        column("user", Text).drop_rank(7),
        column("workload", Text).drop_rank(8),
    ]);
    for row in &summary.cgroups {
        if !narrowing.has(&row.device, row.cgroup.as_deref()) {
            continue;
        }
        let cells = [
            text(row.cgroup.as_deref().unwrap_or(KERNEL)),
            text(&row.device),
            number(row.bytes_per_second),
            number(row.messages_per_second),
            NO_VALUE,
            whole(row.bytes),
            number(row.directions.served_bytes_per_second),
            limits.state_of(row.cgroup.as_deref(), &row.device),
            whole(nonzero(row.throttled_ns)),
            maybe_text(row.user.as_ref()),
            maybe_text(workload(&row.workload)),
        ];
        table.push(row, cells);
    }
    for device in &summary.devices {
        if device.unattributed_bytes > Some(0) && narrowing.has(&device.device, None) {
            let cells = padded([
                styled("(unattributed)", NOTABLE),
                text(&device.device),
                number(device.unattributed_bytes_per_second),
                NO_VALUE,
                NO_VALUE,
                whole(device.unattributed_bytes),
            ]);
            table.push(UnattributedRow { device }, cells);
        }
    }
    table.sorted_by("rate").build_or(why_empty(data))
}

/// For the overview: every sender, with its share of the traffic and what limits it.
pub fn top_senders(data: &ViewData) -> DataTable<'_> {
    let summary = &data.snapshot.rdma;
    let limits = LimitIndex::of(summary);
    let total: f64 = summary
        .senders
        .iter()
        .filter_map(|row| row.bytes_per_second)
        .sum();
    let mut table = TableBuilder::new([
        column("pid", Id).drop_rank(3),
        column("process", Text),
        column("rate", ByteRate),
        column("share", Share).drop_rank(2),
        column("trend", Trend).drop_rank(4),
        column("limit", Text),
        column("device", Text).drop_rank(5),
        column("user", Text).drop_rank(6),
        column("workload", Text).drop_rank(7),
        column("cgroup", Path),
    ]);
    for row in &summary.senders {
        let share = match row.bytes_per_second {
            Some(rate) if total > 0.0 => number(rate / total),
            _ => NO_VALUE,
        };
        let limit = if row.exited {
            NO_VALUE
        } else {
            limits.state_of(row.cgroup.as_deref(), &row.device)
        };
        let cells = [
            id(row.pid),
            name(row),
            number(row.bytes_per_second),
            share,
            NO_VALUE,
            limit,
            text(&row.device),
            maybe_text(row.user.as_ref()),
            maybe_text(workload(&row.workload)),
            maybe_text(row.cgroup.as_ref()),
        ];
        table.push(row, cells);
    }
    table.sorted_by("rate").build_or(why_empty(data))
}

fn senders<'a>(data: &'a ViewData, narrowing: &Narrowing) -> DataTable<'a> {
    let all = &data.snapshot.rdma.senders;
    let mut table = TableBuilder::new([
        column("pid", Id),
        column("process", Text),
        column("device", Text).drop_rank(5),
        column("rate", ByteRate),
        column("msgs/s", Count).drop_rank(4),
        column("trend", Trend).drop_rank(2),
        column("sent", Bytes).drop_rank(6),
        serving_column(all.iter().map(|row| &row.directions)),
        column("throttled", Time).drop_rank(7),
        column("source", Text).drop_rank(1),
        column("cgroup", Path).drop_rank(3),
    ]);
    for row in all {
        if !narrowing.has(&row.device, row.cgroup.as_deref()) {
            continue;
        }
        let cells = [
            id(row.pid),
            name(row),
            text(&row.device),
            number(row.bytes_per_second),
            number(row.messages_per_second),
            NO_VALUE,
            whole(row.bytes),
            number(row.directions.served_bytes_per_second),
            whole(nonzero(row.throttled_ns)),
            text(row.source.name()),
            maybe_text(row.cgroup.as_ref()),
        ];
        table.push(row, cells);
    }

    let why_empty = if all.is_empty() {
        why_empty(data)
    } else {
        "no process here has sent lately; Esc goes back".into()
    };
    table.sorted_by("rate").build_or(why_empty)
}

fn queue_pairs<'a>(data: &'a ViewData, narrowing: &Narrowing) -> DataTable<'a> {
    let all = &data.snapshot.rdma.queue_pairs;
    let mut table = TableBuilder::new([
        column("qp", Id),
        column("device", Text).drop_rank(7),
        column("type", Text).drop_rank(1),
        column("state", Text).drop_rank(4),
        column("pid", Id).drop_rank(6),
        column("process", Text).drop_rank(2),
        column("rate", ByteRate),
        column("trend", Trend).drop_rank(3),
        column("sent", Bytes).drop_rank(5),
        column("source", Text).drop_rank(8),
        column("peer", Path),
    ]);
    for row in all.iter().filter(|row| narrowing.has_queue_pair(row)) {
        let state = if row.closed {
            styled("closed", FAINT)
        } else {
            maybe_text(row.state.as_ref())
        };
        let cells = [
            id(row.qp),
            text(&row.device),
            maybe_text(row.transport.as_ref()),
            state,
            id(row.pid),
            text(&row.comm),
            number(row.bytes_per_second),
            NO_VALUE,
            whole(row.bytes),
            maybe_text(row.source.map(|source| source.name())),
            text(peer(row)),
        ];
        table.push(row, cells);
    }

    let why_empty = if all.is_empty() {
        why_empty(data)
    } else {
        "none of these queue pairs is open, or among the heaviest; Esc goes back".into()
    };
    table.sorted_by("rate").build_or(why_empty)
}
