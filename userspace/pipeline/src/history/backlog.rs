//! The records that wait to be saved, and how saving goes. Its lock is never held over any I/O.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use cordon_model::rdma::JobRunKey;
use cordon_store::history::SavedJob;

/// Past this, the oldest jobs that have ended are dropped.
const MOST_UNSAVED: usize = 20_000;
/// A disk that takes longer over one save is said to be stuck.
const STUCK_AFTER: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Backlog {
    state: Mutex<BacklogState>,
    changed: Condvar,
}

#[derive(Default)]
struct BacklogState {
    /// The newest record of each run.
    unsaved: BTreeMap<JobRunKey, Arc<SavedJob>>,
    dropped: u64,
    /// When the attempt that is under way began.
    saving_since: Option<Instant>,
    /// Why the last attempt failed.
    failure: Option<String>,
    is_closing: bool,
    is_closed: bool,
}

impl BacklogState {
    fn trouble(&self) -> Option<String> {
        let is_stuck = |since: Instant| since.elapsed() >= STUCK_AFTER;
        if self.saving_since.is_some_and(is_stuck) {
            return Some("its disk does not answer".into());
        }
        self.failure.clone()
    }

    fn drop_excess(&mut self) {
        let excess = self.unsaved.len().saturating_sub(MOST_UNSAVED);
        let has_ended = |_: &JobRunKey, job: &mut Arc<SavedJob>| job.record.row.ended.is_some();
        self.dropped += self.unsaved.extract_if(.., has_ended).take(excess).count() as u64;
    }
}

impl Backlog {
    fn lock(&self) -> MutexGuard<'_, BacklogState> {
        self.state.lock().unwrap()
    }

    fn wait_while(
        &self,
        longest: Duration,
        holds: impl FnMut(&mut BacklogState) -> bool,
    ) -> MutexGuard<'_, BacklogState> {
        let waited = self.changed.wait_timeout_while(self.lock(), longest, holds);
        waited.unwrap().0
    }

    /// Each replaces the record of the same run.
    pub fn add(&self, jobs: Vec<SavedJob>) {
        if jobs.is_empty() {
            return;
        }
        let mut state = self.lock();
        for job in jobs {
            let key = JobRunKey::of(&job.record.row);
            state.unsaved.insert(key, Arc::new(job));
        }
        state.drop_excess();
        self.changed.notify_all();
    }

    /// For records from the file, which must not replace this daemon's own.
    pub fn add_unless_known(&self, jobs: Vec<SavedJob>) {
        let mut state = self.lock();
        for job in jobs {
            let key = JobRunKey::of(&job.record.row);
            state.unsaved.entry(key).or_insert_with(|| Arc::new(job));
        }
    }

    pub fn unsaved(&self) -> Vec<Arc<SavedJob>> {
        self.lock().unsaved.values().cloned().collect()
    }

    /// Why saving fails, if it does.
    pub fn trouble(&self) -> Option<String> {
        self.lock().trouble()
    }

    /// How many jobs have been lost for want of room.
    pub fn dropped(&self) -> u64 {
        self.lock().dropped
    }

    /// Waits until every job that has ended is saved, unless saving fails.
    pub fn await_saved(&self, longest: Duration) {
        drop(self.wait_while(longest, |state| {
            let mut unsaved = state.unsaved.values();
            state.trouble().is_none() && unsaved.any(|job| job.record.row.ended.is_some())
        }));
    }

    /// Asks the saver for a last attempt, and gives the number of records that it left.
    pub fn close(&self, longest: Duration) -> usize {
        self.lock().is_closing = true;
        self.changed.notify_all();
        let state = self.wait_while(longest, |state| !state.is_closed);
        state.unsaved.len()
    }
}

/// The saver's side.
impl Backlog {
    /// Gives whether this is the last attempt.
    pub fn begin_attempt(&self) -> bool {
        let mut state = self.lock();
        state.saving_since = Some(Instant::now());
        state.is_closing
    }

    /// A record that has been replaced meanwhile stays.
    pub fn remove_saved(&self, jobs: &[Arc<SavedJob>]) {
        let mut state = self.lock();
        state.saving_since = Some(Instant::now());
        for job in jobs {
            let key = JobRunKey::of(&job.record.row);
            let waiting = state.unsaved.get(&key);
            if waiting.is_some_and(|waiting| Arc::ptr_eq(waiting, job)) {
                state.unsaved.remove(&key);
            }
        }
    }

    pub fn end_attempt(&self, failure: Option<String>) {
        let mut state = self.lock();
        state.saving_since = None;
        state.failure = failure;
        self.changed.notify_all();
    }

    /// Sleeps until there is something to save, or it is time to try again.
    pub fn await_work(&self) {
        let state = self.lock();
        if state.failure.is_some() {
            drop(state);
            drop(self.wait_while(RETRY_INTERVAL, |state| !state.is_closing));
        } else {
            let is_idle = |state: &mut BacklogState| state.unsaved.is_empty() && !state.is_closing;
            drop(self.changed.wait_while(state, is_idle));
        }
    }

    pub fn mark_closed(&self) {
        self.lock().is_closed = true;
        self.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    fn job(started_ms: usize, bytes: u64, has_ended: bool) -> SavedJob {
        let mut job = SavedJob::default();
        let row = &mut job.record.row;
        row.started = Timestamp::from_millisecond(started_ms as i64).ok();
        row.ended = row.started.filter(|_| has_ended);
        row.bytes = bytes;
        job
    }

    #[test]
    fn a_record_that_changes_while_it_is_saved_is_saved_again() {
        let backlog = Backlog::default();
        backlog.add(vec![job(1, 10, false), job(2, 20, false)]);
        let taken = backlog.unsaved();
        backlog.add(vec![job(1, 11, true)]);
        backlog.add_unless_known(vec![job(1, 5, true)]);
        backlog.remove_saved(&taken);
        assert_eq!(backlog.unsaved(), [Arc::new(job(1, 11, true))]);
    }

    #[test]
    fn a_full_backlog_drops_and_counts_the_oldest_jobs_that_have_ended() {
        let backlog = Backlog::default();
        let jobs = (0..MOST_UNSAVED + 3).map(|index| job(index, index as u64, index > 0));
        backlog.add(jobs.collect());
        let kept = backlog.unsaved();
        let first: Vec<_> = kept[..2].iter().map(|job| job.record.row.bytes).collect();
        assert_eq!((kept.len(), backlog.dropped()), (MOST_UNSAVED, 3));
        assert_eq!(first, [0, 4]);
    }
}
