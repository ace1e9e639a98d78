//! Jobs as CSV, with exact figures. What is unknown is an empty cell.

use std::io::{self, Write};

use cordon_model::printable;
use cordon_model::rdma::JobRow;

use super::job_cells;

/// A spreadsheet takes a cell that begins with one of these for a formula.
const FORMULA_STARTS: [char; 4] = ['=', '+', '-', '@'];

type CsvColumn = (&'static str, fn(&JobRow) -> String);

/// Scripts may count on the order, so a new column goes last.
const COLUMNS: &[CsvColumn] = &[
    ("kind", |job| job.id.kind.name().into()),
    ("name", |job| text(&job.id.name)),
    ("cgroup", |job| text(&job.id.cgroup)),
    ("user", |job| text(job.user.as_deref().unwrap_or_default())),
    ("uid", |job| figure(job.uid)),
    ("comm", |job| text(&job.comm)),
    ("started", |job| figure(job.started)),
    ("ended", |job| figure(job.ended)),
    ("devices", |job| text(&job.devices.join(" "))),
    ("processes", |job| job.processes.to_string()),
    ("bytes", |job| job.bytes.to_string()),
    ("fetched_bytes", |job| figure(job.directions.fetched_bytes)),
    ("served_bytes", |job| figure(job.directions.served_bytes)),
    ("received_bytes", |job| {
        figure(job.directions.received_bytes)
    }),
    ("messages", |job| figure(job.messages)),
    ("peak_bytes_per_second", |job| {
        figure(job.peak_bytes_per_second.map(f64::round))
    }),
    ("throttled_ns", |job| figure(job.throttled_ns)),
    ("p50_ns", |job| figure(job.latency.map(|it| it.p50_ns))),
    ("p99_ns", |job| figure(job.latency.map(|it| it.p99_ns))),
    ("failed_completions", |job| figure(job.failed_completions)),
    ("failures", |job| text(&job_cells::failures(job))),
    ("peers", |job| text(&job.peers.join(" "))),
    ("has_more_peers", |job| job.has_more_peers.to_string()),
    ("has_several_users", |job| job.has_several_users.to_string()),
    ("has_gap", |job| job.has_gap.to_string()),
];

pub fn write_headings(output: &mut impl Write) -> io::Result<()> {
    let headings: Vec<_> = COLUMNS.iter().map(|(heading, _)| *heading).collect();
    writeln!(output, "{}", headings.join(","))
}

pub fn write_rows(output: &mut impl Write, jobs: &[JobRow]) -> io::Result<()> {
    // In memory first, since the csv crate hides the kind of an I/O error, such as a closed pipe.
    let mut rows = csv::Writer::from_writer(Vec::new());
    for job in jobs {
        rows.write_record(COLUMNS.iter().map(|(_, cell)| cell(job)))?;
    }
    output.write_all(&rows.into_inner().map_err(|error| error.into_error())?)
}

fn figure(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Safe for a terminal and for a spreadsheet.
fn text(untrusted: &str) -> String {
    let cell = printable(untrusted);
    if cell.trim_start().starts_with(FORMULA_STARTS) {
        format!("'{cell}")
    } else {
        cell
    }
}
