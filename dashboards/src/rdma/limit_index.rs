//! Finds the limits and pauses that bear on a cgroup or a job, and says in a word what they do.

use cordon_model::cgroup_path::lineage;
use cordon_model::rdma::limit::{Enforcement, LimitRow};
use cordon_model::rdma::{JobKind, JobRow, Summary};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::core::monitor::data_table::{Cell, NO_VALUE, styled};
use crate::core::monitor::style::{ACCENT, BAD, FAINT, GOOD, NOTABLE};

/// What a limit is doing, in a word. The most pressing comes last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LimitLabel {
    Idle,
    Below,
    WouldBind,
    Binding,
    /// Its guarantee is missed.
    Starved,
    Unenforced,
    Paused,
}

impl LimitLabel {
    pub fn of(row: &LimitRow) -> Self {
        match row.enforcement {
            Enforcement::Unenforced if row.limit.restricts() => Self::Unenforced,
            _ if row.guarantee_met == Some(false) => Self::Starved,
            Enforcement::Idle => Self::Idle,
            Enforcement::Observe if row.binding => Self::WouldBind,
            _ if row.binding => Self::Binding,
            _ if row.used_bytes_per_second == Some(0.0) => Self::Idle,
            _ => Self::Below,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Below => "below",
            Self::WouldBind => "would bind",
            Self::Binding => "binding",
            Self::Starved => "starved",
            Self::Unenforced => "unenforced",
            Self::Paused => "paused",
        }
    }

    pub fn cell(self) -> Cell<'static> {
        let style = match self {
            Self::Idle => FAINT,
            Self::Below => GOOD,
            Self::WouldBind => ACCENT,
            Self::Binding => NOTABLE,
            Self::Starved | Self::Unenforced | Self::Paused => BAD,
        };
        styled(self.name(), style)
    }
}

/// The limits and pauses of a snapshot, by cgroup.
pub struct LimitIndex<'a> {
    limits: FxHashMap<&'a str, Vec<&'a LimitRow>>,
    /// Those on a part of a job, such as a pod's container, by the job's cgroup.
    inside_jobs: FxHashMap<&'a str, Vec<&'a LimitRow>>,
    paused: FxHashSet<&'a str>,
}

impl<'a> LimitIndex<'a> {
    pub fn of(summary: &'a Summary) -> Self {
        Self::for_jobs(summary, &[])
    }

    /// Also finds the limits inside these jobs.
    pub fn for_jobs(summary: &'a Summary, jobs: &[JobRow]) -> Self {
        let jobs = jobs.iter().map(|job| (&*job.id.cgroup, &job.id));
        let jobs: FxHashMap<_, _> = jobs.filter(|(_, id)| id.kind != JobKind::Cgroup).collect();

        let mut limits = FxHashMap::<_, Vec<_>>::default();
        let mut inside_jobs = FxHashMap::<_, Vec<_>>::default();
        for row in &summary.limits {
            let cgroup = &*row.limit.cgroup;
            limits.entry(cgroup).or_default().push(row);
            for above in lineage(cgroup).filter(|above| *above != cgroup) {
                if jobs.get(above).is_some_and(|job| job.holds(cgroup)) {
                    inside_jobs.entry(above).or_default().push(row);
                }
            }
        }
        Self {
            limits,
            inside_jobs,
            paused: summary.pauses.iter().map(|pause| &*pause.cgroup).collect(),
        }
    }

    pub fn is_paused(&self, cgroup: &str) -> bool {
        !self.paused.is_empty() && lineage(cgroup).any(|above| self.paused.contains(above))
    }

    /// The outermost first.
    fn on_or_above(&self, cgroup: &str) -> impl Iterator<Item = &'a LimitRow> {
        let lists = lineage(cgroup).filter_map(|above| self.limits.get(above));
        lists.flatten().copied()
    }

    /// The limits above a job, on it and inside it, for the devices that it uses. The outermost
    /// comes first.
    pub fn covering(&self, job: &JobRow) -> impl Iterator<Item = &'a LimitRow> {
        let inside = self.inside_jobs.get(&*job.id.cgroup).into_iter().flatten();
        self.on_or_above(&job.id.cgroup)
            .chain(inside.copied())
            .filter(|row| job.devices.iter().any(|device| row.limit.covers(device)))
    }

    /// The most pressing state among all that apply.
    pub fn state_of(&self, cgroup: Option<&str>, device: &str) -> Cell<'static> {
        let Some(cgroup) = cgroup else {
            return NO_VALUE;
        };
        let rows = self.on_or_above(cgroup);
        self.most_pressing(cgroup, rows.filter(|row| row.limit.covers(device)))
    }

    pub fn state_of_job(&self, job: &JobRow) -> Cell<'static> {
        self.most_pressing(&job.id.cgroup, self.covering(job))
    }

    fn most_pressing(
        &self,
        cgroup: &str,
        rows: impl Iterator<Item = &'a LimitRow>,
    ) -> Cell<'static> {
        if self.is_paused(cgroup) {
            return LimitLabel::Paused.cell();
        }

        let mut nearest_restriction = None;
        let mut worst_of_rest = None;
        for row in rows {
            let label = LimitLabel::of(row);
            // A delay that has no counter to follow says nothing of how the sender is held.
            let is_blind_delay = row.limit.auto_send_delay && row.auto_delay_ns.is_none();
            if is_blind_delay && row.limit.bytes_per_second.is_none() {
                continue;
            }
            if row.limit.restricts() {
                nearest_restriction = Some(label);
            } else if label != LimitLabel::Starved {
                continue;
            }
            // A parent is unenforced for the sake of one sender, which must not mark the others:
            // only the nearest limit can say that.
            if label != LimitLabel::Unenforced {
                worst_of_rest = worst_of_rest.max(Some(label));
            }
        }
        let worst = nearest_restriction.max(worst_of_rest);
        worst.map_or(NO_VALUE, LimitLabel::cell)
    }
}
