//! The thread that opens the file and writes to it.

use std::sync::Arc;
use std::sync::mpsc::{SendError, SyncSender};

use cordon_store::history::{HistoryError, HistoryWriter, SavedJob};
use jiff::Timestamp;

use super::JobHistory;
use super::liveness::{JobLiveness, end_when_last_seen};

/// A long backlog is saved in parts, so that a disk with a little room takes some of it.
const JOBS_PER_SAVE: usize = 500;

pub struct HistorySaver {
    history: JobHistory,
    writer: Option<HistoryWriter>,
    /// Takes the jobs to resume. Only the first attempt comes in time for that.
    to_feed: Option<SyncSender<Vec<SavedJob>>>,
    /// The cgroups of the jobs to resume, however long ago they ended.
    awaited: Vec<String>,
    /// Why the open file must not be written to again.
    damage: Option<String>,
}

impl HistorySaver {
    pub fn new(
        history: JobHistory,
        to_feed: SyncSender<Vec<SavedJob>>,
        awaited: Vec<String>,
    ) -> Self {
        Self {
            history,
            writer: None,
            to_feed: Some(to_feed),
            awaited,
            damage: None,
        }
    }

    pub fn run(mut self) {
        let backlog = self.history.backlog.clone();
        loop {
            let is_last = backlog.begin_attempt();
            backlog.end_attempt(self.attempt().err());
            self.to_feed = None;
            if is_last {
                break;
            }
            backlog.await_work();
        }
        self.close_file();
        backlog.mark_closed();
    }

    fn attempt(&mut self) -> Result<(), String> {
        if self.writer.as_ref().is_some_and(HistoryWriter::has_moved) {
            self.close_file();
        }
        if let Some(damage) = &self.damage {
            return Err(damage.clone());
        }
        match self.save() {
            Ok(()) => Ok(()),
            Err(error) if error.blames_file() => {
                let reason = format!("{error}; move it away, and a new one is begun");
                self.damage = self.writer.is_some().then(|| reason.clone());
                Err(reason)
            }
            Err(error) => Err(error.to_string()),
        }
    }

    fn close_file(&mut self) {
        let is_sound = self.damage.take().is_none();
        if let Some(writer) = self.writer.take().filter(|_| is_sound) {
            // The next daemon finds the log that a failure leaves.
            let _ = writer.close();
        }
    }

    fn save(&mut self) -> Result<(), HistoryError> {
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None => self.open()?,
        };
        let writer = self.writer.insert(writer);
        let backlog = &self.history.backlog;
        for part in backlog.unsaved().chunks(JOBS_PER_SAVE) {
            let jobs: Vec<_> = part.iter().map(Arc::as_ref).collect();
            writer.save(&jobs, Timestamp::now())?;
            backlog.remove_saved(part);
        }
        Ok(())
    }

    /// Every job that is open in the file is either given to the feed, or ended here.
    fn open(&mut self) -> Result<HistoryWriter, HistoryError> {
        let writer = HistoryWriter::open(&self.history.path)?;
        let liveness = JobLiveness::new();
        let jobs = writer
            .resumable(Timestamp::now(), &self.awaited)?
            .into_iter();
        let (resumable, mut abandoned): (Vec<_>, _) =
            jobs.partition(|job| liveness.is_of_this_boot(job));
        let offered = match self.to_feed.take() {
            Some(to_feed) => to_feed.send(resumable),
            None => Err(SendError(resumable)),
        };
        if let Err(SendError(too_late)) = offered {
            abandoned.extend(too_late);
        }

        abandoned.retain(|job| job.record.row.ended.is_none());
        for job in &mut abandoned {
            end_when_last_seen(job);
            job.record.row.has_gap = true;
        }
        self.history.backlog.add_unless_known(abandoned);
        Ok(writer)
    }
}
