//! Lays out one frame: the tabs, any alerts, the open view, and the footer.

use cordon_model::printable;
use ratatui::Frame;
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Clear, Widget};

use super::alert::{Alert, HEALTH_VIEW, alert_lines};
use super::bars::{draw_choices, draw_footer, draw_top_bar};
use super::data_table::DataTable;
use super::grid::{self, HEADING_LINES};
use super::keys::help;
use super::panel::{BORDER_LINES, MOST_LINES, border, draw_border, draw_side_by_side, height_of};
use super::state::{ClickAreas, InputMode, Monitor, OpenList, ViewChoice};
use super::style::{ACCENT, BAD, FAINT, SELECTED};
use super::view::ViewData;

/// If there are more alerts, the last line counts the rest.
const MOST_ALERT_LINES: usize = 3;
/// A body that is smaller than this shows its list alone.
const LEAST_HEIGHT_FOR_PANELS: u16 = 14;
const LEAST_WIDTH_FOR_PANELS: u16 = 60;
/// Panels get up to one part in so many of the body. Those below also get what the list leaves.
const BODY_PARTS: u16 = 3;
const LEAST_LIST_ROWS: usize = 2;
const HELP_WIDTH: u16 = 60;
const HELP_KEYS_WIDTH: usize = 11;

pub fn draw(frame: &mut Frame, monitor: &mut Monitor) {
    let area = frame.area();
    let buffer = frame.buffer_mut();
    let alerts = shown_alerts(monitor);
    let heights = [Length(1), Length(alerts.len() as u16), Fill(1), Length(1)];
    let [top, under_tabs, body, bottom] = Layout::vertical(heights).areas(area);

    draw_top_bar(monitor, top, buffer);
    Text::from(alerts).render(under_tabs, buffer);
    if monitor.view_choice == ViewChoice::Pending {
        Line::styled(" Waiting for the first figures", FAINT).render(body, buffer);
    } else {
        draw_body(monitor, body, buffer);
    }
    draw_footer(monitor, bottom, buffer);

    if monitor.mode == InputMode::Help {
        draw_help(monitor.data.views.len(), area, buffer);
    }
    if monitor.no_color {
        remove_colors(area, buffer);
    }
}

/// The selected row is shown in reverse video instead.
fn remove_colors(area: Rect, buffer: &mut Buffer) {
    for cell in &mut buffer.content {
        if cell.bg == SELECTED {
            cell.modifier |= Modifier::REVERSED;
        }
    }
    buffer.set_style(area, Style::new().fg(Color::Reset).bg(Color::Reset));
}

fn shown_alerts(monitor: &Monitor) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    if let Some(error) = &monitor.refresh_error {
        let text = format!("! not updating: {}", printable(error));
        lines.push(Line::styled(text, BAD.bold()));
    }
    lines.extend(alert_lines(&monitor.data));

    if lines.len() > MOST_ALERT_LINES {
        let hidden = lines.split_off(MOST_ALERT_LINES - 1).len();
        let rest = Alert::notable(format!("and {hidden} more")).explained_in(HEALTH_VIEW);
        lines.push(rest.line(&monitor.data));
    }
    lines
}

fn draw_body(monitor: &mut Monitor, area: Rect, buffer: &mut Buffer) {
    let view = monitor.view();
    let Monitor {
        data,
        open,
        click_areas,
        mode,
        ..
    } = monitor;
    let table = open.table(data);
    let selected = table.rows.get(open.cursor).map(|row| &*row.entity);

    if let InputMode::Details { scroll } = mode
        && let Some(entity) = selected
    {
        let panels = entity.details(data);
        let overflow = height_of(&panels, area.width).saturating_sub(area.height);
        *scroll = overflow.min(*scroll);
        draw_side_by_side(panels, data, *scroll, area, buffer);

        // Nothing here can be clicked, but the height still sets the size of a page.
        click_areas.lists.clear();
        click_areas.table = Rect { width: 0, ..area };
        return;
    }

    let mut above = Vec::new();
    let mut below = Vec::new();
    if area.height >= LEAST_HEIGHT_FOR_PANELS && area.width >= LEAST_WIDTH_FOR_PANELS {
        above = (view.above)(data);
        below = (view.lists[open.list].below)(data, selected);
    }

    let panel_share = area.height / BODY_PARTS;
    let above_height = height_of(&above, area.width).min(panel_share);
    let list_lines = table.rows.len().clamp(LEAST_LIST_ROWS, MOST_LINES) + HEADING_LINES;
    let unused = (area.height - above_height).saturating_sub(list_lines as u16 + BORDER_LINES);
    let below_height = height_of(&below, area.width).min(unused.max(panel_share));
    let heights = [Length(above_height), Fill(1), Length(below_height)];
    let [top, middle, bottom] = Layout::vertical(heights).areas(area);

    draw_side_by_side(above, data, 0, top, buffer);
    draw_side_by_side(below, data, 0, bottom, buffer);
    draw_list(&table, data, open, click_areas, middle, buffer);
}

fn draw_list(
    table: &DataTable,
    data: &ViewData,
    open: &mut OpenList,
    click_areas: &mut ClickAreas,
    area: Rect,
    buffer: &mut Buffer,
) {
    let caption = Line::styled(caption(open, table), Style::reset()).right_aligned();
    let inside = draw_border(border("").title_bottom(caption), area, buffer);

    // The names of the view's lists go on the top border, between its corners.
    let lists = data.views[open.view].lists;
    let names = lists.iter().map(|list| format!(" {} ", list.name));
    let chosen_style = if lists.len() > 1 {
        ACCENT.bold().underlined()
    } else {
        Style::reset().bold()
    };
    let edge = Rect::new(area.x + 1, area.y, area.width.saturating_sub(2), 1).intersection(area);
    click_areas.lists = draw_choices(names, open.list, chosen_style, edge, buffer);

    // Scroll as little as keeps the cursor in sight and the box full.
    let page = usize::from(inside.height)
        .saturating_sub(HEADING_LINES)
        .max(1);
    let last_page = table.rows.len().saturating_sub(page);
    let least = (open.cursor + 1).saturating_sub(page);
    open.first_shown = open.first_shown.min(last_page).clamp(least, open.cursor);

    let selected = Some(open.cursor);
    click_areas.columns = grid::draw(table, data, open.first_shown, selected, inside, buffer);
    click_areas.table = inside;
}

/// What the list is narrowed to, and where the cursor is in it.
fn caption(open: &OpenList, table: &DataTable) -> String {
    let mut notes = Vec::new();
    if let Some(narrowed) = &open.narrowed {
        notes.extend_from_slice(&narrowed.labels);
    }
    if !open.filter.is_empty() {
        notes.push(format!("filter: {}", open.filter));
    }
    if !table.rows.is_empty() {
        notes.push(format!("{} of {}", open.cursor + 1, table.rows.len()));
    }

    if notes.is_empty() {
        return String::new();
    }
    format!(" {} ", printable(&notes.join(" · ")))
}

fn draw_help(views: usize, screen: Rect, buffer: &mut Buffer) {
    let mut lines = Vec::new();
    for hint in help(views) {
        let keys = Span::styled(format!("{:<HELP_KEYS_WIDTH$}", hint.keys), ACCENT.bold());
        lines.push(Line::from(vec![keys, hint.effect.into()]));
    }

    let area = screen.centered(
        Length(HELP_WIDTH),
        Length(lines.len() as u16 + BORDER_LINES),
    );
    Clear.render(area, buffer);
    let inside = draw_border(border("Keys"), area, buffer);
    Text::from(lines).render(inside, buffer);
}
