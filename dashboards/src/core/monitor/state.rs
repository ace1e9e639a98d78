//! What the monitor shows, and where the user is in it.

use std::ops::Range;
use std::time::Duration;

use cordon_model::Snapshot;
use ratatui::layout::Rect;

use super::data_table::{DataTable, SortOrder};
use super::entity::{DrillDown, Entity, PauseToggle, RowId};
use super::history::TrendSamples;
use super::view::{View, ViewData};
use crate::core::dashboard::Dashboard;

/// Which list is open, and the user's choices in it.
#[derive(Default)]
pub(super) struct OpenList {
    pub view: usize,
    pub list: usize,
    pub narrowed: Option<DrillDown>,
    /// `None` is the table's own.
    pub order: Option<SortOrder>,
    pub filter: String,
    /// Until the user picks a row, the cursor stays at the top.
    pub picked: Option<RowId>,
    pub cursor: usize,
    pub first_shown: usize,
}

impl OpenList {
    /// Its rows as they are shown. The cursor follows the picked row to wherever that now is.
    pub fn table<'a>(&mut self, data: &'a ViewData) -> DataTable<'a> {
        let mut table = match &self.narrowed {
            Some(narrowed) => (narrowed.table)(data),
            None => (data.views[self.view].lists[self.list].table)(data),
        };
        table.order = self.order.or(table.order);
        table.filter(&self.filter);
        table.sort();

        let last_row = table.rows.len().saturating_sub(1);
        self.cursor = self
            .find_picked(&table)
            .unwrap_or(self.cursor)
            .min(last_row);
        table
    }

    fn find_picked(&self, table: &DataTable) -> Option<usize> {
        let picked = self.picked?;
        let under_cursor = table.rows.get(self.cursor);
        if under_cursor.is_some_and(|row| row.entity.row_id() == picked) {
            return Some(self.cursor);
        }
        table
            .rows
            .iter()
            .position(|row| row.entity.row_id() == picked)
    }

    /// Moves the cursor to this row or the last, and returns what that stands for.
    pub fn pick<'a>(&mut self, row: usize, data: &'a ViewData) -> Option<Box<dyn Entity + 'a>> {
        let rows = self.table(data).rows;
        self.cursor = row.min(rows.len().saturating_sub(1));
        let entity = rows.into_iter().nth(self.cursor).map(|row| row.entity);
        self.picked = entity.as_ref().map(|entity| entity.row_id());
        entity
    }

    pub fn return_to_top(&mut self) {
        self.cursor = 0;
        self.picked = None;
    }
}

/// What the next key means.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) enum InputMode {
    #[default]
    Browsing,
    Filtering,
    Help,
    /// The selected row's details fill the screen, scrolled by so many lines.
    Details {
        scroll: u16,
    },
    Confirming(PauseToggle),
}

/// How the snapshots follow each other.
#[derive(Clone, Copy)]
pub(super) enum FeedTiming {
    Starting,
    Live {
        every: Duration,
    },
    /// While it is seeking, `second` is the one that is wanted, and an earlier frame is shown.
    Replay {
        second: u64,
        seconds: u64,
        is_seeking: bool,
    },
}

/// Who has decided which view is open.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ViewChoice {
    /// Nobody, since there has been no snapshot.
    Pending,
    /// The monitor, and it found nothing to show.
    Fallback,
    /// The monitor, for what the view has to show.
    Content,
    User,
}

/// What a key asks for that only the feed can do.
pub enum FeedRequest {
    SetPaused(PauseToggle),
    /// To this second of a recording.
    Seek(u64),
}

/// Where the last frame put the things that can be clicked.
#[derive(Default)]
pub(super) struct ClickAreas {
    pub views: Vec<Rect>,
    pub lists: Vec<Rect>,
    /// The headings, and the rows below them.
    pub table: Rect,
    pub columns: Vec<DrawnColumn>,
}

/// Where on the screen one of a table's columns is.
pub(super) struct DrawnColumn {
    pub index: usize,
    pub span: Range<u16>,
}

/// The whole state of the monitor.
pub struct Monitor {
    pub(super) data: ViewData,
    pub(super) open: OpenList,
    pub(super) view_choice: ViewChoice,
    /// The lists that were drilled down from.
    pub(super) back_stack: Vec<OpenList>,
    pub(super) mode: InputMode,
    pub(super) timing: FeedTiming,
    pub(super) click_areas: ClickAreas,
    pub(super) refresh_error: Option<String>,
    /// Stays in the footer until the next key.
    pub(super) notice: Option<String>,
    /// Why `p` cannot work.
    pub(super) pause_obstacle: Option<String>,
    pub(super) frozen: bool,
    pub(super) no_color: bool,
    pub(super) quit: bool,
}

impl Monitor {
    /// The dashboards must have a view between them.
    pub fn new(dashboards: &'static [Dashboard]) -> Self {
        Self {
            data: ViewData::new(dashboards),
            open: OpenList::default(),
            view_choice: ViewChoice::Pending,
            back_stack: Vec::new(),
            mode: InputMode::Browsing,
            timing: FeedTiming::Starting,
            click_areas: ClickAreas::default(),
            refresh_error: None,
            notice: None,
            pause_obstacle: None,
            frozen: false,
            no_color: false,
            quit: false,
        }
    }

    /// Takes the next snapshot. An error is shown over the last good one.
    pub fn update(&mut self, refreshed: Result<Snapshot, String>) {
        if let Ok(snapshot) = &refreshed {
            let samples = TrendSamples::of(snapshot, self.data.dashboards);
            self.data.trends.add_round(&samples);
        }
        self.show_snapshot(refreshed);
    }

    /// Leaves the sparklines as they are.
    pub(super) fn show_snapshot(&mut self, refreshed: Result<Snapshot, String>) {
        match refreshed {
            Ok(snapshot) => {
                self.refresh_error = None;
                self.data.snapshot = snapshot;
                self.open_view_with_content();
            }
            Err(error) => self.refresh_error = Some(error),
        }
    }

    /// Until the user acts, the first view that has something to show is open. It gives way only to
    /// an earlier one, so that the screen does not go to and fro as senders come and go.
    fn open_view_with_content(&mut self) {
        match (self.view_choice, self.data.first_view_with_content()) {
            (ViewChoice::User, _) => {}
            (ViewChoice::Content, Some(view)) => self.open.view = self.open.view.min(view),
            (_, Some(view)) => {
                self.open.view = view;
                self.view_choice = ViewChoice::Content;
            }
            (ViewChoice::Pending, None) => self.view_choice = ViewChoice::Fallback,
            (_, None) => {}
        }
    }

    pub(super) fn view(&self) -> &'static View {
        self.data.views[self.open.view]
    }
}
