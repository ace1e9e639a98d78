//! A question to the history of jobs, and one page of its answer.
//!
//! A long listing is read a page at a time, so that neither side holds it whole. Each page says
//! where it stopped in the listing's order, and the next begins after that place. So jobs that are
//! saved or removed in between shift nothing.

use std::cmp::Reverse;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{JobId, JobRow};

const DEFAULT_PAGE_ROWS: usize = 1000;
const MOST_PAGE_ROWS: usize = 5000;

/// Which jobs to list. A job must pass every filter that is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobQuery {
    /// It still runs, or ended no earlier than this.
    pub since: Option<Timestamp>,
    /// It started no later than this.
    pub until: Option<Timestamp>,
    pub uid: Option<u32>,
    /// For a user whose account has gone, and whose id is therefore unknown.
    pub user: Option<String>,
    /// What [`JobId::answers_to`] takes, or a cgroup's path.
    pub name: Option<String>,
    pub sort: JobOrder,
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub after: Option<JobPosition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobOrder {
    /// Running jobs, and then those that ended last.
    #[default]
    Recent,
    /// Those that posted most come first.
    Bytes,
}

/// A job's place in a listing. The greatest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct JobPosition {
    /// The value that is sorted by.
    pub rank: i64,
    pub started_ms: i64,
}

/// Tells one run of a job from every other. Older runs sort first.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct JobRunKey {
    pub started_ms: i64,
    pub cgroup: String,
}

/// A part of a listing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JobPage {
    pub jobs: Vec<JobRow>,
    /// How many jobs the whole listing has. Only its first page says.
    pub total: Option<u64>,
    /// `None` on the last page.
    pub next: Option<JobPosition>,
    pub warnings: Vec<String>,
    /// The history could not be read, so its jobs are missing.
    pub is_incomplete: bool,
}

impl JobRunKey {
    pub fn of(row: &JobRow) -> Self {
        Self {
            started_ms: started_ms(row),
            cgroup: row.id.cgroup.clone(),
        }
    }
}

fn started_ms(row: &JobRow) -> i64 {
    row.started.map_or(0, Timestamp::as_millisecond)
}

impl JobQuery {
    pub fn page_rows(&self) -> usize {
        let wanted = self.limit.unwrap_or(DEFAULT_PAGE_ROWS);
        wanted.clamp(1, MOST_PAGE_ROWS)
    }

    /// Whether the listing has this job, on whichever page.
    pub fn matches(&self, row: &JobRow) -> bool {
        let own_user = row.user.as_deref();
        let is_user = |user: &str| own_user.is_some_and(|own| own.eq_ignore_ascii_case(user));
        let has_ended_by = |since| row.ended.is_some_and(|ended| ended < since);
        !self.since.is_some_and(has_ended_by)
            && self.until.is_none_or(|until| row.started <= Some(until))
            && self.uid.is_none_or(|uid| row.uid == Some(uid))
            && self.user.as_deref().is_none_or(is_user)
            && self.names(&row.id)
    }

    fn names(&self, job: &JobId) -> bool {
        match self.job_at_path() {
            Some(named) => named.cgroup == job.cgroup,
            None => self.name.as_ref().is_none_or(|name| job.answers_to(name)),
        }
    }

    /// If the name is a path, the job that it lies in.
    pub fn job_at_path(&self) -> Option<JobId> {
        let path = self.name.as_ref().filter(|name| name.starts_with('/'))?;
        Some(JobId::of(path))
    }

    pub fn position_of(&self, row: &JobRow) -> JobPosition {
        let rank = match self.sort {
            JobOrder::Recent => row.ended.map(Timestamp::as_millisecond),
            JobOrder::Bytes => row.bytes.try_into().ok(),
        };
        JobPosition {
            rank: rank.unwrap_or(i64::MAX),
            started_ms: started_ms(row),
        }
    }

    /// The page that these rows give, in any order. Rows that share a position stay on one page,
    /// which may therefore pass its limit.
    pub fn page_of(&self, mut rows: Vec<JobRow>) -> JobPage {
        rows.retain(|row| self.matches(row));
        let total = self.after.is_none().then_some(rows.len() as u64);
        rows.retain(|row| self.after.is_none_or(|after| self.position_of(row) < after));
        rows.sort_by_cached_key(|row| (Reverse(self.position_of(row)), row.id.cgroup.clone()));

        let mut next = None;
        if let Some(last) = rows.get(self.page_rows() - 1) {
            let last = self.position_of(last);
            let length = rows.partition_point(|row| self.position_of(row) >= last);
            next = (length < rows.len()).then_some(last);
            rows.truncate(length);
        }
        JobPage {
            jobs: rows,
            total,
            next,
            ..JobPage::default()
        }
    }
}

impl From<JobPosition> for String {
    fn from(position: JobPosition) -> Self {
        format!("{}_{}", position.rank, position.started_ms)
    }
}

impl TryFrom<String> for JobPosition {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let numbers = text.split_once('_');
        match numbers.map(|(rank, started)| (rank.parse(), started.parse())) {
            Some((Ok(rank), Ok(started_ms))) => Ok(Self { rank, started_ms }),
            _ => Err("give the `next` of the page before"),
        }
    }
}

// These two are not generic, so that they are compiled here, and not in the daemon's crate, which
// is not optimised.
impl JobPage {
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a job has only string keys")
    }

    pub fn from_json(json: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(json)
    }
}
