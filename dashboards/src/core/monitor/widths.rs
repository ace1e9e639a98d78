//! Chooses which of a table's columns to draw, and how wide.
//!
//! Every column starts at the least width that it can use. Optional columns that hold no value at
//! all are left out, and then others, highest drop rank first, until the rest fit. The room that is
//! left goes to text, so that names are cut as little as they can be, and only then to bars and
//! sparklines. A number's width is fixed, so that the table holds still while its figures change.

use cordon_model::printable;
use ratatui::text::Span;

use super::data_table::{Cell, ColumnKind, DataColumn, DataRow, DataTable};

/// Between two columns.
pub const GAP: usize = 2;
/// Of the percentage after a bar.
pub const PERCENT_WIDTH: usize = 5;

/// Text is cut down to this before a column is given up.
const NARROWEST_TEXT: usize = 17;
const COUNT_WIDTH: usize = 6;
const SHORT_TIME_WIDTH: usize = 8;
const QUANTITY_WIDTH: usize = 10;
const RATE_WIDTH: usize = 12;
const NARROWEST_CHART: usize = 8;
const WIDEST_BAR: usize = 30;
const WIDEST_TREND: usize = 40;

/// A column that is to be drawn.
pub struct FittedColumn {
    /// Among the table's columns.
    pub index: usize,
    pub width: usize,
    widest: usize,
    kind: ColumnKind,
    drop_rank: Option<u8>,
}

pub fn fit(table: &DataTable, shown: &[DataRow], room: usize) -> Vec<FittedColumn> {
    let mut columns: Vec<_> = (0..table.columns.len())
        .map(|index| narrowest(table, shown, index))
        .collect();

    columns.retain(|column| {
        let has_value = |row: &DataRow| !row.cells[column.index].is_unknown();
        column.drop_rank.is_none()
            || column.kind == ColumnKind::Trend
            || table.rows.iter().any(has_value)
    });
    while total_width(&columns) > room
        && let Some(position) = first_to_drop(&columns)
    {
        columns.remove(position);
    }

    let spare = room.saturating_sub(total_width(&columns));
    let spare = widen(&mut columns, spare, ColumnKind::is_text);
    widen(&mut columns, spare, |kind| !kind.is_text());
    columns
}

fn narrowest(table: &DataTable, shown: &[DataRow], index: usize) -> FittedColumn {
    let DataColumn {
        heading,
        kind,
        mut drop_rank,
    } = table.columns[index];
    let longest_cell = || {
        let widths = shown.iter().map(|row| cell_width(&row.cells[index]));
        widths.max().unwrap_or(0)
    };
    let fixed = |width| width..=width;
    let usable = match kind {
        ColumnKind::Text | ColumnKind::Path => {
            let longest = longest_cell();
            longest.min(NARROWEST_TEXT)..=longest
        }
        ColumnKind::Id => fixed(longest_cell()),
        ColumnKind::Count | ColumnKind::Share => fixed(COUNT_WIDTH),
        ColumnKind::Bytes | ColumnKind::Time => fixed(QUANTITY_WIDTH),
        ColumnKind::ShortTime => fixed(SHORT_TIME_WIDTH),
        ColumnKind::ByteRate => fixed(RATE_WIDTH),
        ColumnKind::Bar | ColumnKind::Gauge => {
            NARROWEST_CHART + PERCENT_WIDTH..=WIDEST_BAR + PERCENT_WIDTH
        }
        ColumnKind::Trend => NARROWEST_CHART..=WIDEST_TREND,
    };

    // The column that the table is sorted by has an arrow, and always stays.
    let mut heading_width = heading.len();
    if table.is_sorted_by(index) {
        heading_width += 1;
        drop_rank = None;
    }

    FittedColumn {
        index,
        width: heading_width.max(*usable.start()),
        widest: *usable.end(),
        kind,
        drop_rank,
    }
}

fn cell_width(cell: &Cell) -> usize {
    match cell {
        Cell::Text(text, _) => Span::raw(printable(text)).width(),
        Cell::Number(Some(id)) => (*id as u64).to_string().len(),
        Cell::Number(None) => 1,
    }
}

fn total_width(columns: &[FittedColumn]) -> usize {
    let with_gaps: usize = columns.iter().map(|column| column.width + GAP).sum();
    with_gaps.saturating_sub(GAP)
}

fn first_to_drop(columns: &[FittedColumn]) -> Option<usize> {
    (0..columns.len())
        .filter(|position| columns[*position].drop_rank.is_some())
        .max_by_key(|position| columns[*position].drop_rank)
}

/// Shares spare room evenly among the columns of some kinds, and returns what they cannot use.
fn widen(
    columns: &mut [FittedColumn],
    mut spare: usize,
    takes_part: fn(ColumnKind) -> bool,
) -> usize {
    while spare > 0 {
        let narrowest = columns
            .iter_mut()
            .filter(|column| takes_part(column.kind) && column.width < column.widest)
            .min_by_key(|column| column.width);
        let Some(column) = narrowest else {
            break;
        };
        column.width += 1;
        spare -= 1;
    }
    spare
}
