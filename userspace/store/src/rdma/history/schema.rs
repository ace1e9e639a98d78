//! The file's format, and the steps that bring an older file up to date.

use std::fs::Metadata;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, params};

use super::HistoryError;

/// "crdn", in the field of the header that SQLite leaves to applications.
const APPLICATION_ID: i32 = 0x6372_646e;
/// How long to wait for another process's lock.
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);

/// The nth step makes format n. A released step never changes.
const MIGRATIONS: [&str; 1] = [include_str!("format_1.sql")];
pub const FORMAT: u32 = MIGRATIONS.len() as u32;

/// Opens a file that exists, and gives its format, which is 0 if it is empty. Nothing is written to
/// a file that is refused.
pub fn connect(
    path: &Path,
    file: &Metadata,
    access: OpenFlags,
) -> Result<(Connection, u32), HistoryError> {
    // SQLite takes a file of one byte for an empty one.
    if !file.is_file() || file.len() == 1 {
        return Err(HistoryError::Foreign);
    }
    // A relative name that began with `file:` would be taken for a URI.
    let connection = Connection::open_with_flags(std::path::absolute(path)?, access)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;

    // In one statement, since a daemon may be making the tables just now.
    let header: (i64, i32, u32) = connection.query_one(
        "SELECT * FROM pragma_page_count, pragma_application_id, pragma_user_version",
        [],
        |row| row.try_into(),
    )?;
    match header {
        (0, ..) => Ok((connection, 0)),
        (_, APPLICATION_ID, format @ 1..=FORMAT) => Ok((connection, format)),
        (_, APPLICATION_ID, format @ 1..) => Err(HistoryError::Newer(format)),
        _ => Err(HistoryError::Foreign),
    }
}

/// Brings a file of this format up to date, wholly or not at all.
pub fn migrate(connection: &mut Connection, format: u32) -> rusqlite::Result<()> {
    if format == FORMAT {
        return Ok(());
    }
    let transaction = connection.transaction()?;
    for (made, step) in (1u32..).zip(MIGRATIONS).skip(format as usize) {
        transaction.execute_batch(step)?;
        let now_ms = Timestamp::now().as_millisecond();
        transaction.execute(
            "INSERT INTO migrations VALUES (?, ?, ?)",
            params![made, now_ms, env!("CARGO_PKG_VERSION")],
        )?;
    }
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", FORMAT)?;
    transaction.commit()
}
