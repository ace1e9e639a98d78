//! The history of jobs: an SQLite file with one record for each run of a job.
//!
//! A record holds totals and never increments, so saving it twice does no harm, and a later save
//! makes up for one that failed. One daemon writes, and any number of readers may read meanwhile.
//! `docs/history.md` describes the format.

mod columns;
mod reader;
mod schema;
#[cfg(test)]
mod tests;
mod writer;

use std::io;

use cordon_model::rdma::JobRecord;
use jiff::Timestamp;
use rusqlite::ErrorCode;

pub use reader::read_page;
pub use writer::HistoryWriter;

/// Its name in a daemon's state folder.
pub const HISTORY_FILE: &str = "history.db";

/// A job's record, with what tells a later daemon whether the job still runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SavedJob {
    pub record: JobRecord,
    /// When a daemon last knew how the job stood.
    pub seen: Timestamp,
    pub boot_id: Option<String>,
    /// A cgroup that is removed and made again gets another.
    pub cgroup_id: Option<u64>,
}

/// Why a history cannot be read or written.
#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error("it is not a history of cordon's")]
    Foreign,
    #[error("it has format {0}, which needs a newer cordon")]
    Newer(u32),
    #[error("it is damaged: {0}")]
    Damaged(rusqlite::Error),
    #[error("{0}")]
    Database(rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl HistoryError {
    /// Whether the file itself is wrong, so that trying again will not help.
    pub fn blames_file(&self) -> bool {
        matches!(self, Self::Foreign | Self::Newer(_) | Self::Damaged(_))
    }
}

impl From<rusqlite::Error> for HistoryError {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::Error::{
            FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType,
        };
        match (&error, error.sqlite_error_code()) {
            (_, Some(ErrorCode::NotADatabase)) => Self::Foreign,
            (_, Some(ErrorCode::DatabaseCorrupt))
            | (FromSqlConversionFailure(..) | IntegralValueOutOfRange(..), _)
            | (InvalidColumnType(..), _) => Self::Damaged(error),
            _ => Self::Database(error),
        }
    }
}
