//! What keys and the mouse do.

use ratatui::crossterm::event::KeyCode::{self, *};
use ratatui::crossterm::event::{
    Event, KeyEvent, KeyEventKind, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};
use ratatui::layout::{Position, Rect};

use super::data_table::SortOrder;
use super::entity::DrillDown;
use super::grid::HEADING_LINES;
use super::state::{FeedRequest, FeedTiming, InputMode, Monitor, OpenList, ViewChoice};
use super::view::{DIGIT_KEYS, digit_key};

const SEEK_SECONDS: u64 = 10;
/// Further than any details reach.
const LONGEST_SCROLL: isize = 9999;

/// Keys, and what they do.
pub(super) struct KeyHint {
    pub keys: String,
    pub effect: &'static str,
}

pub(super) fn hint(keys: &str, effect: &'static str) -> KeyHint {
    KeyHint {
        keys: keys.into(),
        effect,
    }
}

/// What `?` shows.
pub(super) fn help(views: usize) -> Vec<KeyHint> {
    vec![
        hint(&format!("1-{}  Tab", views.min(DIGIT_KEYS)), "switch view"),
        hint("v", "switch between the view's lists"),
        hint("j k  ↓ ↑", "move; PgDn PgUp by a page; g G to the ends"),
        hint("Enter  l", "drill down, or open the details"),
        hint("d", "open the details"),
        hint("Esc  h", "go back, or clear the filter"),
        hint("s  r", "sort by the next column; reverse"),
        hint("/", "filter by name, user, cgroup, pid or peer"),
        hint("b", "bits or bytes"),
        hint("Space", "freeze the display, or stop a replay"),
        hint("p", "pause or resume the selected job or cgroup"),
        hint("← →", "replay: step one second"),
        hint("[ ]", "replay: seek ten seconds"),
        hint("{ }", "replay: go to the start or the end"),
        hint("mouse", "click a view, list, heading or row; scroll"),
        hint("q", "quit"),
    ]
}

impl Monitor {
    /// Applies one key or click, and returns whatever is left for the feed to do.
    pub fn react(&mut self, event: &Event) -> Option<FeedRequest> {
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => self.on_key(key),
            Event::Mouse(mouse) => self.on_mouse(mouse),
            _ => None,
        }
    }

    fn on_key(&mut self, key: &KeyEvent) -> Option<FeedRequest> {
        if !key.modifiers.contains(KeyModifiers::CONTROL) {
            return self.press(key.code);
        }
        match key.code {
            Char('d' | 'f') => self.press(PageDown),
            Char('u' | 'b') => self.press(PageUp),
            Char('c') => {
                self.quit = true;
                None
            }
            _ => None,
        }
    }

    fn press(&mut self, key: KeyCode) -> Option<FeedRequest> {
        self.notice = None;

        // A key ends any mode but browsing, unless its arm sets the mode again.
        match (std::mem::take(&mut self.mode), key) {
            (InputMode::Confirming(toggle), Char('y' | 'Y')) => {
                return Some(FeedRequest::SetPaused(toggle));
            }
            (InputMode::Confirming(_), _) => {}
            (InputMode::Filtering, _) => self.edit_filter(key),
            (_, Char('q')) => self.quit = true,
            (InputMode::Help, _) => {}
            (InputMode::Details { .. }, Esc | Enter | Backspace | Char('h' | 'd')) => {}
            (InputMode::Details { scroll }, _) => {
                let lines = self.movement(key).clamp(-LONGEST_SCROLL, LONGEST_SCROLL);
                let scroll = scroll.saturating_add_signed(lines as i16);
                self.mode = InputMode::Details { scroll };
            }
            (InputMode::Browsing, _) => match self.second_sought_by(key) {
                Some(second) => return Some(self.seek(second, key)),
                None => self.browse(key),
            },
        }
        None
    }

    fn edit_filter(&mut self, key: KeyCode) {
        match key {
            Enter => return,
            Esc => {
                self.open.filter.clear();
                return;
            }
            Backspace => {
                self.open.filter.pop();
            }
            Char(letter) => self.open.filter.push(letter),
            _ => {}
        }
        self.mode = InputMode::Filtering;
        self.open.return_to_top();
    }

    /// How many rows a key moves down by.
    fn movement(&self, key: KeyCode) -> isize {
        let table_height = usize::from(self.click_areas.table.height);
        let page = table_height.saturating_sub(HEADING_LINES).max(1) as isize;
        match key {
            Char('j') | Down => 1,
            Char('k') | Up => -1,
            PageDown => page,
            PageUp => -page,
            Char('G') | End => isize::MAX,
            Char('g') | Home => isize::MIN,
            _ => 0,
        }
    }

    fn second_sought_by(&self, key: KeyCode) -> Option<u64> {
        let FeedTiming::Replay {
            second, seconds, ..
        } = self.timing
        else {
            return None;
        };
        match key {
            Left => Some(second - 1),
            Right => Some(second + 1),
            Char('[') => Some(second.saturating_sub(SEEK_SECONDS)),
            Char(']') => Some(second + SEEK_SECONDS),
            Char('{') => Some(0),
            Char('}') => Some(seconds),
            Char(' ') if second == seconds => Some(0),
            _ => None,
        }
    }

    /// A step stops the replay, and Space at the end plays it again.
    fn seek(&mut self, second: u64, key: KeyCode) -> FeedRequest {
        match key {
            Left | Right => self.frozen = true,
            Char(' ') => self.frozen = false,
            _ => {}
        }
        FeedRequest::Seek(second)
    }

    fn browse(&mut self, key: KeyCode) {
        // Space is about time. Any other key shows that the user is working in this view.
        if key != Char(' ') {
            self.view_choice = ViewChoice::User;
        }
        let views = self.data.views.len();
        let OpenList {
            view, list, cursor, ..
        } = self.open;
        match key {
            Tab => self.show((view + 1) % views, 0),
            BackTab => self.show((view + views - 1) % views, 0),
            Char(digit) if digit.is_ascii_digit() => {
                if let Some(view) = (0..views).find(|view| digit_key(*view) == Some(digit)) {
                    self.show(view, 0);
                }
            }
            Char('v') => self.show(view, (list + 1) % self.view().lists.len()),
            Enter | Char('l') | Right => self.enter_selected(),
            Char('d') => self.mode = InputMode::Details { scroll: 0 },
            Esc if !self.open.filter.is_empty() => self.open.filter.clear(),
            Esc | Backspace | Char('h') | Left => {
                if let Some(previous) = self.back_stack.pop() {
                    self.open = previous;
                }
            }
            Char('s') => self.sort_by_next_column(),
            Char('r') => self.reverse_order(),
            Char('/') => self.mode = InputMode::Filtering,
            Char('b') => self.data.rates_in_bytes = !self.data.rates_in_bytes,
            Char(' ') => self.frozen = !self.frozen,
            Char('p') => self.offer_pause(),
            Char('?') | F(1) => self.mode = InputMode::Help,
            _ => {
                let rows = self.movement(key);
                if rows != 0 {
                    self.open
                        .pick(cursor.saturating_add_signed(rows), &self.data);
                }
            }
        }
    }

    fn on_mouse(&mut self, mouse: &MouseEvent) -> Option<FeedRequest> {
        if !matches!(self.mode, InputMode::Browsing | InputMode::Details { .. }) {
            return None;
        }
        match mouse.kind {
            MouseEventKind::ScrollDown => self.press(Down),
            MouseEventKind::ScrollUp => self.press(Up),
            MouseEventKind::Down(MouseButton::Left) => {
                self.click(Position::new(mouse.column, mouse.row));
                None
            }
            _ => None,
        }
    }

    fn click(&mut self, position: Position) {
        self.view_choice = ViewChoice::User;
        let hit = |areas: &[Rect]| areas.iter().position(|area| area.contains(position));
        if let Some(view) = hit(&self.click_areas.views) {
            self.show(view, 0);
        } else if let Some(list) = hit(&self.click_areas.lists) {
            self.show(self.open.view, list);
        } else if self.click_areas.table.contains(position) {
            self.click_in_table(position);
        }
    }

    /// A click on a row picks it, and one on a heading sorts by it.
    fn click_in_table(&mut self, position: Position) {
        let line = usize::from(position.y - self.click_areas.table.y);
        if let Some(row) = line.checked_sub(HEADING_LINES) {
            self.open.pick(self.open.first_shown + row, &self.data);
            return;
        }

        let columns = &self.click_areas.columns;
        if let Some(column) = columns
            .iter()
            .find(|column| column.span.contains(&position.x))
        {
            self.sort_by(column.index);
        }
    }

    fn show(&mut self, view: usize, list: usize) {
        self.back_stack.clear();
        self.switch_to(OpenList {
            view,
            list,
            ..OpenList::default()
        });
    }

    /// Returns the list that was open.
    fn switch_to(&mut self, next: OpenList) -> OpenList {
        // Until the next frame, these are of another list.
        self.click_areas.lists.clear();
        self.click_areas.columns.clear();
        self.mode = InputMode::Browsing;
        std::mem::replace(&mut self.open, next)
    }

    fn enter_selected(&mut self) {
        let Some(entity) = self.open.pick(self.open.cursor, &self.data) else {
            return;
        };
        let drill_down = entity.drill_down();
        drop(entity);

        match drill_down.and_then(|drill_down| self.list_for(drill_down)) {
            Some(next) => {
                let previous = self.switch_to(next);
                self.back_stack.push(previous);
            }
            None => self.mode = InputMode::Details { scroll: 0 },
        }
    }

    fn list_for(&self, drill_down: DrillDown) -> Option<OpenList> {
        let view = self.data.index_of(drill_down.view)?;
        let lists = self.data.views[view].lists;
        let list = lists.iter().position(|list| list.name == drill_down.list)?;
        Some(OpenList {
            view,
            list,
            narrowed: Some(drill_down),
            ..OpenList::default()
        })
    }

    /// Asking for the same column again reverses it.
    fn sort_by(&mut self, column: usize) {
        let table = self.open.table(&self.data);
        if table.can_sort_by(column) {
            let reversed = table.order
                == Some(SortOrder {
                    column,
                    reversed: false,
                });
            self.open.order = Some(SortOrder { column, reversed });
            self.open.return_to_top();
        }
    }

    fn reverse_order(&mut self) {
        let order = self.open.table(&self.data).order;
        if let Some(order) = order {
            self.sort_by(order.column);
        }
    }

    fn sort_by_next_column(&mut self) {
        let next = {
            let table = self.open.table(&self.data);
            let start = table.order.map_or(0, |order| order.column + 1);
            let mut candidates = (start..table.columns.len()).chain(0..start);
            candidates.find(|column| table.can_sort_by(*column))
        };
        if let Some(column) = next {
            self.sort_by(column);
        }
    }

    fn offer_pause(&mut self) {
        let entity = self.open.pick(self.open.cursor, &self.data);
        let toggle = entity.and_then(|entity| entity.pause_toggle(&self.data.snapshot));

        if let Some(obstacle) = &self.pause_obstacle {
            self.notice = Some(format!("Cannot pause: {obstacle}"));
        } else if let Some(toggle) = toggle {
            self.mode = InputMode::Confirming(toggle);
        } else {
            let advice = "Select a row that has a cgroup, in Overview, RDMA or Limits";
            self.notice = Some(advice.into());
        }
    }
}
