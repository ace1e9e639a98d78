//! Keeps the history of jobs, for the daemon.
//!
//! ```text
//! collector: HistoryFeed --> Backlog --> saver's thread --> history.db
//!                               |                               |
//!                               +------> JobHistory::page <-----+
//! ```
//!
//! The feed sums the collector's events by job, and puts the records that have changed in the
//! backlog. Only the saver's thread writes to the disk, so a disk that is full or stuck holds up
//! nothing else. A record leaves the backlog once it is on the disk, and is listed until then.

mod backlog;
mod feed;
mod liveness;
mod saver;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::time::Duration;

use anyhow::{anyhow, bail};
use cordon_model::rdma::{JobPage, JobQuery, JobRow, JobRunKey};
pub use cordon_store::history::HISTORY_FILE;
use cordon_store::history::read_page;
use cordon_tracer::core::threads::spawn_without_signals;
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use rustc_hash::FxHashMap;

use crate::BadInput;
use backlog::Backlog;
pub use feed::HistoryFeed;
use saver::HistorySaver;

/// How long a daemon waits for its disk as it starts, and as it stops.
const DISK_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a listing waits, so that a job which it shows as ended is on the disk.
const SAVE_TIMEOUT: Duration = Duration::from_millis(500);

/// A running daemon's history.
#[derive(Clone)]
pub struct JobHistory {
    path: PathBuf,
    backlog: Arc<Backlog>,
}

impl JobHistory {
    /// A file that cannot be used is no error here. It shows as a failed probe. `awaited` are the
    /// cgroups of the jobs that more counts will come for, however long ago they ended.
    pub fn start(folder: &Path, awaited: Vec<String>) -> io::Result<(Self, HistoryFeed)> {
        let history = Self {
            path: folder.join(HISTORY_FILE),
            backlog: Arc::default(),
        };
        // It has no buffer, so the saver learns whether the jobs were taken.
        let (to_feed, loaded) = sync_channel(0);
        let saver = HistorySaver::new(history.clone(), to_feed, awaited);
        spawn_without_signals("history", move || saver.run())?;
        let resumed = loaded.recv_timeout(DISK_TIMEOUT).ok();
        Ok((history.clone(), HistoryFeed::new(history, resumed)))
    }

    /// This reads the disk, and so may never return. `live` are the rows of a snapshot.
    pub fn page(&self, query: &JobQuery, live: &[JobRow]) -> JobPage {
        self.backlog.await_saved(SAVE_TIMEOUT);
        let newer = self.unsaved_and(live);
        let mut page = match read_page(&self.path, query, &newer) {
            Ok(page) => page,
            Err(error) => return self.page_without_file(query, live, &error.to_string()),
        };
        page.warnings.extend(self.trouble());
        page
    }

    /// Lists what the daemon has in memory, and gives `reason` for the rest being left out.
    pub fn page_without_file(&self, query: &JobQuery, live: &[JobRow], reason: &str) -> JobPage {
        let path = self.path.display();
        JobPage {
            warnings: vec![format!(
                "earlier jobs are not listed, since {path} cannot be read: {reason}"
            )],
            is_incomplete: true,
            ..query.page_of(self.unsaved_and(live))
        }
    }

    fn unsaved_and(&self, live: &[JobRow]) -> Vec<JobRow> {
        let unsaved = self.backlog.unsaved();
        let rows = unsaved.iter().map(|job| &job.record.row).chain(live);
        let by_run: FxHashMap<_, _> = rows.map(|row| (JobRunKey::of(row), row)).collect();
        by_run.into_values().cloned().collect()
    }

    /// Why jobs are not being saved.
    fn trouble(&self) -> Option<String> {
        let reason = self.backlog.trouble()?;
        Some(format!(
            "cannot save jobs in {}: {reason}. They wait in memory, and the limits stay in force",
            self.path.display()
        ))
    }

    /// Waits for the last records to be saved. Call this once the collector has stopped. Returns
    /// whether all are on the disk.
    pub fn close(&self) -> bool {
        let lost = self.backlog.close(DISK_TIMEOUT);
        if lost > 0 {
            let path = self.path.display();
            tracing::warn!("history: the latest figures of {lost} jobs were not saved in {path}");
        }
        lost == 0
    }
}

/// Lists the jobs in a state folder, whether or not a daemon has it.
pub fn page_in_folder(folder: &Path, query: &JobQuery) -> anyhow::Result<JobPage> {
    let path = folder.join(HISTORY_FILE);
    let shown = path.display();
    match access(&path, AccessFlags::R_OK) {
        Err(Errno::ENOENT | Errno::ENOTDIR) => bail!(BadInput(format!(
            "there is no {shown}; give the folder that a daemon had as its --state-dir"
        ))),
        Err(Errno::EACCES) => bail!("cannot read {shown}: permission denied; use sudo"),
        _ => {}
    }
    read_page(&path, query, &[]).map_err(|error| {
        let reason = format!("cannot read {shown}: {error}");
        if error.blames_file() {
            BadInput(reason).into()
        } else {
            anyhow!(reason)
        }
    })
}

/// For a daemon that keeps no history.
pub fn page_of_live(query: &JobQuery, live: &[JobRow]) -> JobPage {
    let warning = "the daemon keeps no history, so jobs that ended over a minute ago are not \
                   listed; start it with --state-dir";
    JobPage {
        warnings: vec![warning.into()],
        ..query.page_of(live.to_vec())
    }
}
