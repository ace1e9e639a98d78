//! The top line of the screen, with the tabs and the clock, and the footer.

use std::time::Duration;

use cordon_model::printable;
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;

use super::keys::{KeyHint, hint};
use super::state::{FeedTiming, InputMode, Monitor, ViewChoice};
use super::style::{ACCENT, NOTABLE};
use super::view::digit_key;
use crate::core::time_of_day::{local, moment_text};
use crate::core::units::clock_time;

const BRAND: &str = " cordon ";
const LEAST_WIDTH_FOR_BRAND: u16 = 100;
const LEAST_WIDTH_FOR_DATE: u16 = 100;
/// From this interval on, the top bar says how often the screen is refreshed.
const SLOW_REFRESH: Duration = Duration::from_millis(1500);

pub fn draw_top_bar(monitor: &mut Monitor, area: Rect, buffer: &mut Buffer) {
    let brand_width = if area.width >= LEAST_WIDTH_FOR_BRAND {
        BRAND.len() as u16
    } else {
        0
    };
    let [brand, tabs] = Layout::horizontal([Length(brand_width), Fill(1)]).areas(area);
    Line::from(BRAND).bold().render(brand, buffer);

    let views = monitor.data.views.iter().enumerate();
    let names = views.map(|(index, view)| match digit_key(index) {
        Some(key) => format!(" {key} {} ", view.name),
        None => format!(" {} ", view.name),
    });
    let chosen_style = match monitor.view_choice {
        ViewChoice::Pending => Style::reset(),
        _ => ACCENT.bold().reversed(),
    };
    monitor.click_areas.views = draw_choices(names, monitor.open.view, chosen_style, tabs, buffer);

    let x = monitor
        .click_areas
        .views
        .last()
        .map_or(area.x, |tab| tab.right());
    let rest = Rect {
        x,
        width: area.right().saturating_sub(x),
        ..area
    };
    let target = Span::raw(format!("{}  ", printable(&monitor.data.snapshot.target)));
    let status = timing_status(monitor);
    let mut line = Line::default().right_aligned();
    if target.width() + status.width() < rest.width.into() {
        line.push_span(target);
    }
    line.push_span(status);
    line.render(rest, buffer);
}

fn timing_status(monitor: &Monitor) -> Span<'static> {
    match monitor.timing {
        FeedTiming::Replay {
            second,
            seconds,
            is_seeking,
        } => {
            let symbol = match (is_seeking, monitor.frozen) {
                (true, _) => "…",
                (false, true) => "■",
                (false, false) => "▶",
            };
            let text = format!("{symbol} {}/{} ", clock_time(second), clock_time(seconds));
            Span::styled(text, ACCENT)
        }
        _ if monitor.frozen => Span::styled(" frozen ", NOTABLE.reversed()),
        FeedTiming::Live { every } if every >= SLOW_REFRESH => {
            Span::raw(format!("every {:.0} s ", every.as_secs_f64()))
        }
        _ => {
            let uptime = Duration::from_nanos(monitor.data.snapshot.duration_ns);
            Span::raw(format!("up {} ", clock_time(uptime.as_secs())))
        }
    }
}

/// Writes names side by side, with one chosen, and returns where each went.
pub fn draw_choices(
    names: impl Iterator<Item = String>,
    chosen: usize,
    chosen_style: Style,
    area: Rect,
    buffer: &mut Buffer,
) -> Vec<Rect> {
    let mut areas = Vec::new();
    let mut x = area.x;
    for (index, name) in names.enumerate() {
        let style = if index == chosen {
            chosen_style
        } else {
            Style::reset()
        };
        let span = Span::styled(name, style);
        let width = span.width() as u16;
        let own_area = Rect { x, width, ..area }.intersection(area);

        span.render(own_area, buffer);
        x = own_area.right();
        areas.push(own_area);
    }
    areas
}

/// A replay's footer ends with the time of day.
pub fn draw_footer(monitor: &Monitor, area: Rect, buffer: &mut Buffer) {
    let is_replay = matches!(monitor.timing, FeedTiming::Replay { .. });
    let time = match monitor.data.snapshot.to.filter(|_| is_replay) {
        Some(moment) if area.width >= LEAST_WIDTH_FOR_DATE => format!(" {} ", moment_text(moment)),
        Some(moment) => local(moment).strftime(" %T ").to_string(),
        None => String::new(),
    };
    let [left, right] = Layout::horizontal([Fill(1), Length(time.len() as u16)]).areas(area);
    footer(monitor, left.width).render(left, buffer);
    Line::styled(time, ACCENT).render(right, buffer);
}

/// A notice, a question, the filter being typed, or else the keys that apply.
fn footer(monitor: &Monitor, width: u16) -> Line<'static> {
    if let Some(notice) = &monitor.notice {
        return Line::styled(format!(" {}", printable(notice)), NOTABLE.bold());
    }
    match &monitor.mode {
        InputMode::Confirming(toggle) => {
            let verb = if toggle.paused { "Pause" } else { "Resume" };
            let name = printable(&toggle.name);
            let question = format!(" {verb} (y/n) all RDMA sending of {name}? ");
            Line::styled(question, NOTABLE.bold().reversed())
        }
        InputMode::Filtering => {
            let filter = printable(&monitor.open.filter);
            Line::from(format!(" /{filter}▏  Enter keeps it, Esc clears it"))
        }
        InputMode::Details { .. } => {
            let hints = vec![
                hint("q", "quit"),
                hint("Esc", "back"),
                hint("j k", "scroll"),
            ];
            hint_line(hints, width)
        }
        InputMode::Browsing | InputMode::Help => hint_line(browsing_hints(monitor), width),
    }
}

/// The most needed come first, since a narrow screen loses the last.
fn browsing_hints(monitor: &Monitor) -> Vec<KeyHint> {
    let is_replay = matches!(monitor.timing, FeedTiming::Replay { .. });

    let mut hints = vec![hint("q", "quit"), hint("?", "help")];
    if is_replay {
        hints.push(hint("Space", if monitor.frozen { "play" } else { "stop" }));
        hints.push(hint("←→", "step"));
    }
    if !monitor.back_stack.is_empty() {
        hints.push(hint("Esc", "back"));
    }
    hints.push(hint("Enter", "open"));
    if monitor.view().lists.len() > 1 {
        hints.push(hint("v", "list"));
    }
    hints.push(hint("s", "sort"));
    hints.push(hint("/", "filter"));
    if monitor.pause_obstacle.is_none() {
        hints.push(hint("p", "pause"));
    }
    let other_unit = if monitor.data.rates_in_bytes {
        "bits"
    } else {
        "bytes"
    };
    hints.push(hint("b", other_unit));
    if is_replay {
        hints.push(hint("[ ]", "seek"));
    } else {
        let effect = if monitor.frozen { "thaw" } else { "freeze" };
        hints.push(hint("Space", effect));
    }
    hints
}

/// As many of the hints as fit.
fn hint_line(hints: Vec<KeyHint>, width: u16) -> Line<'static> {
    let mut line = Line::default();
    for hint in hints {
        let keys = Span::styled(format!(" {}", hint.keys), ACCENT.bold());
        let effect = Span::raw(format!(" {} ", hint.effect));
        if line.width() + keys.width() + effect.width() > width.into() {
            break;
        }
        line.extend([keys, effect]);
    }
    line
}
