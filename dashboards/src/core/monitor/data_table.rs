//! A table of values, which is sorted and filtered before any of it is turned into text.

use std::borrow::Cow;
use std::cmp::Ordering;

use ratatui::style::Style;

use super::entity::Entity;

/// How a column's cells are shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ColumnKind {
    /// When cut, it keeps its start.
    Text,
    /// When cut, it keeps its end.
    Path,
    /// A number that names something.
    Id,
    Count,
    Bytes,
    ByteRate,
    Time,
    /// A time that is seldom over a second, in a narrower column.
    ShortTime,
    /// From 0 to 1, as a percentage.
    Share,
    /// From 0 to 1, as a bar.
    Bar,
    /// A bar that warns as it fills.
    Gauge,
    /// The sparkline of the row's entity. Its cells hold [`NO_VALUE`].
    Trend,
}

impl ColumnKind {
    pub(super) fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Path)
    }
}

/// One column of a [`DataTable`].
#[derive(Clone, Copy)]
pub struct DataColumn {
    pub(super) heading: &'static str,
    pub(super) kind: ColumnKind,
    pub(super) drop_rank: Option<u8>,
}

/// A column that is always shown.
pub const fn column(heading: &'static str, kind: ColumnKind) -> DataColumn {
    DataColumn {
        heading,
        kind,
        drop_rank: None,
    }
}

impl DataColumn {
    /// Lets a narrow screen leave the column out. The highest rank goes first.
    pub const fn drop_rank(mut self, rank: u8) -> Self {
        self.drop_rank = Some(rank);
        self
    }
}

/// One value of a row.
pub enum Cell<'a> {
    /// Untrusted, until it is drawn.
    Text(Cow<'a, str>, Style),
    Number(Option<f64>),
}

pub const NO_VALUE: Cell = Cell::Number(None);

impl Cell<'_> {
    pub(super) fn is_unknown(&self) -> bool {
        matches!(self, Self::Number(None))
    }
}

pub fn text<'a>(text: impl Into<Cow<'a, str>>) -> Cell<'a> {
    styled(text, Style::new())
}

pub fn styled<'a>(text: impl Into<Cow<'a, str>>, style: Style) -> Cell<'a> {
    Cell::Text(text.into(), style)
}

pub fn maybe_text<'a>(known: Option<impl Into<Cow<'a, str>>>) -> Cell<'a> {
    known.map_or(NO_VALUE, text)
}

pub fn number(number: impl Into<Option<f64>>) -> Cell<'static> {
    Cell::Number(number.into())
}

pub fn whole(number: impl Into<Option<u64>>) -> Cell<'static> {
    Cell::Number(number.into().map(|number| number as f64))
}

pub fn id(id: impl Into<Option<u32>>) -> Cell<'static> {
    Cell::Number(id.into().map(f64::from))
}

/// A row that has only its first cells. The rest are unknown.
pub fn padded<'a, const N: usize>(first: impl IntoIterator<Item = Cell<'a>>) -> [Cell<'a>; N] {
    let mut first = first.into_iter();
    std::array::from_fn(|_| first.next().unwrap_or(NO_VALUE))
}

pub(super) struct DataRow<'a> {
    pub entity: Box<dyn Entity + 'a>,
    pub cells: Vec<Cell<'a>>,
}

/// Numbers come highest first and text from A, unless reversed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct SortOrder {
    pub column: usize,
    pub reversed: bool,
}

/// The rows of a list or a panel, for one frame.
pub struct DataTable<'a> {
    pub(super) columns: Vec<DataColumn>,
    pub(super) rows: Vec<DataRow<'a>>,
    pub(super) order: Option<SortOrder>,
    pub(super) why_empty: String,
}

/// Gathers rows that have a cell for each of `N` columns, which the compiler checks.
pub struct TableBuilder<'a, const N: usize> {
    table: DataTable<'a>,
}

impl<'a, const N: usize> TableBuilder<'a, N> {
    pub fn new(columns: [DataColumn; N]) -> Self {
        let table = DataTable {
            columns: columns.into(),
            rows: Vec::new(),
            order: None,
            why_empty: String::new(),
        };
        Self { table }
    }

    pub fn push(&mut self, entity: impl Entity + 'a, cells: [Cell<'a>; N]) {
        self.table.rows.push(DataRow {
            entity: Box::new(entity),
            cells: cells.into(),
        });
    }

    /// The order that holds until the user chooses another.
    pub fn sorted_by(mut self, heading: &str) -> Self {
        let columns = &self.table.columns;
        let column = columns.iter().position(|column| column.heading == heading);
        self.table.order = column.map(|column| SortOrder {
            column,
            reversed: false,
        });
        self
    }

    pub fn build(self) -> DataTable<'a> {
        self.table
    }

    /// With no rows, the table shows `why_empty`: the reason, and what to do about it.
    pub fn build_or(mut self, why_empty: impl Into<String>) -> DataTable<'a> {
        self.table.why_empty = why_empty.into();
        self.table
    }
}

impl DataTable<'_> {
    pub(super) fn is_sorted_by(&self, column: usize) -> bool {
        self.order.is_some_and(|order| order.column == column)
    }

    pub(super) fn can_sort_by(&self, column: usize) -> bool {
        self.columns
            .get(column)
            .is_some_and(|column| column.kind != ColumnKind::Trend)
    }

    /// Keeps the rows that have these letters in a name or an id, in either case, or in their
    /// cgroup's path or their other names.
    pub(super) fn filter(&mut self, letters: &str) {
        if letters.is_empty() || self.rows.is_empty() {
            return;
        }

        let wanted = letters.to_lowercase();
        let has_letters = |text: &str| text.to_lowercase().contains(&wanted);
        let cell_matches = |cell: &Cell, column: &DataColumn| match cell {
            Cell::Text(text, _) => has_letters(text),
            Cell::Number(Some(id)) if column.kind == ColumnKind::Id => {
                (*id as u64).to_string().contains(&wanted)
            }
            Cell::Number(_) => false,
        };
        self.rows.retain(|row| {
            let mut cells = row.cells.iter().zip(&self.columns);
            row.entity
                .cgroup()
                .is_some_and(|path| path.contains(letters))
                || cells.any(|(cell, column)| cell_matches(cell, column))
                || row.entity.other_names().into_iter().any(has_letters)
        });
        self.why_empty = "nothing matches the filter; Esc clears it".into();
    }

    /// Equal rows keep the snapshot's order, which is by their totals. Unknown values come last.
    pub(super) fn sort(&mut self) {
        let Some(SortOrder { column, reversed }) = self.order else {
            return;
        };
        let directed = |ordering: Ordering| {
            if reversed {
                ordering.reverse()
            } else {
                ordering
            }
        };
        self.rows
            .sort_by(|a, b| match (&a.cells[column], &b.cells[column]) {
                (Cell::Text(a, _), Cell::Text(b, _)) => directed(a.cmp(b)),
                (Cell::Number(Some(a)), Cell::Number(Some(b))) => directed(b.total_cmp(a)),
                (a, b) => a.is_unknown().cmp(&b.is_unknown()),
            });
    }
}
