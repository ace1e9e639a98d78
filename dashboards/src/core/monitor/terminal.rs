//! The loop that joins the terminal, the feed and the monitor's state.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{
    self, DisableMouseCapture, EnableMouseCapture, Event, MouseEventKind,
};
use ratatui::crossterm::execute;

use super::feed::Feed;
use super::screen::draw;
use super::state::Monitor;

/// How soon the monitor notices that it must end.
const LONGEST_WAIT: Duration = Duration::from_millis(250);

/// Takes over the terminal until the user quits or `must_end` says so.
pub fn run(monitor: Monitor, feed: Feed, must_end: &mut dyn FnMut() -> bool) -> io::Result<()> {
    let _guard = TerminalGuard;
    let mut terminal = ratatui::try_init()?;
    execute!(io::stdout(), EnableMouseCapture)?;

    let result = show(&mut terminal, monitor, feed, must_end);

    // Its drop would panic on a terminal that has hung up.
    let _ = terminal.show_cursor();
    std::mem::forget(terminal);
    result
}

/// Restores the terminal, on errors and panics too.
struct TerminalGuard;

impl Drop for TerminalGuard {
    fn drop(&mut self) {
        // These fail only if the terminal has gone.
        let _ = execute!(io::stdout(), DisableMouseCapture);
        let _ = ratatui::try_restore();
    }
}

fn show(
    terminal: &mut DefaultTerminal,
    mut monitor: Monitor,
    mut feed: Feed,
    must_end: &mut dyn FnMut() -> bool,
) -> io::Result<()> {
    feed.start(&mut monitor);
    monitor.no_color = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());

    let mut is_stale = true;
    while !monitor.quit && !must_end() {
        if feed.advance(&mut monitor) || is_stale {
            terminal.draw(|frame| draw(frame, &mut monitor))?;
        }
        is_stale = take_input(&mut monitor, &mut feed)?;
    }
    Ok(())
}

/// Waits for input until the feed is due, and says whether there was any. All that is waiting is
/// taken before the next frame, so that a held key leaves no backlog.
fn take_input(monitor: &mut Monitor, feed: &mut Feed) -> io::Result<bool> {
    let mut had_input = false;
    let mut timeout = feed.time_to_spare(monitor).min(LONGEST_WAIT);
    while !monitor.quit && await_input(timeout)? {
        let event = event::read()?;
        if matches!(event, Event::Mouse(mouse) if mouse.kind == MouseEventKind::Moved) {
            break;
        }
        if let Some(request) = monitor.react(&event) {
            feed.perform(request, monitor);
        }
        had_input = true;
        timeout = Duration::ZERO;
    }
    Ok(had_input)
}

/// crossterm would read for ever from a terminal that hangs up while it waits, so the waiting is
/// done here. A resize ends the wait too, by its signal.
fn await_input(timeout: Duration) -> io::Result<bool> {
    let terminal = io::stdout();
    let is_readable = |timeout: Duration| -> io::Result<bool> {
        let mut input = [PollFd::new(terminal.as_fd(), PollFlags::POLLIN)];
        let timeout = PollTimeout::try_from(timeout.as_micros().div_ceil(1000));
        // Being interrupted only means looking again.
        let _ = poll(&mut input, timeout.unwrap_or(PollTimeout::MAX));
        let found = input[0].revents().unwrap_or(PollFlags::empty());
        if found.contains(PollFlags::POLLHUP) {
            return Err(Errno::EIO.into());
        }
        Ok(!found.is_empty())
    };

    // crossterm may hold events that it has read already.
    if !is_readable(Duration::ZERO)? && event::poll(Duration::ZERO)? {
        return Ok(true);
    }
    if is_readable(timeout)? {
        event::poll(timeout)
    } else {
        event::poll(Duration::ZERO)
    }
}
