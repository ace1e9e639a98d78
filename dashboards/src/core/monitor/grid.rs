//! Draws the visible rows of a table, with as many of its columns as fit.

use cordon_model::printable;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Widget, Wrap};

use super::data_table::{Cell, ColumnKind, DataColumn, DataRow, DataTable};
use super::state::DrawnColumn;
use super::style::{ACCENT, BAD, BAR, FAINT, GOOD, NOTABLE, SELECTED};
use super::view::ViewData;
use super::widths::{FittedColumn, GAP, PERCENT_WIDTH, fit};
use crate::core::units::{UNKNOWN, percent, scaled, size, time};

pub const HEADING_LINES: usize = 1;

/// The shares from which a gauge changes its colour.
const NEARLY_FULL: f64 = 0.9;
const OVERFULL: f64 = 1.1;
/// The most that fits after a bar.
const HIGHEST_PERCENT: f64 = 9999.0;

/// Draws the rows from `first` on, and returns where each column went.
pub fn draw(
    table: &DataTable,
    data: &ViewData,
    first: usize,
    selected: Option<usize>,
    area: Rect,
    buffer: &mut Buffer,
) -> Vec<DrawnColumn> {
    if table.rows.is_empty() {
        let reason = Paragraph::new(sentence(&table.why_empty)).wrap(Wrap { trim: true });
        reason.render(area, buffer);
        return Vec::new();
    }
    if area.is_empty() {
        return Vec::new();
    }

    let from_first = table.rows.get(first..).unwrap_or_default();
    let page = usize::from(area.height) - HEADING_LINES;
    let shown = &from_first[..from_first.len().min(page)];

    let mut drawn = Vec::new();
    let mut x = area.x;
    for FittedColumn { index, width, .. } in fit(table, shown, area.width.into()) {
        let kind = table.columns[index].kind;
        let mut lines = vec![heading(table, index)];
        lines.extend(
            shown
                .iter()
                .map(|row| content(row, index, kind, width, data)),
        );
        for (y, line) in (area.y..area.bottom()).zip(lines) {
            let cell_area = Rect::new(x, y, width as u16, 1).intersection(area);
            aligned(line, kind).render(cell_area, buffer);
        }

        let span = x..x.saturating_add(width as u16);
        drawn.push(DrawnColumn { index, span });
        x = x.saturating_add((width + GAP) as u16);
    }

    if let Some(selected) = selected
        && (first..first + shown.len()).contains(&selected)
    {
        let y = area.y + (HEADING_LINES + selected - first) as u16;
        highlight(Rect::new(area.x, y, area.width, 1), buffer);
    }
    drawn
}

fn heading(table: &DataTable, index: usize) -> Line<'static> {
    let DataColumn { heading, kind, .. } = table.columns[index];
    match table.order {
        Some(order) if order.column == index => {
            let is_descending = order.reversed == kind.is_text();
            let arrow = if is_descending { '▾' } else { '▴' };
            Line::styled(format!("{heading}{arrow}"), ACCENT.bold())
        }
        _ => Line::styled(heading, Style::new().bold()),
    }
}

/// Its text gets colours of its own, which read on a light terminal too.
fn highlight(row: Rect, buffer: &mut Buffer) {
    for position in row.positions() {
        let cell = &mut buffer[position];
        cell.bg = SELECTED;
        cell.fg = match cell.fg {
            Color::Reset => Color::White,
            Color::DarkGray => Color::Gray,
            other => other,
        };
    }
}

fn sentence(clause: &str) -> String {
    let mut text = printable(clause) + ".";
    if let Some(first_letter) = text.get_mut(..1) {
        first_letter.make_ascii_uppercase();
    }
    text
}

fn aligned(line: Line, kind: ColumnKind) -> Line {
    let is_chart = matches!(
        kind,
        ColumnKind::Bar | ColumnKind::Gauge | ColumnKind::Trend
    );
    if kind.is_text() || is_chart {
        line
    } else {
        line.right_aligned()
    }
}

fn content(
    row: &DataRow,
    index: usize,
    kind: ColumnKind,
    width: usize,
    data: &ViewData,
) -> Line<'static> {
    if kind == ColumnKind::Trend {
        return Line::styled(data.trends.sparkline(row.entity.row_id(), width), BAR);
    }
    let value = match &row.cells[index] {
        Cell::Text(text, style) => {
            return Span::styled(cut(printable(text), width, kind), *style).into();
        }
        Cell::Number(None) => return Span::styled(UNKNOWN, FAINT).into(),
        Cell::Number(Some(value)) => *value,
    };
    match kind {
        ColumnKind::Bar => bar(value, BAR, width),
        ColumnKind::Gauge => bar(value, gauge_style(value), width),
        ColumnKind::Count => scaled(value, "").into(),
        ColumnKind::Bytes => size(value as u64).into(),
        ColumnKind::ByteRate => data.rate(value).into(),
        ColumnKind::Time | ColumnKind::ShortTime => time(value as u64).into(),
        ColumnKind::Share => percent(value).into(),
        _ => format!("{value:.0}").into(),
    }
}

fn gauge_style(share: f64) -> Style {
    match share {
        OVERFULL.. => BAD,
        NEARLY_FULL.. => NOTABLE,
        _ => GOOD,
    }
}

fn bar(share: f64, style: Style, width: usize) -> Line<'static> {
    let cells = width.saturating_sub(PERCENT_WIDTH);
    let mut full = (share * cells as f64).round() as usize;
    // Anything above 0 shows.
    if share > 0.0 {
        full = full.max(1);
    }
    let full = full.min(cells);

    Line::from(vec![
        Span::styled("■".repeat(full), style),
        Span::styled("·".repeat(cells - full), FAINT),
        format!("{:>4.0}%", (share * 100.0).min(HIGHEST_PERCENT)).into(),
    ])
}

/// Shortens text to a width on the screen, between graphemes, and marks the cut.
fn cut(text: String, width: usize, kind: ColumnKind) -> String {
    let span = Span::raw(&text);
    if span.width() <= width {
        return text;
    }

    let graphemes: Vec<_> = span
        .styled_graphemes(Style::new())
        .map(|grapheme| grapheme.symbol)
        .collect();
    let room = width.saturating_sub(1);
    if kind == ColumnKind::Path {
        let kept = count_fitting(graphemes.iter().rev().copied(), room);
        format!("…{}", graphemes[graphemes.len() - kept..].concat())
    } else {
        let kept = count_fitting(graphemes.iter().copied(), room);
        format!("{}…", graphemes[..kept].concat())
    }
}

fn count_fitting<'a>(graphemes: impl Iterator<Item = &'a str>, room: usize) -> usize {
    let mut count = 0;
    let mut used = 0;
    for grapheme in graphemes {
        used += Span::raw(grapheme).width();
        if used > room {
            break;
        }
        count += 1;
    }
    count
}
