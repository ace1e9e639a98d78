//! What `cordon jobs` prints. A listing may have millions of rows, so it is written a page at a
//! time.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use cordon_model::printable;
use cordon_model::rdma::JobRow;
use jiff::Timestamp;

use super::job_sum::JobSum;
use super::{job_cells, job_csv};
use crate::core::table::Align::{Left, Right};
use crate::core::table::{ALL_ROWS, TextTable};
use crate::core::units::{bit_rate, clock_time, count, known, nonzero, time};

const MOST_PEERS: usize = 2;
const GAP_NOTE: &str = "+ no daemon ran for part of the job, so it may have sent more.";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JobListFormat {
    Table,
    Json,
    Csv,
    /// One line for all the jobs.
    Sum,
}

/// A listing that is being written.
pub struct JobList {
    format: JobListFormat,
    output: BufWriter<File>,
    /// A running job's length is counted up to this, if it is known to be running still.
    now: Option<Timestamp>,
    rows: u64,
    has_gap: bool,
    sum: JobSum,
}

impl JobList {
    pub fn start(format: JobListFormat, output: File, now: Option<Timestamp>) -> io::Result<Self> {
        let mut output = BufWriter::new(output);
        match format {
            JobListFormat::Json => write!(output, "{{\"jobs\": [")?,
            JobListFormat::Csv => job_csv::write_headings(&mut output)?,
            JobListFormat::Table | JobListFormat::Sum => {}
        }
        Ok(Self {
            format,
            output,
            now,
            rows: 0,
            has_gap: false,
            sum: JobSum::default(),
        })
    }

    pub fn add(&mut self, jobs: &[JobRow]) -> io::Result<()> {
        match self.format {
            JobListFormat::Table => {
                if let Some(text) = table(jobs, self.now).without_empty_columns().to_text() {
                    let gap = if self.rows == 0 { "" } else { "\n" };
                    write!(self.output, "{gap}{text}")?;
                }
            }
            JobListFormat::Json => {
                for (index, job) in (self.rows..).zip(jobs) {
                    let comma = if index == 0 { "" } else { "," };
                    write!(self.output, "{comma}\n  ")?;
                    serde_json::to_writer(&mut self.output, job)?;
                }
            }
            JobListFormat::Csv => job_csv::write_rows(&mut self.output, jobs)?,
            JobListFormat::Sum => jobs.iter().for_each(|job| self.sum.add(job, self.now)),
        }
        self.rows += jobs.len() as u64;
        self.has_gap |= jobs.iter().any(|job| job.has_gap);
        Ok(())
    }

    /// `left_out` is how many more jobs match.
    pub fn finish(mut self, left_out: u64) -> io::Result<()> {
        let output = &mut self.output;
        match self.format {
            JobListFormat::Table => {
                if self.rows == 0 {
                    writeln!(output, "No job was found.")?;
                }
                if self.has_gap {
                    writeln!(output, "{GAP_NOTE}")?;
                }
                if left_out > 0 {
                    writeln!(output, "{}", left_out_note(left_out))?;
                }
            }
            JobListFormat::Json => writeln!(output, "\n], \"left_out\": {left_out}}}")?,
            JobListFormat::Csv => {}
            JobListFormat::Sum => {
                if let Some(line) = self.sum.line() {
                    writeln!(output, "{}", printable(&line))?;
                }
            }
        }
        output.flush()
    }
}

pub fn left_out_note(left_out: u64) -> String {
    format!("{left_out} more left out; `--limit all` lists every job.")
}

fn table(jobs: &[JobRow], now: Option<Timestamp>) -> TextTable {
    let columns = [
        ("job", Left),
        ("user", Left),
        ("command", Left),
        ("started", Left),
        ("elapsed", Right),
        ("state", Left),
        ("sent", Right),
        ("peak", Right),
        ("throttled", Right),
        ("p50", Right),
        ("p99", Right),
        ("failed", Right),
        ("peers", Left),
    ];
    TextTable::of("Jobs", columns, jobs, ALL_ROWS, |job| {
        let state = match (job.ended, now) {
            (Some(_), _) => "ended",
            (None, Some(_)) => "running",
            (None, None) => "open",
        };
        [
            job_cells::label(&job.id),
            known(job_cells::user(job), |user| user),
            job.comm.clone(),
            known(job.started, job_cells::date_and_time),
            known(elapsed_seconds(job, now), clock_time),
            state.into(),
            job_cells::sent(job),
            known(job.peak_bytes_per_second, bit_rate),
            known(nonzero(job.throttled_ns), time),
            job_cells::p50(job.latency),
            job_cells::p99(job.latency),
            known(nonzero(job.failed_completions), count),
            job_cells::peers(job, MOST_PEERS),
        ]
    })
}

pub(super) fn elapsed_seconds(job: &JobRow, now: Option<Timestamp>) -> Option<u64> {
    let length = job.ended.or(now)?.duration_since(job.started?);
    Some(length.as_secs_f64().round() as u64)
}
