//! How far the figures of all jobs can be trusted, and what cordon itself costs.

use cordon_model::{ProbeState, ProbeStatus, Snapshot, printable};

use crate::core::dashboard::Dashboard;
use crate::core::metrics::{Families, Labels, flag, labelled, seconds, unlabelled};
use crate::core::monitor::alert::{Alert, HEALTH_VIEW, alert_lines};
use crate::core::monitor::data_table::{ColumnKind::*, *};
use crate::core::monitor::entity::{Entity, RowId, row_id};
use crate::core::monitor::history::TrendSamples;
use crate::core::monitor::panel::{Panel, plain};
use crate::core::monitor::style::{BAD, FAINT, GOOD};
use crate::core::monitor::view::{View, ViewData, ViewList};
use crate::core::report::cautions;

pub const DASHBOARD: Dashboard = Dashboard {
    views: &[View {
        name: HEALTH_VIEW,
        lists: &[ViewList {
            name: "Probes",
            table: probes,
            below: kernel_cost_and_alerts,
        }],
        above: own_cost,
    }],
    trends,
    alerts,
    metrics,
    ..Dashboard::EMPTY
};

impl Entity for &ProbeStatus {
    fn row_id(&self) -> RowId {
        row_id("probe", &self.name)
    }

    fn details<'a>(&self, _: &'a ViewData) -> Vec<Panel<'a>> {
        vec![Panel::lines(&self.name, vec![plain(&self.detail)])]
    }
}

fn own_cpu_row() -> RowId {
    row_id("own CPU", ())
}

fn trends(snapshot: &Snapshot, trends: &mut TrendSamples) {
    let cpu_share = snapshot.health.as_ref().and_then(|own| own.cpu_share);
    trends.record(own_cpu_row(), cpu_share);
}

fn alerts(snapshot: &Snapshot) -> Vec<Alert> {
    let mut cautions = cautions(snapshot);
    // A refused policy has an alert of its own.
    if let Some(error) = &snapshot.rdma.policy_error {
        cautions.retain(|caution| !caution.ends_with(&printable(error)));
    }
    cautions.into_iter().map(Alert::notable).collect()
}

fn own_cost(data: &ViewData) -> Vec<Panel<'_>> {
    let own = data.snapshot.health.as_ref();
    let lost = data.snapshot.lost_events;
    let mut table = TableBuilder::new([
        column("lost events", Text),
        column("CPU", Share),
        column("trend", Trend).drop_rank(1),
        column("CPU time", Time).drop_rank(2),
        column("memory", Bytes),
        column("open files", Count).drop_rank(3),
    ]);
    let cells = [
        styled(lost.to_string(), if lost == 0 { GOOD } else { BAD }),
        number(own.and_then(|own| own.cpu_share)),
        NO_VALUE,
        whole(own.map(|own| own.cpu_ns)),
        whole(own.map(|own| own.resident_bytes)),
        whole(own.map(|own| own.open_files)),
    ];
    table.push(own_cpu_row(), cells);
    vec![Panel::table("cordon itself", table.build())]
}

fn probes(data: &ViewData) -> DataTable<'_> {
    let mut table = TableBuilder::new([
        column("probe", Text),
        column("state", Text),
        column("detail", Text),
    ]);
    for probe in &data.snapshot.probes {
        let state = match probe.state {
            ProbeState::Active => styled("active", GOOD),
            ProbeState::Absent => styled("absent", FAINT),
            ProbeState::Failed => styled("failed", BAD),
        };
        table.push(probe, [text(&probe.name), state, text(&probe.detail)]);
    }
    table.build_or("no probe has reported yet")
}

fn kernel_cost_and_alerts<'a>(data: &'a ViewData, _: Option<&dyn Entity>) -> Vec<Panel<'a>> {
    let mut panels = vec![Panel::table("Cost in the kernel", kernel_cost(data))];
    let alerts = alert_lines(data);
    if !alerts.is_empty() {
        panels.push(Panel::lines("What is wrong", alerts));
    }
    panels
}

fn kernel_cost(data: &ViewData) -> DataTable<'_> {
    let mut table = TableBuilder::new([
        column("program", Text),
        column("runs", Count).drop_rank(1),
        column("time", Time),
        column("each", Time).drop_rank(2),
    ]);
    let own = data.snapshot.health.as_ref();
    let programs = own.map(|own| own.programs.as_slice()).unwrap_or_default();
    for program in programs {
        let Some(runs) = program.runs else {
            continue;
        };
        let each_ns = program
            .time_ns
            .and_then(|time_ns| time_ns.checked_div(runs));
        let cells = [
            text(&program.name),
            whole(runs),
            whole(program.time_ns),
            whole(each_ns),
        ];
        table.push(row_id("program", &program.name), cells);
    }

    let why_empty = if programs.is_empty() {
        "no BPF program's cost is known"
    } else {
        "the kernel times BPF programs only after `sysctl kernel.bpf_stats_enabled=1`"
    };
    table.sorted_by("time").build_or(why_empty)
}

fn metrics(snapshot: &Snapshot, families: &mut Families) {
    let build = labelled([env!("CARGO_PKG_VERSION")], |version| {
        Labels::of("version", *version)
    });
    families.gauge("build_info", "1, with cordon's version", &build, |_| {
        flag(true)
    });

    let lost = unlabelled(Some(snapshot.lost_events as f64));
    families.counter(
        "lost_events",
        "Events that were not counted",
        &lost,
        |lost| Some(*lost),
    );

    let present = snapshot
        .probes
        .iter()
        .filter(|probe| probe.state != ProbeState::Absent);
    families.gauge(
        "probe_up",
        "Whether a probe that has something to observe works",
        &labelled(present, |probe| Labels::of("probe", &*probe.name)),
        |probe| flag(probe.state == ProbeState::Active),
    );

    let own = unlabelled(snapshot.health.as_ref());
    families.counter("cpu_seconds", "The daemon's own CPU time", &own, |own| {
        Some(seconds(own.cpu_ns))
    });
    families.gauge(
        "resident_memory_bytes",
        "The daemon's own memory",
        &own,
        |own| Some(own.resident_bytes as f64),
    );
    families.gauge("open_files", "The daemon's own descriptors", &own, |own| {
        Some(own.open_files as f64)
    });
}
