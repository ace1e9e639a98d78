//! The metrics of traffic, ports, limits and pauses.

use cordon_model::Snapshot;
use cordon_model::rdma::limit::LimitRow;
use cordon_model::rdma::{DeviceRow, SenderRow, Summary, Workload};
use rustc_hash::FxHashSet;

use super::job_metrics;
use super::tables::KERNEL;
use crate::core::metrics::{Families, Labelled, Labels, flag, labelled, seconds, unlabelled};

pub fn add(snapshot: &Snapshot, families: &mut Families) {
    let rdma = &snapshot.rdma;
    job_metrics::add(families, &rdma.jobs);
    cgroups(families, rdma);
    devices(families, &rdma.devices);
    ports(families, &rdma.devices);
    limits(families, &rdma.limits);
    pauses_and_policy(families, rdma);
    if families.options.per_process {
        processes(families, &rdma.senders);
    }
}

/// Prometheus keeps `job` and `pod` for the target that it scrapes.
pub fn with_owner(labels: Labels, workload: &Workload, user: Option<&str>) -> Labels {
    labels
        .and("slurm_job", workload.job.as_deref())
        .and("pod_uid", workload.pod.as_deref())
        .and("container_id", workload.container.as_deref())
        .and("unit", workload.unit.as_deref())
        .and("user", user)
}

fn cgroups(families: &mut Families, rdma: &Summary) {
    let rows = labelled(&rdma.cgroups, |row| {
        let cgroup = row.cgroup.as_deref().unwrap_or(KERNEL);
        let labels = Labels::of("cgroup", cgroup).and("device", &*row.device);
        with_owner(labels, &row.workload, row.user.as_deref())
    });
    families.counter(
        "rdma_bytes",
        "Payload that a cgroup's own processes posted",
        &rows,
        |row| Some(row.bytes as f64),
    );
    families.counter(
        "rdma_fetched_bytes",
        "The part of that payload which were reads",
        &rows,
        |row| Some(row.directions.fetched_bytes? as f64),
    );
    families.counter(
        "rdma_served_bytes",
        "Payload that left a cgroup in answer to its peers' reads",
        &rows,
        |row| Some(row.directions.served_bytes? as f64),
    );
    families.counter(
        "rdma_received_bytes",
        "Payload that a cgroup's peers sent or wrote to it",
        &rows,
        |row| Some(row.directions.received_bytes? as f64),
    );
    families.counter(
        "rdma_messages",
        "Messages that a cgroup's own processes posted",
        &rows,
        |row| Some(row.messages? as f64),
    );
    families.counter(
        "rdma_throttled_seconds",
        "Time that a cgroup's threads were held back",
        &rows,
        |row| row.throttled_ns.map(seconds),
    );
}

fn devices(families: &mut Families, devices: &[DeviceRow]) {
    let devices = labelled(devices, |row| Labels::of("device", &*row.device));
    let mut opcodes = Vec::new();
    for device in &devices {
        opcodes.extend(labelled(&device.row.opcodes, |row| {
            device.labels.clone().and("opcode", row.opcode.name())
        }));
    }

    families.counter(
        "rdma_opcode_bytes",
        "Payload posted on a device, by opcode",
        &opcodes,
        |row| Some(row.bytes as f64),
    );
    families.counter(
        "rdma_unattributed_bytes",
        "Payload that a device's ports sent and no source explains",
        &devices,
        |row| Some(row.unattributed_bytes? as f64),
    );
}

fn ports(families: &mut Families, devices: &[DeviceRow]) {
    let mut ports = Vec::new();
    for device in devices {
        ports.extend(labelled(&device.ports, |port| {
            Labels::of("device", &*device.device).and("port", &*port.port.to_string())
        }));
    }
    families.gauge(
        "rdma_port_up",
        "Whether the port is active",
        &ports,
        |port| flag(port.state.as_ref()? == "active"),
    );
    families.gauge(
        "rdma_port_link_bytes_per_second",
        "The link's speed",
        &ports,
        |port| port.link_bytes_per_second,
    );
    families.counter(
        "rdma_port_sent_bytes",
        "Bytes sent, with headers",
        &ports,
        |port| Some(port.sent_bytes? as f64),
    );
    families.counter(
        "rdma_port_received_bytes",
        "Bytes received, with headers",
        &ports,
        |port| Some(port.received_bytes? as f64),
    );
    families.counter("rdma_port_sent_packets", "Packets sent", &ports, |port| {
        Some(port.sent_packets? as f64)
    });
    families.counter(
        "rdma_port_received_packets",
        "Packets received",
        &ports,
        |port| Some(port.received_packets? as f64),
    );

    let mut troubles = Vec::new();
    for port in &ports {
        for (counter, count) in &port.row.troubles {
            let labels = port.labels.clone().and("counter", counter.as_str());
            troubles.push(Labelled {
                labels,
                row: *count,
            });
        }
    }
    families.counter(
        "rdma_port_troubles",
        "Errors, congestion and retransmissions, by the kernel's names",
        &troubles,
        |count| Some(*count as f64),
    );
}

/// A rule whose labels an earlier one has taken also gets its origin as a label.
fn label_limits(limits: &[LimitRow]) -> Vec<Labelled<&LimitRow>> {
    let mut taken = FxHashSet::default();
    let mut rows = Vec::new();
    for row in limits {
        let mut labels = Labels::of("cgroup", &*row.limit.cgroup)
            .and("pattern", &*row.pattern)
            .and("device", row.limit.device.as_deref());
        if !taken.insert(labels.clone()) {
            labels = labels.and("origin", &*row.limit.origin);
        }
        rows.push(Labelled { labels, row });
    }
    rows
}

fn limits(families: &mut Families, limits: &[LimitRow]) {
    let rows = label_limits(limits);
    families.gauge("limit_bytes_per_second", "A limit's rate", &rows, |row| {
        row.limit.bytes_per_second
    });
    families.gauge(
        "limit_used_bytes_per_second",
        "What the subtree sent in the last second",
        &rows,
        |row| row.used_bytes_per_second,
    );
    families.gauge(
        "limit_unenforced_bytes_per_second",
        "The part of that which nothing could hold back",
        &rows,
        |row| row.unenforced_bytes_per_second,
    );
    families.gauge(
        "limit_binding",
        "Whether senders waited in the last second",
        &rows,
        |row| flag(row.binding),
    );
    families.counter(
        "limit_throttled_seconds",
        "Time that the subtree's threads were held back",
        &rows,
        |row| Some(seconds(row.throttled_ns)),
    );
    families.counter(
        "limit_would_hold_bytes",
        "What went beyond an observed limit",
        &rows,
        |row| Some(row.would_hold_bytes? as f64),
    );
    families.gauge(
        "limit_guaranteed_bytes_per_second",
        "The rate that min_rate promises",
        &rows,
        |row| row.limit.min_bytes_per_second,
    );
    families.gauge(
        "limit_guarantee_missed",
        "Whether a limit above holds the subtree to less than that",
        &rows,
        |row| flag(!row.guarantee_met?),
    );
    families.gauge(
        "limit_auto_delay_seconds",
        "The longest delay that congestion has brought on a sender, or under observe would",
        &rows,
        |row| row.auto_delay_ns.map(seconds),
    );

    let mut levels = Vec::new();
    for Labelled { labels, row } in rows {
        let labels = labels.and("level", row.enforcement.name());
        levels.push(Labelled { labels, row });
    }
    families.gauge(
        "limit_enforcement",
        "1 for the level at which a limit is enforced",
        &levels,
        |_| flag(true),
    );
}

fn pauses_and_policy(families: &mut Families, rdma: &Summary) {
    let pauses = labelled(&rdma.pauses, |pause| Labels::of("cgroup", &*pause.cgroup));
    families.gauge("paused", "1 for a paused cgroup", &pauses, |_| flag(true));
    families.gauge(
        "pause_unenforced",
        "Whether a paused cgroup's traffic goes on",
        &pauses,
        |pause| flag(!pause.is_enforced()),
    );

    let node = unlabelled(Some(rdma));
    families.gauge(
        "policy_released",
        "Whether `cordon release --all` is in force",
        &node,
        |rdma| flag(rdma.released),
    );
    families.gauge(
        "policy_refused",
        "Whether the policy's files were refused at the last reload",
        &node,
        |rdma| flag(rdma.policy_error.is_some()),
    );
}

fn processes(families: &mut Families, senders: &[SenderRow]) {
    let rows = labelled(senders, |row| {
        Labels::of("pid", row.pid.map(|pid| pid.to_string()).as_deref())
            .and("comm", &*row.comm)
            .and("cgroup", row.cgroup.as_deref())
            .and("device", &*row.device)
            .and("source", row.source.name())
    });
    families.counter(
        "rdma_process_bytes",
        "Payload that a process posted",
        &rows,
        |row| row.pid.and(Some(row.bytes as f64)),
    );
}
