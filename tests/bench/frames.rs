//! Usage: frames SNAPSHOT.json
//! Prints the median milliseconds of a 200x60 frame of the monitor's slowest list.

use std::time::Instant;

use cordon_dashboards::monitor::{self, draw};
use cordon_model::Snapshot;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::{Event, KeyCode};

fn main() -> anyhow::Result<()> {
    let mut state = monitor::new();
    let mut terminal = Terminal::new(TestBackend::new(200, 60))?;
    let path = std::env::args().nth(1).unwrap_or_default();
    state.update(Ok(Snapshot::from_json(&std::fs::read(path)?)?));
    let median_after = |key| {
        state.react(&Event::Key(KeyCode::Char(key).into()));
        let time_one = |_| {
            let began = Instant::now();
            terminal
                .draw(|frame| draw(frame, &mut state))
                .map(|_| began.elapsed())
                .unwrap()
        };
        let mut times: Vec<_> = (0..21).map(time_one).collect();
        times.sort();
        times[10]
    };
    println!(
        "{}",
        "1v2vvvv34vv56"
            .chars()
            .map(median_after)
            .max()
            .unwrap_or_default()
            .as_secs_f64()
            * 1e3
    );
    Ok(())
}
