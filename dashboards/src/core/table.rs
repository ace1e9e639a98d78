//! Tables of finished text, for reports.
//!
//! A report shows exact figures in the snapshot's order. The monitor has a table of its own, which
//! keeps values as numbers so that it can sort them and shorten them to fit.

use comfy_table::{CellAlignment, presets};
use cordon_model::printable;
use serde::Serialize;

use crate::core::units::UNKNOWN;

/// As the most rows of a table: no bound.
pub const ALL_ROWS: usize = usize::MAX;

const COLUMN_GAP: u16 = 2;

/// The side of its column that a cell keeps to.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Align {
    Left,
    Right,
}

/// The first rows of one of a snapshot's lists, as text that is safe to show.
#[derive(Serialize)]
pub struct TextTable {
    title: &'static str,
    columns: Vec<Heading>,
    has_headings: bool,
    rows: Vec<Vec<String>>,
    /// How many rows the list has in all.
    total: usize,
}

#[derive(Serialize)]
struct Heading {
    name: &'static str,
    align: Align,
}

impl TextTable {
    /// Every cell is escaped here, so no table can carry a hostile name to the terminal.
    pub fn of<T, const N: usize>(
        title: &'static str,
        columns: [(&'static str, Align); N],
        items: &[T],
        most_rows: usize,
        cells: impl Fn(&T) -> [String; N],
    ) -> Self {
        let row = |item| cells(item).iter().map(|cell| printable(cell)).collect();
        Self {
            title,
            has_headings: columns.iter().any(|(name, _)| !name.is_empty()),
            columns: columns.map(|(name, align)| Heading { name, align }).into(),
            rows: items.iter().take(most_rows).map(row).collect(),
            total: items.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Drops the columns that have nothing known in them.
    pub fn without_empty_columns(mut self) -> Self {
        for index in (0..self.columns.len()).rev() {
            let is_empty = |row: &Vec<String>| matches!(row[index].as_str(), "" | UNKNOWN);
            if self.rows.iter().all(is_empty) {
                self.columns.remove(index);
                for row in &mut self.rows {
                    row.remove(index);
                }
            }
        }
        self
    }

    /// The table under its title, or `None` if it has no rows.
    pub fn to_text(&self) -> Option<String> {
        if self.rows.is_empty() {
            return None;
        }

        let mut grid = comfy_table::Table::new();
        grid.load_style(presets::NOTHING).add_rows(&self.rows);
        if self.has_headings {
            grid.set_header(self.columns.iter().map(|heading| heading.name));
        }
        for (column, heading) in grid.column_iter_mut().zip(&self.columns) {
            column.set_padding((COLUMN_GAP, 0));
            column.set_cell_alignment(match heading.align {
                Align::Left => CellAlignment::Left,
                Align::Right => CellAlignment::Right,
            });
        }

        let hidden = match self.total - self.rows.len() {
            0 => String::new(),
            hidden => format!(" ({hidden} more in --format json)"),
        };
        Some(format!("{}{hidden}\n{}\n", self.title, grid.trim_fmt()))
    }
}

pub fn process_name(comm: &str, exited: bool) -> String {
    if exited {
        format!("{comm} (exited)")
    } else {
        comm.to_owned()
    }
}

pub fn with_pid(comm: &str, pid: Option<u32>) -> String {
    match pid {
        Some(pid) => format!("{comm} ({pid})"),
        None => comm.into(),
    }
}

/// Joins the parts that are not empty.
pub fn join(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    parts.join(separator)
}
