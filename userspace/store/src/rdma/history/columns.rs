//! Turns a job into the columns of the table `jobs`, and back.

use std::sync::LazyLock;

use cordon_model::rdma::{Directions, JobId, JobKind, JobRow, Latency, workload_of};
use jiff::Timestamp;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, Result, Row, ToSql, params};
use serde::Serialize;
use serde::de::{DeserializeOwned, IntoDeserializer, value};

use super::SavedJob;

/// In the order in which [`upsert`] gives them and [`read_row`] takes them.
pub const ROW_COLUMNS: &str = "cgroup, kind, name, user, uid, has_several_users, comm, \
    started_ms, ended_ms, devices, processes, bytes, fetched_bytes, served_bytes, received_bytes, \
    messages, peak_bytes_per_second, throttled_ns, p50_ns, p99_ns, latency_samples, \
    failed_completions, failures, peers, has_more_peers, has_gap";
const KEY_COLUMNS: [&str; 2] = ["cgroup", "started_ms"];

static UPSERT: LazyLock<String> = LazyLock::new(|| {
    let columns = format!("{ROW_COLUMNS}, seen_ms, latencies");
    let names = columns.split(", ");
    let places = vec!["?"; names.clone().count()].join(", ");
    let updated = names.filter(|name| !KEY_COLUMNS.contains(name));
    let updates: Vec<_> = updated
        .map(|name| format!("{name} = excluded.{name}"))
        .collect();
    format!(
        "INSERT INTO jobs ({columns}) VALUES ({places}) ON CONFLICT ({}) DO UPDATE SET {}",
        KEY_COLUMNS.join(", "),
        updates.join(", ")
    )
});

pub fn upsert(connection: &Connection, job: &SavedJob) -> Result<()> {
    let row = &job.record.row;
    connection.prepare_cached(&UPSERT)?.execute(params![
        row.id.cgroup,
        row.id.kind.name(),
        row.id.name,
        row.user,
        row.uid,
        row.has_several_users,
        row.comm,
        TimeColumn(row.started.unwrap_or_default()),
        row.ended.map(TimeColumn),
        JsonColumn(&row.devices),
        CountColumn(row.processes),
        CountColumn(row.bytes),
        row.directions.fetched_bytes.map(CountColumn),
        row.directions.served_bytes.map(CountColumn),
        row.directions.received_bytes.map(CountColumn),
        row.messages.map(CountColumn),
        row.peak_bytes_per_second,
        row.throttled_ns.map(CountColumn),
        row.latency.map(|latency| CountColumn(latency.p50_ns)),
        row.latency.map(|latency| CountColumn(latency.p99_ns)),
        row.latency.map(|latency| CountColumn(latency.samples)),
        row.failed_completions.map(CountColumn),
        JsonColumn(&row.failures),
        JsonColumn(&row.peers),
        row.has_more_peers,
        row.has_gap,
        TimeColumn(job.seen),
        JsonColumn(&job.record.latencies),
    ])?;
    Ok(())
}

/// Takes [`ROW_COLUMNS`] from the columns.
pub fn read_row(columns: &mut ColumnCursor) -> Result<JobRow> {
    let id = JobId {
        cgroup: columns.take()?,
        kind: columns.take::<KindColumn>()?.0,
        name: columns.take()?,
    };
    Ok(JobRow {
        workload: workload_of(&id.cgroup),
        id,
        user: columns.take()?,
        uid: columns.take()?,
        has_several_users: columns.take()?,
        comm: columns.take()?,
        started: columns.time()?,
        ended: columns.time()?,
        devices: columns.json()?,
        processes: columns.take::<CountColumn>()?.0,
        bytes: columns.take::<CountColumn>()?.0,
        directions: Directions {
            fetched_bytes: columns.count()?,
            served_bytes: columns.count()?,
            received_bytes: columns.count()?,
            ..Directions::default()
        },
        messages: columns.count()?,
        peak_bytes_per_second: columns.take()?,
        throttled_ns: columns.count()?,
        latency: read_latency(columns)?,
        failed_completions: columns.count()?,
        failures: columns.json()?,
        peers: columns.json()?,
        has_more_peers: columns.take()?,
        has_gap: columns.take()?,
        ..JobRow::default()
    })
}

fn read_latency(columns: &mut ColumnCursor) -> Result<Option<Latency>> {
    let figures = (columns.count()?, columns.count()?, columns.count()?);
    let (Some(p50_ns), Some(p99_ns), Some(samples)) = figures else {
        return Ok(None);
    };
    Ok(Some(Latency {
        p50_ns,
        p99_ns,
        samples,
    }))
}

/// Reads a result's columns from left to right.
pub struct ColumnCursor<'a> {
    row: &'a Row<'a>,
    taken: usize,
}

impl<'a> ColumnCursor<'a> {
    pub fn new(row: &'a Row<'a>) -> Self {
        Self { row, taken: 0 }
    }

    pub fn take<T: FromSql>(&mut self) -> Result<T> {
        self.taken += 1;
        self.row.get(self.taken - 1)
    }

    pub fn count(&mut self) -> Result<Option<u64>> {
        Ok(self.take::<Option<CountColumn>>()?.map(|count| count.0))
    }

    pub fn time(&mut self) -> Result<Option<Timestamp>> {
        Ok(self.take::<Option<TimeColumn>>()?.map(|time| time.0))
    }

    /// A null gives the default.
    pub fn json<T: DeserializeOwned + Default>(&mut self) -> Result<T> {
        let column = self.take::<Option<JsonColumn<T>>>()?;
        Ok(column.map(|json| json.0).unwrap_or_default())
    }
}

/// SQLite's integers are signed, so a count stops at 2^63 - 1. Only a forged one gets there.
pub struct CountColumn(pub u64);

impl ToSql for CountColumn {
    fn to_sql(&self, place: Assign) -> Result<()> {
        i64::try_from(self.0).unwrap_or(i64::MAX).to_sql(place)
    }
}

impl FromSql for CountColumn {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        let count = value.as_i64()?.try_into();
        count.map(Self).map_err(FromSqlError::other)
    }
}

/// In milliseconds since 1970.
pub struct TimeColumn(pub Timestamp);

impl ToSql for TimeColumn {
    fn to_sql(&self, place: Assign) -> Result<()> {
        self.0.as_millisecond().to_sql(place)
    }
}

impl FromSql for TimeColumn {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        let time = Timestamp::from_millisecond(value.as_i64()?);
        time.map(Self).map_err(FromSqlError::other)
    }
}

pub struct JsonColumn<T>(pub T);

impl<T: Serialize> ToSql for JsonColumn<T> {
    fn to_sql(&self, place: Assign) -> Result<()> {
        match serde_json::to_string(&self.0) {
            Ok(json) => json.to_sql(place),
            Err(error) => Err(rusqlite::Error::ToSqlConversionFailure(error.into())),
        }
    }
}

impl<T: DeserializeOwned> FromSql for JsonColumn<T> {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        let parsed = serde_json::from_str(value.as_str()?);
        parsed.map(Self).map_err(FromSqlError::other)
    }
}

pub struct KindColumn(pub JobKind);

impl FromSql for KindColumn {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        let name: value::StrDeserializer<value::Error> = value.as_str()?.into_deserializer();
        let kind = serde::Deserialize::deserialize(name);
        kind.map(Self).map_err(FromSqlError::other)
    }
}
