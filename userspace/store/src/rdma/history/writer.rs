//! The daemon's side of the file.
//!
//! While jobs are being saved, the file has a write-ahead log, so that no reader holds up a save.
//! Reading such a file takes two more beside it. So a daemon that stops in order folds the log back
//! in, and leaves one file, which can be copied, and read on a disk that is full or read-only.

use std::fs::{self, File, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cordon_model::rdma::JobRecord;
use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags, Row, params};

use super::columns::{self, ColumnCursor, CountColumn, JsonColumn, ROW_COLUMNS, TimeColumn};
use super::{HistoryError, SavedJob, schema};

const FILE_MODE: u32 = 0o640;
/// Past this, the jobs that ended first are removed.
const MOST_BYTES: i64 = 4 << 30;
const REMOVED_AT_ONCE: u32 = 100;
/// A slow reader makes the log grow. It is cut back to this afterwards.
const MOST_IDLE_LOG_BYTES: u32 = 8 << 20;
/// A process's last counts may come this long after its job has ended.
const RESUMABLE_FOR: Duration = Duration::from_secs(60);

/// The one connection that writes to a history.
pub struct HistoryWriter {
    connection: Connection,
    path: PathBuf,
    /// Of the file that was opened.
    file: Metadata,
    has_log: bool,
    pub(super) most_bytes: i64,
}

impl HistoryWriter {
    /// Makes the file if it is missing. The path must have no symbolic link in it.
    pub fn open(path: &Path) -> Result<Self, HistoryError> {
        let mut options = File::options();
        options.write(true).create_new(true).mode(FILE_MODE);
        if let Err(error) = options.open(path)
            && error.kind() != ErrorKind::AlreadyExists
        {
            return Err(error.into());
        }

        let file = fs::symlink_metadata(path)?;
        let access = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NOFOLLOW;
        let (mut connection, format) = schema::connect(path, &file, access)?;
        schema::migrate(&mut connection, format)?;
        Ok(Self {
            connection,
            path: path.to_owned(),
            file,
            has_log: false,
            most_bytes: MOST_BYTES,
        })
    }

    /// Whether the file has been removed or replaced since it was opened.
    pub fn has_moved(&self) -> bool {
        let is_same = |now: Metadata| (now.dev(), now.ino()) == (self.file.dev(), self.file.ino());
        !fs::symlink_metadata(&self.path).is_ok_and(is_same)
    }

    /// The jobs that are open or have just ended, in the order in which they started. One whose
    /// cgroup is in `awaited` need only have been such when the file was last written.
    pub fn resumable(
        &self,
        now: Timestamp,
        awaited: &[String],
    ) -> Result<Vec<SavedJob>, HistoryError> {
        let select =
            format!("SELECT {ROW_COLUMNS}, latencies, senders, seen_ms, boot_id, cgroup_id");
        // A cross join keeps SQLite from going through every job.
        let mut statement = self.connection.prepare(&format!(
            "{select} FROM jobs LEFT JOIN resume_points USING (cgroup, started_ms)
             WHERE ended_ms IS NULL
             UNION ALL
             {select} FROM resume_points CROSS JOIN jobs USING (cgroup, started_ms)
             WHERE expires_ms >= ?
             OR (expires_ms IS NOT NULL AND cgroup IN (SELECT value FROM json_each(?)))"
        ))?;
        let jobs =
            statement.query_map(params![TimeColumn(now), JsonColumn(awaited)], read_saved)?;
        let mut jobs = jobs.collect::<Result<Vec<_>, _>>()?;
        jobs.sort_by_key(|job| job.record.row.started);
        Ok(jobs)
    }

    /// Saves all of these or none. They are on the disk when this returns.
    pub fn save(&mut self, jobs: &[&SavedJob], now: Timestamp) -> Result<(), HistoryError> {
        if !self.has_log {
            self.connection.execute_batch(&format!(
                "PRAGMA journal_mode = WAL;
                 PRAGMA synchronous = FULL;
                 PRAGMA journal_size_limit = {MOST_IDLE_LOG_BYTES}"
            ))?;
            self.has_log = true;
        }

        let transaction = self.connection.transaction()?;
        for job in jobs {
            columns::upsert(&transaction, job)?;
            save_resume_point(&transaction, job, now)?;
        }
        let mut expired =
            transaction.prepare_cached("DELETE FROM resume_points WHERE expires_ms < ?")?;
        expired.execute([TimeColumn(now)])?;
        drop(expired);
        remove_oldest(&transaction, self.most_bytes)?;
        Ok(transaction.commit()?)
    }

    /// Leaves the history as one file. If this fails, the log stays, and nothing is lost.
    pub fn close(self) -> Result<(), HistoryError> {
        // A file that was moved has left its log behind, which must not be applied to a new one.
        let statement = if self.has_moved() {
            "PRAGMA wal_checkpoint(TRUNCATE)"
        } else {
            "PRAGMA journal_mode = DELETE"
        };
        Ok(self.connection.execute_batch(statement)?)
    }
}

fn read_saved(row: &Row) -> rusqlite::Result<SavedJob> {
    let mut columns = ColumnCursor::new(row);
    Ok(SavedJob {
        record: JobRecord {
            row: columns::read_row(&mut columns)?,
            latencies: columns.json()?,
            senders: columns.json()?,
        },
        seen: columns.take::<TimeColumn>()?.0,
        boot_id: columns.take()?,
        cgroup_id: columns.count()?,
    })
}

fn save_resume_point(
    connection: &Connection,
    job: &SavedJob,
    now: Timestamp,
) -> rusqlite::Result<()> {
    let row = &job.record.row;
    let expires =
        |ended: Timestamp| ended.max(now).as_millisecond() + RESUMABLE_FOR.as_millis() as i64;
    let mut statement = connection.prepare_cached(
        "INSERT INTO resume_points VALUES (?1, ?2, ?3, ?4, ?5, ?6)
         ON CONFLICT (cgroup, started_ms) DO UPDATE
         SET expires_ms = ?3, boot_id = ?4, cgroup_id = ?5, senders = ?6",
    )?;
    statement.execute(params![
        row.id.cgroup,
        TimeColumn(row.started.unwrap_or_default()),
        row.ended.map(expires),
        job.boot_id,
        job.cgroup_id.map(CountColumn),
        JsonColumn(&job.record.senders),
    ])?;
    Ok(())
}

/// The pages that this frees are used again, so the file stops growing.
fn remove_oldest(connection: &Connection, most_bytes: i64) -> rusqlite::Result<()> {
    let mut used_bytes = connection.prepare_cached(
        "SELECT (page_count - freelist_count) * page_size
         FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
    )?;
    while used_bytes.query_one([], |row| row.get::<_, i64>(0))? > most_bytes {
        let removed = connection.execute(
            "DELETE FROM jobs WHERE rowid IN
             (SELECT rowid FROM jobs WHERE ended_ms IS NOT NULL ORDER BY ended_ms LIMIT ?)",
            [REMOVED_AT_ONCE],
        )?;
        if removed == 0 {
            break;
        }
    }
    Ok(())
}
