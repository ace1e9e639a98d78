//! The boxes above and below a list, and those of a row's details.

use cordon_model::printable;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Padding, Paragraph, Widget, Wrap};

use super::data_table::DataTable;
use super::grid;
use super::style::{ACCENT, FAINT};
use super::view::ViewData;

/// The lines that a box's top and bottom take.
pub(super) const BORDER_LINES: u16 = 2;
/// The columns that its sides take, with their padding.
const BORDER_COLUMNS: u16 = 4;
/// Heights are cut to this, which no terminal has, so that their sums cannot overflow.
pub(super) const MOST_LINES: usize = 1000;
/// Text is wrapped between words, so it takes more room than its letters do.
const WRAPPING_SLACK: usize = 8;
const LABEL_GAP: usize = 2;

/// A box with a title, and a table or lines of text.
pub struct Panel<'a> {
    /// Untrusted, until it is drawn.
    title: String,
    content: PanelContent<'a>,
}

enum PanelContent<'a> {
    Table(DataTable<'a>),
    Lines(Vec<Line<'static>>),
}

impl<'a> Panel<'a> {
    pub fn table(title: impl Into<String>, table: DataTable<'a>) -> Self {
        Self {
            title: title.into(),
            content: PanelContent::Table(table),
        }
    }

    /// The lines are drawn as they are: make them with [`plain`] or [`facts`].
    pub fn lines(title: impl Into<String>, lines: Vec<Line<'static>>) -> Self {
        Self {
            title: title.into(),
            content: PanelContent::Lines(lines),
        }
    }

    fn height(&self, width: u16) -> u16 {
        let text_width = usize::from(width.saturating_sub(BORDER_COLUMNS).max(1));
        let wrapped = |letters: usize| letters.div_ceil(text_width).max(1);
        let lines = match &self.content {
            PanelContent::Table(table) if table.rows.is_empty() => {
                wrapped(table.why_empty.len() + WRAPPING_SLACK)
            }
            PanelContent::Table(table) => table.rows.len() + grid::HEADING_LINES,
            PanelContent::Lines(lines) => lines.iter().map(|line| wrapped(line.width())).sum(),
        };
        lines.min(MOST_LINES) as u16 + BORDER_LINES
    }

    fn draw(self, data: &ViewData, scroll: u16, area: Rect, buffer: &mut Buffer) {
        let mut block = border(&self.title);
        let has_more = self.height(area.width).saturating_sub(scroll) > area.height;
        if has_more {
            block = block.title_bottom(Line::from(" … ").right_aligned());
        }
        let inside = draw_border(block, area, buffer);

        match self.content {
            PanelContent::Table(mut table) => {
                table.sort();
                grid::draw(&table, data, scroll.into(), None, inside, buffer);
            }
            PanelContent::Lines(lines) => Paragraph::new(lines)
                .wrap(Wrap { trim: false })
                .scroll((scroll, 0))
                .render(inside, buffer),
        }
    }
}

/// A line of text, escaped.
pub fn plain(untrusted: &str) -> Line<'static> {
    Line::from(printable(untrusted))
}

/// A line with a label and a value, for each value that is known and not empty.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Vec<Line<'static>> {
    let facts = Vec::from_iter(facts);
    let longest_label = facts.iter().map(|(label, _)| label.len()).max();
    let width = longest_label.unwrap_or(0) + LABEL_GAP;

    let mut lines = Vec::new();
    for (label, value) in facts {
        if let Some(value) = value
            && !value.is_empty()
        {
            let label = Span::styled(format!("{label:width$}"), ACCENT);
            lines.push(Line::from(vec![label, printable(&value).into()]));
        }
    }
    lines
}

/// The height that panels need, side by side in this width.
pub(super) fn height_of(panels: &[Panel], width: u16) -> u16 {
    let heights = panels
        .iter()
        .map(|panel| panel.height(width / panels.len() as u16));
    heights.max().unwrap_or(0)
}

pub(super) fn draw_side_by_side(
    panels: Vec<Panel>,
    data: &ViewData,
    scroll: u16,
    area: Rect,
    buffer: &mut Buffer,
) {
    let areas = Layout::horizontal(vec![Constraint::Fill(1); panels.len()]).split(area);
    for (panel, area) in panels.into_iter().zip(areas.iter()) {
        panel.draw(data, scroll, *area, buffer);
    }
}

pub(super) fn border(title: &str) -> Block<'static> {
    let block = Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(FAINT)
        .padding(Padding::horizontal(1));
    if title.is_empty() {
        return block;
    }
    let title = format!(" {} ", printable(title));
    block.title(Span::styled(title, Style::reset().bold()))
}

/// Returns the area inside it.
pub(super) fn draw_border(block: Block, area: Rect, buffer: &mut Buffer) -> Rect {
    let inside = block.inner(area);
    block.render(area, buffer);
    inside
}
