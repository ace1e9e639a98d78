//! A set of limits, and the cgroups that they match.

use cordon_model::cgroup_path::lineage;
use cordon_model::rdma::limit::{Enforce, Limit};
use rustc_hash::{FxHashMap, FxHashSet};

use super::patterns::CgroupPatterns;
use super::table::LimitTable;
use crate::core::file::{Origin, PolicyError, PolicyFile};

const MOST_LIMITS: usize = 10_000;
/// Patterns are compiled together, at a cost that grows with their number.
const MOST_WILDCARDS: usize = 1_000;

/// The cgroups that exist.
pub trait Hierarchy {
    fn children(&self, cgroup: &str) -> Vec<String>;
    /// Whether this user has a process anywhere in the cgroup's subtree.
    fn runs_user(&self, cgroup: &str, user: &str) -> bool;
}

/// The `[[limit]]` tables of a policy's files, in their order.
#[derive(Default)]
pub struct Policy {
    limits: Vec<Limit>,
    patterns: CgroupPatterns,
    /// Matches the cgroups that may have a match somewhere below them.
    ancestors: CgroupPatterns,
    has_auto_delay: bool,
}

/// A cgroup that a limit matches.
pub struct LimitMatch {
    pub cgroup: String,
    /// An index into [`Policy::limits`].
    pub limit: usize,
}

/// The patterns of the cgroups above those that a limit matches.
fn ancestors_of(limit: &Limit) -> impl Iterator<Item = &str> {
    lineage(&limit.cgroup).filter(|above| *above != limit.cgroup)
}

impl Policy {
    pub fn of(files: &[PolicyFile]) -> Result<Self, PolicyError> {
        let mut limits = Vec::new();
        let mut wildcards = 0;
        let mut last_origin = Origin::default();
        for file in files {
            for (origin, table) in file.tables::<LimitTable>(super::TABLES.name)? {
                let limit = table.into_limit(&origin)?;
                if limit.cgroup.contains('*') {
                    wildcards += 1;
                }
                limits.push(limit);
                if limits.len() > MOST_LIMITS || wildcards > MOST_WILDCARDS {
                    let message = format!(
                        "a policy may have at most {MOST_LIMITS} limits, \
                         {MOST_WILDCARDS} of them with `*`"
                    );
                    return Err(PolicyError { origin, message });
                }
                last_origin = origin;
            }
        }
        Self::new(limits).map_err(|_| PolicyError {
            origin: last_origin,
            message: "the patterns have too many `*`".into(),
        })
    }

    pub fn new(limits: Vec<Limit>) -> Result<Self, globset::Error> {
        let ancestors: FxHashSet<&str> = limits.iter().flat_map(ancestors_of).collect();
        Ok(Self {
            ancestors: CgroupPatterns::new(ancestors.into_iter())?,
            patterns: CgroupPatterns::new(limits.iter().map(|limit| limit.cgroup.as_str()))?,
            has_auto_delay: limits.iter().any(|limit| limit.auto_send_delay),
            limits,
        })
    }

    pub fn limits(&self) -> &[Limit] {
        &self.limits
    }

    /// Whether a limit that is enforced in this way can hold a sender back.
    pub fn has(&self, enforce: Enforce) -> bool {
        self.limits
            .iter()
            .any(|limit| limit.enforce == enforce && limit.restricts())
    }

    /// Whether a limit has `send_delay = "auto"`, if only to observe.
    pub fn has_auto_delay(&self) -> bool {
        self.has_auto_delay
    }

    pub fn has_guarantee(&self) -> bool {
        let mut limits = self.limits.iter();
        limits.any(|limit| limit.min_bytes_per_second.is_some())
    }

    /// The indexes of the limits whose patterns match a cgroup, whoever runs in it.
    pub(super) fn matching(&self, cgroup: &str) -> Vec<usize> {
        self.patterns.matching(cgroup)
    }

    /// The limits that match this very cgroup, in the order of the files, each with its index.
    pub fn at(&self, cgroup: &str, hierarchy: &dyn Hierarchy) -> Vec<(usize, &Limit)> {
        let has_its_user = |limit: &Limit| match &limit.user {
            Some(user) => hierarchy.runs_user(cgroup, user),
            None => true,
        };
        let indexes = self.patterns.matching(cgroup).into_iter();
        indexes
            .map(|index| (index, &self.limits[index]))
            .filter(|(_, limit)| has_its_user(limit))
            .collect()
    }

    /// Whether a strict limit covers a sender in this cgroup.
    pub fn is_strict(&self, cgroup: &str, device: &str, hierarchy: &dyn Hierarchy) -> bool {
        let mut limits = lineage(cgroup).flat_map(|above| self.at(above, hierarchy));
        limits.any(|(_, limit)| {
            limit.enforce == Enforce::Strict && limit.restricts() && limit.covers(device)
        })
    }

    /// Every match among the cgroups that exist.
    pub fn expand(&self, hierarchy: &dyn Hierarchy) -> Vec<LimitMatch> {
        let mut matches = Vec::new();
        let mut pending = vec!["/".to_owned()];
        while let Some(cgroup) = pending.pop() {
            for (limit, _) in self.at(&cgroup, hierarchy) {
                let cgroup = cgroup.clone();
                matches.push(LimitMatch { cgroup, limit });
            }
            if !self.ancestors.matching(&cgroup).is_empty() {
                pending.extend(hierarchy.children(&cgroup));
            }
        }
        matches
    }

    /// What is allowed, but unlikely to be meant. `matches` comes from [`expand`](Self::expand).
    pub fn warnings(&self, matches: &[LimitMatch]) -> Vec<String> {
        let matched: FxHashSet<usize> = matches.iter().map(|matched| matched.limit).collect();
        // Siblings have the same answer, and a policy may have thousands of them.
        let mut tightest_by_parent = FxHashMap::default();

        let mut warnings = Vec::new();
        for (index, limit) in self.limits.iter().enumerate() {
            let mut warn = |text: &str| {
                warnings.push(format!("{}: {} {text}", limit.origin, limit.cgroup));
            };
            if !matched.contains(&index) {
                warn("matches nothing now; the limit applies once a cgroup does");
            }

            let tightest = *tightest_by_parent
                .entry((ancestors_of(limit).last(), &limit.device))
                .or_insert_with(|| self.tightest_above(limit));
            if let Some(parent) = tightest
                && limit.bytes_per_second > parent.bytes_per_second
            {
                warn(&format!(
                    "has a rate above that of its parent {} ({}), which binds first",
                    parent.cgroup, parent.origin
                ));
            }

            if limit.bytes_per_second.is_some()
                && limit.per_process_bytes_per_second > limit.bytes_per_second
            {
                warn("has a per_process above its rate, which binds first");
            }
        }
        warnings
    }

    /// The enforced limit with the lowest rate that covers all that `child` does. The child's own
    /// `*` is taken as a letter, which only another `*` matches.
    fn tightest_above(&self, child: &Limit) -> Option<&Limit> {
        let covers_child = |parent: &Limit| match &child.device {
            Some(name) => parent.covers(name),
            None => parent.device.is_none(),
        };
        let (_, tightest) = ancestors_of(child)
            .flat_map(|above| self.patterns.matching(above))
            .map(|index| &self.limits[index])
            .filter(|parent| parent.enforce != Enforce::Observe && covers_child(parent))
            .filter_map(|parent| Some((parent.bytes_per_second?, parent)))
            .min_by(|(rate, _), (other, _)| rate.total_cmp(other))?;
        Some(tightest)
    }
}
