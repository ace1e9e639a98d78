//! The monitor's frames, drawn from a real recording.

use cordon_dashboards::monitor::{self, draw};
use cordon_model::Snapshot;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::{Event, KeyCode};

use crate::common::*;

/// Each list of each view, then drilling down, details, help and a filter.
const TOURS: [&str; 22] = [
    "1",
    "1v",
    "1l",
    "2",
    "2v",
    "2vv",
    "2vvv",
    "2vvvv",
    "2d",
    "3",
    "4",
    "4v",
    "4vv",
    "5",
    "5v",
    "6",
    "2ll",
    "3jl",
    "5d",
    "4vvd",
    "?",
    "2vv/write",
];

fn sample() -> String {
    Sandbox::new().run(&format!(
        "cordon top --once --format json --replay {PROJECT}/tests/fixtures/v1-node.cordon"
    ))
}

fn frame(snapshot: &Snapshot, keys: &str, (width, height): (u16, u16)) -> TestBackend {
    let mut state = monitor::new();
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    state.update(Ok(snapshot.clone()));
    for key in keys.chars() {
        let key = match key {
            '\n' => KeyCode::Enter,
            letter => KeyCode::Char(letter),
        };
        state.react(&Event::Key(key.into()));
        terminal.draw(|frame| draw(frame, &mut state)).unwrap();
    }
    terminal.backend().clone()
}

pub fn frames(snapshot: &Snapshot, tours: &[&str], size: (u16, u16)) -> String {
    tours
        .iter()
        .map(|keys| format!("keys: {keys}\n{}\n", frame(snapshot, keys, size)))
        .collect()
}

#[test]
fn every_view_at_the_usual_sizes() {
    let mut snapshot: Snapshot = serde_json::from_str(&sample()).unwrap();
    // A time of day is shown in the host's zone.
    for job in &mut snapshot.rdma.jobs {
        job.started = None;
    }
    insta::assert_snapshot!("80x24", frames(&snapshot, &TOURS, (80, 24)));
    insta::assert_snapshot!(
        "200x60",
        frames(&snapshot, &["1", "2", "3", "4", "5", "6"], (200, 60))
    );
}

#[test]
fn it_opens_on_what_there_is_to_show_until_the_user_chooses() {
    let all: Snapshot = serde_json::from_str(&sample()).unwrap();
    let mut calls = all.clone();
    calls.rdma.jobs.clear();
    calls.rdma.senders.clear();
    calls.rdma.limits.clear();
    for device in &mut calls.rdma.devices {
        device.unattributed_bytes = Some(0);
    }
    let locks = Snapshot {
        invariants: all.invariants.clone(),
        ..Snapshot::default()
    };

    for (mut key, snapshots, words) in [
        (None, vec![], "Waiting for the first figures"),
        (None, vec![&all], "Top senders"),
        (None, vec![&calls], "heaviest sequence"),
        (None, vec![&locks], "Contention"),
        (None, vec![&calls, &all, &calls], "Top senders"),
        (Some('j'), vec![&calls, &all], "heaviest sequence"),
        (Some('1'), vec![&calls, &calls], "Top senders"),
    ] {
        let mut state = monitor::new();
        for snapshot in snapshots {
            state.update(Ok(snapshot.clone()));
            if let Some(key) = key.take() {
                state.react(&Event::Key(KeyCode::Char(key).into()));
            }
        }
        let mut terminal = Terminal::new(TestBackend::new(200, 60)).unwrap();
        terminal.draw(|frame| draw(frame, &mut state)).unwrap();
        let screen = terminal.backend().to_string();
        assert!(screen.contains(words), "no {words:?} in:\n{screen}");
    }
}

#[test]
fn an_empty_view_says_why() {
    let snapshot = serde_json::from_str(
        &Sandbox::new().run("cordon top --once --format json -o out -- true; cat out"),
    )
    .unwrap();
    for (keys, words) in [
        ("3", "--policy"),
        ("4vv", "No rule has found"),
        ("5", "cordon check"),
        ("4/zzz", "Esc clears it"),
    ] {
        assert!(
            frames(&snapshot, &[keys], (200, 60)).contains(words),
            "{keys}"
        );
    }
}

#[test]
fn tiny_windows_wide_characters_and_escape_codes_do_no_harm() {
    let hostile = ["ib_write_bw", "training", "rxe0", "post_stream"]
        .iter()
        .fold(sample(), |json, name| {
            json.replace(name, r"\u001b[2J\u0007\n日本語の長い名前\u202e👩‍🔬e\u0301")
        });
    for snapshot in [serde_json::from_str(&hostile).unwrap(), Snapshot::default()] {
        for size in [
            (0, 0),
            (1, 1),
            (2, 40),
            (200, 2),
            (7, 5),
            (23, 9),
            (61, 17),
            (80, 24),
        ] {
            for keys in TOURS {
                let drawn = frame(&snapshot, &format!("{keys}Gsr"), size);
                let mut letters = drawn
                    .buffer()
                    .content
                    .iter()
                    .flat_map(|cell| cell.symbol().chars());
                assert!(
                    !letters.any(|letter| letter.is_control() || letter == '\u{202e}'),
                    "{drawn}"
                );
            }
        }
    }
    let shown = frames(&serde_json::from_str(&hostile).unwrap(), &["1"], (200, 60));
    assert!(
        shown.contains(r"\u{1b}[2J") && shown.contains("日本語"),
        "{shown}"
    );
}
