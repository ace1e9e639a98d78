//! What a row on the screen stands for.

use std::hash::{BuildHasher, Hash};

use cordon_model::Snapshot;
use rustc_hash::FxBuildHasher;

use super::data_table::DataTable;
use super::panel::Panel;
use super::view::ViewData;

/// The same for a row in every snapshot. The cursor and the sparklines follow it.
pub type RowId = u64;

/// `kind` is unique to one implementation of [`Entity`], and `key` to one row of that kind.
pub fn row_id(kind: &'static str, key: impl Hash) -> RowId {
    FxBuildHasher.hash_one((kind, key))
}

/// The thing behind a row, such as a process or a limit. A job implements this for references to
/// the rows of its summary.
pub trait Entity {
    fn row_id(&self) -> RowId;

    /// The panels that `d` opens.
    fn details<'a>(&self, _data: &'a ViewData) -> Vec<Panel<'a>> {
        Vec::new()
    }

    /// Where Enter leads. With `None`, it opens the details.
    fn drill_down(&self) -> Option<DrillDown> {
        None
    }

    /// The filter matches this too, whether or not a column shows it.
    fn cgroup(&self) -> Option<&str> {
        None
    }

    /// And these, for which a column has no room.
    fn other_names(&self) -> Vec<&str> {
        Vec::new()
    }

    /// What `p` offers to do.
    fn pause_toggle(&self, _snapshot: &Snapshot) -> Option<PauseToggle> {
        None
    }
}

/// A row with nothing behind it, such as a total.
impl Entity for RowId {
    fn row_id(&self) -> RowId {
        *self
    }
}

/// Another list, narrowed to what belongs to one row.
pub struct DrillDown {
    /// The names of a registered view, and of one of its lists.
    pub view: &'static str,
    pub list: &'static str,
    /// Says what the list is narrowed to.
    pub labels: Vec<String>,
    /// Is shown in place of the list's own table.
    pub table: Box<dyn Fn(&ViewData) -> DataTable<'_>>,
}

/// A request to pause or resume a cgroup.
#[derive(Clone, PartialEq, Eq)]
pub struct PauseToggle {
    pub cgroup: String,
    /// What messages call it, since the path of a job's cgroup may not fit on a line.
    pub name: String,
    /// Whether it is to be paused afterwards.
    pub paused: bool,
}
