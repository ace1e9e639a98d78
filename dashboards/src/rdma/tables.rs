//! Tables of RDMA traffic.

use std::cmp::Reverse;

use cordon_model::rdma::{
    CgroupRow, DeviceRow, JobRow, OpcodeRow, PortRow, QueuePairRow, SenderRow, SizeRow, Source,
    Workload,
};
use cordon_model::{ProbeState, Snapshot, printable};

use super::job_cells;
use crate::core::table::Align::{Left, Right};
use crate::core::table::{ALL_ROWS, TextTable, join, process_name};
use crate::core::units::{UNKNOWN, bit_rate, count, known, share, size, time};

/// Stands for the cgroup of the kernel's own consumers, which have none.
pub const KERNEL: &str = "(kernel)";

/// What `has_gap` means.
pub const GAP_NOTE: &str = "no daemon ran for part of its life, so its totals may be too low";

const PEERS_IN_A_REPORT: usize = 2;

/// The most specific thing that a cgroup's path says.
pub fn workload(workload: &Workload) -> Option<String> {
    let Workload {
        job,
        pod,
        container,
        unit,
    } = workload;
    let named = [
        ("job ", job),
        ("pod ", pod),
        ("container ", container),
        ("", unit),
    ];
    named
        .into_iter()
        .find_map(|(kind, id)| Some(format!("{kind}{}", id.as_ref()?)))
}

pub fn sender_name(row: &SenderRow) -> String {
    match row.source {
        Source::Inferred => "(whole cgroup)".into(),
        Source::Kernel if row.pid.is_none() && row.cgroup.is_none() => format!("[{}]", row.comm),
        _ => process_name(&row.comm, row.exited),
    }
}

pub fn peer(row: &QueuePairRow) -> String {
    match (&row.peer_address, row.peer_qp) {
        (Some(address), Some(qp)) => format!("{address} qp {qp}"),
        (Some(address), None) => address.clone(),
        (None, Some(qp)) => format!("qp {qp}"),
        (None, None) => UNKNOWN.into(),
    }
}

/// The counters that have risen.
pub fn troubles(port: &PortRow) -> String {
    let risen = port.troubles.iter().filter(|(_, count)| **count > 0);
    risen
        .map(|(name, count)| format!("{name} {count}"))
        .collect::<Vec<_>>()
        .join(", ")
}

pub fn size_range(row: &SizeRow) -> String {
    let plain = |bytes: u64| size(bytes).replace(".0", "");
    if row.from <= 1 {
        plain(row.from)
    } else {
        format!(
            "{} to <{}",
            plain(row.from),
            plain(row.from.saturating_mul(2))
        )
    }
}

/// Writes a number of bytes: exactly, or with a unit.
pub type BytesText = fn(u64) -> String;

/// Only a live view has recent latencies, and only a gate measures any, so unknown columns go.
pub fn jobs(rows: &[JobRow], most_rows: usize, bytes_text: BytesText) -> TextTable {
    let columns = [
        ("job", Left),
        ("user", Left),
        ("rate", Right),
        ("bytes", Right),
        ("throttled", Right),
        ("p50", Right),
        ("p99", Right),
        ("recent p50", Right),
        ("recent p99", Right),
        ("failed", Right),
        ("peers", Left),
        ("notes", Left),
    ];
    let table = TextTable::of("RDMA jobs", columns, rows, most_rows, |row| {
        let ended = row.ended.map(job_cells::time_of_day);
        let notes = [
            Some(job_cells::failures(row)),
            ended.map(|time| format!("ended at {time}")),
            row.has_gap.then(|| GAP_NOTE.into()),
        ];
        [
            job_cells::label(&row.id),
            known(job_cells::user(row), String::from),
            known(row.bytes_per_second, bit_rate),
            bytes_text(row.bytes),
            known(row.throttled_ns, time),
            job_cells::p50(row.latency),
            job_cells::p99(row.latency),
            job_cells::p50(row.recent_latency),
            job_cells::p99(row.recent_latency),
            known(row.failed_completions, count),
            job_cells::peers(row, PEERS_IN_A_REPORT),
            join(notes.into_iter().flatten(), "; "),
        ]
    });
    table.without_empty_columns()
}

pub fn senders(rows: &[SenderRow], most_rows: usize, bytes_text: BytesText) -> TextTable {
    let columns = [
        ("pid", Right),
        ("process", Left),
        ("device", Left),
        ("rate", Right),
        ("bytes", Right),
        ("messages", Right),
        ("source", Left),
        ("cgroup", Left),
    ];
    TextTable::of("RDMA senders", columns, rows, most_rows, |row| {
        [
            known(row.pid, |pid| pid.to_string()),
            sender_name(row),
            row.device.clone(),
            known(row.bytes_per_second, bit_rate),
            bytes_text(row.bytes),
            known(row.messages, count),
            row.source.name().into(),
            known(row.cgroup.clone(), String::from),
        ]
    })
}

/// The senders whose posts alone would mislead: those that read, serve reads or receive.
pub fn directions(rows: &[SenderRow], most_rows: usize, bytes_text: BytesText) -> TextTable {
    let figures = |row: &SenderRow| {
        [
            row.directions.fetched_bytes,
            row.directions.served_bytes,
            row.directions.received_bytes,
        ]
    };
    let mut rows: Vec<_> = rows
        .iter()
        .filter(|row| figures(row).iter().any(|bytes| *bytes > Some(0)))
        .collect();
    rows.sort_by_key(|row| Reverse(figures(row).into_iter().max()));
    let columns = [
        ("pid", Right),
        ("process", Left),
        ("device", Left),
        ("fetched", Right),
        ("served", Right),
        ("received", Right),
        ("cgroup", Left),
    ];
    TextTable::of(
        "RDMA reads and receives",
        columns,
        &rows,
        most_rows,
        |row| {
            let [fetched, served, received] = figures(row).map(|bytes| known(bytes, bytes_text));
            [
                known(row.pid, |pid| pid.to_string()),
                sender_name(row),
                row.device.clone(),
                fetched,
                served,
                received,
                known(row.cgroup.clone(), String::from),
            ]
        },
    )
}

pub fn cgroups(rows: &[CgroupRow], most_rows: usize, bytes_text: BytesText) -> TextTable {
    let columns = [
        ("device", Left),
        ("rate", Right),
        ("peak", Right),
        ("bytes", Right),
        ("throttled", Right),
        ("user", Left),
        ("workload", Left),
        ("cgroup", Left),
    ];
    TextTable::of("RDMA by cgroup", columns, rows, most_rows, |row| {
        [
            row.device.clone(),
            known(row.bytes_per_second, bit_rate),
            known(row.peak_bytes_per_second, bit_rate),
            bytes_text(row.bytes),
            known(row.throttled_ns, time),
            known(row.user.clone(), String::from),
            known(workload(&row.workload), String::from),
            row.cgroup.clone().unwrap_or(KERNEL.into()),
        ]
    })
}

pub fn ports(devices: &[DeviceRow]) -> TextTable {
    let ports: Vec<_> = devices
        .iter()
        .flat_map(|device| device.ports.iter().map(move |port| (device, port)))
        .collect();
    let columns = [
        ("port", Left),
        ("state", Left),
        ("link", Right),
        ("sent", Right),
        ("received", Right),
        ("unattributed", Right),
        ("errors and congestion", Left),
    ];
    TextTable::of("RDMA ports", columns, &ports, ALL_ROWS, |(device, port)| {
        [
            format!("{}/{}", device.device, port.port),
            known(port.state.clone(), String::from),
            known(port.link_bytes_per_second, bit_rate),
            known(port.sent_bytes, size),
            known(port.received_bytes, size),
            known(device.unattributed_bytes, size),
            troubles(port),
        ]
    })
}

pub fn opcodes(devices: &[DeviceRow], bytes_text: BytesText) -> TextTable {
    let rows: Vec<(_, &OpcodeRow)> = devices
        .iter()
        .flat_map(|device| device.opcodes.iter().map(move |row| (device, row)))
        .collect();
    let columns = [
        ("device", Left),
        ("opcode", Left),
        ("bytes", Right),
        ("messages", Right),
    ];
    TextTable::of("RDMA opcodes", columns, &rows, ALL_ROWS, |(device, row)| {
        [
            device.device.clone(),
            row.opcode.name().into(),
            bytes_text(row.bytes),
            count(row.messages),
        ]
    })
}

pub fn sizes(devices: &[DeviceRow]) -> TextTable {
    let rows: Vec<_> = devices
        .iter()
        .flat_map(|device| device.sizes.iter().map(move |row| (device, row)))
        .collect();
    let columns = [
        ("device", Left),
        ("size", Left),
        ("messages", Right),
        ("share", Right),
    ];
    TextTable::of(
        "RDMA message sizes",
        columns,
        &rows,
        ALL_ROWS,
        |(device, row)| {
            let all = device
                .sizes
                .iter()
                .fold(0u64, |sum, row| sum.saturating_add(row.messages));
            [
                device.device.clone(),
                size_range(row),
                count(row.messages),
                share(row.messages, all),
            ]
        },
    )
}

pub fn queue_pairs(rows: &[QueuePairRow], most_rows: usize, bytes_text: BytesText) -> TextTable {
    let columns = [
        ("device", Left),
        ("qp", Right),
        ("type", Left),
        ("pid", Right),
        ("process", Left),
        ("bytes", Right),
        ("messages", Right),
        ("peer", Left),
    ];
    TextTable::of("RDMA queue pairs", columns, rows, most_rows, |row| {
        [
            row.device.clone(),
            row.qp.to_string(),
            known(row.transport.clone(), String::from),
            known(row.pid, |pid| pid.to_string()),
            row.comm.clone(),
            known(row.bytes, bytes_text),
            known(row.messages, count),
            peer(row),
        ]
    })
}

/// One line on why there are no senders.
pub fn why_empty(snapshot: &Snapshot) -> String {
    let probe = |name| snapshot.probes.iter().find(|probe| probe.name == name);
    match probe("rdma") {
        Some(found) if found.state != ProbeState::Active => printable(&found.detail),
        Some(_) if probe("rdma/kernel").is_none() && probe("rdma/gate").is_some() => {
            "no traffic was seen; on this NIC, only programs started with `cordon run` are counted"
                .into()
        }
        Some(_) => "no traffic was seen".into(),
        None => "not observed".into(),
    }
}
