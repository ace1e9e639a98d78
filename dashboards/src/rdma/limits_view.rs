//! The monitor's view of the tree of limited and paused cgroups.

use cordon_model::Snapshot;
use cordon_model::cgroup_path::is_within;
use cordon_model::rdma::Summary;
use cordon_model::rdma::limit::{Enforcement, LimitRow, Pause};

use super::job_cells;
use super::limit_index::{LimitIndex, LimitLabel};
use super::limit_tables::{GUARANTEE_MISSED, function_rates, level_names, present_terms};
use super::narrowing::Narrowing;
use super::traffic_view::senders_of;
use crate::core::monitor::data_table::{ColumnKind::*, *};
use crate::core::monitor::entity::{DrillDown, Entity, PauseToggle, RowId, row_id};
use crate::core::monitor::panel::{Panel, facts};
use crate::core::monitor::view::{View, ViewData, ViewList, no_panels};
use crate::core::units::{nonzero, size, time};

pub const VIEW: View = View {
    name: "Limits",
    lists: &[ViewList::new("Cgroups", tree)],
    above: no_panels,
};

/// A limit, or the pause of a cgroup that has no limit.
enum TreeNode<'a> {
    Limit(&'a LimitRow),
    Pause(&'a Pause),
}

impl<'a> TreeNode<'a> {
    fn cgroup(&self) -> &'a str {
        match self {
            Self::Limit(row) => &row.limit.cgroup,
            Self::Pause(pause) => &pause.cgroup,
        }
    }

    /// Each cgroup's children follow it at once.
    fn all(summary: &'a Summary) -> Vec<Self> {
        let has_limit = |cgroup| summary.limits.iter().any(|row| row.limit.cgroup == cgroup);
        let pauses = summary
            .pauses
            .iter()
            .filter(|pause| !has_limit(pause.cgroup.as_str()));

        let mut nodes: Vec<_> = summary.limits.iter().map(Self::Limit).collect();
        nodes.extend(pauses.map(Self::Pause));
        nodes.sort_by(|a, b| a.cgroup().split('/').cmp(b.cgroup().split('/')));
        nodes
    }
}

fn tree(data: &ViewData) -> DataTable<'_> {
    let summary = &data.snapshot.rdma;
    let index = LimitIndex::of(summary);
    let mut table = TableBuilder::new([
        column("cgroup", Text),
        column("used", ByteRate),
        column("of limit", Gauge).drop_rank(2),
        column("limit", ByteRate),
        column("trend", Trend).drop_rank(5),
        column("state", Text),
        column("throttled", Time).drop_rank(3),
        column("by", Text).drop_rank(1),
        column("terms", Text).drop_rank(4),
    ]);

    let mut ancestors: Vec<&str> = Vec::new();
    for node in TreeNode::all(summary) {
        let cgroup = node.cgroup();
        ancestors.retain(|above| *above != cgroup && is_within(cgroup, above));
        let name = branch(cgroup, &ancestors);
        ancestors.push(cgroup);

        match node {
            TreeNode::Limit(row) => {
                let used = row.used_bytes_per_second;
                let limit = row.limit.bytes_per_second;
                let state = if index.is_paused(cgroup) {
                    LimitLabel::Paused
                } else {
                    LimitLabel::of(row)
                };
                let cells = [
                    name,
                    number(used),
                    number(used.zip(limit).map(|(used, limit)| used / limit)),
                    number(limit),
                    NO_VALUE,
                    state.cell(),
                    whole(nonzero(row.throttled_ns)),
                    text(level_names(&row.enforced_by)),
                    text(present_terms(row)),
                ];
                table.push(row, cells);
            }
            TreeNode::Pause(pause) => {
                let state = LimitLabel::Paused.cell();
                let cells = padded([name, NO_VALUE, NO_VALUE, NO_VALUE, NO_VALUE, state]);
                table.push(pause, cells);
            }
        }
    }
    table.build_or(
        "no limit is in force; start the daemon with --policy FILE, which `cordon policy suggest` \
         can write",
    )
}

/// A cgroup's name as it is drawn under the nearest of its ancestors.
fn branch<'a>(cgroup: &'a str, ancestors: &[&str]) -> Cell<'a> {
    let Some((parent, higher)) = ancestors.split_last() else {
        return text(cgroup);
    };
    let indent = "  ".repeat(higher.len());
    let relative = cgroup[parent.len()..].trim_start_matches('/');
    text(format!("{indent}└ {relative}"))
}

/// Resumes the cgroup if it is paused, and otherwise pauses it.
pub fn toggle_pause(cgroup: &str, snapshot: &Snapshot) -> PauseToggle {
    let pauses = &snapshot.rdma.pauses;
    PauseToggle {
        cgroup: cgroup.into(),
        name: job_cells::cgroup_label(cgroup),
        paused: !pauses.iter().any(|pause| pause.cgroup == cgroup),
    }
}

impl Entity for &LimitRow {
    fn row_id(&self) -> RowId {
        let limit = &self.limit;
        row_id("limit", (&limit.cgroup, &limit.device, &limit.origin))
    }

    fn details<'a>(&self, data: &'a ViewData) -> Vec<Panel<'a>> {
        let cgroup = &self.limit.cgroup;
        let pauses = &data.snapshot.rdma.pauses;
        let pause = pauses.iter().find(|pause| is_within(cgroup, &pause.cgroup));
        let escaping = self.unenforced_bytes_per_second.filter(|rate| *rate > 0.0);
        let is_enforced = self.enforcement != Enforcement::Unenforced;
        let enforced_by = is_enforced.then(|| level_names(&self.enforced_by));
        let reason_label = if is_enforced { "note" } else { "unenforced" };
        let throttled = format!("{}, summed over its threads", time(self.throttled_ns));
        let guarantee = self
            .guarantee_met
            .map(|is_met| if is_met { "met" } else { GUARANTEE_MISSED });
        let rule = format!("{} at {}", self.pattern, self.limit.origin);

        let lines = facts([
            ("paused", pause.map(pause_terms)),
            (reason_label, self.reason.clone()),
            ("escaping", escaping.map(|rate| data.rate(rate))),
            ("guarantee", guarantee.map(String::from)),
            ("enforced by", enforced_by),
            ("functions", Some(function_rates(self))),
            ("throttled", Some(throttled)),
            ("would hold", self.would_hold_bytes.map(size)),
            ("terms", Some(present_terms(self))),
            ("rule", Some(rule)),
        ]);
        vec![Panel::lines(cgroup, lines)]
    }

    fn drill_down(&self) -> Option<DrillDown> {
        Some(senders_of(Narrowing::Subtree(self.limit.cgroup.clone())))
    }

    fn cgroup(&self) -> Option<&str> {
        Some(&self.limit.cgroup)
    }

    fn pause_toggle(&self, snapshot: &Snapshot) -> Option<PauseToggle> {
        Some(toggle_pause(&self.limit.cgroup, snapshot))
    }
}

impl Entity for &Pause {
    fn row_id(&self) -> RowId {
        row_id("pause", &self.cgroup)
    }

    fn details<'a>(&self, _: &'a ViewData) -> Vec<Panel<'a>> {
        let lines = facts([("paused", Some(pause_terms(self)))]);
        vec![Panel::lines(&self.cgroup, lines)]
    }

    fn drill_down(&self) -> Option<DrillDown> {
        Some(senders_of(Narrowing::Subtree(self.cgroup.clone())))
    }

    fn cgroup(&self) -> Option<&str> {
        Some(&self.cgroup)
    }

    fn pause_toggle(&self, snapshot: &Snapshot) -> Option<PauseToggle> {
        Some(toggle_pause(&self.cgroup, snapshot))
    }
}

pub fn pause_terms(pause: &Pause) -> String {
    let end = match pause.remaining_ns {
        Some(left_ns) => format!("for {} more", time(left_ns)),
        None => "until it is resumed".into(),
    };
    match &pause.reason {
        Some(reason) => format!("{end}, but not held: {reason}"),
        None if pause.enforced_by.is_empty() => end,
        None => format!("{end}, by {}", level_names(&pause.enforced_by)),
    }
}
