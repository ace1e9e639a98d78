//! Lists the jobs in a file, a page at a time.
//!
//! Jobs that have ended may be millions, and are read through an index that has them in the
//! listing's order. Running jobs are few. They are read whole, and filtered and sorted in memory,
//! together with the rows that the daemon knows better than the file does.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use cordon_model::rdma::{JobId, JobOrder, JobPage, JobQuery, JobRow, JobRunKey};
use rusqlite::types::Value;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Result, Row, params, params_from_iter};
use rustc_hash::FxHashMap;

use super::columns::{ColumnCursor, KindColumn, ROW_COLUMNS, read_row};
use super::{HistoryError, schema};

/// As many digits of a container's id as its job's name has.
const CONTAINER_NAME_CHARS: usize = 12;

type RowsByRun = FxHashMap<JobRunKey, JobRow>;

/// The rows of `newer` join the file's, and replace those of the same run. A file that is missing
/// has no jobs. The file is never changed.
pub fn read_page(path: &Path, query: &JobQuery, newer: &[JobRow]) -> Result<JobPage, HistoryError> {
    let keyed = |row: &JobRow| (JobRunKey::of(row), row.clone());
    let mut in_memory: RowsByRun = newer.iter().map(keyed).collect();
    let Some(mut connection) = connect(path)? else {
        return Ok(query.page_of(in_memory.into_values().collect()));
    };
    // Every statement must see the same jobs.
    let file = connection.transaction()?;

    let mut running = file.prepare(&format!(
        "SELECT {ROW_COLUMNS} FROM jobs WHERE ended_ms IS NULL"
    ))?;
    for row in running.query_map([], job_in)? {
        let row = row?;
        in_memory.entry(JobRunKey::of(&row)).or_insert(row);
    }

    let selections = selections_for(&file, query)?;
    let mut rows = Vec::new();
    for selection in &selections {
        rows.extend(selection.read(&file, query, &in_memory)?);
    }
    let total = match query.after {
        None => Some(count(&file, query, &selections, &in_memory)?),
        Some(_) => None,
    };
    rows.extend(in_memory.into_values());
    Ok(JobPage {
        total,
        ..query.page_of(rows)
    })
}

fn connect(path: &Path) -> Result<Option<Connection>, HistoryError> {
    let file = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    let (connection, format) = schema::connect(path, &file, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    Ok((format > 0).then_some(connection))
}

fn job_in(row: &Row) -> Result<JobRow> {
    read_row(&mut ColumnCursor::new(row))
}

fn count(
    file: &Connection,
    query: &JobQuery,
    selections: &[EndedJobs],
    in_memory: &RowsByRun,
) -> Result<u64> {
    let mut total = 0;
    for selection in selections {
        total += selection.count(file)?;
    }
    let mut ended_run = file.prepare(&format!(
        "SELECT {ROW_COLUMNS} FROM jobs
         WHERE cgroup = ? AND started_ms = ? AND ended_ms IS NOT NULL"
    ))?;
    for (key, row) in in_memory {
        let replaced = ended_run.query_one(params![key.cgroup, key.started_ms], job_in);
        let was_counted = replaced.optional()?.is_some_and(|old| query.matches(&old));
        total += i64::from(query.matches(row)) - i64::from(was_counted);
    }
    Ok(total.max(0) as u64)
}

/// Some of the jobs that have ended, as a statement chooses them.
#[derive(Clone)]
struct EndedJobs {
    /// It has them in the order of their ends. The index is named, since the file has no statistics
    /// for SQLite to choose by.
    index: &'static str,
    conditions: String,
    values: Vec<Value>,
}

/// One selection, or one for each job that answers to the query's name.
fn selections_for(file: &Connection, query: &JobQuery) -> Result<Vec<EndedJobs>> {
    let mut all = EndedJobs {
        index: "jobs_by_end",
        conditions: "ended_ms IS NOT NULL".into(),
        values: Vec::new(),
    };
    if let Some(since) = query.since {
        // Rounded up, since the file's times are whole milliseconds.
        let is_between = since.subsec_nanosecond() % 1_000_000 > 0;
        let since_ms = since.as_millisecond() + i64::from(is_between);
        all.require("ended_ms >= ?", since_ms);
    }
    if let Some(until) = query.until {
        all.require("started_ms <= ?", until.as_millisecond());
    }
    if let Some(user) = &query.user {
        all.require("user COLLATE NOCASE = ?", user.clone());
        all.index = "jobs_by_user";
    }
    if let Some(uid) = query.uid {
        all.require("uid = ?", uid);
        all.index = "jobs_by_uid";
    }
    let Some(name) = &query.name else {
        return Ok(vec![all]);
    };

    if let Some(job) = query.job_at_path() {
        all.require("cgroup = ?", job.cgroup.clone());
        return Ok(vec![all.named(job)]);
    }

    let mut jobs = similar_names(file, name)?;
    jobs.retain(|job| job.answers_to(name));
    Ok(jobs.into_iter().map(|job| all.named(job)).collect())
}

/// The kinds and names of jobs, among which are all that answer to this name.
fn similar_names(file: &Connection, name: &str) -> Result<Vec<JobId>> {
    let name = name.trim().to_ascii_lowercase();
    let is_id = name.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    let last_with_prefix = format!("{name}{}", if is_id { "~" } else { "" });
    let container: String = name.chars().take(CONTAINER_NAME_CHARS).collect();

    let select = "SELECT DISTINCT name COLLATE NOCASE, kind FROM jobs INDEXED BY jobs_by_name
                  WHERE ended_ms IS NOT NULL AND name COLLATE NOCASE";
    let mut statement = file.prepare(&format!(
        "{select} BETWEEN ? AND ? AND kind IN ('pod', 'container')
         UNION {select} IN (?, ?, ?, ?)"
    ))?;
    let values = params![
        name,
        last_with_prefix,
        name,
        name.strip_prefix("job_"),
        format!("{name}.service"),
        container,
    ];
    let jobs = statement.query_map(values, |row| {
        Ok(JobId {
            name: row.get(0)?,
            kind: row.get::<_, KindColumn>(1)?.0,
            ..JobId::default()
        })
    })?;
    jobs.collect()
}

impl EndedJobs {
    fn require(&mut self, condition: &str, value: impl Into<Value>) {
        self.conditions += &format!(" AND {condition}");
        self.values.push(value.into());
    }

    /// Those of them that have this job's kind and name.
    fn named(&self, job: JobId) -> Self {
        let mut selection = self.clone();
        selection.require("name COLLATE NOCASE = ?", job.name);
        selection.require("kind = ?", job.kind.name().to_owned());
        selection.index = "jobs_by_name";
        selection
    }

    fn count(&self, file: &Connection) -> Result<i64> {
        let statement = format!(
            "SELECT count(*) FROM jobs INDEXED BY {} WHERE {}",
            self.index, self.conditions
        );
        file.query_one(&statement, params_from_iter(&self.values), |row| row.get(0))
    }

    /// Enough rows for the query's page, and one more if there is another page.
    fn read(&self, file: &Connection, query: &JobQuery, except: &RowsByRun) -> Result<Vec<JobRow>> {
        let (rank, index) = match (query.sort, self.index) {
            (JobOrder::Recent, index) => ("ended_ms", index),
            (JobOrder::Bytes, "jobs_by_end" | "jobs_by_uid") => ("bytes", "jobs_by_bytes"),
            (JobOrder::Bytes, index) => ("bytes", index),
        };
        let (mut conditions, mut values) = (self.conditions.clone(), self.values.clone());
        if let Some(after) = query.after {
            conditions += &format!(" AND ({rank}, started_ms) < (?, ?)");
            values.extend([after.rank.into(), after.started_ms.into()]);
        }
        let mut statement = file.prepare(&format!(
            "SELECT {ROW_COLUMNS} FROM jobs INDEXED BY {index} WHERE {conditions}
             ORDER BY {rank} DESC, started_ms DESC"
        ))?;

        let mut rows: Vec<JobRow> = Vec::new();
        for row in statement.query_map(params_from_iter(values), job_in)? {
            let row = row?;
            if except.contains_key(&JobRunKey::of(&row)) {
                continue;
            }
            let last_of_page = rows.get(query.page_rows() - 1);
            let is_past =
                last_of_page.is_some_and(|last| query.position_of(&row) < query.position_of(last));
            rows.push(row);
            if is_past {
                break;
            }
        }
        Ok(rows)
    }
}
