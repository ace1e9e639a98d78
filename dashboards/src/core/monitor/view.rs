//! What a job gives the monitor to show, and what it reads to make that.

use cordon_model::Snapshot;

use super::data_table::DataTable;
use super::entity::Entity;
use super::history::Trends;
use super::panel::Panel;
use crate::core::dashboard::Dashboard;
use crate::core::units::{bit_rate, byte_rate};

/// So many views have a digit key. Tab reaches the rest.
pub(super) const DIGIT_KEYS: usize = 9;

/// One tab of the monitor.
pub struct View {
    pub name: &'static str,
    /// At least one. `v` switches between them.
    pub lists: &'static [ViewList],
    /// The panels above the list.
    pub above: fn(&ViewData) -> Vec<Panel<'_>>,
}

/// A table in which the user moves the cursor.
pub struct ViewList {
    pub name: &'static str,
    pub table: fn(&ViewData) -> DataTable<'_>,
    /// The panels below it, given the selected row.
    pub below: for<'a> fn(&'a ViewData, Option<&dyn Entity>) -> Vec<Panel<'a>>,
}

impl ViewList {
    /// A list with the selected row's details below it.
    pub const fn new(name: &'static str, table: fn(&ViewData) -> DataTable<'_>) -> Self {
        Self {
            name,
            table,
            below: |data, selected| match selected {
                Some(entity) => entity.details(data),
                None => Vec::new(),
            },
        }
    }
}

/// For a view with nothing above its list.
pub fn no_panels(_: &ViewData) -> Vec<Panel<'_>> {
    Vec::new()
}

/// All that a view reads.
pub struct ViewData {
    pub snapshot: Snapshot,
    pub trends: Trends,
    pub(super) rates_in_bytes: bool,
    pub(super) dashboards: &'static [Dashboard],
    /// Those of all the dashboards, in the order of their keys.
    pub(super) views: Vec<&'static View>,
}

impl ViewData {
    pub(super) fn new(dashboards: &'static [Dashboard]) -> Self {
        Self {
            snapshot: Snapshot::default(),
            trends: Trends::default(),
            rates_in_bytes: false,
            dashboards,
            views: dashboards
                .iter()
                .flat_map(|dashboard| dashboard.views)
                .collect(),
        }
    }

    /// In bits or bytes, as the user has chosen.
    pub fn rate(&self, bytes_per_second: f64) -> String {
        if self.rates_in_bytes {
            byte_rate(bytes_per_second)
        } else {
            bit_rate(bytes_per_second)
        }
    }

    /// The key that leads to the view of this name.
    pub fn key_of(&self, view: &str) -> String {
        match self.index_of(view).and_then(digit_key) {
            Some(digit) => digit.to_string(),
            None => "Tab".into(),
        }
    }

    pub(super) fn first_view_with_content(&self) -> Option<usize> {
        let mut dashboards = self.dashboards.iter();
        let first = dashboards.find(|dashboard| (dashboard.has_content)(&self.snapshot))?;
        self.index_of(first.views.first()?.name)
    }

    pub(super) fn index_of(&self, name: &str) -> Option<usize> {
        self.views.iter().position(|view| view.name == name)
    }
}

/// The key of the view at this index.
pub(super) fn digit_key(index: usize) -> Option<char> {
    ('1'..='9').nth(index)
}
